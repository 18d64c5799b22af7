//! Two leaves and two spines. Hosts 1 and 2 are at the first leaf, and 3 and 4 at the second.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::Value;
use weir_engine::SECOND;
use weir_openflow::message::Body;
use weir_wire::build::{BROADCAST, Draft, Mac, arp, ethernet};
use weir_wire::numbers::tcp::{ACK, RST, SYN};
use weir_wire::numbers::{ether, ip};
use weir_wire::{Field, Headers, fragment};

use super::*;
use crate::Jack;
use crate::sim::{Make, Sim, jack};

pub const NOWHERE: [Jack; 0] = [];
const PORTS: &str = "{ a: { interface: p1 }, b: { interface: p2 }, c: { interface: p3 }, d: { interface: p4 } }";
pub const WEB: &str = "[{ name: web, service: [tcp/80, udp/80, icmp], to: [10.0.0.3, 'fd00::3'], action: allow }]";

/// `fabric` are further keys of that section, each behind a comma.
pub fn file(fabric: &str, ports: Option<&str>, rules: &str) -> String {
    let switches = "{ l1: { dpid: 1 }, l2: { dpid: 2 }, s1: { dpid: 3 }, s2: { dpid: 4 } }";
    let ports = ports.unwrap_or(PORTS);
    format!("version: 1\ntimezone: UTC\nfabric: {{ switches: {switches}{fabric} }}\nports: {ports}\nrules: {rules}\n")
}

pub fn at(host: u8) -> Jack {
    jack(if host <= 2 { 1 } else { 2 }, host.into())
}

pub fn mac(host: u8) -> Mac {
    [2, 0, 0, 0, 0, host]
}

pub fn v4(host: u8) -> Ipv4Addr {
    [10, 0, 0, host].into()
}

fn v6(host: u8) -> IpAddr {
    [0xfd00, 0, 0, 0, 0, 0, 0, host.into()].into()
}

pub fn tcp(from: (u8, u16), to: (u8, u16), flags: u8) -> Draft {
    Draft::tcp((v4(from.0), from.1).into(), (v4(to.0), to.1).into()).macs(mac(from.0), mac(to.0)).flags(flags)
}

fn udp(from: (u8, u16), to: (u8, u16)) -> Draft {
    Draft::udp((v4(from.0), from.1).into(), (v4(to.0), to.1).into()).macs(mac(from.0), mac(to.0))
}

pub fn network_of(text: &str, leaves: [Make; 2]) -> Sim {
    let mut sim = Sim::new(text);
    sim.add_switch(1, leaves[0], &[(1, "p1"), (2, "p2")]);
    sim.add_switch(2, leaves[1], &[(3, "p3"), (4, "p4")]);
    for spine in [3, 4] {
        sim.add_switch(spine, Make::Stock, &[]);
        [1, 2].into_iter().for_each(|leaf| sim.cable(jack(leaf, 10 + spine as u32), jack(spine, 10 + leaf as u32)));
    }
    sim.settle();
    for host in 1..=4 {
        sim.send(at(host), &arp(1, (mac(host), v4(host)), ([0; 6], v4(99))));
    }
    sim.settle();
    sim
}

pub fn network(text: &str) -> Sim {
    network_of(text, [Make::Stock; 2])
}

pub fn send(sim: &mut Sim, host: u8, draft: Draft) -> Vec<Jack> {
    sim.exits(at(host), &draft.finish())
}

pub fn stock(sim: &Sim) -> &Stock {
    sim.controller.part().unwrap()
}

pub fn events(sim: &Sim, kind: &str) -> Vec<Value> {
    let details = |report: &crate::Report| match report {
        crate::Report::Event(own, details) if *own == kind => Some(details.clone()),
        _ => None,
    };
    sim.reports.iter().filter_map(details).collect()
}

pub fn flows_of(sim: &mut Sim, owner: Owner) -> [usize; 4] {
    [1, 2, 3, 4].map(|switch| {
        sim.switch(switch).agent.tables().rules(None).filter(|(_, rule)| Owner::of(rule.cookie) == Some(owner)).count()
    })
}

fn flows(sim: &mut Sim) -> [usize; 4] {
    flows_of(sim, Owner::Connection)
}

