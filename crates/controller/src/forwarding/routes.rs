//! Routes to one switch that survive the loss of any one link or other switch, and never loop.
//!
//! A frame goes to a neighbour that is nearer to its destination. If a switch has two such neighbours, the second is its
//! spare. Otherwise the spare is a *detour*, which only climbs or only descends in the order of the switch's
//! [block](super::blocks), away from the neighbour that is lost, until it reaches the block's gate.
//!
//! A frame on a detour wears a tag, whose priority says which way it goes. It gets no second detour in that block, and
//! never returns to a block that it has left. So it cannot loop, whatever fails. The port that a frame comes from could not
//! stand in for the tag: in a ring of five, frames for a dead switch would pass between its two neighbours for ever.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_openflow::flow::{Oxm, WireAction};
use weir_openflow::message::FlowMod;
use weir_wire::numbers::ether;

use super::blocks::Blocks;
use super::graph::{Exit, Graph, Node, UNREACHED, mix};
use super::groups::Groups;
use crate::Dpid;
use crate::plain::{apply, flow, in_port, output, output_from, vlan, vlan_priority};

/// The VLAN of the tag. IEEE 802.1Q reserves it, so no port carries it.
pub const DETOUR_VLAN: u16 = 4095;

/// The priority in the tag.
type Way = usize;
const UP: Way = 0;
const DOWN: Way = 1;

/// What one switch does with frames for another. It is part of a stored [control plan](crate::control::Plan).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    port: u32,
    spare: Option<u32>,
    detour: Option<(u32, Way)>,
    /// For the detours that pass here: the port, and whether it leads to the gate.
    passing: [Option<(u32, bool)>; 2],
}

/// The first link of a way to the gate, and that way's length.
type Step = Option<(u32, Exit)>;

impl Graph {
    /// For every other switch that can reach it.
    pub fn routes_to(&self, switch: Dpid) -> BTreeMap<Dpid, Route> {
        let routes = self.node(switch).map(|to| self.routes_to_node(to)).unwrap_or_default();
        self.switches.iter().zip(routes).filter_map(|(&switch, route)| Some((switch, route?))).collect()
    }

    pub(super) fn routes_to_node(&self, to: Node) -> Vec<Option<Route>> {
        let plan = Plan::new(self, to);
        let mut routes = vec![None; self.switches.len()];
        let mut detours = Vec::new();
        for &node in &plan.blocks.order {
            let Some((first, spare)) = plan.nearer(node) else { continue };
            let has_other_neighbour = spare.is_some_and(|spare| spare.to != first.to);
            let detour = if has_other_neighbour { None } else { plan.detour(node, first.to) };
            detours.extend(detour.map(|(exit, way)| (exit.to, way)));
            let (spare, detour) = (spare.map(|exit| exit.port), detour.map(|(exit, way)| (exit.port, way)));
            routes[node] = Some(Route { port: first.port, spare, detour, passing: [None; 2] });
        }
        while let Some((node, way)) = detours.pop() {
            if let (Some(route), Some((_, exit))) = (&mut routes[node], plan.steps[way][node]) {
                let is_last = exit.to == plan.blocks.gate[node];
                if route.passing[way].replace((exit.port, is_last)).is_none() && !is_last {
                    detours.push((exit.to, way));
                }
            }
        }
        routes
    }
}

struct Plan<'a> {
    graph: &'a Graph,
    to: Node,
    distances: Vec<u32>,
    blocks: Blocks,
    steps: [Vec<Step>; 2],
}

impl<'a> Plan<'a> {
    fn new(graph: &'a Graph, to: Node) -> Self {
        let (blocks, steps) = (Blocks::towards(graph, to), [(); 2].map(|()| vec![None; graph.switches.len()]));
        let mut plan = Self { graph, to, distances: graph.distances(to), blocks, steps };
        let count = plan.blocks.order.len();
        for at in 0..count {
            for (way, node) in [(UP, plan.blocks.order[count - 1 - at]), (DOWN, plan.blocks.order[at])] {
                let direct = graph.exits[node].iter().filter(|exit| exit.to == plan.blocks.gate[node]);
                let direct = direct.min_by_key(|exit| plan.lot(node, exit));
                plan.steps[way][node] = direct.map(|&exit| (1, exit)).or_else(|| plan.step(node, way));
            }
        }
        plan
    }

