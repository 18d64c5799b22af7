//! The flows that a connection should have, as the policy and the network are now.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::{Reason, SECOND, port};
use weir_facts::End;
use weir_openflow::flow::Instruction::GotoTable;
use weir_openflow::flow::WireAction;
use weir_openflow::message::FlowMod;
use weir_openflow::message::numbers::flow::{DELETE_STRICT, SEND_REMOVED};
use weir_policy::{Axis, Calendar, Condition, Party, PortId, Traffic};
use weir_wire::numbers::ip;

use super::delivery::{Spread, carries, host_ports};
use super::key::{Key, Name, to_terms};
use super::verdict::Verdict;
use super::{is_reactive, priority, queue_ids};
use crate::engines::copies;
use crate::forwarding::{Hop, mix};
use crate::plain::{apply, flow, in_port, output};
use crate::tables::{ARRIVALS, CONNECTIONS, DELIVER, onward};
use crate::{Dpid, Fabric, Jack, Kind, Owner};

/// Connections between two switches are spread over this many choices of a path.
const CHOICES: u64 = 16;
const MAX_KEPT_PATHS: usize = 65_536;
const MINUTE: u64 = 60 * SECOND;

/// One flow of a connection, as far as it must be remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub switch: Dpid,
    pub sender: End,
    /// The trunk that it takes frames from, on a switch that only passes them on.
    pub transit: Option<u32>,
    /// Of what it does. It is in the cookie, so a new master sees whether the flow is right.
    pub digest: u32,
}

pub struct Step {
    pub switch: Dpid,
    pub sender: End,
    pub transit: Option<u32>,
    actions: Vec<WireAction>,
    next: Option<u8>,
}

pub struct Plan {
    pub verdict: Verdict,
    pub steps: Vec<Step>,
}

/// What planning needs besides the fabric, and would be slow to work out each time.
#[derive(Default)]
pub struct Planner {
    /// Rises whenever plans may have changed for hosts that have stayed where they are.
    pub era: u64,
    revisions: Option<[u64; 3]>,
    /// Only if a rule asks for the time.
    calendar: Option<Calendar>,
    minute: u16,
    minute_ends: u64,
    spoofing: Option<Condition>,
    tells_receivers_apart: bool,
    queues: BTreeMap<Arc<str>, u32>,
    paths: BTreeMap<(Dpid, Dpid, u64), Vec<Hop>>,
}

/// The seconds after which a switch drops a flow that has no traffic.
pub fn idle_timeout(key: &Key) -> u16 {
    if key.tuple.protocol == ip::TCP { 60 } else { 10 }
}

impl Planner {
    pub fn follow(&mut self, fabric: &Fabric, now: u64) {
        let (policy, new) =
            (&fabric.policy, [fabric.revisions.policy, fabric.revisions.switches, fabric.revisions.links]);
        let old = self.revisions.replace(new);
        if old != Some(new) {
            self.era += 1;
            self.paths.clear();
        }
        if old.is_none_or(|old| old[0] != new[0]) {
            self.calendar = policy.asks_about(Axis::Minute).then(|| Calendar::of(policy));
            (self.spoofing, self.tells_receivers_apart) =
                (Some(policy.spoofing()), policy.asks_about(Axis::Port(End::Server)));
            (self.queues, self.minute_ends) = (queue_ids(policy), 0);
        }
        if let Some(calendar) = self.calendar.as_ref().filter(|_| self.minute_ends <= now) {
            (self.minute, self.minute_ends) = (calendar.minute(now), now - now % MINUTE + MINUTE);
            self.era += 1;
        }
    }

    /// None unless its ends have been located.
    pub fn plan(&mut self, fabric: &Fabric, key: &Key) -> Option<Plan> {
        let (traffic, [client, server]) = (key.traffic(fabric, self.minute)?, key.places(fabric));
        let plan = self.plan_by_rules(fabric, key, &traffic, [client, server])?;
        if self.spoofing.as_ref().is_some_and(|spoofing| !spoofing.holds(&traffic, false)) {
            return Some(plan);
        }
        let verdict = Verdict::refusal(&fabric.policy, Reason::Spoofed.name());
        Some(Plan { verdict, steps: if verdict.passes() { plan.steps } else { Vec::new() } })
    }

