//! `weir check` for a file of statistical classes.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use weir_facts::ClassError;

use crate::{load, output};

pub fn check(path: &Path, as_json: bool) -> Result<ExitCode> {
    let classes = load::classes(path).inspect_err(|error| {
        let error = match error.downcast_ref() {
            Some(ClassError { file, line, column, message }) => {
                json!({"file": file, "line": line, "column": column, "message": message})
            }
            None => json!({"message": format!("{error:#}")}),
        };
        let _ = output::report(as_json, &json!({"valid": false, "errors": [error]}), |_| Ok(()));
    })?;
    let (names, packets) = (Vec::from_iter(classes.names().map(|name| &**name)), classes.packets());
    output::report(as_json, &json!({"valid": true, "classes": names, "packets": packets, "errors": []}), |out| {
        if names.is_empty() {
            return writeln!(out, "ok: no classes");
        }
        writeln!(out, "ok: {}; decided by a connection's data packet {packets}", names.join(", "))
    })
}
