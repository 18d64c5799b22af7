//! One connection.

mod extras;
mod hidden;
mod timeouts;

use std::net::IpAddr;

use weir_wire::numbers::ip;
use weir_wire::{Address, Tuple};

use super::key::as_in_packets;
use super::tcp::Tcp;
use super::{Phase, Side};
use crate::hash::Keys;
use crate::{Flow, Handshake, Holder, Traffic, port};
use extras::Extras;

/// Names a connection without keeping it alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub(crate) slot: u32,
    id: u64,
}

const LIVE: u16 = 1;
const COMMITTED: u16 = 1 << 1;
/// It was committed by a packet from the second side, which `ct()` therefore takes for the initiator.
const FLIPPED: u16 = 1 << 2;
/// `ct()` has seen a reply.
const REPLIED: u16 = 1 << 3;
/// The second side's tuple is not the reverse of the first's.
const REWRITTEN: u16 = 1 << 4;
/// Whose quota it counts against.
const CHARGED: [u16; 2] = [1 << 5, 1 << 6];
/// Its dossier wants to see its packets.
const UNDER_STUDY: u16 = 1 << 7;
/// Which of the [`timeouts`] applies.
const TIMEOUT_SHIFT: u32 = 8;
const TIMEOUT: u16 = 7 << TIMEOUT_SHIFT;
/// Only in a [`Record`](super::Record): facts follow it.
pub(super) const HAS_FACTS: u16 = 1 << 11;
/// Its `ct_label` is not zero. No record has this flag.
const LABELLED: u16 = HAS_FACTS;
/// Only in a [`Record`](super::Record), from format 2 on: a `ct_label` follows it.
pub(super) const HAS_LABEL: u16 = CAME_CONDEMNED;
/// Only in a [`Record`](super::Record), where it takes the place of a flag that is not kept.
const MULTIPATH: u16 = UNDER_STUDY;
/// It was condemned before a restart, so no detector has data on that.
const CAME_CONDEMNED: u16 = 1 << 12;
/// A detector has blocked it for good.
const CONDEMNED: u16 = 1 << 13;
/// A faster tier has it too.
pub(super) const HELD: u16 = 1 << 14;
/// A detector wants to know how much each side has had acknowledged.
const FOLLOWS_ACKS: u16 = 1 << 15;
/// The flags that a [`Record`](super::Record) keeps.
const LASTING: u16 = COMMITTED | FLIPPED | REPLIED | TIMEOUT | CONDEMNED;

/// What a policy gives the connections that it tracks in the zone of a chain's built-in function.
pub const BUILT_IN_MARK: u32 = 3;

/// All of a connection's state on which the fate of an ordinary packet depends, apart from its windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    flags: u16,
    mark: u32,
    label: [u8; 16],
    tcp_flags: [u8; 2],
}

/// The fields are in the order of their use: a cache line to find it, one to update it, and one for the rest.
#[repr(C, align(64))]
pub struct Connection {
    first: Tuple,
    pub(super) last_seen: u64,
    shortcuts: [u16; 2],
    mark: u32,
    /// As OpenFlow 1.0 numbers ports.
    pub(super) in_port: u16,
    pub(super) first_packet: u16,
    pub(super) zone: u16,
    flags: u16,
    pub(super) traffic: [Traffic; 2],
    pub(super) tcp: Tcp,
    second: Tuple,
    pub(super) started: u64,
    extras: Option<Box<Extras>>,
}

const _: () = assert!(size_of::<Connection>() == 192);

impl Connection {
    #[inline]
    pub(super) fn new(first: Tuple, zone: u16, in_port: u32, now: u64) -> Self {
        Self {
            first,
            last_seen: now,
            shortcuts: [0; 2],
            mark: 0,
            in_port: in_port as u16,
            first_packet: 0,
            zone,
            flags: LIVE,
            traffic: Default::default(),
            tcp: Tcp::default(),
            second: first.reversed(),
            started: now,
            extras: None,
        }
    }

    pub fn phase(&self) -> Phase {
        match self.first.protocol {
            ip::TCP => self.tcp.phase(),
            _ if self.traffic.iter().all(|traffic| traffic.packets > 0) => Phase::Established,
            _ => Phase::Opening,
        }
    }

    /// The sequence number of the SYN that a side sent, if that was seen.
    pub fn initial_seq(&self, side: Side) -> Option<u32> {
        self.tcp.initial_seq(side)
    }

    /// The sequence number after the highest that a side has sent, if it has sent anything.
    pub fn next_seq(&self, side: Side) -> Option<u32> {
        self.tcp.next_seq(side)
    }

