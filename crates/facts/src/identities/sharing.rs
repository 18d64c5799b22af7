//! Identities in a fabric, where every switch has those of all.
//!
//! A port's number means nothing on another switch, and a remote host's frames come by any trunk. But a fabric keeps
//! each MAC address to its own port. So there a frame's source address stands for its port, in every test and every
//! share. Which servers to trust is still decided where their answer comes in.
//!
//! What a switch learns goes into its [`Journal`], and as [`Notice`]s to the controller. That has tables like a switch's,
//! which decide between rivals, and its own journal goes to all.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use weir_wire::{Address, Field, Packet};

use super::devices::{BINDING_LIFE, Station};
use super::dns::Answer;
use super::ledger::{Entry, Holder};
use super::listing::{self, Record};
use super::{Claim, Identities, Refusal, SECOND, Tables, after, name_from};
use crate::Source;

const BY_MAC: u64 = 1 << 48;
const MAX_JOURNAL: usize = 16_384;
/// Several switches may report one claim, and their times differ by this much.
const SAME_TIME: u64 = 2 * SECOND;
/// Hosts repeat their bindings far more often than those need it.
const RENEWAL: u64 = BINDING_LIFE / 4;

/// A MAC address is the low 48 bits of its number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// `via` is what the device's frames come from: itself, or a router. With no seconds, the claim has ended.
    Claim { via: u64, seconds: u32, claim: Claim },
    /// Its link has gone down, so others may take what it has.
    Absent(u64),
    /// It is at another port now, and a stranger.
    Moved(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Switch,
    Controller,
}

/// How much a notice counts against what is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// A switch has had it for some time, and may have missed what came later. It only fills a gap.
    Memory,
    /// A switch has just seen it.
    Sighting,
    /// The controller has accepted it.
    Ruling,
}

pub(super) struct Journal {
    party: Party,
    records: VecDeque<Record>,
    has_overflowed: bool,
}

impl Journal {
    pub fn note(&mut self, record: Record) {
        if self.records.len() < MAX_JOURNAL {
            self.records.push_back(record);
        } else {
            self.has_overflowed = true;
        }
    }
}

pub(super) fn port_for(mac: u64) -> u64 {
    BY_MAC | (mac % BY_MAC)
}

pub(super) fn mac_of(port: u64) -> Option<u64> {
    port.checked_sub(BY_MAC)
}

pub(super) fn port_of(packet: &Packet, is_shared: bool) -> u64 {
    if is_shared { port_for(packet.key.get(Field::EthSrc) as u64) } else { packet.meta.in_port.into() }
}

fn notice(Record { holder, expires, value }: Record, now: u64) -> Option<Notice> {
    let seconds = expires.saturating_sub(now).div_ceil(SECOND).try_into().unwrap_or(u32::MAX);
    Some(Notice::Claim { via: mac_of(holder.port)?, seconds, claim: value })
}

impl Identities {
    /// From now on they are a fabric's. What was learned by port is forgotten.
    pub fn share(&self, party: Party) {
        let mut tables = self.write();
        if !self.is_shared.swap(true, Relaxed) {
            let journal = Some(Journal { party, records: VecDeque::new(), has_overflowed: false });
            *tables = Tables { journal, ..Tables::new(&self.stamps) };
            self.stamps.touch_all();
        }
    }

    /// The oldest of what has been learned and not yet taken, and whether anything was lost since the last call.
    pub fn take_notices(&self, limit: usize, now: u64) -> (Vec<Notice>, bool) {
        let mut tables = self.write();
        let Some(Journal { records, has_overflowed, .. }) = &mut tables.journal else { return Default::default() };
        let taken = records.drain(..limit.min(records.len())).filter_map(|record| notice(record, now));
        (taken.collect(), std::mem::take(has_overflowed))
    }

    /// All that other switches need. The addresses of devices without a name are not among that.
    pub fn notices(&self, now: u64) -> Vec<Notice> {
        let is_needed = |record: &Record| {
            !matches!(record.value, Claim::Binding { .. }) || self.read().devices.is_named(record.holder, now)
        };
        self.records(now).into_iter().filter(is_needed).filter_map(|record| notice(record, now)).collect()
    }

