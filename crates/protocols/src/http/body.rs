//! Where a body ends, and what it holds once its chunking and compression are gone.

use memchr::memchr;

use super::headers::is_space;
use super::inflate::{Encoding, Inflater, MAX_ENCODINGS, Output};
use super::{Event, Headers, Limit, Malformed};
use crate::Footprint;
use crate::reader::Reader;

/// How the rest of a body is delimited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    UntilClose,
    BeforeChunk,
    /// Within the digits of a chunk's size.
    ChunkSize(u64),
    ChunkExtension(u64),
    ChunkData(u64),
    /// After a chunk's data, where only a line end belongs.
    AfterChunk {
        clean: bool,
    },
}

pub enum Step {
    Next(Framing),
    Done,
    Trailer,
    /// What should be a chunk's size is not. The reader is left at it.
    NotChunked,
}

impl Framing {
    /// `None` if the head does not say. As in RFC 9112, chunking wins over a length.
    pub fn of(headers: &Headers, sink: &mut impl FnMut(Event)) -> Option<Self> {
        let chunked = codings(headers, "transfer-encoding").any(|coding| coding.eq_ignore_ascii_case(b"chunked"));
        let Some(text) = headers.get("content-length") else { return chunked.then_some(Self::BeforeChunk) };
        // Like libhtp, take the first number and overlook what surrounds it.
        let digits = text.split(|byte| !byte.is_ascii_digit()).find(|digits| !digits.is_empty());
        let length = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        if chunked || headers.lengths_differ || length.is_none() || digits != Some(text) {
            sink(Event::Malformed(Malformed::Length));
        }
        if chunked { Some(Self::BeforeChunk) } else { length.map(Self::Length) }
    }

    /// Reads on, and returns the bytes of the body that it passed.
    pub fn advance<'a>(self, reader: &mut Reader<'a>, sink: &mut impl FnMut(Event)) -> (&'a [u8], Step) {
        let mut data: &[u8] = &[];
        let mut take = |wanted: u64| {
            data = reader.take_up_to(wanted.try_into().unwrap_or(usize::MAX));
            wanted - data.len() as u64
        };
        let step = match self {
            Self::UntilClose => {
                take(u64::MAX);
                Step::Next(self)
            }
            Self::Length(length) => match take(length) {
                0 => Step::Done,
                left => Step::Next(Self::Length(left)),
            },
            Self::ChunkData(length) => Step::Next(match take(length) {
                0 => Self::AfterChunk { clean: true },
                left => Self::ChunkData(left),
            }),
            Self::ChunkExtension(size) => match memchr(b'\n', reader.0) {
                Some(end) => {
                    reader.take(end + 1);
                    if size == 0 { Step::Trailer } else { Step::Next(Self::ChunkData(size)) }
                }
                None => {
                    reader.0 = &[];
                    Step::Next(self)
                }
            },
            Self::BeforeChunk | Self::ChunkSize(_) | Self::AfterChunk { .. } => self.read_byte(reader, sink),
        };
        (data, step)
    }

    fn read_byte(self, reader: &mut Reader, sink: &mut impl FnMut(Event)) -> Step {
        let Some(&byte) = reader.0.first() else { return Step::Next(self) };
        let next = match (self, char::from(byte).to_digit(16).map(u64::from)) {
            (Self::BeforeChunk, Some(digit)) => Self::ChunkSize(digit),
            (Self::BeforeChunk, None) if is_space(byte) => self,
            (Self::ChunkSize(size), Some(digit)) if size >> 60 == 0 => Self::ChunkSize(size << 4 | digit),
            (Self::ChunkSize(size), None) => {
                if !is_space(byte) && byte != b';' {
                    sink(Event::Malformed(Malformed::Chunk));
                }
                return Step::Next(Self::ChunkExtension(size));
            }
            (Self::AfterChunk { .. }, _) if byte == b'\n' => Self::BeforeChunk,
            (Self::AfterChunk { clean }, _) => {
                if clean && byte != b'\r' {
                    sink(Event::Malformed(Malformed::Chunk));
                }
                Self::AfterChunk { clean: clean && byte == b'\r' }
            }
            _ => return Step::NotChunked,
        };
        reader.u8();
        Step::Next(next)
    }
}

/// The names in a field that lists codings, without their parameters.
fn codings<'a>(headers: &'a Headers, field: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get(field).unwrap_or_default().split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

/// What is done with the bytes of a body.
#[derive(Default)]
pub enum Content {
    #[default]
    Unwanted,
    /// Also for codings that are not undone, such as Brotli.
    Plain,
    Compressed(Box<Inflater>),
}

impl Footprint for Content {
    fn footprint(&self) -> usize {
        if let Self::Compressed(inflater) = self { inflater.footprint() } else { 0 }
    }
}

impl Content {
    pub fn of(headers: &Headers, sink: &mut impl FnMut(Event)) -> Self {
        let named = codings(headers, "content-encoding").chain(codings(headers, "transfer-encoding"));
        let encodings: Vec<_> = named
            .filter_map(|coding| match coding {
                _ if coding.eq_ignore_ascii_case(b"gzip") => Some(Encoding::Gzip),
                _ if coding.eq_ignore_ascii_case(b"deflate") => Some(Encoding::Deflate),
                _ if coding.eq_ignore_ascii_case(b"lzma") => {
                    sink(Event::Limit(Limit::Coding));
                    None
                }
                _ => None,
            })
            .collect();
        let excess = encodings.len().saturating_sub(MAX_ENCODINGS);
        if excess > 0 {
            sink(Event::Limit(Limit::Encodings));
        }
        if encodings.is_empty() { Self::Plain } else { Self::Compressed(Box::new(Inflater::new(&encodings[excess..]))) }
    }

    pub fn report(&mut self, transaction: u64, data: &[u8], sink: &mut impl FnMut(Event)) {
        match self {
            _ if data.is_empty() => {}
            Self::Unwanted => {}
            Self::Plain => sink(Event::Body { transaction, data }),
            Self::Compressed(inflater) => {
                let result = inflater.feed(data, &mut |output| match output {
                    Output::Data(data) => sink(Event::Body { transaction, data }),
                    Output::Malformed(flaw) => sink(Event::Malformed(flaw)),
                });
                if let Err(limit) = result {
                    *self = Self::Unwanted;
                    sink(Event::Limit(limit));
                }
            }
        }
    }
}
