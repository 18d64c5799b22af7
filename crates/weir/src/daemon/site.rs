//! Keeps a switch's ports what its policy says, over reloads and as interfaces come and go.
//!
//! Nothing here reacts to a particular event. [`Daemon::arrange`] plans from what is there and mends the difference: it
//! opens the new ports, changes the tables, and only then closes the old ones. Tables pass nothing of a port that they
//! do not know, so no frame meets rules that were meant for another interface.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_datapath::{Lookout, Recalls};
use weir_policy::{Policy, Site};
use weir_wire::locks::lock;

use super::Daemon;
use super::premises::{Premises, Rigour};
use super::seating::Seating;
use crate::control::{Assignment, PortNumber};
use crate::load::{Loaded, PolicyFile};
use crate::output::note;

const RETRY: Duration = Duration::from_secs(1);

impl Daemon {
    pub(super) fn plan(&self, premises: &Premises, policy: &Policy, rigour: Rigour) -> Result<Seating> {
        let mut seating = premises.plan_from(policy, &premises.given, &premises.seating.seats, rigour)?;
        seating.take_leases(policy, &self.gateway.reports());
        Ok(seating)
    }

    /// Gives the tables the leases that an earlier daemon had, before any port is opened.
    pub(super) fn inherit_leases(&self) -> Result<()> {
        let seating = &mut lock(&self.premises).seating;
        let Some(file) = self.policy() else { return Ok(()) };
        if self.gateway.await_leases(&file.policy, seating)? {
            seating.take_leases(&file.policy, &self.gateway.reports());
            let mut loaded = file.load(&seating.site())?;
            let pipeline = loaded.build(Some(&self.datapath.pipeline()))?;
            self.install(self.openflow.pause(false)?.0, &pipeline, loaded, None);
        }
        Ok(())
    }

    /// Brings the ports and the tables in step with a policy. `fresh` are rules that are to replace those in force.
    /// The caller has the [turn](super::trial::Trials::turn).
    pub(super) fn arrange(&self, file: &Arc<PolicyFile>, fresh: Option<Loaded>, rigour: Rigour) -> Result<Recalls> {
        let premises = &mut *lock(&self.premises);
        let seating = self.plan(premises, &file.policy, rigour)?;
        let site = seating.site();
        // A guest that comes or goes is no reason to give a chain its plan again.
        let is_rewired = seating.wiring.ports != premises.seating.wiring.ports;
        let has_chains = |file: &PolicyFile| !file.policy.catalog.functions.is_empty();
        let changes_chains =
            is_rewired || fresh.is_some() && (has_chains(file) || self.policy().as_deref().is_some_and(has_chains));
        let chains = changes_chains.then(|| seating.wiring.setup(&file.policy.catalog));
        let loaded = match fresh {
            Some(loaded) if loaded.site.as_ref() == Some(&site) => Some(loaded),
            None if premises.seating.site() == site && !is_rewired => None,
            _ => Some(file.load(&site)?),
        };
        let build = |mut loaded: Loaded| anyhow::Ok((loaded.build(Some(&self.datapath.pipeline()))?, loaded));
        let built = loaded.map(build).transpose()?;
        if let Err(error) = self.furnish(premises, &file.policy, &seating, rigour) {
            let earlier = premises.seating.clone();
            self.close_ports(premises, |number, _| earlier.numbers().all(|own| own != number));
            if let Some(file) = self.policy() {
                // It fails only as the first try did.
                let _ = self.furnish(premises, &file.policy, &earlier, Rigour::WhatCanBe);
                let _ = self.datapath.settle_host();
                let _ = premises.tunnels.keep_only(&earlier.tunnels);
            }
            return Err(error);
        }
        let install =
            |(pipeline, loaded)| anyhow::Ok(self.install(self.openflow.pause(false)?.0, &pipeline, loaded, chains));
        let recalls = built.map(install).transpose()?.unwrap_or_default();
        self.settle(premises, &file.policy, seating);
        self.openflow.mailbox.ports_changed();
        Ok(recalls)
    }

    /// To be called before any other port is opened. A function that fails open must not seem dead to the first packets.
    pub(super) fn open_chains(&self) -> Result<()> {
        let premises = &mut *lock(&self.premises);
        let Some(file) = self.policy().filter(|file| !file.policy.catalog.functions.is_empty()) else { return Ok(()) };
        let wiring = premises.seating.wiring.clone();
        self.wire(premises, &file.policy, &wiring, Rigour::AllOrNothing)?;
        self.datapath.install_with_chains(&self.datapath.pipeline(), wiring.setup(&file.policy.catalog));
        Ok(())
    }

    /// Opens the ports that the start was planned with, once the given ones are there.
    pub(super) fn open_site(&self) -> Result<()> {
        let premises = &mut *lock(&self.premises);
        let Some(file) = self.policy() else { return premises.clear() };
        let links = self.datapath.links().into_iter();
        premises.given =
            links.map(|link| Assignment { port: PortNumber(link.number), interface: link.interface }).collect();
        let seating = premises.seating.clone();
        self.furnish(premises, &file.policy, &seating, Rigour::AllOrNothing)?;
        self.settle(premises, &file.policy, seating);
        Ok(())
    }

    /// Follows the interfaces and the leases, for as long as the process lasts if the switch has a policy.
    pub fn follow_site(&self) {
        if self.policy().is_none() {
            return;
        }
        let (mut lookout, mut failure) = (None, None);
        loop {
            let mut catch_up = || {
                if lookout.is_none() {
                    lookout = Some(Lookout::new()?);
                }
                let Ok(_turn) = self.trials.turn() else { return Ok(()) };
                self.rearrange()
            };
            let outcome = catch_up().err().map(|error| format!("cannot follow the interfaces: {error:#}"));
            outcome.iter().filter(|_| outcome != failure).for_each(note);
            failure = outcome;
            match lookout.as_ref().filter(|_| failure.is_none()) {
                Some(lookout) => lookout.wait(&self.gateway.leased),
                None => std::thread::sleep(RETRY),
            }
        }
    }

    /// The caller has the turn.
    pub(super) fn rearrange(&self) -> Result<()> {
        self.policy().map_or(Ok(()), |file| self.arrange(&file, None, Rigour::WhatCanBe).map(drop))
    }

    /// The entry of `ports` that each port belongs to.
    pub(super) fn port_names(&self) -> BTreeMap<u32, String> {
        let Loaded { policy: Some(file), site: Some(Site::Switch(all)), .. } = &*lock(&self.in_force) else {
            return BTreeMap::new();
        };
        all.iter().filter_map(|one| Some((one.number, file.policy.port(one.port)?.name.to_string()))).collect()
    }
}
