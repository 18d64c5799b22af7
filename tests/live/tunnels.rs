//! VXLAN ports, against the kernel's own vxlan device and against each other.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use weir_lab::traffic::{echo, pings};
use weir_lab::{Lab, Namespace, Weir, assert_says, needs_root};
use weir_wire::build::Draft;

use crate::{BINARY, NORMAL, TRACKING, silent_hosts, start, udp_socket, wait_for_status};

const MEGABYTES: usize = 3 << 20;
const FIXED: &str = "--port 1=p1 --port 2=vxlan:far,local_ip=198.19.1.1,remote_ip=198.19.1.2,key=7";

/// Joins `far`, as 198.19.N.2, to the switch's own stack, as 198.19.N.1.
fn underlay(lab: &Lab, far: &Namespace, n: u8) -> Result<()> {
    lab.switch.connect(&format!("under{n}"), far, "under")?;
    lab.switch.run(&format!("ip address add 198.19.{n}.1/24 dev under{n}"))?;
    far.run(&format!("ip address add 198.19.{n}.2/24 dev under")).map(drop)
}

/// A host that is in the lab's network by way of a kernel tunnel to 198.19.1.1. Gives its address there.
fn kernel_peer(lab: &Lab, n: u8, options: &str) -> Result<(Namespace, Ipv4Addr)> {
    let (far, address) = (Namespace::new()?, Ipv4Addr::new(198, 18, 0, 100 + n));
    underlay(lab, &far, n)?;
    far.run(&format!("ip route add 198.19.0.0/16 via 198.19.{n}.1"))?;
    far.run(&format!("ip link add overlay up type vxlan {options} dev under remote 198.19.1.1"))?;
    far.run(&format!("ip address add {address}/24 dev overlay"))?;
    far.run(&format!("ip address add fd00::10{n}/64 dev overlay nodad"))?;
    Ok((far, address))
}

/// Tracking judges checksums, which the kernel leaves unfinished on both sides.
#[test]
fn a_tunnel_carries_tcp_to_the_kernels_with_default_offloads() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (near, (far, address)) = (lab.host(1)?, kernel_peer(&lab, 1, "id 7 dstport 4789")?);
    let weir = start(&lab, TRACKING, &format!("{FIXED} --workers 2"))?;
    echo(&near, &far, address, MEGABYTES)?;
    echo(&far, &near, near.ipv6, MEGABYTES)?;
    let status = weir.ask("status")?;
    assert_eq!((&status["connections"]["total"], &status["ports"][1]["kind"]), (&2.into(), &"vxlan".into()));
    for port in [0, 1] {
        assert!(status["ports"][port]["rx_packets"].as_u64() > Some(2 * MEGABYTES as u64 / 1500), "{status}");
        assert!(status["ports"][port]["drops"]["tx_oversize"].is_null(), "{status}");
    }
    Ok(())
}

#[test]
fn a_policy_judges_what_comes_by_a_tunnel() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (near, (far, address)) = (lab.host(1)?, kernel_peer(&lab, 1, "id 7 dstport 4789")?);
    let policy = "version: 1
ports: { office: { interface: p1 }, branch: { interface: far } }
groups: { branch: { port: branch } }
rules: [{ name: inwards, from: branch, action: allow }]";
    lab.write("weir.yaml", policy)?;
    let _weir = Weir::start(&lab, BINARY, &format!("weir.yaml {FIXED}"))?;
    echo(&far, &near, near.ipv4, MEGABYTES / 8)?;
    assert!(!pings(&near, address));
    Ok(())
}

#[test]
fn full_frames_cross_an_underlay_with_the_same_mtu() -> Result<()> {
    needs_root!();
    let (left, right) = (Lab::new()?, Lab::new()?);
    let (client, server) = (left.host(1)?, right.host(2)?);
    underlay(&left, &right.switch, 1)?;
    let _left = start(&left, NORMAL, FIXED)?;
    let _right =
        start(&right, NORMAL, "--port 1=p2 --port 2=vxlan:far,local_ip=198.19.1.2,remote_ip=198.19.1.1,key=7")?;
    echo(&client, &server, server.ipv4, MEGABYTES).map(drop)
}

