//! The tuning file.

use super::*;
use crate::{Action, Counts};

fn parse(text: &str) -> Result<Tuning, String> {
    Tuning::parse(Source { name: "site", bytes: text.as_bytes() }).map_err(|refusal| refusal.to_string())
}

/// Each hit's id, whether it drops, and whether it alerts.
fn hits(rig: &mut Rig, draft: Draft) -> Vec<(u32, bool, bool)> {
    rig.flow = None;
    let hits = rig.send(ToServer, &draft).hits;
    hits.iter().map(|hit| (rig.set.describe(hit.rule).unwrap().sid, hit.action == Action::Drop, hit.alerts)).collect()
}

#[test]
fn refuses_a_wrong_line() {
    for (line, complaint) in [
        ("version 2", "version: this weir reads version 1"),
        ("enable sid 1", "enable: a line starts with"),
        ("drop", "drop: it takes `sid`"),
        ("disable 5", "disable: it takes `sid`"),
        ("disable sid 1 sid 2", "disable: it takes `sid`"),
        ("disable sid 9-1", "disable: `9-1` runs backwards"),
        ("drop class trojan", "drop: there is no class `trojan`"),
        ("suppress host 10.0.0.256", "suppress: `10.0.0.256` is not an address"),
        ("var A [$A,1.1.1.1]", "var: `"),
        ("var HOME_NET any", "var: it leaves nothing for EXTERNAL_NET"),
        ("tolerate 101%", "tolerate: `101%` is not a share"),
    ] {
        let said = parse(&format!("# a note\n{line}")).unwrap_err();
        assert!(said.starts_with(&format!("site:2: {complaint}")), "{said}");
    }
}

#[test]
fn sets_the_guards() {
    let guards = |text| parse(text).map(|tuning| (tuning.tolerated_refusals(1000), tuning.fewest_after(1000)));
    assert_eq!(guards(""), Ok((20, 800)));
    assert_eq!(guards("version 1\ntolerate 0.5% # few\nshrink 30"), Ok((5, 970)));
}

#[test]
fn variables_may_come_in_any_order() {
    let tuning = "var HOME_NET [$LAB, fd00::/8]\nvar LAB 192.0.2.0/24\nvar HTTP_PORTS [80,8080]";
    let mut rig = tuned(&["alert udp $EXTERNAL_NET any -> $HTTP_SERVERS $HTTP_PORTS ("], tuning);
    assert_eq!(rig.datagram(""), [1]);
}

#[test]
fn disables_drops_and_suppresses() {
    let rules =
        ["", "lua:a;", "classtype:misc-attack;", "classtype:misc-attack;", "classtype:misc-attack; noalert;", ""];
    let mut rig = tuned(&rules, "disable sid 1-2, 99\ndrop class misc-attack\nsuppress sid 4,6");
    assert_eq!(rig.set.counts(), Counts { loaded: 4, disabled: 2, blocking: 2 });
    assert_eq!(hits(&mut rig, Draft::udp(CLIENT, SERVER)), [(3, true, true), (4, true, false)]);
}

#[test]
fn a_directive_may_hold_for_some_hosts() {
    let mut rig = tuned(
        &["", "", ""],
        "disable sid 1 src 10.0.0.1\ndrop sid 2 dst $EXTERNAL_NET\nsuppress sid 3 host 10.0.0.0/8",
    );
    assert_eq!(rig.set.counts(), Counts { loaded: 3, disabled: 0, blocking: 1 });
    assert_eq!(hits(&mut rig, Draft::udp(CLIENT, SERVER)), [(2, true, true)]);
    assert_eq!(hits(&mut rig, Draft::udp(SERVER, CLIENT)), [(1, false, true), (2, false, true)]);
}

#[test]
fn a_disabled_rule_still_sets_the_bits_that_others_need() {
    let rules = [
        r#"drop udp any any -> any any (content:"a"; flowbits:set,a;"#,
        "flowbits:isset,a; flowbits:set,b;",
        "flowbits:set,unread;",
        "flowbits:isset,b;",
    ];
    let mut rig = tuned(&rules, "disable sid 1-3");
    assert_eq!(rig.set.counts(), Counts { loaded: 3, disabled: 1, blocking: 0 });
    assert_eq!(hits(&mut rig, Draft::udp(CLIENT, SERVER).payload(b"a")), [(4, false, true)]);
}

#[test]
fn files_past_their_limits_are_refused() {
    let load = |rules: Vec<String>, tuning| {
        let rules: Vec<_> = rules.iter().map(String::as_str).collect();
        compile(numbered(&rules).as_bytes(), &tuning, false)
    };
    assert!(parse(&"disable sid 1\n".repeat(30_000)).unwrap_err().starts_with("site:20001: "));
    let hosts = parse(&"suppress src 10.0.0.1\n".repeat(10_000)).unwrap();
    assert!(load(vec!["ttl:1;".into(); 1001], hosts).is_err_and(|why| why.contains("lines with addresses")));
    let keyed = (0..1025).map(|key| format!(r#"http.uri; xor:"{key:04x}"; content:"a";"#)).collect();
    assert_eq!(load(keyed, Tuning::default()).unwrap().refusals().len(), 1);
}

#[test]
fn the_name_of_a_file_stays_text() {
    let refusal = Tuning::parse(Source { name: "a\x1b[2J", bytes: b"nonsense" }).unwrap_err();
    assert!(refusal.to_string().starts_with(r"a\u{1b}[2J:1: "));
}
