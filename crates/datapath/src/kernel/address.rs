//! The IP addresses of this network namespace.

use std::io;
use std::net::IpAddr;

use super::netlink::{self, Request};

/// The size of `struct ifaddrmsg`.
const FIXED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Of its interface.
    pub index: u32,
    pub ip: IpAddr,
    pub prefix: u8,
}

impl Address {
    /// An interface gives itself such an address, whether or not anything uses it.
    pub fn is_link_local(&self) -> bool {
        match self.ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }
}

pub fn addresses() -> io::Result<Vec<Address>> {
    let replies = Request::new(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[0; FIXED]).send()?;
    Ok(replies.iter().filter_map(|reply| parse(reply)).collect())
}

pub(super) fn parse(reply: &[u8]) -> Option<Address> {
    let (fixed, attributes) = reply.split_first_chunk::<FIXED>()?;
    // Where there are both, the second is the peer's.
    let bytes = netlink::find(attributes, libc::IFA_LOCAL).or_else(|| netlink::find(attributes, libc::IFA_ADDRESS))?;
    let ip = match i32::from(fixed[0]) {
        libc::AF_INET => IpAddr::from(<[u8; 4]>::try_from(bytes).ok()?),
        libc::AF_INET6 => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
        _ => return None,
    };
    Some(Address { index: netlink::word(fixed, 4)?, ip, prefix: fixed[1] })
}
