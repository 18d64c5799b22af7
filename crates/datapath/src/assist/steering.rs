//! Keeps one NIC's rules in step with the workers' plans.

use std::collections::{HashMap, HashSet};
use std::io;

use weir_engine::balance::{Plan, Steer};

use super::{AssistReport, Nic, Survey, Workers};

/// Drivers search their rules one by one, and some NICs take the room from their receive buffer.
const MAX_RULES: usize = 8192;
/// A NIC may be full before its table is, or refuse one IP version. It is then left in peace for this many rounds.
const REST: u32 = 5;

pub struct Steering<N> {
    nic: N,
    port: u32,
    workers: usize,
    /// The rules that we put in, and where.
    places: HashMap<Steer, u32>,
    /// Those that should be gone, and that the NIC would not let go.
    stuck: Vec<(Steer, u32)>,
    rounds: usize,
    rest: u32,
    hits: u64,
    /// Why the last connection that deserved a rule got none.
    fallback: Option<String>,
}

impl<N: Nic> Steering<N> {
    /// `queues` are those that each worker reads. The first of each stays for all other traffic.
    pub(super) fn open(mut nic: N, port: u32, queues: &[Vec<u32>], workers: &mut impl Workers) -> io::Result<Self> {
        nic.survey()?;
        if queues.iter().all(|queues| queues.len() < 2) {
            return Err(io::Error::other("it needs more receive queues than there are workers (see ethtool -L)"));
        }
        for (worker, queues) in queues.iter().enumerate() {
            let lanes: Vec<_> = queues.iter().copied().skip(1).collect();
            workers.ask(worker, move |engine| engine.set_lanes(port, &lanes));
        }
        let (places, stuck, rounds, rest, hits, fallback) = Default::default();
        Ok(Self { nic, port, workers: queues.len(), places, stuck, rounds, rest, hits, fallback })
    }

    pub(super) fn round(&mut self, workers: &mut impl Workers) {
        std::mem::take(&mut self.stuck).into_iter().for_each(|(rule, place)| self.remove(rule, place));
        (self.rounds, self.rest) = (self.rounds + 1, self.rest.saturating_sub(1));
        let port = self.port;
        // Each worker is first in its turn, for when room is short.
        for worker in (0..self.workers).map(|step| (self.rounds + step) % self.workers).collect::<Vec<_>>() {
            let room = MAX_RULES.saturating_sub(self.places.len() + self.stuck.len());
            let plan = workers.ask(worker, move |engine| engine.plan_steering(port, room));
            let refused = self.follow(plan);
            if !refused.is_empty() {
                workers.ask(worker, move |engine| engine.cancel_steering(port, &refused));
            }
        }
    }

    pub(super) fn close(mut self, workers: &mut impl Workers) {
        let (port, stuck) = (self.port, std::mem::take(&mut self.stuck));
        std::mem::take(&mut self.places).into_iter().chain(stuck).for_each(|(rule, place)| self.remove(rule, place));
        (0..self.workers).for_each(|worker| workers.ask(worker, move |engine| engine.set_lanes(port, &[])));
    }

    pub(super) fn report(&self) -> AssistReport {
        let (rules, fallback) = (self.places.len() + self.stuck.len(), self.fallback.clone());
        AssistReport { port: self.port, is_active: true, fallback, rules, hits: self.hits }
    }

    /// Returns the rules that did not go in.
    fn follow(&mut self, mut plan: Plan) -> Vec<Steer> {
        self.hits += plan.hits;
        for rule in plan.remove {
            if let Some(place) = self.places.remove(&rule) {
                self.remove(rule, place);
                self.rest = 0;
            }
        }
        if !plan.insert.is_empty() && self.rest == 0 {
            self.fallback = self.insert(&mut plan.insert).err().map(|error| error.to_string());
            self.rest = if self.fallback.is_some() { REST } else { 0 };
        }
        if plan.lacks_room {
            self.fallback = Some(full().to_string());
        } else if plan.lacks_queues {
            self.fallback = Some("it has too few receive queues for the backends (see ethtool -L)".into());
        }
        plan.insert
    }

    /// Leaves in `rules` those that did not go in.
    fn insert(&mut self, rules: &mut Vec<Steer>) -> io::Result<()> {
        // Looked at anew, so that no rule that someone else has added is overwritten.
        let Survey { size, taken, chooses_places } = self.nic.survey()?;
        let taken: HashSet<u32> = taken.into_iter().collect();
        // The last places have the lowest priority, so the rules of others go before ours.
        let mut free = (0..size).rev().filter(|place| !taken.contains(place));
        let mut outcome = Ok(());
        rules.retain(|rule| {
            let place = if chooses_places { Ok(None) } else { free.next().map(Some).ok_or_else(full) };
            match place.and_then(|place| self.nic.insert(place, rule)) {
                Ok(place) => _ = self.places.insert(*rule, place),
                Err(error) => outcome = Err(error),
            }
            !self.places.contains_key(rule)
        });
        outcome
    }

    /// A reset of the NIC may have taken the rule, and someone else its place.
    fn remove(&mut self, rule: Steer, place: u32) {
        if self.nic.holds(place, &rule) && self.nic.remove(place).is_err() {
            self.stuck.push((rule, place));
        }
    }
}

fn full() -> io::Error {
    io::Error::other("its table of steering rules is full")
}
