//! What a pipeline's actions need of the engine, so that it does no work that no rule uses.

use weir_facts::Subject;
use weir_wire::Field;

use super::TableSet;
use crate::{Action, Discovery, Normal, Rule, ct_state};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Some action uses connections.
    pub connections: bool,
    /// A security action or a label may need the connection of a packet that `ct()` has not tracked. Replies may then
    /// pass through rules that know nothing of it, so every packet is tracked as it comes in.
    pub observation: bool,
    pub changes_tuples: bool,
    pub tolerates_bad_checksums: bool,
    /// Some rule has a label.
    pub facts: bool,
    /// Some action may answer the sender.
    pub answers: bool,
    /// Some label asks what an end of the connection is called.
    pub names: bool,
    /// Some rule has `next_hop()`.
    pub hops: bool,
    /// Some rule has `choose_link()`.
    pub uplinks: bool,
    /// `names` or `hops`, for which shortcuts may go stale.
    pub freshness: bool,
    pub verdicts: bool,
}

impl Needs {
    pub fn include(&mut self, action: &Action) {
        self.changes_tuples |= action.changes_tuple();
        match action {
            Action::Discovery(Discovery::NextHop { .. }) => (self.hops, self.answers) = (true, true),
            Action::ChooseLink(_) => (self.uplinks, self.answers) = (true, true),
            Action::Ct(_) => self.connections = true,
            Action::Verdict(_) => self.verdicts = true,
            Action::Reject | Action::Discovery(Discovery::Answer { .. }) => self.answers = true,
            Action::Route(_) | Action::AnswerEcho => self.answers = true,
            Action::Security(action) => {
                self.answers = true;
                self.connections |= action.effects().tracks;
                self.tolerates_bad_checksums |= action.effects().tolerates_bad_checksums;
            }
            _ => {}
        }
    }

    /// What it needs apart from its actions.
    pub fn include_rule(&mut self, rule: &Rule) {
        for subject in rule.label.iter().flat_map(|label| label.subjects()) {
            (self.facts, self.connections) = (true, true);
            self.names |= matches!(subject, Subject::Name(..));
        }
    }

    pub fn has_any(rule: &Rule) -> bool {
        let mut needs = Self::default();
        needs.include_rule(rule);
        rule.actions.iter().flat_map(Action::within).for_each(|action| needs.include(action));
        needs != Self::default()
    }

    /// With those that follow from the others. `approaches` are by table.
    pub fn concluded(self, approaches: &[Approach]) -> Self {
        let of = |table: u8| approaches.get(usize::from(table)).copied().unwrap_or_default();
        let reached = || TableSet::reached_from(0, |table| of(table).leads_to);
        let observation = self.connections && reached().iter().any(|table| of(table).inspects);
        Self { freshness: self.names || self.hops, observation, ..self }
    }
}

/// What a table can do to a packet that has not met a `ct()`.
#[derive(Clone, Copy, Default)]
pub struct Approach {
    /// It asks for the packet's connection.
    inspects: bool,
    leads_to: TableSet,
}

impl Approach {
    pub fn include_rule(&mut self, rule: &Rule) {
        if rule.matches.get(Field::CtState).0 as u8 & ct_state::TRACKED == 0 {
            self.inspects |= rule.label.is_some();
            let untracked = rule.actions.iter().take_while(|action| !matches!(action, Action::Ct(_)));
            untracked.flat_map(Action::within).for_each(|action| self.include(action));
        }
    }

    pub fn include(&mut self, action: &Action) {
        match *action {
            Action::Security(ref action) => self.inspects |= action.effects().tracks,
            Action::Resubmit(table) | Action::Normal(Normal { table, .. }) | Action::ResubmitAs { table, .. } => {
                self.leads_to.insert(table);
            }
            _ => {}
        }
    }
}
