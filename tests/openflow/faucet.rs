//! Faucet, unmodified, as the controller.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use weir_lab::traffic::{echo, pings, wait_for_ping};
use weir_lab::{Lab, Process, RawSocket, assert_says, needs_root};

use crate::rig::{Rig, python_tool, wait_for_controller};

const CONFIG: &str = "
vlans:
  office: { vid: 100, faucet_vips: [198.18.0.254/24, 'fd00::fe/64'] }
  servers: { vid: 200, faucet_vips: [198.18.1.254/24, 'fd01::fe/64'] }
routers:
  both: { vlans: [office, servers] }
acls:
  no-telnet:
    - rule: { eth_type: 0x800, ip_proto: 6, tcp_dst: 23, actions: { allow: 0 } }
    - rule: { actions: { allow: 1 } }
dps:
  weir:
    dp_id: 1
    hardware: HARDWARE
    interfaces:
      1: { native_vlan: office, acls_in: [no-telnet] }
      2: { native_vlan: office }
      3: { native_vlan: servers }
      4: { tagged_vlans: [office, servers] }
";

fn start<const HOSTS: usize>(hardware: &str) -> Result<(Process, Rig<HOSTS>)> {
    let (lab, program) = (Lab::new()?, python_tool("faucet")?);
    let mut command = lab.switch.command(&program);
    // It looks for osken-manager on the path.
    let path = format!("{}:{}", program.parent().context("its directory")?.display(), std::env::var("PATH")?);
    command.arg("--ryu-ofp-listen-host=127.0.0.1").env("PATH", path).env("FAUCET_PROMETHEUS_ADDR", "127.0.0.1");
    command.env("FAUCET_CONFIG", lab.write("faucet.yaml", CONFIG.replace("HARDWARE", hardware))?);
    command.env("FAUCET_LOG", "STDOUT").env("FAUCET_EXCEPTION_LOG", "STDERR");
    let faucet = Process::start(command, "Add new datapath")?;
    wait_for_controller(&lab)?;
    let rig = Rig::start(lab, "--controller tcp:127.0.0.1:6653 --dpid 1")?;
    wait_for_ping(&rig.hosts[0], rig.hosts[1].ipv4).with_context(|| faucet.output())?;
    Ok((faucet, rig))
}

/// The switch has refused nothing, and Faucet has understood all that it said.
#[track_caller]
fn assert_content(faucet: &Process) {
    let log = faucet.output();
    assert!(!log.contains("OFError") && !log.contains("Traceback"), "{log}");
}

#[test]
fn faucet_does_vlans_an_acl_and_routing() -> Result<()> {
    needs_root!();
    let (faucet, rig) = start("Open vSwitch")?;
    let [one, two, server, trunk] = &rig.hosts;
    echo(one, two, two.ipv4, 200_000)?;
    faucet.wait_for_output("L2 learned on Port 2")?;

    // The server still has an address of the office's, so only its VLAN keeps it apart.
    let tap = RawSocket::open(trunk, "eth0")?;
    for (from, to, vlan) in [(one, server, 100), (server, one, 200)] {
        assert!(!pings(from, to.ipv4));
        let asked = tap.receive_tagged(|frame| frame[6..12] == from.mac() && frame[..6] == [0xff; 6])?;
        assert_eq!(asked[12..16], [0x81, 0, 0, vlan]);
    }

    let telnet = || TcpStream::connect_timeout(&(two.ipv4, 23).into(), Duration::from_millis(300));
    assert_eq!(one.enter(telnet)?.err().map(|error| error.kind()), Some(ErrorKind::TimedOut));
    assert_says(&rig.ofctl("dump-aggregate", "tcp,tp_dst=23")?, "packet_count=1 ");

    server.run("ip address flush dev eth0 scope global")?;
    server.run("ip address add 198.18.1.3/24 dev eth0")?;
    server.run("ip address add fd01::3/64 dev eth0 nodad")?;
    for (host, gateway) in [(one, "198.18.0.254"), (one, "fd00::fe"), (server, "198.18.1.254"), (server, "fd01::fe")] {
        host.run(&format!("ip route add default via {gateway}"))?;
    }
    let (ipv4, ipv6) = (Ipv4Addr::new(198, 18, 1, 3), Ipv6Addr::new(0xfd01, 0, 0, 0, 0, 0, 0, 3));
    wait_for_ping(one, ipv4).with_context(|| faucet.output())?;
    assert_says(&one.run(&format!("ping -n -c 1 {ipv4}"))?, "ttl=63");
    assert_eq!(echo(one, server, ipv4, 200_000)?, one.ipv4);
    wait_for_ping(one, ipv6).with_context(|| faucet.output())?;

    two.run("ip link set eth0 down")?;
    faucet.wait_for_output("Port 2 (2) down")?;
    assert_content(&faucet);
    Ok(())
}

#[test]
fn faucet_can_set_table_features() -> Result<()> {
    needs_root!();
    let (faucet, rig) = start::<2>("GenericTFM")?;
    assert_says(&rig.ofctl("dump-table-features", "")?, "eth_src\")");
    assert_content(&faucet);
    Ok(())
}
