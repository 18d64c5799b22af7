//! Gathers a line, or lines up to an empty one, from bytes that are cut anywhere.

use std::borrow::Cow;

use memchr::memchr;

use crate::footprint;
use crate::reader::Reader;

/// The most bytes that are kept of a first line, and of the fields together.
pub const MAX_HEAD: usize = 64 << 10;

/// What a status line looks like among other bytes. `#` is any digit.
const STATUS_PATTERN: &[u8] = b"HTTP/1.# ###";

#[derive(Default)]
pub struct Gather {
    pub bytes: Vec<u8>,
    line: LineSoFar,
    overflowed: bool,
}

footprint!(Gather: bytes);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum LineSoFar {
    #[default]
    Empty,
    Return,
    Text,
}

impl Gather {
    /// The line with its end, once it is whole. `overflow` is called once, with what is kept, if it is too long.
    pub fn line<'a>(&mut self, reader: &mut Reader<'a>, overflow: impl FnOnce(&[u8])) -> Option<Cow<'a, [u8]>> {
        let end = memchr(b'\n', reader.0).map(|last| last + 1);
        self.take(reader, end, overflow)
    }

    /// The lines with the empty one that ends them, once they are whole.
    pub fn lines<'a>(&mut self, reader: &mut Reader<'a>, overflow: impl FnOnce(&[u8])) -> Option<Cow<'a, [u8]>> {
        let mut start = 0;
        let end = memchr::memchr_iter(b'\n', reader.0).find_map(|last| {
            let line = std::mem::take(&mut self.line).after(&reader.0[start..last]);
            start = last + 1;
            (line != LineSoFar::Text).then_some(start)
        });
        if end.is_none() {
            self.line = self.line.after(&reader.0[start..]);
        }
        self.take(reader, end, overflow)
    }

    fn take<'a>(
        &mut self,
        reader: &mut Reader<'a>,
        end: Option<usize>,
        overflow: impl FnOnce(&[u8]),
    ) -> Option<Cow<'a, [u8]>> {
        let piece = reader.take_up_to(end.unwrap_or(usize::MAX));
        let room = MAX_HEAD - self.bytes.len();
        if end.is_some() && self.bytes.is_empty() && piece.len() <= room {
            return Some(piece.into());
        }
        Reader(piece).fill(&mut self.bytes, MAX_HEAD);
        if piece.len() > room && !std::mem::replace(&mut self.overflowed, true) {
            overflow(&self.bytes);
        }
        end.map(|_| std::mem::take(self).bytes.into())
    }

    /// Reads up to the start of a status line, which it keeps, and says whether it found one.
    pub fn seek_status(&mut self, reader: &mut Reader) -> bool {
        while let Some(&wanted) = STATUS_PATTERN.get(self.bytes.len()) {
            if self.bytes.is_empty() {
                reader.take_up_to(memchr(wanted, reader.0).unwrap_or(usize::MAX));
            }
            match reader.0.first() {
                None => return false,
                Some(&byte) if if wanted == b'#' { byte.is_ascii_digit() } else { byte == wanted } => {
                    self.bytes.extend(reader.u8());
                }
                Some(_) => self.bytes.clear(),
            }
        }
        true
    }
}

impl LineSoFar {
    fn after(self, more: &[u8]) -> Self {
        match (self, more) {
            (_, []) => self,
            (Self::Empty, [b'\r']) => Self::Return,
            _ => Self::Text,
        }
    }
}

pub fn without_end(line: &[u8]) -> &[u8] {
    &line[..line.iter().rposition(|byte| !matches!(byte, b'\r' | b'\n')).map_or(0, |last| last + 1)]
}
