//! DHCP for both versions of IP, read for what says who has which address and name.

mod v4;
mod v6;

use std::net::IpAddr;

pub use v4::{Answer, Verdict};

/// The most addresses that are read from one message.
pub const MAX_LEASES: usize = 16;

/// What a message does, in terms that both versions share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A client looks for a server, or asks for addresses or for more time.
    Request,
    /// A client gives addresses up, or declines them.
    Release,
    Offer,
    /// A server's binding answer. It has no leases if the server refuses, or only gives settings.
    Reply,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub kind: Kind,
    pub transaction: u32,
    /// The same in a request and its reply: the hardware address in version 4, and the DUID in version 6.
    pub client: Vec<u8>,
    /// The client's Ethernet address, if the message tells it.
    pub mac: Option<[u8; 6]>,
    pub is_relayed: bool,
    /// The first label of the client's host name or domain name, as it was sent.
    pub host_name: Option<Vec<u8>>,
    /// What a server offers or grants, or a client releases.
    pub leases: Vec<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub address: IpAddr,
    /// `u32::MAX` is for ever.
    pub seconds: u32,
}

impl Message {
    /// Reads a UDP payload. `None` if any part that is read is malformed, and for BOOTP.
    pub fn parse(payload: &[u8], v6: bool) -> Option<Self> {
        if v6 { v6::parse(payload) } else { v4::parse(payload) }
    }
}

/// Of a name in the encoding of DNS.
fn first_label(name: &[u8]) -> Option<Vec<u8>> {
    let (&length, rest) = name.split_first()?;
    rest.get(..length.into()).and_then(before_dot)
}

fn before_dot(name: &[u8]) -> Option<Vec<u8>> {
    // Some clients count the zero that ends a string in C.
    let end = name.iter().rposition(|&byte| byte != 0)?;
    name.get(..=end)?.split(|&byte| byte == b'.').next().filter(|label| !label.is_empty()).map(<[u8]>::to_vec)
}

pub(crate) fn fuzz(bytes: &[u8]) {
    Answer::parse(bytes);
    for (v6, message) in [false, true].into_iter().filter_map(|v6| Some((v6, Message::parse(bytes, v6)?))) {
        assert!(message.leases.len() <= MAX_LEASES);
        assert!(message.leases.iter().all(|lease| lease.address.is_ipv6() == v6));
        assert!(message.host_name.is_none_or(|name| !name.is_empty() && !name.contains(&b'.')));
    }
}

#[cfg(test)]
mod tests;
