//! Open vSwitch under `weir controller`: connections, queues and the flood guard.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::{Conversation, Datagrams, Ping, Session, WORDS, echo, expect, udp_socket, wait_for_ping};
use weir_lab::{Host, Network, PATIENCE, RawSocket, needs_root, wait_until};
use weir_wire::build::{Draft, arp};
use weir_wire::numbers::tcp::SYN;

use crate::events;

const WEIR: &str = env!("CARGO_BIN_EXE_weir");
const CONTROLLER: &str = "weir.yaml --state-dir state --events events.json";

const POLICY: &str = r#"
version: 1
fabric:
  switches: { l1: { dpid: 1 }, l2: { dpid: 2 }, l3: { dpid: 3 }, s1: { dpid: a1 }, s2: { dpid: a2 } }
ports:
  one: { interface: p1, vlan: 10, net: [198.18.0.1, "fd00::1"] }
  two: { interface: p2, vlan: 10 }
  servers: { interface: p3, vlan: 10, rate: 100M, queues: { voice: { min: 5M }, backup: { max: 40M } } }
  far: { interface: p4, vlan: 10 }
rules:
  - { name: telnet, service: [tcp/23, udp/23], action: reject }
  - { name: news, to: { port: [servers, far] }, service: udp/5353, action: allow }
  - { name: calls, service: tcp/5060, queue: voice, action: allow }
  - { name: rest, from: { port: [one, far] }, to: { port: [servers, far] }, action: allow }
"#;

/// The flows of a bridge whose cookies begin with this byte.
fn flows(network: &Network, bridge: &str, owner: u8) -> Result<Vec<String>> {
    let filter = format!("cookie={:#x}/{:#x}", u64::from(owner) << 56, 0xff_u64 << 56);
    let listed = network.ovs()?.ofctl(&format!("-O OpenFlow13 --no-stats dump-flows {bridge} {filter}"))?;
    Ok(listed.lines().map(Into::into).collect())
}

fn calls(network: &Network, bridge: &str) -> Vec<String> {
    flows(network, bridge, 0xe1).unwrap().into_iter().filter(|flow| flow.contains("=5060")).collect()
}

fn wait_for_refusal(network: &Network, port: u16) -> Result<Value> {
    let find = || events(network, "refusal").into_iter().find(|event| event["dest_port"] == port);
    wait_until(&format!("port {port} is refused"), || find().is_some())?;
    Ok(find().unwrap())
}

fn datagram_error(from: &Host, to: SocketAddr) -> Result<ErrorKind> {
    let socket = udp_socket(from, from.ipv4, 0)?;
    socket.connect(to)?;
    socket.send(WORDS)?;
    Ok(socket.recv(&mut [0]).unwrap_err().kind())
}

