//! From the text of a policy to its [model](crate::model).
//!
//! [`yaml`] makes a tree of [`Node`]s, whose text stays a slice of the file. So a [`Fault`] needs no position of its
//! own: the slice that it blames gives the line and the column. A [`Reader`] then takes the sections in an order in
//! which each can name the ones before it. An entry that is refused keeps its name, so that one mistake is one error.

mod addresses;
mod chains;
mod definitions;
mod expectations;
mod fabric;
mod groups;
mod host;
mod node;
mod portal;
mod ports;
mod profiles;
mod queues;
mod rules;
mod schema;
mod services;
mod source;
mod time;
mod translation;
mod wan;
mod yaml;

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use weir_engine::security::Registration;
use weir_openflow::{Errors, Fault, MAX_ERRORS, Parsed, quoted};
use weir_wire::numbers::ether;

use crate::{Condition, MAX_DNS_GRACE, Policy, PortId, Ranges};
pub(crate) use addresses::addresses;
pub use addresses::mac_name;
use definitions::Definitions;
use node::Fields;
pub(crate) use node::{Node, Value};
pub use schema::schema;
pub use services::{literal as service, service_name};
pub use source::MAX_BYTES as MAX_POLICY_BYTES;
use source::Source;

pub(crate) use groups::NAMES as NAME_KEYS;
pub(crate) use services::{WITH_PORTS, WITHOUT_PORTS};
pub(crate) use time::{DAYS, MINUTES_IN_DAY, NOON};

const VERSION: u32 = 1;
const KEYS: &[&str] = &[
    "version",
    "mode",
    "timezone",
    "midstream",
    "resolvers",
    "dns_grace",
    "classes",
    "non_ip",
    "fabric",
    "ports",
    "wire",
    "host",
    "groups",
    "services",
    "inspect",
    "nat",
    "balancers",
    "servers",
    "functions",
    "chains",
    "wan",
    "portal",
    "rules",
    "expect",
];
/// Each fault may cost a search of all names for the nearest.
const MAX_REPEATS: usize = 100;
const NO_BREAK_SPACE: char = '\u{a0}';
const LLC: u128 = ether::NO_TYPE as u128;

/// `file_name` is what errors and the rules' origins call the file.
pub fn parse(file_name: &str, text: &str) -> Result<Policy, Errors> {
    parse_with(file_name, text, weir_inspect::ACTIONS)
}

/// `registered` are the security actions that profiles can name.
pub fn parse_with(file_name: &str, text: &str, registered: &[Registration]) -> Result<Policy, Errors> {
    // Text from a web page has these for blanks, and YAML would take them for letters.
    let spaced = text.contains(NO_BREAK_SPACE).then(|| text.replace(NO_BREAK_SPACE, " "));
    let source = Source::new(file_name, spaced.as_deref().unwrap_or(text));
    let mut faults = Vec::new();
    let root = match yaml::read(&source, &mut faults) {
        Ok(root) => root,
        Err(fault) => return Err(source.errors(faults.into_iter().chain([*fault]), None)),
    };
    let policy = Policy { file: source.file.clone(), ..Policy::default() };
    let mut reader = Reader { policy, faults, registered, ..Reader::default() };
    reader.attempt(|reader| reader.file(&root));
    if reader.faults.is_empty() { Ok(reader.policy) } else { Err(source.errors(reader.faults, Some(&root))) }
}

/// Shows `read` the values of a file, with its aliases written out. None if it is not YAML.
pub(crate) fn read_tree<T>(text: &str, read: impl FnOnce(&Node) -> T) -> Option<T> {
    let spaced = text.replace(NO_BREAK_SPACE, " ");
    yaml::read(&Source::new("", &spaced), &mut Vec::new()).ok().map(|root| read(&root))
}

#[derive(Default)]
struct Reader<'a> {
    policy: Policy,
    faults: Vec<Fault<'a>>,
    registered: &'a [Registration],
    /// Faults that were known already.
    repeats: usize,
    ports: HashMap<&'a str, PortId>,
    /// Positions in the policy.
    profiles: HashMap<&'a str, usize>,
    definitions: Definitions<'a>,
    /// What each balancer's name means in `to`.
    balancers: IndexMap<&'a str, Arc<Condition>>,
    /// The names of all ports' queues, by their numbers.
    queues: IndexMap<u32, &'a str>,
    draft: chains::Draft<'a>,
    wan: wan::Draft<'a>,
    /// What a rule has if it does not say.
    midstream: bool,
    has_resolvers: bool,
    has_classes: bool,
}

