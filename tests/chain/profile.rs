//! `weir chain profile`, on real functions in namespaces.

use std::process::Output;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::function::{Forwarder, Function};
use weir_lab::{Lab, Weir, needs_root};
use weir_wire::build::{self, Draft};
use weir_wire::numbers::tcp;

const BINARY: &str = env!("CARGO_BIN_EXE_weir");
const IPV4: &str = "--between 198.18.0.1,198.18.7.1";

fn weir(lab: &Lab, arguments: &str) -> Result<Output> {
    Ok(lab.switch.command(BINARY).args(arguments.split_whitespace()).current_dir(lab.directory()).output()?)
}

/// The exit code and the report.
fn profile(lab: &Lab, arguments: &str) -> Result<(i32, Value)> {
    let output = weir(lab, &format!("chain profile --json --timeout 2s --duration 5ms {arguments}"))?;
    anyhow::ensure!(!output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((output.status.code().unwrap(), serde_json::from_slice(&output.stdout)?))
}

/// Profiles the function with these keys.
fn declared(lab: &Lab, function: &Function, keys: &str, arguments: &str) -> Result<(i32, Value)> {
    lab.write("weir.yaml", format!("version: 1\nfunctions:\n  f: {{ {}, {keys} }}\n", function.keys()))?;
    profile(lab, &format!("weir.yaml f {arguments}"))
}

fn refusal(lab: &Lab, arguments: &str) -> Result<String> {
    let output = weir(lab, &format!("chain profile {arguments}"))?;
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
fn a_bridge_changes_nothing_and_its_interfaces_are_given_back() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let bridge = Function::bridge(&lab.switch, "f")?;
    let (code, report) = declared(&lab, &bridge, "kind: monitor", "")?;
    assert_eq!(
        (code, &report["writes"], &report["added"], &report["shows_state"]),
        (0, &json!([]), &json!(0), &json!(false))
    );
    for way in [&report["requests"], &report["replies"]] {
        assert!(way["sent"].as_u64() > Some(50) && way["passed"] == way["sent"], "{way}");
        assert!(way["speed"]["rate_pps"].as_u64() > Some(0));
    }
    assert_eq!(lab.switch.run("tc filter show dev f-a ingress")?, "");
    assert!(!lab.switch.run("ip link show f-b")?.contains("PROMISC"));
    Ok(())
}

#[test]
fn a_firewall_is_seen_to_drop_and_to_keep_state() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let rules = "tcp dport 23 drop; ct state invalid drop; udp sport 53 ct state new drop";
    let firewall = Function::firewall(&lab.switch, "f", rules)?;
    let (code, report) = declared(&lab, &firewall, "reads: [headers]", IPV4)?;
    assert_eq!((code, &report["requests"]["dropped"], &report["replies"]["dropped"]), (1, &json!(1), &json!(0)));
    let [drops, state] = &report["violations"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(drops.as_str().unwrap().ends_with("> 198.18.7.1:23") && state == "it keeps state", "{report}");
    assert!(report["entry"].as_str().unwrap().contains("writes: []\n    drops: true\n    stateful: true\n"));
    Ok(())
}

#[test]
fn a_routed_nat_shows_only_its_translation_and_its_entry_can_be_pasted() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _nat = Function::nat(&lab.switch, "f", [198, 18, 0, 100])?;
    let (code, report) = profile(&lab, "--ports f-a,f-b --macs 02:00:00:00:01:0a,02:00:00:00:01:0b")?;
    assert_eq!((code, &report["writes"], &report["shows_state"]), (0, &json!(["ip.src", "l4.src"]), &json!(true)));
    assert_eq!(report["addresses"], json!(["198.18.0.100"]));
    assert_eq!([&report["requests"]["dropped"], &report["replies"]["dropped"]], [0, 0], "{report}");
    assert_eq!(report["replies"]["changes"][0]["field"], "ip.dst");

    lab.write("pasted.yaml", format!("version: 1\nfunctions:\n{}", report["entry"].as_str().unwrap()))?;
    let output = weir(&lab, &format!("chain profile pasted.yaml function --timeout 2s --duration 5ms {IPV4}"))?;
    let text = String::from_utf8(output.stdout)?;
    assert!(output.status.success() && text.contains("Its profile allows all of this."), "{text}");
    assert!(text.contains("What it reads cannot be seen"));
    Ok(())
}

#[test]
fn what_a_router_sends_back_is_no_packet_of_its_own_making() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let nat = Function::nat(&lab.switch, "f", [198, 18, 0, 100])?;
    nat.run("ip route add 198.18.0.100 via 198.19.2.1")?;
    let (code, report) = declared(&lab, &nat, "kind: nat", IPV4)?;
    assert_eq!((code, &report["added"], &report["shows_state"]), (0, &json!(0), &json!(true)), "{report}");

    nat.run("ip route add 198.18.0.0/24 via 198.19.2.1")?;
    let text = refusal(&lab, &format!("weir.yaml f --timeout 1s {IPV4}"))?;
    assert!(text.contains("back the way they came: give it a route there by its first link"), "{text}");
    Ok(())
}

