//! Sizing and placement in `weir chain plan`, and instances on a running switch.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::function::Function;
use weir_lab::traffic::{Conversation, Session, expect, udp_socket};
use weir_lab::{Lab, Weir, needs_root, wait_until};

use crate::desk::Desk;
use crate::live::{PATIENT, WEIR, named, watching};

const POLICY: &str = "\
version: 1
servers:
  east: { cpus: 4, memory: 8GB, delay: { west: 200us } }
  west: { cpus: 8, memory: 16GB }
chains:
  web: { functions: [ids, fw], rate: 1Mpps, wait: 1us, overhead: 5us, enters: east, leaves: west }
functions:
  fw:
    kind: firewall
    rate: 2Mpps
    delay: 30us
  ids:
    kind: ids
    rate: 400kpps
    cpus: 2
    memory: 2GB
    servers: [west]
";

fn placement(policy: &str) -> Value {
    Desk::with("weir.yaml", policy).weir("chain plan weir.yaml --json").json()["placement"].take()
}

#[test]
fn the_plan_counts_instances_and_places_them() {
    let plan = placement(POLICY);
    let ids = &plan["functions"]["ids"];
    assert_eq!(json!([ids["needed"], ids["utilisation"], ids["servers"]]), json!([4, 0.625, { "west": 4 }]));
    assert_eq!(plan["functions"]["fw"]["servers"], json!({ "east": 1 }));
    assert_eq!((&plan["in_flight_packets"], &plan["warnings"]), (&json!(400.0), &json!([])));

    let text = Desk::with("weir.yaml", POLICY).weir("chain plan weir.yaml").success();
    let shown = &text[text.find("Instances\n").unwrap()..];
    assert!(include_str!("../../docs/chains.md").contains(shown), "the manual does not have:\n{shown}");
}

#[test]
fn the_lines_to_paste_make_a_policy_that_needs_no_more() {
    let policy = POLICY.replace("    delay: 30us\n", "    delay: 30us\n    # own\n");
    let own = "    instances: [{ ports: [ids1-a, \"7\"], macs: [\"02:00:00:00:00:01\", \"02:00:00:00:00:02\"] }]\n";
    let plan = placement(&policy.replace("    # own\n", own));
    let (fw, ids) = plan["yaml"].as_str().unwrap().split_once("  ids:\n").unwrap();
    let pasted = placement(&(policy.replace("    # own\n", fw.strip_prefix("functions:\n  fw:\n").unwrap()) + ids));
    assert_eq!((&pasted["functions"], &pasted["yaml"]), (&plan["functions"], &Value::Null));
    assert!(fw.contains("02:00:00:00:00:02"), "{fw}");
}

#[test]
fn a_return_is_warned_of_and_a_shortage_is_refused() {
    let warning = "packets of web double back: from the entry on east to ids on west, and back to the exit on east";
    assert_eq!(placement(&POLICY.replace("leaves: west", "leaves: east"))["warnings"], json!([warning]));
    let refusal = Desk::with("weir.yaml", POLICY.replace("cpus: 8", "cpus: 6")).weir("chain plan weir.yaml").refusal();
    let cause = "not enough CPU for ids: 8 CPUs needed on west, where there is room for 6 CPUs (2 CPUs short)";
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn sizing_needs_no_servers() {
    let policy = "version: 1\nfunctions: { a: { kind: ids, rate: 500kpps }, b: { kind: nat } }\n\
                  chains: { c: { functions: [a, b], overhead: 0us, rate: 1Mpps } }\n";
    let plan = placement(policy);
    assert_eq!(json!([plan["functions"]["a"]["needed"], plan["functions"]["a"]["wait_us"]]), json!([2, null]));
    assert_eq!(plan["warnings"][1], "b has no `rate`, so it is not sized");
    assert_eq!(placement(&policy.replace(", rate: 1Mpps", "")), Value::Null);
}

/// With one function `f`, through which all traffic goes.
fn start(lab: &Lab, keys: &str) -> Result<Weir> {
    let ports = "ports: { a: { interface: p1 }, b: { interface: p2 } }";
    let rest = "chains: { c: [f] }\nrules: [{ name: all, chain: c, action: allow }]";
    lab.write("p.yaml", format!("version: 1\n{ports}\nfunctions: {{ f: {{ {keys} }} }}\n{rest}\n"))?;
    Weir::start(lab, WEIR, "p.yaml --workers 1")
}

fn instance(weir: &Weir, at: usize) -> Value {
    named(weir, "functions", "f").map_or(Value::Null, |mut function| function["instances"][at].take())
}

#[test]
fn a_standby_comes_in_under_load_and_keeps_its_connections_while_it_drains() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    // Each drops what belongs to a connection whose beginning it has not seen.
    let rules = "tcp flags != syn ct state new drop; ct state invalid drop";
    let _firewalls = [Function::firewall(&lab.switch, "one", rules)?, Function::firewall(&lab.switch, "two", rules)?];
    let instances = "instances: [{ ports: [one-a, one-b] }, { ports: [two-a, two-b], standby: true }]";
    let scale = "scale: { for: 300ms, hook: [sh, -c, 'echo \"hook: $WEIR_EVENT $WEIR_ACTIVE $WEIR_PORTS.\"'] }";
    let weir = start(&lab, &format!("kind: stateful-firewall, {PATIENT}, rate: 10pps, {instances}, {scale}"))?;
    watching(&weir, || {
        let open = || Session::open(&client, &server, (server.ipv4, 0).into());
        let has_said = |words: &str| weir.process.output().contains(words);
        let is = |role: &str| instance(&weir, 1)["role"] == role;
        let first = open()?;
        let load = || (0..10).all(|_| first.talk().is_ok());
        wait_until("the hook asks for more", || load() && has_said("hook: exhausted 2 ."))?;
        assert_eq!(instance(&weir, 1)["packets"], 0, "the first connection has moved");
        wait_until("the hook may stop the standby", || has_said("hook: drained 1 two-a two-b."))?;

        let mut later = Vec::new();
        wait_until("the standby has a connection", || {
            later.extend((load() && is("active")).then(open));
            instance(&weir, 1)["connections"].as_u64() > Some(0)
        })?;
        wait_until("it drains", || is("draining"))?;
        let before = instance(&weir, 1);
        later.into_iter().try_for_each(|session| session?.talk())?;
        assert!(instance(&weir, 1)["packets"].as_u64() > before["packets"].as_u64());
        first.talk()
    })
}

