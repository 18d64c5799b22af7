//! Two gateways with links of 100 Mbit/s between them, and one download at a time. It follows Zhang's section 3.5.

mod aggregation;
mod flapping;
mod plot;
mod repair;
mod testbed;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use crate::report::Figure;
use crate::rig::Rig;

/// A turn takes seconds, and shaped links vary little.
const MAX_ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct WanOptions {
    /// For `wan`: a part to run. It may be repeated [default: all]
    #[arg(long = "part", value_name = "PART")]
    parts: Vec<Part>,
    /// For `wan`: where `repair` writes its plot [default: wan-repair.svg beside this program]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// One connection over three links
    Aggregation,
    /// The times to repair throughput and latency
    Repair,
    /// The time until a link is back in use after a long outage
    LongOutage,
    /// A download while a link flaps
    Flapping,
}

pub fn run(rig: &Rig, options: &WanOptions) -> Result<Vec<Figure>> {
    let plot = options.plot.clone().unwrap_or(std::env::current_exe()?.with_file_name("wan-repair.svg"));
    let mut figures = Vec::new();
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        figures.extend(match part {
            Part::Aggregation => aggregation::run(rig),
            Part::Repair => repair::run(rig, &plot),
            Part::LongOutage => repair::after_long_outage(rig),
            Part::Flapping => flapping::run(rig),
        }?);
    }
    Ok(figures)
}

/// Each contender's outcomes.
fn take_turns<C, T>(rig: &Rig, contenders: &[C], mut turn: impl FnMut(&C) -> Result<T>) -> Result<Vec<Vec<T>>> {
    rig.take_turns(rig.rounds.min(MAX_ROUNDS), contenders.len(), |nth| turn(&contenders[nth]))
}
