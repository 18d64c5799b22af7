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
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_engine::{SECOND, port};
use weir_openflow::message::{FlowStats, Reply};
use weir_wire::build::Mac;
use weir_wire::{Field, FlowKey, Headers};

use self::admission::Guards;
use self::inquiry::{Claim, Finding, Inquiry};
use self::pages::{Copied, Pages};
use crate::complaints::{Complaints, mac_number, mac_text, place, report};
use crate::plain::{self, OWN_MAC};
use crate::tables::{ARRIVALS, SOURCES};
use crate::{Context, Dpid, Event, Fabric, Heard, Host, Jack, Kind, Order, Packet, Part, Program, Stored, Wait};

pub const MAX_HOSTS: usize = 32_768;
pub const MAX_HOSTS_AT_PORT: usize = 1_024;
const MAX_ADDRESSES: usize = 4;
const MAX_INQUIRIES: usize = 512;
const MAX_INQUIRIES_FOR_PORT: usize = 16;
/// How long a host that was found to be there is not asked again.
const PEACE: u64 = SECOND;
/// How many frames of a new host are sent back. If a switch lacks its flow, they would return for ever.
const MAX_SENT_BACK: u8 = 32;
const RECORDS: &str = "hosts/";

#[derive(Default)]
pub struct Hosts {
    residents: BTreeMap<Mac, Resident>,
    /// By when each was last known to be there.
    at_port: BTreeMap<Jack, BTreeSet<(u64, Mac)>>,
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

/// What is stored of a host.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Resident {
    mac: Mac,
    at: Jack,
    /// The VLAN that its frames are tagged with.
    tag: Option<u16>,
    /// One address of each family that it should answer for.
    own: Vec<IpAddr>,
    /// From the oldest.
    addresses: Vec<IpAddr>,
    #[serde(skip)]
    confirmed: u64,
    #[serde(skip)]
    peace_until: u64,
    #[serde(skip)]
    sent_back: u8,
}

