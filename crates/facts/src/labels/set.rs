//! A condition with many values, such as `server_dns=any(a.org,*.b.org)` or `app=none(ssh,undecided)`.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use super::condition::anchors_of;
use super::{Pattern, Subject};
use crate::Facts;

/// Patterns for one subject. Testing a value takes a lookup for each of its parts, however many there are.
#[derive(Debug, PartialEq)]
pub struct Set {
    pub(super) id: u64,
    pub(super) subject: Subject,
    /// By their anchors.
    pub(super) filed: HashMap<Box<str>, Vec<Pattern>>,
    pub(super) unfiled: Vec<Pattern>,
}

impl Set {
    /// The order of the patterns makes no difference.
    pub fn new(subject: Subject, mut patterns: Vec<Pattern>) -> Self {
        patterns.sort_unstable_by(|one, other| one.as_str().cmp(other.as_str()));
        patterns.dedup();
        let mut hasher = DefaultHasher::new();
        patterns.iter().for_each(|pattern| (subject, pattern.as_str()).hash(&mut hasher));
        let mut set = Self { id: hasher.finish(), subject, filed: HashMap::default(), unfiled: Vec::new() };
        for pattern in patterns {
            match pattern.anchor() {
                Some(anchor) => set.filed.entry(anchor.into()).or_default().push(pattern),
                None => set.unfiled.push(pattern),
            }
        }
        set
    }

    fn meets(&self, facts: &Facts) -> bool {
        facts.values().filter(|&(subject, _)| subject == self.subject).any(|(_, value)| {
            let candidates = anchors_of(value).filter_map(|anchor| self.filed.get(anchor)).flatten();
            candidates.chain(&self.unfiled).any(|pattern| pattern.matches(value))
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub set: Arc<Set>,
    /// It holds if no value is in the set, and not if some is.
    pub is_negated: bool,
}

impl Membership {
    pub fn holds(&self, facts: &Facts) -> bool {
        self.set.meets(facts) != self.is_negated
    }

    pub(super) fn words(&self) -> (u64, bool) {
        (self.set.id, self.is_negated)
    }
}

impl fmt::Display for Membership {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Set { subject, filed, unfiled, .. } = &*self.set;
        let mut members: Vec<&str> = filed.values().flatten().chain(unfiled).map(Pattern::as_str).collect();
        members.sort_unstable();
        write!(out, "{}={}({})", subject.name(), if self.is_negated { "none" } else { "any" }, members.join(","))
    }
}
