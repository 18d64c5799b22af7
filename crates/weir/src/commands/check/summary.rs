//! What `weir check` says of a policy or a flow file.

use std::io::{self, Write};

use weir_engine::Origin;
use weir_openflow::printable;

use crate::load::SignatureSet;
use crate::output::{counted, remark};

/// How many warnings, and how many failures, are printed for people. JSON has them all.
const SHOWN: usize = 20;

pub struct Warning {
    pub origin: Origin,
    pub message: String,
}

pub struct Summary {
    pub rules: usize,
    pub contents: Contents,
    pub warnings: Vec<Warning>,
    pub signatures: Vec<SignatureSet>,
}

pub enum Contents {
    Flows { tables: usize },
    Policy { tests: usize, failures: Vec<Warning> },
}

impl Summary {
    pub fn failures(&self) -> &[Warning] {
        match &self.contents {
            Contents::Flows { .. } => &[],
            Contents::Policy { failures, .. } => failures,
        }
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { rules, contents, warnings, signatures } = self;
        for set in signatures {
            print_refusals(set);
            writeln!(out, "signatures {set}")?;
        }
        print_some(warnings, "warning");
        print_some(self.failures(), "failed");
        let rules = counted(*rules, "rule");
        match contents {
            Contents::Flows { tables } => write!(out, "ok: {rules} in {}", counted(*tables, "table")),
            Contents::Policy { tests, failures } => match (counted(*tests, "test"), failures.len()) {
                (tests, 0) => write!(out, "ok: {rules}, {tests}"),
                (tests, failed) => write!(out, "failed: {failed} of {tests}"),
            },
        }?;
        if warnings.is_empty() { writeln!(out) } else { writeln!(out, ", {}", counted(warnings.len(), "warning")) }
    }
}

/// There may be half a million.
pub fn print_refusals(set: &SignatureSet) {
    let mut out = io::BufWriter::new(io::stderr().lock());
    let _ = set.warnings().try_for_each(|warning| writeln!(out, "{warning}"));
}

fn print_some(remarks: &[Warning], kind: &str) {
    for Warning { origin, message } in remarks.iter().take(SHOWN) {
        remark(format_args!("{origin}: {kind}: {}", printable(message)));
    }
    if remarks.len() > SHOWN {
        remark(format_args!("… and {} more; --json lists them all", remarks.len() - SHOWN));
    }
}
