//! Reading the files that users write.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const MAX_FILE_BYTES: u64 = 256 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    read(path).and_then(decode).with_context(|| format!("cannot read {}", shown(path)))
}

pub fn read_input() -> Result<String> {
    let file = io::stdin().as_fd().try_clone_to_owned().map(File::from);
    file.map_err(Into::into).and_then(read_open).and_then(decode).context("cannot read standard input")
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
    let stated = file.metadata()?.len();
    let mut bytes = Vec::new();
    if stated <= MAX_FILE_BYTES {
        bytes.reserve(stated as usize);
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    ensure!(stated.max(bytes.len() as u64) <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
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
