//! The entries of `nat` and `balancers`. Rules see a connection as its client sent it, so these change no verdict.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Place, PortId};
use crate::Ranges;

/// Of `nat` and `balancers` together.
pub const MAX_TRANSLATIONS: usize = 4096;
/// In one entry.
pub const MAX_VIRTUAL_ADDRESSES: usize = 256;

#[derive(Clone, Debug)]
pub struct Translation {
    pub place: Place,
    /// The connections that it is for. Both sets of addresses are within the IP version of the change.
    pub from: Ranges,
    pub to: Ranges,
    pub service: Ranges,
    /// Where the first packet comes in, and where it leaves. Empty is anywhere.
    pub in_ports: Vec<PortId>,
    pub out_ports: Vec<PortId>,
    pub change: Change,
    /// The addresses that no host has, for which the switch answers.
    pub virtual_addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug)]
pub enum Change {
    Source(RangeInclusive<IpAddr>),
    Destination(IpAddr, Option<u16>),
    Balance(Balancer),
}

#[derive(Clone, Debug)]
pub struct Balancer {
    pub name: Arc<str>,
    /// Each with its weight.
    pub backends: Vec<(SocketAddr, u16)>,
    pub persistent: bool,
    /// The arguments of `check()` in a flow file, if the backends are checked.
    pub check: Option<String>,
}

impl Change {
    pub fn is_ipv6(&self) -> bool {
        match self {
            Self::Source(range) => range.start().is_ipv6(),
            Self::Destination(address, _) => address.is_ipv6(),
            Self::Balance(balancer) => balancer.backends.iter().any(|(backend, _)| backend.is_ipv6()),
        }
    }
}
