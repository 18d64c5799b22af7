//! How two policies differ, besides in what their rules decide.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use weir_engine::queues::{Plan, Queue};

use super::spelling::{addresses, macs, numbers, services};
use super::{catalog, fabric, wan};
use crate::{Axis, Change, Host, Link, Policy, Port, PortId, Profile, Ranges, Translation};

/// A key that is not in a file has no value there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Such as `mode` or `ports.office.vlan`.
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub fn compare(old: &Policy, new: &Policy) -> Vec<Setting> {
    let (renamed, mut settings) = (renamed_profiles(old, new), Vec::new());
    let mut compare = |key: String, old: Option<String>, new: Option<String>| {
        settings.extend((old != new).then_some(Setting { key, old, new }));
    };
    // A port goes by its new name.
    let renamed_port = |id| new.port(new.counterpart(old, id)).or(old.port(id)).map(|port| port.name.clone());
    let new_port = |id| new.port(id).map(|port| port.name.clone());
    let mut before = values(old, renamed_port);
    for (key, value) in values(new, new_port) {
        compare(key.clone(), before.swap_remove(&key), Some(value));
    }
    before.sort_keys();
    before.into_iter().for_each(|(key, value)| compare(key, Some(value), None));

    let before: IndexSet<_> = old.translations.iter().map(|one| translation(one, renamed_port)).collect();
    let now: IndexSet<_> = new.translations.iter().map(|one| translation(one, new_port)).collect();
    before.difference(&now).for_each(|(key, text)| compare(key.to_string(), Some(text.clone()), None));
    now.difference(&before).for_each(|(key, text)| compare(key.to_string(), None, Some(text.clone())));
    // The first that matches applies.
    let mut kept = before.intersection(&now).zip(now.intersection(&before));
    if let Some(((key, was), (_, is))) = kept.find(|(was, is)| was != is) {
        compare(key.to_string(), Some(format!("first {was}")), Some(format!("first {is}")));
    }

    // One that no rule names in either file does nothing, and one that rules begin to name shows with their traffic.
    let (used_before, used_now) = (used_profiles(old), used_profiles(new));
    for (name, profile) in used_before {
        if let Some(&same) = used_now.get(renamed.get(name).unwrap_or(name)) {
            compare(format!("inspect.{name}"), Some(inspectors(profile)), Some(inspectors(same)));
        }
    }
    settings
}

/// The new name of each profile that has lost its old one and is otherwise the same.
pub fn renamed_profiles(old: &Policy, new: &Policy) -> HashMap<Arc<str>, Arc<str>> {
    let (old, new) = (used_profiles(old), used_profiles(new));
    let mut fresh: HashMap<String, Vec<Arc<str>>> = HashMap::default();
    for (&name, profile) in new.iter().rev().filter(|(name, _)| !old.contains_key(*name)) {
        fresh.entry(inspectors(profile)).or_default().push(name.clone());
    }
    let gone = old.iter().filter(|(name, _)| !new.contains_key(*name));
    gone.filter_map(|(&name, profile)| Some((name.clone(), fresh.get_mut(&inspectors(profile))?.pop()?))).collect()
}

fn used_profiles(policy: &Policy) -> IndexMap<&Arc<str>, &Profile> {
    let built_in = policy.catalog.chains.iter().filter(|chain| chain.is_used).flat_map(|it| policy.profiles_in(it));
    let used: BTreeSet<_> = policy.rules.iter().flat_map(|rule| &rule.inspect).copied().chain(built_in).collect();
    used.into_iter().map(|at| (&policy.profiles[at].name, &policy.profiles[at])).collect()
}

fn inspectors(profile: &Profile) -> String {
    let each = profile.inspectors.iter().map(|inspector| {
        let parameters = inspector.parameters.iter().map(|(name, value)| format!("{name}={value}"));
        format!("{}({})", inspector.action, in_order(parameters, ","))
    });
    in_order(each, ", ")
}

fn in_order(items: impl Iterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(BTreeSet::from_iter(items)).join(separator)
}

