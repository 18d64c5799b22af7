//! `groups`, and the values of `from` and `to`: who is at one end of a connection.

use weir_facts::{End, Facts, Source, Subject};
use weir_openflow::{Fault, Parsed, fact_refusal, quoted};

use super::addresses::{addresses, looks_like_address, mac, macs};
use super::definitions::{Sense, all_of, any_of, not};
use super::host::HOST;
use super::node::{MAX_NAME_BYTES, is_any, numbers, portable};
use super::{Node, Reader};
use crate::{Axis, Condition, PortId, Ranges, Test};

const KEYS: &[&str] =
    &["description", "net", "mac", "port", "vlan", "dhcp_hostname", "lldp_name", "dns", "group", "all", "any", "none"];
/// The keys for what an end is called.
pub const NAMES: [(&str, Source); 3] =
    [("dhcp_hostname", Source::Dhcp), ("lldp_name", Source::Lldp), ("dns", Source::Dns)];

impl<'a> Reader<'a> {
    pub(super) fn declare_groups(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        for entry in section.entries("groups")? {
            self.attempt(|_| match entry.key.name()? {
                name if is_any(name) || name == HOST || looks_like_address(name) => {
                    Err(entry.key.fault(format!("a group cannot be called {}: it has a meaning", quoted(name))))
                }
                _ => Ok(()),
            });
            self.definitions.declare(Sense::Group(End::Client), entry);
        }
        Ok(())
    }

