//! The tables of a fabric's edges against the plain reading, after they have been through OpenFlow's encoding.

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use weir_engine::{Assumed, Event, Pipeline, Reason, Rule, Verdict};
use weir_facts::{Condition, End};
use weir_openflow::Vocabulary;
use weir_openflow::flow::{Instruction, WireMatch};
use weir_policy::*;
use weir_wire::build::Draft;
use weir_wire::numbers::{ether, ip};

use crate::arbitrary::{Topic, World, parse, seen_by, worlds};
use crate::bench::{Bench, files, learning};
use crate::enforcement::{CLIENT, SERVER, TWO_PORTS, WORDS, policy, udp};
use crate::tables::{ON_THE_WIRE, ROUNDS, allowing, budgets, conversation, mac, on_vlan};

const TRUNK: u32 = 1;
/// An engine's links to the client's switch and to the server's.
const LINKS: [u32; 2] = [2, 3];
/// What the controller's other parts would add.
const ROUTES: &str = "table=0,actions=goto_table:3\ntable=100,actions=output:1\n";
const GROUP: [u8; 6] = [1, 0, 0x5e, 0, 0, 1];
/// Of one world. The tables of a single switch meet all of it.
const SAMPLE: usize = 80;

struct Node {
    bench: Bench,
    edge: Edge,
    tables: weir_engine::Tables,
    words: Vocabulary<'static>,
    /// The flows of the hosts that it knows now.
    hosts: Vec<u32>,
}

fn number(party: &Party, end: End) -> u32 {
    10 * u32::from(party.port.0) + u32::from(end == End::Server)
}

fn station(party: &Party) -> Station {
    Station { mac: mac(party), entry: party.port }
}

fn over_the_wire(text: &str, words: &mut Vocabulary<'static>) -> Vec<Rule> {
    let entries = weir_openflow::parse_flows("", text, words.kinds, &mut words.files, &words.learning).unwrap();
    let sent = |rule: Rule| {
        let (matches, label) = WireMatch::raise(&rule).lower(words).unwrap();
        let actions = Instruction::lower_all(&Instruction::raise_all(&rule), rule.table, &matches, words);
        Rule { actions: actions.unwrap_or_else(|why| panic!("{why}: {}", rule.text)), matches, label, ..rule }
    };
    entries.rules.into_iter().map(sent).collect()
}

impl Node {
    fn weir(policy: &Policy, budget: Budget) -> Self {
        Self::new(policy, Edge { first: 3, onward: 100, ..Edge::default() }, budget)
    }

    fn engine(policy: &Policy, mode: EngineMode, budget: Budget) -> Self {
        Self::new(policy, Edge { first: 3, onward: 100, engine: Some(mode), ..Edge::default() }, budget)
    }

    fn new(policy: &Policy, edge: Edge, budget: Budget) -> Self {
        let site = Site::Fabric(edge.clone());
        let (shared, entries) = (compile_within(policy, &site, budget).unwrap(), policy.numbered_ports());
        let both = |(id, _): (PortId, _)| [0, 1].map(|end| Attachment::new(10 * u32::from(id.0) + end, id));
        let attachments: Vec<_> = entries.filter(|_| edge.engine.is_none()).flat_map(both).collect();
        let resolvers = policy.resolvers.iter().map(|&address| address.into()).collect();
        let learning = weir_facts::Settings { resolvers, dhcp_ports: vec![TRUNK], ..learning() };
        let mut words = Vocabulary { kinds: weir_inspect::ACTIONS, files: files(), learning: learning.clone().into() };
        let text = [ROUTES, &shared.text, &shared.for_ports(policy, &site, &attachments)].concat();
        let pipeline = Arc::new(Pipeline::build(over_the_wire(&text, &mut words), None).unwrap().learning(learning));
        let mut bench = Bench::running(Arc::clone(&pipeline));
        bench.plug_in(attachments.iter().map(|one| one.number).chain([TRUNK]).chain(LINKS));
        Self { bench, edge, tables: weir_engine::Tables::new(pipeline, 0), words, hosts: Vec::new() }
    }

    /// `inspects` is said of the client's edge. The server's does.
    fn locate(&mut self, traffic: &Traffic, inspects: bool, residents: &[(End, u32)]) {
        let client = (station(&traffic.client), if inspects { Inspected::All } else { Inspected::Nothing });
        let directory = self.edge.directory(&[client, (station(&traffic.server), Inspected::All)]);
        let residents: Vec<_> = residents.iter().map(|&(end, port)| (station(traffic.party(end)), port)).collect();
        self.hosts.drain(..).for_each(|flow| drop(self.tables.remove(flow)));
        let rules = over_the_wire(&(directory + &self.edge.residents(&residents)), &mut self.words);
        self.hosts = rules.into_iter().map(|rule| self.tables.put(rule, false, 0).unwrap()).collect();
        self.bench.worker.install(self.tables.publish().unwrap());
    }

