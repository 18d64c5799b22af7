//! The control routes and the leader's address.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir_lab::traffic::{pings, wait_for_ping};
use weir_lab::{Consensus, Etcd, Host, Network, needs_root, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_weir");

/// From one switch to another, as the first has it.
fn wait_for_hops(lab: &Consensus, from: usize, to: usize, hops: u16) -> Result<()> {
    let mut seen = Value::Null;
    wait_until(&format!("switch {from} is {hops} hops from {to}"), || {
        seen = lab.network.ask(&format!("s{from}"), "status").unwrap_or_default()["openflow"]["control_routes"].take();
        seen["routes"][to]["hops"] == hops
    })
    .with_context(|| seen.to_string())
}

#[test]
fn etcd_keeps_its_leader_through_both_of_zhangs_scenarios_with_no_controller() -> Result<()> {
    needs_root!();
    // A busy machine must not be what begins an election.
    let mut lab = Consensus::start(BINARY, true, "--election-timeout 3000")?;
    let (order, elections) = (lab.by_leader()?, lab.elections());
    assert!(elections.0 > 0 && elections.1 > 0);
    for (scenario, hops) in [(Consensus::OSCILLATING, 2), (Consensus::LEADERLESS, 3)] {
        lab.set_links(&order, scenario, false)?;
        wait_for_hops(&lab, order[3], order[0], hops)?;
        lab.etcd.wait_for_quorum()?;
    }
    assert_eq!(lab.elections(), elections);
    // No host has asked for these before.
    wait_for_ping(&lab.hosts[order[3]], lab.hosts[order[0]].ipv6)?;

    // The only way leads through this switch, which comes back with nothing but its state directory.
    let name = format!("s{}", order[2]);
    lab.network.weirs.remove(&name);
    wait_until("its silence is noticed", || {
        let status = lab.network.ask(&format!("s{}", order[3]), "status");
        status.is_ok_and(|status| {
            status["openflow"]["control_routes"]["routes"][order[0]]
                == json!({"to": format!("{:016x}", order[0] + 1), "hops": null, "ports": []})
        })
    })?;
    lab.network.restart(&name)?;
    wait_for_ping(&lab.hosts[order[3]], lab.hosts[order[0]].ipv4)?;

    // The second step of a first start, over those few links.
    let _controller = lab.controller(&format!("--etcd {}", lab.etcd.urls()))?;
    wait_until("the controller is master of a switch", || {
        lab.network.ask(&name, "status").is_ok_and(|status| status["openflow"]["controllers"][0]["role"] == "master")
    })?;
    lab.set_links(&order, Consensus::LEADERLESS, true)?;
    wait_for_hops(&lab, order[3], order[0], 1)
}

const POLICY: &str = "
version: 1
fabric:
  switches: { w: { dpid: 1 }, s: { dpid: 2 }, t: { dpid: 3 } }
  control:
    address: [198.18.0.100, 'fd00::100']
    members:
      c1: { switch: w, interface: p1, mac: '02:00:00:00:00:01', address: [198.18.0.1, 'fd00::1'] }
      c2: { switch: s, interface: p2, mac: '02:00:00:00:00:02', address: [198.18.0.2, 'fd00::2'] }
ports:
  one: { switch: w, interface: p1, vlan: 10, net: [198.18.0.1, 198.18.0.100, 'fd00::1', 'fd00::100'] }
  two: { switch: s, interface: p2, vlan: 10, net: [198.18.0.2, 198.18.0.100, 'fd00::2', 'fd00::100'] }
  clients: { interface: 'p*', vlan: 10, net: [198.18.0.0/24, 'fd00::/64'] }
rules:
  - { to: [198.18.0.100, 'fd00::100'], service: tcp/443, action: allow }
";
const LEADER: [&str; 2] = ["198.18.0.100", "fd00::100"];

/// Which of the listeners gets a client's connection, and then its data.
fn server_of(client: &Host, address: IpAddr, listeners: &[TcpListener]) -> Result<usize> {
    const SHORT: Duration = Duration::from_millis(300);
    let mut stream = client.enter(|| TcpStream::connect_timeout(&(address, 443).into(), SHORT))??;
    stream.write_all(b"?")?;
    for _ in 0..30 {
        for (nth, listener) in listeners.iter().enumerate() {
            let Ok((mut accepted, peer)) = listener.accept() else { continue };
            accepted.set_read_timeout(Some(SHORT))?;
            ensure!(peer.port() == stream.local_addr()?.port() && accepted.read(&mut [0])? == 1);
            return Ok(nth);
        }
        std::thread::sleep(SHORT / 30);
    }
    anyhow::bail!("nobody has the connection")
}

#[test]
fn clients_follow_the_master_and_members_outlast_a_link_among_stock_switches() -> Result<()> {
    needs_root!();
    let mut network = Network::new(BINARY)?;
    network.weir("w", 1, "").stock("s", 2).stock("t", 3).link("w", "s")?.link("s", "t")?.link("t", "w")?;
    let (members, clients) =
        ([network.host(1, "w")?, network.host(2, "s")?], [network.host(3, "w")?, network.host(4, "t")?]);
    let listen = |member: &Host| {
        member.run(&format!("ip address add {}/32 dev eth0", LEADER[0]))?;
        member.run(&format!("ip address add {}/128 dev eth0 nodad preferred_lft 0", LEADER[1]))?;
        let listener = member.enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, 443)))??;
        listener.set_nonblocking(true)?;
        anyhow::Ok(listener)
    };
    let listeners = [listen(&members[0])?, listen(&members[1])?];
    let etcd = Etcd::on_loopback(&network.lab, 1, "")?;
    network.lab.write("weir.yaml", POLICY)?;
    let arguments = format!("weir.yaml --etcd {}", etcd.urls());
    let first = network.controller(1, &arguments)?;
    network.start(2)?;
    let wait_for_leader = |leader| {
        for (client, address) in clients.iter().flat_map(|client| LEADER.map(|address| (client, address))) {
            let (address, what) = (address.parse()?, format!("{} reaches member {leader} at {address}", client.ipv4));
            wait_until(&what, || server_of(client, address, &listeners).is_ok_and(|server| server == leader))?;
        }
        anyhow::Ok(())
    };
    wait_for_leader(0)?;
    let second = network.controller(2, &arguments)?;
    // With its machine, which the clients still have the MAC address of.
    drop(first);
    members[0].run("ip link set eth0 arp off")?;
    wait_for_leader(1)?;
    members[0].run("ip link set eth0 arp on")?;
    wait_for_ping(&members[0], members[1].ipv4)?;
    assert!(!pings(&clients[0], LEADER[0].parse::<IpAddr>()?) && !pings(&clients[1], members[1].ipv4));

    wait_until("the ring is closed", || {
        network.ask("w", "status").is_ok_and(|status| status["openflow"]["control_routes"]["trunks"] == 2)
            && network
                .ovs()
                .and_then(|ovs| ovs.ofctl("-O OpenFlow13 dump-groups s"))
                .is_ok_and(|groups| groups.contains("push_vlan"))
    })?;
    drop(second);
    network.set_link("w", "s", false)?;
    members[1].run("ip neighbour flush all")?;
    wait_for_ping(&members[1], members[0].ipv4)?;
    wait_for_ping(&members[1], members[0].ipv6)
}
