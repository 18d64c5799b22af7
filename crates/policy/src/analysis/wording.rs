//! A set of traffic, in the words of the rules that it comes from.
//!
//! The set's boxes are joined into *parts*, each of which is a product of one set for each [`Key`]. Each of those is
//! then put in the shortest of several ways, with the names of groups and services counted as short.

use std::sync::Arc;

use foldhash::HashSet;
use indexmap::{IndexMap, IndexSet};
use weir_facts::{End, Subject};

use super::diagram::{Op, Set};
use super::space::{APP, AXES, SCALARS, Space};
use super::work::{Answer, TooHard};
use crate::{Axis, Condition, Test};

const MAX_BOXES: usize = 256;
/// Of the groups, services and lists that are tried as words.
const MAX_TERMS: usize = 64;
/// Of the lists of names in one box, when a rule is taken out.
const MAX_LISTS: usize = 4;

/// What one key of a rule would say. Each word is a value that a policy could have there. A name that the two
/// versions define differently ends in ` (old)` or ` (new)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Phrase {
    pub key: &'static str,
    /// Empty for `any`.
    pub any_of: Vec<String>,
    pub except: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    From,
    To,
    Service,
    App,
    ServerName,
    Class,
    Vlan,
    Time,
}

impl Key {
    const ALL: [(Self, &str); 8] = [
        (Self::From, "from"),
        (Self::To, "to"),
        (Self::Service, "service"),
        (Self::App, "app"),
        (Self::ServerName, "server_name"),
        (Self::Class, "class"),
        (Self::Vlan, "vlan"),
        (Self::Time, "time"),
    ];

    fn of_end(end: End) -> Self {
        if end == End::Client { Self::From } else { Self::To }
    }

    fn of_axis(axis: Axis) -> Self {
        match axis {
            Axis::Address(end) | Axis::Mac(end) | Axis::Port(end) => Self::of_end(end),
            Axis::Service => Self::Service,
            Axis::Vlan => Self::Vlan,
            Axis::Minute => Self::Time,
        }
    }

    fn of_subject(subject: Subject) -> Self {
        match subject {
            Subject::App => Self::App,
            Subject::Host => Self::ServerName,
            Subject::Class => Self::Class,
            Subject::Name(end, _) => Self::of_end(end),
        }
    }

    fn of_variable(space: &Space, variable: usize) -> Self {
        match variable {
            ..APP => Self::of_axis(AXES[variable]),
            APP => Self::App,
            _ => Self::of_subject(space.lists[variable - SCALARS].subject),
        }
    }

    /// None unless all its tests have one.
    fn of_condition(condition: &Condition) -> Option<Self> {
        let (mut key, mut is_mixed) = (None, false);
        condition.each_test(&mut HashSet::default(), &mut |test| {
            let own = match test {
                Test::In(axis, _) => Self::of_axis(*axis),
                Test::Fact(subject, _) => Self::of_subject(*subject),
            };
            is_mixed |= key.replace(own).is_some_and(|other| other != own);
        });
        key.filter(|_| !is_mixed)
    }
}

type Part = [Set; Key::ALL.len()];

/// Some words, and how hard they are to read.
#[derive(Clone, Default)]
struct Words {
    words: Vec<String>,
    weight: usize,
}

impl Words {
    fn literal(words: Vec<String>) -> Self {
        Self { weight: words.iter().map(|word| word.len() + 2).sum(), words }
    }

    fn add(&mut self, more: &Self) {
        self.words.extend_from_slice(&more.words);
        self.weight += more.weight;
    }
}

/// Something that a rule says.
struct Term {
    key: Key,
    set: Set,
    words: Words,
}

pub struct Wording {
    set: Set,
    /// Nothing need be said of other traffic.
    relevant: Set,
    /// Each by its side and its position.
    rules: IndexSet<(usize, usize)>,
}

impl Wording {
    pub fn new(set: Set, relevant: Set) -> Self {
        Self { set, relevant, rules: IndexSet::new() }
    }

    pub fn draw_on(&mut self, rules: impl Iterator<Item = (usize, usize)>) {
        self.rules.extend(rules);
    }

