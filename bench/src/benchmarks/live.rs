//! The kernel's own TCP and ping through the engine alone.

use anyhow::{Result, ensure};

use crate::link::Link;
use crate::ovs::{Heap, Ovs};
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;
use crate::workloads::flows;

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let [plain, watched, bridged, peer] = [Link::new()?, Link::new()?, Link::new()?, Link::new()?];
    let _forwarding = plain.weir(rig, &flows::wire(""), "--no-offload")?;
    let watching = watched.weir(rig, &flows::wire(flows::DETECTORS), "--no-offload")?;
    bridged.bridge(None)?;
    // Without this setting it cannot carry TCP unless the hosts turn their offloads off.
    let ovs = Ovs::start(&peer.lab, Heap::Fast, &["userspace-tso-enable=true"])?;
    ovs.add_port(1, "p1", "")?;
    ovs.add_port(2, "p2", "")?;
    ovs.add_flows(&rig.write("rules", &flows::wire(""))?)?;

    let [ping, bridge_ping, ovs_ping] =
        rig.interleave([&mut || plain.ping(), &mut || bridged.ping(), &mut || peer.ping()])?;
    let [tcp, watched_tcp, bridge_tcp, ovs_tcp] = rig.interleave([
        &mut || plain.gigabits(),
        &mut || watched.gigabits(),
        &mut || bridged.gigabits(),
        &mut || peer.gigabits(),
    ])?;
    let tracked = watching.ask("status")?["connections"]["total"].as_u64();
    ensure!(tracked > Some(0), "weir's detectors saw no connection");

    let (bridge, ovs) = ("Linux bridge", "Open vSwitch, userspace datapath");
    let unwatched = Series::new("weir without them", tcp.clone());
    Ok(vec![
        Figure::new("TCP throughput", "Gbit/s", tcp.clone(), Series::new(bridge, bridge_tcp), Target::None),
        Figure::new("TCP throughput", "Gbit/s", tcp, Series::new(ovs, ovs_tcp), Target::None),
        Figure::new("TCP throughput, five detectors", "Gbit/s", watched_tcp, unwatched, Target::RatioAtLeast(0.9)),
        Figure::new("Ping round trip", "µs", ping.clone(), Series::new(bridge, bridge_ping), Target::None),
        Figure::new("Ping round trip", "µs", ping, Series::new(ovs, ovs_ping), Target::None),
    ])
}
