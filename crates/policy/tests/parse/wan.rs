//! `wan`: its defaults, the port that it makes, and its mistakes.

use std::time::Duration;

use weir_policy::{Carrier, Choice, Handoff, MAX_HANDOFFS, MAX_LINKS, Method, PortId, Uplink, Wan};

use crate::mistakes::assert_each_is_named;
use crate::{holds, read, refusals};

/// What stands for the parts that most files here have.
const SHORT: [(&str, &str); 6] = [
    ("$WAN", "wan: { address: 10.1.1.1/24"),
    ("$ONE", "links: { a: { $DIRECT } }"),
    ("$TWO", "links: { fibre: { $TUNNEL }, lte: { $DIRECT } }"),
    ("$DIRECT", "interface: e1, $ENDS"),
    ("$ENDS", "address: 192.0.2.2, gateway: 192.0.2.1"),
    ("$TUNNEL", "tunnel: { local: 198.51.100.2, remote: 203.0.113.2 }"),
];

/// As in [`mistakes`](crate::mistakes).
const CASES: &str = r#"
wan: ^{ $ONE }                                                   => needs `address`
wan: ^{ address: 10.1.1.1/24 }                                   => needs `links`
$WAN, links: ^{} }|rules: [{ wan: { priority: a }, action: allow }] => `links` is empty
$WAN, ^link: 1, $ONE }                                           => did you mean `links`?
wan: { address: ^10.1.1.1, $ONE }                                => such as 10.1.1.1/24
wan: { address: ^10.1.1.0/24, $ONE }                             => no host has the address
wan: { address: ^10.1.1.1/32, $ONE }                             => no room for a host
wan: { address: ^fe80::1/64, $ONE }                            => link-local
wan: { address: [10.1.1.1/24, ^10.1.0.1/16], $ONE }              => of 10.1.0.1/16 and 10.1.1.1/24 overlap
wan: { address: ^fd00::1/48, $ONE }                              => `advertise: false`
$WAN, advertise: ^true, $ONE }                                   => no IPv6 `address`
ports: { ^wan: { interface: e0 } }|$WAN, $ONE }                  => give this port another name
ports: { p: { interface: e0 } }|wire: [p, ^wan]|$WAN, $ONE }     => the end of a wire is one interface
fabric: { switches: { s: { dpid: 1 } } }|^$WAN, $ONE }           => `wan` is not supported in a fabric
$WAN, links: { ^a.b: { $DIRECT } } }                             => letters, digits
$WAN, links: { ^twelve-bytes: { $TUNNEL } } }                    => `wan-twelve-bytes`, and Linux takes at most 15
$WAN, links: { ^a: { $ENDS } } }                                 => needs `interface` or `tunnel`
$WAN, links: { a: { $DIRECT, ^$TUNNEL } } }                      => not both
$WAN, links: { a: { interface: ^xdp:e1, $ENDS } } }              => cannot be `xdp:` or `tap:`
$WAN, links: { a: { interface: ^tap:e1, $ENDS } } }              => cannot be `xdp:` or `tap:`
$WAN, links: { a: { interface: ^e*, $ENDS } } }                  => not a pattern
$WAN, links: { a: { $DIRECT }, b: { interface: ^e1, $ENDS } } }  => an interface of the link `a`
ports: { p: { interface: xdp:e1 } }|$WAN, links: { a: { interface: ^e1, $ENDS } } } => of the port `p`
ports: { p: { interface: wan-a } }|$WAN, links: { ^a: { $TUNNEL } } }               => of the port `p`
wire: [e0, e1]|$WAN, links: { a: { interface: ^e1, $ENDS } } }                      => of the port `e1`
functions: { f: { kind: ids, ports: [e0, e1] } }|$WAN, links: { a: { interface: ^e1, $ENDS } } } => of the function `f`
$WAN, links: { a: { $TUNNEL, address: ^dhcp } } }                                   => a tunnel has no `dhcp`
$WAN, links: { a: { interface: e1, address: dhcp, gateway: ^192.0.2.1 } } }         => the lease names the IPv4 gateway
$WAN, links: { a: { interface: e1, address: [dhcp, ^192.0.2.2] } } }                => only one IPv4 address
$WAN, links: { a: ^{ interface: e1, address: [dhcp, fd09::2] } } }                  => needs `gateway`
$WAN, links: { a: ^{ interface: e1, address: 192.0.2.2 } } }                        => needs `gateway`
$WAN, links: { a: { interface: e1, address: ^10.1.1.9, gateway: 192.0.2.1 } } }     => the hosts' subnet 10.1.1.0/24
$WAN, links: { a: { interface: e1, address: 192.0.2.2, gateway: ^10.1.1.9 } } }     => the hosts' subnet 10.1.1.0/24
$WAN, links: { a: { interface: e1, address: 192.0.2.2, gateway: ^192.0.2.2 } } }    => its own `address`
$WAN, links: { a: { interface: e1, address: 192.0.2.2/30, gateway: ^192.0.2.9 } } } => not within 192.0.2.0/30
$WAN, links: { a: { interface: e1, address: [192.0.2.2, ^192.0.2.3] } } }           => only one IPv4 address
$WAN, links: { a: { interface: e1, address: [192.0.2.2, ^fd09::2], gateway: 192.0.2.1 } } } => no IPv6 `gateway`
$WAN, links: { a: { $TUNNEL, address: ^fd09::2, gateway: fd09::1 } } }              => only IPv4 addresses inside
$WAN, links: { a: { tunnel: { local: 192.0.2.2, remote: ^fd09::1 } } } }            => different versions
$WAN, links: { a: { tunnel: { local: 192.0.2.2, remote: ^192.0.2.2 } } } }          => the same address
$WAN, links: { a: { $TUNNEL }, b: { tunnel: ^{ local: 203.0.113.2, remote: 198.51.100.2 } } } } => the key of `a`
$WAN, links: { a: { tunnel: { local: 1.1.1.1, remote: 2.2.2.2, key: 7 } }, b: { tunnel: { local: 3.3.3.3, remote: 4.4.4.4, key: ^7 } } } } => 7 is already the key of `a`
$WAN, links: { a: { $TUNNEL, nat: ^true } } }                    => a tunnel has no `nat`
$WAN, links: { a: { $DIRECT, nat: ^ipv6 } } }                    => no IPv6 `address`
$WAN, links: { a: { $DIRECT, nat: ^maybe } } }                   => true, false, ipv4 or ipv6
$WAN, links: { a: { $DIRECT, to: ^fd02::/48 } } }                => carries no IPv6
$WAN, links: { a: { $DIRECT, to: ^10.1.1.128/25 } } }            => the hosts' subnet 10.1.1.0/24
$WAN, links: { a: { $DIRECT, to: [10.2.0.0/16, ^any] } } }       => `any` stands alone
$WAN, links: { a: { $DIRECT, subnet: ^any } } }                  => expected a prefix
$WAN, links: { a: { $DIRECT, subnet: 10.1.1.0/24 }, b: { $TUNNEL, subnet: ^10.1.0.0/16 } } } => 10.1.0.0/16 of `b` overlaps 10.1.1.0/24 of `a`
$WAN, links: { a: { $DIRECT, weight: ^0 } } }                    => from 1 to 65535
wan: { address: fd01::1/64, links: { a: { $TUNNEL, mtu: ^1200 } } } => from 1280
$WAN, links: { a: { $DIRECT, bfd: 10ms, ^probe: 192.0.2.9 } } }  => `bfd` or `probe`, not both
$WAN, links: { a: { $DIRECT, bfd: ^9ms } } }                     => from 10ms
$WAN, bfd: ^50, $TWO }                                           => with its unit
$WAN, links: { a: { $DIRECT, bfd: { misses: ^0 } } } }           => from 1 to 255
$WAN, links: { a: { $DIRECT, probe: ^false } } }                 => always probed
$WAN, links: { a: { $DIRECT, probe: [192.0.2.9, ^fd09::1] } } }  => `a` has no IPv6 address to probe from
$WAN, probe: ^fd09::1, $ONE }                                    => `a` has no IPv6 address to probe from
$WAN, probe: ^1s, links: { a: { $DIRECT, bfd: true } } }         => expected an IP address
$WAN, damping: { least: 2s, most: ^1s }, $ONE }                  => less than `least`
$WAN, handoff: ^proxy, $ONE }                                    => there is no proxy
$WAN, $TWO }|rules: [{ wan: ^proxy, action: allow }]             => there is no proxy
$WAN, $TWO }|rules: [{ wan: { priority: [lte, ^fiber] }, action: allow }] => did you mean `fibre`?
$WAN, $TWO }|rules: [{ wan: { balance: [lte, ^lte] }, action: allow }]    => given twice
$WAN, $TWO }|rules: [{ wan: ^{ balance: lte, priority: lte }, action: allow }] => either
$WAN, $TWO }|rules: [{ wan: ^lte, action: allow }]               => write { priority: lte }
$WAN, $TWO }|rules: [{ wan: ^balanse, action: allow }]           => did you mean `balance`?
$WAN, $TWO }|rules: [{ ^wan: balance, action: deny }]            => only for a rule that allows
rules: [{ ^wan: balance, action: allow }]                        => needs the section `wan`
$WAN, links: { a: { $DIRECT, mtu: ^1 } } }|rules: [{ to: { port: wan }, wan: { priority: a }, action: allow }] => an MTU
$WAN, $ONE, proxy: ^{ port: 1 } }|rules: [{ wan: proxy, action: allow }]            => needs `peers`
$WAN, $ONE, proxy: { peers: { p: { address: 10.2.0.1, net: ^10.1.1.0/24 } } } }     => overlaps the hosts' subnet
$WAN, $ONE, proxy: { peers: { p: { address: ^10.1.1.2, net: any } } } }             => within the hosts' subnet
$WAN, $ONE, proxy: { peers: { p: { address: 10.2.0.1, net: any }, q: { address: 10.3.0.1, net: ^10.3.0.0/16 } } } } => of `q` overlaps 0.0.0.0/0 of `p`
$WAN, $ONE, proxy: { peers: { p: { address: 10.2.0.1, net: 10.2.0.9 }, q: { address: ^10.2.0.1 } } } } => already an address of `p`
$WAN, $TWO, proxy: { peers: { ^p: { address: fd02::1, net: any } } } }              => no IPv6 address to reach `p` from
$WAN, links: { a: { $DIRECT, to: 10.3.0.0/16 } }, proxy: { peers: { ^p: { address: 10.2.0.1, net: any } } } } => no link without NAT leads to `p`
$WAN, links: { a: { $TUNNEL }, b: { $DIRECT, nat: true, to: 10.0.0.0/8 } }, proxy: { peers: { ^p: { address: 10.2.0.1, net: any } } } } => no link without NAT leads to `p`
"#;

