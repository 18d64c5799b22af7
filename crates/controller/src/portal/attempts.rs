//! Limits on guessing passwords, which cannot be turned against a user.
//!
//! A failure counts against its address, against its account, and against the two together. One address earns attempts
//! at an account more slowly than the account does, so it cannot lock the user out. Many addresses can use the account's
//! up, but that limit does not hold where the user has signed in before. Names without an account are treated alike.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;

use super::Refusal;

const MAX_KEYS: usize = 65_536;

/// So many at once for each key, and then one in so many seconds.
pub struct Throttle<K> {
    burst: u64,
    every: u64,
    /// When each has its whole burst again.
    rested: HashMap<K, u64>,
    swept: u64,
}

impl<K: Hash + Eq> Throttle<K> {
    pub fn new(burst: u64, every: u64) -> Self {
        Self { burst, every, rested: HashMap::new(), swept: 0 }
    }

    /// False for a new key while there is no room to count it.
    fn allows(&mut self, key: &K, now: u64) -> bool {
        if self.rested.len() >= MAX_KEYS && std::mem::replace(&mut self.swept, now) != now {
            self.rested.retain(|_, rested| *rested > now);
        }
        match self.rested.get(key) {
            Some(rested) => rested.saturating_sub(now) <= (self.burst - 1) * self.every,
            None => self.rested.len() < MAX_KEYS,
        }
    }

    /// Counts one, if that is allowed.
    pub fn take(&mut self, key: K, now: u64) -> Result<(), Refusal> {
        self.allows(&key, now).then(|| self.charge(key, now)).ok_or(Refusal::TooOften)
    }

    fn charge(&mut self, key: K, now: u64) {
        let rested = self.rested.entry(key).or_default();
        *rested = now.max(*rested) + self.every;
    }
}

pub struct Attempts {
    addresses: Throttle<IpAddr>,
    accounts: Throttle<String>,
    pairs: Throttle<(String, IpAddr)>,
    /// Pairs that have signed in before. Strangers cannot fill this table.
    regulars: Throttle<(String, IpAddr)>,
}

impl Default for Attempts {
    fn default() -> Self {
        let (pairs, regulars) = (Throttle::new(5, 60), Throttle::new(5, 60));
        Self { addresses: Throttle::new(20, 15), accounts: Throttle::new(20, 15), pairs, regulars }
    }
}

/// `is_regular` says that the user has signed in from the address before.
impl Attempts {
    pub fn allows(&mut self, name: &str, address: IpAddr, is_regular: bool, now: u64) -> bool {
        let pair = (name.to_owned(), address);
        if is_regular {
            return self.regulars.allows(&pair, now);
        }
        self.pairs.allows(&pair, now) && self.addresses.allows(&address, now) && self.accounts.allows(&pair.0, now)
    }

    pub fn fail(&mut self, name: &str, address: IpAddr, is_regular: bool, now: u64) {
        if is_regular {
            return self.regulars.charge((name.into(), address), now);
        }
        self.pairs.charge((name.into(), address), now);
        self.addresses.charge(address, now);
        self.accounts.charge(name.into(), now);
    }
}
