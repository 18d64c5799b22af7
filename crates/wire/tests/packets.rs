//! Parsing, editing and fragmenting, checked against `etherparse` where it has an opinion.

#![cfg(test)]

use std::net::{IpAddr, SocketAddr};

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use proptest::prelude::*;
use weir_wire::build::{self, Draft};
use weir_wire::checksum::{self, Sum};
use weir_wire::fragment::{self, Fragment, Head};
use weir_wire::numbers::{VLAN_PRESENT, ether, exthdr, ip};
use weir_wire::{Address, Checksum, Dialect, EditError, Editor, Field, Flaw, Frame, Headers, Meta, Packet};

fn read<T>(bytes: &[u8], meta: Meta, look: impl FnOnce(Packet) -> T) -> T {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, bytes, meta);
    look(Packet::new(&frame, &Headers::of(&frame)))
}

fn flaw(bytes: &[u8]) -> Option<Flaw> {
    read(bytes, Meta::default(), |packet| packet.layout.flaw)
}

fn get(bytes: &[u8], field: Field) -> u128 {
    read(bytes, Meta::default(), |packet| packet.key.get(field))
}

/// Also checks that the key which the editor kept is the one that parsing the result gives.
fn edit(bytes: &[u8], meta: Meta, change: impl FnOnce(&mut Editor)) -> (Vec<u8>, Meta) {
    let mut storage = Vec::new();
    let mut frame = Frame::copy_into(&mut storage, bytes, meta);
    let mut headers = Headers::of(&frame);
    change(&mut Editor { frame: &mut frame, headers: &mut headers });
    assert_eq!(headers, Headers::of(&frame));
    (frame.bytes().to_vec(), frame.meta)
}

fn changed(bytes: &[u8], change: impl FnOnce(&mut Editor) -> Result<(), EditError>) -> Vec<u8> {
    edit(bytes, Meta::default(), |editor| change(editor).unwrap()).0
}

