//! Whether an instance at this switch is alive.
//!
//! A dead function may fail open, so no sender must be able to make a living one look dead. A firewall that drops all
//! that it is given is silent, and so silence counts only where an answer is *owed*:
//!
//! - An instance that has been seen to pass a [probe](super::probe) owes an answer to each later one.
//! - Any other owes one to ordinary packets, if its profile says that it passes them all.
//! - The rest owe nothing, and die only with their links.
//!
//! Any packet that comes out pays the debt. A flood of denied packets could still crowd the probes out of the
//! instance's queue, so before the verdict it is *doubted*: it gets only probes, and its packets are dropped.
//!
//! New rules may block a probe that used to pass. So an instance that passes packets and no probes no longer owes
//! answers to them, and a dead one is also tried with copies of real packets.

use std::net::IpAddr;

use serde::Serialize;
use weir_wire::build::Mac;

use super::probe::{self, Kind, Prober, Sign};
use super::{MILLISECOND, SECOND, TICK};
use crate::Function;

const HEARTBEAT: u64 = SECOND;
const LEAST_PATIENCE: u64 = 500 * MILLISECOND;
/// So many must go unanswered at each step. Time alone would blame the instance for a pause of the switch.
const MISSES: u32 = 3;
/// The probes lost in a row after which one that passes packets is taken to block them.
const BLOCKED_AFTER: u32 = 5;
/// How often a dead instance is probed, and how often tried.
const RETRY: u64 = 300 * MILLISECOND;
/// How long the output of one that has come back is still discarded, since it may be of trials.
const SETTLING: u64 = 200 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Alive,
    Doubted,
    Dead(Cause),
}

