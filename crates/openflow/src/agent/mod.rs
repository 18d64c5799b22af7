//! The switch's side of OpenFlow 1.3: bytes and the time go in, and bytes come out.
#![allow(unused_variables)]

mod device;

use std::sync::Arc;

use weir_engine::{Alert, PacketIn, Pipeline, Tables};

use crate::Vocabulary;
pub use device::{Audience, Device, Port, PortStats, Queue};

/// The `origin.file` of the rules that came over OpenFlow.
pub const ORIGIN: &str = "(OpenFlow)";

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

pub struct Agent {}

impl Agent {
    /// The device has the pipeline already.
    pub fn new(settings: Settings, pipeline: Arc<Pipeline>, vocabulary: Vocabulary<'static>, now: u64) -> Self {
        todo!()
    }

    /// Its hello is in the output.
    pub fn connect(&mut self, kind: PeerKind, now: u64) -> PeerId {
        todo!()
    }

    pub fn disconnect(&mut self, peer: PeerId, device: &mut dyn Device) {
        todo!()
    }

    /// Acts on the whole messages at the front of `bytes`, and gives the length of those. It stops early when the peer
    /// [is behind](Agent::is_behind). Changes reach the device at the next [`Agent::flush`], or when a message needs that.
    pub fn receive(&mut self, peer: PeerId, bytes: &[u8], now: u64, device: &mut dyn Device) -> usize {
        todo!()
    }

    /// Installs the changes so far, and reports the flows that they removed.
    pub fn flush(&mut self, now: u64, device: &mut dyn Device) {
        todo!()
    }

    /// What is to be written to the peer.
    pub fn output(&self, peer: PeerId) -> &[u8] {
        todo!()
    }

    pub fn written(&mut self, peer: PeerId, bytes: usize) {
        todo!()
    }

    /// Whether it has so much to read that no more of its requests are taken.
    pub fn is_behind(&self, peer: PeerId) -> bool {
        todo!()
    }

    pub fn status(&self, peer: PeerId) -> PeerStatus {
        todo!()
    }

    /// When [`Agent::advance`] has something to do.
    pub fn next_deadline(&self) -> u64 {
        todo!()
    }

    /// Ends flows and bundles whose time is up, tidies the tables, probes silent peers and gives up on dead ones.
    pub fn advance(&mut self, now: u64, device: &mut dyn Device) {
        todo!()
    }

    /// The frame is one packet, as it would be on a wire.
    pub fn packet_in(&mut self, packet: &PacketIn) {
        todo!()
    }

    pub fn alert(&mut self, alert: &Alert) {
        todo!()
    }

    /// Reads the device's ports again, and reports what has changed. It is also called once at the start.
    pub fn refresh_ports(&mut self, now: u64, device: &mut dyn Device) {
        todo!()
    }

    /// For changes that no controller makes. They reach the device at the next [`Agent::flush`].
    pub fn tables(&mut self) -> &mut Tables {
        todo!()
    }

    /// Goes on from a pipeline that was built whole, and that the device has already. Flush before building it.
    pub fn replace(&mut self, pipeline: Arc<Pipeline>, vocabulary: Vocabulary<'static>, now: u64) {
        todo!()
    }
}
