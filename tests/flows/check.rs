//! `weir check`, and how files are read.

use std::fs::{self, File};
use std::path::Path;

use serde_json::json;

use crate::{Desk, weir_in};

#[test]
fn a_wrong_rule_is_shown_with_its_place_and_a_suggestion() {
    let desk = Desk::new("# Web\ntcp,tp_dts=80,actions=2\nactions=drop\n\tnw_dst=10.0.0.1 actions=drop\n");
    let expected = "\
weir: f.flows:2:5: unknown field `tp_dts`
    tcp,tp_dts=80,actions=2
        ^^^^^^
    help: did you mean `tp_dst`?

f.flows:4:2: `nw_dst` needs a rule that matches only IPv4
     nw_dst=10.0.0.1 actions=drop
     ^^^^^^
    help: put `ip`, `tcp`, `udp` or `icmp` in the match
";
    assert_eq!(desk.weir("check f.flows").refusal(), expected);

    let outcome = desk.weir("check f.flows --json");
    let first = json!({"file": "f.flows", "line": 2, "column": 5, "message": "unknown field `tp_dts`",
        "help": "did you mean `tp_dst`?"});
    assert_eq!(
        (outcome.code, &outcome.json()["valid"], &outcome.json()["errors"][0]),
        (Some(2), &json!(false), &first)
    );
}

#[test]
fn replaced_rules_and_empty_tables_draw_warnings() {
    let desk = Desk::new("tcp,actions=1\nip,actions=ct(table=4)\nip,nw_proto=6,actions=goto_table:4\n");
    let outcome = desk.weir("check f.flows");
    let expected = "\
f.flows:1: warning: line 3 replaces this rule: it has the same table, priority and match
f.flows:2: warning: this rule leads to table 4, which has no rules
";
    assert_eq!(outcome.stderr, expected);
    assert_eq!(outcome.success(), "ok: 2 rules in 1 table, 2 warnings\n");
    assert_eq!(desk.weir("check f.flows --json").json()["warnings"][1]["line"], 2);

    assert!(Desk::new("table=1,actions=1").weir("check f.flows").stderr.contains("every packet is dropped"));
    assert!(Desk::new("# nothing\n").weir("check f.flows").stderr.contains("every packet is dropped"));
}

#[test]
fn patterns_that_look_like_slips_draw_warnings() {
    let desk = Desk::new("ip,actions=sec_dpi(patterns=words),2\nipv6,actions=sec_dpi(patterns=words),2");
    desk.write("words", "#\r\nGET|20|\r\n  \r\n/etc/passwd \r\n|23|a b\r\n\tx");
    let outcome = desk.weir("check f.flows");
    let places = Vec::from_iter(outcome.stderr.lines().map(|line| line.split_once(": warning").unwrap().0));
    assert_eq!(places, ["words:1", "words:4", "words:6"]);
    assert_eq!(outcome.success(), "ok: 2 rules in 1 table, 3 warnings\n");
}