    /// A group, and nothing else, may be an empty list: a program that writes the file may have nobody to put in.
    pub(super) fn group(&mut self, node: &'a Node<'a>, end: End) -> Parsed<'a, Condition> {
        if node.is_list() && node.is_empty() { Ok(Condition::Any(Vec::new())) } else { self.who(node, end) }
    }

    /// Any of one or more groups, addresses and maps.
    pub(super) fn who(&mut self, node: &'a Node<'a>, end: End) -> Parsed<'a, Condition> {
        let (mut parts, mut listed) = (Vec::new(), Vec::new());
        for item in node.items()? {
            match item.text() {
                Ok(text) if looks_like_address(text) && !self.definitions.is_group(text) => {
                    listed.extend(addresses(text)?.iter());
                }
                Ok(_) => parts.push(self.member(item, end)?),
                // YAML reads `[fd00::, db]` as if it began with a key.
                Err(_) if item.is_map() && !item.at.ends_with(':') => parts.push(self.traits(item, end)?),
                Err(_) if item.is_list() => parts.push(self.who(item, end)?),
                Err(_) => return Err(item.expected("a group or an address")),
            }
        }
        if !listed.is_empty() {
            parts.insert(0, Condition::within(Axis::Address(end), listed.into_iter().collect()));
        }
        Ok(any_of(parts))
    }

    fn member(&mut self, node: &'a Node<'a>, end: End) -> Parsed<'a, Condition> {
        let name = node.text()?;
        if is_any(name) {
            return Ok(Condition::ALWAYS);
        }
        if name == HOST {
            return self.is_host(node, end);
        }
        match self.named(Sense::Group(end), name)? {
            Some(group) => Ok(group),
            None => self.balancer(name, end)?.ok_or_else(|| self.unknown_group(name)),
        }
    }

    fn unknown_group(&self, name: &'a str) -> Box<Fault<'a>> {
        let fault = Fault::new(name, format!("unknown group {}", quoted(name)));
        match name {
            _ if name.len() > MAX_NAME_BYTES => fault,
            _ if self.ports.contains_key(name) => fault.help(format!("for the port, write {{ port: {name} }}")),
            _ if mac(name).is_ok() => fault.help(format!("for a MAC address, write {{ mac: {name} }}")),
            _ if name.contains(',') => fault.help(format!("put several in a list: [{name}]")),
            _ if name.contains('.') => fault.help(format!("for a DNS name, write {{ dns: \"{name}\" }}")),
            _ => fault.suggest(self.definitions.group_names().chain(self.balancer_names()).chain(["any", HOST])),
        }
    }

    /// All the keys of a map must hold.
    fn traits(&mut self, node: &'a Node<'a>, end: End) -> Parsed<'a, Condition> {
        let fields = node.fields("a group", KEYS)?;
        fields.check_description()?;
        let entries = || fields.entries.iter().filter(|entry| entry.name() != "description");
        if entries().next().is_none() {
            return Err(node
                .fault("the group says nothing of its members")
                .help("everybody is `any`, and nobody `[]`"));
        }
        let mut parts = Vec::new();
        for entry in entries() {
            let (key, value) = (entry.name(), &entry.value);
            parts.push(match key {
                _ if let Some(&(_, source)) = NAMES.iter().find(|(name, _)| *name == key) => {
                    self.facts(Subject::Name(end, source), value)?
                }
                "net" => Condition::within(Axis::Address(end), value.set(|text| self.net(text))?),
                "mac" => Condition::within(Axis::Mac(end), value.set(macs)?),
                "vlan" => {
                    Condition::within(Axis::Vlan, value.set(|text| numbers(text, "a VLAN", 0..=4094).map(Into::into))?)
                }
                "port" => self.behind(value, end, entries().nth(1).is_some())?,
                "all" => all_of(value.items()?.iter().map(|item| self.who(item, end)).collect::<Parsed<_>>()?),
                "none" => not(self.who(value, end)?),
                _ => self.who(value, end)?,
            });
        }
        Ok(all_of(parts))
    }

    fn net(&self, text: &'a str) -> Parsed<'a, Ranges> {
        addresses(text).map_err(|fault| match self.definitions.is_group(text) {
            true => fault.help("another group goes behind `group:`"),
            false => fault,
        })
    }

    /// With other keys to go by, an unknown port is not held against an end.
    fn behind(&mut self, node: &'a Node<'a>, end: End, has_other_keys: bool) -> Parsed<'a, Condition> {
        let mut ports = node.items()?.iter().map(|item| self.port(item)).collect::<Parsed<Vec<_>>>()?;
        ports.extend(has_other_keys.then_some(PortId::UNKNOWN));
        Ok(Condition::within(Axis::Port(end), PortId::set(ports)))
    }

    /// Any of one or more patterns.
    pub(super) fn facts(&self, subject: Subject, node: &'a Node<'a>) -> Parsed<'a, Condition> {
        let mut patterns = node.each_text(|text| self.fact(subject, text))?;
        patterns.sort_by(|one, other| one.pattern.as_str().cmp(other.pattern.as_str()));
        patterns.dedup();
        Ok(Condition::Is(Test::Fact(subject, patterns.into())))
    }

    pub(super) fn fact(&self, subject: Subject, text: &'a str) -> Parsed<'a, weir_facts::Condition> {
        let never = |why: &str| Fault::new(text, format!("this matches nothing: {why}"));
        match subject {
            Subject::Name(_, Source::Dns) if !self.has_resolvers => {
                Err(never("no DNS server is trusted").help("name one in the file: `resolvers: [ADDRESS]`"))
            }
            Subject::Class if !self.has_classes => {
                Err(never("no class is defined").help("name a file of them: `classes: FILE`"))
            }
            Subject::App if text.eq_ignore_ascii_case(Facts::UNDECIDED) => {
                Err(Fault::new(text, "a policy does not ask for `undecided`")
                    .help("a connection passes while a rule could still allow its application"))
            }
            _ => {
                let condition = weir_facts::Condition::new(subject, text);
                if let Err(weir_facts::BadCondition::Character(' ')) | Ok(_) = condition {
                    portable(text, "a name").map_err(|fault| fault.help("? stands for any one character"))?;
                }
                condition.map_err(|error| fact_refusal(text, error))
            }
        }
    }
}
