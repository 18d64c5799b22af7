//! What the kernel does to the frames of a connection that it holds.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::Value;
use weir_lab::traffic::{Conversation, Ping};
use weir_lab::{Weir, eventually, needs_root};
use weir_wire::build::Draft;
use weir_wire::numbers::ip;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};

use crate::family::{Family, IPV4};
use crate::rig::{PUBLIC, Path, Rig, SERVER, number, sources};
use crate::switch::{start, wait_for_status};
use crate::talk::{Talk, address_of, engine_packets, has_heard};
use crate::{VIRTUAL, add_virtual_address, connections, firewall};

for_both_families!(source_nat, destination_nat, tags_and_ttls, odd_segments_are_for_the_engine, xdp_ports);

/// The kernel carries the bulk of a transfer, and datagrams too. Returns the connection.
fn carries(rig: &Rig, weir: &Weir, to: IpAddr) -> Result<Talk> {
    Talk::udp(rig, to)?.settle(weir)?;
    let talk = Talk::tcp(rig, to)?;
    talk.settle(weir)?;
    let before = (engine_packets(weir)?, weir.count("/kernel/forwarded")?);
    talk.transfer()?;
    let (engine, kernel) = (engine_packets(weir)? - before.0, weir.count("/kernel/forwarded")? - before.1);
    assert!(kernel > 10 * engine, "the engine saw {engine} packets, and the kernel {kernel}");
    Ok(talk)
}

fn source_nat(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let weir = rig.start(&rig.nat(family, &[family.ip])?, "--workers 2")?;
    let talk = carries(&rig, &weir, family.address(SERVER))?;
    assert_eq!(address_of(talk.server.peer_addr()).ip(), family.address(PUBLIC));
    let ping = Ping::open(&rig.client, family.address(SERVER))?;
    eventually("the kernel carries pings both ways", || {
        let before = weir.count("/kernel/forwarded")?;
        (0..8).try_for_each(|_| ping.talk())?;
        Ok(weir.count("/kernel/forwarded")? >= before + 16)
    })
}

fn destination_nat(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    add_virtual_address(&rig, family)?;
    let weir =
        rig.start(&firewall(family, &format!("nat(dst={})", family.address(SERVER)), ["2", "1"]), "--workers 2")?;
    carries(&rig, &weir, family.address(VIRTUAL)).map(drop)
}

/// Frames leave by port 3 and come back by port 4, or the other way, where the rules take only what is rightly edited.
fn tags_and_ttls(family: Family) -> Result<()> {
    let (rig, ip) = (Rig::new()?, family.ip);
    rig.lab.switch.connect("p3", &rig.lab.switch, "p4")?;
    let mut flows = String::new();
    for (port, zone, matches, actions) in [
        (1, 1, "", "dec_ttl,mod_vlan_vid:9,mod_vlan_pcp:3,3"),
        (4, 2, "dl_vlan=9,dl_vlan_pcp=3,nw_ttl=63,", "strip_vlan,2"),
        (2, 2, "", "mod_nw_ttl:7,push_vlan:0x88a8,set_field:4104->vlan_vid,4"),
        (3, 1, "dl_vlan=8,nw_ttl=7,", "strip_vlan,1"),
    ] {
        flows += &format!("priority=1,in_port={port},{ip},{matches}actions=ct(commit,zone={zone}),{actions}\n");
    }
    for (from, to) in [(&rig.client, SERVER), (&rig.server, crate::rig::CLIENT)] {
        from.run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:0{to} dev eth0", family.address(to)))?;
    }
    let weir = start(&rig.lab, &flows, "--port 1=p1 --port 2=p2 --port 3=p3 --port 4=p4")?;
    carries(&rig, &weir, family.address(SERVER)).map(drop)
}

