//! Open vSwitch with DPDK, in memory: one polling thread takes a capture from port 1, and port 2 counts and discards.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weir_lab::Lab;

use super::{Heap, Ovs, number_after};
use crate::machine;
use crate::rig::Capture;

pub struct Dpdk<'a> {
    pub(super) ovs: Ovs<'a>,
}

/// What happened in a span of time.
#[derive(Debug)]
pub struct Sample {
    pub mpps: f64,
    pub forwarded_share: f64,
    /// Lookups that no cache could answer, for each packet.
    pub miss_share: f64,
}

struct Counters {
    time: Instant,
    received: u64,
    sent: u64,
    misses: u64,
}

impl<'a> Dpdk<'a> {
    /// Each packet of a looped capture keeps a buffer, from a pool that cannot grow past 262,144.
    pub const MAX_LOOPED: usize = 250_000;
    /// The most that Open vSwitch caches by default.
    pub(super) const CACHED_FLOWS: usize = 200_000;

    /// Starts it on `core`, with its rules loaded and no traffic yet.
    pub fn start(lab: &'a Lab, heap: Heap, core: usize, flows: &Path) -> Result<Self> {
        let settings = [
            "dpdk-init=true",
            // Without --legacy-mem it asks DPDK for --in-memory, which needs reserved huge pages.
            r#"dpdk-extra="--no-pci --no-telemetry --no-huge --legacy-mem --no-shconf -m 1200""#,
            &format!("pmd-cpu-mask={:x}{}", 1 << (core % 4), "0".repeat(core / 4)),
            // Cached flows are neither aged nor revisited, which spares it that work and lets it be paused.
            "max-idle=3600000",
            "max-revalidator=3600000",
        ];
        let ovs = Ovs::start(lab, heap, &settings)?;
        ovs.add_port(2, "sink", "type=dpdk options:dpdk-devargs=net_null0,no-rx=1")?;
        ovs.add_flows(flows)?;
        ovs.expect_flows(flows)?;
        Ok(Self { ovs })
    }

    /// Plays a capture from memory, for ever.
    pub fn play_looped(&self, capture: &Capture) -> Result<()> {
        ensure!(capture.packets <= Self::MAX_LOOPED as u64, "too many packets for Open vSwitch's buffers");
        self.play(capture, ",infinite_rx=1")
    }

    /// Plays a capture from its file, and waits until it is over. The first packets are lost while the port is set up.
    pub fn play_once(&self, capture: &Capture) -> Result<()> {
        self.play(capture, "")?;
        let (mut before, mut sent) = (None, 0);
        while before != Some(sent) {
            thread::sleep(Duration::from_secs(1));
            (before, sent) = (Some(sent), self.counters()?.sent);
        }
        let lost = capture.packets.saturating_sub(sent);
        ensure!(lost < capture.packets / 100, "Open vSwitch forwarded only {sent} of {} packets", capture.packets);
        Ok(())
    }

    pub fn connections(&self) -> Result<usize> {
        Ok(self.ovs.appctl("dpctl/ct-get-nconns")?.trim().parse()?)
    }

    pub fn sample(&self, span: Duration) -> Result<Sample> {
        let before = self.counters()?;
        thread::sleep(span);
        let after = self.counters()?;
        let received = (after.received - before.received) as f64;
        ensure!(received > 0.0, "Open vSwitch receives no packets");
        Ok(Sample {
            mpps: received / (after.time - before.time).as_secs_f64() / 1e6,
            forwarded_share: (after.sent - before.sent) as f64 / received,
            miss_share: (after.misses - before.misses) as f64 / received,
        })
    }

    pub fn expect_connections(&self, wanted: usize) -> Result<()> {
        let tracked = self.connections()?;
        ensure!(tracked == wanted, "Open vSwitch tracks {tracked} connections instead of {wanted}");
        Ok(())
    }

    pub fn forget_connections(&self) -> Result<()> {
        self.ovs.appctl("dpctl/flush-conntrack").map(drop)
    }

    pub fn peak_memory(&self) -> Result<u64> {
        machine::peak_memory(self.ovs.switch.id())
    }

    fn play(&self, capture: &Capture, options: &str) -> Result<()> {
        // DPDK's arguments cannot hold every path.
        symlink(&capture.path, self.ovs.lab.directory().join("source.pcap"))?;
        let columns = format!(r#"type=dpdk options:dpdk-devargs="net_pcap0,rx_pcap=source.pcap{options}""#);
        self.ovs.add_port(1, "source", &columns)
    }

    fn counters(&self) -> Result<Counters> {
        let lookups = self.ovs.appctl("dpctl/show")?;
        let ports = self.ovs.ofctl("--no-names dump-ports br0")?;
        let time = Instant::now();
        let port = |label| ports.split_once(label).map_or("", |(_, rest)| rest);
        Ok(Counters {
            time,
            received: number_after(port(" 1:"), "rx pkts=")?,
            sent: number_after(port(" 2:"), "tx pkts=")?,
            // A miss whose flow is not cached afterwards counts as lost, although the packet is forwarded.
            misses: number_after(&lookups, "missed:")? + number_after(&lookups, "lost:")?,
        })
    }
}
