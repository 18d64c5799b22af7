//! `sec_anomaly`: a byte rate far above what it was just before.

use weir_engine::security::{ParameterError, Parameters, Subject};

use crate::monitor::{
    Gauge, Kind, Limit, Report, Ring, SLOTS, Sample, Shape, Views, number, required, seconds, window,
};

#[derive(Default)]
pub struct Anomaly;

impl Kind for Anomaly {
    const NAME: &'static str = "sec_anomaly";
    const PARAMETERS: &'static [&'static str] = &["delta", "time", "baseline"];
    const REPORT: Report =
        Report { id: 900_000_002, name: "traffic surge", category: "Potentially Bad Traffic", severity: 2 };
    const TRACKS: bool = false;

    type Gauge = Surge;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError> {
        let time = seconds(parameters, "time")?.unwrap_or(1.0);
        let baseline = seconds(parameters, "baseline")?.unwrap_or(10.0);
        let delta = required(number(parameters, "delta", 1e9)?, "delta", "by how many percent the rate may rise")?;
        let baseline = ((baseline / time * SLOTS as f64).round() as u64).max(1);
        Ok(Limit::new(Shape { baseline, ..window(time) }, "delta", delta))
    }

    #[inline(always)]
    fn feed(&mut self, subject: &Subject, views: &mut Views<Surge>) -> u64 {
        views.add(subject)
    }
}

/// The percentage by which the rate in the window exceeds that of the baseline.
#[derive(Default)]
pub struct Surge {
    recent: Ring,
    /// What has left `recent`, in [`Periods`].
    earlier: Ring,
    /// The slot in which traffic began, or began again after a silence longer than the baseline.
    since: u64,
    /// The percentage of the baseline's rate that one recent byte makes. Zero while there is no baseline.
    percent_per_byte: f64,
}

/// A baseline may be far longer than the window, so its slots are grouped into as many periods as a ring holds.
struct Periods {
    slots_each: u64,
    count: u64,
}

impl Periods {
    fn of(shape: &Shape) -> Self {
        let slots_each = shape.baseline.div_ceil(SLOTS);
        Self { slots_each, count: shape.baseline.div_ceil(slots_each) }
    }
}

impl Surge {
    fn rebase(&mut self, shape: &Shape) {
        let Periods { slots_each, count } = Periods::of(shape);
        let last = self.recent.newest() - SLOTS;
        let watched = (last + 1).saturating_sub(self.since);
        let covered = watched.min((count - 1) * slots_each + last % slots_each + 1);
        self.percent_per_byte = match self.earlier.total() {
            bytes if bytes > 0 && watched > shape.baseline => 100.0 * covered as f64 / (SLOTS as f64 * bytes as f64),
            _ => 0.0,
        };
    }
}

impl Gauge for Surge {
    const HAS_BASELINE: bool = true;

    #[inline]
    fn advance(&mut self, slot: u64, shape: &Shape) {
        if slot == self.recent.newest() {
            return;
        }
        let Periods { slots_each, count } = Periods::of(shape);
        self.earlier.slide((slot - SLOTS) / slots_each, count, |_, _| {});
        self.recent.slide(slot, SLOTS, |left, bytes| {
            self.earlier.put(left / slots_each, count, bytes);
        });
        self.rebase(shape);
    }

    #[inline]
    fn add(&mut self, slot: u64, sample: Sample, shape: &Shape) {
        if self.weight() == 0 {
            self.since = slot;
        }
        if !self.recent.put(slot, SLOTS, sample.amount) {
            let Periods { slots_each, count } = Periods::of(shape);
            self.earlier.put(slot / slots_each, count, sample.amount);
            self.rebase(shape);
        }
    }

    #[inline]
    fn level(&self) -> f64 {
        self.recent.total() as f64 * self.percent_per_byte - 100.0
    }

    #[inline]
    fn weight(&self) -> u64 {
        self.recent.total() + self.earlier.total()
    }

    fn room(&self, threshold: f64) -> u64 {
        // Without a baseline this is infinite, and the cast saturates. One byte is left for rounding.
        (((threshold + 100.0) / self.percent_per_byte) as u64).saturating_sub(self.recent.total() + 1)
    }
}