    fn plan_by_rules(
        &mut self,
        fabric: &Fabric,
        key: &Key,
        traffic: &Traffic,
        [client, server]: [Option<Jack>; 2],
    ) -> Option<Plan> {
        if key.is_multicast() {
            return Some(self.plan_multicast(fabric, key, traffic, client?));
        }
        let (client, server) = (client?, server?);
        let entries = [traffic.client.port, traffic.server.port].map(|entry| fabric.policy.port(entry));
        let verdict = if client == server {
            Verdict::dropped(Reason::IngressPort.name())
        } else if !entries.into_iter().flatten().all(|port| carries(port, key.vlan())) {
            Verdict::dropped(Reason::WrongVlan.name())
        } else {
            Verdict::of(&fabric.policy, traffic, fabric.inspects(client.switch) || fabric.inspects(server.switch))
        };
        let mut plan = Plan { verdict, steps: Vec::new() };
        if verdict.passes() {
            let there = self.path(fabric, key, client.switch, server.switch);
            let back = Vec::from_iter(there.iter().rev().copied().map(Hop::reversed));
            self.plan_direction(fabric, End::Client, [client.switch, server.switch], &there, &mut plan);
            self.plan_direction(fabric, End::Server, [server.switch, client.switch], &back, &mut plan);
        }
        Some(plan)
    }

    /// Empty if there is none, too.
    fn path(&mut self, fabric: &Fabric, key: &Key, from: Dpid, to: Dpid) -> Vec<Hop> {
        if self.paths.len() == MAX_KEPT_PATHS {
            self.paths.clear();
        }
        let choice = mix(key.terms().map(|(_, value)| value as u64)) % CHOICES;
        self.paths
            .entry((from, to, choice))
            .or_insert_with(|| fabric.path(from, to, choice).unwrap_or_default())
            .clone()
    }

    fn plan_direction(&self, fabric: &Fabric, sender: End, [from, to]: [Dpid; 2], path: &[Hop], plan: &mut Plan) {
        let queue = self.queue(fabric, plan.verdict);
        let rule = plan.verdict.allowing_rule(&fabric.policy);
        let mut add = |switch, transit: Option<u32>, way: Result<WireAction, u8>| {
            let watched =
                rule.filter(|_| transit.is_none()).map(|rule| copies(fabric, switch, rule, sender == End::Server));
            let copies = watched.into_iter().flatten().map(output);
            let actions = Vec::from_iter(queue.clone().into_iter().chain(copies).chain(way.clone()));
            plan.steps.push(Step { switch, sender, transit, actions, next: way.err() });
        };
        // Where a switch has no choice its own route does the same, and has a way around the link too.
        let is_choice = |hop: &Hop| {
            let mut others = fabric.trunks_of(hop.out.switch).filter(|(port, _)| *port != hop.out.port);
            hop.into.switch != to || others.any(|(_, far)| far.switch == to)
        };
        if is_reactive(fabric, from) {
            let first = path.first().filter(|hop| is_choice(hop));
            add(from, None, first.map(|hop| WireAction::Group(super::pages::group_for(hop.out.port))).ok_or(DELIVER));
            for pair in path.windows(2).take_while(|pair| fabric.kind(pair[0].into.switch) == Some(Kind::Stock)) {
                let way = is_choice(&pair[1]).then(|| output(pair[1].out.port)).ok_or(onward(Kind::Stock));
                if is_reactive(fabric, pair[0].into.switch) {
                    add(pair[0].into.switch, Some(pair[0].into.port), way);
                }
            }
        }
        if from != to && is_reactive(fabric, to) {
            add(to, None, Err(DELIVER));
        }
    }

