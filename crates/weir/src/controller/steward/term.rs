//! One holding of the lease.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weir_controller::Controller;
use weir_wire::locks::lock;

use super::format::FABRIC;
use crate::controller::store::{Deposed, LeaseId, MAX_WRITE_BYTES, Store, Until, Write, fitting};
use crate::output::note;

const RENEWAL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(100);
/// With a store that fails, of a write that somebody waits for.
const PATIENCE: Duration = Duration::from_secs(3);
/// With more, the term ends, and the next begins from what the store has.
const MAX_UNWRITTEN: usize = 1 << 18;

pub struct Term {
    store: Arc<dyn Store>,
    lease: LeaseId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    until: Until,
    /// Why it is over. It never begins again.
    end: Option<String>,
    generation: u64,
    /// A switch has refused the controller, and this is the highest generation that any has shown.
    rival: Option<u64>,
    /// The latest of each record.
    unwritten: BTreeMap<String, Option<Vec<u8>>>,
    under_way: usize,
}

impl Term {
    pub fn new(store: &Arc<dyn Store>, lease: LeaseId, until: Until) -> Self {
        Self { store: Arc::clone(store), lease, state: Mutex::new(State { until, ..State::default() }) }
    }

    pub fn is_valid(&self) -> bool {
        lock(&self.state).is_valid()
    }

    /// Gives the first reason for which it has ended.
    pub fn end(&self, why: impl std::fmt::Display) -> String {
        let mut state = lock(&self.state);
        state.is_valid();
        state.end.get_or_insert_with(|| format!("{why:#}")).clone()
    }

    /// Returns when the term is over.
    pub fn keep_alive(&self) {
        while self.is_valid() {
            match self.store.renew(self.lease) {
                Ok(until) => {
                    // An answer that comes too late may have been overtaken by a standby.
                    let mut state = lock(&self.state);
                    state.is_valid();
                    state.until = until;
                    drop(state);
                    std::thread::park_timeout(RENEWAL);
                }
                Err(error) if error.is::<Deposed>() => drop(self.end(error)),
                Err(_) => sleep(RETRY),
            }
        }
    }

    pub fn resign(&self) {
        // If this fails, the standbys wait out the silence.
        let _ = self.store.resign(self.lease);
    }

    pub fn generation(&self) -> u64 {
        lock(&self.state).generation
    }

    /// On the controller's thread, as it begins to lead.
    pub fn lead_as(&self, generation: u64) {
        let mut state = lock(&self.state);
        (state.generation, state.rival) = (generation, None);
    }

    pub fn rival(&self) -> Option<u64> {
        lock(&self.state).rival
    }

    pub fn unwritten(&self) -> usize {
        let state = lock(&self.state);
        state.unwritten.len() + state.under_way
    }

    pub fn attend(&self, controller: &mut Controller) {
        self.enqueue(controller.take_writes());
        if controller.term().is_none() {
            lock(&self.state).rival = Some(controller.highest_generation());
        }
    }

    fn enqueue(&self, writes: Vec<Write>) {
        let mut state = lock(&self.state);
        for (key, mut value) in writes {
            if value.take_if(|value| value.len() > MAX_WRITE_BYTES).is_some() {
                note(format_args!("warning: the record {key} is too large to store, so the next master will lack it"));
            }
            state.unwritten.insert(format!("{FABRIC}{key}"), value);
        }
        if state.unwritten.len() > MAX_UNWRITTEN {
            state.end.get_or_insert_with(|| "the store cannot keep up".into());
        }
    }

    /// Writes one transaction of the fabric's records. They stay in line if that fails.
    pub fn flush(&self) -> Result<()> {
        let mut state = lock(&self.state);
        state.under_way = fitting(state.unwritten.iter());
        let batch: Vec<_> = (0..state.under_way).filter_map(|_| state.unwritten.pop_first()).collect();
        drop(state);
        let written = if batch.is_empty() { Ok(()) } else { self.try_write(&batch) };
        let mut state = lock(&self.state);
        state.under_way = 0;
        for (key, value) in batch.into_iter().filter(|_| written.is_err()) {
            state.unwritten.entry(key).or_insert(value);
        }
        written
    }

