//! The settings of `servers`, `functions` and `chains`, for comparing two files.

use std::time::Duration;

use weir_chain::{Catalog, Chain, Failure, Function, Instance, Scaling, Scope, Server};
use weir_wire::mac;

use super::spelling::{addresses, services};
use crate::Ranges;

type Values = Vec<(&'static str, String)>;

/// Each in one spelling, so that equal meanings compare equal. What is not set is empty.
pub fn values(catalog: &Catalog) -> Vec<(String, String)> {
    let outside = catalog.functions.iter().filter(|one| !one.is_built_in());
    let entries = (catalog.servers.iter().map(|one| ("servers", &one.name, server(one))))
        .chain(outside.map(|one| ("functions", &one.name, function(one, catalog))))
        .chain(catalog.chains.iter().map(|one| ("chains", &one.name, chain(one, catalog))));
    let mut all = Vec::new();
    for (section, name, values) in entries {
        all.extend(values.into_iter().map(|(key, value)| (format!("{section}.{name}.{key}"), value)));
    }
    for one in &catalog.servers {
        let later = catalog.servers.iter().zip(&one.delays).filter(|(other, _)| other.name > one.name);
        all.extend(later.map(|(other, &delay)| (format!("servers.{}.delay.{}", one.name, other.name), time(delay))));
    }
    all
}

fn server(Server { address, cpus, memory, .. }: &Server) -> Values {
    vec![("address", given(*address, text)), ("cpus", given(*cpus, text)), ("memory", given(*memory, size))]
}

fn function(function: &Function, catalog: &Catalog) -> Values {
    let Function { profile, on_failure, timeout, cpus, memory, servers, scaling, .. } = function;
    let instances = function.instances().iter().map(|one| instance(one, catalog));
    vec![
        ("reads", format!("[{}]", profile.reads.names().join(", "))),
        ("writes", profile.writes.names().join(", ")),
        ("drops", flag(profile.drops)),
        ("stateful", flag(profile.stateful)),
        ("opaque", flag(profile.opaque)),
        ("encrypts", flag(profile.encrypts)),
        ("match", scope(&profile.scope)),
        ("delay", unless(profile.delay, 0, time)),
        ("rate", given(profile.rate, rate)),
        ("instances", sorted(instances).join("; ")),
        ("addresses", addresses(&function.addresses).join(", ")),
        ("on_failure", unless(*on_failure, Failure::Closed, |_| "open".into())),
        ("timeout", given(*timeout, time)),
        ("cpus", unless(*cpus, 1.0, text)),
        ("memory", unless(*memory, 0, size)),
        ("servers", sorted(servers.iter().map(|&at| catalog.servers[at].name.to_string())).join(", ")),
        ("scale", given(scaling.as_ref(), scale)),
    ]
}

fn instance(Instance { interfaces, macs, server, switch, standby, cgroup }: &Instance, catalog: &Catalog) -> String {
    phrase([
        ("ports", interfaces.join(" ")),
        ("macs", given(*macs, |macs| macs.map(mac::text).join(" "))),
        ("server", given(*server, |at| catalog.servers[at].name.to_string())),
        ("switch", given(*switch, |dpid| format!("{dpid:x}"))),
        ("cgroup", given(cgroup.as_ref(), text)),
        ("standby", flag(*standby)),
    ])
}

fn chain(chain: &Chain, catalog: &Catalog) -> Values {
    let server = |at: usize| catalog.servers[at].name.to_string();
    vec![
        ("functions", Vec::from_iter(catalog.functions_of(chain).map(|function| &*function.name)).join(", ")),
        ("parallel", unless(!chain.stays_sequential, true, text)),
        ("overhead", given(chain.overhead, time)),
        ("rate", given(chain.rate, rate)),
        ("wait", given(chain.wait, time)),
        ("enters", given(chain.enters, server)),
        ("leaves", given(chain.leaves, server)),
    ]
}

fn scope(Scope { src, dst, service, .. }: &Scope) -> String {
    let set = |values: &Option<Ranges>, spell: fn(&Ranges) -> Vec<String>| {
        given(values.as_ref(), |values| format!("[{}]", spell(values).join(", ")))
    };
    phrase([("from", set(src, addresses)), ("to", set(dst, addresses)), ("service", set(service, services))])
}

fn scale(Scaling { above, below, hold, hook }: &Scaling) -> String {
    let [above, below] = [above, below].map(|share| format!("{}%", (share * 100.0) as f32));
    let hook = unless(&hook[..], &[], |words| format!("{words:?}"));
    phrase([("above", above), ("below", below), ("for", time(*hold)), ("hook", hook)])
}

fn phrase<const N: usize>(terms: [(&str, String); N]) -> String {
    let given = terms.into_iter().filter(|(_, value)| !value.is_empty());
    Vec::from_iter(given.map(|(key, value)| format!("{key} {value}"))).join(", ")
}

fn sorted(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items
}

fn given<T>(value: Option<T>, spell: impl FnOnce(T) -> String) -> String {
    value.map(spell).unwrap_or_default()
}

fn unless<T: PartialEq>(value: T, usual: T, spell: impl FnOnce(T) -> String) -> String {
    given(Some(value).filter(|value| *value != usual), spell)
}

fn text(value: impl ToString) -> String {
    value.to_string()
}

fn flag(is_on: bool) -> String {
    unless(is_on, false, text)
}

fn time(nanos: u64) -> String {
    format!("{:?}", Duration::from_nanos(nanos)).replace('µ', "u")
}

fn rate(packets: f64) -> String {
    format!("{}kpps", packets / 1e3)
}

fn size(bytes: u64) -> String {
    format!("{}MB", bytes as f64 / f64::from(1 << 20))
}
