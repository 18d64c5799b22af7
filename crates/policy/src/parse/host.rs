//! `host`: the machine itself.

use weir_facts::End;
use weir_openflow::{Parsed, quoted};
use weir_wire::numbers::ip::{ICMP, ICMPV6, TCP, UDP};

use super::definitions::not;

use super::{Node, Reader};
use crate::{Action, Axis, Clause, Condition, Host, Link, MANAGEMENT, Port, PortId, Ranges, Rule, Test};

/// The name of its port, and a word in `from` and `to`.
pub const HOST: &str = "host";
const KEYS: &[&str] = &[MANAGEMENT, "interface", "vlan", "dhcp_server", "router"];
const MANAGEMENT_KEYS: &[&str] = &["from", "service"];
const PROTOCOLS: [u8; 4] = [TCP, UDP, ICMP, ICMPV6];

impl<'a> Reader<'a> {
    /// It may name groups and services, and its rule comes before all others.
    pub(super) fn host_section(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let id = self.host_port(section)?;
        if section.is_empty() {
            return Ok(());
        }
        let fields = section.fields("`host`", KEYS)?;
        let interface = |node: &'a Node<'a>| match node.interface()? {
            name if name.contains(['*', '?', ':']) => Err(node.expected("the plain name of a bridge or an interface")),
            name => Ok((name.to_owned(), node.place)),
        };
        let interfaces = fields.read("interface", |node| node.items()?.iter().map(interface).collect())?;
        let managed = fields.read(MANAGEMENT, |node| self.management(node))?;
        let vlan = fields.read("vlan", Node::vlan)?;
        let port = &mut self.policy.ports[usize::from(id.0) - 1];
        port.link = Link::Host(Host { interfaces: interfaces.unwrap_or_default(), managed });
        (port.place, port.vlan) = (section.place, vlan);
        (port.dhcp_server, port.router) = (fields.is_on("dhcp_server")?, fields.is_on("router")?);
        Ok(())
    }

    /// The first mention makes it a port.
    pub(super) fn host_port(&mut self, mention: &'a Node<'a>) -> Parsed<'a, PortId> {
        match self.ports.get(HOST) {
            Some(&id) => Ok(id),
            None => self.add_port(HOST, mention, Port { link: Link::Host(Host::default()), ..Port::default() }),
        }
    }

    /// An end whose port is unknown is not in doubt about this, or every server in a capture would be the machine.
    pub(super) fn is_host(&mut self, mention: &'a Node<'a>, end: End) -> Parsed<'a, Condition> {
        self.refuse_host(mention)?;
        let behind = |port: PortId| Condition::within(Axis::Port(end), Ranges::one(port.0.into()));
        Ok(Condition::All(vec![behind(self.host_port(mention)?), not(behind(PortId::UNKNOWN))]))
    }

    /// Adds the rule, and gives its services.
    fn management(&mut self, node: &'a Node<'a>) -> Parsed<'a, Ranges> {
        if node.text().is_ok_and(|text| text.eq_ignore_ascii_case("none")) {
            return Ok(Ranges::default());
        }
        if !node.is_map() {
            return Err(node.expected("`none`, or a map such as { from: 10.0.0.0/24, service: tcp/22 }"));
        }
        let fields = node.fields("`management`", MANAGEMENT_KEYS)?;
        let from = fields.require("from").map_err(|fault| fault.help("for everybody, write `from: any`"))?;
        let service = fields.require("service").map_err(|fault| fault.help("for SSH, write `service: tcp/22`"))?;
        let (clients, services) = (self.who(from, End::Client)?, self.services(service)?);
        self.definitions.admit(&clients, from)?;
        self.definitions.admit(&services, service)?;

        if clients.asks(&|test| !matches!(test, Test::In(Axis::Address(_) | Axis::Port(_), _))) {
            let fault = from.fault("management goes by `net` and `port` alone");
            return Err(fault.help("it must work while no daemon runs; allow others with a rule `to: host`"));
        }
        let managed = services.only_values(Axis::Service).unwrap_or_default();

        if !managed.without(&PROTOCOLS.into_iter().map(Axis::protocol).collect()).is_empty() {
            let message = format!("management is by tcp, udp and icmp, and {} is more", quoted(&service.to_string()));
            return Err(service.fault(message).help("allow the rest with a rule `to: host`"));
        }

        let clause = |key, node: &'a Node<'a>, condition| -> Parsed<'a, Clause> {
            Ok(Clause {
                key,
                place: node.place,
                written: node.items()?.iter().map(Node::to_string).collect(),
                condition,
            })
        };
        let condition = self.is_host(node, End::Server)?;
        let to = Clause { key: "to", place: node.place, written: vec![HOST.into()], condition };
        self.policy.rules.push(Rule {
            name: MANAGEMENT.into(),
            place: node.place,
            clauses: vec![clause("from", from, clients)?, to, clause("service", service, services)?],
            action: Action::Allow,
            midstream: self.midstream,
            ..Rule::default()
        });
        Ok(managed)
    }
}
