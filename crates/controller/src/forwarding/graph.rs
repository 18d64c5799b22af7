//! Switches and the links between them, in a form that is quick to search.

use std::collections::{BTreeMap, VecDeque};

use crate::{Dpid, Fabric, Jack};

/// A position in [`Graph::switches`].
pub(super) type Node = usize;

pub(super) const UNREACHED: u32 = u32::MAX;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// Those with a link, in order.
    pub(super) switches: Vec<Dpid>,
    /// For each, in the order of its ports.
    pub(super) exits: Vec<Vec<Exit>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Exit {
    pub port: u32,
    pub to: Node,
    pub far_port: u32,
}

/// One link of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub out: Jack,
    pub into: Jack,
}

impl Hop {
    pub fn reversed(self) -> Self {
        Self { out: self.into, into: self.out }
    }
}

impl Graph {
    /// Each link must be given from both ends.
    pub fn new(links: impl IntoIterator<Item = (Jack, Jack)>) -> Self {
        let links: BTreeMap<_, _> = links.into_iter().filter(|(own, far)| own.switch != far.switch).collect();
        let links: Vec<_> = links.iter().filter(|&(own, far)| links.get(far) == Some(own)).collect();
        let of_each = || links.chunk_by(|one, other| one.0.switch == other.0.switch);
        let switches: Vec<_> = of_each().map(|links| links[0].0.switch).collect();
        let exit = |(own, far): &(&Jack, &Jack)| {
            Some(Exit { port: own.port, to: switches.binary_search(&far.switch).ok()?, far_port: far.port })
        };
        Self { exits: of_each().map(|links| links.iter().filter_map(exit).collect()).collect(), switches }
    }

    /// Its trunks.
    pub fn of(fabric: &Fabric) -> Self {
        let trunks = |&switch| fabric.trunks_of(switch).map(move |(port, far)| (Jack { switch, port }, far));
        Self::new(fabric.switches.keys().flat_map(trunks))
    }

    pub(super) fn node(&self, switch: Dpid) -> Option<Node> {
        self.switches.binary_search(&switch).ok()
    }

    pub(super) fn hop(&self, from: Node, exit: &Exit) -> Hop {
        let into = Jack { switch: self.switches[exit.to], port: exit.far_port };
        Hop { out: Jack { switch: self.switches[from], port: exit.port }, into }
    }

    /// Every link, from both ends.
    pub(super) fn hops(&self) -> impl Iterator<Item = Hop> {
        self.exits.iter().enumerate().flat_map(move |(from, exits)| exits.iter().map(move |exit| self.hop(from, exit)))
    }

    pub(super) fn has(&self, hop: Hop) -> bool {
        let Some(from) = self.node(hop.out.switch) else { return false };
        let at = self.exits[from].binary_search_by_key(&hop.out.port, |exit| exit.port);
        at.is_ok_and(|at| self.hop(from, &self.exits[from][at]) == hop)
    }

    pub(super) fn distances(&self, to: Node) -> Vec<u32> {
        let (mut distances, mut ahead) = (vec![UNREACHED; self.switches.len()], VecDeque::from([to]));
        distances[to] = 0;
        while let Some(node) = ahead.pop_front() {
            for exit in &self.exits[node] {
                if distances[exit.to] == UNREACHED {
                    distances[exit.to] = distances[node] + 1;
                    ahead.push_back(exit.to);
                }
            }
        }
        distances
    }

    /// The shortest other way between the ends of a link.
    pub(super) fn around(&self, link: Hop) -> Option<Vec<Hop>> {
        let trunks = |switch| {
            let from = self.node(switch).into_iter();
            let hops = from.flat_map(|from| self.exits[from].iter().map(move |exit| self.hop(from, exit)));
            hops.filter(move |hop| hop.out != link.out && hop.out != link.into)
        };
        shortest(link.out.switch, link.into.switch, 0, trunks)
    }
}

impl Fabric {
    /// A shortest path over trunks, of which `hash` picks one. The way back with the same hash has the same links.
    pub fn path(&self, from: Dpid, to: Dpid, hash: u64) -> Option<Vec<Hop>> {
        let trunks = |switch| self.trunks_of(switch).map(move |(port, into)| Hop { out: Jack { switch, port }, into });
        let path = shortest(from.min(to), from.max(to), hash, trunks)?;
        Some(if from <= to { path } else { path.into_iter().rev().map(Hop::reversed).collect() })
    }
}

fn shortest<T: Iterator<Item = Hop>>(from: Dpid, to: Dpid, hash: u64, trunks: impl Fn(Dpid) -> T) -> Option<Vec<Hop>> {
    let (mut distances, mut ahead) = (BTreeMap::from([(to, 0u32)]), VecDeque::from([(to, 0)]));
    // Once `from` is found, so are all that are nearer.
    while !distances.contains_key(&from) {
        let (switch, distance) = ahead.pop_front()?;
        for next in trunks(switch).map(|hop| hop.into.switch) {
            distances.entry(next).or_insert_with(|| {
                ahead.push_back((next, distance + 1));
                distance + 1
            });
            if next == from {
                break;
            }
        }
    }
    let (mut path, mut at) = (Vec::new(), from);
    for distance in (0..*distances.get(&from)?).rev() {
        let nearer = trunks(at).filter(|hop| distances.get(&hop.into.switch) == Some(&distance));
        let hop = nearer.min_by_key(|hop| mix([hash, at, hop.out.port.into()]))?;
        path.push(hop);
        at = hop.into.switch;
    }
    Some(path)
}

/// A hash that every controller computes alike, so that a new master makes the same choices.
pub(crate) fn mix(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |state, word| {
        let state = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        state ^ state >> 31
    })
}
