//! The benchmarks, by name.

mod chain;
mod consensus;
mod dpi;
mod engine;
mod fabric;
mod kernel;
mod limits;
mod live;
mod load;
mod memory;
mod openflow;
mod policy;
mod queues;
mod rates;
mod signatures;
mod wan;

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::report::{Figure, Target};
use crate::rig::Rig;
pub use signatures::RealData;
pub use wan::WanOptions;

/// As many flows as ClassBench's `acl1_10K` makes.
const ACL_FLOWS: usize = 13_500;
const LARGE_ACL_FLOWS: usize = 100_000;
const FIREWALL_RULES: usize = 10_000;

#[derive(Clone, Copy, ValueEnum)]
pub enum Benchmark {
    /// One rule, in memory
    Forward,
    /// An access list of 13,500 flows, with warm caches
    Acl,
    /// 100,000 tracked connections, without and with five detectors
    Firewall,
    /// TCP connections opened and closed
    Connections,
    /// The access list, with every packet a new flow
    NewFlows,
    /// The same with 100,000 flows
    NewFlowsLarge,
    /// Two workers against one (needs no root)
    Workers,
    /// sec_dpi against the bare matcher (needs no root)
    Dpi,
    /// Real signatures on real captures (needs --rules and --capture, and no root)
    Signatures,
    /// Bytes for each of a million connections
    Memory,
    /// The time to load 100,000 flows
    Load,
    /// The time to reload a policy of 10,000 rules over 5,000 hosts, under traffic
    Policy,
    /// Ten times the usual input at each stated limit, and the refusal of too much
    Limits,
    /// TCP throughput and ping between namespaces, through the engine alone
    Live,
    /// A firewall with the kernel path, against a bridge with nftables
    Kernel,
    /// Flow-mods per second and the round trip of a packet-in, with and without TLS
    Openflow,
    /// Guaranteed rates, beside a flood and as connections change queues, against HTB
    Queues,
    /// Planned service chains against their sequential forms
    Chain,
    /// New flows through Open vSwitch with weir as its engine, and HTTP delay under them
    Engine,
    /// Five members of etcd after links have failed, with and without the control routes
    Consensus,
    /// A policy change on 200 emulated switches with 10,000 hosts, and the flows that chains take in a fabric
    Fabric,
    /// One connection over several shaped links, and its repair when one fails
    Wan,
}

impl Benchmark {
    pub fn run(self, rig: &Rig, data: &RealData, options: &WanOptions) -> Result<Vec<Figure>> {
        ensure!(matches!(self, Self::Workers | Self::Dpi | Self::Signatures) || weir_lab::is_root(), "needs root");
        match self {
            Self::Forward => rates::forward(rig),
            Self::Acl => rates::acl(rig, ACL_FLOWS),
            Self::Firewall => rates::firewall(rig),
            Self::Connections => rates::connections(rig),
            Self::NewFlows => rates::new_flows(rig, ACL_FLOWS, Target::RatioAtLeast(10.0)),
            Self::NewFlowsLarge => rates::new_flows(rig, LARGE_ACL_FLOWS, Target::None),
            Self::Workers => rates::workers(rig),
            Self::Dpi => dpi::run(rig),
            Self::Signatures => signatures::run(rig, data),
            Self::Memory => memory::run(rig),
            Self::Load => load::run(rig, LARGE_ACL_FLOWS),
            Self::Policy => policy::run(rig),
            Self::Limits => limits::run(rig),
            Self::Openflow => openflow::run(rig),
            Self::Live => live::run(rig),
            Self::Kernel => kernel::run(rig, FIREWALL_RULES),
            Self::Queues => queues::run(rig),
            Self::Chain => chain::run(rig),
            Self::Engine => engine::run(rig),
            Self::Consensus => consensus::run(rig),
            Self::Fabric => fabric::run(rig),
            Self::Wan => wan::run(rig, options),
        }
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
