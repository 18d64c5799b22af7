//! Telling whether a file is still as it was.

use std::path::{Path, PathBuf};

use weir_datapath::privileges::entrust;

use super::text;

#[derive(Clone)]
pub struct Revision {
    /// It does not depend on the working directory.
    pub path: PathBuf,
    pub checksum: u32,
}

impl Revision {
    pub(super) fn of(path: &Path, text: &str) -> Self {
        Self {
            path: std::path::absolute(path).unwrap_or_else(|_| path.into()),
            checksum: crc32c::crc32c(text.as_bytes()),
        }
    }

    /// None if it cannot be read, or might never end.
    pub fn checksum_of(path: &Path) -> Option<u32> {
        entrust(|| path.is_file().then(|| text::read_text(path).ok()))?.map(|text| Self::of(path, &text).checksum)
    }
}
