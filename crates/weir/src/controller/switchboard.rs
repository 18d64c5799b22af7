//! The thread that talks to the switches. In each turn every connection is read once, and then written to.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use tokio_rustls::rustls::ServerConnection;
use weir_controller::Controller;
use weir_datapath::privileges;
use weir_engine::SECOND;

use super::handle::Job;
use super::line::Line;
use super::steward::Steward;
use super::{Handle, Journal};
use crate::control::Rejected;
use crate::history::{self, Time};
use crate::openflow::{Ending, Listener, Stream};

const WAKER: Token = Token(usize::MAX);
const READ: usize = 64 << 10;
/// Callers that have not yet said who they are. A further one takes the place of the oldest, or waits if that is young.
const MAX_STRANGERS: usize = 256;
const YOUNG: u64 = SECOND;
/// The callers that one turn takes from a listener.
const CALLS: usize = 16;
const MAX_FAILURES: usize = 8;

pub struct Switchboard {
    pub controller: Controller,
    pub clock: Clock,
    /// The last callers that did not get as far as a datapath id, one for each host.
    pub failures: VecDeque<Rejected>,
    steward: Arc<Steward>,
    journal: Arc<Journal>,
    poll: Poll,
    /// Their tokens are their positions.
    listeners: Vec<Listener>,
    lines: BTreeMap<Token, Line>,
    next_token: usize,
    is_closed: bool,
}

/// The time of day, but it goes on evenly when that is set back.
pub struct Clock {
    set_to: u64,
    set_at: Instant,
}

impl Clock {
    pub fn now(&mut self) -> u64 {
        let (even, real) = (self.set_to + self.set_at.elapsed().as_nanos() as u64, history::now());
        if real > even + SECOND {
            (self.set_to, self.set_at) = (real, Instant::now());
            return real;
        }
        even
    }
}

impl Switchboard {
    pub fn start(
        controller: Controller,
        listeners: Vec<Listener>,
        steward: Arc<Steward>,
        journal: Arc<Journal>,
    ) -> io::Result<Handle> {
        let (poll, (jobs, inbox)) = (Poll::new()?, mpsc::channel());
        let handle = Handle { jobs, waker: Arc::new(Waker::new(poll.registry(), WAKER)?) };
        for (at, listener) in listeners.iter().enumerate() {
            poll.registry().register(&mut SourceFd(&listener.socket.as_raw_fd()), Token(at), Interest::READABLE)?;
        }
        let (clock, next_token) = (Clock { set_to: history::now(), set_at: Instant::now() }, listeners.len());
        let (failures, lines, is_closed) = Default::default();
        let board =
            Self { controller, clock, failures, steward, journal, poll, listeners, lines, next_token, is_closed };
        privileges::spawn("weir-switches", privileges::NOTHING, move || board.run(&inbox))?;
        Ok(handle)
    }

    pub fn close(&mut self) {
        self.publish();
        // That removes the sockets' files.
        privileges::entrust(|| self.listeners.clear());
        (self.lines, self.is_closed) = (BTreeMap::new(), true);
    }

    fn run(mut self, inbox: &mpsc::Receiver<Job>) {
        let (mut events, mut scratch, mut is_busy) = (Events::with_capacity(1024), vec![0; READ], false);
        while !self.is_closed {
            self.wait(&mut events, is_busy);
            self.attend();
            inbox.try_iter().for_each(|job| job(&mut self));
            let now = self.clock.now();
            is_busy = self.accept(now);
            self.lines.values_mut().for_each(|line| line.listen(&mut scratch, &mut self.controller, now));
            self.controller.advance(now);
            self.attend();
            let lines = self.lines.iter_mut();
            let ended: Vec<_> =
                lines.filter_map(|(&token, line)| Some((token, line.speak(&mut self.controller, now)?))).collect();
            is_busy |= !ended.is_empty();
            ended.into_iter().for_each(|(token, ending)| self.end(token, &ending, now));
            self.publish();
        }
    }

    fn wait(&mut self, events: &mut Events, is_busy: bool) {
        let is_busy = is_busy || self.lines.values().any(|line| line.has_work(&self.controller));
        let time = if is_busy { 0 } else { self.controller.next_deadline().saturating_sub(self.clock.now()) };
        // It fails only when a signal interrupts it.
        let _ = self.poll.poll(events, Some(Duration::from_nanos(time)));
        for event in &*events {
            if let Some(line) = self.lines.get_mut(&event.token()) {
                line.stream.notice(event);
            } else if let Some(listener) = self.listeners.get_mut(event.token().0) {
                listener.deadline = 0;
            }
        }
    }

    fn attend(&mut self) {
        self.steward.attend(&mut self.controller, self.clock.now());
    }

    fn publish(&mut self) {
        let reports = self.controller.take_reports();
        self.journal.publish(reports, &self.controller, self.clock.now());
    }

    /// True if it has taken any caller.
    fn accept(&mut self, now: u64) -> bool {
        (0..self.listeners.len()).map(|at| (0..CALLS).take_while(|_| self.answer(at, now)).count()).sum::<usize>() > 0
    }

    fn answer(&mut self, at: usize, now: u64) -> bool {
        if now < self.listeners[at].deadline {
            return false;
        }
        let mut strangers = self.lines.iter().filter(|(_, line)| line.listener == at && !self.is_introduced(line));
        let oldest = strangers.next().filter(|_| strangers.count() + 1 >= MAX_STRANGERS);
        let oldest = oldest.map(|(&token, line)| (token, line.since));
        if oldest.is_some_and(|(_, since)| now < since + YOUNG) {
            return false;
        }
        let Some((socket, address)) = self.listeners[at].answer(now) else { return false };
        if let Some((token, _)) = oldest {
            self.end(token, &Ending::Fault(format!("{MAX_STRANGERS} callers have not yet said who they are")), now);
        }
        let (token, tls) = (Token(self.next_token), self.listeners[at].tls.clone().map(ServerConnection::new));
        self.next_token += 1;
        let tls = tls.transpose().map_err(io::Error::other);
        match tls.and_then(|tls| Stream::new(socket, tls.map(Into::into), self.poll.registry(), token)) {
            Ok(stream) => drop(self.lines.insert(token, Line::new(stream, at, address, now))),
            Err(error) => self.listeners[at].complain(&address, &error, now),
        }
        true
    }

    fn is_introduced(&self, line: &Line) -> bool {
        line.session.is_some_and(|id| self.controller.is_introduced(id))
    }

    fn end(&mut self, token: Token, ending: &Ending, now: u64) {
        let Some(line) = self.lines.remove(&token) else { return };
        // The controller reports by itself on a switch that it knows.
        if !self.is_introduced(&line) && matches!(ending, Ending::Fault(_)) {
            self.listeners[line.listener].complain(&line.address, ending, now);
            let host = |address: &str| address.rsplit_once(':').map(|(host, _)| host.to_owned());
            self.failures.retain(|failure| host(&failure.address) != host(&line.address));
            self.failures.push_front(Rejected {
                dpid: None,
                address: line.address,
                cause: ending.to_string(),
                time: Time(now),
            });
            self.failures.truncate(MAX_FAILURES);
        }
        line.session.inspect(|&id| self.controller.disconnect(id, &ending.to_string(), now));
    }
}
