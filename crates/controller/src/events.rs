//! What the controller's events have under `weir`. Users' programs read these fields, so they are only ever added to.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Fabric, Jack, Order, Report};

pub trait Details: Serialize + ToSchema {
    /// Its `event_type`.
    const TYPE: &str;

    fn to_json(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }
}

impl Order {
    pub(crate) fn report<T: Details>(details: &T) -> Self {
        Self::Report(T::TYPE, details.to_json())
    }
}

impl Report {
    pub fn event<T: Details>(details: &T) -> Self {
        Self::Event(T::TYPE, details.to_json())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Place {
    /// Its name, or else its datapath id.
    pub switch: String,
    pub port: u32,
    pub interface: Option<String>,
}

impl Place {
    pub(crate) fn of(fabric: &Fabric, jack: Jack) -> Self {
        let switch =
            fabric.switches.get(&jack.switch).map_or_else(|| format!("{:x}", jack.switch), |it| it.name.to_string());
        Self { switch, port: jack.port, interface: fabric.port(jack).map(|port| port.name.to_string()) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct SwitchChange<'a> {
    pub switch: Option<&'a str>,
    pub dpid: String,
    pub state: &'a str,
    pub cause: Option<&'a str>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct TopologyChange {
    pub change: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends: Option<[Place; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum ClusterAlarm<'a> {
    #[schema(title = "raised")]
    Raised {
        detector: &'a str,
        cluster: u32,
        profile: Option<String>,
        #[schema(value_type = Option<String>)]
        address: Option<IpAddr>,
        port: Option<u16>,
        value: f64,
    },
    #[schema(title = "left_out")]
    LeftOut { left_out: u64 },
}

#[derive(Serialize, ToSchema)]
pub struct Detention<'a> {
    #[schema(value_type = String)]
    pub address: IpAddr,
    pub mac: String,
    pub switch: Option<&'a str>,
    pub detected_by: Option<&'a str>,
    pub detector: &'a str,
    pub signature: &'a str,
    pub seconds: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Refusal<'a> {
    pub at: Place,
    pub src_mac: String,
    #[schema(value_type = String)]
    pub src_ip: IpAddr,
    pub src_port: u16,
    #[schema(value_type = String)]
    pub dest_ip: IpAddr,
    pub dest_port: u16,
    pub protocol: u8,
    pub vlan: u16,
    pub verdict: &'static str,
    pub reason: Option<&'static str>,
    pub rule: Option<&'a str>,
    pub cut: bool,
}

#[derive(Serialize, ToSchema)]
pub struct QueueLack<'a> {
    pub at: Place,
    pub name: &'a str,
    pub queue: u32,
}

/// A flow by which the guard drops a flood.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FloodBlock {
    /// `hosts` or `connections`.
    pub flood: String,
    /// The one that has the flow.
    pub switch: Option<String>,
    pub from: Place,
    pub r#match: FloodMatch,
    /// Until it ends.
    pub seconds: u64,
}

/// What the flood's packets have in common.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct FloodMatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eth_type: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub src_ip: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub dest_ip: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icmp_type: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dest_port: Option<u16>,
}

impl Details for SwitchChange<'_> {
    const TYPE: &'static str = "switch";
}

impl Details for TopologyChange {
    const TYPE: &str = "topology";
}

impl Details for ClusterAlarm<'_> {
    const TYPE: &'static str = "cluster";
}

impl Details for Detention<'_> {
    const TYPE: &'static str = "fabric_quarantine";
}

impl Details for Refusal<'_> {
    const TYPE: &'static str = "refusal";
}

impl Details for QueueLack<'_> {
    const TYPE: &'static str = "missing_queue";
}

impl Details for FloodBlock {
    const TYPE: &str = "guard";
}
