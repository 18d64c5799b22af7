//! A stateful firewall with the kernel path on, against a Linux bridge with nftables and with none.

use anyhow::{Result, ensure};
use weir_lab::Weir;

use crate::link::Link;
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;
use crate::workloads::acl::Acl;
use crate::workloads::flows;

const NFTABLES: &str = "Linux bridge with nftables";
const BRIDGE: &str = "Linux bridge with no firewall";

/// The same firewall, twice.
struct Firewalls {
    ours: Link,
    theirs: Link,
    weir: Weir,
}

pub fn run(rig: &Rig, rules: usize) -> Result<Vec<Figure>> {
    let (Firewalls { ours, theirs, weir }, bare) = (Firewalls::new(rig, 0)?, Link::new()?);
    bare.bridge(None)?;
    let compare = |measure: fn(&Link) -> Result<f64>| {
        rig.interleave([&mut || measure(&ours), &mut || measure(&theirs), &mut || measure(&bare)])
    };
    let mut figures = Vec::new();
    let mut add = |title, unit, [ours, theirs, bare]: [Vec<f64>; 3], [target, bare_target]: [Target; 2]| {
        figures.push(Figure::new(title, unit, ours.clone(), Series::new(NFTABLES, theirs), target));
        figures.push(Figure::new(title, unit, ours, Series::new(BRIDGE, bare), bare_target));
    };
    add("TCP throughput", "Gbit/s", compare(Link::gigabits)?, [Target::RatioAtLeast(1.0); 2]);
    add("TCP round trip", "µs", compare(Link::microseconds)?, [Target::RatioBelow(1.0), Target::None]);
    ensure!(weir.ask("status")?["kernel"]["forwarded"].as_u64() > Some(0), "weir's kernel path carried nothing");
    add("New connections", "/s", compare(Link::connections_per_second)?, [Target::RatioAtLeast(0.8), Target::None]);
    [&ours, &theirs, &bare].into_iter().try_for_each(Link::turn_off_segmentation)?;
    add("TCP throughput, no segmentation offload", "Gbit/s", compare(Link::gigabits)?, [Target::RatioAtLeast(1.0); 2]);

    let large = Firewalls::new(rig, rules)?;
    let [ours, theirs] =
        rig.interleave([&mut || large.ours.connections_per_second(), &mut || large.theirs.connections_per_second()])?;
    let title = format!("New connections, {rules} rules");
    figures.push(Figure::new(title, "/s", ours, Series::new(NFTABLES, theirs), Target::RatioAtLeast(2.0)));
    Ok(figures)
}

impl Firewalls {
    /// A new connection meets this many rules that it does not match, and then the one that allows TCP to the server.
    fn new(rig: &Rig, rules: usize) -> Result<Self> {
        let (ours, theirs, acl) = (Link::new()?, Link::new()?, Acl::generate(rules));
        let server = ours.server.ipv4;
        let weir = ours.weir(rig, &flows::bridge_firewall(&acl, server), "")?;
        theirs.bridge(Some(&flows::nftables_firewall(&acl, server)))?;
        ours.expect_firewall()?;
        theirs.expect_firewall()?;
        Ok(Self { ours, theirs, weir })
    }
}
