//! Scenario new-address: UDP goes on through NAT while the link's address changes, and then while the link fails.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use weir_lab::traffic::WORDS;
use weir_lab::wan::{Kind, Side, Subnet, Transport, Version, Wan};
use weir_lab::{needs_root, repeating, wait_until};
use weir_wire::Tuple;
use weir_wire::numbers::ip::UDP;

use crate::exits::{Exits, assert_sources};
use crate::outside::{Flow, assert_reset};
use crate::rig::Rig;
use crate::tier::Tier;

/// Far more often than once a second, so that some are under way at each change.
const PACE: Duration = Duration::from_millis(2);

#[test]
fn in_the_engine() -> Result<()> {
    scenario(Tier::Engine)
}

#[test]
fn in_the_kernel() -> Result<()> {
    scenario(Tier::Kernel)
}

fn scenario(tier: Tier) -> Result<()> {
    needs_root!();
    let wan = Wan::new(&[Kind::Nat, Kind::Nat])?;
    let exits = Exits::open(&wan)?;
    let rig = Rig::start_in(wan, tier.flag(), |policy| policy)?;
    let on_link = |link, host| Version::BOTH.map(|version| Subnet::Link(link).address(version, host));
    let (old, new, other) = (on_link(1, 2), on_link(1, 3), on_link(2, 2));
    let open = || anyhow::Ok([Flow::open(&rig, Version::V4)?, Flow::open(&rig, Version::V6)?]);
    let (flows, streams) = (open()?, open()?);
    let next_sources = || anyhow::Ok([flows[0].source()?, flows[1].source()?]);
    let settle = || flows.iter().try_for_each(|flow| tier.settle(&rig.weir, flow));
    let session = rig.connect(Transport::Tcp, Version::V4)?;
    assert_eq!(next_sources()?, old);
    settle()?;

    let (mut first, mut second) = (Vec::new(), Vec::new());
    let ports = [streams[0].server_port()?, streams[1].server_port()?];
    let wait_for_streams = |link, seen: &mut Vec<Tuple>, addresses: [IpAddr; 2]| {
        wait_until("the streams leave from the right addresses", || {
            seen.extend(exits.take(link));
            ports.into_iter().zip(addresses).all(|own| seen.iter().any(|sent| (sent.dst_port, sent.src_ip()) == own))
        })
    };
    while_streaming(&streams, || {
        wait_for_streams(1, &mut first, old)?;
        assert_sources(&first, &old);
        rig.reload(&rig.policy(Side::Branch).link_key(1, "address", &format!("[{}, \"{}\"]", new[0], new[1])))?;
        assert_eq!(next_sources()?, new);
        wait_for_streams(1, &mut first, new)
    })?;
    assert_reset(&session)?;
    assert_sources(&first, &[old, new].concat());
    for pair in [&flows, &streams] {
        for (at, flow) in pair.iter().enumerate() {
            let own = (UDP, at == 1, flow.server_port()?);
            let sent = first.iter().filter(|sent| (sent.protocol, sent.v6, sent.dst_port) == own);
            let mut sources: Vec<_> = sent.map(Tuple::src_ip).collect();
            sources.dedup();
            assert_eq!(sources, [old[at], new[at]]);
        }
    }
    settle()?;
    second.extend(exits.take(2));
    assert!(second.iter().all(|sent| sent.protocol != UDP), "the change moved a flow: {second:?}");

    while_streaming(&streams, || {
        rig.link(1).cut()?;
        wait_for_streams(2, &mut second, other)
    })?;
    rig.wait_for_link(1, "down")?;
    assert_eq!(next_sources()?, other);
    settle()?;
    second.extend(exits.take(2));
    assert_sources(&second, &other);
    assert_sources(&exits.take(1), &new);
    Ok(())
}

fn while_streaming(streams: &[Flow], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let send = || {
        streams.iter().for_each(|stream| _ = stream.near.send(WORDS));
        Ok(())
    };
    repeating(PACE, send, work)
}
