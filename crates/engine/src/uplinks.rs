//! The links of a gateway: which are usable, how `choose_link()` picks one, and ending what was tied to one.
//!
//! The choice follows from the connection and the usable links alone. So nothing remembers it but shortcuts and routes,
//! which are made again when those links change, and a restart chooses as before.

use std::net::SocketAddr;
use std::sync::Arc;

use weir_wire::build::{Draft, Mac};
use weir_wire::numbers::{ip, tcp};
use weir_wire::{Meta, Slice, Tuple, mac};

use crate::balance::rendezvous::{absorb, endpoint, waiting_time};
use crate::run::reject::addressed;
use crate::tier::Envelope;
use crate::{Connection, Destination, Outbox, Side, Worker};

/// The links that one `choose_link()` may list.
pub const MAX_CANDIDATES: usize = 32;

/// A link that is usable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uplink {
    pub port: u32,
    /// For IPv4 and IPv6. It does not take a version that has none.
    pub next_hops: [Option<Mac>; 2],
}

/// The action `choose_link()`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LinkChoice {
    /// By a hash of the connection, and not the first.
    pub is_hashed: bool,
    pub candidates: Box<[Candidate]>,
    /// Only the candidates whose bit is set here count.
    pub among: Option<Slice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Candidate {
    pub port: u32,
    pub bit: u8,
    /// From 1.
    pub weight: u16,
}

/// What `choose_link()` has found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Chosen {
    /// 0 if no link is usable.
    pub port: u32,
    pub next_hop: Option<Mac>,
}

impl Chosen {
    /// As a way holds it.
    pub fn to_value(self) -> u128 {
        let next_hop = self.next_hop.map_or(0, |address| 1 << 48 | mac::bits(address));
        u128::from(next_hop) << 32 | u128::from(self.port)
    }

    pub fn next_hop_in(value: u128) -> Option<u128> {
        (value >> 32 != 0).then_some((value >> 32) & ((1 << 48) - 1))
    }
}

impl Candidate {
    /// The link with the least gets the connection. Both directions draw alike.
    pub(crate) fn draw(&self, tuple: &Tuple) -> f64 {
        let end = |address, port| endpoint(tuple.protocol.into(), address, port);
        let connection = end(tuple.src, tuple.src_port).wrapping_add(end(tuple.dst, tuple.dst_port));
        waiting_time(absorb(absorb(0, connection), self.port.into()), self.weight.into())
    }
}

/// How the packets of a side that is behind NAT arrive.
pub(crate) struct Doorstep {
    /// Their MAC addresses and tags.
    pub link: Box<[u8]>,
    pub meta: Meta,
}

impl Doorstep {
    pub fn of(&Envelope { port, src, dst, tag, .. }: &Envelope) -> Self {
        let tags = tag.to_be_bytes().into_iter().filter(|_| tag != 0);
        Self { link: dst.into_iter().chain(src).chain(tags).collect(), meta: Meta { in_port: port, ..Meta::default() } }
    }
}

impl Worker {
    /// Until the first call, every port that has a link is usable, and has no next hop. Routes must be made again afterwards.
    pub fn set_uplinks(&mut self, usable: Arc<[Uplink]>) {
        if self.state.uplinks.as_ref() != Some(&usable) {
            self.state.uplinks = Some(usable);
            self.shortcuts.reset(&mut self.state.connections);
        }
    }

    /// Ends the connections whose `ct_label` is `wanted` and not zero, in up to `limit` places of the table from `start`
    /// on. Gives how many, and where to go on if there are more.
    ///
    /// A TCP end that is behind NAT gets a reset, since one that only receives would never find out. The resets replace
    /// the outbox's parcels.
    pub fn end_connections(
        &mut self,
        (start, limit): (usize, usize),
        wanted: impl Fn(u128) -> bool,
        outbox: &mut Outbox,
    ) -> (usize, Option<usize>) {
        outbox.clear_parcels();
        let (now, connections) = (self.state.now, &mut self.state.connections);
        let (page, next) = connections.page_of_labelled(start, limit);
        let slots: Vec<u32> = page.filter(|&(_, label)| wanted(label)).map(|(slot, _)| slot).collect();
        for &slot in &slots {
            connections.catch_up(slot);
            let connection = connections.get(slot);
            for (port, frame, meta) in Side::BOTH.into_iter().filter_map(|side| reset(connection, side)) {
                outbox.send_copy(Destination::Port(port), &frame, Meta { time: now, ..meta });
            }
            connections.end(slot);
        }
        outbox.events.append(&mut connections.events);
        (slots.len(), next)
    }
}

/// The reset that a side would accept, and the port to which it goes.
fn reset(connection: &Connection, side: Side) -> Option<(u32, Vec<u8>, Meta)> {
    let (tuple, Doorstep { link, meta }) = (connection.tuple(side), connection.doorstep(side)?);
    (tuple.protocol == ip::TCP && !connection.phase().is_over()).then_some(())?;
    let (own, far) = (SocketAddr::new(tuple.src_ip(), tuple.src_port), SocketAddr::new(tuple.dst_ip(), tuple.dst_port));
    // One whose SYN has had no answer goes by the acknowledgement, and any other by the sequence number.
    let (seq, ack) = (connection.next_seq(side.other()).unwrap_or(0), connection.next_seq(side)?);
    let frame = addressed(Draft::tcp(far, own).flags(tcp::RST | tcp::ACK).seq(seq).ack(ack), &tuple, link)?;
    Some((meta.in_port, frame, meta.of_answer()))
}
