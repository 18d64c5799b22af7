//! Which packets the tables mark for a chain, and what they do for its built-in functions.

use weir_chain::Body;
use weir_engine::tier::Envelope;
use weir_engine::{Event, Outbox, Pipeline, Settings, Side};
use weir_policy::{Budget, Flaw, Policy, PortId, Site, diff, findings};
use weir_wire::build::{self, Draft, mac_for};
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Detour, Meta, fragment};

use crate::bench::Bench;
use crate::enforcement::{CLIENT, SERVER, TWO_PORTS, WORDS, at, policy, segment, udp};

const CHAINS: &str =
    "functions: { fw: { kind: firewall }, ids: { kind: ids }, nat: { kind: nat, addresses: [192.0.2.7, 'fd00::7'] } }
chains: { web: [fw], other: [ids], hidden: [nat, words] }";
const ALL: &str = "rules: [{ action: allow, chain: web }]";

struct Rig {
    bench: Bench,
    policy: Policy,
}

impl Rig {
    fn new(lines: &[&str]) -> Self {
        Self::with(Settings::default(), lines)
    }

    fn with(settings: Settings, lines: &[&str]) -> Self {
        let policy = policy(&[&[TWO_PORTS, WORDS, CHAINS], lines].concat());
        let mut rig = Self {
            bench: Bench::with(settings, std::sync::Arc::new(Pipeline::build(Vec::new(), None).unwrap())),
            policy,
        };
        rig.bench.reload(&rig.policy, &Site::as_written(&rig.policy));
        rig.bench.plug_in([1, 2].into_iter().chain(rig.built_in()));
        rig
    }

    fn built_in(&self) -> [u32; 2] {
        let Some(Body::BuiltIn { ports }) = self.policy.catalog.functions.last().map(|one| &one.body) else { panic!() };
        *ports
    }

    /// For each frame that leaves: its chain, with `<` for the reverse, or `-`.
    fn ways(&mut self, meta: Meta, frame: &[u8]) -> String {
        let name = |detour: Detour| match self.policy.catalog.chain(detour.chain()) {
            Some(chain) => format!("{}{}", if detour.is_reverse() { "<" } else { "" }, chain.name),
            None => "-".into(),
        };
        Vec::from_iter(self.bench.run(meta, frame).into_iter().map(|(_, meta)| name(meta.detour))).join(" ")
    }

    fn way(&mut self, in_port: u32, draft: Draft) -> String {
        self.ways(from(in_port), &draft.finish())
    }

    fn handshake(&mut self, client: &str) -> [String; 3] {
        [
            self.way(1, segment(client, SERVER, 0, 0).flags(SYN)),
            self.way(2, segment(SERVER, client, 0, 1).flags(SYN | ACK)),
            self.way(1, segment(client, SERVER, 1, 1)),
        ]
    }
}

fn from(in_port: u32) -> Meta {
    Meta { in_port, ..Meta::default() }
}

#[test]
fn all_of_a_connection_takes_the_chain_and_replies_take_it_in_reverse() {
    for setting in ["", "wire: [a, b]", "mode: audit"] {
        let mut rig = Rig::new(&[setting, "rules: [{ service: udp/7, action: allow }, { action: allow, chain: web }]"]);
        assert_eq!(rig.handshake(CLIENT), ["web", "<web", "web"]);
        let (request, reply) = (segment(CLIENT, SERVER, 1, 1), segment(SERVER, CLIENT, 1, 1));
        // The later ones are on a shortcut.
        for _ in 0..8 {
            assert_eq!([rig.way(1, request.clone()), rig.way(2, reply.clone())], ["web", "<web"]);
        }
        let error = |about: &Draft, to: &str| {
            Draft::icmp([10, 0, 0, 9].into(), at(to).ip(), 3, 4, 1280).payload(&about.finish()[14..])
        };
        assert_eq!([rig.way(2, error(&request, CLIENT)), rig.way(1, error(&reply, SERVER))], ["<web", "web"]);

        let pieces = fragment::split(&udp(CLIENT, SERVER).payload(&[0; 3000]).finish(), 1200, 1);
        assert_eq!(Vec::from_iter(pieces.iter().map(|piece| rig.ways(from(1), piece))), ["", "", "web web web"]);
        assert_eq!(rig.way(1, udp(CLIENT, "10.0.0.2:7")), "-");

        // What has come through the chain does not take it again, and leaves no shortcut that would spare others.
        let passed = Detour::new(rig.policy.catalog.chains[0].id, true);
        for _ in 0..8 {
            assert_eq!(rig.ways(Meta { passed, ..from(2) }, &udp(SERVER, CLIENT).finish()), "-");
        }
        assert_eq!(rig.way(2, udp(SERVER, CLIENT)), "<web");
        let pieces = fragment::split(&udp(SERVER, CLIENT).payload(&[0; 2000]).finish(), 1200, 2);
        assert_eq!([rig.ways(from(2), &pieces[0]), rig.ways(Meta { passed, ..from(2) }, &pieces[1])], ["", ""]);
    }
}

