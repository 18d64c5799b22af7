//! `weir why`: what became of the traffic between two addresses, from the switch or from its history's file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::control::Instance;
use crate::history::{self, Book, Keeping};
use crate::load::Loader;
use crate::output::note;
use crate::state::StateDir;
use crate::why::{Present, Query, Why};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    instance: Instance,
    /// Read the history in this directory, and ask no switch
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Args { query, instance, state_dir, json }: Args) -> Result<ExitCode> {
    query.check().map_err(anyhow::Error::msg)?;
    let why = match state_dir {
        Some(directory) => from_file(&query, &StateDir::history_in(&directory), Keeping::StateDir)?
            .with_context(|| format!("there is no history in {directory:?}"))?,
        None if instance.is_running()? => instance.get("/v1/why", &query)?,
        None => match from_file(&query, &instance.history_file()?, Keeping::RunDir)? {
            Some(why) => why,
            None => instance
                .get("/v1/why", &query)
                .map_err(|error| anyhow::anyhow!("{error:#}; --state-dir reads a saved history"))?,
        },
    };
    crate::output::report(json, &why, |out| why.write(&query, out))
}

fn from_file(query: &Query, path: &Path, keeping: Keeping) -> Result<Option<Why>> {
    let Some(book) = Book::read(path)? else { return Ok(None) };
    let source = book.heading.source.as_ref();
    let load = |(path, _): &(PathBuf, bool)| {
        let file = Loader::default().policy(path);
        file.inspect_err(|_| {
            note(format_args!("warning: no edits are suggested, since {path:?} cannot be used; `weir check` says why"))
        })
        .ok()
    };
    let file = source.filter(|(path, is_policy)| *is_policy && path.is_file()).and_then(load);
    let (policy, path) = (file.as_ref().map(|file| &file.policy), source.map(|(path, _)| path.as_path()));
    Ok(Some(Why::new(query, query.gather(&book, &[], keeping), &Present::new(policy, path, None, history::now()))))
}