fn long(text: &str) -> String {
    SHORT.iter().fold(text.to_owned(), |text, (short, long)| text.replace(short, long))
}

fn wan(text: &str) -> Wan {
    read(&long(text)).wan.unwrap()
}

fn listed(values: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(" ")
}

fn check(link: &Uplink) -> String {
    let method = if let Method::Probe(targets) = &link.check.method { listed(targets) } else { "bfd".into() };
    format!("{method} {:?} x{}", link.check.interval, link.check.misses)
}

#[test]
fn mistakes_are_named_where_they_are() {
    assert_each_is_named(long(CASES).trim().lines());
}

#[test]
fn what_is_left_out_has_its_default() {
    let Wan { links, handoff, advertises, .. } = wan("$WAN, $TWO }");
    assert_eq!((handoff, advertises), (Handoff::default(), false));
    assert_eq!(Vec::from_iter(links.iter().map(check)), ["bfd 100ms x3", "192.0.2.1 200ms x3"]);
    assert_eq!(Vec::from_iter(links.iter().map(|link| listed(&link.to))), ["0.0.0.0/0 ::/0", "0.0.0.0/0"]);
    assert_eq!(Vec::from_iter(links.iter().map(Uplink::interface)), ["wan-fibre", "e1"]);
    let damping = links[0].damping;
    assert_eq!((damping.least, damping.most), (Duration::from_millis(100), Duration::from_secs(60)));
    assert!(wan("wan: { address: [10.1.1.1/24, fd01::1/64], $ONE }").advertises);
}

