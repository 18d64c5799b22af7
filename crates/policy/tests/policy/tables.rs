//! The compiled tables against the plain reading.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use proptest::prelude::*;
use weir_engine::Reason;
use weir_facts::End;
use weir_policy::*;
use weir_wire::build::{self, Draft};
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::numbers::{ether, ip};

use crate::arbitrary::{Topic, parse, seen_by, worlds};
use crate::bench::{Bench, files, learning};

/// Enough packets for a connection to take its shortcuts.
pub const ROUNDS: usize = 6;

/// As in use; with a tag for everything; and with too few bits for that.
pub fn budgets() -> impl Strategy<Value = Budget> {
    let usual = Budget::default();
    prop::sample::select(vec![usual, Budget { few_flows: 0, ..usual }, Budget { few_flows: 0, bits: 3 }])
}

fn assert_agrees(
    policy: &Policy,
    decision: Decision,
    rehearsal: &mut Rehearsal,
    traffic: &Traffic,
) -> Result<(), TestCaseError> {
    let Decision { action, ground, audited } = decision;
    let (rule, reason) = match ground {
        Ground::Rule(at) => (Some((policy.rules[at].name.clone(), policy.rules[at].place.line)), None),
        Ground::Default => (None, Some(Reason::NoRule)),
        Ground::Spoofed => (None, Some(Reason::Spoofed)),
    };
    let audited = audited.map(|at| policy.rules[at].name.clone());
    prop_assert_eq!(rehearsal.outcome(traffic), Outcome { action, rule, reason, audited }, "{:?}", traffic);
    Ok(())
}

/// Each end has a port of its own in every entry.
fn number(port: PortId, end: End) -> u32 {
    1 + 2 * u32::from(port.0) + u32::from(end == End::Server)
}

fn attachments(policy: &Policy) -> Vec<Attachment> {
    let ports = policy.numbered_ports().map(|(id, _)| id).chain([PortId::OTHER]);
    ports.flat_map(|port| [End::Client, End::Server].map(|end| Attachment::new(number(port, end), port))).collect()
}

pub fn mac(party: &Party) -> [u8; 6] {
    party.mac.to_be_bytes()[2..].try_into().unwrap()
}

pub fn on_vlan(mut frame: Vec<u8>, vlan: u16) -> Vec<u8> {
    if vlan != 0 {
        frame.splice(12..12, [ether::VLAN, vlan].map(u16::to_be_bytes).concat());
    }
    frame
}

/// The packets of a connection, the client's and the server's in turn. None for a protocol of the other IP version.
pub fn conversation(traffic: &Traffic, client_port: u16, rounds: usize) -> Option<Vec<Vec<u8>>> {
    let Traffic { client, server, .. } = traffic;
    let (from, to) = (SocketAddr::new(client.address, client_port), SocketAddr::new(server.address, traffic.port));
    let round = |round: usize| match (traffic.protocol, round) {
        (ip::TCP, 0) => Some([Draft::tcp(from, to).seq(0), Draft::tcp(to, from).flags(SYN | ACK).seq(0).ack(1)]),
        (ip::TCP, _) => Some([Draft::tcp(from, to), Draft::tcp(to, from)].map(|one| one.flags(ACK).seq(1).ack(1))),
        (ip::UDP, _) => Some([Draft::udp(from, to), Draft::udp(to, from)]),
        _ if from.is_ipv6() => None,
        _ => Some([
            Draft::echo_request(from.ip(), to.ip(), client_port),
            Draft::echo_reply(to.ip(), from.ip(), client_port),
        ]),
    };
    let mut packets = Vec::new();
    for at in 0..rounds.min(2) {
        let [ask, answer] = round(at)?;
        packets.push(on_vlan(ask.macs(mac(client), mac(server)).finish(), traffic.vlan));
        packets.push(on_vlan(answer.macs(mac(server), mac(client)).finish(), traffic.vlan));
    }
    // All later rounds are like the second.
    (2..rounds).for_each(|_| packets.extend_from_within(2..4));
    Some(packets)
}

