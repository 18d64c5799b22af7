//! The numbers by which the wire knows fields. What a field holds and needs is in the table of its name.

use std::sync::LazyLock;

use weir_engine::port;
use weir_wire::{Field, Slice};

use super::oxm::EXPERIMENTER;
use super::{BASIC, Header, Oxm, WEIR, WireSlice};
use crate::error::ONF;
use crate::text::names::{Form, Name};
use crate::text::widen_port;

/// As in Open vSwitch, no port has a higher number, but for those of a chain's built-in functions.
pub(super) const LAST_PORT: u32 = 0xfeff;

/// A field's number, the bytes of its value, and its name.
type Row = (u8, u8, &'static str);

#[rustfmt::skip]
const STANDARD: &[Row] = &[
    (0, 4, "in_port"), (2, 8, "metadata"), (3, 6, "eth_dst"), (4, 6, "eth_src"), (5, 2, "eth_type"),
    (6, 2, "vlan_vid"), (7, 1, "vlan_pcp"), (8, 1, "ip_dscp"), (9, 1, "ip_ecn"), (10, 1, "ip_proto"),
    (11, 4, "ip_src"), (12, 4, "ip_dst"), (13, 2, "tcp_src"), (14, 2, "tcp_dst"), (15, 2, "udp_src"),
    (16, 2, "udp_dst"), (17, 2, "sctp_src"), (18, 2, "sctp_dst"), (19, 1, "icmp_type"), (20, 1, "icmp_code"),
    (21, 2, "arp_op"), (22, 4, "arp_spa"), (23, 4, "arp_tpa"), (24, 6, "arp_sha"), (25, 6, "arp_tha"),
    (26, 16, "ipv6_src"), (27, 16, "ipv6_dst"), (28, 4, "ipv6_label"), (29, 1, "icmpv6_type"), (30, 1, "icmpv6_code"),
    (31, 16, "nd_target"), (32, 6, "nd_sll"), (33, 6, "nd_tll"), (34, 4, "mpls_label"), (35, 1, "mpls_tc"),
    (36, 1, "mpls_bos"), (37, 3, "pbb_isid"), (38, 8, "tun_id"), (39, 2, "ipv6_exthdr"),
];

/// Those of OpenFlow 1.0, as Open vSwitch numbers them.
#[rustfmt::skip]
const OLD: &[Row] = &[
    (0, 2, "in_port"), (1, 6, "eth_dst"), (2, 6, "eth_src"), (3, 2, "eth_type"), (4, 2, "vlan_tci"), (5, 1, "nw_tos"),
    (6, 1, "ip_proto"), (7, 4, "ip_src"), (8, 4, "ip_dst"), (9, 2, "tcp_src"), (10, 2, "tcp_dst"), (11, 2, "udp_src"),
    (12, 2, "udp_dst"), (13, 1, "icmp_type"), (14, 1, "icmp_code"), (15, 2, "arp_op"), (16, 4, "arp_spa"),
    (17, 4, "arp_tpa"),
];

#[rustfmt::skip]
const NICIRA: &[Row] = &[
    (0, 4, "reg0"), (1, 4, "reg1"), (2, 4, "reg2"), (3, 4, "reg3"), (4, 4, "reg4"), (5, 4, "reg5"), (6, 4, "reg6"),
    (7, 4, "reg7"), (8, 4, "reg8"), (9, 4, "reg9"), (10, 4, "reg10"), (11, 4, "reg11"), (12, 4, "reg12"),
    (13, 4, "reg13"), (14, 4, "reg14"), (15, 4, "reg15"), (16, 8, "tun_id"), (17, 6, "arp_sha"), (18, 6, "arp_tha"),
    (19, 16, "ipv6_src"), (20, 16, "ipv6_dst"), (21, 1, "icmpv6_type"), (22, 1, "icmpv6_code"), (23, 16, "nd_target"),
    (24, 6, "nd_sll"), (25, 6, "nd_tll"), (26, 1, "ip_frag"), (27, 4, "ipv6_label"), (28, 1, "ip_ecn"),
    (29, 1, "nw_ttl"), (30, 1, "mpls_ttl"), (31, 4, "tun_src"), (32, 4, "tun_dst"), (33, 4, "pkt_mark"),
    (34, 2, "tcp_flags"), (37, 4, "conj_id"), (105, 4, "ct_state"), (106, 2, "ct_zone"), (107, 4, "ct_mark"),
    (108, 16, "ct_label"), (111, 16, "xxreg0"), (112, 16, "xxreg1"), (113, 16, "xxreg2"), (114, 16, "xxreg3"),
    (119, 1, "ct_nw_proto"), (120, 4, "ct_nw_src"), (121, 4, "ct_nw_dst"), (122, 16, "ct_ipv6_src"),
    (123, 16, "ct_ipv6_dst"), (124, 2, "ct_tp_src"), (125, 2, "ct_tp_dst"),
];

#[rustfmt::skip]
const PACKET_REGISTERS: &[Row] = &[
    (0, 8, "xreg0"), (1, 8, "xreg1"), (2, 8, "xreg2"), (3, 8, "xreg3"), (4, 8, "xreg4"), (5, 8, "xreg5"),
    (6, 8, "xreg6"), (7, 8, "xreg7"),
];

/// Each class with its experimenter. A field that has several numbers is sent with the first.
const CLASSES: [(u16, Option<u32>, &[Row]); 6] = [
    (BASIC, None, STANDARD),
    (EXPERIMENTER, Some(ONF), &[(42, 2, "tcp_flags")]),
    (0, None, OLD),
    (1, None, NICIRA),
    (0x8001, None, PACKET_REGISTERS),
    (EXPERIMENTER, Some(WEIR), &[(1, 4, "out_port"), (2, 2, "minute_of_week")]),
];

#[derive(Debug)]
pub(super) struct WireField {
    /// Without a mask.
    pub header: Header,
    pub text: &'static str,
    pub name: Name,
}

pub(super) fn all() -> impl Iterator<Item = &'static WireField> + Clone {
    static ALL: LazyLock<Vec<WireField>> = LazyLock::new(|| {
        let rows = CLASSES.iter().flat_map(|&(class, id, rows)| rows.iter().map(move |row| (class, id, row)));
        rows.filter_map(|(class, experimenter, &(field, length, text))| {
            let header = Header { class, field, has_mask: false, length, experimenter };
            Some(WireField { header, text, name: Name::find(text)? })
        })
        .collect()
    });
    ALL.iter()
}

