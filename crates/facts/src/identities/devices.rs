//! Who has which address and which name, and when a newcomer may take either.
//!
//! A *station* is a MAC address on one port, so the same MAC address on another port is a stranger. Names belong to
//! stations, and reach addresses through leases and bindings. A lease outranks a binding, which is only a host's own
//! word. Otherwise the first to claim an address or a name keeps it until it expires or that port's link goes down.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_wire::Address;

use super::ledger::{Entry, Holder, Ledger, Limits};
use super::stamps::Stamps;
use super::{Refusal, SECOND};
use crate::Source;

/// Long, because hosts that are busy talking have no need of ARP.
pub const BINDING_LIFE: u64 = 4 * 3600 * SECOND;
/// How long after its last claim a station without a name keeps others from its address.
const DEFENCE: u64 = 300 * SECOND;

const ADDRESSES: Limits = Limits { all: 65_536, port: 16_384, host: 256 };
const NAMES: Limits = Limits { all: 65_536, port: 16_384, host: 2 };

/// The holder's host is the MAC address.
pub type Station = Holder;

pub struct Devices {
    /// From DHCP, with the port of the server.
    pub leases: Ledger<Address, u32>,
    /// From ARP and neighbour discovery.
    pub bindings: Ledger<Address, ()>,
    pub names: Ledger<(Source, Arc<str>, Station), ()>,
    /// Those that have claimed nothing since their link went down. They may have moved.
    absent: BTreeSet<Station>,
    stamps: Arc<Stamps>,
}

impl Devices {
    pub fn new(stamps: Arc<Stamps>) -> Self {
        let (leases, bindings, names) = (Ledger::new(ADDRESSES), Ledger::new(ADDRESSES), Ledger::new(NAMES));
        Self { leases, bindings, names, absent: BTreeSet::new(), stamps }
    }

    pub fn station_at(&self, address: Address, now: u64) -> Option<Station> {
        let leased = self.leases.get(&address, now).map(|lease| lease.holder);
        leased.or_else(|| self.bindings.get(&address, now).map(|binding| binding.holder))
    }

    pub fn names_of(&self, station: Station, now: u64) -> impl Iterator<Item = (Source, &Arc<str>)> {
        self.names.held_by(station, now).map(|((source, text, _), _)| (*source, text))
    }

    pub fn name_of(&self, station: Station, source: Source, now: u64) -> Option<Arc<str>> {
        self.names_of(station, now).find(|(found, _)| *found == source).map(|(_, text)| Arc::clone(text))
    }

    /// A station says that it has an address.
    pub fn bind(&mut self, address: Address, station: Station, expires: u64, now: u64) -> Result<(), Refusal> {
        self.absent.remove(&station);
        let earlier = self.station_at(address, now);
        if let Some(holder) = earlier.filter(|holder| *holder != station) {
            let is_recent = |binding: &Entry<()>| binding.expires.saturating_sub(now) > BINDING_LIFE - DEFENCE;
            let is_defended = self.is_named(holder, now) || self.bindings.get(&address, now).is_some_and(is_recent);
            if self.leases.get(&address, now).is_some() || is_defended && !self.absent.contains(&holder) {
                return Err(Refusal::AddressTaken);
            }
        }
        self.bindings.put(address, Entry { holder: station, expires, value: () }, now);
        self.note_move(address, earlier, now);
        Ok(())
    }

    /// A trusted server gives a station an address. The name, if any, is for [`Self::name_by_lease`].
    pub fn lease(&mut self, address: Address, lease: Entry<u32>, now: u64) -> Result<(), Refusal> {
        let (station, earlier) = (lease.holder, self.station_at(address, now));
        self.absent.remove(&station);
        let lessee = self.leases.get(&address, now).map(|lease| lease.holder).filter(|holder| *holder != station);
        // The server cannot tell a copied MAC address from the real one.
        if lessee.is_some_and(|holder| holder.host == station.host && !self.absent.contains(&holder)) {
            return Err(Refusal::AddressTaken);
        }
        if earlier != Some(station) {
            self.bindings.remove(&address);
        }
        self.leases.put(address, lease, now);
        self.note_move(address, earlier, now);
        lessee.map_or(Ok(()), |holder| self.name_by_lease(holder, None, now))
    }

