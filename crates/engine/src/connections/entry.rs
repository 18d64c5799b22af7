//! One connection.

use std::any::Any;

use weir_facts::Direction;
use weir_mptcp::{Options, Sequence};
use weir_wire::numbers::ip;
use weir_wire::numbers::tcp::{ACK, RST};
use weir_wire::{Address, Segment, Tuple};

use super::dossier::Dossier;
use super::entrance::Entrance;
use super::held::Holding;
use super::key::as_in_packets;
use super::tcp::{Tcp, after, later};
use crate::docket::Case;
use crate::hash::Keys;
use crate::owner::Listing;
use crate::{Flow, Handshake, Judgement, SECOND, Traffic};

/// An end of a connection. The first is the one that started it, as far as could be told when it was first seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    #[default]
    First,
    Second,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::First, Side::Second];

    #[inline(always)]
    pub fn other(self) -> Self {
        if self == Side::First { Side::Second } else { Side::First }
    }

    /// The way that its packets go, if the first side is the client.
    #[inline]
    pub fn direction(self) -> Direction {
        if self == Side::First { Direction::ToServer } else { Direction::ToClient }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Only TCP packets that cannot start a connection have been seen.
    Stray,
    /// There has been no answer, or the TCP handshake is not complete.
    Opening,
    Established,
    /// There has been a FIN, and not yet an acknowledged one from both ends.
    Closing,
    Closed,
    Reset,
}

impl Phase {
    pub fn is_over(self) -> bool {
        matches!(self, Phase::Closed | Phase::Reset)
    }

    pub fn name(self) -> &'static str {
        match self {
            Phase::Stray => "stray",
            Phase::Opening => "opening",
            Phase::Established => "established",
            Phase::Closing => "closing",
            Phase::Closed => "closed",
            Phase::Reset => "reset",
        }
    }
}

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
/// Which of the [`TIMEOUTS`] applies.
const TIMEOUT_SHIFT: u32 = 8;
const TIMEOUT: u16 = 7 << TIMEOUT_SHIFT;
/// Only in a [`Record`](super::Record): facts follow it.
pub(super) const HAS_FACTS: u16 = 1 << 11;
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

/// All of a connection's state on which the fate of an ordinary packet depends, apart from its windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    flags: u16,
    mark: u32,
    tcp_flags: [u8; 2],
}

#[derive(Clone, Copy)]
enum Timeout {
    Reset,
    Brief,
    Opening,
    Udp,
    Other,
    Closing,
    Established,
}

/// By [`Timeout`], from the shortest.
const TIMEOUTS: [u64; 8] =
    [10 * SECOND, 30 * SECOND, 60 * SECOND, 180 * SECOND, 600 * SECOND, 900 * SECOND, 24 * 3600 * SECOND, 0];

/// What few connections have.
#[derive(Default)]
struct Extras {
    /// Detectors' data, by cluster.
    data: Vec<(u64, Box<dyn Any + Send>)>,
    /// The clusters that need no more of it.
    finished: Vec<u64>,
    /// How many of the others follow its acknowledgements.
    followers: u32,
    listings: Vec<Listing>,
    acknowledged: [Option<u32>; 2],
    is_multipath: bool,
    data_acknowledged: [Option<Sequence>; 2],
    holding: Option<Holding>,
    was_held: bool,
    entrances: [Option<Entrance>; 2],
    dossier: Option<Box<Dossier>>,
    case: Option<Box<Case>>,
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

    /// The sequence number up to which a side's data has been acknowledged. It is kept only after
    /// [`Subject::follow_acknowledgements`](crate::security::Subject::follow_acknowledgements).
    #[inline]
    pub fn acknowledged(&self, side: Side) -> Option<u32> {
        self.extras.as_ref()?.acknowledged[side as usize]
    }

    /// The same for a side's Multipath session: the latest such acknowledgement on this subflow.
    pub fn data_acknowledged(&self, side: Side) -> Option<Sequence> {
        self.extras.as_ref()?.data_acknowledged[side as usize]
    }

    pub(crate) fn follow_acknowledgements(&mut self) {
        self.extras.get_or_insert_default().followers += 1;
        self.flags |= FOLLOWS_ACKS;
    }

    pub(crate) fn finish(&mut self, cluster: u64) {
        let extras = self.extras.get_or_insert_default();
        extras.finished.push(cluster);
        extras.followers = extras.followers.saturating_sub(1);
        if extras.followers == 0 {
            self.flags &= !FOLLOWS_ACKS;
        }
    }

