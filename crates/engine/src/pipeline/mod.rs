//! Rules compiled for running. A pipeline never changes; a reload builds another.

mod needs;
mod program;
mod stage;
mod table;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::{HashMap, HashMapExt};
use weir_facts::LabelIndex;

pub(crate) use needs::Needs;
pub(crate) use program::Step;
pub(crate) use stage::{Shape, Stage};
pub(crate) use table::Table;

use crate::balance::Pools;
use crate::clock::Timetable;
use crate::security::{Cluster, Meter};
use crate::shortcuts::Context;
use crate::{Origin, Rule};

pub const MAX_RULES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct BuildError {
    pub origin: Origin,
    pub message: String,
}

pub struct Pipeline {
    pub(crate) epoch: u64,
    rules: Vec<Rule>,
    /// The actions of each rule. Rules with the same actions share them.
    pub(crate) programs: Vec<Arc<[Step]>>,
    /// Every table up to the last that has a rule or is named by one.
    pub(crate) tables: Vec<Table>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) clusters: Vec<Cluster>,
    pools: Pools,
    pub groups: crate::groups::Groups,
    pub rate_meters: crate::meters::Meters,
    pub(crate) needs: Needs,
    pub(crate) context_mask: Context,
    pub(crate) labels: LabelIndex,
    pub(crate) timetable: Timetable,
    pub learning: Arc<weir_facts::Settings>,
    /// The epoch of the pipeline before this one, and for each rule its number there.
    pub(crate) ancestry: Option<(u64, Vec<Option<u32>>)>,
    /// For each rule of the pipeline before this one, its number here.
    heirs: Vec<Option<u32>>,
}

impl Pipeline {
    /// Among rules of equal priority the earlier wins, but a rule with the same match as an earlier one replaces it.
    /// What `previous` has in common with the new rules is carried over: counters, and what detectors have seen.
    pub fn build(entries: impl Into<crate::Entries>, previous: Option<&Pipeline>) -> Result<Self, BuildError> {
        let crate::Entries { rules, groups, meters } = entries.into();
        static EPOCHS: AtomicU64 = AtomicU64::new(1);
        if let Some(rule) = rules.get(MAX_RULES) {
            return Err(BuildError { origin: rule.origin.clone(), message: format!("more than {MAX_RULES} rules") });
        }
        let mut rules = without_replaced(rules);
        rules.sort_by_key(|rule| (rule.table, Reverse(rule.priority)));
        let ancestors = previous.map(|previous| previous.numbers_of(&rules));
        let (programs, clusters) = program::compile(&rules, previous.zip(ancestors.as_deref()))?;
        let tables = table::build(&rules);
        let mut heirs = vec![None; previous.map_or(0, |previous| previous.rules.len())];
        for (ancestor, number) in ancestors.iter().flatten().zip(0..) {
            ancestor.inspect(|&at| heirs[at as usize] = Some(number));
        }
        previous.inspect(|previous| previous.follow_names(&rules, &mut heirs));
        Ok(Self {
            epoch: EPOCHS.fetch_add(1, Ordering::Relaxed),
            stages: stage::plan(&rules, tables.len()),
            pools: Pools::of(&rules),
            groups: crate::groups::Groups::new(groups, previous.map(|previous| &previous.groups)),
            rate_meters: crate::meters::Meters::new(meters, previous.map(|previous| &previous.rate_meters)),
            needs: Needs::of(&rules),
            context_mask: Context::mask(&rules),
            labels: LabelIndex::new(rules.iter().flat_map(|rule| &rule.label)),
            timetable: Timetable::of(&rules),
            learning: Arc::default(),
            ancestry: previous.map(|previous| previous.epoch).zip(ancestors),
            heirs,
            rules,
            programs,
            tables,
            clusters,
        })
    }

    /// Says how facts are learned while these rules are in force.
    pub fn learning(self, settings: weir_facts::Settings) -> Self {
        Self { learning: Arc::new(settings), ..self }
    }

    /// By table, then by precedence. A rule's position here is its number in counters and traces.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The number here of a rule of this pipeline or of the one before, unless it is gone.
    pub(crate) fn renumber(&self, epoch: u64, rule: u32) -> Option<u32> {
        match &self.ancestry {
            Some((before, _)) if *before == epoch => self.heirs[rule as usize],
            _ => (epoch == self.epoch).then_some(rule),
        }
    }

    /// Every pipeline of a process has a number of its own, and a later one has a higher.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The security actions that count, cluster by cluster.
    pub fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.clusters.iter().flat_map(|cluster| &cluster.meters)
    }

    pub fn pools(&self) -> &Pools {
        &self.pools
    }

    /// Whether packets can change addresses or ports on their way, so that one connection has several tuples.
    pub fn changes_tuples(&self) -> bool {
        self.needs.changes_tuples
    }

    /// Whether some rule asks what is known of a connection.
    pub fn uses_facts(&self) -> bool {
        self.needs.facts
    }

    /// Whether what becomes of a connection depends on what other packets have taught.
    pub fn uses_identities(&self) -> bool {
        self.needs.names
    }

    /// What a rule with a name has counted stays with that name, whatever becomes of its flows.
    fn follow_names(&self, rules: &[Rule], heirs: &mut [Option<u32>]) {
        let name = |rule| Rule::ruling(rule)?.rule.as_deref();
        let numbers: HashMap<&str, u32> =
            rules.iter().zip(0..).filter_map(|(rule, number)| Some((name(rule)?, number))).collect();
        for (old, heir) in self.rules.iter().map(name).zip(heirs) {
            if heir.and_then(|heir| name(&rules[heir as usize])) != old {
                *heir = old.and_then(|old| numbers.get(old).copied());
            }
        }
    }

    /// Whether some rule has a `verdict()`.
    pub fn has_verdicts(&self) -> bool {
        self.needs.verdicts
    }

    fn numbers_of(&self, rules: &[Rule]) -> Vec<Option<u32>> {
        let numbers: HashMap<_, u32> = self.rules.iter().map(Rule::identity).zip(0..).collect();
        rules.iter().map(|rule| numbers.get(&rule.identity()).copied()).collect()
    }
}

fn without_replaced(mut rules: Vec<Rule>) -> Vec<Rule> {
    let mut latest = HashMap::with_capacity(rules.len());
    let mut keep = vec![true; rules.len()];
    for (at, rule) in rules.iter().enumerate() {
        if let Some(earlier) = latest.insert(rule.identity(), at) {
            keep[earlier] = false;
        }
    }
    let mut keep = keep.into_iter();
    rules.retain(|_| keep.next().unwrap_or(true));
    rules
}
