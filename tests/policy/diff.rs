//! `weir diff`, and the warnings of `weir check`.

use anyhow::Context;
use serde_json::{Value, json};
use weir_engine::SECOND;
use weir_lab::traffic::{Session, udp_socket};
use weir_lab::{Lab, assert_says, needs_root, wait_until};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::desk::Desk;
use crate::{live, messages};

const POLICY: &str = "\
version: 1
groups:
  staff: { net: 10.1.0.0/16 }
  interns: 10.1.9.0/24
  db: [10.2.0.10, 'fd00:2::10']
rules:
  - { name: no-interns, from: interns, action: deny }
  - { name: reports, from: staff, to: db, service: tcp/5432, action: allow }
  - { name: browsing, from: staff, service: tcp/80, action: allow }
";

/// Has `old.yaml`, and `new.yaml` after some replacements.
fn edited(old: &str, edits: &[(&str, &str)]) -> Desk {
    let desk = Desk::with("old.yaml", old);
    let replace = |text: String, &(from, to): &(&str, &str)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    };
    desk.write("new.yaml", edits.iter().fold(old.into(), replace));
    desk
}

fn differences(desk: &Desk, more: &str) -> String {
    let outcome = desk.weir(format!("diff old.yaml new.yaml {more}").trim_end());
    assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(1), ""), "{}", outcome.stdout);
    outcome.stdout
}

fn titles(old: &str, edits: &[(&str, &str)]) -> Vec<String> {
    let text = differences(&edited(old, edits), "");
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty() && !line.starts_with(' ')).collect();
    lines[..lines.len() - 1].iter().map(ToString::to_string).collect()
}

/// A handshake, and then the client's data.
fn connection(client: &str, server: &str, data: &[u8]) -> Vec<Vec<u8>> {
    let (client, server) = (client.parse().unwrap(), server.parse().unwrap());
    let onward = || Draft::tcp(client, server);
    let drafts = [
        onward().flags(SYN).seq(0),
        Draft::tcp(server, client).flags(SYN | ACK).seq(0).ack(1),
        onward().flags(ACK).seq(1).ack(1),
        onward().flags(ACK).seq(1).ack(1).payload(data),
    ];
    drafts.iter().map(Draft::finish).collect()
}

fn save(desk: &Desk, connections: &[Vec<Vec<u8>>]) {
    let times = (1_700_000_000..).map(|second| second * SECOND);
    weir_capture::save(&desk.path("day.pcap"), times.zip(connections.concat())).unwrap();
}

#[test]
fn a_moved_service_is_denied_at_one_port_and_allowed_at_another() {
    let expected = "\
newly denied: from staff except interns, to db, service tcp/5432
  was      allow by `reports` (old.yaml:8)
  now      deny by default
  example  10.1.0.1 -> 10.2.0.10 tcp/5432

newly allowed: from staff except interns, to db, service tcp/5433
  was      deny by default
  now      allow by `reports` (new.yaml:8)
  example  10.1.0.1 -> 10.2.0.10 tcp/5433

2 differences: 1 newly denied, 1 newly allowed
";
    let desk = edited(POLICY, &[("5432", "5433")]);
    assert_eq!(differences(&desk, ""), expected);
    let report: Value = differences(&desk, "--json").parse().unwrap();
    assert_eq!((&report["different"], &report["complete"]), (&json!(true), &json!(true)));
    let denied = &report["changes"][0];
    assert_eq!((&denied["kind"], &denied["old"]["line"]), (&json!("denied"), &json!(8)));
    assert_eq!(denied["traffic"][0][0], json!({"key": "from", "any_of": ["staff"], "except": ["interns"]}));
}

#[test]
fn what_changes_no_traffic_is_no_difference() {
    let browsing = "  - { name: browsing, from: staff, service: tcp/80, action: allow }\n";
    let halves = "  - { from: 10.1.0.0/17, service: TCP/80, action: allow }\n\
                  \x20 - { from: 10.1.128.0/17, service: tcp/80, action: allow }\n  - { name: reports";
    let desk =
        edited(POLICY, &[(browsing, "  - { action: deny }\n"), ("  - { name: reports", halves), ("staff", "people")]);
    assert_eq!(desk.weir("diff old.yaml new.yaml").success(), "no difference\n");

    let ports = "version: 1\nports: { a: { interface: eth1 }, b: { interface: eth2 } }\n\
                 inspect: { p: { dos: { pps: 1k } } }\nrules: [{ from: { port: a }, inspect: p, action: allow }]";
    let moved = ("a: { interface: eth1 }, b: { interface: eth2 }", "b: { interface: eth2 }, c: { interface: eth1 }");
    let desk = edited(ports, &[moved, ("port: a", "port: c"), ("p: {", "q: {"), ("inspect: p", "inspect: q")]);
    assert_eq!(desk.weir("diff old.yaml new.yaml").success(), "no difference\n");
}

