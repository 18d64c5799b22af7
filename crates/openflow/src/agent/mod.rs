//! The switch's side of OpenFlow 1.3: bytes and the time go in, and bytes come out.
//!
//! Requests are handled in order, each to its end. Changes go into [`Tables`] at once, so the next request sees them,
//! but reach the device only at a flush: a burst of flow-mods costs one publication. Whatever could tell the difference
//! (a barrier, statistics, a packet-out) flushes first.
//!
//! A removed flow is reported at the flush, because only then have the workers stopped counting for it.

mod bundles;
mod device;
mod edit;
mod features;
mod flows;
mod groups;
mod meters;
pub mod model;
mod notes;
mod peer;
mod ports;
mod reports;
mod requests;
pub(crate) mod selection;
mod session;
mod statistics;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::{NEVER, Pipeline, Removal, Removed, SECOND, Tables};

use crate::Vocabulary;
use crate::message::numbers::removal;
use crate::message::{self, Age, Name};
pub use device::{Audience, Device, Port, PortStats, Queue};
use edit::Gone;
use peer::Peer;
use requests::Call;

/// The `origin.file` of the rules that came over OpenFlow.
pub const ORIGIN: &str = "(OpenFlow)";
/// How long the tables are left alone before they are tidied.
const QUIET: u64 = SECOND / 20;

pub struct Settings {
    pub dpid: u64,
    /// The switch's name, for its description.
    pub name: String,
    /// Every change is refused, for this reason.
    pub read_only: Option<&'static str>,
}

/// One connection. Numbers are never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    /// The switch has called it. It gets asynchronous messages from the start.
    Controller,
    /// It has called the switch, as `ovs-ofctl` does. As in Open vSwitch, it gets none until it sets a `miss_send_len`.
    Visitor,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerStatus {
    /// Hellos have been exchanged.
    pub is_open: bool,
    /// `equal`, `master` or `slave`.
    pub role: &'static str,
    /// Packet-ins and alerts that it was too slow for.
    pub missed: u64,
    /// Why the connection is to be closed, once its output has been written.
    pub ending: Option<String>,
}

pub struct Agent {
    settings: Settings,
    tables: Tables,
    vocabulary: Vocabulary<'static>,
    origin: Arc<str>,
    /// When the entries that have no time of their own were made.
    born: u64,
    changed: u64,
    /// The device has been asked for nothing since it last settled.
    is_settled: bool,
    /// To be reported at the next flush.
    gone: Vec<Gone>,
    /// The buckets of groups as controllers sent them, which is how they are reported back.
    buckets: BTreeMap<u32, Vec<message::Bucket>>,
    table_names: BTreeMap<u8, Name<32>>,
    /// By number, each with the time at which it came.
    ports: BTreeMap<u32, (Port, u64)>,
    /// In the order of their ids.
    peers: Vec<Peer>,
    last_peer: u64,
    /// That of the last election of a master.
    generation: Option<u64>,
    /// The master that takes notes, and its generation, as the device last heard.
    master: Option<(PeerId, Option<u64>)>,
    audience: Audience,
}

impl Agent {
    /// The device has the pipeline already.
    pub fn new(settings: Settings, pipeline: Arc<Pipeline>, vocabulary: Vocabulary<'static>, now: u64) -> Self {
        Self {
            settings,
            tables: Tables::new(pipeline, now),
            vocabulary,
            origin: ORIGIN.into(),
            born: now,
            changed: now,
            is_settled: true,
            gone: Vec::new(),
            buckets: BTreeMap::new(),
            table_names: BTreeMap::new(),
            ports: BTreeMap::new(),
            peers: Vec::new(),
            last_peer: 0,
            generation: None,
            master: None,
            audience: Audience::default(),
        }
    }

    /// Its hello is in the output.
    pub fn connect(&mut self, kind: PeerKind, now: u64) -> PeerId {
        self.last_peer += 1;
        self.peers.push(Peer::new(PeerId(self.last_peer), kind, now));
        PeerId(self.last_peer)
    }

    pub fn disconnect(&mut self, peer: PeerId, device: &mut dyn Device) {
        self.peers.retain(|it| it.id != peer);
        self.review_audience(device);
    }

