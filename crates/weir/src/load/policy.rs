//! From a policy file to rules.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use weir_controller::{Kind, judge};
use weir_engine::security::{Compiled, Elsewhere, Files};
use weir_facts::{Classes, Settings};
use weir_policy::{Edge, Failure, Policy, Rehearsal, Site, Tables};
use weir_wire::locks::lock;

use super::{Loaded, Loader, Revision, SignatureSet, shown, text};
use crate::output::counted;

const SHOWN_FAILURES: usize = 20;

/// A policy as it was when it was read. Its ports may come and go, and its rules are then made again from memory.
pub struct PolicyFile {
    pub policy: Policy,
    pub text: String,
    path: PathBuf,
    revision: Revision,
    loader: Loader,
    learning: Settings,
    /// What has been made of the files that it names.
    compiled: Mutex<Compiled>,
}

/// Expectations that are not met. It is a finding, and not an unusable file.
#[derive(Debug)]
pub struct Unmet(pub String);

impl Loader {
    pub fn policy(&self, path: &Path) -> Result<Arc<PolicyFile>> {
        let text = text::read_policy(path)?;
        let first_line = || text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        match self.policy_in(path, &text) {
            Err(error) if first_line().is_some_and(|line| line.contains("actions=")) => Err(error.context(format!(
                "{} is a flow file, and not a policy (`weir run`, `replay` and `trace` take it with --flows)",
                shown(path)
            ))),
            file => file,
        }
    }

    /// `path` is where the text is, or would be.
    pub fn policy_in(&self, path: &Path, text: &str) -> Result<Arc<PolicyFile>> {
        let (mut policy, mut learning) = (weir_policy::parse(&shown(path), text)?, self.facts.settings()?);
        learning.dns_grace = policy.dns_grace;
        if let Some((name, place)) = &policy.classes {
            anyhow::ensure!(self.facts.classes.is_none(), "{}: --classes names another file", policy.origin(*place));
            let file = directory(path).join(name);
            let read = text::read_text(&file).and_then(|text| Ok((Classes::parse(&shown(&file), &text)?, text)));
            let (classes, text) = read.map_err(|error| error.context(policy.origin(*place).to_string()))?;
            (learning.classes, policy.classes_text) = (classes, Some(text.into()));
        }
        Ok(Arc::new(PolicyFile {
            policy,
            text: text.into(),
            path: path.into(),
            revision: Revision::of(path, text),
            loader: self.clone(),
            learning,
            compiled: Mutex::default(),
        }))
    }
}

impl PolicyFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    pub fn tables(&self, site: &Site) -> Result<Tables> {
        Ok(weir_policy::compile(&self.policy, site)?)
    }

    /// The first call reads the files that profiles name.
    pub fn load(self: &Arc<Self>, site: &Site) -> Result<Loaded> {
        let (tables, mut learning) = (self.tables(site)?, self.learning.clone());
        tables.trust(&mut learning);
        let mut loaded = self
            .with_files(learning, |files, learning| Ok(tables.rules(weir_inspect::ACTIONS, files, learning)?.into()))?;
        loaded.signatures.iter().try_for_each(SignatureSet::ensure_fit)?;
        loaded.inputs.push(self.path.clone());
        loaded.inputs.extend(self.policy.classes.iter().map(|(name, _)| directory(&self.path).join(name)));
        Ok(Loaded {
            policy: Some(self.clone()),
            site: Some(site.clone()),
            revision: Some(self.revision.clone()),
            ..loaded
        })
    }

    /// Runs the `expect` tests.
    pub fn failures(&self) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        for scene in self.policy.scenes() {
            self.with_files(self.learning.clone(), |files, learning| {
                let tables = weir_policy::compile(&scene, &Site::Paper)?;
                failures.extend(Rehearsal::new(&scene, &tables, files, learning)?.failures());
                Ok(weir_engine::Entries::default())
            })?;
        }
        failures.sort_by_key(|failure| failure.origin.line);
        Ok(failures)
    }

    /// The error is [`Unmet`] if a test fails.
    pub fn ensure_expected(&self) -> Result<()> {
        let failures = self.failures()?;
        let shown: String = failures.iter().take(SHOWN_FAILURES).map(|failure| format!("\n{failure}")).collect();
        anyhow::ensure!(
            failures.is_empty(),
            Unmet(format!("the policy fails {}{shown}", counted(failures.len(), "test")))
        );
        Ok(())
    }

    /// The tables that a fabric's weir switches share, and their rules. They name sets, so no file is read.
    pub fn fabric_tables(&self) -> Result<(Tables, Vec<weir_engine::Rule>)> {
        let tables = self.tables(&Site::Fabric(judge::edge(Kind::Weir)))?;
        let rules = tables.rules(weir_inspect::ACTIONS, &mut Files::on(Elsewhere), &self.learning)?;
        Ok((tables, rules))
    }

    /// For a controller: it passes its tests, and weir switches can take its tables. Only they have its sets.
    pub fn ensure_enforceable(&self) -> Result<()> {
        self.ensure_expected()?;
        let lacks = self.policy.sets().into_iter().map(|set| set.name).collect();
        let tables = self.tables(&Site::Fabric(Edge { lacks, ..judge::edge(Kind::Weir) }))?;
        let mut learning = self.learning.clone();
        tables.trust(&mut learning);
        self.with_files(learning, |files, learning| Ok(tables.rules(weir_inspect::ACTIONS, files, learning)?.into()))
            .map(drop)
    }

    fn with_files(
        &self,
        learning: Settings,
        parse: impl FnOnce(&mut Files, &Settings) -> Result<weir_engine::Entries>,
    ) -> Result<Loaded> {
        let mut compiled = lock(&self.compiled);
        self.loader.load_with(directory(&self.path), learning, |files, learning| {
            files.compiled = compiled.clone();
            let rules = parse(files, learning);
            *compiled = files.compiled.clone();
            rules
        })
    }
}

fn directory(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

impl fmt::Display for Unmet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Unmet {}
