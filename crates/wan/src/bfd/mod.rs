//! One BFD session in asynchronous mode (RFC 5880), in the active role.
//!
//! The session knows nothing of addresses: its link has checked those (RFC 5881) before a packet gets here. Besides the
//! periodic packets it sends one at each change of state, so a handshake takes round trips and not seconds.

mod packet;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use self::packet::Control;
use self::packet::diagnostic;
use crate::chance::{Jitter, secret};
use crate::patience::Patience;
use crate::{BfdReport, BfdState};

pub const PORT: u16 = 3784;
/// Any other shows that a router has passed the packet on.
pub const TTL: u8 = 255;
/// The least interval of a session that is not up.
const SLOW: Duration = Duration::from_secs(1);
/// How many answers to pings bring on a packet, after a change of state or a silence.
const NUDGES: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// For sending and for receiving.
    pub interval: Duration,
    pub misses: u8,
}

pub struct Session {
    state: BfdState,
    diagnostic: u8,
    discriminator: u32,
    pub source_port: u16,
    /// The peer's last packet, until its detection time has passed.
    peer: Option<(Control, Patience)>,
    /// These are offered once no poll sequence is under way.
    wanted: Timers,
    offered: Timers,
    /// During a poll sequence, the interval that the peer may still be going by.
    former: Option<Duration>,
    /// None if a packet is due at once.
    last_sent: Option<Instant>,
    owes_final: bool,
    nudges: u8,
    jitter: Jitter,
}

impl Session {
    pub fn new(timers: Timers, seed: u64) -> Self {
        Self {
            state: BfdState::Down,
            diagnostic: diagnostic::NONE,
            discriminator: (secret() as u32).max(1),
            source_port: secret() as u16 | 0xc000,
            peer: None,
            wanted: timers,
            offered: timers,
            former: None,
            last_sent: None,
            owes_final: false,
            nudges: NUDGES,
            jitter: Jitter::new(seed),
        }
    }

    pub fn is_up(&self) -> bool {
        self.state == BfdState::Up
    }

    /// How long the peer may yet be silent, if it is heard at all.
    pub fn patience(&mut self) -> Option<&mut Patience> {
        self.peer.as_mut().map(|(_, patience)| patience)
    }

    pub fn hears_peer(&self) -> bool {
        self.peer.is_some()
    }

    pub fn retime(&mut self, timers: Timers) {
        self.wanted = timers;
        if !self.is_up() {
            self.offered = timers;
        }
    }

    /// False if the packet is not for this session.
    pub fn receive(&mut self, packet: Control, now: Instant) -> bool {
        use BfdState::{AdminDown, Down, Init, Up};
        // The RFC would let a packet that knows neither discriminator end a session that is up. If that is from a peer
        // that has started again, the detection time ends it instead.
        let is_from_peer = self.peer.is_some_and(|(last, _)| last.sender == packet.sender);
        if packet.receiver != self.discriminator && (packet.receiver != 0 || self.is_up() && !is_from_peer) {
            return false;
        }
        if packet.is_final {
            self.former = None;
        } else if self.is_up() && self.former.is_none() && self.offered != self.wanted {
            // The answers to the last poll have ended, so none can be taken for an answer to this one.
            self.former = Some(self.offered.interval);
            self.offered = self.wanted;
        }
        match (self.state, packet.state) {
            (AdminDown, _) => return true,
            (Init | Up, AdminDown) | (Up, Down) => self.change(Down, diagnostic::PEER_SAID_SO),
            (Down, Down) => self.change(Init, self.diagnostic),
            (Down, Init) | (Init, Init | Up) => self.change(Up, diagnostic::NONE),
            _ => {}
        }
        self.owes_final |= packet.is_poll;
        self.peer = Some((packet, Patience::new(now, self.detection(&packet))));
        true
    }

    pub fn expire(&mut self, now: Instant) {
        if self.peer.is_some_and(|(_, patience)| patience.is_over(now)) {
            self.lose_peer(diagnostic::EXPIRED);
        }
    }

    pub fn lose_carrier(&mut self) {
        self.lose_peer(diagnostic::PATH_DOWN);
    }

    /// Each call makes a packet due that says so.
    pub fn turn_off(&mut self) {
        self.change(BfdState::AdminDown, diagnostic::TURNED_OFF);
    }

    /// The path works, as something else has shown. A session that is not up then need not wait out its slow interval.
    pub fn nudge(&mut self, ends_silence: bool) {
        if ends_silence {
            self.nudges = NUDGES;
        }
        if !self.is_up() && self.nudges > 0 && self.may_send_unasked() {
            self.nudges -= 1;
            self.last_sent = None;
        }
    }

    pub fn poll(&mut self, now: Instant) -> Option<Control> {
        let is_final = std::mem::take(&mut self.owes_final);
        if !is_final {
            if self.last_sent.is_some() && self.next_periodic().is_none_or(|due| now < due) {
                return None;
            }
            self.last_sent = Some(now);
            self.jitter.draw(self.offered.misses == 1);
        }
        Some(Control {
            state: self.state,
            diagnostic: self.diagnostic,
            is_poll: self.former.is_some() && !is_final,
            is_final,
            demands: false,
            misses: self.offered.misses,
            sender: self.discriminator,
            receiver: self.peer.map_or(0, |(last, _)| last.sender),
            sends_every: self.offered.interval.max(self.floor()),
            receives_every: self.offered.interval,
        })
    }

    /// When it next has something to do, once [`Session::poll`] has no more.
    pub fn deadline(&self) -> Option<Instant> {
        self.next_periodic().into_iter().chain(self.peer.map(|(_, patience)| patience.end())).min()
    }

    pub fn report(&self) -> BfdReport {
        let detection = self.peer.map_or(Duration::ZERO, |(last, _)| self.detection(&last));
        BfdReport { state: self.state, interval: self.interval(), detection }
    }

    fn change(&mut self, state: BfdState, diagnostic: u8) {
        (self.state, self.diagnostic, self.offered) = (state, diagnostic, self.wanted);
        (self.last_sent, self.nudges) = (None, NUDGES);
        // Leaving the slow interval is a change of timers.
        self.former = Some(self.offered.interval).filter(|&interval| self.is_up() && interval < SLOW);
    }

    fn lose_peer(&mut self, diagnostic: u8) {
        self.peer = None;
        if matches!(self.state, BfdState::Init | BfdState::Up) {
            self.change(BfdState::Down, diagnostic);
        }
    }

    fn floor(&self) -> Duration {
        if self.is_up() { Duration::ZERO } else { SLOW }
    }

    /// It slows down only when the peer has confirmed that it knows.
    fn interval(&self) -> Duration {
        let own = self.offered.interval.min(self.former.unwrap_or(Duration::MAX)).max(self.floor());
        self.peer.map_or(own, |(last, _)| own.max(last.receives_every))
    }

    /// It expects packets sooner only when the peer has confirmed that it knows.
    fn detection(&self, last: &Control) -> Duration {
        self.offered.interval.max(self.former.unwrap_or_default()).max(last.sends_every) * last.misses.into()
    }

    fn may_send_unasked(&self) -> bool {
        self.peer.is_none_or(|(last, _)| {
            let is_on_demand = last.demands && last.state == BfdState::Up && self.is_up() && self.former.is_none();
            !is_on_demand && !last.receives_every.is_zero()
        })
    }

    fn next_periodic(&self) -> Option<Instant> {
        self.last_sent.filter(|_| self.may_send_unasked()).map(|sent| sent + self.jitter.shorten(self.interval()))
    }
}
