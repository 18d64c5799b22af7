//! The connections that have been allowed, and the flows that each has.
//!
//! A connection is *awake* while it has flows. When it has been idle, or must make room, it loses them all and *sleeps*:
//! the controller remembers it, and the next packet from either end brings the flows back. So a full table costs
//! packet-ins and no connections.
//!
//! A slot is given up only when its flow is deleted. A switch's word that a flow has timed out may have crossed a new copy
//! of it, and a flow that the controller does not know of could never be cut.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use weir_engine::SECOND;
use weir_facts::End;
use weir_openflow::message::numbers::removal;
use weir_openflow::message::{Body, FlowRemoved, FlowStats};
use weir_wire::numbers::ip;

use super::key::Key;
use super::plan::{Plan, Slot, idle_timeout};
use super::shares::{Holder, Shares};
use super::{is_reactive, room_for_engines, table_size};
use crate::{Context, Dpid, Fabric, Jack};

pub const MAX_AWAKE: usize = 131_072;
pub const MAX_ASLEEP: usize = 262_144;
/// Two directions that fall silent together time out within this of each other.
const GRACE: u64 = 2 * SECOND;
/// A packet that comes this long after its flows were sent shows that one is missing.
const IN_FLIGHT: u64 = SECOND;

#[derive(Default)]
pub struct Networks {
    all: BTreeMap<Key, Network>,
    awake: Shares<Key>,
    asleep: Shares<Key>,
    tables: BTreeMap<Dpid, Table>,
    /// Those of which one direction has timed out, with the end of their grace.
    fading: VecDeque<(u64, Key)>,
    serial: u64,
    /// Connections that slept to make room, and sleepers that were forgotten for the same reason.
    pub displaced: u64,
    pub forgotten: u64,
}

#[derive(Default)]
struct Table {
    flows: Shares<Key>,
    /// What the switch has turned out to hold, if that is less than it was said to.
    limit: Option<usize>,
}

#[derive(Default)]
pub struct Network {
    holder: Holder,
    /// Its number in the shares.
    serial: u64,
    slots: Vec<Slot>,
    /// When its flows were last sent, or when it fell asleep.
    since: u64,
    pub is_awake: bool,
    pub is_answered: bool,
    /// Which ends' flows have timed out.
    is_quiet: [bool; 2],
    /// An end that was silent while the other sent. Its flows have no timeout, and go with the other's.
    follower: Option<End>,
    /// The planner's era and the hosts' places by which it was last judged.
    pub basis: (u64, [Option<Jack>; 2]),
}

impl Network {
    /// The times are those of a weir switch.
    pub fn has_lapsed(&self, key: &Key, now: u64) -> bool {
        let seconds = match key.tuple.protocol {
            _ if !self.is_answered || key.tuple.is_icmp() => 30,
            ip::TCP => 24 * 3600,
            ip::UDP => 180,
            _ => 600,
        };
        !self.is_awake && self.since + seconds * SECOND <= now
    }

    /// Each of its flows has a number of its own in a table's shares.
    fn number(&self, slot: &Slot) -> u64 {
        self.serial << 2 | (slot.sender as u64) << 1 | u64::from(slot.transit.is_some())
    }
}

impl Networks {
    pub fn get(&self, key: &Key, now: u64) -> Option<&Network> {
        self.all.get(key).filter(|network| !network.has_lapsed(key, now))
    }

    /// Those that have its tuple, with any MAC addresses and in any VLAN.
    pub fn akin(&self, &Key { tuple, .. }: &Key, now: u64) -> impl Iterator<Item = Key> {
        let same = self.all.range(Key { tuple, ..Key::default() }..).take_while(move |(other, _)| other.tuple == tuple);
        same.filter(move |(key, it)| !it.has_lapsed(key, now)).map(|(&key, _)| key)
    }

    pub fn has_tuple(&self, key: &Key, now: u64) -> bool {
        self.akin(key, now).next().is_some()
    }

    pub fn after(&self, key: Option<Key>) -> Option<(&Key, &Network)> {
        self.all.range((key.map_or(Unbounded, Excluded), Unbounded)).next()
    }

    /// Those that are awake, and those that sleep.
    pub fn counts(&self) -> (usize, usize) {
        (self.awake.len(), self.asleep.len())
    }

