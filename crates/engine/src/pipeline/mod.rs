//! Rules compiled for running.
//!
//! A pipeline never changes. A reload builds another from nothing, and begins an *epoch*. [`Tables`](crate::Tables)
//! derive another from it, a *revision* of the same epoch, in which rules keep their numbers. Every part of a pipeline
//! is small, or is shared between clones and copied piecemeal, so a revision costs no more for a million rules than
//! for a thousand.

mod chunks;
mod conjunction;
mod edit;
mod index;
mod labels;
mod needs;
mod program;
mod rules;
mod stage;
mod survey;
mod table;
mod table_set;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::{HashMap, HashMapExt};

pub(crate) use chunks::Chunks;
pub(crate) use edit::Edits;
use labels::Labels;
pub(crate) use needs::Needs;
pub(crate) use program::Step;
pub use rules::Rules;
pub(crate) use rules::{Entry, Rank, Ranked};
pub(crate) use stage::{Shape, Stage};
pub(crate) use survey::Survey;
pub(crate) use table::{Concern, Table, is_worth_redoing};
pub(crate) use table_set::TableSet;

use crate::balance::Pools;
use crate::clock::Timetable;
use crate::groups::Groups;
use crate::meters::Meters;
use crate::security::{ClusterPlan, Clusters, Meter};
use crate::shortcuts::Context;
use crate::{Action, Entries, Origin, Rule};

pub const MAX_RULES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct BuildError {
    pub origin: Origin,
    pub message: String,
}

impl BuildError {
    pub(crate) fn too_many(rule: &Rule) -> Self {
        Self { origin: rule.origin.clone(), message: format!("more than {MAX_RULES} rules") }
    }
}

#[derive(Clone)]
pub struct Pipeline {
    pub(crate) epoch: u64,
    /// No other pipeline has it, and those that are derived from this one have higher ones.
    pub(crate) revision: u64,
    /// None for the first of an epoch.
    pub(crate) edits: Option<Edits>,
    rules: Rules,
    /// The ranks that its epoch has given out.
    serials: u64,
    /// Every table up to the last that has had a rule, and an empty one that stands for all the rest.
    pub(crate) tables: Vec<Table>,
    pub(crate) stages: Arc<[Stage]>,
    pub(crate) clusters: Clusters,
    pools: Arc<Pools>,
    pub groups: Groups,
    pub rate_meters: Meters,
    pub(crate) needs: Needs,
    pub(crate) context_mask: Context,
    pub(crate) labels: Labels,
    pub(crate) timetable: Arc<Timetable>,
    pub learning: Arc<weir_facts::Settings>,
    /// The epoch before this one, and for each of its rules the number here.
    heirs: Option<(u64, Arc<[Option<u32>]>)>,
}

fn new_revision() -> u64 {
    static REVISIONS: AtomicU64 = AtomicU64::new(1);
    REVISIONS.fetch_add(1, Ordering::Relaxed)
}

impl Pipeline {
    /// Among rules of equal priority the earlier wins, but a rule with the same match as an earlier one replaces it.
    /// What `previous` has in common with the new rules is carried over: counters, and what detectors have seen.
    pub fn build(entries: impl Into<Entries>, previous: Option<&Pipeline>) -> Result<Self, BuildError> {
        let Entries { rules, groups, meters } = entries.into();
        if let Some(rule) = rules.get(MAX_RULES) {
            return Err(BuildError::too_many(rule));
        }
        let mut rules = without_replaced(rules);
        rules.sort_by_key(|rule| (rule.table, Reverse(rule.priority)));
        let ancestors = previous.map_or_else(Vec::new, |previous| previous.numbers_of(&rules));
        let (programs, clusters) = compile(&rules, previous, &ancestors)?;
        let heirs = previous.map(|previous| (previous.epoch, previous.heirs_among(&rules, &ancestors).into()));
        let epoch = new_revision();
        let entry = |((rule, program), serial): ((Rule, _), _)| {
            let rank = Rank::new(rule.priority, serial);
            Entry { rule: Arc::new(rule), program, rank, born: epoch, changed: epoch }
        };
        let rules = Rules::new(rules.into_iter().zip(programs).zip(0..).map(entry));
        let mut pools = Arc::default();
        rules.entries().for_each(|(number, entry)| Pools::include(&mut pools, number, &entry.program));
        let mut pipeline = Self {
            epoch,
            revision: epoch,
            edits: None,
            serials: rules.len() as u64,
            tables: tables_of(&rules),
            stages: Arc::default(),
            pools,
            groups: Groups::new(groups, previous.map(|previous| &previous.groups)),
            rate_meters: Meters::new(meters, previous.map(|previous| &previous.rate_meters)),
            needs: Needs::default(),
            context_mask: Context::default(),
            labels: Labels::default(),
            timetable: Arc::default(),
            learning: Arc::default(),
            heirs,
            rules,
            clusters,
        };
        Survey::of(&pipeline).apply_to(&mut pipeline);
        Ok(pipeline)
    }

