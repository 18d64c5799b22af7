//! What a router does besides choosing a way: `route()` and `answer_echo`. Also `tcp_option()`, which helps it choose.
//!
//! `route()` looks at each packet's TTL and length itself, so it stands in a shortcut as it is. A faster tier is told the
//! limits, and leaves the packets beyond them to the engine.

use std::num::NonZeroU16;

use weir_wire::build::Draft;
use weir_wire::numbers::icmp;
use weir_wire::offload::Segmentation;
use weir_wire::{Field, Packet, Reassembled, Slice, Tuple, fragment};

use super::reject::addressed;
use super::{Mode, Recorder, Run, Stop};
use crate::connections::{Key, Role};
use crate::{Note, Rate, Reason, Routing, Tokens};

/// Types and codes, for IPv4 and IPv6.
const TIME_EXCEEDED: [(u8, u8); 2] = [(11, 0), (3, 0)];
const TOO_BIG: [(u8, u8); 2] = [(3, 4), (2, 0)];
/// What fits into an error of 576 bytes, or of 1280.
const LONGEST_QUOTE: [usize; 2] = [548, 1232];
/// Of IP and TCP, without options.
const PLAIN_HEADERS: [u16; 2] = [40, 60];
/// On each worker.
const RATE: Rate = Rate { per_second: 1000, burst: 1000 };
const RATE_PER_SOURCE: Rate = Rate { per_second: 200, burst: 200 };

/// Apart from that of `reject`, so that a flood of refused packets cannot stop path MTU discovery.
#[derive(Default)]
pub struct Allowance {
    all: Tokens,
    by_source: [Tokens; 32],
}

impl Allowance {
    fn take(&mut self, source_hash: u64, now: u64) -> bool {
        let share = source_hash as usize % self.by_source.len();
        self.by_source[share].take(RATE_PER_SOURCE, now) && self.all.take(RATE, now)
    }
}

impl<R: Recorder> Run<'_, '_, R> {
    pub(super) fn route(&mut self, routing: &Routing) -> Result<(), Stop> {
        let key = &self.prepared.headers.key;
        if !key.is_ip() {
            return Ok(());
        }
        let (version, ttl) = (usize::from(key.is_ipv6()), key.get(Field::IpTtl) as u8);
        // Fragments that fit must wait too, or those that do not would never be whole.
        if let Some(flaw) = self.flaw() {
            return Err(self.stop_for(flaw));
        }
        if ttl <= 1 {
            return Err(self.bounce(routing, Reason::TtlExpired, TIME_EXCEEDED[version], 0));
        }
        let exceeded = routing.mtu.filter(|&mtu| longest(&self.packet_view()) > mtu.into());
        if let Some(mtu) = exceeded {
            if !fragment::is_allowed(&self.packet_view()) {
                return Err(self.bounce(routing, Reason::TooBig, TOO_BIG[version], mtu));
            }
            self.leave_in_fragments(mtu)?;
        }
        let lowered = self.editor().set(Field::IpTtl, (ttl - 1).into());
        lowered.map_err(|error| self.stop(error.into()))?;
        let limit = routing.mss_mtu.map(|mtu| mtu.saturating_sub(PLAIN_HEADERS[version]));
        let mss = limit.filter(|&limit| self.editor().clamp_mss(limit));
        self.recorder.note(|| Note::Routed { ttl: ttl - 1, mss, fragmented_to: exceeded });
        Ok(())
    }

    /// The packet stays whole for the actions that follow, as a reassembled one does.
    #[cold]
    fn leave_in_fragments(&mut self, mtu: u16) -> Result<(), Stop> {
        let packet = self.packet_view();
        // Each fragment gets a new checksum.
        if !packet.header_checksum_ok() {
            return Err(self.stop(Reason::BadChecksum));
        }
        let (packets, bytes) = packet.weight();
        let fragments = u16::try_from(packets).ok().and_then(NonZeroU16::new).unwrap_or(NonZeroU16::MAX);
        let fragment_size = mtu.saturating_sub(fragment::overhead(&packet) as u16) & !7;
        self.before_edit();
        self.frame.meta.reassembled = Some(Reassembled { fragments, fragment_size, bytes: bytes as u32, id: 0 });
        Ok(())
    }

