//! Bearer tokens.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

use super::gate::Access;
use crate::files::{draft, read_secret};
use crate::output::note;

const LENGTHS: std::ops::RangeInclusive<usize> = 32..=512;
/// No test can prove a token random. This one catches a key that was held down.
const FEWEST_DIFFERENT: usize = 8;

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
    draft(path, (random_token()? + "\n").as_bytes())?.persist_noclobber(path)?;
    note(format_args!("made a token in {path:?}"));
    Ok(())
}

pub fn random_token() -> Result<String> {
    let mut bytes = [0; 32];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the kernel gives no random numbers"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
