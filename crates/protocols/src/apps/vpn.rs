//! WireGuard, OpenVPN and IKE (RFC 7296, 2408).

use super::view::{View, be16, be32, contains, frames, is_zero, le32};

pub fn wireguard(view: &View) -> Option<bool> {
    let (data, [last, _]) = (view.data, view.earlier);
    Some(match (le32(data, 0)?, view.len) {
        // A handshake has a key or a nonce where other protocols with small numbers have more zeros.
        (1, 148) | (2, 92) | (3, 64) => data.get(8..32)?.iter().filter(|&&byte| byte == 0).count() < 6,
        // Data names its receiver and counts up.
        (4, 32..) => {
            let step = le32(data, 8)?.wrapping_sub(le32(last, 8)?);
            data[..8] == last[..8] && !is_zero(&data[4..8]) && (1..=64).contains(&step) && le32(data, 12)? == 0
        }
        _ => false,
    })
}

// OpenVPN's first byte is an opcode and the number of a key, which is 0 at first.
const CONTROL: u8 = 4 << 3;
const ACK: u8 = 5 << 3;
const CLIENT_RESET: u8 = 7 << 3;
const SERVER_RESET: u8 = 8 << 3;
const CLIENT_RESET_WITH_KEY: u8 = 10 << 3;
const CONTROL_WITH_KEY: u8 = 11 << 3;

pub fn openvpn_datagram(view: &View) -> Option<bool> {
    is_openvpn(view.data, view.earlier[0], view.peer)
}

pub fn openvpn_stream(view: &View) -> Option<bool> {
    let mut own = frames(view.data);
    let (first, peer) = (own.next()?, frames(view.peer).next().unwrap_or_default());
    Some(is_openvpn(first, &[], peer) == Some(true) || is_openvpn(own.next()?, first, peer)?)
}

fn is_openvpn(packet: &[u8], last: &[u8], peer: &[u8]) -> Option<bool> {
    let session = packet.get(1..9).filter(|session| !is_zero(&session[..4]))?;
    let is_reset = |data: &[u8]| matches!(data, [CLIENT_RESET | CLIENT_RESET_WITH_KEY, ..]);
    Some(match (packet[0], &packet[9..]) {
        // No acks and message 0: bare, or behind the HMAC, the first id and the time of tls-auth.
        (CLIENT_RESET, [0, 0, 0, 0, 0]) => true,
        (CLIENT_RESET, [hmac @ .., 0, 0, 0, 1..=16, _, _, _, _, 0, 0, 0, 0, 0]) => hmac.len() >= 16,
        // With tls-crypt the id comes first, and the rest is hidden.
        (CLIENT_RESET, [0, 0, 0, 1..=16, ..]) => packet.len() == 54,
        (SERVER_RESET, rest) => is_reset(peer) && contains(rest, peer.get(1..9)?),
        (CONTROL | ACK | CONTROL_WITH_KEY, _) => {
            (is_reset(last) || matches!(last, [SERVER_RESET, ..])) && last.get(1..9)? == session
        }
        _ => false,
    })
}

pub fn ike(view: &View) -> Option<bool> {
    // Where it shares a port with ESP, four zeros come first.
    let marker = if be32(view.data, 0)? == 0 { 4 } else { 0 };
    let header = view.data.get(marker..marker + 28)?;
    let is_exchange = matches!(be16(header, 17)?, 0x1002..=0x1006 | 0x1020 | 0x2022..=0x202c);
    Some(is_exchange && be32(header, 24)? == view.len - marker)
}
