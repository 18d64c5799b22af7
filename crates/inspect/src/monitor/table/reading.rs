//! The highest levels of a table, for people to look at.

use weir_engine::security::{By, Level};

use super::{Key, Table};
use crate::monitor::Gauge;

/// A reading looks at this many keys and as many alarms, while packets wait,
const KEYS_READ: usize = 2048;
/// and reports this many.
pub(super) const LEVELS_READ: usize = 5;

impl<G: Gauge> Table<G> {
    /// The highest levels, on one port or on any, and whether keys were left unread.
    pub fn highest(&mut self, now: u64, port: Option<u16>) -> (Vec<Level>, bool) {
        self.advance(self.shape.slot_at(now));
        let is_unread = |key: &&Key| self.gauges.get_index_of(*key).is_some_and(|at| at >= KEYS_READ);
        let alarmed = self.alarms.levels.keys().take(KEYS_READ).filter(is_unread);
        let is_asked = |key: &&Key| port.is_none() || key.port == port;
        let elsewhere = self.abroad.iter().flat_map(|abroad| abroad.levels.keys());
        let elsewhere = elsewhere.filter(|key| !self.gauges.contains_key(*key));
        let all = self.gauges.keys().take(KEYS_READ).chain(alarmed).chain(elsewhere);
        let keys: Vec<Key> = all.filter(is_asked).copied().collect();
        let has_address = self.shape.by != By::All;
        let level = |key: Key| {
            let own = self.current(&key).map_or(0.0, G::level);
            let value = Some(own.max(self.level_abroad(&key))).filter(|&level| level > 0.0)?;
            Some(Level { address: has_address.then(|| key.address.to_ip(true).to_canonical()), port: key.port, value })
        };
        let mut levels: Vec<_> = keys.into_iter().filter_map(level).collect();
        levels.sort_by(|one, other| other.value.total_cmp(&one.value));
        levels.truncate(LEVELS_READ);
        (levels, self.gauges.len() > KEYS_READ)
    }
}
