//! The entries of `links` in `wan`.

use std::net::IpAddr;

use ipnet::IpNet;
use weir_openflow::{Fault, Parsed, quoted};

use super::checks::Defaults;
use super::nets::{ANY, VERSIONS, ensure_beyond, foreign, is_link_local, overlap, prefixes, version};
use super::{plain_name, tunnel};
use crate::parse::addresses::on_subnet;
use crate::parse::node::{Entry, Fields, is_any, number};
use crate::parse::{Node, Reader};
use crate::{Carrier, Link, LinkEnds, Uplink, Wan};

const KEYS: &[&str] = &[
    "description",
    "interface",
    "tunnel",
    "address",
    "gateway",
    "nat",
    "to",
    "from",
    "subnet",
    "weight",
    "mtu",
    "bfd",
    "probe",
    "damping",
];
/// In Linux.
const MAX_INTERFACE_NAME: usize = 15;
/// What every link must carry, for IPv4 and IPv6.
const LEAST_MTU: [u32; 2] = [576, 1280];

type Ends = [Option<LinkEnds>; 2];

impl<'a> Reader<'a> {
    /// `wan` has the links before it.
    pub(super) fn uplink(&self, entry: &'a Entry<'a>, wan: &Wan, defaults: &Defaults<'a>) -> Parsed<'a, Uplink> {
        let (name, fields) = (plain_name(entry)?, entry.value.fields("a link", KEYS)?);
        fields.check_description()?;
        let (carrier, named_by) = match (fields.get("interface"), fields.entry("tunnel")) {
            (Some(_), Some(both)) => return Err(both.key.fault("a link has an `interface` or a `tunnel`, not both")),
            (None, None) => return Err(entry.key.fault("a link needs `interface` or `tunnel`")),
            (Some(node), None) => (Carrier::Interface(interface(node)?.to_owned()), node),
            (None, Some(tunnel)) => (Carrier::Tunnel(tunnel::read(&tunnel.value, wan)?), &entry.key),
        };
        let ends = match (&carrier, fields.get("address").or(fields.get("gateway"))) {
            (Carrier::Tunnel(tunnel), None) => [Some(tunnel::default_ends(tunnel)), None],
            _ => ends(fields, wan)?,
        };
        let mut link = Uplink {
            name: name.into(),
            place: entry.key.place,
            carrier,
            ends,
            dhcp: ends[0] == Some(LinkEnds::UNKNOWN),
            nat: fields.read("nat", |node| nat(node, fields, &ends))?.unwrap_or_default(),
            to: Vec::new(),
            from: Vec::new(),
            subnets: Vec::new(),
            weight: fields.read("weight", |node| number(node.text()?, "a weight", 1..=65535))?.unwrap_or(1) as u16,
            mtu: None,
            check: defaults.check(name, fields, &ends, wan)?,
            damping: defaults.damping(fields)?,
        };
        self.ensure_free(&link.interface(), named_by, wan)?;
        routes(fields, &mut link, wan)?;
        let has_ipv6 = |nets: &[IpNet]| nets.iter().any(|net| net.addr().is_ipv6());
        let least = LEAST_MTU[usize::from(has_ipv6(&link.to) && has_ipv6(&wan.addresses))];
        link.mtu = fields.read("mtu", |node| Ok(number(node.text()?, "an MTU", least..=65535)? as u16))?;
        Ok(link)
    }

    fn ensure_free(&self, interface: &str, node: &'a Node<'a>, wan: &Wan) -> Parsed<'a, ()> {
        if interface.len() > MAX_INTERFACE_NAME {
            return Err(node.fault(format!(
                "the interface would be called {}, and Linux takes at most {MAX_INTERFACE_NAME} bytes",
                quoted(interface)
            )));
        }
        let is_it = |own: &str| own.split_once(':').map_or(own, |(_, name)| name) == interface;
        let port = self.policy.ports.iter().find(|port| match &port.link {
            Link::Interface(own) | Link::Bridge(own) => is_it(own),
            Link::Host(host) => host.interfaces.iter().any(|(own, _)| is_it(own)),
            Link::None | Link::Wan => false,
        });
        let link = wan.links.iter().find(|link| link.interface() == interface);
        let owner = (port.map(|port| ("port", &*port.name)))
            .or(link.map(|link| ("link", &*link.name)))
            .or(self.draft.function_on(interface).map(|name| ("function", name)));
        match owner {
            Some((kind, owner)) => Err(node
                .fault(format!("{} is already an interface of the {kind} {}", quoted(interface), quoted(owner)))
                .help("a link's interface is its own")),
            None => Ok(()),
        }
    }
}

fn interface<'a>(node: &'a Node<'a>) -> Parsed<'a, &'a str> {
    let name = node.interface()?;
    match name.split_once(':') {
        Some(("vxlan", _)) => Err(node.fault("a link cannot be a `vxlan:` port").help("give it a `tunnel`")),
        Some(_) => Err(node.expected("the plain name of an interface").help("a link cannot be `xdp:` or `tap:`")),
        None if name.contains(['*', '?']) => Err(node.fault("a link's interface has a name, not a pattern")),
        None if name.contains('/') => Err(node.expected("the plain name of an interface")),
        None => Ok(name),
    }
}

