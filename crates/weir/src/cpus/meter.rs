//! How busy a worker or a function is, over a stretch of time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use weir_datapath::cpu::task;

#[derive(Default)]
pub struct Meter {
    /// What each thread had used when the stretch began.
    start: Option<(Instant, BTreeMap<u32, [u64; 2]>)>,
    /// The loads that it has told itself since.
    told: Vec<f64>,
}

impl Meter {
    pub fn record(&mut self, threads: &BTreeSet<u32>, told: Option<f64>) {
        self.start.get_or_insert_with(|| (Instant::now(), times(threads)));
        self.told.extend(told);
    }

    /// From 0 to 1. A function is full when its processors are, or when one of its threads never sleeps.
    pub fn load(&self, threads: &BTreeSet<u32>, cpus: usize) -> f64 {
        if !self.told.is_empty() {
            return self.told.iter().sum::<f64>() / self.told.len() as f64;
        }
        let Some((began, before)) = &self.start else { return 0.0 };
        let (mut all, mut busiest) = (0, 0);
        for (thread, now) in times(threads) {
            // One that is new to the function may have a long past elsewhere.
            let Some(before) = before.get(&thread) else { continue };
            let [ran, waited] = [0, 1].map(|at| now[at].saturating_sub(before[at]));
            (all, busiest) = (all + ran, busiest.max(ran + waited));
        }
        (busiest.max(all / cpus.max(1) as u64) as f64 / began.elapsed().as_nanos().max(1) as f64).min(1.0)
    }
}

fn times(threads: &BTreeSet<u32>) -> BTreeMap<u32, [u64; 2]> {
    threads.iter().filter_map(|&thread| Some((thread, task::times(thread)?))).collect()
}
