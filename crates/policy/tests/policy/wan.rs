//! A gateway's tables, on real frames: which link a packet takes, and what never crosses.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use weir_engine::{Destination, Outbox, Uplink};
use weir_policy::{Budget, LinkEnds, Role, Site};
use weir_wire::build::{self, Draft, Mac, mac_for};
use weir_wire::numbers::ether::VLAN;
use weir_wire::numbers::tcp::{ACK, RST, SYN};
use weir_wire::{Field, Frame, Headers, Meta, Packet};

use crate::bench::Bench;
use crate::enforcement::{WORDS, at, policy, segment, udp};

const LAN: u32 = 1;
const HOST: &str = "10.1.1.7:40000";
const OFFICE: &str = "10.2.0.2:80";
const INTERNET: &str = "198.51.100.9:80";
const MULTIPATH: [u8; 4] = [30, 4, 1, 1];

const LINKS: &str = "wan:
  address: [10.1.1.1/24, 10.1.2.1/24, 'fd00:1::1/64']
  proxy: { peers: { hq: { address: 10.2.0.1, net: 10.2.0.0/16 } } }
  links:
    a: { tunnel: { local: 192.0.2.2, remote: 192.0.2.1 }, to: 10.2.0.0/16, subnet: 10.1.1.0/24 }
    b: { interface: b, address: 10.9.0.2, gateway: 10.9.0.1, to: 10.2.0.0/16, subnet: 10.1.2.0/24, weight: 3 }
    c: { interface: c, address: 203.0.113.2, gateway: 203.0.113.1, nat: true }
    d: { interface: d, address: 203.0.113.6, gateway: 203.0.113.5, nat: true, from: 10.1.1.0/24 }";
const ALL: &str = "rules: [{ action: allow }]";

struct Gateway {
    bench: Bench,
    mac: Mac,
    /// By the names of the links, and `hosts` and `peers` for the proxy.
    ports: BTreeMap<String, u32>,
}

/// A frame that has left.
struct Sent {
    by: String,
    bytes: Vec<u8>,
}

impl Sent {
    fn read<T>(&self, read: impl FnOnce(&Packet) -> T) -> T {
        let mut bytes = self.bytes.clone();
        let frame = Frame::new(&mut bytes, 0, Meta::default());
        read(&Packet::new(&frame, &Headers::of(&frame)))
    }

    fn source(&self) -> SocketAddr {
        self.read(|packet| packet.tuple().map(|tuple| SocketAddr::new(tuple.src_ip(), tuple.src_port))).unwrap()
    }

    fn get(&self, field: Field) -> u128 {
        self.read(|packet| packet.key.get(field))
    }

    fn is_reset(&self) -> bool {
        self.get(Field::TcpFlags) as u8 & RST != 0
    }
}

impl Gateway {
    fn new(lines: &[&str]) -> Self {
        Self::with("ports: { lan: { interface: lan } }", lines)
    }

    fn with(ports: &str, lines: &[&str]) -> Self {
        Self::seated(ports, lines, |_| {})
    }

    fn seated(ports: &str, lines: &[&str], edit: impl FnMut(&mut Role)) -> Self {
        let policy = policy(&[&[ports], lines].concat());
        let (mut site, wan) = (Site::as_written(&policy), policy.wan.as_ref().unwrap());
        let Site::Switch(attachments) = &mut site else { panic!() };
        attachments.iter_mut().filter_map(|one| one.role.as_mut()).for_each(edit);
        let name = |role| match role {
            Some(Role::Link { index, .. }) => wan.links[index].name.to_string(),
            Some(Role::ProxyHosts(_)) => "hosts".into(),
            Some(Role::ProxyPeers(_)) => "peers".into(),
            None => "lan".into(),
        };
        let ports = attachments.iter().map(|one| (name(one.role), one.number)).collect();
        let mut gateway = Self { bench: Bench::new(&policy, &site, Budget::default()), mac: wan.mac(), ports };
        gateway.bring_up(&Vec::from_iter(wan.links.iter().map(|link| &*link.name)));
        for host in [[10, 1, 1, 7], [10, 1, 2, 7]].map(Ipv4Addr::from) {
            gateway.send("lan", build::arp(1, (mac_for(host.into()), host), ([0; 6], host)));
        }
        gateway
    }

    fn bring_up(&mut self, links: &[&str]) {
        let usable = |name: &&str| Uplink { port: self.ports[*name], next_hops: [Some([2; 6]); 2] };
        self.bench.worker.set_uplinks(links.iter().map(usable).collect());
    }

