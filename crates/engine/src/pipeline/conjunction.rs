//! Conjunctive matches: a packet that satisfies every clause of one is looked up again, with its id in `conj_id`.
//!
//! Only clauses of a higher priority than the ordinary match count, and those of one conjunction have one priority.
//! If the second lookup finds nothing, the next conjunction is tried.

use std::cmp::Reverse;

use super::{Rank, Ranked, Rules};
use crate::{Action, Rule};

const MAX_CLAUSES: u8 = 64;

/// A conjunction, as far as a packet has satisfied it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    priority: Reverse<u16>,
    id: u32,
    clauses: u8,
}

/// The clauses that a packet has matched.
#[derive(Default)]
pub struct Clauses(Vec<(Name, u8, u32)>);

pub fn is_clause(rule: &Rule) -> bool {
    rule.actions.iter().any(|action| matches!(action, Action::Conjunction { .. }))
}

pub fn check(rule: &Rule) -> Result<(), String> {
    let check = |action: &Action| match *action {
        Action::Conjunction { clause, clauses: clauses @ 2..=MAX_CLAUSES, .. } if (1..=clauses).contains(&clause) => {
            Ok(())
        }
        Action::Conjunction { clause, clauses, .. } => Err(format!(
            "a conjunction has 2 to {MAX_CLAUSES} clauses, counted from 1, and no clause {clause}/{clauses}"
        )),
        Action::Note(_) => Ok(()),
        _ => Err("beside `conjunction`, a rule may only have `note`".to_owned()),
    };
    if is_clause(rule) { rule.actions.iter().try_for_each(check) } else { Ok(()) }
}

impl Clauses {
    /// Takes in a rule that has matched, if it outranks the `ordinary` match.
    pub fn add(&mut self, Ranked { rank, number }: Ranked, ordinary: Rank, rules: &Rules) {
        if ordinary != Rank::MISS && rank.priority() <= ordinary.priority() {
            return;
        }
        for action in &rules[number as usize].actions {
            if let Action::Conjunction { id, clause, clauses } = *action {
                self.0.push((Name { priority: Reverse(rank.priority()), id, clauses }, clause, number));
            }
        }
    }

    /// The ids of the conjunctions that are satisfied, the strongest first, each with a rule for each of its clauses.
    pub fn satisfied(&mut self) -> impl Iterator<Item = (u32, impl Iterator<Item = u32>)> {
        self.0.sort_unstable();
        self.0.dedup_by_key(|&mut (name, clause, _)| (name, clause));
        let conjunctions = self.0.chunk_by(|one, next| one.0 == next.0);
        let whole = conjunctions.filter(|matched| matched.len() == usize::from(matched[0].0.clauses));
        whole.map(|matched| (matched[0].0.id, matched.iter().map(|&(_, _, rule)| rule)))
    }
}
