//! What a frame shows of its sender, and whether the policy lets that be behind a port.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use weir_facts::End;
use weir_policy::{Axis, Policy, PortId, Ranges};
use weir_wire::build::Mac;
use weir_wire::discovery::Message;
use weir_wire::{Field, FlowKey, mac};

use crate::plain::OWN_PREFIX;

#[derive(Default)]
pub struct Guards {
    policy: Arc<Policy>,
    macs: Claims,
    nets: Claims,
}

#[derive(Default)]
struct Claims {
    each: BTreeMap<PortId, Ranges>,
    all: Ranges,
}

impl Claims {
    fn of(policy: &Policy, axis: Axis) -> Self {
        let each: BTreeMap<_, _> = policy.claims(axis).into_iter().collect();
        Self { all: each.values().flat_map(Ranges::iter).collect(), each }
    }

    fn allow(&self, entry: PortId, value: u128) -> bool {
        self.each.get(&entry).map_or_else(|| !self.all.contains(value), |own| own.contains(value))
    }
}

impl Guards {
    pub fn follow(&mut self, policy: &Arc<Policy>) {
        if !Arc::ptr_eq(&self.policy, policy) {
            let [macs, nets] = [Axis::Mac(End::Client), Axis::Address(End::Client)].map(|it| Claims::of(policy, it));
            *self = Self { policy: policy.clone(), macs, nets };
        }
    }

    /// The error is the reason.
    pub fn admit(&self, entry: PortId, mac: Mac, tag: Option<u16>) -> Result<(), &'static str> {
        let port = self.policy.port(entry).ok_or("spoofed")?;
        let is_station = mac::is_unicast(mac) && mac != [0; 6] && !mac.starts_with(&OWN_PREFIX);
        if !is_station || !self.policy.audit && !self.macs.allow(entry, mac::bits(mac).into()) {
            return Err("spoofed");
        }
        let is_carried = match (tag, &port.vlans) {
            (_, None) if port.vlan.is_none() => true,
            (None, _) => port.vlan.is_some(),
            (Some(tag), tags) => tags.as_ref().is_some_and(|tags| tags.contains(tag.into())),
        };
        if is_carried { Ok(()) } else { Err("wrong_vlan") }
    }

    pub fn allow_address(&self, entry: PortId, address: IpAddr) -> bool {
        let is_link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        let is_host = !address.is_unspecified() && !address.is_multicast() && !address.is_loopback();
        is_host && (is_link_local || self.policy.audit || self.nets.allow(entry, Axis::address(address)))
    }
}

/// A tag that has only a priority is none.
pub fn tag(key: &FlowKey) -> Option<u16> {
    Some(key.vlan()).filter(|&id| id != 0)
}

/// The address that the sender says is its own, or is trying out. Any other source may be one that it routes for.
pub fn own_address(key: &FlowKey) -> Option<IpAddr> {
    let message = Message::of(key).filter(|message| message.mac == key.mac(Field::EthSrc))?;
    if message.address.is_unspecified() { message.wanted.filter(IpAddr::is_ipv6) } else { Some(message.address) }
}

pub fn source_address(key: &FlowKey) -> Option<IpAddr> {
    let v4 = || IpAddr::from((key.get(Field::Ipv4Src) as u32).to_be_bytes());
    key.is_ip().then(|| if key.is_ipv6() { key.get(Field::Ipv6Src).to_be_bytes().into() } else { v4() })
}
