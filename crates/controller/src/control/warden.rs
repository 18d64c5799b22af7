//! A weir switch's own keeper of its control routes.
//!
//! It is one more peer of the switch's [`Agent`], with no socket. Its role is equal, so elections pass it by, and it has
//! a controller id of its own, so it gets the neighbours' messages and no other packet.

use std::collections::BTreeMap;

use weir_engine::{SECOND, port};
use weir_openflow::agent::{Agent, Device, PeerId, PeerKind};
use weir_openflow::message::numbers::{self, ALL_TABLES, command, flow};
use weir_openflow::message::{
    self, AsyncConfig, Body, ControllerId, Extension, FlowMod, GroupMod, Hello, Masks, PacketIn,
};

use super::flows::{self, CONTROLLER_ID};
use super::message::Message;
use super::plan::Plan;
use super::router::Router;
use crate::plain::packet_out;
use crate::{Dpid, Kind, Owner, Page};

const COOKIE: u64 = Owner::Switch.cookie(0);
/// How often it counts its flows, which any other peer can delete.
const AUDIT: u64 = SECOND;

pub struct Warden {
    peer: PeerId,
    plan: Plan,
    router: Router,
    /// The groups of the plan's fixed routes.
    fixed_groups: Vec<u32>,
    /// As they are in the tables. A destination without a way has no group.
    ways: BTreeMap<Dpid, Vec<u32>>,
    /// How many it has written.
    flows: usize,
    next_audit: u64,
    /// What is yet to be said to the agent.
    requests: Vec<u8>,
    /// Messages that could not be read, or were not from the neighbour.
    pub ignored: u64,
    /// Changes of its own that the switch has refused.
    pub refused: u64,
}

impl Warden {
    /// It has an empty plan so far.
    pub fn new(agent: &mut Agent, now: u64) -> Self {
        let peer = agent.connect(PeerKind::Visitor, now);
        let (plan, router, fixed_groups, ways, flows, requests) = Default::default();
        let mut warden =
            Self { peer, plan, router, fixed_groups, ways, flows, next_audit: now, requests, ignored: 0, refused: 0 };
        let [all, none] = [u32::MAX, 0].map(|master| Masks { master, slave: 0 });
        let packet_in = Masks { master: 1 << numbers::cause::ACTION, slave: 0 };
        warden.ask(Body::Hello(Hello::ours()));
        warden.ask(Extension::SetControllerId(ControllerId { id: CONTROLLER_ID, ..ControllerId::default() }));
        warden.ask(Body::SetAsync(AsyncConfig { packet_in, port_status: all, flow_removed: none }));
        warden
    }

    /// Workers see the old routes or the new, and never the tables in between.
    pub fn follow(&mut self, plan: Plan, agent: &mut Agent, device: &mut dyn Device, now: u64) {
        if plan == self.plan {
            return;
        }
        self.clear();
        self.router.follow(&plan, now);
        let ports = device.ports();
        for &number in plan.trunks.keys() {
            self.router
                .set_link(number, ports.iter().any(|it| it.number == number && it.has_link && !it.config.is_down));
        }
        self.plan = plan;
        self.install_fixed(now);
        self.turn(agent, device, now);
    }

    /// Takes its routes out of the tables.
    pub fn leave(mut self, agent: &mut Agent, device: &mut dyn Device, now: u64) {
        self.clear();
        self.speak(agent, device, now);
        agent.disconnect(self.peer, device);
    }

    /// For when the agent may have told it something, and at its [deadline](Self::next_deadline).
    pub fn turn(&mut self, agent: &mut Agent, device: &mut dyn Device, now: u64) {
        self.listen(agent, now);
        if now >= self.next_audit {
            self.next_audit = now + AUDIT;
            if agent.tables().with_cookie(COOKIE).len() < self.flows {
                self.clear();
                self.install_fixed(now);
            }
        }
        let messages = self.router.advance(now);
        self.amend_ways();
        for (port, message) in messages {
            self.ask(packet_out(port::CONTROLLER, port, message.frame()));
        }
        self.speak(agent, device, now);
    }

