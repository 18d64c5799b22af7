//! One list of hosts in quarantine, which the store keeps.
//!
//! A sentence holds by port at the switch that the host is at, as it does on a lone switch, and by MAC address everywhere
//! else. A switch repeats what it has convicted or released until the list shows it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_engine::{Origin, SECOND, Sentence, port};
use weir_openflow::message::FlowMod;
use weir_wire::build::Mac;
use weir_wire::mac;
use weir_wire::numbers::ether;

use super::{Member, Premises, listeners, listens};
use crate::events::Detention;
use crate::kept::unless_same;
use crate::note::Note;
use crate::plain::flow;
use crate::stock::key::{Name, to_match};
use crate::tables::{ENTRY, band};
use crate::{Context, Dpid, Event, Fabric, Heard, Jack, Kind, Order, Page, Part, Program};

const MAX_HOSTS: usize = 4096;
/// Each takes two flows at a stock switch.
const FOR_ONE_PORT: usize = 64;
const IN_ONE_NOTE: usize = 256;
const REPEAT: u64 = SECOND;
const MAX_TEXT: usize = 256;
const PRIORITY: u16 = band::GUARD + 9000;
const RECORDS: &str = "quarantine/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offence {
    pub address: IpAddr,
    pub mac: Mac,
    pub detector: String,
    pub signature: String,
    pub file: String,
    pub line: u32,
}

