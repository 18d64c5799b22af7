//! The control socket and its commands, signals, and several switches on one machine.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::{Host, Lab, Namespace, Process, READY, Weir, assert_says, needs_root, repeating};

use crate::{BINARY, NORMAL, TRACKING, TWO_PORTS, silent_hosts, start, udp_socket, wait_for_status};
use weir_lab::traffic::{echo, pings};

/// Opens a UDP connection to each of the server's first `count` ports.
pub fn open_connections(weir: &Weir, client: &Host, server: &Host, count: u16) -> Result<()> {
    let sender = udp_socket(client, client.ipv4, 50_000)?;
    for port in 1..=count {
        sender.send_to(b"x", (server.ipv4, port))?;
        // No more at a time than a ring holds.
        if port % 400 == 0 || port == count {
            wait_for_status(weir, "/connections/open", port)?;
        }
    }
    Ok(())
}

#[test]
fn reloads_good_and_bad_lose_no_packet() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, NORMAL, &format!("{TWO_PORTS} --workers 2"))?;
    let (near, far) = (udp_socket(&client, client.ipv4, 7)?, udp_socket(&server, server.ipv4, 7)?);
    // A ping of our own, which waits for each answer however busy the machine is, and never sends twice.
    let ping = || {
        for (from, to) in [(&near, &far), (&far, &near)] {
            from.send_to(b"x", to.local_addr()?)?;
            to.recv(&mut [0])?;
        }
        Ok(())
    };
    let reload = || {
        for rules in (1..=10).map(|round| round * 200) {
            let others: String = (1000..1000 + rules).map(|port| format!("tcp,tp_dst={port},actions=drop\n")).collect();
            lab.write("test.flows", format!("{others}priority=1,actions=flood"))?;
            assert_eq!(weir.ask("reload")?["rules"], rules + 1);
            lab.write("test.flows", "actions=drop\nip,nw_dts=10.0.0.1,actions=drop")?;
            assert_says(&weir.refusal("reload")?, "test.flows:2:");
        }
        assert_says(&weir.text("status")?, "the last reload was refused: test.flows:2:");
        lab.write("test.flows", "icmp,actions=drop\npriority=1,actions=flood")?;
        weir.process.signal(libc::SIGHUP)?;
        weir.process.wait_for_output("reloaded test.flows: 2 rules")
    };
    repeating(Duration::ZERO, ping, reload)?;
    let status = weir.ask("status")?;
    assert!(status["reload_error"].is_null() && status["forwarded"].as_u64() > Some(20), "{status}");
    assert!(!pings(&client, server.ipv4));
    Ok(())
}

#[test]
fn every_worker_has_the_new_rules_when_a_reload_returns() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, "udp,actions=flood", &format!("{TWO_PORTS} --workers 4"))?;
    let sender = udp_socket(&client, client.ipv4, 9)?;
    lab.write("test.flows", "udp,actions=drop")?;
    weir.text("reload")?;
    (1..=100).try_for_each(|port| sender.send_to(b"x", (server.ipv4, port)).map(drop))?;
    wait_for_status(&weir, "/drops/rule", 100)
}

#[test]
fn status_counts_by_port_reason_and_rule() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let flows = "# comment\ncookie=0x2a,udp,tp_dst=9,actions=goto_table:3\ntable=3,actions=output:2";
    let weir = start(&lab, flows, &format!("{TWO_PORTS} --workers 2"))?;
    let (sender, _receiver) = (udp_socket(&client, client.ipv4, 9)?, udp_socket(&server, server.ipv4, 9)?);
    [10, 10, 9, 9, 9].into_iter().try_for_each(|port| sender.send_to(&[0; 58], (server.ipv4, port)).map(drop))?;
    wait_for_status(&weir, "/forwarded", 3)?;
    wait_for_status(&weir, "/drops", json!({"no_rule": 2}))?;

    let status = weir.ask("status --rules")?;
    let port = |port, rx: u64, tx: u64| {
        json!({"port": port, "interface": format!("p{port}"), "kind": "packet", "link": "up", "mtu": 1500,
            "rx_packets": rx, "rx_bytes": rx * 100, "tx_packets": tx, "tx_bytes": tx * 100, "drops": {},
            "rate": null, "queues": []})
    };
    assert_eq!(status["ports"], json!([port(1, 5, 0), port(2, 0, 3)]));
    assert_eq!(status["tables"], json!([{"table": 0, "rules": 1}, {"table": 3, "rules": 1}]));
    let rule = json!({"table": 0, "priority": 32768, "cookie": 42, "packets": 3, "bytes": 300, "file": "test.flows",
        "line": 2, "text": flows.lines().nth(1)});
    assert_eq!(status["rules"][0], rule);
    let text = weir.text("status --rules")?;
    assert_says(&text, "dropped      2 (no_rule 2)");
    assert_says(&text, "3    300  0x2a    test.flows:2");
    Ok(())
}

