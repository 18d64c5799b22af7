//! A controller, switches and cables in memory, on a clock of the test's own.
//!
//! A test adds switches, cables them, lets them [settle](Sim::settle), and then [sends](Sim::send) a frame into a port
//! and sees where it comes out. Messages and frames take no time.

mod line;
mod switch;

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::SECOND;
use weir_openflow::agent::Port;
use weir_openflow::message::Body;
use weir_policy::Policy;

pub use self::line::Line;
pub use self::switch::{Emulated, Make};
use crate::note::Note;
use crate::{Caller, Controller, Dpid, Jack, Part, Report, Stored, TICK};

/// A Monday in 2026, at midnight.
pub const START: u64 = 1_767_571_200 * SECOND;
/// More frames than this at one instant are going round.
const MAX_HOPS: usize = 100_000;
const LLDP: [u8; 2] = [0x88, 0xcc];

pub struct Sim {
    pub now: u64,
    pub controller: Controller,
    pub switches: BTreeMap<Dpid, Emulated>,
    pub lines: BTreeMap<Dpid, Line>,
    /// A second controller, with its own connections.
    pub rival: Option<(Controller, BTreeMap<Dpid, Line>)>,
    pub stored: Stored,
    pub reports: Vec<Report>,
    /// What has left by ports without a cable, LLDP too. [`Sim::send`] empties it.
    pub delivered: Vec<(Jack, Vec<u8>)>,
    /// What has crossed cables since the last [`Sim::send`] began, by the port that it left by. Without LLDP.
    pub carried: Vec<(Jack, Vec<u8>)>,
    /// From both ends. Removing one cuts the cable without any port noticing.
    pub cables: BTreeMap<Jack, Jack>,
}

pub fn jack(switch: Dpid, port: u32) -> Jack {
    Jack { switch, port }
}

#[track_caller]
pub fn policy(text: &str) -> Arc<Policy> {
    Arc::new(weir_policy::parse("weir.yaml", text).unwrap_or_else(|errors| panic!("{errors}")))
}

impl Sim {
    /// With all parts. The controller leads, with generation 1.
    #[track_caller]
    pub fn new(text: &str) -> Self {
        Self::with_parts(text, crate::parts::all)
    }

    #[track_caller]
    pub fn with_parts(text: &str, parts: impl Fn() -> Vec<Box<dyn Part>> + Send + 'static) -> Self {
        let mut controller = Controller::with_parts("c1", policy(text), parts);
        controller.lead(1, &Stored::new(), START);
        let (switches, lines, rival, stored, reports, delivered, carried, cables) = Default::default();
        Self { now: START, controller, switches, lines, rival, stored, reports, delivered, carried, cables }
    }

    /// It connects at once. Its ports are given by number and name.
    pub fn add_switch(&mut self, dpid: Dpid, make: Make, ports: &[(u32, &str)]) {
        self.switches.insert(dpid, Emulated::new(dpid, make, self.now));
        ports.iter().for_each(|&(number, name)| self.add_port(jack(dpid, number), name));
        self.connect(dpid);
    }

    pub fn add_port(&mut self, at: Jack, name: &str) {
        let ([.., a, b], [.., c, d], now) = (at.switch.to_be_bytes(), at.port.to_be_bytes(), self.now);
        let port =
            Port { number: at.port, name: name.into(), mac: [6, 0xee, a, b, c, d], has_link: true, ..Port::default() };
        self.switch(at.switch).set_port(at.port, Some(port), now);
    }

    /// A port that is not there yet is made, and named `t` and its number.
    pub fn cable(&mut self, one: Jack, other: Jack) {
        for (end, far) in [(one, other), (other, one)] {
            if !self.switch(end.switch).device.ports.contains_key(&end.port) {
                self.add_port(end, &format!("t{}", end.port));
            }
            self.cables.insert(end, far);
        }
    }

    /// Both ends of a cable notice.
    pub fn set_link(&mut self, at: Jack, has_link: bool) {
        let now = self.now;
        for end in [Some(at), self.cables.get(&at).copied()].into_iter().flatten() {
            let switch = self.switch(end.switch);
            switch.set_port(end.port, Some(Port { has_link, ..switch.device.ports[&end.port].clone() }), now);
        }
    }

    #[track_caller]
    pub fn switch(&mut self, dpid: Dpid) -> &mut Emulated {
        self.switches.get_mut(&dpid).expect("there is no such switch")
    }

    pub fn connect(&mut self, dpid: Dpid) {
        self.disconnect(dpid);
        let (switch, caller) = (self.switches.get_mut(&dpid).unwrap(), Caller::default());
        self.lines.insert(dpid, Line::open(&mut self.controller, switch, caller, self.now));
    }

    /// The switch goes on forwarding.
    pub fn disconnect(&mut self, dpid: Dpid) {
        if let (Some(line), Some(switch)) = (self.lines.remove(&dpid), self.switches.get_mut(&dpid)) {
            self.controller.disconnect(line.session, "it has closed the connection", self.now);
            switch.agent.disconnect(line.peer, &mut switch.device);
        }
    }

    /// A new term, with new parts and connections, from what the last has stored.
    pub fn restart_controller(&mut self) {
        self.drain();
        let generation = self.controller.highest_generation() + 1;
        self.controller.step_down(self.now);
        Vec::from_iter(self.switches.keys().copied()).into_iter().for_each(|dpid| self.connect(dpid));
        assert_eq!(self.controller.lead(generation, &self.stored, self.now), [""; 0], "it cannot read its own records");
    }

