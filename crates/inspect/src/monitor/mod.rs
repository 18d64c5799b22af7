//! What the detectors that count have in common: sliding windows, data by address, limits, and merging across workers.
//!
//! A [`Kind`] of detector says what a packet adds, and to which sort of [`Gauge`]. The rest is here.
//!
//! The members of a cluster that measure alike (the same [`Shape`]) share a [`View`], and differ only in their
//! thresholds. Behind a view is a [`Table`](table::Table) with one gauge for each address. Time moves in slots of a
//! sixteenth of the window, and within a slot nothing expires. So the table can keep a list of the few keys that are
//! over the lowest threshold, adding to it as it counts and redoing it once a slot. Judging a packet is then one
//! comparison with the highest level on that list, and the packet's address is looked up only during an alarm.

mod abroad;
mod budget;
mod distinct;
mod gauge;
mod hash;
mod limit;
mod ring;
pub mod spanning;
mod table;
mod view;

use std::any::Any;
use std::sync::{Arc, OnceLock};

use weir_engine::security::{
    By, Detector, Effects, Files, Member, ParameterError, Parameters, Policy, Reading, Revisit, Seat, Subject,
};
use weir_engine::{NEVER, Signature, tier};
use weir_wire::{Layer, Tuple, locks};

pub use budget::Lease;
pub use distinct::Distinct;
pub use gauge::{Gauge, Sample, Shape};
pub use hash::{Keyed, fingerprint};
pub use limit::{Limit, count, number, required, seconds, window};
pub use ring::{Ring, SLOTS};
use table::{Key, Thresholds};
use view::{Meeting, View};

/// Each view costs time on every packet that the cluster is fed.
const MAX_VIEWS: usize = 32;
/// Counters that come late come in lumps, which must not be more than a tenth of the window.
const SHORTEST_LATE_WINDOW: u64 = 10 * tier::CREDIT_INTERVAL;

/// One kind of detector, and what it remembers on one worker besides its gauges.
pub trait Kind: Default + Send + 'static {
    const NAME: &'static str;
    const PARAMETERS: &'static [&'static str];
    const REPORT: Report;
    /// It needs the packet's connection.
    const TRACKS: bool;
    /// If not, it may be spared [those packets](Subject::is_steady) while it has no alarm.
    const COUNTS_STEADY_PACKETS: bool = true;

    type Gauge: Gauge;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError>;

    /// Counts the packet in the views, if it counts. Returns when to be ticked, or [`NEVER`].
    fn feed(&mut self, subject: &Subject, views: &mut Views<Self::Gauge>) -> u64;

    /// Returns when to be ticked next, or [`NEVER`].
    fn tick(&mut self, _now: u64, _connections: &dyn Revisit, _views: &mut Views<Self::Gauge>) -> u64 {
        NEVER
    }

    /// An action that keeps its data `by` this has discarded or redirected the packet.
    fn blocked(&mut self, _subject: &Subject, _by: By) {}
}

/// What a kind's alerts say.
pub struct Report {
    pub id: u32,
    pub name: &'static str,
    pub category: &'static str,
    pub severity: u8,
}

pub struct Views<G>(Box<[View<G>]>);

impl<G: Gauge> Views<G> {
    /// Adds the packet's weight. Returns when to be ticked.
    #[inline(always)]
    pub fn add(&mut self, subject: &Subject) -> u64 {
        if let [view] = &mut *self.0
            && view.batch(subject.now, view.shape.amount(subject.weight))
        {
            return NEVER;
        }
        self.add_to_each(subject)
    }

    #[inline(never)]
    fn add_to_each(&mut self, subject: &Subject) -> u64 {
        let mut wake = NEVER;
        for view in &mut self.0 {
            let amount = view.shape.amount(subject.weight);
            if !view.batch(subject.now, amount) {
                wake = wake.min(view.record(subject.now, subject.tuple.as_ref(), None, Sample { item: 0, amount }));
            }
        }
        wake
    }

