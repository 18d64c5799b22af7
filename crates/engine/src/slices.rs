//! Values that actions take from some bits of one field, and put into another.

use weir_wire::numbers::tcp;
use weir_wire::{Field, FlowKey, Slice};

use crate::{Action, port};

/// Open vSwitch's own field for the port has 16 bits, as in OpenFlow 1.0.
const SHORT_IN_PORT: Slice = Slice { field: Field::InPort, offset: 0, bits: 16 };

pub fn read(key: &FlowKey, from: Slice) -> u128 {
    (key.get(from.field) & from.mask()) >> from.offset
}

/// The value and the mask that put the low bits of `value` into a slice.
pub fn place(value: u128, to: Slice) -> (u128, u128) {
    match to {
        SHORT_IN_PORT => (port::widen(value as u16).into(), Field::InPort.ones()),
        _ => (value << to.offset & to.mask(), to.mask()),
    }
}

pub fn load(value: u128, to: Slice) -> Action {
    let (value, mask) = place(value, to);
    Action::Set { field: to.field, value, mask }
}

/// The port for a number of 16 or 32 bits. None if nothing can be sent there.
pub fn port(value: u128) -> Option<u32> {
    let port = u16::try_from(value).map(port::widen).or(u32::try_from(value)).ok()?;
    (matches!(port, 1..port::MAX | port::IN_PORT | port::NORMAL..=port::LOCAL) && port != port::ROUTER).then_some(port)
}

/// Whether more than rules and other moves can see what is written there.
pub fn has_effect(to: Slice) -> bool {
    !to.field.is_register() && to.field != Field::Metadata
}

impl Action {
    /// The bits of the key that decide what it does, unless it can have no shortcut.
    pub(crate) fn reads(&self) -> Vec<Slice> {
        let flag = |flag: u8| Slice { field: Field::TcpFlags, offset: flag.trailing_zeros() as u8, bits: 1 };
        match self {
            Action::Move { from, .. } | Action::Push(from) | Action::OutputField(from) => vec![*from],
            Action::Ct(ct) => ct.exec.iter().flat_map(Action::reads).chain(ct.zone_from).collect(),
            Action::ChooseLink(choice) => choice.among.into_iter().collect(),
            Action::FinTimeout { .. } => vec![flag(tcp::FIN), flag(tcp::RST)],
            _ => Vec::new(),
        }
    }

    /// The field to which it gives a value.
    pub(crate) fn writes(&self) -> Option<Field> {
        match *self {
            Action::Set { field, .. } => Some(field),
            Action::Move { to, .. } | Action::Pop(to) => Some(to.field),
            _ => None,
        }
    }
}
