//! A gateway. Hosts are at the ports 1 and 2, and the ports 3 to 5 are links, of which the last has NAT.

use std::net::{IpAddr, SocketAddr};

use proptest::prelude::*;
use weir_engine::tier::Route;
use weir_engine::*;
use weir_wire::build::{Draft, Mac, mac_for};
use weir_wire::discovery::{Message, probe};
use weir_wire::numbers::ether;
use weir_wire::numbers::tcp::{ACK, RST, SYN};
use weir_wire::{Field, fragment};

use crate::rig::*;

const GATEWAY: Mac = [2, 0, 0, 0, 0, 0x77];
const OUTER: u16 = 500;
const FAR: u16 = 900;
/// The server's port for which links are chosen by a hash.
const HASHED: u16 = 443;
/// The label of a connection that NAT has tied to its link.
const TIED: u128 = 1;

fn gateway(net: Net, settings: Settings) -> Rig {
    let (ip, udp, outer) = (if net.v6 { "ipv6" } else { "ip" }, if net.v6 { "udp6" } else { "udp" }, net.host(OUTER));
    let (mac, outer) = ("2:0:0:0:0:77", if net.v6 { format!("[{outer}]") } else { outer.to_string() });
    let normal = format!("normal(table=3,router={mac})");
    let inwards = format!("route(),next_hop(mac={mac},table=2,routed),{normal}");
    let mut text = format!(
        "priority=9,arp,actions=learn_neighbour,{normal}
        priority=9,icmp6,icmp_type=136,actions=learn_neighbour,{normal}
        priority=1,{ip},actions=ct(table=2)
        table=1,priority=2,{ip},ct_state=+trk+new,actions=ct(commit,tentative),{inwards}
        table=1,priority=1,ct_state=+trk-inv,actions={inwards}
        table=2,actions={normal}
        table=3,priority=2,out_port=ROUTER,{ip},ct_state=+trk+new,actions=ct(commit,tentative),ct(table=4)
        table=3,priority=1,out_port=ROUTER,{ip},actions=ct(table=4)
        table=3,priority=3,out_port=ROUTER,icmp6,icmp_type=136,actions=drop
        table=3,out_port=1,actions=1
        table=3,out_port=2,actions=2
        table=4,priority=3,ct_label={TIED},actions=choose_link(first=5),goto_table:5
        table=4,priority=2,{udp},tp_dst=1,actions=set_field:0x10->reg0,resubmit(,7)
        table=4,priority=2,{ip},ct_state=+trk-inv,ct_nw_proto=17,ct_tp_dst={HASHED},actions=choose_link(hash=3*3+4),goto_table:5
        table=4,priority=1,actions=set_field:0x15->reg0,resubmit(,7)
        table=7,actions=choose_link(first=3+4@4+5,among=reg0),resubmit(,5)
        table=5,priority=2,out_port=0,actions=reject,ct_end
        table=5,priority=2,out_port=5,{ip},actions=ct(commit,tentative,nat(src={outer}),exec(set_field:{TIED}->ct_label),table=6)
        table=5,priority=1,actions=goto_table:6
        table=6,actions=route(),mod_dl_src:2:0:0:0:0:88,output:out_port[]\n"
    );
    text.extend(
        (3..=5).map(|link| format!("priority=2,in_port={link},{ip},actions=mod_dl_src:{mac},ct(table=1,nat)\n")),
    );
    let mut rig = Rig::with(settings, entries(&text));
    rig.workers.iter_mut().for_each(|worker| worker.set_ports(Ports::Only((1..=5).collect())));
    rig
}

/// All its links are usable, and it knows host 1.
fn working(net: Net) -> Rig {
    let mut rig = gateway(net, Settings { caching: Caching::Always, ..Settings::default() });
    set_usable(&mut rig, &[3, 4, 5]);
    rig.send(1, &announcement(net.host(1), mac_for(net.host(1))));
    rig
}

fn next_hop(port: u32) -> Mac {
    [2, 9, 9, 9, 9, port as u8]
}

fn set_usable(rig: &mut Rig, ports: &[u32]) {
    let usable: Vec<_> = ports.iter().map(|&port| Uplink { port, next_hops: [Some(next_hop(port)); 2] }).collect();
    rig.workers.iter_mut().for_each(|worker| worker.set_uplinks(usable.clone().into()));
}