    /// Drops the packet, and tells its sender why.
    #[cold]
    fn bounce(&mut self, routing: &Routing, reason: Reason, (kind, code): (u8, u8), mtu: u16) -> Stop {
        self.not_sent(reason);
        if self.may_send_error() {
            let error = self.answer_with(|packet| {
                let sent = packet.tuple()?;
                let (version, datagram) = (usize::from(sent.v6), packet.datagram());
                let (from, quoted) = (routing.from[version], datagram.len().min(LONGEST_QUOTE[version]));
                let error = Draft::icmp(from.unwrap_or(sent.dst_ip()), sent.src_ip(), kind, code, mtu.into());
                Some(error.payload(&datagram[..quoted]))
            });
            error.into_iter().for_each(|error| self.send_back(error));
        }
        Stop::Dropped
    }

    fn may_send_error(&mut self) -> bool {
        let packet = self.packet_view();
        let Ok(Key { tuple, role: Role::Plain | Role::Query | Role::Answer }) = Key::of(&packet) else { return false };
        if self.is_answered || R::MODE == Mode::Probe || R::IN_HINDSIGHT || !packet.checksums_ok() {
            return false;
        }
        let src = self.arrival_key().map_or(tuple.src, |key| key.tuple.src);
        let source = self.state.connections.hash(&Tuple { src, ..Tuple::default() });
        R::MODE == Mode::Trace || self.state.refusals.errors.take(source, self.state.now)
    }

    /// The frame that takes what `write` makes of the packet back to its sender.
    fn answer_with(&mut self, write: impl FnOnce(&Packet) -> Option<Draft>) -> Option<Vec<u8>> {
        self.as_sent(|packet, link| addressed(write(packet)?, &packet.tuple()?, link))
    }

    #[cold]
    pub(super) fn answer_echo(&mut self) -> Result<(), Stop> {
        if let Some(flaw) = self.flaw().filter(|flaw| flaw.is_fragment()) {
            return Err(self.stop_for(flaw));
        }
        let reply = self.answer_with(|packet| {
            let asked = packet.tuple().filter(|tuple| tuple.is_icmp() && packet.layout.flaw.is_none())?;
            let (request, reply) = icmp::queries(asked.v6)[0];
            let is_request = (asked.src_port, asked.dst_port) == (request.into(), 0);
            (is_request && !packet.is_cut_short() && packet.checksums_ok()).then_some(())?;
            let (numbers, data) = packet.bytes[..packet.layout.end as usize]
                .get(usize::from(packet.layout.transport) + 4..)?
                .split_first_chunk()?;
            let draft = Draft::icmp(asked.dst_ip(), asked.src_ip(), reply, 0, u32::from_be_bytes(*numbers));
            Some(draft.id(packet.meta.reassembled.map_or(0, |whole| whole.id as u16)).payload(data))
        });
        let Some(reply) = reply.filter(|_| R::MODE != Mode::Probe) else { return Ok(()) };
        // Pieces like those of the request have fitted the way here.
        match self.frame.meta.reassembled {
            None => self.reply(&reply),
            Some(Reassembled { fragment_size, id, .. }) => {
                fragment::split(&reply, fragment_size.into(), id).iter().for_each(|piece| self.reply(piece))
            }
        }
        Ok(())
    }

    pub(super) fn find_tcp_option(&mut self, kind: u8, to: Slice) -> Result<bool, Stop> {
        self.require(Slice { field: Field::TcpFlags, offset: 0, bits: 1 })?;
        let is_there = self.packet_view().tcp().is_some_and(|segment| segment.option(kind).is_some());
        self.load(is_there.into(), to)
    }
}

/// The length of the longest IP packet that the frame stands for.
fn longest(packet: &Packet) -> usize {
    let network = usize::from(packet.layout.network);
    if let Some(whole) = packet.meta.reassembled {
        return fragment::overhead(packet) + usize::from(whole.fragment_size);
    }
    let segment = Segmentation::of(packet.bytes, packet.meta).map(|plan| plan.longest(packet.bytes));
    segment.unwrap_or(packet.layout.end as usize).saturating_sub(network)
}
