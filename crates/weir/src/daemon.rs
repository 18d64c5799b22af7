//! A running switch: its rules, its datapath, and its answers to the control socket.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use weir_datapath::{Datapath, EventSink, Interface};
use weir_engine::{Action, Origin, Pipeline, Rule, Settings, Switch, port};

use crate::balancer::Balancer;
use crate::control::server::{Answer, answer};
use crate::control::{Connection, Facts, Link, Page, PortNumber, Reloaded, Request, Status};
use crate::events::Log;
use crate::explanation::Explanation;
use crate::load;

const BUILT_IN: &str = "(built in)";

pub struct Daemon {
    name: String,
    started: Instant,
    flows: Option<PathBuf>,
    max_connections: usize,
    datapath: Datapath,
    balancer: Balancer,
    log: Option<Log>,
    /// Held through a reload, so that each builds on the one before.
    reloading: Mutex<()>,
    reload_error: Mutex<Option<String>>,
}

/// Writes a diagnostic. A switch goes on forwarding when nobody reads those any more.
pub fn note(message: impl Display) {
    let _ = io::stderr().write_all(format!("weir: {message}\n").as_bytes());
}

impl Daemon {
    /// Starts the workers, with no ports yet.
    pub fn start(name: String, flows: Option<PathBuf>, settings: Settings, log: Option<Log>) -> Result<Self> {
        let pipeline = match &flows {
            Some(path) => load::pipeline(path, None)?,
            None => Arc::new(learning_switch()?),
        };
        let max_connections = settings.max_connections;
        let switch = Switch::new(Settings { flow_events: log.is_some(), ..settings });
        let events = || -> EventSink {
            match log.clone() {
                Some(log) => Box::new(move |events| log.offer(events)),
                None => Box::new(Vec::clear),
            }
        };
        let balancer = Balancer::start(&pipeline, log.clone())?;
        let datapath = Datapath::start(switch, pipeline, events, |link| note(Link::from(link)))
            .context("cannot start the workers")?;
        let (reloading, reload_error) = Default::default();
        Ok(Self {
            name,
            started: Instant::now(),
            flows,
            max_connections,
            datapath,
            balancer,
            log,
            reloading,
            reload_error,
        })
    }

    pub fn handle(&self, request: Request) -> Result<Answer> {
        match request {
            Request::Status { rules } => answer(self.status(rules)),
            Request::Connections { from } => {
                let ((flows, next), now) = (self.datapath.connections(from), self.datapath.now());
                answer(Page { connections: flows.iter().map(|flow| Connection::new(flow, now)).collect(), next })
            }
            Request::Trace { frame, in_port, ct_state } => {
                answer(Explanation::new(&self.datapath.trace(frame, in_port, ct_state)))
            }
            Request::Reload => answer(self.reload()?),
            Request::AddPort { port, interface } => {
                answer(self.add_port(port, interface.parse()?).inspect(|link| note(format_args!("added {link}")))?)
            }
            Request::DeletePort { port } => {
                let link = self.datapath.remove_port(port.0).with_context(|| format!("cannot remove port {port}"))?;
                note(format_args!("removed port {port} ({})", link.interface.name));
                answer(Link::from(&link))
            }
        }
    }

    pub fn add_port(&self, port: PortNumber, interface: Interface) -> Result<Link> {
        let link = self.datapath.add_port(port.0, interface.clone());
        Ok(Link::from(&link.with_context(|| format!("cannot add port {port}={interface}"))?))
    }

    pub fn assist_nics(&self) -> Result<()> {
        self.balancer.assist_nics(&self.datapath)
    }

    /// Reads the flow file again, and says on standard error how that went. A bad file changes nothing.
    pub fn reload(&self) -> Result<Reloaded> {
        let _turn = self.reloading.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = self.flows.as_ref().context("the switch was started without --flows").and_then(|path| {
            let pipeline = load::pipeline(path, Some(&self.datapath.pipeline()))?;
            self.balancer.prepare(&pipeline);
            self.datapath.install(&pipeline);
            Ok(Reloaded { file: path.display().to_string(), rules: pipeline.rules().len() })
        });
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        *self.reload_error.lock().unwrap_or_else(PoisonError::into_inner) = error;
        outcome
            .context("the old rules stay")
            .inspect(|reloaded| note(reloaded))
            .inspect_err(|error| note(format_args!("{error:#}")))
    }

    /// Gives the interfaces back, and writes the last events.
    pub fn stop(&self) -> Result<()> {
        self.balancer.stop();
        self.datapath.stop(|mut events| self.log.iter().for_each(|log| log.send(&mut events)));
        self.log.as_ref().map_or(Ok(()), Log::close)
    }

    fn status(&self, with_rules: bool) -> Status {
        let facts = Facts {
            name: self.name.clone(),
            uptime: self.started.elapsed(),
            flows: self.flows.as_ref().map_or(BUILT_IN.into(), |path| path.display().to_string()),
            reload_error: self.reload_error.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            events_lost: self.log.as_ref().map_or(0, Log::lost),
            events_error: self.log.as_ref().and_then(Log::failure),
            max_connections: self.max_connections,
            balancing: self.balancer.status(&self.datapath),
        };
        Status::new(facts, &self.datapath.report(with_rules), with_rules)
    }
}

fn learning_switch() -> Result<Pipeline> {
    note("no --flows: forwarding everything, as a learning switch");
    let (origin, text) = (Origin { file: BUILT_IN.into(), line: 1 }, "priority=0,actions=normal".into());
    Ok(Pipeline::build(
        vec![Rule { actions: vec![Action::Output(port::NORMAL)], origin, text, ..Rule::default() }],
        None,
    )?)
}