/// What a host says to the gateway's probe.
fn announcement(address: IpAddr, mac: Mac) -> Vec<u8> {
    read(&probe(GATEWAY, address), |packet| Message::of(packet.key)).unwrap().answer(mac).unwrap()
}

fn outwards(draft: Draft, net: Net) -> Draft {
    draft.macs(mac_for(net.host(1)), GATEWAY)
}

fn request(net: Net, own: u16, service: u16) -> Draft {
    outwards(Draft::udp(net.at(1, own), net.at(FAR, service)), net)
}

fn reply(link: u32, from: SocketAddr, to: SocketAddr) -> Draft {
    Draft::udp(from, to).macs(next_hop(link), [2, 0, 0, 0, 0, 0x88])
}

/// The port and the receiver of each frame.
fn exits(rig: &mut Rig, in_port: u32, draft: &Draft) -> Vec<(u32, Mac)> {
    rig.send(in_port, &draft.finish()).iter().map(|(port, frame)| (*port, *frame.first_chunk().unwrap())).collect()
}

/// Whether such a packet soon costs one shortcut, in place of lookups.
fn settles(rig: &mut Rig, in_port: u32, draft: &Draft) -> bool {
    (0..3).for_each(|_| _ = rig.ports(in_port, draft));
    let before = rig.stats();
    rig.ports(in_port, draft);
    (rig.stats().cache_hits - before.cache_hits, rig.stats().cache_misses) == (1, before.cache_misses)
}

fn holds(rig: &mut Rig, side: Side, route: &Route) -> bool {
    rig.workers[0].credit(Some(0), (side, route), Traffic { packets: 1, bytes: 99 }, &mut rig.outbox)
}

#[test]
fn the_first_usable_link_among_those_allowed_is_taken() {
    for net in BOTH {
        let mut rig = working(net);
        for (usable, port) in [(&[3, 4, 5][..], 3), (&[5, 4], 4), (&[3, 4], 3)] {
            set_usable(&mut rig, usable);
            assert_eq!(exits(&mut rig, 1, &request(net, 4000, 53)), [(port, next_hop(port))]);
            assert!(settles(&mut rig, 1, &request(net, 4000, 53)));
            assert_eq!(rig.ports(1, &request(net, 4000, 1)), [4]);
        }
        let mut next_hops = [Some(next_hop(3)); 2];
        next_hops[usize::from(net.v6)] = None;
        rig.workers[0].set_uplinks([Uplink { port: 3, next_hops }].into());
        assert_eq!(rig.ports(1, &request(net, 4001, 53)), [1], "the link lacks its version, so it is rejected");
    }
}

#[test]
fn links_that_nobody_watches_go_by_their_carrier() {
    let mut rig = gateway(V4, Settings::default());
    assert_eq!(exits(&mut rig, 1, &request(V4, 4000, 53)), [(3, GATEWAY)]);
    rig.workers[0].set_link(3, false);
    assert_eq!(exits(&mut rig, 1, &request(V4, 4000, 53)), [(4, GATEWAY)]);
}

#[test]
fn a_hash_shares_by_weight_and_moves_only_the_connections_of_a_lost_link() {
    let mut rig = Rig::of("ip,actions=choose_link(hash=2*5+3*2+4),output:out_port[]");
    let mut choices = |usable: &[u32]| -> Vec<u32> {
        set_usable(&mut rig, usable);
        (0..800).flat_map(|port| rig.ports(1, &request(V4, port, HASHED))).collect()
    };
    let (all, rest) = (choices(&[2, 3, 4]), choices(&[2, 4]));
    for (port, share) in [(2, 500), (3, 200), (4, 100)] {
        assert!(all.iter().filter(|&&chosen| chosen == port).count().abs_diff(share) < 40, "port {port}");
    }
    assert!(all.iter().zip(&rest).all(|(&before, &after)| after != 3 && (before == after || before == 3)));
    assert_eq!(choices(&[4, 3, 2]), all);
}