/// A sentence on its way, with its times in nanoseconds before and after the note.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    offence: Offence,
    served: u64,
    left: u64,
    /// From the controller: the switch's own port, if the host is there, and what tells this sentence from a later one.
    port: Option<u32>,
    serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Word {
    /// From a switch. A release has the sentence's serial.
    Cases { convicted: Vec<Term>, released: Vec<(IpAddr, u64)> },
    /// From the controller.
    List { is_whole: bool, held: Vec<Term>, freed: Vec<IpAddr> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inmate {
    pub offence: Offence,
    /// Where it was at the time.
    pub at: Option<Jack>,
    pub start: u64,
    pub end: u64,
}

#[derive(Default)]
pub struct Quarantine {
    inmates: BTreeMap<IpAddr, Inmate>,
    /// The addresses that have come or gone since switches were last told.
    changed: Vec<IpAddr>,
    pages: BTreeMap<Dpid, Arc<Page>>,
    /// The revisions of the hosts and the switches, while the pages are right.
    written_for: Option<(u64, u64)>,
}

impl Part for Quarantine {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        match *event {
            Event::Elected(records) => {
                let inmates = records.under::<Inmate>(RECORDS).take(MAX_HOSTS);
                self.inmates = inmates.map(|inmate| (inmate.offence.address, inmate)).collect();
            }
            Event::Joined(switch, _) if listens(context.fabric, switch) => {
                let held = self.inmates.values().map(|inmate| inmate.term(switch, context.now)).collect();
                context.tell(switch, Note::Quarantine(Word::List { is_whole: true, held, freed: Vec::new() }));
            }
            Event::Note(switch, Note::Quarantine(Word::Cases { convicted, released })) => {
                for &(address, serial) in released {
                    if self.inmates.get(&address).is_none_or(|inmate| inmate.start == serial) {
                        self.release(address, context);
                    }
                }
                convicted.iter().take(IN_ONE_NOTE).for_each(|term| self.convict(switch, term, context));
            }
            Event::Tick => {
                let served = self.inmates.values().filter(|inmate| inmate.end <= context.now);
                for address in Vec::from_iter(served.map(|inmate| inmate.offence.address)) {
                    self.release(address, context);
                }
                self.announce(context);
            }
            _ => {}
        }
        Heard::PassOn
    }

    fn prepare(&mut self, context: &mut Context) {
        let fabric = &*context.fabric;
        if self.written_for.replace((fabric.revisions.hosts, fabric.revisions.switches)) == self.written_for {
            return;
        }
        let mut pages = BTreeMap::<Dpid, Page>::new();
        for Inmate { offence, at, .. } in self.inmates.values() {
            let now_at = fabric.hosts.get(&offence.mac).map(|host| host.at);
            let jacks = [now_at, at.filter(|at| now_at != Some(*at))].into_iter().flatten();
            for jack in jacks.filter(|jack| fabric.kind(jack.switch) == Some(Kind::Stock)) {
                let is_first_here = Some(jack) == now_at || now_at.is_none_or(|other| other.switch != jack.switch);
                let flows = drops(offence, jack.port).into_iter().take(1 + usize::from(is_first_here));
                pages.entry(jack.switch).or_default().flows.extend(flows);
            }
        }
        let pages = pages.into_iter().map(|(switch, page)| (switch, unless_same(self.pages.get(&switch), page)));
        self.pages = pages.collect();
    }

    fn write(&mut self, _fabric: &Fabric, switch: Dpid, program: &mut Program) {
        self.pages.get(&switch).inspect(|page| program.add(("quarantine", 0), page));
    }
}

impl Offence {
    fn sentence(&self, port: Option<u32>, start: u64, end: u64) -> Sentence {
        let Self { address, mac, detector, signature, file, line } = self.clone();
        let (in_port, origin) = (port.unwrap_or(port::ANY), Origin { file: file.into(), line });
        Sentence { address, in_port, mac, start, end, detector, origin, signature }
    }
}

/// The flows that drop what the host sends at a port, and what is sent to it.
fn drops(Offence { address, mac, .. }: &Offence, port: u32) -> [FlowMod; 2] {
    let (v6, kind, bits) = match *address {
        IpAddr::V4(address) => (false, ether::IPV4, address.to_bits().into()),
        IpAddr::V6(address) => (true, ether::IPV6, address.to_bits()),
    };
    let drop =
        |priority, place, end| flow(ENTRY, priority, to_match([place, (Name::Type, kind.into()), (end, bits)]).0, []);
    [
        drop(PRIORITY, (Name::InPort, port.into()), Name::Source { v6 }),
        drop(PRIORITY + 1, (Name::DestinationMac, mac::bits(*mac).into()), Name::Destination { v6 }),
    ]
}

impl Inmate {
    /// As it holds at its own switch.
    pub fn sentence(&self) -> Sentence {
        self.offence.sentence(self.at.map(|at| at.port), self.start, self.end)
    }

    fn term(&self, switch: Dpid, now: u64) -> Term {
        let (served, left) = (now.saturating_sub(self.start), self.end.saturating_sub(now));
        let port = self.at.filter(|at| at.switch == switch).map(|at| at.port);
        Term { offence: self.offence.clone(), served, left, port, serial: self.start }
    }
}

impl Quarantine {
    /// By address.
    pub fn inmates(&self) -> impl Iterator<Item = &Inmate> {
        self.inmates.values()
    }

    pub fn release(&mut self, address: IpAddr, context: &mut Context) -> Option<Inmate> {
        // A switch that asks twice has missed the answer.
        if self.changed.len() < 2 * MAX_HOSTS {
            self.changed.push(address);
        }
        let inmate = self.inmates.remove(&address)?;
        self.store(address, context);
        Some(inmate)
    }

    fn convict(&mut self, switch: Dpid, Term { offence, served, left, .. }: &Term, context: &mut Context) {
        let (fabric, now, address) = (&*context.fabric, context.now, offence.address);
        let at = fabric.hosts.get(&offence.mac).map(|host| host.at);
        let has_room =
            self.inmates.len() < MAX_HOSTS && self.inmates.values().filter(|one| one.at == at).count() < FOR_ONE_PORT;
        if self.inmates.contains_key(&address) || !has_room {
            return;
        }
        let short = |text: &str| text.chars().take(MAX_TEXT).collect::<String>();
        let [detector, signature, file] =
            [&offence.detector, &offence.signature, &offence.file].map(|text| short(text));
        let name = |switch| fabric.switches.get(&switch).map(|switch| &*switch.name);
        let event = Order::report(&Detention {
            address,
            mac: mac::text(offence.mac),
            switch: at.and_then(|at| name(at.switch)),
            detected_by: name(switch),
            detector: &detector,
            signature: &signature,
            seconds: left.div_ceil(SECOND),
        });
        let offence = Offence { detector, signature, file, ..*offence };
        self.inmates.insert(
            address,
            Inmate { offence, at, start: now.saturating_sub(*served), end: now.saturating_add(*left) },
        );
        self.changed.push(address);
        self.store(address, context);
        context.orders.push(event);
    }

    fn store(&mut self, address: IpAddr, context: &mut Context) {
        let record = self.inmates.get(&address).and_then(|inmate| serde_json::to_vec(inmate).ok());
        self.written_for = None;
        context.orders.extend([Order::Store(format!("{RECORDS}{address}"), record), Order::Rewrite]);
    }

    fn announce(&mut self, context: &mut Context) {
        if self.changed.is_empty() {
            return;
        }
        let (held, freed): (Vec<_>, Vec<_>) = self.changed.drain(..).partition(|one| self.inmates.contains_key(one));
        for switch in listeners(context.fabric) {
            let held = held.iter().filter_map(|one| Some(self.inmates.get(one)?.term(switch, context.now))).collect();
            context.tell(switch, Note::Quarantine(Word::List { is_whole: false, held, freed: freed.clone() }));
        }
    }
}

#[derive(Default)]
pub struct Ward {
    /// The serial and the end of each sentence that is the fabric's.
    listed: BTreeMap<IpAddr, (u64, u64)>,
    /// Released here, and still on the list.
    pardoned: BTreeMap<IpAddr, u64>,
    changes: u64,
    /// When to say again what the list does not show.
    repeat_at: Option<u64>,
}

impl Ward {
    fn note_releases(&mut self, premises: &dyn Premises) {
        for address in premises.switch().quarantine().take_released() {
            self.pardoned.extend(self.listed.remove(&address).map(|(serial, _)| (address, serial)));
        }
    }
}

impl Member for Ward {
    fn hear(&mut self, note: &Note, premises: &dyn Premises) {
        let Note::Quarantine(Word::List { is_whole, held, freed }) = note else { return };
        self.note_releases(premises);
        let (now, serials) =
            (premises.now(), BTreeMap::from_iter(held.iter().map(|one| (one.offence.address, one.serial))));
        let is_free = |address: &IpAddr| !serials.contains_key(address) && (*is_whole || freed.contains(address));
        self.pardoned.retain(|address, old| !is_free(address) && serials.get(address).is_none_or(|new| new == old));
        let lifted: Vec<_> =
            self.listed.extract_if(.., |address, _| is_free(address)).map(|(address, _)| address).collect();
        let sentence = |&Term { ref offence, served, left, port, serial }: &Term| {
            self.listed.insert(offence.address, (serial, now.saturating_add(left)));
            offence.sentence(port, now.saturating_sub(served), now.saturating_add(left))
        };
        let imposed = held.iter().filter(|one| !self.pardoned.contains_key(&one.offence.address)).take(MAX_HOSTS);
        premises.switch().quarantine().follow(imposed.map(sentence), &lifted, now);
        if *is_whole {
            self.repeat_at = Some(now);
        }
    }

    fn tick(&mut self, premises: &dyn Premises) {
        let (quarantine, now) = (premises.switch().quarantine(), premises.now());
        let has_changed = std::mem::replace(&mut self.changes, quarantine.changes()) != self.changes;
        self.note_releases(premises);
        if !has_changed && self.repeat_at.is_none_or(|time| now < time) {
            return;
        }
        self.listed.retain(|_, &mut (_, end)| end > now);
        let mut shares = BTreeMap::<Mac, usize>::new();
        let mut has_share = |mac| *shares.entry(mac).and_modify(|share| *share += 1).or_default() < FOR_ONE_PORT;
        let mut unlisted = quarantine.list(now);
        unlisted.retain(|one| !self.listed.contains_key(&one.address));
        unlisted.sort_by_key(|one| std::cmp::Reverse(one.start));
        let term = |Sentence { address, mac, start, end, detector, origin, signature, .. }| {
            let offence =
                Offence { address, mac, detector, signature, file: origin.file.to_string(), line: origin.line };
            Term { offence, served: now.saturating_sub(start), left: end - now, port: None, serial: 0 }
        };
        let convicted: Vec<_> =
            unlisted.into_iter().filter(|one| has_share(one.mac)).take(IN_ONE_NOTE).map(term).collect();
        let released: Vec<_> = self.pardoned.iter().map(|(&address, &serial)| (address, serial)).collect();
        self.repeat_at = (convicted.len() + released.len() > 0).then_some(now + REPEAT);
        if self.repeat_at.is_some() {
            premises.tell(&Note::Quarantine(Word::Cases { convicted, released }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stock_switch_drops_both_directions_of_either_version() {
        for (address, kind, field) in [("10.0.0.1", "ip", "nw"), ("fd00::1", "ipv6", "ipv6")] {
            let (detector, signature, file, line) = Default::default();
            let offence = Offence { address: address.parse().unwrap(), mac: [2; 6], detector, signature, file, line };
            let text = format!(
                "priority=39000,in_port=5,{kind},{field}_src={address},actions=drop
                priority=39001,dl_dst=2:2:2:2:2:2,{kind},{field}_dst={address},actions=drop"
            );
            assert_eq!(Page::parse(&text).unwrap().flows, drops(&offence, 5));
        }
    }
}
