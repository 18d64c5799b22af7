//! A command's result on standard output, and diagnostics on standard error.

pub mod printed;
mod text;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;

use self::printed::Printed;
pub use self::text::{by_reason, clock, counted, line, rule_text, table};

/// Prints `value` as a line of JSON, or else what `text` writes.
pub fn report(
    json: bool,
    value: &impl Printed,
    text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<ExitCode> {
    stream(|out| Ok(if json { writeln!(out, "{}", serde_json::to_string(value)?) } else { text(out) }?))
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn stream(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| Ok(out.flush()?)) {
        Err(error) if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Writes a diagnostic in weir's name.
pub fn note(message: impl Display) {
    remark(format_args!("weir: {message}"));
}

/// Writes a line on standard error. That may be a full disk or a pipe that nobody reads, and the work goes on.
pub fn remark(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
