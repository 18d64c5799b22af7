//! Limits how often a worker asks for [amendments](crate::learn::Amendment), since each may change the tables.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

use crate::learn::{PATIENCE, Proposal};
use crate::{Rate, Tokens};

const PER_WORKER: Rate = Rate { per_second: 16_000, burst: 16_000 };
const PER_PORT: Rate = Rate { per_second: 4000, burst: 4000 };
/// Ports whose numbers differ by a multiple of this have one allowance.
const PORTS: usize = 64;
const REMEMBERED: usize = 4096;

pub struct Petitions {
    /// The latest packet's.
    pub proposal: Proposal,
    hasher: RandomState,
    /// By a hash of the rule that they are about, so that a change of mind is never taken for a repeat.
    recent: Box<[Asked]>,
    worker: Tokens,
    ports: [Tokens; PORTS],
}

#[derive(Clone, Copy, Default)]
struct Asked {
    fingerprint: u64,
    until: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leave {
    Granted,
    /// The same was asked of the same pipeline a moment ago.
    Needless,
    Refused,
}

impl Default for Petitions {
    fn default() -> Self {
        Self {
            proposal: Proposal::default(),
            hasher: RandomState::default(),
            recent: vec![Asked::default(); REMEMBERED].into(),
            worker: Tokens::default(),
            ports: [Tokens::default(); PORTS],
        }
    }
}

impl Petitions {
    pub fn ask_to_learn(&mut self, revision: u64, in_port: u32, now: u64) -> Leave {
        let Proposal { learn, matches, actions } = &self.proposal;
        let rule = self.hasher.hash_one((learn.table, learn.priority, matches));
        let wish = self.hasher.hash_one((revision, learn, actions));
        self.ask(rule, wish, in_port, now)
    }

    pub fn ask_to_shorten(&mut self, rule: impl Hash, revision: u64, in_port: u32, now: u64) -> Leave {
        self.ask(self.hasher.hash_one(rule), revision, in_port, now)
    }

    fn ask(&mut self, rule: u64, wish: u64, in_port: u32, now: u64) -> Leave {
        let (asked, fingerprint) = (&mut self.recent[rule as usize % REMEMBERED], rule ^ wish);
        if asked.fingerprint == fingerprint && now < asked.until {
            return Leave::Needless;
        }
        let port = &mut self.ports[in_port as usize % PORTS];
        if !(port.has(PER_PORT, now) && self.worker.take(PER_WORKER, now)) {
            return Leave::Refused;
        }
        port.take(PER_PORT, now);
        *asked = Asked { fingerprint, until: now + PATIENCE };
        Leave::Granted
    }
}
