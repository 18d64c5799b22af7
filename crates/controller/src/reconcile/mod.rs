//! Brings what a switch has to its program.
//!
//! A flow's cookie is a digest of the flow, so two sets of flows are compared by merging their cookies. A new session
//! reads the tables once. From then on the last [`Edition`] that the switch has confirmed stands for them, and only the
//! sheets that are not the same are looked at. One update is under way at a time, and the next goes straight to the
//! latest program.
//!
//! Whenever the tables are in doubt they are read again: after a refusal, and when the switch counts other flows than
//! it should have. A bundle that is refused has changed nothing. A switch without bundles is taken back to its last
//! program. The new one is then tried again, less and less often.

mod difference;
mod edition;
mod flow;
mod reading;
mod step;

use std::collections::VecDeque;
use std::sync::Arc;

use weir_engine::SECOND;
use weir_openflow::error::{BundleFailed, Refusal};
use weir_openflow::message::numbers::bundle;
use weir_openflow::message::{Body, ErrorMessage, FlowFilter, Reply, Request};

use self::difference::{Difference, untold};
pub use self::edition::{Edition, Shelf};
use self::reading::Inventory;
use self::step::Step;
use crate::session::{Channel, News, xid};
use crate::{Owner, Tally};

/// How far an update is written ahead of what the switch has taken.
const WINDOW_BYTES: usize = 64 << 10;
const RETRIES: std::ops::RangeInclusive<u64> = SECOND..=16 * SECOND;
const AUDIT_EVERY: u64 = 10 * SECOND;
/// The silence that a switch may keep for each change that it works on, and at most. Reading and notes get the most.
const TIME_FOR_A_CHANGE: u64 = SECOND / 500;
const MAX_ALLOWANCE: u64 = 60 * SECOND;

pub struct Reconciler {
    has_bundles: bool,
    work: Work,
    /// When the work began, or last got further.
    since: u64,
    /// The tables, if they have been read since the last update.
    found: Option<Inventory>,
    /// The last program that the switch has confirmed, and the last whose notes it has had.
    held: Option<Arc<Edition>>,
    told: Arc<Edition>,
    /// The latest program, or why there is none, and its round.
    wanted: Result<Arc<Edition>, String>,
    round: u64,
    /// The last round whose program it has.
    confirmed: u64,
    setback: Option<Setback>,
    /// What it refuses of earlier rounds is no setback.
    forgiven: u64,
    audit_at: u64,
    /// What the answer to the audit that is under way should be.
    audited: Option<usize>,
    is_in_doubt: bool,
}

enum Work {
    Reading(Inventory),
    Idle,
    Updating(Update),
}

struct Update {
    steps: VecDeque<Step>,
    edition: Arc<Edition>,
    /// None for the way back to the last program.
    round: Option<u64>,
    began: u64,
    allowance: u64,
    is_bundled: bool,
    is_at_gate: bool,
    detail: Option<String>,
    refusal: Option<String>,
}

struct Setback {
    why: String,
    pause: u64,
    retry_at: u64,
    must_go_back: bool,
}

impl Reconciler {
    pub fn begin(channel: &mut Channel, now: u64) -> Self {
        // An earlier term on this connection may have left its bundle open.
        channel.send(xid::IGNORED, step::control(bundle::DISCARD));
        channel.send(xid::BUNDLE_TRIAL, step::control(bundle::OPEN));
        let (has_bundles, found, held, told, round, confirmed, setback, forgiven, audited, is_in_doubt) =
            Default::default();
        let (work, wanted, since, audit_at) = (Work::Reading(Inventory::ask(channel)), Ok(Arc::default()), now, now);
        Self {
            has_bundles,
            work,
            since,
            found,
            held,
            told,
            wanted,
            round,
            confirmed,
            setback,
            forgiven,
            audit_at,
            audited,
            is_in_doubt,
        }
    }

    /// The switch has opened the bundle that it was tried with.
    pub fn use_bundles(&mut self, channel: &mut Channel) {
        self.has_bundles = true;
        channel.send(xid::IGNORED, step::control(bundle::DISCARD));
    }

    /// Gives the fault, if it is a new one.
    pub fn want(&mut self, edition: Result<Edition, String>, round: u64) -> Option<String> {
        let news = edition.as_ref().err().filter(|&why| self.wanted.as_ref().err() != Some(why)).cloned();
        (self.wanted, self.round) = (edition.map(Arc::new), round);
        news
    }

