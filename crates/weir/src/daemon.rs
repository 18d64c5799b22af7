//! A running switch: its rules, its datapath, and its answers to the control socket.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use weir_datapath::{Datapath, EventSink, Interface, LinkState, Options, PortLink, Recalls};
use weir_engine::{Action, Assumed, Ending, Event, Origin, Pipeline, Rule, Settings, Switch, port};
use weir_facts::{Condition, Identities, Subject};
use weir_offload::Strategy;
use weir_openflow::printable;

use crate::balancer::Balancer;
use crate::control::server::{Answer, answer};
use crate::control::{
    Assignment, Connection, Facts, Guarantees, Kernel, Link, Outage, Page, PortNumber, Reloaded, Request, Roll, Status,
};
use crate::events::Log;
use crate::explanation::Explanation;
use crate::load::{Loader, SignatureSet};
use crate::output::counted;
use crate::retraining::Retrainer;
use crate::state::{SavedIdentities, StateDir};

const BUILT_IN: &str = "(built in)";

/// What a switch is started with.
pub struct Plan {
    pub name: String,
    pub flows: Option<PathBuf>,
    pub loader: Loader,
    pub pipeline: Arc<Pipeline>,
    pub signatures: Vec<SignatureSet>,
    pub settings: Settings,
    pub offload: Option<weir_offload::Config>,
    pub outage: Outage,
    pub state: Option<StateDir>,
    pub log: Option<Log>,
}

pub struct Daemon {
    name: String,
    started: Instant,
    flows: Option<PathBuf>,
    loader: Loader,
    /// Those that are in force.
    signatures: Mutex<Vec<SignatureSet>>,
    max_connections: usize,
    offload: Option<weir_offload::Config>,
    outage: Outage,
    state: Option<StateDir>,
    /// It has taken over ports or connections from an earlier daemon.
    pub is_heir: bool,
    /// Until it is set, the identities in the state directory are still the ones to keep.
    is_open: OnceLock<()>,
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
    /// Starts the workers with the connections of an earlier daemon, and no ports yet.
    pub fn start(plan: Plan) -> Result<Self> {
        let Plan { name, flows, loader, pipeline, signatures, settings, offload, outage, state, log } = plan;
        signatures.iter().flat_map(SignatureSet::warnings).for_each(note);
        signatures.iter().for_each(|set| note(format_args!("signatures {set}")));
        let (max_connections, saved) =
            (settings.max_connections, state.as_ref().map(StateDir::load_connections).transpose()?);
        let predicts = offload.as_ref().filter(|offload| matches!(offload.strategy, Strategy::Predict));
        let model_file = state.as_ref().map(StateDir::model_file);
        let retrainer = predicts.map(|offload| Retrainer::start(offload.model.clone(), model_file)).transpose()?;
        let (flow_events, study) = (log.is_some() || retrainer.is_some(), log.is_some());
        let switch = Switch::new(Settings { flow_events, study, identify: true, ..settings });
        let events = || sink(log.clone(), retrainer.clone());
        let balancer = Balancer::start(&pipeline, log.clone())?;
        let options = Options { name: name.clone(), offload: offload.clone(), fails_open: outage == Outage::Open };
        let watched = Arc::clone(&switch);
        let on_link = move |link: &PortLink| {
            if !matches!(link.state, LinkState::Up | LinkState::Moved) {
                watched.identities().link_down(link.number);
            }
            note(Link::from(link));
        };
        let datapath = Datapath::start(switch, pipeline, options, events, on_link).context("cannot start")?;
        if let Some(why) = &datapath.offload_error {
            note(format_args!("no kernel path, so every packet goes through the engine: {why}"));
        } else if offload.is_some() && outage != Outage::Detached && !datapath.is_adoptable {
            note("without CAP_SYS_ADMIN, the next `weir run` cannot adopt the connections in the kernel");
        }
        if let Some(why) = &datapath.adoption_error {
            note(format_args!("cannot adopt the kernel's table of connections: {why}"));
        }
        let restored = saved.map_or(0, |saved| datapath.restore(saved));
        if restored > 0 {
            note(format_args!("restored {} from the state directory", counted(restored, "connection")));
        }
        let is_heir = restored > 0 || !datapath.leftovers().is_empty();
        let (reloading, reload_error) = Default::default();
        Ok(Self {
            name,
            started: Instant::now(),
            flows,
            loader,
            signatures: Mutex::new(signatures),
            max_connections,
            offload,
            outage,
            state,
            is_heir,
            is_open: OnceLock::new(),
            datapath,
            balancer,
            log,
            reloading,
            reload_error,
        })
    }