pub fn allowing(policy: &Policy) -> impl Fn(&Traffic) -> bool {
    let decide = policy.decider();
    move |traffic| decide(traffic).action == Action::Allow
}

pub const ON_THE_WIRE: [Topic; 5] = [Topic::Address, Topic::Port, Topic::Mac, Topic::Vlan, Topic::Service];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn a_first_packet_meets_the_rule_that_the_reading_names(world in worlds(&Topic::ALL), budget in budgets()) {
        let policy = parse(&world.old);
        let tables = compile_within(&policy, &Site::Paper, budget).unwrap();
        let mut rehearsal = Rehearsal::new(&policy, &tables, &mut files(), &learning()).unwrap();
        let decide = policy.decider();
        for (traffic, turn) in world.traffic().iter().zip(0..) {
            let mut traffic = seen_by(&policy, traffic);
            assert_agrees(&policy, decide(&traffic), &mut rehearsal, &traffic)?;
            match turn % 3 {
                0 => traffic.facts.app = None,
                1 => traffic.client.port = PortId::UNKNOWN,
                _ => traffic.server.port = PortId::UNKNOWN,
            }
            assert_agrees(&policy, decide(&traffic), &mut rehearsal, &traffic)?;
        }
    }

    #[test]
    fn both_directions_pass_or_neither_does(world in worlds(&ON_THE_WIRE), budget in budgets(), audit in prop::bool::weighted(0.1)) {
        let policy = Policy { audit, ..parse(&world.old) };
        let mut bench = Bench::new(&policy, &Site::Switch(attachments(&policy)), budget);
        let (allows, spoofing) = (allowing(&policy), policy.spoofing());
        for (traffic, client_port) in world.traffic().iter().zip(1024..) {
            let traffic = seen_by(&policy, traffic);
            let Traffic { client, server, .. } = traffic;
            let is_honest = audit || !spoofing.holds(&Traffic { client: server, ..traffic.clone() }, false);
            let Some(packets) = conversation(&traffic, client_port, ROUNDS).filter(|_| is_honest && client.mac != server.mac) else {
                continue;
            };
            let ports = [number(client.port, End::Client), number(server.port, End::Server)];
            let probe = build::arp(1, (mac(&server), Ipv4Addr::UNSPECIFIED), ([0; 6], Ipv4Addr::new(192, 0, 2, 9)));
            prop_assert!(!bench.send(ports[1], &on_vlan(probe, traffic.vlan)).is_empty());
            let passes = audit || allows(&traffic);
            // A reply to what was denied is a connection of its own, which the policy may allow.
            let is_judged = |at: usize| passes || at.is_multiple_of(2) && (at == 0 || traffic.protocol != ip::TCP);
            for (at, packet) in packets.iter().enumerate().filter(|(at, _)| is_judged(*at)) {
                let expected = passes.then_some(ports[1 - at % 2]).into_iter().collect();
                prop_assert_eq!(bench.send(ports[at % 2], packet), expected, "packet {} of {:?}", at, traffic);
            }
        }
    }

    #[test]
    fn a_flood_reaches_only_the_ports_that_the_rules_allow(world in worlds(&[Topic::Address, Topic::Port, Topic::Service]), budget in budgets()) {
        let policy = parse(&world.old);
        let (allows, attachments) = (allowing(&policy), attachments(&policy));
        let mut bench = Bench::new(&policy, &Site::Switch(attachments.clone()), budget);
        for (traffic, client_port) in world.traffic().iter().zip(1024..) {
            let mut traffic = seen_by(&policy, traffic);
            let Some(packets) = conversation(&traffic, client_port, 1) else { continue };
            let in_port = number(traffic.client.port, End::Client);
            let mut expected = BTreeSet::new();
            for one in attachments.iter().filter(|one| one.number != in_port) {
                traffic.server.port = one.port;
                expected.extend(allows(&traffic).then_some(one.number));
            }
            prop_assert_eq!(bench.send(in_port, &packets[0]), expected, "{:?}", traffic);
        }
    }

    #[test]
    fn a_capture_is_read_with_its_ports_unknown(world in worlds(&ON_THE_WIRE), budget in budgets()) {
        let policy = parse(&world.old);
        let mut bench = Bench::new(&policy, &Site::Capture(PortId::UNKNOWN), budget);
        let allows = allowing(&policy);
        for (mut traffic, client_port) in world.traffic().into_iter().zip(1024..) {
            (traffic.client.port, traffic.server.port) = (PortId::UNKNOWN, PortId::UNKNOWN);
            if let Some(packets) = conversation(&traffic, client_port, 1) {
                prop_assert_eq!(!bench.send(1, &packets[0]).is_empty(), allows(&traffic), "{:?}", traffic);
            }
        }
    }
}

