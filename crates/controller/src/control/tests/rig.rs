//! Simulated switches with their wardens. Switch N has member `cN` at port 1, and another host at port 2.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use weir_wire::build::{Draft, Mac, arp};

use super::super::Warden;
use super::super::router::{HELLO, SILENCE};
use crate::note::Note;
use crate::sim::{Emulated, Make, Sim, jack, policy};
use crate::{Controller, Dpid, Jack};

pub const LEADER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 100);

pub struct Rig {
    pub sim: Sim,
    pub wardens: BTreeMap<Dpid, Warden>,
    pub links: Vec<[Dpid; 2]>,
    pub text: String,
}

pub fn member(switch: Dpid) -> (Mac, Ipv4Addr) {
    ([2, 0, 0, 0, 0, switch as u8], Ipv4Addr::new(10, 0, 0, switch as u8))
}

pub fn host(switch: Dpid) -> (Mac, Ipv4Addr) {
    ([2, 0, 0, 0, 1, switch as u8], Ipv4Addr::new(10, 0, 1, switch as u8))
}

pub fn syn(from: (Mac, Ipv4Addr), to: (Mac, Ipv4Addr), port: u16) -> Vec<u8> {
    Draft::tcp((IpAddr::from(from.1), 40_000).into(), (IpAddr::from(to.1), port).into()).macs(from.0, to.0).finish()
}

pub fn question(from: (Mac, Ipv4Addr), wanted: Ipv4Addr) -> Vec<u8> {
    arp(1, from, ([0; 6], wanted))
}

impl Rig {
    /// `makes` has a letter for each switch, from 1: `w` for weir and `s` for stock.
    pub fn new(makes: &str, links: &[[Dpid; 2]]) -> Self {
        let numbers = 1..=makes.len();
        let switches = String::from_iter(numbers.clone().map(|n| format!("s{n}: {{ dpid: {n} }}, ")));
        let members = String::from_iter(numbers.map(|n| {
            format!("c{n}: {{ switch: s{n}, interface: m, mac: '02:00:00:00:00:0{n}', address: [10.0.0.{n}, 'fd00::{n}'] }}, ")
        }));
        let text = format!(
            "version: 1
fabric: {{ switches: {{ {switches} }}, control: {{ address: {LEADER}, members: {{ {members} }} }} }}
non_ip: any
ports: {{ members: {{ interface: m }}, hosts: {{ interface: h }} }}
rules: [{{ service: tcp/443, action: allow }}]"
        );
        let mut rig = Self { sim: Sim::new(&text), wardens: BTreeMap::new(), links: links.into(), text };
        for (letter, dpid) in makes.chars().zip(1..) {
            rig.sim.add_switch(dpid, if letter == 'w' { Make::Weir } else { Make::Stock }, &[(1, "m"), (2, "h")]);
        }
        for link in 0..links.len() {
            let [one, other] = rig.ends(link);
            rig.sim.cable(one, other);
        }
        rig.settle();
        rig
    }

    pub fn ends(&self, link: usize) -> [Jack; 2] {
        self.links[link].map(|switch| jack(switch, 10 + link as u32))
    }

    pub fn set_link(&mut self, link: usize, has_link: bool) {
        self.sim.set_link(self.ends(link)[0], has_link);
    }

    pub fn settle(&mut self) {
        self.sim.settle();
        self.talk();
        self.pass(HELLO);
    }

    pub fn stop_controller(&mut self) {
        self.sim.controller.step_down(self.sim.now);
        Vec::from_iter(self.sim.switches.keys().copied()).into_iter().for_each(|dpid| self.sim.disconnect(dpid));
    }

    pub fn elect(&mut self, name: &str) {
        let generation = self.sim.controller.highest_generation() + 1;
        self.stop_controller();
        self.sim.controller = Controller::new(name, policy(&self.text));
        Vec::from_iter(self.sim.switches.keys().copied()).into_iter().for_each(|dpid| self.sim.connect(dpid));
        self.sim.controller.lead(generation, &self.sim.stored, self.sim.now);
        self.settle();
    }

    pub fn wait_out_silence(&mut self) {
        (0..=SILENCE / HELLO).for_each(|_| self.pass(HELLO));
    }

    /// Lets the wardens take their turns until they have nothing more to say. No time passes.
    pub fn talk(&mut self) {
        let now = self.sim.now;
        loop {
            for (dpid, Emulated { agent, device, .. }) in &mut self.sim.switches {
                for note in std::mem::take(&mut device.notes) {
                    match note {
                        Note::Control(Some(plan)) => {
                            self.wardens
                                .entry(*dpid)
                                .or_insert_with(|| Warden::new(agent, now))
                                .follow(plan, agent, device, now);
                        }
                        Note::Control(None) => {
                            self.wardens.remove(dpid).into_iter().for_each(|it| it.leave(agent, device, now))
                        }
                        _ => {}
                    }
                }
                self.wardens.get_mut(dpid).into_iter().for_each(|warden| warden.turn(agent, device, now));
            }
            self.sim.carried.clear();
            // The second hands the agents what the first has moved.
            (0..2).for_each(|_| self.sim.drain());
            if self.sim.carried.is_empty() {
                return assert!(self.wardens.values().all(|warden| warden.refused == 0));
            }
        }
    }

    /// Whether a member's question, and then its packet, reach another unchanged and nobody else.
    pub fn reaches(&mut self, from: Dpid, to: Dpid) -> bool {
        let (mut asked, sent) = (question(member(from), member(to).1), syn(member(from), member(to), 2380));
        let arrivals = [&asked, &sent].map(|frame| self.sim.send(jack(from, 1), frame));
        asked[..6].copy_from_slice(&member(to).0);
        let reaches = arrivals.iter().any(|frames| !frames.is_empty());
        assert!(!reaches || arrivals == [asked, sent].map(|frame| vec![(jack(to, 1), frame)]), "{arrivals:?}");
        reaches
    }

    fn pass(&mut self, time: u64) {
        self.sim.run(time);
        self.talk();
    }
}
