//! What a good file says.

use std::sync::Arc;

use weir_policy::{Condition, Link, PortId, Ranges};

use super::{holds, read};

#[test]
fn all_keys_of_a_group_hold_and_a_list_means_any() {
    holds(
        r#"
resolvers: [10.2.0.53]
ports: { office: { interface: eth1 }, servers: { interface: eth2 } }
groups:
  inside: [staff, 10.9.0.1-10.9.0.9]
  staff: { port: office, net: 10.1.0.0/16, none: printers }
  printers: { net: 10.1.9.0/24, dhcp_hostname: ["prn-*", plotter] }
  db: { net: [10.2.0.10, "fd00:2::10"] }
  mirrors: { dns: "*.debian.org" }
  nobody: []
rules:
  - { from: nobody, action: reject }
  - { from: inside, to: db, service: tcp/5432, action: allow }
  - { from: db, to: mirrors, app: [http, tls], action: allow }
expect:
  - { in_port: office, from: 10.1.0.7, to: 10.2.0.10, service: tcp/5432, is: allow }
  - { in_port: servers, from: 10.1.0.7, to: 10.2.0.10, service: tcp/5432, is: deny }
  - { from: 10.9.0.9, to: 10.2.0.10, service: tcp/5432, is: allow }
  - { from: 10.9.0.10, to: 10.2.0.10, service: tcp/5432, is: deny }
  - { from: 10.1.9.1, to: 10.2.0.10, service: tcp/5432, is: allow }
  - { from: { address: 10.1.9.1, dhcp_hostname: PRN-1 }, to: 10.2.0.10, service: tcp/5432, is: deny }
  - { from: "fd00:2::10", to: deb.debian.org, service: tcp/443, app: tls, is: allow }
  - { from: 10.2.0.10, to: deb.debian.org, service: tcp/443, is: deny }
  - { from: 10.2.0.10, to: example.org, service: tcp/443, app: tls, is: deny }
"#,
    );
}

#[test]
fn conditions_nest() {
    holds(
        r#"
classes: site.classes
services: { web: [tcp/80, secure], secure: tcp/443, ping: icmp }
rules:
  - { class: hog, action: reject }
  - any: [{ service: web, none: { server_name: "*.example.org" } }, { service: [ping, gre, udp/5000-5100] }]
    all: [{ from: { all: [10.0.0.0/8, { vlan: 10-12 }] } }, { none: [{ to: { mac: "aa:bb:cc:*" } }] }]
    action: allow
expect:
  - { from: 10.0.0.1, vlan: 11, service: secure, is: allow }
  - { from: 10.0.0.1, vlan: 11, service: secure, class: [a, hog], is: reject }
  - { from: 10.0.0.1, vlan: 13, service: secure, is: deny }
  - { from: 10.0.0.1, vlan: 11, service: secure, server_name: a.example.org, is: deny }
  - { from: 10.0.0.1, vlan: 11, service: ping, is: allow }
  - { from: 10.0.0.1, vlan: 11, service: ip/47, is: allow }
  - { from: 10.0.0.1, vlan: 11, service: udp/5100, is: allow }
  - { from: 10.0.0.1, vlan: 11, service: udp/5101, is: deny }
  - { from: 10.0.0.1, to: { mac: aabb.ccff.ffff }, vlan: 11, service: ping, is: deny }
"#,
    );
}

#[test]
fn hours_past_midnight_belong_to_the_day_before() {
    let cases = [
        ("mon-fri 08:00-18:00", &["mon 08:00", "fri 17:59"][..], &["mon 07:59", "fri 18:00", "sat 12:00"][..]),
        ("sat,sun", &["sat 00:00", "sun 23:59"], &["fri 23:59", "mon 00:00"]),
        ("22:00-06:00", &["sun 22:00", "mon 05:59", "wed 00:00"], &["mon 06:00", "tue 21:59"]),
        ("sun 22:00-06:00", &["sun 22:00", "mon 05:59"], &["sun 05:00", "mon 22:00"]),
        ("Fri - Monday 8:00-9:00, 23:00-24:00", &["sun 08:30", "mon 23:59"], &["tue 00:00", "sat 09:00"]),
    ];
    for (time, inside, outside) in cases {
        let expect = |times: &[&str], is| -> String {
            times.iter().map(|at| format!("- {{ service: icmp, at: {at}, is: {is} }}\n")).collect()
        };
        let (inside, outside) = (expect(inside, "allow"), expect(outside, "deny"));
        holds(&format!("rules: [{{ time: '{time}', action: allow }}]\nexpect:\n{inside}{outside}"));
    }
}

