//! What follows from all rules together: needs, masks, labels and the timetable.
//!
//! A survey only grows, so a rule is taken in without a look at the others. What rules that have left still add to it
//! costs only speed and a little needless tracking, until another survey is made.

use std::sync::Arc;

use foldhash::HashSet;
use weir_facts::Label;

use super::needs::Approach;
use super::stage::{self, Outline};
use super::{Labels, Needs, Pipeline, Table};
use crate::clock::Timetable;
use crate::groups::Groups;
use crate::shortcuts::ContextMask;
use crate::{Action, Rule};

#[derive(Default)]
pub struct Survey {
    needs: Needs,
    context: ContextMask,
    /// By table, as are `approaches`.
    outlines: Vec<Outline>,
    approaches: Vec<Approach>,
    timetable: Arc<Timetable>,
    groups: Groups,
    labels: Labels,
    label_ids: HashSet<u64>,
    new_labels: Vec<Arc<Label>>,
    /// For the outlines as they are.
    stages: Option<Arc<[stage::Stage]>>,
}

impl Survey {
    pub fn of(pipeline: &Pipeline) -> Self {
        let mut survey = Self::default();
        survey.cover(pipeline.tables.len().max(2));
        pipeline.rules.iter().for_each(|rule| survey.include(rule));
        survey.include_groups(pipeline);
        survey
    }

    pub fn include(&mut self, rule: &Rule) {
        let table = usize::from(rule.table);
        self.cover(table + 2);
        self.needs.include_rule(rule);
        self.context.include_rule(rule);
        self.approaches[table].include_rule(rule);
        if self.outlines[table].include(rule) {
            self.stages = None;
        }
        Timetable::include_match(&mut self.timetable, &rule.matches);
        self.new_labels.extend(rule.label.iter().filter(|label| self.label_ids.insert(label.id())).cloned());
        rule.actions.iter().flat_map(Action::within).for_each(|action| self.include_action(action));
    }

    /// Any rule may lead to any group.
    pub fn include_groups(&mut self, pipeline: &Pipeline) {
        let known = std::mem::replace(&mut self.groups, pipeline.groups.clone());
        for group in pipeline.groups.since(&known) {
            self.context.include_group(group);
            for action in group.actions() {
                self.include_action(action);
                self.approaches[0].include(action);
            }
        }
    }

    pub fn apply_to(&mut self, pipeline: &mut Pipeline) {
        self.cover(pipeline.tables.len());
        pipeline.tables.resize_with(self.outlines.len(), Table::default);
        pipeline.stages = self.stages.get_or_insert_with(|| stage::plan(&self.outlines)).clone();
        pipeline.needs = self.needs.concluded(&self.approaches);
        pipeline.context_mask = self.context.bits();
        pipeline.timetable = self.timetable.clone();
        self.labels.extend(std::mem::take(&mut self.new_labels));
        pipeline.labels = self.labels.clone();
    }

    fn include_action(&mut self, action: &Action) {
        self.needs.include(action);
        self.context.include(action);
        Timetable::include(&mut self.timetable, action);
    }

    fn cover(&mut self, tables: usize) {
        if self.outlines.len() < tables {
            self.outlines.resize_with(tables, Outline::default);
            self.approaches.resize_with(tables, Approach::default);
            self.stages = None;
        }
    }
}
