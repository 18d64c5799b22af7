//! An order of the switches in which each can reach a destination both by climbing and by descending.
//!
//! A *block* is a largest part of the graph that no single switch splits. Frames for the destination leave a block by one
//! of its switches, the *gate*. The others are ranked so that each is next to the gate, or else has both a higher and a
//! lower neighbour in the block. That is an st-numbering, and is made as Tarjan's is, from one depth-first search.

use super::graph::{Graph, Node};

const NONE: Node = Node::MAX;

pub struct Blocks {
    /// For each switch but the destination, the block in which it is not the gate, named by a switch in it.
    pub block: Vec<Node>,
    pub gate: Vec<Node>,
    /// Ranks of different blocks say nothing about each other.
    pub rank: Vec<usize>,
    /// Those that reach the destination, from the lowest rank.
    pub order: Vec<Node>,
}

struct Search {
    visits: Vec<Node>,
    /// Positions in `visits`.
    visit: Vec<usize>,
    parent: Vec<Node>,
    /// The earliest visit that a link from a switch or from those below it leads to.
    earliest: Vec<usize>,
}

impl Blocks {
    pub fn towards(graph: &Graph, to: Node) -> Self {
        let (search, count) = (Search::from(graph, to), graph.switches.len());
        let (mut block, mut gate, mut is_ahead) = (vec![NONE; count], vec![NONE; count], vec![false; count]);
        // A ring, in which the destination stands for both ends.
        let (mut before, mut after) = (vec![to; count], vec![to; count]);
        for &node in &search.visits[1..] {
            let (parent, anchor) = (search.parent[node], search.visits[search.earliest[node]]);
            let follows = if search.earliest[node] >= search.visit[parent] {
                (block[node], gate[node]) = (node, parent);
                before[to]
            } else {
                (block[node], gate[node]) = (block[parent], gate[parent]);
                // It goes on that side of its parent on which its anchor is. A gate counts as the lowest.
                let is_above = anchor != gate[node] && is_ahead[anchor];
                is_ahead[parent] = !is_above;
                if is_above { parent } else { before[parent] }
            };
            let next = after[follows];
            (after[follows], before[node], after[node], before[next]) = (node, follows, next, node);
        }
        let order: Vec<_> =
            std::iter::successors(Some(after[to]), |&node| Some(after[node])).take_while(|&node| node != to).collect();
        let mut rank = vec![0; count];
        order.iter().enumerate().for_each(|(at, &node)| rank[node] = at);
        Self { block, gate, rank, order }
    }
}

impl Search {
    fn from(graph: &Graph, root: Node) -> Self {
        let count = graph.switches.len();
        let (mut visit, mut parent, mut earliest) = (vec![NONE; count], vec![NONE; count], vec![0; count]);
        let (mut visits, mut stack) = (vec![root], vec![(root, graph.exits[root].iter())]);
        visit[root] = 0;
        while let Some((node, exits)) = stack.last_mut() {
            let node = *node;
            match exits.next().map(|exit| exit.to) {
                Some(next) if visit[next] == NONE => {
                    (visit[next], earliest[next], parent[next]) = (visits.len(), visits.len(), node);
                    visits.push(next);
                    stack.push((next, graph.exits[next].iter()));
                }
                Some(next) => earliest[node] = earliest[node].min(visit[next]),
                None => {
                    stack.pop();
                    if node != root {
                        earliest[parent[node]] = earliest[parent[node]].min(earliest[node]);
                    }
                }
            }
        }
        Self { visits, visit, parent, earliest }
    }
}
