//! weir as the engine of Open vSwitch.

use std::cell::Cell;
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::Result;
use weir_lab::traffic::{Conversation, Datagrams, Session, udp_socket, wait_for_ping};
use weir_lab::{Host, Network, RawSocket, needs_root, wait_until};

const ACTIVE: &str = "
version: 1
fabric:
  switches: { a: { dpid: 1 }, b: { dpid: 2 } }
  engines: { e1: { dpid: e1 }, e2: { dpid: e2 } }
ports:
  office: { interface: 'p*', vlan: 10 }
groups:
  servers: ['198.18.0.1', 'fd00::1']
functions:
  ids: { kind: ids, switch: a, ports: [p8, p9], on_failure: open }
chains:
  watch: [ids]
rules:
  - { service: icmp, action: allow }
  - { to: servers, service: tcp/22, app: ssh, action: deny }
  - { name: copies, to: servers, service: tcp/873, chain: watch, action: allow }
  - { from: { port: office }, to: servers, service: [tcp/22, udp/53], action: allow }
";
const PASSIVE: &str = "
version: 1
fabric:
  switches: { a: { dpid: 1 } }
  engines: { e1: { dpid: e1, mode: passive } }
ports:
  office: { interface: 'p*' }
rules:
  - { service: icmp, action: allow }
  - { to: 198.18.0.1, service: tcp/22, app: ssh, action: deny }
  - { to: 198.18.0.1, service: tcp/22, midstream: true, action: allow }
  - { to: 198.18.0.1, service: udp/53, action: allow }
";
const FIRST_GROUP: &str = "group_id=536870912,";
const BANNER: &[u8] = b"SSH-2.0-OpenSSH_9.2\r\n";
const BYPASS: &str = "cookie=0xe200000000000000/0xff00000000000000";
const VERDICT: &str = "cookie=0xe400000000000000/0xff00000000000000";

fn flows(network: &Network, filter: &str) -> Vec<String> {
    let all = network.ovs().and_then(|ovs| ovs.ofctl(&format!("-O OpenFlow13 dump-flows a {filter}")));
    all.unwrap().lines().skip(1).map(Into::into).collect()
}

fn cookies(network: &Network) -> Vec<String> {
    let mut all = Vec::from_iter(flows(network, BYPASS).iter().filter_map(|flow| Some(flow.split_once(',')?.0.into())));
    all.sort();
    all
}

/// Until the switch's first group has a bucket for each.
fn wait_for_engines(network: &Network, switch: &str, engines: usize) -> Result<()> {
    let groups = || network.ovs()?.ofctl(&format!("-O OpenFlow13 dump-groups {switch}"));
    let is_full = |line: &str| line.contains(FIRST_GROUP) && line.matches("bucket=").count() == engines;
    wait_until("the engines are found", || groups().is_ok_and(|text| text.lines().any(is_full)))
}

fn seen_by(network: &Network, engine: &str) -> Result<u64> {
    Ok(network.ask(engine, "status")?["ports"][0]["rx_bytes"].as_u64().expect("a port counts bytes"))
}

fn open(client: &Host, server: &Host, port: u16) -> Result<Session> {
    Session::open(client, server, (server.ipv4, port).into())
}

/// The server sends from its service's port, unasked, and then what it has been asked for.
fn assert_only_replies_pass(client: &Host, server: &Host) -> Result<()> {
    let (bystander, asked) =
        (udp_socket(client, client.ipv4, 5000)?, Datagrams::open(client, server, 0, (server.ipv4, 53).into())?);
    asked.ends()[1].send_to(b"unasked", bystander.local_addr()?)?;
    asked.talk()?;
    bystander.set_nonblocking(true)?;
    assert!(bystander.recv(&mut [0]).is_err());
    Ok(())
}

fn assert_silent(mut end: &std::net::TcpStream) -> Result<()> {
    end.set_read_timeout(Some(Duration::from_millis(100)))?;
    assert!(end.read(&mut [0]).is_err());
    Ok(())
}

