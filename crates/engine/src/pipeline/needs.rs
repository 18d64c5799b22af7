//! What a pipeline's actions need of the engine, so that it does no work that no rule uses.

use weir_facts::Subject;
use weir_wire::Field;

use crate::{Action, Discovery, Normal, Rule, ct_state};

#[derive(Clone, Copy, Debug, Default)]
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
    /// Either of those two, for which shortcuts may go stale.
    pub freshness: bool,
    pub verdicts: bool,
}

impl Needs {
    pub fn of(rules: &[Rule]) -> Self {
        let mut needs = Self::default();
        for action in rules.iter().flat_map(|rule| &rule.actions) {
            needs.changes_tuples |= action.changes_tuple();
            match action {
                Action::Discovery(Discovery::NextHop { .. }) => (needs.hops, needs.answers) = (true, true),
                Action::Ct(_) => needs.connections = true,
                Action::Verdict(_) => needs.verdicts = true,
                Action::Reject | Action::Discovery(Discovery::Answer(_)) => needs.answers = true,
                Action::Security(action) => {
                    needs.answers = true;
                    needs.connections |= action.effects().tracks;
                    needs.tolerates_bad_checksums |= action.effects().tolerates_bad_checksums;
                }
                _ => {}
            }
        }
        for subject in rules.iter().flat_map(|rule| &rule.label).flat_map(|label| label.subjects()) {
            (needs.facts, needs.connections) = (true, true);
            needs.names |= matches!(subject, Subject::Name(..));
        }
        needs.freshness = needs.names || needs.hops;
        needs.observation = needs.connections && inspects_untracked(rules);
        needs
    }
}

/// Follows every way that a packet can take from the first table before it meets a `ct()`.
fn inspects_untracked(rules: &[Rule]) -> bool {
    let mut reached = vec![0];
    let mut visited = 0;
    while let Some(&table) = reached.get(visited) {
        visited += 1;
        let start = rules.partition_point(|rule| rule.table < table);
        let in_table = rules[start..].iter().take_while(|rule| rule.table == table);
        for rule in in_table.filter(|rule| rule.matches.get(Field::CtState).0 as u8 & ct_state::TRACKED == 0) {
            if rule.label.is_some() {
                return true;
            }
            for action in rule.actions.iter().take_while(|action| !matches!(action, Action::Ct(_))) {
                match action {
                    Action::Security(action) if action.effects().tracks => return true,
                    Action::Resubmit(next) | Action::Normal(Normal { table: next, .. }) if !reached.contains(next) => {
                        reached.push(*next)
                    }
                    _ => {}
                }
            }
        }
    }
    false
}
