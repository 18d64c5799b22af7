//! Identities, as users are told of them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::SECOND;
use weir_facts::{Claim, Identities};

use super::PortNumber;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Roll {
    pub identities: Vec<Identity>,
    /// The claims that did not count, by reason.
    pub refused: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub source: String,
    pub port: PortNumber,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub asker: Option<IpAddr>,
    /// The seconds that are left.
    pub expires: u64,
}

impl Roll {
    pub fn new(identities: &Identities, now: u64) -> Self {
        Self {
            identities: identities.list(now).into_iter().map(|identity| Identity::new(identity, now)).collect(),
            refused: identities.refusals().into_iter().map(|(reason, count)| (reason.into(), count)).collect(),
        }
    }
}

impl Identity {
    fn new(weir_facts::Identity { port, expires, claim }: weir_facts::Identity, now: u64) -> Self {
        let (source, mac, address, name, asker) = match claim {
            Claim::Lease { mac, address, name, .. } => ("dhcp", Some(mac), Some(address), name, None),
            Claim::Lldp { mac, name } => ("lldp", Some(mac), None, Some(name), None),
            Claim::Binding { mac, address } => {
                (if address.is_ipv6() { "nd" } else { "arp" }, Some(mac), Some(address), None, None)
            }
            Claim::Answer { asker, address, name, .. } => ("dns", None, Some(address), Some(name), Some(asker)),
        };
        let mac = mac.map(weir_policy::mac_name);
        let expires = expires.saturating_sub(now).div_ceil(SECOND);
        Self { source: source.into(), port: PortNumber(port), mac, address, name, asker, expires }
    }
}
