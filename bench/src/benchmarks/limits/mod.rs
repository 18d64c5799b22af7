//! The stated limits: what ten times the usual input costs, and what it costs to refuse one that is far too large.

mod cost;
mod files;
mod floods;
mod packets;
mod running;

use anyhow::Result;

use crate::report::Figure;
use crate::rig::Rig;

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let mut figures = files::growth(rig)?;
    figures.extend(files::refusals(rig)?);
    figures.extend(packets::run(rig)?);
    figures.extend(floods::run(rig)?);
    figures.extend(running::run(rig)?);
    Ok(figures)
}
