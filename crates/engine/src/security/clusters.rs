//! Gathers the security actions of all rules into clusters.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use super::inspectors::Running;
use super::{Detector, Effects, Member, Meter, Policy, Reading, Seat, SecurityAction, Term};
use crate::{Action, Connection, Origin, Rule};

/// Adjacent security actions, which all see the packet before any policy applies.
pub struct Inspection {
    pub rule: u32,
    pub checks: Box<[Check]>,
    /// One of them needs the packet's connection.
    pub tracks: bool,
}

/// One security action, ready to run.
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
    pub fn is_content_with_counters(&self, connection: &Connection, clusters: &[Cluster]) -> bool {
        let mut fed = self.also_feeds.iter().chain([&self.cluster]).map(|&cluster| &clusters[cluster as usize]);
        self.effects.counters_suffice
            || fed.all(|cluster| cluster.shared.is_none() || connection.is_finished(cluster.key))
    }
}

/// What makes a cluster the same one after a reload.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    Named(&'static str, u32),
    /// The `nth` private cluster of its kind in a rule.
    Private {
        kind: &'static str,
        rule: u32,
        nth: u32,
    },
}

pub struct Cluster {
    identity: Identity,
    /// Unique, and kept through reloads. Connections file the cluster's data under it.
    pub key: u64,
    /// None if actions feed the cluster but none judges it.
    pub(super) shared: Option<Box<dyn Shared>>,
    /// Those of its members that count across connections.
    pub(crate) meters: Vec<Meter>,
}

struct Planned {
    identity: Identity,
    first_rule: u32,
    members: Vec<SecurityAction>,
    meters: Vec<Meter>,
}

#[derive(Default)]
pub struct ClusterPlan {
    clusters: Vec<Planned>,
    numbers: HashMap<Identity, u32>,
}

impl ClusterPlan {
    /// Enters the security actions among `actions`, which belong to the rule numbered `rule`.
    pub fn inspection(&mut self, rule: u32, actions: &[Action]) -> Inspection {
        let check =
            |action: &Action| if let Action::Security(action) = action { Some(self.check(rule, action)) } else { None };
        let checks: Box<[Check]> = actions.iter().filter_map(check).collect();
        Inspection { rule, tracks: checks.iter().any(|check| check.effects.tracks), checks }
    }

    fn check(&mut self, rule: u32, action: &SecurityAction) -> Check {
        let (kind, ids) = (action.name(), &action.0.ids);
        let identity = ids.last().map(|&id| Identity::Named(kind, id)).or_else(|| {
            (0..).map(|nth| Identity::Private { kind, rule, nth }).find(|taken| !self.numbers.contains_key(taken))
        });
        let cluster = identity.map_or(0, |identity| self.number(identity, rule));
        let others = ids.iter().rev().skip(1);
        let also_feeds = others.map(|&id| self.number(Identity::Named(kind, id), rule)).collect();
        let Planned { members, meters, .. } = &mut self.clusters[cluster as usize];
        members.push(action.clone());
        let (policy, effects, member) = (action.policy(), action.effects(), members.len() as u32 - 1);
        let (quarantine, id) = (action.0.quarantine, ids.last().copied());
        if action.0.settings.spans_connections() {
            let (by, quarantines, cluster, member) =
                (action.0.by, quarantine.is_some(), cluster as usize, member as usize);
            meters.push(Meter { name: kind, id, rule, by, policy, quarantines, cluster, member });
        }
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

    fn number(&mut self, identity: Identity, first_rule: u32) -> u32 {
        *self.numbers.entry(identity).or_insert_with(|| {
            self.clusters.push(Planned { identity, first_rule, members: Vec::new(), meters: Vec::new() });
            self.clusters.len() as u32 - 1
        })
    }

    /// `previous` is the clusters before a reload, and each rule's number then. An error names a rule by its number.
    pub fn build(self, previous: Option<(&[Cluster], &[Option<u32>])>) -> Result<Vec<Cluster>, (u32, String)> {
        static KEYS: AtomicU64 = AtomicU64::new(1);
        let (earlier, ancestors) = previous.unwrap_or_default();
        let earlier: HashMap<Identity, &Cluster> = earlier.iter().map(|cluster| (cluster.identity, cluster)).collect();
        let ancestor = |identity: Identity| match identity {
            Identity::Named(..) => earlier.get(&identity),
            Identity::Private { kind, rule, nth } => {
                earlier.get(&Identity::Private { kind, rule: (*ancestors.get(rule as usize)?)?, nth })
            }
        };
        let build = |Planned { identity, first_rule, members, meters }| {
            let ancestor = ancestor(identity);
            let before = ancestor.and_then(|cluster| cluster.shared.as_deref());
            let shared = members.first().map(|first| first.0.settings.cluster(&members, before)).transpose();
            let key = ancestor.map_or_else(|| KEYS.fetch_add(1, Ordering::Relaxed), |cluster| cluster.key);
            Ok(Cluster { identity, key, shared: shared.map_err(|message| (first_rule, message))?, meters })
        };
        self.clusters.into_iter().map(build).collect()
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
