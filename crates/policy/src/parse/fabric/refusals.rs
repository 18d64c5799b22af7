//! What only a single switch can do.

use foldhash::HashSet;
use weir_openflow::{Parsed, quoted};

use crate::parse::node::Fields;
use crate::parse::{Node, Reader};

const SECTIONS: [(&str, &str); 6] = [
    ("wire", "its switches forward by MAC address"),
    ("host", "its switches are managed out of band"),
    ("nat", "translate on a router, or on a weir of its own"),
    ("balancers", "balance on a weir of its own"),
    ("wan", "run the gateway as a weir of its own"),
    ("servers", "its chains stay on one switch"),
];
const PORT_KINDS: [&str; 3] = ["xdp:", "tap:", "vxlan:"];
/// In OpenFlow.
const MAX_PORT_NAME: usize = 15;
const MAX_SET_NAME: usize = 64;

impl<'a> Reader<'a> {
    /// The sections are still read, so that their names are known.
    pub(in crate::parse) fn refuse_sections(&mut self, file: Fields<'a>) {
        for (key, help) in SECTIONS.into_iter().filter(|_| file.get("fabric").is_some()) {
            if let Some(entry) = file.entry(key).filter(|entry| key == "host" || !entry.value.is_empty()) {
                self.report(entry.key.fault(format!("`{key}` is not supported in a fabric")).help(help));
            }
        }
    }

    pub(in crate::parse) fn refuse_host(&self, mention: &'a Node<'a>) -> Parsed<'a, ()> {
        let fault =
            || mention.fault("`host` is not supported in a fabric").help("its switches are managed out of band");
        if self.policy.fabric.is_some() { Err(fault()) } else { Ok(()) }
    }

    /// A port of a fabric is known only by the name that its switch reports.
    pub(in crate::parse) fn check_fabric_port(&self, fields: Fields<'a>) -> Parsed<'a, ()> {
        if self.policy.fabric.is_none() {
            return Ok(());
        }
        if let Some(entry) = fields.entry("bridge") {
            let help = "give the switch its members with --port, and name them by `interface`";
            return Err(entry.key.fault("`bridge` is not supported in a fabric").help(help));
        }
        let node = fields.require("interface")?;
        match node.text()? {
            name if PORT_KINDS.iter().any(|kind| name.starts_with(kind)) => {
                Err(node.fault("in a fabric, an interface has only its name").help("its switch's --port has the rest"))
            }
            name if name.replace('*', "").len() > MAX_PORT_NAME => {
                Err(node.fault(format!("OpenFlow gives the name of a port in at most {MAX_PORT_NAME} bytes")))
            }
            _ => Ok(()),
        }
    }

    /// The last profile's files must have names that `--set` takes, and that no other file has.
    pub(in crate::parse) fn check_sets(&self, key: &'a Node<'a>, taken: &mut HashSet<String>) -> Parsed<'a, ()> {
        let profile = self.policy.profiles.last().filter(|_| self.policy.fabric.is_some());
        for name in profile.into_iter().flat_map(|profile| profile.sets()).map(|set| set.name) {
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            let help = "a fabric's switches know a profile's files by its name, which they are given with --set";
            if !is_plain || name.len() > MAX_SET_NAME {
                let message = format!("{} is not up to {MAX_SET_NAME} letters, digits, '-' and '_'", quoted(&name));
                return Err(key.fault(message).help(help));
            }
            if let Some(name) = taken.replace(name) {
                return Err(key
                    .fault(format!("a file of another profile is the set {} too", quoted(&name)))
                    .help(help));
            }
        }
        Ok(())
    }
}
