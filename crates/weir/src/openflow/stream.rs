//! A socket that never waits, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use socket2::{Socket, TcpKeepalive};
use tokio_rustls::rustls;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::tls::explain;

/// The kernel's own probe, beside the echo requests of the agent.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub struct Stream {
    socket: Socket,
    tls: Option<Box<rustls::Connection>>,
    /// There may be something to read. The poller says so only when that begins.
    pub is_readable: bool,
    /// The peer has closed its side, of which the poller will not speak again.
    pub has_hung_up: bool,
    /// A write may go through.
    pub is_writable: bool,
}

impl Stream {
    pub fn new(socket: Socket, tls: Option<rustls::Connection>, registry: &Registry, token: Token) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        if !socket.local_addr()?.is_unix() {
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_keepalive(&KEEPALIVE)?;
        }
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { socket, tls: tls.map(Box::new), is_readable: true, has_hung_up: false, is_writable: true })
    }

    /// Takes in what the poller says of it.
    pub fn notice(&mut self, event: &Event) {
        self.has_hung_up |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.has_hung_up;
        self.is_writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    /// The peer's own, once the handshake is over.
    pub fn certificate(&self) -> Option<CertificateDer<'static>> {
        self.tls.as_ref()?.peer_certificates()?.first().cloned()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Adds what has come to `input`. False at the end of the stream.
    pub fn read(&mut self, scratch: &mut [u8], input: &mut Vec<u8>) -> io::Result<bool> {
        let length = match self.socket.read(scratch) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.is_readable = false;
                return Ok(true);
            }
            outcome => outcome?,
        };
        // A short read has emptied the socket, which saves a system call for each message.
        self.is_readable = length == scratch.len() || self.has_hung_up;
        let Some(tls) = &mut self.tls else {
            input.extend_from_slice(&scratch[..length]);
            return Ok(length > 0);
        };
        let mut records = &scratch[..length];
        while !records.is_empty() {
            tls.read_tls(&mut records)?;
            let state = tls.process_new_packets().map_err(|error| io::Error::other(explain(&error)))?;
            let start = input.len();
            input.resize(start + state.plaintext_bytes_to_read(), 0);
            tls.reader().read_exact(&mut input[start..])?;
            if state.peer_has_closed() {
                return Ok(false);
            }
        }
        Ok(length > 0)
    }

    /// Gives how much of `bytes` it has taken.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut taken = 0;
        while self.is_writable && (taken < bytes.len() || self.has_backlog()) {
            let written = match &mut self.tls {
                None => self.socket.write(&bytes[taken..]).map(|length| taken += length),
                Some(tls) => {
                    taken += tls.writer().write(&bytes[taken..])?;
                    tls.write_tls(&mut self.socket).map(drop)
                }
            };
            match written {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(taken)
    }

    pub fn has_backlog(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }
}

impl Drop for Stream {
    /// This also sends the alert that tells a peer why it was refused.
    fn drop(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        let _ = self.write(&[]);
    }
}
