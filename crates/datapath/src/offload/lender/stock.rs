//! What only loans to stock switches need: a pool for each, of the size that the controller grants.

use std::sync::{Arc, Mutex};

use weir_engine::tier::Sighting;
use weir_engine::{SECOND, Worker};
use weir_offload::{Config, LARGE};

use super::{Afterwards, Borrower, Lender, Pool};
use crate::bypass::{Book, StockTier};

/// A younger connection may well be over before the switch has its flows, and so may a small one.
const LEAST_AGE: u64 = SECOND / 10;

pub struct Stock {
    pub book: Arc<Mutex<Book>>,
    /// By pool, the port that leads to its switch.
    ports: Vec<u32>,
}

impl Stock {
    #[inline(never)]
    pub fn pool_for(&self, sighting: &Sighting, now: u64) -> Option<usize> {
        let is_worth_it = sighting.total.bytes > LARGE && now.saturating_sub(sighting.started) >= LEAST_AGE;
        let may_go = is_worth_it && weir_offload::can_hold(&sighting.tuple);
        self.ports.iter().position(|&port| may_go && port == sighting.envelope.port)
    }
}

impl Lender {
    /// It has no slots yet. The engine must have no other loans.
    pub fn for_stock(tier: StockTier, engine: &mut Worker) -> Self {
        let stock = Stock { book: Arc::clone(&tier.book), ports: Vec::new() };
        engine.set_tier(Box::new(tier));
        Self::with(Borrower::Stock(stock), Vec::new(), engine)
    }

    /// The slots at each port. One that is left out has none, and the loans that no longer fit are recalled.
    pub fn set_slots(&mut self, grants: &[(u32, usize)], config: &Config, now: u64) {
        let Borrower::Stock(Stock { ports, .. }) = &mut self.borrower else { return };
        for &(port, _) in grants {
            if !ports.contains(&port) {
                ports.push(port);
                self.pools.push(Pool::new(Config { slots: 0, ..config.clone() }));
            }
        }
        let mut excess = Vec::new();
        for (at, (port, pool)) in ports.iter().zip(&mut self.pools).enumerate() {
            let slots = grants.iter().find(|(granted, _)| granted == port).map_or(0, |&(_, slots)| slots);
            if slots == pool.slots {
                continue;
            }
            *pool = Pool { taken: pool.taken, ..Pool::new(Config { slots, ..config.clone() }) };
            let mut loans: Vec<_> =
                self.loans.iter().filter(|(_, loan)| loan.pool == at && loan.recall.is_none()).collect();
            loans.sort_unstable_by_key(|(_, loan)| std::cmp::Reverse(loan.credited[0].bytes + loan.credited[1].bytes));
            loans.iter().take(slots).for_each(|(_, loan)| pool.admission.installed(loan.id.into(), now));
            excess.extend(loans.iter().skip(slots).map(|(place, _)| **place));
        }
        excess.into_iter().for_each(|place| self.recall(place, Afterwards::Stay, now));
    }
}
