//! `weir run` and the commands that steer it, between real hosts in network namespaces.

#[path = "live/control.rs"]
mod control;
#[path = "live/isolation.rs"]
mod isolation;
#[path = "live/ports.rs"]
mod ports;
#[path = "support/traffic.rs"]
mod traffic;
#[path = "live/workers.rs"]
mod workers;

use std::net::{IpAddr, UdpSocket};

use anyhow::{Result, ensure};
use serde_json::Value;
use weir_lab::{Host, Lab, Namespace, Process, Weir, output_of, wait_until};

const NORMAL: &str = "actions=normal";
const TWO_PORTS: &str = "--port 1=p1 --port 2=p2";
/// Commits every IP packet and forwards it between ports 1 and 2.
const TRACKING: &str = "arp,actions=flood
icmp6,priority=40000,actions=flood
ip,actions=ct(commit),flood
ipv6,actions=ct(commit),flood";

const BINARY: &str = env!("CARGO_BIN_EXE_weir");

/// Starts a switch with `flows` as `test.flows`.
fn start(lab: &Lab, flows: &str, arguments: &str) -> Result<Weir> {
    lab.write("test.flows", flows)?;
    Weir::start(lab, BINARY, &format!("--flows test.flows {arguments}"))
}

/// What a command that must succeed prints.
fn text(weir: &Weir, arguments: &str) -> Result<String> {
    output_of(&mut weir.command(arguments))
}

/// What a command that must exit with 2 says.
fn refusal(weir: &Weir, arguments: &str) -> Result<String> {
    let mut process = Process::spawn(weir.command(arguments))?;
    let status = process.wait()?;
    ensure!(status.code() == Some(2), "weir {arguments} ended with {status}: {}", process.output());
    Ok(process.output())
}

/// Hosts 1 and 2, which send nothing unless a test makes them.
fn silent_hosts(lab: &Lab) -> Result<(Host, Host)> {
    let (one, two) = (lab.host(1)?, lab.host(2)?);
    for (host, other, number) in [(&one, &two, 2), (&two, &one, 1)] {
        host.sysctl("net.ipv6.conf.eth0.disable_ipv6", "1")?;
        host.run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:0{number} dev eth0", other.ipv4))?;
    }
    Ok((one, two))
}

fn udp_socket(namespace: &Namespace, address: impl Into<IpAddr>, port: u16) -> Result<UdpSocket> {
    let address = address.into();
    let socket = namespace.enter(|| UdpSocket::bind((address, port)))??;
    socket.set_read_timeout(Some(weir_lab::PATIENCE))?;
    Ok(socket)
}

/// Waits until `weir status --json` has `expected` at a JSON pointer.
fn wait_for_status(weir: &Weir, pointer: &str, expected: impl Into<Value>) -> Result<()> {
    let (expected, mut status) = (expected.into(), Value::Null);
    let outcome = wait_until(&format!("{pointer} is {expected}"), || {
        status = weir.ask("status").unwrap_or_default();
        status.pointer(pointer) == Some(&expected)
    });
    outcome.map_err(|error| error.context(status))
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
