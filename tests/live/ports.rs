//! Each kind of port, what becomes of its link, and what it counts.

use std::net::Ipv4Addr;

use anyhow::Result;
use weir_lab::{Lab, Namespace, assert_says, needs_root, wait_until};

use crate::{NORMAL, TRACKING, TWO_PORTS, silent_hosts, start, udp_socket, wait_for_status};
use weir_lab::traffic::{echo, pings, wait_for_ping};

const MEGABYTES: usize = 3 << 20;

/// Tracking judges checksums, and only an untouched veth leaves them unfinished.
fn carries_tcp(ports: &str) -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let weir = start(&lab, TRACKING, ports)?;
    echo(&client, &server, server.ipv4, MEGABYTES)?;
    echo(&client, &server, server.ipv6, MEGABYTES)?;
    let status = weir.ask("status")?;
    assert_eq!(status["connections"]["total"], 2, "{status}");
    for port in [0, 1] {
        assert!(status["ports"][port]["tx_packets"].as_u64() > Some(2 * MEGABYTES as u64 / 1500), "{status}");
    }
    Ok(())
}

#[test]
fn packet_ports_carry_tcp_with_default_offloads() -> Result<()> {
    carries_tcp(TWO_PORTS)
}

#[test]
fn xdp_ports_carry_tcp_with_default_offloads() -> Result<()> {
    carries_tcp("--port 1=xdp:p1 --port 2=xdp:p2 --workers 2")
}

#[test]
fn offloaded_frames_are_segmented_for_an_xdp_port() -> Result<()> {
    carries_tcp("--port 1=p1 --port 2=xdp:p2")
}

#[test]
fn a_tap_port_works_in_another_namespace_and_is_made_again_when_deleted() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let server = lab.host(2)?;
    let weir = start(&lab, TRACKING, "--port 1=tap:guest --port 2=p2 --workers 2")?;
    for _ in 0..2 {
        let guest = Namespace::new()?;
        lab.switch.run(&format!("ip link set guest netns {}", guest.path()))?;
        for line in
            ["link set guest up", "address add 198.18.0.1/24 dev guest", "address add fd00::1/64 dev guest nodad"]
        {
            guest.run(&format!("ip {line}"))?;
        }
        wait_for_status(&weir, "/ports/0/link", "moved")?;
        echo(&guest, &server, server.ipv4, MEGABYTES)?;
        echo(&guest, &server, server.ipv6, MEGABYTES)?;
        guest.run("ip link del guest")?;
        wait_for_status(&weir, "/ports/0/link", "up")?;
    }
    Ok(())
}

/// The kernel takes the outer tag off each frame before a packet socket sees it.
#[test]
fn vlan_tags_cross_a_trunk_between_two_switches() -> Result<()> {
    let flows = "in_port=1,actions=push_vlan:0x8100,mod_vlan_vid:7,push_vlan:0x88a8,mod_vlan_vid:9,output:2
        in_port=2,dl_vlan=9,actions=strip_vlan,goto_table:1
        table=1,dl_vlan=7,actions=strip_vlan,output:1";
    // The kernel allows only an 802.1Q tag beyond the MTU.
    crosses_a_trunk(flows, 1508)
}

#[test]
fn offloaded_frames_cross_a_provider_backbone() -> Result<()> {
    let flows = "in_port=1,actions=push_pbb:0x88e7,set_field:70000->pbb_isid,output:2
        in_port=2,dl_type=0x88e7,pbb_isid=70000,actions=pop_pbb,output:1";
    crosses_a_trunk(flows, 1518)
}

fn crosses_a_trunk(flows: &str, mtu: u32) -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    lab.switch.connect("left", &lab.switch, "right")?;
    for end in ["left", "right"] {
        lab.switch.run(&format!("ip link set {end} mtu {mtu}"))?;
    }
    let _left = start(&lab, flows, "--name left --port 1=p1 --port 2=left")?;
    let _right = start(&lab, flows, "--name right --port 1=p2 --port 2=right")?;
    echo(&client, &server, server.ipv4, MEGABYTES)?;
    echo(&client, &server, server.ipv6, MEGABYTES)?;
    Ok(())
}

#[test]
fn offloaded_frames_in_a_tunnel_are_segmented() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    for (host, peer, number) in [(&client, &server, 1), (&server, &client, 2)] {
        host.run(&format!("ip link add overlay up type vxlan id 5 dstport 4789 dev eth0 remote {}", peer.ipv4))?;
        host.run(&format!("ip address add 198.19.0.{number}/24 dev overlay"))?;
    }
    let weir = start(&lab, NORMAL, TWO_PORTS)?;
    echo(&client, &server, Ipv4Addr::new(198, 19, 0, 2), MEGABYTES)?;
    let status = weir.ask("status")?;
    assert!(status["ports"][1]["drops"]["unsupported_offload"].is_null(), "{status}");
    Ok(())
}

