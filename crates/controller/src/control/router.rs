//! A weir switch's neighbours, and the messages that keep its [preorders](Preorder) true.

use std::collections::BTreeMap;

use weir_engine::{NEVER, SECOND};

use super::message::{Message, Offer};
use super::plan::Plan;
use super::preorder::Preorder;
use crate::Dpid;

/// How often a message is repeated when nothing has changed.
pub const HELLO: u64 = SECOND / 10;
/// A neighbour that is silent for this long is gone. With a [`HELLO`] more, it is half of etcd's election timeout.
pub const SILENCE: u64 = 4 * HELLO;

#[derive(Clone, Debug, Default)]
pub struct Router {
    switch: Dpid,
    /// By their ports.
    neighbours: BTreeMap<u32, Neighbour>,
    preorders: BTreeMap<Dpid, Preorder>,
    next_hello: u64,
}

#[derive(Clone, Debug)]
struct Neighbour {
    switch: Dpid,
    has_link: bool,
    /// None while it is not heard.
    silent_at: Option<u64>,
    is_owed_message: bool,
}

impl Router {
    /// What it has learned of the neighbours and destinations that stay, it keeps.
    pub fn follow(&mut self, plan: &Plan, now: u64) {
        let wanted = BTreeMap::from_iter(plan.neighbours());
        let gone = self.neighbours.iter().filter(|(port, known)| wanted.get(port) != Some(&known.switch));
        for port in Vec::from_iter(gone.map(|(&port, _)| port)) {
            self.lose(port);
            self.neighbours.remove(&port);
        }
        for (port, switch) in wanted {
            let fresh = Neighbour { switch, has_link: true, silent_at: Some(now + SILENCE), is_owed_message: true };
            self.neighbours.entry(port).or_insert(fresh);
        }
        self.preorders.retain(|to, _| plan.preorders.contains_key(to));
        for (&to, ranks) in &plan.preorders {
            let ranks = ranks.iter().filter(|(port, _)| self.neighbours.contains_key(port));
            let ranks = ranks.map(|(&port, &rank)| (port, rank));
            self.preorders.entry(to).or_insert_with(|| Preorder::new(to == plan.switch, ranks));
        }
        Vec::from_iter(self.silent_ports()).into_iter().for_each(|port| self.lose(port));
        (self.switch, self.next_hello) = (plan.switch, now);
    }

    pub fn set_link(&mut self, port: u32, has_link: bool) {
        let Some(neighbour) = self.neighbours.get_mut(&port).filter(|it| it.has_link != has_link) else { return };
        neighbour.has_link = has_link;
        self.lose(port);
    }

    /// False if it is not from the switch that the plan has at that port.
    pub fn hear(&mut self, port: u32, message: &Message, now: u64) -> bool {
        let Some(neighbour) = self.neighbours.get_mut(&port).filter(|it| it.switch == message.from) else {
            return false;
        };
        if neighbour.has_link {
            neighbour.is_owed_message |= neighbour.silent_at.replace(now + SILENCE).is_none();
            self.take_offers(port, &message.offers);
        }
        true
    }

    /// The messages that are due, with their ports. The ways must be in force before they are sent.
    pub fn advance(&mut self, now: u64) -> Vec<(u32, Message)> {
        let silent = self.neighbours.iter().filter(|(_, it)| it.silent_at.is_some_and(|time| time <= now));
        Vec::from_iter(silent.map(|(&port, _)| port)).into_iter().for_each(|port| self.lose(port));
        if now >= self.next_hello {
            self.next_hello = now + HELLO;
            self.owe_messages();
        }
        let mut messages = Vec::new();
        for (&port, neighbour) in &mut self.neighbours {
            if std::mem::take(&mut neighbour.is_owed_message) && neighbour.has_link {
                // What is not heard may be a link that works one way, on which the neighbour's frames would be lost.
                let offer = |(&to, it): (&Dpid, &Preorder)| Offer {
                    to,
                    newest: it.newest,
                    position: neighbour.silent_at.and(it.position),
                };
                messages
                    .push((port, Message { from: self.switch, offers: self.preorders.iter().map(offer).collect() }));
            }
        }
        messages
    }

    pub fn next_deadline(&self) -> u64 {
        let hello = if self.neighbours.is_empty() { NEVER } else { self.next_hello };
        self.neighbours.values().filter_map(|neighbour| neighbour.silent_at).fold(hello, u64::min)
    }

    pub fn preorders(&self) -> &BTreeMap<Dpid, Preorder> {
        &self.preorders
    }

    /// The ports whose neighbours are not heard.
    pub fn silent_ports(&self) -> impl Iterator<Item = u32> {
        self.neighbours.iter().filter(|(_, neighbour)| neighbour.silent_at.is_none()).map(|(&port, _)| port)
    }

    fn lose(&mut self, port: u32) {
        if let Some(neighbour) = self.neighbours.get_mut(&port) {
            (neighbour.silent_at, neighbour.is_owed_message) = (None, true);
        }
        self.take_offers(port, &[]);
    }

    fn take_offers(&mut self, port: u32, offers: &[Offer]) {
        let mut has_news = false;
        for (&to, preorder) in &mut self.preorders {
            has_news |= match offers.iter().find(|offer| offer.to == to) {
                Some(offer) => preorder.hear(port, offer.newest, offer.position),
                None => preorder.hear(port, 0, None),
            };
        }
        if has_news {
            self.owe_messages();
        }
    }

    fn owe_messages(&mut self) {
        self.neighbours.values_mut().for_each(|neighbour| neighbour.is_owed_message = true);
    }
}
