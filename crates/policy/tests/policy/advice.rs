//! Advice, pasted into the file as it is printed, and read again.

use weir_facts::{End, Source, Subject};
use weir_policy::{Action, Edit, EditKind, Obstacle, Traffic, advise, parse};

/// Each key of a rule has a line of its own, so that a line can be replaced.
const POLICY: &str = "version: 1
resolvers: [10.2.0.53]
ports:
  office: { interface: eth1, net: [10.1.0.0/16] }
groups:
  staff: [10.1.0.7, 10.1.0.8]
  db: [10.2.0.10]
  mirrors: { dns: '*.example.org' }
inspect:
  scans: { vscan: { ports: 100, time: 5s, by: src, policy: discard } }
rules:
  - name: legacy
    service: [tcp/23, tcp/21]
    action: deny
  - name: reports
    from: staff
    to: db
    service: [tcp/5432, tcp/6432]
    action: allow
  - name: updates
    to: mirrors
    service: tcp/443
    inspect: scans
    action: allow
  - name: files
    to: 10.2.0.21
    action: allow
";

fn traffic(from: &str, to: &str, service: &str) -> Traffic {
    let test = format!("expect:\n  - {{ in_port: office, from: '{from}', to: '{to}', service: {service}, is: allow }}");
    parse("test", &format!("{POLICY}{test}")).unwrap().expectations.remove(0).traffic
}

fn paste(edit: &Edit) -> String {
    let mut lines: Vec<_> = POLICY.lines().map(str::to_owned).collect();
    let (key, at) = (edit.yaml.split(':').next().unwrap(), edit.line.map(|line| line as usize - 1));
    match (edit.kind, at) {
        (EditKind::Insert, at) => lines.insert(at.unwrap_or(lines.len()), format!("  {}", edit.yaml)),
        (EditKind::Add, Some(at)) => lines[at] = lines[at].replace(']', &format!(", {}]", edit.yaml)),
        (EditKind::Set, Some(at)) if lines[at].trim().starts_with(key) => lines[at] = format!("    {}", edit.yaml),
        (EditKind::Set, Some(at)) => lines.insert(at + 1, format!("    {}", edit.yaml)),
        (EditKind::Grant, _) => panic!("nothing is offered"),
        (_, None) => lines.insert(1, edit.yaml.clone()),
    }
    lines.join("\n")
}

/// The line and the YAML of each edit, all of which must parse.
fn advice(traffic: &Traffic, obstacle: Option<Obstacle>) -> Vec<String> {
    let edits = advise(&parse("test", POLICY).unwrap(), traffic, obstacle);
    edits.iter().for_each(|edit| _ = parse("test", &paste(edit)).unwrap());
    edits.iter().map(|edit| format!("{} {}", edit.line.unwrap_or(0), edit.yaml)).collect()
}

#[track_caller]
fn assert_turned(traffic: &Traffic, expected: &[&str]) {
    assert_eq!(advice(traffic, None), expected);
    let passes = |text: &str| parse("test", text).unwrap().decide(traffic).action == Action::Allow;
    for edit in advise(&parse("test", POLICY).unwrap(), traffic, None) {
        assert_ne!(passes(&paste(&edit)), passes(POLICY), "{edit:?}");
    }
}

#[test]
fn a_near_miss_comes_before_a_new_rule() {
    let exact = "0 - { name: allow-tcp-445, from: 10.1.0.7, to: 10.2.0.10, service: tcp/445, action: allow }";
    assert_turned(&traffic("10.1.0.7", "10.2.0.10", "tcp/445"), &["18 service: [tcp/5432, tcp/6432, tcp/445]", exact]);
    let exact = "0 - { name: allow-tcp-5432, from: 10.1.0.9, to: 10.2.0.10, service: tcp/5432, action: allow }";
    assert_turned(&traffic("10.1.0.9", "10.2.0.10", "tcp/5432"), &["6 10.1.0.9", exact]);
}

#[test]
fn a_rule_that_would_open_much_more_comes_after_it() {
    let exact = "0 - { name: allow-tcp-443, from: 10.1.0.9, to: 10.9.9.9, service: tcp/443, action: allow }";
    assert_turned(&traffic("10.1.0.9", "10.9.9.9", "tcp/443"), &[exact, "21 to: [mirrors, 10.9.9.9]"]);
}

