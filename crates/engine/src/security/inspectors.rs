//! One worker's detectors, one for each cluster that it has used.

use std::any::Any;

use foldhash::HashMap;

use super::{Check, Cluster, Detector, Revisit, Seat, Subject};
use crate::NEVER;

/// A detector, with its type erased.
pub trait Running: Any + Send {
    fn inspect(&mut self, feed: bool, member: Option<u32>, subject: &mut Subject);
    fn tick(&mut self, now: u64, connections: &dyn Revisit) -> u64;
}

impl<D: Detector> Running for D {
    fn inspect(&mut self, feed: bool, member: Option<u32>, subject: &mut Subject) {
        if feed {
            self.feed(subject);
        }
        if let Some(member) = member {
            self.judge(member as usize, subject);
        }
    }

    fn tick(&mut self, now: u64, connections: &dyn Revisit) -> u64 {
        Detector::tick(self, now, connections)
    }
}

struct Inspector {
    detector: Option<Box<dyn Running>>,
    key: u64,
    /// The serial number of the last packet that it was fed.
    fed: u64,
    due: u64,
}

pub struct Inspectors {
    seat: Seat,
    by_cluster: Vec<Inspector>,
    /// The clusters that have asked for a tick.
    waiting: Vec<u32>,
    deadline: u64,
}

impl Inspectors {
    pub fn new(seat: Seat) -> Self {
        Self { seat, by_cluster: Vec::new(), waiting: Vec::new(), deadline: NEVER }
    }

    pub fn deadline(&self) -> u64 {
        self.deadline
    }

    /// Changes to the clusters of a new pipeline. Those that the old one had too go on from their state.
    pub fn install(&mut self, clusters: &[Cluster]) {
        let mut old: HashMap<u64, Inspector> = self.by_cluster.drain(..).map(|one| (one.key, one)).collect();
        for cluster in clusters {
            let (previous, due) = old.remove(&cluster.key).map_or((None, NEVER), |one| (one.detector, one.due));
            let detector =
                cluster.shared.as_ref().zip(previous).map(|(shared, one)| shared.start(self.seat, Some(one)));
            self.by_cluster.push(Inspector { detector, key: cluster.key, fed: 0, due });
        }
        self.waiting = (0..).zip(&self.by_cluster).filter(|(_, one)| one.due != NEVER).map(|(at, _)| at).collect();
    }

    /// Feeds the packet numbered `serial` to the action's clusters, and has the action judge it.
    #[inline(always)]
    pub fn check(&mut self, clusters: &[Cluster], check: &Check, serial: u64, subject: &mut Subject) {
        for &cluster in &check.also_feeds {
            self.inspect(clusters, cluster, None, serial, subject);
        }
        self.inspect(clusters, check.cluster, Some(check.member), serial, subject);
    }

    #[inline(always)]
    fn inspect(&mut self, clusters: &[Cluster], cluster: u32, member: Option<u32>, serial: u64, subject: &mut Subject) {
        let inspector = &mut self.by_cluster[cluster as usize];
        let detector = match &mut inspector.detector {
            Some(detector) => detector,
            unstarted => {
                let Some(shared) = &clusters[cluster as usize].shared else { return };
                unstarted.insert(shared.start(self.seat, None))
            }
        };
        let feed = std::mem::replace(&mut inspector.fed, serial) != serial && !subject.is_trace;
        (subject.cluster_key, subject.wake) = (inspector.key, inspector.due);
        detector.inspect(feed, member, subject);
        if subject.wake < inspector.due {
            if inspector.due == NEVER {
                self.waiting.push(cluster);
            }
            inspector.due = subject.wake;
            self.deadline = self.deadline.min(subject.wake);
        }
    }

    pub fn tick(&mut self, now: u64, connections: &dyn Revisit) {
        self.deadline = NEVER;
        self.waiting.retain(|&cluster| {
            let Inspector { detector, due, .. } = &mut self.by_cluster[cluster as usize];
            if *due <= now {
                *due = detector.as_mut().map_or(NEVER, |detector| detector.tick(now, connections)).max(now + 1);
            }
            self.deadline = self.deadline.min(*due);
            *due != NEVER
        });
    }
}
