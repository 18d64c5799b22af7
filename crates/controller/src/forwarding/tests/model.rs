//! Switches that hold the parts' flows and groups, and do with a frame what OpenFlow says.

use std::collections::{BTreeMap, BTreeSet};

use weir_engine::port;
use weir_openflow::flow::{Instruction, Oxm, WireAction};
use weir_openflow::message::{Bucket, FlowMod, FlowStats, Reply};
use weir_policy::PortId;
use weir_wire::build::Mac;

use crate::forwarding::Forwarding;
use crate::hosts::Hosts;
use crate::tables::{JUDGE, onward};
use crate::{Context, Dpid, Event, Fabric, Host, Jack, Kind, Order, Part, Port, Program, Records, Stored, Switch};

const HOST_PORT: u32 = 1_000;
/// No frame makes as many hops, with all its copies, unless it loops.
const MAX_HOPS: usize = 300;

pub fn host_of(switch: Dpid) -> Mac {
    [2, 0, 0, 0, 0, switch as u8]
}

#[derive(Default)]
pub struct Model {
    pub fabric: Fabric,
    /// As they are plugged in, whatever the controller knows.
    pub cables: BTreeMap<Jack, Jack>,
    pub stored: Stored,
    pub forwarding: Forwarding,
    hosts: Hosts,
    pub tables: BTreeMap<Dpid, Tables>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tables {
    /// By table, from the highest priority.
    pub flows: BTreeMap<u8, Vec<FlowMod>>,
    pub groups: BTreeMap<u32, Vec<Bucket>>,
}

#[derive(Clone, Debug)]
struct Frame {
    at: Jack,
    destination: Mac,
    /// The VLAN and the priority of each, from the innermost.
    tags: Vec<(u16, u8)>,
    metadata: u64,
    hops: u32,
}

impl Model {
    /// Switches are numbered from 1, and have a host each.
    pub fn new(switches: u64, links: &[(Dpid, Dpid)]) -> Self {
        let mut model = Self::default();
        for switch in 1..=switches {
            let kind = if switch % 2 == 0 { Kind::Weir } else { Kind::Stock };
            let ports = [(HOST_PORT, Port { is_up: true, entry: Some(PortId(1)), ..Port::default() })].into();
            model.fabric.switches.insert(switch, Switch { name: "".into(), kind, is_connected: true, ports });
            model
                .fabric
                .hosts
                .insert(host_of(switch), Host { at: Jack { switch, port: HOST_PORT }, ..Host::default() });
        }
        for (port, &(one, other)) in (1..).zip(links) {
            let [one, other] = [(one, port), (other, 500 + port)].map(|(switch, port)| Jack { switch, port });
            model.cables.extend([(one, other), (other, one)]);
        }
        model.fabric.links = model.cables.clone();
        model.plan();
        (1..=switches).for_each(|switch| model.install(switch));
        model
    }

    fn with_context(&mut self, act: impl FnOnce(&mut Forwarding, &mut Context)) {
        let mut orders = Vec::new();
        act(&mut self.forwarding, &mut Context { fabric: &mut self.fabric, now: 0, name: "", orders: &mut orders });
        for order in orders {
            if let Order::Store(key, Some(record)) = order {
                self.stored.insert(key, record);
            }
        }
    }

    pub fn plan(&mut self) {
        self.fabric.revisions.links += 1;
        self.with_context(|part, context| part.prepare(context));
    }

    pub fn elect_another_master(&mut self) {
        let stored = self.stored.clone();
        (self.forwarding, self.hosts) = Default::default();
        self.with_context(|part, context| _ = part.handle(&Event::Elected(&Records::of(&stored)), context));
        self.plan();
    }

    pub fn program(&mut self, switch: Dpid) -> Tables {
        let (mut program, mut tables) = (Program::default(), Tables::default());
        self.hosts.write(&self.fabric, switch, &mut program);
        self.forwarding.write(&self.fabric, switch, &mut program);
        for page in program.pages.values() {
            page.flows.iter().for_each(|flow| tables.flows.entry(flow.table).or_default().push(flow.clone()));
            tables.groups.extend(page.groups.iter().map(|group| (group.id, group.buckets.clone())));
        }
        tables.flows.values_mut().for_each(|flows| flows.sort_by_key(|flow| std::cmp::Reverse(flow.priority)));
        tables
    }

    pub fn install(&mut self, switch: Dpid) {
        let tables = self.program(switch);
        self.tables.insert(switch, tables);
    }