#[test]
fn both_ends_of_a_tunnel_come_to_the_same_defaults() {
    let [near, far] =
        ["local: 192.0.2.2, remote: 198.51.100.2", "remote: 192.0.2.2, local: 198.51.100.2"].map(|ends| {
            let link = wan(&format!("$WAN, links: {{ a: {{ tunnel: {{ {ends} }} }} }} }}")).links.remove(0);
            let (Carrier::Tunnel(tunnel), Some(inner)) = (link.carrier, link.ends[0]) else { panic!("no tunnel") };
            (tunnel.key, tunnel.port, listed([inner.address, inner.gateway]))
        });
    // A gateway of another version must agree, so the key is spelled out.
    assert_eq!(near, (0x9a_a346, 4789, "169.254.77.1 169.254.77.2".into()));
    assert_eq!(far, (0x9a_a346, 4789, "169.254.77.2 169.254.77.1".into()));
}

#[test]
fn a_link_takes_from_the_section_what_it_does_not_say() {
    for (section, own, checks) in [
        ("bfd: 10ms", "weight: 1", ["bfd 10ms x3", "bfd 10ms x3"]),
        ("bfd: false", "weight: 1", ["169.254.77.2 200ms x3", "192.0.2.1 200ms x3"]),
        ("bfd: 10ms, probe: [9.9.9.9, fd09::9]", "weight: 1", ["bfd 10ms x3", "9.9.9.9 200ms x3"]),
        ("bfd: { interval: 20ms, misses: 5 }", "bfd: 1s", ["bfd 20ms x5", "bfd 1s x5"]),
        ("bfd: 10ms", "bfd: false", ["bfd 10ms x3", "192.0.2.1 200ms x3"]),
        ("probe: { to: 9.9.9.9, misses: 2 }", "probe: { interval: 1s }", ["9.9.9.9 200ms x2", "9.9.9.9 1s x2"]),
        ("probe: 9.9.9.9", "bfd: true", ["9.9.9.9 200ms x3", "bfd 100ms x3"]),
    ] {
        let wan = wan(&format!("$WAN, {section}, links: {{ a: {{ $TUNNEL }}, b: {{ $DIRECT, {own} }} }} }}"));
        assert_eq!(Vec::from_iter(wan.links.iter().map(check)), checks, "{section}; {own}");
    }
    for (section, own, bounds) in [
        ("false", "{}", "0ns 0ns"),
        ("false", "true", "100ms 60s"),
        ("{ most: 5s }", "{ least: 1s }", "1s 5s"),
        ("{ most: 5s }", "{ least: 9s }", "9s 9s"),
        ("true", "{ most: 50ms }", "50ms 50ms"),
    ] {
        let damping = wan(&format!("$WAN, damping: {section}, links: {{ a: {{ $DIRECT, damping: {own} }} }} }}")).links
            [0]
        .damping;
        assert_eq!(format!("{:?} {:?}", damping.least, damping.most), bounds, "{section}; {own}");
    }
}