#[test]
fn a_stranger_joins_no_single_host_and_a_shared_group_last() {
    let stranger = traffic("10.1.0.9", "10.2.0.10", "tcp/5432");
    let edits = |text: &str| advise(&parse("test", text).unwrap(), &stranger, None);
    let yaml = |edits: &[Edit]| edits.iter().map(|edit| edit.yaml.clone()).collect::<Vec<_>>();
    let exact = "- { name: allow-tcp-5432, from: 10.1.0.9, to: 10.2.0.10, service: tcp/5432, action: allow }";
    assert_eq!(yaml(&edits(&POLICY.replace(", 10.1.0.8", ""))), ["from: [staff, 10.1.0.9]", exact]);
    let shared = edits(&format!("{POLICY}  - {{ name: shell, from: staff, service: tcp/22, action: allow }}"));
    assert_eq!(yaml(&shared), ["from: [staff, 10.1.0.9]", exact, "10.1.0.9"]);
    assert!(shared[2].summary.ends_with("; this also changes `shell`"), "{shared:?}");
}

#[test]
fn a_value_is_taken_out_only_if_that_is_enough() {
    let before =
        |to| format!("12 - {{ name: allow-tcp-21, from: 10.1.0.7, to: {to}, service: tcp/21, action: allow }}");
    assert_turned(&traffic("10.1.0.7", "10.2.0.21", "tcp/21"), &["13 service: tcp/23", &before("10.2.0.21")]);
    assert_turned(&traffic("10.1.0.7", "10.2.0.10", "tcp/21"), &[&before("10.2.0.10")]);
    let exact = "15 - { name: deny-tcp-6432, from: 10.1.0.7, to: 10.2.0.10, service: tcp/6432, action: deny }";
    assert_turned(&traffic("10.1.0.7", "10.2.0.10", "tcp/6432"), &["18 service: tcp/5432", exact]);
}

#[test]
fn a_spoofed_address_is_given_to_its_port() {
    assert_turned(&traffic("10.3.0.1", "10.2.0.21", "icmp"), &["4 10.3.0.1"]);
    let exact = r#"0 - { name: allow-icmp, from: "fe80::1", to: "fd00::", service: icmp, action: allow }"#;
    assert_turned(&traffic("fe80::1", "fd00::", "icmp"), &[exact]);
}

#[test]
fn what_no_rule_stops_needs_an_option() {
    let (reports, updates) =
        (traffic("10.1.0.7", "10.2.0.10", "tcp/5432"), traffic("10.1.0.7", "a.example.org", "tcp/443"));
    assert_eq!(advice(&reports, Some(Obstacle::NoHandshake)), ["15 midstream: true"]);
    assert_eq!(advice(&reports, Some(Obstacle::OneWay)), ["15 one_way: true"]);
    assert_eq!(advice(&updates, Some(Obstacle::Inspection)), ["20 audit: true"]);
    let nameless = traffic("10.1.0.7", "10.9.9.9", "tcp/443");
    assert_eq!(advice(&nameless, Some(Obstacle::Expired("a.example.org", 100)))[0], "0 dns_grace: 3m");
    assert!(!advice(&nameless, Some(Obstacle::Expired("a.example.com", 100)))[0].contains("dns_grace"));
}

#[test]
fn a_name_from_a_packet_becomes_no_pattern_and_no_yaml() {
    for (name, to) in
        [("cdn.example.com", "{ dns: cdn.example.com }"), ("*", "10.9.9.9"), ("a }, action: allow #", "10.9.9.9")]
    {
        let mut traffic = traffic("10.1.0.7", "10.9.9.9", "udp/9");
        traffic.facts.insert(Subject::Name(End::Server, Source::Dns), name);
        assert_turned(
            &traffic,
            &[&format!("0 - {{ name: allow-udp-9, from: 10.1.0.7, to: {to}, service: udp/9, action: allow }}")],
        );
    }
}

#[test]
fn only_the_rule_that_the_host_section_makes_cannot_be_edited() {
    let test = "expect: [{ from: 10.0.0.1, to: host, service: tcp/22, is: allow }]";
    let edits = |text: &str| {
        let policy = parse("test", &format!("version: 1\n{text}\n{test}")).unwrap();
        advise(&policy, &policy.expectations[0].traffic, None).len()
    };
    assert_eq!(edits("host: { management: { from: any, service: tcp/22 } }"), 0);
    assert_eq!(edits("rules: [{ name: management, to: host, action: allow }]"), 1);
}