    /// Whether anything comes by way of this MAC address.
    pub fn knows(&self, via: u64) -> bool {
        let (devices, port) = (&self.read().devices, port_for(via));
        devices.leases.on_port(port).next().is_some() || devices.names.on_port(port).next().is_some()
    }

    /// True if it was news. A sighting that is goes into the journal.
    pub fn hear(&self, notice: &Notice, weight: Weight, now: u64) -> bool {
        let tables = &mut *self.write();
        match *notice {
            Notice::Absent(mac) => tables.devices.link_down(port_for(mac)),
            Notice::Moved(mac) => {
                tables.clear_port(port_for(mac));
                self.stamps.touch_all();
            }
            Notice::Claim { via, seconds, ref claim } => {
                let outcome = tables.hear(claim, port_for(via), after(now, seconds), weight, now);
                outcome.inspect_err(|refusal| *tables.refusals.entry(refusal.name()).or_default() += 1).ok();
                return outcome == Ok(true);
            }
        }
        true
    }
}

impl Tables {
    fn note(&mut self, record: Record) {
        self.journal.iter_mut().for_each(|journal| journal.note(record.clone()));
    }

    fn is(&self, party: Party) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.party == party)
    }

    pub(super) fn bind(&mut self, address: Address, station: Station, expires: u64, now: u64) -> Result<(), Refusal> {
        let known = self.devices.bindings.get(&address, now).filter(|known| known.holder == station);
        // The grid is the same for all of a host's claims, however often it makes them.
        let is_news = known.is_none_or(|known| known.expires / RENEWAL < expires / RENEWAL);
        self.devices.bind(address, station, expires, now)?;
        if is_news && self.journal.is_some() && self.devices.is_named(station, now) {
            self.note(listing::binding(address, &Entry { holder: station, expires, value: () }));
        }
        Ok(())
    }

    pub(super) fn release(&mut self, address: Address, station: Station, now: u64) -> Result<(), Refusal> {
        let lease =
            self.devices.leases.get(&address, now).map(|lease| listing::lease(&self.devices, address, lease, now));
        self.devices.release(address, station, now)?;
        lease.into_iter().for_each(|lease| self.note(Record { expires: now, ..lease }));
        Ok(())
    }

    /// LLDP is not held to its sender's port, which only the controller can check. A switch just keeps a name alive.
    pub(super) fn advertise(
        &mut self,
        station: Station,
        name: Option<(Arc<str>, u64)>,
        now: u64,
    ) -> Result<(), Refusal> {
        let (earlier, text) = (self.devices.name_of(station, Source::Lldp, now), name.clone().map(|(text, _)| text));
        if self.is(Party::Switch) && earlier != text {
            return Ok(());
        }
        let outcome = self.devices.name(station, Source::Lldp, name.clone(), now);
        let said = name.filter(|_| outcome.is_ok()).or(earlier.map(|text| (text, now)));
        if let Some((text, expires)) = said.filter(|_| self.is(Party::Controller)) {
            let value = Claim::Lldp { mac: station.host as u64, name: text.to_string() };
            self.note(Record { holder: station, expires, value });
        }
        outcome
    }

    /// After a station's leases or names have changed.
    pub(super) fn note_device(&mut self, station: Station, now: u64) {
        let Self { devices, journal: Some(journal), .. } = self else { return };
        let leases =
            devices.leases.held_by(station, now).filter_map(|(key, _)| Some((*key, devices.leases.get(key, now)?)));
        leases.for_each(|(address, lease)| journal.note(listing::lease(devices, address, lease, now)));
        self.note_bindings(station, now);
    }

    fn note_bindings(&mut self, station: Station, now: u64) {
        let Self { devices, journal: Some(journal), .. } = self else { return };
        for (&address, expires) in devices.bindings.held_by(station, now).filter(|_| devices.is_named(station, now)) {
            journal.note(listing::binding(address, &Entry { holder: station, expires, value: () }));
        }
    }

    fn hear(&mut self, claim: &Claim, port: u64, expires: u64, weight: Weight, now: u64) -> Result<bool, Refusal> {
        let holder = match *claim {
            Claim::Lease { mac, .. } | Claim::Lldp { mac, .. } | Claim::Binding { mac, .. } => {
                Holder { port, host: mac.into() }
            }
            Claim::Answer { asker, .. } => Holder { port, host: Address::from(asker).bits() },
        };
        let record = Record { holder, expires, value: claim.clone() };
        let is_news = match self.counterpart(&record, now)? {
            None => expires > now,
            Some(known) if known.holder == holder && known.value.essence() == claim.essence() => match claim {
                _ if expires <= now => weight != Weight::Memory,
                Claim::Lease { .. } | Claim::Lldp { .. } if weight != Weight::Memory => {
                    expires.abs_diff(known.expires) > SAME_TIME
                }
                _ => expires > known.expires.saturating_add(SAME_TIME),
            },
            Some(_) => weight != Weight::Memory,
        };
        if !is_news {
            return Ok(false);
        }
        let was_named = self.devices.is_named(holder, now);
        let outcome = self.enter(&record, weight, now);
        match (weight, claim) {
            // Its address may count although its name does not.
            (Weight::Sighting, Claim::Lease { .. }) if expires > now => self.note_device(holder, now),
            (Weight::Sighting, _) if outcome.is_ok() => self.note(record),
            // Only now do others need the addresses that it has claimed here.
            (Weight::Ruling, _) if !was_named => self.note_bindings(holder, now),
            _ => {}
        }
        outcome.map(|()| true)
    }

    /// What a record would replace.
    fn counterpart(&self, Record { holder, value, .. }: &Record, now: u64) -> Result<Option<Record>, Refusal> {
        let Self { devices, lookups, .. } = self;
        Ok(match *value {
            Claim::Lease { address, .. } => devices
                .leases
                .get(&address.into(), now)
                .map(|lease| listing::lease(devices, address.into(), lease, now)),
            Claim::Lldp { mac, .. } => {
                let known = devices.names.held_by(*holder, now).find(|((source, ..), _)| *source == Source::Lldp);
                let claim = |text: &str| Claim::Lldp { mac, name: text.into() };
                known.map(|((_, text, _), expires)| Record { holder: *holder, expires, value: claim(text) })
            }
            Claim::Binding { address, .. } => {
                devices.bindings.get(&address.into(), now).map(|entry| listing::binding(address.into(), entry))
            }
            Claim::Answer { asker, address, ref name, .. } => {
                let key =
                    Answer { asker: asker.into(), address: address.into(), name: Some(name_from(name.as_bytes())?) };
                lookups.answers.get(&key, now).map(|entry| Record { holder: *holder, ..listing::answer(&key, entry) })
            }
        })
    }

    fn enter(
        &mut self,
        &Record { holder, expires, ref value }: &Record,
        weight: Weight,
        now: u64,
    ) -> Result<(), Refusal> {
        let mut text = |source, name: &str| {
            let text = name_from(name.as_bytes())?;
            if weight == Weight::Ruling && expires > now {
                self.devices.yield_name(source, &text, now);
            }
            Ok(text)
        };
        match *value {
            Claim::Lease { address, .. } if expires <= now => self.devices.release(address.into(), holder, now),
            Claim::Lease { address, ref name, server_port, .. } => {
                let text = name.as_deref().map(|name| text(Source::Dhcp, name)).transpose()?;
                self.devices.lease(address.into(), Entry { holder, expires, value: server_port }, now)?;
                self.devices.name_by_lease(holder, text, now)
            }
            Claim::Lldp { ref name, .. } => {
                let name = Some((text(Source::Lldp, name)?, expires)).filter(|_| expires > now);
                self.devices.name(holder, Source::Lldp, name, now)
            }
            Claim::Binding { address, .. } => {
                self.devices.bind(address.into(), holder, expires.min(now.saturating_add(BINDING_LIFE)), now)
            }
            Claim::Answer { asker, address, ref name, resolver } => {
                let answer =
                    Answer { asker: asker.into(), address: address.into(), name: Some(name_from(name.as_bytes())?) };
                self.lookups.learn(answer, Entry { holder, expires, value: resolver.into() }, now);
                Ok(())
            }
        }
    }
}

impl Claim {
    /// Without the server that it came from, which switches may see differently.
    pub fn essence(&self) -> Self {
        let mut essence = self.clone();
        match &mut essence {
            Self::Lease { server_port, .. } => *server_port = 0,
            Self::Answer { resolver, .. } => *resolver = [0; 4].into(),
            Self::Lldp { .. } | Self::Binding { .. } => {}
        }
        essence
    }
}
