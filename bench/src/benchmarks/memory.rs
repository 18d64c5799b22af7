//! Resident memory for each of a million established TCP connections. It does not vary, so each is measured once.

use anyhow::Result;
use weir_lab::Lab;

use crate::ovs::{Dpdk, Heap};
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;
use crate::workloads::{flows, traffic};

const CONNECTIONS: usize = 1_000_000;
/// weir's default limit.
const ROOM: usize = 1 << 20;

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    [false, true].into_iter().map(|v6| measure(rig, v6)).collect()
}

fn measure(rig: &Rig, v6: bool) -> Result<Figure> {
    let pairs = traffic::pairs(CONNECTIONS, v6);
    let all = rig.capture("packets", traffic::tcp_connections(&pairs, &traffic::OPEN))?;
    let flows = rig.write("rules", &flows::strict_tcp(v6))?;
    let each = |with: u64, without: u64, count: usize| vec![with.saturating_sub(without) as f64 / count as f64];

    let (run, with) = rig.weir.stream(&all, &flows, ROOM)?;
    run.expect_all(CONNECTIONS as u64)?;
    // The limit is lowered too, so that memory which is set aside in advance counts against weir.
    let (_, without) = rig.weir.stream(&all, &rig.write("no-tracking", "actions=output:2\n")?, 1)?;
    let ours = each(with, without, CONNECTIONS);

    let lab = Lab::new()?;
    let peer = Dpdk::start(&lab, Heap::Small, rig.cores[0], &flows)?;
    let without = peer.peak_memory()?;
    peer.play_once(&all)?;
    let theirs = Series::new("Open vSwitch with DPDK", each(peer.peak_memory()?, without, peer.connections()?));

    let title = format!("Each of a million IPv{} connections", if v6 { 6 } else { 4 });
    Ok(Figure::new(title, "bytes", ours, theirs, Target::AtMost(256.0)))
}
