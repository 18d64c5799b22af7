//! Holds fragments until their datagram is whole.
//!
//! Only fragments whose rules need more than an IP header come here. The datagram then meets the tables once, and
//! leaves in new fragments, so that a host cannot put together anything other than what was judged. Fragments may
//! repeat and overlap while they agree. If they do not, the whole datagram is dropped, and remembered until its
//! timeout so that what comes later is dropped too.
//!
//! A source has a share of the memory. Forged sources escape that, so when all of it is taken, the port that holds the
//! most loses its oldest datagram.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::num::NonZeroU16;

use foldhash::HashMap;
use weir_wire::fragment::{Fragment, Head};
use weir_wire::{Checksum, Detour, Meta, Packet, Reassembled, Tunnel, Tuple};

use crate::{Holder, NEVER, Reason, SECOND};

const TIMEOUT: u64 = 30 * SECOND;
const MAX_PIECES: usize = 256;
const MAX_BYTES: usize = 16 << 20;
const MAX_BYTES_PER_SOURCE: usize = MAX_BYTES / 4;
/// What the bookkeeping for a datagram or a piece is taken to cost.
const OVERHEAD: usize = 256;

/// The port, tunnel and VLAN are part of it, so that no host can add to a datagram from elsewhere.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    tuple: Tuple,
    id: u32,
    in_port: u32,
    tunnel: Tunnel,
    vlan: u16,
    /// A datagram counts as having passed a chain only if all of it has.
    passed: Detour,
}

/// A datagram's deadline, and its place in the order of arrival.
type Ticket = (u64, u64);

#[derive(Default)]
struct Datagram {
    ticket: Ticket,
    pieces: Vec<(usize, Vec<u8>)>,
    head: Option<Head>,
    length: Option<usize>,
    wire_bytes: usize,
    cost: usize,
    condemned: Option<Reason>,
}

/// Fragments, or a frame that has waited for its next hop, that are dropped.
pub struct Loss {
    pub reason: Reason,
    pub fragments: u64,
    /// That of fragments has no ports.
    pub tuple: Tuple,
    pub in_port: u32,
}

#[derive(Default)]
pub struct Fragments {
    losses: Vec<Loss>,
    datagrams: HashMap<Name, Datagram>,
    by_age: BTreeMap<Ticket, Name>,
    by_port: BTreeSet<(u32, Ticket)>,
    cost_by_source: HashMap<Holder, usize>,
    cost_by_port: HashMap<u32, usize>,
    cost: usize,
    arrivals: u64,
    held: u64,
}

impl Fragments {
    pub fn held(&self) -> u64 {
        self.held
    }

    pub fn deadline(&self) -> u64 {
        self.by_age.first_key_value().map_or(NEVER, |(&(deadline, _), _)| deadline)
    }

    /// Takes a fragment, and returns the frame of its datagram if that is now whole.
    pub fn add(&mut self, packet: &Packet, now: u64) -> Option<(Vec<u8>, Meta)> {
        let (fragment, tuple) = (Fragment::of(packet)?, packet.tuple()?);
        let loss = |reason, fragments| Loss { reason, fragments, tuple, in_port: packet.meta.in_port };
        let cost =
            fragment.data.len() + 2 * OVERHEAD + if fragment.offset == 0 { packet.layout.transport.into() } else { 0 };
        let source = Holder::new(packet.meta.in_port, tuple.src);
        if let Some(reason) = self.refusal(packet, source, cost) {
            self.losses.push(loss(reason, 1));
            return None;
        }
        while self.cost + cost > MAX_BYTES && self.give_up(self.oldest_of_greediest(), Reason::FragmentLimit) {}

        // IPv6 takes the protocol from the first fragment alone.
        let tuple = Tuple { protocol: if tuple.v6 { 0 } else { tuple.protocol }, ..tuple };
        let vlan = packet.key.vlan();
        let Meta { in_port, tunnel, passed, .. } = *packet.meta;
        let name = Name { tuple, id: fragment.id, in_port, tunnel, vlan, passed };
        let datagram = self.datagrams.entry(name).or_insert_with(|| {
            self.arrivals += 1;
            let ticket = (now + TIMEOUT, self.arrivals);
            self.by_age.insert(ticket, name);
            self.by_port.insert((in_port, ticket));
            Datagram { ticket, ..Datagram::default() }
        });
        if let Some(reason) = datagram.condemned {
            self.losses.push(loss(reason, 1));
            return None;
        }
        datagram.cost += cost;
        self.cost += cost;
        *self.cost_by_source.entry(source).or_default() += cost;
        *self.cost_by_port.entry(in_port).or_default() += cost;
        if let Err(reason) = datagram.add(packet, &fragment) {
            let pieces = std::mem::take(&mut datagram.pieces).len() as u64;
            datagram.condemned = Some(reason);
            self.held -= pieces;
            self.losses.push(loss(reason, pieces + 1));
            return None;
        }
        self.held += 1;
        if !datagram.is_whole() {
            return None;
        }
        let datagram = self.remove(&name)?;
        let whole = datagram.join(packet.meta, fragment.id);
        if whole.is_none() {
            self.losses.push(loss(Reason::FragmentInvalid, datagram.pieces.len() as u64));
        }
        whole
    }