    /// Says how facts are learned while these rules are in force.
    pub fn learning(self, settings: weir_facts::Settings) -> Self {
        Self { learning: Arc::new(settings), ..self }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    #[inline(always)]
    pub(crate) fn table(&self, id: u8) -> &Table {
        &self.tables[usize::from(id).min(self.tables.len() - 1)]
    }

    #[inline(always)]
    pub(crate) fn stage(&self, table: u8) -> &Stage {
        &self.stages[usize::from(table).min(self.stages.len() - 1)]
    }

    /// The number under which a rule of some revision of this epoch or of the one before counts here, if any.
    pub(crate) fn renumber(&self, (epoch, revision): (u64, u64), rule: u32) -> Option<u32> {
        let (heir, revision) = match &self.heirs {
            Some((before, heirs)) if *before == epoch => ((*heirs.get(rule as usize)?)?, self.epoch),
            _ => (epoch == self.epoch).then_some((rule, revision))?,
        };
        (heir < self.rules.end() && self.rules.entry(heir).is_none_or(|entry| entry.born <= revision)).then_some(heir)
    }

    /// Every reload of a process has a number of its own, and a later one has a higher. Edits do not change it.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The security actions that count, cluster by cluster.
    pub fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.clusters.meters()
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

    /// For each rule here, the one among `rules` that goes on with its counters. What a rule with a name has counted
    /// stays with that name, whatever becomes of its flows.
    fn heirs_among(&self, rules: &[Rule], ancestors: &[Option<u32>]) -> Vec<Option<u32>> {
        let mut heirs = vec![None; self.rules.end() as usize];
        for (ancestor, number) in ancestors.iter().zip(0..) {
            ancestor.inspect(|&at| heirs[at as usize] = Some(number));
        }
        let name = |rule| Rule::ruling(rule)?.rule.as_deref();
        let numbers: HashMap<&str, u32> =
            rules.iter().zip(0..).filter_map(|(rule, number)| Some((name(rule)?, number))).collect();
        for (number, rule) in self.rules.numbered() {
            let (old, heir) = (name(rule), &mut heirs[number as usize]);
            if heir.and_then(|heir| name(&rules[heir as usize])) != old {
                *heir = old.and_then(|old| numbers.get(old).copied());
            }
        }
        heirs
    }

    /// Whether some rule has a `verdict()`.
    pub fn has_verdicts(&self) -> bool {
        self.needs.verdicts
    }

    fn numbers_of(&self, rules: &[Rule]) -> Vec<Option<u32>> {
        let numbers: HashMap<_, u32> = self.rules.numbered().map(|(number, rule)| (rule.identity(), number)).collect();
        rules.iter().map(|rule| numbers.get(&rule.identity()).copied()).collect()
    }
}

type Compiled = (Vec<Arc<[Step]>>, Clusters);

/// `ancestors` are the rules' numbers in `previous`. Rules with the same actions share their program.
fn compile(rules: &[Rule], previous: Option<&Pipeline>, ancestors: &[Option<u32>]) -> Result<Compiled, BuildError> {
    let mut plan = ClusterPlan::new(Clusters::default(), previous.map(|previous| &previous.clusters));
    let mut shared: HashMap<&[Action], Arc<[Step]>> = HashMap::default();
    let mut programs = Vec::with_capacity(rules.len());
    for (number, rule) in rules.iter().enumerate() {
        if let Some(program) = shared.get(&rule.actions[..]) {
            programs.push(program.clone());
            continue;
        }
        let ancestor = previous.and_then(|previous| Some(previous.rules.program(ancestors[number]?)));
        let program = program::compile(rule, number as u32, ancestor.unwrap_or_default(), &mut plan)?;
        if !rule.actions.iter().any(program::is_security) {
            shared.insert(&rule.actions, program.clone());
        }
        programs.push(program);
    }
    let refusal = |(rule, message): (u32, _)| BuildError { origin: rules[rule as usize].origin.clone(), message };
    Ok((programs, plan.finish().map_err(refusal)?.0))
}

/// The rules are numbered by table and precedence.
fn tables_of(rules: &Rules) -> Vec<Table> {
    let mut members: Vec<Vec<Ranked>> = Vec::new();
    for (number, Entry { rule, rank, .. }) in rules.entries() {
        members.resize_with(usize::from(rule.table) + 1, Vec::new);
        members[usize::from(rule.table)].push(Ranked { rank: *rank, number });
    }
    members.iter().map(|members| Table::new(members, rules)).collect()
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
