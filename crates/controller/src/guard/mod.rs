//! Stops floods of packet-ins in the switch that sends them.
//!
//! Each header field of a packet-in is counted in a window, as in Durner's *Fine-grained Isolation and Filtering*. There
//! every value over the threshold is blocked, which honest traffic to a busy server or to port 443 would bring about.
//! Here the counts are kept for each *sender*: a port and a MAC address, which the switch has checked, and behind a router
//! the IP address too. Only a sender can reach the threshold, and the fields that its packets have in common narrow its
//! block down. So a block never reaches past the flooder, whatever else its packets claim.

mod blocks;
mod counters;
pub mod rates;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::SECOND;
use weir_openflow::message::{Body, FlowStats};
use weir_policy::Guard as Settings;
use weir_wire::build::Mac;
use weir_wire::{Address, Field, mac};

use self::blocks::Block;
use self::counters::Counters;
use crate::events::FloodBlock;
use crate::stock::key::{Key, Name, Term};
use crate::tables::{CONNECTIONS, SOURCES};
use crate::{Context, Dpid, Fabric, Jack, Order, Packet};

const MAX_BLOCKS: usize = 4_096;
/// On one switch, for what comes from one port.
const MAX_BLOCKS_FOR_PORT: usize = 32;
/// A host that has this many blocks and still floods gets one for all its new connections.
const MAX_NARROW_BLOCKS: usize = 3;
/// What packets have that no router has passed on.
const FIRST_HOP_LIMITS: [u8; 4] = [1, 64, 128, 255];
/// A router may pass on this many times the threshold before the controller wants to hear from new sources twice, and as
/// much again from those.
const ROUTER_ALLOWANCE: u32 = 10;

#[derive(Default)]
pub struct Guard {
    counters: Counters,
    /// By the switch that has them and the port that the flood comes from.
    blocks: BTreeMap<(Dpid, Jack), Vec<Block>>,
    active: usize,
    blocked: u64,
    shed: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = GuardStatus)]
pub struct Status {
    pub on: bool,
    /// The blocks of this term.
    pub blocked: u64,
    /// The packet-ins that the controller has ignored.
    pub shed: u64,
    pub blocks: Vec<FloodBlock>,
}

#[derive(Clone, Copy, Hash)]
struct Sender {
    switch: Dpid,
    origin: Jack,
    mac: Mac,
    /// If the MAC address is a router's.
    address: Option<Address>,
    /// Others can make a host answer. So its answers count apart for each receiver, and never get it a wide block.
    answering: Option<Address>,
}

#[derive(Hash)]
enum Counted {
    Packets(Sender),
    Field(Sender, Term),
    Routed(Dpid, Jack),
    Retried(Dpid, Jack),
    Strangers(Jack),
    Stranger(Jack, Mac),
}

impl Guard {
    /// For a frame from a MAC address that is not known at its port.
    pub(crate) fn admits_host(&mut self, packet: &Packet, context: &mut Context) -> bool {
        let Some(settings) = self.settings(context) else { return true };
        let (at, mac) = (packet.from, packet.headers.key.mac(Field::EthSrc));
        // A known host's frames may still be on their way, and its answers to the controller always come here.
        if context.fabric.hosts.get(&mac).is_some_and(|host| host.at == at) {
            return true;
        }
        let terms = [(Name::InPort, at.port.into()), (Name::SourceMac, mac::bits(mac).into())];
        if self.is_blocked((at.switch, at), SOURCES, &terms) {
            return false;
        }
        let terms = match self.counters.add(Counted::Stranger(at, mac)) {
            1 if self.counters.add(Counted::Strangers(at)) >= settings.new_hosts => &terms[..1],
            count if count >= settings.threshold => &terms[..],
            _ => return true,
        };
        self.block((at.switch, at), SOURCES, terms.into(), &settings, context);
        false
    }