#[test]
fn sets_are_put_in_few_words() {
    let smaller = titles(POLICY, &[("10.1.9.0/24", "[10.1.9.0/24, 10.1.0.7]")]);
    assert_eq!(
        smaller,
        ["newly denied: from 10.1.0.7, to db, service tcp/5432", "newly denied: from 10.1.0.7, service tcp/80"]
    );
    let hours = titles(POLICY, &[("tcp/80,", "tcp/80, time: 'mon-fri 08:00-18:00',")]);
    assert_eq!(hours, ["newly denied: from staff except interns, service tcp/80, time any except mon-fri 08:00-18:00"]);
    let named = POLICY.replace("tcp/80,", "tcp/80, server_name: [x.a.org, b.org],");
    assert_eq!(
        titles(&named, &[("x.a.org, b.org", "'*.a.org'")]),
        [
            "newly denied: from staff except interns, service tcp/80, server_name b.org",
            "newly allowed: from staff except interns, service tcp/80, server_name *.a.org except x.a.org",
        ]
    );
    let open = differences(&edited(POLICY, &[("from: staff, service: tcp/80, ", "")]), "");
    assert!(open.contains("except   what `reports` matches (new.yaml:8)"), "{open}");
}

#[test]
fn settings_and_treatment_are_differences() {
    let old = "version: 1\nports: { a: { interface: eth1, vlan: 10 } }\ninspect: { p: { dos: { pps: 1k } } }\nrules:\n\
               - { service: udp/53, inspect: p, action: allow }\n- { service: tcp/22, action: allow }\n";
    let head = "version: 1\nmode: audit\ntimezone: UTC\nresolvers: [10.0.0.53]\nnon_ip: [llc, 0x8892]\nmidstream: true";
    assert_eq!(
        titles(old, &[("version: 1", head), ("vlan: 10", "vlan: 20"), ("1k", "2k")]),
        [
            "mode: enforce -> audit",
            "timezone: (not set) -> UTC",
            "resolvers: (not set) -> 10.0.0.53",
            "non_ip: (not set) -> 0x8892, llc",
            "ports.a.vlan: 10 -> 20",
            "inspect.p: sec_dos(pps=1000) -> sec_dos(pps=2000)",
            "picked up differently: service tcp/22",
        ]
    );
    assert_eq!(titles(old, &[("inspect: p, ", "")]), ["inspected differently: service udp/53"]);
    let trial = "rules:\n- { from: 10.0.0.1, service: tcp, action: deny, audit: true }\n";
    assert_eq!(titles(old, &[("rules:\n", trial)]), ["another verdict: from 10.0.0.1, service tcp/22"]);
}

#[test]
fn a_gateways_links_and_handoffs_are_differences() {
    let edits = [("nat: true", "nat: false"), ("wan: proxy", "wan: { priority: cable }")];
    let text = differences(&edited(include_str!("../../examples/branch.yaml"), &edits), "");
    for words in [
        "wan.links.mobile.nat: ipv4 -> (not set)\n",
        "routed differently: from staff, to files, service tcp/445\n",
        ", wan proxy\n",
        ", wan { priority: [cable] }\n",
    ] {
        assert!(text.contains(words), "{words}{text}");
    }
}

#[test]
fn dhcp_is_a_difference() {
    let fixed = "address: 192.0.2.2, gateway: 192.0.2.1";
    let old = format!("version: 1\nwan: {{ address: 10.1.1.1/24, links: {{ a: {{ interface: e1, {fixed} }} }} }}\n");
    let text = differences(&edited(&old, &[(fixed, "address: dhcp")]), "");
    assert!(text.contains("wan.links.a.address: 192.0.2.2 -> dhcp\n") && !text.contains("0.0.0.0"), "{text}");
}