    /// Whether a first packet would pass, with the traffic's facts and at its time.
    fn admits(&mut self, in_port: u32, frame: &[u8], traffic: &Traffic) -> bool {
        let facts = traffic.facts.values().filter_map(|(subject, value)| Condition::new(subject, value).ok());
        let assumed = Assumed { facts: facts.collect(), minute: Some(traffic.minute), ..Assumed::default() };
        matches!(self.bench.worker.trace(frame, in_port, Some(assumed)).verdict, Verdict::Forwarded)
    }

    fn returns(&mut self, link: u32, frame: &[u8]) -> bool {
        assert_eq!(self.bench.send(link, frame), BTreeSet::new());
        self.bench.has_answered
    }

    fn alerts(&mut self) -> usize {
        self.bench.events.drain(..).filter(|event| matches!(event, Event::Alert(_))).count()
    }
}

/// Traffic between two hosts behind the policy's ports, each with its packets.
fn sample(world: &World, policy: &Policy) -> Vec<(Traffic, Vec<Vec<u8>>)> {
    let all = world.traffic().into_iter().map(|traffic| seen_by(policy, &traffic));
    let is_apt = |Traffic { client, server, .. }: &Traffic| {
        client.mac != server.mac && client.port != PortId::OTHER && server.port != PortId::OTHER
    };
    let apt: Vec<_> = all.filter(is_apt).collect();
    // No topic has so many values, so the stride meets them all.
    let chosen = (0..apt.len().min(SAMPLE)).map(|nth| &apt[nth * 7919 % apt.len()]).zip(1024..);
    chosen.filter_map(|(traffic, port)| Some((traffic.clone(), conversation(traffic, port, ROUNDS)?))).collect()
}

fn with_ports_known(topics: &[Topic]) -> impl Strategy<Value = World> + use<> {
    worlds(topics).prop_filter("hosts are behind ports", |world| world.topics.contains(&Topic::Port))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5))]

    #[test]
    fn every_edge_decides_as_the_reading_does(world in with_ports_known(&Topic::ALL), budget in budgets()) {
        let policy = parse(&world.old);
        let allows = allowing(&policy);
        let (mut weir, mut engine) = (Node::weir(&policy, budget), Node::engine(&policy, EngineMode::Active, budget));
        for (traffic, packets) in sample(&world, &policy) {
            let [client, server] = [End::Client, End::Server].map(|end| (end, number(traffic.party(end), end)));
            let (first, allowed) = (&packets[0], allows(&traffic));
            for (residents, inspects, in_port) in
                [(&[client, server][..], true, client.1), (&[client], true, client.1), (&[server], false, TRUNK)]
            {
                weir.locate(&traffic, inspects, residents);
                prop_assert_eq!(weir.admits(in_port, first, &traffic), allowed, "{:?} at {:?}", traffic, residents);
            }
            engine.locate(&traffic, true, &[(End::Client, LINKS[0]), (End::Server, LINKS[1])]);
            prop_assert_eq!(engine.admits(LINKS[0], first, &traffic), allowed, "{:?} at an engine", traffic);

            // What the client's edge has allowed passes the server's, though no name has reached that.
            let mut nameless = traffic.clone();
            nameless.facts.names.clear();
            weir.locate(&traffic, true, &[server]);
            let passes = weir.admits(TRUNK, first, &nameless);
            let has_names = [Topic::Dhcp, Topic::Lldp, Topic::Dns].iter().any(|topic| world.topics.contains(topic));
            prop_assert!(passes == allowed || passes && has_names, "{:?} without names", traffic);
        }
    }

    #[test]
    fn both_directions_cross_two_edges_or_neither_does(world in with_ports_known(&ON_THE_WIRE), budget in budgets()) {
        let policy = parse(&world.old);
        let allows = allowing(&policy);
        let mut edges = [(); 2].map(|()| Node::weir(&policy, budget));
        for (traffic, packets) in sample(&world, &policy) {
            if policy.spoofing().holds(&Traffic { client: traffic.server, ..traffic.clone() }, false) {
                continue;
            }
            let ports = [End::Client, End::Server].map(|end| (end, number(traffic.party(end), end)));
            edges.iter_mut().zip(ports).for_each(|(edge, own)| edge.locate(&traffic, true, &[own]));
            let passes = allows(&traffic);
            let is_judged = |at: usize| passes || at.is_multiple_of(2) && (at == 0 || traffic.protocol != ip::TCP);
            for (at, packet) in packets.iter().enumerate().filter(|(at, _)| is_judged(*at)) {
                let (near, far) = (at % 2, 1 - at % 2);
                let sent = [edges[near].bench.send(ports[near].1, packet), edges[far].bench.send(TRUNK, packet)];
                let expected = [TRUNK, ports[far].1].map(|port| BTreeSet::from_iter(passes.then_some(port)));
                prop_assert_eq!(sent, expected, "packet {} of {:?}", at, traffic);
            }
        }
    }

    #[test]
    fn a_multicast_reaches_the_ports_of_both_switches_that_the_rules_allow(
        world in with_ports_known(&[Topic::Address, Topic::Port, Topic::Service]),
        budget in budgets(),
    ) {
        let policy = parse(&world.old);
        let allows = allowing(&policy);
        let [mut near, mut far] = [(); 2].map(|()| Node::weir(&policy, budget));
        for (mut traffic, packets) in sample(&world, &policy) {
            let (in_port, frame) = (number(&traffic.client, End::Client), [&GROUP, &packets[0][6..]].concat());
            near.locate(&traffic, true, &[(End::Client, in_port)]);
            far.locate(&traffic, true, &[]);
            let mut expected = BTreeSet::new();
            for (id, _) in policy.numbered_ports() {
                traffic.server.port = id;
                let numbers = [End::Client, End::Server].map(|end| number(&traffic.server, end));
                expected.extend(numbers.into_iter().filter(|_| allows(&traffic)));
            }
            let mut here = near.bench.send(in_port, &frame);
            let there = if here.remove(&TRUNK) { far.bench.send(TRUNK, &frame) } else { BTreeSet::new() };
            prop_assert_eq!(&there, &expected, "{:?}", traffic);
            expected.remove(&in_port);
            prop_assert_eq!(here, expected, "{:?}", traffic);
        }
    }
}