#[test]
fn flows_choose_the_remote_and_the_key_and_match_them() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let near = lab.host(1)?;
    let peers = [kernel_peer(&lab, 1, "id 11 dstport 8472")?, kernel_peer(&lab, 2, "id 0xfedcba dstport 8472")?];
    let flows = "in_port=1,actions=set_field:11->tun_id,set_field:198.19.1.2->tun_dst,2,\
            set_field:0xfedcba->tun_id,set_field:198.19.2.2->tun_dst,2
        in_port=2,tun_id=11,tun_src=198.19.1.2,tun_dst=198.19.1.1,actions=1
        in_port=2,tun_id=0xfedcba,tun_src=198.19.2.2,actions=1";
    let ports = "--port 1=p1 --port 2=vxlan:any,local_ip=198.19.1.1,remote_ip=flow,key=flow,dst_port=8472";
    let weir = start(&lab, flows, ports)?;
    for (far, address) in &peers {
        echo(&near, far, *address, MEGABYTES / 8)?;
    }
    // A port that names the key takes the peer's packets, and no rule is for that port.
    weir.text("port add 3=vxlan:one,local_ip=198.19.1.1,remote_ip=flow,key=11,dst_port=8472")?;
    assert!(!pings(&peers[0].0, near.ipv4));
    assert!(weir.ask("status")?["ports"][2]["rx_packets"].as_u64() > Some(0));
    weir.text("port del 3")?;
    echo(&peers[0].0, &near, near.ipv4, 1).map(drop)
}

#[test]
fn each_flow_has_a_source_port_and_what_cannot_pass_is_named() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let ((near, other), far) = (silent_hosts(&lab)?, Namespace::new()?);
    underlay(&lab, &far, 1)?;
    let flows = "udp,udp_dst=1,actions=2
        udp,udp_dst=2,actions=3
        udp,udp_dst=3,actions=set_field:198.19.1.1->tun_dst,3
        udp,udp_dst=4,actions=set_field:203.0.113.1->tun_dst,3
        udp,udp_dst=5,actions=mod_nw_src:198.19.1.1,mod_tp_dst:4789,2";
    let weir = start(&lab, flows, &format!("{FIXED} --port 3=vxlan:any,local_ip=198.19.1.1,remote_ip=flow,key=8"))?;
    let peer = udp_socket(&far, Ipv4Addr::new(198, 19, 1, 2), 4789)?;

    let mut sources = BTreeSet::new();
    for port in 5000..5008 {
        let (sender, mut packet) = (udp_socket(&near, near.ipv4, port)?, [0; 99]);
        let mut source = || -> Result<u16> {
            sender.send_to(b"data", (other.ipv4, 1))?;
            let (length, from) = peer.recv_from(&mut packet)?;
            assert_eq!((&packet[..8], &packet[50..length]), (&[8, 0, 0, 0, 0, 0, 7, 0][..], &b"data"[..]));
            Ok(from.port())
        };
        let (first, second) = (source()?, source()?);
        assert!(first == second && first >= 49152, "{first}, {second}");
        sources.insert(first);
    }
    assert!(sources.len() > 4, "{sources:?}");

    let sender = udp_socket(&near, near.ipv4, 6000)?;
    (2..=5).try_for_each(|port| sender.send_to(b"data", (other.ipv4, port)).map(drop))?;
    let frame = Draft::udp(SocketAddr::from((other.ipv4, 9)), (near.ipv4, 9).into()).finish();
    let wrapped = |flags, key, length| [&[flags, 0, 0, 0, 0, 0, key, 0], &frame[..length]].concat();
    for packet in [Vec::new(), wrapped(8, 7, 13), wrapped(0, 7, 42), wrapped(0x88, 7, 42), wrapped(8, 9, 42)] {
        peer.send_to(&packet, "198.19.1.1:4789")?;
    }
    for (port, reason, count) in [
        (1, "tunnel_malformed", 4),
        (1, "tunnel_foreign", 1),
        (1, "tunnel_loop", 1),
        (2, "tunnel_no_remote", 1),
        (2, "tunnel_loop", 1),
        (2, "tx_no_route", 1),
    ] {
        wait_for_status(&weir, &format!("/ports/{port}/drops/{reason}"), count)?;
    }

    for (port, cause) in [
        ("4=vxlan:twin,local_ip=198.19.1.1,remote_ip=flow,key=8", "port 3 is a tunnel with the same options"),
        ("4=vxlan:lost,local_ip=198.19.9.9,remote_ip=flow", "cannot listen on 198.19.9.9:4789"),
        ("4=vxlan:under1,local_ip=198.19.1.1,remote_ip=flow", "an interface has the tunnel's name"),
        ("LOCAL=vxlan:own,local_ip=198.19.1.1,remote_ip=flow", "cannot be an xdp port or a tunnel"),
    ] {
        assert_says(&weir.refusal(&format!("port add {port}"))?, cause);
    }
    weir.text("port del 2")?;
    peer.send_to(&wrapped(8, 8, 42), "198.19.1.1:4789")?;
    wait_for_status(&weir, "/ports/1/rx_packets", 1)?;
    weir.text("port del 3")?;
    udp_socket(&lab.switch, Ipv4Addr::new(198, 19, 1, 1), 4789).map(drop)
}
