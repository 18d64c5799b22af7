//! A command's end of the control socket.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use super::{Envelope, Instance, Request, VERSION};

/// Long enough to compile the largest rule set on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(300);

impl Instance {
    /// Sends one request to the running switch, and returns its answer or its error.
    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let mut stream = self.connect()?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let line = serde_json::to_string(&Envelope { version: VERSION, request })? + "\n";
        // A switch that turns a request away closes early, and its reason is still there to be read.
        let _ = stream.write_all(line.as_bytes());
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).context("the switch did not answer")?;
        ensure!(line.ends_with('\n'), "the switch stopped before it answered");
        let outcome: Result<T, String> = serde_json::from_str(&line).context("cannot read the switch's answer")?;
        outcome.map_err(|error| anyhow!(error))
    }
}
