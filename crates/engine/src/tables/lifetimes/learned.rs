//! Applies what packets have asked for, and keeps count of the learned rules.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::learn::{Amendment, Learned, MAX_LEARNED, MAX_LEARNED_PER_PORT, PATIENCE, Proposal};
use crate::{Action, Rule, Tables};

/// A table and a cookie.
type Family = (u8, u64);

#[derive(Default)]
pub struct Census {
    learned: usize,
    by_port: HashMap<u32, usize>,
    /// All rules of the families for which a `limit` has been asked.
    sizes: HashMap<Family, usize>,
    /// The actions with `delete_learned`.
    owners: HashMap<Family, usize>,
    /// These have lost their last owner.
    orphans: BTreeSet<Family>,
    refused: u64,
}

impl Census {
    pub fn added(&mut self, rule: &Rule) {
        if let Some(learned) = &rule.learned {
            self.learned += 1;
            *self.by_port.entry(learned.in_port).or_default() += 1;
        }
        if let Some(size) = self.sizes.get_mut(&(rule.table, rule.cookie)) {
            *size += 1;
        }
        for family in owned_by(rule) {
            *self.owners.entry(family).or_default() += 1;
            self.orphans.remove(&family);
        }
    }

    pub fn removed(&mut self, rule: &Rule) {
        if let Some(learned) = &rule.learned {
            self.learned -= 1;
            count_down(&mut self.by_port, learned.in_port);
        }
        if !self.sizes.is_empty() {
            count_down(&mut self.sizes, (rule.table, rule.cookie));
        }
        for family in owned_by(rule) {
            if count_down(&mut self.owners, family) {
                self.orphans.insert(family);
            }
        }
    }

    pub fn has_orphans(&self) -> bool {
        !self.orphans.is_empty()
    }

    fn has_room_for(&self, in_port: u32) -> bool {
        self.learned < MAX_LEARNED && self.by_port.get(&in_port).is_none_or(|&count| count < MAX_LEARNED_PER_PORT)
    }
}

/// True if that was the last.
fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) -> bool {
    let Entry::Occupied(mut count) = counts.entry(key) else { return false };
    *count.get_mut() -= 1;
    *count.get() == 0 && count.remove() == 0
}

fn owned_by(rule: &Rule) -> impl Iterator<Item = Family> {
    rule.actions.iter().flat_map(Action::within).filter_map(|action| match action {
        Action::Learn(learn) if learn.delete_learned => Some((learn.table, learn.cookie)),
        _ => None,
    })
}

impl Tables {
    /// What is already so changes nothing, and leaves nothing to publish.
    pub fn amend(&mut self, amendment: Amendment, now: u64) {
        match amendment {
            Amendment::Learn { proposal, teacher, in_port } => {
                let (learn, census) = (&proposal.learn, &self.lifetimes.census);
                // The packet may have met a rule that has gone since.
                if learn.delete_learned
                    && teacher.is_some()
                    && !census.owners.contains_key(&(learn.table, learn.cookie))
                {
                    return;
                }
                let rule = proposal.rule(teacher.as_ref(), in_port, now);
                let is_refused = self.learn(&proposal, rule, in_port, now).is_none();
                self.lifetimes.census.refused += u64::from(is_refused);
            }
            Amendment::Shorten { table, priority, matches, idle, hard } => {
                let Some(rule) = self.find(table, priority, &matches).and_then(|number| self.get(number)) else {
                    return;
                };
                if let Some(life) = rule.life.shortened(idle, hard) {
                    // It takes the place of a rule with the same actions, so it fits.
                    let _ = self.put(Rule { life, ..rule.clone() }, true, now);
                }
            }
        }
    }

    /// How many rules `learn` has in the tables, and how often it has found no room for one.
    pub fn learned(&self) -> (usize, u64) {
        (self.lifetimes.census.learned, self.lifetimes.census.refused)
    }

    fn learn(&mut self, proposal: &Proposal, mut rule: Rule, in_port: u32, now: u64) -> Option<()> {
        let old = self.find(rule.table, rule.priority, &rule.matches).and_then(|number| self.get(number));
        if let Some(learned) = old.and_then(|old| proposal.embodied_in(old)) {
            // The worker may not see the rule, and then keeps quiet about it for a while.
            learned.renew(now + PATIENCE);
            return Some(());
        }
        let is_member = old.is_some_and(|old| old.cookie == rule.cookie);
        let was_learned = old.and_then(|old| Some((old.life.since, old.learned.as_ref()?.in_port)));
        match was_learned {
            // A rule that changes keeps its age, and stays in the share of the port that it has.
            Some((since, in_port)) => (rule.life.since, rule.learned) = (since, Some(Learned::new(in_port, now))),
            None => self.lifetimes.census.has_room_for(in_port).then_some(())?,
        }
        let limit = proposal.learn.limit as usize;
        (limit == 0 || is_member || self.size_of((rule.table, rule.cookie)) < limit).then_some(())?;
        self.put(rule, true, now).ok().map(drop)
    }

    fn members(&self, (table, cookie): Family) -> impl Iterator<Item = u32> {
        self.rules(Some(table)).filter(move |(_, rule)| rule.cookie == cookie).map(|(number, _)| number)
    }

    fn size_of(&mut self, family: Family) -> usize {
        let size = self.lifetimes.census.sizes.get(&family).copied().unwrap_or_else(|| self.members(family).count());
        self.lifetimes.census.sizes.insert(family, size);
        size
    }

    pub(super) fn take_orphans(&mut self) -> Vec<u32> {
        let orphans = std::mem::take(&mut self.lifetimes.census.orphans);
        orphans.into_iter().flat_map(|family| self.members(family)).collect()
    }
}
