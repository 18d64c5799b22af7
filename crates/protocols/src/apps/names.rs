//! DNS (RFC 1035) and its local kin, NetBIOS (RFC 1002) and WHOIS (RFC 3912).

use super::view::{View, be16, is_text, line};

const HEADER: usize = 12;

pub fn dns_datagram(view: &View) -> Option<bool> {
    is_dns(view, view.data, view.len)
}

pub fn dns_stream(view: &View) -> Option<bool> {
    is_dns(view, view.data.get(2..)?, be16(view.data, 0)?)
}

pub fn llmnr(view: &View) -> Option<bool> {
    Some(view.on(5355) && dns_datagram(view)?)
}

/// It may have many questions or none, and uses the top bit of the class.
pub fn mdns(view: &View) -> Option<bool> {
    if !view.on(5353) || view.on(53) {
        return Some(false);
    }
    let (flags, questions, answers) = (be16(view.data, 2)?, be16(view.data, 4)?, be16(view.data, 6)?);
    let class = be16(view.data, name_end(view.data)? + 2)?;
    Some(flags & 0x780f == 0 && (1..256).contains(&(questions + answers)) && matches!(class & 0x7fff, 1 | 255))
}

fn is_dns(view: &View, message: &[u8], len: usize) -> Option<bool> {
    let (flags, questions) = (be16(message, 2)?, be16(message, 4)?);
    let (is_response, opcode) = (flags & 0x8000 != 0, flags >> 11 & 15);
    if questions != 1 || !matches!(opcode, 0 | 2 | 4 | 5) {
        return Some(false);
    }
    let records = be16(message, 6)? + be16(message, 8)? + be16(message, 10)?;
    let end = name_end(message)? + 4;
    let (kind, class) = (be16(message, end - 4)?, be16(message, end - 2)?);
    let rest = len.checked_sub(end)?;
    // A record takes at least 11 bytes. Servers overlook what trails the last one, and truncate their own answers.
    let fits = rest >= 11 * records && (records > 0 || rest == 0) && (is_response || opcode == 5 || records <= 3);
    Some(kind != 0 && matches!(class, 1 | 3 | 4 | 254 | 255) && (fits || view.on(53)))
}

/// The first name has nothing before it to point to.
fn name_end(message: &[u8]) -> Option<usize> {
    let mut at = HEADER;
    while at < HEADER + 255 {
        match *message.get(at)? {
            0 => return Some(at + 1),
            len @ 1..64 => at += 1 + usize::from(len),
            _ => break,
        }
    }
    None
}

/// The name service and the datagram service.
pub fn netbios_datagram(view: &View) -> Option<bool> {
    let data = view.data;
    if is_netbios_name(data.get(HEADER..)?) {
        return Some(matches!(be16(data, name_end(data)?)?, 0x0a | 0x20 | 0x21) && !view.on(53));
    }
    match *data {
        [0x10..=0x12, 0..0x20, ..] => Some(is_netbios_name(data.get(14..)?)),
        [0x14..=0x16, 0..0x20, ..] => Some(is_netbios_name(data.get(10..)?)),
        _ => Some(false),
    }
}

pub fn netbios_session(view: &View) -> Option<bool> {
    Some(matches!(view.data, [0x81, 0, 0, 68..=255, name @ ..] if is_netbios_name(name)))
}

/// Sixteen bytes, each half of which is written as a letter.
fn is_netbios_name(data: &[u8]) -> bool {
    matches!(data.get(..33), Some([32, letters @ ..]) if letters.iter().all(|letter| (b'A'..=b'P').contains(letter)))
}

/// A line of text, answered by more text, is all that the protocol has.
pub fn whois(view: &View) -> Option<bool> {
    Some(view.on(43) && is_text(line(view.data).filter(|line| !line.is_empty())?))
}
