//! Which of the connections that NAT has tied to a link cannot go on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use weir_policy::Uplink;
use weir_policy::wan_label::{MULTIPATH, TIE};
use weir_wan::Health;

/// The links that are out of use because they have failed, by their ports. A damped link may be in use all the same.
#[derive(Default)]
pub struct Outages {
    /// Those that are down or damped.
    unsteady: BTreeSet<u32>,
    current: BTreeMap<u32, Arc<()>>,
}

/// It ends when its link is used again, which may be in the middle of a sweep.
pub struct Outage(Weak<()>);

impl Outages {
    pub fn note(&mut self, port: u32, health: Health) {
        match health {
            Health::Down(_) | Health::Damped => self.unsteady.insert(port),
            Health::Starting | Health::Up => self.unsteady.remove(&port),
        };
    }

    /// To be called before these links are used.
    pub fn end(&mut self, usable: &[u32]) {
        self.current.retain(|port, _| self.unsteady.contains(port) && !usable.contains(port));
    }

    /// To be called once no other links are used. Says whether an outage has begun.
    pub fn update(&mut self, usable: &[u32]) -> bool {
        self.end(usable);
        let before = self.current.len();
        for &port in self.unsteady.iter().filter(|port| !usable.contains(port)) {
            self.current.entry(port).or_default();
        }
        self.current.len() > before
    }

    pub fn of(&self, port: u32) -> Option<Outage> {
        self.current.get(&port).map(Arc::downgrade).map(Outage)
    }
}

pub struct Doomed {
    /// The ties of links that have failed. A subflow of Multipath TCP waits for its link, since others carry its data.
    pub failed: Vec<(Vec<u32>, Outage)>,
    /// If set, any other tie is to a link that is gone, or to an address that its link no longer has.
    pub known: Option<Vec<u32>>,
}

impl Doomed {
    pub fn includes(&self, label: u128) -> bool {
        let tie = (label & TIE) as u32;
        let is_stale = tie != 0 && self.known.as_ref().is_some_and(|known| !known.contains(&tie));
        let is_out = self.failed.iter().any(|(ties, outage)| ties.contains(&tie) && outage.0.strong_count() > 0);
        is_stale || is_out && label & MULTIPATH == 0
    }
}

pub fn ties_of<'a>(links: impl IntoIterator<Item = &'a Uplink>) -> Vec<u32> {
    links.into_iter().flat_map(|link| [false, true].map(|is_ipv6| link.tie(is_ipv6))).flatten().collect()
}

#[cfg(test)]
mod tests {
    use weir_policy::wan_label::{MOVABLE, TIES_REPLIES};

    use super::*;

    #[test]
    fn a_subflow_outlasts_its_links_failure_but_not_its_address() {
        let labels = [0, MOVABLE, 1, 2, 2 | TIES_REPLIES, 2 | MULTIPATH, 3, 3 | MULTIPATH];
        let ended = |doomed: Doomed| labels.into_iter().filter(|&label| doomed.includes(label)).collect::<Vec<_>>();
        let outage = Arc::new(());
        assert_eq!(
            ended(Doomed { failed: vec![(vec![2], Outage(Arc::downgrade(&outage)))], known: None }),
            [2, 2 | TIES_REPLIES]
        );
        assert_eq!(ended(Doomed { failed: vec![], known: Some(vec![1, 2]) }), [3, 3 | MULTIPATH]);
    }

    #[test]
    fn a_damped_link_keeps_its_connections_while_it_is_in_use() {
        let mut outages = Outages::default();
        outages.note(1, Health::Damped);
        assert!(outages.update(&[2]) && !outages.update(&[2]));
        let sweep = Doomed { failed: vec![(vec![7], outages.of(1).unwrap())], known: None };
        assert!(sweep.includes(7));
        outages.end(&[1]);
        assert!(!sweep.includes(7) && !outages.update(&[1]) && outages.of(1).is_none());
        assert!(outages.update(&[2]));
    }
}
