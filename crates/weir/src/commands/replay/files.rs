//! The captures that were named, read one after another.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use weir_capture::{Error, Reader, Record};

use crate::output::note;
use crate::paths::{is_stdin, metadata, name, stdin};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    EndOfFile,
    Done,
}

pub struct Captures {
    current: Option<(PathBuf, Reader)>,
    waiting: VecDeque<PathBuf>,
    /// Draws nothing unless standard error is a terminal.
    bar: ProgressBar,
    damaged: u64,
}

impl Captures {
    /// Looks into every file now, so that a wrong name at the end is not found after an hour. A pipe can be read only
    /// once, and has to wait for its turn.
    pub fn open(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let from_stdin = paths.iter().filter(|path| is_stdin(path)).count();
        ensure!(from_stdin < 2, "standard input can be read only once");
        ensure!(from_stdin == 0 || !io::stdin().is_terminal(), "standard input is a terminal, not a capture");
        let mut size = Some(0);
        for path in paths {
            let metadata = metadata(path).with_context(|| cannot_read(path))?;
            if !is_stdin(path) && (metadata.is_file() || metadata.is_dir()) {
                reader(path, &ProgressBar::hidden())?;
            }
            size = size.filter(|_| metadata.is_file()).map(|size| size + metadata.len());
        }
        let (bar, template) = match size {
            Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
            None => (ProgressBar::no_length(), "{bytes} read, {bytes_per_sec}"),
        };
        let bar = bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear);
        let mut captures = Self { current: None, waiting: paths.iter().cloned().collect(), bar, damaged: 0 };
        captures.open_next()?;
        Ok(captures)
    }

    /// Shows `each` the next few records. With `stop`, the captures end here instead.
    pub fn read(&mut self, stop: bool, each: impl FnMut(Record<'_>)) -> anyhow::Result<Progress> {
        if self.current.is_none() && !stop {
            self.open_next()?;
        }
        let Some((path, reader)) = &mut self.current else { return Ok(Progress::Done) };
        match if stop { Ok(false) } else { reader.read(each) } {
            Ok(true) => return Ok(Progress::More),
            Ok(false) => {}
            Err(damage @ Error::Damaged { .. }) => {
                self.damaged += 1;
                self.bar
                    .suspend(|| note(format_args!("warning: {} is {damage}; the rest of it is left out", name(path))));
            }
            Err(error) => return Err(error).with_context(|| cannot_read(path)),
        }
        self.current = None;
        Ok(Progress::EndOfFile)
    }

    pub fn bar(&self) -> &ProgressBar {
        &self.bar
    }

    /// How many files could not be read to their end.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }

    fn open_next(&mut self) -> anyhow::Result<()> {
        if let Some(path) = self.waiting.pop_front() {
            let reader = reader(&path, &self.bar)?;
            self.current = Some((path, reader));
        }
        Ok(())
    }
}

fn reader(path: &Path, bar: &ProgressBar) -> anyhow::Result<Reader> {
    let file = if is_stdin(path) { stdin() } else { File::open(path) };
    file.map(|file| bar.wrap_read(file)).map_err(Error::from).and_then(Reader::new).with_context(|| cannot_read(path))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", name(path))
}