fn last(sim: &Sim) -> (&str, &str, &str) {
    let decided = stock(sim).decisions().last().unwrap();
    (decided.verdict, decided.reason.unwrap_or_default(), decided.rule.as_deref().unwrap_or_default())
}

fn spine(sim: &Sim) -> Dpid {
    sim.carried.iter().map(|(from, _)| from.switch).find(|&switch| switch > 2).unwrap()
}

/// Whether a segment passes each way between hosts 1 and 3.
fn talks(sim: &mut Sim, port: u16) -> bool {
    send(sim, 1, tcp((1, port), (3, 80), ACK)) == [at(3)] && send(sim, 3, tcp((3, 80), (1, port), ACK)) == [at(1)]
}

fn open(sim: &mut Sim, port: u16) {
    assert_eq!(send(sim, 1, tcp((1, port), (3, 80), SYN)), [at(3)]);
    assert_eq!(send(sim, 3, tcp((3, 80), (1, port), SYN | ACK)), [at(1)]);
}

fn sent(sim: &mut Sim) -> Vec<Body> {
    (1..=4).flat_map(|switch| sim.take_sent(switch)).collect()
}

fn changes(sim: &mut Sim) -> usize {
    sent(sim).iter().filter(|body| matches!(body, Body::FlowMod(_) | Body::GroupMod(_))).count()
}

#[test]
fn a_connection_has_one_path_and_nothing_else_passes() {
    let (mut sim, mut spines) = (network(&file("", None, WEB)), BTreeSet::new());
    for port in 1000..1008 {
        let before = flows(&mut sim);
        assert_eq!(send(&mut sim, 1, tcp((1, port), (3, 80), SYN)), [at(3)]);
        let (there, after) = (spine(&sim), flows(&mut sim));
        let added: [_; 4] = std::array::from_fn(|at| after[at] - before[at]);
        assert_eq!(added, if there == 3 { [2, 2, 2, 0] } else { [2, 2, 0, 2] });
        sent(&mut sim);
        assert!(talks(&mut sim, port));
        assert_eq!((spine(&sim), changes(&mut sim)), (there, 0));
        spines.insert(there);
    }
    assert_eq!((spines.len(), last(&sim)), (2, ("allow", "", "web")));
    assert_eq!(send(&mut sim, 1, tcp((1, 1000), (3, 81), SYN)), NOWHERE);
    assert_eq!(last(&sim), ("deny", "no_rule", ""));
    assert_eq!(send(&mut sim, 3, tcp((3, 80), (1, 999), SYN)), NOWHERE);
    assert_eq!(events(&sim, "refusal")[0]["dest_port"], 81);

    // Another host cannot use the flows, even with the client's IP address.
    assert_eq!(send(&mut sim, 2, tcp((1, 1000), (4, 80), ACK).macs(mac(2), mac(4))), NOWHERE);
    sim.disconnect(1);
    assert_eq!(send(&mut sim, 2, tcp((1, 1000), (3, 80), ACK).macs(mac(2), mac(3))), NOWHERE);
    assert!(talks(&mut sim, 1000));
}

