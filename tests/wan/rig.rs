//! The lab's WAN, with the real binary as its gateways.

use std::ops::Deref;

use anyhow::{Context, Result};
use weir_lab::wan::{Kind, Policy, Side, Wan};
use weir_lab::{Weir, output_of};

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");

/// The lab's own fields and methods are reached through it.
pub struct Rig {
    /// The branch's.
    pub weir: Weir,
    /// None if a link has NAT, since the far gateway is then a Linux router.
    pub far_weir: Option<Weir>,
    pub wan: Wan,
}

impl Rig {
    /// Starts the gateways, each with its policy as `edit` leaves it, and waits until all their links are up.
    pub fn start(kinds: &[Kind], edit: impl Fn(Policy) -> Policy) -> Result<Self> {
        Self::start_in(Wan::new(kinds)?, "", edit)
    }

    /// The same in a lab that has been prepared, with further options of `weir run`.
    pub fn start_in(wan: Wan, options: &str, edit: impl Fn(Policy) -> Policy) -> Result<Self> {
        let start = |side| wan.start(WEIR, &edit(wan.policy(side)), options);
        let has_far_weir = wan.links.iter().all(|link| link.kind != Kind::Nat);
        let rig =
            Self { weir: start(Side::Branch)?, far_weir: has_far_weir.then(|| start(Side::Far)).transpose()?, wan };
        rig.links.iter().try_for_each(|link| rig.wait_for_link(link.number, "up"))?;
        Ok(rig)
    }

    /// Waits until each weir says that a link is `up`, `down` or `damped`.
    pub fn wait_for_link(&self, number: u8, state: &str) -> Result<()> {
        std::iter::once(&self.weir).chain(&self.far_weir).try_for_each(|weir| self.link(number).wait_for(weir, state))
    }

    /// Has the gateway whose policy this is take it.
    pub fn reload(&self, policy: &Policy) -> Result<()> {
        let weir = if policy.side == Side::Branch { Some(&self.weir) } else { self.far_weir.as_ref() };
        self.write(policy)?;
        output_of(&mut weir.context("the far gateway is no weir")?.command("reload")).map(drop)
    }
}

impl Deref for Rig {
    type Target = Wan;

    fn deref(&self) -> &Wan {
        &self.wan
    }
}
