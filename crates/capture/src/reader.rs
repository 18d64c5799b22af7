//! Feeds a file or a pipe, compressed or not, to the parser of its format through one fixed buffer.

use std::io::{self, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use crate::format::Step;
use crate::format::pcap::{self, Pcap};
use crate::format::pcapng::{self, Pcapng};
use crate::{Damage, Error, Record};

/// The most that one read asks for: enough to make its cost vanish, and little enough to stay in the cache.
const READ_SIZE: usize = 1 << 19;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const OTHER_COMPRESSORS: [(&[u8], &str); 4] =
    [(b"\x28\xb5\x2f\xfd", "zstd"), (b"\xfd7zXZ", "xz"), (b"BZh", "bzip2"), (b"\x04\x22\x4d\x18", "lz4")];

pub struct Reader {
    input: Box<dyn Read + Send>,
    parser: Parser,
    buffer: Box<[u8]>,
    /// The bytes of `buffer` from `start` to `end` are read and not yet parsed. `start` is past `end` while a long
    /// block is being skipped.
    start: usize,
    end: usize,
    /// Where in the uncompressed file `buffer` begins.
    offset: u64,
    records: u64,
}

enum Parser {
    Pcap(Pcap),
    Pcapng(Pcapng),
}

impl Reader {
    /// Reads the file header. The format is told from the contents, never from a name.
    pub fn new(input: impl Read + Send + 'static) -> Result<Self, Error> {
        let mut input: Box<dyn Read + Send> = Box::new(input);
        let mut header = read_header(&mut input)?;
        if header.starts_with(GZIP_MAGIC) {
            input = Box::new(MultiGzDecoder::new(Cursor::new(header).chain(input)));
            header = read_header(&mut input)?;
        }
        let (parser, start) = if let Some(parser) = Pcap::recognise(&header) {
            (Parser::Pcap(parser.map_err(Error::Header)?), pcap::FILE_HEADER)
        } else if let Some(parser) = Pcapng::recognise(&header) {
            (Parser::Pcapng(parser.map_err(Error::Header)?), 0)
        } else {
            return Err(match OTHER_COMPRESSORS.iter().find(|(magic, _)| header.starts_with(magic)) {
                Some((_, name)) => Error::Compressed(name),
                None if header.is_empty() => Error::Empty,
                None => Error::NotACapture,
            });
        };
        let mut buffer = vec![0; pcapng::MAX_BLOCK + READ_SIZE].into_boxed_slice();
        buffer[..header.len()].copy_from_slice(&header);
        Ok(Self { input, parser, buffer, start, end: header.len(), offset: 0, records: 0 })
    }

    /// Waits for input once, and shows `each` the records that this completes, so that a slow pipe delays none.
    /// Gives `false` at the end of the capture. The records before any damage are shown before it is reported.
    pub fn read(&mut self, mut each: impl FnMut(Record<'_>)) -> Result<bool, Error> {
        if !self.refill()? {
            return if self.start == self.end { Ok(false) } else { Err(self.damaged(Damage::CutOff)) };
        }
        while let Some(bytes) = self.buffer.get(self.start..self.end) {
            let step = match &mut self.parser {
                Parser::Pcap(parser) => parser.step(bytes),
                Parser::Pcapng(parser) => parser.step(bytes),
            };
            match step {
                Ok(Step::Packet(record, len)) => {
                    each(record);
                    self.start += len;
                    self.records += 1;
                }
                Ok(Step::Skip(len)) => self.start += len,
                Ok(Step::Incomplete) => break,
                Err(damage) => return Err(self.damaged(damage)),
            }
        }
        Ok(true)
    }

    fn refill(&mut self) -> Result<bool, Error> {
        let parsed = self.start.min(self.end);
        if parsed > 0 {
            self.buffer.copy_within(parsed..self.end, 0);
            self.start -= parsed;
            self.end -= parsed;
            self.offset += parsed as u64;
        }
        let room = self.end..self.buffer.len().min(self.end + READ_SIZE);
        loop {
            match self.input.read(&mut self.buffer[room.clone()]) {
                Ok(count) => {
                    self.end += count;
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(gzip_damage(error).map_or_else(Error::Io, |damage| self.damaged(damage))),
            }
        }
    }

    fn damaged(&self, damage: Damage) -> Error {
        Error::Damaged { offset: self.offset + self.start.min(self.end) as u64, records: self.records, damage }
    }
}

/// As much as tells the formats apart, or all of a shorter file.
fn read_header(input: impl Read) -> Result<Vec<u8>, Error> {
    let mut header = Vec::new();
    match input.take(pcap::FILE_HEADER as u64).read_to_end(&mut header) {
        Ok(_) => Ok(header),
        Err(error) => Err(gzip_damage(error).map_or_else(Error::Io, Error::Header)),
    }
}

/// Tells the decompressor's complaints from failures of the system, which it gives back.
fn gzip_damage(error: io::Error) -> Result<Damage, io::Error> {
    match error.kind() {
        _ if error.raw_os_error().is_some() => Err(error),
        ErrorKind::UnexpectedEof => Ok(Damage::CutOff),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => Ok(Damage::Gzip(error.to_string())),
        _ => Err(error),
    }
}
