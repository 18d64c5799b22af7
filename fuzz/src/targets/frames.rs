//! Frames: reading, editing, splitting and joining them.

use std::net::SocketAddr;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use weir_wire::build::{self, Draft};
use weir_wire::checksum::{self, Sum};
use weir_wire::discovery::{self, Message};
use weir_wire::fragment::{self, Fragment, Head};
use weir_wire::numbers::{ether, ip};
use weir_wire::offload::{finish_checksum, own_checksum};
use weir_wire::{Checksum, Dialect, Editor, Field, Frame, Headers, Meta, Packet};

use super::input::{Input, pick};

pub fn read<T>(bytes: &[u8], look: impl FnOnce(Packet) -> T) -> T {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, bytes, Meta::default());
    look(Packet::new(&frame, &Headers::of(&frame)))
}

/// Whole, and with every checksum right.
pub fn is_sound(bytes: &[u8]) -> bool {
    read(bytes, |packet| packet.layout.flaw.is_none() && (!packet.key.is_ip() || packet.checksums_ok()))
}

/// Leaves the transport checksum as a sender leaves it for its NIC, and says where it is.
pub fn leave_checksum(frame: &mut [u8]) -> Option<Checksum> {
    let headers @ Headers { layout, key } = &Headers::of_bytes(frame);
    let (network, transport, end) = (usize::from(layout.network), usize::from(layout.transport), layout.end as usize);
    if key.is_ip() && !key.is_ipv6() && transport > network {
        checksum::seal_ipv4(frame.get_mut(network..transport)?);
    }
    let is_icmp = key.is_ip() && layout.flaw.is_none() && key.protocol() == ip::icmp(key.is_ipv6());
    let partial =
        own_checksum(headers).or(is_icmp.then_some(Checksum::Partial { start: layout.transport, offset: 2 }))?;
    let Checksum::Partial { offset, .. } = partial else { return None };
    let (source, width) = if key.is_ipv6() { (network + 8, 16) } else { (network + 12, 4) };
    let [source, destination] = [source, layout.final_destination.into()].map(|at| &frame[at..][..width]);
    let sum = Sum::pseudo_header(source, destination, key.protocol(), end - transport).fold();
    let sum = if key.protocol() == ip::ICMP { 0 } else { sum };
    frame[transport + usize::from(offset)..][..2].copy_from_slice(&sum.to_be_bytes());
    Some(partial)
}

/// A fuzzer would hardly guess the checksums.
pub fn repair(frame: &mut [u8]) {
    if let Some(partial) = leave_checksum(frame) {
        let end = Headers::of_bytes(frame).layout.end as usize;
        finish_checksum(&mut frame[..end], partial);
    }
}

/// A byte says whether to repair the checksums and how much a snapshot has cut off. Edits follow, and then the frame.
pub fn frame(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (manner, edits) = (input.byte(), input.counted());
    let (mut bytes, mut storage) = (input.0.to_vec(), Vec::new());
    if manner & 1 != 0 {
        repair(&mut bytes);
    }
    read(&bytes, |packet| {
        agrees_with_etherparse(&packet);
        splits_and_joins(&packet, usize::from(manner >> 4) * 8);
    });
    let meta = Meta { missing: u32::from(manner >> 1 & 7).pow(4), ..Meta::default() };
    let mut frame = Frame::copy_into(&mut storage, &bytes, meta);
    let mut headers = Headers::of(&frame);
    let mut edits = Input(edits);
    loop {
        let packet = Packet::new(&frame, &headers);
        let _ = (packet.tcp().map(|segment| segment.option(30)), packet.quote(), packet.weight(), packet.icmp_id());
        let _ = (packet.payloads().count(), packet.checksums_ok(), Fragment::of(&packet), Head::of(&packet));
        let answer = Message::of(packet.key).and_then(|message| message.answer([2; 6]));
        assert!(answer.is_none_or(|answer| is_sound(&answer)));
        if edits.0.is_empty() {
            return;
        }
        let was_sound = frame.meta.missing == 0 && headers.key.is_ip() && is_sound(frame.bytes());
        let keeps_meaning = edit(&mut Editor { frame: &mut frame, headers: &mut headers }, &mut edits);
        let is_comparable = was_sound && keeps_meaning && headers.layout.flaw.is_none();
        assert!(!is_comparable || is_sound(frame.bytes()), "an edit has broken a checksum");
    }
}

