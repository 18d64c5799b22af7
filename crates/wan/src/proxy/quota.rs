//! The limits on connections.

use std::collections::HashMap;
use std::net::IpAddr;

use super::load::MAX_PIPES;
use super::sockets;

const MAX_CONNECTIONS: usize = 8192;
/// One client may have this part of them.
const SHARES: usize = 8;
/// The descriptors that are left for the rest of the daemon.
const RESERVE: usize = 1024;

pub struct Quota {
    limit: usize,
    open: usize,
    by_source: HashMap<IpAddr, usize>,
}

impl Quota {
    /// With as many connections as the process can have descriptors for.
    pub fn for_this_process() -> Self {
        let descriptors = sockets::allow_descriptors(2 * (MAX_CONNECTIONS + MAX_PIPES) + RESERVE);
        let own = descriptors - RESERVE.min(descriptors / 2);
        Self::new((own / 2).saturating_sub(MAX_PIPES).min(MAX_CONNECTIONS))
    }

    fn new(limit: usize) -> Self {
        Self { limit, open: 0, by_source: HashMap::new() }
    }

    /// Gives whether the source may have one more, which it then has.
    pub fn take(&mut self, source: IpAddr) -> bool {
        let held = self.by_source.get(&source).copied().unwrap_or(0);
        let has_room = self.open < self.limit && held < self.limit / SHARES;
        if has_room {
            self.by_source.insert(source, held + 1);
            self.open += 1;
        }
        has_room
    }

    pub fn give_back(&mut self, source: IpAddr) {
        if let Some(held) = self.by_source.remove(&source) {
            self.by_source.extend((held > 1).then_some((source, held - 1)));
            self.open -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_has_its_share_and_all_have_the_limit() {
        let (mut quota, client) = (Quota::new(24), |number: u8| IpAddr::from([10, 0, 0, number]));
        let taken = (0..10).map(|number| (0..5).filter(|_| quota.take(client(number))).count());
        assert_eq!(taken.collect::<Vec<_>>(), [3, 3, 3, 3, 3, 3, 3, 3, 0, 0]);
        (0..3).for_each(|_| quota.give_back(client(0)));
        assert_eq!(quota.by_source.len(), 7);
        assert_eq!([1, 9, 0, 0, 0].map(|number| quota.take(client(number))), [false, true, true, true, false]);
    }
}
