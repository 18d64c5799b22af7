//! One connection: moves bytes between its socket and the agent.

use std::io;

use weir_engine::{NEVER, SECOND};
use weir_openflow::agent::{Agent, Device, PeerId, PeerKind};

use super::stream::Stream;

/// For the TLS handshake and the hellos, and again for the last words.
const PATIENCE: u64 = 10 * SECOND;

/// Which dialer or listener it is from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Dialer(usize),
    Listener(usize),
}

pub struct Connection {
    pub stream: Stream,
    pub source: Source,
    /// The other end, for people.
    pub address: String,
    /// None until TLS has shown who it is.
    pub peer: Option<PeerId>,
    /// Hellos have been exchanged.
    pub is_open: bool,
    pub deadline: u64,
    input: Vec<u8>,
    /// The agent has left whole messages in the input, since the peer was behind.
    is_held_up: bool,
    has_ended: bool,
    ending: Option<Ending>,
}

#[derive(Clone)]
pub enum Ending {
    HungUp,
    Fault(String),
}

impl Connection {
    pub fn new(stream: Stream, source: Source, address: String, now: u64) -> Self {
        let (peer, is_open, input, is_held_up, has_ended, ending) = Default::default();
        Self { stream, source, address, peer, is_open, deadline: now + PATIENCE, input, is_held_up, has_ended, ending }
    }

    /// Whether [`Connection::listen`] would do something without news from the poller.
    pub fn has_work(&self, agent: &Agent) -> bool {
        let has_input = self.is_held_up || self.stream.is_readable && !self.has_ended;
        has_input && self.ending.is_none() && !self.peer.is_some_and(|peer| agent.is_behind(peer))
    }

    /// Reads once, so that no peer can keep the others waiting.
    pub fn listen(&mut self, scratch: &mut [u8], agent: &mut Agent, device: &mut dyn Device, now: u64) {
        if !self.has_work(agent) {
            return;
        }
        if !self.is_held_up {
            match self.stream.read(scratch, &mut self.input) {
                Ok(goes_on) => self.has_ended = !goes_on,
                Err(error) => return self.end(error.into(), now),
            }
        }
        if !self.stream.is_handshaking() {
            let kind = if let Source::Dialer(_) = self.source { PeerKind::Controller } else { PeerKind::Visitor };
            let peer = *self.peer.get_or_insert_with(|| agent.connect(kind, now));
            let taken = agent.receive(peer, &self.input, now, device);
            self.input.drain(..taken);
            self.is_held_up = agent.is_behind(peer) && !self.input.is_empty();
        }
        if self.has_ended && !self.is_held_up {
            self.end(Ending::HungUp, now);
        }
    }

    /// Writes what it can. Says why if the connection is over.
    pub fn speak(&mut self, agent: &mut Agent, now: u64) -> Option<Ending> {
        if let Some(status) = self.peer.map(|peer| agent.status(peer)) {
            if status.is_open && !std::mem::replace(&mut self.is_open, true) && self.ending.is_none() {
                self.deadline = NEVER;
            }
            if let Some(why) = status.ending {
                self.end(Ending::Fault(why), now);
            }
        }
        let output = self.peer.map_or(&[][..], |peer| agent.output(peer));
        let (length, taken) = match self.stream.write(output) {
            Ok(taken) => (output.len(), taken),
            Err(error) => return self.ending.clone().or(Some(error.into())),
        };
        self.peer.inspect(|&peer| agent.written(peer, taken));
        match &self.ending {
            Some(ending) if taken == length && !self.stream.has_backlog() || now >= self.deadline => {
                Some(ending.clone())
            }
            None if now >= self.deadline => Some(Ending::Fault("it has not said hello in time".into())),
            _ => None,
        }
    }

    /// A fault is the better reason.
    fn end(&mut self, ending: Ending, now: u64) {
        if !matches!(self.ending, Some(Ending::Fault(_))) {
            self.ending = Some(ending);
        }
        self.deadline = self.deadline.min(now + PATIENCE / 5);
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::HungUp,
            _ => Self::Fault(error.to_string()),
        }
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::HungUp => out.write_str("it has closed the connection"),
            Self::Fault(why) => out.write_str(&weir_openflow::printable(why)),
        }
    }
}