impl<'a> Reader<'a> {
    /// Notes a fault, so that reading can go on. Does nothing once there are too many to show.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<'a, T>) -> Option<T> {
        if self.faults.len() > MAX_ERRORS || self.repeats > MAX_REPEATS {
            return None;
        }
        read(self).map_err(|fault| self.report(fault)).ok()
    }

    /// A mistake that is met again, through an alias or at a group's other end, counts once.
    #[expect(clippy::boxed_local, reason = "faults come boxed")]
    fn report(&mut self, fault: Box<Fault<'a>>) {
        if self.faults.iter().any(|known| std::ptr::eq(known.at(), fault.at())) {
            self.repeats += 1;
        } else {
            self.faults.push(*fault);
        }
    }

    /// Reads a key of the file, if it is there.
    fn section(&mut self, file: Fields<'a>, key: &str, read: impl FnOnce(&mut Self, &'a Node<'a>) -> Parsed<'a, ()>) {
        if let Some(node) = file.get(key) {
            self.attempt(|reader| read(reader, node));
        }
    }

    fn file(&mut self, root: &'a Node<'a>) -> Parsed<'a, ()> {
        let file = root.any_fields("a policy")?;
        self.version(file)?;
        for stray in file.strays(KEYS).take(MAX_ERRORS + 1) {
            self.report(stray);
        }
        (self.has_resolvers, self.has_classes) = (file.get("resolvers").is_some(), file.get("classes").is_some());
        self.midstream = file.get("wire").is_some_and(|wire| !wire.is_empty());

        self.section(file, "mode", |reader, node| {
            node.choice("mode", &[("enforce", false), ("audit", true)]).map(|audit| reader.policy.audit = audit)
        });
        self.section(file, "timezone", |reader, node| time::zone(node).map(|zone| reader.policy.timezone = Some(zone)));
        self.section(file, "midstream", |reader, node| node.switch().map(|on| reader.midstream = on));
        self.section(file, "resolvers", |reader, node| {
            node.each_text(addresses::address).map(|resolvers| reader.policy.resolvers = resolvers)
        });
        self.section(file, "dns_grace", |reader, node| {
            let seconds = u32::try_from(time::duration(node.text()?)?.as_secs()).ok().filter(|&it| it <= MAX_DNS_GRACE);
            seconds.map(|seconds| reader.policy.dns_grace = Some(seconds)).ok_or_else(|| node.expected("at most 24h"))
        });
        self.section(file, "classes", |reader, node| {
            node.text().map(|path| reader.policy.classes = Some((path.to_owned(), node.place)))
        });
        self.section(file, "non_ip", |reader, node| node.set(ether_types).map(|types| reader.policy.non_ip = types));
        self.section(file, "fabric", Self::fabric);
        self.refuse_sections(file);
        self.section(file, "ports", Self::port_entries);
        self.section(file, "fabric", Self::control);
        self.section(file, "wan", Self::declare_wan);
        self.section(file, "wire", Self::wires);
        self.section(file, "groups", Self::declare_groups);
        self.section(file, "services", Self::declare_services);
        self.section(file, "inspect", Self::profile_entries);
        self.section(file, "balancers", Self::balancers);
        self.section(file, "nat", Self::nat);
        self.define_all();
        self.section(file, "host", Self::host_section);
        self.section(file, "servers", Self::server_entries);
        self.section(file, "functions", Self::function_entries);
        self.section(file, "chains", Self::chain_entries);
        self.section(file, "wan", Self::wan_section);
        self.section(file, "portal", Self::portal);
        self.section(file, "rules", Self::rules);
        self.section(file, "expect", Self::expectations);
        self.publish_definitions();
        self.publish_catalog();
        Ok(())
    }

    /// Nothing else is said of a file of another version, since its keys may be right.
    fn version(&mut self, file: Fields<'a>) -> Parsed<'a, ()> {
        let Some(node) = file.get("version") else {
            self.report(file.missing("version").help(format!("begin the file with `version: {VERSION}`")));
            return Ok(());
        };
        let text = node.text()?;
        match text.strip_suffix(".0").unwrap_or(text).parse() {
            Ok(VERSION) => Ok(()),
            Ok(1..) => Err(node
                .fault(format!("the policy has version {}, and this weir reads version {VERSION}", quoted(text)))
                .help("it was written for a newer weir")),
            _ => Err(Fault::expected(text, &format!("the version {VERSION}"))),
        }
    }
}

fn ether_types(text: &str) -> Parsed<'_, Ranges> {
    let lower = text.to_ascii_lowercase();
    let number = match lower.strip_prefix("0x") {
        _ if lower == "any" => return Ok((LLC..=0xffff).into()),
        _ if lower == "llc" => return Ok(Ranges::one(LLC)),
        Some(digits) => u16::from_str_radix(digits, 16),
        None => lower.parse(),
    };
    match number {
        Ok(ether::IPV4 | ether::ARP | ether::IPV6) => {
            Err(Fault::new(text, "IP and ARP do not belong here: the rules judge IP"))
        }
        Ok(ether::VLAN | ether::SERVICE_VLAN) => {
            Err(Fault::new(text, "this is a VLAN tag").help("a port's `vlans` says which pass"))
        }
        Ok(number @ ether::FIRST_TYPE..) => Ok(Ranges::one(number.into())),
        _ => Err(Fault::expected(text, "an Ethernet type from 0x0600 to 0xffff, `llc` or `any`")),
    }
}
