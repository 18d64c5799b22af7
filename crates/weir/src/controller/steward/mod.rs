//! Keeps a controller and its store in agreement: who leads, which policy is in force, and which grants.
//!
//! One thread runs the [`election`], and during a [`Term`] writes the fabric's records and ends the grants that have run
//! out. A second does nothing but renew the lease. Neither is trusted to notice in time that a term is over, since the
//! whole process may have been paused: the thread that talks to the switches [looks](Steward::attend) before it acts.
//!
//! Whatever changes the policy or the [`books`] is written first, under one lock, and only then enforced and answered.

mod books;
mod election;
mod format;
mod term;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_controller::Controller;
use weir_controller::events::Details;
use weir_datapath::privileges;
use weir_wire::locks::lock;

use super::Handle;
use super::store::{Opened, Store, StoreArgs};
use crate::load::{Loader, PolicyFile, Revision};
use crate::state::StateDir;
use books::Books;
pub use books::View;
pub use format::sha256;
use term::Term;

pub struct Steward {
    name: String,
    loader: Loader,
    store: Arc<dyn Store>,
    is_shared: bool,
    seed: Option<Box<dyn Store>>,
    directory: StateDir,
    handle: OnceLock<Handle>,
    state: Arc<Mutex<State>>,
    /// Only a master has them. Whoever holds this may wait for the store, and for the controller.
    books: Mutex<Option<Books>>,
    is_stopping: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// Nobody waits while holding it.
struct State {
    /// The one in force.
    file: Arc<PolicyFile>,
    /// The one in which the controller leads.
    term: Option<Arc<Term>>,
    master: Option<String>,
    trouble: Option<String>,
    /// The store's policy cannot be read here, so this controller does not stand.
    is_unfit: bool,
    /// It stands all the same, to put this one in its place.
    rescue: Option<Arc<PolicyFile>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Standing {
    /// `master` or `standby`.
    pub role: String,
    /// The name of the master, if one is known.
    pub master: Option<String>,
    /// The OpenFlow generation id of this controller's term.
    pub generation: Option<u64>,
    /// `embedded` or `etcd`.
    pub store: String,
    /// Records of the fabric that the store does not have yet.
    pub unwritten: usize,
    /// This controller's file is not the policy in force.
    pub file_differs: bool,
    /// What is wrong with the store.
    pub trouble: Option<String>,
}

/// The error for what only a master can do. It has the master's name, if one is known.
#[derive(Debug)]
pub struct Standby(pub Option<String>);

impl Steward {
    /// `file` comes into force if the store is embedded, or has no policy yet.
    pub fn open(args: &StoreArgs, name: &str, loader: &Loader, file: Arc<PolicyFile>) -> Result<Arc<Self>> {
        let Opened { store, is_shared, seed, directory } = args.open(name)?;
        Ok(Arc::new(Self {
            name: name.into(),
            loader: loader.clone(),
            store: store.into(),
            is_shared,
            seed,
            directory,
            handle: OnceLock::new(),
            state: Arc::new(Mutex::new(State {
                file,
                term: None,
                master: None,
                trouble: None,
                is_unfit: false,
                rescue: None,
            })),
            books: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            thread: Mutex::default(),
        }))
    }

    /// Returns once the controller leads, stands by, or has found that etcd does not answer.
    pub fn start(self: &Arc<Self>, handle: Handle) -> Result<()> {
        self.handle.get_or_init(|| handle);
        let (steward, (settled, outcome)) = (Arc::clone(self), mpsc::channel());
        let thread = thread::Builder::new().name("weir-store".into()).spawn(move || {
            privileges::keep(privileges::FILES);
            steward.run(settled)
        });
        *lock(&self.thread) = Some(thread.context("cannot start the store's thread")?);
        outcome.recv()?
    }

    /// Writes what is left, steps down, and lets a standby take over at once.
    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        if let Some(thread) = lock(&self.thread).take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
        self.directory.unlock();
    }

    /// For the controller's own thread, before it takes input and before it sends.
    pub fn attend(&self, controller: &mut Controller, now: u64) {
        match lock(&self.state).term.as_deref().filter(|term| term.is_valid()) {
            Some(term) => term.attend(controller),
            None => {
                if controller.term().is_some() {
                    controller.step_down(now);
                }
                controller.take_writes();
            }
        }
    }

    /// The policy in force, without grants.
    pub fn file(&self) -> Arc<PolicyFile> {
        Arc::clone(&lock(&self.state).file)
    }

    pub fn state_dir(&self) -> &StateDir {
        &self.directory
    }

    pub fn status(&self) -> Standing {
        let (file_differs, state) = (self.file_differs(), lock(&self.state));
        let term = state.term.as_deref().filter(|term| term.is_valid());
        Standing {
            role: if term.is_some() { "master" } else { "standby" }.into(),
            master: term.map(|_| self.name.clone()).or_else(|| state.master.clone()),
            generation: term.map(Term::generation),
            store: if self.is_shared { "etcd" } else { "embedded" }.into(),
            unwritten: term.map_or(0, Term::unwritten),
            file_differs,
            trouble: state.trouble.clone(),
        }
    }

    fn file_differs(&self) -> bool {
        let Revision { path, checksum } = self.file().revision().clone();
        Revision::checksum_of(&path) != Some(checksum)
    }

    fn handle(&self) -> Result<&Handle> {
        self.handle.get().context("the controller has not started")
    }

    pub fn report(&self, details: &impl Details) {
        if let Some(handle) = self.handle.get() {
            handle.report(details);
        }
    }
}

impl fmt::Display for Standby {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(master) => write!(out, "this controller is a standby: ask the master, {master}"),
            None => write!(out, "this controller is a standby, and knows of no master"),
        }
    }
}

impl std::error::Error for Standby {}
