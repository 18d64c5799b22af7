//! Learned policies, held to their plain reading.

use std::net::IpAddr;

use proptest::prelude::*;
use weir_engine::{Flow, Handshake, Phase, SECOND};
use weir_facts::{App, End, Facts, Source, Subject};
use weir_policy::learn::{Learned, Learner, Watched};
use weir_policy::{Action, Ground, Party, Policy, PortId, Traffic, parse};
use weir_wire::Tuple;
use weir_wire::numbers::ip::{TCP, UDP};

const DEVICES: [&str; 8] = ["prn-1", "prn-2", "prn-hall", "cam1", "cam2", "any", "*", "a\"\n- b: #"];
const DOMAINS: [&str; 9] =
    ["a.example.org", "b.example.org", "c.example.org", "example.org", "a.co.uk", "b.co.uk", "c.co.uk", "*", "\x1b[m"];
const PORTS: [u16; 8] = [22, 80, 443, 631, 5432, 7000, 40_000, 50_000];

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// It was answered.
fn flow(client: IpAddr, server: IpAddr, protocol: u8, port: u16) -> Flow {
    let (src, dst, v6) = (client.into(), server.into(), client.is_ipv6());
    let traffic = weir_engine::Traffic { packets: 10, bytes: 1000 };
    Flow {
        id: 0,
        zone: 0,
        entrances: Default::default(),
        tuple: Tuple { src, dst, src_port: 60_000, dst_port: port, protocol, v6 },
        translated: None,
        in_port: 1,
        start: SECOND,
        end: 2 * SECOND,
        expires: 0,
        to_server: traffic,
        to_client: traffic,
        phase: Phase::Established,
        handshake: if protocol == TCP { Handshake::Complete } else { Handshake::Missed },
        committed: true,
        mark: 0,
        label: 0,
        first_packet: 74,
        offloaded: false,
        was_offloaded: false,
        facts: Some(Box::new(Facts { app: Some(App::Tls), ..Facts::default() })),
        judgement: None,
    }
}

fn unanswered(flow: Flow) -> Flow {
    let (to_server, to_client) = (weir_engine::Traffic { packets: 1, bytes: 74 }, Default::default());
    Flow { to_server, to_client, phase: Phase::Opening, handshake: Handshake::Unfinished, ..flow }
}

fn traffic(flow: &Flow) -> Traffic {
    let [client, server] =
        [flow.tuple.src_ip(), flow.tuple.dst_ip()].map(|address| Party { address, mac: 2, port: PortId::UNKNOWN });
    let (protocol, port, facts) = (flow.tuple.protocol, flow.tuple.dst_port, *flow.facts.clone().unwrap());
    Traffic { client, server, vlan: 0, protocol, port, minute: 0, facts }
}

fn learn<'a>(flows: impl IntoIterator<Item = &'a Flow>, watched: Watched) -> (Learned, Policy) {
    let mut learner = Learner::default();
    flows.into_iter().for_each(|flow| learner.connection(flow));
    let learned = learner.finish(watched).unwrap();
    let policy = parse("learned.yaml", &learned.text).unwrap();
    (learned, policy)
}

fn allows(policy: &Policy, flow: &Flow) -> bool {
    policy.decide(&traffic(flow)).action == Action::Allow
}

