//! weir switches in a fabric, and the commands that read a fabric's policy.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::{Conversation, Datagrams, Session, expect, pings, udp_socket, wait_for_ping};
use weir_lab::{Host, Network, PATIENCE, needs_root, wait_until};

use crate::desk::Desk;
use crate::messages::{dns_answer, dns_query};

const POLICY: &str = "\
version: 1
timezone: Europe/Berlin
resolvers: [198.18.0.4]
classes: site.classes
fabric:
  switches: { left: { dpid: 1 }, right: { dpid: 2 }, spine: { dpid: 3 } }
ports:
  office: { switch: left, interface: p1, vlan: 10, net: [198.18.0.1, 'fd00::1'] }
  servers: { switch: right, interface: p2, vlan: 10 }
  guests: { switch: right, interface: p3, vlan: 20 }
  names: { switch: left, interface: p4, vlan: 10, net: 198.18.0.4, rate: 10M, queues: { urgent: { min: 1M } } }
inspect:
  words: { patterns: words.txt }
rules:
  - { name: ping, service: icmp, time: mon-sun, action: allow }
  - { name: dns, to: 198.18.0.4, service: udp/53, queue: urgent, action: allow }
  - { name: web, from: { port: office }, to: { port: servers }, service: tcp/80, inspect: words, action: allow }
  - { name: back, from: { port: servers }, service: udp/80, inspect: words, action: allow }
  - { name: bulk, from: { port: office }, to: { port: servers }, service: [tcp/81, udp/81], action: allow }
  - { name: chatter, service: udp/82, class: chatty, action: deny }
  - { name: mirrors, to: { dns: '*.example.org' }, service: tcp/443, action: allow }
  - { name: rest, service: tcp, action: reject }
expect:
  - { in_port: office, out_port: servers, service: tcp/80, is: allow }
";
const CLASSES: &str = "class chatty after 2 packets: median(size) < 9B\n";

fn number(network: &Network, switch: &str, pointer: &str) -> u64 {
    network.ask(switch, "status").ok().and_then(|status| status.pointer(pointer)?.as_u64()).unwrap_or(0)
}

/// But for LLDP.
fn packet_ins(network: &Network) -> Result<u64> {
    let mut sum = 0;
    for switch in network.weirs.keys() {
        let dump = network.ask(switch, "flows dump")?;
        let says = |flow: &Value, words| flow["text"].as_str().unwrap().contains(words);
        let asks = dump["flows"].as_array().unwrap().iter().filter(|it| says(it, "CONTROLLER") && !says(it, "0x88cc"));
        sum += asks.map(|flow| flow["packets"].as_u64().unwrap()).sum::<u64>();
    }
    Ok(sum)
}

fn is_rejected(client: &Host, target: impl Into<SocketAddr> + Send, server: &Host) -> Result<bool> {
    let target = target.into();
    let listener = server.enter(|| std::net::TcpListener::bind(target))??;
    let outcome = client.enter(|| TcpStream::connect_timeout(&target, PATIENCE))?;
    // Closing is not enough to free the port: a process that another test is starting may have a copy.
    socket2::SockRef::from(&listener).shutdown(std::net::Shutdown::Both)?;
    Ok(outcome.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused))
}

