//! Prerequisites: what a rule must say of a packet before it may name a field.
//!
//! Fields of different protocols share places in the key, so a condition without its prerequisite would not only
//! be vague: it would test another field.

use weir_engine::{Action, Match, ct_state};
use weir_wire::Field;
use weir_wire::numbers::{VLAN_PRESENT, ether, frag, icmp, ip};

use super::error::{Fault, Parsed, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Tag,
    Mpls,
    Pbb,
    Arp,
    Ip,
    Ipv4,
    Ipv6,
    Tcp,
    Udp,
    Sctp,
    /// Any of the three before.
    Ports,
    Icmp,
    Icmpv6,
    Discovery,
    Solicitation,
    Advertisement,
    Connection,
    Ipv4Connection,
    Ipv6Connection,
    ConnectionProtocol,
}

/// What is certain of every packet at some point in a rule. Zero stands for unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    pub eth_type: u16,
    pub protocol: u8,
    /// How many VLAN tags it has at least.
    pub tags: usize,
    /// The `ct_state` flags that are set, and those that are clear.
    pub ct_set: u8,
    ct_clear: u8,
    ct_protocol: u8,
    icmp_type: u8,
    icmp_code: u8,
    later_fragment: bool,
    /// There is no match to hold the actions to.
    is_unchecked: bool,
}

impl From<&Match> for Known {
    fn from(matches: &Match) -> Self {
        use Field::*;
        let mut known = Self::default();
        for field in [EthType, IpProto, VlanTci, CtState, CtIpProto, IcmpType, IcmpCode, IpFrag] {
            let (value, mask) = matches.get(field);
            known.learn(field, value, mask);
        }
        known
    }
}

impl Known {
    /// For actions that belong to no rule, such as a bucket's. It meets every need.
    pub const ANYTHING: Self = Self {
        eth_type: 0,
        protocol: 0,
        tags: 0,
        ct_set: 0,
        ct_clear: 0,
        ct_protocol: 0,
        icmp_type: 0,
        icmp_code: 0,
        later_fragment: false,
        is_unchecked: true,
    };

    /// Takes in what an action does to the packet.
    pub fn follow(&mut self, action: &Action) {
        match *action {
            Action::PushVlan(_) => self.tags += 1,
            Action::PopVlan => self.tags = self.tags.saturating_sub(1),
            Action::PushMpls(kind) | Action::PopMpls(kind) => (self.eth_type, self.protocol) = (kind, 0),
            Action::PushPbb(kind) => (self.eth_type, self.protocol, self.tags) = (kind, 0, 0),
            Action::PopPbb => (self.eth_type, self.protocol, self.tags) = (0, 0, 0),
            Action::Set { field, value, mask } if field == Field::VlanTci || field.names_next_header() => {
                self.learn(field, value, mask);
            }
            _ => {}
        }
    }

    #[inline]
    pub fn learn(&mut self, field: Field, value: u128, mask: u128) {
        match field {
            Field::EthType => self.eth_type = value as u16,
            Field::IpProto => self.protocol = value as u8,
            Field::VlanTci if mask as u16 & VLAN_PRESENT != 0 => self.tags = (value as u16 & VLAN_PRESENT != 0).into(),
            Field::CtState => {
                self.ct_set |= value as u8;
                self.ct_clear |= (mask & !value) as u8;
            }
            Field::CtIpProto => self.ct_protocol = value as u8,
            Field::IcmpType => self.icmp_type = value as u8,
            Field::IcmpCode => self.icmp_code = value as u8,
            Field::IpFrag => self.later_fragment = value as u8 & frag::LATER != 0,
            _ => {}
        }
    }

