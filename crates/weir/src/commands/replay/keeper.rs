//! Keeps the tables of a replay whose rules time out or learn, as a running switch does, but on the capture's clock.

use weir_engine::{Outbox, Tables, Upcall, Worker};

/// The batches without a change after which it is worth tidying the tables.
const CALM: u32 = 1024;

pub struct Keeper {
    tables: Tables,
    /// Any packet may change the tables for the next.
    pub learns: bool,
    calm: u32,
}

impl Keeper {
    /// `now` is the time of the first packet, which is when the rules begin to age.
    pub fn new(worker: &Worker, now: u64) -> Self {
        let pipeline = worker.pipeline();
        Self { learns: super::sharing::learns(pipeline), tables: Tables::new(pipeline.clone(), now), calm: 0 }
    }

    /// Does what is due up to `now`, each at its own time. Returns when more will be.
    pub fn catch_up(&mut self, worker: &mut Worker, now: u64) -> u64 {
        while self.tables.next_expiry() <= now {
            let counters = worker.rule_counters();
            let count = |rules: &[u32]| rules.iter().map(|&rule| counters[rule as usize]).collect();
            self.tables.expire(self.tables.next_expiry(), count);
        }
        self.publish(worker);
        self.tables.next_expiry()
    }

    /// Makes the changes that the last batch has asked for.
    pub fn amend(&mut self, worker: &mut Worker, outbox: &mut Outbox, now: u64) {
        for upcall in outbox.upcalls.drain(..) {
            if let Upcall::Amend(amendment) = upcall {
                self.tables.amend(*amendment, now);
            }
        }
        self.calm = self.calm.saturating_add(1);
        if self.calm > CALM && self.tables.is_untidy() {
            self.tables.tidy();
        }
        self.publish(worker);
    }

    /// How often `learn` has found no room.
    pub fn refusals(&self) -> u64 {
        self.tables.learned().1
    }

    fn publish(&mut self, worker: &mut Worker) {
        if let Some(pipeline) = self.tables.publish() {
            worker.install(pipeline);
            self.calm = 0;
        }
    }
}
