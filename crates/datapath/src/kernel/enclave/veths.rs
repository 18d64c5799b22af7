//! The two pairs that join an enclave to the switch.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use weir_wire::build::Mac;

use crate::kernel::link::{Link, fixed};
use crate::kernel::netlink::{self, attribute};
use crate::leftovers::name_hash;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Veth {
    /// Of the switch's end.
    pub name: String,
    /// Of the enclave's end, which takes only frames that are sent to it.
    pub mac: Mac,
}

impl Veth {
    /// A switch's *hosts* and *peers*, whether or not they exist. A later daemon looks for them, so they must not change.
    pub fn both(switch: &str) -> [Self; 2] {
        [b'h', b'p'].map(|side| Self {
            name: format!("{}{}.{:08x}", crate::tunnels::PREFIX, char::from(side), name_hash(switch)),
            mac: [0x0a, 0x70, 0, 0, side, 1],
        })
    }

    /// Of the switch's end. The enclave sends everything to it, and never asks for a neighbour.
    pub(super) fn outer_mac(&self) -> Mac {
        let mut mac = self.mac;
        mac[5] = 2;
        mac
    }

    /// Replaces one that a dead daemon has left. The outer end is up afterwards.
    pub(super) fn make(&self, inner: &str, enclave: &File, group: u32) -> io::Result<()> {
        match Link::find(&self.name)? {
            Some(old) if old.group != group => return Err(io::Error::other("another interface has that name")),
            // This fails if the kernel has just done it.
            Some(old) => drop(Link::delete(old.index)),
            None => {}
        }
        let end = |name: &str, mac: Mac, more: Vec<u8>| {
            let (name, mac) = (netlink::text(libc::IFLA_IFNAME, name), attribute(libc::IFLA_ADDRESS, &mac));
            [fixed(0, libc::IFF_NOARP, true), name, mac, more].concat()
        };
        let near = end(&self.name, self.outer_mac(), attribute(libc::IFLA_GROUP, &group.to_ne_bytes()));
        let far = end(inner, self.mac, attribute(libc::IFLA_NET_NS_FD, &enclave.as_raw_fd().to_ne_bytes()));
        Link::add_veth(&near, &far)?;
        Link::set_up_silently(Link::find(&self.name)?.ok_or(io::ErrorKind::NotFound)?.index)
    }
}
