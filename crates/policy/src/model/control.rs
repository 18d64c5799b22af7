//! `fabric.control`: the machines whose traffic must not depend on a controller.

use std::net::IpAddr;
use std::sync::Arc;

use weir_wire::build::Mac;

/// Every switch has a flow for each pair of them.
pub const MAX_CONTROL_MEMBERS: usize = 16;
/// Of one member, and of the leader.
pub const MAX_CONTROL_ADDRESSES: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Control {
    /// Every controller's machine holds these, and the switches steer them to the master's.
    pub addresses: Vec<IpAddr>,
    /// Without it, members have one shortest path, which only a master changes.
    pub failover: bool,
    pub members: Vec<ControlMember>,
}

/// A machine with a controller, a member of etcd, or both.
#[derive(Clone, Debug, Default)]
pub struct ControlMember {
    /// That of its controller, if it has one.
    pub name: Arc<str>,
    pub switch: u64,
    pub interface: String,
    pub mac: Mac,
    pub addresses: Vec<IpAddr>,
}
