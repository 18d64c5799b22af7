//! The flows that take multicast along the tree, and around a branch that has just failed.
//!
//! A frame that cannot leave by a branch gets an address that stands for that branch, and goes by a fixed path to its far
//! end. There it becomes a broadcast, and goes on as if it had come by the branch. So it still follows the tree, and
//! reaches each switch once.

use std::collections::{BTreeMap, BTreeSet};

use weir_openflow::flow::{Instruction, WireAction, WireMatch};
use weir_openflow::message::{FlowFilter, FlowStats, Request};
use weir_wire::build::{BROADCAST, Mac};

use super::graph::{Graph, Hop};
use super::groups::{Groups, IDS};
use super::tree::{Branch, Tree};
use crate::plain::{apply, eth_dst, eth_dst_within, flow, in_port, multicast, output, output_from};
use crate::tables::{ARRIVALS, JUDGE};
use crate::{Dpid, Page};

const FIRST_GROUP: u32 = IDS;
/// The priority of the flow by which a switch shows that it knows a branch to be retired.
const RETIRED: u16 = 1;

/// One switch's share of the tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flood {
    /// With the address and the first port of the way around each.
    branches: BTreeMap<u32, Option<(Mac, u32)>>,
    /// The ways around that pass here: the address, where it comes in, and where it leaves.
    passing: Vec<(Mac, u32, u32)>,
    /// Those that end here: the address, where it comes in, and the branch that it stands for.
    ending: Vec<(Mac, u32, u32)>,
    retired: Vec<Mac>,
}

pub fn plan(graph: &Graph, tree: &Tree) -> BTreeMap<Dpid, Flood> {
    let mut all = BTreeMap::<Dpid, Flood>::new();
    for branch in &tree.branches {
        let [forth, back] = branch.addresses();
        if branch.is_retired {
            branch.ends.iter().for_each(|end| all.entry(end.switch).or_default().retired.push(forth));
            continue;
        }
        let there = graph.around(branch.hop()).unwrap_or_default();
        let home = there.iter().rev().copied().map(Hop::reversed).collect();
        for (address, link, path) in [(forth, branch.hop(), there), (back, branch.hop().reversed(), home)] {
            let around = path.first().map(|first| (address, first.out.port));
            all.entry(link.out.switch).or_default().branches.insert(link.out.port, around);
            for pair in path.windows(2) {
                let passing = (address, pair[0].into.port, pair[1].out.port);
                all.entry(pair[1].out.switch).or_default().passing.push(passing);
            }
            let ending = path.last().map(|last| (address, last.into.port, link.into.port));
            all.entry(link.into.switch).or_default().ending.extend(ending);
        }
    }
    all
}

impl Flood {
    pub fn page(&self, onward: u8, has_hosts: bool) -> Page {
        let mut groups = Groups::from(FIRST_GROUP);
        let usual: Vec<_> = self.branches.keys().map(|&port| self.send(port, None, &mut groups)).collect();
        let mut spread = |ingress, but| -> Vec<_> {
            let others = self.branches.iter().zip(&usual).filter(|((port, _), _)| **port != but);
            let actions = others.map(|((&port, around), usual)| {
                let turns_back = port == ingress || around.is_some_and(|(_, first)| first == ingress);
                if turns_back { self.send(port, Some(ingress), &mut groups) } else { usual.clone() }
            });
            actions.collect()
        };
        let and_judge = |actions| -> Vec<_> {
            [apply(actions)].into_iter().chain(has_hosts.then_some(Instruction::GotoTable(JUDGE))).collect()
        };
        let for_neighbours = eth_dst_within([0x01, 0x80, 0xc2, 0, 0, 0], [0xff, 0xff, 0xff, 0xff, 0xff, 0xf0]);
        let mut flows = vec![flow(onward, 3, [for_neighbours], [])];
        for &port in self.branches.keys() {
            flows.push(flow(ARRIVALS, 2, [in_port(port), multicast()], and_judge(spread(port, port))));
        }
        // A stock switch hands on whatever it has delivered, and these have been spread already.
        let entrances = self.branches.keys().copied().chain(self.ending.iter().map(|&(_, ingress, _)| ingress));
        for port in BTreeSet::from_iter(entrances) {
            flows.push(flow(onward, 2, [in_port(port), multicast()], []));
        }
        for &(address, ingress, branch) in &self.ending {
            let actions = [vec![WireAction::SetField(eth_dst(BROADCAST))], spread(ingress, branch)].concat();
            flows.push(flow(ARRIVALS, 2, [in_port(ingress), eth_dst(address)], and_judge(actions)));
        }
        for &(address, ingress, port) in &self.passing {
            flows.push(flow(ARRIVALS, 2, [in_port(ingress), eth_dst(address)], [apply([output(port)])]));
        }
        flows.extend(self.retired.iter().map(|&address| flow(ARRIVALS, RETIRED, [eth_dst(address)], [])));
        flows.push(flow(ARRIVALS, 1, [multicast()], []));
        flows.push(flow(onward, 1, [multicast()], [apply(usual)]));
        Page::new(flows, groups.finish())
    }

    fn send(&self, port: u32, ingress: Option<u32>, groups: &mut Groups) -> WireAction {
        let Some(&Some((address, first))) = self.branches.get(&port) else { return output_from(ingress, port) };
        let around = vec![WireAction::SetField(eth_dst(address)), output_from(ingress, first)];
        groups.failover([(port, vec![output_from(ingress, port)]), (first, around)])
    }
}

pub fn ask_about(retired: &Branch) -> Request {
    let matches = WireMatch(vec![eth_dst(retired.addresses()[0])]);
    Request::Flows(FlowFilter { table: ARRIVALS, matches, ..FlowFilter::all() })
}

pub fn shows_retired(flow: &FlowStats, branch: &Branch) -> bool {
    (flow.table, flow.priority) == (ARRIVALS, RETIRED) && flow.matches.0 == [eth_dst(branch.addresses()[0])]
}
