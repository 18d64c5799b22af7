//! Groups, meters, packet-ins and the configuration of ports, between real hosts.

use std::time::Instant;

use anyhow::Result;
use weir_lab::traffic::{Conversation, Datagrams, pings, wait_for_ping};
use weir_lab::{Lab, RawSocket, assert_says, eventually, needs_root, wait_until};
use weir_openflow::message::{Body, Config};
use weir_wire::build::Draft;

use crate::rig::{LISTEN, Rig};
use crate::switch::wait_for_status;

const BACK: &str = "in_port=2,actions=1\npriority=65000,arp,actions=normal\n";

fn start<const HOSTS: usize>(flows: &str, arguments: &str) -> Result<Rig<HOSTS>> {
    let lab = Lab::new()?;
    lab.write("test.flows", flows)?;
    Rig::start(lab, &format!("--flows test.flows {LISTEN} {arguments}"))
}

/// From the first host to the second, once the kernel forwards it.
fn offloaded<const HOSTS: usize>(Rig { weir, hosts, .. }: &Rig<HOSTS>) -> Result<Datagrams> {
    let talk = Datagrams::open(&hosts[0], &hosts[1], 0, (hosts[1].ipv4, 0).into())?;
    let before = weir.count("/kernel/forwarded")?;
    eventually("the kernel forwards", || {
        (0..50).try_for_each(|_| talk.talk())?;
        Ok(weir.count("/kernel/forwarded")? > before + 100)
    })?;
    Ok(talk)
}

fn probe(payload: &[u8]) -> Vec<u8> {
    Draft::udp(([198, 18, 0, 1], 9).into(), ([198, 18, 0, 9], 9).into()).payload(payload).finish()
}

#[test]
fn a_connection_in_the_kernel_fails_over_and_back() -> Result<()> {
    needs_root!();
    let group = "group add group_id=1,type=ff,bucket=watch_port:2,actions=2,bucket=watch_port:3,actions=3";
    let rig = start::<3>(&format!("{group}\n{BACK}in_port=1,udp,actions=write_actions(group:1)"), "")?;
    let (talk, spare) = (offloaded(&rig)?, RawSocket::open(&rig.hosts[2], "eth0")?);

    rig.hosts[1].run("ip link set eth0 down")?;
    wait_for_status(&rig.weir, "/ports/1/link", "no-carrier")?;
    talk.ends()[0].send(b"the spare link")?;
    spare.receive(|frame| frame.ends_with(b"the spare link"))?;
    wait_until("the spare bucket has counted it", || {
        rig.ofctl("dump-group-stats", "").is_ok_and(|stats| stats.contains("bucket1:packet_count=1,"))
    })?;

    rig.hosts[1].run("ip link set eth0 up")?;
    wait_for_status(&rig.weir, "/ports/1/link", "up")?;
    talk.talk()
}

#[test]
fn a_meter_passes_its_burst_and_its_rate() -> Result<()> {
    needs_root!();
    let meter = "meter add meter=1,pktps,burst,bands=type=drop,rate=1,burst_size=40";
    let rig = start::<2>(&format!("{meter}\nudp,tp_dst=9,actions=meter:1,2"), "--workers 2")?;
    let (sender, began) = (RawSocket::open(&rig.hosts[0], "eth0")?, Instant::now());
    (0..200).try_for_each(|_| sender.send(&probe(b"metered")))?;
    eventually("all are counted", || Ok(rig.weir.count("/forwarded")? + rig.weir.count("/drops/metered")? == 200))?;
    let passed = rig.weir.count("/ports/1/tx_packets")?;
    assert!((40..=41 + began.elapsed().as_secs()).contains(&passed), "{passed} have passed");
    let stats = rig.ofctl("meter-stats", "")?;
    assert_says(&stats, "packet_in_count:200 ");
    assert_says(&stats, &format!("0: packet_count:{} ", 200 - passed));
    Ok(())
}