fn follows_its_link(interface: &str) -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let weir = start(&lab, NORMAL, &format!("--port 1=p1 --port 2={interface} --workers 2"))?;
    wait_for_ping(&client, server.ipv4)?;
    let changes = [
        (&lab.switch, "set p2 down", "down"),
        (&server, "set eth0 down", "no-carrier"),
        (&lab.switch, "del p2", "missing"),
    ];
    for (namespace, change, state) in changes {
        namespace.run(&format!("ip link {change}"))?;
        wait_for_status(&weir, "/ports/1/link", state)?;
        weir.process.wait_for_output(&format!("port 2 (p2): link {state}"))?;
        assert!(!pings(&client, server.ipv4));
        if state == "missing" {
            lab.plug(&server)?;
        } else {
            namespace.run(&format!("ip link {}", change.replace("down", "up")))?;
        }
        wait_for_ping(&client, server.ipv4)?;
    }
    assert!(weir.ask("status")?["ports"][1]["drops"]["link_down"].as_u64() >= Some(3));
    assert_says(&lab.switch.run("tc filter show dev p2 ingress")?, "bpf");
    Ok(())
}

#[test]
fn a_packet_port_goes_down_vanishes_and_returns() -> Result<()> {
    follows_its_link("p2")
}

#[test]
fn an_xdp_port_goes_down_vanishes_and_returns() -> Result<()> {
    follows_its_link("xdp:p2")
}

#[test]
fn ports_are_added_and_removed_while_it_runs() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let weir = start(&lab, NORMAL, "--port 1=p1")?;
    for (interface, kind) in [("xdp:p2", "xdp"), ("xdp:p2", "xdp"), ("p2", "packet")] {
        assert!(!pings(&client, server.ipv4));
        assert_eq!(weir.ask(&format!("port add 7={interface}"))?["kind"], kind);
        wait_for_ping(&client, server.ipv4)?;
        assert_says(&lab.switch.run("ip -d link show p2")?, "promiscuity 1");
        assert_eq!(weir.text("port del 7")?, "removed port 7 (p2)\n");
        let link = lab.switch.run("ip -d link show p2")?;
        assert!(link.contains("promiscuity 0") && !link.contains("xdp"), "{link}");
        assert!(!lab.is_attached("p2")?);
    }
    Ok(())
}

#[test]
fn a_port_that_cannot_be_used_is_refused_by_name() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _hosts = [lab.host(1)?, lab.host(2)?, lab.host(3)?];
    lab.switch.run("ip link set p2 mtu 9000")?;
    lab.switch.run("tc qdisc add dev p3 ingress")?;
    let weir = start(&lab, NORMAL, "--port 1=p1")?;
    for (arguments, why) in [
        ("port add 2=p9", "no interface named p9"),
        ("port add 1=p2", "1=p2: that number is taken by p1"),
        ("port add 2=xdp:p1", "2=xdp:p1: that interface is already a port"),
        ("port add 2=lo", "2=lo: it is not an Ethernet interface"),
        ("port add 2=tap:p2", "2=tap:p2: an interface of that name exists"),
        ("port add 2=xdp:p2", "its MTU is 9000"),
        ("port add 3=p3", "3=p3: it has an ingress qdisc"),
        ("port add LOCAL=xdp:p2", "LOCAL is a TAP interface"),
        ("port add 0=p2", "a port is a number from 1"),
        ("port del 5", "port 5: there is no such port"),
        ("run --name other --port 2=p2 --port 1=p1", "1=p1: it is already a port of a running switch"),
        ("run --name other --port 1=p2 --port 2=p2", "2=p2: that interface is already a port"),
    ] {
        assert_says(&weir.refusal(arguments)?, why);
    }
    assert_eq!(weir.ask("status")?["ports"].as_array().map(Vec::len), Some(1));
    assert!(!lab.is_attached("p2")?);
    assert_says(&lab.switch.run("tc filter show dev p1 ingress")?, "bpf");
    Ok(())
}

#[test]
fn a_frame_too_long_for_the_link_is_a_counted_drop() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, NORMAL, TWO_PORTS)?;
    lab.switch.run("ip link set p2 mtu 1000")?;
    wait_for_status(&weir, "/ports/1/mtu", 1000)?;
    let (sender, receiver) = (udp_socket(&client, client.ipv4, 9)?, udp_socket(&server, server.ipv4, 9)?);
    for length in [973, 972] {
        sender.send_to(&vec![0; length], (server.ipv4, 9))?;
    }
    assert_eq!(receiver.recv(&mut [0; 2000])?, 972);
    wait_for_status(&weir, "/ports/1/drops/tx_oversize", 1)
}

#[test]
fn every_frame_that_overruns_a_ring_is_counted() -> Result<()> {
    const SENT: u64 = 5000;
    needs_root!();
    for interface in ["p1", "xdp:p1"] {
        let lab = Lab::new()?;
        let (client, server) = silent_hosts(&lab)?;
        let weir = start(&lab, "udp,actions=drop", &format!("--port 1={interface}"))?;
        let sender = udp_socket(&client, client.ipv4, 9)?;
        weir.process.freeze()?;
        (0..SENT).try_for_each(|_| sender.send_to(b"x", (server.ipv4, 9)).map(drop))?;
        weir.process.signal(libc::SIGCONT)?;
        wait_until("each frame is either received or an overrun", || {
            let status = weir.ask("status").unwrap_or_default();
            let counts = status["drops"]["rule"].as_u64().zip(status["ports"][0]["drops"]["rx_overrun"].as_u64());
            counts.is_some_and(|(received, lost)| received + lost == SENT)
        })?;
    }
    Ok(())
}
