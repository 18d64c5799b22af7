//! Just enough of netlink: one request, and its replies.

use std::io;
use std::net::IpAddr;

use super::socket::Socket;

const HEADER: usize = 16;
const ALIGNMENT: usize = 4;
/// The bits of an attribute's type that are not flags.
const TYPE_MASK: u16 = 0x3fff;

/// How often a listing is begun again because things changed meanwhile.
const TRIES: usize = 100;

/// A request under construction.
#[derive(Clone)]
pub struct Request(Vec<u8>);

impl Request {
    /// `fixed` is the structure that messages of this kind begin with.
    pub fn new(kind: u16, flags: i32, fixed: &[u8]) -> Self {
        let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        Self([&[0; 4][..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], fixed].concat())
    }

    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend(attribute(kind, value));
        self
    }

    pub fn with_text(mut self, kind: u16, value: &str) -> Self {
        self.0.extend(text(kind, value));
        self
    }

    /// Returns the body of each reply. The kernel answers within the call, so nothing here waits.
    pub fn send(self) -> io::Result<Vec<Vec<u8>>> {
        self.send_to(libc::NETLINK_ROUTE)
    }

    pub fn send_to(self, protocol: i32) -> io::Result<Vec<Vec<u8>>> {
        let bytes = self.finish();
        let is_torn =
            |outcome: &io::Result<_>| matches!(outcome, Err(error) if error.kind() == io::ErrorKind::Interrupted);
        let mut tries = (0..TRIES).map(|_| exchange(protocol, &bytes));
        tries.find(|outcome| !is_torn(outcome)).unwrap_or_else(|| Err(io::ErrorKind::Interrupted.into()))
    }

    fn finish(mut self) -> Vec<u8> {
        let length = self.0.len() as u32;
        self.0[..4].copy_from_slice(&length.to_ne_bytes());
        self.0
    }
}

/// Sends the requests as one message, and fails if any of them does.
pub fn send_together(protocol: i32, requests: impl Iterator<Item = Request>) -> io::Result<()> {
    let unacknowledged = |request: Request| {
        let mut bytes = request.finish();
        let flags = flags_of(&bytes) & !libc::NLM_F_ACK;
        bytes[6..8].copy_from_slice(&(flags as u16).to_ne_bytes());
        bytes
    };
    match exchange(protocol, &requests.flat_map(unacknowledged).collect::<Vec<_>>()) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn exchange(protocol: i32, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let socket = Socket::new(libc::AF_NETLINK, protocol)?;
    socket.send(request)?;
    let (mut replies, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let received = socket.receive(&mut buffer)?;
        if take_replies(buffer.get(..received).ok_or_else(malformed)?, &mut replies)? {
            return Ok(replies);
        }
    }
}

/// Adds the bodies in one datagram. True if it ends the answer.
pub(super) fn take_replies(mut rest: &[u8], replies: &mut Vec<Vec<u8>>) -> io::Result<bool> {
    while let Some(length) = word(rest, 0) {
        let body = rest.get(HEADER..length as usize).ok_or_else(malformed)?;
        if flags_of(rest) & libc::NLM_F_DUMP_INTR != 0 {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if let libc::NLMSG_ERROR | libc::NLMSG_DONE = i32::from(u16::from_ne_bytes([rest[4], rest[5]])) {
            return match word(body, 0).ok_or_else(malformed)? as i32 {
                0 => Ok(true),
                error => Err(io::Error::from_raw_os_error(error.wrapping_neg())),
            };
        }
        replies.push(body.to_vec());
        rest = rest.get((length as usize).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    }
    Ok(false)
}

fn flags_of(header: &[u8]) -> i32 {
    u16::from_ne_bytes([header[6], header[7]]).into()
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a malformed netlink reply")
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes
}

pub fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// The value of the first attribute of this kind.
pub fn find(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    each(attributes, kind).next()
}

pub fn each(mut attributes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let &[length_0, length_1, kind_0, kind_1] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([length_0, length_1]));
        let value = attributes.get(4..length)?;
        attributes = attributes.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        Some((u16::from_ne_bytes([kind_0, kind_1]) & TYPE_MASK, value))
    });
    all.filter(move |&(found, _)| found == kind).map(|(_, value)| value)
}

pub fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
