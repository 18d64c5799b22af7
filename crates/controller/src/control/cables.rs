//! The trunks that have ever worked. A link that is down now may be the only way when no controller is left to add it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::plan::ranks_towards;
use crate::{Dpid, Fabric, Jack, Records};

pub const RECORD: &str = "control/links";

/// Each is here from both ends. A port has one, so there are no more of them than of ports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cables(BTreeMap<Jack, End>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// Of this end's port.
    pub name: String,
    pub far: Jack,
}

impl Cables {
    pub fn read(records: &Records) -> Self {
        Self(records.get::<Vec<_>>(RECORD).into_iter().flatten().collect())
    }

    pub fn record(&self) -> Option<Vec<u8>> {
        serde_json::to_vec(&Vec::from_iter(&self.0)).ok().filter(|_| !self.0.is_empty())
    }

    /// Adds the trunks that work, and forgets those of which an end has become something else.
    pub fn review(&mut self, fabric: &Fabric) {
        for &switch in fabric.switches.keys() {
            for (port, far) in fabric.trunks_of(switch) {
                let jack = Jack { switch, port };
                self.0.extend(fabric.port(jack).map(|port| (jack, End { name: port.name.clone(), far })));
            }
        }
        self.0.retain(|jack, end| {
            fabric.member(jack.switch).is_some_and(|member| member.engine.is_none())
                && fabric.policy.entry_at(jack.switch, &end.name).is_none()
                && fabric.port(*jack).is_none_or(|port| port.name == end.name)
                && fabric.links.get(jack).is_none_or(|far| *far == end.far)
        });
        let links = self.links(|_| true);
        self.0.retain(|jack, end| links.get(&end.far) == Some(jack));
    }

    pub fn of(&self, switch: Dpid) -> impl Iterator<Item = (u32, &End)> + Clone {
        self.0.range(Jack::all_of(switch)).map(|(jack, end)| (jack.port, end))
    }

    /// Those between such switches.
    pub fn links(&self, among: impl Fn(Dpid) -> bool) -> BTreeMap<Jack, Jack> {
        let ends = self.0.iter().map(|(&jack, end)| (jack, end.far));
        ends.filter(|(jack, far)| among(jack.switch) && among(far.switch)).collect()
    }

    /// For fixed routes, which survive one failure and cannot tell a silent link. So a link that is known to have failed
    /// is among them only if nothing else joins its ends.
    pub fn for_fixed_routes(&self, fabric: &Fabric) -> BTreeMap<Jack, Jack> {
        let (mut working, failed): (BTreeMap<_, _>, BTreeMap<_, _>) =
            self.links(|_| true).into_iter().partition(|(jack, _)| fabric.links.contains_key(jack));
        let mut islands = BTreeMap::new();
        for &Jack { switch, .. } in failed.keys() {
            if !islands.contains_key(&switch) {
                islands.extend(ranks_towards(&working, switch).into_keys().map(|reached| (reached, switch)));
            }
        }
        working.extend(failed.into_iter().filter(|(jack, far)| islands.get(&jack.switch) != islands.get(&far.switch)));
        working
    }
}