/// False if the rest of the frame may now be read as something else.
fn edit(editor: &mut Editor, input: &mut Input) -> bool {
    let ([kind, detail], value) = (input.bytes(), u128::from(input.word()) * 0x0001_0001_0001_0001_0001_0001_0001_0001);
    let (dialect, field) = (*pick(&[Dialect::OpenFlow, Dialect::OpenVswitch], detail), *pick(Field::ALL, detail));
    let (tuple, quote) = {
        let packet = Packet::new(editor.frame, editor.headers);
        (packet.tuple().filter(|_| packet.layout.flaw.is_none()), packet.quote())
    };
    match (kind % 16, tuple) {
        (0, _) => _ = editor.push_vlan(ether::VLAN, dialect),
        (1, _) => _ = editor.pop_vlan(),
        (2, _) => _ = editor.push_mpls(ether::MPLS, dialect),
        (3, _) => _ = editor.pop_mpls(*pick(&[ether::IPV4, ether::IPV6, ether::MPLS], detail)),
        (4, _) => _ = editor.push_pbb(ether::PBB),
        (5, _) => _ = editor.pop_pbb(),
        (6, _) => _ = editor.copy_ttl_in(),
        (7, _) => _ = editor.copy_ttl_out(),
        (8, Some(_)) => _ = editor.clamp_mss(value as u16),
        (9, Some(tuple)) => editor.translate(&tuple.reversed(), None),
        (10, _) if let Some(quote) = quote => editor.translate_quote(&quote.tuple.reversed(), None),
        _ if field.is_writable() => {
            let _ = editor.set(field, value & field.ones());
            return !field.names_next_header() && field != Field::IcmpType;
        }
        _ => {}
    }
    ![1, 3, 5, 6, 7].contains(&(kind % 16))
}

/// Where both take a packet for TCP or UDP, they see the same ports and data.
fn agrees_with_etherparse(packet: &Packet) {
    let (Ok(sliced), Some(tuple), None) =
        (SlicedPacket::from_ethernet(packet.bytes), packet.tuple(), packet.layout.flaw)
    else {
        return;
    };
    let theirs = match (&sliced.net, &sliced.transport) {
        (Some(NetSlice::Ipv4(_) | NetSlice::Ipv6(_)), Some(TransportSlice::Tcp(tcp))) => {
            (tcp.source_port(), tcp.destination_port(), tcp.payload())
        }
        (_, Some(TransportSlice::Udp(udp))) => (udp.source_port(), udp.destination_port(), udp.payload()),
        _ => return,
    };
    assert_eq!((tuple.src_port, tuple.dst_port, packet.payload()), theirs);
}

fn splits_and_joins(packet: &Packet, size: usize) {
    let pieces = fragment::split(packet.bytes, size, 7);
    let (Some(tuple), None, [first, _, ..]) = (packet.tuple(), packet.layout.flaw, &pieces[..]) else { return };
    let data = |piece: &Vec<u8>| read(piece, |piece| Fragment::of(&piece).map(|fragment| fragment.data.to_vec()));
    let Some(data) = pieces.iter().map(data).collect::<Option<Vec<_>>>() else { return };
    let whole = read(first, |first| Head::of(&first)).and_then(|head| head.join(&data.concat()));
    read(&whole.expect("its fragments cannot be joined"), |whole| {
        assert_eq!((whole.tuple(), whole.payload()), (Some(tuple), packet.payload()));
    });
}

