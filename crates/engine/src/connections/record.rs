//! A connection as bytes that outlive the process.
//!
//! Users keep these in state files, so neither the layout nor the meaning of a flag may change without a new
//! [`Record::VERSION`] and a way to read the old. Format 2 only adds `ct_label`, under a flag that format 1 never sets.

use std::collections::HashMap;

use weir_facts::Facts;
use weir_wire::build::Mac;
use weir_wire::{Address, Tuple};
use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::dossier::Dossier;
use super::entry::{HAS_FACTS, HAS_LABEL, HELD};
use super::tcp::{Tcp, Window};
use super::{Connection, Connections, Side};
use crate::hash::Keys;
use crate::tier::Progress;
use crate::{Neighbour, Switch, Traffic};

#[derive(Clone)]
pub struct Record {
    core: Core,
    label: u128,
    facts: Option<Box<Facts>>,
    /// It is not among the bytes.
    client: Option<(Neighbour, Mac)>,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Core {
    sides: [SideRecord; 2],
    started: U64,
    last_seen: U64,
    mark: U32,
    restart_seq: U32,
    zone: U16,
    in_port: U16,
    first_packet: U16,
    flags: U16,
    protocol: u8,
    v6: u8,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct SideRecord {
    addresses: [U128; 2],
    ports: [U16; 2],
    packets: U64,
    bytes: U64,
    window: [U32; 3],
    initial_seq: U32,
    tcp_flags: u8,
    scale: u8,
}

const _: () = assert!(size_of::<Core>() == 174);

/// Two months at 100 Gbit/s. It leaves room to count on, and to add up, whatever a damaged record says.
const MAX_COUNT: u64 = 1 << 56;

/// What a tier must know of a connection to follow it.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub timeout: u64,
    /// By how much each side's TCP window field is shifted.
    pub scales: [u8; 2],
    /// It was not picked up in mid-stream.
    pub checks_acknowledgements: bool,
}

impl Record {
    pub const VERSION: u32 = 2;
    pub const MAX_BYTES: usize = 4096;

    pub(super) fn of(connection: &Connection) -> Self {
        let tcp = &connection.tcp;
        let side = |side: Side| {
            let (tuple, traffic, at) = (connection.tuple(side), connection.traffic(side), side as usize);
            let Window { end, limit, largest_offer } = tcp.windows[at];
            SideRecord {
                addresses: [tuple.src, tuple.dst].map(|address| address.bits().into()),
                ports: [tuple.src_port, tuple.dst_port].map(Into::into),
                packets: traffic.packets.into(),
                bytes: traffic.bytes.into(),
                window: [end, limit, largest_offer].map(Into::into),
                initial_seq: tcp.initial_seqs[at].into(),
                tcp_flags: tcp.flags[at],
                scale: tcp.scales[at],
            }
        };
        let first = connection.tuple(Side::First);
        let facts = connection.facts().cloned().map(Box::new);
        let label = connection.ct_label();
        let appendices = (HAS_LABEL * u16::from(label != 0)) | (HAS_FACTS * u16::from(facts.is_some()));
        let core = Core {
            sides: Side::BOTH.map(side),
            started: connection.started.into(),
            last_seen: connection.last_seen.into(),
            mark: connection.mark().into(),
            restart_seq: tcp.restart_seq.into(),
            zone: connection.zone.into(),
            in_port: connection.in_port.into(),
            first_packet: connection.first_packet.into(),
            flags: (connection.lasting_flags() | appendices).into(),
            protocol: first.protocol,
            v6: first.v6.into(),
        };
        let (hop, address) = (connection.hop(connection.initiator()), connection.original().src_ip());
        Self { core, label, facts, client: hop.mac.map(|mac| (Neighbour { network: hop.network, address }, mac)) }
    }

    /// Appends the record, without the facts that would take it past `room` bytes.
    pub fn write(&self, out: &mut Vec<u8>, room: usize) {
        let start = out.len();
        out.extend(self.core.as_bytes());
        if self.label != 0 {
            out.extend(self.label.to_le_bytes());
        }
        if let Some(facts) = &self.facts {
            let bytes = facts.to_bytes(room.min(Self::MAX_BYTES).saturating_sub(out.len() - start + size_of::<U16>()));
            out.extend((bytes.len() as u16).to_le_bytes());
            out.extend(bytes);
        }
    }

    /// The record with which `bytes` begin, and the rest. None if it is cut off or damaged.
    pub fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (core, rest) = Core::read_from_prefix(bytes).ok()?;
        let (label, rest) = match core.flags.get() & HAS_LABEL {
            0 => (0, rest),
            _ => rest.split_first_chunk().map(|(label, rest)| (u128::from_le_bytes(*label), rest))?,
        };
        if core.flags.get() & HAS_FACTS == 0 {
            return Some((Self { core, label, facts: None, client: None }, rest));
        }
        let (length, rest) = U16::read_from_prefix(rest).ok()?;
        let (facts, rest) = rest.split_at_checked(length.get().into())?;
        Some((Self { core, label, facts: Some(Box::new(Facts::from_bytes(facts)?)), client: None }, rest))
    }

    fn tuple(&self, side: Side) -> Tuple {
        let SideRecord { addresses, ports, .. } = self.core.sides[side as usize];
        let ([src, dst], [src_port, dst_port]) =
            (addresses.map(|bits| Address::from_bits(bits.get())), ports.map(U16::get));
        Tuple { src, dst, src_port, dst_port, protocol: self.core.protocol, v6: self.core.v6 != 0 }
    }

