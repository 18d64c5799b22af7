//! A running switch, from its start to its end. The [API](crate::api) asks and steers it.

mod cpus;
mod entries;
mod fabric;
mod furnishing;
mod history;
mod hooks;
mod hosts;
mod learning;
mod machine;
mod notices;
mod ports;
mod premises;
mod readiness;
mod reload;
mod seating;
mod site;
mod status;
mod trial;
mod wan;
mod wiring;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result};
use weir_datapath::privileges::{self, Capabilities};
use weir_datapath::{Datapath, EventSink, LinkState, Options, PortLink};
use weir_engine::{Action, Ending, Event, Origin, Pipeline, Rule, Settings, Switch, port};
use weir_facts::Identities;
use weir_offload::Strategy;
use weir_wan::Farewell;
use weir_wire::locks::lock;

use self::hosts::Clients;
pub use self::hosts::SavedHosts;
use self::notices::Notices;
use self::trial::Trials;
use self::wan::Gateway;
use crate::balancer::Balancer;
use crate::control::{Link, Outage, Reloads};
use crate::events::{Hub, Log};
use crate::history::{History, Keeping};
use crate::load::{Loaded, Loader, PolicyFile, SignatureSet, Source};
use crate::openflow::{self, Mailbox, OpenFlow};
use crate::output::{counted, note};
use crate::retraining::Retrainer;
use crate::state::{SavedIdentities, StateDir};
pub use entries::is_plumbing;
pub use premises::Premises;
pub use readiness::announce_ready;

const BUILT_IN: &str = "(built in)";

/// What a switch is started with.
pub struct Plan {
    pub name: String,
    pub source: Option<Source>,
    pub loader: Loader,
    pub pipeline: Arc<Pipeline>,
    /// What the pipeline was built from.
    pub loaded: Loaded,
    pub premises: Premises,
    pub openflow: openflow::Plan,
    pub settings: Settings,
    pub offload: Option<weir_offload::Config>,
    pub outage: Outage,
    pub state: Option<StateDir>,
    pub log: Option<Log>,
    pub history: Option<(std::path::PathBuf, Keeping)>,
}

pub struct Daemon {
    name: String,
    started: Instant,
    source: Option<Source>,
    loader: Loader,
    /// What the pipeline that is in force was built from.
    in_force: Mutex<Loaded>,
    premises: Mutex<Premises>,
    /// The function or server that each port of the chains leads to. Unlike the premises, it can be read during a change.
    chain_ports: Mutex<BTreeMap<u32, String>>,
    max_connections: usize,
    offload: Option<weir_offload::Config>,
    outage: Outage,
    state: Option<StateDir>,
    /// It has taken over ports or connections from an earlier daemon.
    pub is_heir: bool,
    /// Until it is set, the identities in the state directory are still the ones to keep.
    is_open: OnceLock<()>,
    pub datapath: Arc<Datapath>,
    pub openflow: OpenFlow,
    balancer: Arc<Balancer>,
    gateway: Arc<Gateway>,
    pub events: Hub,
    pub pinning: cpus::Pinning,
    notices: Notices,
    /// Held through a reload, so that each builds on the one before.
    reloading: Mutex<()>,
    reload_error: Mutex<Option<String>>,
    reloads: Mutex<Reloads>,
    trials: Trials,
}

/// A sandbox that forbids this is no reason to stop forwarding.
pub fn give_up_all_but(duties: Capabilities) {
    privileges::give_up_all_but(duties)
        .unwrap_or_else(|error| note(format_args!("warning: cannot give up privileges: {error}")));
}

