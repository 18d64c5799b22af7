//! Traffic among the controllers and etcd, which must not depend on a controller, and the leader's address.
//!
//! The master writes a [`Plan`] for each switch. It has two layers of routes towards each switch with members:
//!
//! - *Fixed* routes over all switches are fast-failover groups, which survive one failure that a port can see.
//! - A [preorder](preorder) over the weir switches is kept true by their [messages](message), whatever fails.
//!
//! A switch that has an active link uses it, and so does each switch after it. Any other follows the fixed routes. A stock
//! switch gets its plan as flows. A weir switch gets it as a note, and its [`Warden`] writes the flows.

mod cables;
mod flows;
pub mod fuzz;
mod message;
mod plan;
mod preorder;
mod router;
#[cfg(test)]
mod tests;
mod warden;

use std::collections::{BTreeMap, BTreeSet};

use weir_policy::ControlMember;
use weir_wire::build::Mac;

use self::cables::Cables;
pub use self::plan::Plan;
use self::plan::{Seat, Trunk, ranks_towards};
pub use self::warden::Warden;
use crate::forwarding::{Graph, Route};
use crate::kept::Kept;
use crate::note::Note;
use crate::{Context, Dpid, Event, Fabric, Heard, Host, Jack, Kind, Order, Page, Part, Program, Revisions, Switch};

#[derive(Default)]
pub struct Control {
    cables: Cables,
    /// For which the pages were written, less the hosts.
    revisions: Option<Revisions>,
    written: BTreeMap<Dpid, Kept<Source>>,
    /// The members that it has put among the hosts.
    seated: BTreeSet<Mac>,
}

/// What a switch's page is made of.
#[derive(PartialEq)]
struct Source {
    kind: Kind,
    plan: Option<Plan>,
    /// Flows that only a master gives: the guards, and those for the leader's address.
    edge: String,
}

impl Part for Control {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        if let Event::Elected(records) = event {
            self.cables = Cables::read(records);
        }
        if let Event::Joined(..) | Event::Tick = event {
            self.seat_members(context.fabric);
        }
        Heard::PassOn
    }

    fn prepare(&mut self, context: &mut Context) {
        let (fabric, revisions) = (&*context.fabric, Revisions { hosts: 0, ..context.fabric.revisions });
        if self.revisions.replace(revisions) == Some(revisions) {
            return;
        }
        let (section, earlier) = (section(fabric), self.cables.clone());
        match section {
            Some(_) => self.cables.review(fabric),
            None => self.cables = Cables::default(),
        }
        if self.cables != earlier {
            context.orders.push(Order::Store(cables::RECORD.into(), self.cables.record()));
        }
        let mut plans = section.map(|section| self.plans(fabric, section)).unwrap_or_default();
        self.written.retain(|switch, _| fabric.switches.contains_key(switch));
        for (&dpid, switch) in &fabric.switches {
            let plan = plans.remove(&dpid);
            let edge = section.zip(plan.as_ref()).map(|(section, plan)| edge(plan, switch, section, context.name));
            let source = Source { kind: switch.kind, plan, edge: edge.unwrap_or_default() };
            self.written.entry(dpid).or_default().renew(source, Source::page);
        }
    }

    fn write(&mut self, _fabric: &Fabric, switch: Dpid, program: &mut Program) {
        self.written.get(&switch).inspect(|kept| program.add_draft(("control", 0), kept.draft()));
    }
}

