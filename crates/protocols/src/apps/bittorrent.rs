//! BitTorrent: peers (BEP 3), the DHT (5), local discovery (14), UDP trackers (15) and uTP (29).

use super::view::{View, be16, contains, starts_with_any};

const HANDSHAKE: &[u8] = b"\x13BitTorrent protocol";
const TRACKER: &[u8] = b"\0\0\x04\x17\x27\x10\x19\x80\0\0\0\0";

pub fn stream(view: &View) -> Option<bool> {
    Some(view.data.starts_with(HANDSHAKE))
}

pub fn datagram(view: &View) -> Option<bool> {
    let data = view.data;
    let is_dht = starts_with_any(data, &["d1:", "d2:"]) && (contains(data, b"2:id20:") || contains(data, b"1:y1:e"));
    if is_dht || data.starts_with(TRACKER) || data.starts_with(b"BT-SEARCH * HTTP/1.1\r\n") {
        return Some(true);
    }
    Some(is_utp(data) && (data[20..].starts_with(HANDSHAKE) || view.exchange(is_acknowledged)))
}

fn is_utp(data: &[u8]) -> bool {
    data.len() >= 20 && matches!(data, [0x01 | 0x11 | 0x21 | 0x31 | 0x41, 0..=2, ..])
}

/// A SYN's answer has its connection id. From then on the ids of the two sides are neighbours.
fn is_acknowledged(packet: &[u8], answer: &[u8]) -> Option<bool> {
    let apart = (be16(packet, 2)?.wrapping_sub(be16(answer, 2)?) as i16).unsigned_abs();
    let behind = be16(packet, 16)?.wrapping_sub(be16(answer, 18)?) as u16;
    let is_pair =
        if packet[0] == 0x41 { answer[0] == 0x21 && apart == 0 && behind == 0 } else { apart == 1 && behind < 8 };
    Some(is_utp(packet) && is_utp(answer) && is_pair && be16(packet, 16)? != 0)
}
