//! A damped link with NAT, while the only other link fails and returns.

use anyhow::Result;
use weir_lab::traffic::Conversation;
use weir_lab::wan::{Kind, Side, Transport, Version, server_address};
use weir_lab::{needs_root, traffic};

use crate::outside::{Flow, assert_reset};
use crate::rig::Rig;

#[test]
fn a_damped_link_is_used_until_another_is_up() -> Result<()> {
    needs_root!();
    let rig = Rig::start(&[Kind::Nat, Kind::Nat], |policy| policy.link_key(1, "damping", "{ least: 1h }"))?;
    let set_carrier =
        |link, state| rig.middle.run(&format!("ip link set {} {state}", rig.link(link).port(Side::Branch)));
    let source = || Flow::open(&rig, Version::V4)?.source();
    let address = |link| rig.link(link).address(Side::Branch, Version::V4);
    set_carrier(1, "down")?;
    rig.wait_for_link(1, "down")?;
    set_carrier(1, "up")?;
    rig.wait_for_link(1, "damped")?;
    assert_eq!(source()?, address(2));

    let earlier = rig.connect(Transport::Tcp, Version::V4)?;
    set_carrier(2, "down")?;
    assert_reset(&earlier)?;
    traffic::wait_for_ping(&rig.client, server_address(Version::V4))?;
    assert_eq!(source()?, address(1));
    let session = rig.connect(Transport::Tcp, Version::V4)?;
    // The other link's loss of a tie has the daemon sweep, before the reload returns.
    rig.reload(&rig.policy(Side::Branch).link_key(1, "damping", "{ least: 1h }").link_key(2, "nat", "ipv4"))?;
    session.talk()?;
    assert_eq!(rig.link(1).status(&rig.weir)?["state"], "damped");

    set_carrier(2, "up")?;
    assert_reset(&session)?;
    assert_eq!(source()?, address(2));
    Ok(())
}
