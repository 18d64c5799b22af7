//! The entries of `ports`.

use std::sync::Arc;

use weir_engine::queues::Plan;

use super::Place;
use crate::Ranges;

/// A position in [`Policy::ports`](super::Policy::ports), from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PortId(pub u16);

impl PortId {
    /// As in a capture. A test for ports that does not hold this value is in doubt about it. A group with other keys
    /// than `port` has it among its ports, and so goes by those keys.
    pub const UNKNOWN: Self = Self(0);
    /// A port of the switch that the policy does not name.
    pub const OTHER: Self = Self(4095);

    /// As values of [`Axis::Port`](super::Axis::Port).
    pub(crate) fn set(ids: impl IntoIterator<Item = Self>) -> Ranges {
        ids.into_iter().map(|id| id.0.into()..=id.0.into()).collect()
    }
}

/// One interface, or several that are treated alike.
#[derive(Clone, Debug, Default)]
pub struct Port {
    pub name: Arc<str>,
    pub place: Place,
    pub link: Link,
    /// In a fabric, the datapath ids of the switches that have it.
    pub switches: Vec<u64>,
    /// The VLAN of its untagged frames.
    pub vlan: Option<u16>,
    /// The tags that it carries. With neither this nor `vlan`, it carries every frame as it is.
    pub vlans: Option<Ranges>,
    /// The only source addresses behind it, which no port without a `net` may use. See [`Axis::address`](super::Axis).
    pub net: Option<Ranges>,
    /// The same for MAC addresses.
    pub mac: Option<Ranges>,
    /// If any port has this, DHCP servers may be behind no other.
    pub dhcp_server: bool,
    /// If any port has this, router advertisements may come from no other.
    pub router: bool,
    /// Its `rate` and `queues`, which each of its interfaces has for itself.
    pub queues: Option<Plan>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Link {
    /// It is for replay alone.
    #[default]
    None,
    /// As `--port` takes it, or a name with `*` and `?`.
    Interface(String),
    /// Every member of this Linux bridge that no other entry names.
    Bridge(String),
    Host(Host),
    /// The links of [`Policy::wan`](super::Policy::wan).
    Wan,
}

/// The machine itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    /// The bridges and ports that it uses even while they have no address.
    pub interfaces: Vec<(String, Place)>,
    /// The [services](super::Axis::service) by which it is managed. Empty for `management: none`, and none if the file
    /// does not say.
    pub managed: Option<Ranges>,
}
