//! The fields that rules match and actions set, and the place of each in a flow key.

macro_rules! fields {
    ($($(#[$doc:meta])* $field:ident $name:literal = $word:literal, $shift:literal, $bits:literal;)*) => {
        /// Fields of protocols that exclude each other share a place, so a match on one must also name its protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Field {
            $($(#[$doc])* $field,)*
        }

        impl Field {
            pub const ALL: &[Field] = &[$(Field::$field,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Field::$field => $name,)*
                }
            }

            /// The word, the shift within it, and the width. A field of 128 bits fills that word and the next.
            #[inline(always)]
            pub(crate) const fn place(self) -> (usize, u32, u32) {
                match self {
                    $(Field::$field => ($word, $shift, $bits),)*
                }
            }
        }
    };
}

fields! {
    InPort "in_port" = 0, 32, 32;
    /// The type behind all VLAN tags.
    EthType "dl_type" = 0, 16, 16;
    /// The protocol behind all extension headers.
    IpProto "nw_proto" = 0, 8, 8;
    ArpOp "arp_op" = 0, 8, 8;
    IpFrag "nw_frag" = 0, 0, 2;
    Ipv4Src "nw_src" = 1, 32, 32;
    Ipv4Dst "nw_dst" = 1, 0, 32;
    ArpSpa "arp_spa" = 1, 32, 32;
    ArpTpa "arp_tpa" = 1, 0, 32;
    TpSrc "tp_src" = 2, 48, 16;
    TpDst "tp_dst" = 2, 32, 16;
    IcmpType "icmp_type" = 2, 48, 8;
    IcmpCode "icmp_code" = 2, 32, 8;
    TcpFlags "tcp_flags" = 2, 16, 12;
    IpDscp "ip_dscp" = 2, 10, 6;
    IpEcn "nw_ecn" = 2, 8, 2;
    IpTtl "nw_ttl" = 2, 0, 8;
    EthSrc "dl_src" = 3, 16, 48;
    /// The outermost tag with [`VLAN_PRESENT`](crate::numbers::VLAN_PRESENT) set, or 0.
    VlanTci "vlan_tci" = 3, 0, 16;
    EthDst "dl_dst" = 4, 16, 48;
    CtMark "ct_mark" = 5, 32, 32;
    CtZone "ct_zone" = 5, 16, 16;
    CtIpProto "ct_nw_proto" = 5, 8, 8;
    CtState "ct_state" = 5, 0, 8;
    CtIpv4Src "ct_nw_src" = 6, 32, 32;
    CtIpv4Dst "ct_nw_dst" = 6, 0, 32;
    CtTpSrc "ct_tp_src" = 7, 48, 16;
    CtTpDst "ct_tp_dst" = 7, 32, 16;
    Ipv6Src "ipv6_src" = 8, 0, 128;
    Ipv6Dst "ipv6_dst" = 10, 0, 128;
    Ipv6Label "ipv6_label" = 12, 32, 20;
    MplsLabel "mpls_label" = 12, 12, 20;
    MplsTc "mpls_tc" = 12, 9, 3;
    MplsBos "mpls_bos" = 12, 8, 1;
    MplsTtl "mpls_ttl" = 12, 0, 8;
    /// Which extension headers there are, in OpenFlow's bits.
    Ipv6Exthdr "ipv6_exthdr" = 12, 52, 9;
    /// Nothing behind a PBB header is read.
    PbbIsid "pbb_isid" = 12, 8, 24;
    NdTarget "nd_target" = 13, 0, 128;
    ArpSha "arp_sha" = 15, 0, 48;
    NdSll "nd_sll" = 15, 0, 48;
    ArpTha "arp_tha" = 16, 0, 48;
    NdTll "nd_tll" = 16, 0, 48;
    CtIpv6Src "ct_ipv6_src" = 17, 0, 128;
    CtIpv6Dst "ct_ipv6_dst" = 19, 0, 128;
    Metadata "metadata" = 21, 0, 64;
    /// The port by which the packet is about to leave, once an action has said.
    OutPort "out_port" = 23, 32, 32;
    /// From Monday 00:00, once an action has read the clock.
    MinuteOfWeek "minute_of_week" = 23, 0, 14;
    /// The registers are three views of the same bits.
    Reg0 "reg0" = 24, 32, 32;
    Reg1 "reg1" = 24, 0, 32;
    Reg2 "reg2" = 25, 32, 32;
    Reg3 "reg3" = 25, 0, 32;
    Reg4 "reg4" = 26, 32, 32;
    Reg5 "reg5" = 26, 0, 32;
    Reg6 "reg6" = 27, 32, 32;
    Reg7 "reg7" = 27, 0, 32;
    Reg8 "reg8" = 28, 32, 32;
    Reg9 "reg9" = 28, 0, 32;
    Reg10 "reg10" = 29, 32, 32;
    Reg11 "reg11" = 29, 0, 32;
    Reg12 "reg12" = 30, 32, 32;
    Reg13 "reg13" = 30, 0, 32;
    Reg14 "reg14" = 31, 32, 32;
    Reg15 "reg15" = 31, 0, 32;
    Xreg0 "xreg0" = 24, 0, 64;
    Xreg1 "xreg1" = 25, 0, 64;
    Xreg2 "xreg2" = 26, 0, 64;
    Xreg3 "xreg3" = 27, 0, 64;
    Xreg4 "xreg4" = 28, 0, 64;
    Xreg5 "xreg5" = 29, 0, 64;
    Xreg6 "xreg6" = 30, 0, 64;
    Xreg7 "xreg7" = 31, 0, 64;
    Xxreg0 "xxreg0" = 24, 0, 128;
    Xxreg1 "xxreg1" = 26, 0, 128;
    Xxreg2 "xxreg2" = 28, 0, 128;
    Xxreg3 "xxreg3" = 30, 0, 128;
    /// Those of the tunnel by which the packet came, or of the one by which it is to leave.
    TunnelId "tun_id" = 32, 0, 64;
    TunnelSrc "tun_src" = 33, 32, 32;
    TunnelDst "tun_dst" = 33, 0, 32;
    /// The conjunction that the packet satisfies, during a lookup.
    ConjId "conj_id" = 34, 32, 32;
    PktMark "pkt_mark" = 34, 0, 32;
    CtLabel "ct_label" = 35, 0, 128;
}

impl Field {
    pub const fn bits(self) -> u32 {
        self.place().2
    }

    /// The value with all of the field's bits set.
    #[inline(always)]
    pub const fn ones(self) -> u128 {
        u128::MAX >> (128 - self.bits())
    }

    /// The words of a key that the field covers, each with the part of `value` that it holds.
    pub fn spread(self, value: u128) -> impl Iterator<Item = (u8, u64)> {
        let (word, shift, bits) = self.place();
        let (word, value) = (word as u8, value & self.ones());
        let parts = match bits {
            128 => [Some((word, (value >> 64) as u64)), Some((word + 1, value as u64))],
            _ => [Some((word, (value as u64) << shift)), None],
        };
        parts.into_iter().flatten()
    }

    /// Whether [`Editor::set`](crate::Editor::set) can change the field.
    pub const fn is_writable(self) -> bool {
        use Field::*;
        !matches!(self, IpFrag | TcpFlags | MinuteOfWeek | Ipv6Exthdr | ConjId) && !self.is_tracking()
    }

    /// Whether the field names the next header, so that setting it changes how the rest of the packet is read.
    pub const fn names_next_header(self) -> bool {
        matches!(self, Field::EthType | Field::IpProto)
    }

    /// Whether the field goes with the frame, in its [`Tunnel`](crate::Tunnel).
    pub const fn is_tunnel(self) -> bool {
        matches!(self.place().0, 32 | 33)
    }

    /// Whether connection tracking fills the field in.
    pub const fn is_tracking(self) -> bool {
        matches!(self.place().0, 5..=7 | 17..=20 | 35)
    }

    /// Whether only actions fill the field in, so that it is zero at first and only rules can see it.
    pub const fn is_scratch(self) -> bool {
        self.place().0 >= Field::Metadata.place().0 && !self.is_tracking() && !self.is_tunnel()
    }

    pub const fn is_register(self) -> bool {
        matches!(self.place().0, 24..=31)
    }

    /// Whether the field is one of those that tell connections apart.
    pub const fn is_in_tuple(self) -> bool {
        use Field::*;
        matches!(self, Ipv4Src | Ipv4Dst | Ipv6Src | Ipv6Dst | TpSrc | TpDst | IcmpType | IcmpCode)
            || self.names_next_header()
    }
}

/// Some neighbouring bits of a field. Bit 0 is the least significant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    pub field: Field,
    pub offset: u8,
    /// At least 1, and the slice ends within the field.
    pub bits: u8,
}

impl Slice {
    pub const fn whole(field: Field) -> Self {
        Self { field, offset: 0, bits: field.bits() as u8 }
    }

    /// Its bits, where they lie in the field.
    pub const fn mask(self) -> u128 {
        u128::MAX >> (128 - self.bits as u32) << self.offset
    }
}
