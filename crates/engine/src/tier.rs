//! Lending connections to a faster tier, such as the kernel.
//!
//! The engine stays the owner. Once a [`Tier`] is set, it reports a [`Sighting`] for each packet of a connection that
//! has settled. Its driver may then ask for each side's [`Route`], which is what the rules do to that side as plain data,
//! put the routes into a *place* in the tier, and tell the engine to [hold](crate::Worker::hold) the connection there.
//!
//! From then on both may see its packets. The engine reads the tier's [`Progress`] before it judges one, and writes its
//! own back before anything is sent. If a packet changes what rules can see of the connection, or the connection ends,
//! the engine recalls it at once. Whatever else can make a route wrong (a reload, an edit, a moved station, an alarm, a new
//! name, the time) is for the driver to find, by asking for the route again and by [crediting](crate::Worker::credit) what the
//! tier has counted.

use weir_wire::build::Mac;
use weir_wire::{Field, Frame, Headers, Tuple};

use crate::journal::Trail;
use crate::learning::Stations;
use crate::shortcuts::Op;
use crate::{SECOND, Side, Traffic, Window};

/// How often a driver credits what its tier has counted.
pub const CREDIT_INTERVAL: u64 = SECOND / 20;

pub trait Tier: Send {
    fn progress(&self, place: u32) -> Progress;

    /// Merges in what the engine has seen. Its traffic is all that the tier has not counted.
    fn share(&self, place: u32, progress: &Progress);

    /// From now on the tier must leave the connection's packets to the engine.
    fn recall(&self, place: u32);

    /// It forwards every segment and follows no window, as another switch does. So it may hide a connection's end, and
    /// may have let through a packet that the engine is yet to [refuse](News::Refused).
    fn is_blind(&self) -> bool {
        false
    }
}

/// How far a connection has come, by [`Side`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub traffic: [Traffic; 2],
    pub windows: [Window; 2],
    pub last_seen: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum News {
    /// A packet of a settled connection was forwarded.
    Sighted(Sighting),
    /// A packet of the connection in this place came to the engine.
    Visited(u32),
    /// The connection in this place has changed or ended.
    Recalled(u32),
    /// A rule or a detector has dropped a packet for what its connection is or does. Only for a blind tier.
    Refused { envelope: Envelope, tuple: Tuple, is_reply: bool },
}

/// Names a connection within its worker. It is used again once that connection has ended.
pub type ConnectionId = u32;

#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub connection: ConnectionId,
    pub side: Side,
    pub envelope: Envelope,
    pub weight: Traffic,
    /// Where it is held.
    pub place: Option<u32>,
    /// Both directions, this packet included.
    pub total: Traffic,
    pub started: u64,
    /// The initiator's.
    pub tuple: Tuple,
    pub first_packet: u16,
}

/// What a packet has, besides its tuple, that rules may look at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub port: u32,
    pub src: Mac,
    pub dst: Mac,
    /// The type and the control word of its one VLAN tag, or 0.
    pub tag: u32,
    /// The traffic class above the flow label, as in an IPv6 header.
    pub class: u32,
    pub ttl: u8,
}

/// The fields of [`Envelope::class`], each with its shift.
pub(crate) const CLASS_FIELDS: [(Field, u32); 3] = [(Field::IpDscp, 22), (Field::IpEcn, 20), (Field::Ipv6Label, 0)];

impl Envelope {
    /// None unless it is a whole IP packet behind at most one tag.
    pub fn of(frame: &Frame, Headers { key, layout }: &Headers) -> Option<Self> {
        let &[d0, d1, d2, d3, d4, d5, s0, s1, s2, s3, s4, s5, t0, t1, t2, t3] = frame.bytes().first_chunk()?;
        let tag = match layout.network {
            _ if !key.is_ip() || layout.flaw.is_some() || frame.meta.reassembled.is_some() => return None,
            _ if frame.meta.tunnel.dst != 0 => return None,
            14 => 0,
            18 => u32::from_be_bytes([t0, t1, t2, t3]),
            _ => return None,
        };
        Some(Self {
            port: frame.meta.in_port,
            src: [s0, s1, s2, s3, s4, s5],
            dst: [d0, d1, d2, d3, d4, d5],
            tag,
            class: CLASS_FIELDS.iter().map(|&(field, shift)| (key.get(field) as u32) << shift).sum(),
            ttl: key.get(Field::IpTtl) as u8,
        })
    }
}

/// Some bits of the fields that differ from packet to packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bits {
    pub class: u32,
    pub ttl: u8,
}

/// What the rules do to one side of a connection. In its tuples, an ICMP echo has its identifier and its type for ports.
pub struct Route {
    pub arrives: Envelope,
    pub tuple: Tuple,
    /// The bits that must be as in `arrives`. The rest of the envelope always must.
    pub matched: Bits,
    /// The TCP flags that rules look at. Among these, only ACK may be set.
    pub matched_flags: u16,
    pub leaves: Envelope,
    pub new_tuple: Tuple,
    /// The bits that become as in `leaves`.
    pub written: Bits,
    /// The TTL must be above this, and is lowered by it.
    pub hops: u8,
    /// A longer IP packet is for the engine.
    pub mtu: Option<u16>,
    pub queue: Option<u32>,
    /// The worker that a hash of the tuple names, which need not be the owner.
    pub steered_to: usize,
    pub(crate) epoch: u64,
    pub(crate) trail: Trail,
    pub(crate) ops: Box<[Op]>,
    /// A packet of that side, if security actions must be shown one.
    pub(crate) sample: Option<Vec<u8>>,
    /// If it goes by the MAC table: the sender and the receiver, and the port at which that was taken to be.
    pub(crate) learned: Option<(Stations, u32)>,
    /// What `next_hop()` has found.
    pub(crate) hop: Option<Mac>,
    /// It passes `sec_quarantine()`.
    pub(crate) is_screened: bool,
    /// That of the connection's facts, if the rules ask for names, which may change at any time.
    pub(crate) revision: Option<u32>,
}

impl Route {
    pub fn fits(&self, envelope: &Envelope) -> bool {
        let masked = |one: &Envelope| Envelope {
            class: one.class & self.matched.class,
            ttl: one.ttl & self.matched.ttl,
            ..*one
        };
        masked(envelope) == masked(&self.arrives)
    }

    /// How the other side's packets most likely arrive.
    pub fn answer(&self) -> Envelope {
        Envelope { src: self.leaves.dst, dst: self.leaves.src, class: 0, ttl: 64, ..self.leaves }
    }

    /// Whether more than a reload can make it wrong.
    pub fn is_volatile(&self) -> bool {
        self.sample.is_some()
            || self.learned.is_some()
            || self.is_screened
            || self.hop.is_some()
            || self.revision.is_some()
    }
}
