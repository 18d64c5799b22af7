//! Modbus, DNP3 (IEEE 1815) and BACnet/IP.

use super::view::{View, be16, le16};

/// Its header is mostly zeros, so away from its port the answer must repeat the request's id, unit and function.
pub fn modbus(view: &View) -> Option<bool> {
    let is_message = |data: &[u8]| match *data {
        [_, _, 0, 0, 0, len @ 2..=254, _, function, ..] => {
            let is_whole = data.len() >= 6 + usize::from(len);
            is_whole && matches!(function & 0x7f, 1..=8 | 11 | 12 | 15..=17 | 20..=24 | 43 | 90)
        }
        _ => false,
    };
    let is_exchange = |request: &[u8], answer: &[u8]| {
        let is_fixed = matches!(request, [_, _, 0, 0, 0, 6, _, 1..=6, _, _, _, _]);
        Some(
            is_fixed
                && is_message(answer)
                && request[..2] == answer[..2]
                && request[6..8] == [answer[6], answer[7] & 0x7f],
        )
    };
    Some(view.on(502) && is_message(view.data) || view.exchange(is_exchange))
}

pub fn dnp3(view: &View) -> Option<bool> {
    let header @ [5, 0x64, 5..=255, ..] = view.data.get(..8)? else { return Some(false) };
    let shift = |crc: u16, _| if crc & 1 == 0 { crc >> 1 } else { crc >> 1 ^ 0xa6bc };
    let crc = header.iter().fold(0, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift));
    Some(le16(view.data, 8)? == usize::from(!crc))
}

pub fn bacnet(view: &View) -> Option<bool> {
    let has_network_layer = match view.data {
        [0x81, 9..=11, _, _, 1, ..] | [0x81, 4, _, _, _, _, _, _, _, _, 1, ..] => true,
        [0x81 | 0x82, 0..=12, ..] => false,
        _ => return Some(false),
    };
    Some(be16(view.data, 2)? == view.len && (has_network_layer || view.on(47808)))
}