#[test]
fn a_refusal_is_a_drop_and_no_packet_of_its_own_making() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let nat = Function::nat(&lab.switch, "f", "2001:2::64".parse::<std::net::IpAddr>()?)?;
    let rules = "tcp dport 23 reject with tcp reset; udp dport 123 reject";
    nat.nft(&format!("table inet refuse {{ chain rules {{ type filter hook forward priority 0; {rules}; }}; }}"))?;
    let (code, report) = declared(&lab, &nat, "kind: nat, stateful: false", "--between 2001:2::1,2001:2::7")?;
    assert_eq!((code, &report["addresses"]), (1, &json!(["2001:2::64"])), "{report}");
    assert_eq!(report["violations"], json!(["it keeps state", "it rejects packets, which counts as `stateful`"]));
    assert_eq!([&report["requests"]["dropped"], &report["answers"], &report["added"]], [2, 2, 0]);
    Ok(())
}

#[test]
fn writing_outside_the_profile_or_the_match_is_a_finding() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let marker = Function::rewriter(&lab.switch, "f", "udp dport 7000 ip dscp set cs1; tcp sport 22 ip ttl set 7")?;
    let (code, report) = declared(&lab, &marker, "kind: marker, match: { service: udp/7000 }", IPV4)?;
    assert_eq!((code, &report["writes"]), (1, &json!(["ip.ttl", "ip.tos"])));
    let [writes, touches] = &report["violations"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(writes, "it writes ip.ttl of replies");
    assert!(touches.as_str().unwrap().ends_with(":22, which is outside its `match`"), "{touches}");
    Ok(())
}

#[test]
fn a_captures_packets_show_delay_and_added_bytes() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _tagger = Forwarder::with(&lab.switch, "f", Duration::from_millis(3), |frame, is_reply| {
        if !is_reply {
            frame.splice(12..12, [0x81, 0, 0, 7]);
        }
        true
    })?;
    let (client, server) = ("198.18.0.1:4000".parse()?, "198.18.0.2:80".parse()?);
    let (syn, answer) = (Draft::tcp(client, server), Draft::tcp(server, client).flags(tcp::SYN | tcp::ACK).ack(1));
    let too_long = syn.clone().flags(tcp::ACK).payload(&[0; 3000]);
    let frames = [syn.finish(), answer.finish(), too_long.finish(), build::ethernet([2; 6], [4; 6], 0x88b5, &[0; 50])];
    weir_capture::save(&lab.directory().join("web.pcap"), frames.map(|frame| (0, frame)))?;

    let (_, report) = profile(&lab, "--ports f-a,f-b --capture web.pcap")?;
    let (requests, replies) = (&report["requests"], &report["replies"]);
    assert_eq!([&requests["passed"], &replies["passed"], &report["left_out"]], [1, 1, 2]);
    assert_eq!(
        (&report["writes"], &requests["growth"], &replies["growth"]),
        (&json!(["vlan"]), &json!([0, 4]), &json!([0, 0]))
    );
    assert!(requests["speed"]["delay_us"].as_f64() >= Some(3000.0), "{report}");
    Ok(())
}

#[test]
fn a_tunnel_is_opaque() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let tunnel = Forwarder::with(&lab.switch, "f", Duration::ZERO, |frame, _| {
        *frame = Draft::ip([198, 18, 9, 1].into(), [198, 18, 9, 2].into(), 4).payload(&frame[14..]).finish();
        true
    })?;
    let (code, report) = declared(&lab, &tunnel, "kind: firewall", IPV4)?;
    assert_eq!((code, &report["violations"]), (1, &json!(["it sends packets of its own making, and is not `opaque`"])));
    assert!(report["entry"].as_str().unwrap().contains("opaque: true\n    delay: "), "{report}");
    Ok(())
}

#[test]
fn interfaces_that_are_in_use_get_no_packet() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let function = Function::bare(&lab.switch, "f")?;
    let refuses = |why: &str| -> Result<()> {
        let text = refusal(&lab, "--ports f-a,f-b")?;
        assert!(text.contains(&format!("cannot use f-b: {why}")), "{text}");
        Ok(())
    };
    lab.switch.run("ip address add 198.18.5.1/24 dev f-b")?;
    refuses("this host has the address 198.18.5.1")?;
    lab.switch.run("ip address flush dev f-b")?;

    lab.switch.run("ip link add br0 type bridge")?;
    lab.switch.run("ip link set f-b master br0")?;
    refuses("it is part of a bridge")?;
    lab.switch.run("ip link delete br0")?;

    lab.write("drop.flows", "actions=drop")?;
    let mut switch = Weir::start(&lab, BINARY, "--flows drop.flows --port 1=f-b --no-offload")?;
    refuses("it is a port of a switch")?;
    switch.stop()?;
    assert_eq!(function.arrived()?, [0, 0]);

    assert!(refusal(&lab, "--ports f-a,f-c")?.contains("cannot use f-c: there is no such interface"));
    assert!(refusal(&lab, "--ports f-a,f-a")?.contains("needs two interfaces"));
    assert!(refusal(&lab, "--ports f-a,f-b --timeout 1ms")?.contains("came through the function within 1ms"));
    lab.write("weir.yaml", "version: 1\nfunctions:\n  fw: { kind: firewall }\n")?;
    assert!(refusal(&lab, "weir.yaml nat")?.contains(r#"has no function "nat"; its functions are ["fw"]"#));
    assert!(refusal(&lab, "weir.yaml fw")?.contains("has no `ports`"));
    Ok(())
}
