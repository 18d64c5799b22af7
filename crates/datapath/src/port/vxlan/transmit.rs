//! Puts finished frames into VXLAN packets.

use std::hash::BuildHasher;
use std::io::IoSlice;
use std::net::Ipv4Addr;
use std::sync::Arc;

use arrayvec::ArrayVec;
use weir_wire::numbers::{ether, ip};
use weir_wire::offload::{UDP_HEADER, outer_headers};
use weir_wire::{Field, FlowKey, is_unicast};

use super::spec::MAX_KEY;
use super::{Endpoint, HEADER_LEN, PLAIN_FLAGS, Vxlan};
use crate::kernel::socket::inet_address;
use crate::port::{BURST, Outgoing, PortCounters, PortDrop, Transmitter};

/// Source ports are from here up, as RFC 7348 recommends.
const FIRST_SOURCE_PORT: u16 = 0xc000;

/// The same for all the packets of a flow, so that they take one path.
const FLOW: [Field; 9] = {
    use Field::*;
    [EthSrc, EthDst, IpProto, Ipv4Src, Ipv4Dst, Ipv6Src, Ipv6Dst, TpSrc, TpDst]
};

pub struct TunnelTransmitter {
    pub options: Vxlan,
    pub endpoint: Arc<Endpoint>,
}

struct Envelope {
    to: libc::sockaddr_in,
    headers: [u8; UDP_HEADER + HEADER_LEN],
}

impl TunnelTransmitter {
    fn envelope(&self, frame: &Outgoing) -> Result<Envelope, PortDrop> {
        let Vxlan { local, remote, key } = self.options;
        let remote = remote.unwrap_or(Ipv4Addr::from_bits(frame.meta.tunnel.dst));
        if !is_unicast(remote) {
            return Err(PortDrop::TunnelNoRemote);
        }
        let inner = outer_headers(frame.bytes).key;
        if remote == *local.ip() || self.has_sent(&inner) {
            return Err(PortDrop::TunnelLoop);
        }
        let source = FIRST_SOURCE_PORT | self.endpoint.hasher.hash_one(FLOW.map(|field| inner.get(field))) as u16;
        let mut headers = [0; UDP_HEADER + HEADER_LEN];
        let length = (headers.len() + frame.bytes.len()) as u16;
        // The checksum stays zero, which IPv4 allows.
        headers[..6].copy_from_slice([source, local.port(), length].map(u16::to_be_bytes).as_flattened());
        headers[8..12].copy_from_slice(&PLAIN_FLAGS);
        headers[12..].copy_from_slice(&((key.unwrap_or(frame.meta.tunnel.id) & MAX_KEY) << 8).to_be_bytes());
        Ok(Envelope { to: inet_address(remote), headers })
    }

    /// Whether a frame holds one of this endpoint's own packets. If the host's route leads through the switch and the
    /// flows flood, those would be wrapped again and again.
    fn has_sent(&self, key: &FlowKey) -> bool {
        let local = self.options.local;
        key.eth_type() == ether::IPV4
            && key.protocol() == ip::UDP
            && key.get(Field::Ipv4Src) == local.ip().to_bits().into()
            && (key.get(Field::TpDst) == local.port().into() || key.get(Field::IpFrag) != 0)
    }
}

impl Transmitter for TunnelTransmitter {
    fn takes_offloads(&self) -> bool {
        false
    }

    fn send(&mut self, frames: &[Outgoing], counters: &mut PortCounters) {
        let mut wrapped = ArrayVec::<_, BURST>::new();
        for frame in frames {
            match self.envelope(frame) {
                Ok(envelope) => wrapped.push((envelope, frame)),
                Err(reason) => counters.lose(reason, frame.traffic.packets),
            }
        }
        let messages = wrapped
            .iter()
            .map(|(Envelope { to, headers }, frame)| (Some(to), [IoSlice::new(headers), IoSlice::new(frame.bytes)]));
        self.endpoint.outgoing.send_each::<BURST>(messages, |at, sent| counters.settle(wrapped[at].1.traffic, sent));
    }
}
