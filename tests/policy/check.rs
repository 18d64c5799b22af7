//! `weir check` on policies.

use serde_json::json;

use crate::desk::{Desk, weir_in};

const MANUAL: &str = include_str!("../../docs/policy.md");

/// The first policy in the manual.
fn sample() -> &'static str {
    MANUAL.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_examples_pass_their_tests_without_a_warning() {
    for path in crate::examples() {
        let name = path.file_name().unwrap().display();
        let outcome = weir_in(path.parent().unwrap(), &format!("check {name} --json"));
        let report = outcome.json();
        assert_eq!((outcome.code, &report["warnings"]), (Some(0), &json!([])), "{name}: {report}");
        assert!(report["tests"].as_u64() > Some(0), "{name}");
    }
}

#[test]
fn a_good_policy_passes_in_any_encoding() {
    let windows = format!("\u{feff}{}", sample().replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [sample().into(), windows.into_bytes(), utf16] {
        assert_eq!(Desk::with("P.YML", bytes).weir("check P.YML").success(), "ok: 1 rule, 2 tests\n");
    }
    Desk::with("p", sample()).weir("check p --type policy").success();
}

#[test]
fn a_file_of_the_other_kind_is_called_what_it_is() {
    let desk = Desk::with("p", sample());
    desk.write("f", "# Everything passes.\n\npriority=0,actions=normal\n");
    let refusal = desk.weir("trace --flows p arp").refusal();
    assert!(refusal.starts_with("weir: p is a policy, and not") && refusal.lines().count() == 1, "{refusal}");
    let refusal = desk.weir("compile f").refusal();
    assert!(refusal.starts_with("weir: f is a flow file, and not") && refusal.contains("f:3:1:"), "{refusal}");
}

#[test]
fn a_failed_test_is_a_finding() {
    let desk = Desk::with("p.yaml", sample().replace("is: allow", "is: deny"));
    let message = "expected it to be denied, but it is allowed by rule `reports` in line 9";
    let outcome = desk.weir("check p.yaml");
    assert_eq!((outcome.code, &*outcome.stdout), (Some(1), "failed: 1 of 2 tests\n"));
    assert_eq!(outcome.stderr, format!("p.yaml:11: failed: {message}\n"));

    let outcome = desk.weir("check p.yaml --json");
    assert_eq!((outcome.code, &outcome.json()["valid"]), (Some(1), &json!(true)));
    assert_eq!(outcome.json()["failures"], json!([{"file": "p.yaml", "line": 11, "message": message}]));
}

#[test]
fn a_test_may_name_its_rule_and_a_rejection_is_a_denial() {
    let policy = "version: 1\nrules:\n- { name: a, service: tcp, action: reject }\n- { name: b, service: udp, action: deny }\n\
                  expect:\n- { service: tcp/1, is: deny, rule: a }\n- { service: tcp/1, is: deny, rule: b }\n\
                  - { service: udp/1, is: reject }\n- { service: icmp, is: deny, rule: b }\n";
    let report = Desk::with("p.yaml", policy).weir("check p.yaml --json").json();
    let lines: Vec<_> = report["failures"].as_array().unwrap().iter().map(|failure| &failure["line"]).collect();
    assert_eq!(lines, [7, 8, 9]);
}

#[test]
fn an_empty_fabric_and_an_offer_without_a_unit_load_with_a_warning() {
    let (switch, port) = ("fabric: { switches: { s: { dpid: 1 } } }\n", "ports: { p: { interface: p } }\n");
    let offer = |time| {
        format!(
            "{switch}{port}portal: {{}}\nrules: [{{ name: r, action: allow, offer: {{ users: any, for: {time} }} }}]"
        )
    };
    for (policy, warning) in [
        (format!("fabric: {{ switches: {{}} }}\n{port}"), "p.yaml:2: warning: the fabric has no switches"),
        (switch.into(), "p.yaml:2: warning: the fabric has no ports"),
        (offer("8"), "p.yaml:5: warning: rule `r` is offered for 8 s"),
        (offer("8s"), ""),
    ] {
        let outcome = Desk::with("p.yaml", format!("version: 1\n{policy}")).weir("check p.yaml");
        assert_eq!((outcome.code, outcome.stderr.is_empty()), (Some(0), warning.is_empty()), "{}", outcome.stderr);
        assert!(outcome.stderr.starts_with(warning), "{}", outcome.stderr);
    }
}

#[test]
fn a_typo_is_shown_as_the_manual_shows_it() {
    let desk = Desk::with("weir.yaml", sample().replace("to: db", "to: dbs"));
    let shown = desk.weir("check weir.yaml").refusal();
    assert!(MANUAL.contains(&format!("$ weir check weir.yaml\n{shown}```")), "{shown}");

    let error = json!({"file": "weir.yaml", "line": 9, "column": 39, "message": "unknown group `dbs`",
        "help": "did you mean `db`?"});
    assert_eq!(desk.weir("check weir.yaml --json").json(), json!({"valid": false, "warnings": [], "errors": [error]}));
}

#[test]
fn compiled_tables_name_the_options_with_which_they_load() {
    let rules = "rules: [{ from: { dhcp_hostname: a }, to: { dns: example.org }, action: allow }]";
    let desk = Desk::with("p.yaml", format!("version: 1\nresolvers: [10.0.0.53]\n{rules}\n"));
    let flows = desk.weir("compile p.yaml").success();
    let options = flows.lines().find_map(|line| line.strip_prefix("# As a flow file it needs ")).unwrap();
    assert_eq!(options, "--resolver 10.0.0.53 --dhcp-port 1");
    desk.write("p.flows", &flows);
    desk.weir(&format!("check p.flows {options}")).success();
}
