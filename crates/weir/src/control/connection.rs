//! What `weir connections --json` prints. Fields that flow events have too keep their names.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use weir_datapath::Cursor;
use weir_engine::{Flow, SECOND};
use weir_wire::Tuple;

use super::PortNumber;
use crate::known::Known;

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub connections: Vec<Connection>,
    pub next: Option<Cursor>,
}

#[derive(Serialize, Deserialize)]
pub struct Connection {
    pub flow_id: u64,
    pub proto: String,
    #[serde(flatten)]
    pub original: Endpoints,
    /// What the initiator's packets become.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nat: Option<Endpoints>,
    pub state: String,
    pub committed: bool,
    /// The kernel holds it.
    pub offloaded: bool,
    pub zone: u16,
    pub mark: u32,
    pub in_port: PortNumber,
    pub pkts_toserver: u64,
    pub pkts_toclient: u64,
    pub bytes_toserver: u64,
    pub bytes_toclient: u64,
    /// Seconds since the first packet.
    pub age: u64,
    /// Seconds until it ends, unless another packet comes.
    pub expires: u64,
    /// None unless the rules or the events want facts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_proto: Option<String>,
    #[serde(flatten)]
    pub known: Known,
}

#[derive(Serialize, Deserialize)]
pub struct Endpoints {
    pub src_ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_port: Option<u16>,
    pub dest_ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dest_port: Option<u16>,
}

impl Connection {
    pub fn new(flow: &Flow, now: u64) -> Self {
        Self {
            flow_id: flow.id,
            proto: crate::events::protocol_name(flow.tuple.protocol).to_string(),
            original: Endpoints::of(&flow.tuple),
            nat: flow.translated.as_ref().map(Endpoints::of),
            state: flow.phase.name().into(),
            committed: flow.committed,
            offloaded: flow.offloaded,
            zone: flow.zone,
            mark: flow.mark,
            in_port: PortNumber(flow.in_port),
            pkts_toserver: flow.to_server.packets,
            pkts_toclient: flow.to_client.packets,
            bytes_toserver: flow.to_server.bytes,
            bytes_toclient: flow.to_client.bytes,
            age: now.saturating_sub(flow.start) / SECOND,
            expires: flow.expires.saturating_sub(now) / SECOND,
            app_proto: flow.facts.as_ref().map(|facts| facts.app_name().into()),
            known: Known::of(flow.facts.as_deref()),
        }
    }
}

impl Endpoints {
    pub fn both(&self) -> [(IpAddr, Option<u16>); 2] {
        [(self.src_ip, self.src_port), (self.dest_ip, self.dest_port)]
    }

    fn of(tuple: &Tuple) -> Self {
        let (src_port, dest_port) = tuple.has_ports().then_some((tuple.src_port, tuple.dst_port)).unzip();
        Self { src_ip: tuple.src_ip(), src_port, dest_ip: tuple.dst_ip(), dest_port }
    }
}
