//! What the tables do besides choosing a rule: exemptions, VLANs, bridges, pickups, audit and profiles.

use std::net::SocketAddr;

use weir_engine::SECOND;
use weir_policy::{Attachment, Budget, Policy, Segment, Site};
use weir_wire::build::Draft;
use weir_wire::numbers::ether::VLAN;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};

use crate::arbitrary::parse;
use crate::bench::Bench;

pub const TWO_PORTS: &str = "ports: { a: { interface: a }, b: { interface: b } }";
pub const WORDS: &str = "inspect: { words: { patterns: { patterns: words.txt, policy: discard } } }";
pub const CLIENT: &str = "10.0.0.1:40000";
pub const SERVER: &str = "10.0.0.2:80";

pub fn policy(lines: &[&str]) -> Policy {
    parse(&format!("version: 1\n{}\n", lines.join("\n")))
}

fn switch(lines: &[&str]) -> Bench {
    let policy = policy(lines);
    Bench::new(&policy, &Site::as_written(&policy), Budget::default())
}

pub fn at(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

pub fn udp(from: &str, to: &str) -> Draft {
    Draft::udp(at(from), at(to))
}

pub fn segment(from: &str, to: &str, seq: u32, ack: u32) -> Draft {
    Draft::tcp(at(from), at(to)).flags(ACK).seq(seq).ack(ack)
}

impl Bench {
    fn passes(&mut self, in_port: u32, draft: Draft) -> bool {
        !self.send(in_port, &draft.finish()).is_empty()
    }

    /// The client is behind port 1, and the server behind port 2. Both go on with sequence number 1.
    fn connects(&mut self, client: &str, server: &str) -> bool {
        self.passes(1, segment(client, server, 0, 0).flags(SYN))
            && self.passes(2, segment(server, client, 0, 1).flags(SYN | ACK))
            && self.passes(1, segment(client, server, 1, 1))
    }
}

#[test]
fn what_passes_without_a_rule_stays_on_its_link() {
    let icmp = |from: &str, to: &str, kind, ttl| {
        Draft::icmp(from.parse().unwrap(), to.parse().unwrap(), kind, 0, 0).payload(&[0; 16]).ttl(ttl)
    };
    for nat in ["", "nat: [{ from: 10.0.0.0/8, source: 192.0.2.1 }]"] {
        let mut bench = switch(&[TWO_PORTS, nat]);
        for (draft, passes) in [
            (icmp("fd00::1", "fd00::2", 135, 255), true),
            (icmp("fd00::1", "fd00::2", 136, 255), true),
            (icmp("2001:db8::1", "fd00::2", 135, 254), false),
            (icmp("2001:db8::1", "fd00::2", 136, 254), false),
            (icmp("::", "ff02::2", 133, 255), true),
            (icmp("fd00::1", "2001:db8::1", 133, 255), false),
            (icmp("fe80::1", "ff02::1", 134, 255), true),
            (icmp("2001:db8::1", "fd00::2", 134, 255), false),
            (icmp("::", "ff02::16", 143, 1), true),
            (icmp("fe80::1", "ff05::2", 131, 9), false),
            (icmp("fd00::1", "2001:db8::1", 130, 1), false),
            (udp("[fe80::1]:546", "[ff02::1:2]:547"), true),
            (udp("[fe80::2]:547", "[fe80::1]:546"), true),
            (udp("[fd00::1]:546", "[2001:db8::1]:547"), false),
            (udp("[2001:db8::1]:547", "[fd00::1]:546"), false),
            (udp("0.0.0.0:68", "255.255.255.255:67"), true),
        ] {
            let frame = draft.macs([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]).finish();
            assert_eq!(!bench.send(1, &frame).is_empty(), passes, "{frame:02x?}");
        }
    }
}

#[test]
fn a_second_tag_leads_into_no_other_vlan() {
    let ports = "ports: { guest: { interface: a, vlan: 10 }, up: { interface: b, vlan: 10, vlans: [20] }, \
        trunk: { interface: c, vlans: [10, 20] } }";
    for mode in ["mode: enforce", "mode: audit"] {
        let mut bench = switch(&[mode, ports, "rules: [{ action: allow }]"]);
        let mut send = |in_port, tags: &[u16]| {
            let draft = tags.iter().fold(udp(CLIENT, SERVER), |draft, &tag| draft.vlan(VLAN, tag));
            Vec::from_iter(bench.send(in_port, &draft.finish()))
        };
        assert_eq!(
            [send(1, &[]), send(1, &[0]), send(3, &[10]), send(3, &[20])],
            [&[2, 3][..], &[2, 3], &[1, 2], &[2]]
        );
        assert_eq!([send(1, &[20]), send(1, &[0, 20]), send(3, &[10, 20])], [&[][..], &[3], &[]]);
    }
}

#[test]
fn bridges_share_no_connections() {
    let ports = "ports: { a: { interface: a }, b: { interface: b }, c: { interface: c }, d: { interface: d } }";
    let nat = "nat: [{ from: 10.9.0.0/16, source: 192.0.2.1 }]";
    let rules = "rules: [{ service: [tcp/80, udp/80], midstream: true, one_way: true, action: allow }]";
    let policy = policy(&[ports, nat, rules]);
    let attach = |(port, _): (weir_policy::PortId, _)| Attachment {
        segment: if port.0 <= 2 { Segment::of_bridge(1, "br0") } else { Segment::of_bridge(2, "br1") },
        ..Attachment::new(port.0.into(), port)
    };
    let mut bench =
        Bench::new(&policy, &Site::Switch(policy.numbered_ports().map(attach).collect()), Budget::default());
    assert!(bench.passes(1, udp(CLIENT, SERVER)));
    assert!(!bench.passes(4, udp(SERVER, CLIENT)));
    assert!(bench.passes(2, udp(SERVER, CLIENT)));

    assert!(bench.connects(CLIENT, SERVER));
    assert!(!bench.passes(4, segment(SERVER, CLIENT, 1, 1).flags(RST)));
    assert!(bench.passes(4, segment(SERVER, CLIENT, 1 << 31, 1 << 31)));
    assert!(bench.passes(3, segment(CLIENT, SERVER, 1 << 31, 1 << 31)));
    bench.now += 60 * SECOND;
    assert!(bench.passes(1, segment(CLIENT, SERVER, 1, 1).flags(ACK | FIN)));
}

#[test]
fn either_end_may_be_heard_first_if_the_rule_says_midstream() {
    let ports = "ports: { a: { interface: a, vlan: 10 }, b: { interface: b, vlan: 10 } }";
    let rules = "rules: [{ from: { port: a }, service: tcp/80, midstream: true, inspect: words, action: allow }, \
        { service: tcp/22, action: allow }, { action: reject }]";
    let mut bench = switch(&[ports, WORDS, rules]);
    assert!(bench.passes(1, segment(CLIENT, SERVER, 1, 1)) && bench.passes(2, segment(SERVER, CLIENT, 1, 1)));
    let client = "10.0.0.1:40001";
    assert!(bench.passes(2, segment(SERVER, client, 1, 1).payload(b"/etc/")) && !bench.has_answered);
    assert!(bench.passes(1, segment(client, SERVER, 1, 6)));
    assert!(!bench.passes(2, segment(SERVER, client, 6, 1).payload(b"passwd")));

    assert!(!bench.passes(1, segment(CLIENT, "10.0.0.2:22", 1, 1)) && !bench.has_answered);
    assert!(!bench.passes(2, segment("10.0.0.2:22", CLIENT, 1, 1)) && bench.has_answered);
    assert!(!bench.passes(1, segment("10.0.0.1:80", "10.0.0.2:40000", 1, 1)) && bench.has_answered);
}

#[test]
fn a_server_whose_connections_are_picked_up_is_no_scanner() {
    let scans = "inspect: { scans: { vscan: { ports: 5, time: 5s, by: src, policy: discard } } }";
    let rules = "rules: [{ service: tcp/80, midstream: true, action: allow }, { inspect: scans, action: reject }]";
    for flags in [SYN, ACK] {
        let mut bench = switch(&[TWO_PORTS, scans, rules]);
        for port in 50_000..50_010 {
            assert!(bench.passes(2, segment(SERVER, &format!("10.0.0.1:{port}"), 1, 1)), "{port}");
        }
        for port in 1..=6 {
            assert!(!bench.passes(1, segment(CLIENT, &format!("10.0.0.2:{port}"), 1, 1).flags(flags)));
            assert_eq!(bench.has_answered, port <= 5, "port {port}, flags {flags}");
        }
    }
}

#[test]
fn a_stream_is_searched_whole_although_another_rule_has_its_start() {
    for second in ["", "app: http,"] {
        let rules = format!(
            "rules: [{{ app: [tls, ssh], midstream: true, action: allow }}, {{ service: tcp/81, action: allow }}, \
            {{ {second} inspect: words, action: allow }}]"
        );
        let mut bench = switch(&[TWO_PORTS, WORDS, &rules]);
        let mut ask = |client: &str, server: &str, pieces: [&str; 2]| {
            let mut seq = 1;
            bench.connects(client, server)
                && pieces.iter().all(|piece| {
                    let data = segment(client, server, seq, 1).payload(piece.as_bytes());
                    seq += piece.len() as u32;
                    bench.passes(1, data) && bench.passes(2, segment(server, client, 1, seq))
                })
        };
        assert!(ask("10.0.0.1:1", SERVER, ["GET /index", ".html HTTP/1.1\r\nHost: a\r\n\r\n"]));
        assert!(!ask("10.0.0.1:2", SERVER, ["GET /etc/pas", "swd HTTP/1.1\r\nHost: a\r\n\r\n"]));
        assert!(ask("10.0.0.1:3", "10.0.0.2:81", ["GET /etc/passwd", " HTTP/1.1\r\nHost: a\r\n\r\n"]));
        assert!(ask("10.0.0.1:4", SERVER, ["SSH-2.0-OpenSSH_9.2\r\n", "/etc/passwd"]));
        assert!(bench.passes(1, segment("10.0.0.1:5", SERVER, 1, 1).payload(b"picked up")));
    }
}

#[test]
fn one_direction_is_enough_only_for_a_rule_that_says_so() {
    let rules = "rules: [{ service: tcp/80, one_way: true, action: allow }, { action: allow }]";
    let mut bench = switch(&[TWO_PORTS, rules]);
    for (server, passes) in [(SERVER, true), ("10.0.0.2:81", false)] {
        assert!(bench.passes(1, segment(CLIENT, server, 0, 0).flags(SYN)));
        for seq in 1..10 {
            assert_eq!(bench.passes(1, segment(CLIENT, server, seq, 1).payload(b"x")), passes);
        }
    }
}

#[test]
fn errors_pass_only_about_an_allowed_connection() {
    let mut bench =
        switch(&[TWO_PORTS, "rules: [{ from: { port: a }, to: 10.0.0.2, service: tcp/80, action: allow }]"]);
    let too_big = |server| {
        let quoted = segment(CLIENT, server, 1, 1).finish();
        Draft::icmp([10, 0, 0, 254].into(), at(CLIENT).ip(), 3, 4, 1400).payload(&quoted[14..42])
    };
    assert!(bench.connects(CLIENT, SERVER) && !bench.connects(CLIENT, "10.0.0.2:81"));
    assert!(bench.passes(2, too_big(SERVER)));
    assert!(!bench.passes(2, too_big("10.0.0.2:81")));
}

#[test]
fn audit_drops_nothing_and_enforcing_cuts_what_it_let_through() {
    let ports = "ports: { a: { interface: a, net: 10.0.0.1 }, b: { interface: b, dhcp_server: true } }";
    let rules = "rules: [{ service: tcp/80, inspect: words, action: allow }, { service: tcp/22, action: reject }]";
    let (mut bench, denied) = (switch(&["mode: audit", ports, WORDS, rules]), ["10.0.0.2:22", "10.0.0.2:23"]);
    assert!(bench.connects(CLIENT, SERVER) && denied.iter().all(|server| bench.connects(CLIENT, server)));
    assert!(bench.connects("10.0.0.1:1", SERVER));
    let offences = [
        segment("10.0.0.1:1", SERVER, 1, 1).payload(b"/etc/passwd"),
        segment(CLIENT, SERVER, 1 << 31, 1).payload(b"x"),
        segment("10.0.0.9:1", SERVER, 0, 0).flags(SYN),
        udp("10.0.0.1:67", "255.255.255.255:68"),
        segment(CLIENT, denied[0], 1, 1),
        segment(CLIENT, denied[1], 1, 1),
    ];
    for draft in offences.iter().cycle().take(6 * offences.len()) {
        assert!(bench.passes(1, draft.clone()) && !bench.has_answered);
    }
    let enforced = policy(&[ports, WORDS, rules]);
    bench.reload(&enforced, &Site::as_written(&enforced));
    assert!(bench.passes(1, segment(CLIENT, SERVER, 1, 1)));
    assert!(!offences.into_iter().any(|draft| bench.passes(1, draft)));
    assert!(!denied.iter().any(|server| bench.passes(2, segment(server, CLIENT, 1, 1))));
}

#[test]
fn the_end_of_a_time_cuts_both_directions() {
    // The clock starts on a Thursday at 00:00.
    let mut bench = switch(&[TWO_PORTS, "timezone: UTC", "rules: [{ time: wed 23:00-00:02, action: allow }]"]);
    assert!(bench.connects(CLIENT, SERVER));
    for second in (10..200).step_by(10) {
        bench.now = second * SECOND;
        assert_eq!(bench.passes(1, segment(CLIENT, SERVER, 1, 1)), second < 120, "{second}");
        assert_eq!(bench.passes(2, segment(SERVER, CLIENT, 1, 1)), second < 120, "{second}");
    }
}
