//! Gathers what captures show, in one pass, so that a pipe will do.
//!
//! Two workers see each frame. One forwards everything and reports the connections. The other runs a policy that
//! allows all that a policy can, so what it drops is what no rule would help.
//!
//! Nobody has said yet which resolvers to trust, so here all are. A rule must hold from a connection's first packet, so
//! a connection gets the names that its ends had then, and not those that it has when it ends.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use weir_engine::{Action, Event, Outbox, Reason, Rule, Settings, Switch, Worker, port};
use weir_facts::{Identities, Name};
use weir_policy::learn::Learner;
use weir_policy::{PortId, Site};
use weir_wire::numbers::ip;
use weir_wire::{Frame, Headers, Meta, Packet, Tuple};

use crate::commands::replay::{SEED, walk};
use crate::load::{Loaded, Loader};

const OPEN_POLICY: &str = "{ version: 1, non_ip: any, rules: [{ action: allow, midstream: true, one_way: true }] }";
const DNS_PORT: u16 = 53;
/// Both directions of a full table of connections.
const MAX_TUPLES: usize = 2 << 20;

struct Player {
    worker: Worker,
    outbox: Outbox,
    storage: Vec<u8>,
}

struct Opening {
    names: Vec<Name>,
    /// The packets before the first in the other direction.
    unanswered: u64,
}

struct Watch {
    learner: Learner,
    watcher: Player,
    guard: Player,
    identities: Identities,
    trust: weir_facts::Settings,
    /// For each direction of a connection.
    openings: HashMap<Tuple, Opening>,
    storage: Vec<u8>,
}

pub fn watch(paths: &[PathBuf]) -> Result<Learner> {
    let (loader, usual) = (Loader::default(), Settings { seed: SEED, ..Settings::default() });
    let watching = Settings { track: true, study: true, flow_events: true, ignore_checksums: true, ..usual.clone() };
    // `ct()` has fragments put together, as a policy does.
    let actions = vec![Action::Ct(Default::default()), Action::Output(port::FLOOD)];
    let mut watch = Watch {
        learner: Learner::default(),
        watcher: Player::new(watching, loader.only(Rule { actions, ..Rule::default() })?)?,
        guard: Player::new(
            usual,
            loader.policy_in(Path::new(""), OPEN_POLICY)?.load(&Site::Capture(PortId::UNKNOWN))?,
        )?,
        identities: Identities::default(),
        trust: weir_facts::Settings { dhcp_ports: vec![1], ..Default::default() },
        openings: HashMap::new(),
        storage: Vec::new(),
    };
    let seen = walk(paths, |bytes, meta| watch.see(bytes, meta))?;
    let mut is_done = false;
    while !is_done {
        is_done = watch.watcher.finish() & watch.guard.finish();
        watch.take_events();
    }
    let unread = [(Reason::UnknownLink.name(), seen.unknown_link), (Reason::Truncated.name(), seen.cut_in_link)];
    for (reason, packets) in watch.guard.worker.stats().dropped.iter().chain(unread) {
        watch.learner.invalid(reason, packets);
    }
    Ok(watch.learner)
}

impl Player {
    fn new(settings: Settings, mut loaded: Loaded) -> Result<Self> {
        let worker = Worker::new(&Switch::new(settings), 0, loaded.build(None)?);
        Ok(Self { worker, outbox: Outbox::default(), storage: Vec::new() })
    }

    fn play(&mut self, bytes: &[u8], meta: Meta) {
        if self.worker.next_deadline() <= meta.time {
            self.worker.advance(meta.time, &mut self.outbox);
        }
        self.worker.process(&mut [Frame::copy_into(&mut self.storage, bytes, meta)], &mut self.outbox);
    }

    fn finish(&mut self) -> bool {
        self.worker.finish(&mut self.outbox)
    }
}

impl Watch {
    fn see(&mut self, bytes: &[u8], meta: Meta) {
        self.watcher.play(bytes, meta);
        self.guard.play(bytes, meta);
        self.take_events();

        let frame = Frame::copy_into(&mut self.storage, bytes, meta);
        let headers = Headers::of(&frame);
        let packet = Packet::new(&frame, &headers);
        match packet.tuple() {
            None => self.learner.frames(packet.key.eth_type(), 1),
            Some(tuple) => {
                if let Some(quote) = packet.quote().filter(|_| says_unreachable(&tuple)) {
                    self.learner.bounce(&quote.tuple, meta.time);
                }
                if self.openings.len() < MAX_TUPLES {
                    let is_unanswered = tuple.protocol == ip::UDP && !self.openings.contains_key(&tuple.reversed());
                    let names = || self.identities.names(tuple.src, None, tuple.dst, meta.time);
                    let opening =
                        self.openings.entry(tuple).or_insert_with(|| Opening { names: names(), unanswered: 0 });
                    opening.unanswered += u64::from(is_unanswered);
                }
                let ends = [(tuple.src_ip(), tuple.src_port), (tuple.dst_ip(), tuple.dst_port)];
                let servers = ends.into_iter().filter(|&(_, port)| port == DNS_PORT && ip::has_ports(tuple.protocol));
                self.trust.resolvers.clear();
                self.trust.resolvers.extend(servers.map(|(address, _)| weir_facts::Resolver::from(address)));
            }
        }
        self.identities.observe(&packet, meta.time, &self.trust);
    }

    fn take_events(&mut self) {
        self.guard.outbox.events.clear();
        for event in self.watcher.outbox.events.drain(..) {
            if let Event::Flow(mut flow, _) = event {
                // Fragments have no ports, and pings between two hosts share one tuple.
                let Opening { names, unanswered } = self.openings.remove(&flow.tuple).unwrap_or_else(|| Opening {
                    names: self.identities.names(flow.tuple.src, None, flow.tuple.dst, flow.start),
                    unanswered: 0,
                });
                self.openings.remove(&flow.tuple.reversed());
                flow.facts.get_or_insert_default().names = names;
                self.learner.head_start(&flow, unanswered);
                self.learner.connection(&flow);
            }
        }
    }
}

/// Of an ICMP error, whose type and code stand for ports. A packet that is too big is sent again, and arrives.
fn says_unreachable(error: &Tuple) -> bool {
    if error.v6 { error.src_port == 1 } else { error.src_port == 3 && error.dst_port != 4 }
}
