//! The part of `weir status` that is about processors and the cache.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_chain::cpu::Ids;
use weir_openflow::printable;

use crate::output::table;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CpuStatus {
    /// The NUMA node that was chosen.
    pub(super) node: u32,
    /// The one that the switch's memory comes from, if any was set.
    pub(super) memory_node: Option<u32>,
    /// The devices under the ports, and their nodes where the firmware tells.
    pub(super) nics: BTreeMap<String, Option<u32>>,
    pub(super) workers: Vec<Pinned>,
    pub(super) functions: Vec<Pinned>,
    /// With `--partition-cache`: whether allocations are being tried.
    #[serde(rename = "searching", skip_serializing_if = "Option::is_none")]
    pub(super) is_searching: Option<bool>,
    pub(super) remarks: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(super) struct Pinned {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// A list such as `2-3,8`, as for `nodes`.
    #[schema(value_type = String)]
    pub cpus: Ids,
    #[schema(value_type = String)]
    pub nodes: Ids,
    /// Null if that has failed.
    pub by: Option<PinnedBy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheShare>,
    /// Why it has failed, or why the place is not the best.
    pub remark: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum PinnedBy {
    Affinity,
    Cpuset,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(super) struct CacheShare {
    /// In resctrl. Null is the default group.
    pub group: Option<String>,
    /// In the last step, from 0 to 1.
    pub load: Option<f64>,
    pub own_ways: u32,
    /// As in resctrl's `schemata`, such as `0=7`.
    pub masks: String,
}

impl CpuStatus {
    pub(super) fn complaints(&self) -> impl Iterator<Item = String> {
        let of_one = |one: &Pinned| {
            let cgroup = one.cgroup.as_ref().map(|cgroup| format!(" (cgroup {cgroup})")).unwrap_or_default();
            Some(format!("{}{cgroup}: {}", one.name, one.remark.as_ref()?))
        };
        self.workers.iter().chain(&self.functions).filter_map(of_one).chain(self.remarks.iter().cloned())
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let memory = self.memory_node.map(|node| format!(", memory on node {node}")).unwrap_or_default();
        let nic = |(name, node): (&String, &Option<u32>)| match node {
            Some(node) => format!(", {} on node {node}", printable(name)),
            None => format!(", {} on no known node", printable(name)),
        };
        writeln!(out, "\nprocessors   node {}{memory}{}", self.node, self.nics.iter().map(nic).collect::<String>())?;
        if let Some(is_searching) = self.is_searching {
            writeln!(out, "cache        {}", if is_searching { "trying allocations" } else { "settled" })?;
        }
        self.complaints().try_for_each(|remark| writeln!(out, "             {}", printable(&remark)))?;
        let rows = self.workers.iter().chain(&self.functions).map(Pinned::row);
        if self.is_searching.is_some() {
            table(out, ["PINNED", "CPUS", "NODE", "BY", "CGROUP", "LOAD", "OWN WAYS", "MASK"], 5..7, rows)
        } else {
            table(out, ["PINNED", "CPUS", "NODE", "BY", "CGROUP"], 0..0, rows.map(|[first @ .., _, _, _]| first))
        }
    }
}

impl Pinned {
    fn row(&self) -> [String; 8] {
        let by = self.by.map_or("", |by| match by {
            PinnedBy::Affinity => "affinity",
            PinnedBy::Cpuset => "cpuset",
        });
        let cache = self.cache.as_ref();
        let cells = [
            printable(&self.name),
            self.cpus.to_string(),
            self.nodes.to_string(),
            by.into(),
            printable(self.cgroup.as_deref().unwrap_or_default()),
            cache.and_then(|cache| cache.load).map(|load| format!("{:.1}%", load * 100.0)).unwrap_or_default(),
            cache.map(|cache| cache.own_ways.to_string()).unwrap_or_default(),
            cache.map(|cache| cache.masks.clone()).unwrap_or_default(),
        ];
        cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
    }
}