#[test]
fn a_firewall_fails_as_it_is_told_when_it_dies_and_not_when_it_denies() -> Result<()> {
    needs_root!();
    for policy in ["open", "closed"] {
        let lab = Lab::new()?;
        let (client, server) = (lab.host(1)?, lab.host(2)?);
        let firewall = Function::firewall(&lab.switch, "fw", "udp sport 23 drop")?;
        let weir = start(&lab, &format!("kind: firewall, {}, timeout: 500ms, on_failure: {policy}", firewall.keys()))?;
        watching(&weir, || {
            let receiver = udp_socket(&server, server.ipv4, 9)?;
            let (denied, allowed) = (udp_socket(&client, client.ipv4, 23)?, udp_socket(&client, client.ipv4, 24)?);
            let send = |socket: &UdpSocket, text: &[u8]| socket.send_to(text, (server.ipv4, 9)).is_ok();
            let function = || named(&weir, "functions", "f").unwrap_or_default();
            wait_until("it is probed", || instance(&weir, 0)["watched_by"] == "probes")?;
            if policy == "open" {
                // Longer than silence would take to kill it.
                let end = Instant::now() + Duration::from_millis(1500);
                wait_until("it has long denied", || send(&denied, b"denied") && Instant::now() > end)?;
                assert_eq!(instance(&weir, 0)["deaths"], 0);
            }

            firewall.set_alive(false)?;
            wait_until("it is dead", || function()["state"] == policy)?;
            assert!(send(&allowed, b"while dead"));
            match policy {
                "open" => expect(&receiver, 0, b"while dead")?,
                _ => wait_until("it is blocked", || function()["packets"]["blocked"] == 1)?,
            }

            firewall.set_alive(true)?;
            wait_until("it is back", || function()["state"] == "up")?;
            assert!(send(&denied, b"denied") && send(&allowed, b"alive"));
            expect(&receiver, 0, b"alive")
        })?;
    }
    Ok(())
}

#[test]
fn a_router_is_dead_while_it_does_not_forward() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let nat = Function::nat(&lab.switch, "nat", [198, 18, 0, 100])?;
    let weir = start(&lab, &format!("kind: nat, {}, timeout: 500ms", nat.keys()))?;
    watching(&weir, || {
        let (sender, receiver) = (udp_socket(&client, client.ipv4, 0)?, udp_socket(&server, server.ipv4, 9)?);
        let sends = || sender.send_to(b"out", (server.ipv4, 9)).is_ok();
        sends();
        let (_, source) = receiver.recv_from(&mut [0; 8])?;
        receiver.send_to(b"back", source)?;
        expect(&sender, 0, b"back")?;
        wait_until("it is probed", || instance(&weir, 0)["watched_by"] == "probes")?;
        nat.set_alive(false)?;
        wait_until("it is dead", || instance(&weir, 0)["cause"] == "silence")?;
        nat.set_alive(true)?;
        wait_until("it is back", || instance(&weir, 0)["health"] == "alive")
    })
}
