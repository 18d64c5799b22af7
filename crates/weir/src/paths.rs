//! Files as users name them, where `-` is standard input.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};

/// Refuses an output that is an input or another output, by whatever name.
pub fn refuse_overwriting<'a, const N: usize>(
    inputs: impl Iterator<Item = &'a PathBuf>,
    outputs: [(&str, Option<&Path>); N],
) -> anyhow::Result<()> {
    let mut taken: Vec<_> = inputs.map(|path| (identity(path), format!("the input {}", name(path)))).collect();
    for (option, path) in outputs {
        let Some(path) = path else { continue };
        ensure!(path != "-", "{option} needs a file: standard output is for the report");
        let output = identity(path);
        if let Some((_, what)) = taken.iter().find(|(other, _)| output.is_some() && *other == output) {
            bail!("{option} {path:?} would overwrite {what}");
        }
        taken.push((output, format!("the file of {option}")));
    }
    Ok(())
}

#[derive(PartialEq, Eq)]
enum Identity {
    Existing { device: u64, inode: u64 },
    New(PathBuf),
}

/// None for what cannot be overwritten, such as `/dev/null`.
fn identity(path: &Path) -> Option<Identity> {
    match metadata(path) {
        Ok(file) => file.is_file().then_some(Identity::Existing { device: file.dev(), inode: file.ino() }),
        Err(_) => {
            let path = std::path::absolute(path).ok()?;
            Some(Identity::New(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
        }
    }
}

pub fn metadata(path: &Path) -> io::Result<Metadata> {
    if is_stdin(path) { stdin()?.metadata() } else { fs::metadata(path) }
}

pub fn stdin() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn is_stdin(path: &Path) -> bool {
    path == "-"
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { format!("{path:?}") }
}
