//! Where a policy is enforced.

use crate::PortId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Site {
    /// A switch with these ports. Any other passes nothing.
    Switch(Vec<Attachment>),
    /// A capture has no ports. Its clients are taken to be behind this one, and its servers' is unknown.
    Capture(PortId),
}

/// A port of a switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// Below 0xf000, or `LOCAL`.
    pub number: u32,
    pub port: PortId,
    /// Frames pass only between ports of one segment. Each Linux bridge has its own, and all other ports are in 0.
    pub segment: u8,
    /// A VLAN for this interface alone, in place of its entry's `vlan` and `vlans`.
    pub vlans: Option<(Option<u16>, crate::Ranges)>,
}