    /// `stop` has the process detach everything and exit.
    pub fn handle(&self, request: Request, stop: impl Fn()) -> Result<Answer> {
        match request {
            Request::Status { rules } => answer(self.status(rules)),
            Request::Connections { from } => {
                let ((flows, next), now) = (self.datapath.connections(from), self.datapath.now());
                answer(Page { connections: flows.iter().map(|flow| Connection::new(flow, now)).collect(), next })
            }
            Request::Identities => answer(Roll::new(self.identities(), self.datapath.now())),
            Request::Trace { frame, in_port, ct_state, facts } => {
                let condition =
                    |(name, value): &(String, String)| Condition::new(Subject::from_name(name)?, value).ok();
                let facts = facts.iter().map(condition).collect::<Option<_>>().context("a fact is not understood")?;
                answer(Explanation::new(&self.datapath.trace(frame, in_port, Assumed { state: ct_state, facts })))
            }
            Request::Stop => {
                stop();
                answer(())
            }
            Request::Reload { allow_shrink } => answer(self.reload(allow_shrink)?),
            Request::AddPort { port, interface } => answer(
                self.add_port(port, interface.parse()?, true).inspect(|link| note(format_args!("added {link}")))?,
            ),
            Request::DeletePort { port } => {
                let link = self.datapath.remove_port(port.0).with_context(|| format!("cannot remove port {port}"))?;
                self.identities().forget_port(port.0);
                note(format_args!("removed port {port} ({})", link.interface.name));
                answer(Link::from(&link))
            }
        }
    }

    fn add_port(&self, port: PortNumber, interface: Interface, is_late: bool) -> Result<Link> {
        let link = self.datapath.add_port(port.0, interface.clone(), is_late);
        Ok(Link::from(&link.with_context(|| format!("cannot add port {port}={interface}"))?))
    }

    /// Adds the ports, with those that were added to an earlier daemon while it ran, and takes over its connections.
    pub fn open_ports(&self, ports: Vec<Assignment>) -> Result<()> {
        let is_named = |number, name: &str| ports.iter().any(|one| one.port.0 == number || one.interface.name == name);
        let mut late = self.datapath.leftovers();
        late.retain(|(number, interface, is_late)| *is_late && !is_named(*number, &interface.name));
        let named = ports.iter().map(|one| (one.port.0, &*one.interface.name));
        self.restore_identities(
            &named.chain(late.iter().map(|(number, interface, _)| (*number, &*interface.name))).collect(),
        )?;
        for Assignment { port, interface } in ports {
            let link = self.add_port(port, interface, false)?;
            if link.link != LinkState::Up.name() {
                note(link);
            }
        }
        for (number, interface, _) in late {
            match self.add_port(PortNumber(number), interface, true) {
                Ok(link) => note(format_args!("adopted {link}")),
                Err(error) => note(format_args!("{error:#}")),
            }
        }
        let (adopted, released) = self.datapath.finish_start()?;
        if adopted > 0 {
            note(format_args!("adopted {} from the kernel", counted(adopted, "connection")));
        }
        for Interface { name, .. } in released {
            note(format_args!("{} is no longer a port, and goes back to the host", printable(&name)));
        }
        self.is_open.get_or_init(|| ());
        self.state.as_ref().map_or(Ok(()), StateDir::forget_last_run)
    }

    fn identities(&self) -> &Identities {
        self.datapath.switch().identities()
    }

