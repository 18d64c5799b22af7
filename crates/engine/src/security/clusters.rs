//! Gathers the security actions of all rules into clusters.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use super::inspectors::Running;
use super::{Detector, Effects, Member, Meter, Policy, Reading, Seat, SecurityAction, Term};
use crate::pipeline::Chunks;
use crate::{Action, Connection, Origin, Rule};

/// Adjacent security actions, which all see the packet before any policy applies.
pub struct Inspection {
    pub rule: u32,
    pub checks: Box<[Check]>,
    /// One of them needs the packet's connection.
    pub tracks: bool,
}

/// A member has got another place in its cluster.
pub struct Move {
    pub rule: u32,
    cluster: u32,
    from: u32,
    to: u32,
}

impl Inspection {
    pub fn after(&self, moved: &Move) -> Self {
        let mut checks = self.checks.clone();
        let concerned = checks.iter_mut().filter(|check| (check.cluster, check.member) == (moved.cluster, moved.from));
        concerned.for_each(|check| check.member = moved.to);
        Self { checks, ..*self }
    }
}

/// One security action, ready to run.
#[derive(Clone)]
pub struct Check {
    pub name: &'static str,
    pub policy: Policy,
    pub(crate) quarantine: Option<Term>,
    pub effects: Effects,
    /// The `id` that its alerts report.
    pub id: Option<u32>,
    /// The line that they name, if not the rule's.
    line: Option<u32>,
    /// The cluster that it judges, and its place among that cluster's members.
    pub cluster: u32,
    pub member: u32,
    pub also_feeds: Box<[u32]>,
    /// It has one cluster, and is shown every packet.
    pub is_plain: bool,
}

impl Check {
    /// Where it is written, as one of this rule's actions.
    pub fn origin(&self, rule: &Rule) -> Origin {
        Origin { line: self.line.unwrap_or(rule.origin.line), ..rule.origin.clone() }
    }

    /// Whether it needs no more of a connection than the number and size of its packets.
    pub fn is_content_with_counters(&self, connection: &Connection, clusters: &Clusters) -> bool {
        let mut fed = self.also_feeds.iter().chain([&self.cluster]).map(|&cluster| &clusters[cluster as usize]);
        self.effects.counters_suffice
            || fed.all(|cluster| cluster.shared.is_none() || connection.is_finished(cluster.key))
    }
}

#[derive(Clone)]
pub struct Cluster {
    kind: &'static str,
    /// None if it is private to one action.
    id: Option<u32>,
    /// Unique, and kept through reloads and edits. Connections file the cluster's data under it.
    pub key: u64,
    /// None if actions feed the cluster but none judges it.
    pub(super) shared: Option<Arc<dyn Shared>>,
    /// Each with the number of its rule.
    members: Vec<(u32, SecurityAction)>,
    /// How many actions only feed it.
    feeders: usize,
    /// Those of its members that count across connections.
    meters: Vec<Meter>,
}

/// A cluster keeps its number while rules are edited. Cheap to clone.
#[derive(Clone, Default)]
pub struct Clusters {
    all: Chunks<Arc<Cluster>>,
    named: Arc<HashMap<(&'static str, u32), u32>>,
    vacant: Arc<Vec<u32>>,
}

impl Clusters {
    pub fn get(&self, number: u32) -> Option<&Cluster> {
        self.all.get(number).map(|cluster| &**cluster)
    }

    /// Above every number.
    pub fn end(&self) -> u32 {
        self.all.end()
    }

    pub fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.all.iter().flat_map(|(_, cluster)| &cluster.meters)
    }

    /// The id and the number of each that has an id, and counts across connections.
    pub fn counting(&self) -> impl Iterator<Item = (u32, usize)> {
        let named = self.named.iter().map(|(&(_, id), &number)| (id, number as usize));
        named.filter(|&(_, number)| !self[number].meters.is_empty())
    }

    fn named(&self, kind: &'static str, id: u32) -> Option<&Cluster> {
        self.get(*self.named.get(&(kind, id))?)
    }
}

impl Index<usize> for Clusters {
    type Output = Cluster;

    #[inline]
    fn index(&self, number: usize) -> &Cluster {
        &self.all[number]
    }
}

