//! `weir flows`: adds, deletes and lists the flows of a running switch, as an OpenFlow client.

mod add;
mod del;
mod dump;
mod session;

use std::process::ExitCode;

use anyhow::Result;
use weir_openflow::Selection;
use weir_openflow::flow::WireMatch;
use weir_openflow::message::FlowFilter;
use weir_openflow::message::numbers::ALL_TABLES;

pub use self::add::Added;
pub use self::del::Deleted;
pub use self::dump::Dump;
use crate::control::Instance;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    instance: Instance,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Add flows, groups and meters: all of them, or none
    Add(add::Args),
    /// Delete the flows that fit a match
    Del(del::Args),
    /// Print flows with their counters, as lines that `add` and flow files take
    Dump(dump::Args),
}

pub fn run(Args { verb, instance, json }: Args) -> Result<ExitCode> {
    match verb {
        Verb::Add(args) => add::run(&args, &instance, json),
        Verb::Del(args) => del::run(&args, &instance, json),
        Verb::Dump(args) => dump::run(&args, &instance, json),
    }
}

/// The flows that ask at least what the selection does, at any priority.
fn filter(selection: &Selection) -> FlowFilter {
    let (cookie, cookie_mask) = selection.cookie;
    let (table, matches) = (selection.table.unwrap_or(ALL_TABLES), WireMatch::raise(&selection.like));
    FlowFilter { table, cookie, cookie_mask, matches, ..FlowFilter::all() }
}