    /// A port that now has another interface has other devices.
    fn restore_identities(&self, interfaces: &BTreeMap<u32, &str>) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        let SavedIdentities { ports, mut identities } = state.load_identities()?;
        identities.retain(|one| ports.get(&one.port).is_some_and(|name| interfaces.get(&one.port) == Some(&&**name)));
        match self.identities().restore(identities, self.datapath.now(), &self.datapath.pipeline().learning) {
            0 => {}
            1 => note("restored 1 identity from the state directory"),
            count => note(format_args!("restored {count} identities from the state directory")),
        }
        Ok(())
    }

    pub fn assist_nics(&self) -> Result<()> {
        self.balancer.assist_nics(&self.datapath)
    }

    /// Reads the flow file again, and says on standard error how that went. A bad file changes nothing.
    pub fn reload(&self, allow_shrink: bool) -> Result<Reloaded> {
        let _turn = self.reloading.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = self.flows.as_ref().context("the switch was started without --flows").and_then(|path| {
            let began = Instant::now();
            let (mut loaded, earlier) =
                (self.loader.flows(path)?, if allow_shrink { Vec::new() } else { self.signatures().clone() });
            loaded.signatures.iter().try_for_each(|set| set.ensure_not_shrunk(&earlier))?;
            let (pipeline, signatures) = (loaded.build(Some(&self.datapath.pipeline()))?, loaded.signatures);
            self.balancer.prepare(&pipeline);
            let Recalls { all: recalled, cut } = self.datapath.install(&pipeline);
            self.signatures().clone_from(&signatures);
            signatures.iter().flat_map(SignatureSet::warnings).for_each(note);
            let (file, seconds) = (path.display().to_string(), began.elapsed().as_millis() as f64 / 1000.0);
            Ok(Reloaded { file, rules: pipeline.rules().len(), recalled, cut, seconds, signatures })
        });
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        *self.reload_error.lock().unwrap_or_else(PoisonError::into_inner) = error;
        outcome
            .context("the old rules stay")
            .inspect(|reloaded| note(reloaded))
            .inspect_err(|error| note(format_args!("{error:#}")))
    }

    fn signatures(&self) -> MutexGuard<'_, Vec<SignatureSet>> {
        self.signatures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the interfaces back, and writes the last events.
    pub fn stop(&self) -> Result<()> {
        self.balancer.stop();
        self.datapath.stop(|mut events| self.log.iter().for_each(|log| log.send(&mut events)));
        self.state.iter().for_each(StateDir::unlock);
        self.log.as_ref().map_or(Ok(()), Log::close)
    }

    /// Leaves the ports attached, and the connections to the next daemon.
    pub fn leave(&self) -> Result<()> {
        self.balancer.stop();
        let ports = self.datapath.links().into_iter().map(|link| (link.number, link.interface.name)).collect();
        self.datapath.leave();
        let fails_open = self.outage == Outage::Open;
        let saved = self.state.as_ref().map(|state| state.save_connections(self.datapath.records(), fails_open));
        let remembered = self.state.as_ref().filter(|_| self.is_open.get().is_some()).map_or(Ok(()), |state| {
            state.save_identities(&SavedIdentities { ports, identities: self.identities().list(self.datapath.now()) })
        });
        let go_on = matches!(saved, Some(Ok(_)));
        self.datapath.finish(|mut events| {
            events.retain(|event| !(go_on && matches!(event, Event::Flow(_, Ending::Shutdown))));
            self.log.iter().for_each(|log| log.send(&mut events));
        });
        let closed = self.log.as_ref().map_or(Ok(()), Log::close);
        let passing = if fails_open { "pass everything" } else { "stay closed to new connections" };
        note(format_args!("the ports {passing} until the next `weir run`; `weir stop` gives them back to the host"));
        saved.transpose()?.inspect(|&count| note(format_args!("saved {}", counted(count, "connection"))));
        remembered.and(closed)
    }

    fn status(&self, with_rules: bool) -> Status {
        let offload = self.offload.as_ref().filter(|_| self.datapath.offload_error.is_none());
        let reason = self.datapath.offload_error.clone().or_else(|| offload.is_none().then(|| "--no-offload".into()));
        let (strategy, slots) =
            (offload.map(|offload| offload.strategy.to_string()), offload.map_or(0, |offload| offload.slots));
        let stays = self.outage != Outage::Detached;
        let facts = Facts {
            kernel: Kernel { active: offload.is_some(), reason, strategy, slots, connections: 0, forwarded: 0 },
            guarantees: Guarantees {
                on_failure: self.outage,
                survives_crash: stays && offload.is_some() && self.datapath.is_adoptable,
                survives_restart: stays && self.state.is_some(),
            },
            name: self.name.clone(),
            uptime: self.started.elapsed(),
            flows: self.flows.as_ref().map_or(BUILT_IN.into(), |path| path.display().to_string()),
            reload_error: self.reload_error.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            signatures: self.signatures().clone(),
            events_lost: self.log.as_ref().map_or(0, Log::lost),
            events_error: self.log.as_ref().and_then(Log::failure),
            max_connections: self.max_connections,
            balancing: self.balancer.status(&self.datapath),
        };
        Status::new(facts, &self.datapath.report(with_rules), with_rules)
    }
}

fn sink(log: Option<Log>, retrainer: Option<Retrainer>) -> EventSink {
    Box::new(move |events| {
        for event in events.iter() {
            if let (Some(retrainer), Event::Flow(flow, _)) = (&retrainer, event) {
                retrainer.offer(flow);
            }
        }
        log.iter().for_each(|log| log.offer(events));
        events.clear();
    })
}

pub fn learning_switch() -> Rule {
    note("no --flows: forwarding everything, as a learning switch");
    let (origin, text) = (Origin { file: BUILT_IN.into(), line: 1 }, "priority=0,actions=normal".into());
    Rule { actions: vec![Action::Output(port::NORMAL)], origin, text, ..Rule::default() }
}