impl Daemon {
    /// Starts the workers with the connections of an earlier daemon, and no ports yet.
    pub fn start(plan: Plan) -> Result<Self> {
        let Plan { name, loader, loaded, settings, offload, outage, state, .. } = plan;
        loaded.signatures.iter().flat_map(SignatureSet::warnings).for_each(note);
        loaded.signatures.iter().for_each(|set| note(format_args!("signatures {set}")));
        let (max_connections, saved) =
            (settings.max_connections, state.as_ref().map(StateDir::load_connections).transpose()?);
        let predicts = offload.as_ref().filter(|offload| matches!(offload.strategy, Strategy::Predict));
        let model_file = state.as_ref().map(StateDir::model_file);
        let retrainer = predicts.map(|offload| Retrainer::start(offload.model.clone(), model_file)).transpose()?;
        let flow_events = plan.log.is_some() || retrainer.is_some();
        let study = plan.log.as_ref().is_some_and(Log::has_facts) || loader.facts.records != Default::default();
        let switch = Switch::new(Settings { flow_events, study, identify: true, decisions: true, ..settings });
        let history = History::start(&switch, plan.history)?;
        history.announce(plan.pipeline.epoch(), &loaded);
        let events = Hub::start(&switch, plan.log, retrainer, history)?;
        let (mailbox, poll) = Mailbox::new()?;
        let sink = || -> EventSink {
            let (hub, mailbox) = (events.clone(), Arc::clone(&mailbox));
            Box::new(move |events| {
                mailbox.offer_events(events);
                hub.offer(events)
            })
        };
        let balancer = Arc::new(Balancer::start(&plan.pipeline, events.clone())?);
        let options = Options { name: name.clone(), offload: offload.clone(), fails_open: outage == Outage::Open };
        let (watched, told) = (Arc::clone(&switch), Arc::clone(&mailbox));
        let on_link = move |link: &PortLink| {
            if !matches!(link.state, LinkState::Up | LinkState::Moved) {
                watched.identities().link_down(link.number);
            }
            told.ports_changed();
            note(Link::from(link));
        };
        let datapath =
            Arc::new(Datapath::start(switch, plan.pipeline, options, sink, on_link).context("cannot start")?);
        let gateway = Arc::new(Gateway::new(&name, &datapath, &events)?);
        datapath.set_upcalls(|| {
            let (mailbox, gateway) = (Arc::clone(&mailbox), Arc::clone(&gateway));
            Box::new(move |upcalls| {
                gateway.take_solicitations(upcalls);
                mailbox.offer_upcalls(upcalls)
            })
        });
        let notices = Notices::start(&datapath, loaded.policy.is_some()).context("cannot start a thread")?;
        let openflow = OpenFlow::start(plan.openflow, (mailbox, poll), &datapath, &balancer)?;
        explain_kernel_path(&datapath, offload.is_some() && outage != Outage::Detached);
        let restored = saved.map_or(0, |saved| datapath.restore(saved));
        if restored > 0 {
            note(format_args!("restored {} from the state directory", counted(restored, "connection")));
        }
        events.exporter().inspect(|exporter| exporter.inherit(&datapath));
        let is_heir = restored > 0 || !datapath.leftovers().is_empty() || plan.premises.fence.stands();
        let (reloading, reload_error, reloads, trials) = Default::default();
        Ok(Self {
            name,
            started: Instant::now(),
            source: plan.source,
            loader,
            in_force: Mutex::new(loaded),
            premises: Mutex::new(plan.premises),
            chain_ports: Mutex::default(),
            max_connections,
            offload,
            outage,
            state,
            is_heir,
            is_open: OnceLock::new(),
            datapath,
            openflow,
            balancer,
            gateway,
            events,
            pinning: Default::default(),
            notices,
            reloading,
            reload_error,
            reloads,
            trials,
        })
    }

    /// The one that is in force.
    pub fn policy(&self) -> Option<Arc<PolicyFile>> {
        lock(&self.in_force).policy.clone()
    }

    fn source_name(&self) -> String {
        let none = if self.openflow.expects_controller { weir_openflow::agent::ORIGIN } else { BUILT_IN };
        self.source.as_ref().map_or(none.into(), |source| source.path().display().to_string())
    }

    pub fn identities(&self) -> &Identities {
        self.datapath.switch().identities()
    }

    pub fn assist_nics(&self) -> Result<()> {
        self.balancer.assist_nics(&self.datapath)
    }

    /// Gives the interfaces back, and writes the last events.
    pub fn stop(&self) -> Result<()> {
        self.openflow.close();
        self.balancer.stop();
        self.gateway.close(Farewell::ForGood);
        self.datapath.stop(|mut events| self.events.send(&mut events));
        let cleared = lock(&self.premises).clear();
        self.events.history.end();
        self.state.iter().for_each(StateDir::unlock);
        self.events.close().and(cleared)
    }

    /// Leaves the ports attached, and the connections to the next daemon.
    pub fn leave(&self) -> Result<()> {
        self.openflow.close();
        self.balancer.stop();
        self.gateway.close(Farewell::ForNow);
        let ports = self.datapath.links().into_iter().map(|link| (link.number, link.interface.name)).collect();
        self.datapath.leave();
        self.events.exporter().inspect(|exporter| exporter.hand_on(&self.datapath));
        let fails_open = self.outage == Outage::Open;
        let mut clients = Clients::default();
        let records = self.datapath.records().inspect(|page| clients.take_from(page));
        let saved = self.state.as_ref().map(|state| state.save_connections(records, fails_open));
        let remembered = self.state.as_ref().filter(|_| self.is_open.get().is_some()).map_or(Ok(()), |state| {
            let (hosts, identities) = (self.hosts(&ports, clients), self.identities().list(self.datapath.now()));
            state.save_hosts(&hosts).and(state.save_identities(&SavedIdentities { ports, identities }))
        });
        let go_on = matches!(saved, Some(Ok(_)));
        self.datapath.finish(|mut events| {
            events.retain(|event| !(go_on && matches!(event, Event::Flow(_, Ending::Shutdown))));
            self.events.send(&mut events);
        });
        let closed = self.events.close();
        let passing = if fails_open { "pass everything" } else { "stay closed to new connections" };
        note(format_args!("the ports {passing} until the next `weir run`; `weir stop` gives them back to the host"));
        saved.transpose()?.inspect(|&count| note(format_args!("saved {}", counted(count, "connection"))));
        remembered.and(closed)
    }
}

/// Says what the kernel path cannot do here. `is_to_last` if its connections should outlast this daemon.
fn explain_kernel_path(datapath: &Datapath, is_to_last: bool) {
    if let Some(why) = &datapath.offload_error {
        note(format_args!("no kernel path, so every packet goes through the engine: {why}"));
    } else if is_to_last && !datapath.is_adoptable {
        note("without CAP_SYS_ADMIN, the next `weir run` cannot adopt the connections in the kernel");
    }
    if let Some(why) = &datapath.adoption_error {
        note(format_args!("cannot adopt the kernel's table of connections: {why}"));
    }
}

pub fn learning_switch() -> Rule {
    let (origin, text) = (Origin { file: BUILT_IN.into(), line: 1 }, "priority=0,actions=normal".into());
    Rule { actions: vec![Action::Output(port::NORMAL)], origin, text, ..Rule::default() }
}
