//! Parts of `metadata` and of the registers, and how flows ask for them and write them.

use std::fmt::{self, Display};

/// Some bits of `metadata`, or of a register.
#[derive(Clone, Copy)]
pub struct Slot {
    pub shift: u32,
    pub bits: u32,
}

/// A value for some bits of a word. As text it is `VALUE/MASK`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bits {
    pub value: u64,
    pub mask: u64,
}

impl Slot {
    pub fn of(self, value: impl Into<u64>) -> Bits {
        Bits { value: value.into() << self.shift, mask: ((1 << self.bits) - 1) << self.shift }
    }

    /// These are set, whatever the others are.
    pub fn having(self, flags: u8) -> Bits {
        Bits { value: u64::from(flags) << self.shift, mask: u64::from(flags) << self.shift }
    }

    /// Any value of one of [`Ranges::blocks`](crate::Ranges::blocks).
    pub fn within(self, (first, open): (u128, u32)) -> Bits {
        let Bits { value, mask } = self.of(first as u64);
        Bits { value, mask: mask & mask << open }
    }
}

impl Bits {
    pub fn and(self, other: Self) -> Self {
        Self { value: self.value | other.value, mask: self.mask | other.mask }
    }

    /// The action that writes them into `metadata`, with a comma behind it.
    pub fn set(self) -> String {
        if self.mask == 0 { String::new() } else { format!("set_field:{self}->metadata,") }
    }

    /// As a later part of a match, with a comma before it.
    pub fn test(self) -> String {
        if self.mask == 0 { String::new() } else { format!(",{}", metadata(self)) }
    }

    /// The instructions of plain OpenFlow, which cannot set `metadata` as a field.
    pub fn write_and_go(self, table: u8) -> String {
        format!("write_metadata:{self},goto_table:{table}")
    }
}

impl Display for Bits {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#x}/{:#x}", self.value, self.mask)
    }
}

/// The match for these bits, or nothing if there are none.
pub fn metadata(bits: Bits) -> String {
    if bits.mask == 0 { String::new() } else { format!("metadata={bits}") }
}
