//! Enforces the policy on switches that know only OpenFlow 1.3.
//!
//! Their lasting [pages] do what needs no state: VLANs, forged sources, what passes without a rule, and delivery. Any other
//! packet comes to the controller, which judges it and gives its connection a [network](networks) of its own: flows for
//! both directions at both edges and along one path.
//!
//! No verdict is kept. A connection's [plan] is worked out afresh from the fabric and compared with the flows that it has,
//! so a reload, a lost link, a host that moves and a new master are all the same case. A sweep does that for every
//! connection after each change.

mod decisions;
mod delivery;
mod fragments;
pub(crate) mod key;
mod networks;
mod packets;
mod pages;
mod plan;
mod queues;
mod shares;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

pub use decisions::Decided;
pub use key::Key;
pub use queues::{MissingQueue, queue_ids};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
pub use verdict::NEEDS_INSPECTION;
use weir_engine::Tokens;
use weir_openflow::error::{FlowModFailed, Refusal};
use weir_openflow::message::{ErrorMessage, Reply};

use self::decisions::Decisions;
use self::fragments::Fragments;
use self::networks::Networks;
use self::pages::Pages;
use self::plan::Planner;
use self::queues::Queues;
use crate::guard::Guard;
use crate::tables::{CONNECTIONS, SOURCES};
use crate::{Context, Dpid, Event, Fabric, Heard, Kind, Owner, Packet, Part, Program};

/// The bit of `metadata` that DHCP has in [`CONNECTIONS`] if it passes without a rule.
pub const EXEMPT: u64 = 0x1000;
pub const DEFAULT_TABLE_SIZE: usize = 65_536;
/// How many connections a sweep plans, and how many it looks at, in one go.
const PLANNED_AT_ONCE: usize = 1_000;
const SWEPT_AT_ONCE: usize = 20_000;
/// The same while nothing has changed, to forget those that have slept too long.
const IDLE_SWEEP: usize = 50;

mod priority {
    pub const EDGE: u16 = 10;
    pub const EXEMPT: u16 = 50;
    pub const TRANSIT: u16 = 10_000;
}

/// Whether the controller judges the connections of its hosts.
pub fn is_reactive(fabric: &Fabric, switch: Dpid) -> bool {
    fabric.kind(switch) == Some(Kind::Stock) && !fabric.inspects(switch)
}

pub fn table_size(fabric: &Fabric, switch: Dpid) -> usize {
    fabric.member(switch).and_then(|member| member.table_size).map_or(DEFAULT_TABLE_SIZE, |size| size as usize)
}

/// What is left of a switch's table beside the flows for multicast.
pub fn room_for_engines(fabric: &Fabric, switch: Dpid) -> usize {
    let size = table_size(fabric, switch);
    size - size / 16
}

#[derive(Default)]
pub struct Stock {
    guard: Guard,
    pages: Pages,
    planner: Planner,
    networks: Networks,
    fragments: Fragments,
    decisions: Decisions,
    queues: Queues,
    answers: Tokens,
    had_engines: BTreeSet<Dpid>,
    sweep: Sweep,
}

#[derive(Default)]
struct Sweep {
    /// The planner's era and the hosts' revision when it last looked.
    seen: (u64, u64),
    last: Option<Key>,
    /// How often it must come to the end before it has looked at every connection since then.
    owed: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = StockStatus)]
pub struct Status {
    pub connections: usize,
    pub asleep: usize,
    pub allowed: u64,
    pub cut: u64,
    pub displaced: u64,
    pub forgotten: u64,
    pub drops: BTreeMap<String, u64>,
    pub unreported: u64,
    pub queues: BTreeMap<String, u32>,
    pub switches: BTreeMap<String, SwitchStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = StockSwitch)]
pub struct SwitchStatus {
    pub flows: usize,
    pub table_size: usize,
    pub missing_queues: Vec<MissingQueue>,
}

