//! What `weir check` finds in a flow file.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use weir_engine::{Action, Entries, Origin, Rule};
use weir_openflow::{printable, quoted};

use super::summary::{Contents, Summary, Warning};
use crate::load::{self, Loader};

/// For one file.
const MAX_PATTERN_WARNINGS: usize = 1000;
const MAX_PORT_NAMES: usize = 16;

pub fn check(loader: &Loader, file: &Path) -> Result<Summary> {
    let mut loaded = loader.flows(file)?;
    let mut warnings = replaced(&loaded.entries.rules);
    warnings.extend(dead_ends(&loaded.entries));
    warnings.extend(unchecked_ports(&loader.ports.assumed(), &loaded.entries.rules, file));
    let pipeline = loaded.build(None)?;
    let rules = &Vec::from_iter(pipeline.rules().iter());
    if rules.is_empty() {
        let origin = Origin { file: load::shown(file).into(), line: 1 };
        warnings.push(Warning { origin, message: "every packet is dropped: there are no rules".to_owned() });
    }
    warnings.sort_by_key(|warning| warning.origin.line);
    for path in loaded.pattern_files {
        warnings.extend(doubts_about_patterns(&path)?);
    }
    let tables = rules.chunk_by(|a, b| a.table == b.table).count();
    Ok(Summary { rules: rules.len(), contents: Contents::Flows { tables }, warnings, signatures: loaded.signatures })
}

fn replaced(rules: &[Rule]) -> Vec<Warning> {
    let mut latest = HashMap::with_capacity(rules.len());
    let replaced = |rule| {
        let earlier: &Rule = latest.insert(Rule::identity(rule), rule)?;
        let message =
            format!("line {} replaces this rule: it has the same table, priority and match", rule.origin.line);
        Some(Warning { origin: earlier.origin.clone(), message })
    };
    rules.iter().filter_map(replaced).collect()
}

/// What an action can lead to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    Table(u8),
    Group(u32),
    Meter(u32),
}

/// Warns once for each table that packets reach and no rule is in, and for each group or meter that is not defined.
fn dead_ends(Entries { rules, groups, meters }: &Entries) -> Vec<Warning> {
    let groups: HashMap<u32, _> = groups.iter().map(|group| (group.id, group)).collect();
    let tables = rules.iter().map(|rule| Target::Table(rule.table));
    let mut settled: HashSet<Target> = tables.chain(meters.iter().map(|meter| Target::Meter(meter.id))).collect();
    // A learned rule goes into its table later.
    for action in rules.iter().flat_map(|rule| &rule.actions).flat_map(Action::within) {
        if let Action::Learn(learn) = action {
            settled.insert(Target::Table(learn.table));
        }
    }
    let mut warnings = Vec::new();
    if let Some(first) = rules.first().filter(|_| settled.insert(Target::Table(0))) {
        let message = "every packet is dropped: it starts in table 0, which has no rules".to_owned();
        warnings.push(Warning { origin: first.origin.clone(), message });
    }
    let mut pending = Vec::new();
    for rule in rules {
        pending.extend(rule.actions.iter().flat_map(Action::within).filter_map(target));
        while let Some(next) = pending.pop() {
            let message = match next {
                _ if !settled.insert(next) => continue,
                Target::Group(id) if let Some(group) = groups.get(&id) => {
                    pending.extend(group.buckets.iter().filter_map(|bucket| bucket.watch_group).map(Target::Group));
                    pending.extend(group.buckets.iter().flat_map(|bucket| &bucket.actions).filter_map(target));
                    continue;
                }
                Target::Table(table) => format!("this rule leads to table {table}, which has no rules"),
                Target::Group(id) => format!("this rule leads to group {id}, which is not defined"),
                Target::Meter(id) => format!("this rule uses meter {id}, which is not defined"),
            };
            warnings.push(Warning { origin: rule.origin.clone(), message });
        }
    }
    warnings
}

fn target(action: &Action) -> Option<Target> {
    match action {
        Action::Resubmit(table) | Action::ResubmitAs { table, .. } => Some(Target::Table(*table)),
        Action::Ct(ct) => ct.table.map(Target::Table),
        Action::Normal(normal) => Some(Target::Table(normal.table)),
        Action::Group(id) => Some(Target::Group(*id)),
        Action::Meter(id) => Some(Target::Meter(*id)),
        _ => None,
    }
}

/// One warning for all, at the first rule that has the first.
fn unchecked_ports(names: &[String], rules: &[Rule], file: &Path) -> Option<Warning> {
    let first = names.first()?;
    let origin = rules.iter().find(|rule| rule.text.contains(first)).map(|rule| rule.origin.clone());
    let shown: Vec<String> = names.iter().take(MAX_PORT_NAMES).map(|name| printable(&quoted(name))).collect();
    let more = if names.len() > MAX_PORT_NAMES { " and more" } else { "" };
    Some(Warning {
        origin: origin.unwrap_or_else(|| Origin { file: load::shown(file).into(), line: 1 }),
        message: format!("taken for ports: {}{more}; --port N=IFACE says which there are", shown.join(", ")),
    })
}

fn doubts_about_patterns(path: &Path) -> Result<Vec<Warning>> {
    let (file, bytes) = (Arc::<str>::from(load::shown(path)), load::read_regular(path)?);
    let warning = |(line, message): (u32, &str)| Warning {
        origin: Origin { file: file.clone(), line },
        message: message.to_owned(),
    };
    Ok(weir_inspect::dpi::doubtful_patterns(&bytes).take(MAX_PATTERN_WARNINGS).map(warning).collect())
}