#[test]
fn each_connection_has_a_network_of_its_own() -> Result<()> {
    needs_root!();
    let mut network = Network::new(WEIR)?;
    network.stock("l1", 1).stock("l2", 2).weir("l3", 3, "").stock("s1", 0xa1).stock("s2", 0xa2);
    network.link("l1", "s1")?.link("l1", "s2")?.link("l2", "s1")?.link("l2", "s2")?.link("l3", "l2")?;
    let [one, two, server, far] =
        [(1, "l1"), (2, "l1"), (3, "l2"), (4, "l3")].map(|(n, at)| network.host(n, at).unwrap());
    network.lab.write("weir.yaml", POLICY)?;
    let mut controller = network.controller(1, CONTROLLER)?;
    network.start(1)?;
    wait_until("all links are known", || network.ask("c1", "status").unwrap()["links"] == 5)?;
    wait_for_ping(&one, server.ipv4)?;
    wait_for_ping(&one, far.ipv4)?;

    echo(&one, &server, server.ipv4, 200_000)?;
    echo(&one, &server, server.ipv6, 20_000)?;
    echo(&one, &far, far.ipv4, 20_000)?;
    echo(&far, &server, server.ipv4, 20_000)?;
    Ping::open(&one, server.ipv6.into())?.talk()?;
    for address in server.addresses() {
        Datagrams::open(&one, &server, 0, (address, 0).into())?.exchange(&[7; 4000])?;
    }
    let rejected = one.enter(|| TcpStream::connect_timeout(&(server.ipv4, 23).into(), PATIENCE))?;
    assert_eq!(rejected.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(datagram_error(&one, (server.ipv4, 23).into())?, ErrorKind::HostUnreachable);
    assert_eq!(datagram_error(&one, (server.ipv4, 9).into())?, ErrorKind::ConnectionRefused);

    // What is denied, forged or for other ports was sent before what arrives.
    let [at_two, at_server, at_far] =
        [&two, &server, &far].map(|host| udp_socket(host, Ipv4Addr::UNSPECIFIED, 5353).unwrap());
    let unwanted = udp_socket(&server, server.ipv4, 7)?;
    udp_socket(&two, two.ipv4, 0)?.send_to(b"denied", (server.ipv4, 7))?;
    assert_eq!(wait_for_refusal(&network, 7)?["reason"], "no_rule");
    let forged = Draft::udp((one.ipv4, 5).into(), (server.ipv4, 5353).into()).macs(two.mac(), server.mac());
    RawSocket::open(&two, "eth0")?.send(&forged.payload(b"other").finish())?;
    let announcer = udp_socket(&one, one.ipv4, 0)?;
    announcer.set_broadcast(true)?;
    for _ in 0..2 {
        announcer.send_to(WORDS, "198.18.0.255:5353")?;
        [&at_server, &at_far].into_iter().try_for_each(|socket| expect(socket, 0, WORDS))?;
    }
    for socket in [at_two, unwanted] {
        socket.set_nonblocking(true)?;
        assert!(socket.recv(&mut [0]).is_err());
    }

    let call = Session::open(&one, &server, (server.ipv4, 5060).into())?;
    let (used, other) = if calls(&network, "s1").is_empty() { ("s2", "s1") } else { ("s1", "s2") };
    let all = ["l1", used, "l2", other].map(|bridge| calls(&network, bridge));
    assert_eq!(all.each_ref().map(Vec::len), [2, 2, 2, 0]);
    assert!(
        all.concat().iter().all(|flow| flow.contains("set_queue:2") && flow.contains("idle_timeout=60")),
        "{all:?}"
    );
    let missing = || network.ask("c1", "status").unwrap()["stock"]["switches"]["l2"]["missing_queues"].clone();
    wait_until("two queues are missed", || missing().as_array().is_some_and(|queues| queues.len() == 2))?;
    network.ovs()?.vsctl(
        "set Port p3 qos=@qos -- --id=@qos create QoS type=linux-htb other_config:max-rate=100000000 queues:0=@default \
         queues:2=@voice -- --id=@default create Queue other_config:priority=1 -- --id=@voice create Queue other_config:min-rate=5000000",
    )?;

    network.set_link("l2", used, false)?;
    wait_until("the call takes the other spine", || [used, other].map(|it| calls(&network, it).len()) == [0, 2])?;
    call.talk()?;
    wait_until("one queue is missed", || missing() == json!([{"port": 4, "name": "backup", "queue": 1}]))?;

    controller.stop()?;
    call.talk()?;
    let _controller = network.controller(1, CONTROLLER)?;
    wait_for_ping(&far, server.ipv6)?;
    wait_until("l1 has told of its flows", || {
        network.ask("c1", "status").unwrap()["stock"]["switches"]["l1"]["flows"].as_u64() > Some(1)
    })?;
    call.talk()?;

    network.lab.write("weir.yaml", POLICY.replace("queue: voice, action: allow", "action: reject"))?;
    network.ask("c1", "reload")?;
    assert_eq!(wait_for_refusal(&network, 5060)?["cut"], true);
    wait_until("the call's flows are gone", || ["l1", other, "l2"].iter().all(|it| calls(&network, it).is_empty()))?;
    let [mut client, _] = call.ends();
    wait_until("the call is reset", || std::io::Write::write(&mut client, WORDS).is_err())?;
    assert_eq!(client.read(&mut [0]).unwrap_or(0), 0);
    Ok(())
}

#[test]
fn floods_are_blocked_and_others_still_connect() -> Result<()> {
    needs_root!();
    let mut network = Network::new(WEIR)?;
    network.stock("l1", 1);
    let [flooder, victim, server] = [1, 2, 3].map(|number| network.host(number, "l1").unwrap());
    let policy = "version: 1\nports: { all: { interface: 'p*' } }\nrules: [{ action: allow }]\nfabric:\n  \
        switches: { l1: { dpid: 1, table_size: 40 } }\n  guard: { threshold: 50, new_hosts: 20, window: 1h, for: 1h }\n";
    network.lab.write("weir.yaml", policy)?;
    let _controller = network.controller(1, CONTROLLER)?;
    network.start(1)?;
    wait_for_ping(&flooder, server.ipv4)?;
    let (running, wire) =
        (Session::open(&victim, &server, (server.ipv4, 444).into())?, RawSocket::open(&flooder, "eth0")?);

    let flood = |blocks: usize, frame: &dyn Fn(u16) -> Vec<u8>| {
        let mut numbers = 1..;
        wait_until("the flood is blocked", || {
            numbers.by_ref().take(20).for_each(|number| wire.send(&frame(number)).unwrap());
            events(&network, "guard").len() >= blocks
        })
    };
    let syn = |port| Draft::tcp((victim.ipv4, port).into(), (server.ipv4, 443).into()).flags(SYN);
    flood(1, &|port| syn(port).macs(flooder.mac(), server.mac()).finish())?;
    let stranger = |number: u16| [6, 0, 0, 0, (number >> 8) as u8, number as u8];
    flood(2, &|number| arp(1, (stranger(number), [198, 18, 0, 200].into()), ([0; 6], [198, 18, 0, 201].into())))?;

    Session::open(&victim, &server, (server.ipv4, 443).into())?.talk()?;
    running.talk()?;
    echo(&flooder, &server, server.ipv4, 10)?;
    let mut blocks = flows(&network, "l1", 0xe3)?;
    blocks.sort();
    let narrow = "tcp,in_port=1,dl_src=02:00:00:00:00:01,nw_src=198.18.0.2,nw_dst=198.18.0.3,tp_dst=443 actions=drop";
    assert!(
        blocks.len() == 2 && blocks[0].ends_with("in_port=1 actions=drop") && blocks[1].ends_with(narrow),
        "{blocks:?}"
    );
    assert!(flows(&network, "l1", 0xe1)?.len() <= 40);
    let status = network.ask("c1", "status")?;
    assert_eq!(status["guard"]["blocks"][0]["from"]["interface"], "p1");
    assert!(status["stock"]["displaced"].as_u64() > Some(0), "{status}");
    Ok(())
}

#[test]
fn tune_gives_error_rates_and_refuses_nonsense() -> Result<()> {
    let tune =
        |flags: &str| Command::new(WEIR).args(["controller", "tune", "--hosts", "100"]).args(flags.split(' ')).output();
    let documented = "--rate 1 --attack-rate 10 --window 5 --threshold 20";
    let text = String::from_utf8(tune(documented)?.stdout)?;
    assert!(include_str!("../../docs/stock.md").contains(&format!("{documented}\n{text}```")), "{text}");
    let picked: Value = serde_json::from_slice(&tune("--rate 1 --json")?.stdout)?;
    assert!(picked["threshold"] == 22 && picked["false_positive"].as_f64() < Some(1e-5), "{picked}");
    for (flags, blamed) in [
        ("--rate nan", "--rate"),
        ("--rate -1", "--rate"),
        ("--rate 1e308", "at most 10000000"),
        ("--rate 1 --window 0", "--window"),
        ("--rate 1 --threshold 0", "--threshold"),
        ("--rate 2 --attack-rate 2", "--attack-rate"),
    ] {
        let output = tune(flags)?;
        assert!(output.status.code() == Some(2) && String::from_utf8(output.stderr)?.contains(blamed), "{flags}");
    }
    Ok(())
}
