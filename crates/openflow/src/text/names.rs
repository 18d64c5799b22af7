//! The fields as they are written: their names, the forms of their values, and what they need of a packet.

use weir_engine::security::Shelf;
use weir_engine::{ct_state, port};
use weir_wire::Field;
use weir_wire::numbers::{VLAN_PRESENT, ether, frag, ip};

use super::error::{Fault, Parsed, quoted};
use super::needs::Need;
use super::ports;
use super::value::{self, ones};

const PRESENT: u128 = VLAN_PRESENT as u128;
const VLAN_ID: u128 = 0x0fff;
const VLAN_PRIORITY: u128 = 0xe000;
/// What `dl_vlan` is for a frame without a tag.
const UNTAGGED: u128 = 0xffff;

pub const TCP_FLAGS: [&str; 12] =
    ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]", "[800]"];

/// OpenFlow's bits for IPv6 extension headers.
pub const EXTENSIONS: [&str; 9] = ["nonext", "esp", "auth", "dest", "frag", "router", "hop", "unrep", "unseq"];

pub const FRAGMENTS: [(&str, u8, u8); 5] = [
    ("no", 0, frag::ANY | frag::LATER),
    ("yes", frag::ANY, frag::ANY),
    ("first", frag::ANY, frag::ANY | frag::LATER),
    ("later", frag::ANY | frag::LATER, frag::ANY | frag::LATER),
    ("not_later", 0, frag::LATER),
];

/// Words that stand for a type and perhaps a protocol.
pub const SHORTHANDS: [(&str, u16, Option<u8>); 17] = [
    ("ip", ether::IPV4, None),
    ("tcp", ether::IPV4, Some(ip::TCP)),
    ("udp", ether::IPV4, Some(ip::UDP)),
    ("icmp", ether::IPV4, Some(ip::ICMP)),
    ("sctp", ether::IPV4, Some(ip::SCTP)),
    ("ipv6", ether::IPV6, None),
    ("tcp6", ether::IPV6, Some(ip::TCP)),
    ("udp6", ether::IPV6, Some(ip::UDP)),
    ("icmp6", ether::IPV6, Some(ip::ICMPV6)),
    ("sctp6", ether::IPV6, Some(ip::SCTP)),
    ("arp", ether::ARP, None),
    ("rarp", ether::RARP, None),
    ("mpls", ether::MPLS, None),
    ("mplsm", ether::MPLS_MULTICAST, None),
    ("ipv4", ether::IPV4, None),
    ("ip4", ether::IPV4, None),
    ("ip6", ether::IPV6, None),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A number that takes no mask.
    Exact,
    Masked,
    Mac,
    Address,
    Port,
    /// A port, `FLOOD` or `ROUTER`.
    Exit,
    Fragment,
    TcpFlags,
    CtState,
    Extensions,
    /// The whole byte, of which the upper six bits count.
    Tos,
    /// A VLAN identifier, as OpenFlow 1.0 writes it.
    Vlan,
    /// The same with the present bit, as OpenFlow 1.2 writes it.
    VlanPresent,
    VlanPriority,
}

#[derive(Clone, Copy, Debug)]
pub struct Name {
    pub field: Field,
    pub form: Form,
    pub need: Need,
}

macro_rules! names {
    ($($($name:literal)+ $([$($long:literal)+])? => $field:ident, $form:ident, $need:ident;)*) => {
        impl Name {
            pub const ALL: &[&str] = &[$($($name,)+)*];

            #[inline]
            pub fn find(name: &str) -> Option<Name> {
                match name {
                    $($($name)|+ => Some(Name { field: Field::$field, form: Form::$form, need: Need::$need }),)*
                    _ => None,
                }
            }

            /// Actions also know fields by their NXM and OXM names.
            pub fn find_in_action(name: &str) -> Option<Name> {
                match name {
                    $($($($long)|+ => Some(Name { field: Field::$field, form: Form::$form, need: Need::$need }),)?)*
                    _ => Self::find(name),
                }
            }
        }
    };
}

