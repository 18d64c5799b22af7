//! Single edits of the rules, which come too fast to wait for the workers after each.

use std::sync::Arc;

use weir_engine::{Pipeline, Traffic};

use crate::kernel::outwait_programs;
use crate::worker::Thread;
use crate::{Datapath, lock};

/// How many pipelines a worker may be behind.
const MAX_LAG: usize = 256;
/// What installing a pipeline costs besides its edits, in edits.
const OVERHEAD: usize = 3;

impl Datapath {
    /// Installs what [`Tables`](weir_engine::Tables) have published, without waiting. Whatever is asked of the workers
    /// afterwards meets it. The kernel follows within a [tick](weir_engine::tier::CREDIT_INTERVAL).
    pub fn amend(&self, pipeline: Arc<Pipeline>) {
        let mut current = lock(&self.pipeline);
        for desk in &*self.crew.desks {
            let pipeline = Arc::clone(&pipeline);
            desk.leave(OVERHEAD + pipeline.edited_rules(), move |thread| thread.amend(pipeline));
        }
        let mut replaced = lock(&self.replaced);
        replaced.push_back(std::mem::replace(&mut current, pipeline));
        while replaced.pop_front_if(|old| Arc::strong_count(old) == 1).is_some() {}
        if replaced.len() > MAX_LAG {
            self.crew.ask_each(|| |_| ());
            replaced.clear();
        }
    }

    /// Returns when the workers have done all that they were told, every further frame meets the last pipeline, and
    /// the kernel forwards nothing that it would not.
    pub fn settle(&self) {
        let mut has_withdrawn = false;
        loop {
            let busy = self.crew.desks.iter().filter(|desk| !desk.is_idle());
            let pending: Vec<_> = busy.map(|desk| desk.ask(Thread::follow_edits)).collect();
            let answers: Vec<_> = pending.into_iter().map(|answer| answer.wait()).collect();
            has_withdrawn |= answers.contains(&Some(true));
            if !answers.contains(&None) {
                break;
            }
        }
        if has_withdrawn {
            outwait_programs();
        }
    }

    /// What the rules with these numbers have matched, in the kernel too.
    pub fn rule_counters(&self, numbers: &[u32]) -> Vec<Traffic> {
        let numbers: Arc<[u32]> = numbers.into();
        let shares = self.crew.ask_each(|| {
            let numbers = Arc::clone(&numbers);
            move |thread| {
                // The counts of loans that await a review are not collected.
                while thread.review_loans() {}
                thread.credit_kernel();
                let counters = thread.engine.rule_counters();
                Vec::from_iter(numbers.iter().map(|&number| counters.get(number as usize).copied().unwrap_or_default()))
            }
        });
        let mut totals = vec![Traffic::default(); numbers.len()];
        shares.into_iter().for_each(|share| totals.iter_mut().zip(share).for_each(|(total, part)| *total += part));
        totals
    }
}