    pub fn expire(&mut self, now: u64) -> impl Iterator<Item = Loss> {
        while self.deadline() <= now && self.give_up(self.by_age.keys().next().copied(), Reason::FragmentTimeout) {}
        self.take_losses()
    }

    pub fn take_losses(&mut self) -> impl Iterator<Item = Loss> {
        self.losses.drain(..)
    }

    fn refusal(&self, packet: &Packet, source: Holder, cost: usize) -> Option<Reason> {
        if packet.is_cut_short() {
            Some(if packet.meta.missing > 0 { Reason::Truncated } else { Reason::MalformedLength })
        } else if !packet.header_checksum_ok() {
            Some(Reason::BadChecksum)
        } else {
            let used = self.cost_by_source.get(&source).copied().unwrap_or(0);
            (used + cost > MAX_BYTES_PER_SOURCE).then_some(Reason::FragmentLimit)
        }
    }

    fn oldest_of_greediest(&self) -> Option<Ticket> {
        let (&port, _) = self.cost_by_port.iter().max_by_key(|&(port, cost)| (cost, port))?;
        self.by_port.range((port, (0, 0))..).next().map(|&(_, ticket)| ticket)
    }

    fn give_up(&mut self, ticket: Option<Ticket>, reason: Reason) -> bool {
        let Some(&name @ Name { tuple, in_port, .. }) = ticket.and_then(|ticket| self.by_age.get(&ticket)) else {
            return false;
        };
        let fragments = self.remove(&name).map(|datagram| datagram.pieces.len() as u64);
        fragments.inspect(|&fragments| self.losses.push(Loss { reason, fragments, tuple, in_port })).is_some()
    }

    fn remove(&mut self, name: &Name) -> Option<Datagram> {
        let datagram = self.datagrams.remove(name)?;
        self.by_age.remove(&datagram.ticket);
        self.held -= datagram.pieces.len() as u64;
        self.cost -= datagram.cost;
        self.by_port.remove(&(name.in_port, datagram.ticket));
        refund(&mut self.cost_by_source, Holder::new(name.in_port, name.tuple.src), datagram.cost);
        refund(&mut self.cost_by_port, name.in_port, datagram.cost);
        Some(datagram)
    }
}

fn refund<K: Eq + Hash>(costs: &mut HashMap<K, usize>, key: K, cost: usize) {
    let left = costs.remove(&key).unwrap_or(0) - cost;
    if left > 0 {
        costs.insert(key, left);
    }
}

impl Datagram {
    fn add(&mut self, packet: &Packet, fragment: &Fragment) -> Result<(), Reason> {
        let &Fragment { offset, data, more, .. } = fragment;
        let end = offset + data.len();
        if end > usize::from(u16::MAX) || more && (data.is_empty() || data.len() % 8 != 0) {
            return Err(Reason::FragmentInvalid);
        }
        if self.pieces.len() == MAX_PIECES {
            return Err(Reason::FragmentLimit);
        }
        let length = if more { self.length } else { Some(end) };
        let beyond = |end: usize| length.is_some_and(|length| end > length);
        let contradicts = |(start, held): &(usize, Vec<u8>)| {
            let shared = offset.max(*start)..end.min(start + held.len());
            beyond(start + held.len())
                || !shared.is_empty()
                    && held[shared.start - start..][..shared.len()] != data[shared.start - offset..][..shared.len()]
        };
        if beyond(end) || self.length.is_some() && self.length != length || self.pieces.iter().any(contradicts) {
            return Err(Reason::FragmentOverlap);
        }
        if offset == 0 && self.head.is_none() {
            self.head = Head::of(packet);
        }
        self.length = length;
        self.wire_bytes += packet.bytes.len();
        let at = self.pieces.partition_point(|&(start, _)| start <= offset);
        self.pieces.insert(at, (offset, data.to_vec()));
        Ok(())
    }

    fn is_whole(&self) -> bool {
        let reach = |so_far: usize, (start, data): &(usize, Vec<u8>)| {
            (*start <= so_far).then(|| so_far.max(start + data.len()))
        };
        self.length.is_some() && self.pieces.iter().try_fold(0, reach) == self.length
    }

    fn join(&self, last: &Meta, id: u32) -> Option<(Vec<u8>, Meta)> {
        let mut data = vec![0; self.length?];
        for (start, piece) in &self.pieces {
            data.get_mut(*start..start + piece.len())?.copy_from_slice(piece);
        }
        let reassembled = Reassembled {
            fragments: NonZeroU16::new(self.pieces.len() as u16)?,
            fragment_size: self.pieces.iter().map(|(_, piece)| piece.len()).max()? as u16,
            bytes: self.wire_bytes as u32,
            id,
        };
        // No NIC checks or finishes the sum of a fragmented datagram.
        let meta = Meta { checksum: Checksum::Unverified, segment_size: 0, reassembled: Some(reassembled), ..*last };
        Some((self.head.as_ref()?.join(&data)?, meta))
    }
}
