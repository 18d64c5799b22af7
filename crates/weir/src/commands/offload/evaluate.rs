//! `weir offload evaluate`: every strategy on the same traffic, under the same limits.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use serde::Serialize;
use utoipa::ToSchema;
use weir_offload::evaluation::{self, Limits, Outcome, Score};
use weir_offload::{Algorithm, IDLE, Strategy};

use super::{input, percent};

const ORACLE: &str = "oracle";

#[derive(clap::Args)]
pub struct Args {
    /// A capture, or the flow events of `--events`; - is standard input
    #[arg(value_name = "CAPTURE|RECORDS")]
    input: PathBuf,
    /// How many connections the faster table holds
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    slots: u32,
    /// How long an install takes
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = parse_delay)]
    delay: Duration,
    /// The most installs a second
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    flows: usize,
    bytes: u64,
    seconds: f64,
    skipped_packets: u64,
    strategies: BTreeMap<&'static str, Row>,
    models: BTreeMap<&'static str, Row>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
struct Row {
    #[serde(flatten)]
    outcome: Outcome,
    #[serde(flatten)]
    score: Option<Score>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let input::Input { traffic: trace, skipped_packets } = input::trace(&args.input)?;
    let limits = Limits { slots: args.slots as usize, delay: args.delay.as_nanos() as u64, rate: args.rate.into() };
    let models = BTreeMap::from(Algorithm::ALL.map(|algorithm| {
        let (outcome, score) = evaluation::predict(&trace, limits, algorithm);
        (algorithm.name(), Row { outcome, score: Some(score) })
    }));
    let mut strategies = BTreeMap::from(Strategy::ALL.map(|strategy| match strategy {
        Strategy::Predict => (strategy.name(), models[Algorithm::default().name()]),
        _ => (strategy.name(), Row { outcome: evaluation::strategy(&trace, limits, strategy), score: None }),
    }));
    strategies.insert(ORACLE, Row { outcome: evaluation::oracle(&trace, limits), score: None });
    let (start, end) = trace.period();
    let (flows, bytes, seconds) = (trace.flows().len(), trace.bytes(), Duration::from_nanos(end - start).as_secs_f64());
    let report = Report { flows, bytes, seconds, skipped_packets, strategies, models };
    crate::output::report(args.json, &report, |out| report.write(out))
}

impl Report {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { flows, bytes, seconds, skipped_packets, .. } = self;
        writeln!(out, "flows: {flows}, with {bytes} bytes in {seconds:.1} s")?;
        if *skipped_packets > 0 {
            writeln!(out, "packets left out, as fragments or neither TCP nor UDP: {skipped_packets}")?;
        }
        writeln!(out, "\nstrategy           bytes  mean slots  peak slots  installs  evictions  precision  recall")?;
        for strategy in Strategy::ALL.into_iter().filter(|&strategy| strategy != Strategy::Predict) {
            self.strategies[strategy.name()].write(out, strategy.name())?;
        }
        for name in Algorithm::ALL.map(Algorithm::name) {
            self.models[name].write(out, &format!("predict ({name})"))?;
        }
        self.strategies[ORACLE].write(out, ORACLE)?;
        match self.models[Algorithm::default().name()].score.filter(|score| score.scored_flows > 0) {
            Some(Score { scored_flows, large_share, .. }) => {
                writeln!(
                    out,
                    "\nThe models were scored on {scored_flows} flows, of which {} were large.",
                    percent(large_share)
                )
            }
            None => writeln!(out, "\nToo few flows ended early enough to learn from, so predict acted as threshold."),
        }
    }
}

impl Row {
    fn write(&self, out: &mut dyn Write, name: &str) -> io::Result<()> {
        let Outcome { byte_share, mean_slots, peak_slots, installs, evictions } = self.outcome;
        let share = percent(Some(byte_share));
        write!(out, "{name:16}{share:>8}{mean_slots:12.1}{peak_slots:12}{installs:10}{evictions:11}")?;
        match self.score {
            Some(score) => writeln!(out, "{:>11}{:>8}", percent(score.precision), percent(score.recall)),
            None => writeln!(out),
        }
    }
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    let (delay, idle) =
        (humantime::parse_duration(text).map_err(|error| error.to_string())?, Duration::from_nanos(IDLE));
    if delay < idle { Ok(delay) } else { Err(format!("it must be under {idle:?}, after which an idle entry is freed")) }
}