    /// Whether both SYNs were seen, and both were acknowledged.
    pub fn completed_handshake(&self) -> bool {
        self.tcp.completed_handshake()
    }

    /// What a side has sent.
    pub fn traffic(&self, side: Side) -> Traffic {
        self.traffic[side as usize]
    }

    /// It is a built-in function's view of a connection, which is reported where the rules have judged it.
    pub(super) fn is_built_in(&self) -> bool {
        self.mark == BUILT_IN_MARK && port::is_built_in(u32::from(self.in_port) | 0xffff_0000)
    }

    /// The same in every run over the same packets.
    pub fn flow_id(&self) -> u64 {
        const KEYS: Keys = Keys::from_seed(0);
        KEYS.word(KEYS.word(KEYS.tuple(&self.first), self.started), self.zone.into()) >> 13
    }

    pub(crate) fn handle(&self, slot: u32) -> Handle {
        Handle { slot, id: self.flow_id() }
    }

    pub(crate) fn flow(&self) -> Flow {
        let (client, server) = (self.initiator(), self.initiator().other());
        let translated = self.translation(client).map(as_in_packets);
        Flow {
            id: self.flow_id(),
            zone: self.zone,
            tuple: self.original(),
            translated,
            in_port: self.ingress_port(),
            start: self.started,
            end: self.last_seen,
            expires: self.expires(),
            to_server: self.traffic(client),
            to_client: self.traffic(server),
            phase: self.phase(),
            handshake: match self.initial_seq(client) {
                None => Handshake::Missed,
                Some(_) if self.completed_handshake() => Handshake::Complete,
                Some(_) => Handshake::Unfinished,
            },
            committed: self.is_committed(),
            mark: self.mark,
            label: self.ct_label(),
            first_packet: self.first_packet,
            offloaded: self.is_held(),
            was_offloaded: self.was_held(),
            entrances: [client, server].map(|side| self.entrance(side)),
            facts: self.facts().cloned().map(Box::new),
            judgement: self.judgement().cloned().map(Box::new),
        }
    }

    pub(super) fn set_ingress_port(&mut self, port: u32) {
        self.in_port = port as u16;
    }

    pub(crate) fn ingress_port(&self) -> u32 {
        port::widen(self.in_port)
    }

    pub(crate) fn zone(&self) -> u16 {
        self.zone
    }

    pub(crate) fn delivered(&self, side: Side) -> u32 {
        self.tcp.delivered(side as usize)
    }

    pub(crate) fn standing(&self) -> Standing {
        Standing {
            flags: self.flags & (LASTING | REWRITTEN | FOLLOWS_ACKS),
            mark: self.mark,
            label: self.ct_label().to_ne_bytes(),
            tcp_flags: self.tcp.flags,
        }
    }

    pub(super) fn lasting_flags(&self) -> u16 {
        let is_adrift = Side::BOTH.into_iter().any(|side| self.is_adrift(side));
        self.flags & (LASTING | HELD) | (HELD * u16::from(is_adrift)) | (MULTIPATH * u16::from(self.is_multipath()))
    }

    pub(super) fn restore_flags(&mut self, flags: u16) {
        self.flags |= flags & LASTING | if flags & CONDEMNED == 0 { 0 } else { CAME_CONDEMNED };
        if flags & MULTIPATH != 0 {
            self.note_multipath();
        }
    }

    pub(crate) fn condemn(&mut self) {
        self.flags |= CONDEMNED;
    }

    /// Whether it was [condemned](crate::security::Subject::condemn) before a restart.
    pub fn came_condemned(&self) -> bool {
        self.has(CAME_CONDEMNED)
    }

    #[inline(always)]
    fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn is_live(&self) -> bool {
        self.has(LIVE)
    }

    #[inline(always)]
    pub(crate) fn is_committed(&self) -> bool {
        self.has(COMMITTED)
    }

    #[inline(always)]
    pub(crate) fn is_replied(&self) -> bool {
        self.has(REPLIED)
    }

    #[inline(always)]
    pub(crate) fn initiator(&self) -> Side {
        if self.has(FLIPPED) { Side::Second } else { Side::First }
    }

    /// The initiator's tuple, as its packets have it.
    #[inline(always)]
    pub(crate) fn original(&self) -> Tuple {
        as_in_packets(self.tuple(self.initiator()))
    }

    /// The tuple that a side's packets arrive with.
    #[inline(always)]
    pub(crate) fn tuple(&self, side: Side) -> Tuple {
        if side == Side::First { self.first } else { self.second }
    }

