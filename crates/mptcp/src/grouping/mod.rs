//! Groups subflows into sessions, from all of their packets or from samples.
//!
//! A token settles the matter. Without one, the method is SAMPO's (Zhang, *Enhancing Networks via Virtualized Network
//! Functions*, chapter 4). A window slides over the packets in steps of half its length. At each step:
//!
//! 1. An [index](span) finds the [lanes](lane) whose ranges of data sequence numbers overlap, or nearly do.
//! 2. Their segments are compared. Within a session they interleave; between sessions they collide.
//!
//! Both levels add to the pair's [`evidence`]. At the end, [`sessions`] merges subflows, the surest pair first.
//! Addresses and ports only tell subflows apart.

mod evidence;
mod lane;
mod sessions;
mod span;
mod subflow;

use foldhash::HashMap;
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Segment, Tuple};

pub use sessions::{Basis, Member, Session};

use crate::{Join, Key, Options};
use evidence::{Collisions, Evidence};
use lane::Lane;
use span::Span;
use subflow::{Pair, Subflow};

pub const MAX_SUBFLOWS: usize = 100_000;
pub const MAX_PAIRS: usize = 1_000_000;
/// A step ends early after this many.
const MAX_STEP_PACKETS: usize = 1 << 20;
/// A range may reach this far beyond its ends for each packet that a sample stands for.
const REACH_PER_PACKET: f64 = 4096.0;
/// A longer leap of TCP's numbers is taken for another connection or a hole in the capture, not for sampling.
const MAX_SAMPLED_LEAP: u32 = 1 << 26;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// In nanoseconds.
    pub window: u64,
    /// One packet in this many is seen. None has it estimated from TCP's sequence numbers.
    pub sampling: Option<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { window: 1_000_000_000, sampling: None }
    }
}

#[derive(Debug)]
pub struct Grouping {
    /// In the order of their first packets.
    pub sessions: Vec<Session>,
    pub sampling: f64,
    /// False if subflows or pairs were left out at a limit.
    pub is_complete: bool,
}

#[derive(Default)]
pub struct Grouper {
    settings: Settings,
    subflows: Vec<Subflow>,
    /// By the lower of a tuple and its reverse.
    by_tuple: HashMap<Tuple, u32>,
    /// The latest subflow to name a token, and its end that owns it.
    by_token: HashMap<u32, (u32, bool)>,
    joins: Vec<Pair>,
    pairs: HashMap<Pair, Evidence>,
    active: Vec<u32>,
    step: u64,
    step_ends: u64,
    step_packets: usize,
    /// TCP data that was sent, and how much of it was seen.
    sent_bytes: u64,
    seen_bytes: u64,
    is_at_limit: bool,
}

impl Grouper {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn add(&mut self, time: u64, tuple: Tuple, segment: &Segment) {
        let options = Options::of(segment).filter(|options| !options.is_malformed);
        let lower = tuple.min(tuple.reversed());
        let Some(id) = self.find(lower, segment, options.is_some()) else { return };
        self.advance(time);
        let sender = tuple != lower;
        self.count(id, sender, segment);
        let Some(options) = options else { return };
        self.note_handshake(id, sender, segment, &options);

        let subflow = &mut self.subflows[id as usize];
        if let Some(mapping) = options.mapping {
            subflow.lanes[usize::from(sender)].add(mapping.sequence, mapping.data_length());
        }
        if let Some(ack) = options.data_ack {
            subflow.lanes[usize::from(!sender)].add(ack, 0);
        }
        if !std::mem::replace(&mut subflow.is_active, true) {
            self.active.push(id);
        }
    }

    pub fn finish(mut self) -> Grouping {
        self.end_step();
        self.end_step();
        // Subflows that say little may never have been in one window.
        let (all, reach) = (Vec::from_iter(0..self.subflows.len() as u32), self.reach());
        self.compare(&all, |lane| Some((lane.life?, reach)));
        let sessions = sessions::merge(&self.subflows, &self.joins, &self.pairs);
        Grouping { sessions, sampling: self.sampling(), is_complete: !self.is_at_limit }
    }

    fn find(&mut self, tuple: Tuple, segment: &Segment, has_options: bool) -> Option<u32> {
        if let Some(&id) = self.by_tuple.get(&tuple) {
            if segment.flags & (SYN | ACK) != SYN || self.subflows[id as usize].syn == Some(segment.seq) {
                return Some(id);
            }
            self.by_tuple.remove(&tuple);
        }
        let is_full = self.subflows.len() == MAX_SUBFLOWS;
        self.is_at_limit |= has_options && is_full;
        (has_options && !is_full).then(|| {
            let id = self.subflows.len() as u32;
            self.subflows.push(Subflow { tuple, ..Subflow::default() });
            self.by_tuple.insert(tuple, id);
            id
        })
    }