#[test]
fn all_that_belongs_to_a_connection_hashes_alike() {
    for (net, tracks) in BOTH.into_iter().flat_map(|net| [(net, false), (net, true)]) {
        let (ip, outer) = if net.v6 { ("ipv6", "[fd00::99]") } else { ("ip", "10.0.0.99") };
        let choose = "choose_link(hash=2+3+4),output:out_port[]";
        let track = format!("{ip},actions=ct(commit,nat(src={outer}),table=1)\ntable=1,actions={choose}");
        let mut rig = Rig::of(&if tracks { track } else { format!("actions={choose}") });
        let mut used = Vec::new();
        for own in 4000..4020 {
            let sent = request(net, own, HASHED).payload(&[0; 24]);
            let (port, left) = rig.send(1, &sent.finish()).remove(0);
            let (client, server) = ends(&left);
            assert_eq!(rig.ports(1, &reply(3, server, client)), [port]);
            assert_eq!(rig.ports(1, &net.too_big(net.host(7), client.ip(), &left)), [port]);
            let pieces = fragment::split(&sent.finish(), 16, own.into());
            let exits: Vec<_> = pieces.iter().flat_map(|piece| rig.send(1, piece)).map(|(port, _)| port).collect();
            assert_eq!(exits, [port; 2]);
            used.push(port);
        }
        assert!((2..=4).all(|port| used.contains(&port)));
    }
}

#[test]
fn the_routers_address_is_never_learned() {
    let mut rig = working(V4);
    let forged = Draft::udp(V4.at(2, 9), V4.at(1, 9)).macs(GATEWAY, mac_for(V4.host(1)));
    assert_eq!(rig.ports(2, &forged), [1]);
    assert_eq!(rig.ports(1, &request(V4, 4000, 53)), [3]);

    let mut rig =
        Rig::of("in_port=1,actions=normal(table=1,router=2:0:0:0:0:77)\npriority=1,actions=normal\ntable=1,actions=2");
    rig.ports(3, &Draft::udp(V4.at(3, 9), V4.at(1, 9)));
    (0..9).for_each(|_| _ = rig.ports(1, &Draft::udp(V4.at(1, 9), V4.at(3, 9)).macs(GATEWAY, mac_for(V4.host(3)))));
    assert_eq!(rig.ports(2, &request(V4, 4000, 53)), [1, 3, 4]);
}

#[test]
fn a_packet_for_an_unknown_host_waits_as_it_came() {
    for (net, workers) in BOTH.into_iter().flat_map(|net| [(net, 1), (net, 3)]) {
        let (mut rig, host) = (gateway(net, Settings { workers, ..Settings::default() }), [2, 1, 1, 1, 1, 1]);
        set_usable(&mut rig, &[5]);
        let (outer, server) = ends(&rig.pass(1, &request(net, 4000, 53)).unwrap());
        let probes = rig.send(5, &reply(5, server, outer).ttl(2).finish());
        assert_eq!(probes, [1, 2].map(|port| (port, probe(GATEWAY, net.host(1)))));
        assert_eq!(rig.ports(3, &reply(3, net.at(FAR, 9), net.at(1, 22)).ttl(2)), []);
        assert_eq!((rig.connections().len(), rig.stats().dropped.total()), (1, 0));

        let expected = [(server, net.at(1, 4000)), (net.at(FAR, 9), net.at(1, 22))];
        let expected = expected.map(|(from, to)| (2, Draft::udp(from, to).macs(GATEWAY, host).ttl(1).finish()));
        let mut sent = rig.send(2, &announcement(net.host(1), host));
        sent.sort_by_key(|one| expected.iter().position(|other| other == one));
        assert_eq!((sent, rig.connections().len()), (expected.into(), 2));
    }
}

#[test]
fn both_directions_get_shortcuts_and_routes_and_leave_them() {
    for (net, link) in BOTH.into_iter().flat_map(|net| [(net, 4), (net, 5)]) {
        let (mut rig, out) = (working(net), request(net, 4000, 53));
        set_usable(&mut rig, &[link]);
        let (client, server) = ends(&rig.pass(1, &out).unwrap());
        let back = reply(link, server, client);
        assert!(settles(&mut rig, link, &back) && settles(&mut rig, 1, &out));
        let routes = |rig: &mut Rig| {
            [(Side::First, envelope(1, &out)), (Side::Second, envelope(link, &back))]
                .map(|(side, arrives)| rig.workers[0].route(0, side, &arrives))
        };
        let [forth, home] = routes(&mut rig).map(Option::unwrap);
        assert_eq!((forth.leaves.port, forth.leaves.dst, forth.hops), (link, next_hop(link), 1));
        assert_eq!((home.leaves.port, home.leaves.src, home.leaves.dst), (1, GATEWAY, mac_for(net.host(1))));
        assert!(holds(&mut rig, Side::First, &forth) && holds(&mut rig, Side::Second, &home));

        let (host, router) = ([2, 1, 1, 1, 1, 1], [2, 3, 3, 3, 3, 3]);
        rig.send(1, &announcement(net.host(1), host));
        assert!(!holds(&mut rig, Side::Second, &home));
        rig.workers[0].set_uplinks([Uplink { port: link, next_hops: [Some(router); 2] }].into());
        assert_eq!(routes(&mut rig).map(|route| route.unwrap().leaves.dst), [router, host]);
        assert_eq!([exits(&mut rig, 1, &out), exits(&mut rig, link, &back)], [[(link, router)], [(1, host)]]);
        assert!(settles(&mut rig, link, &back) && settles(&mut rig, 1, &out));

        set_usable(&mut rig, &[]);
        assert_eq!(routes(&mut rig).map(|route| route.is_some()), [false, true]);
    }
}

