//! Just enough of routing netlink: one request, and its replies.

use std::io;

use super::socket::Socket;

const HEADER: usize = 16;
const ALIGNMENT: usize = 4;
/// The bits of an attribute's type that are not flags.
const TYPE_MASK: u16 = 0x3fff;

/// A request under construction.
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

    pub fn with_text(self, kind: u16, text: &str) -> Self {
        self.with(kind, &[text.as_bytes(), &[0]].concat())
    }

    /// Returns the body of each reply. The kernel answers within the call, so nothing here waits.
    pub fn send(mut self) -> io::Result<Vec<Vec<u8>>> {
        let length = self.0.len() as u32;
        self.0[..4].copy_from_slice(&length.to_ne_bytes());
        let socket = Socket::new(libc::AF_NETLINK, libc::NETLINK_ROUTE)?;
        socket.send(&self.0)?;
        let (mut replies, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
        loop {
            let received = socket.receive(&mut buffer)?;
            let mut rest = buffer.get(..received).ok_or_else(malformed)?;
            while let Some(length) = word(rest, 0) {
                let body = rest.get(HEADER..length as usize).ok_or_else(malformed)?;
                if let libc::NLMSG_ERROR | libc::NLMSG_DONE = i32::from(u16::from_ne_bytes([rest[4], rest[5]])) {
                    return match word(body, 0).ok_or_else(malformed)? as i32 {
                        0 => Ok(replies),
                        error => Err(io::Error::from_raw_os_error(-error)),
                    };
                }
                replies.push(body.to_vec());
                rest = rest.get((length as usize).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
            }
        }
    }
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a malformed netlink reply")
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes
}

/// The value of the first attribute of this kind.
pub fn find(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let &[length_0, length_1, kind_0, kind_1] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([length_0, length_1]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([kind_0, kind_1]) & TYPE_MASK == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(ALIGNMENT)..)?;
    }
}

pub fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
