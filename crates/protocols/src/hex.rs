//! Bytes as hexadecimal text.

/// Two lower-case digits for each byte, with `separator` between bytes.
pub fn encode(bytes: &[u8], separator: &str) -> String {
    let mut text = String::with_capacity(bytes.len() * (2 + separator.len()));
    for byte in bytes {
        if !text.is_empty() {
            text.push_str(separator);
        }
        text.extend([byte >> 4, byte & 15].into_iter().filter_map(|digit| char::from_digit(digit.into(), 16)));
    }
    text
}

/// The value of up to eight digits.
pub(crate) fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, &digit| Some(number << 4 | char::from(digit).to_digit(16)?))
}

/// The byte that the first two digits stand for.
pub fn byte(text: &[u8]) -> Option<u8> {
    number(text.get(..2)?).map(|number| number as u8)
}
