//! `weir controller` around its logic: sockets, the store, events, and what the API asks.
//!
//! One thread, the [`switchboard`], owns the [`Controller`](weir_controller::Controller) and every connection to a
//! switch. It waits for no peer and no disk. Other threads reach it through a [`Handle`].

mod args;
pub mod events;
mod handle;
mod journal;
mod line;
pub mod portal;
mod reload;
mod reports;
mod status;
pub mod steward;
pub mod store;
mod switchboard;
mod why;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use weir_controller::Controller;

pub use self::args::ListenArgs;
pub use self::handle::Handle;
pub use self::journal::Journal;
use self::reload::Reloading;
use self::steward::Steward;
use self::switchboard::Switchboard;
use crate::load::Loader;
use crate::openflow::Listener;

/// A running controller, as its API sees it.
pub struct Office {
    pub name: String,
    pub handle: Handle,
    pub steward: Arc<Steward>,
    pub journal: Arc<Journal>,
    loader: Loader,
    listeners: Vec<String>,
    started: Instant,
    /// One reload at a time.
    turn: Mutex<()>,
    reloading: Mutex<Reloading>,
}

impl Office {
    /// It takes calls from switches, and is a standby until the steward is started.
    pub fn open(
        name: String,
        loader: Loader,
        steward: Arc<Steward>,
        listeners: Vec<Listener>,
        journal: Journal,
    ) -> Result<Arc<Self>> {
        let (journal, targets) = (Arc::new(journal), listeners.iter().map(|it| it.target.to_string()).collect());
        let controller = Controller::new(&name, Arc::new(steward.file().policy.clone()));
        let handle = Switchboard::start(controller, listeners, Arc::clone(&steward), Arc::clone(&journal))
            .context("cannot take calls from switches")?;
        let (turn, reloading, started) = (Mutex::default(), Mutex::default(), Instant::now());
        Ok(Arc::new(Self { name, handle, steward, journal, loader, listeners: targets, started, turn, reloading }))
    }

    /// The switches keep what they have.
    pub fn close(&self) -> Result<()> {
        self.steward.stop();
        self.handle.close();
        self.journal.close()
    }
}
