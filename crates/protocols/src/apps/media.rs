//! Calls and streams: SIP, RTSP, STUN (RFC 8489, 3489), RTP and RTCP (RFC 3550, 4571), and Discord's voice.

use super::view::{View, be16, be32, frames, is_tiled, opens_like_http};

const STUN_COOKIE: usize = 0x2112_a442;

pub fn sip(view: &View) -> Option<bool> {
    opens_like_http(view.data, "SIP/2.")
}

pub fn rtsp(view: &View) -> Option<bool> {
    Some(opens_like_http(view.data, "RTSP/1.")? || opens_like_http(view.data, "RTSP/2.")?)
}

pub fn stun_datagram(view: &View) -> Option<bool> {
    let data = view.data;
    // A TURN channel may carry the message.
    if matches!(data, [0x40..0x50, ..]) {
        return Some(be16(data, 2)? + 4 == view.len && has_cookie(&data[4..])?);
    }
    if 20 + be16(data, 2)? != view.len {
        return Some(false);
    }
    // The first version has no cookie, and few kinds of message.
    let attribute = |data: &[u8]| Some(4 + be16(data, 2).filter(|_| data[..2] != [0, 0])?);
    Some(has_cookie(data)? || matches!(data, [0 | 1, 1 | 2 | 0x11, ..]) && is_tiled(data.get(20..)?, attribute))
}

/// A connectivity check (RFC 8445) is a binding request with a priority. It clears the way for another protocol.
pub fn is_ice_check(message: &[u8]) -> bool {
    let next = |&at: &usize| Some(at + 4 + be16(message, at + 2)?.next_multiple_of(4));
    message.starts_with(&[0, 1]) && std::iter::successors(Some(20), next).any(|at| be16(message, at) == Some(0x24))
}

/// ICE puts a length before each message, and TURN does not.
pub fn stun_stream(view: &View) -> Option<bool> {
    Some(has_cookie(view.data)? || has_cookie(&view.data[2..])? && be16(view.data, 0)? == 20 + be16(view.data, 4)?)
}

fn has_cookie(message: &[u8]) -> Option<bool> {
    Some(be32(message, 4)? == STUN_COOKIE && message[0] < 0x40)
}

/// One header proves nothing, so it must follow another from the same source.
pub fn rtp_datagram(view: &View) -> Option<bool> {
    Some(view.earlier.iter().any(|earlier| follows(view.data, earlier) == Some(true)))
}

pub fn rtp_stream(view: &View) -> Option<bool> {
    let first = frames(view.data).next()?;
    follows(view.data.get(first.len() + 4..)?, first)
}

fn follows(packet: &[u8], earlier: &[u8]) -> Option<bool> {
    // The types between are RTCP's.
    let is_rtp = |data: &[u8]| matches!(*data, [0x80..0xc0, kind, ..] if matches!(kind & 0x7f, 0..=34 | 96..));
    let step = be16(packet, 2)?.wrapping_sub(be16(earlier, 2)?) as u16;
    let time = be32(packet, 4)?.wrapping_sub(be32(earlier, 4)?) as i32;
    let is_next = (1..=16).contains(&step) && time.unsigned_abs() < 1 << 20;
    Some(is_rtp(packet) && is_rtp(earlier) && is_next && be32(packet, 8)? == be32(earlier, 8)?)
}

/// It opens with a report, whose length follows from its count of sources. The rest may be encrypted.
pub fn rtcp(view: &View) -> Option<bool> {
    let [first @ 0x80..=0x87, kind @ (200 | 201), ..] = *view.data else { return Some(false) };
    let words = if kind == 200 { 6 } else { 1 } + 6 * usize::from(first & 7);
    Some(be16(view.data, 2)? == words && 4 + 4 * words <= view.len)
}

/// A client first asks the voice server for its own address, or pings it.
pub fn discord(view: &View) -> Option<bool> {
    Some(matches!((view.data, view.len), ([0, 1 | 2, 0, 70, ..], 74) | ([0x13, 0x37, 0xca, 0xfe, ..], 8)))
}
