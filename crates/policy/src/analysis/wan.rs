//! The settings of a gateway, for a diff.

use std::fmt::Display;
use std::net::IpAddr;

use humantime::format_duration;

use crate::{Carrier, Check, Choice, Damping, Handoff, Method, Policy, Rule, Uplink, Wan};

pub fn values(policy: &Policy) -> Vec<(String, String)> {
    let Some(wan) = &policy.wan else { return Vec::new() };
    let own = [
        // The first makes its MAC address, so the order counts.
        ("address", listed(&wan.addresses)),
        ("vlan", listed(wan.vlan)),
        ("advertise", listed(wan.advertises.then_some(true))),
        ("handoff", spell(&wan.handoff, wan)),
        ("links", listed(wan.links.iter().map(|link| &link.name))),
        ("proxy.port", listed(wan.proxy.as_ref().map(|proxy| proxy.port))),
    ];
    let own = own.into_iter().map(|(key, value)| (format!("wan.{key}"), value));
    let links = wan.links.iter().flat_map(|link| {
        link_values(link).into_iter().map(|(key, value)| (format!("wan.links.{}.{key}", link.name), value))
    });
    let peers = wan.proxy.iter().flat_map(|proxy| &proxy.peers).flat_map(|peer| {
        [("address", listed(&peer.addresses)), ("net", sorted(&peer.nets))]
            .map(|(key, value)| (format!("wan.proxy.peers.{}.{key}", peer.name), value))
    });
    own.chain(links).chain(peers).collect()
}

/// How a rule's connections choose a link, as a file would say it. None without a gateway.
pub fn handoff(policy: &Policy, rule: &Rule) -> Option<String> {
    policy.wan.as_ref().map(|wan| spell(rule.handoff.as_ref().unwrap_or(&wan.handoff), wan))
}

fn spell(Handoff { choice, links }: &Handoff, wan: &Wan) -> String {
    let names = Vec::from_iter(links.iter().filter_map(|&at| Some(&wan.links.get(at)?.name)));
    let (word, names) = match choice {
        Choice::Priority => ("priority", listed(names)),
        Choice::Balance => ("balance", sorted(&names)),
        Choice::Proxy => ("proxy", String::new()),
    };
    if names.is_empty() { word.into() } else { format!("{{ {word}: [{names}] }}") }
}

/// The pattern names every field, so that a new one cannot be forgotten here.
fn link_values(link: &Uplink) -> [(&'static str, String); 11] {
    let Uplink { name: _, place: _, carrier, ends, dhcp: _, nat, to, from, subnets, weight, mtu, check, damping } =
        link;
    let carrier = match carrier {
        Carrier::Interface(name) => ("interface", name.clone()),
        Carrier::Tunnel(it) => ("tunnel", format!("{} to {}, key {}, port {}", it.local, it.remote, it.key, it.port)),
    };
    let Check { method, interval, misses } = check;
    let timing = format!("every {}, {misses} misses", format_duration(*interval));
    let check = match method {
        Method::Bfd => ("bfd", timing),
        Method::Probe(targets) => {
            ("probe", format!("{} {timing}", sorted(&Vec::from_iter(targets.iter().copied().map(or_dhcp)))))
        }
    };
    let &Damping { least, most } = damping;
    [
        carrier,
        ("address", listed(ends.iter().flatten().map(|ends| or_dhcp(ends.address)))),
        ("gateway", listed(ends.iter().flatten().map(|ends| or_dhcp(ends.gateway)))),
        ("nat", listed(["ipv4", "ipv6"].iter().zip(nat).filter_map(|(word, is_on)| is_on.then_some(word)))),
        ("to", sorted(to)),
        ("from", sorted(from)),
        ("subnet", sorted(subnets)),
        ("weight", weight.to_string()),
        ("mtu", listed(*mtu)),
        check,
        ("damping", format!("{} to {}", format_duration(least), format_duration(most))),
    ]
}

fn or_dhcp(address: IpAddr) -> String {
    if address.is_unspecified() { "dhcp".into() } else { address.to_string() }
}

fn listed(values: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(", ")
}

fn sorted(values: &[impl Display + Ord]) -> String {
    listed(std::collections::BTreeSet::from_iter(values))
}
