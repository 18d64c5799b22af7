//! The fuzz target for what the kernel answers.

use super::isolation::Label;
use super::vxlan::TunnelDevice;
use super::{address, netlink, survey};

/// The bytes as a datagram, and as the body of one reply of each kind.
pub fn netlink(bytes: &[u8]) {
    let mut replies = Vec::new();
    drop(netlink::take_replies(bytes, &mut replies));
    assert!(replies.iter().map(Vec::len).sum::<usize>() <= bytes.len());
    address::parse(bytes);
    survey::parse(bytes);
    TunnelDevice::parse(bytes);
    Label::read(bytes);
    assert!(survey::vlan_ranges(bytes).len() <= bytes.len() / 8);
}