#[test]
fn stock_switches_pass_what_weir_switches_do() {
    let ports = "{ a: { interface: p1, vlan: 10, net: [10.0.0.1, 'fd00::1'], mac: '02:00:00:00:00:01' }, \
        b: { interface: p2, vlan: 20, vlans: 8-12 }, c: { interface: p3, vlan: 10, dhcp_server: true, router: true }, \
        d: { interface: p4 } }";
    let rules = "[{ service: udp/5353, to: { port: [b, c] }, action: allow }, { service: [tcp/23, udp/23], action: reject }, \
        { service: [tcp/80, icmp, gre], to: { port: [b, c] }, action: allow }]";
    let text = file("", Some(ports), rules) + "non_ip: 0x8892\n";
    let ask = |host, address| arp(1, (mac(host), v4(address)), ([0; 6], v4(3)));
    let tagged = |frame: Vec<u8>, id: u16| [&frame[..12], &[0x81, 0], &id.to_be_bytes(), &frame[12..]].concat();
    let advertise = |host, target: u8| {
        let IpAddr::V6(target) = v6(target) else { unreachable!() };
        let draft = Draft::icmp(v6(host), "ff02::1".parse().unwrap(), 136, 0, 0).payload(&target.octets());
        draft.ttl(255).macs(mac(host), [0x33, 0x33, 0, 0, 0, 1]).finish()
    };
    let offer = |host| Draft::udp((v4(host), 67).into(), ([255; 4], 68).into()).macs(mac(host), BROADCAST).finish();
    let mdns = |host| {
        Draft::udp((v4(host), 5353).into(), ([224, 0, 0, 251], 5353).into()).macs(mac(host), [1, 0, 0x5e, 0, 0, 251])
    };
    let web6 = Draft::tcp(SocketAddr::new(v6(1), 7), SocketAddr::new(v6(3), 80)).flags(SYN).macs(mac(1), mac(3));
    let error = |port| {
        let cause = tcp((1, port), (3, 80), SYN).finish();
        Draft::icmp(v4(3).into(), v4(1).into(), 3, 4, 1400).payload(&cause[14..]).macs(mac(3), mac(1)).finish()
    };
    let (one, three) = (v4(1).into(), v4(3).into());
    // Each with the hosts that get it.
    let frames: Vec<(u8, Vec<u8>, &[u8])> = vec![
        (1, ask(1, 1), &[2, 3, 4]),
        (1, tagged(ask(1, 1), 0), &[2, 3, 4]),
        (1, tagged(ask(1, 1), 20), &[]),
        (1, ask(1, 7), &[]),
        (3, ask(3, 1), &[]),
        (2, ask(2, 2), &[4]),
        (2, tagged(ask(2, 2), 10), &[1, 3, 4]),
        (2, tagged(ask(2, 2), 13), &[]),
        (4, tagged(ask(4, 4), 9), &[2]),
        (4, ask(4, 4), &[]),
        (1, advertise(1, 1), &[2, 3, 4]),
        (3, advertise(3, 1), &[]),
        (3, offer(3), &[1, 2, 4]),
        (1, offer(1), &[]),
        (1, ethernet(mac(1), mac(3), 0x8892, &[0; 50]), &[3]),
        (1, ethernet(mac(1), mac(3), 0x8893, &[0; 50]), &[]),
        (1, mdns(1).finish(), &[2, 3]),
        (1, mdns(1).finish(), &[2, 3]),
        (3, mdns(3).finish(), &[2]),
        (1, tcp((1, 7), (3, 80), SYN).finish(), &[3]),
        (1, tcp((1, 7), (2, 80), SYN).finish(), &[2]),
        (1, tcp((1, 7), (4, 80), SYN).finish(), &[]),
        (2, tcp((2, 7), (3, 80), SYN).finish(), &[]),
        (1, tcp((9, 7), (3, 80), SYN).macs(mac(1), mac(3)).finish(), &[]),
        (1, web6.finish(), &[3]),
        (3, error(7), &[1]),
        (3, error(8), &[]),
        (1, tcp((1, 7), (3, 23), SYN).finish(), &[1]),
        (1, udp((1, 7), (3, 23)).finish(), &[1]),
        (3, Draft::echo_reply(three, one, 5).macs(mac(3), mac(1)).finish(), &[]),
        (1, Draft::echo_request(one, three, 5).macs(mac(1), mac(3)).finish(), &[3]),
        (3, Draft::echo_reply(three, one, 5).macs(mac(3), mac(1)).finish(), &[1]),
        (3, Draft::echo_request(three, one, 5).macs(mac(3), mac(1)).finish(), &[]),
        (1, Draft::ip(one, three, 47).payload(&[0; 8]).macs(mac(1), mac(3)).finish(), &[3]),
        (3, Draft::ip(three, one, 47).payload(&[0; 8]).macs(mac(3), mac(1)).finish(), &[1]),
    ];
    let (weir, stock) = (Make::Weir, Make::Stock);
    let mut sims = [[weir, weir], [stock, stock], [weir, stock], [stock, weir]].map(|it| (it, network_of(&text, it)));
    for (nth, (host, frame, receivers)) in frames.iter().enumerate() {
        let mut first = None;
        for (leaves, sim) in &mut sims {
            let mut out = sim.send(at(*host), frame);
            out.sort();
            assert_eq!(Vec::from_iter(out.iter().map(|(at, _)| at.port as u8)), *receivers, "frame {nth}, {leaves:?}");
            assert_eq!(*first.get_or_insert(out.clone()), out, "frame {nth}, {leaves:?}");
        }
    }
}

