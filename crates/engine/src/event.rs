//! What the engine reports.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use weir_facts::{App, Facts, Transaction};
use weir_wire::Tuple;

use crate::{Decision, Entrance, Judgement, Origin, Phase, Sentence, Traffic};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Alert(Alert),
    /// A connection has ended.
    Flow(Flow, Ending),
    /// A DNS message, an HTTP request or a TLS handshake, if those are asked for.
    Exchange(Box<Exchange>),
    /// New connections are being refused. It is reported once a minute while that lasts.
    Limit(Limit),
    /// A backend has gone down or come up. Only whoever checks backends reports this.
    Health(Health),
    /// A connection was judged, or packets were dropped.
    Decision(Box<Decision>),
    /// A host has been put into quarantine.
    Quarantine(Box<Sentence>),
    /// Only a controller or a gateway reports this.
    Bulletin(Box<Bulletin>),
}

/// Something that has happened in a fabric, or to a gateway's link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bulletin {
    pub time: u64,
    pub event_type: &'static str,
    pub is_warning: bool,
    /// A JSON object.
    pub details: String,
}

/// What an alert is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub gid: u32,
    pub id: u32,
    /// Tells apart signatures that share an id, such as the patterns of a file, so that their alerts do not fold.
    pub variant: u32,
    pub revision: u32,
    pub name: String,
    pub category: String,
    pub severity: u8,
    /// Where it was written, if it is from a file of signatures. So is the rest.
    pub origin: Option<Origin>,
    pub metadata: Vec<(String, String)>,
    pub references: Vec<String>,
    /// Which end of the packet is attacked, if the signature says.
    pub target_is_source: Option<bool>,
}

/// An alert that stands for several describes the last of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub time: u64,
    /// The packet's number in its capture, or 0.
    pub packet_number: u64,
    pub in_port: u32,
    /// None for a frame that is not IP.
    pub tuple: Option<Tuple>,
    pub flow_id: Option<u64>,
    /// That of its connection, if it is decided.
    pub app: Option<App>,
    pub signature: Arc<Signature>,
    /// The name of the security action.
    pub detector: &'static str,
    pub cluster: Option<u32>,
    pub cookie: u64,
    pub origin: Origin,
    /// What the detector measured, in the unit of its threshold.
    pub value: f64,
    /// The packet was discarded or redirected.
    pub blocked: bool,
    /// How many alerts this one stands for.
    pub count: u64,
    /// The frame as the action saw it, if the action keeps those. Otherwise its start, while a controller wants alerts.
    pub packet: Option<Arc<[u8]>>,
    /// The action keeps packets, so this one belongs in the log.
    pub logs_packet: bool,
    /// On a controller, the switch that it is from.
    pub switch: Option<Arc<str>>,
}

/// A connection, as its initiator sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flow {
    /// Below 2^51, so that JSON readers keep it exact.
    pub id: u64,
    pub zone: u16,
    pub tuple: Tuple,
    /// What the initiator's packets become, if NAT changes them.
    pub translated: Option<Tuple>,
    /// Where the first packet came in.
    pub in_port: u32,
    pub start: u64,
    /// The time of the last packet.
    pub end: u64,
    pub expires: u64,
    pub to_server: Traffic,
    pub to_client: Traffic,
    pub phase: Phase,
    pub handshake: Handshake,
    /// False if the connection is only observed: `ct()` does not know it.
    pub committed: bool,
    pub mark: u32,
    /// Its `ct_label`.
    pub label: u128,
    /// The bytes of its first frame.
    pub first_packet: u16,
    /// A faster tier holds it.
    pub offloaded: bool,
    /// One has held it at some time.
    pub was_offloaded: bool,
    /// The client's and the server's, if the switch [meters](crate::Settings::meter) and that side has been seen.
    pub entrances: [Option<Entrance>; 2],
    /// None if nothing has asked for them.
    pub facts: Option<Box<Facts>>,
    /// None unless its packets have met a verdict.
    pub judgement: Option<Box<Judgement>>,
}

/// How much of TCP's handshake was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Handshake {
    /// The client's SYN was not, or the connection is not TCP.
    #[default]
    Missed,
    Unfinished,
    Complete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exchange {
    pub time: u64,
    /// The number in its capture of the packet that completed it, or 0.
    pub packet_number: u64,
    pub flow_id: u64,
    /// The initiator's.
    pub tuple: Tuple,
    pub transaction: Transaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Timeout,
    /// A new connection took its addresses and ports.
    Replaced,
    /// It made room in a full table.
    Evicted,
    /// By `ct_end`, or because its link has gone.
    Forced,
    Shutdown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub time: u64,
    pub in_port: u32,
    /// The source that has used up its quota, or None if the whole table is full.
    pub source: Option<IpAddr>,
    /// The number of connections that was reached.
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub time: u64,
    pub backend: SocketAddr,
    /// Why it is down, or None if it is up.
    pub failure: Option<String>,
}
