//! A file of whole lines, which may be rotated from inside or outside and whose disk may fill.
//!
//! Nothing about the file is remembered between writes: each asks again what the path names and how long that is. So
//! it may be renamed, removed or truncated at any time, without a signal.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const OLD_FILES: u32 = 3;
/// Events say who talked to whom.
const PERMISSIONS: u32 = 0o640;

pub struct LogFile {
    path: PathBuf,
    file: File,
    max_size: Option<u64>,
}

impl LogFile {
    pub fn open(path: &Path, max_size: Option<u64>, start_empty: bool) -> io::Result<Self> {
        let mut log = Self { path: std::path::absolute(path)?, file: open(path)?, max_size };
        match log.size()? {
            None | Some(0) => {}
            Some(_) if start_empty => log.file.set_len(0)?,
            Some(size) => log.end_last_line(size),
        }
        Ok(log)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends `lines`, and takes out of it what was written. After a failure, the file ends with a whole line.
    pub fn append(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        while !lines.is_empty() {
            self.follow_path()?;
            let size = self.size()?;
            let room = self.max_size.zip(size).map_or(usize::MAX, |(most, size)| most.saturating_sub(size) as usize);
            match whole_lines(&lines[..room.min(lines.len())]) {
                0 if size != Some(0) => self.rotate()?,
                // A line that is longer than the limit gets a file to itself.
                0 => {
                    self.write(lines, lines.iter().position(|&byte| byte == b'\n').map_or(lines.len(), |at| at + 1))?
                }
                len => self.write(lines, len)?,
            }
        }
        Ok(())
    }

    fn write(&mut self, lines: &mut Vec<u8>, len: usize) -> io::Result<()> {
        let mut written = 0;
        let outcome = loop {
            if written == len {
                break Ok(());
            }
            match self.file.write(&lines[written..len]) {
                Ok(0) => break Err(ErrorKind::WriteZero.into()),
                Ok(count) => written += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => break Err(error),
            }
        };
        // Where half a line cannot be taken back, as in a pipe, the next write completes it.
        let half_line = written - whole_lines(&lines[..written]);
        if half_line > 0 && self.take_back(half_line as u64).is_ok() {
            written -= half_line;
        }
        lines.drain(..written);
        outcome
    }

    fn take_back(&self, bytes: u64) -> io::Result<()> {
        self.file.set_len(self.file.metadata()?.len().saturating_sub(bytes))
    }

    /// None for a pipe or a device, which is never rotated.
    fn size(&self) -> io::Result<Option<u64>> {
        self.file.metadata().map(|metadata| metadata.is_file().then_some(metadata.len()))
    }

    fn follow_path(&mut self) -> io::Result<()> {
        let open_file = self.file.metadata()?;
        let is_same = |named: fs::Metadata| (named.dev(), named.ino()) == (open_file.dev(), open_file.ino());
        if open_file.is_file() && !fs::metadata(&self.path).is_ok_and(is_same) {
            match open(&self.path) {
                Ok(file) => self.file = file,
                // A renamed file is better than none, until the path can be opened.
                Err(_) if open_file.nlink() > 0 => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        // A link stays, and the file that it leads to is rotated.
        let current = fs::canonicalize(&self.path)?;
        let name = |age| if age == 0 { current.clone() } else { current.with_added_extension(format!("{age}")) };
        for age in (0..OLD_FILES).rev() {
            match fs::rename(name(age), name(age + 1)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.file = open(&self.path)?;
        Ok(())
    }

    /// Keeps what a crash left of a line from spoiling the next one. A disk that is too full for this must not keep
    /// the switch from starting.
    fn end_last_line(&mut self, size: u64) {
        let mut last = [b'\n'];
        if File::open(&self.path).and_then(|file| file.read_exact_at(&mut last, size - 1)).is_ok() && last != [b'\n'] {
            let _ = self.file.write_all(b"\n");
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(PERMISSIONS).open(path)
}

/// The length of the whole lines that `text` starts with.
fn whole_lines(text: &[u8]) -> usize {
    text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1)
}