    /// Of equal exits the lowest is taken. So destinations spread over them, and a new link moves only those that it wins.
    fn lot(&self, node: Node, exit: &Exit) -> u64 {
        mix([self.graph.switches[self.to], self.graph.switches[node], exit.port.into()])
    }

    /// The best that begins with a neighbour other than the gate.
    fn step(&self, node: Node, way: Way) -> Step {
        let Blocks { block, rank, .. } = &self.blocks;
        let leads_on = |exit: &&Exit| block[exit.to] == block[node] && (rank[exit.to] > rank[node]) == (way == UP);
        let exits = self.graph.exits[node].iter().filter(leads_on);
        let steps = exits.filter_map(|&exit| Some((self.steps[way][exit.to]?.0 + 1, exit)));
        steps.min_by_key(|(length, exit)| (*length, self.lot(node, exit)))
    }

    /// An exit on a shortest path, and a second one, to another neighbour if possible.
    fn nearer(&self, node: Node) -> Option<(Exit, Option<Exit>)> {
        let wanted = self.distances[node].checked_sub(1).filter(|_| self.distances[node] != UNREACHED)?;
        let exits = self.graph.exits[node].iter().filter(|exit| self.distances[exit.to] == wanted);
        let first = *exits.clone().min_by_key(|exit| self.lot(node, exit))?;
        let others = exits.filter(|exit| exit.port != first.port);
        Some((first, others.min_by_key(|exit| (exit.to == first.to, self.lot(node, exit))).copied()))
    }

    fn detour(&self, node: Node, lost: Node) -> Option<(Exit, Way)> {
        let Blocks { gate, rank, .. } = &self.blocks;
        let leads_away = |way: &Way| lost == gate[node] || (rank[lost] < rank[node]) == (*way == UP);
        let ways = [UP, DOWN].into_iter().filter(leads_away).filter_map(|way| Some((self.step(node, way)?, way)));
        ways.min_by_key(|((length, exit), _)| (*length, self.lot(node, exit))).map(|((_, exit), way)| (exit, way))
    }
}

impl Route {
    /// The shortest way alone.
    pub fn without_spares(&self) -> Self {
        Self { port: self.port, ..Self::default() }
    }

    /// For frames with `matches`, at `priority` and the three above it. The table needs [`strays`] too.
    pub fn write(&self, table: u8, priority: u16, matches: &[Oxm], groups: &mut Groups, flows: &mut Vec<FlowMod>) {
        flows.push(flow(table, priority, matches, [apply([self.action(None, groups)])]));
        if let Some((port, _)) = self.detour {
            let matches = [&[in_port(port)], matches].concat();
            flows.push(flow(table, priority + 1, matches, [apply([self.action(Some(port), groups)])]));
        }
        for (way, passing) in self.passing.into_iter().enumerate() {
            let Some((port, is_last)) = passing else { continue };
            let actions: Vec<_> = is_last.then_some(WireAction::PopVlan).into_iter().chain([output(port)]).collect();
            let matches = [matches, &[vlan(DETOUR_VLAN), vlan_priority(way as u8)]].concat();
            flows.push(flow(table, priority + 3, matches, [apply(actions)]));
        }
    }

    fn action(&self, ingress: Option<u32>, groups: &mut Groups) -> WireAction {
        if self.spare.is_none() && self.detour.is_none() {
            return output(self.port);
        }
        let nearer = [self.port].into_iter().chain(self.spare).map(|port| (port, vec![output(port)]));
        let detour = self.detour.map(|(port, way)| {
            let [id, priority] = [vlan(DETOUR_VLAN), vlan_priority(way as u8)].map(WireAction::SetField);
            (port, vec![WireAction::PushVlan(ether::VLAN), id, priority, output_from(ingress, port)])
        });
        groups.failover(nearer.chain(detour))
    }
}

/// Drops frames on a detour that no longer passes here. `matches` are what the routes at `priority` have in common.
pub fn strays(table: u8, priority: u16, matches: &[Oxm]) -> FlowMod {
    flow(table, priority + 2, [matches, &[vlan(DETOUR_VLAN)]].concat(), [])
}