/// Hosts that are far apart, so that no two make a prefix.
fn hosts(numbers: impl Iterator<Item = u32>) -> String {
    numbers.map(|number| host(number).to_string()).collect::<Vec<_>>().join(", ")
}

fn host(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(10 << 24 | (number * 3))
}

fn flows(policy: &Policy) -> usize {
    let tables = compile(policy, &Site::Capture(PortId::UNKNOWN)).unwrap();
    tables.text.lines().filter(|line| line.starts_with("table=")).count()
}

#[test]
fn flows_grow_with_the_sum_of_the_groups() {
    let with = |size: u32| {
        let ports = (0..size).map(|at| format!("tcp/{}", 1000 + 3 * at)).collect::<Vec<_>>().join(", ");
        let groups = format!("a: [{}], b: [{}]", hosts(0..size), hosts(size..2 * size));
        let rules = "{ from: a, to: b, service: s, action: allow }, { from: b, to: [a, b], none: { service: s }, action: allow }";
        flows(&parse(&format!("version: 1\ngroups: {{ {groups} }}\nservices: {{ s: [{ports}] }}\nrules: [{rules}]")))
    };
    // A host has a flow as a client and as a server, and a port has one for each IP version.
    assert!(with(1000) - with(500) <= 500 * 6, "{} and {}", with(500), with(1000));
}

#[test]
fn groups_that_find_no_room_for_a_tag_still_match() {
    const GROUPS: u32 = 600;
    // All have host 0, so no two can share bits.
    let members = |group: u32| [0].into_iter().chain(1 + 4 * group..5 + 4 * group);
    let groups: String = (0..GROUPS).map(|group| format!("  g{group}: [{}]\n", hosts(members(group)))).collect();
    let rule = |group: u32| format!("  - {{ from: g{group}, to: g{}, action: allow }}\n", (group + 1) % GROUPS);
    let policy = parse(&format!("version: 1\ngroups:\n{groups}rules:\n{}", (0..GROUPS).map(rule).collect::<String>()));
    let tables = compile(&policy, &Site::Paper).unwrap();
    assert!(tables.text.contains("xreg7="));
    let mut rehearsal = Rehearsal::new(&policy, &tables, &mut files(), &learning()).unwrap();
    let party =
        |number| Party { address: host(number).into(), mac: 2 << 40 | u64::from(number), port: PortId::UNKNOWN };
    let decide = policy.decider();
    for client in (0..4 * GROUPS).step_by(3) {
        for server in [0, client + 4, client + 8] {
            let (client, server, facts) = (party(client), party(server), Default::default());
            let traffic = Traffic { client, server, vlan: 0, protocol: ip::UDP, port: 9, minute: 0, facts };
            assert_agrees(&policy, decide(&traffic), &mut rehearsal, &traffic).unwrap();
        }
    }
}
