//! What a switch has on this machine, and the planning of a change to that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use weir_datapath::{Fence, Interface, Leftover, Tunnels, is_chain_port};
use weir_policy::{Attachment, Policy, PortId, Site};

use super::seating::{Seat, Seating, Tenure};
use super::wiring::Wiring;
use crate::control::{Assignment, Outage, PortNumber};
use crate::output::note;

/// What becomes of a change when some port cannot be opened.
#[derive(Clone, Copy, PartialEq)]
pub enum Rigour {
    AllOrNothing,
    /// For a change that nobody can be asked about.
    WhatCanBe,
}

pub struct Premises {
    switch: String,
    /// The ports of `--port` and `weir port add`.
    pub(super) given: Vec<Assignment>,
    /// What the tables in force were compiled for.
    pub(super) seating: Seating,
    /// The ports that were opened for the policy.
    pub(super) opened: BTreeMap<u32, (Interface, Tenure)>,
    pub(super) fence: Fence,
    /// The bridges whose members already pass nothing without a port.
    pub(super) fenced: Vec<String>,
    pub(super) tunnels: Tunnels,
    /// The remarks that still hold, and are not made again.
    pub(super) said: BTreeSet<String>,
    outage: Outage,
}

impl Premises {
    pub fn new(switch: &str, given: Vec<Assignment>, outage: Outage) -> Self {
        let (seating, opened, fenced, said) = Default::default();
        let (fence, tunnels) = (Fence::of(switch), Tunnels::of(switch));
        Self { switch: switch.into(), given, seating, opened, fence, fenced, tunnels, said, outage }
    }

    /// Those that the start was planned with.
    pub fn interfaces(&self) -> Vec<Interface> {
        let seats = self.seating.seats.iter().map(|seat| &seat.interface);
        self.given.iter().map(|given| &given.interface).chain(seats).cloned().collect()
    }

    /// Removes what it has made beside its ports.
    pub(super) fn clear(&mut self) -> Result<()> {
        Ok(self.fence.remove().and(self.tunnels.remove()).map(drop)?)
    }

    /// Plans the start. What an earlier daemon has left keeps its numbers, which the kernel's connections go by.
    pub fn first_site(&mut self, policy: &Policy) -> Result<Site> {
        let (mut given, mut earlier) = (self.given.clone(), Vec::new());
        for Leftover { number, interface, is_late, .. } in
            Leftover::find(&self.switch).context("cannot list the interfaces")?
        {
            if is_late && self.given.iter().all(|one| one.port.0 != number && one.interface.name != interface.name) {
                given.push(Assignment { port: PortNumber(number), interface: interface.clone() });
            }
            if !is_chain_port(number) {
                let attachment = Attachment::new(number, PortId::OTHER);
                earlier.push(Seat { interface, tenure: Tenure::Named, attachment });
            }
        }
        self.seating = self.plan_from(policy, &given, &earlier, Rigour::AllOrNothing)?;
        if self.fence.stands() {
            self.fenced.clone_from(&self.seating.bridges);
        }
        Ok(self.seating.site())
    }

    /// An error ends a change that is all or nothing. Any other goes on, and says it once.
    pub(super) fn bear(&mut self, outcome: Result<()>, rigour: Rigour) -> Result<()> {
        match outcome {
            Err(error) if rigour == Rigour::AllOrNothing => return Err(error),
            Err(error) if self.said.insert(format!("{error:#}")) => note(format_args!("{error:#}")),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn plan_from(
        &self,
        policy: &Policy,
        given: &[Assignment],
        earlier: &[Seat],
        rigour: Rigour,
    ) -> Result<Seating> {
        let found = weir_datapath::survey().context("cannot list the interfaces")?;
        let wiring = Wiring::plan(policy, &found, given, &self.seating.wiring)?;
        let seating = Seating::plan(&self.switch, policy, found, given, earlier, wiring)?;
        if rigour == Rigour::AllOrNothing {
            ensure!(seating.faults.is_empty(), "{}", seating.faults.join("\n"));
            if let Some(wan) = policy.wan.as_ref().filter(|_| self.outage == Outage::Open) {
                bail!("{}: --on-failure open would join the hosts and the links", policy.origin(wan.place));
            }
            ensure!(
                self.outage != Outage::Open || seating.networks(policy) <= 1,
                "--on-failure open joins all of a switch's ports, and {} has bridges or wires that must stay apart; \
                 give each a switch of its own, with --name",
                policy.file
            );
        }
        Ok(seating)
    }
}
