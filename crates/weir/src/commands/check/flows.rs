//! What `weir check` finds in a flow file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use weir_engine::{Action, Origin, Rule};

use super::summary::{Contents, Summary, Warning};
use crate::load::{self, Loader};

/// For one file.
const MAX_PATTERN_WARNINGS: usize = 1000;

pub fn check(loader: &Loader, file: &Path) -> Result<Summary> {
    let mut loaded = loader.flows(file)?;
    let mut warnings = replaced(&loaded.rules);
    let pipeline = loaded.build(None)?;
    let rules = pipeline.rules();
    warnings.extend(empty_tables(rules));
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

/// Warns once for each table that packets reach and no rule is in. `rules` are sorted by table.
fn empty_tables(rules: &[Rule]) -> Vec<Warning> {
    let mut settled = [false; 256];
    rules.iter().for_each(|rule| settled[usize::from(rule.table)] = true);
    let mut warnings = Vec::new();
    let mut reach = |table: u8, rule: &Rule, how: &str| {
        if !std::mem::replace(&mut settled[usize::from(table)], true) {
            let message = format!("{how} table {table}, which has no rules");
            warnings.push(Warning { origin: rule.origin.clone(), message });
        }
    };
    rules.first().into_iter().for_each(|first| reach(0, first, "every packet is dropped: it starts in"));
    for rule in rules {
        let targets = rule.actions.iter().filter_map(|action| match action {
            Action::Resubmit(table) => Some(*table),
            Action::Ct(ct) => ct.table,
            Action::Normal(normal) => Some(normal.table),
            _ => None,
        });
        targets.for_each(|table| reach(table, rule, "this rule leads to"));
    }
    warnings
}

fn doubts_about_patterns(path: &Path) -> Result<Vec<Warning>> {
    let (file, bytes) = (Arc::<str>::from(load::shown(path)), load::read_regular(path)?);
    let warning = |(line, message): (u32, &str)| Warning {
        origin: Origin { file: file.clone(), line },
        message: message.to_owned(),
    };
    Ok(weir_inspect::dpi::doubtful_patterns(&bytes).take(MAX_PATTERN_WARNINGS).map(warning).collect())
}
