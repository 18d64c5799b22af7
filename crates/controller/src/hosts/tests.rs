use std::net::Ipv4Addr;
use std::sync::Arc;

use weir_engine::SECOND;
use weir_openflow::flow::Instruction::GotoTable;
use weir_wire::Headers;
use weir_wire::build::{BROADCAST, Draft, Mac, arp, ethernet};
use weir_wire::discovery::Message;

use super::{Hosts, MAX_HOSTS_AT_PORT};
use crate::discovery::Discovery;
use crate::forwarding::Forwarding;
use crate::plain::{OWN_MAC, apply, eth_dst, flow, multicast, output};
use crate::sim::{Make, Sim, jack};
use crate::tables::{JUDGE, onward};
use crate::{Dpid, Fabric, Jack, Page, Part, Program};

const POLICY: &str = "
version: 1
fabric:
  switches: { a: { dpid: 1 }, b: { dpid: 2 }, c: { dpid: 3 } }
ports:
  hosts: { switch: '*', interface: h1 }
  pinned: { switch: a, interface: h2, mac: '02:00:00:00:ff:ff', vlan: 10, vlans: 20 }
";
const A: Jack = Jack { switch: 1, port: 1 };
const B: Jack = Jack { switch: 2, port: 1 };
const C: Jack = Jack { switch: 3, port: 1 };
const PINNED: Jack = Jack { switch: 1, port: 2 };

/// Allows everything between the first ports.
struct Lenient;

impl Part for Lenient {
    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        let next = GotoTable(onward(fabric.kind(switch).unwrap()));
        let mut flows =
            vec![flow(JUDGE, 1, [multicast()], [apply([output(1)]), next.clone()]), flow(JUDGE, 0, [], [next])];
        let here = fabric.hosts.iter().filter(|(_, host)| host.at.switch == switch).take(4);
        flows.extend(here.map(|(&mac, host)| flow(JUDGE, 1, [eth_dst(mac)], [apply([output(host.at.port)])])));
        program.add(("judge", 0), &Arc::new(Page::new(flows, Vec::new())));
    }
}

fn triangle() -> Sim {
    let parts = || -> Vec<Box<dyn Part>> {
        vec![Box::<Discovery>::default(), Box::<Hosts>::default(), Box::<Forwarding>::default(), Box::new(Lenient)]
    };
    let mut sim = Sim::with_parts(POLICY, parts);
    sim.add_switch(1, Make::Weir, &[(1, "h1"), (2, "h2")]);
    sim.add_switch(2, Make::Stock, &[(1, "h1")]);
    sim.add_switch(3, Make::Weir, &[(1, "h1")]);
    (1..=3).for_each(|dpid| sim.cable(jack(dpid, 8), jack(dpid % 3 + 1, 9)));
    sim.settle();
    sim
}

fn mac(host: u16) -> Mac {
    let [high, low] = host.to_be_bytes();
    [2, 0, 0, 0, high, low]
}

fn address(host: u16) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0000 | u32::from(host))
}

fn hello(host: u16) -> Vec<u8> {
    arp(1, (mac(host), address(host)), ([0; 6], address(0)))
}

fn datagram(from: u16, to: u16) -> Vec<u8> {
    Draft::udp((address(from), 1).into(), (address(to), 2).into()).macs(mac(from), mac(to)).finish()
}

fn place(sim: &Sim, host: u16) -> Option<Jack> {
    sim.controller.fabric().hosts.get(&mac(host)).map(|host| host.at)
}

fn refused(sim: &Sim, reason: &str) -> u64 {
    sim.controller.part::<Hosts>().unwrap().refused().get(reason).copied().unwrap_or(0)
}

/// Lets time pass, in which that host answers ARP at that port.
fn run_with(sim: &mut Sim, host: u16, at: Jack, time: u64) {
    for _ in 0..time / (SECOND / 20) {
        sim.run(SECOND / 20);
        let heard = std::mem::take(&mut sim.delivered)
            .into_iter()
            .filter(|(port, frame)| *port == at && frame[..6] == mac(host));
        let questions = heard.filter_map(|(_, frame)| Message::of(&Headers::of_bytes(&frame).key));
        for question in questions.filter(|question| question.wanted == Some(address(host).into())) {
            sim.send(at, &question.answer(mac(host)).unwrap());
        }
    }
}

#[test]
fn the_first_frames_of_hosts_arrive_once_and_a_new_master_changes_nothing() {
    let mut sim = triangle();
    assert_eq!(sim.exits(A, &hello(1)), [B, C]);
    assert_eq!(sim.exits(A, &datagram(1, 2)), [], "unknown unicast is dropped");
    assert_eq!(sim.exits(B, &datagram(2, 1)), [A]);
    assert_eq!(sim.exits(A, &datagram(1, 2)), [B]);
    assert_eq!(sim.exits(B, &hello(2)), [A, C], "its copy is not sent back");
    let packet_ins = sim.controller.status(2).tally.packet_ins;
    assert_eq!(sim.exits(B, &hello(2)), [A, C]);
    assert_eq!(sim.controller.status(2).tally.packet_ins, packet_ins, "one copy was enough");

    let before = sim.controller.fabric().hosts.clone();
    assert_eq!(before[&mac(2)].addresses, [address(2).into()].into());
    sim.restart_controller();
    sim.run(5 * SECOND);
    assert_eq!(sim.controller.fabric().hosts, before);
    assert_eq!([1, 2, 3].map(|dpid| sim.controller.status(dpid).tally.changes), [0; 3]);
}

