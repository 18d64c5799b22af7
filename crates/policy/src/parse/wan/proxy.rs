//! `proxy` in `wan`.

use std::net::IpAddr;

use weir_openflow::{Fault, Parsed, quoted};

use super::nets::{ANY, VERSIONS, ensure_beyond, foreign, overlap, prefixes, version};
use super::{at_most, plain_name, some_entries};
use crate::parse::Node;
use crate::parse::node::{Entry, number};
use crate::{MAX_PEERS, MAX_WAN_ADDRESSES, Peer, Proxy, Uplink, Wan};

const KEYS: &[&str] = &["port", "peers"];
const PEER_KEYS: &[&str] = &["description", "address", "net"];
const PORT: u32 = 4790;

/// `is_whole` is whether `wan` has all its addresses and links, so that a lack of one is a new mistake.
pub fn read<'a>(node: &'a Node<'a>, wan: &Wan, is_whole: bool) -> Parsed<'a, Proxy> {
    let fields = node.fields("`proxy`", KEYS)?;
    let port = fields.read("port", |node| number(node.text()?, "a port", 1..=65535))?.unwrap_or(PORT);
    let mut peers = Vec::new();
    for entry in some_entries(fields, "peers", MAX_PEERS)? {
        let peer = peer(entry, wan, &peers)?;
        if let Some(&first) = peer.addresses.first().filter(|_| is_whole) {
            ensure_reachable(entry, first, wan)?;
        }
        peers.push(peer);
    }
    Ok(Proxy { place: node.place, port: port as u16, peers })
}

fn peer<'a>(entry: &'a Entry<'a>, wan: &Wan, others: &[Peer]) -> Parsed<'a, Peer> {
    let (name, fields) = (plain_name(entry)?, entry.value.fields("a peer", PEER_KEYS)?);
    fields.check_description()?;
    let mut peer = Peer { name: name.into(), place: entry.key.place, addresses: Vec::new(), nets: Vec::new() };
    let addresses = fields.require("address").map_err(|fault| fault.help("write those of its own section `wan`"))?;
    for node in at_most(MAX_WAN_ADDRESSES, "addresses", addresses)? {
        let address = foreign(node.text()?, wan)?;
        if let Some(other) = others.iter().chain([&peer]).find(|other| other.addresses.contains(&address)) {
            return Err(node.fault(format!("{address} is already an address of {}", quoted(&other.name))));
        }
        peer.addresses.push(address);
    }
    let nets = fields.require("net").map_err(|fault| fault.help("write the prefixes of the hosts behind it"))?;
    for (net, text) in prefixes(nets, &ANY)? {
        ensure_beyond(net, text, wan)?;
        for other in others.iter().chain([&peer]) {
            if let Some(taken) = other.nets.iter().find(|&&taken| overlap(taken, net)) {
                let (name, other) = (quoted(name), quoted(&other.name));
                return Err(Fault::new(text, format!("{net} of {name} overlaps {taken} of {other}")));
            }
        }
        peer.nets.push(net);
    }
    Ok(peer)
}

/// Proxies know each other by their addresses, which NAT would hide.
fn ensure_reachable<'a>(entry: &'a Entry<'a>, address: IpAddr, wan: &Wan) -> Parsed<'a, ()> {
    let (name, version) = (quoted(entry.name()), version(address));
    if wan.addresses.iter().all(|own| own.addr().is_ipv6() != address.is_ipv6()) {
        let fault = entry.key.fault(format!("the gateway has no {} address to reach {name} from", VERSIONS[version]));
        return Err(fault.help("a peer's first address is the one that is connected to"));
    }
    let fit = |link: &Uplink| link.to.iter().filter(|net| net.contains(&address)).map(|net| net.prefix_len()).max();
    let longest = wan.links.iter().filter_map(fit).max();
    match wan.links.iter().any(|link| longest.is_some() && fit(link) == longest && !link.nat[version]) {
        true => Ok(()),
        false => Err(entry
            .key
            .fault(format!("no link without NAT leads to {name} at {address}"))
            .help("of the links whose `to` fits it best, one must be a tunnel or have no `nat`")),
    }
}
