//! The settings under `fabric`, as a comparison lists them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::{Control, EngineMode, Fabric, Guard, Member, Policy, Port};

pub fn values(policy: &Policy) -> Vec<(String, String)> {
    let Some(fabric) = &policy.fabric else { return Vec::new() };
    let mut all = Vec::new();
    all.extend(fabric.members.iter().flat_map(member));
    all.extend(fabric.control.iter().flat_map(|it| control(it, fabric)));
    all.extend(guard(fabric.guard));
    all
}

fn member(Member { name, dpid, table_size, engine, .. }: &Member) -> [(String, String); 2] {
    let (section, key, value) = match engine {
        None => ("switches", "table_size", table_size.map(|size| size.to_string()).unwrap_or_default()),
        Some(EngineMode::Active) => ("engines", "mode", "active".into()),
        Some(EngineMode::Passive) => ("engines", "mode", "passive".into()),
    };
    [("dpid", format!("{dpid:x}")), (key, value)].map(|(key, value)| (format!("fabric.{section}.{name}.{key}"), value))
}

fn control(control: &Control, fabric: &Fabric) -> Vec<(String, String)> {
    let listed = |addresses: &[IpAddr]| Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(", ");
    let mut all =
        vec![("address".into(), listed(&control.addresses)), ("failover".into(), control.failover.to_string())];
    for member in &control.members {
        let values = [
            ("switch", fabric.member(member.switch).map(|switch| switch.name.to_string()).unwrap_or_default()),
            ("interface", member.interface.clone()),
            ("mac", weir_wire::mac::text(member.mac)),
            ("address", listed(&member.addresses)),
        ];
        all.extend(values.map(|(key, value)| (format!("members.{}.{key}", member.name), value)));
    }
    all.into_iter().map(|(key, value): (String, _)| (format!("fabric.control.{key}"), value)).collect()
}

fn guard(Guard { is_on, window, threshold, new_hosts, seconds }: Guard) -> Vec<(String, String)> {
    if !is_on {
        return vec![("fabric.guard".into(), "off".into())];
    }
    let counts = [("threshold", threshold.to_string()), ("new_hosts", new_hosts.to_string())];
    let times = [("window", format!("{window:?}")), ("for", format!("{seconds}s"))];
    counts.into_iter().chain(times).map(|(key, value)| (format!("fabric.guard.{key}"), value)).collect()
}

/// The names of those that have the port.
pub fn switches(fabric: Option<&Fabric>, port: &Port) -> String {
    let members = fabric.into_iter().flat_map(|fabric| &fabric.members);
    let own = foldhash::HashSet::from_iter(&port.switches);
    let names: BTreeSet<_> = members.filter(|one| own.contains(&one.dpid)).map(|one| &*one.name).collect();
    Vec::from_iter(names).join(", ")
}
