//! `nat` and `balancers`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use weir_engine::balance::MAX_BACKENDS;
use weir_facts::End;
use weir_openflow::{Fault, Parsed, quoted};
use weir_wire::numbers::ip::has_ports;

use super::addresses::{addresses, is_unicast, looks_like_address, unicast};
use super::host::HOST;
use super::node::{Entry, Fields, is_any, number, portable};

use super::{Node, Reader, time};
use crate::{Axis, Balancer, Change, Condition, MAX_TRANSLATIONS, MAX_VIRTUAL_ADDRESSES, PortId, Ranges, Translation};

const NAT_KEYS: &[&str] = &["description", "from", "to", "service", "in", "out", "source", "destination", "virtual"];
const BALANCER_KEYS: &[&str] = &["description", "address", "service", "backends", "persistent", "check", "virtual"];
const BACKEND_KEYS: &[&str] = &["address", "weight"];
const CHECK_KEYS: &[&str] = &["http", "port", "interval", "timeout", "rise", "fall"];

impl<'a> Reader<'a> {
    pub(super) fn balancers(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        for entry in section.entries("balancers")? {
            let read = self.attempt(|reader| reader.balancer_entry(entry));
            let within = |one: &Translation| {
                let address = Condition::within(Axis::Address(End::Server), one.to.clone());
                Condition::All(vec![address, Condition::within(Axis::Service, one.service.clone())])
            };
            self.balancers.insert(entry.name(), Arc::new(read.as_ref().map_or(Condition::ALWAYS, within)));
            self.add_translation(read, &entry.key)?;
        }
        Ok(())
    }

    pub(super) fn nat(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        section.list("translations")?.iter().try_for_each(|node| {
            let read = self.attempt(|reader| reader.nat_entry(node));
            self.add_translation(read, node)
        })
    }

