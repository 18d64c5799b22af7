//! How frames get from switch to switch: [routes] for each destination, and a [tree] for multicast.

mod blocks;
mod flood;
mod graph;
mod groups;
mod routes;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;

pub(crate) use graph::mix;
pub use graph::{Graph, Hop};
pub use groups::Groups;
pub use routes::{DETOUR_VLAN, Route, strays};
use weir_engine::{SECOND, port};
use weir_openflow::flow::Instruction::GotoTable;
use weir_openflow::message::{FlowStats, Reply};
use weir_protocols::lldp;

use self::flood::Flood;
use self::tree::{Branch, Tree};
use crate::kept::Kept;
use crate::plain::{apply, eth_type, flow, in_port, metadata, output, vlan};
use crate::tables::{ARRIVALS, ENTRY, SOURCES, onward};
use crate::{Context, Dpid, Event, Fabric, Heard, Jack, Kind, Order, Page, Part, Program, Wait};

const RECORD: &str = "tree";
/// How often a switch is asked whether it knows of a retired branch.
const ASKED_EVERY: u64 = SECOND / 4;

#[derive(Default)]
pub struct Forwarding {
    /// The revisions of the switches and the links that the graph is of.
    revisions: Option<(u64, u64)>,
    graph: Graph,
    tree: Tree,
    /// The tree as it is stored, and as the floods have it.
    planned: Tree,
    routes: BTreeMap<Dpid, Vec<(Dpid, Route)>>,
    floods: BTreeMap<Dpid, Flood>,
    next_question: u64,
    pages: BTreeMap<Dpid, Pages>,
}

/// Each depends first on the switch's [`onward`] table.
#[derive(Default)]
struct Pages {
    ports: Kept<(u8, Vec<u32>, Vec<u32>)>,
    routes: Kept<(u8, Vec<(Dpid, Route)>)>,
    flood: Kept<(u8, Flood, bool)>,
    /// The revisions of the policy, the switches and the links that they are for.
    revisions: Option<[u64; 3]>,
}

impl Part for Forwarding {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        match *event {
            Event::Elected(records) => {
                self.tree = records.get(RECORD).unwrap_or_default();
                self.planned = self.tree.clone();
            }
            Event::Reply(_, Reply::Flows(flows)) => self.see_flows(flows, context),
            Event::Tick if self.next_question <= context.now => self.ask_about_retired_branches(context),
            _ => {}
        }
        Heard::PassOn
    }

    fn prepare(&mut self, context: &mut Context) {
        let fabric = &*context.fabric;
        let revisions = Some((fabric.revisions.switches, fabric.revisions.links));
        if std::mem::replace(&mut self.revisions, revisions) == revisions {
            return;
        }
        self.pages.retain(|switch, _| fabric.switches.contains_key(switch));
        let graph = Graph::of(fabric);
        let is_new = graph != self.graph;
        if is_new {
            self.routes = all_routes(&graph);
            self.graph = graph;
        }
        self.tree.follow(&self.graph, |switch| fabric.switches.contains_key(&switch));
        if is_new || self.tree != self.planned {
            self.floods = flood::plan(&self.graph, &self.tree);
            self.pages.values_mut().for_each(|pages| pages.revisions = None);
        }
        if self.tree != self.planned {
            self.planned = self.tree.clone();
            context.orders.push(Order::Store(RECORD.into(), serde_json::to_vec(&self.tree).ok()));
            self.ask_about_retired_branches(context);
        }
    }

    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        let Some(known) = fabric.switches.get(&switch).filter(|it| !matches!(it.kind, Kind::Engine(_))) else { return };
        let pages = self.pages.entry(switch).or_default();
        let revisions = Some([fabric.revisions.policy, fabric.revisions.switches, fabric.revisions.links]);
        if std::mem::replace(&mut pages.revisions, revisions) != revisions {
            let onward = onward(known.kind);
            let hosts: Vec<_> =
                known.ports.iter().filter(|(_, port)| port.entry.is_some()).map(|(&at, _)| at).collect();
            let (flood, has_hosts) = (self.floods.get(&switch).cloned().unwrap_or_default(), !hosts.is_empty());
            pages.flood.renew((onward, flood, has_hosts), |(_, flood, _)| Ok(flood.page(onward, has_hosts)));
            let trunks = fabric.trunks_of(switch).map(|(port, _)| port).collect();
            pages.ports.renew((onward, hosts, trunks), |(_, hosts, trunks)| Ok(ports_page(onward, hosts, trunks)));
            let routes = self.routes.get(&switch).cloned().unwrap_or_default();
            pages.routes.renew((onward, routes), |(_, routes)| Ok(routes_page(onward + 1, routes)));
        }
        program.add_draft(("ports", 0), pages.ports.draft());
        program.add_draft(("routes", 0), pages.routes.draft());
        program.add_draft(("flood", 0), pages.flood.draft());
    }
}

