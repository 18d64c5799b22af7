//! One connection out of a set.

use std::sync::LazyLock;

use weir_facts::{App, End, Facts, Subject};
use weir_wire::numbers::ip::has_ports;

use super::diagram::Set;
use super::space::{APP, AXES, SCALARS, Space, is_many, variable};
use super::work::{Answer, TooHard};
use crate::parse::NOON;
use crate::reading::prefixes;
use crate::{Axis, Party, PortId, Ranges, Traffic};

/// For each variable, the values that make a good example, the best first.
static PREFERRED: LazyLock<Vec<Vec<Ranges>>> = LazyLock::new(|| {
    let ports = |protocol| Ranges::from(Axis::service(protocol, 1)..=Axis::service(protocol, u16::MAX));
    let number = |end| if end == End::Client { 1 } else { 2 };
    let preferred = |axis| match axis {
        Axis::Port(_) => vec![Ranges::one(PortId::OTHER.0.into())],
        Axis::Address(end) => vec![
            prefixes(&[&format!("203.0.113.{}/32", number(end))]),
            ordinary_addresses().intersection(&Axis::ipv4()),
            prefixes(&[&format!("2001:db8::{}/128", number(end))]),
            ordinary_addresses(),
        ],
        Axis::Mac(end) => vec![Ranges::one(0x0200_5e00_5300 | number(end))],
        Axis::Service => vec![Ranges::one(Axis::service(6, 443)), ports(6), ports(17)],
        Axis::Vlan => vec![Ranges::one(0)],
        Axis::Minute => vec![Ranges::one(NOON.into())],
    };
    let unknown = App::ALL.iter().position(|&app| app == App::Unknown).unwrap_or(0);
    AXES.into_iter().map(preferred).chain([vec![Ranges::one(unknown as u128)]]).collect()
});

/// Those that a host is likely to have.
pub fn ordinary_addresses() -> Ranges {
    prefixes(&["0.0.0.0/0", "2000::/3", "fc00::/7"]).without(&prefixes(&["0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3"]))
}

/// A connection, by its variables.
pub struct Point {
    pub scalars: [u128; SCALARS],
    /// The kind of each of its names.
    names: Vec<(Subject, u128)>,
    /// Those that its set asked about.
    pub axes: Vec<Axis>,
}

