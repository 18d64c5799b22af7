//! Files that only weir writes, and files that it trusts.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use crate::output::note;

const MAX_SECRET_BYTES: u64 = 64 << 10;

/// Writes a file beside the old one, which stays unless the new one is whole. It is for a file with one writer, in
/// weir's own directory: the draft has a fixed name, so that crashes leave at most one.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<File> {
    let draft = path.with_added_extension("new");
    let save = || {
        // What has that name may be a link, or be open to others.
        let _ = fs::remove_file(&draft);
        let mut out = BufWriter::new(File::options().write(true).create_new(true).mode(0o600).open(&draft)?);
        write(&mut out)?;
        let file = out.into_inner()?;
        file.sync_all()?;
        fs::rename(&draft, path).map(|()| file)
    };
    save().inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Has the bytes on disk beside `path`, with mode 0600, for the caller to rename. It is for a path that the user has
/// chosen, beside which any fixed name may be taken.
pub fn draft(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Refuses a file that is neither root's nor this user's.
pub fn ensure_own(file: &Metadata) -> Result<()> {
    ensure!([0, fs::metadata("/proc/self")?.uid()].contains(&file.uid()), "it belongs to another user");
    Ok(())
}

/// Its group may read it, which is how a monitoring service gets a token, and how Debian keeps TLS keys.
pub fn read_secret(path: &Path) -> Result<Vec<u8>> {
    // Opening a named pipe would otherwise wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let about = file.metadata()?;
    ensure!(about.is_file() && about.len() <= MAX_SECRET_BYTES, "it is no file of at most {MAX_SECRET_BYTES} bytes");
    ensure_own(&about)?;
    ensure!(about.mode() & 0o026 == 0, "other users can read or change it; run chmod 600 on it");
    let mut secret = Vec::new();
    file.take(MAX_SECRET_BYTES).read_to_end(&mut secret)?;
    Ok(secret)
}

/// For what a daemon obeys: its rules, and its directories.
pub fn warn_if_public(path: &Path) {
    if fs::metadata(path).is_ok_and(|found| (found.is_file() || found.is_dir()) && found.mode() & 0o002 != 0) {
        note(format_args!("warning: every user can write to {path:?}, which weir trusts"));
    }
}
