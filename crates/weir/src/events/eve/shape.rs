//! The fields of an event, in the order in which they are written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};
use serde_json::Number;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use weir_facts::Transaction;

use super::drop::Dropped;
use crate::events::queue::Loss;
use crate::known::Known;

#[derive(Serialize, ToSchema)]
pub struct Line<'a> {
    pub timestamp: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub community_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcap_cnt: Option<u64>,
    pub event_type: &'static str,
    #[serde(flatten)]
    pub ends: Option<Ends>,
    #[serde(flatten)]
    pub body: Body<'a>,
}

#[derive(Serialize, ToSchema)]
pub struct Ends {
    #[schema(value_type = String)]
    pub src_ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_port: Option<u16>,
    #[schema(value_type = String)]
    pub dest_ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dest_port: Option<u16>,
    #[schema(value_type = String)]
    pub proto: Cow<'static, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icmp_type: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icmp_code: Option<u16>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Body<'a> {
    #[schema(title = "alert")]
    Alert {
        #[serde(skip_serializing_if = "Option::is_none")]
        app_proto: Option<&'static str>,
        alert: Signature<'a>,
        #[serde(flatten)]
        packet: Option<SavedPacket>,
        weir: Detection<'a>,
    },
    #[schema(title = "drop")]
    Drop {
        #[serde(skip_serializing_if = "Option::is_none")]
        app_proto: Option<&'static str>,
        weir: Box<Dropped<'a>>,
    },
    #[schema(title = "flow")]
    Flow { app_proto: &'static str, flow: Counters, weir: Tracking<'a> },
    #[schema(title = "record", value_type = Object)]
    Exchange(&'a Transaction),
    #[schema(title = "quarantine")]
    Quarantine {
        #[schema(value_type = String)]
        src_ip: IpAddr,
        weir: Conviction<'a>,
    },
    #[schema(title = "limit")]
    Limit {
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<String>)]
        src_ip: Option<IpAddr>,
        weir: Refusal,
    },
    #[schema(title = "health")]
    Health {
        #[schema(value_type = String)]
        dest_ip: IpAddr,
        dest_port: u16,
        weir: Finding<'a>,
    },
    #[schema(title = "lost")]
    Lost { weir: Loss },
    #[schema(title = "bulletin")]
    Bulletin {
        #[schema(value_type = Object)]
        weir: Option<&'a RawValue>,
    },
}

#[derive(Serialize, ToSchema)]
pub struct Signature<'a> {
    pub action: &'static str,
    pub gid: u32,
    pub signature_id: u32,
    pub rev: u32,
    pub signature: &'a str,
    pub category: &'a str,
    pub severity: u8,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<&'a str, Vec<&'a str>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub references: &'a [String],
    #[serde(flatten)]
    pub parties: Option<Parties>,
}

#[derive(Serialize, ToSchema)]
pub struct Parties {
    pub source: Party,
    pub target: Party,
}

#[derive(Serialize, ToSchema)]
pub struct Party {
    #[schema(value_type = String)]
    pub ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

#[derive(Serialize, ToSchema)]
pub struct SavedPacket {
    pub packet: String,
    pub packet_info: PacketInfo,
}

#[derive(Serialize, ToSchema)]
pub struct PacketInfo {
    pub linktype: u16,
}

#[derive(Serialize, ToSchema)]
pub struct Detection<'a> {
    pub detector: &'static str,
    pub cookie: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<u32>,
    pub in_port: u32,
    #[schema(value_type = Option<f64>)]
    pub value: Option<Number>,
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switch: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature_file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature_line: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Counters {
    pub start: Time,
    pub end: Time,
    pub pkts_toserver: u64,
    pub pkts_toclient: u64,
    pub bytes_toserver: u64,
    pub bytes_toclient: u64,
    pub age: u64,
    pub state: &'static str,
    pub reason: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct Tracking<'a> {
    pub in_port: u32,
    pub zone: u16,
    pub mark: u32,
    pub committed: bool,
    pub phase: &'static str,
    pub first_packet: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nat: Option<Ends>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<&'static str>,
    #[serde(flatten)]
    pub known: Known,
}

#[derive(Serialize, ToSchema)]
pub struct Conviction<'a> {
    pub until: Time,
    pub in_port: u32,
    pub detector: &'a str,
    pub signature: &'a str,
    pub file: &'a str,
    pub line: u32,
}

#[derive(Serialize, ToSchema)]
pub struct Refusal {
    pub reason: &'static str,
    pub limit: usize,
    pub in_port: u32,
}

#[derive(Serialize, ToSchema)]
pub struct Finding<'a> {
    pub health: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<&'a str>,
}

#[derive(ToSchema)]
#[schema(value_type = String)]
pub struct Time(pub SystemTime);

impl From<u64> for Time {
    fn from(nanos: u64) -> Self {
        Self(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = humantime::format_rfc3339_micros(self.0.max(SystemTime::UNIX_EPOCH)).to_string();
        // EVE spells the zone as an offset.
        text.pop();
        serializer.serialize_str(&(text + "+0000"))
    }
}
