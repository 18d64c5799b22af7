//! The machine's own next hops.

use std::io;
use std::net::IpAddr;

use super::netlink::{self, Request, octets};

/// The length of both `struct rtmsg` and `struct ndmsg`.
const FIXED: usize = 12;
const STATE: usize = 8;

/// Forgets the next hop of this way if the machine is waiting for its address, so that the next packet asks again at once.
pub fn ask_again(interface: u32, from: IpAddr, to: IpAddr) -> io::Result<()> {
    let (family, bits) = if to.is_ipv4() { (libc::AF_INET as u8, 32) } else { (libc::AF_INET6 as u8, 128) };
    let routes = Request::new(libc::RTM_GETROUTE, 0, &[&[family, bits, bits][..], &[0; FIXED - 3]].concat())
        .with(libc::RTA_DST, &octets(to))
        .with(libc::RTA_SRC, &octets(from))
        .with(libc::RTA_OIF, &interface.to_ne_bytes())
        .send()?;
    let gateway = routes.first().and_then(|route| netlink::find(route.get(FIXED..)?, libc::RTA_GATEWAY));
    let next_hop = gateway.map_or_else(|| octets(to), Vec::from);
    let fixed = [[family, 0, 0, 0], interface.to_ne_bytes(), [0; 4]].concat();
    let request = |kind| Request::new(kind, 0, &fixed).with(libc::NDA_DST, &next_hop).send();
    let is_awaited = |entry: &Vec<u8>| entry.get(STATE..STATE + 2) == Some(&libc::NUD_INCOMPLETE.to_ne_bytes());
    if request(libc::RTM_GETNEIGH)?.iter().any(is_awaited) {
        request(libc::RTM_DELNEIGH)?;
    }
    Ok(())
}
