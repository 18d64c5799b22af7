//! `services`, and the values of `service`.

use weir_openflow::{Fault, Parsed, quoted};
use weir_wire::numbers::ip::{ICMP, ICMPV6, SCTP, TCP, UDP};

use super::definitions::{Sense, any_of};
use super::node::{is_any, numbers};
use super::{Node, Reader};
use crate::{Axis, Condition, Ranges};

pub const WITH_PORTS: [(&str, u8); 3] = [("tcp", TCP), ("udp", UDP), ("sctp", SCTP)];
pub const WITHOUT_PORTS: [(&str, &[u8]); 9] = [
    ("icmp", &[ICMP, ICMPV6]),
    ("icmpv6", &[ICMPV6]),
    ("igmp", &[2]),
    ("gre", &[47]),
    ("esp", &[50]),
    ("ah", &[51]),
    ("ospf", &[89]),
    ("pim", &[103]),
    ("vrrp", &[112]),
];

impl<'a> Reader<'a> {
    pub(super) fn declare_services(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        for entry in section.entries("services")? {
            self.attempt(|_| match entry.key.name()? {
                name if is_any(name) || !matches!(literal(name), Ok(None)) => {
                    Err(entry.key.fault(format!("a service cannot be called {}: it has a meaning", quoted(name))))
                }
                _ => Ok(()),
            });
            self.definitions.declare(Sense::Service, entry);
        }
        Ok(())
    }

    /// Any of one or more.
    pub(super) fn services(&mut self, node: &'a Node<'a>) -> Parsed<'a, Condition> {
        let (mut parts, mut listed) = (Vec::new(), Vec::new());
        for item in node.items()? {
            if item.is_list() {
                parts.push(self.services(item)?);
                continue;
            }
            let text = item.text().map_err(|_| item.expected("a service such as tcp/443"))?;
            match literal(text)? {
                Some(values) => listed.extend(values.iter()),
                None if is_any(text) => parts.push(Condition::ALWAYS),
                None => parts.push(self.named(Sense::Service, text)?.ok_or_else(|| self.unknown_service(text))?),
            }
        }
        if !listed.is_empty() {
            parts.insert(0, Condition::within(Axis::Service, listed.into_iter().collect()));
        }
        Ok(any_of(parts))
    }

    fn unknown_service(&self, name: &'a str) -> Box<Fault<'a>> {
        let fault = Fault::new(name, format!("unknown service {}", quoted(name)));
        if numbers(name, "", 0..=65535).is_ok() {
            return fault.help(format!("write tcp/{name} or udp/{name}"));
        }
        let built_in = WITH_PORTS.iter().map(|known| known.0).chain(WITHOUT_PORTS.iter().map(|known| known.0));
        fault
            .help("write a protocol and a port, such as tcp/443, or define the name under `services`")
            .suggest(self.definitions.service_names().chain(built_in).chain(["any"]))
    }
}

/// A service that needs no definition, such as `tcp/80`, `icmp` or `ip/47`. None if it could be a name.
pub fn literal(text: &str) -> Parsed<'_, Option<Ranges>> {
    let (word, detail) = text.split_once('/').map_or((text, None), |(word, detail)| (word.trim(), Some(detail)));
    let with_ports = WITH_PORTS.iter().find(|known| known.0.eq_ignore_ascii_case(word)).map(|known| known.1);
    let without = WITHOUT_PORTS.iter().find(|known| known.0.eq_ignore_ascii_case(word)).map(|known| known.1);
    Ok(Some(match (with_ports, without, detail) {
        (Some(protocol), _, None) => Axis::protocol(protocol).into(),
        (Some(_), _, Some(ports)) if ports.contains(',') => {
            return Err(Fault::expected(ports, "a port or a range").help("put several in a list: [tcp/80, tcp/443]"));
        }
        (Some(protocol), _, Some(ports)) => {
            let (base, ports) = (Axis::service(protocol, 0), numbers(ports, "a port", 0..=65535)?);
            (base + ports.start()..=base + ports.end()).into()
        }
        (_, Some(protocols), None) => protocols.iter().copied().map(Axis::protocol).collect(),
        (_, Some(_), Some(detail)) => return Err(Fault::new(detail, format!("{} has no ports", quoted(word)))),
        (None, None, Some(protocols)) if word.eq_ignore_ascii_case("ip") => {
            numbers(protocols, "a protocol", 0..=255)?.map(|protocol| Axis::protocol(protocol as u8)).collect()
        }
        (None, None, Some(detail)) if numbers(word, "", 0..=65535).is_ok() => {
            return Err(Fault::new(text, "the protocol comes first").help(format!("write {detail}/{word}")));
        }
        (None, None, Some(_)) => return Err(Fault::unknown(word, "protocol", ["tcp", "udp", "sctp", "ip"])),
        (None, None, None) => return Ok(None),
    }))
}

/// As a policy writes it. The port counts only for protocols that have ports.
pub fn service_name(protocol: u8, port: u16) -> String {
    let with = WITH_PORTS.iter().find(|known| known.1 == protocol).map(|known| format!("{}/{port}", known.0));
    let without = || WITHOUT_PORTS.iter().find(|known| known.1.contains(&protocol)).map(|known| known.0.into());
    with.or_else(without).unwrap_or_else(|| format!("ip/{protocol}"))
}
