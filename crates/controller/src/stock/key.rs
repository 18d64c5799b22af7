//! What tells one connection's frames from all others, in the fields that plain OpenFlow 1.3 has.

use weir_facts::{End, Facts};
use weir_openflow::flow::{BASIC, Oxm, WireMatch};
use weir_policy::{Party, Traffic};
use weir_wire::build::Mac;
use weir_wire::numbers::{VLAN_ID, VLAN_PRESENT, ether, icmp, ip};
use weir_wire::{Address, Field, Headers, Tuple, mac};

use crate::{Fabric, Jack};

/// From the client to the server. Those with one tuple are neighbours in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// For ICMP, the source port is the type and the other is 0.
    pub tuple: Tuple,
    /// The VLAN with [`VLAN_PRESENT`], or 0.
    pub tag: u16,
    pub macs: [Mac; 2],
}

/// A field with a value.
pub type Term = (Name, u128);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    InPort,
    SourceMac,
    DestinationMac,
    Tag,
    Type,
    Protocol,
    Source {
        v6: bool,
    },
    Destination {
        v6: bool,
    },
    /// Of this protocol. For ICMP it is the type.
    SourcePort(u8),
    DestinationPort(u8),
}

/// Each with its number and its bytes on the wire.
const NAMES: [(Name, u8, usize); 18] = [
    (Name::InPort, 0, 4),
    (Name::DestinationMac, 3, 6),
    (Name::SourceMac, 4, 6),
    (Name::Type, 5, 2),
    (Name::Tag, 6, 2),
    (Name::Protocol, 10, 1),
    (Name::Source { v6: false }, 11, 4),
    (Name::Destination { v6: false }, 12, 4),
    (Name::SourcePort(ip::TCP), 13, 2),
    (Name::DestinationPort(ip::TCP), 14, 2),
    (Name::SourcePort(ip::UDP), 15, 2),
    (Name::DestinationPort(ip::UDP), 16, 2),
    (Name::SourcePort(ip::SCTP), 17, 2),
    (Name::DestinationPort(ip::SCTP), 18, 2),
    (Name::SourcePort(ip::ICMP), 19, 1),
    (Name::Source { v6: true }, 26, 16),
    (Name::Destination { v6: true }, 27, 16),
    (Name::SourcePort(ip::ICMPV6), 29, 1),
];

pub fn to_match(terms: impl IntoIterator<Item = Term>) -> WireMatch {
    let oxm = |(name, value): Term| {
        let &(_, field, bytes) = NAMES.iter().find(|known| known.0 == name)?;
        let value = value.to_be_bytes()[16 - bytes..].into();
        Some(Oxm { class: BASIC, field, experimenter: None, value, mask: None })
    };
    WireMatch(terms.into_iter().filter_map(oxm).collect())
}

pub fn to_terms(matches: &WireMatch) -> impl Iterator<Item = Term> {
    matches.0.iter().filter(|oxm| oxm.class == BASIC).filter_map(|oxm| {
        let &(name, ..) = NAMES.iter().find(|known| (known.1, known.2) == (oxm.field, oxm.value.len()))?;
        Some((name, oxm.value.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte))))
    })
}

pub fn to_mac(value: u128) -> Mac {
    mac::from_bits(value as u64)
}

pub fn to_address(v6: bool, value: u128) -> Address {
    if v6 { Address::from_bits(value) } else { Address::from_v4(value as u32) }
}

impl Key {
    /// As the packet goes. None unless it has an IP header.
    pub fn of(headers: &Headers) -> Option<Self> {
        let (key, tuple) = (&headers.key, headers.tuple()?);
        let tag = key.get(Field::VlanTci) as u16 & (VLAN_PRESENT | VLAN_ID);
        Some(Self { tag, macs: [key.mac(Field::EthSrc), key.mac(Field::EthDst)], ..Self::default() }.with(tuple))
    }

    pub fn with(self, tuple: Tuple) -> Self {
        Self { tuple: Tuple { dst_port: if tuple.is_icmp() { 0 } else { tuple.dst_port }, ..tuple }, ..self }
    }

