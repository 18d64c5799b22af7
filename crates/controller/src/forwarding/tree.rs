//! The tree that multicast follows.
//!
//! Switches change over at different moments, and one without a controller does not change at all, so the links of the
//! old and the new tree together must not form a loop. Hence a link that works never leaves the tree, and one that has
//! failed is only *retired*: it keeps its place, and carries nothing, until a switch at either end has been seen to know
//! that. Only then does another link join the two halves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_wire::build::Mac;

use super::graph::{Graph, Hop};
use crate::plain::own_mac;
use crate::{Dpid, Jack};

/// Each branch has two of the fabric's own addresses.
const NUMBERS: u32 = (1 << 23) - 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub branches: Vec<Branch>,
    last_number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    pub ends: [Jack; 2],
    /// From 1.
    number: u32,
    pub is_retired: bool,
}

impl Branch {
    pub fn hop(&self) -> Hop {
        Hop { out: self.ends[0], into: self.ends[1] }
    }

    /// They stand for it, from each of its ends.
    pub fn addresses(&self) -> [Mac; 2] {
        [0, 1].map(|end| own_mac(self.number << 1 | end))
    }
}

impl Tree {
    /// Retires what the graph lacks, and adds every link that closes no loop.
    pub fn follow(&mut self, graph: &Graph, exists: impl Fn(Dpid) -> bool) {
        let mut pieces = Pieces::default();
        let mut next_number = || {
            self.last_number = self.last_number % NUMBERS + 1;
            self.last_number
        };
        self.branches.retain_mut(|branch| {
            let was_retired = branch.is_retired;
            branch.is_retired = !graph.has(branch.hop());
            if was_retired && !branch.is_retired {
                // So a late answer about this retirement cannot be taken for one about the next.
                branch.number = next_number();
            }
            branch.ends.iter().any(|end| exists(end.switch)) && pieces.join(branch.hop())
        });
        for hop in graph.hops().filter(|&hop| pieces.join(hop)) {
            self.branches.push(Branch { ends: [hop.out, hop.into], number: next_number(), is_retired: false });
        }
    }
}

/// Which switches are connected. Each leads towards the one that stands for its piece.
#[derive(Default)]
struct Pieces(BTreeMap<Dpid, Dpid>);

impl Pieces {
    /// False if its ends were connected already.
    fn join(&mut self, hop: Hop) -> bool {
        let (one, other) = (self.head(hop.out.switch), self.head(hop.into.switch));
        one != other && self.0.insert(one.max(other), one.min(other)).is_none()
    }

    fn head(&mut self, switch: Dpid) -> Dpid {
        let head = std::iter::successors(Some(switch), |at| self.0.get(at).copied()).last().unwrap_or(switch);
        self.0.entry(switch).and_modify(|next| *next = head);
        head
    }
}
