//! One worker's connections in a faster tier: which go there, and when they come back.
//!
//! A *loan* begins when the admission strategy picks a connection and the engine has a route for it. It is *recalled* when
//! the connection changes or ends, its route stops holding, or its slot is wanted. The [`Borrower`] then
//! forwards no more of it, but a frame may be under way. So the slot is vacated, and its last counts taken, a tick later
//! at the soonest.

mod books;
mod borrower;
mod edits;
mod kernel;
mod stock;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use weir_engine::tier::{ConnectionId, Envelope, News, Route, Sighting};
use weir_engine::{NEVER, SECOND, Side, Traffic, Worker};
use weir_offload::{Admission, Config, Decision, Features};

use self::borrower::{Borrower, Entry};
use crate::PortCounters;

/// How many loans one job reviews.
const PAGE: usize = 128;

struct Loan {
    id: ConnectionId,
    pool: usize,
    routes: [Option<Route>; 2],
    /// How each side's packets arrive, as far as is known.
    envelopes: [Option<Envelope>; 2],
    /// What has been read of the slot's counters.
    credited: [Traffic; 2],
    shed: [u32; 2],
    /// The packets that have not fitted, and what the kernel had forwarded before the first of them.
    strays: [(u8, u64); 2],
    recall: Option<Afterwards>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Afterwards {
    Stay,
    /// Only the route was wrong, so the connection keeps its claim to a slot.
    Return,
}

/// The connections that reviews have taken back from the kernel.
#[derive(Clone, Copy, Default)]
pub struct Recalls {
    pub all: usize,
    /// Those that the rules now drop, in either direction.
    pub cut: usize,
}

type Plan = [Option<(Route, Entry)>; 2];

/// The slots of one table.
struct Pool {
    admission: Admission,
    slots: usize,
    taken: usize,
}

impl Pool {
    fn new(config: Config) -> Self {
        Self { slots: config.slots, admission: Admission::new(config), taken: 0 }
    }
}

pub struct Lender {
    borrower: Borrower,
    pools: Vec<Pool>,
    loans: HashMap<u32, Loan>,
    /// Of the loans that are not recalled.
    places: HashMap<ConnectionId, u32>,
    /// By connection, the second before which it is not tried again.
    refusals: Vec<u32>,
    /// Recalled places, each with the time of its recall.
    leaving: VecDeque<(u64, u32)>,
    to_review: Vec<u32>,
    to_credit: Vec<u32>,
    /// Idle loans that an alarm, a moved station or a new name may concern.
    to_sweep: Vec<u32>,
    disturbance: [u64; 3],
    /// The engine's, when the loans were last distrusted for it.
    era: u64,
    /// A review is under way that nobody else drives.
    reviews_alone: bool,
    /// The review is for a change of links.
    is_rerouting: bool,
    /// Rules have been edited since the loans were last looked through.
    is_edited: bool,
    /// A route has been taken from the kernel for being wrong, and frames may still be on it.
    has_withdrawn: bool,
    next_tick: u64,
    news: Vec<News>,
    /// What has gone through the kernel, by port.
    pub counters: BTreeMap<u32, PortCounters>,
    pub recalls: Recalls,
}

impl Lender {
    fn with(borrower: Borrower, pools: Vec<Pool>, engine: &Worker) -> Self {
        let (loans, places, refusals, leaving) = Default::default();
        let (to_review, to_credit, to_sweep, disturbance, news, counters) = Default::default();
        Self {
            borrower,
            pools,
            loans,
            places,
            refusals,
            leaving,
            to_review,
            to_credit,
            to_sweep,
            disturbance,
            era: engine.era(),
            reviews_alone: false,
            is_rerouting: false,
            is_edited: false,
            has_withdrawn: false,
            next_tick: NEVER,
            news,
            counters,
            recalls: Recalls::default(),
        }
    }

    /// To be called after the engine has done anything, once its frames are sent.
    #[inline]
    pub fn hear(&mut self, engine: &mut Worker, now: u64) {
        let mut news = std::mem::take(&mut self.news);
        engine.take_news(&mut news);
        for item in news.drain(..) {
            match item {
                News::Sighted(sighting) => match sighting.place {
                    Some(place) => self.check_fit(engine, place, &sighting, now),
                    None => self.consider(engine, &sighting, now),
                },
                News::Visited(place) => self.await_gates(place),
                News::Recalled(place) => self.recall(place, Afterwards::Stay, now),
                News::Refused { envelope, tuple, is_reply } => self.borrower.refused(&envelope, &tuple, is_reply, now),
            }
        }
        self.news = news;
    }

    #[inline]
    fn consider(&mut self, engine: &mut Worker, sighting: &Sighting, now: u64) {
        let &Sighting { connection: id, weight, total, started, tuple, first_packet, .. } = sighting;
        if self.is_refused(id, now) || engine.is_held(id) {
            return;
        }
        let Some(pool) = self.borrower.pool_for(sighting, now) else { return };
        let decision = self.pools[pool].admission.see(&weir_offload::Sighting {
            flow: id.into(),
            now,
            started,
            features: Features { tuple, first_packet },
            packets: weight.packets,
            bytes: weight.bytes,
            total_packets: total.packets,
            total_bytes: total.bytes,
        });
        if decision == Decision::Stay {
            return;
        }
        let mut envelopes = [None; 2];
        envelopes[sighting.side as usize] = Some(sighting.envelope);
        if !self.lend(engine, (id, pool), envelopes, now) {
            return self.refuse(id, now);
        }
        if let Decision::Replace(victim) = decision
            && let Some(&place) = self.places.get(&(victim as ConnectionId))
        {
            self.recall(place, Afterwards::Stay, now);
        }
    }

