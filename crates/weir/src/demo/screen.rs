//! The demo as a person reads it, line by line as it happens.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use weir_openflow::printable;

use super::step::{Check, Step};
use super::{Report, Rules};
use crate::output;

const BOLD: u8 = 1;
const DIM: u8 = 2;
const RED: u8 = 31;
const GREEN: u8 = 32;

const WIDTH: usize = 100;
/// Of a longer file, only the start is shown.
const MAX_LINES: usize = 40;

pub struct Screen {
    pub silent: bool,
    colour: bool,
}

impl Screen {
    pub fn new(silent: bool) -> Self {
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { silent, colour: io::stdout().is_terminal() && !is_plain }
    }

    pub fn opening(&self, title: &str, setting: &str, diagram: &str, rules: &Rules) -> Result<()> {
        let text = rules.text()?;
        self.show(|out| {
            writeln!(out, "{}: {setting}\n{diagram}", self.paint(BOLD, title))?;
            writeln!(out, "{}", self.paint(BOLD, &printable(&rules.name)))?;
            self.list(out, &text, true)
        })
    }

    fn list(&self, out: &mut dyn Write, text: &str, is_file: bool) -> io::Result<()> {
        for (line, number) in text.lines().take(MAX_LINES).zip(1..) {
            let line = printable(line);
            let line = if line.trim_start().starts_with('#') { self.paint(DIM, &line) } else { folded(&line) };
            let margin = if is_file { format!("{number:4}") } else { " ".repeat(4) };
            writeln!(out, "{} {line}", self.paint(DIM, &margin))?;
        }
        match text.lines().skip(MAX_LINES).count() {
            0 => Ok(()),
            more => writeln!(out, "     and {more} more lines"),
        }
    }

    pub fn begin(&self, number: usize, title: &str) -> Result<()> {
        self.show(|out| writeln!(out, "\n{}", self.paint(BOLD, &format!("{number}. {title}"))))
    }

    pub fn step(&self, step: &Step) -> Result<()> {
        self.show(|out| {
            step.checks.iter().try_for_each(|Check { passed, witness, saw, listing }| {
                if let Some((command, output)) = listing {
                    writeln!(out, "   {}", self.paint(BOLD, &format!("$ {command}")))?;
                    self.list(out, output, command.starts_with("cat ") || command == "weir learn")?;
                }
                let mark = if *passed { self.paint(GREEN, "ok  ") } else { self.paint(RED, "FAIL") };
                writeln!(out, "   {mark} {witness:9} {}", printable(saw))
            })
        })
    }

    /// `next` has aims, each with a command.
    pub fn closing(&self, out: &mut dyn Write, report: &Report, next: &[(&str, &str)]) -> io::Result<()> {
        let summary = match (report.steps.iter().filter(|step| !step.passed).count(), report.steps.len()) {
            (0, all) => self.paint(GREEN, &format!("All {all} steps passed.")),
            (failed, all) => self.paint(RED, &format!("{failed} of {all} steps failed.")),
        };
        let weir = std::env::args_os().next().map_or("weir".into(), |name| name.display().to_string());
        let weir = printable(&weir);
        writeln!(out, "\n{summary} Next, in weir's source directory or in /usr/share/doc/weir:")?;
        for (aim, command) in next {
            let command = command.replacen("weir", &weir, 1);
            writeln!(out, "   {}\n   {command}", self.paint(DIM, &format!("# {aim}")))?;
        }
        Ok(())
    }

    fn show(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        if self.silent { Ok(()) } else { output::stream(|out| Ok(write(out)?)).map(drop) }
    }

    fn paint(&self, style: u8, text: &str) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() }
    }
}

/// Breaks a long rule before its actions, and between security actions.
fn folded(rule: &str) -> String {
    if rule.len() + 5 <= WIDTH {
        return rule.into();
    }
    rule.replace("actions=", "\n         actions=").replace("),sec_", "),\n                 sec_").replace(" \n", "\n")
}