#[test]
fn tcp_needs_its_handshake_unless_the_rule_says_otherwise() {
    let mut sim = network(&file("", None, WEB));
    let answer = sim.send(at(3), &tcp((3, 80), (1, 7), ACK).finish());
    assert_eq!(
        (answer.len(), answer[0].0, Headers::of_bytes(&answer[0].1).key.get(Field::TcpFlags)),
        (1, at(3), RST.into())
    );
    assert_eq!(last(&sim), ("deny", "no_handshake", "web"));
    assert_eq!(send(&mut sim, 1, tcp((1, 7), (3, 80), SYN | ACK)), NOWHERE);
    assert_eq!(send(&mut sim, 1, tcp((1, 7), (3, 81), ACK)), NOWHERE);
    assert_eq!(flows(&mut sim), [0; 4]);

    sim.reload(&(file("", None, WEB) + "midstream: true\n"));
    assert_eq!(send(&mut sim, 3, tcp((3, 80), (1, 7), ACK)), [at(1)]);
    assert!(talks(&mut sim, 7));
    assert_eq!(stock(&sim).decisions().last().unwrap().dest_port, 80);
}

#[test]
fn audit_passes_and_reports() {
    let mut sim = network(&(file("", None, "[{ name: no, service: tcp/80, action: reject }]") + "mode: audit\n"));
    open(&mut sim, 7);
    assert_eq!(last(&sim), ("would_drop", "rule", "no"));
    sim.reload(&file("", None, "[{ name: trial, service: tcp/80, action: deny, audit: true }, { action: allow }]"));
    open(&mut sim, 8);
    assert_eq!((last(&sim), events(&sim, "refusal").len()), (("would_drop", "rule", "trial"), 2));
}

#[test]
fn what_needs_inspection_passes_only_if_an_edge_inspects() {
    let rules = "[{ name: tls, service: tcp/1, app: tls, action: allow }, { name: ssh, service: tcp/2, app: ssh, action: deny }, \
        { name: seen, service: tcp/3, app: http, inspect: scans, action: allow }, \
        { service: tcp/4, app: tls, action: allow }, { service: tcp/2-4, action: allow }]";
    let text = file("", None, rules) + "inspect: { scans: { vscan: { ports: 100, time: 5s } } }\n";
    let (mut blind, mut mixed) = (network(&text), network_of(&text, [Make::Stock, Make::Weir]));
    for (port, rule) in [(1, "tls"), (2, "ssh"), (3, "seen")] {
        assert_eq!(send(&mut blind, 1, tcp((1, 7), (3, port), SYN)), NOWHERE);
        assert_eq!(last(&blind), ("deny", "needs_inspection", rule));
        assert_eq!(send(&mut mixed, 1, tcp((1, 7), (3, port), SYN)), [at(3)]);
        assert_eq!(send(&mut mixed, 1, tcp((1, 7), (2, port), SYN)), NOWHERE);
    }
    assert_eq!(send(&mut blind, 1, tcp((1, 7), (3, 4), SYN)), [at(3)]);
}

#[test]
fn idle_connections_lose_their_flows_together_and_tcp_wakes_again() {
    let mut sim = network(&file("", None, WEB));
    open(&mut sim, 7);
    assert_eq!(send(&mut sim, 1, tcp((1, 8), (3, 80), SYN)), [at(3)]);
    for _ in 0..6 {
        assert_eq!(send(&mut sim, 1, udp((1, 7), (3, 80))), [at(3)]);
        sim.run(4 * SECOND);
    }
    // The silent direction of the stream is still there.
    assert_eq!(flows(&mut sim).iter().sum::<usize>(), 18);
    sim.run(8 * SECOND);
    assert_eq!(flows(&mut sim).iter().sum::<usize>(), 12);
    sim.run(31 * SECOND);
    assert_eq!(flows(&mut sim), [0; 4]);
    assert_eq!(send(&mut sim, 3, udp((3, 80), (1, 7))), NOWHERE);
    sim.run(30 * SECOND);
    assert_eq!(send(&mut sim, 3, tcp((3, 80), (1, 8), SYN | ACK)), NOWHERE);
    assert_eq!(send(&mut sim, 3, tcp((3, 80), (1, 7), ACK)), [at(1)]);
    assert_eq!(flows(&mut sim).iter().sum::<usize>(), 6);
}