    /// For a packet that a stock switch has no flow for.
    pub(crate) fn admits_connection(&mut self, packet: &Packet, is_answer: bool, context: &mut Context) -> bool {
        let Some(settings) = self.settings(context) else { return true };
        let (sender, terms) = describe(packet, is_answer, context.fabric);
        let place = (sender.switch, sender.origin);
        if self.is_blocked(place, CONNECTIONS, &terms) {
            return false;
        }
        let count = self.counters.add(Counted::Packets(sender));
        let mut fixed = terms.clone();
        fixed.retain(|&term| u64::from(self.counters.add(Counted::Field(sender, term))) * 4 >= u64::from(count) * 3);
        // An honest packet amid a flood has less in common with it than the one before, and would make the block too wide.
        let note = self.counters.get_mut(Counted::Packets(sender)).map(|cell| &mut cell.note);
        let is_typical = note.is_none_or(|note| std::mem::replace(note, fixed.len() as u8) <= fixed.len() as u8);
        if count < settings.threshold || !is_typical {
            return sender.address.is_none() || self.admits_routed(place, count, &settings);
        }
        let own = self.blocks.get(&place).into_iter().flatten().filter(|block| block.mac() == Some(sender.mac));
        let is_aimed = fixed.iter().any(|term| matches!(term.0, Name::Destination { .. } | Name::DestinationPort(_)));
        if sender.address.is_some() && !is_aimed {
            // Its address may be forged, and such a block would cut its owner off.
            self.shed += 1;
            return false;
        }
        if sender.address.is_none() && !is_answer && own.count() >= MAX_NARROW_BLOCKS {
            fixed.clear();
        }
        if self.block(place, CONNECTIONS, narrowed(&terms, &fixed, &sender), &settings, context) {
            for counted in terms.iter().map(|&term| Counted::Field(sender, term)).chain([Counted::Packets(sender)]) {
                self.counters.get_mut(counted).into_iter().for_each(|cell| cell.count = 0);
            }
        }
        false
    }

    /// No flow tells a flood from made-up sources from a router's honest clients. But only those try again.
    fn admits_routed(&mut self, (switch, origin): (Dpid, Jack), count: u32, settings: &Settings) -> bool {
        let mut is_within = |counted| self.counters.add(counted) / ROUTER_ALLOWANCE < settings.threshold;
        let admits =
            is_within(Counted::Routed(switch, origin)) || count > 1 && is_within(Counted::Retried(switch, origin));
        self.shed += u64::from(!admits);
        admits
    }

    pub(crate) fn inherit(&mut self, switch: Dpid, flows: &[FlowStats], context: &mut Context) {
        self.blocks.retain(|place, _| place.0 != switch);
        for block in flows.iter().filter_map(|flow| Block::inherited(flow, context.now)) {
            self.blocks
                .entry((switch, block.origin(switch, context.fabric).unwrap_or_default()))
                .or_default()
                .push(block);
        }
    }

    /// Forgets the blocks that have ended. One on a MAC address that has moved would now hit another port, and is lifted.
    pub(crate) fn tick(&mut self, context: &mut Context) {
        let is_on = self.settings(context).is_some();
        self.blocks.retain(|&(switch, origin), blocks| {
            blocks.retain(|block| {
                let is_wanted = is_on && block.origin(switch, context.fabric) == Some(origin);
                if !is_wanted {
                    context.send(switch, Body::FlowMod(block.removal()));
                }
                is_wanted && context.now < block.until
            });
            !blocks.is_empty()
        });
        self.active = self.blocks.values().map(Vec::len).sum();
    }

    pub fn status(&self, fabric: &Fabric, now: u64) -> Status {
        let each = self.blocks.iter().flat_map(|(place, blocks)| blocks.iter().map(move |block| (place, block)));
        let blocks = each.map(|(&(switch, origin), block)| block.describe(switch, origin, fabric, now)).collect();
        Status { on: settings(fabric).is_some(), blocked: self.blocked, shed: self.shed, blocks }
    }

    fn settings(&mut self, context: &Context) -> Option<Settings> {
        settings(context.fabric).inspect(|it| self.counters.enter_window(context.now / it.window.as_nanos() as u64))
    }