    /// A new policy may mend what was refused, and so is tried at once.
    pub fn forgive_before(&mut self, round: u64) {
        if std::mem::replace(&mut self.forgiven, round) < round {
            self.setback = None;
        }
    }

    pub fn has_confirmed(&self, round: u64) -> bool {
        self.confirmed >= round
    }

    /// Whether it has that round's program, or there is no use in waiting for that.
    pub fn is_through(&self, round: u64) -> bool {
        self.has_confirmed(round) || self.round >= round && self.trouble().is_some()
    }

    /// When the reading or the update began, if there is one.
    pub fn busy_since(&self) -> Option<u64> {
        match &self.work {
            Work::Reading(..) => Some(0),
            Work::Idle => None,
            Work::Updating(update) => Some(update.began),
        }
    }

    pub fn trouble(&self) -> Option<&str> {
        self.wanted.as_ref().err().or(self.setback.as_ref().map(|setback| &setback.why)).map(String::as_str)
    }

    pub fn held(&self) -> Option<&Edition> {
        self.held.as_deref()
    }

    /// How much longer than usual it may be silent.
    pub fn allowance(&self) -> u64 {
        match &self.work {
            Work::Reading(..) => MAX_ALLOWANCE,
            Work::Idle => 0,
            Work::Updating(update) => update.allowance,
        }
    }

    pub fn is_stuck(&self, now: u64) -> bool {
        self.busy_since().is_some() && now >= self.since + 2 * MAX_ALLOWANCE
    }

    pub fn pump(&mut self, channel: &mut Channel, tally: &mut Tally, now: u64) {
        if matches!(self.work, Work::Idle) {
            self.find_work(channel, tally, now);
        }
        let Work::Updating(update) = &mut self.work else { return };
        while !update.is_at_gate
            && channel.output().len() < WINDOW_BYTES
            && let Some(step) = update.steps.pop_front()
        {
            (update.is_at_gate, self.since) = (matches!(step, Step::Gate), now);
            if !step.write(update.is_bundled, channel) {
                update.refusal.get_or_insert_with(|| "a group is too long for OpenFlow".into());
            }
        }
    }

    pub fn hear(&mut self, xid: u32, body: Body, channel: &mut Channel, tally: &mut Tally, now: u64) -> Option<News> {
        match (xid, body, &mut self.work) {
            (xid::UPDATE, Body::Error(error), Work::Updating(update)) => {
                // It has bundles for flows alone. Whatever else this error stands for will show without them.
                self.has_bundles &= error.code != Refusal::from(BundleFailed::MsgUnsup).code;
                update.refuse(&error);
                None
            }
            (xid::UPDATE, Body::BarrierReply, Work::Updating(update)) if update.is_at_gate => {
                (update.is_at_gate, self.since) = (false, now);
                match update.refusal.take() {
                    Some(why) => return self.fail(why, channel, tally, now),
                    None if update.steps.is_empty() => self.succeed(now),
                    None => {}
                }
                None
            }
            (xid::AUDIT, Body::MultipartReply(part), _) => {
                let (Reply::Aggregate(sum), Some(flows)) = (part.body, self.audited.take()) else { return None };
                self.is_in_doubt = sum.flows as usize != flows;
                let why = || format!("it has {} of its {flows} flows, and is set right", sum.flows);
                self.is_in_doubt.then(|| News::OutOfStep(why()))
            }
            _ => None,
        }
    }

    /// weir says why, before the error.
    pub fn hear_detail(&mut self, text: String) {
        if let Work::Updating(update) = &mut self.work {
            update.detail = Some(text);
        }
    }

    /// An answer to the requests for its groups and flows, as it has come.
    pub fn hear_listing(&mut self, xid: u32, message: &[u8], shelf: &mut Shelf, now: u64) -> Option<News> {
        let Work::Reading(found) = &mut self.work else { return None };
        let mut found = found.hear(xid, message, shelf).then(|| std::mem::take(found))?;
        let fleeting = std::mem::take(&mut found.fleeting);
        (self.found, self.work, self.since) = (Some(found), Work::Idle, now);
        (self.round == 0).then_some(News::Ready(fleeting))
    }

