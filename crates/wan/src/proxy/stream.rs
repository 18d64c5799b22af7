//! The two directions of a connection. Each goes one step at a time, and holds no more than one [`Load`].

use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::load::{Load, Pipes};
use super::message::{Decoder, LONGEST_DATA, Message};
use super::sockets::{self, Queue};

/// The most data in one message. An end or a reset cannot be told in the middle of one.
const PORTION: usize = 256 << 10;
const _: () = assert!(PORTION <= LONGEST_DATA);

const SHALLOWEST: usize = 1 << 20;
const DEEPEST: usize = 16 << 20;
const DEPTH_PERIOD: Duration = Duration::from_secs(2);

/// Why a direction goes no further for now.
pub enum Halt {
    /// A socket has no more, or takes no more.
    Waiting,
    Host(io::Error),
    /// The other gateway's socket has failed, or what it says makes no sense.
    Peer,
}

impl Halt {
    fn of_host(error: io::Error) -> Self {
        if error.kind() == ErrorKind::WouldBlock { Self::Waiting } else { Self::Host(error) }
    }

    fn of_peer(error: io::Error) -> Self {
        if error.kind() == ErrorKind::WouldBlock { Self::Waiting } else { Self::Peer }
    }
}

/// What a step has come to.
pub enum Step {
    /// So many bytes of data, perhaps none.
    Moved(usize),
    /// From the other gateway. It is never data.
    Heard(Message),
    /// The socket that it reads has no more, and never will.
    Exhausted,
}

/// From the host to the other gateway.
#[derive(Default)]
pub struct Outbound {
    pub load: Load,
    /// The bytes that the last message has promised and are yet to be taken from the host.
    owed: usize,
}

impl Outbound {
    pub fn flush(&mut self, peer: &Socket, pipes: &mut Pipes) -> Result<(), Halt> {
        self.load.flush(peer, pipes).map_err(Halt::of_peer)
    }

    /// It must have been flushed. Only between messages does it fail because of the host, or find it exhausted.
    pub fn step(&mut self, host: &Socket, pipes: &mut Pipes) -> Result<Step, Halt> {
        let mut head = Vec::new();
        if self.owed == 0 {
            self.owed = sockets::queued(host, Queue::Unread).min(PORTION);
            if self.owed == 0 {
                let peeked = host.peek(&mut [MaybeUninit::uninit()]).map_err(Halt::of_host)?;
                return Ok(if peeked == 0 { Step::Exhausted } else { Step::Moved(0) });
            }
            head = Message::Data(self.owed).encode();
        }
        let was_copying = self.load.copies;
        match self.load.fill(&head, host, self.owed, pipes) {
            Ok(count @ 1..) => {
                self.owed -= count;
                Ok(Step::Moved(count))
            }
            // The message cannot be completed, so the other gateway is of no more use.
            _ if was_copying => Err(Halt::Peer),
            // The bytes are there, but splicing stops at urgent data.
            _ => {
                self.load.copies = true;
                Ok(Step::Moved(0))
            }
        }
    }
}

/// From the other gateway to the host.
#[derive(Default)]
pub struct Inbound {
    pub load: Load,
    decoder: Decoder,
    /// The bytes of data that are yet to come before the next message.
    due: usize,
}

impl Inbound {
    pub fn flush(&mut self, host: &Socket, pipes: &mut Pipes) -> Result<(), Halt> {
        self.load.flush(host, pipes).map_err(Halt::of_host)
    }

    /// It must have been flushed. Data is a fault unless it `is_expected`.
    pub fn step(&mut self, mut peer: &Socket, is_expected: bool, pipes: &mut Pipes) -> Result<Step, Halt> {
        if self.due > 0 {
            return match self.load.fill(&[], peer, self.due, pipes) {
                Ok(0) => Err(Halt::Peer),
                Ok(count) => {
                    self.due -= count;
                    Ok(Step::Moved(count))
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => Ok(Step::Moved(0)),
                Err(error) => Err(Halt::of_peer(error)),
            };
        }
        let count = peer.read(self.decoder.space()).map_err(Halt::of_peer)?;
        if count == 0 {
            return Ok(Step::Exhausted);
        }
        match self.decoder.advance(count).map_err(|_| Halt::Peer)? {
            Some(Message::Data(length)) if is_expected => self.due = length,
            Some(Message::Data(_)) => return Err(Halt::Peer),
            Some(message) => return Ok(Step::Heard(message)),
            None => {}
        }
        Ok(Step::Moved(0))
    }
}

/// How deep the buffer for what comes from the other gateway is to be: about a second of its own traffic.
///
/// When a link dies, nothing that comes by the others can be passed on until its packets have been sent again. They only go
/// on if the buffer holds all that. The kernel sizes it by the round trip, which is far too little. A fixed deep one would
/// fill up for every host that reads slowly.
pub struct Depth {
    bytes: usize,
    moved: usize,
    since: Instant,
}

impl Depth {
    pub fn new(now: Instant) -> Self {
        Self { bytes: SHALLOWEST / 2, moved: 0, since: now }
    }

    /// Takes in bytes that were passed on to the host, and gives the new depth when it grows.
    pub fn count(&mut self, moved: usize, now: Instant) -> Option<usize> {
        if now >= self.since + DEPTH_PERIOD {
            (self.moved, self.since) = (0, now);
        }
        self.moved = self.moved.saturating_add(moved);
        (self.bytes < DEEPEST && self.moved >= 2 * self.bytes).then(|| {
            self.bytes *= 2;
            self.bytes
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fast_traffic_gets_deep_buffers() {
        let depth_at = |bytes_per_second: usize| {
            let start = Instant::now();
            let mut depth = Depth::new(start);
            let times = (0..6000).map(|step| start + Duration::from_millis(10 * step));
            times.filter_map(|now| depth.count(bytes_per_second / 100, now)).last()
        };
        assert_eq!([100_000, 5_000_000, 1_000_000_000].map(depth_at), [None, Some(8 << 20), Some(DEEPEST)]);
    }
}
