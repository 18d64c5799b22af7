//! What reports for people are made of.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use weir_openflow::printable;

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A rule as it was written. Nobody has written one that was learned.
pub fn rule_text(rule: &weir_engine::Rule) -> String {
    if rule.learned.is_some() { weir_openflow::show_rule(rule) } else { rule.text.to_string() }
}

/// A length of time, as `1:05:09`.
pub fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// A total, and what it is made of.
pub fn by_reason(drops: &BTreeMap<String, u64>) -> String {
    let reasons: Vec<_> = drops.iter().map(|(reason, packets)| format!("{reason} {packets}")).collect();
    if reasons.is_empty() { "0".into() } else { format!("{} ({})", drops.values().sum::<u64>(), reasons.join(", ")) }
}

/// A line of a summary, which is safe to print.
pub fn line(out: &mut dyn Write, label: &str, text: impl AsRef<str>) -> io::Result<()> {
    writeln!(out, "{:12} {}", printable(label), printable(text.as_ref()))
}

/// After an empty line. The columns in `numbers` are aligned to the right.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    titles: [&str; N],
    numbers: Range<usize>,
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut cells = Vec::from(titles.map(String::from));
    for row in rows {
        cells.append(&mut row.into());
    }
    write_table(out, &cells, N, numbers)
}

fn write_table(out: &mut dyn Write, cells: &[String], columns: usize, numbers: Range<usize>) -> io::Result<()> {
    let widest = |at: usize| cells.chunks(columns).map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns).map(widest).collect();
    writeln!(out)?;
    for row in cells.chunks(columns) {
        let cells = row.iter().zip(&widths).enumerate().map(|(at, (cell, &width))| match at {
            _ if numbers.contains(&at) => format!("{cell:>width$}"),
            _ if at == columns - 1 => cell.clone(),
            _ => format!("{cell:width$}"),
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  "))?;
    }
    Ok(())
}
