//! veth hands over segments of up to 64 KB whose checksums are unfinished. They must cross without an `ethtool` step.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::Value;
use weir_lab::traffic::Session;
use weir_lab::{Namespace, Weir};

use crate::family::Family;
use crate::rig::{CLIENT, PUBLIC, Rig, SERVER, number};
use crate::tier::Tier;

const LENGTH: usize = 100_000_000;
const LONGEST_FRAME: u64 = 1514;

on_both_tiers!(carried, carried_through_nat, completed_after_nat);

fn carried(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let tcp = family.tcp;
    let flows = format!("{tcp},actions=ct(table=1)\ntable=1,{tcp},ct_state=+trk-inv,actions=ct(commit),flood");
    let weir = rig.start(&flows, "")?;
    assert_eq!(copy(&rig, &weir, family, tier)?, family.address(CLIENT));
    assert!(mean_frame(&rig.server, "eth0")? > LONGEST_FRAME);
    Ok(())
}

fn carried_through_nat(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    copy_through_nat(&rig, family, tier)?;
    assert!(mean_frame(&rig.server, "eth0")? > LONGEST_FRAME);
    Ok(())
}

/// A host trusts an unfinished checksum, so the tests above would pass with a wrong one. Here weir's own links have a
/// queue and no offloads, like a plain NIC: segments are cut and summed on the way out, and the hosts check
/// every sum.
fn completed_after_nat(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    for port in ["p1", "p2"] {
        rig.lab.switch.run(&format!("ethtool --offload {port} tx off"))?;
        rig.lab.switch.run(&format!("tc qdisc add dev {port} root pfifo limit 10000"))?;
    }
    copy_through_nat(&rig, family, tier)?;
    assert!(mean_frame(&rig.server, "eth0")? <= LONGEST_FRAME);
    Ok(())
}

fn copy_through_nat(rig: &Rig, family: Family, tier: Tier) -> Result<()> {
    let weir = rig.start(&rig.nat(family, &[family.tcp])?, "--workers 2")?;
    assert_eq!(copy(rig, &weir, family, tier)?, family.address(PUBLIC));
    assert!(mean_frame(&rig.lab.switch, "p1")? > LONGEST_FRAME, "the client sent no large segments");
    Ok(())
}

/// Returns the address that the server saw.
fn copy(rig: &Rig, weir: &Weir, family: Family, tier: Tier) -> Result<IpAddr> {
    let session = Session::open(&rig.client, &rig.server, family.socket(SERVER, 0))?;
    let source = session.source()?;
    // The hand-over happens in mid-transfer. The data goes both ways, so this is half of it.
    tier.carries(weir, LENGTH / LONGEST_FRAME as usize, || session.copy(LENGTH))?;
    session.close().map(|()| source)
}

/// The mean length of the frames that an interface has received.
fn mean_frame(namespace: &Namespace, interface: &str) -> Result<u64> {
    let links: Value = serde_json::from_str(&namespace.run(&format!("ip -json -stats link show {interface}"))?)?;
    let received = &links[0]["stats64"]["rx"];
    Ok(number(&received["bytes"])? / number(&received["packets"])?)
}