/// The error says what is not known.
pub(super) fn find(Header { class, field, experimenter, .. }: Header) -> Result<&'static WireField, String> {
    let number = |known: &WireField| (known.header.field, known.header.class, known.header.experimenter);
    all().find(|known| number(known) == (field, class, experimenter)).ok_or_else(|| match experimenter {
        Some(id) => format!("field {field} of experimenter {id:#x} is not supported"),
        None => format!("field {field} of class {class:#x} is not supported"),
    })
}

pub(super) fn narrow_port(port: u32) -> Option<u16> {
    Some(port as u16).filter(|&short| widen_port(short.into()) == port)
}

pub(super) fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte))
}

/// Why a value cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    Length,
    Value,
    OutsideMask,
}

impl WireField {
    pub fn takes_mask(&self) -> bool {
        self.name.takes_mask() || self.name.form == Form::Fragment
    }

    /// The standard forbids it for the ingress port.
    pub fn is_for_set_field(&self) -> bool {
        self.name.field.is_writable() && (self.header.class, self.header.field) != (BASIC, 0)
    }

    fn is_short_port(&self) -> bool {
        self.name.field == Field::InPort && self.header.length == 2
    }

    /// The bits that a value may have.
    fn wire_bits(&self) -> u128 {
        match self.name.form {
            Form::Tos => 0xfc,
            Form::VlanPresent => 0x1fff,
            _ if self.is_short_port() => 0xffff,
            _ => u128::MAX >> (128 - self.name.bits()),
        }
    }

