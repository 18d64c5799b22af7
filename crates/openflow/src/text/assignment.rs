//! `set_field` and `load`: two spellings of one action.

use weir_engine::Action;
use weir_wire::Field;
use weir_wire::numbers::VLAN_PRESENT;

use super::error::{Fault, Parsed, quoted};
use super::names::{Form, Name};
use super::needs::{Known, Need};
use super::scan::split;
use super::{unsupported, value};

pub struct Assignment<'a> {
    /// The field as it was written.
    pub target: &'a str,
    pub name: Name,
    pub value: u128,
    pub mask: u128,
}

impl<'a> Assignment<'a> {
    /// `value[/mask]->field`
    pub fn set_field(text: &'a str) -> Parsed<'a, Self> {
        let (source, target) = sides(text)?;
        let name = field(target)?;
        let (value, mask) = name.read(source)?;
        Ok(Self { target, name, value, mask })
    }

    /// `number->field[]`, `number->field[bit]` or `number->field[first..last]`
    pub fn load(text: &'a str) -> Parsed<'a, Self> {
        let (source, destination) = sides(text)?;
        let (target, range) = split(destination, b'[');
        let name = field(target)?;
        let bit = |text| value::number_up_to(text, (name.bits() - 1).into()).map(|bit| bit as u32);
        let (first, last) = match range.map_or(Some(""), |range| range.strip_suffix(']')) {
            None => return Err(Fault::expected(destination, "field[] or field[first..last]")),
            Some("") => (0, name.bits() - 1),
            Some(range) => {
                let (first, last) = range.split_once("..").unwrap_or((range, range));
                (bit(first)?, bit(last)?)
            }
        };
        if first > last {
            return Err(Fault::new(destination, "the lower bit comes first").help(format!("write [{last}..{first}]")));
        }
        let width = last - first + 1;
        let (value, mask) = (value::number(source, width)? << first, value::ones(width) << first);
        match name.form {
            Form::Port | Form::Exit if width != name.bits() => {
                Err(Fault::new(destination, "a part of a port cannot be set"))
            }
            Form::Port | Form::Exit => Ok(Self { target, name, value: value::widen_port(value as u32).into(), mask }),
            _ => Ok(Self { target, name, value: name.place(value), mask: name.place(mask) }),
        }
    }

    pub fn action(self, known: &Known) -> Parsed<'a, Action> {
        let Self { target, name: Name { field, form, need }, value, mask } = self;
        if field == Field::CtMark {
            let fault = Fault::new(target, format!("{} can be set only inside ct()", quoted(target)));
            return Err(fault.help("write ct(commit,exec(set_field:1->ct_mark))"));
        }
        if !field.is_writable() {
            return Err(Fault::new(target, format!("{} cannot be changed", quoted(target))));
        }
        if matches!(field, Field::TpSrc | Field::TpDst) && known.meets(Need::Udp) && need == Need::Tcp {
            let help = format!("write udp_{}", &field.name()["tp_".len()..]);
            return Err(Fault::new(target, format!("in an action, {} is a TCP port", quoted(target))).help(help));
        }
        known.require(if form == Form::VlanPresent { Need::Tag } else { need }, target)?;
        // A part of a tag is set in a frame that has one, or gets one.
        let keeps_tag = matches!(form, Form::VlanPresent | Form::VlanPriority);
        let present = if keeps_tag { VLAN_PRESENT.into() } else { 0 };
        Ok(Action::Set { field, value: value | present, mask: mask | present })
    }
}

fn sides(text: &str) -> Parsed<'_, (&str, &str)> {
    text.split_once("->").ok_or_else(|| Fault::expected(text, "value->field"))
}

fn field(text: &str) -> Parsed<'_, Name> {
    let unknown = || Fault::unknown(text, "field", Name::ALL.iter().copied());
    Name::find_in_action(text).ok_or_else(|| unsupported::field(text).unwrap_or_else(unknown))
}
