//! `weir check`: validates a file without running it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use weir_engine::{Action, Origin, Pipeline, Rule};
use weir_openflow::Errors;

use crate::{load, output};

/// How many warnings are printed for people. JSON has them all.
const SHOWN_WARNINGS: usize = 20;
/// For one file.
const MAX_PATTERN_WARNINGS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The file to check
    file: PathBuf,
    /// What the file holds [default: by its name]
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<Kind>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Flows,
    #[value(hide = true)]
    Policy,
    #[value(hide = true)]
    Rules,
}

impl Kind {
    fn of(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("yaml" | "yml") => Kind::Policy,
            Some("rules") => Kind::Rules,
            _ => Kind::Flows,
        }
    }
}

struct Warning {
    origin: Origin,
    message: String,
}

struct Summary {
    rules: usize,
    tables: usize,
    warnings: Vec<Warning>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outcome = check(&args);
    output::report(args.json, &as_json(&outcome), |out| outcome.iter().try_for_each(|summary| summary.print(out)))?;
    outcome.map(|_| ExitCode::SUCCESS)
}

impl Summary {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { rules, tables, warnings } = self;
        for Warning { origin, message } in warnings.iter().take(SHOWN_WARNINGS) {
            eprintln!("{origin}: warning: {message}");
        }
        if warnings.len() > SHOWN_WARNINGS {
            eprintln!("… and {} more; --json lists them all", warnings.len() - SHOWN_WARNINGS);
        }
        let cautions =
            if warnings.is_empty() { String::new() } else { format!(", {}", counted(warnings.len(), "warning")) };
        writeln!(out, "ok: {} in {}{cautions}", counted(*rules, "rule"), counted(*tables, "table"))
    }
}

fn check(args: &Args) -> Result<Summary> {
    match args.kind.unwrap_or_else(|| Kind::of(&args.file)) {
        Kind::Flows => {}
        Kind::Policy => bail!("policies are not supported; if this is a flow file, say --type flows"),
        Kind::Rules => bail!("signature files are not supported; if this is a flow file, say --type flows"),
    }
    let mut pattern_files = Vec::new();
    let rules = load::rules(&args.file, &mut pattern_files)?;
    let mut warnings = replaced(&rules);
    let pipeline = Pipeline::build(rules, None)?;
    let rules = pipeline.rules();
    warnings.extend(empty_tables(rules));
    if rules.is_empty() {
        let origin = Origin { file: load::shown(&args.file).into(), line: 1 };
        warnings.push(Warning { origin, message: "every packet is dropped: there are no rules".to_owned() });
    }
    warnings.sort_by_key(|warning| warning.origin.line);
    for path in pattern_files {
        warnings.extend(doubts_about_patterns(&path)?);
    }
    Ok(Summary { rules: rules.len(), tables: rules.chunk_by(|a, b| a.table == b.table).count(), warnings })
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

fn as_json(outcome: &Result<Summary>) -> Value {
    match outcome {
        Ok(Summary { rules, tables, warnings }) => {
            let warning = |Warning { origin, message }: &Warning| json!({"file": *origin.file, "line": origin.line, "message": message});
            let warnings: Value = warnings.iter().map(warning).collect();
            json!({"valid": true, "rules": rules, "tables": tables, "warnings": warnings, "errors": []})
        }
        Err(error) => {
            let located = |error: &weir_openflow::Error| {
                let weir_openflow::Error { origin, column, message, help, .. } = error;
                json!({"file": *origin.file, "line": origin.line, "column": column, "message": message, "help": help})
            };
            let errors = match error.downcast_ref::<Errors>() {
                Some(Errors { errors, .. }) => errors.iter().map(located).collect(),
                None => json!([{"message": format!("{error:#}")}]),
            };
            json!({"valid": false, "warnings": [], "errors": errors})
        }
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
