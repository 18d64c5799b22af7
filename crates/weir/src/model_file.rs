//! The file of an offload model.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use weir_offload::Model;

const MAX_SIZE: u64 = 64 << 20;

/// The outer error is a failure to read the file, and the inner one is a fault in it.
pub fn load(path: &Path) -> io::Result<Result<Model>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut json = Vec::new();
    File::open(path)?.take(MAX_SIZE + 1).read_to_end(&mut json)?;
    Ok(check_size(&json).and_then(|()| Ok(Model::from_json(&json)?)))
}

/// After a crash at any moment, the file is the old model or the new one. Only its owner can read it, since it lists
/// addresses.
pub fn save(model: &Model, path: &Path) -> Result<()> {
    let attempt = || {
        // The rename would replace a device such as /dev/null.
        ensure!(fs::metadata(path).map_or(true, |file| file.is_file()), "it is not a regular file");
        let json = model.to_json()?;
        check_size(&json)?;
        crate::files::draft(path, &json)?.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot save the model as {path:?}"))
}

fn check_size(json: &[u8]) -> Result<()> {
    ensure!(json.len() as u64 <= MAX_SIZE, "it is larger than {} MB", MAX_SIZE >> 20);
    Ok(())
}
