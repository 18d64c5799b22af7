//! Linux's Multipath TCP, for a program that chooses each connection's subflows itself.
//!
//! The kernel's own path manager has one set of endpoints and limits for a whole namespace. It cannot pair addresses link by
//! link, nor treat one peer otherwise than the next. The numbers here are in `linux/mptcp.h`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};

use super::netlink::{self, Request, attribute, octets};
use super::socket::Socket;
use super::{During, check};

const SOL_MPTCP: i32 = 284;
const MPTCP_INFO: i32 = 1;
const MPTCP_SUBFLOW_ADDRS: i32 = 3;
const FLAG_FALLBACK: u32 = 1;
const SUBFLOW_CREATE: u8 = 10;
const ATTR_ADDR: u16 = 1;
const ATTR_TOKEN: u16 = 4;
const ATTR_ADDR_REMOTE: u16 = 6;
const NESTED: u16 = libc::NLA_F_NESTED as u16;

/// The sizes of `struct genlmsghdr`, `struct mptcp_subflow_data` and `struct sockaddr_storage`.
const FIXED: usize = 4;
const LIST_HEADER: usize = 16;
const STORAGE: usize = 128;
/// The most subflows that are listed.
const LISTED: usize = 48;

/// For the namespace in which it is made and used, whose path manager must be `userspace`.
pub struct PathManager {
    family: u16,
    /// The kernel lets subflows join only while something listens to its events. They are never read.
    _events: Socket,
}

impl PathManager {
    pub fn new() -> io::Result<Self> {
        let request = Request::new(libc::GENL_ID_CTRL as u16, 0, &[libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0]);
        let replies = request.with_text(libc::CTRL_ATTR_FAMILY_NAME as u16, "mptcp_pm").send_to(libc::NETLINK_GENERIC);
        let replies = replies.during("find Multipath TCP's path manager (CONFIG_MPTCP)")?;
        let (family, group) = replies.first().and_then(|reply| describe(reply)).ok_or_else(netlink::malformed)?;
        let events = Socket::for_notices(libc::NETLINK_GENERIC, 0)?;
        events.set(libc::SOL_SOCKET, libc::SO_RCVBUF, &0u32)?;
        events.set(libc::SOL_NETLINK, libc::NETLINK_ADD_MEMBERSHIP, &group).during("follow Multipath TCP's events")?;
        Ok(Self { family, _events: events })
    }

    /// Begins a subflow of the connection with this [token](token). Within it, each local address keeps one `id` above 0.
    pub fn open(&self, token: u32, id: u8, local: IpAddr, remote: SocketAddr) -> io::Result<()> {
        let request = Request::new(self.family, 0, &[SUBFLOW_CREATE, 1, 0, 0])
            .with(ATTR_TOKEN, &token.to_ne_bytes())
            .with(ATTR_ADDR | NESTED, &[endpoint(local), attribute(2, &[id])].concat())
            .with(
                ATTR_ADDR_REMOTE | NESTED,
                &[endpoint(remote.ip()), attribute(5, &remote.port().to_ne_bytes())].concat(),
            );
        request.send_to(libc::NETLINK_GENERIC).map(drop)
    }
}

/// None if the connection has fallen back to plain TCP.
pub fn token(socket: BorrowedFd) -> Option<u32> {
    let mut info = [0; 16];
    ask(socket, MPTCP_INFO, &mut info).ok()?;
    netlink::word(&info, 12).filter(|_| netlink::word(&info, 8).is_some_and(|flags| flags & FLAG_FALLBACK == 0))
}

/// The local and the remote address of each subflow that is open or opening. Fails for plain TCP.
pub fn subflows(socket: BorrowedFd) -> io::Result<Vec<(IpAddr, IpAddr)>> {
    let mut list = [0; LIST_HEADER + LISTED * 2 * STORAGE];
    let sizes = [LIST_HEADER as u32, 0, 0, 2 * STORAGE as u32];
    list[..LIST_HEADER].copy_from_slice(sizes.map(u32::to_ne_bytes).as_flattened());
    ask(socket, MPTCP_SUBFLOW_ADDRS, &mut list)?;
    let count = netlink::word(&list, 4).ok_or_else(netlink::malformed)? as usize;
    let pairs = list[LIST_HEADER..].chunks_exact(2 * STORAGE).take(count);
    // The first subflow stays in the list when it has closed, without a remote port.
    Ok(pairs.filter_map(|pair| Some((address(pair)?, address(&pair[STORAGE..])?))).collect())
}

/// The number of the generic netlink family, and of its group for events.
fn describe(reply: &[u8]) -> Option<(u16, u32)> {
    let attributes = reply.get(FIXED..)?;
    let family = netlink::find(attributes, libc::CTRL_ATTR_FAMILY_ID as u16)?;
    let groups = netlink::find(attributes, libc::CTRL_ATTR_MCAST_GROUPS as u16)?;
    let is_events =
        |group: &&[u8]| netlink::find(group, libc::CTRL_ATTR_MCAST_GRP_NAME as u16) == Some(b"mptcp_pm_events\0");
    let group = (1..).map_while(|position| netlink::find(groups, position)).find(is_events)?;
    let group = netlink::word(netlink::find(group, libc::CTRL_ATTR_MCAST_GRP_ID as u16)?, 0)?;
    Some((u16::from_ne_bytes(*family.first_chunk()?), group))
}

fn endpoint(address: IpAddr) -> Vec<u8> {
    let (family, kind) = if address.is_ipv4() { (libc::AF_INET, 3) } else { (libc::AF_INET6, 4) };
    [attribute(1, &(family as u16).to_ne_bytes()), attribute(kind, &octets(address))].concat()
}

/// Of a `struct sockaddr` that has a port.
fn address(bytes: &[u8]) -> Option<IpAddr> {
    let (&[family_0, family_1, port_0, port_1], rest) = bytes.split_first_chunk()?;
    match i32::from(u16::from_ne_bytes([family_0, family_1])) {
        _ if [port_0, port_1] == [0, 0] => None,
        libc::AF_INET => Some(IpAddr::from(*rest.first_chunk::<4>()?)),
        libc::AF_INET6 => Some(IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?)),
        _ => None,
    }
}

#[allow(unsafe_code)]
fn ask(socket: BorrowedFd, name: i32, buffer: &mut [u8]) -> io::Result<()> {
    let (value, mut size) = (buffer.as_mut_ptr().cast(), buffer.len() as libc::socklen_t);
    // SAFETY: the kernel reads and writes no more than the stated size.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), SOL_MPTCP, name, value, &raw mut size) }).map(drop)
}
