//! A frame seen as [fields](crate::Field): what pairs its copies, how they differ, and merging them.

use crate::Fields;

/// Where the fields of a frame lie. Any bytes have one: what cannot be read counts as payload.
#[derive(Clone, Debug, Default)]
pub struct Anatomy {}

/// A finished frame, with no offload left to do.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub bytes: &'a [u8],
    pub anatomy: &'a Anatomy,
}

impl Anatomy {
    pub fn of(_bytes: &[u8]) -> Self {
        Self {}
    }

    /// It is whole TCP, UDP or ICMP with nothing odd about it, so merging gives exactly what the sequence would.
    pub fn is_mergeable(&self) -> bool {
        false
    }
}

impl View<'_> {
    /// Equal for frames that do not differ in these fields.
    pub fn digest(self, _fields: Fields, _seed: u64) -> u64 {
        0
    }

    pub fn differences(self, _other: View) -> Fields {
        Fields::NONE
    }

    /// Writes this frame to `out` with some fields taken from others, and with its lengths and checksums made right.
    pub fn merge(self, _others: &[(View, Fields)], _out: &mut Vec<u8>) {}
}