    pub fn meets(&self, space: &mut Space, other: Set) -> Answer<bool> {
        let set = space.sets.and(self.set, self.relevant)?;
        space.meet(set, other)
    }

    /// Does nothing, and returns false, if the rest would be harder to describe.
    pub fn take_out(&mut self, space: &mut Space, other: Set) -> Answer<bool> {
        let rest = space.sets.minus(self.set, other)?;
        let boxes = space.sets.paths(rest, MAX_BOXES);
        let is_simple = boxes.len() < MAX_BOXES
            && boxes.iter().all(|path| path.iter().filter(|step| step.0 >= SCALARS).count() <= MAX_LISTS)
            && self.products(space, rest)?.0.len() <= self.products(space, self.set)?.0.len();
        if is_simple {
            self.set = rest;
        }
        Ok(is_simple)
    }

    /// With whether they are all.
    pub fn parts(&self, space: &mut Space) -> Answer<(Vec<Vec<Phrase>>, bool)> {
        let ((products, is_whole), terms) = (self.products(space, self.set)?, self.terms(space)?);
        let mut parts = Vec::new();
        for product in products {
            let mut phrases = Vec::new();
            for ((key, name), set) in Key::ALL.into_iter().zip(product).filter(|&(_, set)| set != Set::ALL) {
                let phrase = |any_of, except| Phrase { key: name, any_of, except };
                if matches!(key, Key::ServerName | Key::Class) {
                    let (mut needed, barred) = space.patterns(&space.sets.paths(set, 1).concat());
                    let last = needed.pop().unwrap_or_default();
                    phrases.extend(needed.into_iter().map(|any_of| phrase(any_of, Vec::new())));
                    phrases.push(phrase(last, barred));
                } else {
                    let terms: Vec<_> = terms.iter().filter(|term| term.key == key).collect();
                    let (any_of, except) = shortest(space, set, &terms)?;
                    phrases.push(phrase(any_of.words, except.words));
                }
            }
            parts.push(phrases);
        }
        Ok((parts, is_whole))
    }

    fn products(&self, space: &mut Space, set: Set) -> Answer<(Vec<Part>, bool)> {
        let (boxes, mut parts) = (space.sets.paths(set, MAX_BOXES), Vec::new());
        for path in &boxes {
            let mut part = [Set::ALL; Key::ALL.len()];
            for (factor, (key, _)) in part.iter_mut().zip(Key::ALL) {
                let steps: Vec<_> =
                    path.iter().copied().filter(|step| Key::of_variable(space, step.0) == key).collect();
                *factor = space.sets.of_path(steps.into_iter())?;
            }
            parts.push(part);
        }
        for key in [Key::To, Key::From, Key::To] {
            let mut alike: IndexMap<Part, Vec<Set>> = IndexMap::new();
            for mut part in parts {
                let own = std::mem::replace(&mut part[key as usize], Set::NONE);
                alike.entry(part).or_default().push(own);
            }
            let join = |(mut part, own): (Part, Vec<Set>)| {
                part[key as usize] = space.sets.fold(Op::Or, &own)?;
                Ok(part)
            };
            parts = alike.into_iter().map(join).collect::<Answer<_>>()?;
        }
        let mut relevant = Vec::new();
        for part in parts {
            let whole = space.sets.fold(Op::And, &part)?;
            relevant.extend(space.meet(whole, self.relevant)?.then_some(part));
        }
        Ok((relevant, boxes.len() < MAX_BOXES))
    }

    /// The outermost first.
    fn terms(&self, space: &mut Space) -> Answer<Vec<Term>> {
        let clauses = |&(side, at): &(usize, usize)| {
            space.policies[side].rules[at].clauses.iter().map(move |clause| (side, &clause.condition))
        };
        let mut conditions: Vec<_> = self.rules.iter().take(MAX_TERMS).flat_map(clauses).collect();
        let (mut terms, mut seen, mut at) = (Vec::new(), HashSet::default(), 0);
        while let Some(&(side, condition)) = conditions.get(at).filter(|_| terms.len() < MAX_TERMS) {
            at += 1;
            match condition {
                Condition::Named(_, inner) if !seen.insert(Arc::as_ptr(inner)) => continue,
                Condition::Named(_, inner) => conditions.push((side, inner)),
                Condition::Not(inner) => conditions.push((side, inner)),
                Condition::All(parts) | Condition::Any(parts) => {
                    conditions.extend(parts.iter().map(|part| (side, part)))
                }
                Condition::Is(_) => {}
            }
            space.sets.work.step(16)?;
            let key = Key::of_condition(condition).filter(|key| matches!(key, Key::From | Key::To | Key::Service));
            if let Some(key) = key
                && let Some(words) = written(space, side, key, condition)?
            {
                terms.push(Term { key, set: space.of(side, condition)?, words });
            }
        }
        Ok(terms)
    }
}

