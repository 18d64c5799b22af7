//! Hosts in namespaces. One thread plays them all, through sockets that were opened there and never block.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use socket2::{Domain, Socket, Type};
use weir_lab::RawSocket;

use super::Interrupt;
use super::network::{Call, Host, Outcome, Wait};

const TICK: Duration = Duration::from_millis(10);

pub struct Hosts {
    all: Vec<weir_lab::Host>,
    pub interrupt: Interrupt,
}

/// What one look at the sockets found.
pub enum Poll {
    Nothing,
    Progress,
    Done,
}

impl Hosts {
    /// They are in the order of their numbers, from 1.
    pub fn new(all: Vec<weir_lab::Host>, interrupt: &Interrupt) -> Self {
        Self { all, interrupt: interrupt.clone() }
    }

    pub fn inside<T: Send>(&self, host: Host, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        Ok(self.all[usize::from(host.0) - 1].enter(work)??)
    }

    /// It gets every frame that comes to the host.
    pub fn tap(&self, host: Host) -> Result<RawSocket> {
        RawSocket::open(&self.all[usize::from(host.0) - 1], "eth0")
    }

    pub fn listen(&self, host: Host, port: u16) -> Result<TcpListener> {
        let listener = self.inside(host, || TcpListener::bind(host.port(port)))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    /// Only sends the SYN.
    pub fn dial(&self, from: Host, to: Host, port: u16) -> Result<TcpStream> {
        let socket = self.inside(from, || Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None))?;
        // A reset on close leaves nothing that could be sent again during a later step.
        socket.set_linger(Some(Duration::ZERO))?;
        match socket.connect(&to.port(port).into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error.into()),
            _ => Ok(socket.into()),
        }
    }

    /// Polls until it is done, or nothing has happened for long enough. Counting ticks, and not time, gives a busy
    /// machine longer.
    pub fn watch(&self, wait: Wait, mut poll: impl FnMut() -> Result<Poll>) -> Result<()> {
        let patience = match wait {
            Wait::Briefly => 120,
            Wait::Patiently => 500,
        };
        let mut quiet = 0;
        while quiet < patience {
            self.interrupt.check()?;
            quiet = match poll()? {
                Poll::Nothing => quiet + 1,
                Poll::Progress => 0,
                Poll::Done => break,
            };
            sleep(TICK);
        }
        Ok(())
    }

    pub fn eventually<T>(&self, wait: Wait, mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let mut found = None;
        self.watch(wait, || {
            found = look()?;
            Ok(if found.is_some() { Poll::Done } else { Poll::Nothing })
        })?;
        Ok(found)
    }

    pub fn call(&self, call: &Call, wait: Wait) -> Result<Outcome> {
        let listener = self.listen(call.to, call.port)?;
        let mut client = self.dial(call.from, call.to, call.port)?;
        let (mut server, mut outcome, mut sent) = (None, Outcome::default(), 0);
        let (mut request, mut answer) = (call.request.iter(), call.answer.as_bytes());
        self.watch(wait, || {
            if let Ok((stream, peer)) = listener.accept() {
                stream.set_nonblocking(true)?;
                (server, outcome.accepted, outcome.source) = (Some(stream), true, Some(peer.ip()));
            }
            let Some(server) = &mut server else { return Ok(Poll::Nothing) };
            let had = outcome.client_read.len();
            // Each ends with an error when there is no more for now, and keeps what it has read.
            let _ = (server.read_to_end(&mut outcome.server_read), client.read_to_end(&mut outcome.client_read));
            if outcome.client_read.len() >= call.answer.len() {
                return Ok(Poll::Done);
            }
            if outcome.server_read.len() < sent {
                return Ok(Poll::Nothing);
            }
            if let Some(piece) = request.next() {
                client.write_all(piece.as_bytes())?;
                sent += piece.len();
                return Ok(Poll::Progress);
            }
            let written = server.write(answer).unwrap_or(0);
            answer = &answer[written..];
            Ok(if written > 0 || outcome.client_read.len() > had { Poll::Progress } else { Poll::Nothing })
        })?;
        Ok(outcome)
    }
}
