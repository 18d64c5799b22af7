//! `verdict()` in flow files, and what a replay reports of audit.

use serde_json::json;
use weir_wire::build::Draft;

use crate::desk::Desk;

#[test]
fn a_trace_shows_the_verdict_and_its_name_stays_text() {
    let desk = Desk::with("f.flows", "udp,actions=verdict(deny,rule=old%20%1b%5b2J,reason=spoofed)");
    let text = desk.weir("trace --flows f.flows udp").success();
    assert!(
        text.contains("-> deny, by the rule `old \\u{1b}[2J`") && text.contains("dropped: its source address"),
        "{text}"
    );
}

#[test]
fn a_verdict_that_makes_no_sense_is_refused() {
    for (action, words) in [
        ("verdict()", "verdict(allow)"),
        ("verdict(alow)", "`allow`"),
        ("verdict(allow,deny)", "has a verdict already"),
        ("verdict(allow),verdict(deny)", "has a verdict already"),
        ("verdict(allow,reason=rule)", "takes no `reason`"),
        ("verdict(deny,reason=spofed)", "`spoofed`"),
        ("verdict(deny,rule=%ff)", "percent-encoded UTF-8"),
    ] {
        let refusal = Desk::with("f.flows", format!("actions={action}")).weir("check f.flows").refusal();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_replay_counts_what_audit_would_drop() {
    let rules = "[{ name: ntp, service: udp/123, action: allow }, { name: old, service: udp/69, action: deny }]";
    let desk = Desk::with("p.yaml", format!("version: 1\nmode: audit\nrules: {rules}"));
    let datagram = |port| Draft::udp(([10, 0, 0, 1], 999).into(), ([10, 0, 0, 2], port).into()).finish();
    let frames = [(123, 5), (69, 20), (9, 2)].into_iter().flat_map(|(port, count)| vec![datagram(port); count]);
    weir_capture::save(&desk.path("c.pcap"), (1..).zip(frames)).unwrap();
    let report = desk.weir("replay c.pcap --policy p.yaml --json").json();
    let expected = json!([{ "rule": "old", "reason": "rule", "packets": 20 }, { "rule": null, "reason": "no_rule", "packets": 2 }]);
    assert_eq!([&report["forwarded"], &report["would_drop"]], [&json!(27), &expected]);
    let text = desk.weir("replay c.pcap --policy p.yaml").success();
    assert!(text.contains("22  would drop") && text.contains("20    rule `old`"), "{text}");
}
