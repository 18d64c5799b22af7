//! The kernel path, and what outlives the daemon, between real hosts in network namespaces.

#[macro_use]
#[path = "scenarios/family.rs"]
#[expect(dead_code, reason = "the scenarios use the rest")]
mod family;
#[path = "support/messages.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod messages;
#[path = "scenarios/rig.rs"]
#[expect(dead_code, reason = "the scenarios use the rest")]
mod rig;
#[path = "support/switch.rs"]
mod switch;
#[path = "scenarios/tier.rs"]
#[expect(dead_code, unused_macros, reason = "the scenarios use the rest")]
mod tier;

#[path = "kernel/facts.rs"]
mod facts;
#[path = "kernel/forwarding.rs"]
mod forwarding;
#[path = "kernel/order.rs"]
mod order;
#[path = "kernel/outage.rs"]
mod outage;
#[path = "kernel/recall.rs"]
mod recall;
#[path = "kernel/restart.rs"]
mod restart;
#[path = "kernel/slots.rs"]
mod slots;
#[path = "kernel/talk.rs"]
mod talk;

use anyhow::Result;
use serde_json::Value;
use weir_lab::{Lab, Weir};

use crate::family::Family;
use crate::rig::Rig;

/// The host that destination NAT stands for the server.
const VIRTUAL: u16 = 200;

/// The client may open anything. `nat` is an argument of `ct()`, and `out` and `back` are each direction's actions.
fn firewall(Family { ip, .. }: Family, nat: &str, [out, back]: [&str; 2]) -> String {
    format!(
        "priority=1,{ip},actions=ct(table=1,nat)
        table=1,in_port=1,{ip},ct_state=+trk+new,actions=ct(commit,{nat}),{out}
        table=1,in_port=1,{ip},ct_state=+trk+est,actions={out}
        table=1,in_port=2,{ip},ct_state=+trk+est,actions={back}\n"
    )
}

/// Has the client send to the server what is for [`VIRTUAL`].
fn add_virtual_address(rig: &Rig, family: Family) -> Result<()> {
    rig.client.run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:02 dev eth0", family.address(VIRTUAL))).map(drop)
}

fn connections(weir: &Weir) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(weir.ask("connections")?["connections"].take())?)
}

/// Returns all that it has printed.
fn terminate(mut weir: Weir) -> Result<String> {
    anyhow::ensure!(weir.process.stop()?.success(), "it failed: {}", weir.process.output());
    Ok(weir.process.output())
}

/// Whether anything of weir's is left on an interface.
fn bears_a_trace(lab: &Lab, interface: &str) -> Result<bool> {
    let link = lab.switch.run(&format!("ip link show {interface}"))?;
    Ok(lab.is_attached(interface)? || link.contains("PROMISC") || link.contains("xdp"))
}

#[track_caller]
fn assert_printed(weir: &Weir, part: &str) {
    assert!(weir.process.output().contains(part), "{part:?} is not in: {}", weir.process.output());
}
