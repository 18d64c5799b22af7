//! Where the fields of a frame lie, and whether it can be rebuilt from them.

use weir_wire::numbers::{ether, exthdr, icmp, ip};
use weir_wire::{Field as KeyField, Flaw, Headers, Layer, Meta, Packet, Tuple};

use super::view::number;
use super::{Fragment, View, connection_of};
use crate::{Field, Fields};

pub(super) const MACS: usize = 12;
pub(super) const TAG: usize = 4;
const ETHERNET: usize = MACS + 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Network {
    /// Too short for an Ethernet header.
    #[default]
    Runt,
    Other,
    V4,
    V6,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Transport {
    /// Unknown, cut off, or in fragments.
    #[default]
    Other,
    Tcp,
    Udp,
    Sctp,
    IcmpQuery,
    IcmpAnswer,
    IcmpError,
    IcmpOther,
}

/// Where the fields of a frame lie. Any bytes have one: what cannot be read counts as payload.
#[derive(Clone, Copy, Debug, Default)]
pub struct Anatomy {
    pub(super) network: Network,
    pub(super) transport: Transport,
    pub(super) network_at: u16,
    /// The byte that names the transport protocol.
    pub(super) protocol_at: u16,
    pub(super) transport_at: u16,
    pub(super) payload_at: u16,
    /// Where the padding starts.
    pub(super) end: u32,
    pub(super) tags: u8,
    is_mergeable: bool,
    connection: Option<Tuple>,
    fragment: Option<Fragment>,
}

impl Anatomy {
    /// It also verifies the checksums, and so reads all of the frame.
    pub fn of(bytes: &[u8]) -> Self {
        let (headers, meta) = (Headers::of_bytes(bytes), Meta::default());
        let packet = Packet { bytes, meta: &meta, key: &headers.key, layout: &headers.layout };
        let mut anatomy = Self { end: bytes.len() as u32, ..Self::default() };
        if bytes.len() >= ETHERNET {
            anatomy.find_link(&packet);
        }
        if let Some(tuple) = packet.tuple() {
            anatomy.find_network(&packet);
            anatomy.find_transport(&packet, &tuple);
            anatomy.connection = connection_of(&packet);
            anatomy.fragment = Fragment::of(&packet);
            anatomy.is_mergeable = anatomy.is_plain(&packet) && packet.checksums_ok();
        }
        anatomy
    }

    /// `bytes` are those of which this is the anatomy.
    pub fn view<'a>(&'a self, bytes: &'a [u8]) -> View<'a> {
        View { bytes, anatomy: self }
    }

    /// It is whole TCP, UDP or ICMP with nothing odd about it, so merging gives exactly what the sequence would.
    pub fn is_mergeable(&self) -> bool {
        self.is_mergeable
    }

    /// Both are mergeable, and have the same sorts of header.
    pub fn merges_with(&self, other: &Self) -> bool {
        self.is_mergeable && other.is_mergeable && (self.network, self.transport) == (other.network, other.transport)
    }

    /// Without padding.
    pub fn length(&self) -> usize {
        self.end as usize
    }

    pub fn is_tagged(&self) -> bool {
        self.tags > 0
    }

    pub fn is_ip(&self) -> bool {
        matches!(self.network, Network::V4 | Network::V6)
    }

    pub fn is_icmp_error(&self) -> bool {
        self.transport == Transport::IcmpError
    }

    /// See [`connection_of`].
    pub fn connection(&self) -> Option<Tuple> {
        self.connection
    }

    pub fn fragment(&self) -> Option<Fragment> {
        self.fragment
    }

    /// The fields of this frame that may change in a function whose profile has `writes`.
    ///
    /// They are more where headers count as payload: a NAT rewrites what an ICMP error quotes, and the ports and the
    /// checksum in a first fragment.
    pub fn reach(&self, writes: Fields) -> Fields {
        let carried = Fields::TUPLE | Fields::of(&[Field::L4Flags, Field::L4Seq, Field::L4Options]);
        match self.transport {
            Transport::IcmpError | Transport::Other if writes.meets(carried) => writes | Field::Payload.into(),
            _ => writes,
        }
    }

    /// Whether only tags lie between the MAC addresses and the type, and no LLC header.
    pub(super) fn is_ethernet_ii(&self) -> bool {
        usize::from(self.network_at) == ETHERNET + TAG * usize::from(self.tags)
    }

    fn find_link(&mut self, packet: &Packet) {
        self.network = Network::Other;
        self.network_at = packet.layout.network.max(ETHERNET as u16);
        (self.transport_at, self.payload_at) = (self.network_at, self.network_at);
        let is_tag = |at: &usize| matches!(number(packet.bytes, *at, 2) as u16, ether::VLAN | ether::SERVICE_VLAN);
        self.tags = (MACS..usize::from(self.network_at) - 2).step_by(TAG).take_while(is_tag).count() as u8;
    }

    fn find_network(&mut self, packet: &Packet) {
        let (layout, start) = (packet.layout, self.network_at);
        (self.network, self.protocol_at, self.transport_at) = match layout.flaw {
            _ if !packet.key.is_ipv6() => (Network::V4, start + 9, layout.transport),
            Some(Flaw::ExtensionHeader | Flaw::HeaderChain) => (Network::V6, start + 6, start + 40),
            Some(Flaw::Fragment | Flaw::OpaqueFragment) => (Network::V6, layout.transport - 8, layout.transport),
            _ => (Network::V6, layout.last_link, layout.transport),
        };
        self.payload_at = self.transport_at;
        self.end = self.end.min(layout.end);
    }

    fn find_transport(&mut self, packet: &Packet, tuple: &Tuple) {
        if packet.layout.lacks(Layer::Transport).is_some() || u32::from(packet.layout.payload) > self.end {
            return;
        }
        let (kind, queries) = (tuple.src_port as u8, icmp::queries(tuple.v6));
        self.payload_at = packet.layout.payload;
        self.transport = match tuple.protocol {
            ip::TCP => Transport::Tcp,
            ip::UDP => Transport::Udp,
            ip::SCTP => Transport::Sctp,
            _ if !tuple.is_icmp() => Transport::Other,
            _ if icmp::is_error(tuple.v6, kind) => Transport::IcmpError,
            _ if queries.iter().any(|&(query, _)| query == kind) => Transport::IcmpQuery,
            _ if queries.iter().any(|&(_, answer)| answer == kind) => Transport::IcmpAnswer,
            _ => Transport::IcmpOther,
        };
    }

    /// Whether its lengths are those that a merge would write, and no header depends on another's fields.
    fn is_plain(&self, packet: &Packet) -> bool {
        const DEPENDENT: u16 = exthdr::ROUTING | exthdr::AUTHENTICATION | exthdr::FRAGMENT;
        let (network, transport) = (usize::from(self.network_at), usize::from(self.transport_at));
        let reaches_end = |at: usize, from: usize| from + number(packet.bytes, at, 2) as usize == self.end as usize;
        let network_is_plain = match self.network {
            Network::V6 => {
                reaches_end(network + 4, network + 40) && packet.key.get(KeyField::Ipv6Exthdr) as u16 & DEPENDENT == 0
            }
            _ => reaches_end(network + 2, network),
        };
        let transport_is_plain = match self.transport {
            Transport::Udp => reaches_end(transport + 4, transport),
            Transport::Tcp | Transport::IcmpQuery | Transport::IcmpAnswer | Transport::IcmpError => true,
            Transport::Sctp | Transport::IcmpOther | Transport::Other => false,
        };
        packet.layout.flaw.is_none() && self.is_ethernet_ii() && network_is_plain && transport_is_plain
    }
}
