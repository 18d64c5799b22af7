//! The Internet checksum (RFC 1071, updated as in RFC 1624) and SCTP's CRC.

use crate::bytes::{be16, put};

/// A ones' complement sum under way.
///
/// It adds little-endian words, as most processors load them, and swaps the two bytes of the result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum(u64);

impl Sum {
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Self {
        Self::default().bytes(bytes)
    }

    /// Adds bytes that start at an even offset. An odd byte at the end is padded with zero.
    #[inline(always)]
    pub fn bytes(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<8>();
        let whole = match words.len() {
            ..16 => words.iter().map(|&word| u128::from(u64::from_le_bytes(word))).sum(),
            _ => sum_of_many(words),
        };
        let rest = match bytes.last_chunk() {
            Some(&last) => u64::from_le_bytes(last).unbounded_shr(64 - 8 * rest.len() as u32),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        self.add(whole as u64).add((whole >> 64) as u64).add(rest)
    }

    #[inline(always)]
    pub fn number(self, number: u64) -> Self {
        self.add(number.swap_bytes())
    }

    #[inline(always)]
    fn add(self, word: u64) -> Self {
        let (sum, carry) = self.0.overflowing_add(word);
        Self(sum + u64::from(carry))
    }

    /// The sum of the pseudo-header of either IP version.
    #[inline(always)]
    pub fn pseudo_header(src: &[u8], dst: &[u8], protocol: u8, length: usize) -> Self {
        Self::of(src).bytes(dst).number(u64::from(protocol) + length as u64)
    }

    /// The sum in 16 bits. Data that includes its own right checksum gives `0xffff`.
    #[inline(always)]
    pub fn fold(self) -> u16 {
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        ((half.wrapping_add(half.rotate_left(16)) >> 16) as u16).swap_bytes()
    }

    /// The value for a checksum field that was zero while it was summed.
    #[inline(always)]
    pub fn checksum(self) -> u16 {
        !self.fold()
    }
}

/// Without a chain of carries, so that it compiles to vector instructions. The wrapped sum of the words, less that of
/// their upper halves, is the exact sum of their lower halves.
#[inline(never)]
fn sum_of_many(words: &[[u8; 8]]) -> u128 {
    const LANES: usize = 8;
    let (mut wrapped, mut upper) = ([0u64; LANES], [0u64; LANES]);
    let (blocks, rest) = words.as_chunks::<LANES>();
    for block in blocks {
        for (lane, word) in block.iter().map(|&word| u64::from_le_bytes(word)).enumerate() {
            wrapped[lane] = wrapped[lane].wrapping_add(word);
            upper[lane] = upper[lane].wrapping_add(word >> 32);
        }
    }
    let [wrapped, upper] = [wrapped, upper].map(|lanes| lanes.into_iter().fold(0, u64::wrapping_add));
    let rest: u128 = rest.iter().map(|&word| u128::from(u64::from_le_bytes(word))).sum();
    rest + u128::from(wrapped.wrapping_sub(upper << 32)) + u128::from(upper)
}

/// A sum after data that summed to `old` was replaced by data that sums to `new`.
#[inline]
pub fn replace(sum: u16, old: u16, new: u16) -> u16 {
    Sum::default().number(sum.into()).number((!old).into()).number(new.into()).fold()
}

/// Recomputes the checksum of an IPv4 header, options included.
pub fn seal_ipv4(header: &mut [u8]) {
    put(header, 10, &[0, 0]);
    let checksum = Sum::of(header).checksum();
    put(header, 10, &checksum.to_be_bytes());
}

/// Finishes a [partial](crate::Checksum::Partial) Internet checksum, as a NIC would.
pub fn finish_partial(frame: &mut [u8], start: usize, offset: usize) {
    if let Some(covered) = frame.get_mut(start..).filter(|covered| be16(covered, offset).is_some()) {
        // Zero means "no checksum" in UDP, and equals 0xffff everywhere else.
        let checksum = Some(Sum::of(covered).checksum()).filter(|&sum| sum != 0).unwrap_or(0xffff);
        put(covered, offset, &checksum.to_be_bytes());
    }
}

/// The bytes that belong in the checksum field of an SCTP packet.
pub fn sctp(packet: &[u8]) -> [u8; 4] {
    let parts = [packet.get(..8).unwrap_or_default(), &[0; 4], packet.get(12..).unwrap_or_default()];
    parts.into_iter().fold(0, crc32c::crc32c_append).to_le_bytes()
}
