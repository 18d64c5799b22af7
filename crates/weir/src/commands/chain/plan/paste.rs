//! A placement as lines of a policy.

use std::collections::HashSet;

use weir_chain::place::{Placed, Placement};
use weir_chain::{Catalog, Instance};
use weir_policy::MAX_INSTANCES;

use crate::commands::chain::scalar;

/// The `instances` of each function whose own differ from the placement. None if no function's do.
pub fn instances(catalog: &Catalog, placement: &Placement) -> Option<String> {
    let declared = catalog.functions.iter().flat_map(|function| function.instances());
    let mut taken: HashSet<String> = declared.flat_map(|instance| instance.interfaces.clone()).collect();
    let mut lines = Vec::new();
    for group in placement.instances.chunk_by(|one, other| one.function == other.function) {
        let function = &catalog.functions[group[0].function];
        let instance = |(at, placed): (usize, &Placed)| {
            let own = match placed.declared {
                Some(declared) => function.instances()[declared].clone(),
                None => invent(catalog, placed.function, at, &mut taken),
            };
            // Without `scale`, no load would bring it in.
            let standby = own.standby && (!placed.is_active || function.scaling.is_some());
            Instance { server: Some(placed.server), standby, ..own }
        };
        let instances: Vec<_> = group.iter().enumerate().take(MAX_INSTANCES).map(instance).collect();
        if instances != function.instances() {
            lines.push(format!("  {}:\n    instances:\n", scalar(&function.name)));
            lines.extend(instances.iter().map(|instance| format!("      - {{ {} }}\n", keys(catalog, instance))));
        }
    }
    (!lines.is_empty()).then(|| format!("functions:\n{}", lines.concat()))
}

/// Names that fit an interface's 15 bytes, and addresses if the function routes.
fn invent(catalog: &Catalog, at: usize, index: usize, taken: &mut HashSet<String>) -> Instance {
    let function = &catalog.functions[at];
    let stem: String = function.name.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    let mut names = (index + 1..).map(|number| ["a", "b"].map(|side| format!("{stem}{number}-{side}")));
    let interfaces = names.find(|names| names.iter().all(|name| !taken.contains(name))).unwrap_or_default();
    taken.extend(interfaces.clone());
    let routes = function.instances().iter().any(|instance| instance.macs.is_some());
    let macs = routes.then(|| [0xa, 0xb].map(|side| [2, 0, 0, at as u8, index as u8, side]));
    Instance { interfaces, macs, ..Instance::default() }
}

fn keys(catalog: &Catalog, instance: &Instance) -> String {
    let pair = |[first, second]: [String; 2]| format!("[{}, {}]", scalar(&first), scalar(&second));
    let keys = [
        Some(format!("ports: {}", pair(instance.interfaces.clone()))),
        instance.macs.map(|macs| format!("macs: {}", pair(macs.map(weir_wire::mac::text)))),
        instance.server.map(|at| format!("server: {}", scalar(&catalog.servers[at].name))),
        instance.standby.then(|| "standby: true".into()),
        instance.cgroup.as_ref().map(|cgroup| format!("cgroup: {}", scalar(cgroup))),
    ];
    keys.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
