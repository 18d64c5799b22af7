//! The state directory: what a switch keeps from one run to the next.
//!
//! The files of connections, identities and hosts are each a header, a body, and a CRC-32C of both. They are written at a
//! clean exit, and removed once the next run has started, so that a crash cannot bring back what has long since moved on.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use weir_controller::control::Plan;
use weir_controller::note::MAX_NOTE_BYTES;
use weir_engine::{MAX_CONNECTIONS, Record};
use weir_facts::Identity;

use crate::daemon::SavedHosts;
use crate::files::{replace, warn_if_public};
use crate::output::note;

pub struct Format {
    pub name: &'static str,
    pub magic: &'static [u8; 16],
    pub version: u32,
    pub max_bytes: u64,
}

const CONNECTIONS: Format = Format {
    name: "connections",
    magic: b"weir connections",
    version: Record::VERSION,
    // A full table, at more than connections with their facts take on average.
    max_bytes: MAX_CONNECTIONS as u64 * 512,
};
const IDENTITIES: Format = Format { name: "identities", magic: b"weir identities\n", version: 1, max_bytes: 512 << 20 };
const HOSTS: Format = Format { name: "hosts", magic: b"weir hosts\n\0\0\0\0\0", version: 1, max_bytes: 128 << 20 };
const CONTROL_ROUTES: Format =
    Format { name: "control-routes", magic: b"weir ctl routes\n", version: 1, max_bytes: MAX_NOTE_BYTES as u64 + 24 };
/// The ports passed everything after the file was written.
const FAILED_OPEN: u32 = 1;
const DAMAGED: &str = "it is damaged";

#[derive(Default, Serialize, Deserialize)]
pub struct SavedIdentities {
    /// The interface that each port had.
    pub ports: BTreeMap<u32, String>,
    pub identities: Vec<Identity>,
}

pub struct StateDir {
    path: PathBuf,
    lock: File,
}

impl StateDir {
    /// Creates the directory, and locks it against other switches.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // Whoever can open it can hold it, and so keep a switch from starting.
            let lock = File::options()
                .create(true)
                .append(true)
                .mode(0o600)
                .custom_flags(libc::O_NOFOLLOW)
                .open(path.join("lock"))?;
            let _ = lock.set_permissions(Permissions::from_mode(0o600));
            io::Result::Ok(lock)
        };
        let lock = open().with_context(|| format!("cannot use the state directory {path:?}"))?;
        warn_if_public(path);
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

    pub fn token_file(&self) -> PathBuf {
        self.path.join("read-token")
    }

    pub fn history_file(&self) -> PathBuf {
        Self::history_in(&self.path)
    }

    /// It may be read while a switch has the directory.
    pub fn history_in(directory: &Path) -> PathBuf {
        directory.join("history")
    }

    /// A controller's.
    pub fn store_file(&self) -> PathBuf {
        self.path.join("store.redb")
    }

    pub fn model_file(&self) -> PathBuf {
        self.path.join("offload.model")
    }

    /// A file that cannot be used is set aside, and gives no connections.
    pub fn load_connections(&self) -> Result<Vec<Record>> {
        self.load(&CONNECTIONS, |body| {
            let ((flags, mut unread), mut records) = (body.split_first_chunk()?, Vec::new());
            while !unread.is_empty() {
                let record;
                (record, unread) = Record::read(unread)?;
                records.push(record);
            }
            if u32::from_le_bytes(*flags) & FAILED_OPEN != 0 {
                records.iter_mut().for_each(Record::forget_windows);
            }
            Some(records)
        })
    }

    /// Returns how many there were.
    pub fn save_connections(&self, pages: impl Iterator<Item = Vec<Record>>, fails_open: bool) -> Result<usize> {
        let (flags, mut count) = ((FAILED_OPEN * u32::from(fails_open)).to_le_bytes().to_vec(), 0);
        let pages = pages.map(|page| {
            let mut bytes = Vec::new();
            page.iter().for_each(|record| record.write(&mut bytes, Record::MAX_BYTES));
            count += page.len();
            bytes
        });
        self.save(&CONNECTIONS, [flags].into_iter().chain(pages))?;
        Ok(count)
    }

    pub fn load_identities(&self) -> Result<SavedIdentities> {
        self.load(&IDENTITIES, |body| serde_json::from_slice(body).ok())
    }

    pub fn save_identities(&self, saved: &SavedIdentities) -> Result<()> {
        self.save(&IDENTITIES, [serde_json::to_vec(saved)?].into_iter())
    }

    pub fn load_hosts(&self) -> Result<SavedHosts> {
        self.load(&HOSTS, |body| serde_json::from_slice(body).ok())
    }

    pub fn save_hosts(&self, saved: &SavedHosts) -> Result<()> {
        self.save(&HOSTS, [serde_json::to_vec(saved)?].into_iter())
    }

    pub fn load_control_routes(&self) -> Result<Option<Plan>> {
        self.load(&CONTROL_ROUTES, |body| serde_json::from_slice(body).ok())
    }

    /// They are saved whenever they change, and so outlast a crash too.
    pub fn save_control_routes(&self, plan: Option<&Plan>) -> Result<()> {
        self.save(&CONTROL_ROUTES, [serde_json::to_vec(&plan)?].into_iter())
    }

    pub fn forget_last_run(&self) -> Result<()> {
        [CONNECTIONS, HOSTS, IDENTITIES].map(|format| self.path.join(format.name)).iter().try_for_each(|path| {
            match fs::remove_file(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed.with_context(|| format!("cannot remove {path:?}")),
            }
        })
    }

    fn load<T: Default>(&self, format: &Format, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let path = self.path.join(format.name);
        let decoded = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
            Ok(file) if !file.is_file() || file.len() > format.max_bytes => {
                Err(format!("it is not a file of {}", format.name))
            }
            _ => (format.body(&fs::read(&path).with_context(|| format!("cannot read {path:?}"))?))
                .and_then(|body| decode(body).ok_or(DAMAGED.into())),
        };
        decoded.or_else(|fault| set_aside(&path, &fault).map(|()| T::default()))
    }

    fn save(&self, format: &Format, body: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let path = self.path.join(format.name);
        let write = |out: &mut dyn Write| {
            let mut crc = 0;
            for part in [format.header()].into_iter().chain(body) {
                crc = crc32c::crc32c_append(crc, &part);
                out.write_all(&part)?;
            }
            out.write_all(&crc.to_le_bytes())
        };
        replace(&path, write).map(drop).with_context(|| format!("cannot save the {} in {path:?}", format.name))
    }
}

impl Format {
    pub fn header(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    pub fn behind_header<'a>(&self, file: &'a [u8]) -> Result<&'a [u8], String> {
        let (version, rest) = file.strip_prefix(self.magic).and_then(<[u8]>::split_first_chunk).ok_or(DAMAGED)?;
        check_version(u32::from_le_bytes(*version), self.version).map(|()| rest)
    }

    fn body<'a>(&self, file: &'a [u8]) -> Result<&'a [u8], String> {
        let (body, crc) = self.behind_header(file)?.split_last_chunk().ok_or(DAMAGED)?;
        let is_whole = crc32c::crc32c(&file[..file.len() - crc.len()]) == u32::from_le_bytes(*crc);
        if is_whole { Ok(body) } else { Err(DAMAGED.into()) }
    }
}

pub fn check_version(found: u32, own: u32) -> Result<(), String> {
    if found > own {
        return Err(format!("it is in format {found}, from a newer weir; this one reads format {own}"));
    }
    Ok(())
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
