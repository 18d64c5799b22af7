//! Which of the connections that NAT has tied to a link cannot go on.

use weir_policy::Uplink;
use weir_policy::wan_label::{MULTIPATH, TIE};

#[derive(Default)]
pub struct Doomed {
    /// The ties of links that have failed. A subflow of Multipath TCP waits for its link, since others carry its data.
    pub failed: Vec<u32>,
    /// If set, any other tie is to a link that is gone, or to an address that its link no longer has.
    pub known: Option<Vec<u32>>,
}

impl Doomed {
    pub fn includes(&self, label: u128) -> bool {
        let tie = (label & TIE) as u32;
        let is_stale = tie != 0 && self.known.as_ref().is_some_and(|known| !known.contains(&tie));
        is_stale || self.failed.contains(&tie) && label & MULTIPATH == 0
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
        assert_eq!(ended(Doomed { failed: vec![2], known: None }), [2, 2 | TIES_REPLIES]);
        assert_eq!(ended(Doomed { failed: vec![], known: Some(vec![1, 2]) }), [3, 3 | MULTIPATH]);
    }
}
