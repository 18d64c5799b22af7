//! A connection in miniature, for the fuzzer and the tests.

use std::net::SocketAddr;

use weir_protocols::Direction;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp;
use weir_wire::{Frame, Headers, Meta, Packet};

use super::{Conflict, Sight, Study, Transaction};
use crate::{Facts, Records, Settings};

/// Of both sides. The numbers wrap within the first message.
const INITIAL_SEQUENCE: u32 = u32::MAX - 20;

#[derive(Default)]
pub struct Rig {
    pub study: Study,
    pub settings: Settings,
    pub facts: Facts,
    pub transactions: Vec<Transaction>,
    /// For the packets to come.
    pub meta: Meta,
    pub is_midstream: bool,
    pub is_invalid: bool,
}

pub fn ends(direction: Direction) -> (SocketAddr, SocketAddr) {
    let (client, server) = (([10, 0, 0, 1], 40_000).into(), ([10, 0, 0, 2], 9999).into());
    if direction == Direction::ToServer { (client, server) } else { (server, client) }
}

impl Rig {
    pub fn recording() -> Self {
        let records = Records { dns: true, http: true, tls: true };
        Self { settings: Settings { records, ..Settings::default() }, ..Self::default() }
    }

    /// Data at an offset of its stream, which acknowledges `acknowledged` bytes of the other.
    pub fn segment(
        &mut self,
        direction: Direction,
        at: usize,
        acknowledged: usize,
        data: &[u8],
    ) -> Result<(), Conflict> {
        let ((src, dst), number) =
            (ends(direction), |offset: usize| (INITIAL_SEQUENCE + 1).wrapping_add(offset as u32));
        self.show(
            direction,
            Draft::tcp(src, dst).flags(tcp::ACK).seq(number(at)).ack(number(acknowledged)).payload(data),
        )
    }

    pub fn datagram(&mut self, direction: Direction, data: &[u8]) -> Result<(), Conflict> {
        let (src, dst) = ends(direction);
        self.show(direction, Draft::udp(src, dst).payload(data))
    }

    pub fn show(&mut self, direction: Direction, draft: Draft) -> Result<(), Conflict> {
        let mut bytes = draft.finish();
        bytes.truncate(bytes.len() - self.meta.missing as usize);
        let frame = Frame::new(&mut bytes, 0, self.meta);
        let headers = Headers::of(&frame);
        let (packet, initial_sequence) =
            (Packet::new(&frame, &headers), (!self.is_midstream).then_some(INITIAL_SEQUENCE));
        let sight = Sight { packet, direction, now: 0, initial_sequence, valid: !self.is_invalid };
        self.study.feed(&sight, &self.settings, &mut self.facts, &mut self.transactions)
    }

    pub fn finish(&mut self) {
        self.study.finish(&mut self.facts, &mut self.transactions);
    }
}

/// The input is packets, each behind its flags, its offset, what it acknowledges and its length.
pub fn study(input: &[u8]) {
    for is_tcp in [true, false] {
        let (mut rig, mut rest) = (Rig::recording(), input);
        while let [flags, at, acknowledged, len, ref tail @ ..] = *rest {
            let data;
            (data, rest) = tail.split_at(usize::from(len).min(tail.len()));
            let (direction, before) = (Direction::BOTH[usize::from(flags & 1)], rig.facts.clone());
            (rig.is_midstream, rig.is_invalid) = (flags & 2 != 0, flags & 4 != 0);
            rig.meta.missing = u32::from(flags >> 3 & 3).min(data.len() as u32);
            rig.meta.segment_size = u16::from(flags >> 5) * 16;
            let outcome = if is_tcp {
                rig.segment(direction, usize::from(at) * 2, usize::from(acknowledged) * 2, data)
            } else {
                rig.datagram(direction, data)
            };
            // Facts are told once, together, and never by a segment that is refused.
            assert!(rig.facts == before || before.app.is_none() && rig.facts.app.is_some() && outcome.is_ok());
            assert!(rig.facts.app.is_some() || !rig.study.is_done());
        }
        rig.finish();
        assert!(rig.facts.app.is_some());
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !byte.is_ascii_uppercase();
        assert!(rig.facts.host.is_none_or(|host| host.bytes().all(is_plain) && !host.ends_with('.')));
    }
}