    pub fn next_deadline(&self) -> u64 {
        self.router.next_deadline().min(self.next_audit)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    fn listen(&mut self, agent: &mut Agent, now: u64) {
        while let Ok(Some(bytes)) = message::frame(agent.output(self.peer)) {
            let (length, said) = (bytes.len(), message::Message::decode(bytes));
            agent.written(self.peer, length);
            match said.map(|said| said.body) {
                Ok(Body::PacketIn(packet)) => self.ignored += u64::from(self.hear(&packet, now) != Some(true)),
                Ok(Body::PortStatus(status)) => {
                    let is_live = status.port.state & numbers::port::LIVE != 0;
                    self.router.set_link(status.port.number, is_live && status.reason != numbers::port::DELETED);
                }
                Ok(Body::EchoRequest(data)) => self.ask(Body::EchoReply(data)),
                Ok(Body::Error(_)) => self.refused += 1,
                _ => {}
            }
        }
    }

    fn hear(&mut self, packet: &PacketIn, now: u64) -> Option<bool> {
        Some(self.router.hear(packet.matches.in_port()?, &Message::of(&packet.frame)?, now))
    }

    fn amend_ways(&mut self) {
        let all = self.router.preorders().iter();
        let changed = all.filter(|(to, preorder)| self.ways.get(to).map_or(&[][..], Vec::as_slice) != preorder.ways);
        for (to, ways) in Vec::from_iter(changed.map(|(&to, preorder)| (to, preorder.ways.clone()))) {
            if ways.is_empty() {
                // Its flows go with it, and the fixed routes below them take over.
                let page = self.ways.remove(&to).and_then(|old| flows::active(&self.plan, to, &old).ok());
                self.flows -= page.map_or(0, |page| page.flows.len());
                self.delete_group(flows::active_group(&self.plan, to));
            } else {
                let page = flows::active(&self.plan, to, &ways);
                let command = if self.ways.insert(to, ways).is_some() { command::MODIFY } else { command::ADD };
                self.install(page, command);
            }
        }
    }

    fn install_fixed(&mut self, now: u64) {
        self.fixed_groups = self.install(flows::fixed(&self.plan, Kind::Weir), command::ADD);
        self.next_audit = now + AUDIT;
    }

    /// Gives the ids of its groups.
    fn install(&mut self, page: Result<Page, String>, command: u16) -> Vec<u32> {
        let page = page.inspect_err(|_| self.refused += 1).unwrap_or_default();
        let ids = page.groups.iter().map(|group| group.id).collect();
        page.groups.into_iter().for_each(|group| self.ask(Body::GroupMod(GroupMod { command, ..group })));
        if command == command::ADD {
            self.flows += page.flows.len();
            page.flows.into_iter().for_each(|flow| self.ask(Body::FlowMod(FlowMod { cookie: COOKIE, ..flow })));
        }
        ids
    }

    fn clear(&mut self) {
        let (cookie, cookie_mask) = (COOKIE, u64::MAX);
        self.flows = 0;
        self.ask(Body::FlowMod(FlowMod { table: ALL_TABLES, cookie, cookie_mask, ..FlowMod::new(flow::DELETE) }));
        let mut groups = std::mem::take(&mut self.fixed_groups);
        groups.extend(std::mem::take(&mut self.ways).into_keys().map(|to| flows::active_group(&self.plan, to)));
        groups.into_iter().for_each(|id| self.delete_group(id));
    }

    fn delete_group(&mut self, id: u32) {
        self.ask(Body::GroupMod(GroupMod { command: command::DELETE, id, ..GroupMod::default() }));
    }

    fn ask(&mut self, body: impl Into<Body>) {
        self.refused += u64::from(message::Message::new(0, body).encode(&mut self.requests).is_err());
    }

    fn speak(&mut self, agent: &mut Agent, device: &mut dyn Device, now: u64) {
        if !self.requests.is_empty() {
            let taken = agent.receive(self.peer, &self.requests, now, device);
            self.requests.drain(..taken);
            agent.flush(now, device);
        }
    }
}
