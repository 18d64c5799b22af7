//! Changing the rules of a running switch.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use weir_chain::steer::Setup;
use weir_datapath::{HugePages, Recalls};
use weir_engine::Pipeline;
use weir_wire::locks::lock;

use super::Daemon;
use super::premises::Rigour;
use crate::control::{PolicyInForce, Reload, Reloaded, Window};
use crate::load::{Loaded, SignatureSet};
use crate::openflow::{self, Pause};
use crate::output::note;

impl Daemon {
    /// Reads the policy or the flow file again, and says on standard error how that went. A bad file changes nothing.
    pub fn reload(&self, Reload { allow_shrink, confirm }: Reload) -> Result<Reloaded> {
        self.reload_since(self.trials.rollbacks(), allow_shrink, confirm)
    }

    /// A terminal that dies sends SIGHUP too, perhaps long after the rollback that was meant to save it.
    pub fn reload_on_hangup(&self) {
        let rollbacks = self.trials.rollbacks();
        if self.trials.has_fallen_back() {
            return note("SIGHUP is ignored after a rollback, until a `weir reload` succeeds");
        }
        // It has reported its own outcome.
        let _ = self.reload_since(rollbacks, false, None);
    }

    fn reload_since(&self, rollbacks: u64, allow_shrink: bool, confirm: Option<Window>) -> Result<Reloaded> {
        let _turn = lock(&self.reloading);
        let began = Instant::now();
        let outcome = self.read_source().and_then(|loaded| {
            let earlier = if allow_shrink { Vec::new() } else { lock(&self.in_force).signatures.clone() };
            loaded.signatures.iter().try_for_each(|set| set.ensure_not_shrunk(&earlier))?;
            let signatures = loaded.signatures.clone();
            let (policy, mut seconds) = (PolicyInForce::of(&loaded), 0.0);
            let mut attempt = |loaded| {
                self.attempt(loaded, confirm, rollbacks)
                    .inspect(|_| seconds = began.elapsed().as_millis() as f64 / 1000.0)
            };
            let Recalls { all: recalled, cut } = if policy.is_some() {
                let (recalls, cut) = self.datapath.count_cuts(|| attempt(loaded))?;
                Recalls { cut, ..recalls }
            } else {
                attempt(loaded)?
            };
            signatures.iter().flat_map(SignatureSet::warnings).for_each(note);
            let file = self.source_name();
            let (rules, unconfirmed) = (self.datapath.pipeline().rules().len(), self.trials.unconfirmed());
            Ok(Reloaded { file, rules, policy, recalled, cut, seconds, signatures, unconfirmed })
        });
        // Each reload has a new thread, and so another arena of the allocator that would keep all that it has used.
        HugePages::trim();
        *lock(&self.reload_error) = outcome.as_ref().err().map(|error| format!("{error:#}"));
        lock(&self.reloads).count(outcome.is_ok());
        outcome
            .context("the old rules stay")
            .inspect(|reloaded| note(reloaded))
            .inspect_err(|error| note(format_args!("{error:#}")))
    }

    fn read_source(&self) -> Result<Loaded> {
        let site = |policy: &_| Ok(self.plan(&lock(&self.premises), policy, Rigour::AllOrNothing)?.site());
        match &self.source {
            Some(source) => source.load(&self.loader(), site),
            // The sets of the controller's flows are still read again.
            None if self.openflow.expects_controller => self.loader.only(None),
            None => bail!("the switch was started without --flows or a policy"),
        }
    }

    /// Makes the switch what `loaded` says. It does not read that file, so that it can also go back to earlier rules.
    pub(super) fn put_in_force(&self, mut loaded: Loaded, rigour: Rigour) -> Result<Recalls> {
        if let Some(file) = loaded.policy.clone() {
            return self.arrange(&file, Some(loaded), rigour);
        }
        // A rollback must not depend on any file.
        let (pause, additions) = self.openflow.pause(rigour == Rigour::AllOrNothing)?;
        let present = self.datapath.pipeline();
        loaded.entries = openflow::joined(additions, loaded.entries, &present);
        Ok(self.install(pause, &loaded.build(Some(&present))?, loaded, None))
    }

    /// Without `chains`, those in force stay as they are.
    pub(super) fn install(
        &self,
        pause: Pause,
        pipeline: &Arc<Pipeline>,
        loaded: Loaded,
        chains: Option<Setup>,
    ) -> Recalls {
        self.balancer.prepare(pipeline);
        self.events.history.announce(pipeline.epoch(), &loaded);
        let recalls = match chains {
            Some(setup) => self.datapath.install_with_chains(pipeline, setup),
            None => self.datapath.install(pipeline),
        };
        pause.end_with(pipeline);
        *lock(&self.in_force) = loaded;
        recalls
    }
}
