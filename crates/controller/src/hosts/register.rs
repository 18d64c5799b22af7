//! The hosts that have been located, kept alike in the fabric and in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use weir_wire::build::Mac;
use weir_wire::{FlowKey, mac};

use super::admission::{self, Guards};
use super::pages::Copied;
use crate::{Context, Fabric, Host, Jack, Order, Records};

pub const MAX_HOSTS: usize = 32_768;
pub const MAX_HOSTS_AT_PORT: usize = 1_024;
const MAX_ADDRESSES: usize = 4;
/// How many frames of a new host are sent back. If a switch lacks its flow, they would return for ever.
const MAX_SENT_BACK: u8 = 32;
const RECORDS: &str = "hosts/";

#[derive(Default)]
pub struct Register {
    residents: BTreeMap<Mac, Resident>,
    /// By when each was last known to be there.
    at_port: BTreeMap<Jack, BTreeSet<(u64, Mac)>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Resident {
    pub mac: Mac,
    pub at: Jack,
    /// The VLAN that its frames are tagged with.
    pub tag: Option<u16>,
    /// One address of each family that it should answer for.
    own: Vec<IpAddr>,
    /// From the oldest.
    addresses: Vec<IpAddr>,
    #[serde(skip)]
    confirmed: u64,
    /// It has been asked, at the time in `confirmed`.
    #[serde(skip)]
    was_asked: bool,
    #[serde(skip)]
    sent_back: u8,
}

impl Register {
    pub fn restore(&mut self, records: &Records, fabric: &mut Fabric) {
        for resident in records.under::<Resident>(RECORDS).take(MAX_HOSTS) {
            self.remove(resident.mac, fabric);
            self.insert(resident, fabric);
        }
    }

    pub fn get(&self, mac: Mac) -> Option<&Resident> {
        self.residents.get(&mac)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Resident> {
        self.residents.values()
    }

    /// If there is no room at a port, the host that would have to go.
    pub fn in_the_way(&self, at: Jack, is_move: bool) -> Option<Mac> {
        let here = self.at_port.get(&at).filter(|here| here.len() >= MAX_HOSTS_AT_PORT);
        let is_full = !is_move && self.residents.len() >= MAX_HOSTS;
        let crowd = here.or_else(|| is_full.then(|| self.at_port.values().max_by_key(|hosts| hosts.len()))?)?;
        crowd.first().map(|&(_, mac)| mac)
    }

    /// Returns where it was before.
    pub fn place(&mut self, mac: Mac, at: Jack, tag: Option<u16>, context: &mut Context) -> Option<Jack> {
        let old = self.remove(mac, context.fabric);
        let (before, confirmed) = (old.as_ref().map(|old| old.at), context.now);
        let Resident { own, addresses, .. } = old.unwrap_or_default();
        self.insert(Resident { mac, at, tag, own, addresses, confirmed, ..Resident::default() }, context.fabric);
        self.save(mac, context);
        before
    }

    pub fn forget(&mut self, mac: Mac, context: &mut Context) {
        self.remove(mac, context.fabric);
        self.save(mac, context);
    }

    pub fn confirm(&mut self, mac: Mac, now: u64) {
        let Some(resident) = self.residents.get_mut(&mac) else { return };
        let here = self.at_port.entry(resident.at).or_default();
        here.remove(&(resident.confirmed, mac));
        here.insert((now, mac));
        (resident.confirmed, resident.was_asked) = (now, true);
    }

    /// Only the first of each family is taken, so a host cannot keep the controller busy with them.
    pub fn learn_addresses(&mut self, mac: Mac, key: &FlowKey, guards: &Guards, context: &mut Context) {
        let Some(resident) = self.residents.get_mut(&mac) else { return };
        let entry = context.fabric.port(resident.at).and_then(|port| port.entry).unwrap_or_default();
        let is_allowed = |address: &IpAddr| guards.allow_address(entry, *address);
        let is_first = |address: &IpAddr| resident.own.iter().all(|own| own.is_ipv4() != address.is_ipv4());
        let own = admission::own_address(key).filter(is_allowed).filter(is_first);
        let source = admission::source_address(key).filter(is_allowed).filter(|_| resident.addresses.is_empty());
        let Some(address) = own.or(source) else { return };
        resident.own.extend(own);
        resident.addresses.retain(|other| *other != address);
        resident.addresses.push(address);
        resident.addresses.drain(..resident.addresses.len().saturating_sub(MAX_ADDRESSES));
        resident.publish(context.fabric);
        self.save(mac, context);
    }

    /// They are learned again from its next ARP and solicitations.
    pub fn doubt_addresses(&mut self, mac: Mac, context: &mut Context) {
        if let Some(resident) = self.residents.get_mut(&mac).filter(|resident| !resident.own.is_empty()) {
            resident.own.clear();
            resident.publish(context.fabric);
            self.save(mac, context);
        }
    }

    /// Counts a frame that is to be sent back through the tables. False if there have been too many.
    pub fn may_send_back(&mut self, mac: Mac) -> bool {
        let resident = self.residents.get_mut(&mac).filter(|resident| resident.sent_back < MAX_SENT_BACK);
        resident.map(|resident| resident.sent_back += 1).is_some()
    }

    fn insert(&mut self, resident: Resident, fabric: &mut Fabric) {
        resident.publish(fabric);
        self.at_port.entry(resident.at).or_default().insert((resident.confirmed, resident.mac));
        self.residents.insert(resident.mac, resident);
    }

    fn remove(&mut self, mac: Mac, fabric: &mut Fabric) -> Option<Resident> {
        let resident = self.residents.remove(&mac)?;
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
        context.orders.push(Order::Store(format!("{RECORDS}{:012x}", mac::bits(mac)), json));
    }
}

impl Resident {
    /// Those that it may answer for.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.own.iter().chain(&self.addresses).copied()
    }

    pub fn last_asked(&self) -> Option<u64> {
        self.was_asked.then_some(self.confirmed)
    }

    pub fn copied(&self) -> Copied {
        match &self.own[..] {
            [] => Copied::ArpAndSolicitations,
            [IpAddr::V6(_)] => Copied::Arp,
            _ => Copied::Nothing,
        }
    }

    fn publish(&self, fabric: &mut Fabric) {
        fabric.hosts.insert(self.mac, Host { at: self.at, addresses: self.addresses.iter().copied().collect() });
        fabric.revisions.hosts += 1;
    }
}