    /// The flows on a switch, and how many there may be.
    pub fn load(&self, fabric: &Fabric, switch: Dpid) -> (usize, usize) {
        let others = if is_reactive(fabric, switch) { 0 } else { room_for_engines(fabric, switch) };
        let (size, table) = (table_size(fabric, switch) - others, self.tables.get(&switch));
        (
            table.map_or(0, |table| table.flows.len()),
            table.and_then(|table| table.limit).map_or(size, |it| it.min(size)),
        )
    }

    /// Gives a connection the flows of its plan, and takes away any others.
    pub fn realise(&mut self, key: &Key, plan: &Plan, era: u64, context: &mut Context) {
        if plan.steps.is_empty() {
            return self.sleep(key, context);
        }
        let mut network = self.take_awake(key, context.fabric);
        let (old, follower) = (std::mem::take(&mut network.slots), network.follower);
        let timeout = |sender| if follower == Some(sender) { 0 } else { idle_timeout(key) };
        old.iter().for_each(|slot| self.release(&network, slot));
        for step in plan.steps.iter().filter(|step| step.transit.is_none()) {
            self.make_room(step.switch, context);
            self.hold(&mut network, key, step.slot(timeout(step.sender)));
        }
        // Without its flow a switch on the way still passes the frames on, so that displaces nobody.
        for step in plan.steps.iter().filter(|step| step.transit.is_some()) {
            let (flows, limit) = self.load(context.fabric, step.switch);
            if flows < limit {
                self.hold(&mut network, key, step.slot(timeout(step.sender)));
            }
        }
        for slot in old.iter().filter(|slot| network.slots.iter().all(|new| new.place() != slot.place())) {
            context.send(slot.switch, Body::FlowMod(slot.removal(key)));
        }
        for step in &plan.steps {
            let timeout = timeout(step.sender);
            let slot = step.slot(timeout);
            if network.slots.contains(&slot) && !old.contains(&slot) {
                context.send(step.switch, Body::FlowMod(step.flow(key, timeout)));
                (network.since, network.is_quiet[step.sender as usize]) = (context.now, false);
            }
        }
        network.basis = (era, key.places(context.fabric));
        self.all.insert(*key, network);
        self.trim(context);
    }

    /// Takes note of a packet that a switch had no flow for, before its connection is realised.
    pub fn hear(&mut self, key: &Key, sender: End, now: u64) {
        let Some(network) = self.all.get_mut(key) else { return };
        if network.since + IN_FLIGHT <= now || network.is_quiet[sender as usize] {
            // No plan has this digest, so all are sent again.
            network.slots.iter_mut().for_each(|slot| slot.digest = !slot.digest);
            network.follower = None;
        }
    }

    pub fn mark_answered(&mut self, key: &Key) {
        self.all.get_mut(key).into_iter().for_each(|network| network.is_answered = true);
    }

    pub fn sleep(&mut self, key: &Key, context: &mut Context) {
        let Some(old) = self.forget(key, context).filter(|_| !key.is_multicast()) else { return };
        self.serial += 1;
        let Network { holder, is_answered, .. } = old;
        self.asleep.insert(holder, self.serial, *key);
        self.all.insert(
            *key,
            Network { holder, serial: self.serial, since: context.now, is_answered, ..Network::default() },
        );
        if let Some(oldest) = self.asleep.trim(MAX_ASLEEP) {
            self.all.remove(&oldest);
            self.forgotten += 1;
        }
    }

    pub fn forget(&mut self, key: &Key, context: &mut Context) -> Option<Network> {
        let network = self.all.remove(key)?;
        if network.is_awake { &mut self.awake } else { &mut self.asleep }.remove(network.holder, network.serial);
        for slot in &network.slots {
            self.release(&network, slot);
            context.send(slot.switch, Body::FlowMod(slot.removal(key)));
        }
        Some(network)
    }

    pub fn see_removal(&mut self, switch: Dpid, flow: &FlowRemoved, context: &mut Context) {
        let Some((key, slot)) = Slot::of_flow(switch, flow.cookie, &flow.matches) else { return };
        let Some(network) = self.all.get_mut(&key) else { return };
        network.is_answered |= slot.sender == End::Server && flow.traffic.packets > 0;
        if flow.reason != removal::IDLE_TIMEOUT || !network.slots.contains(&slot) {
            return;
        }
        let was_quiet = std::mem::replace(&mut network.is_quiet[slot.sender as usize], true);
        if network.is_quiet == [true; 2] || network.follower.is_some() || key.is_multicast() {
            self.sleep(&key, context);
        } else if !was_quiet && self.fading.len() < MAX_AWAKE {
            self.fading.push_back((context.now + GRACE, key));
        }
    }

