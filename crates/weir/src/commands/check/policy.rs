//! What `weir check` finds in a policy.

use std::path::Path;

use anyhow::Result;
use weir_policy::{Failure, Site};

use super::summary::{Contents, Summary, Warning};
use crate::load::Loader;

pub fn check(loader: &Loader, path: &Path) -> Result<Summary> {
    let file = loader.policy(path)?;
    let (policy, mut loaded) = (&file.policy, file.load(&Site::as_written(&file.policy))?);
    loaded.build(None)?;
    let failures =
        file.failures()?.into_iter().map(|Failure { origin, message }| Warning { origin, message }).collect();
    let contents = Contents::Policy { tests: policy.expectations.len(), failures };
    Ok(Summary { rules: policy.rules.len(), contents, warnings: Vec::new(), signatures: loaded.signatures })
}
