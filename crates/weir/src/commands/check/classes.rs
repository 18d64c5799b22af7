//! `weir check` for a file of statistical classes.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::Report;
use crate::{load, output};

pub fn check(path: &Path, as_json: bool) -> Result<ExitCode> {
    let classes = load::classes(path).inspect_err(|error| {
        let _ = output::report(as_json, &Report::of_error(error), |_| Ok(()));
    })?;
    let (names, packets) = (Vec::from_iter(classes.names().map(|name| &**name)), classes.packets());
    output::report(as_json, &Report::of_classes(&names, packets), |out| {
        if names.is_empty() {
            return writeln!(out, "ok: no classes");
        }
        writeln!(out, "ok: {}; decided by a connection's data packet {packets}", names.join(", "))
    })
}