    /// The next connection of which only one direction has timed out. It must be realised again.
    pub fn next_lopsided(&mut self, now: u64) -> Option<Key> {
        loop {
            let (_, key) = self.fading.pop_front_if(|(time, _)| *time <= now)?;
            let Some(network) = self.all.get_mut(&key) else { continue };
            if let Some(quiet) = [End::Client, End::Server].into_iter().find(|&end| network.is_quiet[end as usize]) {
                network.follower = Some(quiet);
                return Some(key);
            }
        }
    }

    /// What a switch has, in place of what it was thought to have. The connections must be judged again.
    pub fn inherit(&mut self, switch: Dpid, flows: &[FlowStats], fabric: &Fabric) {
        for (_, key) in self.tables.remove(&switch).unwrap_or_default().flows.iter() {
            self.all.get_mut(key).into_iter().for_each(|network| network.slots.retain(|slot| slot.switch != switch));
        }
        for flow in flows {
            let Some((mut key, mut slot)) = Slot::of_flow(switch, flow.cookie, &flow.matches) else { continue };
            if !self.all.contains_key(&key) && self.all.contains_key(&key.reversed()) {
                // It is left from a connection that the other end began, and has the same match as one of the present.
                let sender = if slot.sender == End::Client { End::Server } else { End::Client };
                (key, slot) = (key.reversed(), Slot { sender, digest: !slot.digest, ..slot });
            }
            let mut network = self.take_awake(&key, fabric);
            network.is_answered |= slot.sender == End::Server && flow.traffic.packets > 0;
            network.follower = network.follower.or((flow.idle_timeout == 0).then_some(slot.sender));
            self.hold(&mut network, &key, slot);
            self.all.insert(key, network);
        }
    }

    /// Each is kept for as long as a connection still has a flow there.
    pub fn drop_removed_switches(&mut self, fabric: &Fabric) {
        self.tables.retain(|switch, table| table.flows.len() > 0 || fabric.switches.contains_key(switch));
    }

    /// A switch has had no room for a flow.
    pub fn shrink(&mut self, switch: Dpid, fabric: &Fabric) {
        let (flows, limit) = self.load(fabric, switch);
        self.tables.entry(switch).or_default().limit = Some(flows.min(limit).saturating_sub(1).max(2));
    }

    /// Takes it out of `all`, so that making room for it cannot displace it.
    fn take_awake(&mut self, key: &Key, fabric: &Fabric) -> Network {
        let mut network = self.all.remove(key).unwrap_or_default();
        if !std::mem::replace(&mut network.is_awake, true) {
            self.asleep.remove(network.holder, network.serial);
            self.serial += 1;
            (network.holder, network.serial) = ((key.places(fabric)[0].unwrap_or_default(), key.macs[0]), self.serial);
            self.awake.insert(network.holder, network.serial, *key);
        }
        network
    }

    fn hold(&mut self, network: &mut Network, key: &Key, slot: Slot) {
        self.tables.entry(slot.switch).or_default().flows.insert(network.holder, network.number(&slot), *key);
        network.slots.push(slot);
    }

    fn release(&mut self, network: &Network, slot: &Slot) {
        self.tables.entry(slot.switch).or_default().flows.remove(network.holder, network.number(slot));
    }

    fn make_room(&mut self, switch: Dpid, context: &mut Context) {
        while let (flows, limit) = self.load(context.fabric, switch)
            && flows >= limit
            && let Some(key) = self.tables.get(&switch).and_then(|table| self.next_to_go(&table.flows))
        {
            self.displace(&key, context);
        }
    }

    fn trim(&mut self, context: &mut Context) {
        while let Some(key) = self.next_to_go(&self.awake).filter(|_| self.awake.len() > MAX_AWAKE) {
            self.displace(&key, context);
        }
    }

    /// If the shares name the connection that is being realised, any other will do.
    fn next_to_go(&self, shares: &Shares<Key>) -> Option<Key> {
        let candidates = shares.next_to_go().map(|(_, key)| key).into_iter().chain(shares.iter().map(|(_, key)| key));
        candidates.copied().find(|key| self.all.contains_key(key))
    }

    fn displace(&mut self, key: &Key, context: &mut Context) {
        self.displaced += 1;
        self.sleep(key, context);
    }
}