#[test]
fn nat_is_for_the_versions_that_a_link_has() {
    let both = "interface: e1, address: [fd09::2/64, 192.0.2.2/24], gateway: [192.0.2.1, fe80::1]";
    for (link, word, nat) in [
        ("$DIRECT", "true", [true, false]),
        (both, "true", [true; 2]),
        (both, "IPv6", [false, true]),
        (both, "no", [false; 2]),
    ] {
        assert_eq!(wan(&format!("$WAN, links: {{ a: {{ {link}, nat: {word} }} }} }}")).links[0].nat, nat, "{word}");
    }
}

#[test]
fn a_rule_names_links_in_its_own_order() {
    let words = ["balance", "proxy", "{ priority: [lte, fibre] }", "{ balance: [lte, fibre] }", "{ priority: lte }"];
    let rules = words.map(|word| format!("{{ wan: {word}, action: allow }}")).join(", ");
    let proxy = "proxy: { peers: { p: { address: 10.2.0.1, net: any } } }";
    let policy = read(&long(&format!("$WAN, $TWO, {proxy} }}\nrules: [{rules}, {{ action: allow }}]")));
    let handoffs = policy.rules.into_iter().map(|rule| rule.handoff.map(|it| (it.choice, listed(it.links))));
    let wanted = [
        (Choice::Balance, ""),
        (Choice::Proxy, ""),
        (Choice::Priority, "1 0"),
        (Choice::Balance, "0 1"),
        (Choice::Priority, "1"),
    ];
    let wanted = wanted.into_iter().map(|(choice, links)| Some((choice, links.to_owned()))).chain([None]);
    assert_eq!(Vec::from_iter(handoffs), Vec::from_iter(wanted));
}

