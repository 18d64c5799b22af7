//! The host's own stack is reached through `LOCAL` and in no other way.

use std::net::Ipv4Addr;

use anyhow::Result;
use weir_lab::{Host, Lab, Namespace, assert_says, needs_root};

use crate::{NORMAL, start, udp_socket};
use weir_lab::traffic::{echo, pings, wait_for_ping};

const SWITCH: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 100);

/// Host 1 and the switch's own stack, set up to talk over `p1` with no need of ARP.
fn neighbours(lab: &Lab) -> Result<Host> {
    let host = lab.host(1)?;
    lab.switch.run("ip link set p1 address 02:00:00:00:00:64")?;
    lab.switch.run(&format!("ip address add {SWITCH}/24 dev p1"))?;
    lab.switch.run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:01 dev p1", host.ipv4))?;
    host.run(&format!("ip neighbour add {SWITCH} lladdr 02:00:00:00:00:64 dev eth0"))?;
    Ok(host)
}

fn datagram_arrives(from: &Namespace, to: &Namespace, address: Ipv4Addr) -> Result<bool> {
    let receiver = udp_socket(to, address, 0)?;
    receiver.set_read_timeout(Some(std::time::Duration::from_millis(300)))?;
    udp_socket(from, Ipv4Addr::UNSPECIFIED, 0)?.send_to(b"x", receiver.local_addr()?)?;
    Ok(receiver.recv(&mut [0]).is_ok())
}

/// Whether the switch's stack hears the host, and whether the host hears it.
fn contact(lab: &Lab, host: &Host) -> Result<(bool, bool)> {
    Ok((datagram_arrives(host, &lab.switch, SWITCH)?, datagram_arrives(&lab.switch, host, host.ipv4)?))
}

#[test]
fn the_host_neither_hears_nor_speaks_on_a_port_until_weir_is_stopped() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let host = neighbours(&lab)?;
    wait_for_ping(&host, SWITCH)?;
    for interface in ["p1", "xdp:p1"] {
        let mut weir = start(&lab, NORMAL, &format!("--port 1={interface}"))?;
        assert_eq!(contact(&lab, &host)?, (false, false));
        weir.stop()?;
        wait_for_ping(&host, SWITCH)?;
        assert_eq!(contact(&lab, &host)?, (true, true));
    }
    Ok(())
}

#[test]
fn a_switch_that_is_killed_or_ended_leaves_its_ports_closed_and_the_next_adopts_them() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let host = neighbours(&lab)?;
    drop(start(&lab, NORMAL, "--port 1=p1 --state-dir state")?);
    assert_eq!(contact(&lab, &host)?, (false, false));
    let mut successor = start(&lab, NORMAL, "--port 1=p1 --state-dir state")?;
    assert_eq!(contact(&lab, &host)?, (false, false));
    assert!(successor.process.stop()?.success());
    assert_eq!(contact(&lab, &host)?, (false, false));
    successor.text("stop")?;
    assert_eq!(contact(&lab, &host)?, (true, true));
    assert!(!lab.is_attached("p1")?);
    Ok(())
}

#[test]
fn the_filters_of_others_are_left_alone() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _host = lab.host(1)?;
    lab.switch.run("tc qdisc add dev p1 clsact")?;
    lab.switch.run("tc filter add dev p1 egress priority 9 u32 match u32 0 0")?;
    let filters = || lab.switch.run("tc filter show dev p1 egress");
    let before = filters()?;
    start(&lab, NORMAL, "--port 1=p1")?.stop()?;
    assert_eq!(filters()?, before);
    Ok(())
}

#[test]
fn local_leads_to_the_host_as_the_rules_allow_and_a_tap_port_does_not() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let host = lab.host(1)?;
    let flows = "icmp,actions=drop\npriority=1,actions=normal";
    let weir = start(&lab, flows, "--port 1=p1 --port 2=tap:uplink")?;
    let add_address = || lab.switch.run(&format!("ip address add {SWITCH}/24 dev uplink"));
    add_address()?;
    assert_eq!(contact(&lab, &host)?, (false, false));

    weir.text("port del 2")?;
    assert_says(&weir.text("port add LOCAL=uplink")?, "port LOCAL (uplink): link up");
    add_address()?;
    // The host may be about to give up on its earlier ARP requests, and the connection would fail with them.
    host.run("ip neighbour flush dev eth0")?;
    echo(&host, &lab.switch, SWITCH, 3 << 20)?;
    assert!(!pings(&host, SWITCH));
    Ok(())
}

#[test]
fn a_persistent_tap_keeps_its_address_from_run_to_run() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let host = lab.host(1)?;
    lab.switch.run("ip tuntap add uplink mode tap")?;
    lab.switch.run(&format!("ip address add {SWITCH}/24 dev uplink"))?;
    for workers in [1, 3] {
        let mut weir = start(&lab, NORMAL, &format!("--port 1=p1 --port LOCAL=uplink --workers {workers}"))?;
        echo(&host, &lab.switch, SWITCH, 1 << 20)?;
        weir.process.stop()?;
    }
    Ok(())
}