#[test]
fn translated_connections_take_it_too() {
    let mut rig = Rig::new(&["nat: [{ from: 10.0.0.1, source: 192.0.2.1 }]", ALL]);
    assert_eq!([rig.way(1, udp(CLIENT, SERVER)), rig.way(2, udp(SERVER, "192.0.2.1:40000"))], ["web", "<web"]);
}

#[test]
fn each_copy_of_a_flood_has_the_chain_of_its_own_rule() {
    let ports = "ports: { a: { interface: a }, b: { interface: b }, c: { interface: c }, d: { interface: d } }";
    let rules = "rules: [{ to: { port: b }, action: allow, chain: web }, { to: { port: d }, action: allow, chain: other }, { action: allow }]";
    let policy = policy(&[ports, WORDS, CHAINS, rules]);
    let mut rig = Rig { bench: Bench::new(&policy, &Site::as_written(&policy), Budget::default()), policy };
    assert_eq!(rig.way(1, udp(CLIENT, SERVER)), "web - other");
}

#[test]
fn a_segment_that_is_picked_up_as_a_reply_has_the_chain_of_that_rule() {
    for (chain, ways) in [("", ["-", "-"]), (", chain: other", ["<other", "other"])] {
        let picks_up = format!("{{ service: tcp/80, midstream: true, action: allow{chain} }}");
        let mut rig = Rig::new(&[&format!("rules: [{picks_up}, {{ action: allow, chain: web }}]")]);
        assert_eq!([rig.way(2, segment(SERVER, CLIENT, 9, 5)), rig.way(1, segment(CLIENT, SERVER, 5, 9))], ways);
    }
}

