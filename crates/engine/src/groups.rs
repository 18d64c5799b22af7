//! Groups: lists of actions that rules share, of which a packet takes all or one.
//!
//! A select group chooses by [rendezvous hashing](crate::balance), in which a bucket is known by its actions. So a
//! connection changes its bucket only if that one dies or leaves, or if a bucket that comes wins it.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use weir_wire::{Field, Packet};

use crate::action_set::ActionSet;
use crate::balance::pool_of;
use crate::balance::rendezvous::{absorb, endpoint, waiting_time};
use crate::by_id::ById;
use crate::shared::Counters;
use crate::{Action, Traffic, port};

pub const MAX_GROUPS: usize = 65_536;
pub const MAX_BUCKETS: usize = 1024;
/// What a select group hashes besides the tuple.
pub(crate) const HASHED_LINK: [Field; 2] = [Field::EthSrc, Field::EthDst];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    All,
    Select,
    Indirect,
    FastFailover,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: u32,
    pub kind: Kind,
    pub buckets: Vec<Bucket>,
    /// When it was added, as in [`Life`](crate::Life).
    pub since: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    pub weight: u16,
    pub watch_port: Option<u32>,
    pub watch_group: Option<u32>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("there are too many groups")]
    TooManyGroups,
    #[error("it has too many buckets")]
    TooManyBuckets,
    #[error("it would lead back to itself")]
    Loop,
    #[error("{0}")]
    BadBucket(&'static str),
}

/// What a group has counted on all workers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupCounters {
    pub all: Traffic,
    pub buckets: Vec<Traffic>,
}

/// A group, ready to run.
pub(crate) struct Entry {
    pub group: Group,
    pub buckets: Box<[Compiled]>,
    pub counters: Counters,
    has_weights: bool,
}

pub(crate) struct Compiled {
    pub set: ActionSet,
    /// It leaves the packet as it is.
    pub only_sends: bool,
    name: u64,
}

/// Cheap to clone. Clones count together.
#[derive(Clone, Default)]
pub struct Groups {
    entries: ById<Entry>,
    /// Some group may lead to one that is not there. Otherwise nothing leads to a new group, and it closes no loop.
    has_loose_ends: bool,
}

impl Groups {
    /// The groups must have passed [`Groups::put`]. Those that `previous` has too keep their counters and their age.
    pub fn new(groups: Vec<Group>, previous: Option<&Groups>) -> Self {
        let mut all = ById::default();
        for group in groups {
            let is_alike = |old: &&Arc<Entry>| (old.group.kind, &old.group.buckets) == (group.kind, &group.buckets);
            let old = previous.and_then(|previous| previous.entries.get(group.id)).filter(is_alike);
            all.insert(group.id, old.cloned().unwrap_or_else(|| Arc::new(Entry::new(group))));
        }
        let has_loose_ends = all.iter().flat_map(|entry| entry.group.leads_to()).any(|id| all.get(id).is_none());
        Self { entries: all, has_loose_ends }
    }

    /// Adds a group, or replaces the one with its id. Its counters start from zero.
    pub fn put(&mut self, group: Group) -> Result<(), GroupError> {
        if !self.entries.has_room(group.id, MAX_GROUPS) {
            return Err(GroupError::TooManyGroups);
        } else if group.buckets.len() > MAX_BUCKETS {
            return Err(GroupError::TooManyBuckets);
        } else if group.kind == Kind::Indirect && group.buckets.len() != 1 {
            return Err(GroupError::BadBucket("an indirect group has exactly one bucket"));
        } else if !group.buckets.iter().all(|bucket| ActionSet::default().write(&bucket.actions)) {
            return Err(GroupError::BadBucket("a bucket has too many actions"));
        } else if group.actions().any(|action| pool_of(action).is_some()) {
            // Pools are checked and reported by their rules.
            return Err(GroupError::BadBucket("`balance` cannot stand in a bucket: resubmit to a flow that has it"));
        } else if self.would_loop(&group) {
            return Err(GroupError::Loop);
        }
        self.has_loose_ends |= group.leads_to().any(|id| self.get(id).is_none());
        self.entries.insert(group.id, Arc::new(Entry::new(group)));
        Ok(())
    }

    fn would_loop(&self, group: &Group) -> bool {
        if !self.has_loose_ends && self.get(group.id).is_none() {
            return group.leads_to().any(|id| id == group.id);
        }
        let (mut ahead, mut seen): (Vec<u32>, _) = (group.leads_to().collect(), HashSet::default());
        while let Some(id) = ahead.pop() {
            if id == group.id {
                return true;
            }
            ahead.extend(self.get(id).filter(|_| seen.insert(id)).into_iter().flat_map(Group::leads_to));
        }
        false
    }