/// Clusters that are being changed.
pub struct ClusterPlan<'a> {
    clusters: Clusters,
    /// Those that they go on from.
    earlier: Option<&'a Clusters>,
    /// The private ones among those that the current rule's actions may take over.
    heritage: Vec<&'a Cluster>,
    /// The numbers of those that must be made again, each with the first rule that has touched it.
    touched: BTreeMap<u32, u32>,
}

impl<'a> ClusterPlan<'a> {
    pub fn new(clusters: Clusters, earlier: Option<&'a Clusters>) -> Self {
        Self { clusters, earlier, heritage: Vec::new(), touched: BTreeMap::new() }
    }

    /// The next rule replaces an earlier one that had these checks.
    pub fn inherit<'c>(&mut self, checks: impl Iterator<Item = &'c Check>) {
        let private = checks.filter(|check| check.id.is_none());
        self.heritage = private.filter_map(|check| self.earlier?.get(check.cluster)).collect();
    }

    /// Takes out all the checks of a rule. The last members of their clusters fill the gaps.
    pub fn withdraw<'c>(&mut self, rule: u32, checks: impl Iterator<Item = &'c Check>) -> Vec<Move> {
        let mut moves = Vec::new();
        for &Check { cluster, ref also_feeds, .. } in checks {
            also_feeds.iter().for_each(|&fed| self.touch(fed, rule).into_iter().for_each(|fed| fed.feeders -= 1));
            let Some(Cluster { members, .. }) = self.touch(cluster, rule) else { continue };
            let Some(gap) = members.iter().rposition(|&(owner, _)| owner == rule) else { continue };
            members.swap_remove(gap);
            let (from, to) = (members.len() as u32, gap as u32);
            moves.extend(members.get(gap).map(|&(rule, _)| Move { rule, cluster, from, to }));
        }
        moves
    }

    /// Enters the security actions among `actions`, which belong to the rule numbered `rule`.
    pub fn inspection(&mut self, rule: u32, actions: &[Action]) -> Inspection {
        let check =
            |action: &Action| if let Action::Security(action) = action { Some(self.check(rule, action)) } else { None };
        let checks: Box<[Check]> = actions.iter().filter_map(check).collect();
        Inspection { rule, tracks: checks.iter().any(|check| check.effects.tracks), checks }
    }

    fn check(&mut self, rule: u32, action: &SecurityAction) -> Check {
        let (kind, ids) = (action.name(), &action.0.ids);
        let (id, policy, effects, quarantine) = (action.id(), action.policy(), action.effects(), action.0.quarantine);
        let (cluster, mut member) = (self.number(kind, id), 0);
        if let Some(Cluster { members, .. }) = self.touch(cluster, rule) {
            member = members.len() as u32;
            members.push((rule, action.clone()));
        }
        let also_feeds: Box<[u32]> = ids.iter().rev().skip(1).map(|&id| self.number(kind, Some(id))).collect();
        also_feeds.iter().for_each(|&fed| self.touch(fed, rule).into_iter().for_each(|fed| fed.feeders += 1));
        let is_plain = ids.len() <= 1 && quarantine.is_none();
        Check {
            name: kind,
            line: action.0.line,
            policy,
            quarantine,
            effects,
            id,
            cluster,
            member,
            also_feeds,
            is_plain,
        }
    }

    /// The cluster with this id, or a new one.
    fn number(&mut self, kind: &'static str, id: Option<u32>) -> u32 {
        let Clusters { all, named, vacant } = &mut self.clusters;
        if let Some(&number) = id.and_then(|id| named.get(&(kind, id))) {
            return number;
        }
        let ancestor = match id {
            Some(id) => self.earlier.and_then(|earlier| earlier.named(kind, id)),
            None => self.heritage.iter().position(|old| old.kind == kind).map(|at| self.heritage.remove(at)),
        };
        let key = ancestor.map_or_else(new_key, |ancestor| ancestor.key);
        let (shared, (members, feeders, meters)) = (ancestor.and_then(|it| it.shared.clone()), Default::default());
        let number = Arc::make_mut(vacant).pop().unwrap_or(all.end());
        *all.slot(number) = Some(Arc::new(Cluster { kind, id, key, shared, members, feeders, meters }));
        id.map(|id| Arc::make_mut(named).insert((kind, id), number));
        number
    }

    fn touch(&mut self, number: u32, rule: u32) -> Option<&mut Cluster> {
        self.touched.entry(number).or_insert(rule);
        self.clusters.all.slot(number).as_mut().map(Arc::make_mut)
    }

    /// The clusters, and the numbers of those that have changed. An error names a rule by its number.
    pub fn finish(mut self) -> Result<(Clusters, Vec<u32>), (u32, String)> {
        let Clusters { all, named, vacant } = &mut self.clusters;
        for (&number, &first_rule) in &self.touched {
            let slot = all.slot(number);
            if let Some(unused) = slot.take_if(|cluster| cluster.members.is_empty() && cluster.feeders == 0) {
                unused.id.map(|id| Arc::make_mut(named).remove(&(unused.kind, id)));
                Arc::make_mut(vacant).push(number);
            } else if let Some(cluster) = slot {
                Arc::make_mut(cluster).renew(number).map_err(|message| (first_rule, message))?;
            }
        }
        Ok((self.clusters, self.touched.into_keys().collect()))
    }
}