#[test]
fn a_broken_path_is_left_with_a_controller_and_without() {
    let mut sim = network(&file("", None, WEB));
    open(&mut sim, 7);
    let old = spine(&sim);
    sim.set_link(jack(old, 12), false);
    sim.settle();
    assert!(talks(&mut sim, 7));
    assert_eq!(flows(&mut sim), if old == 3 { [2, 2, 0, 2] } else { [2, 2, 2, 0] });

    sim.set_link(jack(old, 12), true);
    sim.settle();
    assert!(talks(&mut sim, 7));
    let used = spine(&sim);
    sim.controller.step_down(sim.now);
    sim.set_link(jack(used, 11), false);
    assert!(talks(&mut sim, 7));
}

#[test]
fn a_reload_the_time_and_a_move_cut_connections() {
    let rules = "[{ name: night, service: tcp/80, to: { port: c }, time: '00:00-00:01', action: allow }, \
        { service: tcp/80, from: 10.0.0.2, to: { port: c }, action: allow }]";
    let mut sim = network(&file("", None, WEB));
    open(&mut sim, 7);
    sim.reload(&file("", None, "[]"));
    sim.drain();
    assert_eq!((flows(&mut sim), talks(&mut sim, 7)), ([0; 4], false));
    assert_eq!(events(&sim, "refusal")[0]["cut"], true);

    sim.reload(&file("", None, WEB));
    open(&mut sim, 7);
    sim.reload(&file("", Some(&PORTS.replace("p2", "p2, net: 10.0.0.1")), WEB));
    sim.drain();
    assert_eq!((flows(&mut sim), last(&sim)), ([0; 4], ("deny", "spoofed", "")));

    sim.reload(&file("", None, rules));
    sim.run(30 * SECOND);
    open(&mut sim, 8);
    assert_eq!(send(&mut sim, 2, tcp((2, 9), (3, 80), SYN)), [at(3)]);
    sim.run(30 * SECOND);
    assert_eq!((flows(&mut sim)[0], talks(&mut sim, 8)), (2, false));

    sim.set_link(at(3), false);
    sim.send(at(4), &arp(1, (mac(3), v4(3)), ([0; 6], v4(99))));
    sim.settle();
    assert_eq!(sim.controller.fabric().hosts[&mac(3)].at, at(4));
    assert_eq!((flows(&mut sim), send(&mut sim, 2, tcp((2, 9), (3, 80), ACK))), ([0; 4], vec![]));
}

#[test]
fn a_new_master_takes_the_flows_as_they_are() {
    let mut sim = network(&file("", None, WEB));
    open(&mut sim, 7);
    let ping = Draft::echo_request(v6(1), v6(3), 1).macs(mac(1), mac(3));
    assert_eq!(send(&mut sim, 1, ping), [at(3)]);
    sim.restart_controller();
    sim.settle();
    assert!(talks(&mut sim, 7));
    assert_eq!((changes(&mut sim), stock(&sim).networks.counts()), (0, (2, 0)));

    // One switch is away while the policy changes, and another has lost its flows.
    sim.disconnect(1);
    sim.reload(&file("", None, "[{ service: tcp, action: allow }]"));
    sim.disconnect(2);
    sim.add_switch(2, Make::Stock, &[(3, "p3"), (4, "p4"), (13, "t13"), (14, "t14")]);
    sim.connect(1);
    sim.settle();
    assert_eq!((&flows(&mut sim)[..2], talks(&mut sim, 7)), (&[2, 2][..], true));
}

#[test]
fn in_a_full_table_the_greediest_host_gives_way() {
    let mut sim = network(&file("", None, WEB).replace("dpid: 1 ", "dpid: 1, table_size: 9 "));
    open(&mut sim, 7);
    for port in 1..=20 {
        assert_eq!(send(&mut sim, 2, tcp((2, port), (3, 80), SYN)), [at(3)]);
        assert!(flows(&mut sim)[0] <= 9);
    }
    let status = stock(&sim).status(sim.controller.fabric());
    assert_eq!((status.connections, status.displaced, status.switches["l1"].flows), (4, 17, 8));
    sent(&mut sim);
    assert_eq!((talks(&mut sim, 7), changes(&mut sim)), (true, 0));
    assert_eq!(send(&mut sim, 3, tcp((3, 80), (2, 1), SYN | ACK)), [at(2)]);
}