    /// Only the station that has a lease can end it.
    pub fn release(&mut self, address: Address, station: Station, now: u64) -> Result<(), Refusal> {
        match self.leases.get(&address, now) {
            None => return Ok(()),
            Some(lease) if lease.holder != station => return Err(Refusal::AddressTaken),
            Some(_) => {}
        }
        self.leases.remove(&address);
        self.bindings.remove(&address);
        self.note_move(address, Some(station), now);
        self.name_by_lease(station, None, now)
    }

    /// Has a station's DHCP name, the new one or else the one it has, last as long as its longest lease.
    pub fn name_by_lease(&mut self, station: Station, text: Option<Arc<str>>, now: u64) -> Result<(), Refusal> {
        let expires = self.leases.held_by(station, now).last().map(|(_, expires)| expires);
        let text = text.or_else(|| self.name_of(station, Source::Dhcp, now));
        self.name(station, Source::Dhcp, text.zip(expires), now)
    }

    /// Replaces the name that a station has from one source. If the new one is taken, it is left with none.
    pub fn name(
        &mut self,
        station: Station,
        source: Source,
        name: Option<(Arc<str>, u64)>,
        now: u64,
    ) -> Result<(), Refusal> {
        let earlier = self.name_of(station, source, now);
        if let Some(text) = earlier.clone() {
            self.names.remove(&(source, text, station));
        }
        let outcome = name.map_or(Ok(()), |(text, expires)| {
            self.absent.remove(&station);
            self.clear_rivals(station, source, &text, now)?;
            self.names.put((source, text, station), Entry { holder: station, expires, value: () }, now);
            Ok(())
        });
        if self.name_of(station, source, now) != earlier {
            self.touch(station, now);
        }
        outcome
    }

    /// A name is in use on one port at most. Hosts that share a port can forge each other's MAC addresses anyway.
    fn clear_rivals(&mut self, station: Station, source: Source, text: &Arc<str>, now: u64) -> Result<(), Refusal> {
        let key = |station| (source, Arc::clone(text), station);
        let bearers = || self.bearers(source, text, now);
        if bearers().next().is_none_or(|first| first.port == station.port) {
            return Ok(());
        }
        if !bearers().all(|rival| self.absent.contains(&rival)) {
            return Err(Refusal::NameTaken);
        }
        for rival in bearers().collect::<Vec<_>>() {
            self.names.remove(&key(rival));
            self.touch(rival, now);
        }
        Ok(())
    }

    fn bearers(&self, source: Source, text: &Arc<str>, now: u64) -> impl Iterator<Item = Station> {
        let key = |port, host| (source, Arc::clone(text), Station { port, host });
        self.names.range(key(0, 0)..=key(u64::MAX, u128::MAX), now).map(|(_, entry)| entry.holder)
    }

    /// Whoever claims the name next gets it.
    pub fn yield_name(&mut self, source: Source, text: &Arc<str>, now: u64) {
        let bearers: Vec<_> = self.bearers(source, text, now).collect();
        self.absent.extend(bearers);
    }

    pub fn link_down(&mut self, port: u64) {
        let Self { leases, bindings, names, absent, .. } = self;
        let holds = |one| leases.holds_for(one) || bindings.holds_for(one) || names.holds_for(one);
        absent.retain(|&station| station.port != port && holds(station));
        self.absent.extend(self.leases.on_port(port).chain(self.bindings.on_port(port)).map(|(station, _)| station));
        self.absent.extend(self.names.on_port(port).map(|(station, _)| station));
    }

    pub fn clear_port(&mut self, port: u64) {
        self.absent.retain(|station| station.port != port);
        self.leases.clear_port(port);
        self.bindings.clear_port(port);
        self.names.clear_port(port);
    }

    pub fn is_named(&self, station: Station, now: u64) -> bool {
        self.names_of(station, now).next().is_some()
    }

    /// Stations without names come and go without disturbing any connection.
    fn note_move(&self, address: Address, earlier: Option<Station>, now: u64) {
        let later = self.station_at(address, now);
        if later != earlier && [earlier, later].into_iter().flatten().any(|station| self.is_named(station, now)) {
            self.stamps.touch(address);
        }
    }

    fn touch(&self, station: Station, now: u64) {
        let addresses = self.leases.held_by(station, now).chain(self.bindings.held_by(station, now));
        addresses.for_each(|(address, _)| self.stamps.touch(*address));
    }
}
