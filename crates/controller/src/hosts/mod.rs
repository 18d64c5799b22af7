//! Where hosts are.
//!
//! A frame whose source is not known at its port comes to the controller. If the port's guards allow that source, the host
//! is located there, and the frame goes back through the tables once every switch knows. A host gives up its place, to the
//! same address elsewhere or to a newcomer that has no room, only if its port is down or an [inquiry] finds it gone.
//!
//! Hosts that another part has put into the fabric get their flows here, and are otherwise left alone.

mod admission;
mod inquiry;
mod pages;
mod register;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use weir_engine::{SECOND, port};
use weir_openflow::message::{FlowStats, Reply};
use weir_wire::build::Mac;
use weir_wire::{Field, FlowKey, Headers, mac};

use self::admission::Guards;
use self::inquiry::{Claim, Finding, Inquiry};
use self::pages::{Copied, Pages};
pub use self::register::{MAX_HOSTS, MAX_HOSTS_AT_PORT};
use self::register::{Register, Resident};
use crate::complaints::Complaints;
use crate::events::{Place, TopologyChange};
use crate::plain::{self, OWN_MAC};
use crate::tables::{ARRIVALS, SOURCES};
use crate::{Context, Dpid, Event, Fabric, Heard, Jack, Kind, Order, Packet, Part, Program, Wait};

const MAX_INQUIRIES: usize = 512;
const MAX_INQUIRIES_FOR_PORT: usize = 16;
/// How long a host that was found to be there is not asked again.
const PEACE: u64 = SECOND;

/// Why a frame is refused.
type Reason = &'static str;

#[derive(Default)]
pub struct Hosts {
    register: Register,
    /// By the host that is asked.
    inquiries: BTreeMap<Mac, Inquiry>,
    guards: Guards,
    complaints: Complaints,
    evictions: Complaints,
    pages: Pages,
    /// The revisions of the policy and the switches that the hosts have been checked against.
    checked: Option<(u64, u64)>,
    /// The revision of the hosts that the pages have.
    written: Option<u64>,
}

impl Part for Hosts {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        self.guards.follow(&context.fabric.policy);
        match *event {
            Event::Elected(records) => self.register.restore(records, context.fabric),
            Event::Packet(packet)
                if matches!(packet.table, SOURCES | ARRIVALS) && has_hosts(context.fabric, packet.from) =>
            {
                self.hear(&packet, context);
                return Heard::Taken;
            }
            Event::Reply(switch, Reply::Flows(flows)) => self.see_flows(switch, flows, context),
            Event::Tick => self.tick(context),
            _ => {}
        }
        Heard::PassOn
    }

    fn prepare(&mut self, context: &mut Context) {
        let revisions = Some((context.fabric.revisions.policy, context.fabric.revisions.switches));
        if std::mem::replace(&mut self.checked, revisions) != revisions {
            self.guards.follow(&context.fabric.policy);
            let barred = self.register.iter().filter(|it| self.admit(context.fabric, it.at, it.mac, it.tag).is_err());
            for mac in barred.map(|resident| resident.mac).collect::<Vec<_>>() {
                self.forget(mac, context);
            }
        }
    }

    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        if self.written.replace(fabric.revisions.hosts) != Some(fabric.revisions.hosts) {
            let copied = |mac: &Mac| self.register.get(*mac).map_or(Copied::Nothing, Resident::copied);
            self.pages.update(fabric.hosts.iter().map(|(mac, host)| (*mac, (host.at, copied(mac)))));
        }
        if let Some(kind @ (Kind::Weir | Kind::Stock)) = fabric.kind(switch) {
            self.pages.write(switch, kind, program);
        }
    }
}

