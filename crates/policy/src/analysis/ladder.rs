//! A policy as a list of sets, of which the first that holds a connection decides it.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::diagram::{Label, Set};
use super::overlaps::Overlaps;
use super::space::{SCALARS, Space};
use super::witness::Point;
use super::work::Answer;
use crate::Ranges;

/// Of the answers that a ladder remembers.
const MAX_KNOWN_BYTES: usize = 32 << 20;

/// For each variable that is a number, the values that it has in a set.
pub type Hull = [Label; SCALARS];

/// Finds the rungs that may meet a set, without a look at each.
pub struct Ladder {
    pub sets: Vec<Set>,
    hulls: Vec<Hull>,
    /// For each variable, the rungs by the values in their hulls.
    rungs: [IndexMap<Label, Bits, RandomState>; SCALARS],
    /// Of those values.
    overlaps: [Overlaps; SCALARS],
    /// A bit for each rung that meets some values of a variable.
    known: HashMap<(usize, Ranges), Rc<[u64]>>,
    known_bytes: usize,
}

/// The words that have bits for some rungs, each with its position.
type Bits = Vec<(usize, u64)>;

pub enum Climb {
    /// It meets none of the obstacles.
    Past(Point),
    /// The positions of obstacles that together hold the whole set.
    Caught(Vec<usize>),
}

impl Ladder {
    pub fn new(space: &mut Space, sets: Vec<Set>) -> Answer<Self> {
        let hulls = sets.iter().map(|&set| space.sets.hull(set)).collect::<Answer<Vec<Hull>>>()?;
        let mut rungs: [IndexMap<Label, Bits, RandomState>; SCALARS] = Default::default();
        for (at, hull) in hulls.iter().enumerate() {
            for bits in rungs.iter_mut().zip(hull).map(|(rungs, &label)| rungs.entry(label).or_default()) {
                match bits.last_mut() {
                    Some((position, word)) if *position == at / 64 => *word |= 1 << (at % 64),
                    _ => bits.push((at / 64, 1 << (at % 64))),
                }
            }
        }
        let overlaps = rungs.each_ref().map(|rungs| Overlaps::new(rungs.keys().map(|&own| space.sets.values(own))));
        Ok(Self { sets, hulls, rungs, overlaps, known: HashMap::default(), known_bytes: 0 })
    }

    /// In order, all the rungs in a range that meet the set, and perhaps some others.
    pub fn near(&mut self, space: &mut Space, set: Set, range: Range<usize>) -> Answer<Vec<usize>> {
        let mut words = vec![u64::MAX; range.end.div_ceil(64)];
        let hull: Hull = space.sets.hull(set)?;
        for (variable, label) in hull.into_iter().enumerate() {
            if label != space.sets.domain(variable) {
                let meeting = self.meeting(space, variable, label)?;
                words.iter_mut().zip(&*meeting).for_each(|(word, meets)| *word &= meets);
            }
        }
        let ones = |(at, &word): (usize, &u64)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| 64 * at + rest.trailing_zeros() as usize)
        };
        let near: Vec<_> = words.iter().enumerate().flat_map(ones).filter(|at| range.contains(at)).collect();
        space.sets.work.step(words.len() + near.len() / 2).map(|()| near)
    }

    /// The first of some rungs that holds the whole set.
    pub fn first_around(&self, space: &mut Space, set: Set, among: &[usize]) -> Answer<Option<usize>> {
        let (hull, Some(point)): (Hull, _) = (space.sets.hull(set)?, space.point(set)?) else { return Ok(None) };
        for &at in among {
            let is_within = |space: &Space, (&own, wide)| space.sets.values(own).is_within(space.sets.values(wide));
            if space.holds(self.sets[at], &point)?
                && hull.iter().zip(self.hulls[at]).all(|labels| is_within(space, labels))
                && space.is_within(set, self.sets[at])?
            {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn meeting(&mut self, space: &mut Space, variable: usize, label: Label) -> Answer<Rc<[u64]>> {
        let key = (variable, space.sets.values(label).clone());
        let ranges = key.1.iter().len();
        space.sets.work.step(8 + ranges)?;
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let (all, mut words) = (&self.rungs[variable], vec![0; self.sets.len().div_ceil(64)]);
        let mut visits = all.len();
        let (candidates, mut steps) = match self.overlaps[variable].candidates(&key.1, &mut visits) {
            Some(candidates) => (candidates, all.len() - visits),
            None => ((0..all.len()).collect(), 0),
        };
        for (&own, rungs) in candidates.into_iter().filter_map(|at| all.get_index(at)) {
            let own = space.sets.values(own);
            // Large sets that meet soon show it.
            if own.meets(&key.1) {
                rungs.iter().for_each(|&(position, word)| words[position] |= word);
                steps += 2 + rungs.len() / 2;
            } else {
                steps += 2 * ranges.min(own.iter().len());
            }
        }
        space.sets.work.step(steps)?;
        self.known_bytes += 8 * words.len() + 32 * ranges;
        if self.known_bytes > MAX_KNOWN_BYTES {
            (self.known, self.known_bytes) = Default::default();
        }
        Ok(self.known.entry(key).or_insert(words.into()).clone())
    }
}

/// Whether anything in a set gets past all the obstacles.
pub fn climb(space: &mut Space, mut set: Set, obstacles: &[Set]) -> Answer<Climb> {
    let mut caught = Vec::new();
    'points: while let Some(point) = space.point(set)? {
        for (at, &obstacle) in obstacles.iter().enumerate() {
            if space.holds(obstacle, &point)? {
                caught.push(at);
                set = space.sets.minus(set, obstacle)?;
                continue 'points;
            }
        }
        return Ok(Climb::Past(point));
    }
    caught.sort_unstable();
    Ok(Climb::Caught(caught))
}
