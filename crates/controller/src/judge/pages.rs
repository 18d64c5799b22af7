//! From the compiler's text to pages, which stay the same `Arc` for as long as their flows do.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use weir_engine::Rule;
use weir_engine::security::{Elsewhere, Files};
use weir_openflow::message::FlowMod;
use weir_policy::{Edge, Policy, Site, Station, Tables};

use crate::kept::{Kept, unless_same};
use crate::{Page, Program};

/// What all edges of one kind have of a policy.
pub struct Shared {
    pub tables: Tables,
    /// By table.
    pub pages: BTreeMap<u8, Arc<Page>>,
}

impl Shared {
    pub fn compile(policy: &Policy, edge: &Edge, earlier: Option<Self>) -> Result<Self, String> {
        let tables = weir_policy::compile(policy, &Site::Fabric(edge.clone())).map_err(|error| error.to_string())?;
        let rules = tables.rules(weir_inspect::ACTIONS, &mut Files::on(Elsewhere), &Default::default());
        let mut by_table: BTreeMap<u8, Page> = BTreeMap::new();
        for flow in flows(&rules.map_err(|error| error.to_string())?) {
            by_table.entry(flow.table).or_default().flows.push(flow);
        }
        let earlier = earlier.map(|earlier| earlier.pages).unwrap_or_default();
        let pages = by_table.into_iter().map(|(table, page)| (table, unless_same(earlier.get(&table), page)));
        Ok(Self { tables, pages: pages.collect() })
    }
}

/// Of two with one identity the later counts, as in a flow file.
fn flows(rules: &[Rule]) -> Vec<FlowMod> {
    let mut seen = HashSet::default();
    let mut flows: Vec<_> = rules.iter().rev().filter(|rule| seen.insert(rule.identity())).map(Into::into).collect();
    flows.reverse();
    flows
}

/// The flows of many hosts in `N` pages, so that one host changes one of them.
pub struct Shards<T, const N: usize> {
    all: [Kept<Vec<T>>; N],
    keys: RandomState,
}

impl<T, const N: usize> Default for Shards<T, N> {
    fn default() -> Self {
        Self { all: std::array::from_fn(|_| Kept::default()), keys: RandomState::default() }
    }
}

impl<T: Copy + PartialEq, const N: usize> Shards<(Station, T), N> {
    pub fn update(
        &mut self,
        hosts: Vec<(Station, T)>,
        write: impl Fn(&[(Station, T)]) -> String,
    ) -> Result<(), String> {
        let mut dealt: [Vec<_>; N] = std::array::from_fn(|_| Vec::new());
        hosts.into_iter().for_each(|host| dealt[self.keys.hash_one(host.0.mac) as usize % N].push(host));
        for (kept, hosts) in self.all.iter_mut().zip(dealt) {
            kept.renew(hosts, |hosts| Page::parse(&write(hosts))).clone()?;
        }
        Ok(())
    }

    pub fn add_to(&self, name: &'static str, program: &mut Program) {
        let pages = self.all.iter().zip(0..).filter_map(|(kept, number)| Some((kept.draft().as_ref().ok()?, number)));
        pages.filter(|(page, _)| !page.flows.is_empty()).for_each(|(page, number)| program.add((name, number), page));
    }
}
