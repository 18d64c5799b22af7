//! Where a packet goes once it is routed, or NAT has given it another destination.
//!
//! A translated connection keeps a [`Hop`] for each side: the MAC address that the side's packets come from, which is
//! a router's if that side is far away. A side that has sent nothing yet is looked up in the table of [`Neighbours`],
//! which all workers share and fill from ARP and neighbour discovery. If it is not there either, it is asked for, and
//! the packet waits for the answer. A routed packet goes by the table alone, and its hop only keeps what that said.
//!
//! The table numbers its changes, and a hop notes the last number that it has seen. So a packet takes no lock unless
//! some neighbour is new or has changed, and whichever spoke last of the table and the connection is believed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering};

use weir_wire::Meta;
use weir_wire::build::Mac;
use weir_wire::locks::{read, write};

use crate::{NEVER, SECOND};

/// Half of them are kept for those that were asked for.
pub const MAX_NEIGHBOURS: usize = 1 << 16;
const MAX_WAITING: usize = 256;
/// From one port.
const MAX_WAITING_FOR_ONE: usize = 64;
const PROBES_PER_SECOND: usize = 200;
/// Of the places to wait and of a second's probes, a port may have so many times what is still free.
const PORT_SHARE: usize = 7;
/// How long a packet waits, and the least time between two probes for one neighbour.
pub(crate) const PATIENCE: u64 = SECOND;
/// A neighbour that has been silent for this long is still used, and asked for again.
const FRESH: u64 = 30 * SECOND;
/// One that has been neither heard nor asked for in this time gives way in a full table.
const FORGOTTEN: u64 = 300 * SECOND;

/// An address on one network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neighbour {
    /// The domain above the VLAN.
    pub network: u32,
    pub address: IpAddr,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Hop {
    pub mac: Option<Mac>,
    pub network: u32,
    /// The table's last change that it has taken into account.
    pub seen: u64,
    /// When to see whether the neighbour should be asked for again.
    pub due: u64,
}

/// A frame as it came in.
pub(crate) type Waiter = (Vec<u8>, Meta);

#[derive(Clone, Copy, Default)]
struct Entry {
    mac: Option<Mac>,
    /// The number of the change that gave it this address.
    change: u64,
    heard: u64,
    asked: u64,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Neighbour, Entry>,
    /// Each with the time at which it is given up.
    waiting: Vec<(Neighbour, u64, Waiter)>,
    /// For each probe that was sent in this second, the port whose packet has caused it.
    probes: Vec<u32>,
    second: u64,
    swept: u64,
}

#[derive(Default)]
pub struct Neighbours {
    changes: AtomicU64,
    table: RwLock<Table>,
}

/// What came of asking for a neighbour.
#[derive(Default)]
pub(crate) struct Inquiry {
    pub sends_probe: bool,
    pub waits: bool,
}

impl Hop {
    #[inline(always)]
    pub fn is_current(&self, neighbours: &Neighbours, now: u64) -> bool {
        self.seen == neighbours.changes() && now < self.due
    }
}

impl Neighbours {
    #[inline(always)]
    pub(crate) fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// The MAC address that a hop has now.
    pub(crate) fn current(&self, mut hop: Hop, address: IpAddr, now: u64) -> Option<Mac> {
        if hop.seen != self.changes() {
            self.consult(&mut hop, address, now);
        }
        hop.mac
    }

    /// Takes over where an earlier switch sent these addresses' packets.
    pub fn restore(&self, known: impl IntoIterator<Item = (Neighbour, Mac)>) {
        let mut table = write(&self.table);
        let room = (MAX_NEIGHBOURS / 2).saturating_sub(table.entries.len());
        for (neighbour, mac) in known.into_iter().take(room) {
            table.entries.entry(neighbour).or_insert(Entry { mac: Some(mac), ..Entry::default() });
        }
    }

    /// Takes in what a neighbour says of itself. Returns the frames that waited for it.
    pub(crate) fn hear(&self, neighbour: Neighbour, mac: Mac, now: u64) -> Vec<Waiter> {
        let mut table = write(&self.table);
        let Some(entry) = table.entry(neighbour, MAX_NEIGHBOURS / 2, now) else { return Vec::new() };
        entry.heard = now;
        if entry.mac.replace(mac) == Some(mac) {
            return Vec::new();
        }
        entry.change = self.changes.fetch_add(1, Ordering::AcqRel) + 1;
        table.waiting.extract_if(.., |(awaited, ..)| *awaited == neighbour).map(|(.., waiter)| waiter).collect()
    }

