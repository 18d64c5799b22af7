//! Reading the policy again, and seeing it reach the switches.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_datapath::HugePages;
use weir_wire::locks::lock;

use super::Office;
use super::steward::Standby;
use crate::control::{FabricReloaded, Laggard, Member, Reload, Reloads};
use crate::load::{Loader, PolicyFile, shown};
use crate::output::note;

/// For the switches to confirm. They get the policy all the same.
const PATIENCE: Duration = Duration::from_secs(30);
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Reloading {
    pub counts: Reloads,
    pub error: Option<String>,
}

impl Office {
    /// One that a controller can enforce, and that passes its tests.
    pub fn read_policy(loader: &Loader, path: &Path) -> Result<Arc<PolicyFile>> {
        let file = loader.policy(path)?;
        ensure!(file.policy.fabric.is_some(), "{} has no section `fabric`; `weir run` is for one switch", shown(path));
        file.ensure_enforceable()?;
        Ok(file)
    }

    /// It says on standard error how that went. A bad file changes nothing.
    pub fn reload(&self, Reload { allow_shrink, confirm }: Reload) -> Result<FabricReloaded> {
        ensure!(confirm.is_none(), "a controller has no --confirm");
        ensure!(!allow_shrink, "--allow-shrink is for a switch: each reads its own signatures");
        let _turn = lock(&self.turn);
        let (began, before) = (Instant::now(), self.members()?);
        let outcome =
            Self::read_policy(&self.loader, self.steward.file().path()).and_then(|it| self.steward.reload(it));
        HugePages::trim();
        // Asking a standby says nothing of the file.
        if !outcome.as_ref().is_err_and(|error| error.is::<Standby>()) {
            let mut reloading = lock(&self.reloading);
            reloading.counts.count(outcome.is_ok());
            reloading.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        }
        let reloaded = outcome.context("the old policy stays").and_then(|()| self.await_switches(began, &before));
        reloaded.inspect(|reloaded| note(reloaded)).inspect_err(|error| note(format_args!("{error:#}")))
    }

    fn await_switches(&self, began: Instant, before: &[Member]) -> Result<FabricReloaded> {
        while began.elapsed() < PATIENCE && !self.handle.ask(|controller, _| controller.has_tried_policy())? {
            thread::sleep(BETWEEN_LOOKS);
        }
        let (after, status) = (self.members()?, self.status()?);
        let has_it = self.handle.ask(|controller, _| controller.switches_with_policy())?;
        let changes = |member: &Member| {
            let earlier = before.iter().find(|it| (&it.dpid, &it.address) == (&member.dpid, &member.address));
            member.changes.saturating_sub(earlier.map_or(0, |earlier| earlier.changes))
        };
        let laggard = |member: &Member| {
            let cause = member.trouble.as_deref().filter(|_| member.connected).unwrap_or(member.state(true));
            Laggard { switch: member.name.clone(), cause: cause.into() }
        };
        let has_it = |member: &&Member| has_it.iter().any(|dpid| format!("{dpid:016x}") == member.dpid);
        Ok(FabricReloaded {
            file: status.file,
            policy: status.policy,
            switches: after.iter().filter(has_it).count(),
            changes: after.iter().map(changes).sum(),
            behind: after.iter().filter(|member| !has_it(member)).map(laggard).collect(),
            seconds: began.elapsed().as_millis() as f64 / 1000.0,
        })
    }
}
