//! `functions`.

use weir_chain::{Body, Failure, Field, Function, Profile, Scaling, Scope, kinds};
use weir_facts::End;
use weir_openflow::{Fault, Parsed, quoted};

use super::units;
use crate::parse::addresses::{addresses, is_unicast};
use crate::parse::node::{Entry, Fields};

use crate::parse::{Node, Reader};
use crate::{Axis, MAX_FUNCTIONS, MAX_VIRTUAL_ADDRESSES, Ranges};

const KEYS: &[&str] = &[
    "description",
    "kind",
    "reads",
    "writes",
    "drops",
    "stateful",
    "opaque",
    "encrypts",
    "match",
    "delay",
    "rate",
    "ports",
    "macs",
    "server",
    "cgroup",
    "switch",
    "instances",
    "addresses",
    "on_failure",
    "timeout",
    "cpus",
    "memory",
    "servers",
    "scale",
];
const MATCH_KEYS: &[&str] = &["from", "to", "service"];
const SCALE_KEYS: &[&str] = &["above", "below", "for", "hook"];
const FAILURES: &[(&str, Failure)] = &[("closed", Failure::Closed), ("open", Failure::Open)];
const USUAL_SCALING: Scaling = Scaling { above: 0.8, below: 0.3, hold: 5_000_000_000, hook: Vec::new() };

impl<'a> Reader<'a> {
    pub(in crate::parse) fn function_entries(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        for entry in section.entries_up_to(MAX_FUNCTIONS, "functions")? {
            let read = self.attempt(|reader| reader.function(entry)).unwrap_or_default();
            self.add_function(entry.name(), Function { line: entry.key.place.line, ..read });
        }
        Ok(())
    }

    /// Gives it its name, and returns its position.
    pub(super) fn add_function(&mut self, name: &'a str, function: Function) -> usize {
        let at = self.draft.catalog.functions.len();
        self.draft.functions.insert(name, at);
        self.draft.catalog.functions.push(Function { name: name.into(), ..function });
        at
    }

    fn function(&mut self, entry: &'a Entry<'a>) -> Parsed<'a, Function> {
        self.new_name(entry)?;
        let fields = entry.value.fields("a function", KEYS)?;
        fields.check_description()?;
        let kind = fields.read("kind", kind)?;
        let profile = self.function_profile(fields, kind)?;
        let pinned = fields.read("servers", Node::items)?.unwrap_or_default();
        let mut servers = pinned.iter().map(|node| self.server_named(node)).collect::<Parsed<Vec<_>>>()?;
        servers.sort_unstable();
        servers.dedup();
        let scaling = fields.read("scale", scaling)?;
        if let (Some(entry), None) = (fields.entry("scale"), profile.rate) {
            let fault = entry.key.fault("`scale` needs the function's `rate`");
            return Err(fault.help("the load is a share of that, and `weir chain profile` measures it"));
        }
        let timeout = fields.read("timeout", |node| match units::time(node)? {
            time if time > profile.delay => Ok(time),
            _ => Err(node
                .fault("`timeout` must be longer than the function's `delay`")
                .help("every packet would be late")),
        })?;
        Ok(Function {
            kind,
            profile,
            body: Body::Outside(self.instances(entry.name(), fields, &servers)?),
            on_failure: fields.read("on_failure", |node| node.choice("`on_failure`:", FAILURES))?.unwrap_or_default(),
            timeout,
            addresses: fields.read("addresses", |node| self.own_addresses(node))?.unwrap_or_default(),
            cpus: fields.read("cpus", units::cores)?.unwrap_or(1.0),
            memory: fields.read("memory", units::size)?.unwrap_or(0),
            servers,
            scaling,
            ..Function::default()
        })
    }

    /// Who lists what a function reads has described it, and leaves out what does not hold. Of any other, all is expected.
    fn function_profile(&mut self, fields: Fields<'a>, kind: Option<&str>) -> Parsed<'a, Profile> {
        let (all, plain) = (weir_chain::Fields::ALL, Profile::default());
        let usual = match kind.and_then(kinds::profile) {
            Some(profile) => profile,
            None if fields.get("reads").is_some() => plain,
            None => Profile { reads: all, writes: all, drops: true, stateful: true, opaque: true, ..plain },
        };
        let switch = |key, usual| -> Parsed<'a, bool> { Ok(fields.read(key, Node::switch)?.unwrap_or(usual)) };
        Ok(Profile {
            reads: fields.read("reads", packet_fields)?.unwrap_or(usual.reads),
            writes: fields.read("writes", packet_fields)?.unwrap_or(usual.writes),
            drops: switch("drops", usual.drops)?,
            stateful: switch("stateful", usual.stateful)?,
            opaque: switch("opaque", usual.opaque)?,
            encrypts: switch("encrypts", usual.encrypts)?,
            scope: fields.read("match", |node| self.scope(node))?.unwrap_or(usual.scope),
            delay: fields.read("delay", units::time_or_zero)?.unwrap_or(usual.delay),
            rate: fields.read("rate", units::packet_rate)?.or(usual.rate),
        })
    }

    fn scope(&mut self, node: &'a Node<'a>) -> Parsed<'a, Scope> {
        let fields = node.fields("`match`", MATCH_KEYS)?;
        let unless_any = |values: Ranges, axis: Axis| Some(values).filter(|values| *values != axis.domain());
        let mut end = |key, end| -> Parsed<'a, Option<Ranges>> {
            let Some(node) = fields.get(key) else { return Ok(None) };
            let refusal = || node.fault("`match` goes by addresses alone").help("a function sees nothing but packets");
            Ok(unless_any(self.address_values(node, end)?.ok_or_else(refusal)?, Axis::Address(end)))
        };
        let (src, dst) = (end("from", End::Client)?, end("to", End::Server)?);
        let service = fields.read("service", |node| self.service_values(node))?;
        Ok(Scope { src, dst, service: service.and_then(|values| unless_any(values, Axis::Service)), of_replies: false })
    }

    fn own_addresses(&self, node: &'a Node<'a>) -> Parsed<'a, Ranges> {
        let own = node.set(addresses)?;
        if own.iter().flatten().nth(MAX_VIRTUAL_ADDRESSES).is_some() {
            return Err(
                node.fault(format!("weir answers for at most {MAX_VIRTUAL_ADDRESSES} addresses of one function"))
            );
        }
        if let Some(address) = own.iter().flatten().map(Axis::to_address).find(|&address| !is_unicast(address)) {
            return Err(node.fault(format!("no host on a network has the address {address}")));
        }
        let mut functions = self.draft.catalog.functions.iter();
        let mut translations = self.policy.translations.iter();
        let taken = functions.find_map(|other| Some((own.first_in(&other.addresses)?, other.line))).or_else(|| {
            translations.find_map(|other| {
                let mut theirs = other.virtual_addresses.iter().map(|&address| Axis::address(address));
                Some((theirs.find(|&address| own.contains(address))?, other.place.line))
            })
        });
        let Some((address, line)) = taken else { return Ok(own) };
        let fault = node.fault(format!("{} has two owners", Axis::to_address(address)));
        Err(fault.help(format!("the other is in line {line}")))
    }
}

