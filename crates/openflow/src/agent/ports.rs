//! Ports and their queues.

use std::collections::BTreeMap;

use weir_engine::PortConfig;

use super::requests::Call;
use super::{Agent, Device, Port, PortStats, Queue};
use crate::error::{BadRequest, PortModFailed, QueueOpFailed, Refusal};
use crate::message::numbers::{ANY, port, queue};
use crate::message::{
    Age, Body, Message, Name, PortCounters, PortDescription, PortMod, PortStatus, QueueConfig, QueueDescription,
    QueueFilter, QueueProperty, QueueStats,
};

/// The speeds in Mbit/s that have a bit for full duplex among a port's features.
const SPEEDS: [(u32, u32); 7] = [(10, 1), (100, 3), (1000, 5), (10_000, 6), (40_000, 7), (100_000, 8), (1_000_000, 9)];
const OTHER_SPEED: u32 = 10;
const UNKNOWN: u64 = u64::MAX;

fn config_bits(config: PortConfig) -> u32 {
    let PortConfig { is_down, receives_nothing, sends_nothing, makes_no_packet_ins } = config;
    let is_set = [is_down, receives_nothing, sends_nothing, makes_no_packet_ins];
    let bits = [port::DOWN, port::NO_RECEIVE, port::NO_FORWARD, port::NO_PACKET_IN];
    bits.into_iter().zip(is_set).map(|(bit, is_set)| if is_set { bit } else { 0 }).sum()
}

pub(super) fn describe(it: &Port) -> PortDescription {
    let speed_bit = SPEEDS.iter().find(|(speed, _)| speed * 1000 == it.speed).map_or(OTHER_SPEED, |&(_, bit)| bit);
    let state = match (it.has_link, it.config.is_down) {
        (false, _) => port::LINK_DOWN,
        (true, true) => 0,
        (true, false) => port::LIVE,
    };
    PortDescription {
        number: it.number,
        mac: it.mac,
        name: Name::new(&it.name),
        config: config_bits(it.config),
        state,
        current: if it.speed == 0 { 0 } else { 1 << speed_bit },
        speed: it.speed,
        ..PortDescription::default()
    }
}

/// Gives the configuration that the port had before.
pub(super) fn modify(change: &PortMod, device: &mut dyn Device) -> Result<PortConfig, Refusal> {
    let old = device.ports().into_iter().find(|it| it.number == change.number).ok_or(PortModFailed::BadPort)?;
    if change.mac != old.mac {
        return Err(PortModFailed::BadHwAddr.into());
    }
    if change.advertise != 0 {
        return Err(PortModFailed::BadAdvertise.because("what a link advertises is set with ethtool"));
    }
    let bits = config_bits(old.config) & !change.mask | change.config & change.mask;
    let config = PortConfig {
        is_down: bits & port::DOWN != 0,
        receives_nothing: bits & port::NO_RECEIVE != 0,
        sends_nothing: bits & port::NO_FORWARD != 0,
        makes_no_packet_ins: bits & port::NO_PACKET_IN != 0,
    };
    if config_bits(config) != bits {
        return Err(PortModFailed::BadConfig.into());
    }
    device.configure_port(change.number, config).map_err(|why| PortModFailed::Eperm.because(why))?;
    Ok(old.config)
}

impl Agent {
    /// Reads the device's ports again, and reports what has changed. It is also called once at the start.
    pub fn refresh_ports(&mut self, now: u64, device: &mut dyn Device) {
        let mut before = std::mem::take(&mut self.ports);
        let mut changes = BTreeMap::new();
        for it in device.ports() {
            let old = before.remove(&it.number);
            if old.as_ref().is_none_or(|(old, _)| *old != it) {
                changes.insert(it.number, (if old.is_some() { port::MODIFIED } else { port::ADDED }, describe(&it)));
            }
            self.ports.insert(it.number, (it, old.map_or(now, |(_, since)| since)));
        }
        let deleted = before.values().map(|(old, _)| (port::DELETED, describe(old)));
        for (reason, port) in deleted.chain(changes.into_values()) {
            let message = Message::new(0, Body::PortStatus(PortStatus { reason, port }));
            let peers = self.peers.iter_mut().filter(|peer| peer.wants(|it| it.port_status, reason));
            peers.for_each(|peer| peer.report(&message));
        }
    }

    pub(super) fn after_port_mods(&mut self, call: &mut Call) {
        self.is_settled = false;
        self.refresh_ports(call.now, call.device);
    }

    fn check_port(&self, number: u32, error: impl Into<Refusal>) -> Result<(), Refusal> {
        if number == ANY || self.ports.contains_key(&number) { Ok(()) } else { Err(error.into()) }
    }

    pub(super) fn port_counters(&self, call: &mut Call, wanted: u32) -> Result<Vec<PortCounters>, Refusal> {
        self.check_port(wanted, BadRequest::BadPort)?;
        let describe = |stats: PortStats| PortCounters {
            number: stats.number,
            received_packets: stats.received.packets,
            sent_packets: stats.sent.packets,
            received_bytes: stats.received.bytes,
            sent_bytes: stats.sent.bytes,
            receive_drops: stats.receive_drops,
            send_drops: stats.send_drops,
            receive_errors: stats.receive_errors,
            send_errors: stats.send_errors,
            framing_errors: UNKNOWN,
            overruns: UNKNOWN,
            crc_errors: UNKNOWN,
            collisions: UNKNOWN,
            age: self.age(self.ports.get(&stats.number).map_or(call.now, |&(_, since)| since), call.now),
        };
        Ok(call
            .device
            .port_stats()
            .into_iter()
            .filter(|it| wanted == ANY || it.number == wanted)
            .map(describe)
            .collect())
    }

    fn queues(&self, call: &mut Call, port: u32) -> Result<impl Iterator<Item = Queue>, Refusal> {
        self.check_port(port, QueueOpFailed::BadPort)?;
        Ok(call.device.queues().into_iter().filter(move |it| port == ANY || it.port == port))
    }

    pub(super) fn queue_config(&self, call: &mut Call, port: u32) -> Result<QueueConfig, Refusal> {
        let describe = |it: Queue| {
            let rates = [(queue::MIN_RATE, it.min_rate), (queue::MAX_RATE, it.max_rate)].into_iter();
            let properties = rates.filter_map(|(kind, rate)| Some(QueueProperty::of_rate(kind, rate?))).collect();
            QueueDescription { id: it.id, port: it.port, properties }
        };
        Ok(QueueConfig { port, queues: self.queues(call, port)?.map(describe).collect() })
    }

    pub(super) fn queue_stats(&self, call: &mut Call, filter: &QueueFilter) -> Result<Vec<QueueStats>, Refusal> {
        let describe = |Queue { port, id, sent, dropped, age, .. }| QueueStats {
            port,
            id,
            bytes: sent.bytes,
            packets: sent.packets,
            dropped,
            age: Age::of(age),
        };
        let queues = self.queues(call, filter.port)?.filter(|it| filter.queue == ANY || it.id == filter.queue);
        let stats: Vec<_> = queues.map(describe).collect();
        if stats.is_empty() && filter.queue != ANY { Err(QueueOpFailed::BadQueue.into()) } else { Ok(stats) }
    }
}
