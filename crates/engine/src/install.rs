//! Changes a worker over to another pipeline: wholly after a reload, and after edits only where they reach.

use std::sync::Arc;

use crate::pipeline::{Edits, Entry, Ranked};
use crate::{Pipeline, Traffic, Worker};

impl Worker {
    /// Every later packet meets the new rules. Connections stay. Returns the old pipeline, which is slow to drop if
    /// it is large and the new one shares little of it.
    pub fn install(&mut self, pipeline: Arc<Pipeline>) -> Arc<Pipeline> {
        let old = std::mem::replace(&mut self.pipeline, pipeline.clone());
        match &pipeline.edits {
            Some(edits) if edits.parent == old.revision => self.follow_edits(&old, &pipeline, edits),
            _ => self.start_over(&old, &pipeline),
        }
        old
    }

    fn start_over(&mut self, old: &Pipeline, new: &Pipeline) {
        let state = &mut self.state;
        let counters =
            std::mem::replace(&mut state.rule_counters, vec![Traffic::default(); new.rules().end() as usize]);
        for ((number, rule), traffic) in
            old.rules().numbered().filter_map(|it| Some((it, *counters.get(it.0 as usize)?)))
        {
            match new.renumber((old.epoch, old.revision), number).filter(|&heir| new.rules().get(heir).is_some()) {
                Some(heir) => state.rule_counters[heir as usize] += traffic,
                None => state.table_counters[usize::from(rule.table)].retire(traffic.packets),
            }
        }
        (0..old.rules().end()).for_each(|number| self.book_audit(old, number));
        let state = &mut self.state;
        state.cache.reset(2 * new.stages.len());
        state.inspectors.install(&new.clusters, 0..old.clusters.end().max(new.clusters.end()));
        self.overturn(new);
    }

    fn follow_edits(&mut self, old: &Pipeline, new: &Pipeline, edits: &Edits) {
        let state = &mut self.state;
        state.rule_counters.resize(new.rules().end() as usize, Traffic::default());
        if !Arc::ptr_eq(&old.stages, &new.stages) {
            state.cache.reshape(&old.stages, &new.stages);
        }
        if !edits.clusters.is_empty() {
            state.inspectors.install(&new.clusters, edits.clusters.iter().copied());
        }
        let is_afresh =
            |&at: &u32| new.clusters.get(at).zip(old.clusters.get(at)).is_some_and(|(new, old)| new.starts_afresh(old));
        // The rules that feed it have not changed, but their routes may keep packets from it.
        if edits.clusters.iter().any(is_afresh) {
            state.journal.note_upheaval(new.revision);
        }
        if !old.groups.is_same(&new.groups) {
            state.journal.note_regrouping(new.revision);
        }
        edits.rules.iter().for_each(|&number| self.follow_edit(old, new, number));
        let is_on_time = Arc::ptr_eq(&old.timetable, &new.timetable) || old.timetable == new.timetable;
        let learns_alike = Arc::ptr_eq(&old.learning, &new.learning);
        if (old.needs, old.context_mask) != (new.needs, new.context_mask) || !is_on_time || !learns_alike {
            (0..old.rules().end()).for_each(|number| self.book_audit(old, number));
            self.overturn(new);
        } else if new.needs.verdicts {
            self.state.docket.audited.resize(new.rules().end() as usize, 0);
        }
    }

    fn follow_edit(&mut self, old: &Pipeline, new: &Pipeline, number: u32) {
        let (before, after) = (old.rules().entry(number), new.rules().entry(number));
        if before.map(|entry| entry.changed) == after.map(|entry| entry.changed) && before.is_some() {
            return;
        }
        self.book_audit(old, number);
        let state = &mut self.state;
        let counter = &mut state.rule_counters[number as usize];
        match (before, after) {
            (None, _) => *counter = Traffic::default(),
            (Some(gone), None) => state.table_counters[usize::from(gone.rule.table)].retire(counter.packets),
            (Some(_), Some(_)) => {}
        }
        // A number never goes from one rule to another in one step, so both have the same table and match.
        let Some(Entry { rule, rank, .. }) = after.or(before) else { return };
        state.cache.doubt(rule.table, &rule.matches);
        if old.table(rule.table).has_conjunctions() || new.table(rule.table).has_conjunctions() {
            state.journal.note_upheaval_in(rule.table, new.revision);
        } else if after.is_some() && before.is_none_or(|before| before.rank != *rank) {
            state.journal.note_arrival(rule.table, new.revision, Ranked { rank: *rank, number });
        }
    }

    /// Moves what a rule would have dropped to the statistics, while its verdict is still known.
    fn book_audit(&mut self, old: &Pipeline, number: u32) {
        if let Some((rule, reason, packets)) = self.state.docket.take_audited(old, number) {
            self.state.stats.add_would_drop(rule, reason, packets);
        }
    }

    /// For a change after which no shortcut or route can be trusted.
    fn overturn(&mut self, new: &Pipeline) {
        let state = &mut self.state;
        state.docket.drops.folds = state.switch.settings.fold_alerts || !new.needs.verdicts;
        state.docket.audited = vec![0; if new.needs.verdicts { new.rules().end() as usize } else { 0 }];
        state.clock.install(&new.timetable, state.now);
        state.journal.note_upheaval(new.revision);
        self.shortcuts.reset(&mut state.connections);
        self.configure_tracking();
    }
}
