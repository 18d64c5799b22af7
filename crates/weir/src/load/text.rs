//! Reading the files that users write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use weir_policy::MAX_POLICY_BYTES;

const MAX_FILE_BYTES: u64 = 256 << 20;
const FIRST_READ: u64 = 64 << 10;

pub fn read_text(path: &Path) -> Result<String> {
    read(path).and_then(decode).with_context(|| format!("cannot read {}", shown(path)))
}

/// The parser holds the text to its limit. This reads no more than could keep to that, in UTF-16.
pub fn read_policy(path: &Path) -> Result<String> {
    let too_large = || format!("the policy is larger than {} MiB", MAX_POLICY_BYTES >> 20);
    let read = || decode(read_at_most(File::open(path)?, 2 * MAX_POLICY_BYTES as u64 + 2)?.with_context(too_large)?);
    read().with_context(|| format!("cannot read {}", shown(path)))
}

pub fn read_input() -> Result<String> {
    crate::paths::stdin().map_err(Into::into).and_then(read_open).and_then(decode).context("cannot read standard input")
}

pub fn shown(path: &Path) -> String {
    weir_openflow::printable(&path.to_string_lossy())
}

/// A rule must not make a reload wait on a pipe or a terminal.
pub fn read_regular(path: &Path) -> Result<Vec<u8>> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    read(path)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    read_open(File::open(path)?)
}

fn read_open(file: File) -> Result<Vec<u8>> {
    read_at_most(file, MAX_FILE_BYTES)?.with_context(|| format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20))
}

/// None if there is more. A lack of memory is an error like any other.
fn read_at_most(mut file: File, most: u64) -> io::Result<Option<Vec<u8>>> {
    let (mut bytes, stated) = (Vec::new(), file.metadata()?.len());
    if stated > most {
        return Ok(None);
    }
    // A pipe states no size. Its buffer grows in few steps, since each is a copy, and never past the limit.
    let mut wanted = (stated + 1).max(FIRST_READ);
    loop {
        let more = wanted.min(most) - bytes.len() as u64;
        bytes.try_reserve_exact(more as usize)?;
        if (file.by_ref().take(more).read_to_end(&mut bytes)? as u64) < more {
            return Ok(Some(bytes));
        } else if wanted >= most {
            return Ok((io::copy(&mut file.take(1), &mut io::sink())? == 0).then_some(bytes));
        }
        wanted = if wanted > most / 8 { most } else { 4 * wanted };
    }
}

/// UTF-8, or UTF-16 behind its byte order mark. Other bytes become U+FFFD, which only a comment can bear.
fn decode(mut bytes: Vec<u8>) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        ensure!(odd.is_empty(), "it ends in the middle of a UTF-16 character");
        Ok(String::from_utf16_lossy(&pairs.iter().copied().map(unit).collect::<Vec<_>>()))
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => {
            if bytes.starts_with("\u{feff}".as_bytes()) {
                bytes.drain(..3);
            }
            String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
        }
    };
    if let Some(at) = text.find('\0') {
        bail!("it is not UTF-8 text: line {} has a zero byte", text[..at].matches('\n').count() + 1);
    }
    Ok(text)
}