    /// Acts on the whole messages at the front of `bytes`, and gives the length of those. It stops early when the peer
    /// [is behind](Agent::is_behind). Changes reach the device at the next [`Agent::flush`], or when a message needs that.
    /// What comes from a peer that is ending is taken and ignored.
    pub fn receive(&mut self, peer: PeerId, bytes: &[u8], now: u64, device: &mut dyn Device) -> usize {
        let Some(seat) = self.seat(peer) else { return bytes.len() };
        let mut rest = bytes;
        while !self.peers[seat].is_behind()
            && let Some((xid, request)) = self.peers[seat].next_request(&mut rest, now)
        {
            self.answer(&mut Call { seat, xid, request, now, device });
        }
        self.review_audience(device);
        self.review_master(device);
        if self.peers[seat].ending.is_some() { bytes.len() } else { bytes.len() - rest.len() }
    }

    /// Installs the changes so far, and reports the flows that they removed.
    pub fn flush(&mut self, now: u64, device: &mut dyn Device) {
        if self.publish(device) {
            self.changed = now;
        }
        if !self.gone.is_empty() {
            self.report_gone(now, device);
        }
    }

    /// What is to be written to the peer.
    pub fn output(&self, peer: PeerId) -> &[u8] {
        self.peer(peer).map_or(&[], Peer::output)
    }

    pub fn written(&mut self, peer: PeerId, bytes: usize) {
        if let Some(seat) = self.seat(peer) {
            self.peers[seat].written(bytes);
        }
    }

    /// Whether it has so much to read that no more of its requests are taken.
    pub fn is_behind(&self, peer: PeerId) -> bool {
        self.peer(peer).is_some_and(Peer::is_behind)
    }

    pub fn status(&self, peer: PeerId) -> PeerStatus {
        let gone = || PeerStatus { is_open: false, role: "equal", missed: 0, ending: Some("it has gone".into()) };
        self.peer(peer).map_or_else(gone, Peer::status)
    }

    /// When [`Agent::advance`] has something to do.
    pub fn next_deadline(&self) -> u64 {
        let tidying = if self.tables.is_untidy() { self.changed + QUIET } else { NEVER };
        self.peers.iter().map(Peer::next_deadline).fold(tidying.min(self.tables.next_expiry()), u64::min)
    }

    /// Ends flows and bundles whose time is up, tidies the tables, probes silent peers and gives up on dead ones.
    pub fn advance(&mut self, now: u64, device: &mut dyn Device) {
        self.flush(now, device);
        if self.tables.next_expiry() <= now {
            let expired = self.tables.expire(now, |numbers| device.rule_counters(numbers));
            self.gone.extend(expired.into_iter().filter_map(|Removed { number, rule, why }| {
                let reason = match why {
                    Removal::IdleTimeout => removal::IDLE_TIMEOUT,
                    Removal::HardTimeout => removal::HARD_TIMEOUT,
                    Removal::Deleted => removal::DELETE,
                };
                Gone::if_wanted(number, rule, reason)
            }));
            self.flush(now, device);
        }
        if self.changed + QUIET <= now && self.tables.is_untidy() {
            self.tables.tidy();
            self.publish(device);
        }
        self.peers.iter_mut().for_each(|peer| peer.advance(now));
        self.review_audience(device);
    }

    /// For changes that no controller makes. They reach the device at the next [`Agent::flush`].
    pub fn tables(&mut self) -> &mut Tables {
        &mut self.tables
    }

    /// Goes on from a pipeline that was built whole, and that the device has already. Flush before building it.
    pub fn replace(&mut self, pipeline: Arc<Pipeline>, vocabulary: Vocabulary<'static>, now: u64) {
        let earlier = std::mem::replace(&mut self.tables, Tables::new(pipeline, now));
        self.tables.resume_timers(&earlier);
        (self.vocabulary, self.born) = (vocabulary, now);
        self.buckets.retain(|&id, _| self.tables.groups().get(id).is_some_and(|group| group.since != 0));
    }

    fn seat(&self, peer: PeerId) -> Option<usize> {
        self.peers.binary_search_by_key(&peer, |it| it.id).ok()
    }

    fn peer(&self, peer: PeerId) -> Option<&Peer> {
        self.seat(peer).map(|seat| &self.peers[seat])
    }

    fn publish(&mut self, device: &mut dyn Device) -> bool {
        let Some(pipeline) = self.tables.publish() else { return false };
        device.install(pipeline);
        self.is_settled = false;
        true
    }

    fn settle(&mut self, device: &mut dyn Device) {
        if !std::mem::replace(&mut self.is_settled, true) {
            device.settle();
        }
    }

    fn age(&self, since: u64, now: u64) -> Age {
        Age::of(now.saturating_sub(if since == 0 { self.born } else { since }))
    }
}
