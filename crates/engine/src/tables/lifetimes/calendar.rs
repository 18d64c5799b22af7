//! Which rules are due when. Times are coarse, so many rules share each.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::NEVER;

#[derive(Default)]
pub struct Calendar {
    /// No list is empty.
    dates: BTreeMap<u64, Vec<u32>>,
    /// Each rule's date, and its position in that list.
    places: HashMap<u32, (u64, usize)>,
}

impl Calendar {
    pub fn next(&self) -> u64 {
        self.dates.first_key_value().map_or(NEVER, |(&date, _)| date)
    }

    /// In place of the date that the rule has.
    pub fn enter(&mut self, rule: u32, date: u64) {
        self.cancel(rule);
        let rules = self.dates.entry(date).or_default();
        self.places.insert(rule, (date, rules.len()));
        rules.push(rule);
    }

    pub fn cancel(&mut self, rule: u32) {
        let Some((date, at)) = self.places.remove(&rule) else { return };
        let Some(rules) = self.dates.get_mut(&date) else { return };
        rules.swap_remove(at);
        if let Some(&moved) = rules.get(at) {
            self.places.insert(moved, (date, at));
        } else if rules.is_empty() {
            self.dates.remove(&date);
        }
    }

    /// Takes out up to `limit` rules whose date has come, the earliest dates first.
    pub fn take_due(&mut self, now: u64, limit: usize) -> Vec<u32> {
        let mut due = Vec::new();
        while let Some(mut date) = self.dates.first_entry().filter(|date| *date.key() <= now && due.len() < limit) {
            let left = date.get().len().saturating_sub(limit - due.len());
            due.extend(date.get_mut().drain(left..));
            if left == 0 {
                date.remove();
            }
        }
        due.iter().for_each(|rule| _ = self.places.remove(rule));
        due
    }
}