impl Health {
    pub fn is_dead(self) -> bool {
        matches!(self, Self::Dead(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Link,
    Silence,
    /// Its server is not heard from.
    Server,
}

/// What may be expected of a function's instances.
#[derive(Clone, Copy)]
pub struct Habits {
    pub passes_all: bool,
    /// It might carry a packet off in a tunnel, where that would not be known as a probe.
    is_opaque: bool,
    patience: u64,
}

impl Habits {
    pub fn of(function: &Function) -> Self {
        let profile = &function.profile;
        let patience = function.timeout.unwrap_or(profile.delay.saturating_mul(4)).max(LEAST_PATIENCE);
        Self { passes_all: !profile.drops && !profile.opaque, is_opaque: profile.opaque, patience }
    }
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Alive,
    Doubted,
    Dead(Cause),
    Waking {
        cause: Cause,
        at: u64,
    },
}

/// What has gone in since anything came out.
#[derive(Clone, Copy, Default)]
struct Debt {
    since: u64,
    count: u32,
}

impl Debt {
    fn add(&mut self, now: u64) {
        if self.count == 0 {
            self.since = now;
        }
        self.count = self.count.saturating_add(1);
    }

    fn exceeds(self, count: u32, time: u64, now: u64) -> bool {
        self.count >= count && now.saturating_sub(self.since) >= time
    }
}

#[derive(Default)]
pub struct Watch {
    state: State,
    is_down: [bool; 2],
    has_shown_life: bool,
    /// The probe that it has been seen to pass.
    proven: Option<Kind>,
    /// A router's own address on its first link, from the questions that it asks there.
    address: Option<IpAddr>,
    packets: Debt,
    probes: Debt,
    /// The probes since one came back.
    lost: u32,
    turn: u8,
    last_probe: Option<u64>,
    /// The last trial since it died.
    last_trial: Option<u64>,
}

impl Watch {
    pub fn health(&self) -> Health {
        match self.state {
            State::Alive => Health::Alive,
            State::Doubted => Health::Doubted,
            State::Dead(cause) | State::Waking { cause, .. } => Health::Dead(cause),
        }
    }

    pub fn has_shown_life(&self) -> bool {
        self.has_shown_life
    }

    /// It is a bridge that passes probes, as any that is like it would from its start.
    pub fn passes_probes(&self) -> bool {
        matches!(self.proven, Some(Kind::Plain | Kind::Arp))
    }

    pub fn is_probed(&self) -> bool {
        self.proven.is_some()
    }

    pub fn sent(&mut self, bytes: &[u8], now: u64) {
        if probe::is_unicast(bytes) {
            self.packets.add(now);
        }
    }

    /// True if the frame must go no further.
    pub fn hear(&mut self, side: usize, bytes: &[u8], routes: bool, prober: Prober, now: u64) -> bool {
        let was_dead = self.health().is_dead();
        match Sign::of(bytes, side, routes, prober) {
            Sign::Probe(kind) => {
                (self.proven, self.lost) = (Some(kind), 0);
                self.shows_life(now);
                true
            }
            Sign::Stray => true,
            Sign::Question(address) => {
                if side == 0 && self.proven.is_none() {
                    self.address = address.or(self.address);
                }
                // Even a dead router is answered, or it could never forward a trial.
                false
            }
            Sign::Packet => {
                if self.lost >= BLOCKED_AFTER {
                    self.proven = None;
                }
                self.shows_life(now);
                was_dead
            }
            Sign::Chatter => was_dead,
        }
    }

    fn shows_life(&mut self, now: u64) {
        if self.is_down.contains(&true) {
            return;
        }
        self.has_shown_life = true;
        (self.packets, self.probes) = Default::default();
        self.state = match (self.state, self.last_trial.take()) {
            (State::Dead(cause), Some(_)) => State::Waking { cause, at: now.saturating_add(SETTLING) },
            (waking @ State::Waking { .. }, _) => waking,
            _ => State::Alive,
        };
    }

    pub fn set_link(&mut self, side: usize, is_up: bool) {
        let was_down = self.is_down.contains(&true);
        self.is_down[side] = !is_up;
        if self.is_down.contains(&true) {
            self.state = State::Dead(Cause::Link);
        } else if was_down {
            (self.packets, self.probes, self.last_probe) = Default::default();
            // One that can be asked must first show that it is ready.
            if self.proven.is_none() {
                (self.state, self.last_trial) = (State::Alive, None);
            }
        }
    }

    /// Judges it, and says whether a probe is due.
    pub fn tick(&mut self, habits: Habits, now: u64) -> bool {
        let is_probed = self.is_probed();
        let misses_probes = is_probed && self.probes.exceeds(MISSES, habits.patience, now);
        let misses_packets =
            !is_probed && habits.passes_all && self.packets.exceeds(MISSES, habits.patience.saturating_mul(2), now);
        match self.state {
            State::Alive if misses_probes => (self.state, self.probes) = (State::Doubted, Debt::default()),
            State::Alive if misses_packets => self.state = State::Dead(Cause::Silence),
            State::Doubted if misses_probes => self.state = State::Dead(Cause::Silence),
            State::Waking { at, .. } if now >= at => self.state = State::Alive,
            _ => {}
        }
        let interval = match self.state {
            _ if self.is_down.contains(&true) => return false,
            State::Doubted => 0,
            State::Alive if is_probed && (self.probes.count > 0 || self.packets.exceeds(1, TICK, now)) => 0,
            State::Alive if !is_probed && self.lost < BLOCKED_AFTER => 0,
            State::Alive | State::Waking { .. } => HEARTBEAT,
            State::Dead(_) => RETRY,
        };
        self.last_probe.is_none_or(|last| now.saturating_sub(last) >= interval)
    }

    /// For the first port. `router` is the instance's address there, if it routes.
    pub fn probe(&mut self, prober: Prober, habits: Habits, router: Option<Mac>, now: u64) -> Option<Vec<u8>> {
        let bytes = match (router, self.proven) {
            (Some(router), Some(Kind::Expiring)) => prober.expiring(router, self.turn),
            (Some(router), None)
                if !habits.is_opaque
                    && (self.lost < MISSES || self.lost.is_multiple_of(2) || self.address.is_none()) =>
            {
                prober.expiring(router, self.turn)
            }
            (Some(router), _) => probe::question(prober.mac, router, self.address?),
            (None, Some(kind)) => probe::heartbeat(prober.mac, kind),
            (None, None) => {
                probe::heartbeat(prober.mac, if self.lost.is_multiple_of(2) { Kind::Plain } else { Kind::Arp })
            }
        };
        self.probes.add(now);
        self.turn = self.turn.wrapping_add(1);
        self.lost = self.lost.wrapping_add(1);
        self.last_probe = Some(now);
        Some(bytes)
    }

    pub fn wants_trial(&self, now: u64) -> bool {
        matches!(self.state, State::Dead(_))
            && !self.is_down.contains(&true)
            && self.last_trial.is_none_or(|last| now.saturating_sub(last) >= RETRY)
    }

    pub fn tried(&mut self, now: u64) {
        self.last_trial = Some(now);
    }
}
