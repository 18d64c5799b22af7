//! From files on disk to rules. Every command loads its rules here.

mod cache;
pub mod chains;
mod facts;
mod policy;
mod ports;
mod revision;
mod sets;
mod shelf;
mod signatures;
mod text;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use weir_engine::security::{Files, Parameters};
use weir_engine::{Action, Entries, Origin, Pipeline, Rule, port};
use weir_facts::Settings;
use weir_inspect::dpi::{self, Patterns, Signatures};
use weir_policy::{Policy, Site};

use cache::Cache;
pub use facts::{FactArgs, classes};
pub use policy::{PolicyFile, Unmet};
pub use ports::{PortArgs, PortNames};
pub use revision::Revision;
pub use sets::{NamedSet, Sets};
use shelf::Disk;
pub use signatures::SignatureSet;
pub use text::{read_input, read_regular, read_text, shown};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Loader {
    /// Keep compiled signatures in this directory, so that they load faster the next time
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    #[command(flatten)]
    pub facts: FactArgs,
    #[arg(skip)]
    pub ports: PortNames,
}

#[derive(Clone, Default)]
pub struct Loaded {
    /// As they are written, before any replaces another.
    pub entries: Entries,
    /// Every file that was read.
    pub inputs: Vec<PathBuf>,
    pub pattern_files: Vec<PathBuf>,
    pub signatures: Vec<SignatureSet>,
    pub learning: Settings,
    /// The policy that the rules come from, and the ports for which it was compiled.
    pub policy: Option<Arc<PolicyFile>>,
    pub site: Option<Site>,
    /// That of the policy or the flow file.
    pub revision: Option<Revision>,
}

/// The file that a switch has its rules from.
pub enum Source {
    Flows(PathBuf),
    Policy(PathBuf),
}

impl Source {
    pub fn path(&self) -> &Path {
        let (Self::Flows(path) | Self::Policy(path)) = self;
        path
    }

    /// A policy must pass its tests.
    pub fn load(&self, loader: &Loader, site: impl FnOnce(&Policy) -> Result<Site>) -> Result<Loaded> {
        match self {
            Self::Flows(path) => loader.flows(path),
            Self::Policy(path) => {
                let file = loader.policy(path)?;
                file.ensure_expected()?;
                file.load(&site(&file.policy)?)
            }
        }
    }
}

impl Loader {
    /// A flow file, with all that it names.
    pub fn flows(&self, path: &Path) -> Result<Loaded> {
        let text = text::read_text(path)?;
        let parse = |files: &mut Files, learning: &Settings| {
            Ok(weir_openflow::parse_flows(&shown(path), &text, weir_inspect::ACTIONS, files, learning)?)
        };
        let mut loaded = match self.load(path.parent().unwrap_or(Path::new("")), parse) {
            Err(_) if text.lines().any(|line| line.starts_with("version:")) => bail!(
                "{} is a policy, and not a flow file: `weir run` takes it without --flows, `weir check` with \
                 --type policy, and other commands with --policy",
                shown(path)
            ),
            loaded => loaded?,
        };
        loaded.signatures.iter().try_for_each(SignatureSet::ensure_fit)?;
        loaded.inputs.push(path.into());
        Ok(Loaded { revision: Some(Revision::of(path, &text)), ..loaded })
    }

    /// One rule that forwards everything, and alerts by as many of the signatures as are understood.
    pub fn watching(&self, signatures: &Path, tuning: Option<&Path>) -> Result<Loaded> {
        let text = |path: &Path| path.to_str().map(str::to_owned).ok_or_else(|| anyhow!("{path:?} is not UTF-8"));
        let (pattern, tuning) = (text(signatures)?, tuning.map(text).transpose()?);
        let mut parameters = vec![("rules", &*pattern), ("policy", "alert"), ("midstream", "1"), ("checksums", "0")];
        parameters.extend(tuning.as_deref().map(|tuning| ("tuning", tuning)));
        self.load(Path::new(""), |files, _| {
            let actions = vec![
                Action::Security(dpi::ACTION.action(&Parameters(&parameters), files)?),
                Action::Output(port::FLOOD),
            ];
            Ok(vec![Rule { actions, origin: Origin { file: "--rules".into(), line: 1 }, ..Rule::default() }].into())
        })
    }

    /// A rule that is built in, or none.
    pub fn only(&self, rule: impl Into<Option<Rule>>) -> Result<Loaded> {
        self.load(Path::new(""), |_, _| Ok(Vec::from_iter(rule.into()).into()))
    }

    fn load(&self, directory: &Path, parse: impl FnOnce(&mut Files, &Settings) -> Result<Entries>) -> Result<Loaded> {
        self.load_with(directory, self.facts.settings()?, parse)
    }

    fn load_with(
        &self,
        directory: &Path,
        learning: Settings,
        parse: impl FnOnce(&mut Files, &Settings) -> Result<Entries>,
    ) -> Result<Loaded> {
        let (mut inputs, cache) = (Vec::new(), self.cache_dir.as_deref().map(Cache::open).transpose()?);
        let mut files = Files::on(Disk { directory, cache, inputs: &mut inputs, ports: self.ports.clone() });
        let entries = parse(&mut files, &learning)?;
        let pattern_files = files.loaded::<Patterns>().map(|(name, _)| directory.join(name)).collect();
        let signatures = files.loaded::<Signatures>().map(|(_, set)| SignatureSet::of(&set)).collect();
        drop(files);
        inputs.extend(self.facts.classes.clone());
        Ok(Loaded { entries, inputs, pattern_files, signatures, learning, policy: None, site: None, revision: None })
    }
}

impl Loaded {
    /// What `previous` has in common with the rules is carried over: counters, and what detectors have seen.
    pub fn build(&mut self, previous: Option<&Pipeline>) -> Result<Arc<Pipeline>> {
        Ok(Arc::new(Pipeline::build(std::mem::take(&mut self.entries), previous)?.learning(self.learning.clone())))
    }
}
