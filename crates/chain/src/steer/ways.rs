//! Where a connection's packets are going, for those that a function makes.
//!
//! One tuple may have several ways in one direction: it crosses the switch on its way to a router and again behind it,
//! or it is flooded both with and without a tag. Their Ethernet headers tell them apart.

use std::mem;

use weir_wire::build::Mac;
use weir_wire::{Detour, Meta};

use super::connections::Connection;
use super::journeys::{Ending, Exit};
use super::versions::Seen;
use crate::packet::route::Envelope;

const MAX_FORMER: usize = 4;

/// How the latest packet with one direction and link went.
#[derive(Default)]
pub struct Way {
    pub ending: Option<Ending>,
    /// These four are known where it came in.
    pub link: Link,
    pub detour: Detour,
    pub meta: Meta,
    pub exits: Vec<Exit>,
    /// What it had before it went into a function that routes.
    pub envelope: Option<Envelope>,
}

/// One that another has displaced.
pub struct FormerWay {
    side: usize,
    chain: usize,
    way: Way,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Link {
    macs: [Mac; 2],
    vlan: Option<u16>,
}

impl Link {
    pub fn of(frame: &Seen) -> Self {
        let mac = |at| frame.bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default();
        let tag = frame.bytes.get(14..).and_then(<[u8]>::first_chunk).filter(|_| frame.anatomy.is_tagged());
        Self { macs: [mac(0), mac(6)], vlan: tag.map(|&tag| u16::from_be_bytes(tag) & 0xfff) }
    }

    fn reversed(self) -> Self {
        Self { macs: [self.macs[1], self.macs[0]], ..self }
    }
}

impl Connection {
    /// Makes the way with this link the present one, if there is such a way.
    pub fn recall(&mut self, side: usize, link: Link) {
        if let Some(former) = self.former_ways.iter_mut().find(|it| it.side == side && it.way.link == link) {
            mem::swap(&mut former.way, &mut self.ways[side]);
            mem::swap(&mut former.chain, &mut self.chain);
        }
    }

    /// As [`Connection::recall`], but begins an empty way if there is none.
    pub fn turn_to(&mut self, side: usize, link: Link) {
        self.recall(side, link);
        if self.ways[side].link != link && !self.ways[side].detour.is_none() {
            if self.former_ways.len() == MAX_FORMER {
                self.former_ways.remove(0);
            }
            self.former_ways.push(FormerWay { side, chain: self.chain, way: mem::take(&mut self.ways[side]) });
        }
        self.ways[side].link = link;
    }

    /// An answer has the tag of what it answers. If packets in its direction have another, their exit is not for it.
    pub fn turn_to_answer(&mut self, side: usize, link: Link) {
        if link == self.ways[1 - side].link.reversed() && link.vlan != self.ways[side].link.vlan {
            self.turn_to(side, link);
        }
    }
}
