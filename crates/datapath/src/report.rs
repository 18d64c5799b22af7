//! What a running switch has counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::{Pipeline, Stats, Traffic};

use crate::worker::Thread;
use crate::{PortCounters, PortLink};

pub struct Report {
    pub ports: Vec<(PortLink, PortCounters)>,
    pub workers: Vec<WorkerReport>,
    pub pipeline: Arc<Pipeline>,
    /// What each of the pipeline's rules has matched, if that was asked for.
    pub rules: Vec<Traffic>,
}

pub struct WorkerReport {
    pub stats: Stats,
    /// The load over the last whole second, from 0 to 1.
    pub util_plus: f64,
    /// Packets that others had to hand over to this worker, and that it had no room for.
    pub lost_in_hand_over: u64,
    /// Its connections that the kernel holds.
    pub in_kernel: usize,
}

/// One worker's part of a report.
pub(crate) struct Share {
    worker: WorkerReport,
    ports: BTreeMap<u32, PortCounters>,
    rules: Vec<Traffic>,
}

impl Share {
    pub fn of(thread: &mut Thread, with_rules: bool) -> Self {
        thread.count_overruns();
        thread.credit_kernel();
        let (stats, lost_in_hand_over) = (thread.engine.stats(), thread.lost_in_hand_over());
        let (in_kernel, mut ports) =
            thread.lender.as_ref().map(|lender| (lender.in_kernel(), lender.counters.clone())).unwrap_or_default();
        thread.outputs.ports.iter().for_each(|(&number, outlet)| *ports.entry(number).or_default() += outlet.counters);
        Self {
            worker: WorkerReport { stats, util_plus: thread.util_plus(), lost_in_hand_over, in_kernel },
            ports,
            rules: if with_rules { thread.engine.rule_counters().to_vec() } else { Vec::new() },
        }
    }
}

impl Report {
    pub(crate) fn merge(links: Vec<PortLink>, pipeline: Arc<Pipeline>, shares: Vec<Share>) -> Self {
        let ports = links.into_iter().map(|link| (link, PortCounters::default())).collect();
        let mut report = Self { ports, workers: Vec::new(), pipeline, rules: Vec::new() };
        for share in shares {
            for (link, total) in &mut report.ports {
                *total += share.ports.get(&link.number).copied().unwrap_or_default();
            }
            report.rules.resize(share.rules.len(), Traffic::default());
            report.rules.iter_mut().zip(share.rules).for_each(|(total, part)| *total += part);
            report.workers.push(share.worker);
        }
        report
    }
}
