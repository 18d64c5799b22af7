//! Which device has which address, what it is called, and which names each host has resolved.
//!
//! All of it comes from packets that any host can forge, so each source has its test of trust: see [`devices`] and
//! [`dns`]. A claim that fails changes nothing, and is counted. Every table is a bounded [`ledger`].
//!
//! Workers share one lock. They take it to learn, and to name a connection, but not for the packets in between: those
//! only read a [stamp](stamps).

mod devices;
mod dns;
mod ledger;
mod listing;
mod local;
mod sharing;
mod stamps;
mod streams;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use weir_protocols::lldp;
use weir_wire::numbers::{ether, icmp, ip};
use weir_wire::{Address, Checksum, Field, Frame, Headers, Meta, Packet, locks};

use self::devices::Devices;
use self::dns::{Exchange, Lookup, Lookups};
use self::ledger::Ledger;
pub use self::listing::{Claim, Identity};
use self::sharing::Journal;
pub use self::sharing::{Notice, Party, Weight};
use self::stamps::Stamps;
use crate::{End, Name, Settings, Source};

const SECOND: u64 = 1_000_000_000;
const MAX_NAME: usize = 255;

/// Shared by all workers.
pub struct Identities {
    tables: RwLock<Tables>,
    stamps: Arc<Stamps>,
    /// The tables have a journal.
    is_shared: AtomicBool,
}

/// Where a client's packets come from.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub port: u32,
    /// None until one has been seen.
    pub mac: Option<u64>,
}

struct Tables {
    devices: Devices,
    requests: local::Requests,
    lookups: Lookups,
    refusals: BTreeMap<&'static str, u64>,
    /// Only in a fabric.
    journal: Option<Journal>,
}

impl Tables {
    fn new(stamps: &Arc<Stamps>) -> Self {
        let (devices, lookups) = (Devices::new(Arc::clone(stamps)), Lookups::new(Arc::clone(stamps)));
        Self { devices, requests: Ledger::new(local::REQUESTS), lookups, refusals: BTreeMap::new(), journal: None }
    }

    fn clear_port(&mut self, port: u64) {
        self.devices.clear_port(port);
        self.requests.clear_port(port);
        self.lookups.clear_port(port);
    }
}

/// Why a claim did not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refusal {
    AddressTaken,
    NameTaken,
    BadName,
    UntrustedDhcp,
    Unasked,
    ForgedDns,
}

impl Refusal {
    fn name(self) -> &'static str {
        match self {
            Self::AddressTaken => "address_taken",
            Self::NameTaken => "name_taken",
            Self::BadName => "bad_name",
            Self::UntrustedDhcp => "untrusted_dhcp",
            Self::Unasked => "unasked",
            Self::ForgedDns => "forged_dns",
        }
    }
}

impl Default for Identities {
    fn default() -> Self {
        let stamps = Arc::<Stamps>::default();
        Self { tables: RwLock::new(Tables::new(&stamps)), stamps, is_shared: AtomicBool::new(false) }
    }
}

impl fmt::Debug for Identities {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Identities").finish_non_exhaustive()
    }
}

impl Identities {
    /// Whether [`observe`](Self::observe) could learn from a packet. It wants every such packet, so their connections
    /// must stay in the engine.
    #[inline]
    pub fn concerns(packet: &Packet) -> bool {
        let key = packet.key;
        if !key.is_ip() {
            return matches!(key.eth_type(), ether::ARP | lldp::ETHER_TYPE);
        }
        let (src, dst) = (key.get(Field::TpSrc) as u16, key.get(Field::TpDst) as u16);
        match key.protocol() {
            ip::TCP => src == dns::PORT || dst == dns::PORT,
            ip::UDP => src == dns::PORT || dst == dns::PORT || is_dhcp(packet),
            ip::ICMPV6 => matches!(src as u8, icmp::NEIGHBOUR_SOLICITATION | icmp::NEIGHBOUR_ADVERTISEMENT),
            _ => false,
        }
    }