    fn find_work(&mut self, channel: &mut Channel, tally: &mut Tally, now: u64) {
        let may_try = self.setback.as_ref().is_none_or(|setback| now >= setback.retry_at);
        let must_go_back = self.setback.as_mut().is_some_and(|setback| std::mem::take(&mut setback.must_go_back));
        let is_behind = self.round > self.confirmed || self.round > 0 && self.found.is_some() || self.setback.is_some();
        match (&self.wanted, &self.held) {
            _ if std::mem::take(&mut self.is_in_doubt) => {
                (self.work, self.since) = (Work::Reading(Inventory::ask(channel)), now)
            }
            (_, Some(held)) if must_go_back => self.update(Arc::clone(held), None, tally, now),
            (Ok(wanted), _) if is_behind && may_try => self.update(Arc::clone(wanted), Some(self.round), tally, now),
            (_, Some(held)) if now >= self.audit_at && self.found.is_none() => {
                (self.audit_at, self.audited) = (now + AUDIT_EVERY, Some(held.flows()));
                let filter =
                    FlowFilter { cookie: Owner::Program.cookie(0), cookie_mask: Owner::MASK, ..FlowFilter::all() };
                channel.send(xid::AUDIT, Request::Aggregate(filter));
            }
            _ => {}
        }
    }

    fn update(&mut self, edition: Arc<Edition>, round: Option<u64>, tally: &mut Tally, now: u64) {
        let difference = match (self.found.take(), &self.held) {
            (Some(mut found), _) => {
                self.audit_at = now + AUDIT_EVERY;
                Difference::from_inventory(&mut found, &edition)
            }
            (None, held) => Difference::between(held.as_deref().unwrap_or(&Edition::default()), &edition),
        };
        let mut steps: VecDeque<_> = untold(&self.told, &edition).into_iter().map(Step::Notes).collect();
        let changes = difference.len() as u64;
        let allowance = if steps.is_empty() { MAX_ALLOWANCE.min(changes * TIME_FOR_A_CHANGE) } else { MAX_ALLOWANCE };
        match changes {
            0 if steps.is_empty() => {}
            0 => steps.push_back(Step::Gate),
            _ if self.has_bundles => difference.in_a_bundle(&mut steps),
            _ => difference.one_by_one(&mut steps),
        }
        let is_done = steps.is_empty();
        (self.told, self.since, tally.changes) = (Arc::clone(&edition), now, tally.changes + changes);
        let (is_bundled, (is_at_gate, detail, refusal)) = (self.has_bundles, Default::default());
        self.work = Work::Updating(Update {
            steps,
            edition,
            round,
            began: now,
            allowance,
            is_bundled,
            is_at_gate,
            detail,
            refusal,
        });
        if is_done {
            self.succeed(now);
        }
    }

    fn succeed(&mut self, now: u64) {
        let Work::Updating(update) = std::mem::replace(&mut self.work, Work::Idle) else { return };
        (self.held, self.since) = (Some(update.edition), now);
        update.round.inspect(|&round| (self.confirmed, self.setback) = (round, None));
    }

    fn fail(&mut self, why: String, channel: &mut Channel, tally: &mut Tally, now: u64) -> Option<News> {
        let counts = matches!(self.work, Work::Updating(Update { round: Some(round), .. }) if round >= self.forgiven);
        channel.send(xid::IGNORED, step::control(bundle::DISCARD));
        // A note may be what was refused.
        (self.work, self.told, tally.refused) =
            (Work::Reading(Inventory::ask(channel)), Arc::default(), tally.refused + 1);
        if !counts {
            return None;
        }
        let last = self.setback.take();
        let pause = last.as_ref().map_or(0, |last| 2 * last.pause).clamp(*RETRIES.start(), *RETRIES.end());
        self.setback = Some(Setback { why: why.clone(), pause, retry_at: now + pause, must_go_back: true });
        last.is_none_or(|last| last.why != why).then_some(News::OutOfStep(why))
    }
}

impl Update {
    /// The first refusal is the cause of the others.
    fn refuse(&mut self, error: &ErrorMessage) {
        let refusal = Refusal { code: error.code, detail: self.detail.take() };
        self.refusal.get_or_insert_with(|| format!("it has refused {}: {refusal}", step::subject(error)));
    }
}