#[test]
fn a_restart_keeps_the_route_to_a_host_until_the_host_says_otherwise() {
    let (mut old, mut new) = (working(V4), gateway(V4, Settings::default()));
    let (out, back) = (request(V4, 4000, 53), reply(3, V4.at(FAR, 53), V4.at(1, 4000)));
    assert_eq!([old.ports(1, &out), old.ports(3, &back)], [[3], [1]]);
    new.wait(1);
    let id = new.workers[0].restore(&old.workers[0].record(0)).unwrap();
    new.workers[0].learn_sender(id, Side::First, &envelope(1, &out));
    let home = new.workers[0].route(id, Side::Second, &envelope(3, &back)).unwrap();
    assert!(home.leaves.dst == mac_for(V4.host(1)) && holds(&mut new, Side::Second, &home));
    new.send(1, &announcement(V4.host(1), [2, 1, 1, 1, 1, 1]));
    assert!(!holds(&mut new, Side::Second, &home));
}

#[test]
fn ct_end_lets_the_next_packet_begin_anew() {
    let (mut rig, out) = (working(V4), request(V4, 4000, 53));
    set_usable(&mut rig, &[5]);
    assert!(settles(&mut rig, 1, &out));
    set_usable(&mut rig, &[3]);
    let trace = rig.workers[0].trace(&out.finish(), 1, None);
    let none = Note::Link { port: None, next_hop: None, is_hashed: false, candidates: vec![(5, false)] };
    assert!(trace.notes.contains(&none) && trace.notes.contains(&Note::Ended) && rig.connections().len() == 1);

    assert_eq!((rig.ports(1, &out), rig.connections().len()), (vec![1], 0));
    assert!(matches!(rig.outbox.events[..], [Event::Flow(_, Ending::Forced)]));
    assert_eq!(ends(&rig.pass(1, &out).unwrap()).0, V4.at(1, 4000));
}

#[test]
fn after_ct_end_the_same_packet_is_new_and_a_forged_one_ends_nothing() {
    let mut rig = Rig::of(
        "ip,actions=ct(table=1)
        table=1,priority=9,in_port=3,ip,actions=ct_end,ct(commit,exec(set_field:7->ct_mark)),2
        table=1,priority=9,in_port=4,actions=ct_end
        table=1,priority=1,ip,actions=ct(commit),normal",
    );
    let (client, server) = (V4.at(1, 4000), V4.at(2, 80));
    rig.ports(1, &Draft::tcp(client, server).seq(1000));
    rig.ports(2, &Draft::tcp(server, client).flags(SYN | ACK).seq(5000).ack(1001));
    rig.ports(4, &Draft::tcp(client, server).flags(ACK).seq(1 << 30).ack(5001));
    assert_eq!(rig.connections().iter().map(|flow| flow.mark).collect::<Vec<_>>(), [0]);
    rig.ports(3, &Draft::tcp(client, server).flags(ACK).seq(1001).ack(5001));
    assert_eq!(rig.connections().iter().map(|flow| (flow.mark, flow.to_server.packets)).collect::<Vec<_>>(), [(7, 1)]);
}

