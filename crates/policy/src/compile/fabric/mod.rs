//! The tables of a fabric's edges: weir switches, and engines.
//!
//! # Design
//!
//! An edge judges what its own hosts send and what is for them. Rules know the two ends only by their entries of `ports`,
//! so all that is written here is the same on every switch. The [flows of ports and hosts](local) say which entry an end
//! is behind: by the port for a host that is here, and by the MAC address for any other.
//!
//! Both edges of a connection reach the same verdict, and only one runs its profiles: the client's, or else, if that
//! cannot inspect, the server's. So an edge passes them over if the client is *inspected elsewhere*.
//!
//! The server's edge may not know a name yet that the client's has just learned, and learns none while no controller
//! runs. So what it would refuse a client that is inspected elsewhere, it tries again with all names in doubt.
//!
//! A multicast is judged for each port here, and once more for the other switches together. That copy's server is behind
//! an unknown port, and has the benefit of the doubt, since the other edges judge it again.

mod local;

use weir_engine::{BuildError, port};
use weir_facts::{End, Subject};

use super::guard::{TO_A_GROUP, TO_THE_SWITCH};
use super::layout::{Bits, EXEMPT, INGRESS_PORT, Sheet, Slot, Table, metadata, side};
use super::{Budget, Job, ports};
use crate::{Action, Attachment, EngineMode, Place, PortId, Rule, Test};
pub use local::{Inspected, Station};

/// These are in the last register, where no tag goes. The sender's entry is in `metadata`, as on any switch.
const RECEIVER_PORT: Slot = Slot { shift: 48, bits: 12 };
const IS_FROM_HERE: Slot = Slot { shift: 60, bits: 1 };
const IS_FOR_HERE: Slot = Slot { shift: 61, bits: 1 };
/// Another edge inspects for that end.
const SENDER_ELSEWHERE: Slot = Slot { shift: 62, bits: 1 };
const RECEIVER_ELSEWHERE: Slot = Slot { shift: 63, bits: 1 };

/// In `metadata`: it has been tried with names in doubt.
const IS_TRIED: Slot = Slot { shift: 63, bits: 1 };

/// A passive engine's switch has delivered such a frame already.
const COPY: &str = "dl_vlan_pcp=7";
/// A flow must fit one OpenFlow message.
const MAX_FLOW_BYTES: usize = 56_000;

/// What the shared tables of an edge depend on, besides the policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Edge {
    /// The first table. It gets what the edge's hosts send, and what is for them.
    pub first: u8,
    /// The table for what leaves for other switches.
    pub onward: u8,
    /// An engine has no hosts, and returns what passes.
    pub engine: Option<EngineMode>,
    /// The [sets](crate::Policy::sets) that it has not been given. What needs one is dropped.
    pub lacks: Vec<String>,
}

pub fn within(budget: Budget) -> Budget {
    Budget { bits: budget.bits.min(Budget::default().bits - (u64::BITS - RECEIVER_PORT.shift)), ..budget }
}

fn register(bits: Bits) -> String {
    format!("xreg7={bits}")
}

/// The action, with a comma behind it.
fn set_register(bits: Bits) -> String {
    format!("set_field:{bits}->xreg7,")
}

fn client_elsewhere() -> [String; 2] {
    [("-rpl", SENDER_ELSEWHERE), ("+rpl", RECEIVER_ELSEWHERE)]
        .map(|(direction, client)| format!("ct_state=+trk{direction},{}", register(client.of(true))))
}

impl Job<'_> {
    /// The action that answers a refused packet.
    pub(super) fn reject(&self) -> String {
        match self.site.edge() {
            Some(Edge { engine: Some(EngineMode::Passive), .. }) => self.resubmit(Table::Answer),
            _ => "reject".into(),
        }
    }
}

/// Everything from [`Table::Forward`] on but the rules, which must have been written.
pub fn write(job: &Job, edge: &Edge, asks_for_servers_port: bool, sheet: &mut Sheet) {
    let judge = format!("goto_table:{}", sheet.first_from(Table::ClientPort));
    let entries = job.policy.numbered_ports().map(|(id, port)| (id, port.place));
    for (id, place) in entries.chain([(PortId::UNKNOWN, Place::default())]) {
        for vlan in ports::carried(job, &Attachment::new(0, id)) {
            let matches = |bits| format!("{},{},{vlan}", register(RECEIVER_PORT.of(id.0)), metadata(bits));
            sheet.at(place).add(Table::Egress, 1, matches(EXEMPT.of(true)), job.goto(Table::Deliver));
            sheet.add(Table::Egress, 1, format!("ct_state=+trk,{}", matches(EXEMPT.of(false))), &judge);
        }
    }
    for table in [Table::Sender, Table::Receiver] {
        sheet.add(table, 0, "", "verdict(deny,reason=unknown_host),exit");
    }
    client_elsewhere().iter().for_each(|matches| sheet.add(Table::Inspect, 1, matches, "drop"));
    let afar = format!("{},{}", job.resubmit(Table::Receiver), job.goto(Table::Egress));
    match edge.engine {
        None => write_switching(job, edge, asks_for_servers_port, &afar, sheet),
        Some(mode) => write_returning(job, mode, &afar, sheet),
    }
}

