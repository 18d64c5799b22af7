//! AMQP, MQTT and IRC (RFC 2812).

use super::view::{View, be16, be32, is_number, is_text, line, says, split};

pub fn amqp(view: &View) -> Option<bool> {
    match view.data {
        [b'A', b'M', b'Q', b'P', 0..=3, 0 | 1, 0..=9, 0..=10, ..] => Some(true),
        // A method of 0-9-1 has a class, and a marker at its end.
        [1, _, _, 0, 0, _, _, 0, 10 | 20 | 40 | 50 | 60 | 85 | 90, 0, ..] if view.midstream => {
            Some(*view.data.get(7 + be32(view.data, 3)?)? == 0xce)
        }
        _ => Some(false),
    }
}

pub fn mqtt(view: &View) -> Option<bool> {
    if view.midstream && view.exchange(|ping, pong| Some(ping == [0xc0, 0] && pong.starts_with(&[0xd0, 0]))) {
        return Some(true);
    }
    let (&kind, rest) = view.data.split_first()?;
    let (len, body) = rest.split_at(rest.iter().take(4).position(|&byte| byte < 0x80)? + 1);
    let len = len.iter().rev().fold(0, |len, &byte| len << 7 | usize::from(byte & 0x7f));
    Some(match kind {
        0x10 => body.starts_with(b"\0\x04MQTT") || body.starts_with(b"\0\x06MQIsdp"),
        // A message under a topic.
        0x30..=0x3d if view.midstream && view.on(1883) => {
            let topic = body.get(2..2 + be16(body, 0)?)?;
            (1..len).contains(&topic.len()) && is_text(topic)
        }
        _ => false,
    })
}

pub fn irc(view: &View) -> Option<bool> {
    let first = line(view.data)?;
    if let Some(prefixed) = first.strip_prefix(b":") {
        let (origin, rest) = split(prefixed, b' ')?;
        let (command, _) = split(rest, b' ')?;
        let is_command =
            command.len() == 3 && is_number(command) || says(command, &["NOTICE", "PRIVMSG", "JOIN", "CAP"]);
        return Some(is_command && is_text(origin) && origin.iter().any(|byte| b".!".contains(byte)));
    }
    let has =
        |command| view.data.split_inclusive(|&byte| byte == b'\n').filter_map(line).any(|line| says(line, &[command]));
    let is_login = says(first, &["NICK", "USER", "PASS", "CAP"]) && has("NICK") && has("USER");
    Some(is_login || first.starts_with(b"CAP LS") || first.starts_with(b"NOTICE AUTH :"))
}