#[test]
fn an_undecided_connection_takes_the_chain_that_it_may_come_to() {
    let mut rig = Rig::new(&["rules:
      - { app: ssh, action: allow }
      - { from: 10.0.0.3, action: allow }
      - { action: allow, chain: web }"]);
    let says = |rig: &mut Rig, client, data: &[u8]| rig.way(1, segment(client, SERVER, 1, 1).payload(data));
    assert_eq!(rig.handshake(CLIENT), ["web", "<web", "web"]);
    assert_eq!(says(&mut rig, CLIENT, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"), "web");
    assert_eq!(rig.handshake("10.0.0.1:2"), ["web", "<web", "web"]);
    assert_eq!(says(&mut rig, "10.0.0.1:2", b"SSH-2.0-x\r\n"), "-");
    assert_eq!(rig.handshake("10.0.0.3:2"), ["-"; 3]);
}

#[test]
fn a_reload_that_adds_a_chain_takes_a_connection_back_from_the_kernel() {
    let mut rig = Rig::new(&["rules: [{ action: allow }]"]);
    rig.handshake(CLIENT);
    let [src, dst] = [CLIENT, SERVER].map(|end| mac_for(at(end).ip()));
    let arrives = Envelope { port: 1, src, dst, ttl: 64, ..Envelope::default() };
    (0..8).for_each(|_| assert_eq!(rig.way(1, segment(CLIENT, SERVER, 1, 1)), "-"));
    let mut route = rig.bench.worker.route(0, Side::First, &arrives).unwrap();

    rig.policy = policy(&[TWO_PORTS, WORDS, CHAINS, ALL]);
    rig.bench.reload(&rig.policy, &Site::as_written(&rig.policy));
    assert!(!rig.bench.worker.is_spared(&mut route) && rig.bench.worker.route(0, Side::First, &arrives).is_none());
    assert_eq!(rig.way(1, segment(CLIENT, SERVER, 1, 1)), "web");
}

#[test]
fn the_switch_answers_for_the_addresses_of_functions_in_use() {
    let asker = ([2, 0, 0, 0, 0, 9], [192, 0, 2, 9].into());
    let arp = build::arp(1, asker, ([0; 6], [192, 0, 2, 7].into()));
    let solicitation = weir_wire::discovery::probe(asker.0, "fd00::7".parse().unwrap());
    for (chain, is_answered) in [("hidden", true), ("web", false)] {
        let mut rig = Rig::new(&[&ALL.replace("web", chain)]);
        for question in [&arp, &solicitation] {
            assert_eq!((rig.bench.send(2, question).is_empty(), rig.bench.has_answered), (is_answered, is_answered));
        }
    }
}

#[test]
fn a_built_in_function_inspects_both_directions_whatever_a_nat_has_made_of_them() {
    for (client, track, culprit) in [(CLIENT, true, 0), (CLIENT, false, 1), ("192.0.2.7:999", false, 0)] {
        let settings = Settings { track, flow_events: true, ..Settings::default() };
        let mut rig = Rig::with(settings, &[&ALL.replace("web", "hidden")]);
        let ports = rig.built_in();
        rig.handshake(CLIENT);
        let mut passes = |side: usize, draft: Draft| {
            let sent = rig.bench.run(from(1 + side as u32).for_built_in(ports[side]), &draft.finish());
            assert!(sent.iter().all(|(port, meta)| *port == ports[1 - side] && meta.detour.is_none()));
            sent.len() == 1
        };
        assert!(
            passes(0, segment(client, SERVER, 0, 0).flags(SYN))
                && passes(1, segment(SERVER, client, 0, 1).flags(SYN | ACK))
        );
        assert!((0..8).all(|_| passes(0, segment(client, SERVER, 1, 1)) && passes(1, segment(SERVER, client, 1, 1))));
        let (sender, receiver) = [(client, SERVER), (SERVER, client)][culprit];
        assert!(passes(culprit, segment(sender, receiver, 1, 1).payload(b"/etc/")));
        assert!(!passes(culprit, segment(sender, receiver, 6, 1).payload(b"passwd")));

        let mut outbox = Outbox::default();
        rig.bench.worker.finish(&mut outbox);
        let (events, line) = ([rig.bench.events, outbox.events].concat(), rig.policy.profiles[0].place.line);
        let [Event::Alert(alert), Event::Flow(flow, _)] = &events[..] else { panic!("{events:#?}") };
        assert_eq!((alert.in_port, alert.origin.line, alert.blocked), (1 + culprit as u32, line, true));
        assert_eq!((alert.tuple.unwrap().src_ip(), flow.to_server.packets), (at(sender).ip(), 2));
    }
}

#[test]
fn a_built_in_function_picks_up_what_its_rules_do() {
    for (keys, passes) in [("", false), (", midstream: true", true)] {
        let mut rig = Rig::new(&[&format!("rules: [{{ action: allow, chain: hidden{keys} }}]")]);
        let [there, back] = rig.built_in().map(|port| from(1).for_built_in(port));
        let reply = rig.bench.run(back, &segment(SERVER, CLIENT, 9, 5).payload(b"a").finish());
        let request = rig.bench.run(there, &segment(CLIENT, SERVER, 5, 10).payload(b"b").finish());
        assert_eq!([reply.len(), request.len()], [usize::from(passes); 2]);
    }
}

#[test]
fn in_a_capture_built_in_functions_run_with_the_rule() {
    let policy = policy(&[WORDS, CHAINS, &ALL.replace("web", "hidden")]);
    let mut bench = Bench::new(&policy, &Site::Capture(PortId::UNKNOWN), Budget::default());
    let mut passes = |data: &[u8]| !bench.send(1, &udp(CLIENT, SERVER).payload(data).finish()).is_empty();
    assert!(passes(b"/etc/hosts") && !passes(b"/etc/passwd"));
}

#[test]
fn a_change_of_chains_midway_is_warned_of_where_it_does_harm() {
    for (first, second, harms) in [
        ("chain: web", "chain: web", false),
        ("chain: web", "chain: other", true),
        ("chain: web", "chain: other, service: udp", false),
        ("chain: web", "name: x", false),
        ("chain: hidden", "name: x", true),
        ("name: x", "chain: web", false),
        ("name: x", "chain: hidden", true),
    ] {
        let rules =
            format!("rules: [{{ service: tcp, app: ssh, action: allow, {first} }}, {{ action: allow, {second} }}]");
        let found = findings(&policy(&[WORDS, CHAINS, &rules]));
        assert_eq!(found.iter().any(|finding| finding.kind == Flaw::ChangesChain), harms, "{rules}");
    }
}

#[test]
fn a_diff_goes_by_the_functions_of_a_chain_and_not_by_its_name() {
    let file = [WORDS, CHAINS, "rules: [{ service: udp, action: allow, chain: web }]"].join("\n");
    let changes = |from, to| diff(&policy(&[&file]), &policy(&[&file.replace(from, to)])).changes.len();
    assert_eq!([changes("web", "www"), changes("chain: web", "chain: other"), changes("[fw]", "[fw, ids]")], [0, 1, 1]);
}