#[test]
fn a_capture_shows_which_connections_break() {
    let desk = edited(POLICY, &[("5432", "5433"), ("tcp/80,", "tcp/80, none: { server_name: '*.example.org' },")]);
    save(
        &desk,
        &[
            connection("10.1.0.7:40000", "10.2.0.10:5432", b"a"),
            connection("10.1.0.7:40001", "10.2.0.10:5432", b"a"),
            connection("10.1.0.8:40000", "10.2.0.10:5433", b"a"),
            connection("10.1.9.1:40000", "10.2.0.10:5432", b"a"),
            connection("10.1.0.7:40000", "192.0.2.1:80", &messages::http_request("www.example.org")),
            connection("10.1.0.7:40001", "192.0.2.1:80", &messages::http_request("example.com")),
        ],
    );
    let expected = "\
of 6 connections in the capture, 3 would break and 1 would newly pass
  breaks   10.1.0.7 -> 10.2.0.10 tcp/5432, 2 connections, packet 1: was allow by `reports` (old.yaml:8), now deny by default
  breaks   10.1.0.7 -> 192.0.2.1 tcp/80, www.example.org, packet 20: was allow by `browsing` (old.yaml:9), now deny by default
  passes   10.1.0.8 -> 10.2.0.10 tcp/5433, packet 9: was deny by default, now allow by `reports` (new.yaml:8)
";
    let text = differences(&desk, "day.pcap");
    assert!(text.ends_with(expected), "{text}");
    let report: Value = differences(&desk, "day.pcap --json").parse().unwrap();
    assert_eq!(report["connections"]["affected"][0]["connections"], 2);
    assert!(desk.weir("diff old.yaml old.yaml day.pcap").success().contains("0 would break and 0 would newly pass"));
}

#[test]
fn a_scan_does_not_bury_the_other_connections() {
    let desk = edited("version: 1\nmode: audit\n", &[("audit", "enforce")]);
    let scan = (1..60).map(|port| connection("10.1.0.6:40000", &format!("10.2.0.10:{port}"), b"a"));
    save(&desk, &scan.chain([connection("10.1.0.7:40000", "10.2.0.10:5432", b"a")]).collect::<Vec<_>>());
    let text = differences(&desk, "day.pcap");
    assert!(text.contains("60 would break and 0 would newly pass\n  breaks   10.1.0.7 -> "), "{text}");
}

#[test]
fn a_capture_shows_what_leaving_audit_breaks_and_that_it_has_no_ports() {
    let old = POLICY.replace("groups:", "mode: audit\nports: { a: { net: 10.1.0.0/16 } }\ngroups:");
    let desk = edited(&old, &[("audit", "enforce")]);
    let request = messages::http_request("evil\x1b[2J.example");
    save(
        &desk,
        &[connection("10.1.0.7:40000", "10.2.0.10:5432", b"a"), connection("10.1.9.1:40000", "10.2.0.10:80", &request)],
    );
    let text = differences(&desk, "day.pcap");
    assert!(text.contains("1 would break") && text.contains("was would_drop by `no-interns`"), "{text}");
    assert!(text.contains("note: a capture does not show ports") && !text.contains('\x1b'), "{text}");
}

#[test]
fn the_running_switch_shows_which_open_and_recent_connections_break() -> anyhow::Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let [client, server] = [lab.host(1)?, lab.host(2)?];
    let policy = |port: &str, service: &str| {
        format!(
            "ports: {{ {port}: {{ interface: p1 }}, far: {{ interface: p2 }} }}\nrules:\n\
             - {{ name: web, from: {{ port: {port} }}, to: {{ port: far }}, service: [{service}], action: allow }}\n\
             - {{ name: back, from: {{ port: far }}, action: allow }}"
        )
    };
    let weir = live::start(&lab, &policy("near", "tcp/5000, tcp/5001"), "")?;
    let session = |port| Session::open(&client, &server, (server.ipv4, port).into());
    let _open = [session(5000)?, session(5001)?];
    udp_socket(&client, client.ipv4, 0)?.send_to(b"refused", (server.ipv4, 5002))?;

    let [old, new] = [
        lab.directory().join("p.yaml"),
        lab.write("next.yaml", format!("version: 1\n{}", policy("desk", "tcp/5001, udp/5002")))?,
    ];
    let diff = || weir.command(&format!("diff {} {} --running", old.display(), new.display())).output();
    let mut text = String::new();
    wait_until("the drop is known", || {
        text = diff().map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default();
        text.contains("1 would break and 1 would newly pass")
    })
    .with_context(|| text.clone())?;
    let ends = format!("{} -> {}", client.ipv4, server.ipv4);
    assert_says(&text, &format!("breaks   {ends} tcp/5000, 1 open: was allow by `web`"));
    assert_says(&text, &format!("passes   {ends} udp/5002: was deny by default, now allow by `web`"));
    assert_eq!(diff()?.status.code(), Some(1));
    Ok(())
}

#[test]
fn a_bound_that_is_reached_is_said() {
    let words: String = (0..40).map(|at| format!("- {{ server_name: '*w{at}w*', action: deny }}\n")).collect();
    let old = format!("version: 1\nrules:\n{words}- {{ server_name: 'a*w0w*', to: 10.0.0.1, action: allow }}\n");
    let desk = edited(&old, &[("10.0.0.1", "10.0.0.2")]);
    assert!(differences(&desk, "").starts_with("incomplete: the comparison reached its bound"));
    assert!(desk.weir("check old.yaml").stderr.contains("old.yaml:43: warning: the analysis reached its bound"));
}

