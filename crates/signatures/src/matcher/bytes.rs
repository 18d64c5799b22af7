//! Finds literals in bytes, and reads numbers and base64 from them.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::rule::{Content, Reading};

const MAX_DIGITS: usize = 23;

/// Where a content first starts, and about how many bytes were read to find out.
pub fn find(content: &Content, haystack: &[u8]) -> (Option<usize>, usize) {
    let needle = &*content.bytes;
    let Some(last_start) = haystack.len().checked_sub(needle.len()) else { return (None, 0) };
    if !content.is_caseless {
        let found = content.finder().find(haystack);
        return (found, found.unwrap_or(last_start) + needle.len());
    }
    // The search goes by one byte of the needle: if it can, one that is rare in text.
    let at =
        needle.iter().position(|byte| !b"etaoinsrhlcdpmu \0/.<>\"=".contains(&byte.to_ascii_lowercase())).unwrap_or(0);
    let (Some(byte), mut work) = (needle.get(at), 0) else { return (Some(0), 0) };
    let mut starts =
        memchr::memchr2_iter(byte.to_ascii_lowercase(), byte.to_ascii_uppercase(), &haystack[at..=last_start + at]);
    let found = starts.find(|&start| {
        let same =
            needle.iter().zip(&haystack[start..]).take_while(|(left, right)| left.eq_ignore_ascii_case(right)).count();
        work += same;
        same == needle.len()
    });
    (found, found.unwrap_or(last_start) + work)
}

/// A number of `length` bytes at the start of `bytes`, and how many it took.
pub fn read_number(reading: &Reading, bytes: &[u8], length: u64) -> Option<(u64, usize)> {
    let own = bytes.get(..usize::try_from(length).ok()?)?;
    let push = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
    match reading.radix {
        Some(radix) => read_digits(if own.is_empty() { bytes } else { own }, radix),
        None if own.len() > 8 => None,
        None if reading.is_little_endian => Some((own.iter().rev().fold(0, push), own.len())),
        None => Some((own.iter().fold(0, push), own.len())),
    }
}

/// As C's `strtoull` does, which rules are written for.
fn read_digits(bytes: &[u8], radix: u32) -> Option<(u64, usize)> {
    let text = bytes.get(..MAX_DIGITS).unwrap_or(bytes);
    let (is_negative, unsigned) = match text.trim_ascii_start() {
        [sign @ (b'+' | b'-'), rest @ ..] => (*sign == b'-', rest),
        rest => (false, rest),
    };
    let (radix, digits) = match (radix, unsigned) {
        (0 | 16, [b'0', b'x' | b'X', digit, ..]) if digit.is_ascii_hexdigit() => (16, &unsigned[2..]),
        (0, [b'0', ..]) => (8, unsigned),
        (0, _) => (10, unsigned),
        _ => (radix, unsigned),
    };
    let count = digits.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count();
    let number = u64::from_str_radix(str::from_utf8(&digits[..count]).ok()?, radix).ok()?;
    Some((if is_negative { number.wrapping_neg() } else { number }, text.len() - digits.len() + count))
}

pub fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

/// Appends what the bytes decode to, up to the first that is not base64. Gives the count of those before it.
pub fn decode_base64(bytes: &[u8], out: &mut Vec<u8>) -> usize {
    static LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let count = bytes.iter().take_while(|byte| is_base64(byte)).count();
    // One letter alone is no byte, and nothing else can be wrong with these.
    LENIENT.decode_vec(&bytes[..count - usize::from(count % 4 == 1)], out).map_or(0, |()| count)
}