    /// Notes that an item was seen between two addresses, and on a port if each is counted apart. Returns when to be
    /// ticked.
    #[inline(never)]
    pub fn note(&mut self, time: u64, tuple: &Tuple, port: Option<u16>, item: u64) -> u64 {
        let record = |view: &mut View<G>| view.record(time, Some(tuple), port, Sample { item, amount: 1 });
        self.0.iter_mut().map(record).min().unwrap_or(NEVER)
    }
}

/// One member's test.
struct Test {
    view: usize,
    parameter: &'static str,
    threshold: f64,
    scale: f64,
    port: Option<u16>,
    blocks: bool,
}

impl Test {
    /// A level in the unit in which the threshold was written.
    fn as_written(&self, level: f64) -> f64 {
        (level * self.scale * 1e6).round() / 1e6
    }
}

/// A view, as all workers know it.
struct Plan<G> {
    shape: Shape,
    thresholds: Thresholds,
    /// The only ports that its members ask about, in order. None if one of them asks about any.
    ports: Option<Vec<u16>>,
    meeting: Arc<OnceLock<Meeting<G>>>,
}

pub struct Cluster<G> {
    tests: Arc<[Test]>,
    plans: Box<[Plan<G>]>,
}

/// One worker's part of a cluster.
pub struct Monitor<K: Kind> {
    views: Views<K::Gauge>,
    tests: Arc<[Test]>,
    kind: K,
    /// Each worker has its own, so that alerts do not fight over one reference count.
    signature: Option<Arc<Signature>>,
}