fn write_switching(job: &Job, edge: &Edge, asks_for_servers_port: bool, afar: &str, sheet: &mut Sheet) {
    let (flood, from_here) = (format!("normal(table={})", job.table(Table::Flooded)), register(IS_FROM_HERE.of(true)));
    // `normal` drops these, with its own reason.
    sheet.add(Table::Forward, 4, TO_THE_SWITCH, &flood);
    let everywhere = format!("clone({}),{flood}", job.resubmit(Table::Egress));
    sheet.add(Table::Forward, 3, format!("{TO_A_GROUP},{from_here}"), everywhere);
    // The sender's edge has not known the port, and may have run another rule's profiles.
    let again = if asks_for_servers_port { set_register(SENDER_ELSEWHERE.of(false)) } else { String::new() };
    sheet.add(Table::Forward, 2, TO_A_GROUP, again + &flood);
    sheet.add(Table::Forward, 0, from_here, afar);
    sheet.add(Table::Deliver, 2, register(IS_FOR_HERE.of(false)), format!("goto_table:{}", edge.onward));
}

/// What an engine must not return still counts as sent, or it would learn nothing from it.
fn write_returning(job: &Job, mode: EngineMode, afar: &str, sheet: &mut Sheet) {
    let sink = format!("output:{}", port::SINK);
    sheet.add(Table::Forward, 2, TO_A_GROUP, job.goto(Table::Egress));
    sheet.add(Table::Forward, 0, "", afar);
    sheet.add(Table::Deliver, 2, TO_A_GROUP, &sink);
    sheet.add(Table::Deliver, 0, "", "in_port");
    if mode == EngineMode::Passive {
        sheet.add(Table::Deliver, 1, COPY, &sink);
        sheet.add(Table::Answer, 1, COPY, "drop");
        sheet.add(Table::Answer, 0, "", "reject");
    }
}

/// The table that says which entry of `ports` one end of the connection is behind.
pub fn write_side(job: &Job, end: End, sheet: &mut Sheet) {
    let (table, slot, sends, receives) = side(end);
    let next = sheet.goto_after(table);
    let entries = job.policy.numbered_ports().map(|(id, port)| (id, port.place));
    for (PortId(id), place) in entries.chain([(PortId::UNKNOWN, Place::default())]) {
        for (direction, own) in [(sends, metadata(INGRESS_PORT.of(id))), (receives, register(RECEIVER_PORT.of(id)))] {
            sheet.at(place).add(table, 0, format!("ct_state=+trk-inv{direction},{own}"), slot.of(id).set() + &next);
        }
    }
}

/// How many rules [`Table::Trust`] has: up to the last that may allow by a name.
pub fn trusted_rules(job: &Job) -> usize {
    let asks_for_name = |rule: &Rule| rule.asks(&|test| matches!(test, Test::Fact(Subject::Name(..), _)));
    let rules = if job.site.edge().is_some() && !job.audits() { &job.policy.rules[..] } else { &[] };
    let Some(first) = rules.iter().position(asks_for_name) else { return 0 };
    // A rule that denies by a name leaves more to all those behind it.
    let denies = rules[first..].iter().any(|it| it.action != Action::Allow && asks_for_name(it));
    let may_allow = |rule: &Rule| rule.action == Action::Allow && (denies || asks_for_name(rule));
    rules.iter().rposition(may_allow).filter(|&last| last >= first).map_or(0, |last| last + 1)
}

/// A rule's actions in [`Table::Trust`], from those that it has otherwise. A refusal stays that of the first try.
pub fn trusted(job: &Job, rule: &Rule, actions: String) -> String {
    match actions.strip_suffix(&job.goto(Table::Admit)) {
        Some(rest) if rule.action == Action::Allow => format!("{rest}{}", job.resubmit(Table::Admit)),
        _ => job.resubmit(Table::Refuse),
    }
}

pub fn write_trust(job: &Job, sheet: &mut Sheet) {
    let again = IS_TRIED.of(true).set() + &job.goto(Table::Trust);
    for matches in client_elsewhere() {
        sheet.add(Table::Refuse, 3, format!("{matches},{}", metadata(IS_TRIED.of(false))), &again);
    }
    sheet.add(Table::Trust, 0, "", job.resubmit(Table::Refuse));
}

/// For what comes from another switch.
pub fn write_ingress(job: &Job, next: &str, sheet: &mut Sheet) {
    let actions = format!("set_field:0->metadata,{},{next}", job.resubmit(Table::Sender));
    sheet.at(Place::default()).add(Table::Ingress, 0, "", actions);
}

pub fn ensure_portable(job: &Job, text: &str, origins: &[u32]) -> Result<(), BuildError> {
    let Some((_, &line)) = text.lines().zip(origins).find(|(flow, _)| flow.len() > MAX_FLOW_BYTES) else {
        return Ok(());
    };
    let message = format!("in a fabric, the names that one rule leaves out may take up to {MAX_FLOW_BYTES} bytes");
    Err(job.error(Place::of_line(line), format!("{message}; deny them in an earlier rule")))
}