#[test]
fn active_engines_judge_lend_and_stand_in_for_each_other() -> Result<()> {
    needs_root!();
    let mut network = Network::new(env!("CARGO_BIN_EXE_weir"))?;
    network.stock("a", 1).stock("b", 2).weir("e1", 0xe1, "").weir("e2", 0xe2, "");
    network.link("a", "b")?.link("a", "e1")?.link("a", "e2")?.link("b", "e1")?;
    let (server, near, far) = (network.host(1, "a")?, network.host(2, "a")?, network.host(5, "b")?);
    let (requests, _replies) = (network.host(8, "a")?, network.host(9, "a")?);
    network.lab.write("weir.yaml", ACTIVE)?;
    let mut controller = network.controller(1, "weir.yaml --state-dir state")?;
    network.start(1)?;
    wait_for_engines(&network, "a", 2)?;
    wait_for_engines(&network, "b", 1)?;
    for client in [&near, &far] {
        wait_for_ping(client, server.ipv4)?;
    }

    let transfer = open(&near, &server, 873)?;
    let sent = Cell::new(0);
    let copy = |length| transfer.copy(length).map(|()| sent.update(|sent| sent + 2 * length as u64));
    wait_until("the transfer is lent", || copy(20_000).is_ok() && cookies(&network).len() == 2)?;
    let (lent, seen) = (cookies(&network), || anyhow::Ok(seen_by(&network, "e1")? + seen_by(&network, "e2")?));
    wait_until("it passes the engines by", || {
        let before = seen().unwrap();
        copy(200_000).is_ok() && seen().unwrap() - before < 20_000
    })?;
    let watcher = RawSocket::open(&requests, "eth0")?;
    transfer.exchange(b"for the watcher")?;
    watcher.receive(|frame| frame.ends_with(b"for the watcher"))?;

    // No packet-in can be answered now. Had it been killed, its store might lack the hosts that it has just found.
    controller.stop()?;
    for client in [&near, &far] {
        // Idle flows would end.
        copy(1)?;
        open(client, &server, 22)?.talk()?;
        assert_only_replies_pass(client, &server)?;
    }
    Session::open(&far, &server, (server.ipv6, 22).into())?.talk()?;
    let refused = open(&far, &server, 22)?;
    refused.ends()[0].write_all(BANNER)?;
    assert_silent(refused.ends()[1])?;
    copy(100_000)?;

    let mut controller = network.controller(1, "weir.yaml --state-dir state")?;
    let counted = |engine| -> Option<u64> {
        let all = network.ask(engine, "connections").ok()?;
        let own = all["connections"].as_array()?.iter().find(|one| one["dest_port"] == 873)?;
        Some(own["bytes_toserver"].as_u64()? + own["bytes_toclient"].as_u64()?)
    };
    copy(100_000)?;
    let sent = Some(sent.get());
    wait_until("its engine has the switch's counters", || copy(1).is_ok() && counted("e1").max(counted("e2")) >= sent)?;
    assert_eq!(cookies(&network), lent);
    network.lab.write("weir.yaml", format!("{ACTIVE}  - {{ service: udp/9, action: allow }}\n"))?;
    controller.signal(libc::SIGHUP)?;
    wait_until("the reload recalls it", || cookies(&network).iter().all(|cookie| !lent.contains(cookie)))?;
    transfer.copy(100_000)?;

    controller.stop()?;
    for (dead, alive) in [("e1", "e2"), ("e2", "e1")] {
        network.set_link("a", alive, true)?;
        network.set_link("a", dead, false)?;
        for client in [&near, &far] {
            wait_for_ping(client, server.ipv4)?;
        }
    }
    network.set_link("a", "e1", false)?;
    wait_until("it fails closed", || !weir_lab::traffic::pings(&near, server.ipv4))
}

#[test]
fn a_passive_engine_is_not_waited_for_and_its_verdict_becomes_a_flow() -> Result<()> {
    needs_root!();
    let mut network = Network::new(env!("CARGO_BIN_EXE_weir"))?;
    network.stock("a", 1).weir("e1", 0xe1, "").link("a", "e1")?;
    let (server, client) = (network.host(1, "a")?, network.host(2, "a")?);
    network.lab.write("weir.yaml", PASSIVE)?;
    let mut controller = network.controller(1, "weir.yaml")?;
    network.start(1)?;
    wait_for_engines(&network, "a", 1)?;
    wait_for_ping(&client, server.ipv4)?;
    assert_only_replies_pass(&client, &server)?;

    let (innocent, refused) = (open(&client, &server, 22)?, open(&client, &server, 22)?);
    let [mut near, mut far] = refused.ends();
    near.write_all(BANNER)?;
    far.read_exact(&mut [0; BANNER.len()])?;
    wait_until("the switch drops it", || {
        near.write_all(b"more").is_ok()
            && flows(&network, VERDICT).iter().any(|flow| flow.ends_with("drop") && !flow.contains("n_packets=0,"))
    })?;
    wait_until("the other is lent", || innocent.copy(20_000).is_ok() && cookies(&network).len() == 2)?;

    controller.stop()?;
    network.weirs["e1"].freeze()?;
    let unseen = open(&client, &server, 22).and_then(|session| session.talk());
    network.weirs["e1"].signal(libc::SIGCONT)?;
    unseen
}
