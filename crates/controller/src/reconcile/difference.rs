//! What must change in a switch, and in which order.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use weir_openflow::flow::WireAction;
use weir_openflow::message::numbers::{ALL_TABLES, bundle, command, flow, group};
use weir_openflow::message::{Body, FlowMod, GroupMod};

use super::edition::{Edition, Sheet};
use super::flow::Flow;
use super::reading::Inventory;
use super::step::Step;

#[derive(Default)]
pub struct Difference {
    clears: bool,
    /// Each after those that it names.
    groups_set: Vec<GroupMod>,
    added: Vec<Arc<Flow>>,
    removed: Vec<Arc<Flow>>,
    /// Each before those that it names.
    groups_removed: Vec<GroupMod>,
}

impl Difference {
    /// It costs nothing for the sheets that both have.
    pub fn between(old: &Edition, new: &Edition) -> Self {
        let (changes, mut difference) = (old.changes(new), Self::default());
        for pair in &changes {
            let [old, new] = pair.map(|sheet| sheet.map_or(&[][..], |sheet| &sheet.flows));
            difference.merge(old, new);
        }
        let groups = |side: usize| changes.iter().filter_map(move |pair| pair[side]).flat_map(|it| &it.page.groups);
        difference.finish(groups(0), groups(1))
    }

    pub fn from_inventory(found: &mut Inventory, new: &Edition) -> Self {
        let mut wanted: Vec<_> = new.0.values().flat_map(|sheet| &sheet.flows).cloned().collect();
        if !found.flows.is_empty() {
            [&mut found.flows, &mut wanted].iter_mut().for_each(|flows| flows.sort_by_cached_key(|flow| flow.cookie));
        }
        let mut difference = Self { clears: found.has_gaps, ..Self::default() };
        difference.merge(&found.flows, &wanted);
        difference.finish(found.groups.iter(), new.0.values().flat_map(|sheet| &sheet.page.groups))
    }

    /// The number of messages that change something.
    pub fn len(&self) -> usize {
        let flows = self.added.len() + self.removed.len();
        2 * usize::from(self.clears) + self.groups_set.len() + flows + self.groups_removed.len()
    }

    /// A switch may drop a bad message from a bundle and commit the rest, so the commit waits at a gate.
    pub fn in_a_bundle(self, steps: &mut VecDeque<Step>) {
        steps.reserve_exact(self.len() + 4);
        steps.push_back(Step::Bundle(bundle::OPEN));
        steps.extend(self.clearing().chain(self.groups_set.into_iter().map(change)));
        steps.extend(self.added.into_iter().map(Step::Add).chain(self.removed.into_iter().map(Step::Remove)));
        steps.extend(self.groups_removed.into_iter().map(change));
        steps.extend([Step::Gate, Step::Bundle(bundle::COMMIT), Step::Gate]);
    }

    /// What a flow leads to is there before it, a flow comes after those that outrank it, and nothing is removed until
    /// all that is new has been taken.
    pub fn one_by_one(mut self, steps: &mut VecDeque<Step>) {
        let groups = self.clearing().chain(self.groups_set.into_iter().map(change));
        steps.extend(groups.flat_map(|step| [step, Step::Barrier]));
        self.added.sort_by_cached_key(|flow| Reverse((flow.place().0, flow.place().1)));
        self.removed.sort_by_cached_key(|flow| (flow.place().0, flow.place().1));
        let by_rank = |flows: &[Arc<Flow>], step: fn(Arc<Flow>) -> Step, steps: &mut VecDeque<Step>| {
            for peers in flows.chunk_by(|a, b| (a.place().0, a.place().1) == (b.place().0, b.place().1)) {
                steps.extend(peers.iter().cloned().map(step).chain([Step::Barrier]));
            }
        };
        by_rank(&self.added, Step::Add, steps);
        steps.push_back(Step::Gate);
        by_rank(&self.removed, Step::Remove, steps);
        steps.extend(self.groups_removed.into_iter().flat_map(|group| [change(group), Step::Barrier]));
        steps.push_back(Step::Gate);
    }