#[test]
fn connections_are_listed_once_each_across_pages_and_workers() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, "udp,actions=ct(commit,zone=4)", &format!("{TWO_PORTS} --workers 2"))?;
    let list = |filter: &str| -> Result<Vec<Value>> {
        Ok(serde_json::from_value(weir.ask(&format!("connections {filter}"))?["connections"].take())?)
    };
    assert!(list("")?.is_empty());
    open_connections(&weir, &client, &server, 3000)?;
    let all = list("")?;
    let ports: BTreeSet<_> = all.iter().filter_map(|connection| connection["dest_port"].as_u64()).collect();
    assert_eq!((all.len(), ports.len()), (3000, 3000));
    for (filter, count) in [
        ("--port 53 --host 198.18.0.0/24 --proto udp --zone 4", 1),
        ("--host 198.18.0.2", 3000),
        ("--host 198.18.0.3", 0),
        ("--proto tcp", 0),
        ("--zone 0", 0),
    ] {
        assert_eq!(list(filter)?.len(), count, "{filter}");
    }
    assert_says(&weir.text("connections --port 53")?, "198.18.0.1:50000      198.18.0.2:53");
    Ok(())
}

#[test]
fn a_signal_ends_it_cleanly_with_an_event_for_each_connection() -> Result<()> {
    needs_root!();
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let lab = Lab::new()?;
        let (client, server) = silent_hosts(&lab)?;
        let arguments = format!("{TWO_PORTS} --workers 2 --events events.jsonl");
        let mut weir = start(&lab, "udp,actions=ct(commit)", &arguments)?;
        open_connections(&weir, &client, &server, 1000)?;
        weir.process.signal(signal)?;
        assert!(weir.process.wait()?.success());
        let events = fs::read_to_string(lab.directory().join("events.jsonl"))?;
        assert_eq!(events.matches(r#""event_type":"flow""#).count(), 1000);
        assert_says(&weir.refusal("status")?, "no unnamed switch is running");
    }
    Ok(())
}

#[test]
fn switches_are_told_apart_by_name_or_by_namespace() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let weir = start(&lab, NORMAL, "--state-dir state")?;
    let named = start(&lab, NORMAL, "--name edge")?;
    let namespace = Namespace::new()?;
    let elsewhere = |arguments: &str| {
        let mut command = namespace.command(BINARY);
        command.args(arguments.split(' ')).env("WEIR_RUN_DIR", lab.directory());
        command
    };
    let distant = Process::start(elsewhere("run"), READY)?;
    let status_from_elsewhere =
        |arguments| anyhow::Ok(serde_json::from_slice::<Value>(&elsewhere(arguments).output()?.stdout)?);
    assert_eq!(weir.ask("status")?["pid"], weir.process.id());
    assert_eq!(status_from_elsewhere("status --json --name edge")?["pid"], named.process.id());
    let name = status_from_elsewhere("status --json")?["name"].as_str().unwrap().to_owned();
    assert_eq!(weir.ask(&format!("status --name {name}"))?["pid"], distant.id());

    assert_says(&weir.refusal("run --name edge")?, "a switch named edge is already running");
    assert_says(&weir.refusal("run --name core --state-dir state")?, "another switch is using the state");
    assert_says(&weir.refusal("status --name core")?, "no switch named core is running; --name can choose edge");
    assert_says(&weir.text("stop --name core")?, "; --name can choose edge");
    assert_says(&weir.refusal("status --name ../edge")?, "a name has 1 to 48 letters");
    assert_says(&weir.refusal(&format!("reload --name {name}"))?, "started without --flows");
    Ok(())
}

#[test]
fn a_stuck_or_wrong_client_holds_up_nobody() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let weir = start(&lab, TRACKING, &format!("{TWO_PORTS} --name edge"))?;
    let path = lab.directory().join("edge.sock");
    assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, 0o600);
    let send = |request: &[u8]| {
        let mut stream = UnixStream::connect(&path)?;
        // The switch hangs up on a request that is too long before all of it is sent.
        let _ = stream.write_all(request);
        anyhow::Ok(stream)
    };
    let answer = |mut stream: UnixStream| {
        let mut answer = [0; 1000];
        stream.read(&mut answer).map(|length| String::from_utf8_lossy(&answer[..length]).into_owned())
    };
    let post = |length: usize, body: &[u8]| {
        send(&[format!("POST /v1/reload HTTP/1.1\r\ncontent-length: {length}\r\n\r\n").as_bytes(), body].concat())
    };
    let (silent, stuck) = (send(b"GET /v1/st")?, post(2, b"{")?);
    assert_says(&answer(post(1 << 20, &[b' '; 1 << 20])?)?, "at most");
    assert_says(&answer(post(6, b"status")?)?, "malformed");
    assert_says(&answer(send(b"status\n")?)?, "400 Bad Request");
    assert_says(&answer(send(&[&b"GET / HTTP/1.1\r\nlong: "[..], &[b'x'; 1 << 20]].concat())?)?, "431");
    echo(&client, &server, server.ipv4, 100_000)?;
    weir.text("status --name edge")?;
    assert_says(&answer(stuck)?, "did not arrive in time");
    assert_eq!(answer(silent)?, "");
    Ok(())
}
