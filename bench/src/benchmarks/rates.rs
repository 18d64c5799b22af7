//! Packet rates in memory, on the smallest frames.

use std::path::Path;

use anyhow::{Result, ensure};
use weir_lab::Lab;

use crate::TURN;
use crate::ovs::{Dpdk, Heap, Tuned};
use crate::report::{Figure, Series, Target};
use crate::rig::{Capture, Rig};
use crate::weir::Looped;
use crate::workloads::acl::Acl;
use crate::workloads::{flows, traffic};

const FIREWALL_CONNECTIONS: usize = 100_000;
/// Many times what weir's action cache holds, so that no flow is still in it when the capture comes round again.
const NEW_FLOWS: usize = 2_000_000;
/// weir's cache ignores what no rule reads. Without this rule it would take all source ports for one flow.
const SOURCE_PORT_RULE: &str = "priority=0,tcp,tp_src=20,actions=output:2\n";

pub fn forward(rig: &Rig) -> Result<Vec<Figure>> {
    let capture = rig.capture("packets", traffic::udp_requests(&traffic::pairs(10_000, false)))?;
    let (lab, flows) = (Lab::new()?, rig.write("rules", flows::FORWARD)?);
    let weir = Looped::new(rig, &capture, flows.clone(), 1)?;
    ensure!(weir.run()?.forwarded_share() == 1.0, "weir dropped packets");
    let peer = Tuned::cached(&|| start_peer(rig, &lab, &capture, &flows))?;
    stateless(rig, "One rule, 10,000 flows".into(), &weir, peer, Target::RatioAtLeast(2.0))
}

pub fn acl(rig: &Rig, size: usize) -> Result<Vec<Figure>> {
    let acl = Acl::generate(size);
    let capture = rig.capture("packets", acl.packets().take(100_000))?;
    let (lab, flows) = (Lab::new()?, rig.write("rules", &acl.flows())?);
    let weir = Looped::new(rig, &capture, flows.clone(), 1)?;
    let peer = Tuned::cached(&|| start_peer(rig, &lab, &capture, &flows))?;
    stateless(rig, format!("{size} rules, warm caches"), &weir, peer, Target::RatioAtLeast(4.0))
}

pub fn new_flows(rig: &Rig, size: usize, target: Target) -> Result<Vec<Figure>> {
    let acl = Acl::generate(size);
    let all = rig.capture("packets", acl.packets().take(NEW_FLOWS))?;
    let first = rig.capture("first-packets", acl.packets().take(Dpdk::MAX_LOOPED))?;
    let (lab, flows) = (Lab::new()?, rig.write("rules", &(acl.flows() + SOURCE_PORT_RULE))?);
    let weir = Looped::new(rig, &all, flows.clone(), 1)?;
    let peer = Tuned::uncached(&|| start_peer(rig, &lab, &first, &flows))?;
    stateless(rig, format!("{size} rules, every packet a new flow"), &weir, peer, target)
}

pub fn firewall(rig: &Rig) -> Result<Vec<Figure>> {
    let capture = firewall_traffic(rig)?;
    let (lab, flows) = (Lab::new()?, rig.write("rules", &flows::firewall(""))?);
    let plain = Looped::new(rig, &capture, flows.clone(), 1)?;
    let watching = Looped::new(rig, &capture, rig.write("detectors", &flows::firewall(flows::DETECTORS))?, 1)?;
    let peer = Tuned::cached(&|| start_peer(rig, &lab, &capture, &flows))?;
    let [plain, watching, theirs] =
        rig.interleave([&mut || firewall_rate(&plain), &mut || firewall_rate(&watching), &mut || {
            peer.rate(TURN, 1.0, |dpdk| dpdk.expect_connections(FIREWALL_CONNECTIONS))
        }])?;
    let theirs = Series::new(peer.name(), theirs);
    Ok(vec![
        Figure::new("Firewall, 100,000 connections", "Mpps", plain, theirs.clone(), Target::RatioAtLeast(5.0)),
        Figure::new("The same, with five detectors in weir", "Mpps", watching, theirs, Target::RatioAtLeast(4.0)),
    ])
}

pub fn workers(rig: &Rig) -> Result<Vec<Figure>> {
    let (capture, flows) = (firewall_traffic(rig)?, rig.write("rules", &flows::firewall(""))?);
    let (two, one) = (Looped::new(rig, &capture, flows.clone(), 2)?, Looped::new(rig, &capture, flows, 1)?);
    let [two, one] = rig.interleave([&mut || firewall_rate(&two), &mut || firewall_rate(&one)])?;
    let one = Series::new("weir with one worker", one);
    Ok(vec![Figure::new("Firewall, two workers", "Mpps", two, one, Target::RatioAtLeast(1.7))])
}

pub fn connections(rig: &Rig) -> Result<Vec<Figure>> {
    let steps = [traffic::OPEN, traffic::CLOSE].concat();
    let pairs = traffic::pairs(40_000, false);
    let capture = rig.capture("packets", traffic::tcp_connections(&pairs, &steps))?;
    let (lab, flows) = (Lab::new()?, rig.write("rules", &flows::strict_tcp(false))?);
    let weir = Looped::new(rig, &capture, flows.clone(), 1)?;
    let peer = Tuned::cached(&|| start_peer(rig, &lab, &capture, &flows))?;
    let per_second = |mpps: f64| mpps / steps.len() as f64;
    let [ours, theirs] = rig.interleave([
        &mut || {
            let run = weir.run()?;
            run.expect_all(weir.loops * pairs.len() as u64)?;
            Ok(per_second(run.mpps()))
        },
        // It keeps a replaced connection until its next sweep, so the loop would pile up dead twins of each one, as
        // real traffic does not. Its turn is therefore short, and starts with an empty table.
        &mut || peer.rate(TURN / 3, 1.0, Dpdk::forget_connections).map(per_second),
    ])?;
    let theirs = Series::new(peer.name(), theirs);
    Ok(vec![Figure::new("TCP connections opened and closed", "million/s", ours, theirs, Target::RatioAtLeast(3.0))])
}

/// Both must forward the same share of the packets.
fn stateless(rig: &Rig, title: String, weir: &Looped, peer: Tuned, target: Target) -> Result<Vec<Figure>> {
    let share = weir.run()?.forwarded_share();
    let [ours, theirs] = rig.interleave([
        &mut || {
            let run = weir.run()?;
            ensure!(run.forwarded_share() == share, "weir's verdicts differ between runs: {run:?}");
            Ok(run.mpps())
        },
        &mut || peer.rate(TURN, share, |_| Ok(())),
    ])?;
    Ok(vec![Figure::new(title, "Mpps", ours, Series::new(peer.name(), theirs), target)])
}

fn start_peer<'a, 'b>(rig: &Rig, lab: &'a Lab, capture: &'b Capture, flows: &Path) -> Result<(Dpdk<'a>, &'b Capture)> {
    Ok((Dpdk::start(lab, Heap::Fast, rig.cores[0], flows)?, capture))
}

fn firewall_traffic(rig: &Rig) -> Result<Capture> {
    rig.capture("packets", traffic::udp_exchanges(&traffic::pairs(FIREWALL_CONNECTIONS, false)))
}

fn firewall_rate(weir: &Looped) -> Result<f64> {
    let run = weir.run()?;
    run.expect_all(FIREWALL_CONNECTIONS as u64)?;
    Ok(run.mpps())
}
