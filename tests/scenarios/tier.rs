//! Where packets are forwarded, so that a scenario is written once for the engine and for the kernel path.

use anyhow::{Context, Result, ensure};
use weir_lab::traffic::Conversation;
use weir_lab::{Weir, eventually};

/// Makes four tests of each function that takes a [`Family`](crate::family::Family) and a [`Tier`].
macro_rules! on_both_tiers {
    ($($scenario:ident),+) => {$(
        mod $scenario {
            use crate::{family::Family, tier::Tier};

            fn engine(family: Family) -> anyhow::Result<()> {
                super::$scenario(family, Tier::Engine)
            }

            fn kernel(family: Family) -> anyhow::Result<()> {
                super::$scenario(family, Tier::Kernel)
            }

            for_both_families!(engine, kernel);
        }
    )+};
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// With `--no-offload`.
    Engine,
    Kernel,
}

impl Tier {
    pub fn flag(self) -> &'static str {
        if self == Self::Engine { "--no-offload" } else { "" }
    }

    /// Talks until this tier carries the conversation in both directions. Nothing else should be talking.
    pub fn settle(self, weir: &Weir, conversation: &impl Conversation) -> Result<()> {
        /// More than it takes to earn a slot.
        const ROUNDS: u64 = 10;
        let is_carried = || {
            let before = kernel_packets(weir)?;
            (0..ROUNDS).try_for_each(|_| conversation.talk())?;
            let after = kernel_packets(weir)?;
            Ok(if self == Self::Kernel { after - before >= 2 * ROUNDS } else { after == 0 })
        };
        eventually("the right tier carries the conversation", is_carried)
            .with_context(|| weir.ask("status").unwrap_or_default())
    }

    /// Fails unless the kernel forwards `packets` or more during `work`, or on the engine's tier none at all.
    pub fn carries<T>(self, weir: &Weir, packets: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (before, result, after) = (kernel_packets(weir)?, work()?, kernel_packets(weir)?);
        let is_right = if self == Self::Kernel { after - before >= packets as u64 } else { after == 0 };
        ensure!(is_right, "the kernel forwarded {} packets: {}", after - before, weir.ask("status")?);
        Ok(result)
    }

    /// How many of so many settled connections the kernel holds.
    pub fn holds(self, connections: usize) -> usize {
        if self == Self::Kernel { connections } else { 0 }
    }
}

fn kernel_packets(weir: &Weir) -> Result<u64> {
    weir.count("/kernel/forwarded")
}
