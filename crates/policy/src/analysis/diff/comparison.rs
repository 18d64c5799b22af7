//! The search for pairs of rungs that decide some traffic differently, and the words for it.

use std::sync::Arc;

use weir_wire::numbers::ip::TCP;

use super::rungs::{Effect, Rung, Side, twins};
use super::{Diff, Difference, Exception, MAX_CHANGES, Version};
use crate::analysis::diagram::{Op, Set};
use crate::analysis::ladder::{Climb, climb};
use crate::analysis::space::{Space, variable};
use crate::analysis::wording::Wording;
use crate::analysis::work::{Answer, TooHard};
use crate::analysis::{example, settings};
use crate::{Axis, Ground, Policy};

const MAX_EXCEPTIONS: usize = 20;

pub struct Comparison<'a> {
    space: Space<'a>,
    sides: [Side; 2],
    /// What is possible, and not spoofed in both.
    relevant: Set,
    likely: [Set; 2],
    tcp: Set,
}

impl<'a> Comparison<'a> {
    pub fn new(policies: [&'a Policy; 2], budget: u64) -> Answer<Self> {
        let mut space = Space::new(&policies, budget);
        let (possible, spoofed) = (space.possible()?, [space.spoofed(0)?, space.spoofed(1)?]);
        let either = [space.sets.fold(Op::Or, &spoofed[0])?, space.sets.fold(Op::Or, &spoofed[1])?];
        let always = space.sets.fold(Op::And, &either)?;
        let relevant = space.sets.minus(possible, always)?;
        // Way by way, so that a change to a `net` is not described by every `mac`.
        let mut only_in = |side: usize| {
            let ways = (0..2).map(|way| space.sets.minus(spoofed[side][way], spoofed[1 - side][way]));
            ways.collect::<Answer<Vec<_>>>().and_then(|ways| space.sets.fold(Op::Or, &ways))
        };
        let spoofed = [only_in(0)?, only_in(1)?];
        let renamed = settings::renamed_profiles(policies[0], policies[1]);
        let old = Side::new(&mut space, 0, spoofed[0], |name| renamed.get(name).unwrap_or(name).clone())?;
        let mut sides = [old, Side::new(&mut space, 1, spoofed[1], Arc::clone)?];
        for (old, new) in twins(&sides, policies) {
            (sides[0].rungs[old].twin, sides[1].rungs[new].twin) = (Some(new), Some(old));
        }
        let tcp = space.sets.test(variable(Axis::Service), &Axis::protocol(TCP).into())?;
        let likely = example::likely(&mut space)?;
        Ok(Self { space, sides, relevant, likely, tcp })
    }

    pub fn search(&mut self, diff: &mut Diff) -> Answer<()> {
        let (mark, mut seen) = (self.space.sets.mark(), foldhash::HashSet::default());
        for (of_verdict, side) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
            for at in 0..self.sides[side].rungs.len() {
                self.space.begin_question(mark);
                let rivals = self.rivals(side, at, of_verdict).inspect_err(|_| diff.is_incomplete = true);
                for rival in rivals.unwrap_or_default() {
                    let pair = if side == 0 { [at, rival] } else { [rival, at] };
                    if !seen.insert(pair) {
                        continue;
                    }
                    self.space.begin_question(mark);
                    match self.change(pair) {
                        Ok(Some(_)) if diff.changes.len() == MAX_CHANGES => return Err(TooHard),
                        Ok(change) => diff.changes.extend(change),
                        Err(TooHard) if self.space.sets.work.is_spent() => return Err(TooHard),
                        Err(TooHard) => diff.is_incomplete = true,
                    }
                }
            }
        }
        Ok(())
    }

    /// What a rung holds, less what its twin takes before a rung of the other list can.
    fn alone(&mut self, side: usize, at: usize, before: usize) -> Answer<Set> {
        let twin = self.sides[side].rungs[at].twin.filter(|&twin| twin < before);
        let twin = twin.map_or(Set::NONE, |twin| self.sides[1 - side].ladder.sets[twin]);
        self.space.sets.minus(self.sides[side].ladder.sets[at], twin)
    }

    /// The rungs of the other list that may treat differently what this one holds and its twin does not.
    fn rivals(&mut self, side: usize, at: usize, of_verdict: bool) -> Answer<Vec<usize>> {
        let alone = self.alone(side, at, usize::MAX)?;
        let alone = self.space.sets.and(alone, self.relevant)?;
        if self.space.is_empty(alone)? {
            return Ok(Vec::new());
        }
        // Up to the last pair of twins, the other list has had its turn.
        let earlier = self.sides[side].rungs[..=at].iter().rev().find_map(|rung| rung.twin);
        self.space.sets.work.step(at / 16)?;
        let others = earlier.map_or(0, |twin| twin + 1)..self.sides[1 - side].rungs.len();
        let mut near = self.sides[1 - side].ladder.near(&mut self.space, alone, others)?;
        if let Some(last) = self.sides[1 - side].ladder.first_around(&mut self.space, alone, &near)? {
            near.retain(|&rival| rival <= last);
        }
        let own = &self.sides[side].rungs[at].effect;
        let differs = |other: &Effect| own != other && (own.verdict != other.verdict) == of_verdict;
        near.retain(|&rival| differs(&self.sides[1 - side].rungs[rival].effect));
        Ok(near)
    }

