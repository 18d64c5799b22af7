//! Standing by, taking office, and leaving it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::thread::{self, park_timeout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use weir_controller::Stored;
use weir_controller::portal::{AUDIT, LEDGER};
use weir_wire::locks::lock;

use super::Steward;
use super::format::{self, FABRIC, Meta, Newer, PolicyHead};
use super::term::Term;
use crate::controller::events::Mastership;
use crate::controller::store::Ballot;
use crate::output::note;

const POLL: Duration = Duration::from_millis(100);
/// Between a standby's looks at the policy, and after a failure of its own, which leaves the lease to the others.
const REST: Duration = Duration::from_secs(1);
/// Between raisings of the generation. The pause doubles up to this, since the rival may be raising its own.
const MAX_TRUCE: Duration = Duration::from_secs(30);
/// For the last records, at a stop.
const FAREWELL: Duration = Duration::from_secs(2);

/// Takes the outcome of the first round.
type Settled = Option<Sender<Result<()>>>;

fn settle(settled: &mut Settled, outcome: Result<()>) {
    settled.take().map(|settled| settled.send(outcome));
}

/// The next after both. Generations wrap round, as OpenFlow compares them.
fn successor(own: u64, seen: u64) -> u64 {
    if seen.wrapping_sub(own).cast_signed() > 0 { seen } else { own }.wrapping_add(1)
}

impl Steward {
    pub(super) fn run(&self, settled: Sender<Result<()>>) {
        let (mut settled, mut followed) = (Some(settled), None);
        while !self.is_stopping.load(Ordering::Relaxed) {
            match self.round(&mut followed, &mut settled) {
                Err(error) if settled.is_some() && (!self.is_shared || error.is::<Newer>()) => {
                    return settle(&mut settled, Err(error));
                }
                outcome => self.set_trouble(outcome.err()),
            }
            settle(&mut settled, Ok(()));
            park_timeout(POLL);
        }
    }

    /// Stands once, and serves the term if it wins. `followed` is when it last found the store's policy fit.
    fn round(&self, followed: &mut Option<Instant>, settled: &mut Settled) -> Result<()> {
        if followed.is_none_or(|followed| followed.elapsed() >= REST) {
            *followed = None;
            let meta = Meta::read(&*self.store).inspect_err(|_| lock(&self.state).master = None)?;
            if self.is_shared && lock(&self.state).rescue.is_none() {
                self.follow(meta.policy.as_ref()).inspect_err(|_| self.rest(settled))?;
            }
            *followed = Some(Instant::now());
        }
        let ballot = self.store.campaign(&self.name);
        let before = lock(&self.state).master.take_if(|_| !matches!(ballot, Ok(Ballot::Lost(_))));
        match ballot? {
            Ballot::Lost(master) => {
                if lock(&self.state).master.replace(master.clone()).as_ref() != Some(&master) {
                    note(format_args!("standing by: the master is {master}"));
                }
                Ok(())
            }
            Ballot::Won(lease, until) => {
                *followed = None;
                self.serve(&Arc::new(Term::new(&self.store, lease, until)), before, settled)
                    .inspect_err(|_| self.rest(settled))
            }
        }
    }

    fn rest(&self, settled: &Settled) {
        if settled.is_none() && !self.is_stopping.load(Ordering::Relaxed) {
            park_timeout(REST);
        }
    }

    /// Makes the store's policy this controller's.
    fn follow(&self, head: Option<&PolicyHead>) -> Result<()> {
        let own = self.file();
        let Some(head) = head.filter(|head| head.sha256 != format::sha256(&own.text)) else {
            lock(&self.state).is_unfit = false;
            return Ok(());
        };
        let file = format::read_policy(&*self.store, head).and_then(|text| self.loader.policy_in(own.path(), &text));
        lock(&self.state).is_unfit = file.is_err();
        let file = file.context("the store's policy cannot be read here, so this controller will not lead")?;
        self.set_file(file)?;
        let (by, path) = (weir_openflow::printable(&head.by), &own.policy.file);
        note(match self.file_differs() {
            true => format!(
                "warning: {path} is NOT the policy in force, which {by} has stored. `weir reload` on the master changes that"
            ),
            false => format!("{by} has put the policy in {path} in force"),
        });
        Ok(())
    }

    fn serve(&self, term: &Arc<Term>, predecessor: Option<String>, settled: &mut Settled) -> Result<()> {
        let outcome = thread::scope(|scope| {
            let pulse = thread::Builder::new().name("weir-lease".into()).spawn_scoped(scope, || term.keep_alive())?;
            let outcome = self.take_office(term).map(|()| {
                self.set_trouble(None);
                note(format_args!("leading, as generation {}", term.generation()));
                self.report(&Mastership::Master { generation: term.generation(), after: predecessor.as_deref() });
                settle(settled, Ok(()));
                self.govern(term);
            });
            let why = term.end("it is stopping");
            pulse.thread().unpark();
            self.leave_office(term, &why);
            outcome
        });
        outcome.context("cannot take office")
    }

