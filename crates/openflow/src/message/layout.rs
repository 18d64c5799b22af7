//! How values lie on the wire. A layout is declared once, and both directions follow from it.

use std::borrow::Cow;
use std::net::IpAddr;

use weir_engine::Traffic;

use crate::error::{BadRequest, Refusal};
use crate::flow::{Instruction, WireAction, WireMatch};

pub(crate) trait Wire: Sized {
    /// Takes it off the front. A list takes all that is left.
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal>;

    fn put(&self, out: &mut Vec<u8>);

    fn take_whole(mut bytes: &[u8]) -> Result<Self, Refusal> {
        let value = Self::take(&mut bytes)?;
        if bytes.is_empty() { Ok(value) } else { Err(BadRequest::BadLen.into()) }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }
}

/// What knows its own end, so that lists can be made of it.
pub(crate) trait Record: Wire {}

pub(super) fn cut<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Refusal> {
    bytes.split_off(..length).ok_or(BadRequest::BadLen.into())
}

/// Cuts off a record that has its own length `at` bytes in.
pub(super) fn cut_record<'a>(bytes: &mut &'a [u8], at: usize) -> Option<&'a [u8]> {
    let length = usize::from(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    bytes.split_off(..length).filter(|_| length >= at + 2)
}

/// Fills in the length of what has been written since `start`. One that overflows is caught with the message's.
pub(super) fn put_length(out: &mut [u8], start: usize, at: usize) {
    let length = (out.len() - start) as u16;
    out[start + at..][..2].copy_from_slice(&length.to_be_bytes());
}

/// Declares structures. `=> N` skips that many bytes after a field. A record's length counts as such padding, unless it
/// comes first.
macro_rules! layout {
    ($(
        $(#[$doc:meta])*
        $name:ident $([length at $at:literal, else $error:expr])? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty $(=> $padding:literal)?,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $crate::message::layout::Record for $name {}

        impl $crate::message::layout::Wire for $name {
            fn take(bytes: &mut &[u8]) -> Result<Self, $crate::error::Refusal> {
                use $crate::message::layout::*;
                $(
                    let bytes = &mut cut_record(bytes, $at).ok_or($error)?;
                    cut(bytes, if $at == 0 { 2 } else { 0 })?;
                )?
                $(
                    let $field = Wire::take(bytes)?;
                    $(cut(bytes, $padding)?;)?
                )*
                Ok(Self { $($field),* })
            }

            fn put(&self, out: &mut Vec<u8>) {
                let _start = out.len();
                $(out.extend_from_slice(if $at == 0 { &[0; 2] } else { &[] });)?
                $(
                    self.$field.put(out);
                    $(out.extend_from_slice(&[0; $padding]);)?
                )*
                $($crate::message::layout::put_length(out, _start, $at);)?
            }
        }
    )*};
}

/// Declares an enum whose variant a number elsewhere chooses.
macro_rules! tagged {
    ($(#[$doc:meta])* $name:ident: $tag:ty {
        $($(#[$variant_doc:meta])* $variant:ident $(($value:ident: $type:ty))? = $number:tt,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant $(($type))?,)*
        }

        impl $name {
            pub fn tag(&self) -> $tag {
                match self {
                    $(Self::$variant { .. } => $number,)*
                }
            }

            /// None if the tag is not known.
            fn take_tagged(tag: $tag, mut bytes: &[u8]) -> Result<Option<Self>, $crate::error::Refusal> {
                let value = match tag {
                    $($number => Self::$variant $((<$type>::take(&mut bytes)?))?,)*
                    _ => return Ok(None),
                };
                <()>::take_whole(bytes).map(|()| Some(value))
            }

            fn put_untagged(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($value))? => { $($value.put(out))? })*
                }
            }
        }
    };
}

pub(super) use {layout, tagged};

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl Wire for $type {
            fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
                Wire::take(bytes).map(Self::from_be_bytes)
            }

            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64);

impl Record for u32 {}