    /// Packets are still on their way when a block is sent.
    fn is_blocked(&mut self, place: (Dpid, Jack), table: u8, terms: &[Term]) -> bool {
        let is_blocked = self.blocks.get(&place).into_iter().flatten().any(|block| block.covers(table, terms));
        self.shed += u64::from(is_blocked);
        is_blocked
    }

    /// False if there are too many. The controller then ignores the sender for the rest of the window.
    fn block(
        &mut self,
        place: (Dpid, Jack),
        table: u8,
        terms: Vec<Term>,
        settings: &Settings,
        context: &mut Context,
    ) -> bool {
        self.shed += 1;
        let held = self.blocks.get(&place).map_or(0, Vec::len);
        // A port can always have its first, and the one that covers all its strangers.
        let is_last_resort = terms.len() == 1 && table == SOURCES;
        if held > 0 && !is_last_resort && (held >= MAX_BLOCKS_FOR_PORT || self.active >= MAX_BLOCKS) {
            return false;
        }
        let block = Block { table, terms, until: context.now + u64::from(settings.seconds) * SECOND };
        context.send(place.0, Body::FlowMod(block.flow(settings.seconds)));
        context.orders.push(Order::report(&block.describe(place.0, place.1, context.fabric, context.now)));
        self.blocks.entry(place).or_default().push(block);
        (self.active, self.blocked) = (self.active + 1, self.blocked + 1);
        true
    }
}

fn settings(fabric: &Fabric) -> Option<Settings> {
    Some(fabric.policy.fabric.as_ref()?.guard).filter(|settings| settings.is_on)
}

/// Who has sent a packet, and the fields that a block can name.
fn describe(packet: &Packet, is_answer: bool, fabric: &Fabric) -> (Sender, Vec<Term>) {
    let (headers, here) = (packet.headers, packet.from);
    let (mac, key) = (headers.key.mac(Field::EthSrc), Key::of(headers));
    let is_local = fabric.port(here).is_some_and(|port| port.entry.is_some());
    let origin = fabric.hosts.get(&mac).filter(|_| !is_local).map_or(here, |host| host.at);
    let entry = fabric.port(origin).and_then(|port| fabric.policy.port(port.entry?));
    let is_routed =
        entry.is_some_and(|port| port.router) || !FIRST_HOP_LIMITS.contains(&(headers.key.get(Field::IpTtl) as u8));
    let address = key.filter(|_| is_routed).map(|key| key.tuple.src);
    let mut terms = vec![(Name::SourceMac, mac::bits(mac).into())];
    terms.extend((origin == here).then_some((Name::InPort, here.port.into())));
    terms.extend(key.iter().flat_map(Key::terms).filter(|(name, _)| match name {
        Name::SourceMac | Name::DestinationMac | Name::Tag => false,
        Name::Protocol | Name::SourcePort(_) | Name::DestinationPort(_) => headers.layout.flaw.is_none(),
        _ => true,
    }));
    let answering = key.filter(|_| is_answer).map(|key| key.tuple.dst);
    (Sender { switch: here.switch, origin, mac, address, answering }, terms)
}

/// The terms that name the sender, those that are fixed, and those that OpenFlow needs for them.
fn narrowed(terms: &[Term], fixed: &[Term], sender: &Sender) -> Vec<Term> {
    let has = |wanted: fn(&Name) -> bool| fixed.iter().any(|term| wanted(&term.0));
    let is_wanted = |term: &&Term| match term.0 {
        Name::InPort | Name::SourceMac => true,
        Name::Source { .. } | Name::Type if sender.address.is_some() => true,
        Name::Type => has(|name| !matches!(name, Name::InPort | Name::SourceMac)),
        Name::Protocol => has(|name| matches!(name, Name::Protocol | Name::SourcePort(_) | Name::DestinationPort(_))),
        _ => fixed.contains(term),
    };
    terms.iter().filter(is_wanted).copied().collect()
}
