//! `weir run` and the commands that steer it, between real hosts in network namespaces.

#[path = "live/api.rs"]
mod api;
#[path = "live/balance.rs"]
mod balance;
#[path = "live/confirm.rs"]
mod confirm;
#[path = "live/control.rs"]
mod control;
#[path = "live/events.rs"]
mod events;
#[path = "live/installed.rs"]
mod installed;
#[path = "live/isolation.rs"]
mod isolation;
#[path = "live/ports.rs"]
mod ports;
#[path = "live/privileges.rs"]
mod privileges;
#[path = "live/queues.rs"]
mod queues;
#[path = "live/schema.rs"]
mod schema;
#[path = "support/switch.rs"]
mod switch;
#[path = "live/syslog.rs"]
mod syslog;
#[path = "live/tunnels.rs"]
mod tunnels;
#[path = "live/workers.rs"]
mod workers;

use anyhow::Result;
use weir_lab::traffic::udp_socket;
use weir_lab::{Host, Lab};

use crate::switch::{BINARY, TWO_PORTS, start, wait_for_status};

const NORMAL: &str = "actions=normal";
/// Raises alerts once a third UDP port is tried, and forwards nothing.
const ALARMING: &str = "udp,actions=sec_vscan(ports=2,time=60),ct(commit)";
/// Commits every IP packet and forwards it between ports 1 and 2.
const TRACKING: &str = "arp,actions=flood
icmp6,priority=40000,actions=flood
ip,actions=ct(commit),flood
ipv6,actions=ct(commit),flood";

/// Hosts 1 and 2, which send nothing unless a test makes them.
fn silent_hosts(lab: &Lab) -> Result<(Host, Host)> {
    let (one, two) = (lab.host(1)?, lab.host(2)?);
    for (host, other, number) in [(&one, &two, 2), (&two, &one, 1)] {
        host.sysctl("net.ipv6.conf.eth0.disable_ipv6", "1")?;
        host.run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:0{number} dev eth0", other.ipv4))?;
    }
    Ok((one, two))
}
