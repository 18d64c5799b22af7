//! Links, hosts and failover, on a ring of weir and Open vSwitch.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::Value;
use weir_lab::traffic::{echo, wait_for_ping};
use weir_lab::{Host, Network, RawSocket, needs_root, read_events, wait_until};
use weir_wire::build::arp;

const RING: [&str; 5] = ["a", "b", "c", "d", "e"];
const POLICY: &str = "
version: 1
fabric:
  switches: { a: { dpid: 1 }, b: { dpid: 2 }, c: { dpid: 3 }, d: { dpid: 4 }, e: { dpid: 5 } }
ports:
  office: { switch: '*', interface: 'p*', vlan: 10 }
rules:
  - { name: all, action: allow }
";

fn links() -> impl Iterator<Item = (&'static str, &'static str)> {
    RING.into_iter().zip(RING.into_iter().cycle().skip(1))
}

fn changes(network: &Network, change: &str) -> Vec<Value> {
    let events = read_events(&network.lab.directory().join("events.json")).unwrap_or_default();
    events.into_iter().map(|event| event["weir"].clone()).filter(|what| what["change"] == change).collect()
}

/// Sends broadcasts until one has reached every listener, and then one that each must get exactly once.
fn assert_one_copy_each(sender: &Host, listeners: &[&Host], round: u8) -> Result<()> {
    let from = RawSocket::open(sender, "eth0")?;
    let request = |nth| arp(1, (sender.mac(), sender.ipv4), ([0; 6], Ipv4Addr::new(198, 19, round, nth)));
    let sockets = listeners.iter().map(|host| RawSocket::open(host, "eth0")).collect::<Result<Vec<_>>>()?;
    for socket in &sockets {
        let arrives = || from.send(&request(0)).is_ok() && socket.arrived().any(|frame| frame == request(0));
        wait_until("a broadcast arrives", arrives)?;
    }
    // Each follows the last only once that is through, so a copy that goes round has time to show.
    let mut copies = vec![0; sockets.len()];
    for nth in 1..=10 {
        from.send(&request(nth))?;
        for (socket, copies) in sockets.iter().zip(&mut copies) {
            socket.receive(|frame| {
                *copies += usize::from(frame == request(1));
                frame == request(nth)
            })?;
        }
    }
    assert_eq!(copies, vec![1; sockets.len()]);
    Ok(())
}

#[test]
fn a_ring_forwards_without_a_storm_and_heals_without_a_controller() -> Result<()> {
    needs_root!();
    let mut network = Network::new(env!("CARGO_BIN_EXE_weir"))?;
    network.weir("a", 1, "").stock("b", 2).weir("c", 3, "").stock("d", 4).stock("e", 5);
    for (one, other) in links() {
        network.link(one, other)?;
        for end in [format!("{one}-{other}"), format!("{other}-{one}")] {
            network.lab.switch.run(&format!("ip link set {end} mtu 1504"))?;
        }
    }
    let (one, two, three) = (network.host(1, "a")?, network.host(2, "c")?, network.host(3, "d")?);
    let spare = network.host(4, "b")?;
    network.lab.write("weir.yaml", POLICY)?;
    let mut controller = network.controller(1, "weir.yaml --events events.json")?;
    network.start(1)?;
    wait_until("the links are found", || changes(&network, "link_up").len() == RING.len())?;
    assert_one_copy_each(&one, &[&two, &three], 0)?;
    wait_for_ping(&one, two.ipv4)?;
    wait_for_ping(&one, three.ipv4)?;

    // The address of host 3 appears at another switch: first while that host is there, and then after it has gone.
    spare.run("ip link set eth0 address 02:00:00:00:00:03")?;
    let (claimant, announcement) =
        (RawSocket::open(&spare, "eth0")?, arp(1, (three.mac(), three.ipv4), ([0; 6], three.ipv4)));
    claimant.send(&announcement)?;
    wait_until("the claim is refused", || changes(&network, "host_refused").iter().any(|it| it["reason"] == "taken"))?;
    assert_eq!(changes(&network, "host_moved"), [] as [Value; 0]);
    echo(&one, &three, three.ipv4, 10_000)?;
    three.run("ip link set eth0 address 02:00:00:00:00:33")?;
    three.run("ip address flush dev eth0")?;
    spare.run(&format!("ip address add {}/24 dev eth0", three.ipv4))?;
    wait_until("it moves", || claimant.send(&announcement).is_ok() && !changes(&network, "host_moved").is_empty())?;
    wait_for_ping(&one, three.ipv4)?;
    echo(&one, &spare, three.ipv4, 10_000)?;

    assert_eq!(changes(&network, "link_down"), [] as [Value; 0]);
    controller.stop()?;
    for (round, (left, right)) in (1..).zip(links()) {
        network.set_link(left, right, false)?;
        assert_one_copy_each(&one, &[&two, &spare], round)?;
        one.run("ip neighbour flush all")?;
        wait_for_ping(&one, two.ipv4)?;
        echo(&one, &two, two.ipv4, 100_000)?;
        network.set_link(left, right, true)?;
    }
    Ok(())
}
