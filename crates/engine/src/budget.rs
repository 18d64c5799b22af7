//! Shares memory out so that whoever has much is refused while there is still some for the others.
//!
//! A [`Holder`] may have a multiple of what is *free*. Alone, an address gets half of a budget, a network three quarters
//! and a port seven eighths. Several that are greedy get less each, and still leave something.
//!
//! Holders are counted by a keyed hash, so forging addresses takes no memory. Two that collide share one allowance.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::hash::Keys;
use crate::holder::{Holder, Level};
use crate::{Connection, Phase};

/// The counters of each [`Level`].
const ROW: usize = 1 << 12;
/// [`Account::cover`] charges whole multiples of this, and nothing for the first. What nearly every first packet leaves
/// behind is then never refused, and few packets touch a counter.
const GRAIN: usize = 512;
/// A port may hold this many times what is free, here and wherever else ports share memory.
pub const PORT_MULTIPLE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Its source may be forged.
    Doubtful,
    Usual,
    /// Without it, what is held already could never be given back.
    Urgent,
}

impl Claim {
    #[inline]
    pub fn of(connection: &Connection) -> Self {
        if matches!(connection.phase(), Phase::Stray | Phase::Opening) { Self::Doubtful } else { Self::Usual }
    }

    /// By [`Level`].
    #[inline]
    fn multiples(self) -> [usize; 3] {
        match self {
            Self::Doubtful => [1, 1, 1],
            Self::Usual => [1, 3, PORT_MULTIPLE],
            Self::Urgent => [2, 6, 2 * PORT_MULTIPLE],
        }
    }
}

pub struct Budget {
    limit: usize,
    keys: Keys,
    used: AtomicUsize,
    counters: Box<[AtomicUsize]>,
}

impl Budget {
    /// The seed decides which holders collide.
    pub fn new(limit: usize, seed: Option<u64>) -> Arc<Self> {
        let keys = seed.map_or_else(Keys::random, |seed| Keys::from_seed(!seed));
        let counters = std::iter::repeat_with(AtomicUsize::default).take(Level::ALL.len() * ROW).collect();
        Arc::new(Self { limit, keys, used: AtomicUsize::new(0), counters })
    }

    pub fn account(self: &Arc<Self>, holder: Holder) -> Account {
        let counter = |level| {
            let hash =
                if level == Level::Port { holder.port.into() } else { holder.at(level).hash_by(&self.keys) >> 32 };
            (level as usize * ROW + hash as usize % ROW) as u16
        };
        Account { budget: self.clone(), counters: Level::ALL.map(counter), used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

/// The bytes that one connection or stream holds. They are given back when the account is dropped.
pub struct Account {
    budget: Arc<Budget>,
    counters: [u16; 3],
    used: usize,
}

impl Account {
    /// An empty one, for the same holder.
    pub fn another(&self) -> Self {
        Self { budget: self.budget.clone(), counters: self.counters, used: 0 }
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.used
    }

    /// By all the accounts of its holder's address.
    #[inline]
    pub fn used_by_source(&self) -> usize {
        self.counters()[Level::Address as usize].load(Relaxed)
    }

    #[inline]
    pub fn has_room(&self, bytes: usize, claim: Claim) -> bool {
        self.budget.limit.checked_sub(self.budget.used() + bytes).is_some_and(|free| {
            let mut shares = self.counters().into_iter().zip(claim.multiples());
            shares.all(|(held, multiple)| held.load(Relaxed) + bytes <= free.saturating_mul(multiple))
        })
    }

    /// Whether or not there is room.
    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        self.used += bytes;
        self.budget.used.fetch_add(bytes, Relaxed);
        self.counters().iter().for_each(|counter| _ = counter.fetch_add(bytes, Relaxed));
    }

    #[inline]
    pub fn refund(&mut self, bytes: usize) {
        self.used -= bytes;
        self.budget.used.fetch_sub(bytes, Relaxed);
        self.counters().iter().for_each(|counter| _ = counter.fetch_sub(bytes, Relaxed));
    }

    /// Makes the account stand for this many bytes. If there is no room it is emptied, and the caller must free them.
    #[inline]
    #[must_use]
    pub fn cover(&mut self, bytes: usize, claim: Claim) -> bool {
        let wanted = bytes.saturating_sub(GRAIN).next_multiple_of(GRAIN);
        let fits = wanted <= self.used || self.has_room(wanted - self.used, claim);
        match if fits { wanted } else { 0 } {
            more if more > self.used => self.charge(more - self.used),
            less if less < self.used => self.refund(self.used - less),
            _ => {}
        }
        fits
    }

    #[inline]
    pub fn clear(&mut self) {
        if self.used > 0 {
            self.refund(self.used);
        }
    }

    #[inline]
    fn counters(&self) -> [&AtomicUsize; 3] {
        self.counters.map(|at| &self.budget.counters[usize::from(at)])
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use weir_wire::Address;

    use super::*;

    #[test]
    fn a_host_that_escapes_one_share_meets_the_next() {
        const PIECE: usize = 4 * GRAIN;
        let budget = Budget::new(800 * PIECE, Some(1));
        let take = |port, address: u128, claim| {
            let mut account = budget.account(Holder::new(port, Address::from_bits(address)));
            account.cover(GRAIN + PIECE, claim).then_some(account)
        };
        let (mut held, mut totals) = (Vec::new(), Vec::new());
        for (step, claim) in [(0, Claim::Usual), (1 << 64, Claim::Doubtful), (1, Claim::Usual), (1 << 64, Claim::Usual)]
        {
            held.extend((0..800).filter_map(|number| take(1, number * step, claim)));
            totals.push(held.len());
            assert!(take(2, 0, claim).is_some());
        }
        assert_eq!(totals, [400, 400, 600, 700]);
        drop(held);
        assert_eq!(budget.used(), 0);
    }
}
