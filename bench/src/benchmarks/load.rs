//! The time that a running, empty switch takes to put a large flow file into force.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use weir_lab::{Lab, Weir};

use crate::ovs::{Heap, Ovs};
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;
use crate::workloads::acl::Acl;

/// Both switches free old rules in the background.
const SETTLING: Duration = Duration::from_millis(500);

pub fn run(rig: &Rig, size: usize) -> Result<Vec<Figure>> {
    let (lab, flows) = (Lab::new()?, rig.write("rules", &Acl::generate(size).flows())?);
    let in_force = lab.write("rules", "")?;
    let weir = Weir::start(&lab, &rig.weir.path, "--flows rules")?;
    let peer = Ovs::start(&lab, Heap::Fast, &[])?;
    let [ours, theirs] = rig.interleave([
        &mut || {
            fs::copy(&flows, &in_force)?;
            let seconds = timed(|| weir.ask("reload").map(drop))?;
            let loaded = &weir.ask("status")?["tables"][0]["rules"];
            ensure!(loaded == size, "weir has {loaded} rules instead of {size}");
            fs::write(&in_force, "")?;
            weir.ask("reload")?;
            Ok(seconds)
        },
        &mut || {
            let seconds = timed(|| peer.add_flows(&flows))?;
            peer.expect_flows(&flows)?;
            peer.ofctl("--bundle del-flows br0")?;
            Ok(seconds)
        },
    ])?;
    let theirs = Series::new("`ovs-ofctl --bundle add-flows`", theirs);
    Ok(vec![Figure::new(format!("Loading {size} rules"), "s", ours, theirs, Target::RatioBelow(1.0))])
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    thread::sleep(SETTLING);
    let began = Instant::now();
    work()?;
    Ok(began.elapsed().as_secs_f64())
}
