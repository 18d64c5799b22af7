//! A worker's part in the kernel path: the lender's chores, and emptying rings so that its gates can open.

use super::Thread;
use super::outputs::Outputs;
use crate::PortDrop;
use crate::offload::{Lane, Recalls};
use crate::port::{BURST, RING_FRAMES};
use crate::worker::Desk;

/// In nanoseconds, how long other ports may have to wait while one is drained.
const DRAIN_TIME: u64 = 4_000_000;

impl Thread {
    /// To be called after each round.
    #[inline]
    pub(super) fn lend(&mut self, now: u64) {
        let Some(lender) = &mut self.lender else { return };
        lender.hear(&mut self.engine, now);
        if now >= lender.deadline() {
            self.engine.advance(now, &mut self.outputs.outbox);
            lender.hear(&mut self.engine, now);
            let has_ticked = lender.work(&mut self.engine, &mut self.outputs.outbox, now);
            self.outputs.report_events();
            let overdue = if has_ticked { lender.gates().0.overdue() } else { Vec::new() };
            overdue.into_iter().for_each(|lane| self.force_open(lane));
        }
        self.open_gates(None);
    }

    /// Brings up to date all that the kernel counts for this worker.
    pub fn credit_kernel(&mut self) {
        let now = self.crew.clock.now();
        self.engine_now();
        if let Some(lender) = &mut self.lender {
            lender.hear(&mut self.engine, now);
            lender.credit_all(&mut self.engine, &mut self.outputs.outbox, now);
            self.outputs.report_events();
        }
    }

    pub fn end_loans(&mut self) {
        let now = self.crew.clock.now();
        self.lender.iter_mut().for_each(|lender| lender.end_all(&mut self.engine, &mut self.outputs.outbox, now));
    }

    /// True while more loans are to be reviewed.
    pub fn review_loans(&mut self) -> bool {
        self.engine_now();
        self.lender.as_mut().is_some_and(|lender| lender.review_some(&mut self.engine, self.crew.clock.now()))
    }

    pub fn take_recalls(&mut self) -> Recalls {
        self.lender.as_mut().map(|lender| std::mem::take(&mut lender.recalls)).unwrap_or_default()
    }

    #[inline]
    fn open_gates(&mut self, only: Option<Lane>) {
        let Some((gates, table)) =
            self.lender.as_mut().map(|lender| lender.gates()).filter(|(gates, _)| !gates.is_empty())
        else {
            return;
        };
        let desk = (self.index, &self.crew.desks[self.index]);
        gates.open(table, |lane| only.is_none_or(|only| only == lane) && is_drained(&self.outputs, desk, lane));
    }

    /// For a lane that is never empty by itself. TCP pauses once its acknowledgements are held back. Whatever does not
    /// pause, and is more than the engine can take, is dropped at the gate for a moment instead of at the ring.
    fn force_open(&mut self, lane: Lane) {
        let overruns = self.overruns_of(lane.port);
        self.lender.iter_mut().for_each(|lender| lender.hold_back_answers(lane));
        let is_waiting = |thread: &mut Self| {
            thread.lender.as_mut().is_some_and(|lender| lender.gates().0.waiting_on(lane).next().is_some())
        };
        let has_opened = self.read_only(lane.port, |thread, _| {
            thread.open_gates(Some(lane));
            !is_waiting(thread)
        });
        if has_opened || self.overruns_of(lane.port) == overruns {
            return;
        }
        self.lender.iter_mut().map(|lender| lender.gates()).for_each(|(gates, table)| gates.shed(table, lane));
        let is_flushed = self.read_only(lane.port, |thread, frames| {
            let is_own =
                thread.outputs.ports.get(&lane.port).is_some_and(|outlet| outlet.is_own_lane(lane, thread.index));
            is_own && frames > RING_FRAMES + BURST
                || is_drained(&thread.outputs, (thread.index, &thread.crew.desks[thread.index]), lane)
        });
        self.lender
            .iter_mut()
            .map(|lender| lender.gates())
            .for_each(|(gates, table)| gates.stop_shedding(table, lane, is_flushed));
    }

    /// Reads one port, and what other workers hand over, until `is_done` with the frames so far. False if time runs out.
    fn read_only(&mut self, port: u32, mut is_done: impl FnMut(&mut Self, usize) -> bool) -> bool {
        let (deadline, mut frames) = (self.crew.clock.now() + DRAIN_TIME, 0);
        while !is_done(self, frames) {
            if self.crew.clock.now() > deadline {
                return false;
            }
            self.read_parcels();
            frames += self.read_ports(Some(port));
        }
        true
    }

    fn overruns_of(&mut self, port: u32) -> u64 {
        self.count_overruns();
        self.outputs.ports.get(&port).map_or(0, |outlet| outlet.counters.lost(PortDrop::RxOverrun))
    }
}

/// A worker gives a ring's frames back only after it has handed them over, so the desk is looked at second.
fn is_drained(outputs: &Outputs, (index, desk): (usize, &Desk), lane: Lane) -> bool {
    outputs.ports.get(&lane.port).is_some_and(|outlet| {
        outlet.backlogs.get(lane.worker).is_some_and(|backlog| backlog.is_empty())
            && (outlet.is_own_lane(lane, index) || !desk.has_parcels())
    })
}
