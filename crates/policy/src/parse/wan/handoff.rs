//! How connections choose among the links: the section's `handoff`, and a rule's `wan`.

use weir_openflow::{Fault, Parsed, quoted};

use crate::parse::node::Fields;
use crate::parse::{Node, Reader};
use crate::{Choice, Handoff, MAX_HANDOFFS, WAN};

const CHOICES: &[(&str, Choice)] =
    &[("priority", Choice::Priority), ("balance", Choice::Balance), ("proxy", Choice::Proxy)];
/// The choices that can name links.
const KEYS: &[&str] = &["priority", "balance"];

impl<'a> Reader<'a> {
    pub(in crate::parse) fn handoff_of(&mut self, rule: Fields<'a>) -> Parsed<'a, Option<Handoff>> {
        let Some(entry) = rule.entry(WAN) else { return Ok(None) };
        if self.policy.wan.is_none() {
            entry.value.is_map().then(|| entry.value.fields("a handoff", KEYS)).transpose()?;
            return Err(entry.key.fault("a rule's `wan` needs the section `wan`").help("that defines the links"));
        }
        let handoff = self.handoff(&entry.value)?;
        if self.wan.handoffs.insert(handoff.clone()) && self.wan.handoffs.len() > MAX_HANDOFFS {
            return Err(entry.key.fault(format!("there are more than {MAX_HANDOFFS} different values of `wan`")));
        }
        Ok(Some(handoff))
    }

    pub(super) fn handoff(&self, node: &'a Node<'a>) -> Parsed<'a, Handoff> {
        if node.is_map() {
            return self.handoff_among(node);
        }
        if node.is_list() || node.text().is_ok_and(|name| self.wan.links.contains(name) && !is_choice(name)) {
            let fault = node.expected("priority, balance or proxy");
            return Err(fault.help(format!("to name links, write {{ priority: {node} }} or {{ balance: {node} }}")));
        }
        match node.choice("handoff", CHOICES)? {
            Choice::Proxy if !self.wan.has_proxy => {
                Err(node.fault("there is no proxy").help("name the other gateways under `proxy` in the section `wan`"))
            }
            choice => Ok(Handoff { choice, links: Vec::new() }),
        }
    }

    fn handoff_among(&self, node: &'a Node<'a>) -> Parsed<'a, Handoff> {
        let [entry] = node.fields("a handoff", KEYS)?.entries else {
            return Err(node.fault("a handoff has either `priority` or `balance`"));
        };
        let (choice, mut links) = (entry.key.choice("handoff", CHOICES)?, Vec::new());
        for item in entry.value.items()? {
            let name = item.text()?;
            match self.wan.links.get_index_of(name) {
                Some(at) if links.contains(&at) => return Err(item.fault(format!("{} is given twice", quoted(name)))),
                Some(at) => links.push(at),
                // The section has said why it has none.
                None if self.wan.links.is_empty() => {}
                None => {
                    return Err(Fault::new(name, format!("unknown link {}", quoted(name)))
                        .help("define it under `links` in the section `wan`")
                        .suggest(self.wan.links.iter().copied()));
                }
            }
        }
        if choice == Choice::Balance {
            links.sort_unstable();
        }
        Ok(Handoff { choice, links })
    }
}

fn is_choice(text: &str) -> bool {
    CHOICES.iter().any(|(word, _)| word.eq_ignore_ascii_case(text))
}