    /// What a name that is no group's means at one end of a connection, if it is a balancer's.
    pub(super) fn balancer(&mut self, name: &'a str, end: End) -> Parsed<'a, Option<Condition>> {
        match self.balancers.get(name) {
            Some(_) if end == End::Client => Err(Fault::new(name, format!("{} is a balancer", quoted(name)))
                .help("its name can stand only in a rule's `to`")),
            found => Ok(found.map(|condition| Condition::Named(name.into(), condition.clone()))),
        }
    }

    /// For suggestions.
    pub(super) fn balancer_names(&self) -> impl Iterator<Item = &str> {
        self.balancers.keys().copied()
    }

    fn add_translation(&mut self, read: Option<Translation>, node: &Node<'a>) -> Parsed<'a, ()> {
        if self.policy.translations.len() == MAX_TRANSLATIONS {
            return Err(node.fault(format!("`nat` and `balancers` have more than {MAX_TRANSLATIONS} entries")));
        }
        self.policy.translations.extend(read);
        Ok(())
    }

    fn balancer_entry(&mut self, entry: &'a Entry<'a>) -> Parsed<'a, Translation> {
        let (name, fields) = (entry.key.name()?, entry.value.fields("a balancer", BALANCER_KEYS)?);
        if is_any(name) || name == HOST || looks_like_address(name) || self.definitions.is_group(name) {
            return Err(entry.key.fault(format!("a balancer cannot be called {}: it has a meaning", quoted(name))));
        }
        fields.check_description()?;
        let check = fields.read("check", check)?;
        let front = unicast(fields.require("address")?.text()?)?;
        let service = self.ported_service(fields.require("service")?)?;
        let (to, mut backends) = (Ranges::one(Axis::address(front)), Vec::new());
        for node in fields.require("backends")?.items()? {
            match backend(node, &service)? {
                _ if backends.len() == MAX_BACKENDS => {
                    return Err(node.fault(format!("a balancer has at most {MAX_BACKENDS} backends")));
                }
                (one, _) if one.is_ipv6() != front.is_ipv6() => {
                    return Err(node.fault("a backend must have the IP version of the balancer's address"));
                }
                (one, _) if one.ip() == front => return Err(node.fault("a backend cannot have the balancer's address")),
                (one, _) if backends.iter().any(|&(other, _)| other == one) => {
                    return Err(node.fault(format!("{one} is a backend twice")).help("give it a `weight`"));
                }
                backend => backends.push(backend),
            }
        }
        if let Some(other) =
            self.policy.translations.iter().find(|other| other.to == to && other.service.meets(&service))
        {
            let fault = entry.key.fault("two balancers have this address and service");
            return Err(fault.help(format!("the other is in line {}", other.place.line)));
        }
        let balancer = Balancer { name: name.into(), backends, persistent: fields.is_on("persistent")?, check };
        Ok(Translation {
            place: entry.key.place,
            from: version(front.is_ipv6()),
            virtual_addresses: virtual_addresses(fields, &to, true)?,
            to,
            service,
            in_ports: Vec::new(),
            out_ports: Vec::new(),
            change: Change::Balance(balancer),
        })
    }

    fn nat_entry(&mut self, node: &'a Node<'a>) -> Parsed<'a, Translation> {
        let fields = node.fields("a translation", NAT_KEYS)?;
        fields.check_description()?;
        let (from, to) =
            (self.end_addresses(fields, "from", End::Client)?, self.end_addresses(fields, "to", End::Server)?);
        let change = match (fields.get("source"), fields.get("destination"), fields.entry("out")) {
            (Some(_), Some(both), _) => {
                return Err(both.fault("a translation has a `source` or a `destination`, not both"));
            }
            (None, None, _) => return Err(node.fault("a translation needs `source` or `destination`")),
            (None, Some(_), Some(out)) => {
                return Err(out.key.fault("`out` is only for `source`: a new destination decides where it leaves"));
            }
            (Some(source), None, _) => fields.require("from").and_then(|_| source_range(source.text()?))?,
            (None, Some(destination), None) => {
                endpoint(destination.text()?).map(|(ip, port)| Change::Destination(ip, port))?
            }
        };
        let version = version(change.is_ipv6());
        let within_version = |key: &str, values: Ranges| match (values.intersection(&version), fields.get(key)) {
            (part, Some(node)) if part.is_empty() && !values.is_empty() => {
                Err(node.fault("none of these addresses has the IP version of the new one"))
            }
            (part, _) => Ok(part),
        };
        let (from, to) = (within_version("from", from)?, within_version("to", to)?);
        let service = match (&change, fields.get("service")) {
            (Change::Destination(_, Some(_)), _) => self.ported_service(fields.require("service")?)?,
            (_, Some(service)) => self.service_values(service)?,
            (_, None) => Axis::Service.domain(),
        };
        let virtual_addresses = match &change {
            Change::Source(range) => {
                virtual_addresses(fields, &(Axis::address(*range.start())..=Axis::address(*range.end())).into(), true)?
            }
            // If only the port changes, a real host has the address.
            Change::Destination(new, _) => {
                let is_one = to.iter().flatten().take(2).count() == 1;
                virtual_addresses(fields, &to, is_one && !to.contains(Axis::address(*new)))?
            }
            Change::Balance(_) => Vec::new(),
        };
        let (in_ports, out_ports) = (self.port_list(fields, "in")?, self.port_list(fields, "out")?);
        Ok(Translation { place: node.place, from, to, service, in_ports, out_ports, change, virtual_addresses })
    }

    fn port_list(&mut self, fields: Fields<'a>, key: &str) -> Parsed<'a, Vec<PortId>> {
        fields.read(key, Node::items)?.unwrap_or_default().iter().map(|item| self.port(item)).collect()
    }

    fn end_addresses(&mut self, fields: Fields<'a>, key: &str, end: End) -> Parsed<'a, Ranges> {
        let Some(node) = fields.get(key) else { return Ok(Axis::Address(end).domain()) };
        let refusal = || node.fault("a translation goes by addresses alone").help("ports go behind `in` and `out`");
        self.address_values(node, end)?.ok_or_else(refusal)
    }

    /// None if the value asks about more than addresses.
    pub(super) fn address_values(&mut self, node: &'a Node<'a>, end: End) -> Parsed<'a, Option<Ranges>> {
        let condition = self.who(node, end)?;
        self.definitions.admit(&condition, node)?;
        Ok(condition.only_values(Axis::Address(end)))
    }

    pub(super) fn service_values(&mut self, node: &'a Node<'a>) -> Parsed<'a, Ranges> {
        let condition = self.services(node)?;
        self.definitions.admit(&condition, node)?;
        Ok(condition.only_values(Axis::Service).unwrap_or_default())
    }