#[test]
fn a_switch_that_is_full_early_is_believed() {
    let mut sim = network(&file("", None, WEB));
    (1..=3).for_each(|port| open(&mut sim, port));
    let mut data = Vec::new();
    weir_openflow::message::Message::new(
        0,
        sim.take_sent(1).into_iter().rfind(|it| matches!(it, Body::FlowMod(_))).unwrap(),
    )
    .encode(&mut data)
    .unwrap();
    let error = ErrorMessage { code: Refusal::from(FlowModFailed::TableFull).code, data };
    sim.controller.with_part(sim.now, |stock: &mut Stock, context| stock.handle(&Event::Refused(1, &error), context));
    open(&mut sim, 4);
    assert_eq!(flows(&mut sim)[0], 4);
}

#[test]
fn a_reply_may_come_from_another_mac_address() {
    let mut sim = network(&file("", None, WEB));
    assert_eq!(send(&mut sim, 1, tcp((1, 7), (3, 80), SYN)), [at(3)]);
    assert_eq!(send(&mut sim, 4, tcp((3, 80), (1, 7), SYN | ACK).macs(mac(4), mac(1))), [at(1)]);
    assert_eq!(send(&mut sim, 4, tcp((3, 80), (1, 8), SYN | ACK).macs(mac(4), mac(1))), NOWHERE);
}

#[test]
fn fragments_follow_a_first_one_that_has_passed() {
    let mut sim = network(&file("", None, WEB));
    let split = |draft: Draft, id| fragment::split(&draft.id(id).payload(&[7; 100]).finish(), 48, id.into());
    let over_v6 = Draft::udp(SocketAddr::new(v6(1), 7), SocketAddr::new(v6(3), 80)).macs(mac(1), mac(3));
    // The simulated switches would put them together first.
    let mut passes = |frame: &Vec<u8>| {
        let packet = Packet { from: at(1), table: CONNECTIONS, frame, headers: &Headers::of_bytes(frame) };
        sim.controller.with_part(sim.now, |stock: &mut Stock, context| stock.hear(&packet, context)).unwrap()
    };
    let mut passing = |fragments: &[Vec<u8>]| fragments.iter().filter(|it| passes(it)).count();
    assert_eq!(passing(&split(udp((1, 7), (3, 80)), 1)), 3);
    assert_eq!(passing(&split(over_v6, 2)), 3);
    assert_eq!(passing(&split(udp((1, 7), (3, 81)), 1)), 0);
    assert_eq!(passing(&split(udp((1, 7), (3, 80)), 3)[1..]), 0);

    // The second would write over the flags.
    let whole = tcp((1, 7), (3, 80), SYN).id(4).payload(&[7; 100]).finish();
    let (large, tiny) = (fragment::split(&whole, 48, 4), fragment::split(&whole, 8, 4));
    assert_eq!((passing(&large[..1]), passing(&tiny[1..2]), passing(&tiny[..1])), (1, 0, 0));
    let hidden = tcp((1, 7), (3, 80), SYN).vlan(ether::VLAN, 5).vlan(ether::VLAN, 6).finish();
    assert_eq!(passing(&[hidden]), 0);
}

#[test]
fn a_list_of_queues_counts_only_as_a_whole() {
    use weir_openflow::message::{Message, Part, QueueStats};
    let mut sim =
        network(&file("", Some("{ all: { interface: 'p*', rate: 10M, queues: { voice: { min: 1M } } } }"), "[]"));
    // Gives the ports that lack their queue.
    let mut list = |ports: &[u32], more| {
        let queues = ports.iter().map(|&port| QueueStats { port, id: 1, ..QueueStats::default() }).collect();
        let (part, mut bytes) = (Body::MultipartReply(Part { more, body: Reply::Queues(queues) }), Vec::new());
        Message::new(crate::session::xid::ORDER, part).encode(&mut bytes).unwrap();
        sim.controller.receive(sim.lines[&1].session, &bytes, sim.now);
        Vec::from_iter(stock(&sim).queues.missing[&1].iter().map(|missing| missing.port))
    };
    assert_eq!([list(&[1], true), list(&[2], false), list(&[2], false)], [vec![1, 2], vec![], vec![1]]);
    (0..41).for_each(|_| _ = list(&[9; 1600], true));
    assert_eq!([list(&[], false), list(&[1], false)], [[1], [2]], "one that is too long changes nothing");
}

