//! `weir trace`, on a file and on a running switch.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::{Lab, PATIENCE, Weir, needs_root};

use crate::{Desk, WEIR};

const FIREWALL: &str = include_str!("../../examples/firewall.flows");

fn trace(desk: &Desk, arguments: &str) -> Value {
    desk.weir(&format!("trace --flows f.flows --json {arguments}")).json()
}

fn step<'a>(trace: &'a Value, kind: &str) -> &'a Value {
    let found = trace["steps"].as_array().unwrap().iter().find(|step| step["step"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {trace}"))
}

#[test]
fn shows_every_rule_and_what_it_does() {
    let desk = Desk::new(
        "ip,actions=ct(commit,table=1,nat(dst=10.0.0.9:8080))\n\ntable=1,actions=1,resubmit(,2),mod_vlan_vid:7,local",
    );
    let expected = "\
packet: in_port=1,tcp,dl_src=02:00:c0:00:02:01,dl_dst=02:00:0a:00:00:01,nw_src=192.0.2.1,nw_dst=10.0.0.1,nw_ttl=64,\
tp_src=49152,tp_dst=80,tcp_flags=syn

table 0: f.flows:1
    ip,actions=ct(commit,table=1,nat(dst=10.0.0.9:8080))
    -> ct in zone 0: +new+trk+dnat, committed
    -> nat: now tcp 192.0.2.1:49152 > 10.0.0.9:8080

table 1: f.flows:3
    table=1,actions=1,resubmit(,2),mod_vlan_vid:7,local
    -> not sent back to the port that it came in on

table 2: no rule matches

back in table 1: f.flows:3
    -> sent to port LOCAL
         dl_vlan: none -> 7
         dl_vlan_pcp: none -> 0
         nw_dst: 10.0.0.1 -> 10.0.0.9
         tp_dst: 80 -> 8080
         length: 54 -> 58

verdict: forwarded to port LOCAL
";
    assert_eq!(desk.weir("trace --flows f.flows tcp,nw_dst=10.0.0.1,tp_dst=80").success(), expected);
}

#[test]
fn a_drop_has_a_reason() {
    let desk = Desk::new(FIREWALL);
    for (packet, verdict, reason) in [
        ("tcp6,ipv6_dst=fd00::80,tp_dst=443", "forwarded", json!(null)),
        ("tcp6,ipv6_dst=fd00::80,tp_dst=22", "dropped", json!("rule")),
        ("mpls", "dropped", json!("no_rule")),
        ("tcp,tcp_flags=syn|fin", "dropped", json!("tcp_flags")),
        ("udp,nw_frag=later", "held", json!(null)),
        ("in_port=2 020000000002020000000001080045", "dropped", json!("malformed_network")),
    ] {
        let trace = trace(&desk, packet);
        assert_eq!((&trace["verdict"], &trace["reason"]), (&json!(verdict), &reason), "{packet}");
    }
}

#[test]
fn a_state_can_be_assumed() {
    let desk = Desk::new(FIREWALL);
    let reply = "in_port=2,tcp,tcp_flags=syn|ack";
    assert_eq!(trace(&desk, reply)["verdict"], "dropped");
    for state in ["trk,est,rpl", "+est+rpl-new", "est|rpl"] {
        let trace = trace(&desk, &format!("{reply} --ct-state {state}"));
        let ct = json!({"step": "ct", "zone": 0, "state": "+est+rpl+trk", "committed": false, "invalid": null});
        assert_eq!((step(&trace, "ct"), &trace["verdict"]), (&ct, &json!("forwarded")));
    }

    let desk = Desk::new("ip,actions=ct(table=1)\ntable=1,ct_state=+rpl,tcp,ct_nw_proto=6,ct_tp_dst=80,actions=1");
    assert_eq!(trace(&desk, &format!("{reply},tp_src=80 --ct-state est,rpl"))["verdict"], "forwarded");
}

#[test]
fn a_payload_is_inspected() {
    let desk = Desk::new("actions=sec_dpi(patterns=words,policy=discard),2");
    desk.write("words", "attack\n");
    for protocol in ["udp", "tcp", "udp6", "tcp6"] {
        assert_eq!(trace(&desk, &format!("{protocol} --payload hello"))["verdict"], "forwarded", "{protocol}");
        let trace = trace(&desk, &format!("{protocol} --payload an-attack"));
        assert_eq!((&step(&trace, "inspect")["fired"], &trace["reason"]), (&json!(true), &json!("sec_dpi")));
    }
}

#[test]
fn the_packet_and_the_frame_of_a_trace_can_be_traced_again() {
    let desk = Desk::new("actions=dec_ttl,2");
    let first = trace(&desk, "in_port=7,udp6,dl_vlan=3,nw_tos=32,tp_dst=53");
    assert_eq!(step(&first, "output")["changes"], json!([{"field": "nw_ttl", "from": "64", "to": "63"}]));
    assert_eq!(trace(&desk, first["packet"].as_str().unwrap()), first);
    assert_eq!(trace(&desk, &format!("in_port=7 {}", first["frame"].as_str().unwrap())), first);
}

#[test]
fn rules_that_loop_end_in_a_short_trace() {
    let text = Desk::new("actions=resubmit(,0)").weir("trace --flows f.flows arp").success();
    assert!(text.lines().count() < 400 && text.ends_with("(too_many_lookups)\n"), "{text}");
}

#[test]
fn what_describes_no_packet_is_refused() {
    let desk = Desk::new("actions=2");
    for (arguments, cause) in [
        ("--flows f.flows tp_dst=80", "needs a rule that matches only TCP"),
        ("--flows f.flows ip,nw_dst=10.0.0.0/8", "not a mask"),
        ("--flows f.flows ip,ct_state=+trk", "--ct-state"),
        ("--flows f.flows ip --ct-state established", "the choices are new, est"),
        ("--flows f.flows 020000000002020000000001080", "odd number"),
        ("--flows f.flows tcp 0200000000020200000000010800", "only in_port"),
        (&format!("--flows f.flows udp --payload {}", "x".repeat(70_000)), "longer than"),
        ("tcp --name nobody", "no switch named nobody"),
    ] {
        let said = desk.weir(&format!("trace {arguments}")).refusal();
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_running_switch_answers_from_its_live_connections() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let open = "table=2,priority=9,tcp,actions=ct(commit),2\ntable=2,priority=9,tcp6,actions=ct(commit),2\n";
    lab.write("f.flows", [FIREWALL, open].concat())?;
    let weir = Weir::start(&lab, WEIR, "--flows f.flows --port 1=p1 --port 2=p2 --workers 2")?;
    for (address, protocol, ip) in [(IpAddr::from(server.ipv4), "tcp", "nw"), (server.ipv6.into(), "tcp6", "ipv6")] {
        let listener = server.enter(|| TcpListener::bind((address, 80)))??;
        let mut stream = client.enter(|| TcpStream::connect_timeout(&SocketAddr::new(address, 80), PATIENCE))??;
        stream.write_all(b"hello")?;
        let (mut accepted, peer) = listener.accept()?;
        accepted.read_exact(&mut [0; 5])?;

        let reply = |port: u16| {
            let addresses = format!("{ip}_src={address},{ip}_dst={}", peer.ip());
            weir.ask(&format!(
                "trace in_port=2,{protocol},{addresses},tp_src={port},tp_dst={},tcp_flags=ack",
                peer.port()
            ))
        };
        let (known, stranger) = (reply(80)?, reply(81)?);
        assert_eq!((&step(&known, "ct")["state"], &known["verdict"]), (&json!("+est+rpl+trk"), &json!("forwarded")));
        assert_eq!((&step(&stranger, "ct")["state"], &stranger["verdict"]), (&json!("+new+trk"), &json!("dropped")));
    }
    Ok(())
}

#[test]
fn shows_the_clock_the_way_out_and_the_answer() {
    let desk = Desk::new("actions=clock(zone=Asia/Kathmandu),normal(table=1)\ntable=1,out_port=2,actions=reject");
    let told = desk.weir("trace --flows f.flows tcp,out_port=2,minute_of_week=1501").success();
    for line in [
        "-> clock: Tuesday 01:01, minute 1501 of the week\n",
        "-> normal: the receiver is at port 2\n",
        "-> answered on port 1: tcp,dl_src=02:00:c0:00:02:02,",
        "tcp_flags=rst|ack\n\nverdict: dropped",
    ] {
        assert!(told.contains(line), "{told}");
    }
    // That zone is 5:45 ahead of UTC, and 1970 began on a Thursday.
    let minute = || (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 + 3 * 1440 + 345) % 10_080;
    let (before, untold, after) = (minute(), trace(&desk, "tcp"), minute());
    let read = step(&untold, "clock")["minute_of_week"].as_u64().unwrap();
    assert!((read + 10_080 - before) % 10_080 <= (after + 10_080 - before) % 10_080, "{untold}");
    assert_eq!(step(&untold, "normal")["flooded"], true);
}