/// One of each kind that the parser knows.
pub fn plain() -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for ends in [["10.0.0.1:1000", "10.0.0.2:80"], ["[fd00::1]:1000", "[fd00::2]:80"]] {
        let [from, to] = ends.map(|end| end.parse::<SocketAddr>().expect("an address"));
        let (tcp, udp) = (Draft::tcp(from, to).tcp_options(&[2, 4, 5, 180, 3, 3, 7]), Draft::udp(from, to));
        let routed = udp.clone().ip_options(&[7, 7, 4]).extension(ip::HOP_BY_HOP, &[1, 4]);
        let routed = routed.extension(ip::ROUTING, &[&[2, 1][..], &[0; 4], &[0xfd; 16]].concat());
        let error = Draft::icmp(to.ip(), from.ip(), 3, 4, 1300).payload(&tcp.finish()[14..]);
        let nested = Draft::ip(from.ip(), to.ip(), ip::IPV4).payload(&udp.finish()[14..]);
        let tagged =
            tcp.clone().vlan(ether::SERVICE_VLAN, 1).vlan(ether::VLAN, 2).extension(ip::AUTHENTICATION, &[0; 14]);
        let others = [tcp, udp, routed, tagged, Draft::sctp(from, to), Draft::echo_request(from.ip(), to.ip(), 1)];
        let frames = others.map(|draft| draft.payload(&[7; 40]).finish());
        let snap = [&frames[1][..12], &[0, 99, 0xaa, 0xaa, 3, 0, 0, 0], &frames[1][12..]].concat();
        let labelled = build::ethernet([2; 6], [4; 6], ether::MPLS, &[&[0, 1, 1, 64], &frames[0][14..]].concat());
        let backbone = build::ethernet([2; 6], [4; 6], ether::PBB, &[&[0, 0, 0, 1], &frames[0][..]].concat());
        all.extend(fragment::split(&frames[0], 40, 1));
        all.extend([error.finish(), nested.finish(), snap, labelled, backbone, discovery::probe([2; 6], to.ip())]);
        all.extend(frames);
    }
    all
}

pub fn seeds() -> Vec<Vec<u8>> {
    let edited = |(frame, at): (Vec<u8>, u8)| [&[0x21, 8, at, at, 0, 9, 15, at * 2, 0, 9][..], &frame].concat();
    plain().into_iter().zip(0..).map(edited).collect()
}

/// For the target of chains: the fields, and two frames.
pub fn pairs() -> Vec<Vec<u8>> {
    let twice = |frame: Vec<u8>| [&[0x55, 0x55][..], &(frame.len() as u16).to_be_bytes(), &frame, &frame].concat();
    plain().into_iter().map(twice).collect()
}

/// Behind virtio headers that ask for checksums and for segments. The outermost are tunnelled.
pub fn offloaded() -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for mut frame in plain() {
        let Some(Checksum::Partial { start, offset }) = leave_checksum(&mut frame) else { continue };
        let [from, to] = [1, 2].map(|host| SocketAddr::from(([192, 0, 2, host], 4789)));
        let tunnelled = Draft::udp(from, to).payload(&[&[8; 8], &frame[..]].concat()).finish();
        for (kind, frame, start) in [(0, &frame, start), (1, &frame, start), (1, &tunnelled, start + 50)] {
            all.push([&[1, kind], [0, 16, start, offset].map(u16::to_ne_bytes).as_flattened(), frame].concat());
        }
    }
    all
}

/// Behind VXLAN headers. The longest is cut into segments.
pub fn tunnelled() -> Vec<Vec<u8>> {
    let [from, to] = [1, 2].map(|host| SocketAddr::from(([10, 0, 0, host], 80)));
    let mut long = Draft::tcp(from, to).payload(&[7; 1500]).finish();
    leave_checksum(&mut long);
    plain().into_iter().chain([long]).map(|frame| [&[8, 0, 0, 0, 0, 0, 1, 0], &frame[..]].concat()).collect()
}
