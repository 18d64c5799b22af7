//! A link's `tunnel`. Both gateways must come to the same defaults, whatever their versions, so those never change.

use std::net::{IpAddr, Ipv4Addr};

use weir_openflow::{Parsed, quoted};

use super::nets::foreign;
use crate::parse::Node;
use crate::parse::node::number;
use crate::{Axis, Carrier, LinkEnds, Tunnel, Uplink, Wan};

const KEYS: &[&str] = &["local", "remote", "key", "port"];
const VXLAN_PORT: u32 = 4789;
const MAX_KEY: u32 = 0xff_ffff;
/// Of the end with the lower outer address, and of the other.
const INNER: [Ipv4Addr; 2] = [Ipv4Addr::new(169, 254, 77, 1), Ipv4Addr::new(169, 254, 77, 2)];

pub fn read<'a>(node: &'a Node<'a>, wan: &Wan) -> Parsed<'a, Tunnel> {
    let fields = node.fields("a tunnel", KEYS)?;
    let local = fields.require("local").map_err(|fault| fault.help("write an address of this machine"))?;
    let far = fields.require("remote").map_err(|fault| fault.help("write the other gateway's `local`"))?;
    let (local, remote) = (foreign(local.text()?, wan)?, foreign(far.text()?, wan)?);
    if local == remote {
        return Err(far.fault("`local` and `remote` are the same address"));
    }
    if local.is_ipv4() != remote.is_ipv4() {
        return Err(far.fault("`local` and `remote` have different versions of IP"));
    }
    let key = fields.read("key", |node| number(node.text()?, "a key", 1..=MAX_KEY))?;
    let key = key.unwrap_or_else(|| default_key(local, remote));
    let has_it = |link: &&Uplink| matches!(link.carrier, Carrier::Tunnel(other) if other.key == key);
    if let Some(other) = wan.links.iter().find(has_it) {
        let fault =
            fields.get("key").unwrap_or(node).fault(format!("{key} is already the key of {}", quoted(&other.name)));
        return Err(fault.help("give this tunnel a `key` of its own, the same at both ends"));
    }
    let port = fields.read("port", |node| number(node.text()?, "a port", 1..=65535))?.unwrap_or(VXLAN_PORT);
    Ok(Tunnel { local, remote, key, port: port as u16 })
}

fn default_key(one: IpAddr, other: IpAddr) -> u32 {
    let pair = [one.min(other), one.max(other)].map(|end| Axis::address(end).to_be_bytes());
    (crc32c::crc32c(pair.as_flattened()) & MAX_KEY).max(1)
}

pub fn default_ends(tunnel: &Tunnel) -> LinkEnds {
    let own = usize::from(tunnel.local > tunnel.remote);
    LinkEnds { address: INNER[own].into(), gateway: INNER[1 - own].into() }
}