    /// Learns from a whole packet that came in at `packet.meta.in_port`. A DNS query and its answer must both have the
    /// addresses that the asker sees: a query before NAT, and an answer after it.
    pub fn observe(&self, packet: &Packet, now: u64, settings: &Settings) {
        let key = packet.key;
        if !Self::concerns(packet) || packet.layout.flaw.is_some() {
            return;
        }
        let exchange =
            Exchange::of(packet, sharing::port_of(packet, self.is_shared.load(Relaxed)), &settings.resolvers);
        let is_wanted = || exchange.is_some() || key.protocol() == ip::ICMPV6 && key.is_ipv6() || is_dhcp(packet);
        if key.is_ip() && !(is_wanted() && packet.checksums_ok()) {
            return;
        }
        let outcome = match (key.eth_type(), exchange) {
            (ether::ARP, _) => self.write().arp(packet, now),
            (lldp::ETHER_TYPE, _) => self.write().lldp(packet, now),
            (_, Some(exchange)) => self.observe_dns(packet, &exchange, now, settings),
            _ if is_dhcp(packet) => self.write().dhcp(packet, now, settings),
            _ => self.write().neighbour(packet, now),
        };
        if let Err(refusal) = outcome {
            *self.write().refusals.entry(refusal.name()).or_default() += 1;
        }
    }

    /// Messages are parsed without the lock, since one can be made to take long.
    fn observe_dns(&self, packet: &Packet, exchange: &Exchange, now: u64, settings: &Settings) -> Result<(), Refusal> {
        let grace = settings.dns_grace.unwrap_or(crate::DNS_GRACE);
        let take = |bytes: &[u8]| {
            let Some(lookup) = Lookup::parse(bytes, exchange)? else { return Ok(()) };
            let Tables { lookups, journal, .. } = &mut *self.write();
            lookups.take(lookup, packet, exchange, now, grace, |answer, entry| {
                journal.iter_mut().for_each(|journal| journal.note(listing::answer(answer, entry)));
            })
        };
        if exchange.tuple.protocol == ip::TCP {
            let messages = self.write().lookups.follow(packet, exchange, now)?;
            return messages.iter().map(|bytes| take(bytes)).fold(Ok(()), Result::and);
        }
        packet.payloads().map(take).fold(Ok(()), Result::and)
    }

    /// What the ends of a connection are called, in a fixed order. `client_port` is where the client's packets come
    /// in: if it is known, the client has only the names that were learned there, so that a forged source address
    /// brings none. In a fabric, a port says nothing about that.
    pub fn names(&self, client: Address, client_port: Option<u32>, server: Address, now: u64) -> Vec<Name> {
        self.names_at(client, client_port.filter(|_| !self.is_shared.load(Relaxed)).map(u64::from), server, now)
    }

    /// The same for rules to go by, in a fabric too.
    pub fn names_from(&self, sender: Sender, client: Address, server: Address, now: u64) -> Vec<Name> {
        let is_shared = self.is_shared.load(Relaxed);
        let port = if is_shared { sender.mac.map_or(u64::MAX, sharing::port_for) } else { sender.port.into() };
        self.names_at(client, Some(port), server, now)
    }

    fn names_at(&self, client: Address, client_port: Option<u64>, server: Address, now: u64) -> Vec<Name> {
        let Tables { devices, lookups, .. } = &*self.read();
        let mut names = Vec::new();
        for (end, address, port, peer) in
            [(End::Client, client, client_port, server), (End::Server, server, None, client)]
        {
            let station = devices.station_at(address, now);
            if station.zip(port).is_some_and(|(station, port)| station.port != port) {
                continue;
            }
            let own = station.into_iter().flat_map(|station| devices.names_of(station, now));
            let resolved = lookups.names(peer, address, now).map(|text| (Source::Dns, text));
            names.extend(own.chain(resolved).map(|(source, text)| Name { end, source, text: Arc::clone(text) }));
        }
        names.sort_unstable_by(|a, b| (a.end, a.source, &a.text).cmp(&(b.end, b.source, &b.text)));
        names
    }

