//! A condition as a list of terms, any of which may hold.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use weir_facts::{Facts, Subject};

use crate::{Axis, Condition, PortId, Ranges, Site, Test};

/// For one condition. Only `none` over many groups with several keys each gets near it.
pub const MAX_TERMS: usize = 4096;
/// A flow has a limited length, so a longer list of names is spread over several.
const MAX_NAMES_BYTES: usize = 250_000;
/// The same for a flow that goes over OpenFlow.
const MAX_SENT_NAMES_BYTES: usize = 8_000;

/// A position in [`Sets::all`].
pub type SetId = usize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    /// By axis: the sets, in any of which the value must be. A list of groups stays a list, so that it needs no tag of
    /// its own.
    pub choices: Vec<(Axis, Vec<SetId>)>,
    /// Conditions on facts, in flow syntax.
    pub facts: Vec<Arc<str>>,
}

pub struct TooComplex;

type Terms = Result<Vec<Term>, TooComplex>;

/// How a condition is read: whether it must hold or fail, and what the whole counts as where a test is in doubt.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Sense {
    holds: bool,
    benefit: bool,
    /// What its ends are called is in doubt too.
    doubts_names: bool,
}

pub struct Sets<'a> {
    site: &'a Site,
    pub all: IndexSet<(Axis, Ranges), foldhash::fast::RandomState>,
    /// By the address of a named condition.
    named: HashMap<(usize, Sense), Vec<Term>>,
}

impl<'a> Sets<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, all: IndexSet::default(), named: HashMap::default() }
    }

    pub fn terms<'c>(
        &mut self,
        conditions: impl Iterator<Item = &'c Condition>,
        benefit: bool,
        doubts_names: bool,
    ) -> Terms {
        self.every(conditions, Sense { holds: true, benefit, doubts_names })
    }

    pub fn union(&self, choice: &[SetId]) -> Ranges {
        choice.iter().flat_map(|&id| self.all[id].1.iter()).collect()
    }

    pub fn id(&mut self, axis: Axis, values: Ranges) -> SetId {
        self.all.insert_full((axis, values)).0
    }

    fn names_bytes(&self) -> usize {
        if self.site.edge().is_some() { MAX_SENT_NAMES_BYTES } else { MAX_NAMES_BYTES }
    }

    fn read(&mut self, condition: &Condition, sense: Sense) -> Terms {
        match (condition, sense.holds) {
            (Condition::All(parts), true) | (Condition::Any(parts), false) => self.every(parts.iter(), sense),
            (Condition::Any(parts), true) | (Condition::All(parts), false) => self.some(parts, sense),
            (Condition::Not(inner), holds) => self.read(inner, Sense { holds: !holds, ..sense }),
            (Condition::Named(_, inner), _) => {
                let key = (Arc::as_ptr(inner).addr(), sense);
                if let Some(known) = self.named.get(&key) {
                    return Ok(known.clone());
                }
                self.read(inner, sense).inspect(|terms| _ = self.named.insert(key, terms.clone()))
            }
            (Condition::Is(Test::In(axis, values)), _) => Ok(self.within(*axis, values, sense)),
            (Condition::Is(Test::Fact(Subject::Name(..), _)), _) if sense.doubts_names => {
                Ok(Vec::from_iter(sense.benefit.then(Term::default)))
            }
            (Condition::Is(Test::Fact(subject, patterns)), _) => {
                Ok(facts(*subject, patterns, sense, self.names_bytes()))
            }
        }
    }

    fn every<'c>(&mut self, parts: impl Iterator<Item = &'c Condition>, sense: Sense) -> Terms {
        let mut terms = vec![Term::default()];
        for part in parts {
            let others = self.read(part, sense)?;
            if terms.len() * others.len() > 16 * MAX_TERMS {
                return Err(TooComplex);
            }
            let pairs = terms.iter().flat_map(|one| others.iter().map(move |other| (one, other)));
            terms = tidy(pairs.filter_map(|(one, other)| self.both(one, other)).collect())?;
        }
        Ok(terms)
    }

    /// Terms that differ only in their last axis become one. Of those, what has no name becomes one set.
    fn some(&mut self, parts: &[Condition], sense: Sense) -> Terms {
        let mut lists: HashMap<(Term, Axis), (Vec<SetId>, Vec<SetId>)> = HashMap::default();
        let mut terms = Vec::new();
        for part in parts {
            for mut term in self.read(part, sense)? {
                let Some((axis, choice)) = term.choices.pop() else {
                    terms.push(term);
                    continue;
                };
                let (named, plain) = lists.entry((term, axis)).or_default();
                if matches!(part, Condition::Is(_)) { plain } else { named }.extend(choice);
            }
        }
        let mut lists: Vec<_> = lists.into_iter().collect();
        lists.sort_unstable();
        for ((mut term, axis), (mut choice, plain)) in lists {
            if !plain.is_empty() {
                choice.push(self.id(axis, self.union(&plain)));
            }
            choice.sort_unstable();
            choice.dedup();
            term.choices.push((axis, choice));
            terms.push(term);
        }
        tidy(terms)
    }

    fn both(&mut self, one: &Term, other: &Term) -> Option<Term> {
        let mut term = one.clone();
        for (axis, choice) in &other.choices {
            match term.choices.binary_search_by_key(axis, |(axis, _)| *axis) {
                Err(at) => term.choices.insert(at, (*axis, choice.clone())),
                Ok(at) if term.choices[at].1 == *choice => {}
                Ok(at) => {
                    let common = self.union(&term.choices[at].1).intersection(&self.union(choice));
                    term.choices[at].1 = vec![self.id(*axis, Some(common).filter(|common| !common.is_empty())?)];
                }
            }
        }
        term.facts.extend(other.facts.iter().cloned());
        term.facts.sort_unstable();
        term.facts.dedup();
        Some(term)
    }

    fn within(&mut self, axis: Axis, values: &Ranges, sense: Sense) -> Vec<Term> {
        let (domain, unknown) = (self.site.domain(axis), Ranges::one(PortId::UNKNOWN.0.into()));
        let mut wanted = if sense.holds { domain.intersection(values) } else { domain.without(values) };
        // In a fabric, an unknown port stands for all those of the other switches.
        if matches!(axis, Axis::Port(_)) && (!values.meets(&unknown) || self.site.edge().is_some()) {
            wanted =
                if sense.benefit { wanted.union(&domain.intersection(&unknown)) } else { wanted.without(&unknown) };
        }
        match wanted {
            _ if wanted.is_empty() => Vec::new(),
            _ if wanted == domain => vec![Term::default()],
            _ => vec![Term { choices: vec![(axis, vec![self.id(axis, wanted)])], facts: Vec::new() }],
        }
    }
}