impl Space<'_> {
    pub fn is_empty(&mut self, set: Set) -> Answer<bool> {
        if set <= Set::ALL || self.lists.is_empty() {
            return Ok(set == Set::NONE);
        }
        if let Some(&known) = self.known_empty.get(&set) {
            return Ok(known);
        }
        let node = self.sets.node(set);
        let mut is_empty = true;
        if node.variable >= SCALARS {
            is_empty = self.names_in(set, &mut Vec::new())?.is_none();
        } else {
            for (_, next) in node.edges.clone() {
                is_empty = is_empty && self.is_empty(next)?;
            }
        }
        self.known_empty.insert(set, is_empty);
        self.sets.work.store(16).map(|()| is_empty)
    }

    pub fn meet(&mut self, one: Set, other: Set) -> Answer<bool> {
        let common = self.sets.and(one, other)?;
        Ok(!self.is_empty(common)?)
    }

    pub fn is_within(&mut self, part: Set, whole: Set) -> Answer<bool> {
        let outside = self.sets.minus(part, whole)?;
        self.is_empty(outside)
    }

    pub fn holds(&mut self, set: Set, point: &Point) -> Answer<bool> {
        let lists = &self.lists;
        self.sets.contains(set, |variable| {
            point.scalars.get(variable).copied().unwrap_or_else(|| {
                let list = &lists[variable - SCALARS];
                point.names.iter().any(|&(subject, kind)| subject == list.subject && list.kinds.contains(kind)).into()
            })
        })
    }

    pub fn point(&mut self, mut set: Set) -> Answer<Option<Point>> {
        if self.is_empty(set)? {
            return Ok(None);
        }
        let mut scalars = std::array::from_fn(|variable| PREFERRED[variable][0].first().unwrap_or(0));
        let mut axes = Vec::new();
        while let variable @ ..SCALARS = self.sets.node(set).variable {
            axes.extend(AXES.get(variable));
            let mut choices = Vec::new();
            for (label, next) in self.sets.node(set).edges.clone() {
                if !self.is_empty(next)? {
                    choices.push((choose(variable, self.sets.values(label)), next));
                }
            }
            self.sets.work.step(32 * choices.len())?;
            ((_, scalars[variable]), set) = choices.into_iter().min().ok_or(TooHard)?;
        }
        Ok(self.names_in(set, &mut Vec::new())?.map(|names| Point { scalars, names, axes }))
    }

    /// With the ids that one side has for ports.
    pub fn traffic(&self, side: usize, point: &Point) -> Traffic {
        let on = |axis| point.scalars[variable(axis)];
        let party = |end| Party {
            address: Axis::to_address(on(Axis::Address(end))),
            mac: on(Axis::Mac(end)) as u64,
            port: self.ports[side].get(on(Axis::Port(end)) as usize - 1).copied().unwrap_or(PortId::OTHER),
        };
        let mut facts = Facts { app: App::ALL.get(point.scalars[APP] as usize).copied(), ..Facts::default() };
        for &(subject, kind) in &point.names {
            facts.insert(subject, &self.kinds[&subject].examples[kind as usize]);
        }
        let protocol = (on(Axis::Service) >> 16) as u8;
        let port = if has_ports(protocol) { on(Axis::Service) as u16 } else { 0 };
        let (vlan, minute) = (on(Axis::Vlan) as u16, on(Axis::Minute) as u16);
        Traffic { client: party(End::Client), server: party(End::Server), vlan, protocol, port, minute, facts }
    }

    /// Names that lead through a set which asks about nothing else. `taken` has the lists on the way to it, each with
    /// whether it must match.
    fn names_in(&mut self, set: Set, taken: &mut Vec<(usize, bool)>) -> Answer<Option<Vec<(Subject, u128)>>> {
        if set == Set::ALL {
            let subjects = taken.chunk_by(|one, other| self.lists[one.0].subject == self.lists[other.0].subject);
            let names = subjects.collect::<Vec<_>>().into_iter().map(|taken| self.names_for(taken));
            return Ok(names.collect::<Answer<Option<Vec<_>>>>()?.map(|names| names.concat()));
        }
        let node = self.sets.node(set);
        let (list, mut edges) = (node.variable - SCALARS, node.edges.to_vec());
        let subject = self.lists[list].subject;
        let start = taken.partition_point(|step| self.lists[step.0].subject < subject);
        if start > 0 && start == taken.len() && self.is_empty(set)? {
            return Ok(None);
        }
        // An example has no name that it does not need.
        edges.sort_by_key(|edge| self.sets.values(edge.0).first());
        for (label, next) in edges {
            taken.push((list, self.sets.values(label).contains(1)));
            let found = if self.names_for(&taken[start..])?.is_some() { self.names_in(next, taken)? } else { None };
            taken.pop();
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The lists are about one subject.
    fn names_for(&mut self, taken: &[(usize, bool)]) -> Answer<Option<Vec<(Subject, u128)>>> {
        let subject = self.lists[taken[0].0].subject;
        let kinds = |matches| taken.iter().filter(move |step| step.1 == matches).map(|step| &self.lists[step.0].kinds);
        let mut needed: Vec<Ranges> = kinds(true).cloned().collect();
        if !is_many(subject) {
            needed = Vec::from_iter(needed.into_iter().reduce(|common, next| common.intersection(&next)));
        }
        let barred: Ranges = kinds(false).filter(|_| !needed.is_empty()).flat_map(Ranges::iter).collect();
        let names: Option<Vec<_>> = needed.iter().map(|one| Some((subject, one.without(&barred).first()?))).collect();
        let ranges: usize = kinds(true).chain(kinds(false)).map(|set| set.iter().len()).sum();
        self.sets.work.step(16 + ranges * (1 + 2 * needed.len()))?;
        if names.is_none() && self.kinds[&subject].is_partial { Err(TooHard) } else { Ok(names) }
    }
}

/// The best value, and how good it is.
fn choose(variable: usize, values: &Ranges) -> (usize, u128) {
    // Where the port matters, one with a name says more.
    let tiers = if matches!(AXES.get(variable), Some(Axis::Port(_))) { &[][..] } else { &PREFERRED[variable] };
    let best = tiers.iter().chain([values]).enumerate().find_map(|(rank, tier)| Some((rank, values.first_in(tier)?)));
    let (rank, value) = best.unwrap_or_default();
    // The first address of a prefix is seldom a host's.
    let is_prefix = matches!(AXES.get(variable), Some(Axis::Address(_))) && value % 8 == 0;
    (rank, if is_prefix && values.contains(value + 1) { value + 1 } else { value })
}
