//! Follows a TCP connection, and rejects segments that neither end could have sent.
//!
//! The window test is Guido van Rooij's ("Real Stateful TCP Packet Filtering in IP Filter"): a segment may start no
//! later than the window that the receiver has offered, and end no earlier than one largest window before what the
//! sender has already sent; an acknowledgement must be of something that was sent, and not too long ago.
//!
//! There is no state variable. Each end has flags for what it has done, and the phase follows from those. A connection
//! that is picked up in mid-stream has an unknown window scale, so it gets the largest, and its acknowledgements are
//! not checked.

use weir_wire::Segment;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};

use super::{Phase, Side};
use crate::Reason;

const SYN_ACK: u8 = SYN | ACK;
const FIN_ACK: u8 = FIN | ACK;
const RST_ACK: u8 = RST | ACK;

// Stored records hold these bits.
const SEEN: u8 = 1;
const SENT_SYN: u8 = 1 << 1;
/// The other end has acknowledged its SYN, or anything at all after a pickup.
const CONFIRMED: u8 = 1 << 2;
const SENT_FIN: u8 = 1 << 3;
const FIN_CONFIRMED: u8 = 1 << 4;
const SENT_RST: u8 = 1 << 5;
/// It sent a reset in the window, but not at the very number that a host insists on (RFC 5961).
const DOUBTFUL_RST: u8 = 1 << 6;
/// It sent a new SYN on a connection that is still open, as a host does after a reboot.
const RESTARTING: u8 = 1 << 7;

const WINDOW_SCALE_OPTION: u8 = 3;
const MAX_SCALE: u8 = 14;
const NO_SCALE: u8 = u8::MAX;
/// Segments may be this old even if the windows are smaller.
const MIN_HISTORY: u32 = 66_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Same,
    /// The phase may have changed.
    Changed,
    /// Both ends have agreed on a new connection in place of this one.
    Restarted,
    /// The segment is the SYN of a new connection, and this one is over.
    Superseded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// The sequence number after the highest that this end has sent.
    pub end: u32,
    /// The highest that the other end has allowed it to send.
    pub limit: u32,
    /// The largest window that this end has offered.
    pub largest_offer: u32,
}

