//! The adapter for functions that route.

use std::net::{IpAddr, Ipv4Addr};

use weir_wire::Headers;
use weir_wire::build::{self, Draft, Mac};
use weir_wire::discovery::{self, Message};
use weir_wire::numbers::ether;

use super::ends;
use crate::packet::Anatomy;
use crate::packet::route::{self, Envelope, OWN_MAC};

const FUNCTION: Mac = [2, 0, 0, 0, 0, 0xf];

fn dressed(frame: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    route::dress(Anatomy::of(frame).view(frame), FUNCTION, &mut out).then_some(out)
}

fn undressed(back: &[u8], envelope: Envelope) -> Vec<u8> {
    let mut out = Vec::new();
    assert!(route::undress(Anatomy::of(back).view(back), &envelope, &mut out));
    out
}

#[test]
fn the_hop_is_invisible() {
    for ((client, server), ttl) in ends().into_iter().flat_map(|ends| [1, 64, 254, 255].map(|ttl| (ends, ttl))) {
        let tagged = |draft: Draft| draft.vlan(ether::SERVICE_VLAN, 5).vlan(ether::VLAN, 6);
        let (bare, raised) = (Draft::tcp(client, server), u8::saturating_add(ttl, 1));
        let frame = tagged(bare.clone()).ttl(ttl).finish();
        assert_eq!(dressed(&frame), Some(bare.clone().macs(OWN_MAC, FUNCTION).ttl(raised).finish()));

        let envelope = Envelope::of(Anatomy::of(&frame).view(&frame));
        assert_eq!(undressed(&bare.macs(FUNCTION, OWN_MAC).ttl(raised - 1).finish(), envelope), frame);
        let refusal = Draft::tcp(server, client).ttl(254);
        let back = refusal.clone().macs(FUNCTION, OWN_MAC).finish();
        assert_eq!(undressed(&back, envelope.reversed()), tagged(refusal).finish());
    }
}

#[test]
fn dressing_mends_no_checksum_and_takes_only_ip() {
    let [(client, server), _] = ends();
    let mut frame = Draft::udp(client, server).finish();
    frame[24] ^= 1;
    assert!(!Anatomy::of(&dressed(&frame).unwrap()).is_mergeable());
    assert_eq!(dressed(&build::ethernet([2; 6], [4; 6], 0x88b5, b"data")), None);
}

#[test]
fn every_next_hop_is_the_switch_and_no_address_is_disputed() {
    let answer = |frame: &[u8]| route::answer(Anatomy::of(frame).view(frame));
    let (own, hop) = (Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2));
    let hop6: IpAddr = "fd00::2".parse().unwrap();
    let solicitation = discovery::probe(FUNCTION, hop6);
    for (question, wanted) in [(build::arp(1, (FUNCTION, own), ([0; 6], hop)), hop.into()), (solicitation, hop6)] {
        let reply = answer(&question).unwrap();
        let message = Message::of(&Headers::of_bytes(&reply).key);
        assert_eq!(
            (&reply[..6], message),
            (&FUNCTION[..], Some(Message { address: wanted, mac: OWN_MAC, wanted: None }))
        );
    }
    let target = "fd00::1".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let trial = Draft::icmp("::".parse().unwrap(), "ff02::1:ff00:1".parse().unwrap(), 135, 0, 0).ttl(255);
    let announcement = build::arp(1, (FUNCTION, own), ([0; 6], own));
    for frame in [trial.payload(&target).finish(), discovery::probe(FUNCTION, own.into()), announcement] {
        assert!(Anatomy::of(&frame).view(&frame).is_housekeeping());
        assert_eq!(answer(&frame), None);
    }
}