#[test]
fn every_flow_of_a_connection_has_its_queue() {
    let ports = "{ all: { interface: 'p*', rate: 10M, queues: { voice: { min: 1M }, bulk: { max: 5M } } } }";
    let mut sim = network(&file("", Some(ports), "[{ service: tcp, queue: voice, action: allow }]"));
    let queued = |sim: &mut Sim, id| {
        (1..=4).flat_map(|switch| sim.flows(switch)).filter(|flow| flow.contains(&format!("set_queue:{id}"))).count()
    };
    open(&mut sim, 7);
    assert_eq!(queued(&mut sim, 2), 6);
    assert_eq!(events(&sim, "missing_queue").len(), 8);
    sim.reload(&file("", Some(ports), "[{ service: tcp, queue: bulk, action: allow }]"));
    assert!(talks(&mut sim, 7));
    assert_eq!((queued(&mut sim, 1), queued(&mut sim, 2)), (6, 0));
}

#[test]
fn a_key_is_read_back_from_its_matches() {
    let drafts =
        [Draft::echo_request(v6(1), v6(2), 0), Draft::ip(v4(1).into(), v4(2).into(), ip::ESP), udp((1, 7), (2, 9))];
    for draft in drafts {
        let key = Key::of(&Headers::of_bytes(&draft.vlan(ether::VLAN, 0x6005).finish())).unwrap();
        for sender in [weir_facts::End::Client, weir_facts::End::Server] {
            assert_eq!((Key::from_match(&key.matches(sender), sender), key.vlan()), (key, 5));
        }
    }
}

#[test]
fn a_broadcast_that_goes_around_a_failed_link_arrives_once() {
    // A triangle with a tail at each corner, so that the way around ends by a link that is no branch of the tree.
    let links = [(1, 2), (2, 3), (3, 1), (1, 4), (2, 5), (3, 6)];
    let switches = [1, 2, 3, 4, 5, 6].map(|dpid| format!("s{dpid}: {{ dpid: {dpid} }}")).join(", ");
    let mut sim = Sim::new(&format!(
        "version: 1\nfabric: {{ switches: {{ {switches} }} }}\nports: {{ all: {{ interface: p }} }}\n"
    ));
    let end = |own: Dpid, far: Dpid| jack(own, 10 + far as u32);
    (1..=6).for_each(|switch| sim.add_switch(switch, Make::Stock, &[(1, "p")]));
    links.into_iter().for_each(|(one, other)| sim.cable(end(one, other), end(other, one)));
    sim.settle();
    let ask =
        |sim: &mut Sim, host: u8| sim.exits(jack(host.into(), 1), &arp(1, (mac(host), v4(host)), ([0; 6], v4(99))));
    (1..=6).for_each(|host| drop(ask(&mut sim, host)));
    sim.settle();
    sim.controller.step_down(sim.now);
    for &(one, other) in &links[..3] {
        sim.set_link(end(one, other), false);
        for host in 1..=6 {
            let others = (1..=6).filter(|&switch| switch != host).map(|switch| jack(switch.into(), 1));
            assert_eq!(ask(&mut sim, host), Vec::from_iter(others), "from {host}, without {one}-{other}");
        }
        sim.set_link(end(one, other), true);
    }
}

#[test]
fn an_icmp_error_reaches_only_hosts_that_may_have_its_connection() {
    let rules = "[{ from: { port: [a, d] }, to: { port: c }, service: tcp/80, action: allow }]";
    for leaves in [[Make::Weir; 2], [Make::Stock; 2]] {
        let mut sim = network_of(&file("", None, rules), leaves);
        let cause = tcp((1, 7), (3, 80), SYN).finish();
        assert_eq!(sim.send(at(1), &cause).len(), 1);
        for (receiver, passes) in [(1, true), (2, false), (4, true)] {
            let error = Draft::icmp(v4(3).into(), v4(1).into(), 3, 4, 1400).payload(&cause[14..]);
            let out = sim.send(at(3), &error.macs(mac(3), mac(receiver)).finish());
            assert_eq!(out.len(), usize::from(passes), "host {receiver}, {leaves:?}");
        }
    }
}
