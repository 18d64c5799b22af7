//! The tables of `nat` and `balancers`.

use super::Job;
use super::axes::Family;
use super::layout::{Sheet, Table, goto};
use crate::Place;

/// What the first `ct()` needs to apply a connection's mapping, with a comma behind it.
pub fn nat(_job: &Job) -> &'static str {
    ""
}

/// [`Table::Translate`] and [`Table::NextHop`], which valid packets meet before they are forwarded.
pub fn write(_job: &Job, _sheet: &mut Sheet) {}

/// [`Table::Commit`], which the first packets of an allowed connection meet, with `out_port` set.
pub fn write_commit(_job: &Job, sheet: &mut Sheet) {
    for (ip, _) in Family::BOTH.map(Family::words) {
        sheet.at(Place::default()).add(Table::Commit, 0, ip, format!("ct(commit),{}", goto(Table::Deliver)));
    }
}