/// The client is at port 10 of its switch, and the server at port 21 of its own.
fn pair() -> Traffic {
    let party = |last: u8| Party {
        address: [10, 0, 0, last].into(),
        mac: 2 << 40 | u64::from(last),
        port: PortId(last.into()),
    };
    Traffic {
        client: party(1),
        server: party(2),
        vlan: 0,
        protocol: ip::UDP,
        port: 80,
        minute: 0,
        facts: Default::default(),
    }
}

fn there_and_back(payload: &[u8]) -> [Vec<u8>; 2] {
    let [client, server] = [pair().client, pair().server].map(|party| mac(&party));
    let drafts: [Draft; 2] = [udp(CLIENT, SERVER).macs(client, server), udp(SERVER, CLIENT).macs(server, client)];
    drafts.map(|draft| draft.payload(payload).finish())
}

const ALERTS: &str = "inspect: { words: { patterns: words.txt } }";

#[test]
fn profiles_run_at_the_clients_edge_or_else_at_the_servers() {
    let [ask, answer] = there_and_back(b"/etc/passwd");
    for rule in ["inspect: words", "chain: c"] {
        let rules = format!("rules: [{{ from: {{ port: a }}, {rule}, action: allow }}]");
        let policy = policy(&[TWO_PORTS, ALERTS, "chains: { c: [words] }", &rules]);
        let [mut near, mut far, mut alone] = [(); 3].map(|()| Node::weir(&policy, Budget::default()));
        let mut engine = Node::engine(&policy, EngineMode::Active, Budget::default());
        near.locate(&pair(), true, &[(End::Client, 10)]);
        far.locate(&pair(), true, &[(End::Server, 21)]);
        alone.locate(&pair(), false, &[(End::Server, 21)]);
        engine.locate(&pair(), true, &[(End::Client, LINKS[0]), (End::Server, LINKS[1])]);
        for (frame, [at_near, at_far]) in [(&ask, [10, TRUNK]), (&answer, [TRUNK, 21])] {
            for (node, in_port, alerts) in [(&mut near, at_near, 1), (&mut far, at_far, 0), (&mut alone, at_far, 1)] {
                assert_eq!(
                    (node.bench.send(in_port, frame).len(), node.alerts()),
                    (1, alerts),
                    "{rule}, port {in_port}"
                );
            }
            for (link, alerts) in [(LINKS[1], 0), (LINKS[0], 1)] {
                assert_eq!((engine.returns(link, frame), engine.alerts()), (true, alerts), "{rule}, link {link}");
            }
        }
    }
}

