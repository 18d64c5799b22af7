//! `reject`.

use weir_wire::build::{BROADCAST, Draft, mac_for};
use weir_wire::fragment;
use weir_wire::numbers::ether;
use weir_wire::numbers::tcp::{ACK, RST};

use crate::rig::*;

#[test]
fn the_answer_fits_the_packet_as_it_came() {
    let edits = "mod_vlan_vid:10,mod_dl_dst:2:0:0:0:0:99";
    let mut rig = Rig::of(&format!(
        "ip,actions={edits},ct(commit,nat(dst=10.0.0.7)),reject
        ipv6,actions={edits},ct(commit,nat(dst=fd00::7)),reject,reject"
    ));
    for (net, tag) in [(V4, None), (V4, Some(5)), (BOTH[1], None)] {
        let framed = |draft: Draft| tag.iter().fold(draft, |draft, &tag| draft.vlan(ether::VLAN, tag)).finish();
        let (client, server) = (net.at(1, 1000), net.at(2, 80));
        let reset = Draft::tcp(server, client).flags(RST | ACK).ack(8);
        assert_eq!(rig.send(1, &framed(Draft::tcp(client, server).seq(7))), [(1, framed(reset))]);
        let (from, to) = (client.ip(), server.ip());
        for draft in
            [Draft::udp(client, server), Draft::echo_request(from, to, 5), Draft::ip(from, to, 47).payload(&[1; 8])]
        {
            let (kind, code) = if net.v6 { (1, 1) } else { (3, 13) };
            let error = Draft::icmp(to, from, kind, code, 0).payload(&draft.finish()[14..]);
            assert_eq!(rig.send(1, &framed(draft)), [(1, framed(error))]);
        }
    }
    assert_eq!((rig.stats().forwarded, rig.stats().dropped.total()), (0, 12));
}

#[test]
fn what_must_not_be_answered_is_not() {
    let mut rig = Rig::of("actions=reject");
    let (client, server) = (V4.at(1, 1000), V4.at(2, 80));
    let udp = Draft::udp(client, server).payload(&[1; 24]);
    let mut damaged = udp.finish();
    damaged[50] ^= 1;
    let drafts = [
        Draft::tcp(client, server).flags(RST),
        V4.too_big(V4.host(1), V4.host(2), &Draft::udp(server, client).finish()),
        udp.clone().macs(mac_for(client.ip()), BROADCAST),
        Draft::udp(client, "224.0.0.1:1".parse().unwrap()),
        Draft::udp("0.0.0.0:68".parse().unwrap(), server),
    ];
    for frame in drafts.iter().map(Draft::finish).chain([damaged, udp.finish()[..30].to_vec()]) {
        assert_eq!(rig.send(1, &frame), []);
    }
    let answers: Vec<_> = fragment::split(&udp.finish(), 16, 1).iter().map(|piece| rig.send(1, piece).len()).collect();
    assert_eq!(answers, [0, 1]);
}

#[test]
fn a_flood_is_rejected_once_and_only_if_no_copy_is_sent() {
    let mut rig = Rig::of(
        "actions=normal(table=1)
        table=1,priority=2,out_port=3,tcp,tp_dst=80,actions=3
        table=1,priority=1,actions=reject",
    );
    let mut ports = |port| rig.ports(1, &Draft::tcp(V4.at(1, 1000), V4.at(2, port)));
    assert_eq!([ports(80), ports(81)], [[3], [1]]);
}

#[test]
fn what_was_sent_before_an_answer_is_not_changed_after_it() {
    let frame = Draft::udp(V4.at(1, 1), V4.at(2, 2)).finish();
    assert_eq!(Rig::of("ip,actions=2,reject,dec_ttl").send(1, &frame)[0], (2, frame));
}

#[test]
fn answers_are_limited_to_a_thousand_a_second() {
    let (mut rig, syn) = (Rig::of("actions=reject"), Draft::tcp(V4.at(1, 1), V4.at(2, 2)).finish());
    for _ in 0..2 {
        let answers: usize = (0..1500).map(|_| rig.send(1, &syn).len()).sum();
        assert_eq!(answers, 1001);
        rig.wait(2);
    }
}