/// Each in one spelling, so that equal meanings compare equal.
fn values(policy: &Policy, port_name: impl Fn(PortId) -> Option<Arc<str>>) -> IndexMap<String, String> {
    let port_name = |id| port_name(id).as_deref().unwrap_or_default().to_owned();
    let wires = policy.wires.iter().map(|&ends| format!("[{}]", in_order(ends.into_iter().map(port_name), ", ")));
    let file = [
        ("mode", if policy.audit { "audit" } else { "enforce" }.into()),
        ("timezone", policy.timezone.clone().unwrap_or_default()),
        ("resolvers", in_order(policy.resolvers.iter().map(ToString::to_string), ", ")),
        ("dns_grace", policy.dns_grace.map(|seconds| format!("{seconds}s")).unwrap_or_default()),
        ("classes", policy.classes.as_ref().map(|(path, _)| path.clone()).unwrap_or_default()),
        ("non_ip", ether_types(&policy.non_ip)),
        ("wire", in_order(wires, ", ")),
    ];
    let ports = policy.numbered_ports().filter(|(_, port)| port.link != Link::Wan).flat_map(|(id, port)| {
        let name = port_name(id);
        let switches = ("switch", fabric::switches(policy.fabric.as_ref(), port));
        port_values(port).into_iter().chain([switches]).map(move |(key, value)| (format!("ports.{name}.{key}"), value))
    });
    let queues = policy
        .rules
        .iter()
        .filter_map(|rule| Some((format!("rules.{}.queue", rule.name), rule.queue.as_ref()?.0.to_string())));
    let all = file.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(ports).chain(queues);
    all.chain(catalog::values(&policy.catalog))
        .chain(fabric::values(policy))
        .chain(portal_values(policy))
        .chain(wan::values(policy))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

fn portal_values(policy: &Policy) -> impl Iterator<Item = (String, String)> {
    let listed = |groups: &[String]| in_order(groups.iter().cloned(), ", ");
    let portal = policy.portal.iter().flat_map(move |portal| {
        let title = portal.title.clone().unwrap_or_default();
        [("portal", "present".into()), ("portal.title", title), ("portal.groups", listed(&portal.groups))]
    });
    let offers = policy.offers().flat_map(move |(rule, offer)| {
        let users = if offer.users.is_empty() { "any".into() } else { listed(&offer.users) };
        let longest = humantime::format_duration(offer.longest).to_string();
        let terms = [("users", users), ("for", longest), ("approval", listed(&offer.approvers))];
        terms.map(|(key, value)| (format!("rules.{}.offer.{key}", rule.name), value))
    });
    portal.map(|(key, value)| (key.to_owned(), value)).chain(offers)
}

fn port_values(port: &Port) -> [(&'static str, String); 9] {
    let listed = |values: &Option<Ranges>, spell: fn(&Ranges) -> Vec<String>| {
        values.as_ref().map(spell).unwrap_or_default().join(", ")
    };
    let flag = |is_on: bool| if is_on { "true" } else { "" }.to_owned();
    let link = match &port.link {
        Link::None | Link::Wan => ("interface", String::new()),
        Link::Interface(name) => ("interface", name.clone()),
        Link::Bridge(name) => ("bridge", name.clone()),
        // Who may manage it is a rule.
        Link::Host(Host { interfaces, managed }) => {
            let names = interfaces.iter().map(|(name, _)| name.clone());
            let own = if managed.is_some() { "the machine, with `management`" } else { "the machine" };
            ("interface", in_order(names.chain([own.into()]), ", "))
        }
    };
    [
        link,
        ("vlan", port.vlan.map(|vlan| vlan.to_string()).unwrap_or_default()),
        ("vlans", listed(&port.vlans, numbers)),
        // They also guard ARP and neighbour discovery, which no rule judges.
        ("net", listed(&port.net, addresses)),
        ("mac", listed(&port.mac, macs)),
        ("dhcp_server", flag(port.dhcp_server)),
        ("router", flag(port.router)),
        ("rate", port.queues.as_ref().map(|plan| plan.rate().to_string()).unwrap_or_default()),
        ("queues", in_order(port.queues.iter().flat_map(Plan::queues).filter_map(queue), ", ")),
    ]
}

/// None for a default queue that the file does not mention.
fn queue(Queue { name, min, max, priority, .. }: &Queue) -> Option<String> {
    let rates = [("min", min), ("max", max)].into_iter().filter_map(|(key, rate)| Some(format!("{key}={},", (*rate)?)));
    Some(format!("{}({}priority={priority})", name.as_ref()?, rates.collect::<String>()))
}

/// With the section that it is in. A balancer's name changes no traffic.
fn translation(one: &Translation, port_name: impl Fn(PortId) -> Option<Arc<str>>) -> (&'static str, String) {
    let ports = |ids: &[PortId]| in_order(ids.iter().filter_map(|&id| Some(port_name(id)?.to_string())), " ");
    let services = if one.service == Axis::Service.domain() { Vec::new() } else { services(&one.service) };
    let (key, change) = match &one.change {
        Change::Source(range) if range.start() == range.end() => ("nat", format!("source {}", range.start())),
        Change::Source(range) => ("nat", format!("source {}-{}", range.start(), range.end())),
        Change::Destination(address, None) => ("nat", format!("destination {address}")),
        Change::Destination(address, Some(port)) => ("nat", format!("destination {address} port {port}")),
        Change::Balance(balancer) => {
            let backends = balancer.backends.iter().map(|(backend, weight)| format!("{backend}*{weight}"));
            let persistent = if balancer.persistent { ", persistent" } else { "" };
            let check = balancer.check.as_ref().map_or(String::new(), |check| format!(", check({check})"));
            ("balancers", format!("backends {}{persistent}{check}", in_order(backends, " ")))
        }
    };
    let terms = [
        ("from", addresses(&one.from).join(" ")),
        ("to", addresses(&one.to).join(" ")),
        ("service", services.join(" ")),
        ("in", ports(&one.in_ports)),
        ("out", ports(&one.out_ports)),
        ("answering for", in_order(one.virtual_addresses.iter().map(ToString::to_string), " ")),
    ];
    let terms = terms.into_iter().filter(|term| !term.1.is_empty()).map(|(word, values)| format!(", {word} {values}"));
    (key, change + &terms.collect::<String>())
}

fn ether_types(types: &Ranges) -> String {
    let spell = |number| if number < 0x0600 { "llc".into() } else { format!("{number:#06x}") };
    let is_any = Ranges::from(0x05ff..=0xffff).is_within(types);
    if is_any { "any".into() } else { in_order(types.iter().flatten().map(spell), ", ") }
}
