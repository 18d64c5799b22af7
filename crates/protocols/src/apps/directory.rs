//! Kerberos (RFC 4120), LDAP (RFC 4511), RADIUS (RFC 2865) and DCE/RPC.

use super::view::{View, be16, be32, ber, is_tiled, le16};

const INTEGER: u8 = 2;
const STRING: u8 = 4;
const SEQUENCE: u8 = 0x30;

pub fn kerberos_datagram(view: &View) -> Option<bool> {
    is_kerberos(view.data)
}

pub fn kerberos_stream(view: &View) -> Option<bool> {
    Some(be32(view.data, 0)? < 1 << 20 && is_kerberos(&view.data[4..])?)
}

/// The version is 5, and the message's type repeats its tag.
fn is_kerberos(data: &[u8]) -> Option<bool> {
    let (tag @ (0x6a..=0x6f | 0x7e), _, rest) = ber(data)? else { return Some(false) };
    let (SEQUENCE, _, fields) = ber(rest)? else { return Some(false) };
    Some(matches!(*fields, [0xa0 | 0xa1, 3, INTEGER, 1, 5, 0xa1 | 0xa2, 3, INTEGER, 1, kind, ..] if kind == tag & 0x1f))
}

pub fn ldap(view: &View) -> Option<bool> {
    let (SEQUENCE, whole, rest) = ber(view.data)? else { return Some(false) };
    let (INTEGER, id @ 1..=4, rest) = ber(rest)? else { return Some(false) };
    let (operation, len, fields) = ber(rest.get(id..)?)?;
    let is_operation = match operation {
        // A bind has a version, an extended request an OID, and a result its code.
        0x60 => matches!(fields, [INTEGER, 1, 2 | 3, STRING, ..]),
        0x77 => matches!(fields, [0x80, _, b'0'..=b'2', b'.', ..]),
        0x61 | 0x65 | 0x67 | 0x69 | 0x6b | 0x78 => matches!(fields, [10, 1, _, STRING, ..]),
        // A search has its scope behind the name, and an entry or a change its attributes.
        0x63 | 0x64 | 0x66 | 0x68 => {
            let (STRING, name, rest) = ber(fields)? else { return Some(false) };
            matches!(rest.get(name..)?, [10, 1, 0..=3, ..] | [SEQUENCE, ..])
        }
        _ => false,
    };
    Some(is_operation && len < whole && whole < 1 << 24)
}

pub fn radius(view: &View) -> Option<bool> {
    if !matches!(view.data.first()?, 1..=5 | 11..=13 | 40..=45) || be16(view.data, 2)? != view.len {
        return Some(false);
    }
    let attributes = view.data.get(20..)?;
    let size = |attribute: &[u8]| matches!(attribute, [1..=255, 2..=255, ..]).then(|| attribute[1].into());
    let is_likely = [1812, 1813, 1645, 1646, 3799].into_iter().any(|port| view.on(port));
    // A request has several attributes, which tells it from anything else that has its length there.
    Some(is_tiled(attributes, size) && (is_likely || size(attributes)? < attributes.len()))
}

/// A bind, or a call from later on, in either byte order.
pub fn dcerpc(view: &View) -> Option<bool> {
    let [5, 0 | 1, kind, _, 0x10 | 0, 0, 0, 0, ..] = *view.data else { return Some(false) };
    Some(le16(view.data, 8)? >= 16 && (matches!(kind, 11 | 12) || view.midstream && matches!(kind, 0 | 2 | 14 | 15)))
}