    fn take_office(&self, term: &Arc<Term>) -> Result<()> {
        let meta = Meta::read(&*self.store)?;
        let last = match meta.generation {
            Some(generation) => generation,
            None => self.sow(term)?,
        };
        let rescue = lock(&self.state).rescue.clone();
        match (rescue, meta.policy.filter(|_| self.is_shared)) {
            (None, Some(head)) => self.follow(Some(&head))?,
            (rescue, _) => {
                let file = rescue.unwrap_or_else(|| self.file());
                format::write_policy(&*self.store, term, &file.text, &self.name)?;
                let mut state = lock(&self.state);
                (state.file, state.is_unfit) = (file, false);
            }
        }
        // Nobody uses the books before the controller leads.
        let mut books = lock(&self.books);
        *books = Some(self.open_books(term)?);
        let seen = self.handle()?.ask(|controller, _| controller.highest_generation())?;
        self.lead(term, successor(last, seen))
    }

    /// Fills an empty store from the embedded one, and gives that one's last generation.
    fn sow(&self, term: &Term) -> Result<u64> {
        let Some(seed) = &self.seed else { return Ok(0) };
        let (generation, mut writes) = (Meta::read(&**seed)?.generation.unwrap_or(0), Vec::new());
        for prefix in [FABRIC, LEDGER, AUDIT] {
            writes.extend(seed.read(prefix)?.into_iter().map(|(key, value)| (key, Some(value))));
        }
        term.write_all(&writes)?;
        note(format_args!("copied {} records from the embedded store to etcd", writes.len()));
        Ok(generation)
    }

    /// The store has the generation before any switch sees it, so no other term can get the same.
    fn lead(&self, term: &Arc<Term>, generation: u64) -> Result<()> {
        format::write_generation(term, generation)?;
        let records = self.store.read(FABRIC)?.into_iter();
        let stored: Stored =
            records.filter_map(|(key, value)| Some((key.strip_prefix(FABRIC)?.into(), value))).collect();
        let (term, state) = (Arc::clone(term), Arc::clone(&self.state));
        let damaged = self.handle()?.ask(move |controller, now| {
            term.is_valid().then(|| {
                term.lead_as(generation);
                lock(&state).term = Some(term);
                controller.lead(generation, &stored, now)
            })
        })?;
        damaged.iter().flatten().for_each(|key| super::books::warn_of_damage(&format!("{FABRIC}{key}")));
        Ok(())
    }

    /// Returns when the term is over, or the controller is stopping.
    fn govern(&self, term: &Arc<Term>) {
        let (mut truce, mut next_raise, mut farewell) = (POLL, Instant::now(), None);
        while term.is_valid() {
            let mut outcome = self.review().and_then(|()| term.flush());
            let is_idle = outcome.is_err() || term.unwritten() == 0;
            if self.is_stopping.load(Ordering::Relaxed) {
                if is_idle || farewell.get_or_insert_with(Instant::now).elapsed() > FAREWELL {
                    return;
                }
            } else if let Some(rival) = term.rival().filter(|_| is_idle && next_raise <= Instant::now()) {
                truce = if next_raise.elapsed() > MAX_TRUCE { POLL } else { MAX_TRUCE.min(truce * 2) };
                next_raise = Instant::now() + truce;
                let generation = successor(term.generation(), rival);
                outcome = self.lead(term, generation).map(|()| {
                    note(format_args!(
                        "a switch has had a master of generation {rival}, from another store: leading as {generation}"
                    ));
                });
            }
            self.set_trouble(outcome.err());
            if is_idle {
                park_timeout(POLL / 2);
            }
        }
    }

    fn leave_office(&self, term: &Term, why: &str) {
        let has_led = lock(&self.state).term.take().is_some();
        // This fails only if the controller has ended.
        let _ = self.handle().and_then(|handle| handle.ask(|controller, now| controller.step_down(now)));
        term.resign();
        if lock(&self.books).take().is_some() {
            let _ = self.set_file(self.file());
        }
        if has_led {
            note(format_args!("stepped down: {why}"));
            self.report(&Mastership::Standby { generation: term.generation(), reason: why });
        }
    }

    /// Says when trouble begins and ends, however its words change in between.
    fn set_trouble(&self, error: Option<anyhow::Error>) {
        let trouble = error.map(|error| format!("{error:#}"));
        let before = std::mem::replace(&mut lock(&self.state).trouble, trouble.clone());
        match (before, trouble) {
            (None, Some(trouble)) => note(format_args!("warning: {trouble}")),
            (Some(_), None) => note("the store can be used again"),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::successor;

    #[test]
    fn a_generation_follows_the_later_of_two_even_where_they_wrap() {
        let pairs = [(7, 0), (7, 900), (0, u64::MAX), (u64::MAX - 1, 3)];
        assert_eq!(pairs.map(|(own, seen)| successor(own, seen)), [8, 901, 1, 4]);
    }
}