impl<const N: usize> Wire for [u8; N] {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let (first, rest) = bytes.split_first_chunk().ok_or(BadRequest::BadLen)?;
        *bytes = rest;
        Ok(*first)
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl Wire for () {
    fn take(_: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(())
    }

    fn put(&self, _: &mut Vec<u8>) {}
}

impl Wire for Vec<u8> {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(std::mem::take(bytes).to_vec())
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl Wire for String {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(String::from_utf8_lossy(std::mem::take(bytes)).into_owned())
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

impl Wire for IpAddr {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        if bytes.len() == 4 { <[u8; 4]>::take(bytes).map(Self::from) } else { <[u8; 16]>::take(bytes).map(Self::from) }
    }

    fn put(&self, out: &mut Vec<u8>) {
        match self {
            IpAddr::V4(address) => address.octets().put(out),
            IpAddr::V6(address) => address.octets().put(out),
        }
    }
}

impl<T: Record> Wire for Vec<T> {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        std::iter::from_fn(|| (!bytes.is_empty()).then(|| T::take(bytes))).collect()
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|record| record.put(out));
    }
}

impl Record for Traffic {}

impl Wire for Traffic {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(Self { packets: Wire::take(bytes)?, bytes: Wire::take(bytes)? })
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.packets.put(out);
        self.bytes.put(out);
    }
}

impl Wire for WireMatch {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Self::decode(bytes)
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.encode(out);
    }
}

impl Wire for Vec<WireAction> {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        WireAction::decode_all(std::mem::take(bytes))
    }

    fn put(&self, out: &mut Vec<u8>) {
        WireAction::encode_all(self, out);
    }
}

impl Wire for Vec<Instruction> {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Instruction::decode_all(std::mem::take(bytes))
    }

    fn put(&self, out: &mut Vec<u8>) {
        Instruction::encode_all(self, out);
    }
}

/// Text in `N` bytes, filled up with zeros.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Name<const N: usize>(Vec<u8>);

impl<const N: usize> Name<N> {
    /// Cuts the text so that a zero follows it.
    pub fn new(text: &str) -> Self {
        Self(text[..text.floor_char_boundary(N - 1)].into())
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl<const N: usize> Wire for Name<N> {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(Self(cut(bytes, N)?.iter().copied().take_while(|&byte| byte != 0).collect()))
    }

    fn put(&self, out: &mut Vec<u8>) {
        let end = out.len() + N;
        out.extend_from_slice(&self.0);
        out.resize(end, 0);
    }
}

/// A type, a length and a value, padded to a multiple of 8 bytes. The length leaves the padding out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Property {
    pub kind: u16,
    pub value: Vec<u8>,
}

impl Property {
    pub(crate) fn new(kind: u16, value: &impl Wire) -> Self {
        Self { kind, value: value.to_bytes() }
    }

    /// The value of the first of that kind.
    pub(super) fn find<T: Wire>(all: &[Self], kind: u16) -> Result<Option<T>, Refusal> {
        all.iter().find(|it| it.kind == kind).map(|it| T::take_whole(&it.value)).transpose()
    }

    pub(super) fn put_with(kind: u16, out: &mut Vec<u8>, put_value: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        kind.put(out);
        0u16.put(out);
        put_value(out);
        put_length(out, start, 2);
        out.resize(start + (out.len() - start).next_multiple_of(8), 0);
    }

    pub(super) fn put_some<'a, T: Wire + 'a>(kind: u16, values: impl IntoIterator<Item = &'a T>, out: &mut Vec<u8>) {
        values.into_iter().for_each(|value| Self::put_with(kind, out, |out| value.put(out)));
    }
}

impl Record for Property {}

impl Wire for Property {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let mut record = cut_record(bytes, 2).ok_or(BadRequest::BadLen)?;
        cut(bytes, record.len().next_multiple_of(8) - record.len())?;
        let (kind, _length) = (u16::take(&mut record)?, u16::take(&mut record)?);
        Ok(Self { kind, value: record.to_vec() })
    }

    fn put(&self, out: &mut Vec<u8>) {
        Self::put_with(self.kind, out, |out| self.value.put(out));
    }
}
