//! SSH (RFC 4253), Telnet (RFC 854), RDP, VNC (RFC 6143) and SOCKS (RFC 1928).

use super::view::{View, be16, starts_with_any};

pub fn ssh(view: &View) -> Option<bool> {
    Some(starts_with_any(view.data, &["SSH-2.0-", "SSH-1.99-", "SSH-1.5-"]))
}

/// Each side opens by offering or asking for options.
pub fn telnet(view: &View) -> Option<bool> {
    let options = |data: &[u8]| data.chunks(3).take_while(|option| matches!(option, [255, 251..=254, 0..=49])).count();
    let own = options(view.data);
    Some(own > 0 && (own + options(view.peer) >= 2 || view.on(23)))
}

/// An X.224 connection request or its confirmation, with what RDP adds to them.
pub fn rdp_stream(view: &View) -> Option<bool> {
    let [3, 0, _, _, len, 0xe0 | 0xd0, _, _, _, _, 0, ref rest @ ..] = *view.data else { return Some(false) };
    let is_rdp = matches!(rest, [1..=3, _, 8, 0, ..]) || starts_with_any(rest, &["Cookie: ", "tsv://"]);
    Some(be16(view.data, 2)? == usize::from(len) + 5 && (is_rdp || len == 6 && view.on(3389)))
}

/// The SYN of MS-RDPEUDP is padded, acknowledges nothing, and gives both MTUs. Data has flags and a vector of acks.
pub fn rdp_datagram(view: &View) -> Option<bool> {
    let (data, sizes) = (view.data, 1132..=1232);
    let flags = be16(data, 6)?;
    let has_sizes = sizes.contains(&be16(data, 12)?) && sizes.contains(&be16(data, 14)?) && sizes.contains(&view.len);
    let is_syn = flags & 1 != 0 && has_sizes && (data.starts_with(&[0xff; 4]) || flags & 4 != 0);
    Some(is_syn || view.on(3389) && flags & !0x160 == 0x0c && be16(data, 8)? <= 16)
}

pub fn vnc(view: &View) -> Option<bool> {
    Some(matches!(view.data, [b'R', b'F', b'B', b' ', b'0', b'0', _, b'.', _, _, _, b'\n', ..]))
}

pub fn socks(view: &View) -> Option<bool> {
    Some(view.exchange(|request, answer| match (request, answer) {
        ([5, count @ 1..=9, methods @ ..], [5, chosen]) => {
            Some(methods.len() == usize::from(*count) && (methods.contains(chosen) || *chosen == 0xff))
        }
        ([4, 1 | 2, _, _, _, _, _, _, .., 0], [0, 90..=93, _, _, _, _, _, _]) => Some(true),
        _ => Some(false),
    }))
}
