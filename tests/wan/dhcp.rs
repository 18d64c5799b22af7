//! A link with NAT that has its IPv4 address from dnsmasq.

use std::net::IpAddr;

use anyhow::Result;
use weir_lab::traffic::Conversation;
use weir_lab::wan::{Kind, POLICY_FILE, Side, Subnet, Transport, Version, Wan};
use weir_lab::{Process, needs_root, output_of, wait_until};
use weir_wire::numbers::ip::UDP;

use crate::exits::{Exits, assert_sources};
use crate::machine::Machine;
use crate::outside::{Flow, assert_reset};
use crate::rig::{Rig, WEIR};
use crate::tier::Tier;

#[test]
fn a_link_follows_its_lease_and_keeps_it_over_a_restart() -> Result<()> {
    needs_root!();
    let wan = Wan::new(&[Kind::Nat])?;
    let (provider, exits) = (Machine::new(&wan.far.switch)?, Exits::open(&wan)?);
    let [old, new] = [50, 60].map(|host| Subnet::Link(1).address(Version::V4, host));
    let policy = wan.policy(Side::Branch).key("probe", "{ interval: 100ms, misses: 100 }");
    let policy = policy.link_key(1, "address", r#"[dhcp, "fd00:9:1::2"]"#).link_key(1, "gateway", r#""fd00:9:1::1""#);
    let mut server = serve(&provider, old)?;
    let options = format!("--state-dir {}", wan.branch.directory().join("state").display());
    let mut rig = Rig::start_in(wan, &options, |_| policy.clone())?;
    output_of(rig.branch.switch.command(WEIR).arg("check").arg(rig.branch.directory().join(POLICY_FILE)))?;
    let text = rig.weir.text("wan status")?;
    assert!(text.contains("LEASE") && text.contains(&old.to_string()), "{text}");
    let (flow, session) = (Flow::open(&rig, Version::V4)?, rig.connect(Transport::Tcp, Version::V4)?);
    assert_eq!(flow.source()?, old);
    assert_eq!(Flow::open(&rig, Version::V6)?.source()?, rig.link(1).address(Side::Branch, Version::V6));
    Tier::Kernel.settle(&rig.weir, &session)?;
    let idle = rig.connect(Transport::Tcp, Version::V4)?;

    rig.reload(&policy.clone().link_key(1, "weight", "2"))?;
    rig.weir.process.stop()?;
    rig.weir = rig.start(WEIR, &policy, &options)?;
    Tier::Kernel.carries(&rig.weir, 1, || session.talk())?;
    idle.talk()?;
    Tier::Kernel.settle(&rig.weir, &flow)?;

    // The tables are compiled from the policy in force.
    rig.branch.write(POLICY_FILE, "not a policy")?;
    server.stop()?;
    let server = serve(&provider, new)?;
    assert_reset(&session)?;
    let has_moved = |link: serde_json::Value| link["lease"]["address"] == new.to_string() && link["state"] == "up";
    wait_until("the link has its new address", || rig.link(1).status(&rig.weir).is_ok_and(has_moved))?;
    server.wait_for_output("DHCPNAK")?;
    rig.weir.process.wait_for_output("no_lease")?;
    exits.take(1);
    assert_eq!(flow.source()?, new);
    rig.connect(Transport::Tcp, Version::V4)?.talk()?;
    let mut sent = exits.take(1);
    sent.retain(|tuple| !tuple.v6 && (tuple.protocol, tuple.src_port) != (UDP, 68));
    assert_sources(&sent, &[new]);
    Ok(())
}

/// dnsmasq with one address, which is to be renewed after 3 seconds.
fn serve(provider: &Machine, address: IpAddr) -> Result<Process> {
    let options = "--no-daemon --no-ping --port=0 --conf-file=/dev/null --leasefile-ro --dhcp-authoritative";
    let pool = format!("--interface=wan1 --dhcp-range={address},{address},1h --dhcp-option=option:T1,3");
    Process::start(provider.command("dnsmasq", &format!("{options} {pool}")), "IP range")
}