    pub fn remove(&mut self, id: u32) -> bool {
        self.has_loose_ends = true;
        self.entries.remove(id)
    }

    pub fn get(&self, id: u32) -> Option<&Group> {
        Some(&self.entries.get(id)?.group)
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.entries.iter().map(|entry| &entry.group)
    }

    /// Those of all buckets, with the actions inside them.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.iter().flat_map(Group::actions)
    }

    /// Those that are new or have changed.
    pub(crate) fn since<'a>(&'a self, earlier: &'a Groups) -> impl Iterator<Item = &'a Group> {
        self.entries.since(&earlier.entries).map(|entry| &entry.group)
    }

    pub fn counters(&self, id: u32) -> Option<GroupCounters> {
        let counters = &self.entries.get(id)?.counters;
        Some(GroupCounters { all: counters.whole(), buckets: counters.parts() })
    }

    /// False if either has changed since it was a clone of the other.
    pub fn is_same(&self, other: &Groups) -> bool {
        self.entries.is_same(&other.entries)
    }

    #[inline]
    pub(crate) fn entry(&self, id: u32) -> Option<&Arc<Entry>> {
        self.entries.get(id)
    }
}

impl Kind {
    pub const fn name(self) -> &'static str {
        match self {
            Kind::All => "all",
            Kind::Select => "select",
            Kind::Indirect => "indirect",
            Kind::FastFailover => "ff",
        }
    }
}

impl Group {
    /// Those of its buckets, with the actions inside them.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.buckets.iter().flat_map(|bucket| &bucket.actions).flat_map(Action::within)
    }

    /// The groups that it runs or watches.
    pub(crate) fn leads_to(&self) -> impl Iterator<Item = u32> {
        let run = self.actions().filter_map(|action| if let Action::Group(id) = action { Some(*id) } else { None });
        run.chain(self.buckets.iter().filter_map(|bucket| bucket.watch_group))
    }
}

impl Entry {
    fn new(group: Group) -> Self {
        let mut namesakes: HashMap<u64, u64> = HashMap::default();
        let compile = |bucket: &Bucket| {
            let mut set = ActionSet::default();
            // `put` has seen that they fit.
            let _ = set.write(&bucket.actions);
            let sends = |action: &Action| matches!(*action, Action::Output(port) if port != port::TABLE);
            let name = FixedState::default().hash_one((group.id, &bucket.actions));
            let earlier = namesakes.entry(name).and_modify(|count| *count += 1).or_default();
            Compiled { only_sends: set.actions().iter().all(sends), set, name: absorb(name, *earlier) }
        };
        Self {
            buckets: group.buckets.iter().map(compile).collect(),
            counters: Counters::new(group.buckets.len()),
            has_weights: group.buckets.windows(2).any(|two| two[0].weight != two[1].weight),
            group,
        }
    }

    /// The live bucket for a [hash]. One of weight 0 gets it only if no other can.
    pub fn select<E>(&self, hash: u64, mut is_live: impl FnMut(usize) -> Result<bool, E>) -> Result<Option<usize>, E> {
        let mut best: Option<(f64, usize)> = None;
        for (at, (Compiled { name, .. }, bucket)) in self.buckets.iter().zip(&self.group.buckets).enumerate() {
            let draw = absorb(hash, *name);
            let time = match bucket.weight {
                // Equal weights give the same order without a logarithm.
                _ if !self.has_weights => (!draw >> 11) as f64,
                0 => 1e30 * waiting_time(draw, 1.0),
                weight => waiting_time(draw, weight.into()),
            };
            if best.is_none_or(|(least, _)| time < least) && is_live(at)? {
                best = Some((time, at));
            }
        }
        Ok(best.map(|(_, at)| at))
    }
}

/// The same for both directions of a connection, and for all fragments of a datagram.
pub(crate) fn hash(packet: &Packet) -> u64 {
    let pair = |fields: [Field; 2]| fields.map(|field| absorb(field.bits().into(), packet.key.get(field) as u64));
    let ends = match packet.tuple() {
        Some(tuple) => {
            let has_ports = tuple.has_ports() && packet.layout.flaw.is_none();
            let end = |(address, port)| endpoint(tuple.protocol.into(), address, if has_ports { port } else { 0 });
            [(tuple.src, tuple.src_port), (tuple.dst, tuple.dst_port)].map(end)
        }
        None => pair([Field::ArpSpa, Field::ArpTpa]),
    };
    ends.into_iter().chain(pair(HASHED_LINK)).fold(0, u64::wrapping_add)
}
