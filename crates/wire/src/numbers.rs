//! Numbers that the protocols assign.

pub mod ether {
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const RARP: u16 = 0x8035;
    pub const VLAN: u16 = 0x8100;
    pub const IPV6: u16 = 0x86dd;
    pub const MPLS: u16 = 0x8847;
    pub const MPLS_MULTICAST: u16 = 0x8848;
    pub const SERVICE_VLAN: u16 = 0x88a8;
    pub const PBB: u16 = 0x88e7;
    /// Values below this are 802.3 lengths.
    pub const FIRST_TYPE: u16 = 0x0600;
    /// What OpenFlow matches on an 802.3 frame that names no type.
    pub const NO_TYPE: u16 = 0x05ff;
}

pub mod ip {
    pub const HOP_BY_HOP: u8 = 0;
    pub const ICMP: u8 = 1;
    pub const IPV4: u8 = 4;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const IPV6: u8 = 41;
    pub const ROUTING: u8 = 43;
    pub const FRAGMENT: u8 = 44;
    pub const ESP: u8 = 50;
    pub const AUTHENTICATION: u8 = 51;
    pub const ICMPV6: u8 = 58;
    pub const NO_NEXT_HEADER: u8 = 59;
    pub const DESTINATION_OPTIONS: u8 = 60;
    pub const SCTP: u8 = 132;

    pub const fn has_ports(protocol: u8) -> bool {
        matches!(protocol, TCP | UDP | SCTP)
    }

    pub const fn is_extension_header(protocol: u8) -> bool {
        matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION_OPTIONS)
    }

    /// The ICMP of an IP version.
    pub const fn icmp(v6: bool) -> u8 {
        if v6 { ICMPV6 } else { ICMP }
    }
}

pub mod tcp {
    pub const MSS_OPTION: u8 = 2;
    pub const MULTIPATH_OPTION: u8 = 30;

    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
    pub const URG: u8 = 0x20;
    pub const ECE: u8 = 0x40;
    pub const CWR: u8 = 0x80;
}

pub mod icmp {
    pub const NEIGHBOUR_SOLICITATION: u8 = 135;
    pub const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

    /// The types that ask, each with the type that answers it.
    pub const fn queries(v6: bool) -> &'static [(u8, u8)] {
        if v6 { &[(128, 129)] } else { &[(8, 0), (13, 14), (15, 16), (17, 18)] }
    }

    /// Whether a message of this type quotes the packet that caused it.
    pub const fn is_error(v6: bool, kind: u8) -> bool {
        if v6 { kind < 128 } else { matches!(kind, 3 | 4 | 5 | 11 | 12) }
    }
}

/// The bits of [`Field::IpFrag`](crate::Field::IpFrag).
pub mod frag {
    pub const ANY: u8 = 1;
    pub const LATER: u8 = 2;
}

/// The bits of [`Field::Ipv6Exthdr`](crate::Field::Ipv6Exthdr).
pub mod exthdr {
    pub const NO_NEXT_HEADER: u16 = 1;
    pub const ESP: u16 = 1 << 1;
    pub const AUTHENTICATION: u16 = 1 << 2;
    pub const DESTINATION_OPTIONS: u16 = 1 << 3;
    pub const FRAGMENT: u16 = 1 << 4;
    pub const ROUTING: u16 = 1 << 5;
    pub const HOP_BY_HOP: u16 = 1 << 6;
    pub const REPEATED: u16 = 1 << 7;
    pub const OUT_OF_ORDER: u16 = 1 << 8;
}

/// Set in [`Field::VlanTci`](crate::Field::VlanTci) when the frame has a tag, in place of the drop-eligible bit.
pub const VLAN_PRESENT: u16 = 0x1000;
/// The bits of a tag that number its VLAN.
pub const VLAN_ID: u16 = 0x0fff;
