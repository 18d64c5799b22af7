//! `wan`, and a rule's key of that name.

mod checks;
mod handoff;
mod links;
mod nets;
mod proxy;
mod tunnel;

use foldhash::HashSet;
use indexmap::IndexSet;
use ipnet::IpNet;
use weir_openflow::{Fault, Parsed, quoted};

use super::node::{Entry, Fields};
use super::{Node, Reader};
use crate::{Handoff, Link, MAX_LINKS, MAX_WAN_ADDRESSES, Port, WAN, Wan};
use checks::Defaults;

const KEYS: &[&str] = &["address", "vlan", "advertise", "handoff", "bfd", "probe", "damping", "links", "proxy"];
/// The only length from which hosts make their own IPv6 addresses.
const ADVERTISED_LENGTH: u8 = 64;

/// What rules can name, whether or not it was refused.
#[derive(Default)]
pub struct Draft<'a> {
    /// The key of an entry of `ports` that is called `wan`, which only a file without the section may have.
    pub namesake: Option<&'a Node<'a>>,
    links: IndexSet<&'a str>,
    has_proxy: bool,
    handoffs: HashSet<Handoff>,
}

impl<'a> Reader<'a> {
    /// Makes the port, which the sections that come before the rest of this one may name.
    pub(super) fn declare_wan(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        if let Some(taken) = self.wan.namesake {
            self.report(taken.fault("`wan` is the links of the section `wan`").help("give this port another name"));
        }
        let port = self.add_port(WAN, section, Port { link: Link::Wan, ..Port::default() })?;
        self.policy.wan = Some(Wan { place: section.place, port, ..Wan::default() });
        Ok(())
    }

    /// It comes after all else that takes interfaces.
    pub(super) fn wan_section(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let Some(mut wan) = self.policy.wan.clone() else { return Ok(()) };
        let fields = section.any_fields("`wan`")?;
        if let Some(stray) = fields.strays(KEYS).next() {
            self.report(stray);
        }
        let entries = self.attempt(|_| some_entries(fields, "links", MAX_LINKS)).unwrap_or_default();
        self.wan.links = entries.iter().map(Entry::name).collect();
        self.wan.has_proxy = fields.get("proxy").is_some();

        self.attempt(|_| gateway(fields, &mut wan));
        let defaults = self.attempt(|_| Defaults::read(fields, &wan)).unwrap_or_default();
        for entry in entries {
            let link = self.attempt(|reader| reader.uplink(entry, &wan, &defaults));
            wan.links.extend(link);
        }
        let is_whole = !entries.is_empty() && wan.links.len() == entries.len() && !wan.addresses.is_empty();
        wan.proxy = fields.get("proxy").and_then(|node| self.attempt(|_| proxy::read(node, &wan, is_whole)));
        wan.handoff = fields.get("handoff").and_then(|node| self.attempt(|it| it.handoff(node))).unwrap_or_default();
        self.wan.handoffs.insert(wan.handoff.clone());

        self.policy.ports[usize::from(wan.port.0) - 1].vlan = wan.vlan;
        self.policy.wan = Some(wan);
        Ok(())
    }
}

/// What it is to its hosts.
fn gateway<'a>(fields: Fields<'a>, wan: &mut Wan) -> Parsed<'a, ()> {
    let help = "write the gateway's own on the hosts' network, such as 10.1.1.1/24";
    let nodes = at_most(MAX_WAN_ADDRESSES, "addresses", fields.require("address").map_err(|it| it.help(help))?)?;
    for node in nodes {
        let own = nets::own_address(node.text()?)?;
        if let Some(other) = wan.addresses.iter().find(|other| nets::overlap(**other, own)) {
            return Err(node.fault(format!("the subnets of {own} and {other} overlap")));
        }
        wan.addresses.push(own);
    }
    wan.vlan = fields.read("vlan", Node::vlan)?;

    let mut ipv6 = wan.addresses.iter().zip(nodes).filter(|(own, _)| matches!(own, IpNet::V6(_))).peekable();
    let has_ipv6 = ipv6.peek().is_some();
    let advertises = fields.read("advertise", |node| match node.switch()? {
        true if !has_ipv6 => Err(node.fault("there is nothing to advertise: the gateway has no IPv6 `address`")),
        is_on => Ok(is_on),
    })?;
    wan.advertises = advertises.unwrap_or(has_ipv6);
    match ipv6.find(|(own, _)| wan.advertises && own.prefix_len() != ADVERTISED_LENGTH) {
        Some((own, node)) => Err(node
            .fault(format!("hosts make their addresses only from a /{ADVERTISED_LENGTH}, and {own} is none"))
            .help("with `advertise: false`, it may have any length")),
        None => Ok(()),
    }
}

/// The map behind `key`, with from 1 to `most` entries.
fn some_entries<'a>(fields: Fields<'a>, key: &str, most: usize) -> Parsed<'a, &'a [Entry<'a>]> {
    let node = fields.require(key)?;
    match node.entries_up_to(most, key)? {
        [] => Err(node.fault(format!("`{key}` is empty"))),
        entries => Ok(entries),
    }
}

/// One value, or a list of up to `most`.
fn at_most<'a>(most: usize, what: &str, node: &'a Node<'a>) -> Parsed<'a, &'a [Node<'a>]> {
    let items = node.items()?;
    items.get(most).map_or(Ok(items), |extra| Err(extra.fault(format!("there are more than {most} {what} here"))))
}

/// The name of a link or a peer. It goes into flows, metrics and the names of interfaces as it is.
fn plain_name<'a>(entry: &'a Entry<'a>) -> Parsed<'a, &'a str> {
    let name = entry.key.name()?;
    match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        true => Ok(name),
        false => Err(Fault::new(name, format!("{} has more than letters, digits, '-' and '_'", quoted(name)))),
    }
}
