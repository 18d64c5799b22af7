//! Keeps a flood of alerts from flooding the log.
//!
//! The first alert for a rule, signature, source and destination is written at once. Its repeats are counted, and
//! written as one summary every few seconds. Written alerts spend tokens, of their own kind (rule and signature) and
//! of all kinds together. Without tokens or room, an alert is counted with the rest of its kind instead, whatever its
//! addresses. The first alert of a kind needs no token, so a rare one survives any flood. No count is ever lost.

use foldhash::HashMap;
use weir_wire::Address;

use crate::{Alert, Event, NEVER, Rate, SECOND, Tokens};

const SUMMARY_INTERVAL: u64 = 5 * SECOND;
const MAX_PAIRS: usize = 8192;
const KIND_RATE: Rate = Rate { per_second: 100, burst: 1000 };
const OVERALL_RATE: Rate = Rate { per_second: 1000, burst: 5000 };

/// A rule, a signature and an outcome.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kind {
    /// The revision at which the rule came, and its number.
    pub rule: (u64, u32),
    pub signature: (u32, u32, u32),
    /// A detector that fires on the kernel's counts blocks only the packets after them, and the log must show both.
    pub blocked: bool,
}

/// The alerts not yet written, as the last of them with their count.
#[derive(Default)]
struct Pending(Option<Alert>);

impl Pending {
    fn add(&mut self, mut alert: Alert) {
        alert.count += self.0.as_ref().map_or(0, |earlier| earlier.count);
        self.0 = Some(alert);
    }
}

#[derive(Default)]
struct Overflow {
    tokens: Tokens,
    pending: Pending,
}

pub struct Folder {
    pairs: HashMap<(Kind, Option<(Address, Address)>), Pending>,
    kinds: HashMap<Kind, Overflow>,
    tokens: Tokens,
    deadline: u64,
}

impl Folder {
    pub fn new() -> Self {
        Self { pairs: HashMap::default(), kinds: HashMap::default(), tokens: Tokens::default(), deadline: NEVER }
    }

    pub fn deadline(&self) -> u64 {
        self.deadline
    }

    pub fn add(&mut self, kind: Kind, alert: Alert, now: u64, events: &mut Vec<Event>) {
        let pair = (kind, alert.tuple.map(|tuple| (tuple.src, tuple.dst)));
        if let Some(pending) = self.pairs.get_mut(&pair) {
            return pending.add(alert);
        }
        self.deadline = self.deadline.min(now + SUMMARY_INTERVAL);
        let first_of_kind = !self.kinds.contains_key(&kind);
        let overflow = self.kinds.entry(kind).or_default();
        let room = self.pairs.len() < MAX_PAIRS;
        if first_of_kind || room && overflow.tokens.take(KIND_RATE, now) && self.tokens.take(OVERALL_RATE, now) {
            self.pairs.insert(pair, Pending::default());
            events.push(Event::Alert(alert));
        } else {
            overflow.pending.add(alert);
        }
    }

    /// Writes the summaries, and forgets whatever has been quiet since the last time.
    pub fn summarise(&mut self, now: u64, events: &mut Vec<Event>) {
        let mut summaries = Vec::new();
        self.pairs.retain(|(kind, _), pending| {
            let Some(alert) = pending.0.take() else { return false };
            let overflow = self.kinds.entry(*kind).or_default();
            if overflow.tokens.take(KIND_RATE, now) && self.tokens.take(OVERALL_RATE, now) {
                summaries.push(alert);
            } else {
                overflow.pending.add(alert);
            }
            true
        });
        self.kinds.retain(|_, overflow| {
            let pending = overflow.pending.0.take();
            let active = pending.is_some() || !overflow.tokens.is_full(now);
            summaries.extend(pending);
            active
        });
        summaries.sort_by_key(|alert| (alert.time, alert.packet_number, alert.signature.id));
        events.extend(summaries.into_iter().map(Event::Alert));
        self.deadline = if self.pairs.is_empty() && self.kinds.is_empty() { NEVER } else { now + SUMMARY_INTERVAL };
    }
}
