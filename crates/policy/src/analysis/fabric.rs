//! The settings under `fabric`, as a comparison lists them.

use std::collections::BTreeSet;

use crate::{EngineMode, Fabric, Member, Policy, Port};

pub fn values(policy: &Policy) -> Vec<(String, String)> {
    let Some(fabric) = &policy.fabric else { return Vec::new() };
    let mut all = Vec::new();
    all.extend(fabric.members.iter().flat_map(member));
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

/// The names of those that have the port.
pub fn switches(fabric: Option<&Fabric>, port: &Port) -> String {
    let members = fabric.into_iter().flat_map(|fabric| &fabric.members);
    let names: BTreeSet<_> = members.filter(|one| port.switches.contains(&one.dpid)).map(|one| &*one.name).collect();
    Vec::from_iter(names).join(", ")
}