    /// The controller sees the flows that a switch has now.
    pub fn read(&mut self, switch: Dpid) {
        let stats =
            |FlowMod { table, priority, matches, .. }| FlowStats { table, priority, matches, ..Default::default() };
        let reply = Reply::Flows(self.tables[&switch].flows.values().flatten().cloned().map(stats).collect());
        self.with_context(|part, context| _ = part.handle(&Event::Reply(switch, &reply), context));
        self.plan();
    }

    /// The switches whose hosts get a frame, each with the hops that it took. `down` has both ends of each failed link.
    pub fn send(&self, from: Dpid, destination: Mac, down: &BTreeSet<Jack>) -> Vec<(Dpid, u32)> {
        let (at, tags) = (Jack { switch: from, port: HOST_PORT }, vec![(10, 5)]);
        let mut walk = Walk { model: self, down, ahead: vec![Frame { at, destination, tags, metadata: 0, hops: 0 }] };
        let mut arrivals = Vec::new();
        for _ in 0..MAX_HOPS {
            let Some(frame) = walk.ahead.pop() else {
                arrivals.sort_unstable();
                return arrivals;
            };
            arrivals.extend(walk.pass(frame));
        }
        unreachable!("a frame from {from} to {destination:x?} loops with {down:?} down")
    }
}

struct Walk<'a> {
    model: &'a Model,
    down: &'a BTreeSet<Jack>,
    ahead: Vec<Frame>,
}

impl Walk<'_> {
    fn pass(&mut self, mut frame: Frame) -> Option<(Dpid, u32)> {
        let (model, switch, mut table) = (self.model, frame.at.switch, 0);
        if frame.at.port == HOST_PORT {
            table = onward(model.fabric.kind(switch)?);
        }
        while table != JUDGE {
            let mut flows = model.tables[&switch].flows.get(&table)?.iter();
            let (flow, mut next) = (flows.find(|flow| flow.matches.0.iter().all(|oxm| frame.has(oxm)))?, None);
            for instruction in &flow.instructions {
                match instruction {
                    Instruction::ApplyActions(actions) => self.act(actions, &mut frame),
                    Instruction::WriteMetadata { value, .. } => frame.metadata = *value,
                    Instruction::GotoTable(table) => next = Some(*table),
                    other => unreachable!("{other:?}"),
                }
            }
            table = next?;
        }
        assert_eq!(frame.tags, [(10, 5)], "a frame is judged with the tag that it was sent with");
        assert!(frame.destination[0] & 1 == 1 || frame.destination == host_of(switch));
        Some((switch, frame.hops))
    }

    fn act(&mut self, actions: &[WireAction], frame: &mut Frame) {
        let (model, Jack { switch, port: ingress }) = (self.model, frame.at);
        let is_live = |port| !self.down.contains(&Jack { switch, port });
        for action in actions {
            match (action, frame.tags.last_mut()) {
                (&WireAction::Output { port, .. }, _) if port == ingress => {}
                (&WireAction::Output { port, .. }, _) => {
                    let port = if port == port::IN_PORT { ingress } else { port };
                    let (at, hops) = (model.cables[&Jack { switch, port }], frame.hops + 1);
                    self.ahead.extend(is_live(port).then(|| Frame { at, hops, metadata: 0, ..frame.clone() }));
                }
                (WireAction::Group(id), _) => {
                    let bucket = model.tables[&switch].groups[id].iter().find(|bucket| is_live(bucket.watch_port));
                    bucket.into_iter().for_each(|bucket| self.act(&bucket.actions, &mut frame.clone()));
                }
                (WireAction::PushVlan(_), Some(&mut top)) => frame.tags.push(top),
                (WireAction::PopVlan, Some(_)) => drop(frame.tags.pop()),
                (WireAction::SetField(Oxm { field: 3, value, .. }), _) => frame.destination.copy_from_slice(value),
                (WireAction::SetField(Oxm { field: 6, value, .. }), Some(top)) => top.0 = number(value) as u16 & 0xfff,
                (WireAction::SetField(Oxm { field: 7, value, .. }), Some(top)) => top.1 = value[0],
                other => unreachable!("{other:?}"),
            }
        }
    }
}

impl Frame {
    fn has(&self, oxm: &Oxm) -> bool {
        let value = match oxm.field {
            0 => self.at.port.into(),
            2 => self.metadata,
            3 => number(&self.destination),
            6 => self.tags.last().map_or(0, |tag| u64::from(tag.0) | 0x1000),
            7 => self.tags.last().map_or(0, |tag| tag.1.into()),
            other => unreachable!("a match on field {other}"),
        };
        value & oxm.mask.as_deref().map_or(u64::MAX, number) == number(&oxm.value)
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
