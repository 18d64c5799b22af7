//! The structures of bpf/tables.h, and how a route becomes one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use weir_engine::tier::{Envelope, Route};
use weir_engine::{Record, Terms};
use weir_wire::build::Mac;
use weir_wire::checksum::{self, Sum};
use weir_wire::{Address, Tuple};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Exit;
use crate::ports::MAX_PORTS;

/// Of the maps' layout, the records in them included.
pub const VERSION: u32 = Record::VERSION << 16 | LAYOUT;
const LAYOUT: u32 = 2;
pub const MAX_EXITS: usize = 32;
/// Leaves 384 bytes for a connection's label and facts.
const RECORD_BYTES: usize = 560;

/// Whether maps of this version are laid out as ours, with records that we can read.
pub fn is_adoptable(version: u32) -> bool {
    version & 0xffff == LAYOUT && version <= VERSION
}

pub mod gate {
    pub const CLOSED: u32 = 0;
    pub const ARMED: u32 = 1;
    pub const OPEN: u32 = 2;
    pub const SHEDDING: u32 = 3;
}

pub mod state {
    pub const VACANT: u32 = 0;
    pub const ACTIVE: u32 = 1;
    pub const RECALLED: u32 = 2;
}

mod edit {
    pub const MACS: u8 = 1;
    pub const ADDRESSES: u8 = 2;
    pub const PORTS: u8 = 4;
    pub const CLASS_OR_TTL: u8 = 8;
}

mod way {
    pub const QDISC: u8 = 0;
    pub const PEER: u8 = 1;
    pub const XDP: u8 = 2;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Ends {
    addresses: [[u8; 16]; 2],
    ports: [[u8; 2]; 2],
}

impl Ends {
    fn of(tuple: &Tuple) -> Self {
        let octets = |address: Address| if tuple.v6 { address.bits() } else { address.bits() << 96 }.to_be_bytes();
        Self {
            addresses: [tuple.src, tuple.dst].map(octets),
            ports: [tuple.src_port, tuple.dst_port].map(u16::to_be_bytes),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Key {
    pub ifindex: u32,
    pub tag: u32,
    ends: Ends,
    protocol: u8,
    v6: u8,
    unused: u16,
}

/// `struct route`. Each pair of MAC addresses has the destination first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Treatment {
    pub macs: [Mac; 2],
    pub new_macs: [Mac; 2],
    pub new_tag: u32,
    pub exit: u32,
    mtu: u32,
    class: u32,
    class_matched: u32,
    new_class: u32,
    class_written: u32,
    address_change: u32,
    port_change: u32,
    new_ends: Ends,
    flags_matched: u16,
    ttl: u8,
    ttl_matched: u8,
    new_ttl: u8,
    ttl_written: u8,
    hops: u8,
    edits: u8,
    way: u8,
    scale: u8,
    is_from_xdp: u8,
    unused: u8,
}

/// One side of a connection, as the kernel knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub key: Key,
    pub treatment: Treatment,
}

impl Entry {
    pub fn new(route: &Route, scale: u8, [from, to]: [&Exit; 2]) -> Self {
        let Route { arrives, leaves, matched, written, hops, tuple, .. } = *route;
        let (ends, new_ends) = (Ends::of(&tuple), Ends::of(&route.new_tuple));
        let (macs, new_macs) = ([arrives.dst, arrives.src], [leaves.dst, leaves.src]);
        let edits = [
            (edit::MACS, macs != new_macs),
            (edit::ADDRESSES, ends.addresses != new_ends.addresses),
            (edit::PORTS, ends.ports != new_ends.ports),
            (edit::CLASS_OR_TTL, written != Default::default() || hops > 0),
        ];
        let treatment = Treatment {
            macs,
            new_macs,
            new_tag: leaves.tag,
            exit: to.ifindex,
            mtu: route.mtu.map_or(to.mtu, |mtu| to.mtu.min(mtu.into())),
            class: arrives.class,
            class_matched: matched.class,
            new_class: leaves.class,
            class_written: written.class,
            address_change: change(ends.addresses.as_bytes(), new_ends.addresses.as_bytes()),
            port_change: change(ends.ports.as_bytes(), new_ends.ports.as_bytes()),
            new_ends,
            flags_matched: route.matched_flags,
            ttl: arrives.ttl,
            ttl_matched: matched.ttl,
            new_ttl: leaves.ttl,
            ttl_written: written.ttl,
            hops,
            edits: edits.into_iter().map(|(bit, applies)| bit * u8::from(applies)).sum(),
            way: match to.peer {
                Some(peer) if peer == leaves.dst => way::PEER,
                _ if from.is_native_xdp && to.is_native_xdp && !to.is_shaped => way::XDP,
                _ => way::QDISC,
            },
            scale,
            is_from_xdp: from.is_xdp.into(),
            unused: 0,
        };
        let (ifindex, tag, protocol, v6) = (from.ifindex, arrives.tag, tuple.protocol, tuple.v6.into());
        Self { key: Key { ifindex, tag, ends, protocol, v6, unused: 0 }, treatment }
    }

