//! A condition as a list of terms, any of which may hold.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use weir_facts::{Facts, Subject};

use crate::{Axis, Condition, PortId, Ranges, Site, Test};

/// For one condition. Only `none` over many groups with several keys each gets near it.
pub const MAX_TERMS: usize = 4096;
/// Of all sets together. A group is one set however often it is named, but each part that a rule cuts from it is another.
pub const MAX_RANGES: usize = 1 << 24;
/// A term takes about as much memory as so many ranges.
const RANGES_IN_TERM: usize = 8;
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

pub enum TooComplex {
    /// Past [`MAX_TERMS`].
    Ways,
    /// Past [`MAX_RANGES`].
    Size,
}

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
    /// What those two hold, in ranges.
    size: usize,
}

impl<'a> Sets<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, all: IndexSet::default(), named: HashMap::default(), size: 0 }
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

    /// The same, without a copy of a lone set.
    fn values(&self, choice: &[SetId]) -> Cow<'_, Ranges> {
        if let &[only] = choice { Cow::Borrowed(&self.all[only].1) } else { Cow::Owned(self.union(choice)) }
    }

    pub fn is_full(&self) -> bool {
        self.size > MAX_RANGES
    }

    pub fn id(&mut self, axis: Axis, values: Ranges) -> SetId {
        let set = (axis, values);
        self.all.get_index_of(&set).unwrap_or_else(|| {
            self.size += set.1.list().len();
            // A copy has no spare capacity.
            self.all.insert_full(set.clone()).0
        })
    }

    fn names_bytes(&self) -> usize {
        if self.site.edge().is_some() { MAX_SENT_NAMES_BYTES } else { MAX_NAMES_BYTES }
    }

    fn read(&mut self, condition: &Condition, sense: Sense) -> Terms {
        match (condition, sense.holds) {
            _ if self.is_full() => Err(TooComplex::Size),
            (Condition::All(parts), true) | (Condition::Any(parts), false) => self.every(parts.iter(), sense),
            (Condition::Any(parts), true) | (Condition::All(parts), false) => self.some(parts, sense),
            (Condition::Not(inner), holds) => self.read(inner, Sense { holds: !holds, ..sense }),
            (Condition::Named(_, inner), _) => {
                let key = (Arc::as_ptr(inner).addr(), sense);
                if let Some(known) = self.named.get(&key) {
                    return Ok(known.clone());
                }
                let terms = self.read(inner, sense)?;
                self.size += RANGES_IN_TERM * terms.len();
                self.named.insert(key, terms.clone());
                Ok(terms)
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
                return Err(TooComplex::Ways);
            }
            let mut joined = Vec::new();
            for (one, other) in terms.iter().flat_map(|one| others.iter().map(move |other| (one, other))) {
                joined.extend(self.both(one, other));
                if self.is_full() {
                    return Err(TooComplex::Size);
                }
            }
            terms = tidy(joined)?;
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
                    let common = self.values(&term.choices[at].1).intersection(&self.values(choice));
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
    if terms.len() > MAX_TERMS { Err(TooComplex::Ways) } else { Ok(terms) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_counts_once_and_each_cut_of_it_again() {
        let hosts = Vec::from_iter((0..100).map(|host| format!("10.0.0.{}", 2 * host))).join(",");
        let rules = ["g", "g", "g", "{ group: g, none: 10.0.0.2 }", "{ group: g, none: 10.0.0.4 }"];
        let rules = rules.map(|from| format!("{{ from: {from}, action: allow }}")).join(",");
        let policy =
            crate::parse("p.yaml", &format!("{{ version: 1, groups: {{ g: [{hosts}] }}, rules: [{rules}] }}")).unwrap();
        let mut sets = Sets { size: MAX_RANGES - 250, ..Sets::new(&Site::Paper) };
        let mut is_refused = |rule: &crate::Rule| {
            matches!(
                sets.terms(rule.clauses.iter().map(|clause| &clause.condition), true, false),
                Err(TooComplex::Size)
            )
        };
        assert_eq!(policy.rules.iter().position(&mut is_refused), Some(4));
    }
}
