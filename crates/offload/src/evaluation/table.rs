//! A model of the faster table. It does what it is told and only measures: keeping to the limits is up to the policy.

use std::collections::BTreeSet;

use super::trace::{Step, Trace};
use super::{Limits, Outcome};
use crate::{Admission, Decision, FlowId, IDLE, MILLISECOND, Sighting};

pub const REPORT_INTERVAL: u64 = 50 * MILLISECOND;

/// An [`Admission`], or something that also knows its place in the trace.
pub trait Policy {
    /// Comes before each step.
    fn reach(&mut self, _step: usize) {}
    fn see(&mut self, sighting: &Sighting) -> Decision;
    fn installed(&mut self, flow: FlowId, now: u64);
    fn used(&mut self, flow: FlowId, bytes: u64, now: u64);
    fn freed(&mut self, flow: FlowId);
}

impl Policy for Admission {
    fn see(&mut self, sighting: &Sighting) -> Decision {
        Admission::see(self, sighting)
    }

    fn installed(&mut self, flow: FlowId, now: u64) {
        Admission::installed(self, flow, now);
    }

    fn used(&mut self, flow: FlowId, bytes: u64, now: u64) {
        Admission::used(self, flow, bytes, now);
    }

    fn freed(&mut self, flow: FlowId) {
        Admission::freed(self, flow);
    }
}

#[derive(Clone, Default)]
struct Flow {
    packets: u64,
    bytes: u64,
    entry: Option<Entry>,
}

#[derive(Clone)]
struct Entry {
    since: u64,
    last_packet: u64,
    /// Its key in `checks`.
    check_at: u64,
    unreported: u64,
}

struct Table<'a, P> {
    trace: &'a Trace,
    delay: u64,
    policy: &'a mut P,
    flows: Vec<Flow>,
    /// Every entry, by when it could first be idle.
    checks: BTreeSet<(u64, FlowId)>,
    unreported: Vec<FlowId>,
    next_report: u64,
    carried: u128,
    slot_time: u128,
    outcome: Outcome,
}

pub fn play(trace: &Trace, limits: Limits, policy: &mut impl Policy) -> Outcome {
    let (checks, unreported, next_report, carried, slot_time, outcome) = Default::default();
    let (delay, flows) = (limits.delay, vec![Flow::default(); trace.flows.len()]);
    let mut table = Table { trace, delay, policy, flows, checks, unreported, next_report, carried, slot_time, outcome };
    for (at, step) in trace.steps.iter().enumerate() {
        table.report(step.time);
        table.expire(step.time);
        table.policy.reach(at);
        table.forward(step);
    }
    table.finish()
}

impl<P: Policy> Table<'_, P> {
    fn report(&mut self, now: u64) {
        if now < self.next_report {
            return;
        }
        for flow in self.unreported.drain(..) {
            if let Some(entry) = &mut self.flows[flow as usize].entry {
                self.policy.used(flow, std::mem::take(&mut entry.unreported), self.next_report);
            }
        }
        self.next_report = (now - now % REPORT_INTERVAL).saturating_add(REPORT_INTERVAL);
    }

    fn expire(&mut self, now: u64) {
        while let Some(&(due, flow)) = self.checks.first().filter(|(due, _)| *due < now) {
            match &mut self.flows[flow as usize].entry {
                Some(entry) if entry.last_packet.saturating_add(IDLE) > due => {
                    entry.check_at = entry.last_packet.saturating_add(IDLE);
                    self.checks.pop_first();
                    self.checks.insert((entry.check_at, flow));
                }
                _ => self.free(flow, due),
            }
        }
    }

    fn forward(&mut self, step: &Step) {
        let (id, now, packets, bytes) = (step.flow.into(), step.time, step.packets.into(), step.bytes);
        let flow = &mut self.flows[step.flow as usize];
        flow.packets += packets;
        flow.bytes += bytes;
        if !step.offloadable {
            return;
        }
        if let Some(entry) = &mut flow.entry {
            if entry.unreported == 0 {
                self.unreported.push(id);
            }
            entry.unreported += bytes;
            entry.last_packet = now;
            if now - entry.since >= self.delay {
                self.carried += u128::from(bytes);
            }
            return;
        }
        let record = &self.trace.flows[step.flow as usize];
        let (started, features, total_packets, total_bytes) = (record.start, record.features, flow.packets, flow.bytes);
        match self.policy.see(&Sighting {
            flow: id,
            now,
            started,
            features,
            packets,
            bytes,
            total_packets,
            total_bytes,
        }) {
            Decision::Stay => {}
            Decision::Install => self.install(id, now),
            Decision::Replace(victim) => {
                self.outcome.evictions += 1;
                self.free(victim, now);
                self.install(id, now);
            }
        }
    }

    fn install(&mut self, flow: FlowId, now: u64) {
        let check_at = now.saturating_add(IDLE);
        self.flows[flow as usize].entry = Some(Entry { since: now, last_packet: now, check_at, unreported: 0 });
        self.checks.insert((check_at, flow));
        self.policy.installed(flow, now);
        self.outcome.installs += 1;
        self.outcome.peak_slots = self.outcome.peak_slots.max(self.checks.len());
    }

    fn free(&mut self, flow: FlowId, now: u64) {
        let Some(entry) = self.flows[flow as usize].entry.take() else { return };
        self.checks.remove(&(entry.check_at, flow));
        self.slot_time += u128::from(now - entry.since);
        self.policy.freed(flow);
    }

    fn finish(mut self) -> Outcome {
        let (start, end) = self.trace.period();
        while let Some(&(_, flow)) = self.checks.first() {
            self.free(flow, end);
        }
        let all: u128 = self.flows.iter().map(|flow| u128::from(flow.bytes)).sum();
        let byte_share = self.carried as f64 / all.max(1) as f64;
        Outcome { byte_share, mean_slots: self.slot_time as f64 / (end - start).max(1) as f64, ..self.outcome }
    }
}
