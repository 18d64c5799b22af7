//! `--cpus` and `--partition-cache`: workers and functions next to the NICs, and their shares of the cache.
//!
//! Nothing here reacts to a particular event. Once a second the [`Placer`] compares what should be with what is, and
//! mends the difference. That covers reloads, functions that start or restart, new threads, and processors that go
//! offline. Whatever it changes outside this process it first writes to a [journal](journal), from which the end of
//! the switch, `weir stop` or the next start undoes it.

mod confinement;
mod journal;
mod meter;
mod partition;
mod placer;
mod status;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use weir_chain::Server;
use weir_chain::cpu::{Ids, Topology};
use weir_datapath::Interface;
use weir_datapath::cpu::{Sysfs, task};

pub use self::journal::undo_leftovers;
use self::partition::Partition;
pub use self::placer::{Placer, Scene};
pub use self::status::CpuStatus;
use crate::control::Instance;
use crate::load::Loaded;

#[derive(clap::Args)]
#[command(next_help_heading = "Processors")]
pub struct CpuArgs {
    /// Pin the workers, and functions that have a cgroup, next to the NICs: auto, or a list such as 2-7,10 to choose from
    #[arg(long, value_name = "CPUS")]
    cpus: Option<Choice>,
    /// Give the busiest of them ways of the level 3 cache to themselves, through resctrl, one in each STEP [default: 12s]
    #[arg(long, value_name = "STEP", requires = "cpus", num_args = 0..=1, require_equals = true, default_missing_value = "12s", value_parser = parse_step)]
    partition_cache: Option<Duration>,
}

#[derive(Clone)]
enum Choice {
    /// The affinity that the process has inherited.
    Auto,
    List(Ids),
}

/// The devices under a switch's ports, and the node of each that has one.
type Nics = BTreeMap<String, Option<u32>>;

impl CpuArgs {
    /// Undoes what a killed switch of this name has left, and refuses what the machine lacks. Memory comes from the
    /// chosen node from here on, so this is to be called before any thread starts or any table is made.
    pub fn prepare(
        &self,
        instance: &Instance,
        workers: usize,
        ports: &[Interface],
        loaded: &Loaded,
    ) -> Result<Option<Placer>> {
        undo_leftovers(instance)?;
        let Some(choice) = self.cpus.clone() else { return Ok(None) };
        let root = std::env::var_os("WEIR_SYSFS").filter(|path| !path.is_empty());
        let sysfs = Sysfs(std::path::absolute(root.map_or("/sys".into(), PathBuf::from))?);
        let topology = sysfs.topology().context("--cpus")?;
        choice.check(&topology, workers).context("--cpus")?;
        let name = instance.name()?;
        let open = |step| Partition::open(&sysfs, &name, step, &topology, &choice.usable(&topology));
        let partition = self.partition_cache.map(open).transpose().context("--partition-cache")?;
        let servers = loaded.policy.as_ref().map_or(&[][..], |file| &file.policy.catalog.servers);
        let nics = nics(&sysfs, ports, servers).context("cannot list the interfaces")?;
        Ok(Some(Placer::new(sysfs, topology, choice, nics, partition, instance.cpus_file()?)))
    }
}

impl Choice {
    fn usable(&self, topology: &Topology) -> Ids {
        let named = match self {
            Self::Auto => &task::affinity(0).unwrap_or_default(),
            Self::List(cpus) => cpus,
        };
        named.iter().copied().filter(|id| topology.cpus.contains_key(id)).collect()
    }

    fn check(&self, topology: &Topology, workers: usize) -> Result<()> {
        let usable = self.usable(topology);
        if let Self::List(cpus) = self {
            let (online, without): (Ids, _) =
                (topology.cpus.keys().copied().collect(), |had: &Ids| cpus.difference(had).copied().collect::<Ids>());
            ensure!(usable == *cpus, "this machine has no processor {} online, only {online}", without(&usable));
            let attainable = task::attainable(cpus);
            ensure!(attainable == *cpus, "this process's cpuset does not allow {}", without(&attainable));
        }
        ensure!(usable.len() >= workers, "{workers} workers need a processor each, and may use only [{usable}]");
        Ok(())
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Ids>() {
            _ if text == "auto" => Ok(Self::Auto),
            Ok(cpus) if cpus.is_empty() => Err("write auto, or a list such as 2-7,10".into()),
            cpus => cpus.map(Self::List).map_err(|error| error.to_string()),
        }
    }
}

fn parse_step(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    humantime::parse_duration(text).ok().filter(|step| allowed.contains(step)).ok_or("a step is from 100ms to 1h")
}

/// The tunnels to other servers end at this one's address.
fn nics(sysfs: &Sysfs, ports: &[Interface], servers: &[Server]) -> std::io::Result<Nics> {
    let servers: Vec<_> = servers.iter().filter_map(|server| server.address.map(IpAddr::from)).collect();
    Ok(sysfs.nics(ports, &servers, &weir_datapath::survey()?))
}
