//! The few keys of a table that are over a threshold.

use std::collections::HashMap;

use super::Key;
use crate::monitor::Keyed;

/// The levels that are over the lowest threshold. An address without a port has the highest level of all its ports.
#[derive(Clone, Default)]
pub struct Alarms {
    pub(super) levels: HashMap<Key, f64, Keyed>,
    peak: f64,
    /// Changes whenever the levels do.
    pub version: u64,
}

impl Alarms {
    /// An empty list to follow this one, with room for as many.
    pub(super) fn successor(&self) -> Self {
        Self {
            levels: HashMap::with_capacity_and_hasher(self.levels.len(), Keyed),
            peak: 0.0,
            version: self.version + 1,
        }
    }

    pub fn level(&self, key: &Key) -> Option<f64> {
        self.levels.get(key).copied()
    }

    #[inline]
    pub fn peak(&self) -> f64 {
        self.peak
    }

    pub(super) fn raise(&mut self, key: Key, level: f64) {
        self.levels.insert(key, level);
        if key.port.is_some() {
            let highest = self.levels.entry(Key { port: None, ..key }).or_default();
            *highest = highest.max(level);
        }
        self.peak = self.peak.max(level);
        self.version += 1;
    }
}