    fn send(&mut self, port: &str, frame: Vec<u8>) -> Vec<Sent> {
        let (mut storage, mut outbox) = (Vec::new(), Outbox::default());
        self.bench.now += 1000;
        let meta = Meta { time: self.bench.now, in_port: self.ports[port], ..Meta::default() };
        let mut frames = [Frame::copy_into(&mut storage, &frame, meta)];
        self.bench.worker.process(&mut frames, &mut outbox);
        let name = |to| self.ports.iter().find(|(_, number)| Destination::Port(**number) == to).unwrap().0.clone();
        outbox.parcels(&frames).map(|parcel| Sent { by: name(parcel.to), bytes: parcel.bytes.to_vec() }).collect()
    }

    /// Sends a packet to the gateway's MAC address, which its links have too when a policy is taken as written.
    fn pass(&mut self, port: &str, draft: Draft) -> Option<Sent> {
        let mut frame = draft.finish();
        frame[..6].copy_from_slice(&self.mac);
        let mut sent = self.send(port, frame);
        assert!(sent.len() <= 1);
        sent.pop()
    }

    fn exit(&mut self, port: &str, draft: Draft) -> String {
        self.pass(port, draft).map_or("none".into(), |sent| sent.by)
    }

    /// Opens a TCP connection whose replies come by the link that it has left by. Gives its source out there.
    fn connect(&mut self, client: &str, server: &str, options: &[u8]) -> (String, String) {
        let sent = self.pass("lan", syn(client, server).tcp_options(options)).unwrap();
        let outer = sent.source().to_string();
        assert_eq!(self.exit(&sent.by, segment(server, &outer, 0, 1).flags(SYN | ACK)), "lan");
        // Enough of them for a shortcut.
        for _ in 0..8 {
            assert_eq!(self.exit("lan", segment(client, server, 1, 1)), sent.by);
            assert_eq!(self.exit(&sent.by, segment(server, &outer, 1, 1)), "lan");
        }
        (sent.by, outer)
    }
}