#[test]
fn bad_input_is_refused() {
    let desk = edited(POLICY, &[("to: db", "to: dbs")]);
    assert!(desk.weir("diff old.yaml new.yaml").refusal().contains("new.yaml:8:"));
    assert!(desk.weir("diff old.yaml none.yaml").refusal().contains("none.yaml"));
    assert!(desk.weir("diff old.yaml old.yaml new.yaml").refusal().contains("new.yaml"));
    assert!(desk.weir("diff old.yaml old.yaml --name gone").refusal().contains("no switch named gone"));
    assert!(desk.weir("diff old.yaml old.yaml day.pcap --running").refusal().contains("cannot be used with"));
}

/// Each without the help that follows it.
fn warnings(policy: &str) -> Vec<String> {
    let desk = Desk::with("p.yaml", policy);
    desk.write("site.classes", "class bulk after 4 packets: size[4] > 1000B\n");
    let outcome = desk.weir("check p.yaml");
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    outcome.stderr.lines().map(|line| line.split(';').next().unwrap().replace(" warning:", "")).collect()
}

#[test]
fn check_names_the_rules_that_never_decide() {
    let policy = "\
version: 1
ports: { a: { net: 10.1.0.0/16 } }
groups: { nobody: [], spare: 10.9.0.1 }
services: { web: tcp/80 }
inspect: { p: { dos: { pps: 1k } } }
rules:
  - { name: low, service: tcp/1-1023, action: deny }
  - { name: high, service: tcp/1024-2000, action: deny }
  - { name: ssh, service: tcp/22, action: allow }
  - { name: both, service: tcp/1000-1100, action: allow }
  - { name: empty, from: nobody, action: allow }
  - { name: torn, app: ssh, none: { app: [ssh, tls] }, action: allow }
  - { name: mixed, from: 10.1.0.1, to: 'fd00::1', action: allow }
  - { name: forged, from: { port: a, net: 10.2.0.1 }, action: allow }
";
    let expected = [
        "p.yaml:3: group `spare` is not used",
        "p.yaml:4: service `web` is not used",
        "p.yaml:5: profile `p` is not used",
        "p.yaml:9: rule `ssh` is shadowed: rule `low` (line 7) decides all that it matches",
        "p.yaml:10: rule `both` is shadowed: rules `low` (line 7) and `high` (line 8) together decide all that it matches",
        "p.yaml:11: rule `empty` never matches: its `from` holds for nothing",
        "p.yaml:12: rule `torn` never matches: its conditions exclude each other",
        "p.yaml:13: rule `mixed` never matches: one end is IPv4 and the other IPv6",
        "p.yaml:14: rule `forged` never matches: all its sources are dropped as spoofed",
    ];
    assert_eq!(warnings(policy), expected);
}

#[test]
fn check_warns_of_names_that_grant_access_alone() {
    let policy = "\
version: 1
ports: { a: { interface: eth1 } }
resolvers: [10.0.0.53]
rules:
  - { name: a, from: { dhcp_hostname: pc }, to: 10.0.0.1, action: allow }
  - { name: b, from: { dhcp_hostname: pc, port: a }, to: 10.0.0.2, action: allow }
  - { name: c, from: 10.0.0.3, to: [10.0.0.4, { lldp_name: sw, net: 0.0.0.0/0 }], action: allow }
  - { name: d, from: 10.0.0.5, server_name: a.org, action: allow }
  - { name: e, to: { dns: b.org }, server_name: b.org, action: allow }
  - { name: f, from: { lldp_name: x }, action: deny }
";
    let expected = [
        "p.yaml:5: rule `a` trusts `dhcp_hostname` alone: any device can take the name and get in",
        "p.yaml:5: this goes by `dhcp_hostname`, and no port says where the DHCP server is",
        "p.yaml:7: rule `c` trusts `lldp_name` alone: any device can take the name and be reached",
        "p.yaml:8: rule `d` trusts `server_name` alone: a client can name it to any server",
    ];
    assert_eq!(warnings(policy), expected);
    assert_eq!(warnings(&policy.replace("eth1", "eth1, dhcp_server: true")).len(), 3);
}

#[test]
fn check_warns_of_a_class_that_no_connection_lives_to_have() {
    let policy =
        "version: 1\nclasses: site.classes\nrules:\n- { name: big, service: tcp/80, class: bulk, action: allow }\n";
    let starved = ["p.yaml:4: rule `big` needs a class, and no rule allows the packets that decide it"];
    assert_eq!(warnings(policy), starved);
    assert!(warnings(&format!("{policy}- {{ app: http, action: allow }}\n")).is_empty());
    let blocked = format!("{policy}- {{ service: tcp/80, action: deny }}\n- {{ action: allow }}\n");
    assert_eq!(warnings(&blocked), starved);
}
