//! Bounds how many are served at once, in all, for one address, and for its /24 or /64.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use weir_wire::Address;
use weir_wire::locks::lock;

/// None stands for the Unix socket.
type Taken = Arc<Mutex<HashMap<Option<IpAddr>, usize>>>;

pub struct Seats {
    all: usize,
    each: usize,
    /// More than an address has, since a network may be one host or a whole site.
    each_network: usize,
    taken: Taken,
}

/// It is free again when dropped.
pub struct Seat {
    peer: Option<IpAddr>,
    taken: Taken,
}

impl Seats {
    pub fn new(all: usize, each: usize) -> Self {
        Self { all, each, each_network: each.max(all - all / 4), taken: Taken::default() }
    }

    pub fn take(&self, peer: Option<IpAddr>) -> Option<Seat> {
        let mut taken = lock(&self.taken);
        let network = |peer: Option<IpAddr>| peer.map(|peer| Address::from(peer).network());
        let nearby = taken.iter().filter(|(other, _)| network(**other) == network(peer)).map(|(_, count)| count);
        if taken.values().sum::<usize>() >= self.all
            || nearby.sum::<usize>() >= self.each_network
            || taken.get(&peer) >= Some(&self.each)
        {
            return None;
        }
        *taken.entry(peer).or_default() += 1;
        Some(Seat { peer, taken: Arc::clone(&self.taken) })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = lock(&self.taken);
        taken.entry(self.peer).and_modify(|count| *count -= 1);
        taken.retain(|_, count| *count > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_all() {
        let (seats, [one, other]) = (Seats::new(3, 2), [1, 2].map(|last| Some(IpAddr::from([192, 0, 2, last]))));
        let taken = [one, one, one, other, other].map(|peer| seats.take(peer));
        assert_eq!(taken.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(taken);
        assert!(seats.taken.lock().unwrap().is_empty());
    }

    #[test]
    fn one_network_cannot_take_all() {
        for (near, far) in [("2001:db8::", "2001:db8:0:1::1"), ("192.0.2.", "192.0.3.1")] {
            let seats = Seats::new(8, 2);
            let take = |peer: &str| seats.take(Some(peer.parse().unwrap()));
            let taken = Vec::from_iter((1..=8).filter_map(|host| take(&format!("{near}{host}"))));
            assert_eq!((taken.len(), take(far).is_some()), (6, true));
        }
    }
}
