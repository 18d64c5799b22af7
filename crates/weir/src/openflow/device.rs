//! The running datapath, as the agent needs to see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_controller::note::Joiner;
use weir_datapath::{Datapath, LinkState, PortCounters, PortDrop, PortLink, PortQueues};
use weir_engine::queues::{Account, Rate};
use weir_engine::security::{Meter, Reading};
use weir_engine::{PacketOut, Pipeline, PortConfig, TableCounters, Traffic};
use weir_facts::Settings;
use weir_openflow::agent::{Audience, Device, Port, PortStats, Queue};

use super::learning::Learning;
use super::{Mailbox, Tidings};
use crate::balancer::Balancer;

/// Each takes a worker a moment, and the tables wait meanwhile.
const MAX_READINGS: usize = 10_000;

pub struct Live {
    pub datapath: Arc<Datapath>,
    balancer: Arc<Balancer>,
    mailbox: Arc<Mailbox>,
    joiner: Joiner,
    /// Of the note that is being joined.
    note_bytes: usize,
    pub learning: Learning,
}

impl Live {
    pub fn new(
        datapath: &Arc<Datapath>,
        balancer: &Arc<Balancer>,
        mailbox: &Arc<Mailbox>,
        own: &Arc<Settings>,
    ) -> Self {
        let (datapath, balancer, mailbox) = (Arc::clone(datapath), Arc::clone(balancer), Arc::clone(mailbox));
        Self { datapath, balancer, mailbox, joiner: Joiner::default(), note_bytes: 0, learning: Learning::new(own) }
    }
}

impl Device for Live {
    fn install(&mut self, pipeline: Arc<Pipeline>) {
        if !pipeline.pools().is_empty() || !self.datapath.pipeline().pools().is_empty() {
            self.balancer.prepare(&pipeline);
        }
        self.datapath.amend(pipeline);
    }

    fn send(&mut self, packet: PacketOut) {
        self.datapath.send(packet);
    }

    fn settle(&mut self) {
        self.datapath.settle();
    }

    fn rule_counters(&mut self, numbers: &[u32]) -> Vec<Traffic> {
        self.datapath.rule_counters(numbers)
    }

    fn table_counters(&mut self) -> Vec<TableCounters> {
        self.datapath.table_counters()
    }

    fn ports(&mut self) -> Vec<Port> {
        let port = |link: PortLink| Port {
            number: link.number,
            mac: link.mac.unwrap_or_default(),
            config: link.config,
            has_link: matches!(link.state, LinkState::Up | LinkState::Moved),
            speed: link.speed.unwrap_or(0),
            name: link.interface.name,
        };
        self.datapath.links().into_iter().map(port).collect()
    }

    fn port_stats(&mut self) -> Vec<PortStats> {
        self.datapath.report(false).ports.iter().map(|(link, counters)| stats(link.number, counters)).collect()
    }

    fn configure_port(&mut self, number: u32, config: PortConfig) -> Result<(), String> {
        let outcome = self.datapath.configure_port(number, config).map(drop).map_err(|error| error.to_string());
        self.mailbox.ports_changed();
        outcome
    }

    fn queues(&mut self) -> Vec<Queue> {
        let (now, mut all) = (self.datapath.now(), Vec::new());
        for PortQueues { port, rate, queues } in self.datapath.queues() {
            let thousandths = |part: Rate| (part.bits().saturating_mul(1000) / rate.bits()).min(1000) as u16;
            all.extend(queues.into_iter().map(|Account { queue, since, sent, losses, .. }| Queue {
                port,
                id: queue.id,
                min_rate: queue.min.map(thousandths),
                max_rate: queue.max.map(thousandths),
                sent,
                dropped: losses.overflowed + losses.overdue,
                age: now.saturating_sub(since),
            }));
        }
        all
    }

    fn readings(&mut self) -> (Arc<Pipeline>, Vec<(Meter, Reading)>) {
        self.datapath.readings(MAX_READINGS)
    }

    fn set_audience(&mut self, audience: Audience) {
        self.mailbox.wants_alerts.store(audience.alerts, Relaxed);
        self.datapath.switch().set_audience(audience);
    }

    fn note(&mut self, piece: Vec<u8>) -> Result<(), String> {
        self.note_bytes += piece.len();
        let Some(note) = self.joiner.join(&piece) else { return Ok(()) };
        let bytes = std::mem::take(&mut self.note_bytes);
        self.learning.follow(&note)?;
        let is_taken = self.mailbox.inbox.put(Tidings::Note(note.into()), bytes);
        if is_taken { Ok(()) } else { Err("too many notes are waiting".into()) }
    }

    fn take_learning(&mut self) -> Option<Arc<Settings>> {
        self.learning.news.take()
    }

    fn new_master(&mut self) {
        self.mailbox.has_master.store(true, Relaxed);
        self.mailbox.inbox.put(Tidings::NewMaster, 0);
    }
}

fn stats(number: u32, counters: &PortCounters) -> PortStats {
    let mut stats = PortStats { number, received: counters.received, sent: counters.sent, ..PortStats::default() };
    for (reason, packets) in counters.drops() {
        use PortDrop::*;
        *match reason {
            RxOverrun | RxBlocked | TunnelForeign => &mut stats.receive_drops,
            RxOversize | Offload | TunnelMalformed => &mut stats.receive_errors,
            LinkDown | TxBlocked | TxQueueFull | HoldFull | QueueFull | QueueDelay => &mut stats.send_drops,
            TxOversize | TxError | TxNoRoute | TunnelNoRemote | TunnelLoop => &mut stats.send_errors,
        } += packets;
    }
    stats
}