#[test]
fn a_flood_of_packet_ins_leaves_another_port_its_own() -> Result<()> {
    needs_root!();
    let rig = start::<2>("udp,tp_dst=9,actions=controller", "--packet-in-rate 8")?;
    let [flooder, other] = [RawSocket::open(&rig.hosts[0], "eth0")?, RawSocket::open(&rig.hosts[1], "eth0")?];
    flooder.send(&probe(b"unheard"))?;
    wait_for_status(&rig.weir, "/drops/no_controller", 1)?;

    let mut controller = rig.connect()?;
    controller.send(Body::SetConfig(Config { flags: 0, miss_send_len: u16::MAX }))?;
    controller.barrier()?;
    let began = Instant::now();
    (0..300).try_for_each(|_| flooder.send(&probe(b"flood")))?;
    eventually("all are counted", || {
        Ok(rig.weir.count("/forwarded")? + rig.weir.count("/drops/packet_in_limit")? == 300)
    })?;
    let admitted = rig.weir.count("/forwarded")?;
    assert!((2..=10 + 8 * began.elapsed().as_secs()).contains(&admitted), "{admitted} were admitted");
    other.send(&probe(b"heard"))?;
    controller.expect(|message| {
        matches!(&message.body, Body::PacketIn(packet) if packet.frame == probe(b"heard")).then_some(())
    })
}

#[test]
fn a_closed_port_stops_connections_in_the_kernel_too() -> Result<()> {
    needs_root!();
    let rig = start::<2>(&format!("{BACK}in_port=1,actions=2"), "")?;
    let set = |port: u32, flag: &str| {
        let switch = format!("tcp:127.0.0.1:6653 {port} {flag}");
        rig.lab.switch.run(&format!("ovs-ofctl -O OpenFlow13 --timeout=20 mod-port {switch}"))
    };
    for (port, flag, reason) in [(1, "receive", "0/drops/rx_blocked"), (2, "forward", "1/drops/tx_blocked")] {
        let talk = offloaded(&rig)?;
        set(port, &format!("no-{flag}"))?;
        talk.ends()[0].send(b"blocked")?;
        eventually("it is lost", || Ok(rig.weir.count(&format!("/ports/{reason}"))? > 0))?;
        set(port, flag)?;
        talk.talk()?;
    }

    set(2, "down")?;
    assert_says(&rig.lab.switch.run("ip link show p2")?, "state DOWN");
    assert_says(&rig.ofctl("dump-ports-desc", "")?, "PORT_DOWN");
    assert!(!pings(&rig.hosts[0], rig.hosts[1].ipv4));
    set(2, "up")?;
    wait_for_ping(&rig.hosts[0], rig.hosts[1].ipv4)?;
    assert_says(&rig.ofctl("dump-ports-desc", "")?, "speed: 10000 Mbps now");
    Ok(())
}

#[test]
fn a_flow_mod_recalls_from_the_kernel_only_what_it_changes_and_does_so_before_its_barrier() -> Result<()> {
    needs_root!();
    let rig = start::<3>(&format!("{BACK}priority=1,in_port=1,udp,actions=2"), "")?;
    let (talk, third) = (offloaded(&rig)?, RawSocket::open(&rig.hosts[2], "eth0")?);
    let before = rig.weir.count("/kernel/forwarded")?;
    // These outrank the connection's rule and overlap it, so its route is made again, and found the same.
    for host in 1..6 {
        rig.ofctl("add-flow", &format!("priority=9,udp,nw_dst=192.0.2.{host},actions=drop"))?;
        talk.talk()?;
    }
    assert_eq!(rig.weir.count("/kernel/forwarded")? - before, 10);

    rig.ofctl("add-flow", "priority=9,in_port=1,udp,actions=3")?;
    talk.ends()[0].send(b"the new way")?;
    third.receive(|frame| frame.ends_with(b"the new way"))?;
    assert_says(&rig.ofctl("dump-flows", "out_port=3")?, "n_packets=1,");
    Ok(())
}
