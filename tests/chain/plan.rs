//! `weir chain plan`.

use serde_json::{Value, json};

use crate::desk::Desk;

const POLICY: &str = "\
version: 1
functions:
  ids: { kind: ids, delay: 100us }
  monitor: { kind: monitor, delay: 10us }
  probe: { kind: monitor, delay: 10us }
  fw: { kind: firewall, delay: 30us }
  nat: { kind: nat, delay: 20us }
  vpn: { kind: vpn }
  web: { kind: ips, match: { service: tcp/80 } }
  mail: { kind: ips, match: { service: tcp/25 } }
chains:
  readers: [monitor, probe, ids]
  edge: { functions: [ids, fw, nat], overhead: 5us }
  plain: { functions: [monitor, ids], parallel: false }
  blind: [vpn, ids]
  split: [web, mail]
";

fn plans(policy: &str, options: &str) -> Value {
    Desk::with("weir.yaml", policy).weir(&format!("chain plan weir.yaml --json{options}")).json()["chains"].take()
}

fn figures(way: &Value) -> (f64, u64) {
    (way["planned_us"].as_f64().unwrap(), way["mirrors"].as_u64().unwrap())
}

#[test]
fn plans_keep_the_critical_path_with_the_fewest_mirrors() {
    let chains = plans(POLICY, " --overhead 0us");
    let all = ["readers", "edge", "plain", "blind", "split"].map(|name| figures(&chains[name]));
    assert_eq!(all, [(100.0, 1), (100.0, 1), (110.0, 0), (150.0, 0), (100.0, 1)]);
    assert_eq!(chains["readers"]["last"], json!(["probe", "ids"]));
    assert_eq!(chains["readers"]["waits"][0]["cause"], "saves_mirror");
    assert_eq!(chains["plain"]["waits"][0]["cause"], "sequential");
    assert_eq!(chains["split"]["apart"], json!([["web", "mail"]]));
    assert_eq!(chains["edge"]["replies"]["waits"][0]["fields"], json!(["ip.dst", "l4.dst"]));
    assert_eq!(chains["blind"]["advice"][0]["order"], json!(["ids", "vpn"]));
    assert_eq!(chains["blind"]["functions"][0]["name"], "vpn");
}

#[test]
fn the_text_gives_both_directions_their_reasons_and_advice() {
    let expected = "\
Chain edge: a mirror costs 5 µs (the chain's own figure)

  Requests: 105 µs with 1 mirror, against 150 µs in sequence; the critical path is 100 µs
    FUNCTION      DELAY     STARTS  AFTER
    ids          100 µs       0 µs  -
    fw            30 µs       0 µs  -
    nat           20 µs      30 µs  fw
    What leaves is merged from ids and nat.
    nat waits for fw: nat keeps state, and must not see what fw drops.

  Replies: 150 µs in sequence
    FUNCTION      DELAY     STARTS  AFTER
    nat           20 µs       0 µs  -
    fw            30 µs      20 µs  nat
    ids          100 µs      50 µs  fw
    fw waits for nat: fw reads ip.dst, l4.dst, which nat writes.
    ids waits for fw: ids keeps state, and must not see what fw drops.

  This order is wasteful: ids inspects packets that fw then drops.
  Consider [fw, ids, nat], planned at 135 µs.
";
    assert_eq!(Desk::with("weir.yaml", POLICY).weir("chain plan weir.yaml --chain edge").success(), expected);
}

#[test]
fn the_overhead_is_given_or_fixed_or_measured() {
    let overhead = |chain: &Value| (chain["overhead_source"].clone(), chain["overhead_us"].as_f64().unwrap());
    let dear = plans(POLICY, " --overhead 1ms");
    assert_eq!((overhead(&dear["edge"]), figures(&dear["edge"])), ((json!("flag"), 1000.0), (150.0, 0)));
    let shared = plans(&format!("{POLICY}servers:\n  east: {{}}\n  west: {{}}\n"), "");
    assert_eq!(overhead(&shared["readers"]), (json!("servers"), 15.0));
    let (source, measured) = overhead(&plans(POLICY, "")["readers"]);
    assert!(source == "measured" && measured > 10.0, "{source} {measured}");
}

#[test]
fn the_picture_keeps_names_as_text() {
    let desk = Desk::with("weir.yaml", POLICY.replace("probe", "'<a>&'"));
    desk.weir("chain plan weir.yaml --chain readers --overhead 0us --svg plan.svg").success();
    let picture = std::fs::read_to_string(desk.path("plan.svg")).unwrap();
    let count = |class: &str| picture.matches(&format!("class='{class}'")).count();
    assert_eq!(["name", "critical", "mirror", "merge", "chosen"].map(count), [3, 1, 1, 1, 1]);
    assert!(picture.contains(">&lt;a&gt;&amp;</text>") && !picture.contains("<a>"));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let desk = Desk::with("weir.yaml", POLICY);
    desk.write("bare.yaml", "version: 1\n");
    for (arguments, cause) in [
        ("bare.yaml", "bare.yaml has no `chains`"),
        ("weir.yaml --chain egde", "no chain `egde`, only readers, edge, plain, blind and split"),
        ("weir.yaml --overhead 2s", "from 0us to 1s"),
        ("weir.yaml --svg missing/plan.svg", "cannot write missing/plan.svg"),
        ("weir.yaml --svg ./weir.yaml", "would overwrite the input"),
    ] {
        let refusal = desk.weir(&format!("chain plan {arguments}")).refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