fn new_key() -> u64 {
    static KEYS: AtomicU64 = AtomicU64::new(1);
    KEYS.fetch_add(1, Ordering::Relaxed)
}

impl Cluster {
    /// Whether actions that only feed it must show it packets again, which the `earlier` one had no use for.
    pub(crate) fn starts_afresh(&self, earlier: &Self) -> bool {
        self.feeders > 0 && self.shared.is_some() && (earlier.shared.is_none() || earlier.key != self.key)
    }

    /// Makes what workers share, for its members as they are now.
    fn renew(&mut self, number: u32) -> Result<(), String> {
        let actions: Vec<SecurityAction> = self.members.iter().map(|(_, action)| action.clone()).collect();
        let shared = actions.first().map(|first| first.0.settings.cluster(&actions, self.shared.as_deref()));
        self.shared = shared.transpose()?.map(Arc::from);
        if self.shared.is_none() {
            // What it has seen goes with its last member, even if another comes before a worker has noticed.
            self.key = new_key();
        }
        let counting = self.members.iter().enumerate().filter(|(_, (_, action))| action.0.settings.spans_connections());
        let meter = |(member, &(rule, ref action)): (usize, &(u32, SecurityAction))| {
            let (by, policy, quarantines) = (action.0.by, action.policy(), action.0.quarantine.is_some());
            Meter { name: self.kind, id: self.id, rule, by, policy, quarantines, cluster: number as usize, member }
        };
        self.meters = counting.map(meter).collect();
        Ok(())
    }
}

/// What workers share of a cluster, with its type erased.
pub trait Shared: Any + Send + Sync {
    fn start(&self, seat: Seat, previous: Option<Box<dyn Running>>) -> Box<dyn Running>;
    fn read(&self, own: Option<&mut dyn Running>, member: usize, now: u64) -> Option<Reading>;
}

struct SharedBy<D: Detector>(Arc<D::Cluster>);

pub fn share<D: Detector>(
    members: &[Member<D::Settings>],
    previous: Option<&dyn Shared>,
) -> Result<Box<dyn Shared>, String> {
    let previous = previous.and_then(|previous| (previous as &dyn Any).downcast_ref::<SharedBy<D>>());
    Ok(Box::new(SharedBy::<D>(Arc::new(D::cluster(members, previous.map(|shared| &*shared.0))?))))
}

impl<D: Detector> Shared for SharedBy<D> {
    fn start(&self, seat: Seat, previous: Option<Box<dyn Running>>) -> Box<dyn Running> {
        let previous = previous.and_then(|previous| (previous as Box<dyn Any>).downcast::<D>().ok());
        Box::new(D::start(self.0.clone(), seat, previous.map(|previous| *previous)))
    }

    fn read(&self, own: Option<&mut dyn Running>, member: usize, now: u64) -> Option<Reading> {
        D::read(&self.0, own.and_then(|own| (own as &mut dyn Any).downcast_mut()), member, now)
    }
}
