//! What the switches of a fabric share: detectors' counts, quarantines and names.

#[path = "../../crates/facts/tests/identities/frames.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod frames;

use std::collections::BTreeSet;
use std::net::UdpSocket;

use anyhow::Result;
use serde_json::Value;
use weir_lab::frame::tuple_of;
use weir_lab::traffic::{Session, expect, pings, udp_socket, wait_for_ping};
use weir_lab::{Host, Network, RawSocket, needs_root, wait_until};
use weir_wire::build::Draft;

use self::frames::{Dhcp, lldp};
use crate::events;

const OPEN: u16 = 5000;
const POLICY: &str = "version: 1
fabric:
  switches: { left: { dpid: 1 }, right: { dpid: 2 } }
ports:
  office: { switch: '*', interface: 'p*' }
groups:
  printers: { dhcp_hostname: 'prn-*' }
  cameras: { lldp_name: 'cam-*' }
inspect:
  victims: { vscan: { ports: 10, time: 10m, by: dst, policy: discard } }
  scanners: { vscan: { ports: 3, time: 10m, by: src, policy: quarantine, for: 10m } }
rules:
  - { name: open, service: [icmp, udp/5000], action: allow }
  - { name: spread, service: udp/1000-1999, inspect: victims, action: allow }
  - { name: direct, service: udp/2000-2999, inspect: scanners, action: allow }
  - { name: printing, to: printers, service: udp/5001, action: allow }
  - { name: filming, to: cameras, service: udp/5002, action: allow }
";

/// A host, and what comes in at its link.
struct Target {
    host: Host,
    link: RawSocket,
    open: UdpSocket,
}

impl Target {
    fn new(host: Host) -> Result<Self> {
        Ok(Self { link: RawSocket::open(&host, "eth0")?, open: udp_socket(&host, host.ipv4, OPEN)?, host })
    }

    /// The ports that datagrams reach. One to the open port follows them by the same way.
    fn reached(&self, from: &Host, ports: impl IntoIterator<Item = u16>) -> Result<Vec<u16>> {
        let socket = udp_socket(from, from.ipv4, 0)?;
        ports.into_iter().chain([OPEN]).try_for_each(|port| socket.send_to(b"x", (self.host.ipv4, port)).map(drop))?;
        expect(&self.open, 0, b"x")?;
        let port = |frame: Vec<u8>| tuple_of(&frame).filter(|tuple| tuple.has_ports()).map(|tuple| tuple.dst_port);
        Ok(self.link.arrived().filter_map(port).filter(|&port| port >= 1000 && port != OPEN).collect())
    }
}

fn wait_for_links(network: &Network) -> Result<()> {
    let is_whole = |status: Value| status["in_step"] == true && status["links"] == 1;
    wait_until("the fabric is whole", || network.ask("c1", "status").is_ok_and(is_whole))
}

fn wait_for_quarantine(network: &Network, hosts: usize) -> Result<()> {
    let has_them =
        |name| network.ask(name, "quarantine").is_ok_and(|list| list["hosts"].as_array().map(Vec::len) == Some(hosts));
    wait_until("all agree on the quarantine", || ["left", "right", "c1"].into_iter().all(has_them))
}

fn quarantined(network: &Network, switch: &str) -> u64 {
    network.ask(switch, "status").ok().and_then(|status| status["drops"]["quarantined"].as_u64()).unwrap_or(0)
}

