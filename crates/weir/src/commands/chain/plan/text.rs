//! The plans in words.

use std::io::{self, Write};

use super::report::{Advice, ChainReport, Report, Wait, Way};
use crate::load::chains::OverheadSource;
use crate::output::counted;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    for (index, (name, chain)) in report.chains.iter().enumerate() {
        writeln!(out, "{}Chain {name}: {}", if index == 0 { "" } else { "\n" }, overhead(chain))?;
        for (title, way) in chain.ways() {
            writeln!(out, "\n  {title}: {}", summary(way))?;
            table(way, out)?;
            way.waits.iter().map(wait).chain(remarks(way)).try_for_each(|line| writeln!(out, "    {line}"))?;
        }
        if !chain.advice.is_empty() {
            writeln!(out)?;
        }
        advice(&chain.advice).iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    report.placement.iter().try_for_each(|placement| write!(out, "{placement}"))
}

fn table(way: &Way, out: &mut dyn Write) -> io::Result<()> {
    let width = way.functions.iter().map(|step| step.name.chars().count()).fold("FUNCTION".len(), usize::max);
    writeln!(out, "    {:width$}  {:>9}  {:>9}  AFTER", "FUNCTION", "DELAY", "STARTS")?;
    for step in &way.functions {
        let after = if step.after.is_empty() { "-".into() } else { step.after.join(", ") };
        writeln!(out, "    {:width$}  {:>9}  {:>9}  {after}", step.name, step.delay_us, step.start_us)?;
    }
    if way.last.len() > 1 {
        writeln!(out, "    What leaves is merged from {}.", listed(&way.last))?;
    }
    Ok(())
}

pub fn overhead(chain: &ChainReport) -> String {
    let source = match chain.overhead_source {
        OverheadSource::Flag => "from --overhead",
        OverheadSource::Chain => "the chain's own figure",
        OverheadSource::Servers => "the fixed figure for a file with servers",
        OverheadSource::Measured => "measured here",
    };
    format!("a mirror costs {} ({source})", chain.overhead_us)
}

pub fn summary(way: &Way) -> String {
    let Way { sequential_us, critical_path_us, planned_us, .. } = way;
    let plan = match way.mirrors {
        0 => format!("{sequential_us} in sequence"),
        mirrors => format!("{planned_us} with {}, against {sequential_us} in sequence", counted(mirrors, "mirror")),
    };
    if critical_path_us == planned_us { plan } else { format!("{plan}; the critical path is {critical_path_us}") }
}

pub fn wait(wait: &Wait) -> String {
    format!("{} waits for {}: {}.", wait.function, wait.after, wait.reason)
}

pub fn remarks(way: &Way) -> Vec<String> {
    let apart = |[one, other]: &[&str; 2]| format!("{one} runs beside {other}: no packet matches both.");
    let instant: Vec<&str> = way.functions.iter().filter(|step| step.delay_us.0 == 0).map(|step| step.name).collect();
    let unknown = (!instant.is_empty()).then(|| format!("No `delay` is known for {}.", listed(&instant)));
    way.apart.iter().map(apart).chain(unknown).collect()
}

pub fn advice(advice: &[Advice]) -> Vec<String> {
    let faults = advice.iter().map(|advice| format!("This order is {}: {}.", advice.fault, advice.reason));
    let better = |advice: &Advice| format!("Consider [{}], planned at {}.", advice.order.join(", "), advice.planned_us);
    faults.chain(advice.first().map(better)).collect()
}

pub fn listed(names: &[&str]) -> String {
    match names {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => names.concat(),
    }
}