impl Part for Stock {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        self.planner.follow(context.fabric, context.now);
        match *event {
            Event::Packet(packet) => return self.receive(&packet, context),
            Event::Joined(switch, flows) => {
                self.guard.inherit(switch, flows, context);
                self.networks.inherit(switch, flows, context.fabric);
                self.planner.era += 1;
            }
            Event::FlowRemoved(switch, flow) => self.networks.see_removal(switch, flow, context),
            Event::Reply(switch, Reply::Queues(found)) => self.queues.see(switch, found, context),
            Event::Refused(switch, error) if is_table_full(error) => self.networks.shrink(switch, context.fabric),
            Event::Tick => {
                self.guard.tick(context);
                self.queues.tick(context);
                while let Some(key) = self.networks.next_lopsided(context.now) {
                    self.review(&key, context);
                }
                self.sweep(context);
            }
            _ => {}
        }
        Heard::PassOn
    }

    fn prepare(&mut self, context: &mut Context) {
        let fabric = &*context.fabric;
        self.networks.drop_removed_switches(fabric);
        self.had_engines.retain(|switch| fabric.switches.contains_key(switch));
        self.had_engines.extend(fabric.switches.keys().filter(|&&switch| fabric.inspects(switch)));
        self.planner.follow(fabric, context.now);
        if self.sweep.seen.0 != self.planner.era {
            self.sweep(context);
        }
    }

    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        self.pages.write(fabric, switch, program);
    }
}

impl Stock {
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// The oldest comes first.
    pub fn decisions(&self) -> impl Iterator<Item = &Decided> {
        self.decisions.recent()
    }

    pub fn status(&self, fabric: &Fabric) -> Status {
        let stock = fabric.switches.iter().filter(|(_, switch)| switch.kind == Kind::Stock);
        let switches = stock.map(|(&dpid, switch)| {
            let (flows, table_size) = self.networks.load(fabric, dpid);
            let missing_queues = self.queues.missing.get(&dpid).cloned().unwrap_or_default();
            (switch.name.to_string(), SwitchStatus { flows, table_size, missing_queues })
        });
        let (connections, asleep) = self.networks.counts();
        Status {
            connections,
            asleep,
            allowed: self.decisions.allowed,
            cut: self.decisions.cut,
            displaced: self.networks.displaced,
            forgotten: self.networks.forgotten,
            drops: self.decisions.drops.iter().map(|(&reason, &count)| (reason.into(), count)).collect(),
            unreported: self.decisions.unreported,
            queues: queue_ids(&fabric.policy).into_iter().map(|(name, id)| (name.to_string(), id)).collect(),
            switches: switches.collect(),
        }
    }

    fn receive(&mut self, packet: &Packet, context: &mut Context) -> Heard {
        match packet.table {
            SOURCES if !self.guard.admits_host(packet, context) => Heard::Taken,
            CONNECTIONS if context.fabric.kind(packet.from.switch) == Some(Kind::Stock) => {
                let is_reply = self.is_reply(packet, context.now);
                if !is_reply || !self.has_network(packet, context.now) {
                    let is_answer = is_reply || self.is_related(packet, context.now);
                    _ = self.guard.admits_connection(packet, is_answer, context) && self.hear(packet, context);
                } else if !self.hear(packet, context) {
                    self.guard.admits_connection(packet, true, context);
                }
                Heard::Taken
            }
            _ => Heard::PassOn,
        }
    }

    fn sweep(&mut self, context: &mut Context) {
        let (seen, (awake, asleep)) = ((self.planner.era, context.fabric.revisions.hosts), self.networks.counts());
        if std::mem::replace(&mut self.sweep.seen, seen) != seen {
            self.sweep.owed = 2;
        }
        let (mut planned, limit) = (0, if self.sweep.owed > 0 { SWEPT_AT_ONCE } else { IDLE_SWEEP });
        for _ in 0..limit.min(2 * (awake + asleep + 1)) {
            let Some((&key, network)) = self.networks.after(self.sweep.last) else {
                (self.sweep.last, self.sweep.owed) = (None, self.sweep.owed.saturating_sub(1));
                continue;
            };
            self.sweep.last = Some(key);
            if network.has_lapsed(&key, context.now) {
                self.networks.forget(&key, context);
            } else if network.is_awake && network.basis != (self.planner.era, key.places(context.fabric)) {
                self.review(&key, context);
                planned += 1;
                if planned == PLANNED_AT_ONCE {
                    return;
                }
            }
        }
    }

    fn review(&mut self, key: &Key, context: &mut Context) {
        match self.planner.plan(context.fabric, key) {
            Some(plan) if plan.verdict.passes() => self.networks.realise(key, &plan, self.planner.era, context),
            Some(plan) => {
                self.networks.forget(key, context);
                self.decisions.add(key.places(context.fabric)[0].unwrap_or_default(), key, plan.verdict, true, context);
            }
            // It is judged when its hosts have been found again.
            None => self.networks.sleep(key, context),
        }
    }
}

/// Whether a switch has had no room for a connection's flow.
fn is_table_full(error: &ErrorMessage) -> bool {
    error.code == Refusal::from(FlowModFailed::TableFull).code
        && error.cookie().and_then(Owner::of) == Some(Owner::Connection)
}
