//! What `weir connections --json` prints. Fields that flow events have too keep their names.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::{Flow, SECOND};
use weir_wire::Tuple;
use weir_wire::numbers::ip;

use super::PortNumber;
use crate::known::Known;

#[derive(clap::Args, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// Only those with this address or prefix at either end, before or after NAT
    #[arg(long, value_name = "ADDRESS[/BITS]", value_parser = |text: &str| parse_network(text).map(Network))]
    #[param(value_type = Option<String>)]
    host: Option<Network>,
    /// Only those with this TCP, UDP or SCTP port at either end, before or after NAT
    #[arg(long)]
    port: Option<u16>,
    /// Only those of this protocol
    #[arg(long)]
    #[param(inline)]
    proto: Option<Protocol>,
    /// Only those in this zone
    #[arg(long)]
    zone: Option<u16>,
    /// The `next` of the page before
    #[arg(skip)]
    pub cursor: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Network(IpNet);

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Udp,
    Sctp,
    Icmp,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page {
    pub connections: Vec<Connection>,
    /// The `cursor` of the next page, or null after the last. A page before the last may be empty.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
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
    /// Its `ct_label` in hexadecimal, unless that is zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub in_port: PortNumber,
    /// The link of the gateway that it took when it was last judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    pub pkts_toserver: u64,
    pub pkts_toclient: u64,
    pub bytes_toserver: u64,
    pub bytes_toclient: u64,
    /// Seconds since the first packet.
    pub age: u64,
    /// Seconds until it ends, unless another packet comes.
    pub expires: u64,
    /// Both as in the last `verdict()` that its packets met, if they met one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<String>,
    /// None unless the rules or the events want facts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_proto: Option<String>,
    #[serde(flatten)]
    pub known: Known,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Endpoints {
    #[schema(value_type = String)]
    pub src_ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_port: Option<u16>,
    #[schema(value_type = String)]
    pub dest_ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dest_port: Option<u16>,
}

pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| "not an IP address or prefix")
}

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse_network(&text).map(Self)
    }
}

impl From<Network> for String {
    fn from(Network(network): Network) -> Self {
        network.to_string()
    }
}

impl Selection {
    pub fn selects(&self, flow: &Flow) -> bool {
        let ends = || flow.translated.iter().chain([&flow.tuple]).flat_map(|tuple| Endpoints::of(tuple).both());
        self.host.as_ref().is_none_or(|Network(network)| ends().any(|(address, _)| network.contains(&address)))
            && self.port.is_none_or(|wanted| ends().any(|(_, port)| port == Some(wanted)))
            && self.zone.is_none_or(|zone| zone == flow.zone)
            && self.proto.is_none_or(|protocol| match protocol {
                Protocol::Tcp => flow.tuple.protocol == ip::TCP,
                Protocol::Udp => flow.tuple.protocol == ip::UDP,
                Protocol::Sctp => flow.tuple.protocol == ip::SCTP,
                Protocol::Icmp => matches!(flow.tuple.protocol, ip::ICMP | ip::ICMPV6),
            })
    }
}

impl Connection {
    pub fn new(flow: &Flow, link: Option<String>, now: u64) -> Self {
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
            label: (flow.label != 0).then(|| format!("{:#x}", flow.label)),
            in_port: PortNumber(flow.in_port),
            link,
            pkts_toserver: flow.to_server.packets,
            pkts_toclient: flow.to_client.packets,
            bytes_toserver: flow.to_server.bytes,
            bytes_toclient: flow.to_client.bytes,
            age: now.saturating_sub(flow.start) / SECOND,
            expires: flow.expires.saturating_sub(now) / SECOND,
            rule: flow.judgement.as_ref().and_then(|judgement| judgement.rule.as_deref()).map(Into::into),
            verdict: flow.judgement.as_ref().map(|judgement| judgement.verdict.name().into()),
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