fn ends<'a>(fields: Fields<'a>, wan: &Wan) -> Parsed<'a, Ends> {
    let own = fields.require("address").map_err(|fault| fault.help("write weir's own address on the link"))?;
    let own = one_of_each(own, |text| match text.split_once('/') {
        _ if is_dhcp(text) && fields.get("tunnel").is_some() => Err(Fault::new(text, "a tunnel has no `dhcp`")),
        _ if is_dhcp(text) => Ok(LinkEnds::UNKNOWN.address),
        Some((address, _)) => foreign(address, wan),
        None => foreign(text, wan),
    })?;
    let is_leased = own[0].is_some_and(|(_, text)| is_dhcp(text));
    if is_leased && own[1].is_none() && fields.get("gateway").is_none() {
        return Ok([Some(LinkEnds::UNKNOWN), None]);
    }
    let next = fields.require("gateway").map_err(|fault| fault.help("write the address of the link's next hop"))?;
    let next = one_of_each(next, |text| foreign(text, wan))?;
    let pair = |at: usize| match (own[at], next[at]) {
        (None, None) => Ok(None),
        (_, None) if at == 0 && is_leased => Ok(Some(LinkEnds::UNKNOWN)),
        (_, Some((_, text))) if at == 0 && is_leased => {
            Err(Fault::new(text, "with `dhcp`, the lease names the IPv4 gateway").help("leave this out"))
        }
        (Some((_, text)), _) if at == 1 && fields.get("tunnel").is_some() => {
            Err(Fault::new(text, "a tunnel has only IPv4 addresses inside").help("it carries IPv6 by them too"))
        }
        (Some((_, text)), None) => Err(Fault::new(text, format!("the link has no {} `gateway`", VERSIONS[at]))),
        (None, Some((_, text))) => Err(Fault::new(text, format!("the link has no {} `address`", VERSIONS[at]))),
        (Some((address, written)), Some((gateway, text))) => {
            let subnet = written.contains('/').then(|| on_subnet(written)).transpose()?;
            match subnet.filter(|subnet| !subnet.contains(&gateway) && !is_link_local(gateway)) {
                _ if address == gateway => Err(Fault::new(text, "the link's `gateway` is its own `address`")),
                Some(subnet) => {
                    Err(Fault::new(text, format!("the gateway {gateway} is not within {}", subnet.trunc()))
                        .help("if it is on the link all the same, leave the length out of `address`"))
                }
                None => Ok(Some(LinkEnds { address, gateway })),
            }
        }
    };
    Ok([pair(0)?, pair(1)?])
}

fn is_dhcp(text: &str) -> bool {
    text.eq_ignore_ascii_case("dhcp")
}

/// Up to one address of each version, with its text.
fn one_of_each<'a>(
    node: &'a Node<'a>,
    read: impl Fn(&'a str) -> Parsed<'a, IpAddr>,
) -> Parsed<'a, [Option<(IpAddr, &'a str)>; 2]> {
    let mut both = [None; 2];
    for item in node.items()? {
        let address = read(item.text()?)?;
        if both[version(address)].replace((address, item.text()?)).is_some() {
            return Err(item.fault(format!("a link has only one {} address here", VERSIONS[version(address)])));
        }
    }
    Ok(both)
}

fn nat<'a>(node: &'a Node<'a>, fields: Fields<'a>, ends: &Ends) -> Parsed<'a, [bool; 2]> {
    let named = VERSIONS.map(|version| node.text().is_ok_and(|text| text.eq_ignore_ascii_case(version)));
    let nat = match node.switch() {
        Ok(is_on) => ends.map(|ends| is_on && ends.is_some()),
        Err(_) if named.contains(&true) => named,
        Err(_) => return Err(node.expected("true, false, ipv4 or ipv6")),
    };
    for at in (0..2).filter(|&at| nat[at]) {
        let fault = match ends[at] {
            _ if fields.get("tunnel").is_some() => {
                node.fault("a tunnel has no `nat`").help("the other gateway can translate on a link of its own")
            }
            None => node.fault(format!("the link has no {} `address` to translate to", VERSIONS[at])),
            Some(LinkEnds { address: address @ IpAddr::V6(_), .. }) if is_link_local(address) => {
                node.fault(format!("no answer would come back to the link-local {address}")).help("write `nat: ipv4`")
            }
            Some(_) => continue,
        };
        return Err(fault);
    }
    Ok(nat)
}

/// `to`, `from` and `subnet`.
fn routes<'a>(fields: Fields<'a>, link: &mut Uplink, wan: &Wan) -> Parsed<'a, ()> {
    let all: Vec<_> = ANY.into_iter().filter(|net| link.next_hop(net.addr().is_ipv6()).is_some()).collect();
    let carried = |key: &str, any: &[IpNet]| {
        let nets = fields.read(key, |node| prefixes(node, any))?.unwrap_or_default();
        match nets.iter().find(|(net, _)| !all.contains(&ANY[version(net.addr())])) {
            Some(&(net, text)) => {
                Err(Fault::new(text, format!("the link carries no {}", VERSIONS[version(net.addr())]))
                    .help("give it an `address` and a `gateway` of that version"))
            }
            None => Ok(nets),
        }
    };
    for (net, text) in carried("to", &all)? {
        ensure_beyond(net, text, wan)?;
        link.to.push(net);
    }
    link.from = carried("from", &all)?.into_iter().filter(|(_, text)| !is_any(text)).map(|(net, _)| net).collect();
    for (net, text) in carried("subnet", &[])? {
        for other in wan.links.iter().chain([&*link]) {
            if let Some(taken) = other.subnets.iter().find(|&&taken| overlap(taken, net)) {
                let (name, other) = (quoted(&link.name), quoted(&other.name));
                return Err(Fault::new(text, format!("the subnet {net} of {name} overlaps {taken} of {other}")));
            }
        }
        link.subnets.push(net);
    }
    if link.to.is_empty() {
        link.to = all;
    }
    Ok(())
}
