//! The fields that actions read and write.

use weir_engine::Action;
use weir_wire::Slice;
use weir_wire::numbers::VLAN_PRESENT;

use super::Lowering;
use crate::error::{BadAction, Refusal};
use crate::flow::fields::{self, Flaw, WireField};
use crate::flow::{Header, Oxm, WireSlice};
use crate::text::is_of_connection;
use crate::text::names::Form;
use crate::text::needs::Need;

/// Bits for a field, as the key holds them.
pub(super) struct Assignment {
    pub target: &'static WireField,
    pub value: u128,
    pub mask: u128,
}

pub(super) fn find(header: Header) -> Result<&'static WireField, Refusal> {
    fields::find(header).map_err(|why| BadAction::BadSetType.because(why))
}

pub(super) fn resolve(slice: WireSlice) -> Result<(&'static WireField, Slice), Refusal> {
    let field = find(slice.field)?;
    Ok((field, field.slice(slice).ok_or_else(|| flawed(field, Flaw::Length))?))
}

fn flawed(field: &WireField, flaw: Flaw) -> Refusal {
    match flaw {
        Flaw::Length => BadAction::BadSetLen.because(format!("`{}` has not these bits", field.text)),
        Flaw::Value | Flaw::OutsideMask => {
            BadAction::BadSetArgument.because(format!("`{}` has no such value", field.text))
        }
    }
}

pub(super) fn check_writable(field: &WireField) -> Result<(), Refusal> {
    let why = match field.name.field {
        writable if writable.is_writable() => return Ok(()),
        mark if is_of_connection(mark) => "can be set only inside ct()",
        _ => "cannot be changed",
    };
    Err(BadAction::BadSetType.because(format!("`{}` {why}", field.text)))
}

impl Assignment {
    pub fn of(oxm: &Oxm) -> Result<Self, Refusal> {
        let target = find(oxm.header())?;
        let (value, mask) = target.read(oxm).map_err(|flaw| flawed(target, flaw))?;
        Ok(Self { target, value, mask })
    }

    pub fn load(to: WireSlice, value: u128) -> Result<Self, Refusal> {
        let target = find(to.field)?;
        let placed = target.span(to).ok_or(Flaw::Length).and_then(|span| match value.unbounded_shr(to.bits.into()) {
            0 => target.place(value << to.offset, span),
            _ => Err(Flaw::Value),
        });
        let (value, mask) = placed.map_err(|flaw| flawed(target, flaw))?;
        Ok(Self { target, value, mask })
    }
}

impl Lowering<'_, '_> {
    pub(super) fn set_field(&self, oxm: &Oxm) -> Result<Action, Refusal> {
        let assignment = Assignment::of(oxm)?;
        if oxm.mask.is_some() {
            return Err(BadAction::BadSetArgument.because("`set_field` takes no mask in OpenFlow 1.3"));
        }
        check_writable(assignment.target)?;
        if !assignment.target.is_for_set_field() {
            return Err(BadAction::BadSetType.because("`set_field` cannot change the ingress port"));
        }
        self.assign(assignment)
    }

    pub(super) fn assign(&self, Assignment { target, value, mask }: Assignment) -> Result<Action, Refusal> {
        check_writable(target)?;
        let name = target.name;
        if name.is_port() && mask != name.field.ones() {
            return Err(BadAction::BadSetLen.because("a part of a port cannot be set"));
        }
        if name.is_port() && !WireField::is_ingress(value) {
            return Err(flawed(target, Flaw::Value));
        }
        if name.form == Form::VlanPresent && (mask & !value) as u16 & VLAN_PRESENT != 0 {
            return Err(BadAction::BadSetArgument.because("a value for `vlan_vid` needs the bit 0x1000"));
        }
        self.require(if name.form == Form::VlanPresent { Need::Tag } else { name.need }, target.text)?;
        // A part of a tag is set in a frame that has one, or gets one.
        let present = if matches!(name.form, Form::VlanPresent | Form::VlanPriority) { VLAN_PRESENT.into() } else { 0 };
        Ok(Action::Set { field: name.field, value: value | present, mask: mask | present })
    }

    pub(super) fn source(&self, slice: WireSlice) -> Result<Slice, Refusal> {
        let (field, slice) = resolve(slice)?;
        self.require(field.name.need, field.text).map(|()| slice)
    }

    pub(super) fn destination(&self, slice: WireSlice) -> Result<Slice, Refusal> {
        check_writable(find(slice.field)?)?;
        self.source(slice)
    }
}
