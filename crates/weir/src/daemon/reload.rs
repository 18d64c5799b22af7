//! Changing the rules of a running switch.

use std::time::Instant;

use anyhow::{Context, Result};
use weir_datapath::Recalls;

use super::{Daemon, lock, note};
use crate::control::Reloaded;
use crate::load::{Loaded, SignatureSet};

impl Daemon {
    /// Reads the flow file again, and says on standard error how that went. A bad file changes nothing.
    pub fn reload(&self, allow_shrink: bool) -> Result<Reloaded> {
        let _turn = lock(&self.reloading);
        let outcome = self.flows.as_ref().context("the switch was started without --flows").and_then(|path| {
            let began = Instant::now();
            let loaded = self.loader.flows(path)?;
            let earlier = if allow_shrink { Vec::new() } else { lock(&self.in_force).signatures.clone() };
            loaded.signatures.iter().try_for_each(|set| set.ensure_not_shrunk(&earlier))?;
            let signatures = loaded.signatures.clone();
            let Recalls { all: recalled, cut } = self.put_in_force(loaded)?;
            signatures.iter().flat_map(SignatureSet::warnings).for_each(note);
            let (file, seconds) = (path.display().to_string(), began.elapsed().as_millis() as f64 / 1000.0);
            Ok(Reloaded { file, rules: self.datapath.pipeline().rules().len(), recalled, cut, seconds, signatures })
        });
        *lock(&self.reload_error) = outcome.as_ref().err().map(|error| format!("{error:#}"));
        outcome
            .context("the old rules stay")
            .inspect(|reloaded| note(reloaded))
            .inspect_err(|error| note(format_args!("{error:#}")))
    }

    /// Makes the switch what `loaded` says. It reads no file, so that it can also go back to earlier rules.
    fn put_in_force(&self, mut loaded: Loaded) -> Result<Recalls> {
        let pipeline = loaded.build(Some(&self.datapath.pipeline()))?;
        self.balancer.prepare(&pipeline);
        let recalls = self.datapath.install(&pipeline);
        *lock(&self.in_force) = loaded;
        Ok(recalls)
    }
}
