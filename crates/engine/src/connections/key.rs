//! The tuple under which a packet is tracked.
//!
//! For TCP, UDP and SCTP that is the packet's own. An ICMP query has its identifier for a source port and its type for
//! a destination port, and its answer has them swapped, so both reverse like any other tuple. An ICMP error has the
//! tuple of a reply to the packet that it quotes.

use weir_wire::numbers::icmp;
use weir_wire::{Packet, Tuple};

use crate::Reason;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    Query,
    Answer,
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key {
    pub tuple: Tuple,
    pub role: Role,
}

impl Key {
    #[inline(always)]
    pub fn of(packet: &Packet) -> Result<Self, Reason> {
        if let Some(flaw) = packet.layout.flaw {
            return Err(flaw.into());
        }
        let tuple = packet.tuple().ok_or(Reason::Untrackable)?;
        if tuple.is_icmp() { Self::of_icmp(packet, tuple) } else { Ok(Self { tuple, role: Role::Plain }) }
    }

    fn of_icmp(packet: &Packet, tuple: Tuple) -> Result<Self, Reason> {
        if !icmp::is_error(tuple.v6, tuple.src_port as u8) {
            return Self::of_query(tuple, packet.icmp_id()).ok_or(Reason::Untrackable);
        }
        // An error goes to whoever sent the quoted packet. Any other would ride on a connection that is not its own.
        let quote = packet.quote().filter(|quote| quote.tuple.src == tuple.dst).ok_or(Reason::Unrelated)?;
        let quoted = match quote.tuple {
            quoted if quoted.is_icmp() => Self::of_query(quoted, quote.icmp_id).ok_or(Reason::Unrelated)?.tuple,
            quoted => quoted,
        };
        Ok(Self { tuple: quoted.reversed(), role: Role::Error })
    }

    fn of_query(tuple: Tuple, id: u16) -> Option<Self> {
        let kind = tuple.src_port as u8;
        let &(query, _) = icmp::queries(tuple.v6).iter().find(|&&(query, answer)| kind == query || kind == answer)?;
        Some(if kind == query {
            Self { tuple: Tuple { src_port: id, dst_port: query.into(), ..tuple }, role: Role::Query }
        } else {
            Self { tuple: Tuple { src_port: query.into(), dst_port: id, ..tuple }, role: Role::Answer }
        })
    }
}

/// The tuple of a connection's initiator as packets have it: for ICMP, with the type and code for ports.
#[inline(always)]
pub fn as_in_packets(tuple: Tuple) -> Tuple {
    if tuple.is_icmp() { Tuple { src_port: tuple.dst_port, dst_port: 0, ..tuple } } else { tuple }
}
