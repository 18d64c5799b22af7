//! Where a packet's headers lie, and what is wrong with them.

use crate::{Field, LABEL_WORD};

/// The parts of a packet, from the outside in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    Link,
    Network,
    /// The protocol number, which IPv6 keeps behind its extension headers.
    Protocol,
    Transport,
    Payload,
}

impl Layer {
    /// The innermost layer that a packet must have for the bits `mask` of a key's `word` to be known.
    pub fn behind(word: u8, mask: u64) -> Option<Layer> {
        let covers = |field: Field| field.spread(u128::MAX).any(|(at, bits)| at == word && bits & mask != 0);
        match word {
            0 if covers(Field::IpProto) || covers(Field::IpFrag) => Some(Layer::Protocol),
            0 => covers(Field::EthType).then_some(Layer::Link),
            2 if mask >> 16 != 0 => Some(Layer::Transport),
            3 | 4 => Some(Layer::Link),
            12 if covers(Field::Ipv6Exthdr) => Some(Layer::Protocol),
            1 | 2 | 8..=12 => Some(Layer::Network),
            13..=16 => Some(Layer::Transport),
            LABEL_WORD => Some(Layer::Payload),
            _ => None,
        }
    }
}

/// Why parsing stopped short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The Ethernet header or a tag is cut off, or there are too many tags.
    Link,
    /// The IP, ARP, MPLS or PBB header is cut off or impossible.
    Network,
    /// An extension header is cut off.
    ExtensionHeader,
    /// There are too many extension headers.
    HeaderChain,
    /// The TCP, UDP, SCTP or ICMP header is cut off or impossible.
    Transport,
    /// Every header is there, but one of them claims more bytes than the packet has.
    Length,
    /// A fragment, which is not wrong: its transport header is known once the datagram is whole.
    Fragment,
    /// An IPv6 fragment that has more extension headers in its data, so that not even its protocol is known.
    OpaqueFragment,
}

impl Flaw {
    /// The outermost layer that cannot be trusted.
    pub fn layer(self) -> Layer {
        match self {
            Flaw::Link => Layer::Link,
            Flaw::Network => Layer::Network,
            Flaw::ExtensionHeader | Flaw::HeaderChain | Flaw::OpaqueFragment => Layer::Protocol,
            Flaw::Transport | Flaw::Fragment => Layer::Transport,
            Flaw::Length => Layer::Payload,
        }
    }

    pub fn is_fragment(self) -> bool {
        matches!(self, Flaw::Fragment | Flaw::OpaqueFragment)
    }
}

/// Offsets from the first byte of the frame. Those of layers that the packet lacks are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub network: u16,
    /// In a fragment, the start of its data.
    pub transport: u16,
    pub payload: u16,
    /// The destination address that the transport checksum covers. An IPv6 routing header moves it.
    pub final_destination: u16,
    /// The IPv6 next-header byte that names what starts at `transport`, or that names a fragment's fragment header.
    pub last_link: u16,
    /// The end of the datagram by its own length field. A snapshot may end before it, and padding may follow it.
    pub end: u32,
    pub flaw: Option<Flaw>,
}

impl Layout {
    /// The flaw that hides `layer`, if one does.
    #[inline(always)]
    pub fn lacks(&self, layer: Layer) -> Option<Flaw> {
        self.flaw.filter(|flaw| flaw.layer() <= layer)
    }
}
