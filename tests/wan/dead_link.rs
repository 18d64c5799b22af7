//! Scenario dead-link: the main one of two links with NAT silently loses everything, and later works again.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use weir_lab::wan::{Kind, Side, Transfer, Transport, Version, Wan};
use weir_lab::{needs_root, wait_until};

use crate::exits::{Exits, assert_sources};
use crate::outside::{Flow, assert_reset};
use crate::rig::Rig;
use crate::tier::Tier;

const MISSES: usize = 4;
const ECHO_REQUEST: u16 = 8;
const DAMPING: Duration = Duration::from_secs(1);
/// More than the queues of the links hold.
const PLENTY: u64 = 200_000;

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
    wan.shape(20)?;
    wan.make_client_aware()?;
    let exits = Exits::open(&wan)?;
    let rig = Rig::start_in(wan, tier.flag(), |policy| {
        let probe = format!("{{ to: 198.18.1.1, interval: 100ms, misses: {MISSES} }}");
        policy.link_key(1, "probe", &probe).key("damping", &format!("{{ least: {}s }}", DAMPING.as_secs()))
    })?;
    let outer = |link| Version::BOTH.map(|version| rig.link(link).address(Side::Branch, version));
    let wait_for_use = |link| {
        let before = rig.link(link).bytes_to(Side::Branch)?;
        wait_until("the link carries data", || {
            rig.link(link).bytes_to(Side::Branch).is_ok_and(|bytes| bytes > before + PLENTY)
        })
    };

    let plain = [rig.connect(Transport::Tcp, Version::V4)?, rig.connect(Transport::Tcp, Version::V6)?];
    assert_eq!([plain[0].source()?, plain[1].source()?], outer(1));
    plain.iter().try_for_each(|session| tier.settle(&rig.weir, session))?;
    let download = |version| rig.connect(Transport::Mptcp, version).map(Transfer::download);
    let downloads = [download(Version::V4)?, download(Version::V6)?];
    wait_until("each has two subflows", || {
        let listing = rig.server.run("ss -Htn state established").unwrap_or_default();
        outer(2).iter().all(|address| listing.contains(&address.to_string()))
    })?;
    tier.carries(&rig.weir, 1, || [1, 2].into_iter().try_for_each(wait_for_use))?;

    rig.link(1).cut()?;
    assert_sources(&exits.take(1), &outer(1));
    // The time is counted in probes, which a busy machine delays as much as it delays the verdict.
    let mut unanswered = 0;
    wait_until("the link is down", || {
        let sent = exits.take(1);
        assert_sources(&sent, &outer(1));
        unanswered +=
            sent.iter().filter(|sent| sent.is_icmp() && (sent.v6, sent.src_port) == (false, ECHO_REQUEST)).count();
        let is_down = rig.link(1).status(&rig.weir).is_ok_and(|link| link["state"] == "down");
        assert!(is_down || unanswered <= MISSES + 1, "it is up after {unanswered} probes");
        is_down
    })?;
    assert!(rig.branch.switch.run("ip link show wan1")?.contains("LOWER_UP"));

    // These are idle, so no timeout would ever end them.
    plain.iter().try_for_each(assert_reset)?;
    assert_eq!(sources_of_new_flows(&rig)?, outer(2));
    for version in Version::BOTH {
        assert!(outer(2).contains(&rig.connect(Transport::Tcp, version)?.source()?));
    }
    wait_for_use(2)?;
    downloads.iter().try_for_each(|download| download.wait_for_more(PLENTY))?;

    // A busy machine can only lengthen this.
    let restored = Instant::now();
    rig.link(1).restore()?;
    wait_until("new flows take the main link", || sources_of_new_flows(&rig).is_ok_and(|sources| sources == outer(1)))?;
    assert!(restored.elapsed() >= DAMPING, "it was used again after {:?}", restored.elapsed());
    // Only the old subflows can be the cause.
    wait_for_use(1)?;
    downloads.into_iter().try_for_each(|download| download.finish().map(drop))?;
    [1, 2].into_iter().for_each(|link| assert_sources(&exits.take(link), &outer(link)));
    Ok(())
}

fn sources_of_new_flows(rig: &Rig) -> Result<[IpAddr; 2]> {
    let source = |version| Flow::open(rig, version)?.source();
    Ok([source(Version::V4)?, source(Version::V6)?])
}
