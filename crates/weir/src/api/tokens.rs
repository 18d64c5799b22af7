//! Bearer tokens, and the files that secrets are kept in.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use subtle::ConstantTimeEq;

use super::gate::Access;
use crate::output::note;

const LENGTHS: std::ops::RangeInclusive<usize> = 32..=512;
/// No test can prove a token random. This one catches a key that was held down.
const FEWEST_DIFFERENT: usize = 8;
const MAX_SECRET_BYTES: u64 = 64 << 10;

pub struct Tokens {
    read: Vec<u8>,
    admin: Option<Vec<u8>>,
}

impl Tokens {
    pub fn load(read: &Path, admin: Option<&Path>) -> Result<Self> {
        let load = |path: &Path| token(path).with_context(|| format!("cannot use the token in {path:?}"));
        let (read, admin) = (load(read)?, admin.map(load).transpose()?);
        ensure!(admin.as_ref() != Some(&read), "the read token and the admin token are the same");
        Ok(Self { read, admin })
    }

    /// Its time tells nothing of how much of a token was right.
    pub fn access(&self, offered: &[u8]) -> Option<Access> {
        let is = |token: &Vec<u8>| bool::from(token.ct_eq(offered));
        match (is(&self.read), self.admin.as_ref().is_some_and(is)) {
            (_, true) => Some(Access::Admin),
            (is_reader, false) => is_reader.then_some(Access::Read),
        }
    }
}

fn token(path: &Path) -> Result<Vec<u8>> {
    if fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        create(path)?;
    }
    let token = read_secret(path)?.trim_ascii().to_vec();
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(byte);
    ensure!(token.iter().all(is_allowed), "a token is one word of letters, digits and -._~+/=");
    let different = token.iter().collect::<std::collections::BTreeSet<_>>().len();
    ensure!(
        LENGTHS.contains(&token.len()) && different >= FEWEST_DIFFERENT,
        "a token needs {} to {} random characters; remove the file, and weir makes one",
        LENGTHS.start(),
        LENGTHS.end()
    );
    Ok(token)
}

/// The file appears whole, with mode 0600.
fn create(path: &Path) -> Result<()> {
    let mut random = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    writeln!(file, "{}", BASE64_URL_SAFE_NO_PAD.encode(random))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    note(format_args!("made a token in {path:?}"));
    Ok(())
}

/// Its group may read it, which is how a monitoring service gets a token, and how Debian keeps TLS keys.
pub fn read_secret(path: &Path) -> Result<Vec<u8>> {
    // Opening a named pipe would otherwise wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let (about, user) = (file.metadata()?, fs::metadata("/proc/self")?.uid());
    ensure!(about.is_file() && about.len() <= MAX_SECRET_BYTES, "it is no file of at most {MAX_SECRET_BYTES} bytes");
    ensure!([0, user].contains(&about.uid()), "it belongs to another user");
    ensure!(about.mode() & 0o026 == 0, "other users can read or change it; run chmod 600 on it");
    let mut secret = Vec::new();
    file.take(MAX_SECRET_BYTES).read_to_end(&mut secret)?;
    Ok(secret)
}
