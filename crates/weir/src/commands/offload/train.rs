//! `weir offload train`: learns a model and saves it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use utoipa::ToSchema;
use weir_offload::evaluation::{Score, holdout};
use weir_offload::{Algorithm, LARGE, Model};

use super::{input, percent};
use crate::model_file;
use crate::paths::refuse_overwriting;

#[derive(clap::Args)]
pub struct Args {
    /// A capture, or the flow events of `--events`; - is standard input
    #[arg(value_name = "CAPTURE|RECORDS")]
    input: PathBuf,
    /// Where to save the model. A switch looks for offload.model in its state directory
    #[arg(long, value_name = "FILE", default_value = "offload.model")]
    out: PathBuf,
    /// tree, forest or bayes
    #[arg(long, value_name = "NAME", default_value = Algorithm::default().name())]
    algorithm: Algorithm,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    algorithm: &'static str,
    flows: usize,
    large_flows: usize,
    #[serde(flatten)]
    score: Score,
}

pub fn run(args: Args) -> Result<ExitCode> {
    refuse_overwriting([&args.input].into_iter(), [("--out", Some(args.out.as_path()))])?;
    let records = input::flows(&args.input)?.traffic;
    let (flows, large_flows) = (records.len(), records.iter().filter(|record| record.is_large()).count());
    let model = Model::train(args.algorithm, &records).with_context(|| {
        format!(
            "there is nothing to learn: {} of the flows have over {LARGE} bytes",
            if large_flows == 0 { "none" } else { "all" }
        )
    })?;
    model_file::save(&model, &args.out)?;
    let (algorithm, score) = (args.algorithm.name(), holdout(args.algorithm, &records));
    crate::output::report(args.json, &Report { algorithm, flows, large_flows, score }, |out| {
        writeln!(out, "saved {:?}: {algorithm}, learned from {flows} flows, {large_flows} of them large", args.out)?;
        if score.scored_flows == 0 {
            return writeln!(out, "not scored: too few flows ended before the last third began");
        }
        let [precision, recall, large] = [score.precision, score.recall, score.large_share].map(percent);
        writeln!(
            out,
            "on the last {} flows ({large} large), a model of the earlier ones has precision {precision} and recall {recall}",
            score.scored_flows
        )
    })
}