    /// Brings a hop up to date. True if the neighbour is worth asking for.
    pub(crate) fn consult(&self, hop: &mut Hop, address: IpAddr, now: u64) -> bool {
        let table = read(&self.table);
        let entry = table.entries.get(&Neighbour { network: hop.network, address }).copied().unwrap_or_default();
        if entry.mac.is_some() && (hop.mac.is_none() || entry.change > hop.seen) {
            hop.mac = entry.mac;
        }
        hop.seen = self.changes();
        // One that the table does not have at this address is behind a router, and would not answer.
        hop.mac == entry.mac && (entry.mac.is_none() || now >= entry.heard + FRESH)
    }

    /// Notes that a neighbour is wanted by a packet from `port`, and keeps a frame for it if there is room.
    pub(crate) fn ask(
        &self,
        neighbour: Neighbour,
        port: u32,
        now: u64,
        waiter: impl FnOnce() -> Option<Waiter>,
    ) -> Inquiry {
        let mut table = write(&self.table);
        if std::mem::replace(&mut table.second, now / SECOND) != now / SECOND {
            table.probes.clear();
        }
        let may_probe = has_share(table.probes.iter().copied(), port, PROBES_PER_SECOND);
        // A sweep of absent addresses must fill neither the table nor the places of those who wait.
        if !may_probe && !table.entries.contains_key(&neighbour) {
            return Inquiry::default();
        }
        let Some(entry) = table.entry(neighbour, MAX_NEIGHBOURS, now) else { return Inquiry::default() };
        let (sends_probe, is_unknown) = (now >= entry.asked + PATIENCE && may_probe, entry.mac.is_none());
        if sends_probe {
            entry.asked = now;
            table.probes.push(port);
        }
        let waiting = table.waiting.iter().map(|(awaited, _, (_, meta))| (awaited, meta.in_port));
        let has_room = is_unknown
            && waiting.clone().filter(|&other| other == (&neighbour, port)).count() < MAX_WAITING_FOR_ONE
            && has_share(waiting.map(|(_, port)| port), port, MAX_WAITING);
        let kept =
            has_room.then(waiter).flatten().map(|waiter| table.waiting.push((neighbour, now + PATIENCE, waiter)));
        Inquiry { sends_probe, waits: kept.is_some() }
    }

    /// Gives up the frames that have waited for too long. Returns them, and when the next is due.
    pub(crate) fn give_up(&self, now: u64) -> (Vec<Waiter>, u64) {
        let waiting = &mut write(&self.table).waiting;
        let lost = waiting.extract_if(.., |(_, until, _)| *until <= now).map(|(.., waiter)| waiter).collect();
        (lost, waiting.iter().map(|(_, until, _)| *until).min().unwrap_or(NEVER))
    }
}

/// Whether a port may have one more of `limit` things. `taken` has the port of each that is in use.
fn has_share(taken: impl ExactSizeIterator<Item = u32>, port: u32, limit: usize) -> bool {
    let free = limit.saturating_sub(taken.len());
    taken.filter(|&other| other == port).count() < PORT_SHARE * free
}

impl Table {
    /// None if it is new, and the table has `limit` others.
    fn entry(&mut self, neighbour: Neighbour, limit: usize, now: u64) -> Option<&mut Entry> {
        let is_new = !self.entries.contains_key(&neighbour);
        if is_new && now >= self.swept + FRESH {
            self.swept = now;
            let is_full = self.entries.len() >= limit;
            self.entries.retain(|_, entry| match entry.mac {
                Some(_) => !is_full || now < entry.heard.max(entry.asked) + FORGOTTEN,
                None => now < entry.asked + PATIENCE,
            });
        }
        (!is_new || self.entries.len() < limit).then(|| self.entries.entry(neighbour).or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a probe is sent, and whether the packet waits.
    fn ask(neighbours: &Neighbours, in_port: u32, host: u8) -> (bool, bool) {
        let (neighbour, meta) =
            (Neighbour { network: 0, address: [10, 0, 0, host].into() }, Meta { in_port, ..Meta::default() });
        let inquiry = neighbours.ask(neighbour, in_port, SECOND, || Some((Vec::new(), meta)));
        (inquiry.sends_probe, inquiry.waits)
    }

    #[test]
    fn a_sweep_leaves_probes_for_other_ports() {
        let neighbours = Neighbours::default();
        assert_eq!((0..255).filter(|&host| ask(&neighbours, 1, host).0).count(), 175);
        assert_eq!(ask(&neighbours, 2, 255), (true, true));
    }

    #[test]
    fn a_flood_leaves_places_for_other_ports() {
        let neighbours = Neighbours::default();
        let flood = |host| (0..100).filter(|_| ask(&neighbours, 1, host).1).count();
        assert_eq!([1, 2, 3, 4, 5].map(flood), [64, 64, 64, 32, 0]);
        assert_eq!([1, 6].map(|host| ask(&neighbours, 2, host)), [(false, true), (true, true)]);
        assert_eq!((3..100).filter(|&port| ask(&neighbours, port, 1).1).count(), MAX_WAITING - 226);
    }
}
