//! The addresses that sent the most, in bounded memory.
//!
//! When the table is full, its lighter half is forgotten. An address that comes back starts from nothing, so from then
//! on a count is a lower bound; a heavy sender is never in the lighter half.

use std::cmp::Reverse;
use std::net::IpAddr;

use foldhash::HashMap;
use weir_engine::Traffic;

const CAPACITY: usize = 50_000;

#[derive(Default)]
pub struct Talkers {
    sent: HashMap<IpAddr, Traffic>,
    has_forgotten: bool,
}

impl Talkers {
    #[inline]
    pub fn add(&mut self, source: IpAddr, bytes: u64) {
        *self.sent.entry(source).or_default() += Traffic { packets: 1, bytes };
        if self.sent.len() > CAPACITY {
            let kept = self.top(CAPACITY / 2);
            self.sent.clear();
            self.sent.extend(kept);
            self.has_forgotten = true;
        }
    }

    /// By bytes, the most first.
    pub fn top(&self, count: usize) -> Vec<(IpAddr, Traffic)> {
        let mut all: Vec<_> = self.sent.iter().map(|(&source, &traffic)| (source, traffic)).collect();
        all.sort_unstable_by_key(|&(source, traffic)| (Reverse(traffic.bytes), source));
        all.truncate(count);
        all
    }

    pub fn is_exact(&self) -> bool {
        !self.has_forgotten
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_late_heavy_sender_is_found_among_forged_sources() {
        let (mut talkers, heavy) = (Talkers::default(), IpAddr::from([255, 0, 0, 1]));
        for forged in 0..200_000 {
            talkers.add(Ipv4Addr::from_bits(forged).into(), 100);
            if forged >= 100_000 && forged % 100 == 0 {
                talkers.add(heavy, 60);
            }
            assert!(talkers.sent.len() <= CAPACITY);
        }
        let (first, traffic) = talkers.top(1)[0];
        assert_eq!(first, heavy);
        assert!((999..=1000).contains(&traffic.packets) && !talkers.is_exact());
    }
}
