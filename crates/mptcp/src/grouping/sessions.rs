//! Merges subflows into sessions.
//!
//! A pair only proposes a merge. It is judged by what the busiest subflows of both groups say, so that one which met two
//! sessions by chance cannot join them.

use foldhash::HashMap;
use weir_wire::Tuple;

use super::evidence::Evidence;
use super::subflow::{Pair, Subflow};
use crate::Version;

/// Joining strangers does more harm than leaving a subflow alone.
const MIN_CONFIDENCE: f64 = 0.99;
/// A pair with worse odds than these proposes nothing.
const MIN_LOG_ODDS: f64 = -4.0;
/// A usual receive window, which is how far a slow subflow can fall behind. Distances beyond it grow unlikely.
const USUAL_DISTANCE: f64 = (4 << 20) as f64;
/// No receiver lets the subflows of a session drift further apart.
const MAX_DISTANCE: u64 = 1 << 28;
const MAX_WITNESSES: usize = 4;

#[derive(Debug, PartialEq)]
pub struct Session {
    /// Known only from the first subflow's handshake.
    pub version: Option<Version>,
    /// The client's and the server's.
    pub tokens: [Option<u32>; 2],
    /// That of its least sure merge. None if it has one subflow.
    pub confidence: Option<f64>,
    pub subflows: Vec<Member>,
}

#[derive(Debug, PartialEq)]
pub struct Member {
    /// From the session's client to its server.
    pub tuple: Tuple,
    pub packets: u64,
    /// Of TCP data.
    pub bytes: u64,
    /// What first tied it to another subflow.
    pub basis: Option<Basis>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    Token,
    Numbers { confidence: f64 },
}

impl Basis {
    pub fn confidence(self) -> f64 {
        match self {
            Self::Token => 1.0,
            Self::Numbers { confidence } => confidence,
        }
    }
}

#[derive(Default)]
struct Group {
    members: Vec<u32>,
    /// The members with the most packets.
    witnesses: Vec<u32>,
    tokens: [Option<u32>; 2],
    confidence: Option<f64>,
}

#[derive(Clone, Copy)]
struct Place {
    group: usize,
    /// The subflow's end 0 is the group's end 1.
    is_flipped: bool,
    basis: Option<Basis>,
}

struct Merger<'a> {
    subflows: &'a [Subflow],
    pairs: &'a HashMap<Pair, Evidence>,
    places: Vec<Place>,
    groups: Vec<Group>,
}

pub(super) fn merge(subflows: &[Subflow], joins: &[Pair], pairs: &HashMap<Pair, Evidence>) -> Vec<Session> {
    let alone = |(subflow, id): (&Subflow, u32)| {
        let group = Group { members: vec![id], witnesses: vec![id], tokens: subflow.tokens, confidence: None };
        (Place { group: id as usize, is_flipped: false, basis: None }, group)
    };
    let (places, groups) = subflows.iter().zip(0..).map(alone).unzip();
    let mut merger = Merger { subflows, pairs, places, groups };
    joins.iter().for_each(|&pair| merger.unite(pair, Basis::Token));

    let odds = |(&pair, &evidence): (&Pair, &Evidence)| Some((merger.tempered(evidence, &[pair])?.log_odds(), pair));
    let hopeful = pairs.iter().filter(|(_, evidence)| evidence.log_odds() >= MIN_LOG_ODDS);
    let mut proposals: Vec<_> = hopeful.filter_map(odds).filter(|&(odds, _)| odds >= MIN_LOG_ODDS).collect();
    proposals.sort_unstable_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
    // Groups that have grown may have the evidence that their members lacked.
    for &(_, pair) in proposals.iter().chain(&proposals) {
        if let Some(confidence) = merger.judge(pair).filter(|&confidence| confidence >= MIN_CONFIDENCE) {
            merger.unite(pair, Basis::Numbers { confidence });
        }
    }

    let mut groups = std::mem::take(&mut merger.groups);
    groups.retain(|group| group.members.iter().any(|&id| subflows[id as usize].is_multipath));
    groups.iter_mut().for_each(|group| group.members.sort_unstable());
    groups.sort_unstable_by_key(|group| group.members.first().copied());
    groups.iter().map(|group| merger.describe(group)).collect()
}