impl Control {
    fn plans(&self, fabric: &Fabric, section: &weir_policy::Control) -> BTreeMap<Dpid, Plan> {
        let destinations = BTreeSet::from_iter(section.members.iter().map(|member| member.switch));
        let exchanges = |switch| section.failover && fabric.kind(switch) == Some(Kind::Weir);
        let (graph, among_weirs) = (Graph::new(self.cables.for_fixed_routes(fabric)), self.cables.links(exchanges));
        let fixed = Vec::from_iter(destinations.iter().map(|&to| (to, graph.routes_to(to))));
        let as_wanted = |route: &Route| if section.failover { *route } else { route.without_spares() };
        let ranked = destinations.iter().filter(|&&to| exchanges(to));
        let ranks = Vec::from_iter(ranked.map(|&to| (to, ranks_towards(&among_weirs, to))));
        let plan = |switch| {
            let seat = |member: &ControlMember| Seat {
                mac: member.mac,
                addresses: member.addresses.clone(),
                switch: member.switch,
                port: jack(fabric, member)
                    .filter(|it| it.switch == switch)
                    .map(|it| (it.port, member.interface.clone())),
            };
            let trunks = self.cables.of(switch).map(|(port, end)| {
                let neighbour = Some(end.far.switch).filter(|&far| exchanges(switch) && exchanges(far));
                (port, Trunk { name: end.name.clone(), neighbour })
            });
            let mut plan = Plan { switch, trunks: trunks.collect(), ..Plan::default() };
            plan.members = section.members.iter().map(seat).collect();
            plan.fixed = fixed.iter().filter_map(|(to, routes)| Some((*to, as_wanted(routes.get(&switch)?)))).collect();
            for (to, ranks) in ranks.iter().filter(|_| exchanges(switch)) {
                let ranks = plan.neighbours().filter_map(|(port, far)| Some((port, *ranks.get(&far)?))).collect();
                plan.preorders.insert(*to, ranks);
            }
            plan
        };
        let forwarding = fabric.switches.iter().filter(|(_, switch)| matches!(switch.kind, Kind::Weir | Kind::Stock));
        forwarding.map(|(&switch, _)| (switch, plan(switch))).collect()
    }

    /// What members say to each other never comes to a controller, so the policy says where they are.
    fn seat_members(&mut self, fabric: &mut Fabric) {
        let members = section(fabric).into_iter().flat_map(|section| &section.members);
        let host = |member: &ControlMember| {
            Some((
                member.mac,
                Host { at: jack(fabric, member)?, addresses: member.addresses.iter().copied().collect() },
            ))
        };
        let hosts = BTreeMap::from_iter(members.filter_map(host));
        let earlier = std::mem::replace(&mut self.seated, hosts.keys().copied().collect());
        let mut has_changed = false;
        for mac in earlier.difference(&self.seated) {
            has_changed |= fabric.hosts.remove(mac).is_some();
        }
        for (mac, host) in hosts {
            has_changed |= fabric.hosts.insert(mac, host.clone()) != Some(host);
        }
        fabric.revisions.hosts += u64::from(has_changed);
    }
}

impl Source {
    fn page(&self) -> Result<Page, String> {
        let mut page = match (self.kind, &self.plan) {
            (Kind::Stock, Some(plan)) => flows::fixed(plan, Kind::Stock)?,
            (Kind::Stock, None) => Page::default(),
            (_, plan) => Page { notes: vec![Note::Control(plan.clone())], ..Page::default() },
        };
        page.flows.extend(Page::parse(&self.edge)?.flows);
        Ok(page)
    }
}

fn edge(plan: &Plan, switch: &Switch, section: &weir_policy::Control, master: &str) -> String {
    let has_hosts = switch.ports.values().any(|port| port.entry.is_some());
    let mut text = flows::guards(plan, &section.addresses, has_hosts);
    if let Some(leader) = section.members.iter().find(|member| has_hosts && *member.name == *master) {
        text.extend(section.addresses.iter().map(|&address| flows::steering(plan, switch.kind, address, leader.mac)));
    }
    text
}

fn section(fabric: &Fabric) -> Option<&weir_policy::Control> {
    fabric.policy.fabric.as_ref()?.control.as_ref()
}

fn jack(fabric: &Fabric, member: &ControlMember) -> Option<Jack> {
    let (&port, _) =
        fabric.switches.get(&member.switch)?.ports.iter().find(|(_, port)| port.name == member.interface)?;
    Some(Jack { switch: member.switch, port })
}