fn syn(from: &str, to: &str) -> Draft {
    segment(from, to, 0, 0).flags(SYN)
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn a_connection_moves_to_the_next_link_and_returns() {
    let mut gateway = Gateway::new(&[LINKS, ALL]);
    assert_eq!(gateway.connect(HOST, OFFICE, &[]), ("a".into(), HOST.into()));
    for (up, exit) in [(&["b", "c"][..], "b"), (&["c", "d"], "none"), (&["a", "b"], "a")] {
        gateway.bring_up(up);
        assert_eq!(gateway.exit("lan", segment(HOST, OFFICE, 1, 1)), exit, "{up:?}");
    }
    let reply = gateway.pass("b", segment(OFFICE, HOST, 1, 1).ttl(9)).unwrap();
    assert_eq!((&reply.bytes[..12], reply.get(Field::IpTtl)), (&[mac_for(at(HOST).ip()), gateway.mac].concat()[..], 8));
}

#[test]
fn a_link_with_dhcp_carries_nothing_without_its_lease() {
    let links = "wan:
  address: 10.1.1.1/24
  links:
    a: { interface: a, address: dhcp, nat: true, to: [0.0.0.0/0, 10.2.0.0/16] }
    b: { interface: b, address: 203.0.113.2, gateway: 203.0.113.1, nat: true }";
    let given = LinkEnds { address: ip("192.0.2.50"), gateway: ip("192.0.2.1") };
    for (given, source, office) in [(Some(given), "192.0.2.50", "a"), (None, "203.0.113.2", "lan")] {
        let mut gateway = Gateway::seated("ports: { lan: { interface: lan } }", &[links, ALL], |role| {
            if let Role::Link { index: 0, lease, .. } = role {
                *lease = given;
            }
        });
        assert_eq!(at(&gateway.connect(HOST, INTERNET, &[]).1).ip(), ip(source));
        // Its prefix does not fall to the default route: the host is reset.
        assert_eq!(gateway.exit("lan", syn(HOST, OFFICE)), office);
    }
}

#[test]
fn each_rule_chooses_its_links() {
    let rules = "rules:
  - { service: udp/1, wan: { priority: [b, a] }, action: allow }
  - { service: udp/2, wan: balance, action: allow }
  - { service: udp/3, wan: { priority: [b] }, action: allow }
  - { to: { port: wan }, service: udp/4, action: allow }";
    let mut gateway = Gateway::new(&[LINKS, rules]);
    let exits = |gateway: &mut Gateway, service: u16| {
        let one = |port| gateway.exit("lan", udp(&format!("10.1.1.7:{port}"), &format!("10.2.0.2:{service}")));
        (2000..2400).map(one).collect::<Vec<_>>()
    };
    let count = |all: &[String], link: &str| all.iter().filter(|one| *one == link).count();
    for (service, link) in [(1, "b"), (3, "b"), (4, "a"), (5, "none")] {
        assert_eq!(count(&exits(&mut gateway, service), link), 400, "{service}");
    }
    let balanced = exits(&mut gateway, 2);
    assert!((260..340).contains(&count(&balanced, "b")) && count(&balanced, "a") + count(&balanced, "b") == 400);
    assert_eq!(exits(&mut gateway, 2), balanced);
    gateway.bring_up(&["a"]);
    for (service, link) in [(1, "a"), (2, "a"), (3, "lan")] {
        assert_eq!(count(&exits(&mut gateway, service), link), 400, "{service}");
    }
}

#[test]
fn only_multipath_goes_by_its_subnet() {
    let mut gateway = Gateway::new(&[LINKS, ALL]);
    assert_eq!(gateway.connect("10.1.2.7:1", OFFICE, &[]).0, "a");
    assert_eq!(gateway.connect("10.1.2.7:2", OFFICE, &MULTIPATH).0, "b");
    for (up, exit) in [(&["a"][..], "a"), (&["a", "b"], "b")] {
        gateway.bring_up(up);
        assert_eq!(gateway.exit("lan", segment("10.1.2.7:2", OFFICE, 1, 1)), exit);
    }
    // The far gateway does the same for the replies.
    assert_eq!(gateway.exit("a", syn("10.2.0.2:3", "10.1.2.7:80").tcp_options(&MULTIPATH)), "lan");
    assert_eq!(gateway.exit("lan", segment("10.1.2.7:80", "10.2.0.2:3", 0, 1).flags(SYN | ACK)), "b");
}

#[test]
fn nat_ties_a_connection_to_its_link() {
    let mut gateway = Gateway::new(&[LINKS, ALL]);
    gateway.bring_up(&["d"]);
    assert_eq!(gateway.connect(HOST, INTERNET, &[]), ("d".into(), "203.0.113.6:40000".into()));
    assert!(gateway.pass("lan", syn("10.1.2.7:1", INTERNET)).unwrap().is_reset(), "`from` leaves it out");
    assert_eq!(gateway.exit("lan", udp(HOST, INTERNET)), "d");
    gateway.bring_up(&["c", "d"]);
    assert_eq!(gateway.exit("lan", segment(HOST, INTERNET, 1, 1)), "d");
    assert_eq!(gateway.exit("lan", udp(HOST, INTERNET)), "d");
    gateway.bring_up(&["c"]);
    assert_eq!(gateway.exit("lan", segment(HOST, INTERNET, 1, 1)), "none");
    // The daemon would have ended it by now. If not, its next packet does.
    assert_eq!(gateway.exit("lan", udp(HOST, INTERNET)), "none");
    assert_eq!(gateway.pass("lan", udp(HOST, INTERNET)).unwrap().source().ip(), ip("203.0.113.2"));
}

#[test]
fn an_old_address_is_never_used_again() {
    let mut gateway = Gateway::new(&[LINKS, ALL]);
    gateway.connect(HOST, INTERNET, &[]);
    gateway.exit("lan", udp(HOST, INTERNET));
    let changed = policy(&["ports: { lan: { interface: lan } }", &LINKS.replace("113.2,", "113.3,"), ALL]);
    gateway.bench.reload(&changed, &Site::as_written(&changed));
    assert!(gateway.pass("lan", segment(HOST, INTERNET, 1, 1)).is_some_and(|sent| sent.by == "lan" && sent.is_reset()));
    assert_eq!(gateway.exit("lan", udp(HOST, INTERNET)), "none");
    assert_eq!(gateway.pass("lan", udp(HOST, INTERNET)).unwrap().source().ip(), ip("203.0.113.3"));
}

#[test]
fn a_connection_begins_anew_on_a_link_with_nat() {
    let mut gateway = Gateway::new(&[&LINKS.replace("to: 10.2.0.0/16, subnet", "subnet"), ALL]);
    assert_eq!(gateway.connect(HOST, INTERNET, &[]).0, "a");
    assert_eq!(gateway.exit("lan", udp(HOST, INTERNET)), "a");
    gateway.bring_up(&["c"]);
    assert!(gateway.pass("lan", segment(HOST, INTERNET, 1, 1)).is_some_and(|sent| sent.by == "lan" && sent.is_reset()));
    assert_eq!(gateway.exit("lan", udp(HOST, INTERNET)), "none");
    assert_eq!(gateway.pass("lan", udp(HOST, INTERNET)).unwrap().source().ip(), ip("203.0.113.2"));
}

#[test]
fn a_forwarded_port_answers_by_the_link_that_was_asked() {
    let nat = "nat: [{ to: 203.0.113.6, service: tcp/443, destination: '10.1.1.7:8443' }]";
    let mut gateway = Gateway::new(&[LINKS, nat, ALL]);
    assert_eq!(gateway.exit("d", syn(INTERNET, "203.0.113.6:443")), "lan");
    let answer = gateway.pass("lan", segment("10.1.1.7:8443", INTERNET, 0, 1).flags(SYN | ACK)).unwrap();
    assert_eq!((&*answer.by, answer.source()), ("d", at("203.0.113.6:443")));
    let expired = gateway.pass("d", syn("198.51.100.9:81", "203.0.113.6:443").ttl(1)).unwrap();
    assert_eq!((&*expired.by, expired.source().ip()), ("d", ip("203.0.113.6")));
    assert_eq!(gateway.exit("lan", Draft::echo_request(at(HOST).ip(), ip("203.0.113.6"), 1)), "lan");
}

#[test]
fn a_new_destination_may_lie_beyond_a_tunnel() {
    let mut gateway = Gateway::new(&[LINKS, "nat: [{ to: 10.1.1.1, service: udp/53, destination: 10.2.0.53 }]", ALL]);
    assert_eq!(gateway.exit("lan", udp(HOST, "10.1.1.1:53")), "a");
    assert_eq!(gateway.pass("a", udp("10.2.0.53:53", HOST)).unwrap().source(), at("10.1.1.1:53"));
}

#[test]
fn a_connection_that_a_profile_has_seen_refused_still_gets_its_mapping() {
    let rules = |action| format!("{WORDS}\nrules: [{{ inspect: words, action: {action} }}]");
    let mut gateway = Gateway::new(&[LINKS, &rules("deny")]);
    assert_eq!(gateway.exit("lan", syn(HOST, INTERNET)), "none");
    let changed = policy(&["ports: { lan: { interface: lan } }", LINKS, &rules("allow")]);
    gateway.bench.reload(&changed, &Site::as_written(&changed));
    assert_eq!(gateway.exit("lan", syn(HOST, INTERNET)), "c");
}

#[test]
fn a_sweep_from_outside_leaves_room_for_new_hosts() {
    let mut gateway = Gateway::new(&[&LINKS.replace("10.1.2.1/24", "10.1.2.1/24, 10.64.0.1/10"), ALL]);
    gateway.bench.now = 10 * weir_engine::SECOND;
    for absent in (0..35_000).map(|nth| Ipv4Addr::from_bits(0x0a41_0000 + nth)) {
        gateway.pass("a", udp(OFFICE, &format!("{absent}:9")));
    }
    let host = Ipv4Addr::new(10, 1, 1, 8);
    gateway.send("lan", build::arp(1, (mac_for(host.into()), host), ([0; 6], host)));
    assert_eq!(gateway.exit("a", udp(OFFICE, "10.1.1.8:9")), "lan");
}

#[test]
fn a_handoff_by_application_needs_a_service() {
    for (more, is_flagged) in [("", true), ("service: tcp/22,", false)] {
        let rules = format!("rules: [{{ app: ssh, {more} wan: {{ priority: [d] }}, action: allow }}]");
        let found = weir_policy::findings(&policy(&[LINKS, &rules]));
        assert_eq!(found.iter().any(|finding| finding.kind == weir_policy::Flaw::EarlyHandoff), is_flagged);
    }
}

#[test]
fn what_must_not_cross_does_not_even_if_all_is_allowed() {
    let mut gateway = Gateway::new(&[LINKS, ALL]);
    let solicitation = Draft::icmp(ip("fe80::1"), ip("ff02::2"), 133, 0, 0).ttl(255);
    for (at, (port, draft)) in [
        ("c", udp(INTERNET, HOST)),
        ("c", udp(OFFICE, "203.0.113.2:9")),
        ("a", udp(INTERNET, HOST)),
        ("a", udp("10.1.2.7:9", HOST)),
        ("a", udp(OFFICE, HOST).vlan(VLAN, 5)),
        ("a", udp(OFFICE, "224.0.0.9:9")),
        ("a", solicitation),
        ("lan", udp("10.7.0.1:9", INTERNET)),
        ("lan", udp("10.1.1.1:9", OFFICE)),
        ("lan", udp(HOST, "169.254.77.2:9")),
        ("lan", udp(HOST, "10.1.2.7:9")),
        ("lan", udp(HOST, INTERNET).vlan(VLAN, 5)),
        ("lan", udp("10.1.1.7:68", "198.51.100.9:67")),
        ("peers", syn("10.1.1.1:9", OFFICE)),
        ("hosts", syn("10.1.2.99:9", HOST)),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(gateway.exit(port, draft), "none", "case {at}");
    }
    let mut closed = Gateway::new(&[LINKS]);
    assert_eq!(closed.exit("a", udp("10.2.0.2:67", "10.1.1.7:68")), "none");
    assert_eq!(closed.exit("lan", udp(HOST, OFFICE)), "none");
    assert!(closed.send("lan", udp(HOST, "10.1.1.255:9").macs([2; 6], [255; 6]).finish()).is_empty());
}

#[test]
fn audit_shows_no_private_source() {
    let mut gateway = Gateway::new(&["mode: audit", LINKS]);
    assert_eq!(gateway.connect(HOST, INTERNET, &[]).1, "203.0.113.2:40000");
    for stray in [segment("10.1.1.7:2", INTERNET, 5, 5), segment("10.1.1.7:3", INTERNET, 5, 5).flags(SYN | RST)] {
        let sent = gateway.pass("lan", stray);
        assert!(sent.is_none_or(|sent| sent.by == "lan" || sent.source().ip() == ip("203.0.113.2")));
    }
}

#[test]
fn the_proxy_stands_in_for_the_far_end() {
    let rules = "rules: [{ service: [tcp/80, udp/80], wan: proxy, action: allow }]";
    let mut gateway = Gateway::new(&[LINKS, rules]);
    assert_eq!(gateway.connect(HOST, OFFICE, &[]).0, "hosts");
    assert_eq!(gateway.connect("10.1.1.7:2", OFFICE, &MULTIPATH).0, "a");
    assert_eq!(gateway.connect(HOST, INTERNET, &[]).0, "c");
    assert_eq!(gateway.exit("lan", syn(HOST, "10.2.0.2:81")), "none");
    for (own, link) in [("10.1.1.1:5", "a"), ("10.1.2.1:5", "b")] {
        assert_eq!(gateway.exit("peers", syn(own, "10.2.0.1:4790")), link);
        assert_eq!(gateway.exit(link, segment("10.2.0.1:4790", own, 0, 1).flags(SYN | ACK)), "peers");
    }
    assert_eq!(gateway.exit("hosts", syn("10.2.0.2:7", "10.1.1.7:81")), "none");
    assert_eq!(gateway.exit("hosts", syn("10.2.0.2:7", "10.1.1.7:80")), "lan");
    assert_eq!(gateway.exit("lan", segment("10.1.1.7:80", "10.2.0.2:7", 0, 1).flags(SYN | ACK)), "hosts");
    gateway.bring_up(&[]);
    assert!(gateway.pass("lan", syn("10.1.1.7:3", OFFICE)).is_some_and(|sent| sent.by == "lan" && sent.is_reset()));
}

#[test]
fn the_gateway_is_a_station_in_its_vlan() {
    let ports = "ports: { lan: { interface: lan, vlan: 10, vlans: [20] } }";
    let links = LINKS.replace("wan:\n", "wan:\n  vlan: 10\n");
    let mut gateway = Gateway::with(ports, &[&links, ALL]);
    assert_eq!(gateway.ports["lan"], LAN);
    let host = Ipv4Addr::new(10, 1, 1, 7);
    let answers = gateway.send("lan", build::arp(1, (mac_for(host.into()), host), ([0; 6], [10, 1, 1, 1].into())));
    assert_eq!(answers[0].bytes[6..12], gateway.mac);
    let pong = gateway.pass("lan", Draft::echo_request(host.into(), ip("10.1.1.1"), 1)).unwrap();
    assert_eq!((pong.get(Field::IcmpType), pong.get(Field::VlanTci)), (0, 0));
    assert_eq!(gateway.connect(HOST, OFFICE, &[]).0, "a");
    assert_eq!(gateway.pass("lan", udp(HOST, OFFICE)).unwrap().get(Field::VlanTci), 0);
    assert_eq!(gateway.exit("lan", udp(HOST, OFFICE).vlan(VLAN, 20)), "none");

    let mut trunk = Gateway::with(&ports.replace("vlan: 10, vlans: [20]", "vlans: 10"), &[&links, ALL]);
    assert_eq!(trunk.exit("lan", udp(HOST, OFFICE).vlan(VLAN, 10)), "a");
    assert_eq!(trunk.exit("lan", udp(HOST, OFFICE).vlan(VLAN, 10).vlan(VLAN, 10)), "none");
}