    fn ported_service(&mut self, node: &'a Node<'a>) -> Parsed<'a, Ranges> {
        let service = self.service_values(node)?;
        let protocols = service.iter().flat_map(|range| range.start() >> 16..=range.end() >> 16);
        let all_have_ports = protocols.map(|protocol| protocol as u8).all(has_ports);
        match all_have_ports {
            true => Ok(service),
            false => Err(node.fault("only TCP, UDP and SCTP can be sent to another port")),
        }
    }
}

fn version(is_ipv6: bool) -> Ranges {
    if is_ipv6 { Axis::Address(End::Client).domain().without(&Axis::ipv4()) } else { Axis::ipv4() }
}

fn virtual_addresses<'a>(fields: Fields<'a>, all: &Ranges, by_default: bool) -> Parsed<'a, Vec<IpAddr>> {
    let is_virtual = fields.read("virtual", Node::switch)?.unwrap_or(by_default);
    let listed = all.iter().flatten().take(if is_virtual { MAX_VIRTUAL_ADDRESSES + 1 } else { 0 });
    match (listed.map(Axis::to_address).collect::<Vec<_>>(), fields.get("virtual").or(fields.get("source"))) {
        (listed, Some(node)) if listed.len() > MAX_VIRTUAL_ADDRESSES => {
            let fault = node.fault(format!("weir answers for at most {MAX_VIRTUAL_ADDRESSES} addresses of one entry"));
            Err(fault.help("write `virtual: false` if a router brings their packets"))
        }
        (listed, _) => Ok(listed),
    }
}

fn source_range(text: &str) -> Parsed<'_, Change> {
    let all = addresses(text)?;
    let (first, last) = (all.first().unwrap_or(0), all.iter().next_back().map_or(0, |range| *range.end()));
    let [first, last] = [first, last].map(Axis::to_address);
    match is_unicast(first) && is_unicast(last) && all.iter().len() == 1 {
        true => Ok(Change::Source(first..=last)),
        false => Err(Fault::expected(text, "addresses that a host could have")),
    }
}

/// An address, perhaps with a port: `10.0.0.1:80` or `[fd00::1]:80`.
fn endpoint(text: &str) -> Parsed<'_, (IpAddr, Option<u16>)> {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.split_once("]:"));
    match bracketed.or(text.split_once(':').filter(|(_, port)| !port.contains(':'))) {
        Some((address, port)) => Ok((unicast(address)?, Some(number(port, "a port", 1..=65535)? as u16))),
        None => Ok((unicast(text)?, None)),
    }
}

fn backend<'a>(node: &'a Node<'a>, service: &Ranges) -> Parsed<'a, (SocketAddr, u16)> {
    let (written, weight) = match node.is_map() {
        true => {
            let fields = node.fields("a backend", BACKEND_KEYS)?;
            let weight = fields.read("weight", |weight| number(weight.text()?, "a weight", 0..=65535))?;
            (fields.require("address")?, weight.unwrap_or(1))
        }
        false => (node, 1),
    };
    let (ip, port) = endpoint(written.text()?)?;
    let mut ports = service.iter().flatten().map(|value| value as u16);
    let only_port = ports.next().filter(|&first| first != 0 && ports.all(|other| other == first));
    let port =
        port.or(only_port).ok_or_else(|| written.fault("a backend needs a port, unless the service has just one"))?;
    Ok((SocketAddr::new(ip, port), weight as u16))
}

/// Its values are judged as those of a flow file are.
fn check<'a>(node: &'a Node<'a>) -> Parsed<'a, String> {
    if !node.is_map() {
        return node.choice("check", &[("tcp", "tcp"), ("http", "http")]).map(str::to_owned);
    }
    let fields = node.fields("a check", CHECK_KEYS)?;
    let mut arguments = Vec::from_iter(fields.get("http").is_none().then(|| "tcp".to_owned()));
    for entry in fields.entries {
        let (key, text) = (entry.name(), entry.value.text()?);
        arguments.push(match key {
            "http" => format!("http={}", portable(text, "a path here")?),
            "port" => format!("port={}", number(text, "a port", 1..=65535)?),
            "rise" | "fall" => format!("{key}={}", number(text, "a number of checks", 1..=255)?),
            _ => format!("{key}={}", time::duration(text)?.as_secs_f64()),
        });
    }
    Ok(arguments.join(","))
}