impl Hosts {
    /// How many frames of hosts that could not be located have been dropped in this term, by reason.
    pub fn refused(&self) -> &BTreeMap<&'static str, u64> {
        &self.complaints.counts
    }

    fn hear(&mut self, packet: &Packet, context: &mut Context) {
        let (key, at) = (&packet.headers.key, packet.from);
        let (mac, is_answer) = (key.mac(Field::EthSrc), key.mac(Field::EthDst) == OWN_MAC);
        let is_known_here = context.fabric.hosts.get(&mac).is_some_and(|host| host.at == at);
        let has_missed = packet.table == SOURCES && !is_answer;
        if is_known_here {
            if let Some(inquiry) = self.inquiries.remove(&mac) {
                self.conclude(inquiry, Finding::Answers, context);
            }
            self.register.learn_addresses(mac, key, &self.guards, context);
        } else if has_missed && let Err(reason) = self.locate(at, key, packet.frame, context) {
            self.complaints.add("host_refused", at, reason, Some(mac), context);
        }
        if is_known_here && has_missed {
            self.send_back(mac, at, packet.frame, context);
        }
    }

    fn admit(&self, fabric: &Fabric, at: Jack, mac: Mac, tag: Option<u16>) -> Result<(), Reason> {
        self.guards.admit(fabric.port(at).and_then(|port| port.entry).ok_or("spoofed")?, mac, tag)
    }

    fn locate(&mut self, at: Jack, key: &FlowKey, frame: &[u8], context: &mut Context) -> Result<(), Reason> {
        let mac = key.mac(Field::EthSrc);
        self.admit(context.fabric, at, mac, admission::tag(key))?;
        // A host that moves keeps its old place until there is room at the new one.
        let is_move = context.fabric.hosts.contains_key(&mac);
        if let Some(other) = self.register.in_the_way(at, is_move) {
            if !self.is_gone(other, at, frame, context).ok_or("too_many")? {
                return Ok(());
            }
            self.evict(other, context);
        }
        if !is_move || self.is_gone(mac, at, frame, context).ok_or("taken")? {
            self.place(at, key, frame, context);
        }
        Ok(())
    }

    /// False while an inquiry runs, which deals with the frame that began it. None if the host stays without one.
    fn is_gone(&mut self, mac: Mac, by: Jack, frame: &[u8], context: &mut Context) -> Option<bool> {
        let (resident, fabric) = (self.register.get(mac)?, &*context.fabric);
        let switch = resident.at.switch;
        let is_connected = fabric.is_connected(switch);
        let is_cut_off = !is_connected && fabric.trunks_of(switch).next().is_none();
        if is_cut_off || fabric.port(resident.at).is_none_or(|port| !port.is_up) {
            return Some(true);
        } else if self.inquiries.contains_key(&mac) {
            return Some(false);
        }
        let is_busy = self.inquiries.len() >= MAX_INQUIRIES
            || self.inquiries.values().filter(|other| other.claim.at == by).count() >= MAX_INQUIRIES_FOR_PORT;
        if !is_connected || is_busy || resident.last_asked().is_some_and(|asked| context.now < asked + PEACE) {
            return None;
        }
        self.inquiries.insert(mac, Inquiry::begin(Claim { at: by, frame: frame.into() }, resident, context));
        Some(false)
    }

    fn place(&mut self, at: Jack, key: &FlowKey, frame: &[u8], context: &mut Context) {
        let mac = key.mac(Field::EthSrc);
        self.inquiries.remove(&mac);
        if let Some(before) = self.register.place(mac, at, admission::tag(key), context) {
            let [from, at] = [before, at].map(|jack| Some(Place::of(context.fabric, jack)));
            let moved =
                TopologyChange { change: "host_moved", mac: Some(mac::text(mac)), from, at, ..Default::default() };
            context.orders.push(Order::report(&moved));
        }
        self.register.learn_addresses(mac, key, &self.guards, context);
        self.send_back(mac, at, frame, context);
    }

    fn send_back(&mut self, mac: Mac, at: Jack, frame: &[u8], context: &mut Context) {
        if self.register.may_send_back(mac) {
            let out = plain::packet_out(at.port, port::TABLE, frame.into());
            context.orders.push(Order::SendAfter(Wait::Programs, at.switch, out));
        }
    }

    fn see_flows(&mut self, switch: Dpid, flows: &[FlowStats], context: &mut Context) {
        let here = self.inquiries.values_mut().filter(|inquiry| inquiry.at.switch == switch);
        let findings: Vec<_> = here.filter_map(|it| Some((it.mac, it.see_flows(flows, context)?))).collect();
        for (mac, finding) in findings {
            self.inquiries.remove(&mac).into_iter().for_each(|inquiry| self.conclude(inquiry, finding, context));
        }
    }

    fn tick(&mut self, context: &mut Context) {
        self.complaints.tick(context);
        self.evictions.tick(context);
        let now = context.now;
        let late: Vec<_> = self.inquiries.extract_if(.., |_, inquiry| inquiry.deadline <= now).collect();
        late.into_iter().for_each(|(_, inquiry)| self.conclude(inquiry, Finding::Unknown, context));
        self.inquiries.values_mut().for_each(|inquiry| inquiry.advance(context));
    }

    fn conclude(&mut self, Inquiry { claim, mac, .. }: Inquiry, finding: Finding, context: &mut Context) {
        let Headers { key, .. } = &Headers::of_bytes(&claim.frame);
        let claimant = key.mac(Field::EthSrc);
        let is_allowed = self.admit(context.fabric, claim.at, claimant, admission::tag(key)).is_ok();
        let outcome = match finding {
            Finding::Gone if claimant == mac && is_allowed && self.register.in_the_way(claim.at, true).is_none() => {
                return self.place(claim.at, key, &claim.frame, context);
            }
            Finding::Gone => {
                self.evict(mac, context);
                let is_placed = context.fabric.hosts.get(&claimant).is_some_and(|host| host.at == claim.at);
                if is_placed { Ok(()) } else { self.locate(claim.at, key, &claim.frame, context) }
            }
            _ => {
                self.register.confirm(mac, context.now);
                if finding == Finding::Sends {
                    self.register.doubt_addresses(mac, context);
                }
                Err(if claimant == mac { "taken" } else { "too_many" })
            }
        };
        if let Err(reason) = outcome {
            self.complaints.add("host_refused", claim.at, reason, Some(claimant), context);
        }
    }

    fn evict(&mut self, mac: Mac, context: &mut Context) {
        if let Some(at) = self.register.get(mac).map(|resident| resident.at) {
            self.evictions.add("host_evicted", at, "silence", Some(mac), context);
            self.forget(mac, context);
        }
    }

    fn forget(&mut self, mac: Mac, context: &mut Context) {
        self.inquiries.remove(&mac);
        self.register.forget(mac, context);
    }
}

fn has_hosts(fabric: &Fabric, jack: Jack) -> bool {
    fabric.port(jack).is_some_and(|port| port.entry.is_some())
}