names! {
    "in_port" "in_port_oxm" ["NXM_OF_IN_PORT" "OXM_OF_IN_PORT"] => InPort, Port, Nothing;
    "tun_id" "tunnel_id" ["NXM_NX_TUN_ID" "OXM_OF_TUNNEL_ID"] => TunnelId, Masked, Nothing;
    "tun_src" ["NXM_NX_TUN_IPV4_SRC"] => TunnelSrc, Address, Nothing;
    "tun_dst" ["NXM_NX_TUN_IPV4_DST"] => TunnelDst, Address, Nothing;
    "pkt_mark" ["NXM_NX_PKT_MARK"] => PktMark, Masked, Nothing;
    "conj_id" ["NXM_NX_CONJ_ID"] => ConjId, Exact, Nothing;
    "metadata" ["OXM_OF_METADATA"] => Metadata, Masked, Nothing;
    "dl_src" "eth_src" ["NXM_OF_ETH_SRC" "OXM_OF_ETH_SRC"] => EthSrc, Mac, Nothing;
    "dl_dst" "eth_dst" ["NXM_OF_ETH_DST" "OXM_OF_ETH_DST"] => EthDst, Mac, Nothing;
    "dl_type" "eth_type" ["NXM_OF_ETH_TYPE" "OXM_OF_ETH_TYPE"] => EthType, Exact, Nothing;
    "dl_vlan" => VlanTci, Vlan, Nothing;
    "vlan_vid" ["OXM_OF_VLAN_VID"] => VlanTci, VlanPresent, Nothing;
    "dl_vlan_pcp" => VlanTci, VlanPriority, Nothing;
    "vlan_pcp" ["OXM_OF_VLAN_PCP"] => VlanTci, VlanPriority, Tag;
    "vlan_tci" ["NXM_OF_VLAN_TCI"] => VlanTci, Masked, Nothing;
    "mpls_label" ["OXM_OF_MPLS_LABEL"] => MplsLabel, Exact, Mpls;
    "mpls_tc" ["OXM_OF_MPLS_TC"] => MplsTc, Exact, Mpls;
    "mpls_bos" ["OXM_OF_MPLS_BOS"] => MplsBos, Exact, Mpls;
    "mpls_ttl" ["NXM_NX_MPLS_TTL"] => MplsTtl, Exact, Mpls;
    "pbb_isid" ["OXM_OF_PBB_ISID"] => PbbIsid, Masked, Pbb;
    "nw_src" "ip_src" ["NXM_OF_IP_SRC" "OXM_OF_IPV4_SRC"] => Ipv4Src, Address, Ipv4;
    "nw_dst" "ip_dst" ["NXM_OF_IP_DST" "OXM_OF_IPV4_DST"] => Ipv4Dst, Address, Ipv4;
    "ipv6_src" ["NXM_NX_IPV6_SRC" "OXM_OF_IPV6_SRC"] => Ipv6Src, Address, Ipv6;
    "ipv6_dst" ["NXM_NX_IPV6_DST" "OXM_OF_IPV6_DST"] => Ipv6Dst, Address, Ipv6;
    "ipv6_label" ["NXM_NX_IPV6_LABEL" "OXM_OF_IPV6_FLABEL"] => Ipv6Label, Masked, Ipv6;
    "ipv6_exthdr" ["OXM_OF_IPV6_EXTHDR"] => Ipv6Exthdr, Extensions, Ipv6;
    "nw_proto" "ip_proto" ["NXM_OF_IP_PROTO" "OXM_OF_IP_PROTO"] => IpProto, Exact, Ip;
    "nw_ttl" ["NXM_NX_IP_TTL"] => IpTtl, Exact, Ip;
    "nw_frag" "ip_frag" ["NXM_NX_IP_FRAG"] => IpFrag, Fragment, Ip;
    "nw_tos" ["NXM_OF_IP_TOS"] => IpDscp, Tos, Ip;
    "ip_dscp" ["OXM_OF_IP_DSCP"] => IpDscp, Exact, Ip;
    "nw_ecn" "ip_ecn" ["NXM_NX_IP_ECN" "OXM_OF_IP_ECN"] => IpEcn, Exact, Ip;
    "arp_op" ["NXM_OF_ARP_OP" "OXM_OF_ARP_OP"] => ArpOp, Exact, Arp;
    "arp_spa" ["NXM_OF_ARP_SPA" "OXM_OF_ARP_SPA"] => ArpSpa, Address, Arp;
    "arp_tpa" ["NXM_OF_ARP_TPA" "OXM_OF_ARP_TPA"] => ArpTpa, Address, Arp;
    "arp_sha" ["NXM_NX_ARP_SHA" "OXM_OF_ARP_SHA"] => ArpSha, Mac, Arp;
    "arp_tha" ["NXM_NX_ARP_THA" "OXM_OF_ARP_THA"] => ArpTha, Mac, Arp;
    "tp_src" "tcp_src" ["NXM_OF_TCP_SRC" "OXM_OF_TCP_SRC"] => TpSrc, Masked, Tcp;
    "tp_dst" "tcp_dst" ["NXM_OF_TCP_DST" "OXM_OF_TCP_DST"] => TpDst, Masked, Tcp;
    "udp_src" ["NXM_OF_UDP_SRC" "OXM_OF_UDP_SRC"] => TpSrc, Masked, Udp;
    "udp_dst" ["NXM_OF_UDP_DST" "OXM_OF_UDP_DST"] => TpDst, Masked, Udp;
    "sctp_src" ["OXM_OF_SCTP_SRC"] => TpSrc, Masked, Sctp;
    "sctp_dst" ["OXM_OF_SCTP_DST"] => TpDst, Masked, Sctp;
    "tcp_flags" ["NXM_NX_TCP_FLAGS"] => TcpFlags, TcpFlags, Tcp;
    "icmp_type" ["NXM_OF_ICMP_TYPE" "OXM_OF_ICMPV4_TYPE"] => IcmpType, Exact, Icmp;
    "icmp_code" ["NXM_OF_ICMP_CODE" "OXM_OF_ICMPV4_CODE"] => IcmpCode, Exact, Icmp;
    "icmpv6_type" ["NXM_NX_ICMPV6_TYPE" "OXM_OF_ICMPV6_TYPE"] => IcmpType, Exact, Icmpv6;
    "icmpv6_code" ["NXM_NX_ICMPV6_CODE" "OXM_OF_ICMPV6_CODE"] => IcmpCode, Exact, Icmpv6;
    "nd_target" ["NXM_NX_ND_TARGET" "OXM_OF_IPV6_ND_TARGET"] => NdTarget, Address, Discovery;
    "nd_sll" ["NXM_NX_ND_SLL" "OXM_OF_IPV6_ND_SLL"] => NdSll, Mac, Solicitation;
    "nd_tll" ["NXM_NX_ND_TLL" "OXM_OF_IPV6_ND_TLL"] => NdTll, Mac, Advertisement;
    "ct_state" ["NXM_NX_CT_STATE"] => CtState, CtState, Nothing;
    "ct_zone" ["NXM_NX_CT_ZONE"] => CtZone, Exact, Nothing;
    "ct_mark" ["NXM_NX_CT_MARK"] => CtMark, Masked, Nothing;
    "ct_label" ["NXM_NX_CT_LABEL"] => CtLabel, Masked, Nothing;
    "ct_nw_src" ["NXM_NX_CT_NW_SRC"] => CtIpv4Src, Address, Ipv4Connection;
    "ct_nw_dst" ["NXM_NX_CT_NW_DST"] => CtIpv4Dst, Address, Ipv4Connection;
    "ct_ipv6_src" ["NXM_NX_CT_IPV6_SRC"] => CtIpv6Src, Address, Ipv6Connection;
    "ct_ipv6_dst" ["NXM_NX_CT_IPV6_DST"] => CtIpv6Dst, Address, Ipv6Connection;
    "ct_nw_proto" ["NXM_NX_CT_NW_PROTO"] => CtIpProto, Exact, Connection;
    "ct_tp_src" ["NXM_NX_CT_TP_SRC"] => CtTpSrc, Masked, ConnectionProtocol;
    "ct_tp_dst" ["NXM_NX_CT_TP_DST"] => CtTpDst, Masked, ConnectionProtocol;
    "out_port" => OutPort, Exit, Nothing;
    "minute_of_week" => MinuteOfWeek, Masked, Nothing;
    "reg0" ["NXM_NX_REG0"] => Reg0, Masked, Nothing;
    "reg1" ["NXM_NX_REG1"] => Reg1, Masked, Nothing;
    "reg2" ["NXM_NX_REG2"] => Reg2, Masked, Nothing;
    "reg3" ["NXM_NX_REG3"] => Reg3, Masked, Nothing;
    "reg4" ["NXM_NX_REG4"] => Reg4, Masked, Nothing;
    "reg5" ["NXM_NX_REG5"] => Reg5, Masked, Nothing;
    "reg6" ["NXM_NX_REG6"] => Reg6, Masked, Nothing;
    "reg7" ["NXM_NX_REG7"] => Reg7, Masked, Nothing;
    "reg8" ["NXM_NX_REG8"] => Reg8, Masked, Nothing;
    "reg9" ["NXM_NX_REG9"] => Reg9, Masked, Nothing;
    "reg10" ["NXM_NX_REG10"] => Reg10, Masked, Nothing;
    "reg11" ["NXM_NX_REG11"] => Reg11, Masked, Nothing;
    "reg12" ["NXM_NX_REG12"] => Reg12, Masked, Nothing;
    "reg13" ["NXM_NX_REG13"] => Reg13, Masked, Nothing;
    "reg14" ["NXM_NX_REG14"] => Reg14, Masked, Nothing;
    "reg15" ["NXM_NX_REG15"] => Reg15, Masked, Nothing;
    "xreg0" ["OXM_OF_PKT_REG0"] => Xreg0, Masked, Nothing;
    "xreg1" ["OXM_OF_PKT_REG1"] => Xreg1, Masked, Nothing;
    "xreg2" ["OXM_OF_PKT_REG2"] => Xreg2, Masked, Nothing;
    "xreg3" ["OXM_OF_PKT_REG3"] => Xreg3, Masked, Nothing;
    "xreg4" ["OXM_OF_PKT_REG4"] => Xreg4, Masked, Nothing;
    "xreg5" ["OXM_OF_PKT_REG5"] => Xreg5, Masked, Nothing;
    "xreg6" ["OXM_OF_PKT_REG6"] => Xreg6, Masked, Nothing;
    "xreg7" ["OXM_OF_PKT_REG7"] => Xreg7, Masked, Nothing;
    "xxreg0" ["NXM_NX_XXREG0"] => Xxreg0, Masked, Nothing;
    "xxreg1" ["NXM_NX_XXREG1"] => Xxreg1, Masked, Nothing;
    "xxreg2" ["NXM_NX_XXREG2"] => Xxreg2, Masked, Nothing;
    "xxreg3" ["NXM_NX_XXREG3"] => Xxreg3, Masked, Nothing;
}

