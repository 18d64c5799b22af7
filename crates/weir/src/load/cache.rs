//! A directory of compiled signatures. Anything in it may be deleted at any time.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

const EXTENSION: &str = "compiled";
/// An entry that has not been used for this long goes when another is added.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct Cache(PathBuf);

impl Cache {
    /// The matcher runs what it finds here, so nobody else may be able to put it there.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            let (directory, own) = (path.metadata()?, fs::metadata("/proc/self")?.uid());
            ensure!([0, own].contains(&directory.uid()), "it belongs to another user");
            ensure!(directory.mode() & WRITABLE_BY_OTHERS == 0, "other users can write to it");
            Ok(Self(path.into()))
        };
        open().with_context(|| format!("cannot use {path:?} as a cache"))
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.path(key);
        let bytes = super::read_regular(&path).ok()?;
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(bytes)
    }

    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let put = || -> io::Result<()> {
            for entry in self.0.read_dir()?.flatten() {
                let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
                if age > Some(LIFETIME) && entry.path().extension().is_some_and(|extension| extension == EXTENSION) {
                    let _ = fs::remove_file(entry.path());
                }
            }
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(bytes)?;
            file.persist(self.path(key)).map(drop).map_err(|failure| failure.error)
        };
        put().with_context(|| format!("cannot write to the cache {:?}", self.0))
    }

    fn path(&self, key: &str) -> PathBuf {
        self.0.join(key).with_added_extension(EXTENSION)
    }
}
