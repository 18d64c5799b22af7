//! `rules`.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use weir_facts::{End, Subject};
use weir_openflow::{Fault, Parsed, quoted};

use super::definitions::{all_of, any_of, not};
use super::node::{Entry, Fields, is_any};
use super::{Node, Reader, time};
use crate::{Action, Axis, Clause, Condition, MAX_POLICY_RULES, Rule};

const KEYS: &[&str] = &[
    "from",
    "to",
    "service",
    "app",
    "server_name",
    "class",
    "time",
    "all",
    "any",
    "none",
    "name",
    "description",
    "action",
    "inspect",
    "audit",
    "midstream",
    "one_way",
    "queue",
    "chain",
    "wan",
    "offer",
];
/// Those that ask something of a connection.
const CONDITION_KEYS: &[&str] = KEYS.split_at(10).0;
pub const ACTIONS: &[(&str, Action)] = &[("allow", Action::Allow), ("deny", Action::Deny), ("reject", Action::Reject)];

impl<'a> Reader<'a> {
    pub(super) fn rules(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let nodes = section.list("rules")?;
        if let Some(extra) = nodes.get(MAX_POLICY_RULES - self.policy.rules.len()) {
            return Err(extra.fault(format!("there are more than {MAX_POLICY_RULES} rules")));
        }
        let mut lines = HashMap::with_capacity(nodes.len());
        lines.extend(self.policy.rules.iter().map(|rule| (rule.name.clone(), rule.place.line)));
        for (node, number) in nodes.iter().zip(1..) {
            let given = node.any_fields("a rule").ok().and_then(|fields| fields.get("name"));
            let name = given.and_then(|name| self.attempt(|_| name.name()));
            let name: Arc<str> = name.map_or_else(|| format!("rule-{number}").into(), Into::into);
            if let Some(line) = lines.insert(name.clone(), node.place.line) {
                let fault = given.unwrap_or(node).fault(format!("two rules are called {}", quoted(&name)));
                self.attempt::<()>(|_| Err(fault.help(format!("the other is in line {line}"))));
            }
            let rule = self.attempt(|reader| reader.rule(node)).unwrap_or_default();
            self.policy.rules.push(Rule { name, place: node.place, ..rule });
        }
        Ok(())
    }

    fn rule(&mut self, node: &'a Node<'a>) -> Parsed<'a, Rule> {
        let fields = node.fields("a rule", KEYS)?;
        fields.check_description()?;
        let clauses = conditions(fields).filter_map(|(key, entry)| self.attempt(|reader| reader.clause(key, entry)));
        let clauses = clauses.collect();
        let action = fields.require("action").map_err(|fault| fault.help("write allow, deny or reject"))?;
        let action = action.choice("action", ACTIONS)?;
        let idle =
            ["midstream", "one_way", "queue", "chain", "wan", "offer"].into_iter().find_map(|key| fields.entry(key));
        if let Some(entry) = idle.filter(|_| action != Action::Allow) {
            return Err(entry.key.fault(format!("`{}` is only for a rule that allows", entry.name())));
        }
        let rule = Rule {
            clauses,
            action,
            audit: fields.is_on("audit")?,
            inspect: fields.read("inspect", |node| self.profiles_named(node))?.unwrap_or_default(),
            midstream: fields.read("midstream", Node::switch)?.unwrap_or(self.midstream),
            one_way: fields.is_on("one_way")?,
            queue: fields.read("queue", |node| self.queue_named(node))?,
            handoff: self.handoff_of(fields)?,
            ..Rule::default()
        };
        let rule = self.offered(rule, fields)?;
        Ok(Rule { chain: self.chain_of(&rule, fields)?, ..rule })
    }

    fn profiles_named(&self, node: &'a Node<'a>) -> Parsed<'a, Vec<usize>> {
        let mut seen = foldhash::HashSet::default();
        node.each_text(|name| match self.profiles.get(name) {
            Some(&at) if seen.insert(at) => Ok(at),
            Some(_) => Err(Fault::new(name, format!("{} is given twice", quoted(name)))),
            None => Err(Fault::new(name, format!("unknown profile {}", quoted(name)))
                .help("define it under `inspect`")
                .suggest(self.policy.profiles.iter().map(|profile| &*profile.name))),
        })
    }

    fn clause(&mut self, key: &'static str, entry: &'a Entry<'a>) -> Parsed<'a, Clause> {
        let condition = self.condition(key, &entry.value)?;
        self.definitions.admit(&condition, &entry.key)?;
        let written = entry.value.items()?.iter().map(Node::to_string).collect();
        Ok(Clause { key, place: entry.key.place, written, condition })
    }

    fn condition(&mut self, key: &str, node: &'a Node<'a>) -> Parsed<'a, Condition> {
        match key {
            "from" => self.who(node, End::Client),
            "to" => self.who(node, End::Server),
            "service" => self.services(node),
            "all" => self.nested(node).map(all_of),
            "any" => self.nested(node).map(any_of),
            "none" => self.nested(node).map(any_of).map(not),
            _ if node.items()?.iter().any(|item| item.text().is_ok_and(is_any)) => Ok(Condition::ALWAYS),
            "app" => self.facts(Subject::App, node),
            "server_name" => self.facts(Subject::Host, node),
            "class" => self.facts(Subject::Class, node),
            _ => Ok(Condition::within(Axis::Minute, node.set(time::window)?)),
        }
    }

    /// One or more maps, with the keys that a rule has for its conditions.
    fn nested(&mut self, node: &'a Node<'a>) -> Parsed<'a, Vec<Condition>> {
        let one = |item: &'a Node<'a>| {
            if !item.is_map() || item.is_empty() {
                return Err(item.fault("expected a condition, such as { from: staff } or { app: ssh }"));
            }
            let parts = conditions(item.fields("a condition", CONDITION_KEYS)?);
            parts.map(|(key, entry)| self.condition(key, &entry.value)).collect::<Parsed<_>>().map(all_of)
        };
        node.items()?.iter().map(one).collect()
    }
}

/// In the order in which they are written.
fn conditions<'a>(fields: Fields<'a>) -> impl Iterator<Item = (&'static str, &'a Entry<'a>)> {
    fields.entries.iter().filter_map(|entry| Some((*CONDITION_KEYS.iter().find(|key| **key == entry.name())?, entry)))
}