    /// The bits of the key's field that this stands for.
    pub fn key_bits(&self) -> u128 {
        if self.is_short_port() { Field::InPort.ones() } else { self.name.place(self.wire_bits()) }
    }

    /// The value and the mask, as the key holds them.
    pub fn read(&self, oxm: &Oxm) -> Result<(u128, u128), Flaw> {
        if oxm.value.len() != usize::from(self.header.length) {
            return Err(Flaw::Length);
        }
        self.place(number(&oxm.value), oxm.mask.as_deref().map_or(u128::MAX, number))
    }

    /// Moves a value and its mask to where the key holds them.
    pub fn place(&self, value: u128, mask: u128) -> Result<(u128, u128), Flaw> {
        let bits = self.wire_bits();
        if value & !mask != 0 {
            return Err(Flaw::OutsideMask);
        }
        if value & !bits != 0 {
            return Err(Flaw::Value);
        }
        if self.is_short_port() && mask & bits == bits {
            return Ok((widen_port(value as u32).into(), Field::InPort.ones()));
        }
        Ok((self.name.place(value), self.name.place(mask & bits)))
    }

    /// The reverse of [`WireField::read`].
    pub fn write(&self, value: u128, mask: u128) -> Oxm {
        let Header { class, field, length, experimenter, .. } = self.header;
        let (wire, key) = (self.wire_bits(), self.key_bits());
        let bytes = |bits: u128| {
            let moved = (bits >> key.trailing_zeros() << wire.trailing_zeros()) & wire;
            moved.to_be_bytes()[16 - usize::from(length)..].to_vec()
        };
        Oxm { class, field, experimenter, value: bytes(value), mask: (mask & key != key).then(|| bytes(mask)) }
    }

    /// Whether packets can come from this port.
    pub fn is_ingress(value: u128) -> bool {
        matches!(value as u32, 0..=LAST_PORT | port::FIRST_BUILT_IN..port::MAX | port::CONTROLLER..)
    }

    /// The bits of a slice where they lie in the value. None if they do not all lie in it.
    pub fn span(&self, WireSlice { offset, bits, .. }: WireSlice) -> Option<u128> {
        let is_within = bits > 0 && u32::from(offset) + u32::from(bits) <= 8 * u32::from(self.header.length);
        is_within.then(|| u128::MAX >> (128 - bits) << offset)
    }

    pub fn is_whole(&self, slice: WireSlice) -> bool {
        self.span(slice).is_some_and(|span| self.wire_bits() & !span == 0)
    }

    /// The bits that `field[]` stands for. The one that says that there is a tag is not among them.
    pub fn whole(&self) -> Slice {
        let bits = self.name.place(self.wire_bits() & u128::MAX >> (128 - self.name.bits()));
        Slice { field: self.name.field, offset: bits.trailing_zeros() as u8, bits: bits.count_ones() as u8 }
    }

    /// None if the key lacks some of the bits.
    pub fn slice(&self, slice: WireSlice) -> Option<Slice> {
        let span = self.name.place(self.span(slice).filter(|span| span & !self.wire_bits() == 0)?);
        Some(Slice { field: self.name.field, offset: span.trailing_zeros() as u8, bits: slice.bits as u8 })
    }

    /// The reverse of [`WireField::slice`].
    pub fn wire_slice(&self, slice: Slice) -> Option<WireSlice> {
        let shift = self.wire_bits().trailing_zeros() as i16 - self.key_bits().trailing_zeros() as i16;
        let offset = u16::from(slice.offset).checked_add_signed(shift)?;
        Some(WireSlice { field: self.header, offset, bits: slice.bits.into() })
            .filter(|&wire| self.slice(wire) == Some(slice))
    }
}