    #[inline]
    pub(crate) fn is_finished(&self, cluster: u64) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.finished.contains(&cluster))
    }

    /// Takes note of what a valid segment from `side` acknowledges, if that was ever sent.
    #[inline(always)]
    pub(super) fn note_acknowledgement(&mut self, side: Side, segment: &Segment) {
        if self.has(FOLLOWS_ACKS)
            && segment.flags & (ACK | RST) == ACK
            && self.next_seq(side.other()).is_some_and(|sent| !after(segment.ack, sent))
            && let Some(extras) = &mut self.extras
        {
            let known = &mut extras.acknowledged[side.other() as usize];
            *known = Some(known.map_or(segment.ack, |known| later(known, segment.ack)));
            if extras.is_multipath || self.tcp.is_picked_up() {
                let known = &mut extras.data_acknowledged[side.other() as usize];
                *known = Options::of(segment).and_then(|options| options.data_ack).or(*known);
            }
        }
    }

    /// Whether both SYNs were seen, and both were acknowledged.
    pub fn completed_handshake(&self) -> bool {
        self.tcp.completed_handshake()
    }

    /// Whether a SYN-ACK has agreed to Multipath TCP.
    pub fn is_multipath(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_multipath)
    }

    pub(super) fn note_multipath(&mut self) {
        self.extras.get_or_insert_default().is_multipath = true;
    }

    /// What a side has sent.
    pub fn traffic(&self, side: Side) -> Traffic {
        self.traffic[side as usize]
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
            first_packet: self.first_packet,
            offloaded: self.is_held(),
            was_offloaded: self.extras.as_ref().is_some_and(|extras| extras.was_held),
            entrances: [client, server].map(|side| self.extras.as_ref()?.entrances[side as usize]),
            facts: self.facts().cloned().map(Box::new),
            judgement: self.judgement().cloned().map(Box::new),
        }
    }

    pub(crate) fn set_ingress_port(&mut self, port: u32) {
        self.in_port = port as u16;
    }

    #[cold]
    pub(super) fn note_entrance(&mut self, side: Side, entrance: Entrance) {
        self.extras.get_or_insert_default().entrances[side as usize].get_or_insert(entrance);
    }

    pub(super) fn ingress_port(&self) -> u32 {
        u32::from(self.in_port) | if self.in_port >= 0xff00 { 0xffff_0000 } else { 0 }
    }

    #[inline(always)]
    pub(crate) fn is_under_study(&self) -> bool {
        self.has(UNDER_STUDY)
    }

    #[inline]
    pub(crate) fn dossier(&self) -> Option<&Dossier> {
        self.extras.as_ref()?.dossier.as_deref()
    }

    /// To be followed by [`Connection::set_dossier`].
    pub(super) fn take_dossier(&mut self) -> Option<Box<Dossier>> {
        self.extras.as_mut()?.dossier.take()
    }

    pub(super) fn set_dossier(&mut self, dossier: Box<Dossier>) {
        self.flags = self.flags & !UNDER_STUDY | if dossier.is_open() { UNDER_STUDY } else { 0 };
        self.extras.get_or_insert_default().dossier = Some(dossier);
    }

    pub(crate) fn judgement(&self) -> Option<&Judgement> {
        Some(&self.extras.as_ref()?.case.as_ref()?.judgement)
    }

    pub(crate) fn case_mut(&mut self) -> Option<&mut Case> {
        self.extras.as_mut()?.case.as_deref_mut()
    }

    pub(crate) fn set_case(&mut self, case: Case) {
        self.extras.get_or_insert_default().case = Some(Box::new(case));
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
            tcp_flags: self.tcp.flags,
        }
    }

    pub(super) fn lasting_flags(&self) -> u16 {
        self.flags & (LASTING | HELD) | if self.is_multipath() { MULTIPATH } else { 0 }
    }

    pub(super) fn restore_flags(&mut self, flags: u16) {
        self.flags |= flags & LASTING | if flags & CONDEMNED == 0 { 0 } else { CAME_CONDEMNED };
        if flags & MULTIPATH != 0 {
            self.note_multipath();
        }
    }

    pub(super) fn follows_acknowledgements(&self) -> bool {
        self.has(FOLLOWS_ACKS)
    }

    pub(crate) fn condemn(&mut self) {
        self.flags |= CONDEMNED;
    }

    /// Whether it was [condemned](crate::security::Subject::condemn) before a restart.
    pub fn came_condemned(&self) -> bool {
        self.has(CAME_CONDEMNED)
    }

    #[inline(always)]
    pub(crate) fn is_held(&self) -> bool {
        self.has(HELD)
    }

    #[inline]
    pub(super) fn holding(&self) -> Option<&Holding> {
        self.is_held().then(|| self.extras.as_ref()?.holding.as_ref())?
    }

    pub(super) fn holding_mut(&mut self) -> Option<&mut Holding> {
        self.extras.as_mut()?.holding.as_mut()
    }

    pub(super) fn set_holding(&mut self, holding: Option<Holding>) {
        self.flags = self.flags & !HELD | if holding.is_some() { HELD } else { 0 };
        let extras = self.extras.get_or_insert_default();
        extras.was_held |= holding.is_some();
        extras.holding = holding;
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

    #[inline(always)]
    pub(super) fn expires(&self) -> u64 {
        self.last_seen + self.timeout()
    }

    #[inline(always)]
    pub(super) fn timeout(&self) -> u64 {
        TIMEOUTS[usize::from((self.flags & TIMEOUT) >> TIMEOUT_SHIFT)]
    }

    #[inline(always)]
    pub(super) fn has_expired(&self, now: u64) -> bool {
        now >= self.expires()
    }

    /// Sets the timeout that goes with the phase. Returns that phase, and whether the timeout is shorter than before.
    pub(super) fn retime(&mut self) -> (Phase, bool) {
        let phase = self.phase();
        let timeout = match (self.first.protocol, phase) {
            (ip::TCP, _) if self.tcp.may_be_reset() => Timeout::Reset,
            (ip::TCP, Phase::Established) => Timeout::Established,
            (ip::TCP, Phase::Closing) => Timeout::Closing,
            (ip::TCP, Phase::Opening) => Timeout::Opening,
            (ip::UDP, Phase::Established) => Timeout::Udp,
            (ip::TCP | ip::UDP | ip::ICMP | ip::ICMPV6, _) | (_, Phase::Opening) => Timeout::Brief,
            _ => Timeout::Other,
        };
        let (old, new) = (self.flags & TIMEOUT, (timeout as u16) << TIMEOUT_SHIFT);
        self.flags = self.flags & !TIMEOUT | new;
        (phase, new < old)
    }

    pub(super) fn is_charged_to(&self, side: Side) -> bool {
        self.has(CHARGED[side as usize])
    }

    pub(super) fn charge(&mut self, side: Side) {
        self.flags |= CHARGED[side as usize];
    }

    /// The source whose quota it counted against until now.
    pub(super) fn discharge(&mut self) -> Option<Address> {
        let side = [Side::First, Side::Second].into_iter().find(|&side| self.is_charged_to(side))?;
        self.flags &= !CHARGED[side as usize];
        Some(self.tuple(side).src)
    }

    #[inline]
    pub(crate) fn data<T: Any>(&mut self, cluster: u64) -> Option<&mut T> {
        self.extras.as_mut()?.data.iter_mut().find(|(key, _)| *key == cluster)?.1.downcast_mut()
    }

    #[inline]
    pub(crate) fn shared_data<T: Any>(&self, cluster: u64) -> Option<&T> {
        self.extras.as_ref()?.data.iter().find(|(key, _)| *key == cluster)?.1.downcast_ref()
    }

    pub(crate) fn set_data(&mut self, cluster: u64, data: Box<dyn Any + Send>) {
        let all = &mut self.extras.get_or_insert_default().data;
        all.retain(|(key, _)| *key != cluster);
        all.reserve_exact(1);
        all.push((cluster, data));
    }

    pub(super) fn clear_data(&mut self) {
        self.flags &= !(CONDEMNED | CAME_CONDEMNED | UNDER_STUDY);
        self.forget_shortcuts();
        if let Some(extras) = &mut self.extras {
            (extras.dossier, extras.case, extras.is_multipath) = (None, None, false);
            extras.data.clear();
            extras.finished.clear();
            (extras.followers, extras.acknowledged, extras.data_acknowledged) = (0, [None; 2], [None; 2]);
        }
    }

    pub(super) fn add_listing(&mut self, listing: Listing) {
        self.extras.get_or_insert_default().listings.push(listing);
    }

    /// Leaves the slot empty, and returns what must be withdrawn from the owners' directory.
    pub(super) fn retire(&mut self) -> Vec<Listing> {
        self.flags = 0;
        self.forget_shortcuts();
        self.extras.take().map_or_else(Vec::new, |extras| extras.listings)
    }

    /// A copy that owns nothing.
    pub(super) fn copy(&self) -> Self {
        let copy = |extras: &Extras| {
            let dossier = extras.dossier.as_deref().map(Dossier::copy);
            Box::new(Extras { finished: extras.finished.clone(), dossier, ..Extras::default() })
        };
        Self {
            extras: self.extras.as_deref().map(copy),
            flags: self.flags & !(CHARGED[0] | CHARGED[1] | HELD),
            ..*self
        }
    }
}