    #[inline(always)]
    pub(super) fn rewritten_tuple(&self) -> Option<&Tuple> {
        self.has(REWRITTEN).then_some(&self.second)
    }

    /// The tuple that a side's packets leave with, if that is another.
    #[inline(always)]
    pub(crate) fn translation(&self, side: Side) -> Option<Tuple> {
        self.has(REWRITTEN).then(|| self.tuple(side.other()).reversed())
    }

    /// The address that a side's packets leave for.
    #[inline]
    pub(crate) fn destination(&self, side: Side) -> IpAddr {
        self.tuple(side.other()).src_ip()
    }

    #[inline(always)]
    pub(crate) fn side_of(&self, tuple: &Tuple, zone: u16) -> Option<Side> {
        let first = &self.first;
        if (tuple.protocol, tuple.v6, zone) != (first.protocol, first.v6, self.zone) {
            return None;
        }
        let goes = |src: (&Address, u16), dst: (&Address, u16)| {
            (tuple.src_port, tuple.dst_port) == (src.1, dst.1) && tuple.src == *src.0 && tuple.dst == *dst.0
        };
        if goes((&first.src, first.src_port), (&first.dst, first.dst_port)) {
            Some(Side::First)
        } else if let Some(second) = self.rewritten_tuple() {
            (tuple == second).then_some(Side::Second)
        } else {
            goes((&first.dst, first.dst_port), (&first.src, first.src_port)).then_some(Side::Second)
        }
    }

    /// The number of a side's shortcut.
    #[inline(always)]
    pub(crate) fn shortcut(&self, side: Side) -> u16 {
        self.shortcuts[side as usize]
    }

    #[inline(always)]
    pub(crate) fn has_shortcuts(&self) -> bool {
        self.shortcuts != [0; 2]
    }

    pub(crate) fn set_shortcut(&mut self, side: Side, number: u16) {
        self.shortcuts[side as usize] = number;
    }

    /// Called whenever something changes that rules can see.
    pub(super) fn forget_shortcuts(&mut self) {
        self.shortcuts = [0; 2];
    }

    #[inline(always)]
    pub(crate) fn mark(&self) -> u32 {
        self.mark
    }

    pub(crate) fn set_mark(&mut self, mark: u32) {
        if std::mem::replace(&mut self.mark, mark) != mark {
            self.forget_shortcuts();
        }
    }

    /// The connection must be out of the index meanwhile.
    pub(super) fn set_tuple(&mut self, side: Side, tuple: Tuple) {
        *if side == Side::First { &mut self.first } else { &mut self.second } = tuple;
        self.flags = self.flags & !REWRITTEN | if self.second == self.first.reversed() { 0 } else { REWRITTEN };
        self.forget_hops();
        self.forget_shortcuts();
    }

    pub(super) fn commit(&mut self, initiator: Side) {
        self.flags = self.flags & !FLIPPED | COMMITTED | if initiator == Side::Second { FLIPPED } else { 0 };
        self.forget_shortcuts();
    }

    /// Counts a packet that belongs to the connection.
    #[inline(always)]
    pub(super) fn count(&mut self, side: Side, weight: Traffic) {
        self.traffic[side as usize] += weight;
        if self.flags & (COMMITTED | REPLIED) == COMMITTED && side != self.initiator() {
            self.flags |= REPLIED;
            self.forget_shortcuts();
        }
    }

    pub(super) fn is_charged_to(&self, side: Side) -> bool {
        self.has(CHARGED[side as usize])
    }

    pub(super) fn charge(&mut self, side: Side) {
        self.flags |= CHARGED[side as usize];
    }

    /// The source whose quota it counts against.
    #[inline]
    pub(super) fn payer(&self) -> Option<Holder> {
        let side = Side::BOTH.into_iter().find(|&side| self.is_charged_to(side))?;
        Some(Holder { port: self.in_port, address: self.tuple(side).src })
    }

    /// Returns who was its payer.
    #[inline]
    pub(super) fn discharge(&mut self) -> Option<Holder> {
        self.payer().inspect(|_| self.flags &= !(CHARGED[0] | CHARGED[1]))
    }

    /// Who has opened it.
    #[inline]
    pub(crate) fn holder(&self) -> Holder {
        Holder { port: self.in_port, address: self.tuple(self.initiator()).src }
    }

    /// Whether it is not carrying traffic both ways. One that this very packet has visited in another zone is in use.
    #[inline]
    pub(super) fn can_give_way(&self, now: u64) -> bool {
        let is_open = matches!(self.phase(), Phase::Established | Phase::Closing) && !self.seems_over();
        self.has_expired(now) || !is_open && self.last_seen < now
    }
}