#[test]
fn the_links_are_the_port_wan_and_have_all_that_is_not_the_hosts() {
    let policy = holds(&long(
        "ports: { lan: { interface: e0 }, dmz: { interface: e2, net: 10.7.0.0/24 } }
$WAN, $TWO }
groups: { outside: { port: wan } }
nat: [{ in: wan, to: 192.0.2.2, destination: 10.1.1.9 }, { out: wan, from: 10.1.1.9, source: 192.0.2.9 }]
rules: [{ from: outside, action: reject }, { to: { port: wan }, action: allow }]
expect:
  - { in_port: lan, to: 9.9.9.9, service: icmp, is: allow }
  - { in_port: lan, to: example.org, service: icmp, is: allow }
  - { in_port: lan, to: 9.9.9.9, out_port: lan, service: icmp, is: deny }
  - { in_port: lan, to: 10.7.0.9, service: icmp, is: deny }
  - { from: 9.9.9.9, to: 10.1.1.9, service: icmp, is: reject }
resolvers: 10.1.1.53",
    ));
    let (first, last) = (&policy.expectations[0].traffic, &policy.expectations[4].traffic);
    assert_eq!((first.client.address.to_string(), last.server.port), ("10.1.1.2".into(), PortId::UNKNOWN));
    let wan = policy.wan.as_ref().unwrap().port;
    assert_eq!([&policy.translations[0].in_ports, &policy.translations[1].out_ports], [&[wan], &[wan]]);
    for near in ["10.1.1.9", "224.0.0.251", "fe80::1", "169.254.0.9"] {
        assert_eq!(policy.port_beyond(near.parse().unwrap()), None, "{near}");
    }
}

#[test]
fn links_and_handoffs_are_bounded() {
    let file = |links: usize, rules: usize| {
        let links = (0..links).map(|at| format!("l{at}: {{ interface: e{at}, $ENDS }}"));
        let among = |at: usize| format!("l{}, l{}, l{}", at % 6, 6 + at / 6 % 5, 11 + at / 30 % 5);
        let rules = (0..rules).map(|at| {
            format!(
                "{{ wan: {{ {}: [{}] }}, action: allow }}",
                if at < 150 { "priority" } else { "balance" },
                among(at)
            )
        });
        let (links, rules) = (Vec::from_iter(links).join(", "), Vec::from_iter(rules).join(", "));
        long(&format!("$WAN, links: {{ {links} }} }}\nrules: [{rules}]"))
    };
    // The section's own is one.
    read(&file(MAX_LINKS, MAX_HANDOFFS - 1));
    assert_eq!(
        refusals(&file(MAX_LINKS, MAX_HANDOFFS))[0].message,
        "there are more than 256 different values of `wan`"
    );
    assert_eq!(refusals(&file(MAX_LINKS + 1, 0))[0].message, "there are more than 16 links");
}