impl Merger<'_> {
    /// The places of a pair's subflows, and whether it has the groups' ends opposite. None if they are one group.
    fn relate(&self, pair: Pair) -> Option<([Place; 2], bool)> {
        let [one, other] = [pair.first, pair.second].map(|id| self.places[id as usize]);
        (one.group != other.group).then_some(([one, other], one.is_flipped ^ other.is_flipped ^ pair.is_flipped))
    }

    fn judge(&self, proposal: Pair) -> Option<f64> {
        let ([place, other_place], are_opposite) = self.relate(proposal)?;
        let (group, other) = (&self.groups[place.group], &self.groups[other_place.group]);
        let tokens = |end: usize| group.tokens[end].zip(other.tokens[end ^ usize::from(are_opposite)]);
        if (0..2).filter_map(tokens).any(|(one, other)| one != other) {
            return None;
        }
        let is_flipped = |id: u32| self.places[id as usize].is_flipped;
        let pair =
            |first, second| Pair { first, second, is_flipped: is_flipped(first) ^ is_flipped(second) ^ are_opposite };
        let mut across = vec![proposal];
        for &first in &group.witnesses {
            across.extend(other.witnesses.iter().map(|&second| pair(first, second)).filter(|&pair| pair != proposal));
        }
        let mut sum = Evidence::NONE;
        for &pair in &across {
            sum += self.evidence(pair).flipped_if(is_flipped(pair.first) != place.is_flipped);
        }
        Some(self.tempered(sum, &across)?.confidence())
    }

    /// By the ends of the pair's first subflow.
    fn evidence(&self, pair: Pair) -> Evidence {
        let stored = Pair { first: pair.first.min(pair.second), second: pair.first.max(pair.second), ..pair };
        self.pairs.get(&stored).map_or(Evidence::NONE, |found| found.flipped_if(stored != pair && pair.is_flipped))
    }

    /// Sessions whose numbers cross meet closely too, so lanes count as no closer than they stayed. None if they were too
    /// far apart for one session. The evidence is by the ends of the first pair's first subflow.
    fn tempered(&self, mut evidence: Evidence, across: &[Pair]) -> Option<Evidence> {
        let is_flipped = |pair: &Pair| self.places[pair.first as usize].is_flipped;
        let reference = is_flipped(across.first()?);
        for (end, chance) in evidence.chances.iter_mut().enumerate() {
            let (mut gaps, mut space) = (Vec::new(), f64::INFINITY);
            for pair in across {
                let end = end ^ usize::from(is_flipped(pair) != reference);
                let one = &self.subflows[pair.first as usize].lanes[end];
                let other = &self.subflows[pair.second as usize].lanes[end ^ usize::from(pair.is_flipped)];
                gaps.extend(one.gaps(other));
                space = one.life.zip(other.life).map_or(space, |(one, other)| space.min(one.space(other)));
            }
            // The median, since a subflow that is cut off goes on repeating old numbers.
            gaps.sort_unstable();
            let distance = gaps.get(gaps.len() / 2).copied().unwrap_or(0);
            if distance > MAX_DISTANCE {
                return None;
            }
            let oddness = (1.0 + distance as f64 / USUAL_DISTANCE).powi(3);
            *chance = chance.max(2.0 * distance as f64 / space * oddness);
        }
        Some(evidence)
    }

    fn unite(&mut self, pair: Pair, basis: Basis) {
        let Some((places, are_opposite)) = self.relate(pair) else { return };
        let mut order = places.map(|place| place.group);
        order.sort_by_key(|&group| self.groups[group].members.len());
        let (mut small, large) = (std::mem::take(&mut self.groups[order[0]]), &mut self.groups[order[1]]);
        for &id in &small.members {
            let place = &mut self.places[id as usize];
            (place.group, place.is_flipped) = (order[1], place.is_flipped ^ are_opposite);
        }
        for id in [pair.first, pair.second] {
            self.places[id as usize].basis.get_or_insert(basis);
        }
        small.tokens.rotate_left(are_opposite.into());
        large.tokens = [0, 1].map(|end| large.tokens[end].or(small.tokens[end]));
        large.confidence =
            Some([large.confidence, small.confidence].into_iter().flatten().fold(basis.confidence(), f64::min));
        large.members.extend(small.members);
        large.witnesses.extend(small.witnesses);
        large.witnesses.sort_by_key(|&id| std::cmp::Reverse(self.subflows[id as usize].packets));
        large.witnesses.truncate(MAX_WITNESSES);
    }

    fn describe(&self, group: &Group) -> Session {
        let members = || group.members.iter().map(|&id| (&self.subflows[id as usize], self.places[id as usize]));
        // Without any handshake, the client is taken to have the higher port.
        let best_informed = members().min_by_key(|(subflow, _)| (!subflow.is_initial, subflow.opener.is_none()));
        let client = best_informed.is_some_and(|(subflow, place)| {
            subflow.opener.unwrap_or(subflow.tuple.src_port < subflow.tuple.dst_port) ^ place.is_flipped
        });
        let member = |(subflow, place): (&Subflow, Place)| {
            let tuple = if place.is_flipped == client { subflow.tuple } else { subflow.tuple.reversed() };
            Member { tuple, packets: subflow.packets, bytes: subflow.bytes, basis: place.basis }
        };
        Session {
            version: members().find_map(|(subflow, _)| subflow.version),
            tokens: [client, !client].map(|end| group.tokens[usize::from(end)]),
            confidence: group.confidence,
            subflows: members().map(member).collect(),
        }
    }
}
