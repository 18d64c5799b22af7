//! What `weir check` finds in a policy.

use std::path::Path;

use anyhow::Result;
use weir_policy::{Failure, Finding, Site};

use super::summary::{Contents, Summary, Warning};
use crate::load::Loader;

pub fn check(loader: &Loader, path: &Path) -> Result<Summary> {
    let file = loader.policy(path)?;
    let (policy, mut loaded) = (&file.policy, file.load(&Site::as_written(&file.policy))?);
    loaded.build(None)?;
    policy.fabric.as_ref().map(|_| file.fabric_tables()).transpose()?;
    let failures =
        file.failures()?.into_iter().map(|Failure { origin, message }| Warning { origin, message }).collect();
    let contents = Contents::Policy { tests: policy.expectations.len(), failures };
    let warning = |Finding { place, message, help, .. }| Warning {
        origin: policy.origin(place),
        message: format!("{message}; {help}"),
    };
    let warnings = weir_policy::findings(policy).into_iter().map(warning).collect();
    Ok(Summary { rules: policy.rules.len(), contents, warnings, signatures: loaded.signatures })
}
