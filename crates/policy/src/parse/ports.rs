//! `ports` and `wire`.

use foldhash::{HashMap, HashMapExt};
use weir_openflow::{Fault, Parsed, quoted};

use super::host::HOST;
use super::node::{Entry, numbers};
use super::{Node, Reader, addresses};
use crate::{Link, MAX_POLICY_PORTS, Port, PortId, WAN};

const KEYS: &[&str] = &[
    "description",
    "switch",
    "interface",
    "bridge",
    "vlan",
    "vlans",
    "net",
    "mac",
    "dhcp_server",
    "router",
    "rate",
    "queues",
];

impl<'a> Reader<'a> {
    pub(super) fn port_entries(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let mut owners = HashMap::new();
        for entry in section.entries("ports")? {
            let name = entry.name();
            if name == HOST {
                self.report(entry.key.fault("`host` is the machine itself").help("give this port another name"));
                continue;
            }
            if name == WAN {
                self.wan.namesake = Some(&entry.key);
            }
            let port = self.attempt(|reader| port(entry, reader, &mut owners)).unwrap_or_default();
            let queues = self.attempt(|reader| reader.port_queues(&entry.value)).flatten();
            self.add_port(name, &entry.key, Port { queues, ..port })?;
        }
        Ok(())
    }

    /// Gives it its name and its place.
    pub(super) fn add_port(&mut self, name: &'a str, node: &Node<'a>, port: Port) -> Parsed<'a, PortId> {
        if self.policy.ports.len() == MAX_POLICY_PORTS {
            return Err(node.fault(format!("there are more than {MAX_POLICY_PORTS} ports")));
        }
        self.policy.ports.push(Port { name: name.into(), place: node.place, ..port });
        let id = PortId(self.policy.ports.len() as u16);
        self.ports.insert(name, id);
        Ok(id)
    }

    /// The port that a value names.
    pub(super) fn port(&mut self, node: &'a Node<'a>) -> Parsed<'a, PortId> {
        let name = node.text()?;
        if name == HOST {
            return self.refuse_host(node).and_then(|()| self.host_port(node));
        }
        self.ports.get(name).copied().ok_or_else(|| {
            let ports = &self.policy.ports;
            let fault = Fault::new(name, format!("unknown port {}", quoted(name))).help("name it under `ports`");
            match ports.iter().find(|port| matches!(&port.link, Link::Interface(interface) if interface == name)) {
                Some(port) => fault.help(format!("that interface is the port `{}`", port.name)),
                None => fault.suggest(ports.iter().map(|port| &*port.name)),
            }
        })
    }

    pub(super) fn wires(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let names_interfaces = self.policy.ports.iter().all(|port| port.link == Link::Wan);
        let items = section.items()?;
        let pairs = if items.iter().any(Node::is_list) { items } else { std::slice::from_ref(section) };
        for pair in pairs {
            self.attempt(|reader| reader.wire(pair, names_interfaces));
        }
        Ok(())
    }

    fn wire(&mut self, pair: &'a Node<'a>, names_interfaces: bool) -> Parsed<'a, ()> {
        let [one, other] = pair.items()? else {
            return Err(pair.fault("a wire has two ends").help("write [lan, wan], or a list of such pairs"));
        };
        let ends = [self.wire_end(one, names_interfaces)?, self.wire_end(other, names_interfaces)?];
        if ends[0] == ends[1] {
            return Err(other.fault("a wire joins two different ports"));
        }
        self.policy.wires.push(ends);
        Ok(())
    }

    fn wire_end(&mut self, node: &'a Node<'a>, names_interface: bool) -> Parsed<'a, PortId> {
        let name = node.name()?;
        if names_interface && name != HOST && !self.ports.contains_key(name) {
            let link = Link::Interface(node.interface()?.to_owned());
            self.add_port(name, node, Port { link, ..Port::default() })?;
        }
        let id = self.port(node)?;
        match self.policy.port(id).map(|port| &port.link) {
            _ if self.policy.wired_to(id).is_some() => Err(node.fault(format!("{} is on two wires", quoted(name)))),
            Some(Link::None) => Ok(id),
            Some(Link::Interface(interface)) if !interface.contains(['*', '?']) => Ok(id),
            _ => Err(node.fault(format!("the end of a wire is one interface, and {} is not", quoted(name)))),
        }
    }
}

/// The port of each interface and bridge so far, with the switches that have it.
type Owners<'a> = HashMap<&'a str, Vec<(&'a str, Vec<u64>)>>;

fn port<'a>(entry: &'a Entry<'a>, reader: &Reader<'a>, owners: &mut Owners<'a>) -> Parsed<'a, Port> {
    let (name, fields) = (entry.key.name()?, entry.value.fields("a port", KEYS)?);
    fields.check_description()?;
    reader.check_fabric_port(fields)?;
    let switches = reader.switches(fields.get("switch"))?;
    let mut claim = |node: &'a Node<'a>| {
        let interface = node.interface()?;
        let rivals = owners.entry(interface).or_default();
        let meets = |others: &[u64]| switches.is_empty() || switches.iter().any(|switch| others.contains(switch));
        if let Some((owner, _)) = rivals.iter().find(|(_, others)| meets(others)) {
            return Err(node.fault(format!("{} is already the port {}", quoted(interface), quoted(owner))));
        }
        rivals.push((name, switches.clone()));
        Ok(interface.to_owned())
    };
    let link = match (fields.get("interface"), fields.get("bridge")) {
        (Some(_), Some(bridge)) => return Err(bridge.fault("a port has an `interface` or a `bridge`, not both")),
        (Some(interface), None) => Link::Interface(claim(interface)?),
        (None, Some(bridge)) if bridge.text()?.contains(['*', '?']) => {
            return Err(bridge.fault("a bridge has a name here, not a pattern"));
        }
        (None, Some(bridge)) => Link::Bridge(claim(bridge)?),
        (None, None) => Link::None,
    };
    let one_vlan = |node: &'a Node<'a>| match node.is_list() {
        true => Err(node.expected("one VLAN").help("`vlans` lists the tags that a port carries")),
        false => node.vlan(),
    };
    Ok(Port {
        link,
        switches,
        vlan: fields.read("vlan", one_vlan)?,
        vlans: fields.read("vlans", |node| node.set(|text| numbers(text, "a VLAN", 1..=4094).map(Into::into)))?,
        net: fields.read("net", |node| node.set(addresses::addresses))?,
        mac: fields.read("mac", |node| node.set(addresses::macs))?,
        dhcp_server: fields.is_on("dhcp_server")?,
        router: fields.is_on("router")?,
        ..Port::default()
    })
}
