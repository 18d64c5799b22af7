//! QUIC (RFC 8999, 9000, 9369), its drafts, and Google's protocol of the same name.

use super::view::{View, be32, is_zero, le16, le32};

pub fn handshake(view: &View) -> Option<bool> {
    let data = view.data;
    if *data.first()? < 0x80 {
        // Until Q046, the version follows the flags and a connection id of 8 bytes.
        return Some(data[0] & 0x49 == 0x09 && is_google(data.get(9..13)?));
    }
    let version = be32(data, 1)?;
    if is_google(&data[1..5]) {
        return Some(true);
    }
    let is_draft = matches!(version, 0xff00_0001..=0xff00_0022 | 0xface_b000..=0xface_b01f | 0x709a_50c4);
    // Such a version asks the server for a list of its own, and its datagram must be as large as an Initial's.
    let is_reserved = version & 0x0f0f_0f0f == 0x0a0a_0a0a && view.len >= 1200 && data[0] >= 0xc0;
    let destination = usize::from(*data.get(5)?);
    let has_ids = destination <= 20 && *data.get(6 + destination)? <= 20;
    Some(is_draft || (matches!(version, 1 | 0x6b33_43cf) || is_reserved) && has_ids && view.len >= 25)
}

fn is_google(version: &[u8]) -> bool {
    matches!(version, [b'Q' | b'T', b'0', b'0'..=b'9', b'0'..=b'9'])
}

/// A short header shows only a fixed bit and the connection id; all that follows looks random.
pub fn midstream(view: &View) -> Option<bool> {
    let [last, before] = view.earlier;
    let id = view.data.get(1..5)?;
    let is_short = |data: &[u8]| matches!(data, [0x40..0x80, ..]) && data.get(1..5) == Some(id);
    let differs = view.data.get(21..24)? != last.get(21..24)?;
    Some(view.on(443) && !is_zero(id) && differs && [view.data, last, before].into_iter().all(is_short))
}

/// The server's name in the hello of Google's QUIC, which is in the clear up to Q046.
pub fn google_quic_host(datagram: &[u8]) -> Option<&[u8]> {
    let version = if *datagram.first()? < 0x80 { datagram.get(9..13)? } else { datagram.get(1..5)? };
    if !is_google(version) {
        return None;
    }
    // It opens the first stream frame, behind headers whose sizes vary with the version.
    let hello = &datagram[memchr::memmem::find(datagram.get(..64)?, b"CHLO")?..];
    let (tags, values) = hello.get(8..)?.split_at_checked(8 * le16(hello, 4)?)?;
    let mut start = 0;
    for tag in tags.chunks_exact(8) {
        let end = le32(tag, 4)?;
        if tag.starts_with(b"SNI\0") {
            return values.get(start..end);
        }
        start = end;
    }
    None
}