impl Forwarding {
    /// The links that multicast follows.
    pub fn tree(&self) -> impl Iterator<Item = [Jack; 2]> {
        self.tree.branches.iter().filter(|branch| !branch.is_retired).map(|branch| branch.ends)
    }

    fn ask_about_retired_branches(&mut self, context: &mut Context) {
        self.next_question = context.now + ASKED_EVERY;
        for branch in self.tree.branches.iter().filter(|branch| branch.is_retired) {
            let ask = |end: Jack| Order::SendAfter(Wait::Programs, end.switch, flood::ask_about(branch).into());
            context.orders.extend(branch.ends.map(ask));
        }
    }

    fn see_flows(&mut self, flows: &[FlowStats], context: &mut Context) {
        let is_known = |branch: &Branch| flows.iter().any(|flow| flood::shows_retired(flow, branch));
        if self.tree.branches.extract_if(.., |branch| branch.is_retired && is_known(branch)).count() > 0 {
            self.revisions = None;
            context.orders.push(Order::Rewrite);
        }
    }
}

/// Each switch's, by destination.
fn all_routes(graph: &Graph) -> BTreeMap<Dpid, Vec<(Dpid, Route)>> {
    let mut all = vec![Vec::new(); graph.switches.len()];
    for (to, &destination) in graph.switches.iter().enumerate() {
        for (own, route) in all.iter_mut().zip(graph.routes_to_node(to)) {
            own.extend(route.map(|route| (destination, route)));
        }
    }
    graph.switches.iter().copied().zip(all).collect()
}

fn ports_page(onward: u8, with_hosts: &[u32], trunks: &[u32]) -> Page {
    let mut flows = vec![flow(ARRIVALS, 0, [], [GotoTable(onward)])];
    for &port in with_hosts {
        flows.push(flow(ENTRY, 1, [in_port(port)], [GotoTable(SOURCES)]));
        // The controller rejects it if it is a probe, and else shares the name in it.
        let copy = apply([output(port::CONTROLLER)]);
        flows.push(flow(ENTRY, 2, [in_port(port), eth_type(lldp::ETHER_TYPE)], [copy, GotoTable(SOURCES)]));
    }
    for &port in trunks {
        flows.push(flow(ENTRY, 1, [in_port(port)], [GotoTable(ARRIVALS)]));
        flows.push(flow(ENTRY, 2, [in_port(port), vlan(DETOUR_VLAN)], [GotoTable(onward)]));
    }
    Page::new(flows, Vec::new())
}

fn routes_page(table: u8, routes: &[(Dpid, Route)]) -> Page {
    let (mut flows, mut groups) = (vec![strays(table, 1, &[])], Groups::from(0));
    for (destination, route) in routes {
        route.write(table, 1, &[metadata(*destination)], &mut groups, &mut flows);
    }
    Page::new(flows, groups.finish())
}
