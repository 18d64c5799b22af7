//! What runs a network: NTP, syslog, SNMP, sFlow, DHCP, OpenFlow and BGP.

use super::view::{View, be16, be32, ber, is_number, is_text, is_tiled, is_zero, split};

/// RFC 5905. Away from its port, the fields must be those of a healthy clock.
pub fn ntp(view: &View) -> Option<bool> {
    let [first, stratum, poll, precision, ..] = *view.data else { return None };
    let (version, mode) = (first >> 3 & 7, first & 7);
    if view.on(123) {
        return Some(match (version, mode) {
            (1..=4, 1..=5) => view.len >= 48 && view.len.is_multiple_of(4) && stratum <= 16,
            // Control messages, and the private ones of ntpd.
            (1..=4, 6) => stratum & 0x1f <= 12 && 12 + be16(view.data, 10)? <= view.len,
            (2..=4, 7) => matches!(poll, 0 | 2 | 3) && precision <= 45 && view.len >= 8,
            _ => false,
        });
    }
    let is_healthy = stratum <= 16 && poll <= 17 && matches!(precision, 0 | 0xe0..) && be16(view.data, 4)? <= 1;
    let has_time = be16(view.data, 8)? <= 16 && !is_zero(view.data.get(40..44)?);
    Some(matches!((version, mode), (3 | 4, 3 | 4)) && view.len == 48 && is_healthy && has_time)
}

pub fn syslog_datagram(view: &View) -> Option<bool> {
    is_syslog(view.data)
}

/// RFC 6587 puts a length before each message, or a line feed behind it.
pub fn syslog_stream(view: &View) -> Option<bool> {
    let digits = view.data.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count();
    is_syslog(if digits == 0 { view.data } else { view.data[digits..].strip_prefix(b" ")? })
}

/// Senders agree on nothing but a priority before text.
fn is_syslog(data: &[u8]) -> Option<bool> {
    let (priority, text) = split(data.strip_prefix(b"<")?.get(..9)?, b'>')?;
    Some(is_number(priority) && (priority.len() < 3 || priority.len() == 3 && priority <= &b"191"[..]) && is_text(text))
}

pub fn snmp(view: &View) -> Option<bool> {
    let (0x30, len, fields) = ber(view.data)? else { return Some(false) };
    let is_message = match fields {
        [2, 1, 0 | 1, rest @ ..] => {
            let (4, community, rest) = ber(rest)? else { return Some(false) };
            matches!(rest.get(community)?, 0xa0..=0xa8)
        }
        [2, 1, 3, rest @ ..] => matches!(ber(rest)?, (0x30, _, [2, ..])),
        _ => false,
    };
    Some(is_message && view.data.len() - fields.len() + len <= view.len)
}

/// The agent's address and counters, and then samples that fill the datagram.
pub fn sflow(view: &View) -> Option<bool> {
    let [0, 0, 0, version @ (2 | 4 | 5), 0, 0, 0, family @ (1 | 2), ref rest @ ..] = *view.data else {
        return Some(false);
    };
    let rest = rest.get(if family == 1 { 4 } else { 16 } + if version == 5 { 12 } else { 8 }..)?;
    let is_filled = version == 5 && is_tiled(rest.get(4..)?, |sample| be32(sample, 4)?.checked_add(8));
    Some((1..256).contains(&be32(rest, 0)?) && be32(rest, 4)? != 0 && (is_filled || view.on(6343)))
}

pub fn dhcp(view: &View) -> Option<bool> {
    Some(matches!(view.data, [1 | 2, _, 0..=16, ..]) && view.data.get(236..240)? == [99, 130, 83, 99])
}

pub fn dhcpv6(view: &View) -> Option<bool> {
    let options = match view.data.first()? {
        1..=11 => view.data.get(4..)?,
        12 | 13 => view.data.get(34..)?,
        _ => return Some(false),
    };
    Some(view.on(547) && be16(options, 0)? < 256 && is_tiled(options, |option| Some(4 + be16(option, 2)?)))
}

/// Both sides open with a hello, which since 1.3.1 may list versions.
pub fn openflow(view: &View) -> Option<bool> {
    let is_hello = |data: &[u8]| matches!(data, [1..=6, 0, 0, 8 | 16, _, _, _, _, ..]);
    let has_versions = matches!(view.data, [4..=6, 0, 0, 16, _, _, _, _, 0, 1, 0, 8, ..]);
    let is_likely = view.on(6653) || view.on(6633);
    let is_later =
        || is_tiled(view.data, |data| be16(data, 2).filter(|&len| len >= 8 && matches!(data, [1..=6, 1..=35, ..])));
    let is_start = has_versions || is_hello(view.data) && (is_likely || is_hello(view.peer));
    Some(is_start || view.midstream && is_likely && !view.data.is_empty() && is_later())
}

pub fn bgp(view: &View) -> Option<bool> {
    Some(view.data.starts_with(&[0xff; 16]) && be16(view.data, 16)? >= 19 && matches!(view.data.get(18)?, 1..=5))
}
