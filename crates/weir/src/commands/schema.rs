//! `weir schema`: the JSON Schema of a policy.

use std::process::ExitCode;

use anyhow::Result;

use crate::output;

pub fn run() -> Result<ExitCode> {
    output::stream(|out| Ok(out.write_all(weir_policy::schema(weir_inspect::ACTIONS).as_bytes())?))
}