    #[inline]
    pub fn meets(&self, need: Need) -> bool {
        let (v4, v6) = (self.eth_type == ether::IPV4, self.eth_type == ether::IPV6);
        let carries = |protocol| (v4 || v6) && self.protocol == protocol && !self.later_fragment;
        let discovery = |kind| v6 && carries(ip::ICMPV6) && self.icmp_type == kind && self.icmp_code == 0;
        match need {
            _ if self.is_unchecked => true,
            Need::Nothing => true,
            Need::Tag => self.tags > 0,
            Need::Mpls => matches!(self.eth_type, ether::MPLS | ether::MPLS_MULTICAST),
            Need::Pbb => self.eth_type == ether::PBB,
            Need::Arp => matches!(self.eth_type, ether::ARP | ether::RARP),
            Need::Ip => v4 || v6,
            Need::Ipv4 => v4,
            Need::Ipv6 => v6,
            Need::Tcp => carries(ip::TCP),
            Need::Udp => carries(ip::UDP),
            Need::Sctp => carries(ip::SCTP),
            Need::Ports => carries(ip::TCP) || carries(ip::UDP) || carries(ip::SCTP),
            Need::Icmp => v4 && carries(ip::ICMP),
            Need::Icmpv6 => v6 && carries(ip::ICMPV6),
            Need::Discovery => discovery(icmp::NEIGHBOUR_SOLICITATION) || discovery(icmp::NEIGHBOUR_ADVERTISEMENT),
            Need::Solicitation => discovery(icmp::NEIGHBOUR_SOLICITATION),
            Need::Advertisement => discovery(icmp::NEIGHBOUR_ADVERTISEMENT),
            Need::Connection => (v4 || v6) && self.has_connection(),
            Need::Ipv4Connection => v4 && self.has_connection(),
            Need::Ipv6Connection => v6 && self.has_connection(),
            Need::ConnectionProtocol => (v4 || v6) && self.has_connection() && self.ct_protocol != 0,
        }
    }

    /// Refuses the field or action `name` unless the need is met.
    #[inline]
    pub fn require<'a>(&self, need: Need, name: &'a str) -> Parsed<'a, ()> {
        if self.meets(need) { Ok(()) } else { Err(self.lack(need, name)) }
    }

    fn has_connection(&self) -> bool {
        let valid = self.ct_set & ct_state::TRACKED != 0 && self.ct_clear & ct_state::INVALID != 0;
        valid || self.ct_set & !(ct_state::TRACKED | ct_state::INVALID) != 0
    }

    #[cold]
    fn lack<'a>(&self, need: Need, name: &'a str) -> Box<Fault<'a>> {
        if (Self { later_fragment: false, ..*self }).meets(need) {
            let message = format!("{} is in no later fragment", quoted(name));
            return Fault::new(name, message).help("only the first fragment has a transport header");
        }
        let (packets, words) = match need {
            Need::Nothing | Need::Tag => ("tagged frames", "`vlan_tci=0x1000/0x1000` or `dl_vlan`"),
            Need::Mpls => ("MPLS", "`mpls` or `mplsm`"),
            Need::Pbb => ("backbone frames", "`dl_type=0x88e7`"),
            Need::Arp => ("ARP", "`arp` or `rarp`"),
            Need::Ip => ("IP", "`ip` or `ipv6`"),
            Need::Ipv4 => ("IPv4", "`ip`, `tcp`, `udp` or `icmp`"),
            Need::Ipv6 => ("IPv6", "`ipv6`, `tcp6`, `udp6` or `icmp6`"),
            Need::Tcp => ("TCP", "`tcp` or `tcp6`"),
            Need::Udp => ("UDP", "`udp` or `udp6`"),
            Need::Sctp => ("SCTP", "`sctp` or `sctp6`"),
            Need::Ports => ("TCP, UDP or SCTP", "`tcp`, `udp`, `sctp`, `tcp6`, `udp6` or `sctp6`"),
            Need::Icmp => ("ICMP", "`icmp`"),
            Need::Icmpv6 => ("ICMPv6", "`icmp6`"),
            Need::Discovery => ("neighbour discovery", "`icmp6,icmp_type=135` or `icmp6,icmp_type=136`"),
            Need::Solicitation => ("neighbour solicitations", "`icmp6,icmp_type=135`"),
            Need::Advertisement => ("neighbour advertisements", "`icmp6,icmp_type=136`"),
            Need::Connection => ("valid connections", "`ip` or `ipv6`, and `ct_state=+trk-inv` or `+new` or `+est`"),
            Need::Ipv4Connection => ("valid IPv4 connections", "`ip`, and `ct_state=+trk-inv` or `+new` or `+est`"),
            Need::Ipv6Connection => ("valid IPv6 connections", "`ipv6`, and `ct_state=+trk-inv` or `+new` or `+est`"),
            Need::ConnectionProtocol => ("connections of one protocol", "`ct_nw_proto`, as in `ct_nw_proto=6`"),
        };
        let message = format!("{} needs a rule that matches only {packets}", quoted(name));
        Fault::new(name, message).help(format!("put {words} in the match"))
    }
}