impl Window {
    /// What both know together.
    pub fn merged(self, other: Self) -> Self {
        let (end, limit) = (later(self.end, other.end), later(self.limit, other.limit));
        Self { end, limit, largest_offer: self.largest_offer.max(other.largest_offer) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Tcp {
    pub(super) windows: [Window; 2],
    pub(super) flags: [u8; 2],
    pub(super) scales: [u8; 2],
    pub(super) restart_seq: u32,
    pub(super) initial_seqs: [u32; 2],
}

/// Why a segment cannot be the first of a connection.
#[inline]
pub fn cannot_start(segment: &Segment) -> Option<Reason> {
    match segment.flags & (SYN | ACK | FIN | RST) {
        SYN | ACK => None,
        SYN_ACK | FIN_ACK | RST | RST_ACK => Some(Reason::TcpState),
        _ => Some(Reason::TcpFlags),
    }
}

#[inline(always)]
pub fn after(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) > 0
}

#[inline(always)]
pub fn later(one: u32, other: u32) -> u32 {
    if after(one, other) { one } else { other }
}

impl Tcp {
    pub fn phase(&self) -> Phase {
        let (either, both) = (self.flags[0] | self.flags[1], self.flags[0] & self.flags[1]);
        match () {
            () if either & SENT_RST != 0 => Phase::Reset,
            () if both & FIN_CONFIRMED != 0 => Phase::Closed,
            () if both & CONFIRMED != 0 && either & SENT_FIN != 0 => Phase::Closing,
            () if both & CONFIRMED != 0 => Phase::Established,
            () if either & SEEN != 0 => Phase::Opening,
            () => Phase::Stray,
        }
    }

    pub fn may_be_reset(&self) -> bool {
        (self.flags[0] | self.flags[1]) & (SENT_RST | DOUBTFUL_RST) != 0
    }

    /// Whether a segment with only ACK set can change nothing but the windows.
    pub fn is_steady(&self) -> bool {
        let awaits_ack = |flags: &u8| flags & (SENT_FIN | FIN_CONFIRMED) == SENT_FIN;
        matches!(self.phase(), Phase::Established | Phase::Closing)
            && !self.may_be_reset()
            && !self.flags.iter().any(awaits_ack)
    }

    #[inline(always)]
    pub fn is_picked_up(&self) -> bool {
        self.flags[0] & self.flags[1] & SENT_SYN == 0
    }

    pub fn forget_syn(&mut self, side: Side) {
        self.flags[side as usize] &= !SENT_SYN;
    }

    pub fn shifts(&self) -> [u8; 2] {
        self.scales.map(|scale| scale.min(MAX_SCALE))
    }

    pub fn windows(&self) -> [Window; 2] {
        self.windows
    }

    pub fn widen(&mut self, windows: [Window; 2]) {
        self.windows = [0, 1].map(|end| self.windows[end].merged(windows[end]));
    }

    /// Moves the windows to fit a segment, after others have gone by unseen. A side that is not adrift keeps its own, and
    /// may only acknowledge more than was seen. False if the segment is out of place even so.
    pub fn relearn(&mut self, side: Side, segment: &Segment, is_adrift: bool) -> bool {
        let (me, peer) = (side as usize, side.other() as usize);
        if !is_adrift {
            let Window { end, limit, .. } = self.windows[peer];
            let is_unseen = segment.has(ACK) && after(segment.ack, end) && !after(segment.ack, limit);
            let fits = is_unseen && self.in_window(me, peer, segment);
            self.windows[peer].end = if fits { segment.ack } else { end };
            return fits;
        }
        // Either end may have offered as much as its scale allows.
        let offers = self.shifts().map(|shift| u32::from(u16::MAX) << shift);
        let at =
            |end: u32, own: usize| Window { end, limit: end.wrapping_add(offers[1 - own]), largest_offer: offers[own] };
        self.windows[me] = at(segment.seq, me);
        if segment.has(ACK) && !self.acknowledges_sent(me, peer, segment.ack) {
            self.windows[peer] = at(segment.ack, peer);
        }
        true
    }

    pub fn completed_handshake(&self) -> bool {
        self.flags[0] & self.flags[1] & (SENT_SYN | CONFIRMED) == SENT_SYN | CONFIRMED
    }

    /// Whether a segment that was tracked is a bare SYN for a new connection in place of this one.
    pub fn is_restarted_by(&self, side: Side, segment: &Segment) -> bool {
        let is_bare = segment.flags & (SYN | ACK | FIN | RST) == SYN && segment.data_len == 0;
        is_bare && self.has(side as usize, RESTARTING) && segment.seq == self.restart_seq
    }

    pub fn initial_seq(&self, side: Side) -> Option<u32> {
        self.has(side as usize, SENT_SYN).then(|| self.initial_seqs[side as usize])
    }

    pub fn next_seq(&self, side: Side) -> Option<u32> {
        self.has(side as usize, SEEN).then(|| self.windows[side as usize].end)
    }

    /// A segment that is rejected changes nothing, except that a lone SYN-ACK is remembered.
    #[inline(always)]
    pub fn track(&mut self, side: Side, is_initiator: bool, segment: &Segment) -> Result<Progress, Reason> {
        let (me, peer, before) = (side as usize, side.other() as usize, self.flags);
        let progress = match segment.flags & (SYN | ACK | FIN | RST) {
            ACK | FIN_ACK if self.flags[0] & self.flags[1] & CONFIRMED != 0 => self.data(me, peer, segment)?,
            ACK | FIN_ACK => self.early_data(me, peer, segment)?,
            SYN => self.syn(me, peer, is_initiator, segment)?,
            SYN_ACK => self.syn_ack(me, peer, segment)?,
            RST | RST_ACK => self.reset(me, peer, segment)?,
            _ => return Err(Reason::TcpFlags),
        };
        Ok(if progress == Progress::Same && self.flags != before { Progress::Changed } else { progress })
    }

    #[inline(always)]
    fn has(&self, end: usize, flag: u8) -> bool {
        self.flags[end] & flag != 0
    }

    #[inline(never)]
    fn syn(&mut self, me: usize, peer: usize, is_initiator: bool, segment: &Segment) -> Result<Progress, Reason> {
        if self.flags == [0, 0] {
            self.open(me, segment);
        } else if self.phase().is_over() {
            return Ok(Progress::Superseded);
        } else if self.has(me, SENT_SYN) && segment.seq == self.initial_seqs[me] {
            // A retransmission.
        } else if !self.has(peer, SEEN) {
            return Ok(Progress::Superseded);
        } else if !self.has(me, SEEN) && self.has(peer, SENT_SYN) {
            // Both ends open at once.
            self.open(me, segment);
        } else if is_initiator {
            self.flags[me] |= RESTARTING;
            self.restart_seq = segment.seq;
        } else {
            return Err(Reason::TcpState);
        }
        Ok(Progress::Same)
    }

    #[inline(never)]
    fn syn_ack(&mut self, me: usize, peer: usize, segment: &Segment) -> Result<Progress, Reason> {
        let mut progress = Progress::Same;
        if self.has(peer, RESTARTING) && segment.ack == self.restart_seq.wrapping_add(1) {
            let syn = Segment { seq: self.restart_seq, flags: SYN, data_len: 0, ..*segment };
            *self = Self::default();
            self.open(peer, &syn);
            // The SYN's scale was not kept.
            self.scales[peer] = MAX_SCALE;
            progress = Progress::Restarted;
        }
        if !self.has(peer, SEEN) {
            if !self.has(me, SEEN) {
                self.open(me, segment);
            }
            return Err(Reason::TcpState);
        }
        if self.has(me, CONFIRMED) && self.has(peer, CONFIRMED) {
            let repeated = self.has(me, SENT_SYN) && segment.seq == self.initial_seqs[me];
            return if repeated { Ok(progress) } else { Err(Reason::TcpState) };
        }
        if !self.acknowledges_syn(peer, segment) {
            return Err(Reason::TcpState);
        }
        if !self.has(me, SENT_SYN) || segment.seq != self.initial_seqs[me] {
            self.open(me, segment);
        }
        if self.scales.contains(&NO_SCALE) {
            self.scales = [0, 0];
        }
        self.windows[me].limit = segment.seq.wrapping_add(1 + self.windows[peer].largest_offer);
        self.windows[peer].limit = segment.ack.wrapping_add(segment.window.into());
        self.flags[peer] |= CONFIRMED;
        Ok(progress)
    }

    fn open(&mut self, me: usize, segment: &Segment) {
        self.windows[me] = Window { end: segment.end(), limit: segment.end(), largest_offer: segment.window.into() };
        self.flags[me] = self.flags[me] & CONFIRMED | SEEN | SENT_SYN;
        self.initial_seqs[me] = segment.seq;
        self.scales[me] = match segment.option(WINDOW_SCALE_OPTION) {
            Some(&[scale]) => scale.min(MAX_SCALE),
            _ => NO_SCALE,
        };
    }

    fn acknowledges_syn(&self, peer: usize, segment: &Segment) -> bool {
        let covers = after(segment.ack, self.initial_seqs[peer]) && !after(segment.ack, self.windows[peer].end);
        self.has(peer, SENT_SYN) && segment.has(ACK) && covers
    }

    /// An acknowledgement before both ends are confirmed: the end of the handshake, or a pickup.
    #[inline(never)]
    fn early_data(&mut self, me: usize, peer: usize, segment: &Segment) -> Result<Progress, Reason> {
        if self.has(me, SENT_SYN) && !self.has(peer, SEEN) {
            return Err(Reason::OneWay);
        }
        if self.has(peer, SENT_SYN) && !self.acknowledges_syn(peer, segment) {
            // A host that still has an older connection answers a SYN with a bare ACK, which draws a reset.
            let challenge = !self.has(me, SEEN) && segment.end() == segment.seq;
            return if challenge { Ok(Progress::Same) } else { Err(Reason::TcpState) };
        }
        let mut next = *self;
        if !self.has(me, SEEN) {
            if self.flags[peer] == 0 && segment.has(FIN) {
                return Err(Reason::TcpState);
            }
            next.windows[me].end = segment.seq;
            next.flags[me] |= SEEN;
            next.scales = [MAX_SCALE; 2];
        }
        if self.has(peer, SEEN) && !self.has(peer, CONFIRMED) {
            next.windows[peer].limit = later(segment.ack, self.windows[peer].end);
            next.flags[peer] |= CONFIRMED;
        }
        next.data(me, peer, segment)?;
        *self = next;
        Ok(Progress::Same)
    }

    #[inline(always)]
    fn data(&mut self, me: usize, peer: usize, segment: &Segment) -> Result<Progress, Reason> {
        if !self.in_window(me, peer, segment) || !self.acknowledges_sent(me, peer, segment.ack) {
            return Err(Reason::TcpWindow);
        }
        let offer = u32::from(segment.window) << self.scales[me].min(MAX_SCALE);
        let sent = &mut self.windows[me];
        sent.end = later(sent.end, segment.end());
        sent.largest_offer = sent.largest_offer.max(offer);
        // A closed window may still be probed with one byte.
        self.windows[peer].limit = later(self.windows[peer].limit, segment.ack.wrapping_add(offer.max(1)));
        if segment.has(FIN) {
            self.flags[me] |= SENT_FIN;
        }
        if self.has(peer, SENT_FIN) && !after(self.windows[peer].end, segment.ack) {
            self.flags[peer] |= FIN_CONFIRMED;
        }
        self.flags = self.flags.map(|flags| flags & !DOUBTFUL_RST);
        Ok(Progress::Same)
    }

    #[inline(never)]
    fn reset(&mut self, me: usize, peer: usize, segment: &Segment) -> Result<Progress, Reason> {
        let exact = if self.has(me, SEEN) {
            if !self.in_window(me, peer, segment) {
                return Err(Reason::TcpWindow);
            }
            self.windows[me].end.wrapping_sub(segment.seq) <= u32::from(self.has(me, SENT_FIN))
        } else if self.acknowledges_syn(peer, segment) {
            true
        } else if self.has(peer, SEEN) && !(self.has(peer, SENT_SYN) && segment.has(ACK)) {
            false
        } else {
            return Err(Reason::TcpState);
        };
        self.flags[me] |= if exact { SENT_RST } else { DOUBTFUL_RST };
        Ok(Progress::Same)
    }

    #[inline(always)]
    fn in_window(&self, me: usize, peer: usize, segment: &Segment) -> bool {
        let limit_is_known = self.has(me, CONFIRMED) || self.flags[0] & self.flags[1] & SENT_SYN != 0;
        let oldest = self.delivered(me).wrapping_sub(self.windows[peer].largest_offer.max(MIN_HISTORY));
        !limit_is_known || !after(segment.seq, self.windows[me].limit) && !after(oldest, segment.end())
    }

    #[inline(always)]
    fn acknowledges_sent(&self, me: usize, peer: usize, ack: u32) -> bool {
        let oldest = self.delivered(peer).wrapping_sub(self.windows[me].largest_offer.max(MIN_HISTORY));
        self.is_picked_up() || !after(ack, self.windows[peer].end) && !after(oldest, ack)
    }

    /// The end of what one end has sent and the other may have accepted.
    #[inline(always)]
    pub fn delivered(&self, end: usize) -> u32 {
        let Window { end, limit, .. } = self.windows[end];
        if after(end, limit) { limit } else { end }
    }
}