fn kind<'a>(node: &'a Node<'a>) -> Parsed<'a, &'static str> {
    let choices: Vec<_> = kinds::names().map(|name| (name, name)).collect();
    node.choice("kind of function", &choices)
}

/// The list may be empty.
fn packet_fields<'a>(node: &'a Node<'a>) -> Parsed<'a, weir_chain::Fields> {
    let one = |name: &'a str| {
        weir_chain::Fields::named(&name.to_ascii_lowercase()).ok_or_else(|| {
            let groups = weir_chain::Fields::GROUPS.iter().map(|&(name, _)| name);
            let names: Vec<_> = groups.chain(Field::ALL.iter().map(|field| field.name())).collect();
            let fault = Fault::new(name, format!("unknown field {}", quoted(name)));
            fault.help(format!("the fields are {}", names.join(", "))).suggest(names)
        })
    };
    let listed = if node.is_list() && node.is_empty() { Vec::new() } else { node.each_text(one)? };
    Ok(listed.into_iter().fold(weir_chain::Fields::NONE, |all, fields| all | fields))
}

fn scaling<'a>(node: &'a Node<'a>) -> Parsed<'a, Scaling> {
    let fields = node.fields("`scale`", SCALE_KEYS)?;
    let above = fields.read("above", units::share)?.unwrap_or(USUAL_SCALING.above);
    let below = fields.read("below", units::share)?.unwrap_or(USUAL_SCALING.below);
    if below >= above {
        let [below, above] = [below, above].map(|share| (share * 100.0) as f32);
        let blamed = fields.get("below").or(fields.get("above")).unwrap_or(node);
        return Err(blamed.fault(format!("`below` ({below}%) must be less than `above` ({above}%)")));
    }
    let hold = fields.read("for", units::time_or_zero)?.unwrap_or(USUAL_SCALING.hold);
    Ok(Scaling { above, below, hold, hook: fields.read("hook", hook)?.unwrap_or_default() })
}

fn hook<'a>(node: &'a Node<'a>) -> Parsed<'a, Vec<String>> {
    if !node.is_list() && node.text()?.contains(' ') {
        return Err(node.fault("no shell reads a hook").help("write the program and its arguments as a list"));
    }
    node.each_text(|word| match word.contains('\0') {
        true => Err(Fault::new(word, "an argument cannot hold a zero byte")),
        false => Ok(word.to_owned()),
    })
}
