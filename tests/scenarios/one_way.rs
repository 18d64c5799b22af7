//! Where replies take another way, weir sees half of each connection.

use anyhow::Result;
use weir_engine::SECOND;
use weir_lab::traffic::{Conversation, Session};
use weir_lab::{eventually, output_of, read_events};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::ACK;

use crate::family::Family;
use crate::rig::{CLIENT, Rig, SERVER};
use crate::switch::BINARY;

const STRICT: u16 = 5000;
const LENIENT: u16 = 5001;
const POLICY: &str = "rules:
  - { name: strict, service: tcp/5000, action: allow }
  - { name: lenient, service: tcp/5001, one_way: true, action: allow }";

for_both_families!(only_a_rule_that_says_so_lets_it_pass, its_state_expires);

fn only_a_rule_that_says_so_lets_it_pass(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let weir = rig.enforce(POLICY, "")?;
    send_replies_around(&rig, family)?;
    let session = Session::open(&rig.client, &rig.server, family.socket(SERVER, LENIENT))?;
    session.copy(200_000).and(session.talk()).and(session.close())?;
    assert_eq!(weir.count("/drops/one_way")?, 0);

    // The client takes it for open, and the server never hears that.
    let target = family.socket(SERVER, STRICT);
    let listener = rig.server.enter(|| std::net::TcpListener::bind(target))??;
    let _stream = rig.client.enter(|| std::net::TcpStream::connect(target))??;
    eventually("the last packet of the handshake is dropped", || Ok(weir.count("/drops/one_way")? > 0))?;
    listener.set_nonblocking(true)?;
    assert!(listener.accept().is_err());
    let why = output_of(&mut weir.command(&format!("why {} {} tcp/{STRICT}", family.address(CLIENT), target.ip())))?;
    assert!(why.contains("only one direction") && why.contains("one_way: true"), "{why}");
    Ok(())
}

/// On a capture's clock, so that nobody waits for it.
fn its_state_expires(family: Family) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let segment = |port| Draft::tcp(family.socket(CLIENT, port), family.socket(SERVER, LENIENT));
    let data = |seq| segment(40_000).flags(ACK).seq(seq).ack(1).payload(b"x");
    let packets = [(0, segment(40_000).seq(0)), (50, data(1)), (100, data(2)), (1000, segment(40_001))];
    let [capture, policy, events] = ["half.pcap", "weir.yaml", "eve.json"].map(|name| directory.path().join(name));
    weir_capture::save(&capture, packets.iter().map(|(time, packet)| (time * SECOND, packet.finish())))?;
    std::fs::write(&policy, format!("version: 1\n{POLICY}"))?;
    let mut replay = std::process::Command::new(BINARY);
    output_of(replay.arg("replay").arg(capture).arg("--policy").arg(policy).arg("--events").arg(&events))?;
    let first = &read_events(&events)?[0];
    assert_eq!([&first["flow"]["reason"], &first["weir"]["rule"]], ["timeout", "lenient"], "{first}");
    assert_eq!(first["flow"]["pkts_toserver"], 3);
    Ok(())
}

/// Over a link of their own.
fn send_replies_around(rig: &Rig, family: Family) -> Result<()> {
    rig.server.connect("back", &rig.client, "back")?;
    rig.client.run("ip link set back address 02:00:00:00:00:01")?;
    ["all", "back"].iter().try_for_each(|on| rig.client.sysctl(&format!("net.ipv4.conf.{on}.rp_filter"), "0"))?;
    let (client, server) = (family.address(CLIENT), family.address(SERVER));
    rig.server.run(&format!("ip route add {client} dev back"))?;
    rig.server.run(&format!("ip neighbour replace {client} lladdr 02:00:00:00:00:01 dev back"))?;
    rig.client.run(&format!("ip neighbour replace {server} lladdr 02:00:00:00:00:02 dev eth0")).map(drop)
}