    fn is_refused(&self, id: ConnectionId, now: u64) -> bool {
        self.refusals.get(id as usize).is_some_and(|&until| now / SECOND < until.into())
    }

    fn refuse(&mut self, id: ConnectionId, now: u64) {
        self.refusals.resize(self.refusals.len().max(id as usize + 1), 0);
        self.refusals[id as usize] = (now / SECOND + 1) as u32;
    }

    /// A side that has not been seen is taken to mirror the other.
    fn lend(
        &mut self,
        engine: &mut Worker,
        (id, pool): (ConnectionId, usize),
        mut envelopes: [Option<Envelope>; 2],
        now: u64,
    ) -> bool {
        let mut plan = Side::BOTH.map(|side| self.plan(engine, id, side, envelopes[side as usize]?));
        for side in Side::BOTH {
            if let (None, Some((route, _))) = (envelopes[side as usize], &plan[side.other() as usize]) {
                let answer = *envelopes[side as usize].insert(self.borrower.answer(route));
                plan[side as usize] = self.plan(engine, id, side, answer);
            }
        }
        let entries = plan.each_ref().map(|side| side.as_ref().map(|&(_, entry)| entry));
        let installed = (entries != [None; 2]).then(|| self.borrower.install(&engine.record(id), entries));
        let Some(place) = installed.flatten() else { return false };
        engine.hold(id, place);
        self.begin(place, (id, pool), envelopes, now);
        self.follow(place, plan);
        true
    }

    fn plan(&self, engine: &mut Worker, id: ConnectionId, side: Side, envelope: Envelope) -> Option<(Route, Entry)> {
        let route = engine.route(id, side, &envelope)?;
        let entry = self.borrower.entry(&route, &engine.record(id), side)?;
        Some((route, entry))
    }

    fn begin(&mut self, place: u32, (id, pool): (ConnectionId, usize), envelopes: [Option<Envelope>; 2], now: u64) {
        let (credited, shed) = self.borrower.read_counters(place, now);
        let loan = Loan {
            id,
            pool,
            routes: [None, None],
            envelopes,
            credited,
            shed,
            strays: Default::default(),
            recall: None,
        };
        self.loans.insert(place, loan);
        self.places.insert(id, place);
        self.pools[pool].admission.installed(id.into(), now);
        self.pools[pool].taken += 1;
        self.start_ticking(now);
    }

    fn follow(&mut self, place: u32, plan: Plan) {
        self.forget_gates(place);
        self.loans.entry(place).and_modify(|loan| loan.routes = plan.map(|side| Some(side?.0)));
        self.await_gates(place);
    }

    fn recall(&mut self, place: u32, afterwards: Afterwards, now: u64) {
        let Some(loan) = self.loans.get_mut(&place).filter(|loan| loan.recall.is_none()) else { return };
        self.borrower.recall(place, now);
        loan.recall = Some(afterwards);
        self.pools[loan.pool].taken -= 1;
        // An ended connection's id may have gone to another by now.
        if self.places.get(&loan.id) == Some(&place) {
            self.places.remove(&loan.id);
            self.pools[loan.pool].admission.freed(loan.id.into());
        }
        self.leaving.push_back((now, place));
        self.forget_gates(place);
    }

    /// After the rules or the ports have changed. Until its review, a loan goes on as it was. False if there is none.
    pub fn distrust_all(&mut self) -> bool {
        (self.to_review, self.is_edited) = (self.loans.keys().copied().collect(), false);
        !self.to_review.is_empty()
    }

    /// The same after the usable links have changed. No gate opens until the review is over, since a frame on an old route
    /// would overtake those that the engine has sent by the new.
    pub fn reroute_all(&mut self) -> bool {
        self.is_rerouting = self.distrust_all();
        self.is_rerouting
    }

    #[inline]
    pub fn may_open_gates(&self) -> bool {
        !self.is_rerouting
    }

    /// Recalls the loans whose routes have changed. True while more are to be reviewed.
    pub fn review_some(&mut self, engine: &mut Worker, now: u64) -> bool {
        for place in self.to_review.split_off(self.to_review.len().saturating_sub(PAGE)) {
            self.review(engine, place, now);
        }
        self.is_rerouting &= !self.to_review.is_empty();
        !self.to_review.is_empty()
    }

    fn review(&mut self, engine: &mut Worker, place: u32, now: u64) {
        let Some(&Loan { id, envelopes, recall: None, .. }) = self.loans.get(&place) else { return };
        let (entries, is_held) =
            (self.borrower.entries(place), engine.is_held_in(id, place) && self.borrower.is_active(place));
        let replan = |side: Side| {
            self.plan(engine, id, side, entries[side as usize].and(envelopes[side as usize]).filter(|_| is_held)?)
        };
        let plan = Side::BOTH.map(replan);
        if plan.each_ref().map(|side| side.as_ref().map(|&(_, entry)| entry)) == entries {
            if is_held {
                // The new rules may have given it facts, which the next daemon will need.
                self.borrower.set_record(place, &engine.record(id));
            }
            self.follow(place, plan);
            self.to_credit.push(place);
        } else {
            self.recall(place, Afterwards::Return, now);
            self.has_withdrawn = true;
            let is_dropped = |side: Side| {
                let lost = entries[side as usize].filter(|_| plan[side as usize].is_none());
                lost.and(envelopes[side as usize])
                    .is_some_and(|envelope| engine.drop_reason(id, side, &envelope).is_some())
            };
            self.recalls.all += usize::from(is_held);
            self.recalls.cut += usize::from(is_held && Side::BOTH.into_iter().any(is_dropped));
        }
    }
}
