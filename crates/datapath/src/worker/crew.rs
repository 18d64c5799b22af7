//! All the workers, as the control side reaches them.

use std::sync::{Arc, Mutex};

use super::desk::Pending;
use super::{Chains, Desk, Thread};
use crate::clock::Clock;
use crate::kernel::doorbell::Doorbell;
use crate::kernel::outwait_programs;
use crate::offload::Lender;

/// What all the workers have in common.
#[derive(Clone)]
pub struct Crew {
    pub desks: Arc<[Desk]>,
    pub clock: Clock,
    /// Rung when a queue has to be opened again.
    pub alarm: Arc<Doorbell>,
    pub chains: Arc<Mutex<Chains>>,
}

impl Crew {
    /// As [`Crew::ask_each`], for a change that routes may depend on. When this returns, the kernel follows it too.
    pub fn revise<T: Send + 'static, Job>(&self, mut job: impl FnMut() -> Job) -> Vec<T>
    where
        Job: FnOnce(&mut Thread) -> T + Send + 'static,
    {
        let changed = self.ask_each(|| {
            let job = job();
            move |thread| {
                thread.credit_kernel();
                (job(thread), thread.lender.as_mut().is_some_and(Lender::distrust_all))
            }
        });
        if changed.iter().any(|&(_, has_loans)| has_loans) {
            self.review();
        }
        changed.into_iter().map(|(result, _)| result).collect()
    }

    /// Returns when the distrusted loans are reviewed, and no frame is on a route that was withdrawn.
    pub fn review(&self) {
        while self.ask_each(|| Thread::review_loans).contains(&true) {}
        outwait_programs();
    }

    /// Gives each worker the job that `job` makes for it, and waits until all have done theirs.
    pub fn ask_each<T: Send + 'static, Job>(&self, mut job: impl FnMut() -> Job) -> Vec<T>
    where
        Job: FnOnce(&mut Thread) -> T + Send + 'static,
    {
        let pending: Vec<_> = self.desks.iter().map(|desk| desk.ask(job())).collect();
        pending.into_iter().map(Pending::wait).collect()
    }
}
