//! Chains in the commands that read policies.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use serde_json::json;
use weir_capture::{Format, Writer};
use weir_lab::function::Function;
use weir_lab::traffic::{echo, expect, udp_socket};
use weir_lab::{Lab, Weir, needs_root, wait_until};
use weir_wire::build::Draft;

use crate::desk::{Desk, WEIR};
use crate::live::{BULK, PATIENT, functions, watching};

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
    let reply = "trace --policy p.yaml in_port=2,udp,nw_src=203.0.113.1,nw_dst=10.0.0.1";
    let report = desk.weir(&format!("{reply} --ct-state est,rpl --json")).json();
    let step = report["steps"].as_array().unwrap().iter().find(|step| step["step"] == "chain").unwrap();
    assert_eq!(
        (&step["reverse"], &step["chain"]),
        (&json!(true), &json!({"name": "web", "functions": ["nat", "words", "fw"]}))
    );

    desk.write("p.flows", desk.weir("compile p.yaml").success());
    let text = desk.weir("trace --flows p.flows in_port=1,out_port=2,udp,nw_src=10.0.0.1").success();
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

#[test]
fn functions_work_behind_either_nat_and_the_running_switch_explains_them() -> Result<()> {
    needs_root!();
    let public = Ipv4Addr::new(198, 18, 0, 100);
    for is_own_nat in [true, false] {
        let lab = Lab::new()?;
        let (client, server) = (lab.host(1)?, lab.host(2)?);
        let (function, kind, nat) = if is_own_nat {
            // It passes a reply only if that has the tuple which it saw in the request.
            let rules = format!("ip saddr != {public} ct state != established drop");
            let nat = format!("nat: [{{ from: {}, source: {public} }}]", client.ipv4);
            (Function::firewall(&lab.switch, "f", &rules)?, "stateful-firewall", nat)
        } else {
            (Function::nat(&lab.switch, "f", public)?, "nat", String::new())
        };
        let sections = [
            "version: 1\nports: { a: { interface: p1 }, b: { interface: p2 } }",
            "inspect: { words: { patterns: { patterns: words.txt, policy: discard } } }",
            &functions(&[("f", &function, &format!("kind: {kind}, {PATIENT}"))]),
            &nat,
            "chains: { web: [f, words] }\nrules: [{ name: out, from: { port: a }, chain: web, action: allow }]",
        ];
        lab.write("p.yaml", sections.join("\n"))?;
        lab.write("words.txt", "/etc/passwd\n")?;
        let weir = Weir::start(&lab, WEIR, "p.yaml --no-offload --workers 2")?;
        watching(&weir, || {
            assert_eq!(echo(&client, &server, server.ipv4, BULK)?, IpAddr::from(public));
            let receiver = udp_socket(&server, server.ipv4, 9)?;
            udp_socket(&client, client.ipv4, 23)?.send_to(b"/etc/passwd", (server.ipv4, 9))?;
            udp_socket(&client, client.ipv4, 24)?.send_to(b"/etc/hosts", (server.ipv4, 9))?;
            expect(&receiver, 0, b"/etc/hosts")?;

            let says = |command: &str, words: &str| {
                let output = || weir.text(command).unwrap_or_default();
                wait_until(&format!("`{command}` says {words}"), || output().contains(words)).with_context(output)
            };
            let (from, to) = (client.ipv4, server.ipv4);
            says(&format!("why {from} {to} tcp"), "chain    `web` [f, words]")?;
            says(&format!("why {from} {to} tcp/1"), "through the chain `web` [f, words]")?;
            says(&format!("trace in_port=1,udp,nw_src={from},nw_dst={to}"), "chain: `web` [f, words]")?;
            says("flows dump", ",reverse)")?;
            says("learn", "chain: web")
        })?;
    }
    Ok(())
}