    /// One transaction. If it fails, nobody knows what the store has, so the term ends.
    pub fn write(&self, writes: &[Write]) -> Result<()> {
        let give_up = Instant::now() + PATIENCE;
        loop {
            match self.try_write(writes) {
                Err(_) if self.is_valid() && Instant::now() < give_up => sleep(RETRY),
                written => return written.inspect_err(|error| drop(self.end(error))),
            }
        }
    }

    /// In as many transactions as it takes, in order.
    pub fn write_all(&self, mut writes: &[Write]) -> Result<()> {
        while !writes.is_empty() {
            let batch;
            (batch, writes) = writes.split_at(fitting(writes.iter().map(|(key, value)| (key, value))));
            self.write(batch)?;
        }
        Ok(())
    }

    fn try_write(&self, writes: &[Write]) -> Result<()> {
        ensure!(self.is_valid(), Deposed);
        self.store.write(self.lease, writes).inspect_err(|error| {
            if error.is::<Deposed>() {
                self.end(error);
            }
        })
    }
}

impl State {
    fn is_valid(&mut self) -> bool {
        if self.until.is_some_and(|until| until <= Instant::now()) {
            self.end.get_or_insert_with(|| "its lease was not renewed in time".into());
        }
        self.end.is_none()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;

    use weir_controller::Stored;

    use super::*;
    use crate::controller::store::Ballot;

    /// Its first write fails, while the first record changes again. It renews after the lease has run out.
    #[derive(Default)]
    struct Moody {
        term: OnceLock<Term>,
        batches: Mutex<Vec<Vec<Write>>>,
    }

    impl Store for Moody {
        fn read(&self, _: &str) -> Result<Stored> {
            let batches = lock(&self.batches);
            Ok(batches[1..].iter().flatten().map(|(key, value)| (key.clone(), value.clone().unwrap())).collect())
        }

        fn campaign(&self, _: &str) -> Result<Ballot> {
            Ok(Ballot::Won(1, None))
        }

        fn renew(&self, _: LeaseId) -> Result<Until> {
            lock(&self.term.get().unwrap().state).until = Some(Instant::now());
            Ok(Some(Instant::now() + Duration::from_secs(60)))
        }

        fn resign(&self, _: LeaseId) -> Result<()> {
            Ok(())
        }

        fn write(&self, _: LeaseId, writes: &[Write]) -> Result<()> {
            let mut batches = lock(&self.batches);
            batches.push(writes.into());
            if batches.len() == 1 {
                self.term.get().unwrap().enqueue(vec![("0".into(), Some("moved".into()))]);
                anyhow::bail!("the disk is full");
            }
            Ok(())
        }
    }

    #[test]
    fn records_wait_until_they_are_written_and_a_late_renewal_counts_for_nothing() -> Result<()> {
        let store = Arc::new(Moody::default());
        let term = store.term.get_or_init(|| Term::new(&(Arc::clone(&store) as _), 1, None));
        term.enqueue((0..10_000).map(|nth| (nth.to_string(), Some("here".into()))).collect());
        assert!(term.flush().is_err() && term.unwritten() == 10_000);
        (0..84).try_for_each(|_| term.flush())?;
        let stored = store.read("")?;
        assert_eq!((term.unwritten(), stored.len(), &stored["fabric/0"][..]), (0, 10_000, &b"moved"[..]));

        term.keep_alive();
        assert!(term.write(&[("late".into(), None)]).is_err_and(|error| error.is::<Deposed>()));
        assert_eq!(lock(&store.batches).len(), 85);
        Ok(())
    }
}
