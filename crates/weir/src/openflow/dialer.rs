//! Calls a controller, and calls again whenever that fails or the connection ends.

use std::io;
use std::sync::Arc;

use socket2::{SockAddr, Socket, Type};
use weir_datapath::privileges::entrust;
use weir_engine::{NEVER, SECOND};

use super::endpoint::Active;
use super::{Mailbox, tls};
use crate::events::connect;
use crate::output::note;

/// The pause doubles with each failure.
const FIRST_PAUSE: u64 = SECOND / 10;
const LONGEST_PAUSE: u64 = 4 * SECOND;

pub struct Dialer {
    pub target: Active,
    pub tls: Option<tls::Client>,
    /// When to call, or [`NEVER`] while a call or a connection lasts.
    pub deadline: u64,
    /// Why it is not connected.
    pub error: Option<String>,
    pause: u64,
    connected_at: Option<u64>,
}

impl Dialer {
    pub fn new(target: Active, tls: Option<tls::Client>) -> Self {
        Self { target, tls, deadline: NEVER, error: None, pause: FIRST_PAUSE, connected_at: None }
    }

    /// On a thread of its own, since looking up a name can take long. `index` is this dialer's.
    pub fn call(&mut self, index: usize, mailbox: &Arc<Mailbox>, now: u64) {
        self.deadline = NEVER;
        let (target, mailbox) = (self.target.clone(), Arc::clone(mailbox));
        let calling = weir_datapath::spawn("weir-dialer".into(), move || {
            let outcome = open(&target);
            mailbox.post(move |keeper| keeper.answered(index, outcome));
        });
        calling.unwrap_or_else(|error| self.failed(&error, now));
    }

    pub fn connected(&mut self, now: u64) {
        note(format_args!("controller {}: connected", self.target));
        (self.error, self.connected_at) = (None, Some(now));
    }

    /// The same failure is reported only once in a row.
    pub fn failed(&mut self, why: &dyn std::fmt::Display, now: u64) {
        let why = why.to_string();
        if self.error.as_ref() != Some(&why) {
            note(format_args!("controller {}: {why}; trying again", self.target));
        }
        if self.connected_at.take().is_some_and(|since| now - since > LONGEST_PAUSE) {
            self.pause = FIRST_PAUSE;
        }
        (self.error, self.deadline, self.pause) = (Some(why), now + self.pause, LONGEST_PAUSE.min(2 * self.pause));
    }
}

fn open(target: &Active) -> io::Result<Socket> {
    let (socket, _) = match target {
        Active::Tcp { address, .. } => address.connect(Type::STREAM)?,
        Active::Unix(path) => entrust(|| connect(&SockAddr::unix(path)?, Type::STREAM))?,
    };
    Ok(socket)
}