#[test]
fn ending_connections_resets_the_ends_behind_nat() {
    for net in BOTH {
        let (mut rig, server) = (working(net), net.at(FAR, 80));
        let segment = |port| outwards(Draft::tcp(net.at(1, port), server), net).vlan(ether::VLAN, 7);
        rig.ports(1, &segment(1));
        set_usable(&mut rig, &[5]);
        rig.ports(1, &request(net, 2, 53));
        rig.ports(2, &segment(3).seq(70));
        let (outer, _) = ends(&rig.pass(1, &segment(4).seq(1000)).unwrap());
        let answer = Draft::tcp(server, outer).macs(next_hop(5), GATEWAY).ack(1001);
        rig.ports(5, &answer.clone().flags(SYN | ACK).seq(5000));
        rig.ports(1, &segment(4).flags(ACK).seq(1001).ack(5001));
        rig.ports(5, &answer.flags(ACK).seq(5001).payload(&[0; 99]));

        let (mut next, mut ended, mut resets) = (Some(0), 0, Vec::new());
        assert_eq!(rig.workers[0].end_connections((0, 9), |label| label != TIED, &mut rig.outbox), (0, None));
        while let Some(start) = next {
            let count;
            (count, next) = rig.workers[0].end_connections((start, 3), |label| label == TIED, &mut rig.outbox);
            ended += count;
            resets.extend(rig.outbox.parcels(&[]).map(|parcel| (parcel.to, parcel.bytes.to_vec())));
        }
        let reset = |port, own, seq, ack| {
            let draft = Draft::tcp(server, net.at(1, own)).flags(RST | ACK).seq(seq).ack(ack);
            (Destination::Port(port), draft.macs(GATEWAY, mac_for(net.host(1))).vlan(ether::VLAN, 7).finish())
        };
        assert_eq!((ended, resets), (3, vec![reset(2, 3, 0, 71), reset(1, 4, 5100, 1001)]));
        assert_eq!(rig.connections().iter().map(|flow| flow.tuple.src_port).collect::<Vec<_>>(), [1]);
    }
}

#[derive(Clone, Debug)]
enum Happening {
    /// The client's port, and the server's.
    Request(u16, u16),
    /// To a request so far, by a link, with a TTL.
    Reply(prop::sample::Index, u32, u8),
    Usable(Vec<u32>),
    /// Host 1 is at this port, with one of two addresses.
    Move(u32, u8),
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        8 => (1..3u16, prop::sample::select(vec![53, HASHED])).prop_map(|(own, far)| Happening::Request(own, far)),
        8 => (any::<prop::sample::Index>(), 3..6u32, 1..9u8).prop_map(|(which, link, ttl)| Happening::Reply(which, link, ttl)),
        1 => prop::sample::subsequence(vec![3, 4, 5], 0..=3).prop_map(Happening::Usable),
        1 => (1..3u32, 0..2u8).prop_map(|(port, mac)| Happening::Move(port, mac)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn shortcuts_change_nothing(v6: bool, story in prop::collection::vec(happening(), 150)) {
        let net = Net { v6 };
        let mut rigs = [Caching::Always, Caching::Never].map(|caching| gateway(net, Settings { caching, ..Settings::default() }));
        let (mut requests, mut host) = (vec![(net.at(1, 9), net.at(FAR, 9))], (1, mac_for(net.host(1))));
        for happening in story {
            let (port, frame) = match happening {
                Happening::Request(own, far) => (host.0, request(net, own, far).macs(host.1, GATEWAY).finish()),
                Happening::Reply(which, link, ttl) => {
                    let &(client, server) = which.get(&requests);
                    (link, reply(link, server, client).ttl(ttl).finish())
                }
                Happening::Usable(ports) => {
                    rigs.iter_mut().for_each(|rig| set_usable(rig, &ports));
                    continue;
                }
                Happening::Move(port, mac) => {
                    host = (port, [2, 1, 1, 1, 1, mac]);
                    (port, announcement(net.host(1), host.1))
                }
            };
            let [fast, slow] = rigs.each_mut().map(|rig| rig.send(port, &frame));
            prop_assert_eq!(&fast, &slow);
            let is_udp = |frame: &[u8]| read(frame, |packet| packet.key.get(Field::IpProto) == 17);
            requests.extend(fast.iter().filter(|(port, frame)| *port > 2 && is_udp(frame)).map(|(_, frame)| ends(frame)));
        }
        let [fast, slow] = rigs.each_ref().map(|rig| (rig.workers[0].rule_counters(), rig.stats().dropped));
        prop_assert_eq!(fast, slow);
    }
}
