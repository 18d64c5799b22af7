//! Routed connections in the kernel, and what `weir trace` and `weir why` say of their links.

use anyhow::Result;
use weir_lab::wan::{Kind, Side, Transport, Version, client_address, server_address};
use weir_lab::{needs_root, wait_until};

use crate::rig::Rig;
use crate::tier::Tier;

#[test]
fn the_kernel_follows_links_and_neighbours_in_both_directions() -> Result<()> {
    needs_root!();
    let bfd = "{ interval: 20ms, misses: 50 }";
    let rig = Rig::start(&[Kind::Tunnel, Kind::Direct], |policy| policy.key("bfd", bfd))?;
    let sessions = [rig.connect(Transport::Tcp, Version::V4)?, rig.connect(Transport::Tcp, Version::V6)?];
    let settle = || {
        let mut gateways = std::iter::once(&rig.weir).chain(&rig.far_weir);
        gateways.try_for_each(|weir| sessions.iter().try_for_each(|session| Tier::Kernel.settle(weir, session)))
    };
    settle()?;

    let (client, server) = (client_address(1, Version::V4), server_address(Version::V4));
    let ask = |question: &str| rig.weir.text(question);
    let is_told = || ask(&format!("why {client} {server}")).is_ok_and(|answer| answer.contains("link link1"));
    wait_until("the history names the link", is_told)?;

    rig.link(1).cut()?;
    rig.wait_for_link(1, "down")?;
    settle()?;
    let neighbour = rig.client.run("ip neighbour show 10.1.1.1")?;
    let gateway = neighbour.split_whitespace().find(|word| word.contains(':')).unwrap_or_default();
    let trace = ask(&format!("trace in_port=lan0,dl_dst={gateway},udp,nw_src={client},nw_dst={server},nw_ttl=9"))?;
    assert!(trace.contains("link: chose `link2`") && trace.contains("not usable: `link1`"), "{trace}");

    // The host forgets its neighbours, and asks for the gateway from its new address.
    rig.client.run("ip link set eth0 address 02:00:00:00:77:77")?;
    let before = rig.link(2).bytes_to(Side::Branch)?;
    settle()?;
    assert!(rig.link(2).bytes_to(Side::Branch)? > before);
    Ok(())
}
