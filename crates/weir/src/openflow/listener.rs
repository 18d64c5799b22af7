//! A socket at which controllers and tools call.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use socket2::Socket;
use tokio_rustls::rustls::ServerConfig;
use weir_datapath::privileges::{LOW_PORTS, needing};
use weir_engine::SECOND;

use super::endpoint::Passive;
use crate::control::SocketFile;
use crate::output::note;

const BETWEEN_COMPLAINTS: u64 = SECOND;

pub struct Listener {
    pub target: Passive,
    pub socket: Socket,
    pub tls: Option<Arc<ServerConfig>>,
    /// Callers may be waiting.
    pub is_ringing: bool,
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
            anyhow::Ok(Self { target, socket, tls, is_ringing: false, quiet_until: 0, _file: file })
        };
        bind().with_context(|| format!("cannot listen on {target}"))
    }

    /// The next caller and its address, if one is waiting.
    pub fn answer(&mut self) -> Option<(Socket, String)> {
        let accepted = self.is_ringing.then(|| self.socket.accept())?;
        let is_passing = |kind| matches!(kind, ErrorKind::Interrupted | ErrorKind::ConnectionAborted);
        let (socket, caller) = accepted.inspect_err(|error| self.is_ringing = is_passing(error.kind())).ok()?;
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
