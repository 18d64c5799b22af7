//! Network interfaces: what they are like now, and when that changes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::netlink::{self, Request};
use super::socket::{Plain, Socket};

/// The size of `struct ifinfomsg`.
const FIXED: usize = 16;

/// An interface as it was when it was looked up.
#[derive(Clone, Copy)]
pub struct Link {
    pub index: u32,
    pub mtu: u32,
    /// The most receive queues that it can have.
    pub queues: u32,
    pub is_ethernet: bool,
    pub is_veth: bool,
    pub is_up: bool,
    pub has_carrier: bool,
}

impl Link {
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        match Request::new(libc::RTM_GETLINK, 0, &[0; FIXED]).with_text(libc::IFLA_IFNAME, name).send() {
            Ok(replies) => {
                replies.first().and_then(|reply| Self::parse(reply)).map(Some).ok_or_else(netlink::malformed)
            }
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn parse(reply: &[u8]) -> Option<Self> {
        let (fixed, attributes) = reply.split_first_chunk::<FIXED>()?;
        let number = |kind| netlink::word(netlink::find(attributes, kind)?, 0);
        let flags = netlink::word(fixed, 8)? as i32;
        let driver =
            netlink::find(attributes, libc::IFLA_LINKINFO).and_then(|info| netlink::find(info, libc::IFLA_INFO_KIND));
        Some(Self {
            index: netlink::word(fixed, 4)?,
            mtu: number(libc::IFLA_MTU)?,
            queues: number(libc::IFLA_NUM_RX_QUEUES).unwrap_or(1),
            is_ethernet: u16::from_ne_bytes([fixed[2], fixed[3]]) == libc::ARPHRD_ETHER,
            is_veth: driver == Some(b"veth\0"),
            is_up: flags & libc::IFF_UP != 0,
            has_carrier: flags & libc::IFF_LOWER_UP != 0,
        })
    }

    pub fn set_up(&self) -> io::Result<()> {
        let up = libc::IFF_UP as u32;
        let fixed = [0, self.index, up, up].map(u32::to_ne_bytes);
        Request::new(libc::RTM_NEWLINK, 0, fixed.as_flattened()).send().map(drop)
    }
}

/// Readable whenever any interface has changed.
///
/// The notices are thrown away unread and each port looks its interface up again, so a lost notice does no harm.
pub struct LinkMonitor(Socket);

impl LinkMonitor {
    pub fn new() -> io::Result<Self> {
        let socket = Socket::new(libc::AF_NETLINK, libc::NETLINK_ROUTE)?;
        let mut address = libc::sockaddr_nl::zeroed();
        address.nl_family = libc::AF_NETLINK as u16;
        address.nl_groups = libc::RTMGRP_LINK as u32;
        socket.bind(&address)?;
        Ok(Self(socket))
    }

    pub fn drain(&self) {
        while self.0.receive(&mut []).is_ok() {}
    }
}

impl AsFd for LinkMonitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
