//! The fast-failover groups of one page.

use std::collections::BTreeMap;

use weir_openflow::flow::WireAction;
use weir_openflow::message::numbers::{ANY, command, group};
use weir_openflow::message::{Bucket, GroupMod};

use super::graph::mix;

/// How many ids a page has.
pub(super) const IDS: u32 = 1 << 27;

/// A group's id comes from its buckets. So flows share groups, and a new route is a new group, not a change to one in use.
pub struct Groups {
    first_id: u32,
    all: BTreeMap<u32, Vec<Bucket>>,
}

impl From<u32> for Groups {
    fn from(first_id: u32) -> Self {
        Self { first_id, all: BTreeMap::new() }
    }
}

impl Groups {
    /// An action that does the first of these lists whose port has a link.
    pub fn failover(&mut self, choices: impl IntoIterator<Item = (u32, Vec<WireAction>)>) -> WireAction {
        let bucket = |(watch_port, actions)| Bucket { weight: 0, watch_port, watch_group: ANY, actions };
        let (buckets, mut bytes): (Vec<_>, _) = (choices.into_iter().map(bucket).collect(), Vec::new());
        for bucket in &buckets {
            bytes.extend(bucket.watch_port.to_be_bytes());
            WireAction::encode_all(&bucket.actions, &mut bytes);
        }
        let mut hash = mix(bytes.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word).into())) as u32;
        while self.all.get(&(hash % IDS)).is_some_and(|other| *other != buckets) {
            hash = hash.wrapping_add(1);
        }
        self.all.entry(hash % IDS).or_insert(buckets);
        WireAction::Group(self.first_id + hash % IDS)
    }

    pub fn finish(self) -> Vec<GroupMod> {
        let (command, kind) = (command::ADD, group::FAST_FAILOVER);
        self.all.into_iter().map(|(id, buckets)| GroupMod { command, kind, id: self.first_id + id, buckets }).collect()
    }
}