#[test]
fn two_leaves_add_up_a_scan_and_know_each_others_names_and_offenders() -> Result<()> {
    needs_root!();
    let mut network = Network::new(env!("CARGO_BIN_EXE_weir"))?;
    network.weir("left", 1, "--workers 1").weir("right", 2, "--workers 1").link("left", "right")?;
    let (one, two, device) = (network.host(1, "left")?, network.host(2, "right")?, network.host(3, "right")?);
    network.lab.write("weir.yaml", POLICY)?;
    let options = "weir.yaml --state-dir state --events events.json";
    let mut controller = network.controller(1, options)?;
    network.start(1)?;
    wait_for_links(&network)?;
    [&one, &two].into_iter().try_for_each(|host| wait_for_ping(host, device.ipv4))?;
    wait_for_ping(&one, two.ipv4)?;
    let device = Target::new(device)?;

    // Each leaf sees eight ports, and the two together see ten. Then comes the eleventh.
    assert_eq!(device.reached(&one, 1000..1008)?.len() + device.reached(&two, 1002..1010)?.len(), 16);
    assert_eq!(device.reached(&one, [1010])?, [1010]);
    for host in [&one, &two] {
        wait_until("the scan is stopped", || device.reached(host, [1005]).is_ok_and(|ports| ports.is_empty()))?;
    }
    let alerts =
        || BTreeSet::from_iter(events(&network, "alert").iter().map(|it| format!("{} {}", it["switch"], it["value"])));
    wait_until("both have alerted", || alerts().len() >= 2)?;
    assert_eq!(Vec::from_iter(alerts()), [r#""left" 11"#, r#""right" 11"#]);
    let sum = &events(&network, "cluster")[0];
    assert_eq!(
        (&sum["profile"], &sum["address"], sum["value"].as_f64()),
        (&"victims".into(), &"198.18.0.3".into(), Some(11.0))
    );

    // The device's LLDP never leaves its own leaf.
    assert_eq!(device.reached(&one, [5001, 5002])?, [0; 0]);
    let (dhcp, server) = (
        Dhcp { mac: device.host.mac(), address: device.host.ipv4.into(), transaction: 1 },
        RawSocket::open(&two, "eth0")?,
    );
    device.link.pass_to(&server, &dhcp.request("prn-lobby"))?;
    server.pass_to(&device.link, &dhcp.grant(3600))?;
    device.link.send(&lldp(device.host.mac(), "cam-gate", 600))?;
    let has_names = || device.reached(&one, [5001, 5002]).is_ok_and(|ports| ports == [5001, 5002]);
    wait_until("the left leaf goes by both names", has_names)?;

    let scanner = udp_socket(&two, two.ipv4, 0)?;
    (2000..2004).try_for_each(|port| scanner.send_to(b"x", (device.host.ipv4, port)).map(drop))?;
    wait_for_quarantine(&network, 1)?;

    // The left leaf and the controller both lose their memory.
    for process in [network.weirs.get_mut("left").unwrap(), &mut controller] {
        process.crash()?;
    }
    let _controller = network.controller(1, options)?;
    network.restart("left")?;
    wait_for_links(&network)?;
    wait_for_quarantine(&network, 1)?;
    wait_for_ping(&one, device.host.ipv4)?;
    wait_until("the left leaf has the names again", has_names)?;
    udp_socket(&one, one.ipv4, 0)?.send_to(b"x", (two.ipv4, OPEN))?;
    wait_until("it keeps its host from the offender", || quarantined(&network, "left") > 0)?;
    network.ask("left", "quarantine release 198.18.0.2")?;
    wait_for_quarantine(&network, 0)?;
    wait_for_ping(&two, one.ipv4)?;

    // Its count still stands.
    scanner.send_to(b"x", (device.host.ipv4, 2000))?;
    wait_for_quarantine(&network, 1)?;
    assert_eq!(network.ask("c1", "quarantine release 198.18.0.2")?["signature"], "vertical scan");
    wait_for_quarantine(&network, 0)
}

const BESIDE_AN_ENGINE: &str = "version: 1
fabric:
  switches: { a: { dpid: 1 } }
  engines: { e1: { dpid: e1 } }
ports:
  office: { interface: 'p*' }
groups:
  printers: { dhcp_hostname: 'prn-*' }
inspect:
  floods: { dos: { mbps: 0.04, time: 10m, by: src } }
  scanners: { vscan: { ports: 3, time: 10m, by: src, policy: quarantine, for: 10m } }
rules:
  - { name: open, service: [icmp, udp/5000], action: allow }
  - { name: copies, service: tcp/873, inspect: floods, action: allow }
  - { name: direct, service: udp/2000-2999, inspect: scanners, action: allow }
  - { name: printing, from: printers, service: udp/5001, action: allow }
";

#[test]
fn an_engine_sees_a_flood_that_bypasses_it_and_its_quarantine_holds_in_the_stock_switch() -> Result<()> {
    needs_root!();
    let mut network = Network::new(env!("CARGO_BIN_EXE_weir"))?;
    network.stock("a", 1).weir("e1", 0xe1, "--workers 2").link("a", "e1")?;
    let (server, client, stranger) = (network.host(1, "a")?, network.host(2, "a")?, network.host(3, "a")?);
    network.lab.write("weir.yaml", BESIDE_AN_ENGINE)?;
    let _controller = network.controller(1, "weir.yaml --events events.json")?;
    network.start(1)?;
    wait_for_links(&network)?;
    [&client, &stranger].into_iter().try_for_each(|host| wait_for_ping(host, server.ipv4))?;
    let flows = |words: &str| {
        let all = network.ovs().and_then(|ovs| ovs.ofctl("-O OpenFlow13 dump-flows a")).unwrap();
        all.lines().filter(|line| line.contains(words)).count()
    };

    // The threshold is 3 MB.
    let transfer = Session::open(&client, &server, (server.ipv4, 873).into())?;
    wait_until("it is lent", || transfer.copy(2000).is_ok() && flows("cookie=0xe2") == 2)?;
    wait_until("the switch carries it", || {
        transfer.copy(2000).is_ok()
            && network.ask("e1", "status").is_ok_and(|status| status["kernel"]["forwarded"].as_u64() > Some(0))
    })?;
    transfer.copy(3_200_000)?;
    wait_until("the flood is seen", || !events(&network, "alert").is_empty() && flows("cookie=0xe2") == 0)?;
    assert!(network.ask("e1", "status")?["ports"][0]["rx_bytes"].as_u64() < Some(3_000_000));
    transfer.copy(20_000)?;
    transfer.close()?;

    // All hosts are behind one port of the engine, and a forged address still brings no name.
    let server = Target::new(server)?;
    let (dhcp, link) =
        (Dhcp { mac: client.mac(), address: client.ipv4.into(), transaction: 1 }, RawSocket::open(&client, "eth0")?);
    link.pass_to(&server.link, &dhcp.request("prn-lobby"))?;
    server.link.pass_to(&link, &dhcp.grant(3600))?;
    let datagram = |from: &Host, port| {
        Draft::udp((client.ipv4, port).into(), (server.host.ipv4, 5001).into())
            .macs(from.mac(), server.host.mac())
            .finish()
    };
    let own = datagram(&client, 4000);
    wait_until("the name is known", || link.send(&own).is_ok() && server.link.arrived().any(|frame| frame == own))?;
    let denied = || network.ask("e1", "status").ok().and_then(|status| status["drops"]["no_rule"].as_u64());
    let before = denied();
    RawSocket::open(&stranger, "eth0")?.send(&datagram(&stranger, 3999))?;
    wait_until("the forger is denied", || denied() > before)?;

    let scanner = udp_socket(&client, client.ipv4, 0)?;
    wait_until("the switch drops the scanner", || {
        (2000..2004).all(|port| scanner.send_to(b"x", (server.host.ipv4, port)).is_ok()) && flows("priority=3900") == 2
    })?;
    wait_until("it has no answer", || !pings(&client, server.host.ipv4))?;
    wait_for_ping(&stranger, server.host.ipv4)?;
    network.ask("e1", "quarantine release 198.18.0.2")?;
    wait_for_ping(&client, server.host.ipv4)
}
