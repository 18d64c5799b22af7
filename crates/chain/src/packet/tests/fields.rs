//! The frames that are out of the ordinary.

use weir_wire::build::{self, Draft};
use weir_wire::fragment;
use weir_wire::numbers::ip;

use super::{differences, ends, merged};
use crate::Field::*;
use crate::Fields;
use crate::packet::{Anatomy, Fragment};

fn datagram(ttl: u8, payload: &[u8]) -> Vec<u8> {
    let [(client, server), _] = ends();
    Draft::udp(client, server).ttl(ttl).payload(payload).finish()
}

fn edited(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[at..][..bytes.len()].copy_from_slice(bytes);
    frame
}

#[test]
fn a_udp_checksum_of_zero_stays_zero() {
    let unsummed = |ttl, payload: &[u8]| edited(datagram(ttl, payload), 40, &[0, 0]);
    let branches = [(&unsummed(9, b"a")[..], IpTtl.into()), (&unsummed(64, b"longer")[..], Payload.into())];
    assert_eq!(merged(&unsummed(64, b"a"), &branches), Some(unsummed(9, b"longer")));
}

#[test]
fn a_bad_checksum_is_never_made_good() {
    let (good, changed) = (datagram(64, b"a"), datagram(9, b"a"));
    for at in [24, 40] {
        let (bad, bad_and_changed) = (edited(good.clone(), at, &[1, 2]), edited(changed.clone(), at, &[1, 2]));
        assert!(!Anatomy::of(&bad).is_mergeable());
        assert_eq!(merged(&bad, &[(&bad, Fields::ALL)]), Some(bad.clone()));
        assert_eq!(merged(&bad, &[(&changed, IpTtl.into())]), None);
        assert_eq!(merged(&good, &[(&bad_and_changed, IpTtl.into())]), None);
        assert_eq!(merged(&good, &[(&bad, Fields::NONE)]), None);
    }
}

#[test]
fn padding_is_no_difference_and_fits_the_merged_frame() {
    let padded = |mut frame: Vec<u8>, filler| {
        frame.resize(60, filler);
        frame
    };
    let base = padded(datagram(64, b"abc"), 7);
    assert_eq!(differences(&base, &datagram(64, b"abc")), Fields::NONE);
    let with = |other: Vec<u8>| merged(&base, &[(&other, Fields::ALL)]).unwrap();
    assert_eq!(with(datagram(64, b"abc")), base);
    assert_eq!(with(datagram(9, b"abc")), padded(datagram(9, b"abc"), 7));
    assert_eq!(with(datagram(64, b"a")), padded(datagram(64, b"a"), 0));
    assert_eq!(with(datagram(64, &[1; 30])), datagram(64, &[1; 30]));
}

#[test]
fn what_cannot_be_rebuilt_exactly_is_refused() {
    let [(client, server), (client6, server6)] = ends();
    let odd = [
        Draft::sctp(client, server).finish(),
        Draft::ip(client.ip(), server.ip(), ip::ESP).payload(&[1; 16]).finish(),
        Draft::udp(client6, server6).extension(ip::ROUTING, &[0; 22]).finish(),
        Draft::udp(client6, server6).extension(ip::AUTHENTICATION, &[0; 14]).finish(),
        fragment::split(&datagram(64, &[1; 40]), 24, 0).remove(0),
        edited(datagram(64, b"abcd"), 38, &[0, 10, 0, 0]),
        datagram(64, b"abcd")[..44].to_vec(),
        build::ethernet([2; 6], [4; 6], 0x88b5, b"data"),
        vec![1; 5],
    ];
    for frame in odd {
        assert!(!Anatomy::of(&frame).is_mergeable(), "{frame:02x?}");
        assert_eq!(merged(&frame, &[]).as_ref(), Some(&frame));
        assert_eq!(merged(&frame, &[(&edited(frame.clone(), 0, &[9]), Fields::ALL)]), None);
    }
    for other in [Draft::tcp(client, server), Draft::udp(client6, server6)] {
        assert_eq!(merged(&datagram(64, b""), &[(&other.ttl(9).finish(), IpTtl.into())]), None);
    }
    let (longest, options) = (datagram(64, &[0; 65_507]), Draft::udp(client, server).ip_options(&[1; 4]).finish());
    assert!(merged(&options, &[(&longest, Payload.into()), (&longest, IpOptions.into())]).is_some());
    assert_eq!(merged(&options, &[(&longest, Payload.into())]), None);
}

#[test]
fn replies_and_errors_have_the_reverse_of_their_requests_connection() {
    let connection = |frame: &[u8]| Anatomy::of(frame).connection().unwrap();
    for (client, server) in ends() {
        let (from, to) = (client.ip(), server.ip());
        let router = if client.is_ipv6() { "fd00::9" } else { "10.0.0.9" }.parse().unwrap();
        let pairs = [
            (Draft::tcp(client, server), Draft::tcp(server, client), 80),
            (Draft::echo_request(from, to, 4000), Draft::echo_reply(to, from, 4000), 0),
        ];
        for (request, reply, port) in pairs {
            let (request, own) = (request.finish(), connection(&request.finish()));
            assert_eq!((own.src_ip(), own.src_port, own.dst_port), (from, 4000, port));
            assert_eq!(connection(&reply.finish()), own.reversed());
            let error = Draft::icmp(router, from, 3, 0, 0).payload(&request[14..]).finish();
            assert_eq!(connection(&error), own.reversed());
            assert!(Anatomy::of(&error).reach(IpDst.into()).has(Payload));
            assert!(!Anatomy::of(&error).reach(IpTos.into()).has(Payload));
            assert!(!Anatomy::of(&request).reach(IpDst.into()).has(Payload));
        }
    }
}

#[test]
fn only_a_first_fragment_has_ports() {
    for (client, server) in ends() {
        for draft in [Draft::udp(client, server), Draft::echo_request(client.ip(), server.ip(), 4000)] {
            let whole = draft.id(7).payload(&[1; 40]).finish();
            let pieces: Vec<_> = fragment::split(&whole, 24, 7).iter().map(|piece| Anatomy::of(piece)).collect();
            let own = Anatomy::of(&whole).connection().unwrap();
            assert_eq!(pieces[0].connection(), Some(own));
            assert_eq!(pieces[1].connection(), Some(weir_wire::Tuple { src_port: 0, dst_port: 0, ..own }));
            assert_eq!(pieces[0].fragment(), Some(Fragment { id: 7, is_first: true }));
            assert_eq!(pieces[1].fragment(), Some(Fragment { id: 7, is_first: false }));
        }
    }
}
