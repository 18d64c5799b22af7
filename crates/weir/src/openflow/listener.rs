//! A socket at which controllers and tools call.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use socket2::Socket;
use tokio_rustls::rustls::ServerConfig;
use weir_datapath::privileges::{LOW_PORTS, needing};
use weir_engine::{NEVER, SECOND};

use super::endpoint::Passive;
use crate::control::SocketFile;
use crate::output::note;

const BETWEEN_COMPLAINTS: u64 = SECOND;
/// A call that has found no descriptor or memory free does not ring again.
const RETRY: u64 = SECOND / 10;

pub struct Listener {
    pub target: Passive,
    pub socket: Socket,
    pub tls: Option<Arc<ServerConfig>>,
    /// When to look for callers.
    pub deadline: u64,
    quiet_until: u64,
    _file: Option<SocketFile>,
}

impl Listener {
    pub fn bind(target: &Passive, tls: Option<Arc<ServerConfig>>) -> Result<Self> {
        let bind = || {
            let (target, socket, file) = match *target {
                Passive::Tcp { address, is_tls } => {
                    let socket = TcpListener::bind(address).map_err(needing(LOW_PORTS))?;
                    (Passive::Tcp { address: socket.local_addr()?, is_tls }, OwnedFd::from(socket), None)
                }
                Passive::Unix(ref path) => {
                    let (socket, file) = SocketFile::bind(path)?;
                    (target.clone(), socket.into(), Some(file))
                }
            };
            let socket = Socket::from(socket);
            socket.set_nonblocking(true)?;
            anyhow::Ok(Self { target, socket, tls, deadline: NEVER, quiet_until: 0, _file: file })
        };
        bind().with_context(|| format!("cannot listen on {target}"))
    }

    /// The next caller and its address, if one is waiting.
    pub fn answer(&mut self, now: u64) -> Option<(Socket, String)> {
        let accepted = (now >= self.deadline).then(|| self.socket.accept())?;
        let next_try = |kind| match kind {
            ErrorKind::WouldBlock => NEVER,
            ErrorKind::Interrupted | ErrorKind::ConnectionAborted => now,
            _ => now + RETRY,
        };
        let (socket, caller) = accepted.inspect_err(|error| self.deadline = next_try(error.kind())).ok()?;
        Some((socket, caller.as_socket().map_or_else(|| "this machine".into(), |caller| caller.to_string())))
    }

    pub fn warn_if_open(target: &Passive) {
        if matches!(target, Passive::Tcp { address, is_tls: false } if !address.ip().to_canonical().is_loopback()) {
            note(format_args!("warning: whoever can reach {target} needs no credentials; pssl: asks for them"));
        }
    }

    /// Anybody may be able to call, so the log gets only so much of it.
    pub fn complain(&mut self, caller: &str, why: &dyn std::fmt::Display, now: u64) {
        if now >= self.quiet_until {
            self.quiet_until = now + BETWEEN_COMPLAINTS;
            note(format_args!("{}: ended the connection from {caller}: {why}", self.target));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;

    use super::*;

    #[test]
    fn it_tries_again_by_itself_after_a_failure() {
        let target = Passive::Tcp { address: ([127, 0, 0, 1], 0).into(), is_tls: false };
        let mut listener = Listener { deadline: 0, ..Listener::bind(&target, None).unwrap() };
        // This makes `accept` fail, and unlike a lack of descriptors it leaves the other tests alone.
        listener.socket.shutdown(Shutdown::Read).unwrap();
        assert!(listener.answer(1).is_none());
        listener.socket.listen(1).unwrap();
        for (now, deadline) in [(RETRY, 1 + RETRY), (1 + RETRY, NEVER)] {
            assert!(listener.answer(now).is_none());
            assert_eq!(listener.deadline, deadline);
        }
    }
}
