//! What commands say of a set of signatures, and whether it is fit to be put into force.

use std::fmt::{self, Write};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_inspect::dpi::Signatures;
use weir_openflow::printable;

/// How many refused signatures the error for a whole set lists.
const SHOWN_REFUSALS: usize = 10;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SignatureSet {
    /// As the rule names them.
    pub files: String,
    pub loaded: usize,
    /// Those of them that can drop or reject.
    pub blocking: usize,
    pub disabled: usize,
    pub refused: usize,
    pub errors: Vec<Refusal>,
    #[serde(skip)]
    tuning: weir_signatures::Tuning,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Refusal {
    file: String,
    line: u32,
    sid: Option<u32>,
    keyword: String,
    message: String,
}

impl SignatureSet {
    pub(super) fn of(Signatures { name, rules, tuning, .. }: &Signatures) -> Self {
        let refusal = |refusal: &weir_signatures::Refusal| {
            let weir_signatures::Refusal { file, line, sid, keyword, message } = refusal.clone();
            Refusal { file: file.to_string(), line, sid, keyword, message }
        };
        let (counts, errors) = (rules.counts(), rules.refusals().iter().map(refusal).collect::<Vec<_>>());
        let (loaded, blocking, disabled) = (counts.loaded, counts.blocking, counts.disabled);
        Self { files: name.clone(), loaded, blocking, disabled, refused: errors.len(), errors, tuning: tuning.clone() }
    }

    pub fn ensure_fit(&self) -> Result<()> {
        let (files, all) = (printable(&self.files), self.loaded + self.refused);
        let tolerated = self.tuning.tolerated_refusals(all);
        if self.refused > tolerated {
            let mut message =
                format!("{files}: {} of {all} signatures are refused, and {tolerated} may be", self.refused);
            self.errors.iter().take(SHOWN_REFUSALS).try_for_each(|refusal| write!(message, "\n    {refusal}"))?;
            bail!(
                "{message}\n    help: `weir check` on the signatures lists them all, and `tolerate N` in a tuning file allows more"
            );
        }
        ensure!(self.loaded > 0, "{files}: there are no signatures");
        Ok(())
    }

    /// A download that broke off leaves a valid set, with much missing.
    pub fn ensure_not_shrunk(&self, earlier: &[Self]) -> Result<()> {
        let before = earlier.iter().filter(|set| set.files == self.files).map(|set| set.loaded).min().unwrap_or(0);
        let (files, loaded) = (printable(&self.files), self.loaded);
        ensure!(
            loaded >= self.tuning.fewest_after(before),
            "{files} has shrunk from {before} signatures to {loaded}; if that is meant, use `weir reload --allow-shrink`"
        );
        Ok(())
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.errors.iter().map(|refusal| format!("refused {refusal}"))
    }
}

impl fmt::Display for SignatureSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { files, loaded, blocking, disabled, refused, .. } = self;
        write!(
            out,
            "{}: {loaded} loaded, of which {blocking} can block; {disabled} disabled, {refused} refused",
            printable(files)
        )
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { file, line, keyword, message, .. } = self;
        out.write_str(&printable(&format!("{file}:{line}: {keyword}: {message}")))
    }
}
