//! Some bits of a field: `field`, `field[]`, `field[bit]` or `field[first..last]`.

use weir_wire::{Field, Slice};

use super::assignment::{ensure_writable, sides};
use super::error::{Fault, Parsed, quoted};
use super::names::{Form, Name};
use super::needs::{Known, Need};
use super::scan::split;
use super::{unsupported, value};

/// They are numbered as the name has them, which may not be as the key does.
#[derive(Clone, Copy)]
pub struct Bits<'a> {
    pub whole: &'a str,
    /// The field, without the range.
    pub word: &'a str,
    pub name: Name,
    first: u32,
    pub width: u32,
}

impl<'a> Bits<'a> {
    pub fn parse(text: &'a str) -> Parsed<'a, Self> {
        let (word, range) = split(text, b'[');
        let name = field(word)?;
        let top = width(word, name) - 1;
        let bit = |text| value::number_up_to(text, top.into()).map(|bit| bit as u32);
        let (first, last) = match range.map_or(Some(""), |range| range.strip_suffix(']')) {
            None => return Err(Fault::expected(text, "field[] or field[first..last]")),
            Some("") => (0, top),
            Some(range) => {
                let (first, last) = range.split_once("..").unwrap_or((range, range));
                (bit(first)?, bit(last)?)
            }
        };
        if first > last {
            return Err(Fault::new(text, "the lower bit comes first").help(format!("write [{last}..{first}]")));
        }
        Ok(Self { whole: text, word, name, first, width: last - first + 1 })
    }

    /// Whether the text begins with the name of a field.
    pub fn are_named(text: &str) -> bool {
        Name::find_in_action(split(text, b'[').0).is_some()
    }

    pub fn is_whole(&self) -> bool {
        self.width == width(self.word, self.name)
    }

    /// The value and the mask, as the key holds them, with which these bits are a number.
    pub fn holding(&self, number: &'a str) -> Parsed<'a, (u128, u128)> {
        let value = value::number(number, self.width)? << self.first;
        Ok((self.name.place(value), self.name.place(value::ones(self.width) << self.first)))
    }

    pub fn slice(&self) -> Parsed<'a, Slice> {
        let mask = self.name.place(value::ones(self.width) << self.first);
        if mask.count_ones() != self.width {
            let fault =
                Fault::new(self.whole, format!("the two lowest bits of {} are not supported", quoted(self.word)));
            return Err(fault.help("write ip_dscp for the upper six, and nw_ecn for these"));
        }
        Ok(Slice { field: self.name.field, offset: mask.trailing_zeros() as u8, bits: self.width as u8 })
    }

    /// For an action that reads them.
    pub fn source(&self, known: &Known) -> Parsed<'a, Slice> {
        ensure_there(self.name, self.word, known)?;
        self.slice()
    }

    /// For an action that sets them.
    pub fn destination(&self, known: &Known) -> Parsed<'a, Slice> {
        // Unlike `set_field`, this never adds a tag, so it need not know of one.
        let form = if self.name.form == Form::VlanPresent { Form::Masked } else { self.name.form };
        ensure_writable(Name { form, ..self.name }, self.word, known)?;
        self.slice()
    }

    /// For an action that reads a port from them.
    pub fn port(&self, known: &Known) -> Parsed<'a, Slice> {
        if self.width > 64 {
            return Err(Fault::new(self.whole, format!("a port is read from at most 64 bits, not {}", self.width)));
        }
        self.source(known)
    }

    pub fn ensure_matchable(&self) -> Parsed<'a, ()> {
        if self.is_whole() || self.name.takes_mask() {
            return Ok(());
        }
        Err(Fault::new(self.whole, format!("{} can be matched only as a whole", quoted(self.word))))
    }

    pub fn ensure_as_wide_as(&self, other: &Bits) -> Parsed<'a, ()> {
        if self.width == other.width {
            return Ok(());
        }
        let (one, another) = (quoted(self.whole), quoted(other.whole));
        let message = format!("{one} has {} bits, and {another} has {}", self.width, other.width);
        Err(Fault::new(self.whole, message).help("give the wider a range, as in reg0[0..15]"))
    }
}

/// `from->to`, which are equally wide.
pub fn pair(text: &str) -> Parsed<'_, (Bits<'_>, Bits<'_>)> {
    let (from, to) = sides(text)?;
    let (from, to) = (Bits::parse(from)?, Bits::parse(to)?);
    from.ensure_as_wide_as(&to)?;
    Ok((from, to))
}

pub fn field(text: &str) -> Parsed<'_, Name> {
    let unknown = || Fault::unknown(text, "field", Name::ALL.iter().copied());
    Name::find_in_action(text).ok_or_else(|| unsupported::field(text).unwrap_or_else(unknown))
}

/// Refuses an action's field, written as `word`, that the packet may lack.
pub fn ensure_there<'a>(name: Name, word: &'a str, known: &Known) -> Parsed<'a, ()> {
    let is_port = matches!(name.field, Field::TpSrc | Field::TpDst);
    if is_port && name.need == Need::Tcp && known.meets(Need::Udp) && !known.meets(Need::Tcp) {
        let help = format!("write udp_{}", &name.field.name()["tp_".len()..]);
        return Err(Fault::new(word, format!("in an action, {} is a TCP port", quoted(word))).help(help));
    }
    known.require(name.need, word)
}

/// Under its older names, a port has the 16 bits of OpenFlow 1.0.
fn width(word: &str, name: Name) -> u32 {
    if matches!(word, "in_port" | "NXM_OF_IN_PORT") { 16 } else { name.bits() }
}
