//! A policy that knows every packet to come, under the same limits as the others.
//!
//! A flow is worth the bytes that an entry would go on to carry, each counting less the later it comes. The slots go to
//! the flows that are worth most. That is greedy, so the result is a yardstick and no proven optimum. How far to look
//! ahead depends on the traffic and the limits, so several horizons are tried.

use std::collections::BTreeSet;

use super::table::Policy;
use super::{Limits, Trace};
use crate::budget::Budget;
use crate::{Decision, FlowId, IDLE, MILLISECOND, SECOND, Sighting};

pub const HORIZONS: [u64; 4] = [20 * MILLISECOND, 200 * MILLISECOND, 2 * SECOND, 20 * SECOND];
/// A swap loses packets and spends an install, so it must gain this factor.
const MARGIN: f64 = 1.5;
/// No step, as an index.
const NONE: u32 = u32::MAX;
/// The rank of a flow that has no more to offer.
const WORTHLESS: i128 = i128::MIN;

pub struct Oracle<'a> {
    trace: &'a Trace,
    limits: Limits,
    horizon: f64,
    budget: Budget,
    /// For each step, the next of its flow that the same entry could carry, and the worth of the two and all after.
    futures: Vec<(u32, f32)>,
    step: usize,
    ranks: Vec<Option<i128>>,
    held: BTreeSet<(i128, FlowId)>,
    /// For each flow, where the search for the first step that a new entry is in time for has got to.
    in_time: Vec<u32>,
}

impl<'a> Oracle<'a> {
    pub fn new(trace: &'a Trace, limits: Limits, horizon: u64) -> Self {
        let (horizon, flows) = (horizon as f64, trace.flows.len());
        let (mut futures, mut following) = (vec![(NONE, 0.0); trace.steps.len()], vec![NONE; flows]);
        for (at, step) in trace.steps.iter().enumerate().rev().filter(|(_, step)| step.offloadable) {
            let next = std::mem::replace(&mut following[step.flow as usize], at as u32);
            futures[at] = match trace.steps.get(next as usize).map(|next| next.time - step.time) {
                Some(gap @ ..=IDLE) => {
                    (next, step.bytes as f32 + futures[next as usize].1 * (-(gap as f64) / horizon).exp() as f32)
                }
                _ => (NONE, step.bytes as f32),
            };
        }
        let (budget, ranks, in_time) = (Budget::new(limits.rate), vec![None; flows], vec![0; flows]);
        Self { trace, limits, horizon, budget, futures, step: 0, ranks, held: BTreeSet::new(), in_time }
    }

    /// The logarithm of a step's worth, on a scale on which the passing of time changes no order.
    fn rank(&self, step: u32, factor: f64) -> i128 {
        let Some(&(_, worth)) = self.futures.get(step as usize) else { return WORTHLESS };
        let lead = (f64::from(worth) * factor).max(1.0).ln() * self.horizon;
        lead as i128 - i128::from(self.trace.steps[step as usize].time)
    }

    fn first_in_time(&mut self, flow: usize, now: u64) -> Option<u32> {
        let mut step = self.in_time[flow].max(self.futures[self.step].0);
        while self.trace.steps.get(step as usize)?.time - now < self.limits.delay {
            self.in_time[flow] = step;
            step = self.futures[step as usize].0;
        }
        self.in_time[flow] = step;
        Some(step)
    }

    /// Ranks an entry by what follows the present step.
    fn hold(&mut self, flow: FlowId) {
        let next = self.futures[self.step].0;
        let rank = self.rank(if next == NONE { next } else { next.max(self.in_time[flow as usize]) }, 1.0);
        self.freed(flow);
        self.ranks[flow as usize] = Some(rank);
        self.held.insert((rank, flow));
    }
}

impl Policy for Oracle<'_> {
    fn reach(&mut self, at: usize) {
        self.step = at;
        let step = self.trace.steps[at];
        if step.offloadable && self.ranks[step.flow as usize].is_some() {
            self.hold(step.flow.into());
        }
    }

    fn see(&mut self, &Sighting { flow, now, .. }: &Sighting) -> Decision {
        self.budget.advance(now);
        let Some(first) = self.first_in_time(flow as usize, now) else { return Decision::Stay };
        let decision = match self.held.first() {
            _ if f64::from(self.futures[first as usize].1) < self.budget.price() => return Decision::Stay,
            _ if self.held.len() < self.limits.slots => Decision::Install,
            Some(&(rank, victim)) if rank < self.rank(first, 1.0 / MARGIN) => Decision::Replace(victim),
            _ => return Decision::Stay,
        };
        if self.budget.spend() { decision } else { Decision::Stay }
    }

    fn installed(&mut self, flow: FlowId, _now: u64) {
        self.hold(flow);
    }

    fn used(&mut self, _flow: FlowId, _bytes: u64, _now: u64) {}

    fn freed(&mut self, flow: FlowId) {
        if let Some(rank) = self.ranks[flow as usize].take() {
            self.held.remove(&(rank, flow));
        }
    }
}