    #[track_caller]
    pub fn reload(&mut self, text: &str) {
        self.controller.set_policy(policy(text), self.now);
    }

    /// From a weir switch to its master.
    pub fn tell(&mut self, from: Dpid, note: &Note) {
        assert!(self.switch(from).agent.tell_master(note.pieces().unwrap()), "it has no master");
    }

    /// Gives what the controller has sent to a switch since the last call.
    pub fn take_sent(&mut self, dpid: Dpid) -> Vec<Body> {
        self.lines.get_mut(&dpid).map(|line| std::mem::take(&mut line.sent)).unwrap_or_default()
    }

    /// In the syntax of flow files, sorted.
    pub fn flows(&mut self, dpid: Dpid) -> Vec<String> {
        let rules = self.switch(dpid).agent.tables().rules(None);
        let mut flows: Vec<_> = rules.map(|(_, rule)| weir_openflow::show_rule(rule)).collect();
        flows.sort();
        flows
    }

    /// Gives the frames that come out of ports without a cable, but for LLDP. It takes some milliseconds.
    pub fn send(&mut self, into: Jack, frame: &[u8]) -> Vec<(Jack, Vec<u8>)> {
        self.drain();
        (self.delivered, self.carried) = Default::default();
        let now = self.now;
        self.switch(into.switch).receive(into.port, frame, now);
        self.run(SECOND / 200);
        std::mem::take(&mut self.delivered).into_iter().filter(|(_, frame)| !is_lldp(frame)).collect()
    }

    /// The ports alone, sorted.
    pub fn exits(&mut self, into: Jack, frame: &[u8]) -> Vec<Jack> {
        let mut exits: Vec<_> = self.send(into, frame).into_iter().map(|(jack, _)| jack).collect();
        exits.sort();
        exits
    }

    /// Runs until the fabric has stood still for a while. Every switch must then have its program, and nothing else.
    #[track_caller]
    pub fn settle(&mut self) {
        let has_settled = (0..50).any(|_| {
            let before = self.controller.fabric().revisions;
            self.run(4 * TICK);
            before == self.controller.fabric().revisions
        });
        assert!(has_settled, "the fabric goes on changing");
        for (&dpid, _) in self.lines.iter().filter(|(_, line)| !line.is_stalled) {
            let status = self.controller.status(dpid);
            assert!(status.is_in_step, "switch {dpid:x} is not in step: {status:?}");
            let rules = self.switches.get_mut(&dpid).unwrap().agent.tables().rules(None);
            let lasting = rules.filter(|(_, rule)| crate::Owner::of(rule.cookie) == Some(crate::Owner::Program));
            assert_eq!(lasting.count(), status.flows, "flows of switch {dpid:x} have one table, priority and match");
        }
    }

    pub fn run(&mut self, time: u64) {
        let end = self.now + time;
        self.drain();
        while self.now < end {
            self.now = self.controller.next_deadline().clamp(self.now + 1, end);
            self.drain();
        }
    }

    /// Lets all happen that takes no time.
    pub fn drain(&mut self) {
        let (mut hops, now) = (0, self.now);
        self.switches.values_mut().for_each(|switch| switch.advance(now));
        loop {
            let (frames, messages) = (self.move_frames(), self.move_messages());
            hops += frames + usize::from(messages);
            assert!(hops < MAX_HOPS, "frames or messages go round for ever");
            if frames == 0 && !messages {
                break;
            }
        }
        for (key, record) in self.controller.take_writes() {
            self.stored.remove(&key);
            self.stored.extend(record.map(|record| (key, record)));
        }
        self.reports.extend(self.controller.take_reports());
    }

    fn move_frames(&mut self) -> usize {
        let mut moving = Vec::new();
        for (&dpid, Emulated { device, .. }) in &mut self.switches {
            let has_link = |port: &u32| device.ports.get(port).is_some_and(|port| port.has_link);
            let sent = std::mem::take(&mut device.sent).into_iter().filter(|(port, _)| has_link(port));
            moving.extend(sent.map(|(port, frame)| (jack(dpid, port), frame)));
        }
        let (count, now) = (moving.len(), self.now);
        for (from, frame) in moving {
            let Some(&to) = self.cables.get(&from) else {
                self.delivered.push((from, frame));
                continue;
            };
            self.switch(to.switch).receive(to.port, &frame, now);
            self.carried.extend((!is_lldp(&frame)).then_some((from, frame)));
        }
        count
    }

    fn move_messages(&mut self) -> bool {
        let (rival, mut has_moved) = (self.rival.as_mut().map(|(controller, lines)| (controller, lines)), false);
        for (controller, lines) in [(&mut self.controller, &mut self.lines)].into_iter().chain(rival) {
            controller.advance(self.now);
            lines.retain(|dpid, line| {
                let switch = self.switches.get_mut(dpid).unwrap();
                has_moved |= line.carry(controller, switch, self.now);
                let is_over = controller.ending(line.session).is_some();
                if is_over {
                    controller.disconnect(line.session, "", self.now);
                    switch.agent.disconnect(line.peer, &mut switch.device);
                }
                !is_over
            });
        }
        has_moved
    }
}

fn is_lldp(frame: &[u8]) -> bool {
    frame.get(12..14) == Some(&LLDP)
}