fn tidy(mut terms: Vec<Term>) -> Terms {
    terms.sort_unstable();
    terms.dedup();
    if terms.first() == Some(&Term::default()) {
        terms.truncate(1);
    }
    if terms.len() > MAX_TERMS { Err(TooComplex) } else { Ok(terms) }
}

fn facts(
    subject: Subject,
    patterns: &[weir_facts::Condition],
    Sense { holds, benefit, .. }: Sense,
    bytes: usize,
) -> Vec<Term> {
    let mut names: Vec<&str> = patterns.iter().map(|one| one.pattern.as_str()).collect();
    if subject == Subject::App && holds == benefit {
        names.push(Facts::UNDECIDED);
    }
    let kind = if holds { "any" } else { "none" };
    let written = |names: &[&str]| Arc::<str>::from(format!("{}={kind}({})", subject.name(), names.join(",")));
    let longest = names.iter().map(|name| name.len() + 1).max().unwrap_or(1);
    let lists = names.chunks((bytes / longest).max(1)).map(written);
    let mut ways: Vec<Vec<Arc<str>>> =
        if holds { lists.map(|list| vec![list]).collect() } else { vec![lists.collect()] };
    match subject {
        Subject::Host if benefit => ways.push(vec!["app=any(undecided)".into()]),
        Subject::Host => ways.iter_mut().for_each(|way| way.push("app=none(undecided)".into())),
        _ => {}
    }
    ways.into_iter().map(|facts| Term { choices: Vec::new(), facts }).collect()
}