/// A name, a list of numbers, or a list of those.
fn written(space: &mut Space, side: usize, key: Key, condition: &Condition) -> Answer<Option<Words>> {
    match condition {
        Condition::Named(name, _) => {
            let mut meanings = Vec::new();
            for (side, policy) in space.policies.clone().into_iter().enumerate() {
                let definitions = if key == Key::Service { &policy.services } else { &policy.groups };
                space.sets.work.step(definitions.len())?;
                if let Some(definition) = definitions.iter().find(|definition| definition.name == *name) {
                    meanings.push(space.of(side, &definition.condition)?);
                }
            }
            Ok(Some(match meanings[..] {
                // A balancer, whose address says more.
                [] => return Ok(None),
                [old, new] if old != new => {
                    Words { words: vec![format!("{name} ({})", ["old", "new"][side])], weight: 32 }
                }
                _ => Words { words: vec![name.to_string()], weight: 4 },
            }))
        }
        Condition::Is(Test::In(..)) => {
            let set = space.of(side, condition)?;
            literal(space, set).map(Some)
        }
        Condition::Any(parts) => parts.iter().try_fold(Some(Words::default()), |all, part| {
            Ok(all.zip(written(space, side, key, part)?).map(|(mut all, more)| {
                all.add(&more);
                all
            }))
        }),
        _ => Ok(None),
    }
}

/// What a set is, and what is taken out of that.
fn shortest(space: &mut Space, set: Set, terms: &[&Term]) -> Answer<(Words, Words)> {
    const EXCEPT: usize = 8;
    let mut best = (cover(space, set, set, terms)?, Words::default());
    let (outside, any) = (space.sets.minus(Set::ALL, set)?, Words::default());
    for (wider, words) in terms.iter().map(|term| (term.set, &term.words)).chain([(Set::ALL, &any)]) {
        let weight = best.0.weight + best.1.weight;
        if words.weight + EXCEPT < weight && space.is_within(set, wider)? {
            let spare = space.sets.minus(wider, set)?;
            let mut except = cover(space, spare, outside, terms)?;
            except.weight += EXCEPT;
            if words.weight + except.weight < weight {
                best = (words.clone(), except);
            }
        }
    }
    Ok(best)
}

/// Words for all that is `needed`, and for nothing that is not `allowed`.
fn cover(space: &mut Space, needed: Set, allowed: Set, terms: &[&Term]) -> Answer<Words> {
    let (mut best, mut named, mut rest) = (literal(space, needed)?, Words::default(), needed);
    for term in terms.iter().filter(|term| term.words.words.len() == 1) {
        if !space.is_within(term.set, allowed)? {
            continue;
        }
        if term.words.weight < best.weight && space.is_within(needed, term.set)? {
            best = term.words.clone();
        }
        if space.meet(rest, term.set)? {
            named.add(&term.words);
            rest = space.sets.minus(rest, term.set)?;
        }
    }
    named.add(&literal(space, rest)?);
    Ok(if named.weight < best.weight { named } else { best })
}

/// The set is about one key.
fn literal(space: &mut Space, set: Set) -> Answer<Words> {
    let (boxes, mut words) = (space.sets.paths(set, MAX_BOXES), Vec::new());
    if boxes.len() == MAX_BOXES {
        return Err(TooHard);
    }
    for path in boxes {
        let one = space.sets.of_path(path.iter().copied())?;
        if !space.is_empty(one)? {
            words.extend(space.spell(&path));
        }
    }
    let words = Words::literal(words);
    space.sets.work.step(2 * words.weight).map(|()| words)
}