#[test]
fn each_link_may_fail_with_a_controller_or_without() {
    let mut sim = triangle();
    for (at, host) in [(A, 1), (B, 2), (C, 3)] {
        sim.send(at, &hello(host));
    }
    for (has_controller, dpid) in [true, false].into_iter().flat_map(|has| (1..=3).map(move |dpid| (has, dpid))) {
        (1..=3).filter(|_| !has_controller).for_each(|dpid| sim.disconnect(dpid));
        sim.set_link(jack(dpid, 8), false);
        sim.settle();
        for (at, host) in [(A, 1), (B, 2), (C, 3)] {
            let others: Vec<_> = [A, B, C].into_iter().filter(|other| *other != at).collect();
            assert_eq!(sim.exits(at, &hello(host)), others);
            for to in others {
                let frame = datagram(host, to.switch as u16);
                assert_eq!(sim.send(at, &frame), [(to, frame)]);
            }
        }
        assert_eq!(sim.controller.part::<Forwarding>().unwrap().tree().count(), 2);
        sim.set_link(jack(dpid, 8), true);
        sim.settle();
    }
}

#[test]
fn a_host_moves_only_once_it_has_left() {
    let mut sim = triangle();
    sim.send(A, &hello(1));
    assert_eq!(sim.exits(B, &hello(1)), [A, A], "nothing but the questions");
    run_with(&mut sim, 1, A, 2 * SECOND);
    assert_eq!((place(&sim, 1), refused(&sim, "taken")), (Some(A), 1), "it answers");

    sim.send(B, &hello(1));
    for _ in 0..30 {
        sim.send(A, &datagram(1, 9));
        sim.run(SECOND / 10);
    }
    assert_eq!((place(&sim, 1), refused(&sim, "taken")), (Some(A), 2), "it ignores questions, but sends");

    sim.disconnect(1);
    sim.send(B, &hello(1));
    sim.run(SECOND);
    assert_eq!((place(&sim, 1), refused(&sim, "taken")), (Some(A), 3), "it cannot be asked");
    sim.connect(1);
    sim.settle();

    sim.send(B, &hello(1));
    sim.run(SECOND / 2);
    assert_eq!(place(&sim, 1), Some(B));
    assert!(sim.delivered.contains(&(C, hello(1))), "the frame that has waited goes on");
    assert_eq!(sim.exits(C, &datagram(3, 1)), [B]);

    sim.set_link(B, false);
    assert_eq!(sim.exits(C, &hello(1)), [A], "with its old port down, at once");
}

#[test]
fn a_ports_guards_come_first() {
    let mut sim = triangle();
    let tagged = |vlan| {
        Draft::udp((address(1), 1).into(), (address(2), 2).into())
            .macs(mac(0xffff), BROADCAST)
            .vlan(0x8100, vlan)
            .finish()
    };
    let odd_sources = [BROADCAST, [0; 6], OWN_MAC].map(|source| (B, ethernet(source, BROADCAST, 0x0800, &[0; 46])));
    for (at, frame) in [(B, hello(0xffff)), (PINNED, hello(1)), (PINNED, tagged(30))].into_iter().chain(odd_sources) {
        assert_eq!(sim.exits(at, &frame), []);
    }
    assert!(sim.controller.fabric().hosts.is_empty());
    assert_eq!((refused(&sim, "spoofed"), refused(&sim, "wrong_vlan")), (5, 1));

    assert_eq!(sim.exits(PINNED, &tagged(20)), [A, B, C]);
    assert_eq!(sim.exits(PINNED, &tagged(4095)), [], "a host cannot send a frame on a detour");
    sim.reload(&POLICY.replace("ff:ff", "ff:fe"));
    sim.settle();
    assert_eq!(place(&sim, 0xffff), None);
    assert!(!sim.stored.keys().any(|key| key.starts_with("hosts/")));
}

#[test]
fn a_full_port_gives_up_only_the_silent() {
    let mut sim = triangle();
    let (now, most) = (sim.now, MAX_HOSTS_AT_PORT as u16);
    (1..=most)
        .for_each(|host| sim.switch(1).receive(A.port, &arp(2, (mac(host), address(host)), (mac(0), address(0))), now));
    sim.settle();
    assert_eq!(sim.controller.fabric().hosts.len(), MAX_HOSTS_AT_PORT);

    sim.send(A, &hello(2000));
    run_with(&mut sim, 1, A, SECOND / 2);
    assert_eq!((place(&sim, 1), place(&sim, 2000), refused(&sim, "too_many")), (Some(A), None, 1));
    sim.send(A, &hello(2000));
    run_with(&mut sim, 1, A, SECOND / 2);
    assert_eq!([1, 2, 2000].map(|host| place(&sim, host)), [Some(A), None, Some(A)]);
    sim.send(B, &hello(2001));
    assert_eq!(place(&sim, 2001), Some(B), "other ports have their own room");
}
