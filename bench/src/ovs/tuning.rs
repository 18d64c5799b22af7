//! Finds the settings under which Open vSwitch is fastest on the traffic at hand, and lets it take turns.
//!
//! Each setting is tried on the running switch, on top of those kept so far, and stays if it helps. Between its turns
//! the switch is stopped by a signal, because its polling thread would otherwise keep the core that weir needs.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::dpdk::{Dpdk, Sample};
use crate::rig::Capture;

const TRIAL: Duration = Duration::from_millis(200);
const MAX_WARM_UP_TRIALS: usize = 200;
/// A sample ends anywhere in the capture, and the two ports are not read at the same instant.
const SHARE_TOLERANCE: f64 = 0.02;

/// A setting, as the arguments of `ovs-vsctl` that make and unmake it.
struct Tweak {
    name: &'static str,
    on: &'static str,
    off: &'static str,
}

const SIGNATURE_CACHE: Tweak = Tweak {
    name: "SMC",
    on: "set Open_vSwitch . other_config:smc-enable=true",
    off: "remove Open_vSwitch . other_config smc-enable",
};
const NO_EXACT_CACHE: Tweak = Tweak {
    name: "no EMC",
    on: "set Open_vSwitch . other_config:emc-insert-inv-prob=0",
    off: "remove Open_vSwitch . other_config emc-insert-inv-prob",
};
/// This one is made before the traffic starts. Made later, it can hang the switch.
const NO_PREFIX_TRACKING: &str = "set Bridge br0 flow_tables:0=@table -- --id=@table create Flow_Table prefixes=none";

/// Starts a switch with its rules, and returns it with the capture that it is to play.
pub type Start<'a, 'b> = &'b dyn Fn() -> Result<(Dpdk<'a>, &'b Capture)>;

/// A switch with looped traffic and its best settings, which runs only in its turns.
pub struct Tuned<'a> {
    dpdk: Dpdk<'a>,
    cached_flows: usize,
    kept: Vec<&'static str>,
}

impl<'a> Tuned<'a> {
    /// With the best choice of caches, all warm.
    pub fn cached(start: Start<'a, '_>) -> Result<Self> {
        Self::best(start, Dpdk::CACHED_FLOWS, &[SIGNATURE_CACHE, NO_EXACT_CACHE])
    }

    /// Every packet goes to the classifier. Nothing is cached, which costs less than caching what never comes again.
    pub fn uncached(start: Start<'a, '_>) -> Result<Self> {
        Self::best(start, 0, &[NO_EXACT_CACHE])
    }

    pub fn name(&self) -> String {
        let name = "Open vSwitch with DPDK";
        if self.kept.is_empty() { name.into() } else { format!("{name} ({})", self.kept.join(", ")) }
    }

    /// Takes a turn, and returns its rate in Mpps. Fails unless it forwards the given share of the packets.
    /// `before` is called once it runs.
    pub fn rate(&self, span: Duration, share: f64, before: impl FnOnce(&Dpdk<'a>) -> Result<()>) -> Result<f64> {
        self.dpdk.ovs.switch.signal(libc::SIGCONT)?;
        // weir has had the processor's caches since the last turn.
        thread::sleep(TRIAL);
        before(&self.dpdk)?;
        let sample = self.dpdk.sample(span)?;
        self.dpdk.ovs.switch.signal(libc::SIGSTOP)?;
        ensure!(self.is_steady(&sample), "Open vSwitch's caches are not as they should be: {sample:?}");
        let agrees = (sample.forwarded_share - share).abs() < SHARE_TOLERANCE;
        ensure!(agrees, "Open vSwitch should forward {share:.3} of the packets: {sample:?}");
        Ok(sample.mpps)
    }

    fn best(start: Start<'a, '_>, cached_flows: usize, tweaks: &[Tweak]) -> Result<Self> {
        let (_, without) = Self::new(start, cached_flows, false, tweaks)?;
        match Self::new(start, cached_flows, true, tweaks)? {
            (tuned, with) if with >= without => return Ok(tuned),
            slower => drop(slower),
        }
        Ok(Self::new(start, cached_flows, false, tweaks)?.0)
    }

    /// Also returns its best rate.
    fn new(start: Start<'a, '_>, cached_flows: usize, prefixes: bool, tweaks: &[Tweak]) -> Result<(Self, f64)> {
        let (dpdk, capture) = start()?;
        let mut tuned = Self { dpdk, cached_flows, kept: Vec::new() };
        if cached_flows == 0 {
            tuned.dpdk.ovs.vsctl("set Open_vSwitch . other_config:flow-limit=0")?;
        }
        if !prefixes {
            tuned.dpdk.ovs.vsctl(NO_PREFIX_TRACKING)?;
            tuned.kept.push("no prefix tracking");
        }
        tuned.dpdk.play_looped(capture)?;
        let mut best = tuned.trial()?;
        for tweak in tweaks {
            tuned.dpdk.ovs.vsctl(tweak.on)?;
            let rate = tuned.trial()?;
            eprintln!("  Open vSwitch: {best:.3} Mpps, and {rate:.3} with {}", tweak.name);
            if rate > best {
                best = rate;
                tuned.kept.push(tweak.name);
            } else {
                tuned.dpdk.ovs.vsctl(tweak.off)?;
            }
        }
        tuned.warm_up()?;
        tuned.dpdk.ovs.switch.signal(libc::SIGSTOP)?;
        Ok((tuned, best))
    }

    /// The best of a few short samples, since disturbances only ever lower one.
    fn trial(&self) -> Result<f64> {
        self.warm_up()?;
        self.dpdk.forget_connections()?;
        (0..4).try_fold(0.0, |best, _| Ok(self.dpdk.sample(TRIAL)?.mpps.max(best)))
    }

    /// Fills the caches anew under the present settings.
    fn warm_up(&self) -> Result<()> {
        self.dpdk.ovs.appctl("revalidator/purge")?;
        for _ in 0..MAX_WARM_UP_TRIALS {
            // Left alone, it would take minutes to raise its limit this far.
            self.dpdk.ovs.appctl(&format!("upcall/set-flow-limit {}", self.cached_flows))?;
            if self.is_steady(&self.dpdk.sample(TRIAL)?) {
                return Ok(());
            }
        }
        bail!("Open vSwitch's caches do not settle")
    }

    /// Whether the caches answered every lookup, or none if there are to be none.
    fn is_steady(&self, sample: &Sample) -> bool {
        if self.cached_flows == 0 { sample.miss_share > 0.8 } else { sample.miss_share < 0.000_1 }
    }
}