#[test]
fn an_engine_keeps_the_connections_of_its_links_apart() {
    let policy = policy(&[TWO_PORTS, "rules: [{ from: { port: a }, action: allow }]"]);
    let (mut engine, [ask, answer]) =
        (Node::engine(&policy, EngineMode::Active, Budget::default()), there_and_back(b""));
    engine.locate(&pair(), true, &[(End::Client, LINKS[0]), (End::Server, LINKS[1])]);
    assert!(engine.returns(LINKS[0], &ask));
    assert!(!engine.returns(LINKS[1], &answer));
    assert!(engine.returns(LINKS[0], &answer));
}

#[test]
fn a_passive_engine_follows_copies_and_returns_none() {
    let policy = policy(&[
        TWO_PORTS,
        ALERTS,
        "rules: [{ from: { port: a }, inspect: words, action: allow }, { action: reject }]",
    ]);
    let mut engine = Node::engine(&policy, EngineMode::Passive, Budget::default());
    let [ask, answer] = there_and_back(b"/etc/passwd");
    let copy = |frame: &[u8]| on_vlan(frame.into(), 7 << 13);
    engine.locate(&pair(), true, &[(End::Client, LINKS[0])]);
    assert!(!engine.returns(LINKS[0], &copy(&answer)), "not even a refusal");
    assert_eq!((engine.returns(LINKS[0], &copy(&ask)), engine.alerts()), (false, 1));
    assert_eq!(engine.bench.worker.stats().forwarded, 1);
    assert!(engine.returns(LINKS[0], &answer));
    assert_eq!(engine.bench.worker.stats().forwarded, 2, "it is a reply, and no refusal");
}

#[test]
fn a_set_that_a_switch_lacks_stops_only_what_needs_it() {
    let rules = "rules: [{ service: udp/80, inspect: words, action: allow }, { action: allow }]";
    let edge = Edge { first: 3, onward: 100, engine: None, lacks: vec!["words".into()] };
    let [ask, _] = there_and_back(b"");
    let other = udp(CLIENT, "10.0.0.2:81").macs(mac(&pair().client), mac(&pair().server)).finish();
    let only_alerts = WORDS.replace("discard", "alert");
    for (profile, passes) in [(WORDS, false), (&only_alerts, true)] {
        let mut node = Node::new(&policy(&[TWO_PORTS, profile, rules]), edge.clone(), Budget::default());
        node.locate(&pair(), true, &[(End::Client, 10)]);
        assert_eq!((node.bench.send(10, &ask).len(), node.bench.send(10, &other).len()), (passes.into(), 1));
        let verdict = node.bench.worker.trace(&ask, 10, None).verdict;
        assert_eq!(matches!(verdict, Verdict::Dropped(Reason::NoSet)), !passes);
    }
}

#[test]
fn hosts_that_have_not_been_located_get_and_send_nothing() {
    let mut node = Node::weir(&policy(&[TWO_PORTS, "rules: [{ action: allow }]"]), Budget::default());
    let (known, stranger) = (mac(&pair().client), [2, 0, 0, 0, 0, 9]);
    node.locate(&pair(), true, &[(End::Client, 10)]);
    for (in_port, from, to) in [(10, known, stranger), (TRUNK, stranger, known), (TRUNK, stranger, GROUP)] {
        let frame = udp(CLIENT, SERVER).macs(from, to).finish();
        assert!(matches!(
            node.bench.worker.trace(&frame, in_port, None).verdict,
            Verdict::Dropped(Reason::UnknownHost)
        ));
    }
    let bpdu = [&[1, 0x80, 0xc2, 0, 0, 0], &known[..], &ether::ARP.to_be_bytes(), &[0; 46]].concat();
    assert_eq!(node.bench.send(10, &bpdu), BTreeSet::new());
}

#[test]
fn a_rule_too_long_for_openflow_is_refused_at_its_line() {
    let names = Vec::from_iter((0..5000).map(|at| format!("host{at}.example.org"))).join(", ");
    let site = Site::Fabric(Edge { first: 3, onward: 100, ..Edge::default() });
    let with = |condition: String| compile(&policy(&["rules:", &format!("- {{ {condition}, action: allow }}")]), &site);
    assert!(with(format!("server_name: [{names}]")).is_ok());
    assert_eq!(with(format!("none: {{ server_name: [{names}] }}")).err().map(|error| error.origin.line), Some(3));
}