fn odd_segments_are_for_the_engine(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let weir = rig.start(&firewall(family, "nat", ["2", "1"]), "")?;
    let paths = [Path::new(&rig.client, &rig.server)?, Path::new(&rig.server, &rig.client)?];
    // No host has these addresses, so none answers.
    let passes = |port: u16, side: usize, flags: u8, seq: u32, ack: u32| -> Result<bool> {
        let ends = [family.socket(301, port), family.socket(302, 80)];
        let segment = Draft::tcp(ends[side], ends[1 - side]).flags(flags).seq(seq).ack(ack).window(1000);
        Ok(!sources(&paths[side].send(&[paths[side].frame(segment)])?, ip::TCP).is_empty())
    };
    let settle = |port| {
        eventually("the kernel forwards both ways", || {
            let before = weir.count("/kernel/forwarded")?;
            assert!(passes(port, 0, ACK, 1, 1)? && passes(port, 1, ACK, 1, 1)?);
            Ok(weir.count("/kernel/forwarded")? == before + 2)
        })
    };
    let state_of = |port: u16| -> Result<Value> {
        Ok(connections(&weir)?.into_iter().find(|one| one["src_port"] == port).unwrap_or_default()["state"].take())
    };
    for port in [1, 2] {
        assert!(passes(port, 0, SYN, 0, 0)? && passes(port, 1, SYN | ACK, 0, 1)?);
        settle(port)?;
    }

    for (flags, seq, ack) in [(ACK, 1002, 1), (ACK, 1 << 31, 1), (ACK, 1, 2), (RST, 5000, 0), (FIN | ACK, 5000, 1)] {
        assert!(!passes(1, 1, flags, seq, ack)?, "flags {flags}, seq {seq}, ack {ack}");
        settle(1)?;
    }
    assert_eq!(state_of(1)?, "established");
    assert!(passes(1, 0, FIN | ACK, 1, 1)? && passes(1, 1, FIN | ACK, 1, 2)? && passes(1, 0, ACK, 2, 2)?);
    assert_eq!(state_of(1)?, "closed");

    // Only the kernel sees the window move on, and the reset is at its far end.
    for at in (1..20).map(|step| 1 + 900 * step) {
        assert!(passes(2, 0, ACK, at, 1)? && passes(2, 1, ACK, 1, at)?);
    }
    assert!(passes(2, 0, RST, 1 + 900 * 19, 0)?);
    assert_eq!(state_of(2)?, "reset");
    wait_for_status(&weir, "/kernel/connections", 0)
}

fn xdp_ports(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    add_virtual_address(&rig, family)?;
    let flows = firewall(family, &format!("nat(dst={})", family.address(SERVER)), ["dec_ttl,2", "1"]);
    let flows = format!("arp,actions=flood\npriority=9,icmp6,actions=flood\n{flows}");
    let run = || start(&rig.lab, &flows, "--port 1=xdp:p1 --port 2=xdp:p2");
    let weir = run()?;
    let talk = carries(&rig, &weir, family.address(VIRTUAL))?;
    weir.process.crash()?;
    talk.transfer()?;
    let weir = run()?;
    talk.settle(&weir)?;
    talk.transfer()
}

/// At this rate, a burst of datagrams is seconds more than the shaper lets through.
fn shapes(arguments: &str, is_offloaded: bool) -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let weir = rig.start(&firewall(IPV4, "nat", ["2", "1"]), arguments)?;
    let talk = Talk::udp(&rig, IPV4.address(SERVER))?;
    let settle = || if is_offloaded { talk.settle(&weir) } else { talk.exchange(1) };
    let shaper = || -> Result<[u64; 3]> {
        let shown: Value = serde_json::from_str(&rig.lab.switch.run("tc -s -j qdisc show dev p2 root")?)?;
        Ok([number(&shown[0]["packets"])?, number(&shown[0]["qlen"])?, number(&shown[0]["overlimits"])?])
    };
    settle()?;
    rig.lab.switch.run("tc qdisc add dev p2 root handle 1: htb default 1")?;
    rig.lab.switch.run("tc class add dev p2 parent 1: classid 1:1 htb rate 80kbit")?;
    eventually("weir has noticed the shaper", || {
        settle()?;
        let before = shaper()?[0];
        talk.exchange(10)?;
        Ok(shaper()?[0] >= before + 10)
    })?;
    settle()?;
    let (before, in_kernel) = (shaper()?, weir.count("/kernel/forwarded")?);
    (0..50).try_for_each(|_| talk.client.send(&[0; 1400]).map(drop))?;
    eventually("the shaper has all, and holds some back", || {
        let [sent, waiting, refusals] = shaper()?;
        Ok(sent + waiting >= before[0] + 50 && waiting > 0 && refusals > before[2])
    })?;
    assert_eq!(weir.count("/kernel/forwarded")? - in_kernel, if is_offloaded { 50 } else { 0 });
    eventually("the first have arrived", || has_heard(&talk.server))
}

#[test]
fn shaping_holds_in_the_kernel() -> Result<()> {
    shapes("", true)
}

#[test]
fn shaping_holds_in_the_engine() -> Result<()> {
    shapes("--no-offload", false)
}
