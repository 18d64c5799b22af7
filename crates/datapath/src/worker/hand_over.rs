//! A worker's part in the kernel path: the lender's chores, and emptying rings so that its gates can open.

use std::ops::Range;
use std::sync::Arc;

use weir_engine::Pipeline;

use super::Thread;
use super::outputs::Outputs;
use crate::offload::{Lane, Lender, Recalls};
use crate::worker::Desk;

/// In nanoseconds, how long other ports may have to wait while one is drained.
const DRAIN_TIME: u64 = 4_000_000;
/// How long a flood may be shed while its ring is read to the end. A worker that shares its core needs far more than a
/// drain's time for a full ring, which would be full again by the next try. Other ports are read meanwhile.
const FLUSH_TIME: u64 = 200_000_000;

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
            let (outputs, desk) = (&self.outputs, &self.crew.desks[self.index]);
            let losses = |lane| outputs.backlog(lane).map_or(0, |backlog| backlog.lost()) + desk.refused_parcels();
            let may_force = has_ticked && lender.may_open_gates();
            let overdue = lender.gates().filter(|_| may_force).map(|(gates, _)| gates.overdue(losses));
            overdue.into_iter().flatten().for_each(|(lane, is_losing)| self.force_open(lane, is_losing));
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

    /// For a pipeline that edits have derived from the one in force. The kernel follows within a tick.
    pub fn amend(&mut self, pipeline: Arc<Pipeline>) {
        self.engine.install(pipeline);
        self.lender.iter_mut().for_each(Lender::note_edits);
    }

    /// Has the kernel follow the edits without waiting for a tick. None while that is not done; then whether it has
    /// been stopped from forwarding something since the last time.
    pub fn follow_edits(&mut self) -> Option<bool> {
        if self.lender.as_ref().is_none_or(Lender::is_settled) {
            return Some(false);
        }
        self.engine_now();
        let (lender, now) = (self.lender.as_mut()?, self.crew.clock.now());
        lender.hear(&mut self.engine, now);
        lender.distrust_edited(&mut self.engine, &mut self.outputs.outbox, now);
        lender.review_some(&mut self.engine, now);
        self.outputs.report_events();
        lender.settle()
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
        let lender = self.lender.as_mut().filter(|lender| lender.may_open_gates());
        let Some((gates, table)) = lender.and_then(Lender::gates).filter(|(gates, _)| !gates.is_empty()) else {
            return;
        };
        let desk = (self.index, &self.crew.desks[self.index]);
        gates.open(table, |lane| only.is_none_or(|only| only == lane) && is_drained(&self.outputs, desk, lane));
    }

    /// For a lane that is never empty by itself. TCP pauses once its acknowledgements are held back. Whatever does not
    /// pause, and is more than the engine can take, is dropped at the gate for a moment instead of at the ring.
    fn force_open(&mut self, lane: Lane, is_losing: bool) {
        self.lender.iter_mut().for_each(|lender| lender.hold_back_answers(lane));
        let is_waiting = |thread: &mut Self| {
            thread
                .lender
                .as_mut()
                .and_then(Lender::gates)
                .is_some_and(|(gates, _)| gates.waiting_on(lane).next().is_some())
        };
        let has_opened = self.read_until(Some(lane.port..lane.port + 1), DRAIN_TIME, |thread| {
            thread.open_gates(Some(lane));
            !is_waiting(thread)
        });
        let Some(backlog) = self.outputs.backlog(lane).filter(|_| is_losing && !has_opened).cloned() else { return };
        self.lender.iter_mut().filter_map(Lender::gates).for_each(|(gates, table)| gates.shed(table, lane));
        let horizon = backlog.horizon();
        let is_flushed = self.read_until(None, FLUSH_TIME, |_| backlog.is_past(&horizon));
        // What another worker took from the ring is on the desk by now.
        self.read_parcels();
        self.lender
            .iter_mut()
            .filter_map(Lender::gates)
            .for_each(|(gates, table)| gates.stop_shedding(table, lane, is_flushed));
    }

    /// Reads these ports or all, and what other workers hand over, until `is_done`. False if time runs out.
    fn read_until(&mut self, ports: Option<Range<u32>>, time: u64, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.crew.clock.now() + time;
        while !is_done(self) {
            if self.crew.clock.now() > deadline {
                return false;
            }
            if self.read_parcels() + self.read_ports(ports.clone()) == 0 {
                // The ring's own worker may be waiting for this very core.
                std::thread::yield_now();
            }
        }
        true
    }
}

/// A worker gives a ring's frames back only after it has handed them over, so the desk is looked at second.
fn is_drained(outputs: &Outputs, (index, desk): (usize, &Desk), lane: Lane) -> bool {
    outputs.backlog(lane).is_some_and(|backlog| {
        let is_own = lane.worker == index && !backlog.is_shared();
        backlog.is_empty() && (is_own || !desk.has_parcels())
    })
}
