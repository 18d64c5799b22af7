//! Routers joined by links that fail, with the messages in flight in the test's hands.

use std::collections::{BTreeMap, VecDeque};

use super::super::message::Message;
use super::super::plan::{Plan, Trunk, ranks_towards};
use super::super::router::{HELLO, Router, SILENCE};
use crate::{Dpid, Jack};

/// Switches are numbered from 0. Link N has the port N at both ends.
pub type Links = Vec<[usize; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Up,
    Down,
    /// It has a carrier, and loses all that these ends send.
    Silent([bool; 2]),
}

#[derive(Clone)]
pub struct Model {
    links: Links,
    plans: Vec<Plan>,
    routers: Vec<Router>,
    states: Vec<State>,
    /// Each with its link and its receiver.
    pub in_flight: VecDeque<(usize, usize, Message)>,
    now: u64,
}

impl Model {
    pub fn new(switches: usize, links: &Links, destinations: &[usize]) -> Self {
        let jack = |switch: usize, link: usize| Jack { switch: switch as Dpid, port: link as u32 };
        let ends = links
            .iter()
            .enumerate()
            .flat_map(|(link, &[a, b])| [(a, b), (b, a)].map(|(a, b)| (jack(a, link), jack(b, link))));
        let ends = BTreeMap::from_iter(ends);
        let plan = |switch| {
            let own = ends.iter().filter(|(own, _)| own.switch == switch);
            let trunks =
                own.clone().map(|(own, far)| (own.port, Trunk { name: String::new(), neighbour: Some(far.switch) }));
            let preorder = |&to: &usize| {
                let ranks = ranks_towards(&ends, to as Dpid);
                (to as Dpid, own.clone().filter_map(|(own, far)| Some((own.port, *ranks.get(&far.switch)?))).collect())
            };
            Plan {
                switch,
                trunks: trunks.collect(),
                preorders: destinations.iter().map(preorder).collect(),
                ..Plan::default()
            }
        };
        let (plans, routers) = (Vec::from_iter((0..switches as Dpid).map(plan)), vec![Router::default(); switches]);
        let states = vec![State::Up; links.len()];
        let mut model = Self { links: links.clone(), plans, routers, states, in_flight: VecDeque::new(), now: 0 };
        (0..switches).for_each(|switch| model.restart(switch));
        model
    }

    /// It keeps nothing but its plan.
    pub fn restart(&mut self, switch: usize) {
        self.routers[switch] = Router::default();
        self.routers[switch].follow(&self.plans[switch], self.now);
        for (link, state) in self.states.iter().enumerate() {
            self.routers[switch].set_link(link as u32, *state != State::Down);
        }
        self.speak(switch);
    }

    pub fn set(&mut self, link: usize, state: State) {
        self.states[link] = state;
        for switch in self.links[link] {
            self.routers[switch].set_link(link as u32, state != State::Down);
            self.speak(switch);
        }
    }

    /// To every link of a switch.
    pub fn set_around(&mut self, switch: usize, state: State) {
        let own = Vec::from_iter((0..self.links.len()).filter(|&link| self.links[link].contains(&switch)));
        own.into_iter().for_each(|link| self.set(link, state));
    }

    pub fn deliver(&mut self, nth: usize) {
        let Some((link, receiver, message)) = self.in_flight.remove(nth) else { return };
        assert!(self.routers[receiver].hear(link as u32, &message, self.now));
        self.speak(receiver);
    }

    /// Delivers what is in flight and what comes of it, while no time passes. Gives the number of messages.
    pub fn drain(&mut self, mut check: impl FnMut(&Self)) -> usize {
        for count in 0..100_000 {
            if self.in_flight.is_empty() {
                return count;
            }
            self.deliver(0);
            check(self);
        }
        panic!("the switches never fall quiet");
    }

    pub fn pass_hello(&mut self) {
        self.now += HELLO;
        (0..self.routers.len()).for_each(|switch| self.speak(switch));
    }

    /// Long enough for every silence to be noticed.
    pub fn rest(&mut self, mut check: impl FnMut(&Self)) {
        self.drain(&mut check);
        for _ in 0..=SILENCE / HELLO {
            self.pass_hello();
            self.drain(&mut check);
        }
    }

