//! Each mistake is one error, at its place, with a way out.

use proptest::prelude::*;

use super::{EXAMPLES, refusals};

/// On each line: a file, in which `^` marks the place and `|` breaks the line, and words of its one error.
const CASES: &str = r#"
^rulez: []                                             => did you mean `rules`?
mode: ^audti                                           => did you mean `audit`?
timezone: ^Europe/Berln                                => did you mean `Europe/Berlin`?
midstream: ^maybe                                      => true or false
non_ip: ^0x0800                                        => the rules judge IP
resolvers: ^10.0.0.0/8                                 => one address
groups: { db: 10.0.0.1 }|rules: [{ to: ^dbs, action: allow }]            => did you mean `db`?
groups: { db: ^10.0.0.300 }|rules: [{ to: db, from: db, action: allow }] => expected an IP address
groups: { é: 10.0.0.1, ^é: 10.0.0.2 }                  => the first is in line 2
groups: { a: b, b: c, c: [^a] }                        => a > b > c > a
groups: { ^any: 10.0.0.1 }                             => cannot be called
groups: { ^10.0.0.1: 10.0.0.2 }                        => cannot be called
groups: { ^a: }                                        => a value is missing
groups: { a: ^{ description: x } }                     => says nothing
groups: { a: { net: ^[] } }                            => the list is empty
groups: { a: { ^nett: 10.0.0.1 } }                     => did you mean `net`?
groups: { a: ^10.1.2.3/16 }                            => write 10.1.0.0/16 for the network, or 10.1.2.3
groups: { a: 10.0.0.0/^33 }                            => from 0 to 32
groups: { a: ^10.0.0.9-10.0.0.1 }                      => ends before it starts
groups: { a: ^10.0.0.1-fd00::1 }                       => one version of IP
groups: { a: ^10.0.0.010 }                             => leading zeros
groups: { a: ^10.0.0.* }                               => write a prefix
groups: { a: [^fd00::, 10.0.0.1] }                     => in quotes
groups: { a: { mac: ^aa:bb:cc } }                      => a prefix such as
groups: { a: { mac: ^aa:bb:cc:dd:ee } }                => a MAC address
groups: { a: { mac: ^aa:bb:cc:00:00:01/24 } }          => beyond its prefix
groups: { a: ^aa:bb:cc:00:00:01 }                      => behind `mac:`
groups: { a: { dns: ^example.org } }                   => resolvers
groups: { a: { dns: ^*.example.org } }                 => put it in quotes
groups: { a: { dhcp_hostname: "a^ b" } }               => cannot hold blanks
groups: { a: { lldp_name: "a^)" } }                    => parentheses
ports: { a: { rate: ^100 } }                           => bits per second
ports: { a: ^{ queues: { q: } } }|rules: [{ queue: q, action: allow }]   => needs `rate`
ports: { a: { rate: 1M, queues: { p: { min: 1M }, ^q: { min: 8k } } } }  => come to 1.008M, which is above
ports: { a: { rate: 1M, queues: { ^default: { max: 2M } } } }            => above the port's rate of 1M
ports: { a: { rate: 1M, queues: { ^q: { min: 1M, max: 8k } } } }         => above its max
ports: { a: { rate: 1M, queues: { q: { priority: ^8 } } } }              => from 0 to 7
ports: { a: { rate: 1M, queues: { voice: } } }|rules: [{ queue: ^voic, action: allow }] => did you mean `voice`?
rules: [{ ^queue: default, action: deny }]             => only for a rule that allows
ports: { lan: {} }|groups: { a: { port: ^lam } }       => did you mean `lan`?
ports: { lan: { interface: eth1 } }|groups: { a: { port: ^eth1 } } => the port `lan`
ports: { lan: {} }|rules: [{ from: ^lan, action: allow }]          => { port: lan }
ports: { a: { interface: e }, b: { interface: ^e } }   => already the port `a`
ports: { a: { interface: e, bridge: ^b } }             => not both
nat: [^{ from: 10.0.0.0/8 }]                           => needs `source` or `destination`
nat: [^{ source: 192.0.2.1 }]                          => needs `from`
nat: [{ from: ^fd00::/64, source: 192.0.2.1 }]         => IP version
nat: [{ from: ^{ vlan: 7 }, source: 192.0.2.1 }]       => by addresses alone
nat: [{ from: any, source: ^192.0.0.0/16 }]            => virtual: false
nat: [{ destination: ^224.0.0.1 }]                     => no host
nat: [{ destination: "10.0.0.1:80", service: ^icmp }]  => only TCP, UDP and SCTP
ports: { a: {} }|nat: [{ destination: 10.0.0.1, ^out: a }] => only for `source`
balancers: { b: { address: 10.0.0.9, service: tcp, backends: ^10.0.0.1 } }                => needs a port
balancers: { b: { address: 10.0.0.9, service: tcp/1, backends: [10.0.0.1, ^10.0.0.1] } }  => twice
balancers: { b: { address: 10.0.0.9, service: tcp/1, backends: ^fd00::1 } }               => IP version
balancers: { b: { address: 10.0.0.9, service: tcp/1, backends: 10.0.0.1 } }|rules: [{ from: ^b, action: allow }] => only in a rule's `to`
balancers: { web: { address: 10.0.0.9, service: tcp/1, backends: 10.0.0.1 } }|rules: [{ to: ^webb, action: allow }] => did you mean `web`?
ports: { a: { vlan: ^4095 } }                          => from 1 to 4094
host: { management: ^{ service: tcp/22 } }             => from: any
host: { management: ^ssh }                             => `none`, or a map
host: { management: { from: ^{ vlan: 3 }, service: tcp/22 } } => by `net` and `port` alone
host: { management: { from: any, service: ^any } }     => by tcp, udp and icmp
host: { interface: "^eth*" }                           => the plain name
ports: { ^host: {} }                                   => the machine itself
wire: ^[a, b, c]                                       => two ends
wire: [a, ^a]                                          => two different
wire: [[a, b], [^b, c]]                                => two wires
ports: { a: { bridge: x }, b: {} }|wire: [^a, b]       => one interface
services: { a: [b], b: ^a }                            => a > b > a
services: { ^icmp: tcp/1 }                             => cannot be called
services: { web: tcp/80 }|rules: [{ service: ^wep, action: allow }] => did you mean `web`?
rules: [{ service: ^443, action: allow }]              => tcp/443 or udp/443
rules: [{ service: ^443/tcp, action: allow }]          => write tcp/443
rules: [{ service: ^tpc/443, action: allow }]          => did you mean `tcp`?
rules: [{ service: tcp/^65536, action: allow }]        => from 0 to 65535
rules: [{ service: icmp/^8, action: allow }]           => has no ports
rules: [{ service: tcp/80, ^tcp/443, action: allow }]  => put a list in [ ]
rules: [{ service: ^"t\x63p/x", action: allow }]       => not `x`
rules: [{ app: ^https, action: allow }]                => did you mean `tls`?
rules: [{ app: ^undecided, action: allow }]            => does not ask
rules: [{ class: ^hog, action: allow }]                => classes: FILE
rules: [{ from: ^[], action: allow }]                  => the list is empty
rules: [{ from: ^{}, action: allow }]                  => says nothing
rules: [{ from: "^", action: allow }]                  => not empty text
rules:|- ^from:|  action: allow                        => a value is missing
rules:|- from: ^!printers|  action: allow              => none: [NAME]
rules: [{ none: ^[], action: allow }]                  => the list is empty
rules: [{ all: [^{}], action: allow }]                 => expected a condition
rules: [{ any: [{ ^action: allow }], action: allow }]  => unknown key `action`
rules: [{ time: ^mun, action: allow }]                 => did you mean `mon`?
rules: [{ time: "08:00-^25:00", action: allow }]       => from 00:00 to 24:00
rules: [{ time: "^08:00-08:00", action: allow }]       => 00:00-24:00
rules: [{ time: "mon 8:00-9:00, ^tue", action: deny }] => write a list
rules: [^{ from: any }]                                => needs `action`
rules: [{ action: ^accept }]                           => allow, deny, reject
rules: [{ ^action:allow }]                             => a blank behind the colon
rules: [{ action: deny, ^action: allow }]              => given twice
rules: [{ action: deny, ^one_way: true }]              => only for a rule that allows
rules: [{ name: a, action: deny }, { name: ^a, action: deny }] => two rules are called
rules: [{ name: ^"a\e[2J", action: deny }]             => does not show
rules: ^{ action: deny }                               => a list of rules
inspect: { ips: { patterns: a } }|rules: [{ inspect: ^ids, action: allow }] => did you mean `ips`?
inspect: { a: ^{} }                                    => inspects nothing
inspect: { a: { signatures: my^ rules } }              => cannot hold blanks
inspect: { a: { signatures: ^{ tuning: t } } }         => needs `rules`
inspect: { a: { vscan: { time: ^soon } } }             => such as 5s
inspect: { a: { vscan: { ports: "^1),drop" } } }       => a number
inspect: { a: { vscan: { policy: ^quarantine } } }     => needs `for`
inspect: { a: { vscan: { ^for: 1m } } }                => only for
inspect: { a: { dos: { policy: ^redirect:2 } } }       => not supported
expect: [{ service: ^tcp, is: allow }]                 => one service
expect: [{ service: ^any, is: allow }]                 => one service
expect: [{ from: 10.0.0.1, to: ^::1, service: icmp, is: allow }]      => different versions
groups: { a: ::1 }|expect: [{ from: ^a, service: icmp, is: allow }]   => is a group
expect: [{ server_name: "^*.org", service: icmp, is: allow }]         => not a pattern
rules: [{ name: web, action: deny }]|expect: [{ service: icmp, is: deny, rule: ^wep }] => did you mean `web`?
servers: { a: { address: ^fd00::1 } }                  => an IPv4 address
servers: { a: { address: 10.0.0.1 }, b: { address: ^10.0.0.1 } }     => already the address of `a`
servers: { east: , west: { delay: { ^eats: 1ms } } }   => did you mean `east`?
servers: { a: { delay: { ^a: 1ms } } }                 => no delay to itself
servers: { a: { delay: { b: 1ms } }, b: { delay: { a: ^2ms } } }     => the same in both directions
servers: { a: { memory: ^16 } }                        => such as 512MB
servers: { a: { cpus: ^-1 } }                          => a number of cores
functions: { f: { kind: ^firewal } }|chains: { c: f }  => did you mean `firewall`?
functions: { f: { reads: [ip.src, ^ip.scr] } }         => did you mean `ip.src`?
functions: { f: { writes: ^everything } }              => the fields are all, headers
functions: { f: { ^drop: true } }                      => did you mean `drops`?
functions: { f: { delay: ^10 } }                       => with its unit
functions: { f: { timeout: ^0 } }                      => at least 1ns
functions: { f: { timeout: ^2h } }                     => at most 1h
functions: { f: { delay: 1ms, timeout: ^50us } }       => longer than the function's `delay`
functions: { f: { rate: ^10Gbps } }                    => packets a second
functions: { f: { match: { from: ^{ vlan: 1 } } } }    => by addresses alone
functions: { f: { ports: ^a } }                        => two interfaces
functions: { f: { ports: [a, ^a] } }                   => already an interface of the function `f`
functions: { f: { ports: [a, b] }, g: { ports: [c, ^xdp:b] } }       => of the function `f`
ports: { lan: { interface: a } }|functions: { f: { ports: [^a, b] } } => already the port `lan`
functions: { f: { ports: [^a*, b] } }                  => not a pattern
functions: { f: { ports: [a, b], macs: [^ff:ff:ff:ff:ff:ff, 2:0:0:0:0:1] } } => of one interface
functions: { f: { ports: [a, b], cgroup: ^a/../b } }   => below the root
functions: { f: { ^server: a } }                       => `servers` pins
functions: { f: { ^ports: [a, b], instances: [] } }    => not both
functions: { f: { instances: ^[{ ports: [a, b], standby: true }] } } => all instances are on `standby`
servers: { a: , b: }|functions: { f: { servers: a, ports: [c, d], server: ^b } } => not among
functions: { f: { addresses: ^10.0.0.0/8 } }           => at most 256 addresses
functions: { f: { addresses: ^224.0.0.1 } }            => no host on a network
functions: { f: { addresses: 10.0.0.1 }, g: { addresses: ^10.0.0.0/30 } }        => 10.0.0.1 has two owners
nat: [{ from: any, source: 10.0.0.1 }]|functions: { f: { addresses: ^10.0.0.1 } } => the other is in line 2
functions: { f: { ^scale: { above: 90% } } }           => needs the function's `rate`
functions: { f: { scale: { above: ^20% } } }           => `below` (30%) must be less than `above` (20%)
functions: { f: { scale: { above: ^0.8 } } }           => from 0% to 100%
functions: { f: { scale: { hook: ^more ids } } }       => as a list
functions: { f: }|chains: { ^f: [f] }                  => already the name of a function
inspect: { p: { patterns: a } }|functions: { ^p: }     => already the name of a profile
functions: { firewall: }|chains: { c: [^firewal] }     => did you mean `firewall`?
chains: { c: ^[] }                                     => the list is empty
chains: { a: [b], b: [c], c: [^a] }                    => the cycle is a > b > c > a
functions: { f: }|chains: { c: [f, ^f] }               => in the chain twice
functions: { f: }|chains: { c: [f, ^d], d: f }         => the chain `d` brings it in
functions: { f: }|chains: { c: { functions: f, ^wait: 1ms } }        => needs a `rate`
functions: { f: }|chains: { web: f }|rules: [{ chain: ^wep, action: allow }] => did you mean `web`?
functions: { f: }|rules: [{ chain: ^f, action: allow }]              => define one as [f]
functions: { f: }|rules: [{ chain: ^[f], action: allow }]            => lists go under `chains`
rules: [{ ^chain: c, action: deny }]                   => only for a rule that allows
inspect: { p: { patterns: { patterns: a, policy: quarantine, for: 1m } } }|chains: { c: ^p }  => quarantines
inspect: { p: { patterns: a } }|chains: { c: p }|rules: [{ inspect: p, chain: ^c, action: allow }] => twice
inspect: { p: { patterns: a } }|chains: { c: p }|rules: [{ audit: on, chain: ^c, action: allow }]  => cannot keep
rules: []|---|^rules: []                               => one YAML document
^```                                                   => remove the lines
rules: [&a { to: ^db, action: deny }, *a, *a]          => unknown group
rules: &a [^*a]                                        => inside what it stands for
"#;

#[test]
fn mistakes_are_named_where_they_are() {
    let tabs = "groups:|^\ta: 10.0.0.1 => use spaces";
    let zero = "rules: []|#^\0|rules: [] => zero byte";
    assert_each_is_named(CASES.trim().lines().chain([tabs, zero]));
}

pub fn assert_each_is_named<'a>(cases: impl Iterator<Item = &'a str>) {
    let mut wrong = Vec::new();
    for case in cases {
        let (file, words) = case.split_once(" => ").unwrap();
        let file = file.trim_end().replace('|', "\n");
        let before = file.split_once('^').unwrap().0;
        let place = (before.split('\n').count() as u32 + 1, before.rsplit('\n').next().unwrap().chars().count() + 1);
        match &refusals(&file.replace('^', ""))[..] {
            [only] if (only.origin.line, only.column) == place && only.to_string().contains(words) => {}
            errors => wrong.extend(errors.iter().map(|error| format!("{case}\n{error}"))),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn errors_come_together_in_the_order_of_the_file() {
    let text = "rules:\r\n  - { from: staf, service: tcp/x, action: allow }\r\ngroups: { staff: 10.0.0.0/8, b: c }\r\n";
    let expected = "\
p.yaml:1:1: a policy needs `version`
    rules:
    ^^^^^
    help: begin the file with `version: 1`

p.yaml:2:13: unknown group `staf`
      - { from: staf, service: tcp/x, action: allow }
                ^^^^
    help: did you mean `staff`?

p.yaml:2:32: expected a port from 0 to 65535, not `x`
      - { from: staf, service: tcp/x, action: allow }
                                   ^

p.yaml:3:33: unknown group `c`
    groups: { staff: 10.0.0.0/8, b: c }
                                    ^
    help: did you mean `b`?";
    assert_eq!(weir_policy::parse("p.yaml", text).unwrap_err().to_string(), expected);
}

#[test]
fn a_file_of_another_version_or_kind_gets_one_error() {
    let cases = [
        ("version: 2\nnovel: 1", "newer weir"),
        ("version: one", "the version 1"),
        ("# nothing\n", "is empty"),
        ("priority=0,actions=drop", "the keys of a policy"),
    ];
    for (text, words) in cases {
        let errors = weir_policy::parse("p.yaml", text).unwrap_err();
        assert!(errors.errors.len() == 1 && errors.to_string().contains(words), "{errors}");
    }
}

proptest! {
    #[test]
    fn damaged_files_cause_no_panic(
        example in prop::sample::select(&EXAMPLES[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, "[-:,/*&!|>'\"#{}\\[\\]\t\r\n 09aé]{0,3}"), 1..4),
    ) {
        let mut bytes = example.as_bytes().to_vec();
        for (at, removed, added) in edits {
            let at = at.index(bytes.len() - removed);
            bytes.splice(at..at + removed, added.bytes());
        }
        weir_policy::fuzz::TARGETS.iter().for_each(|(_, target)| target(&bytes));
    }
}
