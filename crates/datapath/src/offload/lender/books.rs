//! Brings a borrower's counts back to the engine, and ends recalled loans.

use weir_engine::tier::{CREDIT_INTERVAL, Route};
use weir_engine::{NEVER, Outbox, Side, Traffic, Worker};

use super::{Afterwards, Lender, Pool};
use crate::PortDrop;

/// How many loans are dealt with between two bursts.
const AT_ONCE: usize = 64;
/// How many idle loans a tick looks at after a disturbance.
const SWEEP: usize = 1024;
const TAG: u64 = 4;

impl Lender {
    /// When [`Lender::work`] has something to do.
    #[inline]
    pub fn deadline(&self) -> u64 {
        if self.to_credit.is_empty() && !self.reviews_alone { self.next_tick } else { 0 }
    }

    pub(super) fn start_ticking(&mut self, now: u64) {
        self.next_tick = self.next_tick.min(now + CREDIT_INTERVAL);
    }

    /// Does some of what is due. True if a tick has begun.
    pub fn work(&mut self, engine: &mut Worker, outbox: &mut Outbox, now: u64) -> bool {
        if std::mem::replace(&mut self.era, engine.era()) != self.era {
            self.credit_all(engine, outbox, now);
            self.reviews_alone = self.distrust_all();
        }
        self.reviews_alone = self.reviews_alone && self.review_some(engine, now);
        let ticks = now >= self.next_tick && self.to_credit.is_empty();
        if ticks {
            self.tick(engine, now);
            self.distrust_edited(engine, outbox, now);
        }
        for place in self.to_credit.split_off(self.to_credit.len().saturating_sub(AT_ONCE)) {
            self.credit(engine, outbox, place, now);
        }
        for _ in 0..AT_ONCE {
            let Some((_, place)) = self.leaving.pop_front_if(|(since, _)| *since + CREDIT_INTERVAL <= now) else {
                break;
            };
            if self.borrower.has_let_go(place, now) {
                self.end(engine, outbox, place, now);
            } else {
                self.leaving.push_back((now, place));
            }
        }
        // One more round, if that was not all of them.
        self.to_credit
            .extend(self.leaving.front().filter(|(since, _)| since + CREDIT_INTERVAL <= now).map(|&(_, place)| place));
        ticks
    }

    fn tick(&mut self, engine: &Worker, now: u64) {
        self.next_tick = if self.loans.is_empty() { NEVER } else { now + CREDIT_INTERVAL };
        if self.to_sweep.is_empty()
            && std::mem::replace(&mut self.disturbance, engine.disturbance()) != self.disturbance
        {
            let volatile = self.loans.iter().filter(|(_, loan)| loan.routes.iter().flatten().any(Route::is_volatile));
            self.to_sweep.extend(volatile.map(|(&place, _)| place));
        }
        self.to_credit = self.to_sweep.split_off(self.to_sweep.len().saturating_sub(SWEEP));
        self.collect_used();
        self.borrower.take_given_up().into_iter().for_each(|place| self.recall(place, Afterwards::Stay, now));
    }

    /// A loan that awaits its review is left marked, since its rules have new numbers.
    fn collect_used(&mut self) {
        if self.to_review.is_empty() {
            self.borrower.take_used(|place| self.loans.contains_key(&place), &mut self.to_credit);
        }
    }

    /// Brings every counter up to date.
    pub fn credit_all(&mut self, engine: &mut Worker, outbox: &mut Outbox, now: u64) {
        self.collect_used();
        std::mem::take(&mut self.to_credit).into_iter().for_each(|place| self.credit(engine, outbox, place, now));
    }

    /// Takes every connection back for good. No frame may be under way.
    pub fn end_all(&mut self, engine: &mut Worker, outbox: &mut Outbox, now: u64) {
        self.borrower.close();
        self.loans
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|place| self.recall(place, Afterwards::Stay, now));
        std::mem::take(&mut self.leaving).into_iter().for_each(|(_, place)| self.end(engine, outbox, place, now));
    }

    pub(super) fn credit(&mut self, engine: &mut Worker, outbox: &mut Outbox, place: u32, now: u64) {
        let (counted, shed) = self.borrower.read_counters(place, now);
        let Some(loan) = self.loans.get_mut(&place) else { return };
        let (id, mut holds) = (Some(loan.id).filter(|&id| engine.is_held_in(id, place)), true);
        for (at, side) in Side::BOTH.into_iter().enumerate() {
            let is_due = |route: &&Route| engine.is_current(route) || loan.recall.is_some();
            let Some(route) = loan.routes[at].as_ref().filter(is_due) else { continue };
            let traffic = counted[at] - std::mem::replace(&mut loan.credited[at], counted[at]);
            holds &= engine.credit(id, (side, route), traffic, outbox);
            if loan.recall.is_none() {
                self.pools[loan.pool].admission.used(loan.id.into(), traffic.bytes, now);
            }
            if !self.borrower.is_kernel() {
                continue;
            }
            let arrivals = self.counters.entry(route.arrives.port).or_default();
            arrivals.received += traffic;
            arrivals.lose(
                PortDrop::RxOverrun,
                shed[at].wrapping_sub(std::mem::replace(&mut loan.shed[at], shed[at])).into(),
            );
            let tags = |tag: u32| if tag == 0 { 0 } else { TAG * traffic.packets };
            let bytes = (traffic.bytes + tags(route.leaves.tag)).saturating_sub(tags(route.arrives.tag));
            self.counters.entry(route.leaves.port).or_default().sent += Traffic { bytes, ..traffic };
        }
        let is_renamed = |route| id.is_some_and(|id| engine.is_current(route) && engine.is_renamed(id, route));
        if !holds {
            self.recall(place, Afterwards::Return, now);
        } else if loan.routes.iter().flatten().any(is_renamed) {
            // Most names change nothing, and a crash would lose a connection that is out of the kernel for a moment.
            self.review(engine, place, now);
        }
    }

    fn end(&mut self, engine: &mut Worker, outbox: &mut Outbox, place: u32, now: u64) {
        self.credit(engine, outbox, place, now);
        let Some(loan) = self.loans.remove(&place) else { return };
        let is_alive = engine.is_held_in(loan.id, place);
        if is_alive {
            engine.release(loan.id);
        }
        // What is too old for detectors counts for the rules all the same.
        let counted = self.borrower.vacate(place);
        for (side, route) in Side::BOTH.into_iter().zip(&loan.routes) {
            let rest = counted.map(|counted| counted[side as usize] - loan.credited[side as usize]);
            route.as_ref().zip(rest).map(|(route, rest)| engine.credit(None, (side, route), rest, outbox));
        }
        let Pool { taken, slots, .. } = self.pools[loan.pool];
        if is_alive && loan.recall == Some(Afterwards::Return) && taken < slots {
            self.lend(engine, (loan.id, loan.pool), loan.envelopes, now);
        }
    }
}
