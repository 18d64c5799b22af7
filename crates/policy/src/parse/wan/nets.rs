//! The addresses and prefixes of `wan`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use weir_openflow::{Fault, Parsed};

use super::at_most;
use crate::parse::Node;
use crate::parse::addresses::{address, on_subnet, prefix, unicast};
use crate::parse::node::is_any;

use crate::{MAX_WAN_PREFIXES, Wan};

/// By `is_ipv6`.
pub const VERSIONS: [&str; 2] = ["IPv4", "IPv6"];
pub const ANY: [IpNet; 2] =
    [IpNet::new_assert(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0), IpNet::new_assert(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0)];

/// A position in an array with a value for each version of IP.
pub fn version(address: IpAddr) -> usize {
    address.is_ipv6().into()
}

pub fn overlap(one: IpNet, other: IpNet) -> bool {
    one.contains(&other) || other.contains(&one)
}

pub fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// One of the gateway's, with the length of its subnet.
pub fn own_address(text: &str) -> Parsed<'_, IpNet> {
    let Some((first, _)) = text.split_once('/') else {
        let length = if address(text)?.is_ipv4() { 24 } else { 64 };
        let fault = Fault::new(text, "the gateway's address needs the length of its subnet");
        return Err(fault.help(format!("such as {text}/{length}")));
    };
    let (own, net) = (unicast(first)?, on_subnet(text)?);
    let spare_bits = net.max_prefix_len() - net.prefix_len();
    match own {
        _ if is_link_local(own) => Err(Fault::new(text, "nothing is routed from a link-local subnet")),
        _ if net.prefix_len() == 0 => Err(Fault::new(text, "this subnet leaves no address beyond the links")),
        _ if spare_bits == 0 => Err(Fault::new(text, "this subnet has no room for a host")),
        _ if spare_bits > 1 && (own == net.network() || own.is_ipv4() && own == net.broadcast()) => {
            let fault = Fault::new(text, format!("no host has the address {own} in {}", net.trunc()));
            Err(fault.help("write the gateway's own address, such as 10.1.1.1/24"))
        }
        _ => Ok(net),
    }
}

/// An address that is none of the hosts'.
pub fn foreign<'a>(text: &'a str, wan: &Wan) -> Parsed<'a, IpAddr> {
    let address = unicast(text)?;
    match wan.addresses.iter().find(|own| own.contains(&address)) {
        Some(own) => Err(Fault::new(text, format!("{address} is within the hosts' subnet {}", own.trunc()))),
        None => Ok(address),
    }
}

/// Prefixes and addresses, each with its text. `any` stands for those that are given here.
pub fn prefixes<'a>(node: &'a Node<'a>, any: &[IpNet]) -> Parsed<'a, Vec<(IpNet, &'a str)>> {
    let mut all: Vec<(IpNet, &str)> = Vec::new();
    for item in at_most(MAX_WAN_PREFIXES, "prefixes", node)? {
        let nets = match item.text()? {
            text if is_any(text) && node.is_list() && node.items()?.len() > 1 => {
                return Err(item.fault("`any` stands alone").help("in a list, write 0.0.0.0/0 and ::/0"));
            }
            text if is_any(text) && !any.is_empty() => any.to_vec(),
            text if text.contains(['/', '-']) || is_any(text) => vec![prefix(text)?],
            text => vec![address(text)?.into()],
        };
        for net in nets {
            if all.iter().any(|&(other, _)| other == net) {
                return Err(item.fault(format!("{net} is given twice")));
            }
            all.push((net, item.text()?));
        }
    }
    Ok(all)
}

/// A shorter prefix may hold the hosts' subnets, since the longest decides.
pub fn ensure_beyond<'a>(net: IpNet, text: &'a str, wan: &Wan) -> Parsed<'a, ()> {
    match wan.addresses.iter().find(|own| own.contains(&net)) {
        Some(own) => Err(Fault::new(text, format!("{net} overlaps the hosts' subnet {}", own.trunc()))),
        None => Ok(()),
    }
}