    /// What these two rungs decide, if anything.
    fn change(&mut self, pair: [usize; 2]) -> Answer<Option<Difference>> {
        let (old, new) = (self.alone(0, pair[0], pair[1])?, self.alone(1, pair[1], pair[0])?);
        let mut outline = self.space.sets.and(old, new)?;
        let [old, new] = [0, 1].map(|side| &self.sides[side].rungs[pair[side]].effect);
        if (old.verdict, &old.profiles, &old.functions, &old.handoff)
            == (new.verdict, &new.profiles, &new.functions, &new.handoff)
        {
            // Only TCP has a handshake to do without.
            outline = self.space.sets.and(outline, self.tcp)?;
        }
        let set = self.space.sets.and(outline, self.relevant)?;
        if self.space.is_empty(set)? {
            return Ok(None);
        }
        let (mut earlier, mut obstacles, mut seen) = (Vec::new(), Vec::new(), foldhash::HashSet::default());
        for side in [1, 0] {
            let Side { ladder, rungs } = &mut self.sides[side];
            for at in ladder.near(&mut self.space, set, 0..pair[side])? {
                // Another rule's trials are within that rule's own rung.
                let is_own = rungs[at].handling.decision.ground == rungs[pair[side]].handling.decision.ground;
                if (is_own || rungs[at].trial.is_none()) && seen.insert(ladder.sets[at]) {
                    earlier.push((side, at));
                    obstacles.push(ladder.sets[at]);
                }
            }
        }
        self.space.sets.work.step(4 * obstacles.len())?;
        let Climb::Past(point) = climb(&mut self.space, set, &obstacles)? else { return Ok(None) };
        let point = example::realistic(&mut self.space, set, &obstacles, &self.likely).ok().flatten().unwrap_or(point);

        let handlings = [0, 1].map(|side| self.sides[side].rungs[pair[side]].handling.clone());
        let example = [0, 1].map(|side| self.space.traffic(side, &point));
        if (0..2).any(|side| self.space.policies[side].decide(&example[side]) != handlings[side].decision) {
            debug_assert!(false, "the plain reading does not confirm {example:?}");
            return Err(TooHard);
        }
        self.space.sets.work.step(8 * (pair[0] + pair[1]))?;
        let mut change = Difference {
            handlings,
            parts: Vec::new(),
            exceptions: Vec::new(),
            is_abridged: false,
            example,
            axes: point.axes,
        };
        change.is_abridged |= self.describe(&mut change, pair, outline, &earlier).is_err();
        Ok(Some(change))
    }

    /// Takes earlier rungs out of the outline where that keeps it simple, and names the others.
    fn describe(
        &mut self,
        change: &mut Difference,
        pair: [usize; 2],
        outline: Set,
        earlier: &[(usize, usize)],
    ) -> Answer<()> {
        let mut wording = Wording::new(outline, self.relevant);
        let rules = |side: usize, at: usize| {
            let rung: &Rung = &self.sides[side].rungs[at];
            let ground = if let Ground::Rule(at) = rung.handling.decision.ground { Some(at) } else { None };
            rung.trial.into_iter().chain(ground).map(move |rule| (side, rule))
        };
        for (side, at) in pair.into_iter().enumerate() {
            let twin = self.sides[side].rungs[at].twin.into_iter().flat_map(|twin| rules(1 - side, twin));
            wording.draw_on(rules(side, at).chain(twin));
        }
        for &(side, at) in earlier {
            let set = self.sides[side].ladder.sets[at];
            if !wording.meets(&mut self.space, set)? {
                continue;
            }
            if wording.take_out(&mut self.space, set)? {
                wording.draw_on(rules(side, at));
            } else if change.exceptions.len() < MAX_EXCEPTIONS {
                let (version, rule) = ([Version::Old, Version::New][side], rules(side, at).next().map(|first| first.1));
                change.exceptions.push(Exception { version, rule });
            } else {
                change.is_abridged = true;
                break;
            }
        }
        let is_whole;
        (change.parts, is_whole) = wording.parts(&mut self.space)?;
        change.is_abridged |= !is_whole;
        Ok(())
    }
}
