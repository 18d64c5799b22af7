//! PostgreSQL, MySQL and MariaDB, and SQL Server's TDS.

use super::view::{View, be16, be32, contains, is_text, is_zero, le16, le32, split};

pub fn postgres(view: &View) -> Option<bool> {
    const CANCEL: usize = 1234 << 16 | 5678;
    const TLS: usize = 1234 << 16 | 5679;
    const GSS: usize = 1234 << 16 | 5680;
    let data = view.data;
    Some(match (be32(data, 0)?, be32(data, 4)?) {
        (8, TLS | GSS) | (16..=268, CANCEL) => true,
        (14..=10_000, 0x3_0000..0x3_0100) => contains(data, b"user\0"),
        // A query or the parse of one, answered by a message of the right kind.
        _ => {
            view.midstream
                && view.exchange(|query, answer| {
                    let is_query = matches!(query, [b'Q' | b'P', 0, 0, ..]) && *query.get(be32(query, 1)?)? == 0;
                    Some(is_query && matches!(answer, [b'T' | b'C' | b'E', 0, 0, ..] | [b'1', 0, 0, 0, 4, ..]))
                })
        }
    })
}

pub fn mysql(view: &View) -> Option<bool> {
    match view.data {
        // The greeting: the server's version, a connection id, a salt and a filler.
        [_, 0..=3, 0, 0, 10, rest @ ..] => {
            let (version, rest) = split(rest, 0)?;
            let is_version = matches!(version, [b'1'..=b'9', b'.', ..] | [b'1'..=b'9', b'0'..=b'9', b'.', ..]);
            Some(is_version && is_text(version) && *rest.get(12)? == 0)
        }
        // A refusal in its place: too many connections, or a host that is blocked or not allowed.
        [_, 0, 0, 0, 0xff, rest @ ..] => {
            Some(matches!(le16(rest, 0)?, 1040 | 1129 | 1130) && is_text(rest.get(2..10)?))
        }
        // The login in protocol 4.1: capabilities, a size, a character set and a filler.
        [_, 0..=7, 0, 1, rest @ ..] => Some(
            le16(view.data, 0)? >= 32 && le32(rest, 0)? & 0x200 != 0 && *rest.get(8)? != 0 && is_zero(rest.get(9..28)?),
        ),
        _ => Some(false),
    }
}

pub fn mssql(view: &View) -> Option<bool> {
    const BATCH: u8 = 1;
    const CALL: u8 = 3;
    const RESULT: u8 = 4;
    const TRANSACTION: u8 = 14;
    const LOGIN: u8 = 16;
    const PRELOGIN: u8 = 18;
    let [kind, 0..0x20, _, _, _, _, _, 0, ref body @ ..] = *view.data else { return Some(false) };
    let len = be16(view.data, 2)?.checked_sub(8)?;
    let is_utf16 = |text: &[u8]| text.chunks_exact(2).all(|pair| is_text(&pair[..1]) && pair[1] == 0);
    Some(match kind {
        // The first option is the version, whose value lies behind the table of options.
        PRELOGIN | RESULT if matches!(body, [0, 0, offset, 0, 6, ..] if offset % 5 == 1) => len >= 12,
        LOGIN => le32(body, 0)? == len && matches!(body.get(7)?, 0x70..=0x74),
        // Since version 7.2 a request opens with the header that names its transaction.
        BATCH | CALL | TRANSACTION if view.midstream && le32(body, 4)? == 18 => {
            le32(body, 0)? >= 22 && le16(body, 8)? == 2
        }
        BATCH if view.midstream => len % 2 == 0 && is_utf16(body.get(..12)?),
        CALL if view.midstream && le16(body, 0)? == 0xffff => matches!(le16(body, 2)?, 1..=15),
        CALL if view.midstream => 2 * le16(body, 0)? < len && is_utf16(body.get(2..12)?),
        _ => false,
    })
}
