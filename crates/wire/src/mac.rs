//! MAC addresses, as bytes and as the numbers that keys and rules hold.

use crate::build::Mac;

#[inline]
pub fn bits([a, b, c, d, e, f]: Mac) -> u64 {
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

/// From the low 48 bits.
#[inline]
pub fn from_bits(bits: u64) -> Mac {
    let [_, _, mac @ ..] = bits.to_be_bytes();
    mac
}

/// Whether it names one station, and not a group.
#[inline]
pub fn is_unicast(mac: Mac) -> bool {
    mac[0] & 1 == 0
}

/// As in `02:00:00:00:00:0a`. It does without the machinery of formatting, since the history writes four for each connection.
pub fn text(mac: Mac) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    let mut text = String::with_capacity(3 * mac.len());
    mac.into_iter().for_each(|byte| text.extend([digit(byte >> 4), digit(byte & 15), ':']));
    text.pop();
    text
}
