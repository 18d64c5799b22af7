//! SMTP (RFC 5321), IMAP (RFC 9051) and POP3 (RFC 1939). A greeting counts alone only if it names the protocol.

use super::view::{View, contains, line, says, split, starts_with_any};

pub fn smtp(view: &View) -> Option<bool> {
    let first = line(view.data)?;
    let is_greeting =
        starts_with_any(first, &["220 ", "220-"]) && (contains(first, b"ESMTP") || contains(first, b" SMTP"));
    let is_envelope = first.get(..10).is_some_and(|start| start.eq_ignore_ascii_case(b"MAIL FROM:"));
    Some(is_greeting || is_envelope || says(first, &["EHLO", "HELO", "LHLO"]))
}

pub fn imap(view: &View) -> Option<bool> {
    const COMMANDS: &[&str] = &[
        "CAPABILITY",
        "LOGIN",
        "AUTHENTICATE",
        "STARTTLS",
        "ID",
        "NOOP",
        "LOGOUT",
        "SELECT",
        "EXAMINE",
        "LIST",
        "STATUS",
        "FETCH",
        "UID",
        "IDLE",
    ];
    let is_greeting = |data: &[u8]| starts_with_any(data, &["* OK ", "* PREAUTH "]);
    let is_exchange = view.exchange(|command, answer| {
        let (tag, command) = split(line(command)?, b' ')?;
        let (answered, _) = split(line(answer)?, b' ')?;
        Some(
            says(command, COMMANDS) && (is_greeting(answer) || view.midstream && (answered == b"*" || answered == tag)),
        )
    });
    Some(is_exchange || is_greeting(view.data) && contains(line(view.data)?, b"IMAP"))
}

pub fn pop3(view: &View) -> Option<bool> {
    let is_exchange = view.exchange(|command, answer| {
        let command = line(command)?;
        let is_later = view.midstream && says(command, &["PASS", "STAT", "LIST", "UIDL", "RETR", "TOP", "DELE"]);
        Some(answer.starts_with(b"+OK") && (is_later || says(command, &["CAPA", "USER", "APOP", "AUTH", "STLS"])))
    });
    Some(is_exchange || view.data.starts_with(b"+OK ") && contains(line(view.data)?, b"POP"))
}
