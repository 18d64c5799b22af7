//! The connections whose copies an engine has refused, each of which its switch is told of at most once a second.

use foldhash::{HashMap, HashSet};
use weir_engine::SECOND;
use weir_wire::build::Mac;

use super::Passage;

/// In a second, for one worker.
const MAX_TOLD: usize = 1024;
const FOR_ONE_SENDER: usize = 128;

#[derive(Default)]
pub struct Refusals {
    second: u64,
    told: HashSet<Passage>,
    shares: HashMap<Mac, usize>,
    pub untold: Vec<Passage>,
}

impl Refusals {
    pub fn note(&mut self, passage: Passage, sender: Mac, now: u64) {
        if std::mem::replace(&mut self.second, now / SECOND) != self.second {
            self.told.clear();
            self.shares.clear();
        }
        if self.told.len().max(self.untold.len()) < MAX_TOLD
            && self.shares.get(&sender).is_none_or(|&share| share < FOR_ONE_SENDER)
            && self.told.insert(passage)
        {
            *self.shares.entry(sender).or_default() += 1;
            self.untold.push(passage);
        }
    }
}
