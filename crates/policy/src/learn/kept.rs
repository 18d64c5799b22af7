//! What a learned policy takes over from the one in force, so that it can take its place.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use weir_openflow::Errors;

use super::yaml::Yaml;
use crate::parse::{Node, Value, read_tree};
use crate::{Action, Policy, Ranges, parse};

/// These say who may talk. The other sections say how the switch is built.
const REPLACED: [&str; 10] =
    ["version", "mode", "resolvers", "classes", "non_ip", "groups", "services", "inspect", "rules", "expect"];

#[derive(Default)]
pub struct Kept {
    pub sections: Vec<(String, Yaml)>,
    /// Those that the sections may name.
    pub groups: Vec<(String, Yaml)>,
    pub services: Vec<(String, Yaml)>,
    pub resolvers: Vec<IpAddr>,
    pub non_ip: Ranges,
    /// What a group cannot be called, and a rule.
    pub taken: BTreeSet<String>,
    /// The rules that deny, inspect or choose a queue or a link, which learning cannot bring back.
    pub lost: Vec<String>,
    /// The name of each rule that has a chain, with that of the chain.
    pub chains: HashMap<Arc<str>, Arc<str>>,
    /// Any port may hand out leases, so their names prove nothing.
    pub doubts_dhcp: bool,
}

impl Kept {
    pub fn from_policy(text: &str) -> Result<Self, Errors> {
        let policy = parse("the policy in force", text)?;
        let Some(Yaml::Map(file)) = read_tree(text, copy) else { return Ok(Self::default()) };
        let entries = |key: &str| match file.iter().find(|(name, _)| name == key) {
            Some((_, Yaml::Map(entries))) => entries.clone(),
            _ => Vec::new(),
        };
        let is_special = |rule: &&crate::Rule| {
            rule.action != Action::Allow || !rule.inspect.is_empty() || rule.queue.is_some() || rule.handoff.is_some()
        };
        let mut sections: Vec<_> = file.iter().filter(|(key, _)| !REPLACED.contains(&key.as_str())).cloned().collect();
        let mut built_in = entries("inspect");
        built_in.retain(|(name, _)| policy.catalog.functions.iter().any(|function| *function.name == **name));
        sections.extend((!built_in.is_empty()).then(|| ("inspect".into(), Yaml::Map(built_in))));
        let chain = |rule: &crate::Rule| Some((rule.name.clone(), policy.chain_of(rule)?.name.clone()));
        let mut kept = Self {
            chains: policy.rules.iter().filter_map(chain).collect(),
            groups: entries("groups"),
            services: entries("services"),
            taken: entries("balancers").into_iter().map(|(name, _)| name).collect(),
            lost: policy.rules.iter().filter(is_special).map(|rule| rule.name.to_string()).collect(),
            doubts_dhcp: !policy.ports.is_empty() && policy.ports.iter().all(|port| !port.dhcp_server),
            resolvers: policy.resolvers,
            non_ip: policy.non_ip,
            sections,
        };
        let mut defined: HashMap<&str, Vec<&Yaml>> = HashMap::default();
        kept.groups.iter().chain(&kept.services).for_each(|(name, value)| defined.entry(name).or_default().push(value));
        let mut words = BTreeSet::new();
        let mut waiting: Vec<&Yaml> = kept.sections.iter().map(|(_, value)| value).collect();
        while let Some(value) = waiting.pop() {
            match value {
                Yaml::Text(word) if words.insert(word.clone()) => {
                    waiting.extend(defined.get(&**word).into_iter().flatten())
                }
                Yaml::List(items) => waiting.extend(items),
                Yaml::Map(entries) => waiting.extend(entries.iter().map(|(_, value)| value)),
                _ => {}
            }
        }
        kept.groups.retain(|(name, _)| words.contains(name));
        kept.services.retain(|(name, _)| words.contains(name));
        Ok(kept)
    }

    /// A word in a section may have meant a port, and not the group of that name. True if there was one.
    pub fn drop_unused(&mut self, policy: &Policy) -> bool {
        let before = self.groups.len() + self.services.len();
        for (kept, read) in [(&mut self.groups, &policy.groups), (&mut self.services, &policy.services)] {
            let used: BTreeSet<&str> = read.iter().filter(|one| one.is_used).map(|one| &*one.name).collect();
            kept.retain(|(name, _)| used.contains(&**name));
        }
        self.groups.len() + self.services.len() < before
    }
}

fn copy(node: &Node) -> Yaml {
    match &node.value {
        Value::Nothing => Yaml::Word("null"),
        Value::Text(text) => {
            ["true", "false"].into_iter().find(|word| word == text).map_or(Yaml::text(text), Yaml::Word)
        }
        Value::List(items) => Yaml::List(items.iter().map(copy).collect()),
        Value::Map(entries) => {
            Yaml::Map(entries.iter().map(|entry| (entry.name().into(), copy(&entry.value))).collect())
        }
    }
}