#[test]
fn weir_switches_enforce_the_policy_by_themselves() -> Result<()> {
    needs_root!();
    let mut network = Network::new(env!("CARGO_BIN_EXE_weir"))?;
    network.weir("left", 1, "--set words=words.txt").weir("right", 2, "").weir("spine", 3, "");
    network.link("left", "spine")?.link("right", "spine")?;
    let (client, server) = (network.host(1, "left")?, network.host(2, "right")?);
    let (guest, resolver) = (network.host(3, "right")?, network.host(4, "left")?);
    for (name, text) in [("weir.yaml", POLICY), ("words.txt", "/etc/passwd\n"), ("site.classes", CLASSES)] {
        network.lab.write(name, text)?;
    }
    let mut controller = network.controller(1, "weir.yaml")?;
    network.start(1)?;
    let count = |switch, pointer| number(&network, switch, pointer);
    wait_for_ping(&client, server.ipv4)?;
    wait_for_ping(&client, server.ipv6)?;
    wait_for_ping(&server, resolver.ipv4)?;

    assert!(!pings(&guest, server.ipv4) && !pings(&guest, client.ipv4), "it is in another VLAN");
    guest.run("ip link set eth0 down")?;
    server.run("ip address add 198.18.0.1/32 dev lo")?;
    udp_socket(&server, client.ipv4, 0)?.send_to(b"forged", (resolver.ipv4, 53))?;
    server.run("ip address del 198.18.0.1/32 dev lo")?;
    wait_until("the forgery is dropped at its own edge", || count("right", "/drops/spoofed") > 0)?;
    let queues = network.ask("left", "status")?["ports"][2]["queues"].to_string();
    assert!(queues.contains("urgent"), "{queues}");

    let asked = packet_ins(&network)?;
    let web = Session::open(&client, &server, (server.ipv4, 80).into())?;
    web.exchange(b"GET /etc/passwd")?;
    assert!(is_rejected(&client, (server.ipv4, 23), &server)?);
    assert!(is_rejected(&server, (client.ipv4, 80), &client)?);
    assert_eq!(packet_ins(&network)?, asked);
    wait_until("each direction has raised an alert", || count("left", "/alerts") == 2)?;
    assert_eq!(count("right", "/alerts"), 0);

    // The server's own connections are for `right` to inspect, which cannot.
    udp_socket(&server, server.ipv4, 0)?.send_to(b"hello", (client.ipv4, 80))?;
    wait_until("what needs the set is dropped", || count("right", "/drops/no_set") == 1)?;
    let status = network.ask("c1", "status")?.to_string();
    assert_eq!(status.matches("--set words=words.txt").count(), 1, "{status}");

    let (bulk, stream) = ((server.ipv4, 81).into(), Session::open(&client, &server, (server.ipv4, 81).into())?);
    let datagrams = Datagrams::open(&client, &server, 0, bulk)?;
    for switch in ["left", "right", "spine"] {
        wait_until(&format!("the kernel of {switch} forwards both directions"), || {
            let before = count(switch, "/kernel/forwarded");
            (0..10).all(|_| stream.talk().is_ok()) && count(switch, "/kernel/forwarded") >= before + 20
        })?;
    }
    network.lab.write("weir.yaml", POLICY.replace("words.txt }", "words.txt, dos: { time: 1s } }"))?;
    let refusal = format!("{:#}", network.ask("c1", "reload").unwrap_err());
    assert!(refusal.contains("weir.yaml:13"), "no switch would take that detector: {refusal}");
    network.lab.write("weir.yaml", POLICY.replace("[tcp/81, udp/81]", "udp/81"))?;
    network.ask("c1", "reload")?;
    wait_until("the reload has cut the stream", || stream.ends()[0].write_all(b".").is_err())?;
    web.talk().and(datagrams.talk())?;

    controller.stop()?;
    web.talk().and(datagrams.talk())?;
    Session::open(&client, &server, (server.ipv6, 80).into())?.talk()?;
    assert!(is_rejected(&client, (server.ipv4, 443), &server)?);
    // Only the client's edge sees the lookup, and nobody is left to tell the server's.
    let (asker, answerer) = (udp_socket(&client, client.ipv4, 0)?, udp_socket(&resolver, resolver.ipv4, 53)?);
    asker.send_to(&dns_query("deb.example.org", server.ipv4.into()), (resolver.ipv4, 53))?;
    let answer = dns_answer("deb.example.org", server.ipv4.into());
    answerer.send_to(&answer, answerer.recv_from(&mut [0])?.1)?;
    expect(&asker, 0, &answer)?;
    Session::open(&client, &server, (server.ipv4, 443).into())?.talk()
}

fn desk() -> Desk {
    let desk = Desk::with("weir.yaml", POLICY);
    desk.write("words.txt", "/etc/passwd\n");
    desk.write("site.classes", CLASSES);
    desk
}

#[test]
fn a_fabrics_policy_is_checked_compiled_and_replayed_but_not_run() {
    let desk = desk();
    assert!(desk.weir("check weir.yaml").success().starts_with("ok: 8 rules, 1 test"));
    let tables = desk.weir("compile weir.yaml").success();
    assert!(tables.contains("needs --set words=words.txt\n") && tables.contains("sec_dpi(patterns=words,"), "{tables}");
    let syn =
        |port| weir_wire::build::Draft::tcp(([198, 18, 0, 1], 999).into(), ([198, 18, 0, 2], port).into()).finish();
    weir_capture::save(&desk.path("day.pcap"), [(1, syn(80)), (2, syn(23))]).unwrap();
    let report = desk.weir("replay day.pcap --policy weir.yaml --json").json();
    assert_eq!((&report["forwarded"], &report["dropped"]), (&json!(1), &json!(1)));
    let refusal = desk.weir("run weir.yaml --name refused-fabric").refusal();
    assert!(refusal.contains("weir.yaml:6") && refusal.contains("`weir controller`"), "{refusal}");
}

#[test]
fn a_diff_names_what_has_changed_of_the_switches() {
    let desk = desk();
    for (from, to, key) in [
        ("dpid: 3", "dpid: 4", "fabric.switches.spine.dpid"),
        ("dpid: 3", "dpid: 3, table_size: 9", "fabric.switches.spine.table_size"),
        ("fabric:\n", "fabric:\n  engines: { e: { dpid: e } }\n", "fabric.engines.e.mode"),
        ("switch: right, interface: p3", "switch: [left, right], interface: p3", "ports.guests.switch"),
    ] {
        desk.write("new.yaml", POLICY.replace(from, to));
        let outcome = desk.weir("diff weir.yaml new.yaml");
        assert!(outcome.code == Some(1) && outcome.stdout.contains(key), "{key}: {}", outcome.stdout);
    }
}