    fn count(&mut self, id: u32, sender: bool, segment: &Segment) {
        let subflow = &mut self.subflows[id as usize];
        subflow.packets += 1;
        subflow.bytes += u64::from(segment.data_len);
        if segment.data_len > 0 {
            let reached = &mut subflow.reached[usize::from(sender)];
            match reached.map(|reached| segment.end().wrapping_sub(reached)) {
                // What fills a hole was sent, and counted, before.
                Some(leap) if leap.wrapping_neg() <= MAX_SAMPLED_LEAP => {
                    self.seen_bytes += u64::from(segment.data_len);
                    return;
                }
                Some(leap @ ..=MAX_SAMPLED_LEAP) => {
                    self.sent_bytes += u64::from(leap);
                    self.seen_bytes += u64::from(segment.data_len);
                }
                _ => {}
            }
            *reached = Some(segment.end());
        }
    }

    fn note_handshake(&mut self, id: u32, sender: bool, segment: &Segment, options: &Options) {
        let (subflow, is_request) = (&mut self.subflows[id as usize], segment.flags & (SYN | ACK) == SYN);
        subflow.is_multipath |= !is_request || options.join.is_some();
        if segment.has(SYN) {
            subflow.opener = Some(sender == is_request);
            subflow.syn = subflow.syn.or(is_request.then_some(segment.seq));
        }
        if let Some(capable) = options.capable {
            (subflow.is_initial, subflow.version) = (true, Some(capable.version));
            subflow.opener = subflow.opener.or(Some(sender));
            for (owner, key) in [(sender, capable.sender_key), (!sender, capable.receiver_key)] {
                let known = &mut subflow.tokens[usize::from(owner)];
                let Some(key) = key.filter(|_| known.is_none()).map(|key| Key::new(key, capable.version)) else {
                    continue;
                };
                *known = Some(key.token);
                self.by_token.insert(key.token, (id, owner));
                subflow.lanes[usize::from(owner)].add(key.first_byte(), 0);
            }
        }
        let owner = !sender;
        if let (Some(Join::Request { token }), known @ None) = (options.join, &mut subflow.tokens[usize::from(owner)]) {
            *known = Some(token);
            let (first, end) = *self.by_token.entry(token).or_insert((id, owner));
            self.joins.push(Pair { first, second: id, is_flipped: end != owner });
        }
    }

    fn advance(&mut self, time: u64) {
        let length = self.settings.window / 2;
        if time >= self.step_ends || self.step_packets == MAX_STEP_PACKETS {
            self.end_step();
            if time.saturating_sub(self.step_ends) >= length {
                self.end_step();
            }
            self.step_ends = time.saturating_add(length);
        }
        self.step_packets += 1;
    }

    fn end_step(&mut self) {
        let (mut active, reach) = (std::mem::take(&mut self.active), self.reach());
        self.compare(&active, |lane| Some((lane.window()?, lane.largest_leap().max(reach))));
        active.retain(|&id| {
            let subflow = &mut self.subflows[id as usize];
            subflow.lanes.iter_mut().for_each(|lane| lane.end_step(self.step));
            subflow.is_active = subflow.lanes.iter().any(|lane| lane.window().is_some());
            subflow.is_active
        });
        (self.active, self.step, self.step_packets) = (active, self.step + 1, 0);
    }

    /// `range` gives a lane's range, and how far beyond it the packets that were not seen may lie.
    fn compare(&mut self, subflows: &[u32], range: impl Fn(&Lane) -> Option<(Span, u64)>) {
        let lane = |id: u32, end: usize| &self.subflows[id as usize].lanes[end];
        let ends = subflows.iter().flat_map(|&id| [(id, 0), (id, 1)]);
        let listed = |(id, end)| range(lane(id, end)).map(|(span, reach)| ((id, end, span), span.widened(reach)));
        let (lanes, spans): (Vec<_>, Vec<_>) = ends.filter_map(listed).unzip();
        let segments: Vec<_> = lanes.iter().map(|&(id, end, _)| lane(id, end).segments()).collect();
        for (one, other) in span::overlapping(&spans) {
            let mut both = [one, other].map(|at| lanes[at as usize]);
            both.sort_by_key(|&(id, ..)| id);
            let [(first, end, span), (second, second_end, second_span)] = both;
            if first == second {
                continue;
            }
            let pair = Pair { first, second, is_flipped: end != second_end };
            let collisions = Collisions::between(&segments[one as usize], &segments[other as usize]);
            let evidence =
                Evidence { chances: [span.chance(second_span), 1.0], crowd: subflows.len() as u32, collisions };
            if self.pairs.len() < MAX_PAIRS || self.pairs.contains_key(&pair) {
                *self.pairs.entry(pair).or_insert(Evidence::NONE) += evidence.flipped_if(end == 1);
            } else {
                self.is_at_limit = true;
            }
        }
    }

    fn sampling(&self) -> f64 {
        self.settings.sampling.map_or(self.sent_bytes as f64 / self.seen_bytes.max(1) as f64, f64::from).max(1.0)
    }

    fn reach(&self) -> u64 {
        (self.sampling() * REACH_PER_PACKET) as u64
    }
}
