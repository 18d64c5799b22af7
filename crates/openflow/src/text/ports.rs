//! Ports, by number and by name.

use weir_engine::port;
use weir_engine::security::Shelf;

use super::error::{Fault, Parsed, quoted};
use super::value::is_decimal;

/// OpenFlow 1.0 numbers its reserved ports from here on, and Open vSwitch keeps to that.
const FIRST_RESERVED: u32 = 0xff00;

const RESERVED: [(&str, u32); 9] = [
    ("IN_PORT", port::IN_PORT),
    ("TABLE", port::TABLE),
    ("NORMAL", port::NORMAL),
    ("FLOOD", port::FLOOD),
    ("ALL", port::ALL),
    ("CONTROLLER", port::CONTROLLER),
    ("LOCAL", port::LOCAL),
    ("ANY", port::ANY),
    ("NONE", port::ANY),
];

const ROUTER: &str = "ROUTER";

/// Only `out_port` has this name, and only in capitals, since many a port is called so.
pub fn is_router(text: &str, shelf: &dyn Shelf) -> bool {
    text == ROUTER && !shelf.has_port(text) || is_decimal(text) && text.parse() == Ok(port::ROUTER)
}

/// Gives a 16-bit port number the 32 bits of OpenFlow 1.3.
pub fn widen(number: u32) -> u32 {
    if (FIRST_RESERVED..=0xffff).contains(&number) { number | 0xffff_0000 } else { number }
}

pub fn reserved(name: &str) -> Option<u32> {
    RESERVED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, number)| number)
}

pub fn reserved_name(number: u32) -> Option<&'static str> {
    RESERVED.iter().chain(&[(ROUTER, port::ROUTER)]).find(|(_, known)| *known == number).map(|&(name, _)| name)
}

/// Any port that OpenFlow can name.
pub fn any<'a>(text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, u32> {
    if !is_decimal(text) {
        return reserved(text).map_or_else(|| named(text, shelf), Ok);
    }
    match text.parse() {
        Ok(number @ (..=0xffff | port::FIRST_BUILT_IN..)) => Ok(widen(number)),
        _ => Err(Fault::new(text, format!("{} is too large: ports end at {}", quoted(text), FIRST_RESERVED - 1))),
    }
}

/// Without quotes, a name must look like one, so that a slip such as `-1` or `1/2` is not taken for it.
fn named<'a>(text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, u32> {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let name = match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(name) if name.contains(['\\', '"']) => {
            return Err(Fault::new(text, "escapes in a port's name are not supported").help("write its number"));
        }
        Some(name) if !name.is_empty() => name,
        None if is_plain || shelf.has_port(text) => text,
        _ => return Err(Fault::expected(text, "a port's number or name")),
    };
    shelf.port(name).map_err(|why| Fault::new(text, format!("unknown port {}", quoted(name))).help(why))
}

/// A port that packets can come from.
pub fn ingress<'a>(text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, u32> {
    match any(text, shelf)? {
        number @ (..port::MAX | port::CONTROLLER | port::LOCAL | port::ANY) => Ok(number),
        number => Err(unsupported(text, number)),
    }
}

/// A port that packets can be sent to.
pub fn egress<'a>(text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, u32> {
    match any(text, shelf)? {
        0 => Err(Fault::new(text, "there is no port 0: ports are numbered from 1")),
        number @ (..port::MAX | port::SINK | port::IN_PORT | port::NORMAL..=port::LOCAL) => Ok(number),
        number => Err(unsupported(text, number)),
    }
}

pub fn unsupported(text: &str, number: u32) -> Box<Fault<'_>> {
    let name = reserved_name(number).unwrap_or(text);
    Fault::new(text, format!("the reserved port {} is not supported here", quoted(name)))
}
