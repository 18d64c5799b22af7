//! `expect`: connections, each with what must become of it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::HashSet;
use weir_facts::{App, End, Facts, Source, Subject};
use weir_openflow::{Fault, Parsed, quoted};
use weir_wire::numbers::ip::{self, has_ports};

use super::addresses::{address, looks_like_address, mac};
use super::groups::NAMES;
use super::host::HOST;
use super::node::{Fields, number};
use super::rules::ACTIONS;

use super::{Node, Reader, time};
use crate::{Axis, Expectation, Party, Port, PortId, Ranges, Traffic};

const KEYS: &[&str] = &[
    "description",
    "in_port",
    "out_port",
    "vlan",
    "from",
    "to",
    "service",
    "app",
    "server_name",
    "class",
    "at",
    "granted",
    "is",
    "rule",
];
const END_KEYS: &[&str] = &["address", "mac", "dhcp_hostname", "lldp_name", "dns"];
const MAX_EXPECTATIONS: usize = 10_000;

/// What is written of one end.
#[derive(Default)]
struct Sketch {
    address: Option<IpAddr>,
    mac: Option<u64>,
    port: Option<PortId>,
}

impl<'a> Reader<'a> {
    pub(super) fn expectations(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let nodes = section.list("expectations")?;
        if let Some(extra) = nodes.get(MAX_EXPECTATIONS) {
            return Err(extra.fault(format!("there are more than {MAX_EXPECTATIONS} expectations")));
        }
        let rules: HashSet<_> = self.policy.rules.iter().map(|rule| rule.name.clone()).collect();
        for node in nodes {
            let expectation = self.attempt(|reader| {
                let fields = node.fields("an expectation", KEYS)?;
                fields.check_description()?;
                let rule = fields.read("rule", |node| match node.text()? {
                    name if rules.contains(name) => Ok(name.to_owned()),
                    name => Err(Fault::unknown(name, "rule", reader.policy.rules.iter().map(|rule| &*rule.name))),
                })?;
                let traffic = reader.traffic(fields)?;
                let is = fields.require("is")?.choice("verdict", ACTIONS)?;
                let granted = fields.read("granted", |node| reader.granted(node))?;
                Ok(Expectation { place: node.place, traffic, is, rule, granted })
            });
            self.policy.expectations.extend(expectation);
        }
        Ok(())
    }

