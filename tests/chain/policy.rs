//! Chains in the commands that read policies.

use serde_json::json;
use weir_capture::{Format, Writer};
use weir_wire::build::Draft;

use crate::desk::Desk;

const POLICY: &str = "\
version: 1
ports: { lan: { interface: eth1 }, wan: { interface: eth2 } }
inspect: { words: { patterns: { patterns: words.txt, policy: discard } } }
functions:
  fw: { kind: firewall }
  nat: { kind: nat, addresses: 192.0.2.7 }
chains:
  web: [fw, words, nat]
rules:
  - { name: out, from: 10.0.0.0/8, chain: web, action: allow }
expect:
  - { from: 10.0.0.1, to: 203.0.113.1, service: tcp/80, is: allow }
";

fn desk() -> Desk {
    let desk = Desk::with("p.yaml", POLICY);
    desk.write("words.txt", "/etc/passwd\n");
    desk
}

#[test]
fn check_needs_no_instances_and_warns_of_what_is_unused_or_badly_ordered() {
    let desk = desk();
    assert_eq!(desk.weir("check p.yaml --json").json()["warnings"], json!([]));
    let more = "  ids: { kind: ids }\n  idle: { kind: monitor }\nchains:\n  late: [ids, fw]";
    desk.write("p.yaml", POLICY.replace("chains:", more));
    let outcome = desk.weir("check p.yaml");
    let wanted = [
        "p.yaml:8: warning: function `idle` is not used",
        "p.yaml:10: warning: chain `late` is not used",
        "p.yaml:10: warning: chain `late`: ids",
    ];
    assert_eq!((outcome.code, outcome.stderr.lines().count()), (Some(0), 3), "{}", outcome.stderr);
    assert!(outcome.stderr.lines().zip(wanted).all(|(line, start)| line.starts_with(start)), "{}", outcome.stderr);

    desk.write("p.yaml", POLICY.replace("[fw, words, nat]", "[fw, inner]\n  inner: [web]"));
    assert!(desk.weir("check p.yaml").refusal().contains("the cycle is web > inner > web"));
}

#[test]
fn trace_names_the_chain_and_its_functions() {
    let (desk, trace) = (desk(), "trace --policy p.yaml in_port=1,udp,nw_src=10.0.0.1,nw_dst=203.0.113.1");
    let text = desk.weir(trace).success();
    assert!(text.ends_with("forwarded to port 2 if the chain `web` [fw, words, nat] passes it\n"), "{text}");
    let report = desk.weir(&format!("{trace} --ct-state est,rpl --json")).json();
    let step = report["steps"].as_array().unwrap().iter().find(|step| step["step"] == "chain").unwrap();
    assert_eq!(
        (&step["reverse"], &step["chain"]),
        (&json!(true), &json!({"name": "web", "functions": ["nat", "words", "fw"]}))
    );

    desk.write("p.flows", desk.weir("compile p.yaml").success());
    let text = desk.weir(&trace.replace("--policy p.yaml", "--flows p.flows")).success();
    assert!(text.contains(&format!("there is no chain {}", step["id"])), "{text}");
}

#[test]
fn diff_reports_functions_chains_and_the_traffic_that_takes_them() {
    let desk = desk();
    let new =
        POLICY.replace("[fw, words, nat]", "[fw, nat]").replace("kind: firewall", "kind: firewall, on_failure: open");
    desk.write("new.yaml", new);
    let outcome = desk.weir("diff p.yaml new.yaml");
    assert_eq!(outcome.code, Some(1));
    for line in [
        "functions.fw.on_failure: (not set) -> open",
        "chains.web.functions: fw, words, nat -> fw, nat",
        "chained differently: from 10.0.0.0/8",
        "  now      allow by `out` (new.yaml:10), chain `web` [fw, nat]",
    ] {
        assert!(outcome.stdout.lines().any(|own| own == line), "{line}\n{}", outcome.stdout);
    }
    desk.write("new.yaml", POLICY.replace("kind: firewall", "reads: headers, drops: yes, delay: 0.005ms"));
    assert_eq!(desk.weir("diff p.yaml new.yaml").success(), "no difference\n");
}

#[test]
fn replay_runs_built_in_functions_and_names_the_others() {
    let (desk, mut capture) = (desk(), Writer::new(Vec::new(), Format::Pcap).unwrap());
    for (data, time) in [&b"/etc/hosts"[..], b"/etc/passwd"].into_iter().zip(1..) {
        let request = Draft::udp(([10, 0, 0, 1], 9).into(), ([203, 0, 113, 1], 9).into()).payload(data);
        capture.write(time, &request.finish(), 0, &[1]).unwrap();
    }
    desk.write("c.pcap", capture.finish().unwrap());
    let report = desk.weir("replay c.pcap --policy p.yaml --json").json();
    assert_eq!((&report["forwarded"], &report["drops"]), (&json!(1), &json!({"sec_dpi": 1})));
    assert_eq!(report["functions_not_run"], json!(["fw", "nat"]));
    assert!(desk.weir("replay c.pcap --policy p.yaml").success().contains("runs no outside function (fw, nat)"));
}