    fn speak(&mut self, switch: usize) {
        for (port, message) in self.routers[switch].advance(self.now) {
            let link = port as usize;
            let end = usize::from(self.links[link][1] == switch);
            if self.states[link] == State::Up || matches!(self.states[link], State::Silent(loses) if !loses[end]) {
                self.in_flight.push_back((link, self.far(link, switch), message));
            }
        }
    }

    fn far(&self, link: usize, switch: usize) -> usize {
        self.links[link][usize::from(self.links[link][0] == switch)]
    }

    fn ways(&self, switch: usize, to: Dpid) -> &[u32] {
        &self.routers[switch].preorders()[&to].ways
    }

    /// Whichever buckets the switches choose.
    pub fn assert_no_loop(&self) {
        for &to in self.plans[0].preorders.keys() {
            let mut left = Vec::from_iter(0..self.routers.len());
            let leads_on = |left: &[usize], switch| {
                self.ways(switch, to).iter().any(|&port| left.contains(&self.far(port as usize, switch)))
            };
            while let Some(at) = left.iter().position(|&switch| !leads_on(&left, switch)) {
                left.swap_remove(at);
            }
            assert!(left.is_empty(), "a loop towards {to} among {left:?}: {:?} {:?}", self.links, self.states);
        }
    }

    /// Each switch's first way is a working link that leads one hop closer, and it has none only if there is no path.
    pub fn assert_shortest(&self) {
        for &to in self.plans[0].preorders.keys() {
            let hops = self.hops(to as usize);
            for switch in (0..self.routers.len()).filter(|&switch| switch as Dpid != to) {
                let first = self.ways(switch, to).first().map(|&port| port as usize);
                let taken = first.map(|link| (self.states[link], hops[self.far(link, switch)].map(|hops| hops + 1)));
                let wanted = hops[switch].map(|hops| (State::Up, Some(hops)));
                assert_eq!(taken, wanted, "from {switch} to {to}: {:?} {:?}", self.links, self.states);
            }
        }
    }

    /// By relaxing the working links until nothing changes.
    fn hops(&self, to: usize) -> Vec<Option<usize>> {
        let mut hops = vec![usize::MAX; self.routers.len()];
        hops[to] = 0;
        let working = Vec::from_iter(self.links.iter().zip(&self.states).filter(|(_, state)| **state == State::Up));
        while let Some(&(&[a, b], _)) = working.iter().find(|&&(&[a, b], _)| hops[a].abs_diff(hops[b]) > 1) {
            let (near, far) = if hops[a] < hops[b] { (a, b) } else { (b, a) };
            hops[far] = hops[near] + 1;
        }
        hops.into_iter().map(|hops| (hops != usize::MAX).then_some(hops)).collect()
    }
}

/// Every connected graph of that many switches, once for each way to choose switch 0 in it.
pub fn rooted_graphs(switches: usize) -> Vec<Links> {
    let pairs = Vec::from_iter((0..switches).flat_map(|b| (0..b).map(move |a| [a, b])));
    let number = |a: usize, b: usize| a.max(b) * (a.max(b) - 1) / 2 + a.min(b);
    let mut namings = vec![vec![0]];
    for switch in 1..switches {
        let with = |naming: Vec<usize>| (1..=switch).map(move |at| [&naming[..at], &[switch], &naming[at..]].concat());
        namings = namings.into_iter().flat_map(with).collect();
    }
    let (mut is_known, mut graphs) = (vec![false; 1 << pairs.len()], Vec::new());
    for set in 0..is_known.len() {
        if is_known[set] {
            continue;
        }
        let links = Vec::from_iter((0..pairs.len()).filter(|bit| set >> bit & 1 == 1).map(|bit| pairs[bit]));
        for naming in &namings {
            is_known[links.iter().map(|&[a, b]| 1 << number(naming[a], naming[b])).sum::<usize>()] = true;
        }
        if Model::new(switches, &links, &[0]).hops(0).iter().all(Option::is_some) {
            graphs.push(links);
        }
    }
    graphs
}