    /// The envelope that it was made from. `port` is the number that its interface now has.
    pub fn envelope(&self, port: u32) -> Envelope {
        let Treatment { macs: [dst, src], class, ttl, .. } = self.treatment;
        Envelope { port, src, dst, tag: self.key.tag, class, ttl }
    }
}

/// What a sum gains, as a word in network order.
fn change(old: &[u8], new: &[u8]) -> u32 {
    if old == new { 0 } else { checksum::replace(0, Sum::of(old).fold(), Sum::of(new).fold()).to_be().into() }
}

/// Plain data in memory that the kernel may read at any time.
#[repr(transparent)]
pub struct Words<const N: usize>([AtomicU32; N]);

impl<const N: usize> Words<N> {
    pub fn get<T: FromBytes + IntoBytes>(&self) -> T {
        let (words, mut value) = (self.0.each_ref().map(|word| word.load(Relaxed)), T::new_zeroed());
        value.as_mut_bytes().copy_from_slice(&words.as_bytes()[..size_of::<T>()]);
        value
    }

    pub fn set<T: IntoBytes + Immutable + ?Sized>(&self, value: &T) {
        let mut words = [0u32; N];
        words.as_mut_bytes()[..size_of_val(value)].copy_from_slice(value.as_bytes());
        self.0.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    }
}

#[repr(C)]
pub struct Counters {
    pub packets: AtomicU64,
    pub bytes: AtomicU64,
}

#[repr(C)]
pub struct SlotSide {
    pub counters: Counters,
    pub gate: AtomicU32,
    pub shed: AtomicU32,
    /// The end, the limit and the largest offer.
    pub window: [AtomicU32; 3],
    pub treatment: Words<{ size_of::<Treatment>() / 4 }>,
}

#[repr(C, align(64))]
pub struct Slot {
    pub state: AtomicU32,
    checks_acknowledgements: AtomicU32,
    timeout: AtomicU64,
    pub last_seen: AtomicU64,
    pub recalled_at: AtomicU64,
    pub sides: [SlotSide; 2],
    /// What the engine has forwarded. The kernel reads nothing from here on.
    pub engine_share: [Counters; 2],
    /// A side that the kernel does not forward has zeros.
    pub keys: [Words<{ size_of::<Key>() / 4 }>; 2],
    record: Words<{ RECORD_BYTES / 4 }>,
}

impl Slot {
    pub fn set_record(&self, record: &Record) {
        let mut bytes = Vec::with_capacity(RECORD_BYTES);
        record.write(&mut bytes, RECORD_BYTES);
        self.record.set(&bytes[..]);
    }

    /// None if a daemon was killed while it wrote the record.
    pub fn record(&self) -> Option<Record> {
        Record::read(&self.record.get::<[u8; RECORD_BYTES]>()).map(|(record, _)| record)
    }

    pub fn set_terms(&self, terms: &Terms) {
        self.checks_acknowledgements.store(terms.checks_acknowledgements.into(), Relaxed);
        self.timeout.store(terms.timeout, Relaxed);
    }

    pub fn entries(&self) -> [Option<Entry>; 2] {
        let entry = |at: usize| Entry { key: self.keys[at].get(), treatment: self.sides[at].treatment.get() };
        [0, 1].map(|at| Some(entry(at)).filter(|entry| entry.key.ifindex != 0))
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Config {
    pub version: u32,
    pub fails_open: u32,
    pub port_count: u32,
    pub ports: [u32; MAX_PORTS],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pair {
    pub ifindex: u32,
    pub vlan: u32,
    pub macs: [Mac; 2],
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Exits {
    pub count: u32,
    /// An interface and a VLAN each.
    pub all: [[u32; 2]; MAX_EXITS],
}

/// A daemon that adopted maps of another layout would forward by what it misreads.
#[test]
fn the_maps_change_only_with_their_version() {
    let pieces = include_str!("../../bpf/tables.h").split("/*");
    let code = pieces.flat_map(|piece| piece.split_once("*/").map_or(piece, |(_, code)| code).split_whitespace());
    let checksum = crc32c::crc32c(String::from_iter(code).as_bytes());
    assert_eq!((LAYOUT, checksum), (2, 0xae54_6e12), "if tables.h lays the maps out anew, raise LAYOUT");
    assert!(is_adoptable(1 << 16 | 2) && !is_adoptable(VERSION + 1) && !is_adoptable(VERSION + (1 << 16)));
}
