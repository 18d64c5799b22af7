//! Changes to single rules of a pipeline that is not yet published.

use std::sync::Arc;

use super::conjunction::is_clause;
use super::program::{self, checks, is_security};
use super::{BuildError, Entry, Pipeline, Rank, Ranked, Step, Table, new_revision};
use crate::Rule;
use crate::balance::Pools;
use crate::security::ClusterPlan;

/// How a pipeline differs from the one before it in its epoch. It may name more than has changed.
#[derive(Clone, Default)]
pub struct Edits {
    /// The revision of that one.
    pub parent: u64,
    pub rules: Vec<u32>,
    pub clusters: Vec<u32>,
    pub groups: bool,
}

impl Edits {
    pub fn sorted(mut self) -> Self {
        for numbers in [&mut self.rules, &mut self.clusters] {
            numbers.sort_unstable();
            numbers.dedup();
        }
        self
    }
}

impl Pipeline {
    /// How many rules differ from the pipeline before it, at most. Installing it takes time in proportion.
    pub fn edited_rules(&self) -> usize {
        self.edits.as_ref().map_or(self.rules.len(), |edits| edits.rules.len())
    }

    /// Makes it the successor of what it was.
    pub(crate) fn begin_revision(&mut self) -> Edits {
        self.edits = None;
        Edits { parent: std::mem::replace(&mut self.revision, new_revision()), ..Edits::default() }
    }

    /// Gives back the rule numbered `old`, which has the same identity. After an error nothing has changed.
    pub(crate) fn put(
        &mut self,
        number: u32,
        rule: Rule,
        old: Option<u32>,
        edits: &mut Edits,
    ) -> Result<Option<Entry>, BuildError> {
        let kept = self.rules.entry(number).cloned();
        let (program, changed) = match &kept {
            Some(kept) if kept.rule.actions == rule.actions => (kept.program.clone(), kept.changed),
            _ => (self.recompile(old, Some((number, &rule)), edits)?.unwrap_or_default(), self.revision),
        };
        let born = kept.as_ref().map_or(self.revision, |kept| kept.born);
        let place = kept.filter(|kept| is_clause(&kept.rule) == is_clause(&rule)).map(|kept| kept.rank);
        let replaced = old.and_then(|old| self.take_out(old, place.is_none(), edits));
        let (table, rank) = (usize::from(rule.table), place.unwrap_or(Rank::new(rule.priority, self.serials)));
        Pools::include(&mut self.pools, number, &program);
        self.rules.replace(number, Some(Entry { rule: Arc::new(rule), program, rank, born, changed }));
        if place.is_none() {
            self.serials += 1;
            self.tables.resize_with(self.tables.len().max(table + 2), Table::default);
            self.tables[table].insert(Ranked { rank, number }, &self.rules);
        }
        edits.rules.push(number);
        Ok(replaced)
    }

    pub(crate) fn remove(&mut self, number: u32, edits: &mut Edits) -> Option<Entry> {
        // Only what joins a cluster can be refused.
        let _ = self.recompile(Some(number), None, edits);
        self.take_out(number, true, edits)
    }

    /// False if none needs it.
    pub(crate) fn tidy_a_table(&mut self) -> bool {
        self.tables.iter_mut().find(|table| table.is_untidy()).map(|table| table.tidy(&self.rules)).is_some()
    }

    fn take_out(&mut self, number: u32, leaves_table: bool, edits: &mut Edits) -> Option<Entry> {
        let entry = self.rules.replace(number, None)?;
        if leaves_table {
            self.tables[usize::from(entry.rule.table)].remove(Ranked { rank: entry.rank, number }, &entry.rule);
        }
        Pools::exclude(&mut self.pools, number, &entry.program);
        edits.rules.push(number);
        Some(entry)
    }

    /// Takes one rule's security actions out of their clusters, and puts in another's. Returns that one's program.
    fn recompile(
        &mut self,
        old: Option<u32>,
        new: Option<(u32, &Rule)>,
        edits: &mut Edits,
    ) -> Result<Option<Arc<[Step]>>, BuildError> {
        let ancestor = old.map_or(&[][..], |old| self.rules.program(old));
        let inspects = checks(ancestor).next().is_some() || new.is_some_and(|it| it.1.actions.iter().any(is_security));
        let mut plan =
            ClusterPlan::new(if inspects { self.clusters.clone() } else { Default::default() }, Some(&self.clusters));
        let moves = old.map(|old| plan.withdraw(old, checks(ancestor))).unwrap_or_default();
        let program = new.map(|(number, rule)| program::compile(rule, number, ancestor, &mut plan)).transpose()?;
        if !inspects {
            return Ok(program);
        }
        let origin = || new.map(|(_, rule)| rule.origin.clone()).unwrap_or_default();
        let (clusters, touched) = plan.finish().map_err(|(_, message)| BuildError { origin: origin(), message })?;
        self.clusters = clusters;
        edits.clusters.extend(touched);
        for moved in moves {
            let Some(entry) = self.rules.entry(moved.rule).cloned() else { continue };
            let program = program::after(&entry.program, &moved);
            self.rules.replace(moved.rule, Some(Entry { program, changed: self.revision, ..entry }));
            edits.rules.push(moved.rule);
        }
        Ok(program)
    }
}
