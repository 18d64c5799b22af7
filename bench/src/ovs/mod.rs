//! Open vSwitch as a peer: the build with DPDK, with one bridge on the userspace datapath.

mod dpdk;
mod tuning;

use std::fs;
use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use weir_lab::{Lab, output_of};

pub use dpdk::Dpdk;
pub use tuning::Tuned;

const SWITCH_DAEMON: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";

/// The pages that the switch's heap is made of.
#[derive(Clone, Copy)]
pub enum Heap {
    /// Transparent huge pages, as weir has them: its best for speed.
    Fast,
    /// Ordinary pages: its best for size.
    Small,
}

pub struct Ovs<'a> {
    lab: &'a Lab,
    daemons: weir_lab::Ovs,
}

impl<'a> Ovs<'a> {
    /// `settings` are `key=value` pairs of `other_config`. The bridge is `br0`, and has no ports and no rules.
    pub fn start(lab: &'a Lab, heap: Heap, settings: &[&str]) -> Result<Self> {
        ensure!(Path::new(SWITCH_DAEMON).exists(), "{SWITCH_DAEMON} is missing: install openvswitch-switch-dpdk");
        // An earlier switch in this lab may have left it.
        let _ = fs::remove_file(lab.directory().join("source.pcap"));
        let tuning = if let Heap::Fast = heap { "GLIBC_TUNABLES=glibc.malloc.hugetlb=1" } else { "" };
        let daemons = weir_lab::Ovs::start(lab, &format!("env {tuning} {SWITCH_DAEMON}"), settings)?;
        daemons.add_bridge("br0", "")?;
        Ok(Self { lab, daemons })
    }

    pub fn add_port(&self, number: u32, name: &str, columns: &str) -> Result<()> {
        self.daemons.add_port("br0", number, name, columns)
    }

    /// Adds a file's rules in one transaction.
    pub fn add_flows(&self, flows: &Path) -> Result<()> {
        output_of(self.command("ovs-ofctl --timeout=120 --bundle add-flows br0").arg(flows)).map(drop)
    }

    /// Fails unless the bridge has one rule for each line of the file.
    pub fn expect_flows(&self, flows: &Path) -> Result<()> {
        let wanted = fs::read_to_string(flows)?.lines().count() as u64;
        let loaded = number_after(&self.ofctl("dump-aggregate br0")?, "flow_count=")?;
        ensure!(loaded == wanted, "Open vSwitch has {loaded} rules instead of {wanted}");
        Ok(())
    }
}

impl Deref for Ovs<'_> {
    type Target = weir_lab::Ovs;

    fn deref(&self) -> &weir_lab::Ovs {
        &self.daemons
    }
}

fn number_after(text: &str, label: &str) -> Result<u64> {
    let number = |(_, rest): (_, &str)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    text.split_once(label).and_then(number).with_context(|| format!("no number after {label:?} in {text:?}"))
}
