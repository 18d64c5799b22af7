//! TLS (RFC 8446, and 5246 for the hello in SSL 2's form) and DTLS (RFC 6347, 9147).

use super::view::{View, be16, is_tiled};

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
/// 16 KiB, and what encryption may add.
const MAX_RECORD: usize = 18 << 10;

pub fn tls(view: &View) -> Option<bool> {
    match *view.data {
        [20..=23, 3, 0..=3, ..] if view.midstream => Some((1..=MAX_RECORD).contains(&be16(view.data, 3)?)),
        [ALERT, 3, 0..=3, 0, 2, 2, ..] => Some(true),
        [ALERT | HANDSHAKE, 3, ..] => is_hello(view.data),
        [high @ 0x80..=0xff, low, 1, 3, 0..=3, ..] | [high @ 0x80..=0xff, low, 1, 0, 2, ..] => {
            let (ciphers, session, challenge) = (be16(view.data, 5)?, be16(view.data, 7)?, be16(view.data, 9)?);
            Some(be16(&[high & 0x7f, low], 0)? == 9 + ciphers + session + challenge && ciphers % 3 == 0)
        }
        _ => Some(false),
    }
}

/// A hello may be cut into records of any size, and servers skip warnings before it.
fn is_hello(mut data: &[u8]) -> Option<bool> {
    let records = std::iter::from_fn(|| {
        let [kind @ (ALERT | HANDSHAKE), 3, _, _, _, ref rest @ ..] = *data else { return None };
        let len = be16(data, 3).filter(|&len| len <= MAX_RECORD)?;
        let body;
        (body, data) = rest.split_at(len.min(rest.len()));
        Some(if kind == HANDSHAKE { body } else { &[] })
    });
    let mut message = records.flatten().copied();
    Some(matches!([message.next()?, message.next()?, message.nth(2)?], [1 | 2, 0 | 1, 3 | 0x7f]))
}

pub fn dtls(view: &View) -> Option<bool> {
    let record = |data: &[u8]| match *data {
        // Version 1.0 is the one from before the standard.
        [20..=24, 0xfe, 0xff | 0xfd, 0, _, 0, 0, ..] | [20..=24, 1, 0, 0, 0 | 1, 0, 0, ..] => {
            be16(data, 11).filter(|&len| len > 0).map(|len| 13 + len)
        }
        _ => None,
    };
    let size = record(view.data)?;
    Some(if view.data[1] == 0xfe { size <= view.len } else { is_tiled(view.data, record) })
}
