//! The fields of a head or trailer.

use std::ops::Range;

use memchr::{memchr, memchr2, memchr2_iter};

use crate::Direction;
use crate::footprint;

/// The most lines of fields that are read in one head.
pub const MAX_FIELDS: usize = 512;

/// A part of a head's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span(u32, u32);

impl Span {
    pub fn new(range: Range<usize>) -> Self {
        Self(range.start as u32, range.end as u32)
    }

    /// The range without the white space at its ends.
    pub fn trimmed(bytes: &[u8], Range { mut start, mut end }: Range<usize>) -> Self {
        while start < end && is_space(bytes[start]) {
            start += 1;
        }
        while start < end && is_space(bytes[end - 1]) {
            end -= 1;
        }
        Self::new(start..end)
    }

    pub fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }

    pub fn of(self, bytes: &[u8]) -> &[u8] {
        bytes.get(self.range()).unwrap_or_default()
    }
}

/// C's `isspace`, which Apache uses.
pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    /// As sent, followed by the values that had to be joined.
    bytes: Vec<u8>,
    raw_length: usize,
    fields: Vec<Field>,
    pub(super) too_many: bool,
    pub(super) lengths_differ: bool,
    /// Some line is a fold to one client, and a field or the end of the head to another.
    has_doubtful_fold: bool,
}

footprint!(Headers: bytes, fields);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Field {
    name: Span,
    value: Span,
}

/// A fold or a repeat, which adds to the value of an earlier field.
struct Addition {
    field: usize,
    joint: &'static [u8],
    value: Span,
}

impl Headers {
    pub(super) fn parse(bytes: Vec<u8>, direction: Direction) -> Self {
        let mut headers = Self { raw_length: bytes.len(), fields: Vec::with_capacity(16), ..Self::default() };
        let mut additions = Vec::new();
        let mut previous = None;
        // One bit for each kind of name so far, which spares most fields the search for a repeat.
        let mut kinds = 0u64;
        for (count, line) in lines(&bytes, direction).enumerate() {
            if count == MAX_FIELDS {
                headers.too_many = true;
                break;
            }
            headers.has_doubtful_fold |= is_space(bytes[line.start]) && is_doubtful_fold(&bytes[line.clone()]);
            if let (Some(field), first @ (b' ' | b'\t')) = (previous, bytes[line.start]) {
                let joint = if first == b' ' { b" " } else { b"\t" };
                additions.push(Addition { field, joint, value: Span::trimmed(&bytes, line) });
                continue;
            }
            let Field { name, value } = Field::parse(&bytes, line);
            let text = name.of(&bytes);
            let kind = 1 << ((text.len() * 7 + usize::from(text.last().unwrap_or(&0) & 31)) % 64);
            let same = |field: &Field| field.name.of(&bytes).eq_ignore_ascii_case(text);
            let repeated = if kinds & kind == 0 { None } else { headers.fields.iter().position(same) };
            kinds |= kind;
            previous = Some(repeated.unwrap_or(headers.fields.len()));
            match repeated {
                None => headers.fields.push(Field { name, value }),
                Some(first) if text.eq_ignore_ascii_case(b"content-length") => {
                    headers.lengths_differ |= headers.fields[first].value.of(&bytes) != value.of(&bytes);
                }
                Some(field) => additions.push(Addition { field, joint: b", ", value }),
            }
        }
        headers.bytes = bytes;
        headers.join(additions);
        headers
    }

    fn join(&mut self, mut additions: Vec<Addition>) {
        additions.sort_by_key(|addition| addition.field);
        for group in additions.chunk_by(|one, other| one.field == other.field) {
            let (field, start) = (&mut self.fields[group[0].field], self.bytes.len());
            self.bytes.extend_from_within(field.value.range());
            for Addition { joint, value, .. } in group {
                if *joint == b", " || self.bytes.len() > start {
                    self.bytes.extend_from_slice(joint);
                }
                self.bytes.extend_from_within(value.range());
            }
            field.value = Span::trimmed(&self.bytes, start..self.bytes.len());
        }
    }

    /// Whether clients disagree on where these end, or on what they say of the body. Any one reading would hide the
    /// body that another client gets.
    pub(super) fn is_ambiguous(&self) -> bool {
        let raw = self.raw();
        self.has_doubtful_fold
            || memchr2_iter(0, b'\n', raw).any(|at| raw[at] == 0 || raw[at..].starts_with(b"\n\r\r\n"))
    }

    /// `http.header.raw`: as sent, with the empty line that ends them.
    pub fn raw(&self) -> &[u8] {
        &self.bytes[..self.raw_length]
    }

    /// The value of a field, whatever its name's case: `http.user_agent`, `http.cookie` and the like.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let mut candidates = self.fields.iter().filter(|field| field.name.range().len() == name.len());
        let field = candidates.find(|field| field.name.of(&self.bytes).eq_ignore_ascii_case(name.as_bytes()))?;
        Some(field.value.of(&self.bytes))
    }

    /// Names and values, with folds and repeats joined. `http.request_header` is each as `name: value`.
    /// A line without a colon has an empty name.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields.iter().map(|field| (field.name.of(&self.bytes), field.value.of(&self.bytes)))
    }

    /// Appends `http.header`, which lacks Cookie (to the server) or Set-Cookie (to the client).
    pub fn write_normalized(&self, direction: Direction, out: &mut Vec<u8>) {
        let cookie: &[u8] = if direction == Direction::ToServer { b"cookie" } else { b"set-cookie" };
        self.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(cookie)).for_each(|field| write_field(field, out));
    }

    /// Appends `http.header_names`.
    pub fn write_names(&self, out: &mut Vec<u8>) {
        for (name, _) in self.iter() {
            out.extend_from_slice(b"\r\n");
            out.extend_from_slice(name);
        }
        if !self.fields.is_empty() {
            out.extend_from_slice(b"\r\n\r\n");
        }
    }

    pub(super) fn write_start(&self, first_line: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(first_line);
        out.extend_from_slice(b"\r\n");
        self.iter().for_each(|field| write_field(field, out));
        if !self.fields.is_empty() {
            out.extend_from_slice(b"\r\n");
        }
    }
}

impl Field {
    fn parse(bytes: &[u8], Range { start, end }: Range<usize>) -> Self {
        let (name_end, value_start) = match memchr(b':', &bytes[start..end]) {
            Some(colon) => (start + colon, start + colon + 1),
            None => (start, start),
        };
        Self { name: Span::trimmed(bytes, start..name_end), value: Span::trimmed(bytes, value_start..end) }
    }
}

fn is_doubtful_fold(line: &[u8]) -> bool {
    let name = line[..memchr(b':', line).unwrap_or(line.len())].trim_ascii();
    [&b""[..], b"transfer-encoding", b"content-encoding"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// The lines that are not empty, without their ends. Browsers end a line at a bare CR too.
fn lines(bytes: &[u8], direction: Direction) -> impl Iterator<Item = Range<usize>> {
    let other_end = if direction == Direction::ToClient { b'\r' } else { b'\n' };
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|byte| !matches!(byte, b'\r' | b'\n'))?;
        at = memchr2(b'\n', other_end, &bytes[start..]).map_or(bytes.len(), |length| start + length);
        Some(start..at)
    })
}

fn write_field((name, value): (&[u8], &[u8]), out: &mut Vec<u8>) {
    out.extend_from_slice(name);
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}
