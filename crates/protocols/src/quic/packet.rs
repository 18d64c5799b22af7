//! Long-header packets, their protection, and the frames that an Initial packet may hold.

use aes::Aes128;
use aes::cipher::{BlockEncrypt, KeyInit};
use aes_gcm::{AeadInPlace, Aes128Gcm};

use super::keys::{Dialect, Keys};
use crate::reader::Reader;

pub struct Initial<'a> {
    pub version: u32,
    pub destination: &'a [u8],
    dialect: Dialect,
    /// Up to the packet number.
    header: &'a [u8],
    /// From the packet number on.
    protected: &'a [u8],
}

/// The Initial packets among those that a datagram holds.
pub fn initials(datagram: &[u8]) -> impl Iterator<Item = Initial<'_>> {
    let mut reader = Reader(datagram);
    std::iter::from_fn(move || {
        loop {
            let start = reader.0;
            let first = reader.u8().filter(|first| first & 0x80 != 0)?;
            let version = reader.u32()?;
            let dialect = Dialect::of(version)?;
            let (destination, _source) = (reader.prefixed(1)?, reader.prefixed(1)?);
            let is_initial = first >> 4 & 3 == dialect.initial_type;
            if is_initial {
                let _token = sized(&mut reader)?;
            }
            let protected = sized(&mut reader)?;
            if is_initial {
                let header = &start[..start.len() - reader.0.len() - protected.len()];
                return Some(Initial { version, destination, dialect, header, protected });
            }
        }
    })
}

impl Initial<'_> {
    /// The packet's number and frames, if the keys that come from `origin` authenticate it.
    pub fn open(&self, origin: &[u8], expected_number: u64) -> Option<(u64, Vec<u8>)> {
        let sample = self.protected.get(4..)?.first_chunk()?;
        let keys = self.dialect.client_keys(origin)?;
        let mask = keys.mask(sample);
        let mut header = self.header.to_vec();
        header[0] ^= mask[0] & 15;
        let width = usize::from(header[0] & 3) + 1;
        let (masked, sealed) = self.protected.split_at(width);
        header.extend(masked.iter().zip(&mask[1..]).map(|(byte, mask)| byte ^ mask));
        let truncated = Reader(&header[self.header.len()..]).number(width)?;
        let number = nearest(expected_number, truncated as u64, 1 << (8 * width));
        let (frames, tag) = sealed.split_last_chunk::<16>()?;
        let mut frames = frames.to_vec();
        let cipher = Aes128Gcm::new(&keys.key.into());
        cipher.decrypt_in_place_detached(&keys.nonce(number).into(), &header, &mut frames, tag.into()).ok()?;
        Some((number, frames))
    }
}

impl Keys {
    pub fn mask(&self, sample: &[u8; 16]) -> [u8; 16] {
        let mut block = (*sample).into();
        Aes128::new(&self.header.into()).encrypt_block(&mut block);
        block.into()
    }

    pub fn nonce(&self, number: u64) -> [u8; 12] {
        let mut nonce = self.iv;
        nonce[4..].iter_mut().zip(number.to_be_bytes()).for_each(|(byte, number)| *byte ^= number);
        nonce
    }
}

/// The number nearest to `expected` that is `truncated` modulo `window` (RFC 9000, A.3).
fn nearest(expected: u64, truncated: u64, window: u64) -> u64 {
    let lowest = (expected + 1).saturating_sub(window / 2);
    lowest + (truncated.wrapping_sub(lowest) & (window - 1))
}

/// Reads one frame, and returns its offset and data if it is a CRYPTO frame.
pub fn frame<'a>(reader: &mut Reader<'a>) -> Option<Option<(usize, &'a [u8])>> {
    match varint(reader)? {
        // PADDING and PING.
        0 | 1 => {}
        // ACK, without and with the three counts of ECN.
        kind @ (2 | 3) => {
            let (_largest, _delay, ranges) = (varint(reader)?, varint(reader)?, varint(reader)?);
            for _ in 0..ranges.saturating_mul(2).saturating_add(1 + 3 * (kind - 2)) {
                varint(reader)?;
            }
        }
        6 => return Some(Some((varint(reader)?, sized(reader)?))),
        // CONNECTION_CLOSE.
        0x1c => {
            let (_error, _frame, _reason) = (varint(reader)?, varint(reader)?, sized(reader)?);
        }
        _ => return None,
    }
    Some(None)
}

fn varint(reader: &mut Reader) -> Option<usize> {
    let first = reader.u8()?;
    let rest = reader.take((1 << (first >> 6)) - 1)?;
    rest.iter().fold(u64::from(first & 0x3f), |number, &byte| number << 8 | u64::from(byte)).try_into().ok()
}

fn sized<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let length = varint(reader)?;
    reader.take(length)
}
