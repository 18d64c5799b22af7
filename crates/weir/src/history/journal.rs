//! The history's file: a header, and then lines, each a CRC-32C in hexadecimal, a blank and JSON.
//!
//! A line has the whole state of an entry, and replaces any earlier one. Lines are only appended, so a crash can damage
//! only the last, and a reader skips any that is damaged. A file that has grown is written anew, beside the old.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::MAX_ENTRIES;
use super::book::Heading;
use super::entry::Entry;
use crate::files;
use crate::state::Format;

pub const FORMAT: Format =
    Format { name: "history", magic: b"weir history\n\0\0\0", version: 1, max_bytes: MAX_ENTRIES as u64 * 8192 };
/// An entry that is longer, by the names that its ends have been given, is not kept.
const MAX_LINE: usize = 4096;
/// What may be appended to even the smallest file.
const SLACK: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<'a> {
    Heading(Cow<'a, Heading>),
    Entry(Box<Cow<'a, Entry>>),
}

pub struct Journal {
    pub path: PathBuf,
    /// With the bytes that may yet be appended. None until it has been written, and after a failure.
    file: Option<(File, u64)>,
}

impl Line<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        if let Some(json) = serde_json::to_string(self).ok().filter(|json| json.len() + 10 <= MAX_LINE) {
            out.extend(format!("{:08x} {json}\n", crc32c::crc32c(json.as_bytes())).bytes());
        }
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let (crc, json) = str::from_utf8(line).ok()?.split_once(' ')?;
        (u32::from_str_radix(crc, 16) == Ok(crc32c::crc32c(json.as_bytes())))
            .then(|| serde_json::from_slice(json.as_bytes()).ok())?
    }
}

/// Shows every line that is whole, and counts the others, but for a last one that was cut short. None if there is no
/// file; the error says what is wrong with one.
pub fn read(path: &Path, mut take: impl FnMut(Line)) -> Result<Option<usize>, String> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Ok(file) if !file.is_file() || file.len() > FORMAT.max_bytes => return Err("it is not a history".into()),
        _ => {}
    }
    let mut file = BufReader::new(File::open(path).map_err(|error| error.to_string())?);
    let mut header = Vec::new();
    file.by_ref().take(FORMAT.header().len() as u64).read_to_end(&mut header).map_err(|error| error.to_string())?;
    FORMAT.behind_header(&header)?;
    let (mut line, mut damaged) = (Vec::new(), 0);
    while file.read_until(b'\n', &mut line).map_err(|error| error.to_string())? > 0 {
        match Line::parse(line.trim_ascii_end()) {
            Some(whole) => take(whole),
            None => damaged += usize::from(line.ends_with(b"\n")),
        }
        line.clear();
    }
    Ok(Some(damaged))
}

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    pub fn takes_more(&self) -> bool {
        self.file.as_ref().is_some_and(|&(_, room)| room > 0)
    }

    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let (mut file, room) = self.file.take().ok_or(ErrorKind::NotFound)?;
        file.write_all(lines)?;
        self.file = Some((file, room.saturating_sub(lines.len() as u64)));
        Ok(())
    }

    pub fn rewrite(&mut self, lines: &[u8]) -> io::Result<()> {
        self.file = None;
        let file =
            files::replace(&self.path, |out| out.write_all(&FORMAT.header()).and_then(|()| out.write_all(lines)))?;
        self.file = Some((file, lines.len() as u64 / 2 + SLACK));
        Ok(())
    }
}
