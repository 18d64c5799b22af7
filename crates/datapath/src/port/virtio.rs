//! The virtio-net header, in which packet sockets and TAP say what is left to do to a frame.

use weir_wire::offload::Segmentation;
use weir_wire::{Checksum, Meta};

pub const HEADER_LEN: usize = 10;

pub type Header = [u8; HEADER_LEN];

const NEEDS_CHECKSUM: u8 = 1;
const DATA_VALID: u8 = 2;

const TCP_V4: u8 = 1;
const TCP_V6: u8 = 4;
const UDP_SEGMENTS: u8 = 5;
const ECN: u8 = 0x80;

/// `meta` with what the header adds to it. None for a kind of segmentation that weir does not know.
#[inline]
pub fn read(header: &Header, meta: Meta) -> Option<Meta> {
    let number = |at: usize| u16::from_ne_bytes([header[at], header[at + 1]]);
    let checksum = if header[0] & NEEDS_CHECKSUM != 0 {
        Checksum::Partial { start: number(6), offset: number(8) }
    } else if header[0] & DATA_VALID != 0 {
        Checksum::Valid
    } else {
        Checksum::Unverified
    };
    let segment_size = match header[1] & !ECN {
        0 => 0,
        TCP_V4 | TCP_V6 | UDP_SEGMENTS => number(4),
        _ => return None,
    };
    Some(Meta { checksum, segment_size, ..meta })
}

/// The header that leaves a partial checksum, and any segmentation, to the kernel.
#[inline]
pub fn write(start: u16, offset: u16, segmentation: Option<&Segmentation>) -> Header {
    let (kind, headers, size) = match segmentation {
        None => (0, 0, 0),
        Some(plan) if !plan.is_tcp => (UDP_SEGMENTS, plan.payload, plan.size),
        Some(plan) => {
            let version = if plan.is_ipv6() { TCP_V6 } else { TCP_V4 };
            (version | if plan.has_cwr { ECN } else { 0 }, plan.payload, plan.size)
        }
    };
    let mut header = [NEEDS_CHECKSUM, kind, 0, 0, 0, 0, 0, 0, 0, 0];
    header[2..].copy_from_slice([headers as u16, size as u16, start, offset].map(u16::to_ne_bytes).as_flattened());
    header
}
