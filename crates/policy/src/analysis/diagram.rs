//! Sets of points with numbered coordinates, as reduced, ordered decision diagrams.
//!
//! A node asks about one variable. Its edges have disjoint *labels*, which are sets of that variable's values, and lead
//! to different nodes with later variables. A value on no edge is not in the set. Labels and nodes are stored once, so
//! equal sets have equal ids, and every result is remembered by the ids that it came from.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::work::{Answer, TooHard, Work};
use crate::Ranges;

/// Bounds every recursion. Only tests of names make paths long.
const MAX_HEIGHT: u16 = 500;
/// What may pile up between questions, since the next may need the same.
const SPARE_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Set(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label(u32);

/// For each variable that it asks about, in order, the values that lead on.
pub type Path = Vec<(usize, Label)>;

impl Set {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(1);
}

impl Label {
    pub const EMPTY: Self = Self(0);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Op {
    And,
    Or,
    Minus,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Node {
    /// Past all others for [`Set::NONE`] and [`Set::ALL`].
    pub variable: usize,
    pub edges: Box<[(Label, Set)]>,
    /// The union of the labels.
    pub covered: Label,
    height: u16,
}

/// How much there was at some time.
#[derive(Clone, Copy)]
pub struct Mark {
    labels: usize,
    nodes: usize,
    bytes: usize,
}

pub struct Diagram {
    pub work: Work,
    domains: Vec<Label>,
    labels: IndexSet<Ranges, RandomState>,
    nodes: IndexSet<Node, RandomState>,
    known_labels: HashMap<(Op, Label, Label), Label>,
    known_sets: HashMap<(Op, Set, Set), Set>,
}

impl Diagram {
    /// Takes the values of each variable.
    pub fn new(domains: impl Iterator<Item = Ranges>, work: Work) -> Self {
        let mut labels: IndexSet<_, _> = [Ranges::default()].into_iter().collect();
        let domains = domains.map(|domain| Label(labels.insert_full(domain).0 as u32)).collect();
        let leaf = |height| Node { variable: usize::MAX, edges: Box::default(), covered: Label::EMPTY, height };
        let nodes = [leaf(0), leaf(1)].into_iter().collect();
        Self { work, domains, labels, nodes, known_labels: HashMap::default(), known_sets: HashMap::default() }
    }

    pub fn node(&self, set: Set) -> &Node {
        &self.nodes[set.0 as usize]
    }

    pub fn values(&self, label: Label) -> &Ranges {
        &self.labels[label.0 as usize]
    }

    pub fn domain(&self, variable: usize) -> Label {
        self.domains[variable]
    }

    pub fn mark(&self) -> Mark {
        Mark { labels: self.labels.len(), nodes: self.nodes.len(), bytes: self.work.bytes }
    }

    /// May forget what was made since the mark, and says whether it did.
    pub fn tidy(&mut self, mark: Mark) -> bool {
        let is_cluttered = self.work.bytes > mark.bytes + SPARE_BYTES;
        if is_cluttered {
            self.labels.truncate(mark.labels);
            self.nodes.truncate(mark.nodes);
            self.known_labels.clear();
            self.known_sets.clear();
            self.work.bytes = mark.bytes;
        }
        is_cluttered
    }

    /// The points whose variable has one of the values.
    pub fn test(&mut self, variable: usize, values: &Ranges) -> Answer<Set> {
        let label = self.label(values.intersection(self.values(self.domain(variable))))?;
        self.make(variable, vec![(label, Set::ALL)])
    }

    pub fn and(&mut self, one: Set, other: Set) -> Answer<Set> {
        self.apply(Op::And, one, other)
    }

    pub fn minus(&mut self, one: Set, other: Set) -> Answer<Set> {
        self.apply(Op::Minus, one, other)
    }

    /// By halves, so that a long list costs no square.
    pub fn fold(&mut self, op: Op, sets: &[Set]) -> Answer<Set> {
        match *sets {
            [] => Ok(if op == Op::And { Set::ALL } else { Set::NONE }),
            [only] => Ok(only),
            _ => {
                let (front, back) = sets.split_at(sets.len() / 2);
                let (front, back) = (self.fold(op, front)?, self.fold(op, back)?);
                self.apply(op, front, back)
            }
        }
    }

    pub fn contains(&mut self, mut set: Set, value: impl Fn(usize) -> u128) -> Answer<bool> {
        let mut steps = 1;
        while set > Set::ALL {
            let node = self.node(set);
            let value = value(node.variable);
            let edge = node.edges.iter().find(|edge| self.values(edge.0).contains(value));
            steps += 2 * node.edges.len();
            set = edge.map_or(Set::NONE, |edge| edge.1);
        }
        self.work.step(steps).map(|()| set == Set::ALL)
    }

    /// The values that each of the first `N` variables has in the set.
    pub fn hull<const N: usize>(&mut self, set: Set) -> Answer<[Label; N]> {
        let (mut hull, mut seen) = ([Label::EMPTY; N], foldhash::HashSet::default());
        let mut open = if set == Set::NONE { Vec::new() } else { vec![(0, set)] };
        while let Some((next, set)) = open.pop() {
            let Node { variable, covered, .. } = *self.node(set);
            (next..variable.min(N)).for_each(|skipped| hull[skipped] = self.domain(skipped));
            if variable < N && seen.insert(set) {
                hull[variable] = self.combine(Op::Or, hull[variable], covered)?;
                open.extend(self.node(set).edges.iter().map(|edge| (variable + 1, edge.1)));
            }
            self.work.step(N)?;
        }
        Ok(hull)
    }

    /// The first of the disjoint boxes that make up a set.
    pub fn paths(&self, set: Set, most: usize) -> Vec<Path> {
        let (mut paths, mut open) = (Vec::new(), vec![(Path::new(), set)]);
        while let Some((path, set)) = open.pop().filter(|_| paths.len() < most) {
            let node = self.node(set);
            let edges = node.edges.iter().take(most).rev();
            open.extend(edges.map(|&(label, next)| ([&path[..], &[(node.variable, label)]].concat(), next)));
            paths.extend((set == Set::ALL).then_some(path));
        }
        paths
    }

    pub fn of_path(&mut self, path: impl DoubleEndedIterator<Item = (usize, Label)>) -> Answer<Set> {
        path.rev().try_fold(Set::ALL, |rest, (variable, label)| self.make(variable, vec![(label, rest)]))
    }

    pub fn combine(&mut self, op: Op, one: Label, other: Label) -> Answer<Label> {
        self.work.step(2)?;
        let (left, right) = (self.values(one), self.values(other));
        let ends_before = |low: &Ranges, high: &Ranges| low.last() < high.first();
        let are_apart = left.is_empty() || right.is_empty() || ends_before(left, right) || ends_before(right, left);
        match op {
            Op::And if are_apart => return Ok(Label::EMPTY),
            Op::Minus if are_apart => return Ok(one),
            Op::Minus if one == other => return Ok(Label::EMPTY),
            Op::And | Op::Or if one == other || right.is_empty() => return Ok(one),
            Op::Or if left.is_empty() => return Ok(other),
            _ if let Some(&known) = self.known_labels.get(&(op, one, other)) => return Ok(known),
            _ => {}
        }
        let sizes = [left, right].map(|side| side.iter().len());
        let (values, steps) = match op {
            Op::And => (left.intersection(right), sizes[0].min(sizes[1])),
            Op::Or => (left.union(right), sizes[0] + sizes[1]),
            Op::Minus => (left.without(right), sizes[0] + sizes[1]),
        };
        self.work.step(4 * steps)?;
        self.work.store(ENTRY_BYTES)?;
        let label = self.label(values)?;
        self.known_labels.insert((op, one, other), label);
        Ok(label)
    }

    fn label(&mut self, values: Ranges) -> Answer<Label> {
        let ranges = values.iter().len();
        let (at, is_new) = self.labels.insert_full(values);
        if is_new {
            self.work.store(ENTRY_BYTES * (2 + ranges))?
        } else {
            self.work.step(ranges)?
        }
        Ok(Label(at as u32))
    }

    fn apply(&mut self, op: Op, one: Set, other: Set) -> Answer<Set> {
        match (op, one, other) {
            (Op::And, Set::NONE, _) | (Op::And, _, Set::NONE) => return Ok(Set::NONE),
            (Op::Minus, Set::NONE, _) | (Op::Minus, _, Set::ALL) => return Ok(Set::NONE),
            (Op::Or, Set::ALL, _) | (Op::Or, _, Set::ALL) => return Ok(Set::ALL),
            (Op::And, Set::ALL, set) | (Op::Or, Set::NONE, set) => return Ok(set),
            (Op::And, set, Set::ALL) | (Op::Or | Op::Minus, set, Set::NONE) => return Ok(set),
            _ if one == other => return Ok(if op == Op::Minus { Set::NONE } else { one }),
            _ if let Some(&known) = self.known_sets.get(&(op, one, other)) => return self.work.step(4).map(|()| known),
            _ => {}
        }
        let variable = self.node(one).variable.min(self.node(other).variable);
        let ((left, left_covered), (right, right_covered)) =
            (self.branches(one, variable), self.branches(other, variable));
        let mut edges = Vec::new();
        for &(label, next) in &left {
            for &(other_label, other_next) in &right {
                let common = self.combine(Op::And, label, other_label)?;
                if common != Label::EMPTY {
                    edges.push((common, self.apply(op, next, other_next)?));
                }
            }
            if op != Op::And {
                edges.push((self.combine(Op::Minus, label, right_covered)?, next));
            }
        }
        for &(label, next) in right.iter().filter(|_| op == Op::Or) {
            edges.push((self.combine(Op::Minus, label, left_covered)?, next));
        }
        let set = self.make(variable, edges)?;
        self.known_sets.insert((op, one, other), set);
        self.work.store(ENTRY_BYTES).map(|()| set)
    }

    /// The edges of a set on a variable that is not past its own, and what they cover.
    fn branches(&self, set: Set, variable: usize) -> (Vec<(Label, Set)>, Label) {
        let (node, domain) = (self.node(set), self.domain(variable));
        if node.variable == variable { (node.edges.to_vec(), node.covered) } else { (vec![(domain, set)], domain) }
    }

    fn make(&mut self, variable: usize, mut edges: Vec<(Label, Set)>) -> Answer<Set> {
        self.work.step(16 + edges.len())?;
        edges.retain(|&(label, next)| label != Label::EMPTY && next != Set::NONE);
        edges.sort_unstable_by_key(|edge| edge.1);
        let alike = edges.chunk_by(|one, other| one.1 == other.1);
        let edges: Box<[_]> = alike.map(|alike| Ok((self.union(alike)?, alike[0].1))).collect::<Answer<_>>()?;
        let Some(height) = edges.iter().map(|edge| self.node(edge.1).height + 1).max() else { return Ok(Set::NONE) };
        match *edges {
            [(label, next)] if label == self.domain(variable) => return Ok(next),
            _ if height > MAX_HEIGHT => return Err(TooHard),
            _ => {}
        }
        let (covered, bytes) = (self.union(&edges)?, 2 * ENTRY_BYTES + size_of_val(&*edges));
        let (at, is_new) = self.nodes.insert_full(Node { variable, edges, covered, height });
        self.work.store(if is_new { bytes } else { 0 }).map(|()| Set(at as u32))
    }

    fn union(&mut self, edges: &[(Label, Set)]) -> Answer<Label> {
        match *edges {
            [(only, _)] => Ok(only),
            [(one, _), (other, _)] => self.combine(Op::Or, one, other),
            _ => {
                let ranges: Vec<_> = edges.iter().flat_map(|edge| self.values(edge.0).iter()).collect();
                self.work.step(4 * ranges.len())?;
                self.label(ranges.into_iter().collect())
            }
        }
    }
}
