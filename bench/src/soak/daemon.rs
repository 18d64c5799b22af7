//! A switch or a controller, through all its restarts.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use weir_lab::{Network, Process};

use super::weather::PATIENCE;

pub struct Daemon {
    pub name: &'static str,
    pub socket: PathBuf,
    /// It is never restarted, so what it leaks adds up.
    pub is_steady: bool,
    arguments: String,
    process: Option<Process>,
    /// What its earlier processes printed.
    printed: String,
}

impl Daemon {
    pub fn new(network: &Network, name: &'static str, is_steady: bool, arguments: &str) -> Self {
        let arguments =
            format!("{arguments} --name {name} --state-dir state/{name} --events log/{name}.json --events-max-size 1M");
        let socket = network.lab.directory().join(format!("{name}.sock"));
        Self { name, socket, is_steady, arguments, process: None, printed: String::new() }
    }

    /// Does not wait until it is ready.
    pub fn launch(&mut self, network: &Network) -> Result<()> {
        self.process = Some(Process::spawn(network.command(&self.arguments))?);
        Ok(())
    }

    pub fn start(&mut self, network: &Network) -> Result<()> {
        self.launch(network)?;
        self.process()?.wait_for_output("weir: ready").with_context(|| format!("{} did not start", self.name))
    }

    pub fn id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::id)
    }

    pub fn signal(&self, signal: i32) -> Result<()> {
        self.process()?.signal(signal).with_context(|| format!("{} has ended by itself", self.name))
    }

    /// Fails if it should be running and is not.
    pub fn check(&self) -> Result<()> {
        if self.process.is_some() { self.signal(0) } else { Ok(()) }
    }

    pub fn is_stopped(&self) -> bool {
        let status = self.id().and_then(|id| std::fs::read_to_string(format!("/proc/{id}/status")).ok());
        status.is_some_and(|status| crate::machine::field(&status, "State").is_some_and(|it| it.starts_with('T')))
    }

    pub fn kill(&mut self) -> Result<()> {
        self.signal(libc::SIGKILL)?;
        self.reap().map(drop)
    }

    /// Waits for an end that it has been asked for. On a full disk it may say by its code that it could not write.
    pub fn await_exit(&mut self, is_disk_full: bool) -> Result<()> {
        let status = self.reap()?;
        ensure!(status.success() || is_disk_full && status.code() == Some(2), "{} ended with {status}", self.name);
        Ok(())
    }

    pub fn printed(&self) -> String {
        self.printed.clone() + &self.process.as_ref().map(Process::output).unwrap_or_default()
    }

    pub fn get(&self, route: &str) -> Result<String> {
        let answer = io::read_to_string(request(&self.socket, route, PATIENCE)?)?;
        Ok(body_of(&answer).with_context(|| format!("{} was asked for {route}", self.name))?.into())
    }

    pub fn ask(&self, route: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get(route)?)?)
    }

    pub fn status(&self) -> Result<Value> {
        self.ask("/v1/status")
    }

    fn process(&self) -> Result<&Process> {
        self.process.as_ref().with_context(|| format!("{} is not running", self.name))
    }

    fn reap(&mut self) -> Result<std::process::ExitStatus> {
        let status = self.process.as_mut().context("it is not running")?.wait()?;
        self.printed = format!("{}-- {status}\n", self.printed());
        self.process = None;
        Ok(status)
    }
}

/// In HTTP/1.0, so that the answer ends with the connection.
pub fn request(socket: &Path, route: &str, timeout: Duration) -> io::Result<impl Read + use<>> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(format!("GET {route} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    Ok(stream)
}

pub fn body_of(answer: &str) -> Result<&str> {
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no head")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "the answer is {answer:.300}");
    Ok(body)
}