#[test]
fn encodings_and_line_endings_change_nothing() {
    let text = "# Büro\npriority=5,\tarp actions=normal  \n\n ip,actions=2 # why\nbad";
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
    let variants: [Vec<u8>; 7] = [
        text.into(),
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        text.chars().map(|latin1| latin1 as u8).collect(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for variant in variants {
        let errors = Desk::new(&variant).weir("check f.flows --json").json()["errors"].take();
        assert_eq!((&errors[0]["line"], &errors[1]), (&json!(5), &json!(null)), "{variant:?}");
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let desk = Desk::new("ip,\x1b[2J\u{202e}=1,actions=drop\nactions=sec_dpi(patterns=\x07\x1b)\n");
    desk.write("\x1b.flows", "actions=1\nactions=2\n");
    let said = desk.weir("check f.flows").refusal() + &desk.weir("check \x1b.flows").stderr;
    assert_eq!(said.matches("\\u{1b}").count(), 5, "{said}");
    assert!(!said.contains(['\x1b', '\x07', '\u{202e}']), "{said:?}");
}

#[test]
fn files_that_are_no_flow_files_are_refused_with_the_cause() {
    let desk = Desk::new("actions=drop\n\0\0");
    File::create(desk.path("huge")).unwrap().set_len(1 << 30).unwrap();
    desk.write("p.yaml", "actions=normal");
    for (arguments, cause) in [
        ("check f.flows", "line 2 has a zero byte"),
        ("check missing", "cannot read missing: No such file"),
        ("check . --type flows", "Is a directory"),
        ("check .", "no file of signatures fits"),
        ("check huge", "larger than 256 MiB"),
        ("check p.yaml", "expected the keys of a policy"),
    ] {
        let said = desk.weir(arguments).refusal();
        assert!(said.contains(cause), "{said}");
    }
    desk.weir("check p.yaml --type flows").success();
}

#[test]
fn paths_in_a_rule_are_relative_to_its_file() {
    let desk = Desk::new("actions=sec_dpi(patterns=bad words),2\nactions=sec_dpi(patterns=site),2");
    desk.write("site/bad words", "attack\n");
    desk.write("site/main.flows", "actions=sec_dpi(patterns=bad words),2");
    desk.weir("check site/main.flows").success();
    let said = desk.weir("check f.flows").refusal();
    assert!(said.contains("f.flows:1:26: ") && said.contains("cannot read bad words"), "{said}");
    assert!(said.contains("cannot read site: it is not a regular file"), "{said}");
}

#[test]
fn security_actions_blame_the_parameter_at_fault() {
    let desk = Desk::new("actions=sec_dos(mpbs=1)\nactions=sec_dos(pps=1,policy=drop)\nactions=sec_vsacn(ports=1)");
    let errors = desk.weir("check f.flows --json").json()["errors"].take();
    assert_eq!((&errors[0]["column"], &errors[0]["help"]), (&json!(17), &json!("did you mean `mbps`?")));
    assert_eq!(errors[1]["column"], 30);
    assert_eq!(errors[2]["help"], "did you mean `sec_vscan`?");
}

#[test]
fn the_examples_are_valid_and_their_traces_forward() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = fs::read_dir(root.join("examples")).unwrap().map(|file| file.unwrap().path());
    let mut traces = 0;
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "flows")) {
        let outcome = weir_in(&root, &format!("check examples/{}", path.file_name().unwrap().display()));
        assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));
        for arguments in
            fs::read_to_string(path).unwrap().lines().filter_map(|line| line.strip_prefix("#   weir trace"))
        {
            assert!(weir_in(&root, &format!("trace{arguments}")).success().contains("verdict: forwarded"));
            traces += 1;
        }
    }
    assert!(traces > 0);
}

#[test]
fn the_manual_shows_a_real_trace() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = fs::read_to_string(root.join("docs/flows.md")).unwrap();
    let (arguments, rest) = page.split_once("\n$ weir ").unwrap().1.split_once('\n').unwrap();
    assert_eq!(weir_in(&root, arguments).success(), rest.split_once("```").unwrap().0);
}

#[test]
fn groups_and_meters_that_are_not_defined_draw_warnings() {
    let desk = Desk::new(
        "group add group_id=1,type=all,bucket=group:2\nmeter add meter=1,pktps,bands=type=drop,rate=9\n\
         ip,actions=meter:1,write_actions(group:1)\narp,actions=meter:2,learn(table=5),resubmit(,5),group:2\n",
    );
    let expected = "\
f.flows:3: warning: this rule leads to group 2, which is not defined
f.flows:4: warning: this rule uses meter 2, which is not defined
";
    assert_eq!(desk.weir("check f.flows").stderr, expected);
}

#[test]
fn names_of_ports_are_taken_on_trust_only_where_no_packet_depends_on_them() {
    let desk = Desk::new("arp,actions=1\nin_port=eth1,actions=output:\"eth-2\"\nin_port=eth-2,actions=output:eth1\n");
    let outcome = desk.weir("check f.flows");
    assert_eq!(
        outcome.stderr,
        "f.flows:2: warning: taken for ports: `eth1`, `eth-2`; --port N=IFACE says which there are\n"
    );
    assert_eq!(outcome.success(), "ok: 3 rules in 1 table, 1 warning\n");

    let ports = "--port 4=eth1 --port 5=tap:eth-2";
    assert_eq!(desk.weir(&format!("check f.flows {ports}")).success(), "ok: 3 rules in 1 table\n");
    assert!(desk.weir("check f.flows --port 4=eth1").refusal().contains("2:29: unknown port `eth-2`"));
    assert!(desk.weir("trace --flows f.flows ip").refusal().contains("--port N=eth1"));
    assert!(desk.weir("replay --flows f.flows none.pcap").refusal().contains("--port N=eth1"));
    assert!(desk.weir(&format!("trace --flows f.flows {ports} in_port=eth1,ip")).success().contains("to port 5"));
}
