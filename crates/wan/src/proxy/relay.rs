//! One connection: a host's socket, the socket to the other gateway, and how each may end.
//!
//! | What happens | Then |
//! |---|---|
//! | The host closes its half | `End` is sent, and the other gateway closes the same half towards its host |
//! | `End` has been both sent and heard | The gateways close their halves. A host's socket stays until it has had everything |
//! | The host's socket fails | What it had received is passed on, and then `Reset` |
//! | `Reset` is heard, or anything goes wrong between the gateways | The host is sent what is queued for it, and then a reset |
//!
//! The last two get a short time each, after which both sockets are reset whatever is left.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Shutdown};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::load::Pipes;
use super::message::Message;
use super::sockets::{self, Queue};
use super::stream::{Depth, Halt, Inbound, Outbound, Step};
use crate::ProxyReport;

/// For the socket that this gateway opens.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For what was sent before a reset.
const GRACE: Duration = Duration::from_secs(1);
/// The steps that each direction takes before other connections have their turn.
const TURN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Peer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has nothing to do until a socket has news.
    Waiting,
    /// It wants another turn.
    Busy,
    /// It is being reset, and must be looked at often.
    Ending,
    Over,
}

/// How far a direction is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The callee's answer is yet to come.
    Unanswered,
    Open,
    Ended,
    /// Nothing more is said.
    Closed,
}

/// What all relays share.
#[derive(Default)]
pub struct Commons {
    pub pipes: Pipes,
    pub report: ProxyReport,
}

pub struct Relay {
    host: Socket,
    /// None once it has closed, well or badly.
    peer: Option<Socket>,
    /// The one that is not connected yet.
    calling: Option<Side>,
    deadline: Option<Instant>,
    outbound: Outbound,
    inbound: Inbound,
    sending: Stage,
    hearing: Stage,
    depth: Depth,
    /// Once the host's socket has failed: whether it had closed its half before.
    host_failure: Option<bool>,
    has_peer_failed: bool,
    /// For the server to take.
    pub answer: Option<Vec<IpAddr>>,
    /// It has moved data since the server last cleared this.
    pub is_active: bool,
}

impl Relay {
    /// `greeting` is the request or the answer, and `calling` the socket that is being connected.
    pub fn new(host: Socket, peer: Socket, calling: Side, greeting: &Message, now: Instant) -> Self {
        let mut outbound = Outbound::default();
        outbound.load.put(greeting.encode());
        Self {
            host,
            peer: Some(peer),
            calling: Some(calling),
            deadline: Some(now + CONNECT_TIMEOUT),
            outbound,
            inbound: Inbound::default(),
            sending: Stage::Open,
            hearing: if calling == Side::Peer { Stage::Unanswered } else { Stage::Open },
            depth: Depth::new(now),
            host_failure: None,
            has_peer_failed: false,
            answer: None,
            is_active: false,
        }
    }

    /// The socket to the other gateway, while it is connected.
    pub fn peer(&self) -> Option<&Socket> {
        self.peer.as_ref().filter(|_| self.calling != Some(Side::Peer))
    }