    /// The names that a client had resolved to a server's address, with the time when each expired. The latest are first.
    pub fn expired(&self, client: Address, server: Address, now: u64) -> Vec<(Arc<str>, u64)> {
        self.read().lookups.expired(client, server, now)
    }

    /// Changes whenever [`names`](Self::names) may have, except by expiry or eviction. It takes no lock. Read it first.
    #[inline]
    pub fn stamp(&self, client: Address, server: Address) -> u32 {
        self.stamps.of(client, server)
    }

    /// Changes whenever any stamp has.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.stamps.changes()
    }

    /// The devices of this port keep what they have, but may now turn up elsewhere.
    pub fn link_down(&self, port: u32) {
        self.write().devices.link_down(port.into());
    }

    /// For a port that is removed, since its number may go to another interface.
    pub fn forget_port(&self, port: u32) {
        self.write().clear_port(port.into());
        self.stamps.touch_all();
    }

    /// How many claims did not count, by reason.
    pub fn refusals(&self) -> BTreeMap<&'static str, u64> {
        let Tables { devices, requests, lookups, refusals, .. } = &*self.read();
        let of_devices = devices.leases.crowded_out + devices.bindings.crowded_out + devices.names.crowded_out;
        let full = ("table_full", of_devices + requests.crowded_out + lookups.crowded_out());
        refusals.clone().into_iter().chain([full]).filter(|(_, count)| *count > 0).collect()
    }

    fn read(&self) -> RwLockReadGuard<'_, Tables> {
        locks::read(&self.tables)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Tables> {
        locks::write(&self.tables)
    }
}

#[inline]
fn is_dhcp(packet: &Packet) -> bool {
    let ports = if packet.key.is_ipv6() { [546, 547] } else { [67, 68] };
    packet.key.protocol() == ip::UDP && ports.contains(&packet.key.get(Field::TpDst))
}

/// An IPv4 address in its mapped form is none: hosts do not take it for one, but the tables would.
fn is_unicast(address: IpAddr) -> bool {
    let is_special = address.is_unspecified() || address.is_multicast() || address.is_loopback();
    !is_special && address != IpAddr::from([255; 4]) && address == address.to_canonical()
}

fn after(now: u64, seconds: u32) -> u64 {
    now.saturating_add(u64::from(seconds) * SECOND)
}

/// Only printable ASCII is a name, so none can steer a terminal or pass for another. Nothing is mended, for the same
/// reason.
fn name_from(bytes: &[u8]) -> Result<Arc<str>, Refusal> {
    let is_plain = (1..=MAX_NAME).contains(&bytes.len()) && bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    let text = str::from_utf8(bytes).ok().filter(|_| is_plain).ok_or(Refusal::BadName)?;
    Ok(text.to_ascii_lowercase().into())
}

/// The input is a series of frames, each behind its port and two bytes of length. Port 1 is trusted, with 10.0.0.53.
pub(crate) fn fuzz(mut bytes: &[u8]) {
    let resolvers = vec![IpAddr::from([10, 0, 0, 53]).into()];
    let (identities, settings) =
        (Identities::default(), Settings { resolvers, dhcp_ports: vec![1], ..Settings::default() });
    while let Some(&[port, high, low]) = bytes.split_off(..3)
        && let Some(frame) = bytes.split_off(..usize::from(u16::from_be_bytes([high, low])))
    {
        let (mut frame, meta) =
            (frame.to_vec(), Meta { in_port: port.into(), checksum: Checksum::Valid, ..Meta::default() });
        let frame = Frame::new(&mut frame, 0, meta);
        identities.observe(&Packet::new(&frame, &Headers::of(&frame)), 0, &settings);
    }
    let (list, restored) = (identities.list(0), Identities::default());
    restored.restore(list.clone(), 0, &settings);
    assert_eq!(restored.list(0), list);
}