    fn clearing(&self) -> impl Iterator<Item = Step> + use<> {
        let flows = Body::FlowMod(FlowMod { table: ALL_TABLES, ..FlowMod::new(flow::DELETE) });
        let groups = GroupMod { command: command::DELETE, id: group::EVERY, ..GroupMod::default() };
        self.clears.then(|| [Step::Change(Box::new(flows)), change(groups)]).into_iter().flatten()
    }

    /// Both are in the order of their cookies.
    fn merge(&mut self, mut old: &[Arc<Flow>], mut new: &[Arc<Flow>]) {
        while let ([first_old, other_old @ ..], [first_new, other_new @ ..]) = (old, new) {
            let order = first_old.cookie.cmp(&first_new.cookie);
            match order {
                Ordering::Less => self.removed.push(Arc::clone(first_old)),
                Ordering::Greater => self.added.push(Arc::clone(first_new)),
                Ordering::Equal => {}
            }
            (old, new) = (if order.is_le() { other_old } else { old }, if order.is_ge() { other_new } else { new });
        }
        self.removed.extend_from_slice(old);
        self.added.extend_from_slice(new);
    }

    fn finish<'a>(mut self, old: impl Iterator<Item = &'a GroupMod>, new: impl Iterator<Item = &'a GroupMod>) -> Self {
        self.cancel();
        let old: BTreeMap<_, _> = old.map(|group| (group.id, group)).collect();
        let new: BTreeMap<_, _> = new.map(|group| (group.id, group)).collect();
        let is_same = |group: &GroupMod, was: &GroupMod| (group.kind, &group.buckets) == (was.kind, &was.buckets);
        let set = |group: &GroupMod| match old.get(&group.id) {
            Some(was) if is_same(group, was) => None,
            was => Some(GroupMod { command: was.map_or(command::ADD, |_| command::MODIFY), ..group.clone() }),
        };
        self.groups_set = named_first(new.clone()).into_iter().filter_map(set).collect();
        let gone = named_first(old).into_iter().rev().filter(|group| !new.contains_key(&group.id));
        let removal = |group: &GroupMod| GroupMod { command: command::DELETE, id: group.id, ..GroupMod::default() };
        self.groups_removed = gone.map(removal).collect();
        self
    }

    /// A flow that is replaced needs no removal, and one that has only moved to another page needs nothing.
    fn cancel(&mut self) {
        if self.added.is_empty() || self.removed.is_empty() {
            return;
        }
        let places: HashMap<_, _> = self.removed.iter().enumerate().map(|(at, flow)| (flow.place(), at)).collect();
        let mut is_replaced = vec![false; self.removed.len()];
        self.added.retain(|flow| {
            let rival = places.get(&flow.place()).copied().inspect(|&at| is_replaced[at] = true);
            rival.is_none_or(|at| self.removed[at].cookie != flow.cookie)
        });
        drop(places);
        let mut is_replaced = is_replaced.into_iter();
        self.removed.retain(|_| is_replaced.next() == Some(false));
    }
}

/// The sheets whose notes the switch has not had.
pub fn untold(told: &Edition, new: &Edition) -> Vec<Arc<Sheet>> {
    let is_news = |[old, new]: [Option<&Arc<Sheet>>; 2]| {
        new.filter(|new| !new.notes.is_empty() && old.is_none_or(|old| old.notes != new.notes)).cloned()
    };
    told.changes(new).into_iter().filter_map(is_news).collect()
}

fn change(group: GroupMod) -> Step {
    Step::Change(Box::new(Body::GroupMod(group)))
}

/// Each group after those that its buckets send to or watch.
fn named_first(mut left: BTreeMap<u32, &GroupMod>) -> Vec<&GroupMod> {
    let (mut ordered, mut path) = (Vec::new(), Vec::new());
    while let Some(group) = path.pop().or_else(|| left.pop_first().map(|(_, group)| group)) {
        let mut named = group.buckets.iter().flat_map(|bucket| {
            let sent_to =
                bucket.actions.iter().filter_map(|it| if let WireAction::Group(id) = it { Some(id) } else { None });
            sent_to.chain([&bucket.watch_group])
        });
        match named.find_map(|id| left.remove(id)) {
            Some(next) => path.extend([group, next]),
            None => ordered.push(group),
        }
    }
    ordered
}
