//! `set_field` and `load`: two spellings of one action.

use weir_engine::Action;
use weir_engine::security::Shelf;
use weir_wire::Field;
use weir_wire::numbers::VLAN_PRESENT;

use super::error::{Fault, Parsed, quoted};
use super::names::{Form, Name};
use super::needs::{Known, Need};
use super::slice::{self, Bits};

pub struct Assignment<'a> {
    /// The field as it was written.
    pub target: &'a str,
    pub name: Name,
    pub value: u128,
    pub mask: u128,
}

impl<'a> Assignment<'a> {
    /// `value[/mask]->field`
    pub fn set_field(text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, Self> {
        let (source, target) = sides(text)?;
        let name = slice::field(target)?;
        let (value, mask) = name.read(source, shelf)?;
        Ok(Self { target, name, value, mask })
    }

    /// `number->field[]`, `number->field[bit]` or `number->field[first..last]`
    pub fn load(text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, Self> {
        let (source, destination) = sides(text)?;
        let bits = Bits::parse(destination)?;
        if bits.name.is_port() && !bits.is_whole() {
            return Err(Fault::new(destination, "a part of a port cannot be set"));
        }
        let (mut value, mut mask) = bits.holding(source)?;
        if bits.name.is_port() {
            let number = value.to_string();
            (value, mask) = bits.name.read(&number, shelf).map_err(|fault| fault.moved(source))?;
        }
        Ok(Self { target: bits.word, name: bits.name, value, mask })
    }

    pub fn action(self, known: &Known) -> Parsed<'a, Action> {
        let Self { target, name, value, mask } = self;
        let Name { field, form, .. } = name;
        ensure_writable(name, target, known)?;
        if form == Form::VlanPresent && (mask & !value) as u16 & VLAN_PRESENT != 0 {
            let help = format!("write set_field:{:#x}->vlan_vid or mod_vlan_vid:{value}", value as u16 | VLAN_PRESENT);
            return Err(Fault::new(target, format!("a value for {} needs the bit 0x1000", quoted(target))).help(help));
        }
        // A part of a tag is set in a frame that has one, or gets one.
        let keeps_tag = matches!(form, Form::VlanPresent | Form::VlanPriority);
        let present = if keeps_tag { VLAN_PRESENT.into() } else { 0 };
        Ok(Action::Set { field, value: value | present, mask: mask | present })
    }
}

/// Whether only the actions within `ct()` can set it.
pub fn is_of_connection(field: Field) -> bool {
    matches!(field, Field::CtMark | Field::CtLabel)
}

/// `target` is the field as it was written.
pub fn ensure_writable<'a>(name: Name, target: &'a str, known: &Known) -> Parsed<'a, ()> {
    if is_of_connection(name.field) {
        let fault = Fault::new(target, format!("{} can be set only inside ct()", quoted(target)));
        return Err(fault.help(format!("write ct(commit,exec(set_field:1->{}))", name.field.name())));
    }
    if !name.field.is_writable() {
        return Err(Fault::new(target, format!("{} cannot be changed", quoted(target))));
    }
    slice::ensure_there(name, target, known)?;
    known.require(if name.form == Form::VlanPresent { Need::Tag } else { Need::Nothing }, target)
}

pub fn sides(text: &str) -> Parsed<'_, (&str, &str)> {
    text.rsplit_once("->").ok_or_else(|| Fault::expected(text, "value->field"))
}
