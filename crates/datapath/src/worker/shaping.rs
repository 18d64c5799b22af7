//! A worker's part in the queues of ports.

use std::sync::Arc;

use weir_engine::NEVER;

use super::Thread;
use super::outputs::Outlet;
use crate::port::Shaper;

impl Thread {
    /// If this worker keeps the earlier one, it sends what waits there.
    pub fn set_shaper(&mut self, port: u32, shaper: Option<Arc<Shaper>>) {
        let Some(Outlet { egress, counters, shaper: place, .. }) = self.outputs.ports.get_mut(&port) else { return };
        self.kept.extract_if(.., |(kept, _)| *kept == port).for_each(|(_, old)| old.close(egress, counters));
        self.kept.extend(shaper.clone().filter(|new| new.keeper == self.index).map(|new| (port, new)));
        *place = shaper;
    }

    /// To be called after each round.
    #[inline]
    pub(super) fn release_queues(&mut self) {
        for (port, shaper) in &self.kept {
            let now = self.crew.clock.now();
            if let Some(outlet) = self.outputs.ports.get_mut(port).filter(|_| shaper.deadline() <= now) {
                shaper.release(now, &mut outlet.egress, &mut outlet.counters);
                self.load.record(now, self.crew.clock.now(), 0.0);
            }
        }
    }

    pub(super) fn queues_deadline(&self) -> u64 {
        self.kept.iter().map(|(_, shaper)| shaper.deadline()).min().unwrap_or(NEVER)
    }
}
