//! `control` of `fabric`.

use std::net::IpAddr;

use weir_openflow::{Fault, Parsed, quoted};

use crate::parse::node::Entry;
use crate::parse::{Node, Reader, addresses};
use crate::{Control, ControlMember, MAX_CONTROL_ADDRESSES, MAX_CONTROL_MEMBERS};

const KEYS: &[&str] = &["address", "failover", "members"];
const MEMBER_KEYS: &[&str] = &["description", "switch", "interface", "mac", "address"];

impl<'a> Reader<'a> {
    /// It comes after `ports`, which must name the members' interfaces.
    pub(in crate::parse) fn control(&mut self, fabric: &'a Node<'a>) -> Parsed<'a, ()> {
        let Some(section) = fabric.any_fields("`fabric`")?.get("control") else { return Ok(()) };
        let fields = section.fields("`control`", KEYS)?;
        let mut control =
            Control { failover: fields.read("failover", Node::switch)?.unwrap_or(true), ..Control::default() };
        control.addresses = fields.read("address", |node| own_addresses(node, &control))?.unwrap_or_default();
        for entry in fields.require("members")?.entries("members")? {
            if control.members.len() == MAX_CONTROL_MEMBERS {
                return Err(entry.key.fault(format!("there are more than {MAX_CONTROL_MEMBERS} members")));
            }
            let member = self.attempt(|reader| reader.control_member(entry, &control));
            control.members.extend(member);
        }
        self.fabric_mut().control = Some(control);
        Ok(())
    }

    fn control_member(&self, Entry { key, value }: &'a Entry<'a>, control: &Control) -> Parsed<'a, ControlMember> {
        let (name, fields) = (key.name()?, value.fields("a member", MEMBER_KEYS)?);
        fields.check_description()?;
        let (at, port, written) = (fields.require("switch")?, fields.require("interface")?, fields.require("mac")?);
        let [switch] = self.switches(Some(at))?[..] else { return Err(at.expected("one switch")) };
        let interface = port.interface()?;
        if interface.contains(['*', '?']) {
            return Err(port.fault("a member's interface has a name, not a pattern"));
        }
        // Where `ports` has a mistake, the entry for it may be the one that was refused.
        if self.policy.entry_at(switch, interface).is_none() && self.faults.is_empty() {
            let fault = port.fault(format!("no entry of `ports` has {} on this switch", quoted(interface)));
            return Err(fault.help("a member is a host, so name its interface under `ports`"));
        }
        let mac = addresses::own_mac(written.text()?, "one machine")?;
        if let Some(other) = control.members.iter().find(|other| other.mac == mac) {
            let fault = written.fault(format!("this is already the `mac` of {}", quoted(&other.name)));
            return Err(fault.help("a machine with both a controller and etcd is one member"));
        }
        let addresses = own_addresses(fields.require("address")?, control)?;
        Ok(ControlMember { name: name.into(), switch, interface: interface.into(), mac, addresses })
    }
}

/// Addresses that nobody in `control` has so far.
fn own_addresses<'a>(node: &'a Node<'a>, control: &Control) -> Parsed<'a, Vec<IpAddr>> {
    let mut all = node.each_text(|text| {
        let address = addresses::address(text)?;
        if !addresses::is_unicast(address) {
            return Err(Fault::expected(text, "the address of one machine"));
        }
        if control.addresses.contains(&address) {
            return Err(Fault::new(text, "this is the leader's address").help("give the member's own here"));
        }
        match control.members.iter().find(|other| other.addresses.contains(&address)) {
            Some(other) => Err(Fault::new(text, format!("this is already an address of {}", quoted(&other.name)))),
            None => Ok(address),
        }
    })?;
    all.sort();
    all.dedup();
    if all.len() > MAX_CONTROL_ADDRESSES {
        return Err(node.expected(&format!("at most {MAX_CONTROL_ADDRESSES} addresses")));
    }
    Ok(all)
}
