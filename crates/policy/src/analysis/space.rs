//! The traffic that one or two policies speak of, and their conditions as sets of it.
//!
//! The first variables are the [`AXES`] and the application. Each list of name patterns then has a variable of its own,
//! which is 1 if the list matches. Those are not independent: `x.a.org` implies `*.a.org`, and excludes `b.org` where a
//! connection has only one name. So a diagram may have paths that no traffic takes, and only
//! [`Space::is_empty`] says whether a set is empty.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use weir_facts::{App, End, Source, Subject};

use super::diagram::{Diagram, Mark, Op, Set};
use super::names::Kinds;
use super::work::{Answer, Work};
use crate::{Axis, Condition, Link, Policy, PortId, Ranges, Rule, Test};

/// A port comes before the addresses that it limits.
pub const AXES: [Axis; 9] = [
    Axis::Port(End::Client),
    Axis::Address(End::Client),
    Axis::Mac(End::Client),
    Axis::Port(End::Server),
    Axis::Address(End::Server),
    Axis::Mac(End::Server),
    Axis::Service,
    Axis::Vlan,
    Axis::Minute,
];
/// Its values are positions in [`App::ALL`].
pub const APP: usize = AXES.len();
pub const SCALARS: usize = APP + 1;

pub fn variable(axis: Axis) -> usize {
    AXES.iter().position(|&one| one == axis).unwrap_or(0)
}

/// A connection has any number of these, and at most one of the others.
pub fn is_many(subject: Subject) -> bool {
    matches!(subject, Subject::Class | Subject::Name(_, Source::Dns))
}

/// Patterns, of which any may match.
pub struct List<'a> {
    pub subject: Subject,
    pub patterns: &'a [weir_facts::Condition],
    /// The kinds of name that match.
    pub kinds: Ranges,
}

/// What is made of tests that cannot be answered when a connection begins.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stage {
    Settled,
    /// The first packet: there is no class, and the application is in doubt.
    Opening,
    /// The class is in doubt too.
    Unknown,
}

pub struct Space<'a> {
    pub sets: Diagram,
    /// Each is called a *side*, by its position.
    pub policies: Vec<&'a Policy>,
    /// For each side, the id that it has for each port of any side. A port's value is its position here, from 1.
    pub ports: Vec<Vec<PortId>>,
    /// Sorted by subject. The variable of each follows the [`SCALARS`].
    pub lists: Vec<List<'a>>,
    pub kinds: BTreeMap<Subject, Kinds>,
    pub known_empty: HashMap<Set, bool>,
    variables: HashMap<*const weir_facts::Condition, usize>,
    named: HashMap<(*const Condition, Stage, bool), Set>,
}

