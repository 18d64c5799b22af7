//! Group-mods, and what is reported of groups.

use std::collections::{BTreeMap, BTreeSet};

use weir_engine::groups::{Bucket, Group, GroupError, Kind, MAX_GROUPS};
use weir_engine::{Action, port};

use super::Agent;
use super::edit::{Edit, every_action};
use crate::error::{GroupModFailed, Refusal};
use crate::flow::{Place, WireAction, support};
use crate::message::numbers::{ANY, command, group, removal};
use crate::message::{self, ByKind, GroupDescription, GroupFeatures, GroupMod, GroupStats, MAX_PART_BYTES, Wire};

/// In the order of their numbers.
const KINDS: [Kind; 4] = [Kind::All, Kind::Select, Kind::Indirect, Kind::FastFailover];

impl Edit<'_> {
    pub fn group(&mut self, change: GroupMod) -> Result<(), Refusal> {
        let id = change.id;
        let existing = self.tables.groups().get(id).map(|group| self.adopted(group.since));
        let since = match (change.command, existing) {
            (command::DELETE, _) if id == group::EVERY => return self.delete_groups(None),
            (other, _) if other > command::DELETE => Err(GroupModFailed::BadCommand),
            _ if id > group::MAX => Err(GroupModFailed::InvalidGroup),
            (command::DELETE, None) => return Ok(()),
            (command::DELETE, Some(_)) => return self.delete_groups(Some(id)),
            (command::ADD, None) => Ok(self.now),
            (command::ADD, Some(_)) => Err(GroupModFailed::GroupExists),
            (_, since) => since.ok_or(GroupModFailed::UnknownGroup),
        }?;
        let kind = *KINDS.get(usize::from(change.kind)).ok_or(GroupModFailed::BadType)?;
        if kind == Kind::Indirect && change.buckets.len() != 1 {
            return Err(GroupModFailed::InvalidGroup.because("an indirect group has one bucket"));
        }
        if change.buckets.to_bytes().len() > MAX_PART_BYTES - 8 {
            return Err(GroupModFailed::OutOfBuckets.because("the group could not be reported in one message"));
        }
        let buckets = change.buckets.iter().map(|bucket| self.bucket(bucket, id)).collect::<Result<_, _>>()?;
        self.tables.groups_mut().put(Group { id, kind, buckets, since }).map_err(|error| {
            match error {
                GroupError::TooManyGroups => GroupModFailed::OutOfGroups,
                GroupError::TooManyBuckets => GroupModFailed::OutOfBuckets,
                GroupError::Loop => GroupModFailed::Loop,
                GroupError::BadBucket(_) => GroupModFailed::BadBucket,
            }
            .because(error.to_string())
        })?;
        self.journal.buckets.push((id, Some(change.buckets)));
        Ok(())
    }

    fn bucket(&mut self, bucket: &message::Bucket, group: u32) -> Result<Bucket, Refusal> {
        let [watch_port, watch_group] = [bucket.watch_port, bucket.watch_group].map(|id| (id != ANY).then_some(id));
        if watch_port.is_some_and(|it| it > port::MAX && it != port::LOCAL) || watch_group > Some(group::MAX) {
            return Err(GroupModFailed::BadWatch.into());
        }
        let actions = WireAction::lower_all(&bucket.actions, Place::Bucket, self.vocabulary)?;
        if every_action(&actions).any(|action| *action == Action::Group(group)) {
            return Err(GroupModFailed::Loop.into());
        }
        self.check_references(&actions)?;
        Ok(Bucket { weight: bucket.weight, watch_port, watch_group, actions })
    }

    /// One, or all.
    fn delete_groups(&mut self, only: Option<u32>) -> Result<(), Refusal> {
        let groups = self.tables.groups();
        if let Some(user) = only.and_then(|id| groups.iter().find(|it| groups_used_by(it).any(|used| used == id))) {
            return Err(GroupModFailed::ChainedGroup.because(format!("group {} sends to it", user.id)));
        }
        let ids = only.map_or_else(|| groups.iter().map(|it| it.id).collect(), |id| vec![id]);
        let is_use = |action: &_| matches!(*action, Action::Group(id) if only.is_none_or(|only| only == id));
        self.remove_users(is_use, removal::GROUP_DELETE);
        for id in ids {
            self.tables.groups_mut().remove(id);
            self.journal.buckets.push((id, None));
        }
        Ok(())
    }
}

fn groups_in(actions: &[Action]) -> impl Iterator<Item = u32> {
    every_action(actions).filter_map(|action| if let Action::Group(id) = action { Some(*id) } else { None })
}

fn groups_used_by(group: &Group) -> impl Iterator<Item = u32> {
    group.buckets.iter().flat_map(|bucket| groups_in(&bucket.actions))
}

/// How many of the sets each id is in.
pub(super) fn count_users(sets: impl Iterator<Item = BTreeSet<u32>>) -> BTreeMap<u32, u32> {
    let mut users = BTreeMap::new();
    sets.flatten().for_each(|id| *users.entry(id).or_default() += 1);
    users
}

impl Agent {
    pub(super) fn group_stats(&self, wanted: u32, now: u64) -> Vec<GroupStats> {
        let groups = self.tables.groups();
        let of_rules = self.tables.rules(None).map(|(_, rule)| groups_in(&rule.actions).collect());
        let users = count_users(of_rules.chain(groups.iter().map(|group| groups_used_by(group).collect())));
        let describe = |&Group { id, since, .. }| {
            let (counters, users) = (groups.counters(id).unwrap_or_default(), users.get(&id).copied().unwrap_or(0));
            let age = self.age(since, now);
            GroupStats { padding: [0; 2], id, users, traffic: counters.all, age, buckets: counters.buckets }
        };
        groups.iter().filter(|it| wanted == group::EVERY || it.id == wanted).map(describe).collect()
    }

    pub(super) fn group_descriptions(&self) -> Vec<GroupDescription> {
        let describe = |group: &Group| {
            let GroupMod { kind, id, buckets, .. } = group.into();
            GroupDescription { kind, id, buckets: self.buckets.get(&id).cloned().unwrap_or(buckets) }
        };
        self.tables.groups().iter().map(describe).collect()
    }
}

pub(super) fn features() -> GroupFeatures {
    let each = |value| ByKind { all: value, select: value, indirect: value, fast_failover: value };
    let actions = support().actions.iter().filter_map(|&kind| 1u32.checked_shl(kind.into())).fold(0, |a, b| a | b);
    GroupFeatures {
        kinds: (1 << KINDS.len()) - 1,
        capabilities: group::SELECT_WEIGHT | group::SELECT_LIVENESS | group::CHAINING | group::CHAINING_CHECKS,
        max_groups: each(MAX_GROUPS as u32),
        actions: each(actions),
    }
}