fn socket(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn ends() -> impl Strategy<Value = (SocketAddr, SocketAddr)> {
    let address = |v6: bool, bits: u128| Address::from_bits(bits).to_ip(v6);
    any::<(bool, u128, u128, u16, u16)>()
        .prop_map(move |(v6, src, dst, from, to)| ((address(v6, src), from).into(), (address(v6, dst), to).into()))
}

fn drafts() -> impl Strategy<Value = Draft> {
    let payload = prop::collection::vec(any::<u8>(), 0..200);
    (ends(), 0..4, payload, 0..3u16, any::<bool>()).prop_map(|((src, dst), kind, payload, tags, options)| {
        let draft = match kind {
            0 => Draft::tcp(src, dst).tcp_options(&[3, 3, 7]),
            1 => Draft::udp(src, dst),
            2 => Draft::sctp(src, dst),
            _ => Draft::echo_request(src.ip(), dst.ip(), src.port()),
        };
        let draft = (0..tags).fold(draft, |draft, tag| draft.vlan(ether::VLAN, 10 + tag)).payload(&payload);
        if options { draft.ip_options(&[1; 8]).extension(ip::DESTINATION_OPTIONS, &[1, 4]) } else { draft }
    })
}

fn assert_peer_accepts(frame: &[u8]) {
    let sliced = SlicedPacket::from_ethernet(frame).unwrap();
    let (sent, wanted) = match (sliced.net.unwrap(), sliced.transport) {
        (NetSlice::Ipv4(v4), transport) => {
            let header = v4.header().to_header();
            assert_eq!(header.header_checksum, header.calc_header_checksum());
            match transport {
                Some(TransportSlice::Tcp(tcp)) => {
                    (tcp.checksum(), tcp.calc_checksum_ipv4(header.source, header.destination).unwrap())
                }
                Some(TransportSlice::Udp(udp)) => {
                    (udp.checksum(), udp.to_header().calc_checksum_ipv4(&header, udp.payload()).unwrap())
                }
                Some(TransportSlice::Icmpv4(icmp)) => (icmp.checksum(), icmp.icmp_type().calc_checksum(icmp.payload())),
                _ => return,
            }
        }
        (NetSlice::Ipv6(v6), transport) => {
            let header = v6.header().to_header();
            match transport {
                Some(TransportSlice::Tcp(tcp)) => {
                    (tcp.checksum(), tcp.calc_checksum_ipv6(header.source, header.destination).unwrap())
                }
                Some(TransportSlice::Udp(udp)) => {
                    (udp.checksum(), udp.to_header().calc_checksum_ipv6(&header, udp.payload()).unwrap())
                }
                Some(TransportSlice::Icmpv6(icmp)) => {
                    return assert!(icmp.is_checksum_valid(header.source, header.destination));
                }
                _ => return,
            }
        }
        (other, _) => panic!("not IP: {other:?}"),
    };
    assert_eq!(sent % 0xffff, wanted % 0xffff);
}

const PACKET_FIELDS: [Field; 13] = {
    use Field::*;
    [EthSrc, EthDst, VlanTci, Ipv4Src, Ipv4Dst, Ipv6Src, Ipv6Dst, Ipv6Label, IpDscp, IpEcn, IpTtl, TpSrc, TpDst]
};

fn changes() -> impl Strategy<Value = Vec<(Field, u128)>> {
    prop::collection::vec((prop::sample::select(&PACKET_FIELDS[..]), any::<u128>()), 1..6)
}

proptest! {
    #[test]
    fn reads_what_was_built((src, dst) in ends(), payload in prop::collection::vec(any::<u8>(), 0..99), padding in 0..20usize) {
        let mut frame = Draft::tcp(src, dst).seq(7).ack(9).tcp_options(&[1, 3, 3, 5]).payload(&payload).finish();
        frame.resize(frame.len() + padding, 0xaa);
        read(&frame, Meta::default(), |packet| {
            let (tuple, segment) = (packet.tuple().unwrap(), packet.tcp().unwrap());
            assert_eq!(((tuple.src_ip(), tuple.src_port).into(), (tuple.dst_ip(), tuple.dst_port).into()), (src, dst));
            assert_eq!((segment.seq, segment.ack, segment.option(3)), (7, 9, Some(&[5][..])));
            assert_eq!(packet.payload(), payload);
            assert!(packet.checksums_ok());
        });
    }

    #[test]
    fn edits_keep_checksums_right(draft in drafts(), changes in changes()) {
        let apply = |editor: &mut Editor| changes.iter().for_each(|&(field, value)| editor.set(field, value).unwrap());
        let (edited, _) = edit(&draft.finish(), Meta::default(), apply);
        assert_peer_accepts(&edited);
        prop_assert!(read(&edited, Meta::default(), |packet| packet.checksums_ok()));
    }

    #[test]
    fn a_damaged_packet_stays_damaged(draft in drafts(), changes in changes()) {
        let mut frame = draft.payload(b"payload").finish();
        *frame.last_mut().unwrap() ^= 1;
        let apply = |editor: &mut Editor| changes.iter().for_each(|&(field, value)| editor.set(field, value).unwrap());
        prop_assert!(!read(&edit(&frame, Meta::default(), apply).0, Meta::default(), |packet| packet.checksums_ok()));
    }

    #[test]
    fn a_partial_checksum_can_be_finished_after_edits((src, dst) in ends(), changes in changes()) {
        let mut frame = Draft::tcp(src, dst).payload(b"offloaded").finish();
        let (start, size) = if src.is_ipv6() { (54, 16) } else { (34, 4) };
        let addresses = &frame[start - 2 * size..start];
        let pseudo_header = Sum::pseudo_header(&addresses[..size], &addresses[size..], ip::TCP, frame.len() - start);
        frame[start + 16..start + 18].copy_from_slice(&pseudo_header.fold().to_be_bytes());
        let captured = Meta { checksum: Checksum::Captured, ..Meta::default() };
        prop_assert!(read(&frame, captured, |packet| packet.checksums_ok()));

        let meta = Meta { checksum: Checksum::Partial { start: start as u16, offset: 16 }, ..Meta::default() };
        let apply = |editor: &mut Editor| changes.iter().for_each(|&(field, value)| editor.set(field, value).unwrap());
        let (mut edited, meta) = edit(&frame, meta, apply);
        let Checksum::Partial { start, offset } = meta.checksum else { unreachable!() };
        checksum::finish_partial(&mut edited, start.into(), offset.into());
        assert_peer_accepts(&edited);
    }

    #[test]
    fn splitting_and_joining_changes_nothing(draft in drafts(), size in 8..300usize) {
        let frame = draft.payload(&[0x5a; 700]).finish();
        let (mut head, mut data) = (None, Vec::new());
        for piece in fragment::split(&frame, size, 77) {
            read(&piece, Meta::default(), |packet| {
                let fragment = Fragment::of(&packet).unwrap();
                assert!(packet.header_checksum_ok() && fragment.data.len() <= size);
                assert_eq!(fragment.offset, data.len());
                data.extend(fragment.data);
                head.get_or_insert(Head::of(&packet).unwrap());
            });
        }
        prop_assert_eq!(head.unwrap().join(&data).unwrap(), frame);
    }

    #[test]
    fn nothing_panics_on_damaged_frames(
        draft in drafts(),
        damage in prop::collection::vec((12..110usize, prop::sample::select(&[0u8, 1, 3, 6, 8, 17, 43, 44, 51, 58, 0x45, 0x60, 0x81, 0x88, 135, 255][..])), 0..8),
        length in 0..160usize,
        field in prop::sample::select(Field::ALL),
    ) {
        let mut bytes = draft.finish();
        damage.iter().for_each(|&(at, byte)| _ = bytes.get_mut(at).map(|place| *place = byte));
        bytes.truncate(length);
        fragment::split(&bytes, 16, 1);
        let mut storage = Vec::new();
        let mut frame = Frame::copy_into(&mut storage, &bytes, Meta::default());
        let mut headers = Headers::of(&frame);
        let packet = Packet::new(&frame, &headers);
        prop_assert!(packet.payload().len() <= bytes.len());
        let _ = (packet.tcp(), packet.quote(), packet.checksums_ok(), packet.weight(), Fragment::of(&packet), Head::of(&packet));
        let mut editor = Editor { frame: &mut frame, headers: &mut headers };
        let _ = (editor.set(field, 0x1234), editor.push_mpls(ether::MPLS, Dialect::OpenFlow), editor.pop_mpls(ether::IPV6), editor.pop_vlan());
        let _ = (editor.copy_ttl_in(), editor.set(Field::EthType, ether::PBB.into()), editor.push_pbb(ether::PBB));
        let _ = (editor.pop_pbb(), editor.pop_pbb(), editor.set(Field::IpProto, 4), editor.copy_ttl_out());
    }
}

#[test]
fn stacked_tags_come_off_one_by_one() {
    let plain = Draft::udp(socket("10.0.0.1:1"), socket("10.0.0.2:53"));
    let tagged = plain.clone().vlan(ether::SERVICE_VLAN, 100).vlan(ether::VLAN, 7).finish();
    assert_eq!((get(&tagged, Field::VlanTci), get(&tagged, Field::TpDst)), ((VLAN_PRESENT | 100).into(), 53));
    let (inner, _) = edit(&tagged, Meta::default(), |editor| editor.pop_vlan().unwrap());
    assert_eq!(inner, plain.clone().vlan(ether::VLAN, 7).finish());
    assert_eq!(flaw(&(0..9).fold(plain, |draft, _| draft.vlan(ether::VLAN, 1)).finish()), Some(Flaw::Link));
}

#[test]
fn labels_go_on_and_come_off() {
    let frame = Draft::udp(socket("[fd00::1]:1"), socket("[fd00::2]:53")).ttl(9).vlan(ether::VLAN, 3).finish();
    let (labelled, _) = edit(&frame, Meta::default(), |editor| {
        editor.push_mpls(ether::MPLS, Dialect::OpenFlow).unwrap();
        editor.set(Field::MplsLabel, 500).unwrap();
    });
    let fields = [Field::EthType, Field::MplsLabel, Field::MplsBos, Field::MplsTtl, Field::TpDst];
    assert_eq!(fields.map(|field| get(&labelled, field)), [ether::MPLS.into(), 500, 1, 9, 0]);
    assert_eq!(edit(&labelled, Meta::default(), |editor| editor.pop_mpls(ether::IPV6).unwrap()).0, frame);
}

#[test]
fn a_new_header_copies_the_one_below_it_and_is_otherwise_zero() {
    let datagram = Draft::udp(socket("[fd00::1]:1"), socket("[fd00::2]:53")).ttl(9);
    let stacked = changed(&datagram.clone().vlan(ether::VLAN, 0x7064).finish(), |it| {
        it.push_vlan(ether::SERVICE_VLAN, Dialect::OpenFlow)
    });
    assert_eq!(stacked, datagram.clone().vlan(ether::SERVICE_VLAN, 0x6064).vlan(ether::VLAN, 0x7064).finish());
    let labelled = changed(&datagram.finish(), |it| it.push_mpls(ether::MPLS, Dialect::OpenFlow));
    assert_eq!(changed(&labelled, |it| it.push_mpls(ether::MPLS, Dialect::OpenFlow))[14..22], [0, 0, 0, 9, 0, 0, 1, 9]);
    let other = build::ethernet([2; 6], [4; 6], 0x88b5, &[0; 46]);
    assert_eq!(changed(&other, |it| it.push_mpls(ether::MPLS, Dialect::OpenFlow))[14..18], [0, 0, 1, 0]);
}

#[test]
fn a_backbone_header_goes_on_hides_the_customer_and_comes_off() {
    let draft = Draft::udp(socket("10.0.0.1:1"), socket("10.0.0.2:53")).macs([2; 6], [4; 6]);
    let customer = draft.vlan(ether::VLAN, 0xa007).payload(&[7; 20]).finish();
    let wrapped = changed(&customer, |editor| {
        editor.push_pbb(ether::PBB)?;
        editor.set(Field::PbbIsid, 0x01_0203)?;
        editor.set(Field::EthDst, 0x0606_0606_0606)
    });
    assert_eq!(wrapped, [&[6; 6][..], &[2; 6], &[0x88, 0xe7, 0xa0, 1, 2, 3], &customer].concat());
    let fields = [Field::EthType, Field::PbbIsid, Field::VlanTci, Field::Ipv4Dst, Field::TpDst];
    assert_eq!(fields.map(|field| get(&wrapped, field)), [ether::PBB.into(), 0x01_0203, 0, 0, 0]);
    assert_eq!(get(&changed(&wrapped, |it| it.push_pbb(ether::PBB)), Field::PbbIsid), 0x01_0203);
    assert_eq!(changed(&wrapped, |it| it.pop_pbb()), customer);
    assert_eq!(changed(&customer, |it| it.pop_pbb()), customer);
    assert_eq!(flaw(&wrapped[..31]), Some(Flaw::Network));
}

#[test]
fn a_frame_that_was_long_enough_for_ethernet_stays_so() {
    for (payload, padding) in [(13, 0), (14, 4), (17, 1), (18, 0)] {
        let frame = Draft::udp(socket("10.0.0.1:1"), socket("10.0.0.2:53")).payload(&vec![7; payload]).finish();
        let popped = changed(&frame, |editor| {
            editor.push_mpls(ether::MPLS, Dialect::OpenFlow).and(editor.pop_mpls(ether::IPV4))
        });
        assert_eq!(popped, [frame, vec![0; padding]].concat());
    }
}

#[test]
fn a_ttl_is_copied_between_the_two_outermost_headers() {
    let labelled = |frame: &[u8], ttl: u8| {
        changed(frame, |editor| {
            editor.push_mpls(ether::MPLS, Dialect::OpenFlow).and(editor.set(Field::MplsTtl, ttl.into()))
        })
    };
    for (src, dst, protocol) in [("10.0.0.1:1", "10.0.0.2:2", ip::IPV4), ("[fd00::1]:1", "[fd00::2]:2", ip::IPV6)] {
        let (src, dst) = (socket(src), socket(dst));
        let plain = |ttl| Draft::udp(src, dst).ttl(ttl).finish();
        let in_label = |outer, inner| labelled(&plain(inner), outer);
        let in_two = |outer, inner| labelled(&in_label(inner, 77), outer);
        let in_ip =
            |outer, inner| Draft::ip(src.ip(), dst.ip(), protocol).ttl(outer).payload(&plain(inner)[14..]).finish();
        for nested in [&in_label as &dyn Fn(u8, u8) -> Vec<u8>, &in_two, &in_ip] {
            assert_eq!(changed(&nested(200, 5), |it| it.copy_ttl_in()), nested(200, 200));
            assert_eq!(changed(&nested(200, 5), |it| it.copy_ttl_out()), nested(5, 5));
        }
        assert_eq!(changed(&plain(5), |it| it.copy_ttl_in()), plain(5));
    }
}

#[test]
fn a_new_type_or_protocol_changes_how_the_rest_is_read() {
    for (src, dst) in [("10.0.0.1:1", "10.0.0.2:2"), ("[fd00::1]:1", "[fd00::2]:2")] {
        let segment = Draft::tcp(socket(src), socket(dst)).extension(ip::HOP_BY_HOP, &[]).vlan(ether::VLAN, 1).finish();
        let unknown = changed(&segment, |it| it.set(Field::IpProto, 253));
        assert_eq!([Field::IpProto, Field::TpDst].map(|field| get(&unknown, field)), [253, 0]);
        assert!(read(&unknown, Meta::default(), |packet| packet.header_checksum_ok()));
        let retyped = changed(&segment, |it| it.set(Field::EthType, 0x88b5));
        assert_eq!(
            [Field::EthType, Field::VlanTci, Field::IpProto].map(|field| get(&retyped, field)),
            [0x88b5, 0x1001, 0]
        );
    }
}

#[test]
fn a_chain_of_extension_headers_is_summed_up() {
    use ip::{AUTHENTICATION as AH, DESTINATION_OPTIONS as DEST, HOP_BY_HOP as HOP, ROUTING};
    let bits = |chain: &[u8], last: u8| {
        let draft = Draft::ip("fd00::1".parse().unwrap(), "fd00::2".parse().unwrap(), last).payload(&[0; 8]);
        get(&chain.iter().fold(draft, |draft, &kind| draft.extension(kind, &[])).finish(), Field::Ipv6Exthdr) as u16
    };
    assert_eq!((bits(&[], 253), bits(&[], ip::ESP)), (0, exthdr::ESP));
    assert_eq!(bits(&[], ip::NO_NEXT_HEADER), exthdr::NO_NEXT_HEADER);
    assert_eq!(bits(&[HOP, DEST, ROUTING, ip::FRAGMENT, AH, DEST], 253), 0b111_1100);
    assert_eq!(bits(&[ROUTING, HOP], 253), exthdr::ROUTING | exthdr::HOP_BY_HOP | exthdr::OUT_OF_ORDER);
    assert_eq!(bits(&[ROUTING, ROUTING], 253), exthdr::ROUTING | exthdr::REPEATED);
    assert_eq!(bits(&[DEST; 3], 253), exthdr::DESTINATION_OPTIONS | exthdr::REPEATED);
    assert_eq!(bits(&[AH, DEST], ip::ESP), 0b1110 | exthdr::OUT_OF_ORDER);
}

#[test]
fn extension_headers_do_not_hide_the_protocol() {
    let draft = Draft::tcp(socket("[fd00::1]:1"), socket("[fd00::2]:445")).extension(ip::HOP_BY_HOP, &[5, 2]);
    let atomic_fragment = draft.clone().extension(ip::FRAGMENT, &[]).extension(ip::AUTHENTICATION, &[0; 14]).finish();
    assert_eq!((flaw(&atomic_fragment), get(&atomic_fragment, Field::TpDst)), (None, 445));
    let chain =
        |count| (1..count).fold(draft.clone(), |draft, _| draft.extension(ip::DESTINATION_OPTIONS, &[])).finish();
    assert_eq!((flaw(&chain(8)), flaw(&chain(9))), (None, Some(Flaw::HeaderChain)));
    assert_eq!(flaw(&fragment::split(&chain(3), 8, 1)[0]), Some(Flaw::OpaqueFragment));
}

#[test]
fn snap_does_not_hide_ip() {
    let frame = Draft::udp(socket("10.0.0.1:1"), socket("10.0.0.2:53")).finish();
    let snap = [&frame[..12], &[0, 36, 0xaa, 0xaa, 3, 0, 0, 0], &frame[12..]].concat();
    assert_eq!(get(&snap, Field::TpDst), 53);
}

#[test]
fn each_missing_layer_is_named() {
    let frame = Draft::tcp(socket("10.0.0.1:1"), socket("10.0.0.2:2")).payload(b"data").finish();
    let flaws = [13, 33, 53, 57, 58].map(|length| flaw(&frame[..length]));
    assert_eq!(flaws, [Some(Flaw::Link), Some(Flaw::Network), Some(Flaw::Transport), Some(Flaw::Length), None]);
    assert_eq!(read(&frame[..54], Meta { missing: 4, ..Meta::default() }, |packet| packet.layout.flaw), None);
}

#[test]
fn an_offloaded_segment_weighs_what_it_stands_for() {
    let frame = Draft::tcp(socket("10.0.0.1:1"), socket("10.0.0.2:2")).payload(&[0; 70_000]).finish();
    read(&frame, Meta { segment_size: 1000, ..Meta::default() }, |packet| {
        assert_eq!((packet.weight(), packet.tcp().unwrap().data_len), ((70, 70 * 1054), 70_000));
    });
}

#[test]
fn arp_and_neighbour_discovery_have_fields() {
    let arp = build::arp(2, ([2; 6], [10, 0, 0, 1].into()), ([4; 6], [10, 0, 0, 2].into()));
    let (arp, _) = edit(&arp, Meta::default(), |editor| editor.set(Field::ArpTpa, 0x0a00_0009).unwrap());
    assert_eq!(
        [Field::ArpOp, Field::ArpSha, Field::ArpTpa].map(|field| get(&arp, field)),
        [2, 0x0202_0202_0202, 0x0a00_0009]
    );

    let host: IpAddr = "fe80::1".parse().unwrap();
    let solicitation = Draft::icmp(host, host, 135, 0, 0).payload(&[&[9; 16][..], &[1, 1], &[6; 6]].concat()).finish();
    assert_eq!(get(&solicitation, Field::NdTarget), u128::from_be_bytes([9; 16]));
    let (edited, _) = edit(&solicitation, Meta::default(), |editor| editor.set(Field::NdSll, 5).unwrap());
    assert_peer_accepts(&edited);
    assert_eq!(get(&edited, Field::NdSll), 5);
}
