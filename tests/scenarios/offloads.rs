//! veth hands over segments of up to 64 KB whose checksums are unfinished. They must cross without an `ethtool` step.

use anyhow::Result;
use serde_json::Value;
use weir_lab::Namespace;

use crate::family::Family;
use crate::rig::{CLIENT, PUBLIC, Rig, SERVER, number};
use weir_lab::traffic::echo;

const LENGTH: usize = 100_000_000;
const LONGEST_FRAME: u64 = 1514;

for_both_families!(carried, carried_through_nat, completed_after_nat);

fn carried(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let tcp = family.tcp;
    let flows = format!("{tcp},actions=ct(table=1)\ntable=1,{tcp},ct_state=+trk-inv,actions=ct(commit),flood");
    let _weir = rig.start(&flows, "")?;
    assert_eq!(echo(&rig.client, &rig.server, family.address(SERVER), LENGTH)?, family.address(CLIENT));
    assert!(mean_frame(&rig.server, "eth0")? > LONGEST_FRAME);
    Ok(())
}

fn carried_through_nat(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    copy_through_nat(&rig, family)?;
    assert!(mean_frame(&rig.server, "eth0")? > LONGEST_FRAME);
    Ok(())
}

/// A host trusts an unfinished checksum, so the tests above would pass with a wrong one. Here weir's own links have no
/// offloads, like a plain NIC: segments are cut and summed on the way out, and the hosts check every sum.
fn completed_after_nat(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    for port in ["p1", "p2"] {
        rig.lab.switch.run(&format!("ethtool --offload {port} tx off"))?;
    }
    copy_through_nat(&rig, family)?;
    assert!(mean_frame(&rig.server, "eth0")? <= LONGEST_FRAME);
    Ok(())
}

fn copy_through_nat(rig: &Rig, family: Family) -> Result<()> {
    let _weir = rig.start_nat(family, &[family.tcp], "--workers 2")?;
    assert_eq!(echo(&rig.client, &rig.server, family.address(SERVER), LENGTH)?, family.address(PUBLIC));
    assert!(mean_frame(&rig.lab.switch, "p1")? > LONGEST_FRAME, "the client sent no large segments");
    Ok(())
}

/// The mean length of the frames that an interface has received.
fn mean_frame(namespace: &Namespace, interface: &str) -> Result<u64> {
    let links: Value = serde_json::from_str(&namespace.run(&format!("ip -json -stats link show {interface}"))?)?;
    let received = &links[0]["stats64"]["rx"];
    Ok(number(&received["bytes"])? / number(&received["packets"])?)
}
