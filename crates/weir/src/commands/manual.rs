//! `weir manual`: a man page for each command, made from the same text as its `--help`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;
use jiff::Timestamp;

const ENDING: &str = r#".SH "EXIT STATUS"
0 for success, 1 for a finding such as a failed test, and 2 for input that cannot be used.
.SH "SEE ALSO"
.BR weir (1)
lists the commands.
The guides begin at README.md, in the source or in
.IR /usr/share/doc/weir .
"#;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write them, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(args: Args, weir: Command) -> Result<ExitCode> {
    let mut weir = weir.disable_help_subcommand(true);
    weir.build();
    fs::create_dir_all(&args.directory).with_context(|| format!("cannot make the directory {:?}", args.directory))?;
    write_pages(&weir, &date()?, &args.directory)?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &Command, date: &str, directory: &Path) -> Result<()> {
    let title = command.get_display_name().unwrap_or(command.get_name()).to_uppercase();
    let source = concat!("weir ", env!("CARGO_PKG_VERSION"));
    // Unlike the generator's own synopsis, this has each form of the command, and the values of its flags.
    let usage = command.clone().render_usage().to_string();
    let command_with_usage = command.clone().override_usage(usage.trim_start_matches("Usage:").to_owned());
    let man = Man::new(command_with_usage).title(title).date(date).source(source).manual("weir");
    let (path, mut page) = (directory.join(man.get_filename()), Vec::new());
    man.render(&mut page)?;
    // The generator leaves an empty line as two breaks, which formatters take for one.
    let page = String::from_utf8(page)?.replace("\n.br\n\n.br\n", "\n.sp\n") + ENDING;
    fs::write(&path, page).with_context(|| format!("cannot write {path:?}"))?;
    command.get_subcommands().try_for_each(|command| write_pages(command, date, directory))
}

/// A reproducible build names its own.
fn date() -> Result<String> {
    let time = match std::env::var("SOURCE_DATE_EPOCH") {
        Ok(text) => (text.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()))
            .with_context(|| format!("SOURCE_DATE_EPOCH={text:?} is not a time in seconds"))?,
        Err(_) => Timestamp::now(),
    };
    Ok(time.strftime("%Y-%m-%d").to_string())
}
