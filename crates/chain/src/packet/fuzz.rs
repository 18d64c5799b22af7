//! The fuzz target for frames.

use weir_wire::Headers;
use weir_wire::checksum::{self, Sum};
use weir_wire::numbers::ip;

use super::route::{self, Envelope};
use super::{Anatomy, View};
use crate::{Field, Fields};

/// Two bytes choose the fields, and two the length of the first frame. The rest is the second.
pub fn frames(bytes: &[u8]) {
    let Some((&[a, b, c, d], rest)) = bytes.split_first_chunk() else { return };
    let fields = Fields(u16::from_be_bytes([a, b]));
    let (first, second) = rest.split_at(rest.len().min(u16::from_be_bytes([c, d]).into()));
    for (first, second) in [(first.to_vec(), second.to_vec()), (with_right_sums(first), with_right_sums(second))] {
        let anatomies = [Anatomy::of(&first), Anatomy::of(&second)];
        merge(anatomies[0].view(&first), anatomies[1].view(&second), fields);
        route(anatomies[0].view(&first));
    }
}

/// A fuzzer would hardly guess them, and without them nothing is merged.
fn with_right_sums(frame: &[u8]) -> Vec<u8> {
    let (Headers { layout, key }, mut frame) = (Headers::of_bytes(frame), frame.to_vec());
    if !key.is_ip() || layout.flaw.is_some() || layout.payload == layout.transport {
        return frame;
    }
    let (network, transport, end) = (usize::from(layout.network), usize::from(layout.transport), layout.end as usize);
    if !key.is_ipv6() {
        checksum::seal_ipv4(&mut frame[network..transport]);
    }
    let addresses = if key.is_ipv6() { &frame[network + 8..][..32] } else { &frame[network + 12..][..8] };
    let pseudo_header = Sum::pseudo_header(addresses, &[], key.protocol(), end - transport).fold();
    let (offset, start) = match key.protocol() {
        ip::TCP => (16, pseudo_header),
        ip::UDP => (6, pseudo_header),
        ip::ICMP => (2, 0),
        _ => (2, pseudo_header),
    };
    frame[transport + offset..][..2].copy_from_slice(&start.to_be_bytes());
    checksum::finish_partial(&mut frame[..end], transport, offset);
    frame
}

fn merge(base: View, other: View, fields: Fields) {
    let differences = base.differences(other);
    assert_eq!(differences, other.differences(base));
    assert_eq!(base.digest(fields, 1) == other.digest(fields, 1), !differences.meets(fields));

    let mut out = Vec::new();
    if !base.merge(&[(other, fields)], &mut out) {
        let may_be_too_long = base.bytes.len() + other.bytes.len() > u16::MAX.into();
        assert!(out.is_empty() && (may_be_too_long || !base.anatomy.merges_with(other.anatomy)));
        return;
    }
    let anatomy = Anatomy::of(&out);
    assert_eq!(anatomy.is_mergeable(), base.anatomy.is_mergeable());
    assert_eq!(anatomy.view(&out).differences(base), differences & fields);
    assert_eq!(anatomy.view(&out).differences(other), differences - fields);
}

fn route(frame: View) {
    assert!(route::answer(frame).is_none_or(|answer| answer[6..12] == route::OWN_MAC));
    let (mut dressed, mut back) = (Vec::new(), Vec::new());
    if route::dress(frame, [2; 6], &mut dressed) {
        assert!(route::undress(Anatomy::of(&dressed).view(&dressed), &Envelope::of(frame), &mut back));
        let anatomy = Anatomy::of(&back);
        assert_eq!(anatomy.view(&back).differences(frame) - Field::IpTtl.into(), Fields::NONE);
        assert_eq!(anatomy.is_mergeable(), frame.anatomy.is_mergeable());
    }
}
