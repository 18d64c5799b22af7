//! The tables from [`JUDGE`] on, for weir switches and engines.
//!
//! The policy is compiled once for each [kind of edge](Edge), and all switches of that kind share its pages. So they do
//! the *directory*, which says where each host is and does not depend on the rules. What is left for one switch is a few
//! flows for each of its ports and hosts. A switch without hosts' ports only forwards, and gets none of this.

mod pages;
mod setup;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::HashMap;
use weir_policy::{Attachment, Edge, Inspected, Site, Station};

use crate::kept::Kept;
use crate::note::Note;
use crate::tables::{ENTRY, JUDGE, band, onward};
use crate::{Context, Dpid, Event, Fabric, Heard, Kind, Order, Page, Part, Program, Revisions};
use pages::{Shards, Shared};
pub use setup::{Equipment, Setup};

#[derive(Default)]
pub struct Judge {
    seen: Option<Revisions>,
    /// For the policy in force. An error says why it cannot be compiled.
    shared: HashMap<Edge, Result<Shared, String>>,
    /// Those of the policy before, whose pages are kept where they are the same.
    earlier: HashMap<Edge, Result<Shared, String>>,
    /// The sets that the policy needs, each with its path there.
    sets: Vec<(String, String)>,
    directory: Shards<(Station, Inspected), 64>,
    /// The hosts of each switch, with their ports.
    residents: HashMap<Dpid, Vec<(Station, u32)>>,
    own: BTreeMap<Dpid, Own>,
    equipment: BTreeMap<Dpid, Equipment>,
}

/// The pages of one switch, each with what it was made from.
#[derive(Default)]
struct Own {
    kind: Option<Kind>,
    setup: Kept<(u64, u64)>,
    ports: Kept<(u64, Vec<Attachment>)>,
    links: Kept<Vec<u32>>,
    residents: Shards<(Station, u32), 8>,
}

/// For a weir switch or an engine that has all sets.
pub fn edge(kind: Kind) -> Edge {
    let engine = if let Kind::Engine(mode) = kind { Some(mode) } else { None };
    Edge { first: JUDGE, onward: onward(kind), engine, lacks: Vec::new() }
}

impl Judge {
    /// What keeps a switch from doing all that the policy says.
    pub fn warnings(&self, switch: Dpid) -> Vec<String> {
        let is_edge = self.own.get(&switch).is_some_and(|own| own.ports.is_made() || own.links.is_made());
        let lacking = self.lacking(switch).filter(|_| is_edge).map(|(name, path)| {
            format!(
                "it lacks `--set {name}={path}`, so it drops what that profile must pass, and raises none of its alerts"
            )
        });
        lacking.chain(self.equipment.get(&switch).into_iter().flat_map(|it| it.troubles.clone())).collect()
    }

    /// Until a switch has said what it has, it is taken to have all. If it does not, it refuses the flows.
    fn lacking(&self, switch: Dpid) -> impl Iterator<Item = &(String, String)> {
        let equipment = self.equipment.get(&switch);
        self.sets.iter().filter(move |(name, _)| equipment.is_some_and(|it| !it.sets.contains(name)))
    }

    fn catch_up(&mut self, fabric: &Fabric) -> Result<(), String> {
        if self.seen == Some(fabric.revisions) {
            return Ok(());
        }
        if self.seen.is_none_or(|seen| seen.policy != fabric.revisions.policy) {
            self.earlier = std::mem::take(&mut self.shared);
            self.sets = fabric.policy.sets().into_iter().map(|set| (set.name, set.path.into())).collect();
            self.own.retain(|switch, _| fabric.switches.contains_key(switch));
            self.equipment.retain(|switch, _| fabric.switches.contains_key(switch));
        }
        let inspecting = fabric.switches.iter().filter(|(dpid, _)| fabric.inspects(**dpid));
        let extent = |kind| if kind == Kind::Weir { Inspected::All } else { Inspected::Unicast };
        let inspects: HashMap<Dpid, _> = inspecting.map(|(&dpid, switch)| (dpid, extent(switch.kind))).collect();
        let mut directory = Vec::with_capacity(fabric.hosts.len());
        self.residents.clear();
        for (&mac, host) in &fabric.hosts {
            let Some(entry) = fabric.port(host.at).and_then(|port| port.entry) else { continue };
            let inspected = inspects.get(&host.at.switch).copied().unwrap_or(Inspected::Nothing);
            directory.push((Station { mac, entry }, inspected));
            self.residents.entry(host.at.switch).or_default().push((Station { mac, entry }, host.at.port));
        }
        self.directory.update(directory, |hosts| edge(Kind::Weir).directory(hosts))?;
        self.seen = Some(fabric.revisions);
        Ok(())
    }