    /// Every stock switch with hosts gets a flow, since the frames reach them all.
    fn plan_multicast(&self, fabric: &Fabric, key: &Key, traffic: &Traffic, from: Jack) -> Plan {
        let judge = |port: PortId, is_inspected| {
            let traffic = Traffic { server: Party { port, ..traffic.server }, ..traffic.clone() };
            Verdict::of(&fabric.policy, &traffic, is_inspected)
        };
        let entries = fabric.policy.numbered_ports().filter(|(_, port)| carries(port, key.vlan()));
        let for_each = |is_inspected| {
            let common = (!self.tells_receivers_apart).then(|| judge(PortId::OTHER, is_inspected));
            entries.clone().map(move |(id, _)| (id, common.unwrap_or_else(|| judge(id, is_inspected))))
        };
        let verdicts = BTreeMap::from_iter(for_each(false));
        let best = verdicts.values().min_by_key(|verdict| (!verdict.passes(), verdict.reason.is_some())).copied();
        // A weir switch may be able to allow it for its own hosts.
        let hopeful = || for_each(true).map(|(_, verdict)| verdict).find(Verdict::passes);
        let has_weir = || fabric.switches.values().any(|switch| switch.kind == Kind::Weir);
        let passing = best.filter(Verdict::passes).or_else(|| has_weir().then(hopeful)?);
        let Some(verdict) = passing else {
            return Plan { verdict: best.unwrap_or(Verdict::dropped(Reason::WrongVlan.name())), steps: Vec::new() };
        };
        let mut steps = Vec::new();
        for (&switch, _) in fabric.switches.iter().filter(|(_, switch)| switch.kind == Kind::Stock) {
            let ports = host_ports(fabric, switch);
            let allowed = ports.clone().filter(|&(port, entry, _)| {
                from != Jack { switch, port } && verdicts.get(&entry).is_some_and(Verdict::passes)
            });
            let spread = Spread::over(allowed.map(|(number, _, port)| (number, port)), key.vlan());
            let actions = self.queue(fabric, verdict).into_iter().chain(spread.actions(key.vlan())).collect();
            let next = (switch == from.switch).then_some(onward(Kind::Stock));
            steps.extend({ ports }.next().map(|_| Step { switch, sender: End::Client, transit: None, actions, next }));
        }
        Plan { verdict, steps }
    }

    fn queue(&self, fabric: &Fabric, verdict: Verdict) -> Option<WireAction> {
        let (name, _) = verdict.allowing_rule(&fabric.policy)?.queue.as_ref()?;
        self.queues.get(name).map(|&id| WireAction::SetQueue(id))
    }
}

impl Plan {
    /// What takes a packet on from a switch that has shown it to the controller.
    pub fn actions_at(&self, switch: Dpid, sender: End) -> Option<Vec<WireAction>> {
        let step = self.steps.iter().find(|step| (step.switch, step.sender, step.transit) == (switch, sender, None))?;
        Some(step.actions.iter().cloned().chain(step.next.map(|_| output(port::TABLE))).collect())
    }
}

impl Step {
    pub fn slot(&self, idle_timeout: u16) -> Slot {
        let mut bytes = Vec::new();
        WireAction::encode_all(&self.actions, &mut bytes);
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from_be_bytes(word));
        let digest = mix(words.chain([self.next.unwrap_or(0).into(), idle_timeout.into()])) as u32;
        Slot { switch: self.switch, sender: self.sender, transit: self.transit, digest }
    }

    pub fn flow(&self, key: &Key, idle_timeout: u16) -> FlowMod {
        let (slot, then) = (self.slot(idle_timeout), [apply(self.actions.clone())].into_iter());
        let flow = slot.flow(key, then.chain(self.next.map(GotoTable)).collect());
        FlowMod { idle_timeout, flags: if self.transit.is_none() { SEND_REMOVED } else { 0 }, ..flow }
    }
}

impl Slot {
    /// The reverse of [`Slot::flow`]. None for another part's.
    pub fn of_flow(switch: Dpid, cookie: u64, matches: &weir_openflow::flow::WireMatch) -> Option<(Key, Self)> {
        Owner::of(cookie).filter(|&owner| owner == Owner::Connection)?;
        let sender = if cookie >> 32 & 1 == 0 { End::Client } else { End::Server };
        let transit = to_terms(matches).find(|term| term.0 == Name::InPort).map(|term| term.1 as u32);
        Some((Key::from_match(matches, sender), Self { switch, sender, transit, digest: cookie as u32 }))
    }

    /// A flow in the same place replaces it.
    pub fn place(&self) -> (Dpid, End, Option<u32>) {
        (self.switch, self.sender, self.transit)
    }

    pub fn removal(&self, key: &Key) -> FlowMod {
        FlowMod { command: DELETE_STRICT, cookie_mask: Owner::MASK, ..self.flow(key, Vec::new()) }
    }

    fn flow(&self, key: &Key, then: Vec<weir_openflow::flow::Instruction>) -> FlowMod {
        let matches = Vec::from_iter(self.transit.map(in_port).into_iter().chain(key.matches(self.sender).0));
        let (table, priority) =
            if self.transit.is_some() { (ARRIVALS, priority::TRANSIT) } else { (CONNECTIONS, priority::EDGE) };
        let cookie = Owner::Connection.cookie((self.sender as u64) << 32 | u64::from(self.digest));
        FlowMod { cookie, ..flow(table, priority, matches, then) }
    }
}
