//! Messages on their way to a syslog daemon or a collector, which may come and go.
//!
//! A link connects when it has something to send, and again after every failure, so a name is looked up anew. What it
//! could not send stays for the next try. A datagram that is refused has left already, so it is counted as lost.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use socket2::{Domain, SockAddr, Socket, Type};

use super::queue::Queue;
use crate::output::note;

/// To connect, or for a peer to take data.
const PATIENCE: Duration = Duration::from_secs(1);
/// UDP has no flow control, and a collector's socket holds about 90 full datagrams. So bursts have pauses between them.
const BURST: u64 = 8;
const PAUSE: Duration = Duration::from_millis(1);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peer {
    Unix(PathBuf),
    Udp(HostPort),
    Tcp(HostPort),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort(String, u16);

pub struct Link {
    peer: Peer,
    socket: Option<(Socket, Type)>,
    /// Each with the events that it stands for.
    pending: VecDeque<(Vec<u8>, u64)>,
    /// How much of the first has gone into a stream.
    written: usize,
    /// The events in the last datagram.
    under_way: u64,
    datagrams: u64,
    /// Whether the peer may have been restarted.
    was_interrupted: bool,
    warned: Option<Instant>,
    /// Where losses are counted.
    queue: Arc<Queue>,
}

impl HostPort {
    /// A name or an address, and perhaps a port. An IPv6 address needs brackets only before a port.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                (host, port.parse().ok().filter(|&port| port > 0).ok_or("the port must be from 1 to 65535")?)
            }
            _ => (text, default_port),
        };
        let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if is_name || host.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self(host.into(), port));
        }
        Err(format!("expected HOST:PORT, such as 10.0.0.5:{default_port} or [fd00::5]:{default_port}"))
    }

    pub fn host(&self) -> &str {
        &self.0
    }

    pub fn connect(&self, kind: Type) -> io::Result<(Socket, Type)> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in (self.0.as_str(), self.1).to_socket_addrs()? {
            outcome = outcome.or_else(|_| connect(&SockAddr::from(address), kind));
        }
        outcome
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(host, port) = self;
        match host.parse() {
            Ok(address) => SocketAddr::new(address, *port).fmt(out),
            Err(_) => write!(out, "{host}:{port}"),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(out, "{path:?}"),
            Self::Udp(address) | Self::Tcp(address) => address.fmt(out),
        }
    }
}

impl Peer {
    fn connect(&self) -> io::Result<(Socket, Type)> {
        match self {
            Self::Udp(address) => address.connect(Type::DGRAM),
            Self::Tcp(address) => address.connect(Type::STREAM),
            Self::Unix(path) => match connect(&SockAddr::unix(path)?, Type::DGRAM) {
                Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
                    connect(&SockAddr::unix(path)?, Type::STREAM)
                }
                outcome => outcome,
            },
        }
    }
}

pub fn connect(address: &SockAddr, kind: Type) -> io::Result<(Socket, Type)> {
    let socket = Socket::new(if address.is_unix() { Domain::UNIX } else { address.domain() }, kind, None)?;
    socket.set_write_timeout(Some(PATIENCE))?;
    if address.is_unix() { socket.connect(address) } else { socket.connect_timeout(address, PATIENCE) }?;
    Ok((socket, kind))
}

impl Link {
    pub fn new(peer: Peer, queue: Arc<Queue>) -> Self {
        let (socket, pending, written, under_way, datagrams, was_interrupted, warned) = Default::default();
        Self { peer, socket, pending, written, under_way, datagrams, was_interrupted, warned, queue }
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// In a stream, a line end follows the message.
    pub fn push(&mut self, message: Vec<u8>, events: u64) {
        self.pending.push_back((message, events));
    }

    /// Whether anything has failed since the last call.
    pub fn take_interruption(&mut self) -> bool {
        std::mem::take(&mut self.was_interrupted)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let was_connected = self.socket.is_some();
        // A daemon that was restarted is there for the second try.
        self.try_flush()
            .or_else(|error| if was_connected && self.socket.is_none() { self.try_flush() } else { Err(error) })
    }

    fn try_flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let (socket, kind) = self.socket.take().map_or_else(|| self.peer.connect(), Ok)?;
        let outcome = if kind == Type::STREAM { self.write(&socket) } else { self.post(&socket) };
        let is_stalled = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if outcome.is_ok() || is_stalled {
            self.socket = Some((socket, kind));
        } else {
            (self.written, self.was_interrupted) = (0, true);
        }
        if is_stalled { Err(io::Error::other("it takes no data")) } else { outcome }
    }

    fn write(&mut self, socket: &Socket) -> io::Result<()> {
        // The first write to a peer that has hung up would succeed, and be lost.
        if matches!(socket.recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_DONTWAIT), Ok(0)) {
            return Err(ErrorKind::ConnectionReset.into());
        }
        while let Some((message, _)) = self.pending.front() {
            let line = [message, &b"\n"[..]].concat();
            while self.written < line.len() {
                self.written += send(socket, &line[self.written..])?;
            }
            self.written = 0;
            self.pending.pop_front();
        }
        Ok(())
    }

    fn post(&mut self, socket: &Socket) -> io::Result<()> {
        let is_udp = matches!(self.peer, Peer::Udp(_));
        while let Some(&(ref message, events)) = self.pending.front() {
            match send(socket, message) {
                Ok(_) => self.under_way = events,
                Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => self.queue.count_lost(events),
                Err(error) if is_udp && error.kind() == ErrorKind::ConnectionRefused => {
                    self.count_refusal(&error);
                    continue;
                }
                Err(error) => return Err(error),
            }
            self.pending.pop_front();
            self.datagrams += 1;
            if is_udp && self.datagrams.is_multiple_of(BURST) {
                thread::sleep(PAUSE);
            }
        }
        socket.take_error()?.inspect(|error| self.count_refusal(error));
        Ok(())
    }

    /// The error is the answer to an earlier datagram.
    fn count_refusal(&mut self, error: &io::Error) {
        self.was_interrupted = true;
        if self.warned.is_none_or(|warned| warned.elapsed() >= BETWEEN_WARNINGS) {
            self.warned = Some(Instant::now());
            note(format_args!("what is sent to {} is lost: {error}", self.peer));
        }
        self.queue.count_lost(std::mem::take(&mut self.under_way));
    }
}

fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    loop {
        match socket.send_with_flags(bytes, libc::MSG_NOSIGNAL) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_ports_are_read_in_every_usual_form() {
        let read = |text| HostPort::parse(text, 514).map(|address| Peer::Udp(address).to_string());
        for (text, meant) in [
            ("logs.example", "logs.example:514"),
            ("10.0.0.5:1514", "10.0.0.5:1514"),
            ("fd00::5", "[fd00::5]:514"),
            ("[fd00::5]", "[fd00::5]:514"),
            ("[fd00::5]:9", "[fd00::5]:9"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meant));
        }
        for text in ["", ":514", "host:", "host:0", "host:65536", "udp:host:514", "//host:514", "a b"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
