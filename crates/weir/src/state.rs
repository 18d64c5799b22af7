//! The state directory: what a switch keeps from one run to the next.
//!
//! The file of connections is a header, the records, and a CRC-32C of both. It is written at a clean exit, and removed
//! once the next run has started, so that a crash cannot bring back connections that have long since moved on.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use weir_engine::{MAX_CONNECTIONS, Record};

use crate::daemon::note;

const MAGIC: &[u8; 16] = b"weir connections";
/// The ports passed everything after the file was written.
const FAILED_OPEN: u32 = 1;
/// A full table, at more than connections with their facts take on average.
const MAX_BYTES: u64 = MAX_CONNECTIONS as u64 * 512;

pub struct StateDir {
    path: PathBuf,
    lock: File,
}

impl StateDir {
    /// Creates the directory, and locks it against other switches.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            File::options().create(true).append(true).open(path.join("lock"))
        };
        let lock = open().with_context(|| format!("cannot use the state directory {path:?}"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another switch is using the state directory {path:?}"),
            locked => locked.with_context(|| format!("cannot lock the state directory {path:?}"))?,
        }
        Ok(Self { path: path.into(), lock })
    }

    /// For `weir stop`, which goes on when the control socket closes, and that is before the process ends.
    pub fn unlock(&self) {
        // If this fails, the lock goes with the process.
        let _ = self.lock.unlock();
    }

    pub fn cache(&self) -> PathBuf {
        self.path.join("cache")
    }

    pub fn model_file(&self) -> PathBuf {
        self.path.join("offload.model")
    }

    fn connections_file(&self) -> PathBuf {
        self.path.join("connections")
    }

    /// A file that cannot be used is set aside, and gives no connections.
    pub fn load_connections(&self) -> Result<Vec<Record>> {
        let path = self.connections_file();
        let decoded = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            Ok(file) if !file.is_file() || file.len() > MAX_BYTES => Err("it is not a file of connections".into()),
            _ => decode(&fs::read(&path).with_context(|| format!("cannot read {path:?}"))?),
        };
        decoded.or_else(|fault| set_aside(&path, &fault).map(|()| Vec::new()))
    }

    /// Returns how many there were.
    pub fn save_connections(&self, pages: impl Iterator<Item = Vec<Record>>, fails_open: bool) -> Result<usize> {
        let (path, mut count) = (self.connections_file(), 0);
        let draft = path.with_added_extension("new");
        let save = || -> io::Result<()> {
            let mut out =
                BufWriter::new(File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?);
            let header =
                [&MAGIC[..], &Record::VERSION.to_le_bytes(), &(FAILED_OPEN * u32::from(fails_open)).to_le_bytes()]
                    .concat();
            out.write_all(&header)?;
            let mut crc = crc32c::crc32c(&header);
            for page in pages {
                let mut bytes = Vec::new();
                page.iter().for_each(|record| record.write(&mut bytes, Record::MAX_BYTES));
                (crc, count) = (crc32c::crc32c_append(crc, &bytes), count + page.len());
                out.write_all(&bytes)?;
            }
            out.write_all(&crc.to_le_bytes())?;
            out.into_inner()?.sync_all()?;
            fs::rename(&draft, &path)
        };
        save()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .with_context(|| format!("cannot save the connections in {path:?}"))?;
        Ok(count)
    }

    pub fn forget_connections(&self) -> Result<()> {
        match fs::remove_file(self.connections_file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {:?}", self.connections_file())),
        }
    }
}

fn decode(file: &[u8]) -> Result<Vec<Record>, String> {
    let damaged = || "it is damaged".to_owned();
    let (version, rest) = file.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    let version = u32::from_le_bytes(*version);
    if version > Record::VERSION {
        return Err(format!("it is in format {version}, from a newer weir; this one reads format {}", Record::VERSION));
    }
    let (flags, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (records, crc) = rest.split_last_chunk().ok_or_else(damaged)?;
    let is_whole = crc32c::crc32c(&file[..file.len() - crc.len()]) == u32::from_le_bytes(*crc);
    let (mut unread, mut records) = (is_whole.then_some(records).ok_or_else(damaged)?, Vec::new());
    while !unread.is_empty() {
        let record;
        (record, unread) = Record::read(unread).ok_or_else(damaged)?;
        records.push(record);
    }
    if u32::from_le_bytes(*flags) & FAILED_OPEN != 0 {
        records.iter_mut().for_each(Record::forget_windows);
    }
    Ok(records)
}

/// Nothing in the directory is a reason not to start. The file is kept under a name that no other has.
pub fn set_aside(path: &Path, fault: &str) -> Result<()> {
    let name =
        |number| path.with_added_extension(if number == 0 { "unusable".into() } else { format!("unusable.{number}") });
    let aside = (0..100).map(name).find(|name| name.symlink_metadata().is_err()).unwrap_or_else(|| name(0));
    fs::rename(path, &aside).with_context(|| format!("cannot set aside {path:?}, although {fault}"))?;
    note(format_args!("cannot use {path:?}: {fault}; it is now {aside:?}"));
    Ok(())
}
