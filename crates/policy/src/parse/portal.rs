//! `portal`, and a rule's `offer`.

use std::sync::Arc;
use std::time::Duration;

use weir_facts::End;
use weir_openflow::{Fault, Parsed, quoted};

use super::node::{Fields, is_any};
use super::{Node, Reader, time};
use crate::model::OFFER;
use crate::{Axis, Clause, Condition, MAX_OFFERS, Offer, Portal, Ranges, Rule};

const KEYS: &[&str] = &["title", "groups"];
const OFFER_KEYS: &[&str] = &["users", "for", "approval"];
const MAX_GROUPS: usize = 1_024;
const LONGEST: Duration = Duration::from_secs(90 * 86_400);

impl<'a> Reader<'a> {
    pub(super) fn portal(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        self.policy.portal = Some(Portal::default());
        let fields = section.fields("`portal`", KEYS)?;
        let title = fields.read("title", Node::name)?.map(str::to_owned);
        let nodes = fields.read("groups", Node::items)?.unwrap_or_default();
        if let Some(extra) = nodes.get(MAX_GROUPS) {
            return Err(extra.fault(format!("there are more than {MAX_GROUPS} groups")));
        }
        let group = |node: &'a Node<'a>| match node.name()? {
            name if is_any(name) => Err(node.fault("`any` stands for everybody, and cannot be a group")),
            name if name.contains(',') => Err(node.fault("a group's name cannot hold a comma")),
            name => Ok(name.to_owned()),
        };
        self.policy.portal = Some(Portal { title, groups: nodes.iter().map(group).collect::<Parsed<_>>()? });
        match self.policy.fabric {
            Some(_) => Ok(()),
            None => Err(section.fault("`portal` needs the section `fabric`").help("`weir controller` serves it")),
        }
    }

    /// Adds what the key `offer` says, if it is there.
    pub(super) fn offered(&self, mut rule: Rule, fields: Fields<'a>) -> Parsed<'a, Rule> {
        let Some(entry) = fields.entry(OFFER) else { return Ok(rule) };
        let terms = entry.value.fields("an offer", OFFER_KEYS)?;
        let portal =
            self.policy.portal.as_ref().ok_or_else(|| entry.key.fault("`offer` needs the section `portal`"))?;
        // A name by position would hand the grants to another rule when one is added.
        if fields.get("name").is_none() {
            return Err(entry.key.fault("a rule that is offered needs a `name`").help("grants go by it"));
        }
        if self.policy.offers().count() == MAX_OFFERS {
            return Err(entry.key.fault(format!("more than {MAX_OFFERS} rules are offered")));
        }
        let group = |name: &'a str| {
            let unknown = || {
                Fault::new(name, format!("unknown group of users {}", quoted(name)))
                    .help("list it in `groups` of `portal`")
                    .suggest(portal.groups.iter().map(String::as_str))
            };
            portal.groups.iter().find(|group| *group == name).cloned().ok_or_else(unknown)
        };
        let users = terms.require("users").map_err(|fault| fault.help("write groups of the portal, or any"))?;
        let users = if users.text().is_ok_and(is_any) { Vec::new() } else { users.each_text(group)? };
        let length = terms.require("for").map_err(|fault| fault.help("write the longest time, such as 8h"))?;
        let longest = Duration::from_secs(time::duration(length.text()?)?.as_secs());
        if longest.is_zero() || longest > LONGEST {
            return Err(length.expected("a time from 1s to 90d"));
        }
        let without_unit = length.text()?.parse::<f64>().is_ok().then_some(length.place);
        let approvers = terms.read("approval", |node| node.each_text(group))?.unwrap_or_default();
        let description = fields.get("description").and_then(|node| node.text().ok()).map(str::to_owned);
        rule.offer = Some(Arc::new(Offer { users, longest, without_unit, approvers, description }));
        let condition = Condition::within(Axis::Address(End::Client), Ranges::default());
        rule.clauses.push(Clause {
            key: OFFER,
            place: entry.key.place,
            written: vec![entry.value.to_string()],
            condition,
        });
        Ok(rule)
    }

    /// The key `granted` of an expectation.
    pub(super) fn granted(&self, node: &'a Node<'a>) -> Parsed<'a, Arc<str>> {
        let (name, offered) = (node.text()?, self.policy.offers().map(|(rule, _)| &rule.name));
        let found = offered.clone().find(|own| ***own == *name).cloned();
        found.ok_or_else(|| Fault::unknown(name, "offered rule", offered.map(|name| &**name)))
    }
}
