//! Checked packet views, flow keys, checksums and builders.
//!
//! A [`Frame`] is bytes in a buffer. [`Headers::parse`] reads it once into a [`FlowKey`], which rules match, and a
//! [`Layout`], which says where each header lies. [`Packet`] reads through that layout and [`Editor`] writes through
//! it, keeping the key and the checksums right. No input makes any of them panic: what cannot be read is a [`Flaw`].

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod build;
mod bytes;
pub mod checksum;
pub mod discovery;
mod edit;
mod encapsulation;
mod extensions;
mod field;
pub mod fragment;
mod frame;
mod key;
mod layout;
pub mod locks;
pub mod mac;
pub mod numbers;
pub mod offload;
mod packet;
mod parse;
mod prefetch;
mod ranges;
mod rewrite;
mod tuple;

pub use edit::{EditError, Editor};
pub use encapsulation::Dialect;
pub use field::{Field, Slice};
pub use frame::{Checksum, Detour, Frame, HEADROOM, Meta, Reassembled, Tunnel};
pub use key::{FlowKey, KEY_WORDS, LABEL_WORD};
pub use layout::{Flaw, Layer, Layout};
pub use packet::{Packet, Quote, Segment};
pub use parse::{Headers, MAX_EXTENSION_HEADERS, MAX_VLAN_TAGS};
pub use prefetch::prefetch;
pub use ranges::Ranges;
pub use tuple::{Address, Tuple, is_unicast};

/// A name, and a function that a fuzzer may call with any bytes.
pub type FuzzTarget = (&'static str, fn(&[u8]));