impl<'a> Space<'a> {
    pub fn new(policies: &[&'a Policy], budget: u64) -> Self {
        let mut tests: HashMap<_, (Subject, &'a [weir_facts::Condition])> = HashMap::default();
        let clauses = policies.iter().flat_map(|policy| &policy.rules).flat_map(|rule| &rule.clauses);
        let groups = policies.iter().flat_map(|policy| &policy.groups).map(|group| &*group.condition);
        let mut seen = HashSet::default();
        for condition in clauses.map(|clause| &clause.condition).chain(groups) {
            condition.each_test(&mut seen, &mut |test| match test {
                Test::Fact(Subject::App, _) | Test::In(..) => {}
                Test::Fact(subject, patterns) => drop(tests.insert(patterns.as_ptr(), (*subject, patterns))),
            });
        }
        let mut alike: BTreeMap<Subject, BTreeMap<Vec<&str>, Vec<_>>> = BTreeMap::new();
        for (subject, patterns) in tests.into_values() {
            let texts = patterns.iter().map(|one| one.pattern.as_str()).collect();
            alike.entry(subject).or_default().entry(texts).or_default().push(patterns);
        }
        let (mut lists, mut kinds, mut variables) = (Vec::new(), BTreeMap::new(), HashMap::default());
        for (subject, alike) in alike {
            let (texts, uses): (Vec<_>, Vec<_>) = alike.into_iter().unzip();
            let mut found = Kinds::of(&texts, matches!(subject, Subject::Host | Subject::Name(_, Source::Dns)));
            for (uses, kinds) in uses.iter().zip(std::mem::take(&mut found.matching)) {
                variables.extend(uses.iter().map(|patterns| (patterns.as_ptr(), SCALARS + lists.len())));
                lists.push(List { subject, patterns: uses[0], kinds });
            }
            kinds.insert(subject, found);
        }

        let ports = port_ids(policies);
        let domain = |axis| match axis {
            Axis::Port(_) => Ranges::from(1..=ports[0].len() as u128).union(&Ranges::one(PortId::OTHER.0.into())),
            Axis::Vlan => (0..=4094).into(),
            _ => axis.domain(),
        };
        let apps = Ranges::from(0..=App::ALL.len() as u128 - 1);
        let domains = AXES.into_iter().map(domain).chain([apps]).chain(lists.iter().map(|_| (0..=1).into()));
        let (sets, policies) = (Diagram::new(domains, Work::new(budget)), policies.to_vec());
        Self {
            sets,
            policies,
            ports,
            lists,
            kinds,
            variables,
            known_empty: HashMap::default(),
            named: HashMap::default(),
        }
    }

    /// What was made since the mark may be gone afterwards.
    pub fn begin_question(&mut self, mark: Mark) {
        self.sets.work.begin_question();
        if self.sets.tidy(mark) {
            self.known_empty.clear();
            self.named.clear();
        }
    }

    /// Both ends have one version of IP.
    pub fn possible(&mut self) -> Answer<Set> {
        let client = self.sets.test(variable(Axis::Address(End::Client)), &Axis::ipv4())?;
        let server = self.sets.test(variable(Axis::Address(End::Server)), &Axis::ipv4())?;
        let mixed = [self.sets.minus(client, server)?, self.sets.minus(server, client)?];
        let mixed = self.sets.fold(Op::Or, &mixed)?;
        self.sets.minus(Set::ALL, mixed)
    }

    /// By its address, and by its MAC address.
    pub fn spoofed(&mut self, side: usize) -> Answer<[Set; 2]> {
        let ways = match self.policies[side].spoofing() {
            Condition::Any(ways) => ways,
            only => vec![only],
        };
        let (by_mac, by_address) =
            ways.into_iter().partition(|way| way.asks(&|test| matches!(test, Test::In(Axis::Mac(_), _))));
        Ok([self.of(side, &Condition::Any(by_address))?, self.of(side, &Condition::Any(by_mac))?])
    }

    pub fn rule(&mut self, side: usize, rule: &Rule, stage: Stage) -> Answer<Set> {
        let benefit = stage != Stage::Settled && rule.action == crate::Action::Allow;
        let clauses = rule.clauses.iter().map(|clause| self.translate(side, &clause.condition, stage, benefit));
        let clauses = clauses.collect::<Answer<Vec<_>>>()?;
        self.sets.fold(Op::And, &clauses)
    }

    pub fn of(&mut self, side: usize, condition: &Condition) -> Answer<Set> {
        self.translate(side, condition, Stage::Settled, false)
    }

    pub fn port_name(&self, value: u128) -> Option<&'a str> {
        let ids = self.ports.iter().map(|ids| ids.get(value as usize - 1).copied());
        self.policies.iter().zip(ids).rev().find_map(|(policy, id)| Some(&*policy.port(id?)?.name))
    }

    fn translate(&mut self, side: usize, condition: &Condition, stage: Stage, benefit: bool) -> Answer<Set> {
        match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                let parts = parts.iter().map(|part| self.translate(side, part, stage, benefit));
                let parts = parts.collect::<Answer<Vec<_>>>()?;
                self.sets.fold(if matches!(condition, Condition::All(_)) { Op::And } else { Op::Or }, &parts)
            }
            Condition::Not(inner) => {
                let inner = self.translate(side, inner, stage, stage != Stage::Settled && !benefit)?;
                self.sets.minus(Set::ALL, inner)
            }
            Condition::Named(_, inner) => {
                let key = (Arc::as_ptr(inner), stage, benefit);
                if let Some(&known) = self.named.get(&key) {
                    return Ok(known);
                }
                let set = self.translate(side, inner, stage, benefit)?;
                self.named.insert(key, set);
                Ok(set)
            }
            Condition::Is(Test::Fact(Subject::Class, _)) if stage == Stage::Opening => Ok(Set::NONE),
            Condition::Is(Test::Fact(Subject::App | Subject::Host | Subject::Class, _)) if stage != Stage::Settled => {
                Ok(if benefit { Set::ALL } else { Set::NONE })
            }
            Condition::Is(test) => self.test(side, test),
        }
    }

    fn test(&mut self, side: usize, test: &Test) -> Answer<Set> {
        match test {
            Test::In(axis @ Axis::Port(_), own) => {
                let all = self.ports[side].iter().copied().zip(1..).chain([(PortId::OTHER, PortId::OTHER.0.into())]);
                let values = all.filter(|(id, _)| own.contains(id.0.into())).map(|(_, value)| value..=value).collect();
                self.sets.work.step(self.ports[side].len())?;
                self.sets.test(variable(*axis), &values)
            }
            Test::In(axis, values) => self.sets.test(variable(*axis), values),
            Test::Fact(Subject::App, names) => {
                let is_named = |app: &App| names.iter().any(|name| name.pattern.as_str() == app.name());
                let values = App::ALL.iter().zip(0..).filter(|(app, _)| is_named(app)).map(|(_, value)| value..=value);
                self.sets.test(APP, &values.collect())
            }
            Test::Fact(_, patterns) => self.sets.test(self.variables[&patterns.as_ptr()], &Ranges::one(1)),
        }
    }
}

impl Policy {
    /// The id here of a port of another version of the file: that with its name, or else the one that it was renamed to.
    pub fn counterpart(&self, other: &Policy, id: PortId) -> PortId {
        let Some(port) = other.port(id) else { return id };
        let is_new = |name| other.ports.iter().all(|known| known.name != name);
        let same_name = self.numbered_ports().find(|(_, own)| own.name == port.name);
        let mut same_link = self.numbered_ports().filter(|(_, own)| own.link == port.link && own.link != Link::None);
        same_name.or_else(|| same_link.find(|(_, own)| is_new(own.name.clone()))).map_or(PortId::OTHER, |(id, _)| id)
    }
}

/// See [`Space::ports`].
fn port_ids(policies: &[&Policy]) -> Vec<Vec<PortId>> {
    let ids = |policy: &Policy| policy.numbered_ports().map(|(id, _)| id).collect::<Vec<_>>();
    let &[old, new] = policies else { return policies.iter().map(|policy| ids(policy)).collect() };
    let (mut in_old, mut in_new) = (ids(old), ids(old));
    in_new.iter_mut().for_each(|id| *id = new.counterpart(old, *id));
    let added: Vec<_> = ids(new).into_iter().filter(|id| !in_new.contains(id)).collect();
    in_new.extend(added);
    in_old.resize(in_new.len(), PortId::OTHER);
    vec![in_old, in_new]
}