#[test]
fn uses_of_a_group_share_its_condition() {
    let policy = read(
        "groups: { a: [10.0.0.1, 10.0.0.2], idle: 10.0.0.3 }\n\
         rules: [{ from: a, to: a, action: allow }, { name: b, from: a, to: [a], action: deny }]",
    );
    let used = |rule: usize, clause: usize| match &policy.rules[rule].clauses[clause].condition {
        Condition::Named(_, condition) => condition.clone(),
        other => panic!("{other:?}"),
    };
    assert!(Arc::ptr_eq(&used(0, 0), &policy.groups[0].condition) && Arc::ptr_eq(&used(0, 1), &used(1, 1)));
    assert!(matches!(*used(0, 0), Condition::Is(_)) && used(0, 0) != used(0, 1));
    assert_eq!(policy.groups.iter().map(|group| group.is_used).collect::<Vec<_>>(), [true, false]);
    assert_eq!(policy.rules.iter().map(|rule| &*rule.name).collect::<Vec<_>>(), ["rule-1", "b"]);
}

#[test]
fn a_wire_names_interfaces_and_picks_up_connections() {
    let policy = read("wire: [[a, b], [c, d]]\nrules: [{ action: allow }, { action: allow, midstream: no }]");
    assert_eq!(policy.wired_to(PortId(3)), Some(PortId(4)));
    assert_eq!(policy.ports[2].link, Link::Interface("c".into()));
    assert_eq!([policy.rules[0].midstream, policy.rules[1].midstream], [true, false]);
    assert!(!read("rules: [{ action: allow }]").rules[0].midstream);
}

#[test]
fn settings_are_read() {
    let policy = read("mode: audit\ntimezone: utc\nnon_ip: [0x8892, llc]\nrules: [{ to: host, action: deny }]");
    assert!(policy.audit && matches!(policy.ports[0].link, Link::Host(_)));
    assert_eq!(policy.timezone.as_deref(), Some("UTC"));
    assert_eq!(policy.non_ip, Ranges::one(0x8892).union(&Ranges::one(0x05ff)));
}

#[test]
fn profiles_are_put_into_the_words_of_flows() {
    let policy = read(
        "inspect:\n  p:\n    signatures: rules/*.rules\n    patterns: { patterns: a.txt, checksums: no, depth: 1M }\n    \
         vscan: [{ ports: 100, time: 500ms, by: SRC, policy: quarantine, for: 1h 10m }]\n    dos: { pps: 1.1k }\n    \
         anomaly: { delta: 200%, baseline: 30 }",
    );
    let flows = policy.profiles[0].inspectors.iter().map(|inspector| {
        let parameters: Vec<_> = inspector.parameters.iter().map(|(key, value)| format!("{key}={value}")).collect();
        format!("{}({})", inspector.action, parameters.join(","))
    });
    let wanted = [
        "sec_dpi(rules=rules/*.rules)",
        "sec_dpi(patterns=a.txt,checksums=0,depth=1000000)",
        "sec_vscan(ports=100,time=0.5,by=src,policy=quarantine,for=4200)",
        "sec_dos(pps=1100)",
        "sec_anomaly(delta=200,baseline=30)",
    ];
    assert_eq!(flows.collect::<Vec<_>>(), wanted);
}

#[test]
fn an_expectation_takes_the_rest_from_the_ports() {
    let policy = read(
        "ports:\n  lan: { net: 10.1.0.0/16, vlan: 10, mac: 02:00:00:00:00:07 }\n  dmz: { net: 10.1.2.0/24 }\n\
         expect:\n  - { in_port: lan, to: 10.1.2.1, service: udp/53, is: deny }\n  \
         - { from: 'fd00::1', service: icmp, is: deny }",
    );
    let [first, second] = [0, 1].map(|at| &policy.expectations[at].traffic);
    assert_eq!((first.client.address.to_string(), first.client.mac), ("10.1.0.1".into(), 0x0200_0000_0007));
    assert_eq!((first.server.port, first.vlan, first.minute), (PortId(2), 10, 12 * 60));
    assert_eq!((second.client.port, second.protocol, second.server.address.is_ipv6()), (PortId::UNKNOWN, 58, true));
}

#[test]
fn a_clause_keeps_its_place_and_its_words() {
    let policy = read("# é\nrules:\n- { description: é, to: ['fd00::1', { vlan: [1, 2] }], action: allow }");
    let clause = &policy.rules[0].clauses[0];
    assert_eq!((clause.key, clause.place.line, clause.place.column), ("to", 4, 21));
    assert_eq!(clause.written, ["\"fd00::1\"", "{ vlan: [1, 2] }"]);
}
