//! Tells the user what becomes of chains and their functions: on standard error, by alerts, and through hooks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use weir_chain::Catalog;
use weir_chain::steer::Notice;
use weir_chain::steer::instances::What;
use weir_datapath::Datapath;
use weir_engine::{Alert, Event, Origin, Signature};
use weir_openflow::printable;
use weir_wire::locks::lock;

use super::Daemon;
use super::hooks::{Hook, Hooks};
use crate::load::PolicyFile;
use crate::output::note;

const MAX_WAITING: usize = 4096;
/// That of all weir's own alerts.
const GID: u32 = 900;

/// What the workers have noticed, and nobody has been told yet.
pub struct Notices {
    waiting: Mutex<Receiver<Notice>>,
    lost: Arc<AtomicU64>,
    alerts: AtomicU64,
    hooks: Hooks,
}

impl Notices {
    pub fn start(datapath: &Datapath, has_policy: bool) -> std::io::Result<Self> {
        let ((sender, waiting), lost) = (mpsc::sync_channel(MAX_WAITING), Arc::new(AtomicU64::new(0)));
        let counter = Arc::clone(&lost);
        datapath.set_notices(Box::new(move |notice| {
            _ = counter.fetch_add(sender.try_send(notice).is_err().into(), Relaxed)
        }));
        Ok(Self { waiting: Mutex::new(waiting), lost, alerts: AtomicU64::new(0), hooks: Hooks::start(has_policy)? })
    }

    pub fn alerts(&self) -> u64 {
        self.alerts.load(Relaxed)
    }

    pub fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }
}

impl Daemon {
    /// It never returns.
    pub fn tell_notices(&self) {
        for notice in lock(&self.notices.waiting).iter() {
            let sentence = printable(&notice.to_string());
            note(&sentence);
            let place = |file: Arc<PolicyFile>| Origin {
                file: file.policy.file.clone(),
                line: line_of(&notice, &file.policy.catalog).unwrap_or(0),
            };
            let alert = alert(signature(&notice, sentence), self.policy().map(place), self.datapath.now());
            self.notices.alerts.fetch_add(1, Relaxed);
            self.events.offer(&mut vec![Event::Alert(alert)]);
            if let Notice::Instance(change) = notice
                && !change.hook.is_empty()
            {
                let environment = change.environment();
                self.notices.hooks.call(Hook { function: change.function, words: change.hook, environment });
            }
        }
    }
}

fn signature(notice: &Notice, name: String) -> Signature {
    let (id, severity, what) = match notice {
        Notice::Caught { offence, .. } => (900_000_010, 2, offence.name()),
        Notice::Instance(change) => match change.what {
            What::Died(_) => (900_000_011, 2, change.what.name()),
            What::Revived => (900_000_012, 3, change.what.name()),
            What::BroughtIn | What::Draining | What::Drained => (900_000_013, 3, change.what.name()),
            What::Exhausted => (900_000_014, 2, change.what.name()),
        },
        Notice::Disagreement { is_only_graph: true, .. } => (900_000_015, 2, "other_plan"),
        Notice::Disagreement { .. } => (900_000_015, 2, "other_chain"),
    };
    let mut metadata = vec![("what", what)];
    match notice {
        Notice::Caught { function, offence, chains } => {
            metadata.push(("function", function));
            metadata.extend(offence.fields().names().into_iter().map(|field| ("field", field)));
            metadata.extend(chains.iter().map(|chain| ("chain", &**chain)));
        }
        Notice::Instance(change) => {
            metadata.push(("function", &change.function));
            metadata.extend(change.instance.iter().flatten().map(|interface| ("interface", &**interface)));
            metadata.extend(change.server.iter().map(|server| ("server", &**server)));
        }
        Notice::Disagreement { chain, server, .. } => metadata.extend([("chain", &**chain), ("server", &**server)]),
    }
    let metadata = metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    let category = "Service Chain".into();
    Signature { gid: GID, id, revision: 1, name, category, severity, metadata, ..Signature::default() }
}

/// None if a reload has just taken away what it is about.
fn line_of(notice: &Notice, catalog: &Catalog) -> Option<u32> {
    let function = match notice {
        Notice::Caught { function, .. } => function,
        Notice::Instance(change) => &change.function,
        Notice::Disagreement { chain, .. } => {
            return catalog.chains.iter().find(|one| one.name == *chain).map(|one| one.line);
        }
    };
    catalog.functions.iter().find(|one| one.name == *function).map(|one| one.line)
}

/// It is about no packet.
fn alert(signature: Signature, origin: Option<Origin>, time: u64) -> Alert {
    Alert {
        time,
        packet_number: 0,
        in_port: 0,
        tuple: None,
        flow_id: None,
        app: None,
        signature: Arc::new(signature),
        detector: "chain",
        cluster: None,
        cookie: 0,
        origin: origin.unwrap_or_default(),
        value: 0.0,
        blocked: false,
        count: 1,
        packet: None,
        logs_packet: false,
        switch: None,
    }
}
