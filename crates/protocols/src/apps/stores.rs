//! MongoDB, Redis and memcached.

use super::view::{View, be16, be32, is_number, is_text, le32, line, says, split, starts_with_any};

pub fn mongodb(view: &View) -> Option<bool> {
    const QUERY: usize = 2004;
    const COMPRESSED: usize = 2012;
    const MESSAGE: usize = 2013;
    let (len, opcode, first) = (le32(view.data, 0)?, le32(view.data, 12)?, le32(view.data, 16)?);
    let is_request = match opcode {
        MESSAGE => first & !0x1_0003 == 0 && *view.data.get(20)? <= 1,
        COMPRESSED => matches!(first, QUERY | MESSAGE),
        // The old operations name a database and a collection.
        2001 | 2002 | QUERY..=2006 => {
            let (name, _) = split(&view.data[20..], 0)?;
            first < 256 && is_text(name) && name.contains(&b'.')
        }
        _ => false,
    };
    Some(is_request && (26..=48_000_000).contains(&len))
}

pub fn redis(view: &View) -> Option<bool> {
    let is_inline = view.exchange(|command, answer| {
        let is_answer = starts_with_any(answer, &["+PONG\r\n", "-NOAUTH ", "-DENIED Redis "])
            || is_number(line(answer.strip_prefix(b"$")?)?);
        Some(is_answer && says(line(command)?, &["PING", "INFO", "GET", "CONFIG"]))
    });
    Some(is_inline || is_command(view.data)?)
}

/// An array of strings, of which the first is a word.
fn is_command(data: &[u8]) -> Option<bool> {
    let count = line(data.strip_prefix(b"*")?)?;
    let rest = data.get(count.len() + 3..)?.strip_prefix(b"$")?;
    let len = line(rest)?;
    let word = line(rest.get(len.len() + 2..)?)?;
    Some(is_number(count) && word.first()?.is_ascii_alphabetic() && str::from_utf8(len).ok()?.parse() == Ok(word.len()))
}

pub fn memcached_stream(view: &View) -> Option<bool> {
    let is_exchange = view.exchange(|request, answer| {
        let is_text =
            starts_with_any(answer, &["VALUE ", "END\r\n", "STAT ", "VERSION ", "DELETED\r\n", "NOT_FOUND\r\n"]);
        Some(is_request(request)? && (is_text || is_binary(answer, 0x81)? && request[0] == 0x80))
    });
    Some(is_exchange || is_store(view.data) == Some(true) || view.on(11211) && is_request(view.data)?)
}

/// A datagram has an id, its number and the count of its kind before the request.
pub fn memcached_datagram(view: &View) -> Option<bool> {
    let [_, _, 0, 0, 0, 1, 0, 0, request @ ..] = view.data else { return Some(false) };
    Some(is_store(request) == Some(true) || is_request(request)?)
}

fn is_request(data: &[u8]) -> Option<bool> {
    const COMMANDS: &[&str] = &[
        "get ",
        "gets ",
        "gat ",
        "delete ",
        "incr ",
        "decr ",
        "touch ",
        "stats",
        "version",
        "flush_all",
        "mg ",
        "ms ",
    ];
    Some(is_binary(data, 0x80) == Some(true) || starts_with_any(line(data)?, COMMANDS))
}

/// A key, its flags, its lifetime and its size.
fn is_store(data: &[u8]) -> Option<bool> {
    if !starts_with_any(data, &["set ", "add ", "replace ", "append ", "prepend ", "cas "]) {
        return Some(false);
    }
    let mut words = line(data)?.split(|&byte| byte == b' ');
    Some([words.nth(2)?, words.next()?, words.next()?].into_iter().all(is_number))
}

fn is_binary(data: &[u8], magic: u8) -> Option<bool> {
    let [first, 0..=0x24, 0, _, extras @ 0..=20, 0, ..] = *data else { return Some(false) };
    Some(
        first == magic && data.len() >= 24 && (be16(data, 2)? + usize::from(extras)..1 << 24).contains(&be32(data, 8)?),
    )
}
