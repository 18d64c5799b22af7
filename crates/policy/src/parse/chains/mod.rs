//! `chains`, and a rule's `chain`. The modules below read the `servers` and `functions` that chains are made of.

mod built_in;
mod functions;
mod instances;
mod numbering;
mod servers;
mod units;

use std::sync::Arc;

use foldhash::HashMap;
use weir_chain::{Body, Catalog, Chain, Instance, MAX_CHAIN};
use weir_openflow::{Fault, Parsed, quoted};
use weir_wire::Detour;

use super::fabric::ensure_mirrored;
use super::node::{Entry, Fields};
use super::{Node, Reader};
use crate::{MAX_CHAINS, Rule, Wan};

const KEYS: &[&str] = &["description", "functions", "parallel", "overhead", "rate", "wait", "enters", "leaves"];
const MAX_CHAINS_DEEP: usize = 16;

/// The catalog while it is being read.
#[derive(Default)]
pub struct Draft<'a> {
    catalog: Catalog,
    /// Positions in the catalog. A profile is among the functions from its first mention in a chain.
    servers: HashMap<&'a str, usize>,
    functions: HashMap<&'a str, usize>,
    chains: HashMap<&'a str, usize>,
    /// The entry of each chain that is yet to be read. A chain is read when it is first needed.
    unread: Vec<Option<&'a Entry<'a>>>,
    /// The chains that are being read, the outermost first.
    open: Vec<&'a str>,
    /// The functions that have an interface of some name, each with its server or its switch.
    interfaces: HashMap<&'a str, Vec<(&'a str, Option<u64>)>>,
}

impl Draft<'_> {
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.catalog.functions.iter().flat_map(|function| function.instances())
    }

    /// The name of a function that has this interface, on any server.
    pub fn function_on(&self, interface: &str) -> Option<&str> {
        Some(self.interfaces.get(interface)?.first()?.0)
    }
}

impl<'a> Reader<'a> {
    pub(super) fn chain_entries(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let entries = section.entries_up_to(MAX_CHAINS, "chains")?;
        for (at, entry) in entries.iter().enumerate() {
            if self.attempt(|reader| reader.new_name(entry)).is_some() {
                self.draft.chains.insert(entry.name(), at);
            }
            self.draft.unread.push(Some(entry));
            let (name, line) = (entry.name().into(), entry.key.place.line);
            self.draft.catalog.chains.push(Chain { name, line, ..Chain::default() });
        }
        (0..entries.len()).for_each(|at| self.read_chain(at));
        Ok(())
    }