impl Part for Hosts {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        self.guards.follow(&context.fabric.policy);
        match *event {
            Event::Elected(stored) => self.restore(stored, context),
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
            let barred =
                self.residents.values().filter(|it| self.admit(context.fabric, it.at, it.mac, it.tag).is_err());
            for mac in barred.map(|resident| resident.mac).collect::<Vec<_>>() {
                self.forget(mac, context);
            }
        }
    }

    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        if self.written.replace(fabric.revisions.hosts) != Some(fabric.revisions.hosts) {
            let copied = |mac| self.residents.get(mac).map_or(Copied::Nothing, Resident::copied);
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

    fn restore(&mut self, stored: &Stored, context: &mut Context) {
        let records = stored.iter().filter(|(key, _)| key.starts_with(RECORDS));
        for resident in records.filter_map(|(_, json)| serde_json::from_slice::<Resident>(json).ok()).take(MAX_HOSTS) {
            self.settle(resident, context.fabric);
        }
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
            if self.learn_addresses(mac, key, context) {
                self.save(mac, context);
            }
        } else if has_missed && let Err(reason) = self.locate(at, key, packet.frame, context) {
            self.complaints.add("host_refused", at, reason, Some(mac), context);
        }
        if is_known_here && has_missed {
            self.send_back(mac, packet.frame, context);
        }
    }

    fn admit(&self, fabric: &Fabric, at: Jack, mac: Mac, tag: Option<u16>) -> Result<(), &'static str> {
        self.guards.admit(fabric.port(at).and_then(|port| port.entry).ok_or("spoofed")?, mac, tag)
    }

    /// The error is the reason.
    fn locate(&mut self, at: Jack, key: &FlowKey, frame: &[u8], context: &mut Context) -> Result<(), &'static str> {
        let (mac, tag) = (key.mac(Field::EthSrc), admission::tag(key));
        self.admit(context.fabric, at, mac, tag)?;
        // A host that moves keeps its old place until there is room at the new one.
        let old = context.fabric.hosts.get(&mac).map(|host| host.at);
        if let Some(crowd) = self.crowd(at, old.is_some()) {
            let &(_, quietest) = crowd.first().ok_or("too_many")?;
            if !self.is_gone(quietest, at, frame, "too_many", context)? {
                return Ok(());
            }
            self.evict(quietest, context);
        }
        if old.is_some() && !self.is_gone(mac, at, frame, "taken", context)? {
            return Ok(());
        }
        self.place(at, key, frame, context);
        Ok(())
    }

    /// If there is no room at a port, the hosts of which one must go.
    fn crowd(&self, at: Jack, is_move: bool) -> Option<&BTreeSet<(u64, Mac)>> {
        let here = self.at_port.get(&at).filter(|here| here.len() >= MAX_HOSTS_AT_PORT);
        let is_full = !is_move && self.residents.len() >= MAX_HOSTS;
        here.or_else(|| is_full.then(|| self.at_port.values().max_by_key(|hosts| hosts.len()))?)
    }

    /// False if that takes an inquiry, at the end of which the frame is dealt with.
    fn is_gone(
        &mut self,
        mac: Mac,
        by: Jack,
        frame: &[u8],
        reason: &'static str,
        context: &mut Context,
    ) -> Result<bool, &'static str> {
        let (resident, fabric) = (self.residents.get(&mac).ok_or(reason)?, &*context.fabric);
        let switch = resident.at.switch;
        let is_connected = fabric.switches.get(&switch).is_some_and(|switch| switch.is_connected);
        let is_cut_off = !is_connected && fabric.trunks_of(switch).next().is_none();
        if is_cut_off || fabric.port(resident.at).is_none_or(|port| !port.is_up) {
            return Ok(true);
        } else if self.inquiries.contains_key(&mac) {
            return Ok(false);
        }
        let is_busy = self.inquiries.len() >= MAX_INQUIRIES
            || self.inquiries.values().filter(|other| other.claim.at == by).count() >= MAX_INQUIRIES_FOR_PORT;
        if !is_connected || is_busy || context.now < resident.peace_until {
            return Err(reason);
        }
        let claim = Claim { at: by, frame: frame.into() };
        self.inquiries.extend(Inquiry::begin(claim, mac, resident.tag, &resident.own, context).map(|it| (mac, it)));
        Ok(false)
    }

    fn place(&mut self, at: Jack, key: &FlowKey, frame: &[u8], context: &mut Context) {
        let mac = key.mac(Field::EthSrc);
        let old = self.remove(mac, context.fabric);
        if let Some(old) = &old {
            let [from, to] = [old.at, at].map(|jack| place(context.fabric, jack));
            report(context, json!({"change": "host_moved", "mac": mac_text(mac), "from": from, "at": to}));
        }
        let (tag, confirmed) = (admission::tag(key), context.now);
        let resident = Resident { mac, at, tag, confirmed, peace_until: 0, sent_back: 0, ..old.unwrap_or_default() };
        self.settle(resident, context.fabric);
        self.learn_addresses(mac, key, context);
        self.save(mac, context);
        self.send_back(mac, frame, context);
    }

    fn send_back(&mut self, mac: Mac, frame: &[u8], context: &mut Context) {
        if let Some(resident) = self.residents.get_mut(&mac).filter(|resident| resident.sent_back < MAX_SENT_BACK) {
            resident.sent_back += 1;
            let out = plain::packet_out(resident.at.port, port::TABLE, frame.into());
            context.orders.push(Order::SendAfter(Wait::Programs, resident.at.switch, out));
        }
    }

    /// True if it has learned any. A known host can cause only a few such changes.
    fn learn_addresses(&mut self, mac: Mac, key: &FlowKey, context: &mut Context) -> bool {
        let Some(resident) = self.residents.get_mut(&mac) else { return false };
        let entry = context.fabric.port(resident.at).and_then(|port| port.entry).unwrap_or_default();
        let is_allowed = |address: &IpAddr| self.guards.allow_address(entry, *address);
        let is_first = |address: &IpAddr| resident.own.iter().all(|own| own.is_ipv4() != address.is_ipv4());
        let own = admission::own_address(key).filter(is_allowed).filter(is_first);
        let source = admission::source_address(key).filter(is_allowed).filter(|_| resident.addresses.is_empty());
        let Some(address) = own.or(source) else { return false };
        resident.own.extend(own);
        resident.addresses.retain(|other| *other != address);
        resident.addresses.push(address);
        resident.addresses.drain(..resident.addresses.len().saturating_sub(MAX_ADDRESSES));
        context.fabric.hosts.insert(mac, resident.host());
        context.fabric.revisions.hosts += 1;
        true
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
            Finding::Gone if claimant == mac && is_allowed && self.crowd(claim.at, true).is_none() => {
                return self.place(claim.at, key, &claim.frame, context);
            }
            Finding::Gone => {
                self.evict(mac, context);
                let is_placed = context.fabric.hosts.get(&claimant).is_some_and(|host| host.at == claim.at);
                if is_placed { Ok(()) } else { self.locate(claim.at, key, &claim.frame, context) }
            }
            _ => {
                self.confirm(mac, finding, context);
                Err(if claimant == mac { "taken" } else { "too_many" })
            }
        };
        if let Err(reason) = outcome {
            self.complaints.add("host_refused", claim.at, reason, Some(claimant), context);
        }
    }

    fn confirm(&mut self, mac: Mac, finding: Finding, context: &mut Context) {
        let Some(resident) = self.residents.get_mut(&mac) else { return };
        let here = self.at_port.entry(resident.at).or_default();
        here.remove(&(resident.confirmed, mac));
        here.insert((context.now, mac));
        (resident.confirmed, resident.peace_until) = (context.now, context.now + PEACE);
        if finding == Finding::Sends && !std::mem::take(&mut resident.own).is_empty() {
            context.fabric.revisions.hosts += 1;
            self.save(mac, context);
        }
    }

    fn evict(&mut self, mac: Mac, context: &mut Context) {
        if let Some(at) = self.residents.get(&mac).map(|resident| resident.at) {
            self.evictions.add("host_evicted", at, "silence", Some(mac), context);
            self.forget(mac, context);
        }
    }

    fn forget(&mut self, mac: Mac, context: &mut Context) {
        self.remove(mac, context.fabric);
        self.save(mac, context);
    }

    fn settle(&mut self, resident: Resident, fabric: &mut Fabric) {
        self.remove(resident.mac, fabric);
        fabric.hosts.insert(resident.mac, resident.host());
        fabric.revisions.hosts += 1;
        self.at_port.entry(resident.at).or_default().insert((resident.confirmed, resident.mac));
        self.residents.insert(resident.mac, resident);
    }

    fn remove(&mut self, mac: Mac, fabric: &mut Fabric) -> Option<Resident> {
        let resident = self.residents.remove(&mac)?;
        self.inquiries.remove(&mac);
        fabric.hosts.remove(&mac);
        fabric.revisions.hosts += 1;
        let here = self.at_port.entry(resident.at).or_default();
        if here.remove(&(resident.confirmed, mac)) && here.is_empty() {
            self.at_port.remove(&resident.at);
        }
        Some(resident)
    }

    fn save(&self, mac: Mac, context: &mut Context) {
        let json = self.residents.get(&mac).and_then(|resident| serde_json::to_vec(resident).ok());
        context.orders.push(Order::Store(format!("{RECORDS}{:012x}", mac_number(mac)), json));
    }
}

impl Resident {
    fn host(&self) -> Host {
        Host { at: self.at, addresses: self.addresses.iter().copied().collect() }
    }

    fn copied(&self) -> Copied {
        match &self.own[..] {
            [] => Copied::ArpAndSolicitations,
            [IpAddr::V6(_)] => Copied::Arp,
            _ => Copied::Nothing,
        }
    }
}

fn has_hosts(fabric: &Fabric, jack: Jack) -> bool {
    fabric.port(jack).is_some_and(|port| port.entry.is_some())
}
