//! What a master changes on request: the policy, and the portal's ledger.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use weir_controller::portal::{AUDIT, Change, Entry, LEDGER, Ledger, Refusal};
use weir_policy::Policy;
use weir_wire::locks::lock;

use super::term::Term;
use super::{Standby, Steward, format};
use crate::api::random_token;
use crate::controller::portal::AuditEntry;
use crate::load::PolicyFile;
use crate::output::note;

/// Long enough to wait out a master that has gone.
const RESCUE: Duration = Duration::from_secs(5);

pub struct Books {
    term: Arc<Term>,
    ledger: Ledger,
    /// The ids of the grants that the controller enforces.
    enforced: Vec<u64>,
    /// The last second in which nothing had lapsed.
    reviewed: u64,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub ledger: &'a Ledger,
    pub policy: &'a Policy,
    /// In seconds since 1970.
    pub now: u64,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub(super) fn warn_of_damage(key: &str) {
    note(format_args!("warning: the store's record {key:?} is damaged, and is passed over"));
}

impl Steward {
    /// Puts a policy in force, for all controllers.
    pub fn reload(&self, file: Arc<PolicyFile>) -> Result<()> {
        if lock(&self.state).is_unfit && lock(&self.books).is_none() {
            return self.rescue(file);
        }
        self.with_books(|books| {
            self.clear_lapsed(books)?;
            format::write_policy(&*self.store, &books.term, &file.text, &self.name)?;
            lock(&self.state).file = file;
            self.enforce(books, true)
        })
    }

    /// If no controller can read the store's policy, there is no master to replace it.
    fn rescue(&self, file: Arc<PolicyFile>) -> Result<()> {
        lock(&self.state).rescue = Some(Arc::clone(&file));
        let (start, is_done) = (Instant::now(), || Arc::ptr_eq(&self.file(), &file));
        while start.elapsed() < RESCUE && !is_done() {
            std::thread::sleep(RESCUE / 100);
        }
        lock(&self.state).rescue = None;
        is_done().then_some(()).ok_or_else(|| self.standby())
    }

    pub fn consult<T>(&self, look: impl FnOnce(View) -> T) -> Result<T> {
        self.with_books(|books| Ok(look(View { ledger: &books.ledger, policy: &self.file().policy, now: now() })))
    }

    /// Returns once the change is stored and given to the controller. Its error may be a [`Refusal`] or [`Standby`].
    pub fn commit(&self, work: impl FnOnce(View) -> Result<Change, Refusal>) -> Result<Vec<Entry>> {
        self.with_books(|books| {
            self.clear_lapsed(books)?;
            let change = work(View { ledger: &books.ledger, policy: &self.file().policy, now: now() })?;
            self.carry_out(books, change)
        })
    }

    /// A standby can read it too.
    pub fn audit_log(&self) -> Result<Vec<Entry>> {
        let read = |(key, value): (String, Vec<u8>)| {
            serde_json::from_slice(&value).with_context(|| format!("the store's record {key:?} is damaged"))
        };
        self.store.read(AUDIT)?.into_iter().map(read).collect()
    }

    pub(super) fn open_books(&self, term: &Arc<Term>) -> Result<Books> {
        let mut books = Books { term: Arc::clone(term), ledger: Ledger::default(), enforced: Vec::new(), reviewed: 0 };
        let mut is_whole = true;
        for (key, value) in self.store.read(LEDGER)? {
            if !books.ledger.apply(&key, Some(&value)) {
                warn_of_damage(&key);
                is_whole = false;
            }
        }
        if !is_whole {
            self.store.read(AUDIT)?.keys().for_each(|key| books.ledger.count_from(key));
        }
        if books.ledger.secret.is_empty() {
            let change = books.ledger.set_secret(&random_token()?);
            self.carry_out(&mut books, change)?;
        }
        self.enforce(&mut books, true)?;
        Ok(books)
    }

    /// Ends the grants that have lapsed: in the switches first, since the store may be slow.
    pub(super) fn review(&self) -> Result<()> {
        let (mut books, now) = (lock(&self.books), now());
        let Some(books) = books.as_mut().filter(|books| books.reviewed != now) else { return Ok(()) };
        self.enforce(books, false)?;
        let change = books.ledger.review(&self.file().policy, now);
        if change.writes.is_empty() {
            books.reviewed = now;
            return Ok(());
        }
        self.carry_out(books, change).map(drop)
    }

    /// Before any change, which could otherwise bring back a grant that has lapsed since the last review.
    fn clear_lapsed(&self, books: &mut Books) -> Result<()> {
        loop {
            let change = books.ledger.review(&self.file().policy, now());
            if self.carry_out(books, change)?.is_empty() {
                return Ok(());
            }
        }
    }

    /// For a standby, which has no grants.
    pub(super) fn set_file(&self, file: Arc<PolicyFile>) -> Result<()> {
        let policy = file.policy.clone();
        lock(&self.state).file = file;
        self.set_policy(policy)
    }

    fn with_books<T>(&self, work: impl FnOnce(&mut Books) -> Result<T>) -> Result<T> {
        work(lock(&self.books).as_mut().filter(|books| books.term.is_valid()).ok_or_else(|| self.standby())?)
    }

    fn standby(&self) -> anyhow::Error {
        Standby(lock(&self.state).master.clone()).into()
    }

    fn carry_out(&self, books: &mut Books, change: Change) -> Result<Vec<Entry>> {
        let writes = Vec::from_iter(change.writes);
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        books.term.write(&writes).context("the store has not confirmed the change, which may or may not hold")?;
        writes.iter().for_each(|(key, value)| _ = books.ledger.apply(key, value.as_deref()));
        for entry in &change.entries {
            self.report(&AuditEntry::from(entry.clone()));
        }
        self.enforce(books, false)?;
        Ok(change.entries)
    }

    fn enforce(&self, books: &mut Books, is_new_policy: bool) -> Result<()> {
        let (file, now) = (self.file(), now());
        let in_force = Vec::from_iter(books.ledger.in_force(&file.policy, now).map(|grant| grant.id));
        if is_new_policy || in_force != books.enforced {
            self.set_policy(books.ledger.enforced(&file.policy, now))?;
            books.enforced = in_force;
        }
        Ok(())
    }

    fn set_policy(&self, policy: Policy) -> Result<()> {
        self.handle()?.ask(|controller, now| controller.set_policy(Arc::new(policy), now))
    }
}