    fn connection(&self) -> Connection {
        let (zone, in_port) = (self.core.zone.get(), self.core.in_port.get().into());
        let mut connection = Connection::new(self.tuple(Side::First), zone, in_port, self.core.started.get());
        connection.set_tuple(Side::Second, self.tuple(Side::Second));
        connection.set_mark(self.core.mark.get());
        connection.set_ct_label(self.label);
        connection.restore_flags(self.core.flags.get());
        let Progress { traffic, windows, last_seen } = self.progress();
        (connection.traffic, connection.last_seen, connection.first_packet) =
            (traffic, last_seen, self.core.first_packet.get());
        connection.tcp = Tcp {
            windows,
            flags: self.core.sides.map(|side| side.tcp_flags),
            scales: self.core.sides.map(|side| side.scale),
            restart_seq: self.core.restart_seq.get(),
            initial_seqs: self.core.sides.map(|side| side.initial_seq.get()),
        };
        connection
    }

    pub fn progress(&self) -> Progress {
        let window = |[end, limit, largest_offer]: [u32; 3]| Window { end, limit, largest_offer };
        let traffic = |side: SideRecord| {
            let [packets, bytes] = [side.packets, side.bytes].map(|count| count.get().min(MAX_COUNT));
            Traffic { packets, bytes }
        };
        Progress {
            traffic: self.core.sides.map(traffic),
            windows: self.core.sides.map(|side| window(side.window.map(U32::get))),
            last_seen: self.core.last_seen.get(),
        }
    }

    pub fn set_progress(&mut self, progress: &Progress) {
        self.core.last_seen = progress.last_seen.into();
        for ((side, traffic), window) in self.core.sides.iter_mut().zip(progress.traffic).zip(progress.windows) {
            (side.packets, side.bytes) = (traffic.packets.into(), traffic.bytes.into());
            side.window = [window.end, window.limit, window.largest_offer].map(Into::into);
        }
    }

    /// Where `next_hop()` sends its replies. Only a record that was made from a connection knows.
    pub fn client(&self) -> Option<(Neighbour, Mac)> {
        self.client
    }

    pub fn terms(&self) -> Terms {
        let connection = self.connection();
        let (scales, checks_acknowledgements) = (connection.tcp.shifts(), !connection.tcp.is_picked_up());
        Terms { timeout: connection.timeout(), scales, checks_acknowledgements }
    }

    /// For a connection whose packets may have gone by unseen. Its next segments are taken as they come.
    pub fn forget_windows(&mut self) {
        self.core.sides.iter_mut().for_each(|side| side.tcp_flags = 0);
    }

    /// Whether a tier had it, and so may have taken it further since.
    pub fn was_held(&self) -> bool {
        self.core.flags.get() & HELD != 0
    }

    /// The worker for each. A packet that is translated between zones meets several connections, and one worker must
    /// have them all. So records that share a tuple stay together.
    pub fn owners<'a>(records: impl Iterator<Item = &'a Self> + Clone, switch: &Switch) -> Vec<usize> {
        let (keys, mut earlier) = (Keys::random(), HashMap::<u64, Tuple>::new());
        let origin = |earlier: &HashMap<u64, Tuple>, mut tuple: Tuple| {
            while let Some(&before) = earlier.get(&keys.tuple(&tuple)) {
                tuple = before;
            }
            tuple
        };
        for record in records.clone().filter(|_| switch.settings.workers > 1) {
            let [first, second] = Side::BOTH.map(|side| origin(&earlier, record.tuple(side)));
            if keys.tuple(&first) != keys.tuple(&second) {
                earlier.insert(keys.tuple(&second), first);
            }
        }
        records.map(|record| switch.owners.by_hash(&origin(&earlier, record.tuple(Side::First)))).collect()
    }
}

impl Connections {
    /// Up to `limit` slots from `start` on, and where to go on if there are more.
    pub fn records(&self, start: usize, limit: usize, now: u64) -> (Vec<Record>, Option<usize>) {
        let (page, next) = self.live_page(start, limit, now);
        (page.map(|(_, connection)| Record::of(connection)).collect(), next)
    }

    pub fn record(&self, slot: u32) -> Record {
        Record::of(self.get(slot))
    }

    /// None if it has expired, there is no room, or another connection has one of its tuples.
    pub fn restore(&mut self, record: &Record, now: u64) -> Option<u32> {
        let mut connection = record.connection();
        connection.last_seen = connection.last_seen.min(now);
        let [first, second] = Side::BOTH.map(|side| connection.tuple(side));
        let is_taken = |tuple| self.find(tuple, self.hash(tuple), connection.zone).is_some();
        if connection.has_expired(now) || self.len() >= self.capacity || is_taken(&first) || is_taken(&second) {
            return None;
        }
        if connection.rewritten_tuple().is_some() && self.switch.settings.workers > 1 {
            connection.add_listing(self.switch.owners.list(&second, self.worker)?);
        }
        let initiator = connection.initiator();
        if !connection.phase().is_over() && self.switch.quota.take(connection.holder()) {
            connection.charge(initiator);
        }
        if let Some(facts) = &record.facts {
            connection.set_dossier(Dossier::new(Facts::clone(facts), self.learning.is_some()));
        }
        self.opened += 1;
        let slot = self.insert(connection, self.hash(&first));
        self.schedule(slot);
        self.claim(slot, &first);
        Some(slot)
    }
}
