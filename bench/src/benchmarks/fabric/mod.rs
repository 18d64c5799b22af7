//! `weir controller`: how soon many switches have a new policy, and how many flows a chain takes.

mod convergence;
mod emulator;
mod rule_counts;

use anyhow::Result;

use crate::report::Figure;
use crate::rig::Rig;

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    Ok([convergence::run(rig)?].into_iter().chain(rule_counts::run(rig)?).collect())
}
