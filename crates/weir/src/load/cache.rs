//! A directory of compiled signatures. Anything in it may be deleted at any time.

use std::cmp::Reverse;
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
/// Beyond either, so do those that were used least recently. A feed may change the signatures every minute.
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: u64 = 1 << 30;
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct Cache(PathBuf);

impl Cache {
    /// The matcher runs what it finds here, so nobody else may be able to put it there.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            let directory = path.metadata()?;
            crate::files::ensure_own(&directory)?;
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
            self.make_room(bytes.len() as u64)?;
            // With this extension, what a crash leaves of it goes like any entry.
            let mut file = NamedTempFile::with_suffix_in(format!(".{EXTENSION}"), &self.0)?;
            file.write_all(bytes)?;
            file.persist(self.path(key)).map(drop).map_err(|failure| failure.error)
        };
        put().with_context(|| format!("cannot write to the cache {:?}", self.0))
    }

    fn make_room(&self, mut bytes: u64) -> io::Result<()> {
        let paths = self.0.read_dir()?.flatten().map(|entry| entry.path());
        let own = paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        let mut entries = Vec::from_iter(own.filter_map(|path| Some((path.metadata().ok()?, path))));
        entries.sort_by_key(|(file, _)| Reverse(file.modified().ok()));
        for (count, (file, path)) in (2..).zip(entries) {
            bytes = bytes.saturating_add(file.len());
            let age = file.modified().ok().and_then(|time| time.elapsed().ok());
            if age > Some(LIFETIME) || count > MAX_ENTRIES || bytes > MAX_BYTES {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, key: &str) -> PathBuf {
        self.0.join(key).with_added_extension(EXTENSION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entries_make_room() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let cache = Cache::open(&directory.path().join("cache"))?;
        for nth in 0..MAX_ENTRIES as u64 {
            let used = SystemTime::now() - Duration::from_secs(3600 - nth);
            File::create(cache.path(&nth.to_string()))?.set_modified(used)?;
        }
        assert!(cache.get("0").is_some());
        cache.put("new", b"1")?;
        assert_eq!((cache.0.read_dir()?.count(), cache.path("1").exists()), (MAX_ENTRIES, false));

        let large = File::options().write(true).open(cache.path("2"))?;
        large.set_len(MAX_BYTES)?;
        large.set_modified(SystemTime::now() - Duration::from_secs(60))?;
        cache.put("newer", b"1")?;
        assert_eq!(["0", "new", "newer", "2"].map(|key| cache.path(key).exists()), [true, true, true, false]);
        Ok(())
    }
}