impl<K: Kind> Detector for Monitor<K> {
    const NAME: &'static str = K::NAME;
    const PARAMETERS: &'static [&'static str] = K::PARAMETERS;

    type Settings = Limit;
    type Cluster = Cluster<K::Gauge>;

    fn settings(parameters: &Parameters, _: &mut Files) -> Result<Limit, ParameterError> {
        K::limit(parameters)
    }

    fn effects(limit: &Limit, by: By) -> Effects {
        let counters_suffice = !K::Gauge::ADDS_UP || limit.shape.slot * SLOTS >= SHORTEST_LATE_WINDOW;
        Effects {
            reads: (by != By::All).then_some(Layer::Network),
            tracks: K::TRACKS,
            counters_suffice,
            ..Effects::default()
        }
    }

    fn cluster(members: &[Member<Limit>], previous: Option<&Self::Cluster>) -> Result<Self::Cluster, String> {
        let mut plans: Vec<Plan<K::Gauge>> = Vec::with_capacity(1);
        let mut tests = Vec::with_capacity(members.len());
        for member in members {
            let Limit { shape, parameter, threshold, scale, port } = *member.settings;
            let shape = Shape { by: member.by, ..shape };
            let view = plans.iter().position(|plan| plan.shape == shape).unwrap_or_else(|| {
                let earlier = previous.and_then(|cluster| cluster.plans.iter().find(|plan| plan.shape == shape));
                let meeting = earlier.map(|plan| plan.meeting.clone()).unwrap_or_default();
                let thresholds = Thresholds { lowest: threshold, highest: threshold };
                plans.push(Plan { shape, thresholds, ports: Some(Vec::new()), meeting });
                plans.len() - 1
            });
            if view == MAX_VIEWS {
                return Err(format!(
                    "the {} actions of one cluster may measure in at most {MAX_VIEWS} ways; use fewer different \
                     windows, or another id",
                    K::NAME
                ));
            }
            let Plan { thresholds, ports, .. } = &mut plans[view];
            thresholds.lowest = thresholds.lowest.min(threshold);
            thresholds.highest = thresholds.highest.max(threshold);
            match (ports.as_mut(), port) {
                (Some(ports), Some(port)) => ports.push(port),
                _ => *ports = None,
            }
            tests.push(Test { view, parameter, threshold, scale, port, blocks: member.policy != Policy::Alert });
        }
        plans.iter_mut().filter_map(|plan| plan.ports.as_mut()).for_each(|ports| ports.sort_unstable());
        Ok(Cluster { tests: tests.into(), plans: plans.into() })
    }

    fn start(cluster: Arc<Self::Cluster>, seat: Seat, previous: Option<Self>) -> Self {
        let (mut earlier, kind) = previous.map(|one| (one.views.0.into_vec(), one.kind)).unwrap_or_default();
        let view = |plan: &Plan<K::Gauge>| {
            let same = earlier.iter().position(|view| view.shape == plan.shape);
            View::new(plan, seat, same.map(|at| earlier.swap_remove(at)))
        };
        Self {
            views: Views(cluster.plans.iter().map(view).collect()),
            tests: cluster.tests.clone(),
            kind,
            signature: None,
        }
    }

    #[inline(always)]
    fn feed(&mut self, subject: &mut Subject) {
        let wake = self.kind.feed(subject, &mut self.views);
        if wake != NEVER {
            subject.wake_at(wake);
        }
    }

    #[inline(always)]
    fn judge(&mut self, member: usize, subject: &mut Subject) {
        if !matches!(&*self.views.0, [view] if view.is_calm(subject.now, 0.0)) {
            self.judge_closely(member, subject);
        }
    }

    #[inline(always)]
    fn lull(&self) -> u64 {
        match &*self.views.0 {
            [view] if !K::COUNTS_STEADY_PACKETS => view.calm_until(),
            _ => 0,
        }
    }

    fn tick(&mut self, now: u64, connections: &dyn Revisit) -> u64 {
        let next = self.kind.tick(now, connections, &mut self.views);
        self.views.0.iter_mut().map(|view| view.tick(now)).fold(next, u64::min)
    }

    fn confer(&mut self, id: u32, envoy: &mut dyn Any) {
        let Some(envoy) = envoy.downcast_mut::<spanning::Envoy>() else { return };
        for (at, view) in self.views.0.iter_mut().enumerate() {
            let scale = self.tests.iter().find(|test| test.view == at).map_or(1.0, |test| test.scale);
            if let Some(name) = spanning::Name::of(K::NAME, id, &view.shape) {
                view.with_table(|table| envoy.visit(name, scale, table));
            }
        }
    }

    fn read(cluster: &Self::Cluster, own: Option<&mut Self>, member: usize, now: u64) -> Option<Reading> {
        let test = cluster.tests.get(member)?;
        let plan = &cluster.plans[test.view];
        let look = |table: &mut table::Table<K::Gauge>| table.highest(now, test.port);
        let (mut levels, is_partial) = match plan.meeting.get() {
            Some(meeting) => look(&mut locks::lock(meeting)),
            None => own.and_then(|own| own.views.0[test.view].own_table()).map(look).unwrap_or_default(),
        };
        levels.iter_mut().for_each(|level| level.value = test.as_written(level.value));
        let (threshold, window) = (test.as_written(test.threshold), plan.shape.slot * SLOTS);
        Some(Reading { parameter: test.parameter, threshold, window, levels, is_partial })
    }
}

impl<K: Kind> Monitor<K> {
    #[inline(never)]
    fn judge_closely(&mut self, member: usize, subject: &mut Subject) {
        let test = &self.tests[member];
        let view = &mut self.views.0[test.view];
        if view.is_calm(subject.now, test.threshold) {
            return;
        }
        subject.wake_at(view.refresh(subject.now));
        let key = Key::of(view.shape.by, subject.tuple.as_ref(), test.port);
        let Some(level) = key.and_then(|key| view.alarm(&key)).filter(|&level| level > test.threshold) else { return };
        let signature = self.signature.get_or_insert_with(|| {
            let Report { id, name, category, severity } = K::REPORT;
            Arc::new(Signature {
                gid: crate::GID,
                id,
                revision: 1,
                name: name.into(),
                category: category.into(),
                severity,
                ..Signature::default()
            })
        });
        subject.fire(signature, test.as_written(level));
        if test.blocks && !subject.is_trace {
            self.kind.blocked(subject, view.shape.by);
        }
    }
}
