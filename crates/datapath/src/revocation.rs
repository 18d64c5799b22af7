//! Counts the connections that a change of the rules cuts, a page at a time between bursts.

use crate::worker::Thread;
use crate::{Datapath, PAGE};

/// Each takes a trace.
const TRIED_AT_ONCE: usize = 128;

impl Datapath {
    /// How many of the connections that verdicts let pass before `change` are dropped after it, in either tier.
    pub fn count_cuts<T, E>(&self, change: impl FnOnce() -> Result<T, E>) -> Result<(T, usize), E> {
        let mut passing = Vec::new();
        for desk in &*self.crew.desks {
            let (mut handles, mut next) = (Vec::new(), Some(0));
            while let Some(slot) = next {
                let page;
                (page, next) = desk.ask(move |thread: &mut Thread| thread.engine_now().passing(slot, PAGE)).wait();
                handles.extend(page);
            }
            passing.push((desk, handles));
        }
        let (outcome, mut cut) = (change()?, 0);
        for (desk, handles) in passing {
            for some in handles.chunks(TRIED_AT_ONCE).map(<[_]>::to_vec) {
                let count = |thread: &mut Thread| some.into_iter().filter(|&one| thread.engine.cuts(one)).count();
                cut += desk.ask(count).wait();
            }
        }
        Ok((outcome, cut))
    }
}