    fn write_edge(&mut self, fabric: &Fabric, switch: Dpid, kind: Kind, program: &mut Program) -> Result<(), String> {
        self.catch_up(fabric)?;
        let edge = Edge { lacks: self.lacking(switch).map(|(name, _)| name.clone()).collect(), ..edge(kind) };
        let own = self.own.entry(switch).or_default();
        if own.kind != Some(kind) {
            *own = Own { kind: Some(kind), ..Own::default() };
        }
        let Revisions { policy: edition, switches, .. } = fabric.revisions;
        let setup = |_: &_| Ok(Page { notes: vec![Note::Setup(Setup::of(fabric, switch))], ..Page::default() });
        program.add_draft(("judge's setup", 0), own.setup.renew((edition, switches), setup));

        let ports = fabric.ports_of(switch);
        let attachments: Vec<_> =
            ports.filter_map(|(&number, port)| Some(Attachment::new(number, port.entry?))).collect();
        if kind == Kind::Weir && attachments.is_empty() {
            own.ports = Kept::default();
            return Ok(());
        }
        let shared = self.shared.entry(edge.clone()).or_insert_with(|| {
            let earlier = self.earlier.remove(&edge).and_then(Result::ok);
            Shared::compile(&fabric.policy, &edge, earlier)
        });
        let shared = shared.as_ref().map_err(String::clone)?;
        shared.pages.iter().for_each(|(&table, page)| program.add(("judge", table.into()), page));
        self.directory.add_to("judge's directory", program);

        let hosts_of = |switch| self.residents.get(&switch).into_iter().flatten().copied();
        let residents = if kind == Kind::Weir {
            let text = |ports: &[_]| shared.tables.for_ports(&fabric.policy, &Site::Fabric(edge.clone()), ports);
            let draft = own.ports.renew((edition, attachments), |(_, ports)| Page::parse(&text(ports)));
            program.add_draft(("judge's ports", 0), draft);
            hosts_of(switch).collect()
        } else {
            let served = fabric.links_of(switch).filter(|(_, far)| fabric.kind(far.switch) == Some(Kind::Stock));
            let numbers = Vec::from_iter(served.clone().map(|(port, _)| port));
            let flow = |port: &u32| {
                format!("table={ENTRY},priority={},in_port={port},actions=goto_table:{JUDGE}\n", band::ENGINES)
            };
            let draft = own.links.renew(numbers, |numbers| Page::parse(&String::from_iter(numbers.iter().map(flow))));
            program.add_draft(("judge's ports", 0), draft);
            served.flat_map(|(port, far)| hosts_of(far.switch).map(move |(host, _)| (host, port))).collect()
        };
        own.residents.update(residents, |hosts| edge.residents(hosts))?;
        own.residents.add_to("judge's hosts", program);
        Ok(())
    }
}

impl Part for Judge {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        let Event::Note(switch, Note::Equipment(equipment)) = event else { return Heard::PassOn };
        let equipment = equipment.bounded();
        if self.equipment.insert(*switch, equipment.clone()) != Some(equipment) {
            context.orders.push(Order::Rewrite);
        }
        Heard::Taken
    }

    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        if let Some(kind @ (Kind::Weir | Kind::Engine(_))) = fabric.kind(switch)
            && let Err(fault) = self.write_edge(fabric, switch, kind, program)
        {
            program.fault = Some(fault);
        }
    }
}
