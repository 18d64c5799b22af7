//! Values, ports and bit ranges as they are written.

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, Ipv6Addr};

use weir_engine::ct_state;
use weir_wire::{Field, Slice};

use crate::text::names::{EXTENSIONS, FRAGMENTS, Form, Name, TCP_FLAGS};
use crate::text::needs::{Known, Need};
use crate::text::ports;

/// The field under the name by which an action knows it, in a packet of which this is known.
pub fn name_in_action(field: Field, known: &Known) -> (&'static str, Name) {
    let word = match field {
        Field::TpSrc if known.meets(Need::Udp) => "udp_src",
        Field::TpDst if known.meets(Need::Udp) => "udp_dst",
        Field::TpSrc if known.meets(Need::Sctp) => "sctp_src",
        Field::TpDst if known.meets(Need::Sctp) => "sctp_dst",
        Field::IcmpType if known.meets(Need::Icmpv6) => "icmpv6_type",
        Field::IcmpCode if known.meets(Need::Icmpv6) => "icmpv6_code",
        _ => field.name(),
    };
    (word, Name::find(word).unwrap_or(Name { field, form: Form::Masked, need: Need::Nothing }))
}

pub struct Port(pub u32);

impl Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match ports::reserved_name(self.0) {
            Some(name) => out.write_str(name),
            None => self.0.fmt(out),
        }
    }
}

/// A value without a mask.
pub struct Plain(pub Name, pub u128);

impl Display for Plain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let &Self(name, bits) = self;
        match name.form {
            Form::Mac => {
                let [.., a, b, c, d, e, f] = bits.to_be_bytes();
                write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
            }
            Form::Address if name.bits() == 32 => Ipv4Addr::from_bits(bits as u32).fmt(out),
            Form::Address => Ipv6Addr::from_bits(bits).fmt(out),
            _ if name.is_port() => Port(ports::widen(bits as u32)).fmt(out),
            _ if matches!(name.field, Field::EthType | Field::VlanTci) => write!(out, "{bits:#06x}"),
            Form::Masked if name.bits() >= 32 && bits > 9 => write!(out, "{bits:#x}"),
            _ => bits.fmt(out),
        }
    }
}

/// A value and its mask.
pub struct Masked(pub Name, pub u128, pub u128);

impl Display for Masked {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let &Self(name, value, mask) = self;
        let (ones, length) = (name.field.ones(), mask.count_ones());
        let fragment = || FRAGMENTS.iter().find(|&&(_, is, of)| (is.into(), of.into()) == (value, mask));
        match name.form {
            Form::Fragment if let Some((word, ..)) = fragment() => out.write_str(word),
            Form::CtState => flags(out, value, mask, &ct_state::NAMES),
            Form::TcpFlags if mask != ones => flags(out, value, mask, &TCP_FLAGS),
            Form::Extensions if mask != ones => flags(out, value, mask, &EXTENSIONS),
            Form::TcpFlags | Form::Extensions => write!(out, "{value:#x}"),
            _ if mask == ones || name.is_port() && mask == 0xffff => Plain(name, value).fmt(out),
            Form::Address if mask == ones & !ones.unbounded_shr(length) => {
                write!(out, "{}/{length}", Plain(name, value))
            }
            Form::Address | Form::Mac => write!(out, "{}/{}", Plain(name, value), Plain(name, mask)),
            _ => write!(out, "{value:#x}/{mask:#x}"),
        }
    }
}

fn flags(out: &mut fmt::Formatter, value: u128, mask: u128, names: &[&str]) -> fmt::Result {
    let mut asked = names.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0);
    asked.try_for_each(|(bit, name)| write!(out, "{}{name}", if value >> bit & 1 != 0 { '+' } else { '-' }))
}

/// Bits of a field, in a packet of which this is known.
pub struct Range<'k>(pub Slice, pub &'k Known);

impl Display for Range<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Slice { field, offset, bits } = self.0;
        let end = u32::from(offset) + u32::from(bits);
        let (word, width) = match field {
            Field::InPort if end <= 16 => ("in_port", 16),
            Field::InPort => ("in_port_oxm", 32),
            // These are wider in Open vSwitch.
            Field::ArpOp | Field::CtState => (field.name(), 0),
            _ => (name_in_action(field, self.1).0, field.bits()),
        };
        match bits {
            _ if u32::from(bits) == width => write!(out, "{word}[]"),
            1 => write!(out, "{word}[{offset}]"),
            _ => write!(out, "{word}[{offset}..{}]", end - 1),
        }
    }
}

pub struct Bytes<'b>(pub &'b [u8]);

impl Display for Bytes<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, byte)| write!(out, "{}{byte:02x}", if at > 0 { "." } else { "" }))
    }
}