impl Name {
    /// The width of the field as it is written, which may not be that of its place in the key.
    pub fn bits(self) -> u32 {
        match self.form {
            Form::Tos => 8,
            Form::Vlan | Form::VlanPresent => 12,
            Form::VlanPriority => 3,
            _ => self.field.bits(),
        }
    }

    pub fn is_port(self) -> bool {
        matches!(self.form, Form::Port | Form::Exit)
    }

    /// Whether a match may ask for any of its bits.
    pub fn takes_mask(self) -> bool {
        use Form::*;
        matches!(self.form, Masked | Mac | Address | TcpFlags | CtState | Extensions | VlanPresent)
    }

    /// Moves bits from where they are written to where the key has them.
    pub fn place(self, bits: u128) -> u128 {
        match self.form {
            Form::Tos => bits >> 2,
            Form::VlanPriority => bits << VLAN_PRIORITY.trailing_zeros(),
            _ => bits,
        }
    }

    /// Reads a value and its mask, as the key holds them.
    #[inline]
    pub fn read<'a>(self, text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, (u128, u128)> {
        let bits = self.bits();
        let (value, mask) = match self.form {
            Form::Exact => (exact(text, bits)?, ones(bits)),
            Form::Masked => value::masked(text, bits, |text| value::number(text, bits))?,
            Form::Mac => value::masked(text, bits, value::mac)?,
            Form::Address => value::network(text, bits)?,
            Form::Exit if ports::reserved(text) == Some(port::FLOOD) => (port::FLOOD.into(), ones(bits)),
            Form::Exit if ports::is_router(text, shelf) => (port::ROUTER.into(), ones(bits)),
            Form::Port | Form::Exit => (ports::ingress(text, shelf)?.into(), ones(bits)),
            Form::Fragment => fragment(text)?,
            Form::TcpFlags => value::flags(text, &TCP_FLAGS)?,
            Form::CtState => value::flags(text, &ct_state::NAMES)?,
            Form::Extensions => value::flags(text, &EXTENSIONS)?,
            Form::Tos => (self.place(tos(text)?), self.field.ones()),
            Form::Vlan if value::number(text, 16).is_ok_and(|id| id == UNTAGGED) => (0, self.field.ones()),
            Form::Vlan => (PRESENT | exact(text, bits)?, PRESENT | VLAN_ID),
            Form::VlanPresent => value::masked(text, bits + 1, |text| value::number(text, bits + 1))?,
            Form::VlanPriority => (PRESENT | self.place(exact(text, bits)?), PRESENT | VLAN_PRIORITY),
        };
        Ok((value & mask, mask))
    }
}

/// A number whose mask, if it has one, leaves out nothing.
fn exact(text: &str, bits: u32) -> Parsed<'_, u128> {
    match value::masked(text, bits, |text| value::number(text, bits))? {
        (value, mask) if mask == ones(bits) => Ok(value),
        _ => Err(Fault::new(text, "this field takes no mask").help("write one rule for each value")),
    }
}

fn tos(text: &str) -> Parsed<'_, u128> {
    // An OpenFlow 1.5 dump has this mask, which leaves out only the ECN bits.
    match exact(text.strip_suffix("/0xfc").unwrap_or(text), 8)? {
        tos if tos & 3 == 0 => Ok(tos),
        tos => Err(Fault::new(text, format!("the two lowest bits of {} are ECN, not TOS", quoted(text)))
            .help(format!("write {}, and nw_ecn for the rest", tos & !3))),
    }
}

fn fragment(text: &str) -> Parsed<'_, (u128, u128)> {
    match FRAGMENTS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(text)) {
        Some(&(_, value, mask)) => Ok((value.into(), mask.into())),
        None => Err(Fault::unknown(text, "kind of fragment", FRAGMENTS.map(|(name, ..)| name))),
    }
}