    /// An ICMP query and its answer change places too.
    pub fn reversed(&self) -> Self {
        let mut tuple = self.tuple.reversed();
        if tuple.is_icmp() {
            let kind = self.tuple.src_port as u8;
            let mut pairs = icmp::queries(tuple.v6).iter().flat_map(|&(ask, answer)| [(ask, answer), (answer, ask)]);
            (tuple.src_port, tuple.dst_port) = (pairs.find(|pair| pair.0 == kind).map_or(kind, |it| it.1).into(), 0);
        }
        Self { tuple, tag: self.tag, macs: [self.macs[1], self.macs[0]] }
    }

    /// As the packets of one end go.
    pub fn sent_by(&self, end: End) -> Self {
        if end == End::Client { *self } else { self.reversed() }
    }

    pub fn vlan(&self) -> u16 {
        self.tag & !VLAN_PRESENT
    }

    pub fn is_multicast(&self) -> bool {
        !mac::is_unicast(self.macs[1])
    }

    /// Each comes behind those that it needs.
    pub fn terms(&self) -> impl Iterator<Item = Term> + Clone + use<> {
        let Tuple { src, dst, src_port, dst_port, protocol, v6 } = self.tuple;
        let bits = |address: Address| if v6 { address.bits() } else { (address.low as u32).into() };
        let ports = if self.tuple.has_ports() { 2 } else { usize::from(self.tuple.is_icmp()) };
        let all = [
            (Name::SourceMac, mac::bits(self.macs[0]).into()),
            (Name::DestinationMac, mac::bits(self.macs[1]).into()),
            (Name::Tag, self.tag.into()),
            (Name::Type, if v6 { ether::IPV6 } else { ether::IPV4 }.into()),
            (Name::Source { v6 }, bits(src)),
            (Name::Destination { v6 }, bits(dst)),
            (Name::Protocol, protocol.into()),
            (Name::SourcePort(protocol), src_port.into()),
            (Name::DestinationPort(protocol), dst_port.into()),
        ];
        all.into_iter().take(all.len() - 2 + ports)
    }

    pub fn matches(&self, sender: End) -> WireMatch {
        to_match(self.sent_by(sender).terms())
    }

    pub fn from_match(matches: &WireMatch, sender: End) -> Self {
        let mut key = Self::default();
        for (name, value) in to_terms(matches) {
            match name {
                Name::InPort => {}
                Name::SourceMac => key.macs[0] = to_mac(value),
                Name::DestinationMac => key.macs[1] = to_mac(value),
                Name::Tag => key.tag = value as u16,
                Name::Type => key.tuple.v6 = value == ether::IPV6.into(),
                Name::Protocol => key.tuple.protocol = value as u8,
                Name::Source { v6 } => key.tuple.src = to_address(v6, value),
                Name::Destination { v6 } => key.tuple.dst = to_address(v6, value),
                Name::SourcePort(_) => key.tuple.src_port = value as u16,
                Name::DestinationPort(_) => key.tuple.dst_port = value as u16,
            }
        }
        key.sent_by(sender)
    }

    /// Where its client and its server are.
    pub fn places(&self, fabric: &Fabric) -> [Option<Jack>; 2] {
        self.macs.map(|mac| fabric.hosts.get(&mac).map(|host| host.at))
    }

    /// None unless its ends have been located. A multicast's server is behind no port in particular.
    pub fn traffic(&self, fabric: &Fabric, minute: u16) -> Option<Traffic> {
        let [client, server] = self.places(fabric).map(|place| fabric.port(place?)?.entry);
        let server = if self.is_multicast() { Default::default() } else { server? };
        Some(Traffic {
            client: Party { address: self.tuple.src_ip(), mac: mac::bits(self.macs[0]), port: client? },
            server: Party { address: self.tuple.dst_ip(), mac: mac::bits(self.macs[1]), port: server },
            vlan: self.vlan(),
            protocol: self.tuple.protocol,
            port: if self.tuple.has_ports() { self.tuple.dst_port } else { 0 },
            minute,
            facts: Facts::default(),
        })
    }
}