fn flows() -> impl Strategy<Value = Vec<Flow>> {
    let address = |v6: bool, (net, host): (u8, u8)| match (v6, net) {
        (false, 0..3) => IpAddr::from([10, 0, net, host]),
        (false, _) => IpAddr::from([198, 51, host, 1]),
        (true, 0..3) => IpAddr::from([0xfd00, 0, 0, net.into(), u16::from(host % 2), 0, 0, host.into()]),
        (true, _) => IpAddr::from([0x2001, 0xdb8, host.into(), 0, 0, 0, 0, 1]),
    };
    let host = || (0..4u8, 1..24u8);
    let service = (prop::sample::select(&[TCP, UDP][..]), prop::sample::select(&PORTS[..]));
    let names = (0..2 * DOMAINS.len(), 0..2 * DOMAINS.len(), 0..20);
    let one = (prop::bool::weighted(0.2), host(), host(), service, names, prop::bool::weighted(0.1));
    let one = one.prop_map(move |(v6, client, server, (protocol, port), (dns, called, lease), is_running)| {
        let mut flow = flow(address(v6, client), address(v6, server), protocol, port);
        let device = |(net, host): (u8, u8)| DEVICES.get(usize::from(host)).filter(|_| net == 1 && lease != 0);
        let facts = flow.facts.as_mut().unwrap();
        for (subject, name) in [
            (Subject::Name(End::Client, Source::Dhcp), device(client)),
            (Subject::Name(End::Server, Source::Dhcp), device(server)),
            (Subject::Name(End::Server, Source::Dns), DOMAINS.get(dns)),
            (Subject::Host, DOMAINS.get(called)),
        ] {
            name.iter().for_each(|name| facts.insert(subject, name));
        }
        // Without a handshake, only a low port tells for sure which end is the server.
        Flow { handshake: if is_running && port < 1024 { Handshake::Missed } else { flow.handshake }, ..flow }
    });
    prop::collection::vec(one, 0..150).prop_map(|mut flows| {
        flows.push(flow(ip("10.0.0.1"), ip("10.0.0.53"), UDP, 53));
        flows
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn what_worked_passes_and_strangers_do_not(mut flows in flows()) {
        let stranger = ip("172.16.0.1");
        let worked = flows.clone();
        flows.extend(worked.iter().filter(|it| !it.tuple.v6).map(|it| unanswered(flow(stranger, it.tuple.dst_ip(), TCP, 80))));
        let (learned, policy) = learn(&flows, Watched::Captures("x"));
        let text = &learned.text;
        prop_assert_eq!(learned.allowed.connections, worked.len() as u64);
        prop_assert!(text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
        prop_assert!(!text.contains("*.co.uk") && !text.contains("\"*\""), "{}", text);
        let findings = weir_policy::findings(&policy);
        prop_assert!(findings.is_empty(), "{:?}\n{}", findings, text);
        for flow in &worked {
            let Ground::Rule(rule) = policy.decide(&traffic(flow)).ground else { panic!("{flow:?}\n{text}") };
            let needs_midstream = flow.tuple.protocol == TCP && flow.handshake == Handshake::Missed;
            prop_assert!(policy.rules[rule].midstream || !needs_midstream, "{:?}\n{}", flow, text);
            let (tuple, stranger) = (flow.tuple, if flow.tuple.v6 { ip("fd01::1") } else { stranger }.into());
            for tuple in [Tuple { src: stranger, ..tuple }, Tuple { dst_port: 23, ..tuple }] {
                prop_assert!(!allows(&policy, &Flow { tuple, ..flow.clone() }), "{:?}\n{}", tuple, text);
            }
        }
        prop_assert_eq!(&learn(flows.iter().rev(), Watched::Captures("x")).0.text, text);
    }
}

#[test]
fn a_sweep_gets_no_rule_and_its_source_keeps_what_it_did_before() {
    let (sweeper, files) = (ip("10.0.0.66"), ip("10.0.1.200"));
    let probe = |host: u8| flow(sweeper, IpAddr::from([10, 0, 1, host]), TCP, 445);
    let mut flows: Vec<_> =
        (1..30).map(|host| if host % 10 == 0 { probe(host) } else { unanswered(probe(host)) }).collect();
    flows.push(Flow { start: 0, ..flow(sweeper, files, TCP, 445) });
    let (learned, policy) = learn(&flows, Watched::Captures("x"));
    assert_eq!(learned.left_out.scans.connections, 29);
    assert_eq!([10, 200].map(|host| allows(&policy, &probe(host))), [false, true]);
}

#[test]
fn a_pool_of_ports_becomes_a_range_and_a_crowd_from_outside_the_internet() {
    let (server, visitor) = (ip("10.0.0.5"), |net: u8| IpAddr::from([203, 0, net, 9]));
    let transfer = |port| flow(ip("10.0.1.7"), server, TCP, port);
    let visits = (0..20).map(|net| flow(visitor(net), server, TCP, 443));
    let flows: Vec<_> = visits.chain([21, 30_004, 30_011, 30_020, 30_047, 30_063, 30_090].map(transfer)).collect();
    let (_, policy) = learn(&flows, Watched::Captures("x"));
    assert_eq!([30_000, 30_100, 30_101].map(|port| allows(&policy, &transfer(port))), [true, true, false]);
    assert_eq!(
        [visitor(99), ip("10.9.9.9")].map(|client| allows(&policy, &flow(client, server, TCP, 443))),
        [true, false]
    );
}

#[test]
fn the_sections_of_the_policy_in_force_are_kept_with_the_groups_that_they_need() {
    let in_force = "version: 1
non_ip: 0x8892
resolvers: 10.0.0.53
ports:
  lan: &port { interface: \"tap*\", vlan: 10, description: \"it's \\\"ours\\\" # é\" }
  wan: { <<: *port, interface: eth0 }
host: { management: { from: admins, service: ssh } }
groups: { admins: [desk, \"fd00::\"], desk: 10.0.0.7, lan: 10.0.0.0/8, internet: { port: wan } }
services: { ssh: tcp/2222, web: tcp/80 }
rules: [{ name: outwards, from: lan, to: internet, service: web, action: deny }]";
    let shell = flow(ip("10.0.0.8"), ip("10.0.0.9"), TCP, 22);
    let ((learned, policy), before) = (learn([&shell], Watched::Switch(Some(in_force))), parse("", in_force).unwrap());
    let ports =
        |policy: &Policy| policy.ports.iter().map(|it| (it.name.clone(), it.link.clone(), it.vlan)).collect::<Vec<_>>();
    assert_eq!(ports(&policy), ports(&before));
    assert_eq!((policy.audit, &policy.non_ip, &policy.resolvers), (true, &before.non_ip, &before.resolvers));
    assert!(policy.groups.iter().chain(&policy.services).all(|definition| definition.is_used), "{}", learned.text);
    assert!(allows(&policy, &shell) && learned.text.contains("not carried over: outwards"), "{}", learned.text);
}

#[test]
fn a_gateway_is_kept_and_the_rules_that_chose_its_links_are_named() {
    let in_force = include_str!("../../../../examples/branch.yaml");
    let shell = flow(ip("10.1.1.8"), ip("10.2.0.9"), TCP, 22);
    let (learned, policy) = learn([&shell], Watched::Switch(Some(in_force)));
    let changed = weir_policy::diff(&parse("", in_force).unwrap(), &policy).settings;
    assert_eq!(Vec::from_iter(changed.iter().map(|setting| &*setting.key)), ["mode"], "{}", learned.text);
    assert!(learned.text.contains("not carried over: calls, shares"), "{}", learned.text);
}

#[test]
fn learned_rules_keep_the_chains_that_their_connections_took() {
    let in_force = "version: 1
groups: { lan: 10.0.0.0/8 }
inspect: { ips: { signatures: rules/*.rules }, scans: { dos: { pps: 9 } } }
servers: { east: { memory: 1GB }, west: }
functions:
  mon: { reads: [], rate: 1Mpps, match: { from: lan }, scale: { above: 90% }, ports: [a, b], macs: ['02:00:00:00:00:01', 020000000002] }
chains: { web: [mon, ips] }
rules: [{ name: out, service: tcp/443, chain: web, action: allow }, { name: rest, inspect: scans, action: allow }]";
    let judged = |port, rule: &str| {
        let (verdict, rule, client, server) =
            (weir_engine::Outcome::Allow, Some(rule.into()), Default::default(), Default::default());
        let judgement = weir_engine::Judgement {
            verdict,
            rule,
            origin: None,
            epoch: 0,
            reason: None,
            detector: None,
            client,
            server,
            vlan: None,
        };
        Flow { judgement: Some(Box::new(judgement)), ..flow(ip("10.0.0.8"), ip("10.0.0.9"), TCP, port) }
    };
    let flows = [judged(443, "out"), judged(80, "rest")];
    let ((learned, policy), before) = (learn(&flows, Watched::Switch(Some(in_force))), parse("", in_force).unwrap());
    let chain = |flow| match policy.decide(&traffic(flow)).ground {
        Ground::Rule(at) => policy.chain_of(&policy.rules[at]).map(|chain| &*chain.name),
        _ => panic!("{}", learned.text),
    };
    assert_eq!(flows.each_ref().map(chain), [Some("web"), None], "{}", learned.text);
    let changed: Vec<_> = weir_policy::diff(&before, &policy).settings.into_iter().map(|setting| setting.key).collect();
    assert_eq!((changed, policy.profiles.len()), (vec!["mode".into()], 1), "{}", learned.text);
}
