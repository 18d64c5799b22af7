//! The options that set up the engine, which are the same live and in replay.

use clap::builder::RangedU64ValueParser;
use weir_engine::{MAX_CONNECTIONS, MAX_WORKERS, Settings};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Engine")]
pub struct EngineArgs {
    /// Threads that process packets
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(MAX_WORKERS))]
    workers: usize,
    /// The most connections that are tracked at once
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_connections, value_parser = up_to(MAX_CONNECTIONS))]
    max_connections: usize,
    /// The most open connections of one source address [default: a quarter of --max-connections]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_CONNECTIONS))]
    connections_per_source: Option<usize>,
    /// The memory for what studies and signatures keep of connections' data, as in 256M
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = memory)]
    inspection_memory: usize,
    /// Track the connections of all forwarded packets, even if no rule needs them
    #[arg(long)]
    track: bool,
    /// Write every alert and drop as an event of its own, instead of folding repeats into counted summaries
    #[arg(long)]
    no_fold: bool,
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

fn memory(text: &str) -> Result<usize, String> {
    let size = usize::try_from(crate::size::parse(text)?).unwrap_or(usize::MAX);
    if size < 1 << 20 { Err("the least is 1M".into()) } else { Ok(size) }
}

impl EngineArgs {
    /// What no option covers has its default.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let Self { workers, max_connections, connections_per_source, inspection_memory, track, no_fold } = *self;
        anyhow::ensure!(
            max_connections >= workers,
            "--max-connections {max_connections} is less than one for each of {workers} workers"
        );
        Ok(Settings {
            workers,
            max_connections,
            connections_per_source,
            inspection_memory,
            track,
            fold_alerts: !no_fold,
            ..Settings::default()
        })
    }
}