    fn traffic(&mut self, fields: Fields<'a>) -> Parsed<'a, Traffic> {
        let mut facts = Facts { app: Some(App::Unknown), ..Facts::default() };
        let client = self.sketch(fields, End::Client, &mut facts)?;
        let server = self.sketch(fields, End::Server, &mut facts)?;
        fields.read("app", |node| self.learn(Subject::App, node, &mut facts))?;
        fields.read("server_name", |node| self.learn(Subject::Host, node, &mut facts))?;
        for class in fields.read("class", Node::items)?.unwrap_or_default() {
            self.learn(Subject::Class, class, &mut facts)?;
        }

        let is_ipv4 = client.address.or(server.address).is_none_or(|address| address.is_ipv4());
        let (client, server) = (self.party(client, End::Client, is_ipv4), self.party(server, End::Server, is_ipv4));
        if client.address.is_ipv4() != server.address.is_ipv4() {
            return Err(fields.require("to")?.fault("`from` and `to` have different versions of IP"));
        }
        let (protocol, port) = self.one_service(fields.require("service")?, is_ipv4)?;
        let access_vlan = |party: Party| self.policy.port(party.port)?.vlan;
        let vlan = fields.read("vlan", |node| Ok(number(node.text()?, "a VLAN", 0..=4094)? as u16))?;
        let vlan = vlan.or(access_vlan(client)).or(access_vlan(server)).unwrap_or(0);
        let minute = fields.read("at", |node| time::moment(node.text()?))?.unwrap_or(time::NOON);
        Ok(Traffic { client, server, vlan, protocol, port, minute, facts })
    }

    fn sketch(&mut self, fields: Fields<'a>, end: End, facts: &mut Facts) -> Parsed<'a, Sketch> {
        let (key, port_key) = if end == End::Client { ("from", "in_port") } else { ("to", "out_port") };
        let mut sketch = Sketch { port: fields.read(port_key, |node| self.port(node))?, ..Sketch::default() };
        let Some(node) = fields.get(key) else { return Ok(sketch) };
        if node.is_map() {
            let fields = node.fields("an end of a connection", END_KEYS)?;
            sketch.address = fields.read("address", |node| address(node.text()?))?;
            sketch.mac = fields.read("mac", |node| mac(node.text()?))?;
            for (key, source) in NAMES {
                fields.read(key, |node| self.learn(Subject::Name(end, source), node, facts))?;
            }
            return Ok(sketch);
        }
        match node.text()? {
            HOST if sketch.port.is_some() => {
                return Err(node.fault(format!("`host` is a port, and so is `{port_key}`")));
            }
            HOST => sketch.port = Some(self.host_port(node)?),
            text if self.definitions.is_group(text) => {
                let fault =
                    node.fault(format!("an expectation is about one connection, and {} is a group", quoted(text)));
                return Err(fault.help("write the address of one of its members"));
            }
            text if end == End::Server && text.contains('.') && !looks_like_address(text) => {
                self.learn(Subject::Name(end, Source::Dns), node, facts)?;
            }
            text => sketch.address = Some(address(text)?),
        }
        Ok(sketch)
    }

    fn learn(&self, subject: Subject, node: &'a Node<'a>, facts: &mut Facts) -> Parsed<'a, ()> {
        let pattern = self.fact(subject, node.text()?)?.pattern;
        if !pattern.is_literal() {
            return Err(node.fault("a connection has a name here, not a pattern"));
        }
        facts.insert(subject, pattern.as_str());
        Ok(())
    }

    /// What is not written fits what is: the port that claims the address, and addresses that the port may use.
    fn party(&self, sketch: Sketch, end: End, is_ipv4: bool) -> Party {
        let number = if end == End::Client { 1 } else { 2 };
        let documented = match is_ipv4 {
            true => Ipv4Addr::new(203, 0, 113, number).into(),
            false => Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, number.into()).into(),
        };
        let port = (sketch.port)
            .or_else(|| self.owner(Axis::address(sketch.address?), |port| port.net.as_ref()))
            .or_else(|| self.owner(sketch.mac?.into(), |port| port.mac.as_ref()))
            .or_else(|| self.policy.port_beyond(sketch.address.or((end == End::Server).then_some(documented))?))
            .unwrap_or(PortId::UNKNOWN);
        let entry = self.policy.port(port);
        let own_address = || {
            let net = entry?.net.as_ref()?;
            let net = if is_ipv4 { net.intersection(&Axis::ipv4()) } else { net.without(&Axis::ipv4()) };
            // The first of a prefix is seldom a host's.
            net.iter().next().map(|range| Axis::to_address(range.start().saturating_add(1).min(*range.end())))
        };
        let local_address = || {
            let wan = self.policy.wan.as_ref().filter(|wan| wan.port != port)?;
            let own = wan.addresses.iter().find(|own| own.addr().is_ipv4() == is_ipv4)?;
            own.hosts().filter(|&host| host != own.addr() && host != own.network()).nth(usize::from(number) - 1)
        };
        let own_mac = || entry?.mac.as_ref()?.first().map(|first| first as u64);
        Party {
            address: sketch.address.or_else(own_address).or_else(local_address).unwrap_or(documented),
            mac: sketch.mac.or_else(own_mac).unwrap_or(0x0200_5e00_5300 | u64::from(number)),
            port,
        }
    }

    /// The port with the narrowest claim to an address, unless two are equal.
    fn owner(&self, address: u128, claim: fn(&Port) -> Option<&Ranges>) -> Option<PortId> {
        let width = |(id, port)| {
            let range =
                claim(port).filter(|own| own.contains(address))?.iter().find(|range| range.contains(&address))?;
            Some((range.end() - range.start(), id))
        };
        let mut claims: Vec<_> = self.policy.numbered_ports().filter_map(width).collect();
        claims.sort_unstable();
        match claims[..] {
            [(one, _), (other, _), ..] if one == other => None,
            _ => claims.first().map(|&(_, id)| id),
        }
    }

    /// The protocol and the port.
    fn one_service(&mut self, node: &'a Node<'a>, is_ipv4: bool) -> Parsed<'a, (u8, u16)> {
        // `icmp` is both versions, and the other one goes.
        let values = self.service_values(node)?.without(&Axis::protocol(ip::icmp(is_ipv4)).into());
        let first = values.first().unwrap_or(0);
        let (protocol, port) = ((first >> 16) as u8, first as u16);
        let last = if has_ports(protocol) { first } else { Axis::service(protocol, u16::MAX) };
        if values != (first..=last).into() {
            return Err(node.fault("an expectation is about one service").help("such as tcp/443 or icmp"));
        }
        Ok((protocol, port))
    }
}