    /// A socket's error must be taken as soon as it has one, since no direction may be using it.
    pub fn take_error(&mut self, side: Side, commons: &mut Commons, now: Instant) {
        let socket = if side == Side::Host { Some(&self.host) } else { self.peer.as_ref() };
        let Some(error) = socket.and_then(|socket| socket.take_error().unwrap_or_else(Some)) else { return };
        if self.calling == Some(side) {
            let was_connected = matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe);
            commons.report.failed += u64::from(!was_connected);
            self.calling = None;
        }
        match side {
            Side::Host => self.fail_host(&error, commons, now),
            Side::Peer => self.fail_peer(commons, now),
        }
    }

    pub fn advance(&mut self, commons: &mut Commons, now: Instant) -> Progress {
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            commons.report.failed += u64::from(self.calling.is_some() && !self.has_failed());
            return Progress::Over;
        }
        let called =
            self.calling.and_then(|side| if side == Side::Host { Some(&self.host) } else { self.peer.as_ref() });
        if called.is_some_and(|socket| socket.peer_addr().is_ok()) {
            (self.calling, self.deadline) = (None, self.deadline.filter(|_| self.has_failed()));
        }
        let mut is_busy = false;
        if self.calling.is_none() {
            is_busy |= self.take_turn(|relay, commons| relay.hear(commons, now), commons, now);
            is_busy |= self.take_turn(Self::send, commons, now);
        }
        match &self.peer {
            None if self.host_failure.is_some() || self.calling.is_some() => Progress::Over,
            None if self.has_peer_failed && sockets::queued(&self.host, Queue::Unsent) == 0 => Progress::Over,
            None if !self.has_peer_failed && sockets::queued(&self.host, Queue::Unacknowledged) == 0 => Progress::Over,
            _ if is_busy => Progress::Busy,
            _ if self.has_failed() => Progress::Ending,
            _ => Progress::Waiting,
        }
    }

    /// Resets whatever has not ended well.
    pub fn close(mut self, commons: &mut Commons) {
        self.outbound.load.clear(&mut commons.pipes);
        self.inbound.load.clear(&mut commons.pipes);
        if self.peer.is_none() && !self.has_failed() && sockets::queued(&self.host, Queue::Unacknowledged) == 0 {
            sockets::close_gently(self.host);
        }
    }

    /// Gives whether there is more to do.
    fn take_turn(
        &mut self,
        step: impl Fn(&mut Self, &mut Commons) -> Result<(), Halt>,
        commons: &mut Commons,
        now: Instant,
    ) -> bool {
        match (0..TURN).try_for_each(|_| step(self, commons)) {
            Ok(()) => {}
            Err(Halt::Waiting) => return false,
            Err(Halt::Host(error)) => self.fail_host(&error, commons, now),
            Err(Halt::Peer) => self.fail_peer(commons, now),
        }
        true
    }

    fn send(&mut self, commons: &mut Commons) -> Result<(), Halt> {
        let peer = self.peer.as_ref().ok_or(Halt::Waiting)?;
        self.outbound.flush(peer, &mut commons.pipes)?;
        let (last_word, stage) = match (self.sending, self.host_failure) {
            (Stage::Open, failure) => match (self.outbound.step(&self.host, &mut commons.pipes), failure) {
                (Ok(Step::Moved(count)), _) => {
                    commons.report.bytes_sent += count as u64;
                    self.is_active = true;
                    return Ok(());
                }
                // A socket whose error has been taken looks as if it had ended well.
                (Ok(_), None | Some(true)) => (Message::End, Stage::Ended),
                (Ok(_) | Err(Halt::Waiting | Halt::Host(_)), Some(_)) => (Message::Reset, Stage::Closed),
                (Err(halt), _) => return Err(halt),
            },
            (Stage::Ended, Some(_)) => (Message::Reset, Stage::Closed),
            (Stage::Ended, None) if matches!(self.hearing, Stage::Ended | Stage::Closed) => {
                self.sending = Stage::Closed;
                return peer.shutdown(Shutdown::Write).map_err(|_| Halt::Peer);
            }
            (Stage::Closed, None) if self.hearing == Stage::Closed => {
                self.peer.take().into_iter().for_each(sockets::close_gently);
                return Err(Halt::Waiting);
            }
            _ => return Err(Halt::Waiting),
        };
        self.outbound.load.put(last_word.encode());
        self.sending = stage;
        Ok(())
    }

    fn hear(&mut self, commons: &mut Commons, now: Instant) -> Result<(), Halt> {
        let is_wanted = self.host_failure.is_none() && self.hearing != Stage::Closed;
        let peer = self.peer.as_ref().filter(|_| is_wanted).ok_or(Halt::Waiting)?;
        self.inbound.flush(&self.host, &mut commons.pipes)?;
        match (self.inbound.step(peer, self.hearing == Stage::Open, &mut commons.pipes)?, self.hearing) {
            (Step::Moved(count), _) => {
                commons.report.bytes_received += count as u64;
                self.is_active = true;
                if let Some(depth) = self.depth.count(count, now) {
                    sockets::deepen_receiving(peer, depth);
                }
            }
            (Step::Heard(Message::Answer(addresses)), Stage::Unanswered) => {
                (self.answer, self.hearing) = (Some(addresses), Stage::Open);
            }
            (Step::Heard(Message::End), Stage::Open) => {
                self.hearing = Stage::Ended;
                let cause = |error| self.host.take_error().ok().flatten().unwrap_or(error);
                self.host.shutdown(Shutdown::Write).map_err(|error| Halt::Host(cause(error)))?;
            }
            // The other gateway closes its half only when it has heard this one's end.
            (Step::Exhausted, Stage::Ended) if self.sending != Stage::Open => self.hearing = Stage::Closed,
            _ => return Err(Halt::Peer),
        }
        Ok(())
    }

    fn fail_host(&mut self, error: &io::Error, commons: &mut Commons, now: Instant) {
        // Linux gives this error for a reset that has followed a FIN.
        self.host_failure.get_or_insert(error.kind() == ErrorKind::BrokenPipe);
        self.inbound.load.clear(&mut commons.pipes);
        self.end_soon(now);
    }

    pub fn fail_peer(&mut self, commons: &mut Commons, now: Instant) {
        (self.peer, self.has_peer_failed) = (None, true);
        self.outbound.load.clear(&mut commons.pipes);
        self.end_soon(now);
    }

    fn end_soon(&mut self, now: Instant) {
        self.deadline = self.deadline.into_iter().chain([now + GRACE]).min();
    }

    fn has_failed(&self) -> bool {
        self.host_failure.is_some() || self.has_peer_failed
    }
}
