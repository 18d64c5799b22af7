//! A capture of what the branch's gateway sends on each link, whether or not the link is cut.

use std::net::IpAddr;

use anyhow::Result;
use weir_lab::RawSocket;
use weir_lab::frame::{parsed, tuple_of};
use weir_lab::wan::{Kind, Side, Wan};
use weir_wire::Tuple;
use weir_wire::numbers::ip::ICMPV6;

const VXLAN_HEADER: usize = 8;

pub struct Exits(Vec<(RawSocket, Kind)>);

impl Exits {
    pub fn open(wan: &Wan) -> Result<Self> {
        let open =
            wan.links.iter().map(|link| Ok((RawSocket::open(&wan.middle, &link.port(Side::Branch))?, link.kind)));
        open.collect::<Result<_>>().map(Self)
    }

    /// The IP packets that have left by a link since the last call. On a tunnel, they are the inner ones.
    pub fn take(&self, link: u8) -> Vec<Tuple> {
        let (socket, kind) = &self.0[usize::from(link) - 1];
        socket.arrived().filter_map(|frame| read(&frame, matches!(kind, Kind::Tunnel | Kind::Ipv6Tunnel))).collect()
    }
}

/// Fails if a packet has another source, but for the link-local ones of neighbour discovery.
#[track_caller]
pub fn assert_sources(packets: &[Tuple], allowed: &[IpAddr]) {
    let is_local = |source| matches!(source, IpAddr::V6(source) if source.is_unicast_link_local());
    for tuple in packets {
        let source = tuple.src_ip();
        assert!(allowed.contains(&source) || (tuple.protocol == ICMPV6 && is_local(source)), "this left: {tuple}");
    }
}

fn read(frame: &[u8], is_outer: bool) -> Option<Tuple> {
    let tuple = tuple_of(frame)?;
    if is_outer { parsed(frame, |packet| tuple_of(packet.payload().get(VXLAN_HEADER..)?)) } else { Some(tuple) }
}
