//! A large policy stays within the bound on work.

use weir_policy::{Flaw, diff, findings};

use crate::arbitrary::parse;

const HOSTS: u64 = 5_000;
const GROUPS: u64 = 500;
const RULES: u64 = 10_000;

fn scatter(seed: u64, among: u64) -> u64 {
    let mixed = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % among
}

fn host(seed: u64) -> String {
    let number = scatter(seed, HOSTS);
    format!("10.1.{}.{}", number / 100, 1 + 2 * (number % 100))
}

/// Groups have 10 to 200 scattered hosts, so each host is in about ten. Every fifth rule denies.
fn large() -> String {
    let mut text = String::from("version: 1\ngroups:\n");
    for group in 0..GROUPS {
        let hosts: Vec<_> = (0..10 + scatter(group, 191)).map(|at| host(group << 16 | at)).collect();
        text += &format!("  g{group}: [{}]\n", hosts.join(", "));
    }
    text += "rules:\n";
    for rule in 0..RULES {
        let seed = 1 << 40 | rule << 8;
        let end = |seed| if scatter(seed, 4) == 0 { host(seed + 1) } else { format!("g{}", scatter(seed + 1, GROUPS)) };
        let service = if rule % 50 == 0 { "any".into() } else { format!("tcp/{}", 1000 + scatter(seed + 4, 50)) };
        let (from, to, action) = (end(seed), end(seed + 2), if rule % 5 == 1 { "deny" } else { "allow" });
        text += &format!("  - {{ name: r{rule}, from: {from}, to: {to}, service: {service}, action: {action} }}\n");
    }
    text
}

#[test]
fn ten_thousand_rules_are_checked_completely() {
    let text =
        large() + "  - { name: halves, from: g1, action: deny }\n  - { from: { all: [g1, g2] }, action: deny }\n";
    let policy = parse(&text.replace("  g2: [", "  g2: [g1, "));
    let found = findings(&policy);
    assert!(found.iter().all(|finding| finding.kind != Flaw::Incomplete));
    assert_eq!(found.last().unwrap().kind, Flaw::Shadowed(vec![RULES as usize]));
}

#[test]
fn small_edits_of_ten_thousand_rules_are_compared_completely() {
    let text = large();
    let old = parse(&text);
    let edits = [
        text.replace("  g7: [", &format!("  g7: [{}, ", host(0))),
        text.replace("rules:\n", "rules:\n  - { from: g3, to: g4, service: tcp/1001-1003, action: deny }\n"),
        text.clone() + "  - { service: tcp/1001, action: allow }\n",
        text.clone() + "  - { action: reject }\n",
    ];
    for edit in edits {
        let new = parse(&edit);
        let found = diff(&old, &new);
        assert!(!found.is_incomplete && !found.changes.is_empty());
    }
    let renamed = diff(&old, &parse(&text.replace("name: r", "name: s")));
    assert!(!renamed.is_incomplete && renamed.changes.is_empty());
}
