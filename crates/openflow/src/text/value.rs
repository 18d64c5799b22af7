//! Numbers, addresses and flags.

use std::net::Ipv6Addr;
use std::ops::RangeInclusive;

use super::error::{Fault, Parsed, quoted};
use super::scan::split;

const LAST_TABLE: u128 = 254;
/// Half of what fits in an OpenFlow message.
const MAX_BYTES: usize = 32_768;

pub const fn ones(bits: u32) -> u128 {
    u128::MAX >> (128 - bits)
}

/// A decimal or hexadecimal number of at most `bits` bits.
#[inline]
pub fn number(text: &str, bits: u32) -> Parsed<'_, u128> {
    number_up_to(text, ones(bits))
}

pub fn number_up_to(text: &str, max: u128) -> Parsed<'_, u128> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        _ => (text, 10),
    };
    if digits.is_empty() || !digits.bytes().all(|digit| char::from(digit).is_digit(radix)) {
        return Err(not_a_number(text));
    }
    match u128::from_str_radix(digits, radix) {
        Ok(8..) if radix == 10 && digits.starts_with('0') => {
            let fault = Fault::new(text, format!("{} is ambiguous: Open vSwitch may read it as octal", quoted(text)));
            Err(fault.help("leave out the leading zero, or write 0x for hexadecimal"))
        }
        Ok(value) if value <= max => Ok(value),
        _ if radix == 16 => Err(Fault::new(text, format!("{} is too large: the most is {max:#x}", quoted(text)))),
        _ => Err(Fault::new(text, format!("{} is too large: the most is {max}", quoted(text)))),
    }
}

pub fn number_within(text: &str, range: RangeInclusive<u128>) -> Parsed<'_, u128> {
    match number_up_to(text, *range.end())? {
        number if range.contains(&number) => Ok(number),
        _ => Err(Fault::new(text, format!("{} is too small: the least is {}", quoted(text), range.start()))),
    }
}

#[cold]
fn not_a_number(text: &str) -> Box<Fault<'_>> {
    let fault = Fault::expected(text, "a number");
    match text.split_once(['-', ':']) {
        Some((low, high)) if is_decimal(low) && is_decimal(high) => {
            fault.help("there are no ranges: write several rules with masks, as 1024/0xfc00 for 1024 to 2047")
        }
        _ => fault,
    }
}

pub fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

pub fn table(text: &str) -> Parsed<'_, u8> {
    if !is_decimal(text) {
        return Err(Fault::expected(text, "a table number").help("tables have no names, and are numbered in decimal"));
    }
    Ok(number_up_to(text, LAST_TABLE)? as u8)
}

/// `value` or `value/mask`, both read by `read`.
#[inline]
pub fn masked<'a>(text: &'a str, bits: u32, read: impl Fn(&'a str) -> Parsed<'a, u128>) -> Parsed<'a, (u128, u128)> {
    let (value, mask) = split(text, b'/');
    Ok((read(value)?, mask.map_or(Ok(ones(bits)), read)?))
}

/// An IP address, with a prefix length or a mask if it has one.
pub fn network(text: &str, bits: u32) -> Parsed<'_, (u128, u128)> {
    let read = if bits == 32 { ipv4 } else { ipv6 };
    match split(text, b'/') {
        (address, Some(length)) if !length.contains(['.', ':']) => {
            let address = read(address)?;
            match length.parse::<u32>() {
                Ok(length) if length <= bits => Ok((address, ones(bits) & !ones(bits).unbounded_shr(length))),
                _ => Err(Fault::expected(length, &format!("a prefix length from 0 to {bits}, or a mask"))),
            }
        }
        _ => masked(text, bits, read),
    }
}

pub fn ipv4(text: &str) -> Parsed<'_, u128> {
    octets(text, b'.', 10, 4).ok_or_else(|| {
        let fault = Fault::expected(text, "an IPv4 address");
        if text.parse::<Ipv6Addr>().is_ok() { fault.help("IPv6 addresses go in ipv6_src and ipv6_dst") } else { fault }
    })
}

pub fn ipv6(text: &str) -> Parsed<'_, u128> {
    text.parse().map(Ipv6Addr::to_bits).map_err(|_| Fault::expected(text, "an IPv6 address"))
}

pub fn mac(text: &str) -> Parsed<'_, u128> {
    octets(text, b':', 16, 6).ok_or_else(|| Fault::expected(text, "a MAC address such as 02:00:00:00:00:01"))
}

#[inline]
fn octets(text: &str, separator: u8, radix: u32, count: usize) -> Option<u128> {
    let (mut address, mut seen) = (0u64, 0);
    for digits in text.as_bytes().split(|&byte| byte == separator) {
        if !(1..=3).contains(&digits.len()) {
            return None;
        }
        let octet = digits.iter().try_fold(0, |sum, &digit| Some(sum * radix + char::from(digit).to_digit(radix)?))?;
        address = address << 8 | u64::from(u8::try_from(octet).ok()?);
        seen += 1;
    }
    (seen == count).then_some(address.into())
}

/// `+a-b` asks about the flags that it names. `a|b` and a plain number ask about all. `names` start at the lowest bit.
pub fn flags<'a>(text: &'a str, names: &[&str]) -> Parsed<'a, (u128, u128)> {
    let bits = names.len() as u32;
    let bit = |name: &'a str| match names.iter().position(|known| *known == name) {
        Some(position) => Ok(1 << position),
        None if name.is_empty() => Err(Fault::expected(name, "a flag")),
        None => Err(Fault::unknown(name, "flag", names.iter().copied())),
    };
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return masked(text, bits, |text| number(text, bits));
    }
    if !text.starts_with(['+', '-']) {
        return Ok((text.split('|').try_fold(0, |all, name| bit(name).map(|bit| all | bit))?, ones(bits)));
    }
    let (mut value, mut mask) = (0, 0);
    for (sign, name) in text.matches(['+', '-']).zip(text[1..].split(['+', '-'])) {
        let bit = bit(name)?;
        if mask & bit != 0 {
            return Err(Fault::new(name, format!("the flag {} is given twice", quoted(name))));
        }
        mask |= bit;
        value |= if sign == "+" { bit } else { 0 };
    }
    Ok((value, mask))
}

/// Pairs of hexadecimal digits, with or without dots between them.
pub fn bytes(text: &str) -> Parsed<'_, Box<[u8]>> {
    let pairs = text.split('.').flat_map(|run| run.as_bytes().chunks(2));
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let bytes: Option<Box<[u8]>> =
        pairs.map(|pair| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8)).collect();
    match bytes {
        Some(bytes) if bytes.len() <= MAX_BYTES => Ok(bytes),
        Some(_) => Err(Fault::new(text, format!("there are more than {MAX_BYTES} bytes"))),
        None => Err(Fault::expected(text, "pairs of hexadecimal digits, as in 01.ff")),
    }
}