    /// Functions, chains and profiles stand side by side in a chain, so their names must differ.
    fn new_name(&self, entry: &'a Entry<'a>) -> Parsed<'a, ()> {
        let name = entry.key.name()?;
        let (what, line) = match (self.profiles.get(name), self.draft.functions.get(name)) {
            (Some(&at), _) => ("profile", self.policy.profiles[at].place.line),
            (_, Some(&at)) => ("function", self.draft.catalog.functions[at].line),
            _ => return Ok(()),
        };
        let fault = entry.key.fault(format!("{} is already the name of a {what}", quoted(name)));
        Err(fault.help(format!("that is in line {line}, and a chain could not tell the two apart")))
    }

    /// One that is refused stays empty.
    fn read_chain(&mut self, at: usize) {
        let Some(entry) = self.draft.unread[at].take() else { return };
        self.draft.open.push(entry.name());
        if let Some(read) = self.attempt(|reader| reader.chain(&entry.value)) {
            let chain = &mut self.draft.catalog.chains[at];
            *chain = Chain { name: chain.name.clone(), line: chain.line, ..read };
        }
        self.draft.open.pop();
    }

    fn chain(&mut self, node: &'a Node<'a>) -> Parsed<'a, Chain> {
        if !node.is_map() {
            return self.steps(node);
        }
        let fields = node.fields("a chain", KEYS)?;
        fields.check_description()?;
        let steps = self.steps(fields.require("functions")?)?;
        let (rate, wait) = (fields.read("rate", units::packet_rate)?, fields.read("wait", units::time)?);
        if let (None, Some(entry)) = (rate, fields.entry("wait")) {
            return Err(entry.key.fault("`wait` needs a `rate`").help("the wait depends on how many packets come"));
        }
        Ok(Chain {
            stays_sequential: fields.read("parallel", Node::switch)?.map_or(steps.stays_sequential, |may| !may),
            overhead: fields.read("overhead", units::time_or_zero)?,
            rate,
            wait,
            enters: fields.read("enters", |node| self.server_named(node))?,
            leaves: fields.read("leaves", |node| self.server_named(node))?,
            ..steps
        })
    }

    /// The functions of a list, with the chains in it written out. It stays sequential if one of those does.
    fn steps(&mut self, list: &'a Node<'a>) -> Parsed<'a, Chain> {
        let (mut chain, mut mentions) = (Chain::default(), Vec::new());
        for item in list.items()? {
            let name = item.text().map_err(|_| item.expected("the name of a function, a chain or a profile"))?;
            let functions = match self.draft.chains.get(name) {
                Some(&at) => {
                    let inner = self.included(at, name)?;
                    chain.stays_sequential |= inner.stays_sequential;
                    inner.functions.clone()
                }
                None => vec![self.function_named(name)?],
            };
            for function in functions {
                if let Some(earlier) = chain.functions.iter().position(|&other| other == function) {
                    return Err(twice(&self.draft.catalog.functions[function].name, [mentions[earlier], name]));
                }
                if chain.functions.len() == MAX_CHAIN {
                    return Err(item.fault(format!("a chain has at most {MAX_CHAIN} functions")));
                }
                chain.functions.push(function);
                mentions.push(name);
            }
        }
        Ok(chain)
    }

    fn included(&mut self, at: usize, mention: &'a str) -> Parsed<'a, &Chain> {
        let open = &self.draft.open;
        if let Some(start) = open.iter().position(|&name| name == mention) {
            let fault = Fault::new(mention, format!("the chain {} contains itself", quoted(mention)));
            return Err(fault.help(format!("the cycle is {} > {mention}", open[start..].join(" > "))));
        }
        if open.len() == MAX_CHAINS_DEEP && self.draft.unread[at].is_some() {
            return Err(Fault::new(mention, format!("chains contain others more than {MAX_CHAINS_DEEP} deep")));
        }
        self.read_chain(at);
        self.draft.catalog.chains[at].is_included = true;
        Ok(&self.draft.catalog.chains[at])
    }

    fn function_named(&mut self, name: &'a str) -> Parsed<'a, usize> {
        match (self.draft.functions.get(name), self.profiles.get(name)) {
            (Some(&at), _) => Ok(at),
            (_, Some(&at)) => self.built_in(at, name),
            _ if name.contains([',', ' ']) => {
                Err(Fault::expected(name, "the name of a function").help("put several in a list: [fw, ids]"))
            }
            _ => {
                let Catalog { functions, chains, .. } = &self.draft.catalog;
                let names = functions.iter().map(|one| &*one.name).chain(chains.iter().map(|one| &*one.name));
                Err(Fault::new(name, format!("unknown function {}", quoted(name)))
                    .help("define it under `functions`, or name a chain or a profile of `inspect`")
                    .suggest(names.chain(self.policy.profiles.iter().map(|one| &*one.name))))
            }
        }
    }

    /// The chain of a rule whose other keys have been read.
    pub(super) fn chain_of(&mut self, rule: &Rule, fields: Fields<'a>) -> Parsed<'a, Option<usize>> {
        let Some(node) = fields.get("chain") else { return Ok(None) };
        let name = node.text().map_err(|_| node.expected("the name of one chain").help("lists go under `chains`"))?;
        let Catalog { functions, chains, .. } = &mut self.draft.catalog;
        let Some(&at) = self.draft.chains.get(name) else {
            let fault = Fault::new(name, format!("unknown chain {}", quoted(name)));
            return Err(match self.draft.functions.contains_key(name) || self.profiles.contains_key(name) {
                true => fault.help(format!("a rule names a chain: define one as [{name}] under `chains`")),
                false => fault.help("define it under `chains`").suggest(chains.iter().map(|chain| &*chain.name)),
            });
        };
        // A function that was refused has said why, and is blank.
        if self.policy.fabric.is_some() && self.faults.is_empty() {
            chains[at].functions.iter().try_for_each(|&at| ensure_mirrored(&functions[at], node))?;
        }
        for function in chains[at].functions.iter().map(|&at| &functions[at]).filter(|one| one.is_built_in()) {
            let profile = quoted(&function.name);
            if rule.inspect.iter().any(|&at| self.policy.profiles[at].name == function.name) {
                let fault = node.fault(format!("the profile {profile} is in this chain and in the rule's `inspect`"));
                return Err(fault.help("it would count each packet twice"));
            }
            if rule.audit && function.profile.drops {
                let fault =
                    node.fault(format!("`audit` cannot keep the profile {profile} in this chain from dropping"));
                return Err(fault.help("other rules may share a chain: try the profile out in the rule's `inspect`"));
            }
        }
        let translates = !self.policy.translations.is_empty() || self.policy.wan.as_ref().is_some_and(Wan::translates);
        (chains[at].is_used, chains[at].follows_nat) = (true, translates);
        Ok(Some(at))
    }

    pub(super) fn publish_catalog(&mut self) {
        let mut catalog = std::mem::take(&mut self.draft.catalog);
        let ids = numbering::by_name(catalog.chains.iter().map(|chain| &*chain.name), Detour::MAX_CHAIN.into());
        catalog.chains.iter_mut().zip(ids).for_each(|(chain, id)| chain.id = 1 + id as u16);
        let built_in: Vec<_> = catalog.functions.iter_mut().filter(|function| function.is_built_in()).collect();
        let pairs = numbering::by_name(built_in.iter().map(|function| &*function.name), built_in::PAIRS);
        for (function, pair) in built_in.into_iter().zip(pairs) {
            function.body = Body::BuiltIn { ports: built_in::ports(pair) };
        }
        self.policy.catalog = Arc::new(catalog);
    }
}

/// Each of the `mentions` is the function's name, or that of a chain which has it.
fn twice<'a>(function: &str, mentions: [&'a str; 2]) -> Box<Fault<'a>> {
    let fault = Fault::new(mentions[1], format!("the function {} is in the chain twice", quoted(function)));
    match mentions.into_iter().find(|&mention| mention != function) {
        Some(chain) => fault.help(format!("the chain {} brings it in", quoted(chain))),
        None => fault.help("a second pass needs a function of its own, with other ports"),
    }
}
