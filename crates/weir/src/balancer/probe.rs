//! One health check of one backend, on a socket that never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Instant;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use weir_engine::balance::Check;

/// Passed, or why not. The text holds nothing that a backend wrote.
pub type Outcome = Result<(), String>;

/// `HTTP/1.1 200`, and the byte that shows the number to have ended.
const STATUS_LENGTH: usize = 13;

pub struct Probe {
    pub deadline: Instant,
    stream: TcpStream,
    is_connected: bool,
    /// What is left to send of an HTTP request.
    request: Option<Vec<u8>>,
    answer: Vec<u8>,
}

impl Probe {
    pub fn start(backend: SocketAddr, check: &Check, registry: &Registry, token: Token) -> io::Result<Self> {
        let address = SocketAddr::new(backend.ip(), check.port.unwrap_or(backend.port()));
        let mut stream = TcpStream::connect(address)?;
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let request = check.path.as_ref().map(|path| {
            format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nUser-Agent: weir\r\nConnection: close\r\n\r\n").into()
        });
        Ok(Self { deadline: Instant::now() + check.timeout, stream, is_connected: false, request, answer: Vec::new() })
    }

    /// Goes as far as it can without waiting. None if there is more to come.
    pub fn advance(&mut self) -> Option<Outcome> {
        match self.converse() {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected) => None,
            outcome => Some(outcome.unwrap_or_else(|error| Err(describe(&error)))),
        }
    }

    fn converse(&mut self) -> io::Result<Outcome> {
        if !self.is_connected {
            self.stream.take_error()?.map_or(Ok(()), Err)?;
            self.stream.peer_addr()?;
            self.is_connected = true;
        }
        let Some(request) = &mut self.request else { return Ok(Ok(())) };
        while !request.is_empty() {
            let sent = self.stream.write(request)?;
            request.drain(..sent);
        }
        // A short answer is taken whole, because closing a socket with unread data resets the connection.
        let mut buffer = [0; 4096];
        while self.answer.len() < STATUS_LENGTH {
            match self.stream.read(&mut buffer)? {
                0 => break,
                length => self.answer.extend(&buffer[..length]),
            }
        }
        Ok(judge(&self.answer))
    }
}

pub fn describe(error: &io::Error) -> String {
    let text = error.to_string().to_lowercase();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}

/// Whether an error says that this host is short of something, and nothing of the backend.
pub fn is_our_fault(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}

fn judge(answer: &[u8]) -> Outcome {
    let status = match answer.strip_prefix(b"HTTP/1.") {
        Some(&[b'0' | b'1', b' ', a, b, c, b' ' | b'\r' | b'\n', ..]) => {
            str::from_utf8(&[a, b, c]).ok().and_then(|digits| digits.parse::<u16>().ok())
        }
        _ => None,
    };
    match status {
        Some(200..400) => Ok(()),
        Some(status) => Err(format!("HTTP status {status}")),
        None if answer.is_empty() => Err("closed without an answer".into()),
        None => Err("the answer is not HTTP".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_success_and_redirection_pass() {
        for answer in ["HTTP/1.1 200 OK\r\n", "HTTP/1.0 204\r\n", "HTTP/1.1 399 x"] {
            assert_eq!(judge(answer.as_bytes()), Ok(()));
        }
        assert_eq!(judge(b"HTTP/1.1 400 Bad\r\n"), Err("HTTP status 400".into()));
        assert_eq!(judge(b""), Err("closed without an answer".into()));
        for answer in ["HTTP/1.1 2000 OK", "HTTP/1.1 20", "SSH-2.0-\u{1b}[2J 200 ", "HTTP/1.1 2é OK"] {
            assert_eq!(judge(answer.as_bytes()), Err("the answer is not HTTP".into()));
        }
    }
}
