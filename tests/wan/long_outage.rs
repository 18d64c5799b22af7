//! A tunnel that has been dead for so long that the machine has lost its next hop.

use anyhow::Result;
use weir_lab::needs_root;
use weir_lab::wan::{Kind, Side};

use crate::rig::Rig;

#[test]
fn a_tunnel_returns_without_waiting_for_the_machine_to_ask_again() -> Result<()> {
    needs_root!();
    let rig = Rig::start(&[Kind::Tunnel, Kind::Ipv6Tunnel], |policy| policy.key("damping", "false"))?;
    for link in &rig.links {
        for (side, family) in Side::BOTH.into_iter().flat_map(|side| [(side, "ipv4"), (side, "ipv6")]) {
            // By itself, it would not ask a second time while this test waits.
            rig.gateway(side)
                .switch
                .sysctl(&format!("net.{family}.neigh.{}.retrans_time_ms", link.interface()), "600000")?;
        }
        link.cut()?;
        rig.forget_neighbours(link.number)?;
    }
    rig.links.iter().try_for_each(|link| rig.wait_for_link(link.number, "down"))?;
    rig.links.iter().try_for_each(|link| link.restore())?;
    rig.links.iter().try_for_each(|link| rig.wait_for_link(link.number, "up"))
}
