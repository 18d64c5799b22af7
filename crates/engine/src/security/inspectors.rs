//! One worker's detectors, one for each cluster that it has used.

use std::any::Any;

use foldhash::HashMap;

use super::{Check, Clusters, Detector, Meter, Reading, Revisit, Seat, Subject};
use crate::NEVER;

/// A detector, with its type erased.
pub trait Running: Any + Send {
    /// What nearly every packet gets, in one call. Returns the end of the [lull](Detector::lull).
    fn feed_and_judge(&mut self, member: u32, subject: &mut Subject) -> u64;
    fn feed(&mut self, subject: &mut Subject);
    fn judge(&mut self, member: u32, subject: &mut Subject);
    fn tick(&mut self, now: u64, connections: &dyn Revisit) -> u64;
    fn confer(&mut self, id: u32, envoy: &mut dyn Any);
}

impl<D: Detector> Running for D {
    fn feed_and_judge(&mut self, member: u32, subject: &mut Subject) -> u64 {
        Detector::feed(self, subject);
        Detector::judge(self, member as usize, subject);
        self.lull()
    }

    fn feed(&mut self, subject: &mut Subject) {
        Detector::feed(self, subject);
    }

    fn judge(&mut self, member: u32, subject: &mut Subject) {
        Detector::judge(self, member as usize, subject);
    }

    fn tick(&mut self, now: u64, connections: &dyn Revisit) -> u64 {
        Detector::tick(self, now, connections)
    }

    fn confer(&mut self, id: u32, envoy: &mut dyn Any) {
        Detector::confer(self, id, envoy);
    }
}

struct Inspector {
    detector: Option<Box<dyn Running>>,
    key: u64,
    /// The serial number of the last packet that it was fed. A traced packet has 0, and so is never fed.
    fed: u64,
    due: u64,
    lull: u64,
}

impl Default for Inspector {
    fn default() -> Self {
        Self { detector: None, key: 0, fed: 0, due: NEVER, lull: 0 }
    }
}

impl Inspector {
    /// For any call but the usual one.
    fn rouse(&mut self) -> &mut Option<Box<dyn Running>> {
        self.lull = 0;
        &mut self.detector
    }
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

    /// Changes to the clusters of a new pipeline, which differ from the old ones only at the `changed` numbers. Those
    /// that the old one had too go on from their state.
    pub fn install(&mut self, clusters: &Clusters, changed: impl Iterator<Item = u32> + Clone) {
        let taken = changed.clone().filter_map(|at| self.by_cluster.get_mut(at as usize).map(std::mem::take));
        let mut old: HashMap<u64, Inspector> = taken.map(|one| (one.key, one)).collect();
        self.waiting.retain(|&at| self.by_cluster[at as usize].due != NEVER);
        self.by_cluster.resize_with(clusters.end() as usize, Inspector::default);
        for (at, cluster) in changed.filter_map(|at| Some((at, clusters.get(at)?))) {
            let Inspector { detector: previous, due, .. } = old.remove(&cluster.key).unwrap_or_default();
            let detector =
                cluster.shared.as_ref().zip(previous).map(|(shared, one)| shared.start(self.seat, Some(one)));
            self.by_cluster[at as usize] = Inspector { detector, key: cluster.key, fed: 0, due, lull: 0 };
            self.waiting.extend((due != NEVER).then_some(at));
        }
    }

    /// Whether the action has no use for a steady packet at this time.
    #[inline(always)]
    pub fn is_lulled(&self, check: &Check, now: u64) -> bool {
        now < self.by_cluster[check.cluster as usize].lull && check.is_plain
    }

    /// Feeds the packet numbered `serial` to the action's clusters, and has the action judge it.
    #[inline(always)]
    pub fn check(&mut self, clusters: &Clusters, check: &Check, serial: u64, subject: &mut Subject) {
        match &mut self.by_cluster[check.cluster as usize] {
            Inspector { detector: Some(detector), key, fed, lull, .. } if *fed < serial && check.is_plain => {
                (*fed, subject.cluster_key) = (serial, *key);
                *lull = detector.feed_and_judge(check.member, subject);
            }
            _ => self.check_in_steps(clusters, check, serial, subject),
        }
    }

    #[inline(never)]
    fn check_in_steps(&mut self, clusters: &Clusters, check: &Check, serial: u64, subject: &mut Subject) {
        if check.quarantine.is_some_and(|term| term.counts) && !subject.is_from_client() {
            return;
        }
        for (at, &cluster) in check.also_feeds.iter().chain([&check.cluster]).enumerate() {
            let Some(shared) = &clusters[cluster as usize].shared else { continue };
            let inspector = &mut self.by_cluster[cluster as usize];
            let is_unfed = inspector.fed < serial;
            (inspector.fed, subject.cluster_key) = (inspector.fed.max(serial), inspector.key);
            let detector = inspector.rouse().get_or_insert_with(|| shared.start(self.seat, None));
            if is_unfed {
                detector.feed(subject);
            }
            if at == check.also_feeds.len() {
                detector.judge(check.member, subject);
            }
            self.wake_at(cluster, std::mem::replace(&mut subject.findings.wake, NEVER));
        }
    }

    pub fn read(&mut self, clusters: &Clusters, meter: &Meter, now: u64) -> Option<Reading> {
        let own = self.by_cluster.get_mut(meter.cluster)?.rouse().as_deref_mut();
        clusters.get(meter.cluster as u32)?.shared.as_ref()?.read(own, meter.member, now)
    }

    /// A detector is made for this, since the very first packet may meet an alarm from elsewhere.
    pub fn confer(&mut self, clusters: &Clusters, envoy: &mut dyn Any) {
        for (id, number) in clusters.counting() {
            if let Some(shared) = &clusters[number].shared {
                self.by_cluster[number].rouse().get_or_insert_with(|| shared.start(self.seat, None)).confer(id, envoy);
            }
        }
    }

    pub fn wake_at(&mut self, cluster: u32, time: u64) {
        let due = &mut self.by_cluster[cluster as usize].due;
        if time < *due {
            if *due == NEVER {
                self.waiting.push(cluster);
            }
            *due = time;
            self.deadline = self.deadline.min(time);
        }
    }

    pub fn tick(&mut self, now: u64, connections: &dyn Revisit) {
        self.deadline = NEVER;
        self.waiting.retain(|&cluster| {
            let inspector = &mut self.by_cluster[cluster as usize];
            if inspector.due <= now {
                let next = inspector.rouse().as_mut().map_or(NEVER, |detector| detector.tick(now, connections));
                inspector.due = next.max(now + 1);
            }
            self.deadline = self.deadline.min(inspector.due);
            inspector.due != NEVER
        });
    }
}
