//! What a probe sees, and the reads that probes share. None of them can leave its slice.

#[derive(Clone, Copy, Debug, Default)]
pub struct View<'a> {
    /// The start of a stream, or a datagram.
    pub data: &'a [u8],
    /// The length that `data` would have if nothing had been cut off.
    pub len: usize,
    /// The start of the other side's stream, or of its last datagram.
    pub peer: &'a [u8],
    /// The starts of this side's last datagrams, the latest first.
    pub earlier: [&'a [u8]; 2],
    pub ports: [u16; 2],
    /// Whether the true start of the stream was missed.
    pub midstream: bool,
}

impl View<'_> {
    pub fn on(&self, port: u16) -> bool {
        self.ports.contains(&port)
    }

    pub fn is_cut_short(&self) -> bool {
        self.data.len() < self.len
    }

    /// Whether one side asks and the other answers, whichever of them came last.
    pub fn exchange(&self, holds: impl Fn(&[u8], &[u8]) -> Option<bool>) -> bool {
        !self.peer.is_empty()
            && (holds(self.data, self.peer) == Some(true) || holds(self.peer, self.data) == Some(true))
    }
}

/// The start of a datagram.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remnant {
    bytes: [u8; 24],
    len: u8,
}

impl Remnant {
    pub fn of(datagram: &[u8]) -> Self {
        let mut bytes = [0; 24];
        let len = datagram.len().min(bytes.len());
        bytes[..len].copy_from_slice(&datagram[..len]);
        Self { bytes, len: len as u8 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

fn array<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}

pub fn be16(data: &[u8], at: usize) -> Option<usize> {
    array(data, at).map(|bytes| u16::from_be_bytes(bytes).into())
}

pub fn le16(data: &[u8], at: usize) -> Option<usize> {
    array(data, at).map(|bytes| u16::from_le_bytes(bytes).into())
}

pub fn be32(data: &[u8], at: usize) -> Option<usize> {
    array(data, at).map(|bytes| u32::from_be_bytes(bytes) as usize)
}

pub fn le32(data: &[u8], at: usize) -> Option<usize> {
    array(data, at).map(|bytes| u32::from_le_bytes(bytes) as usize)
}

pub fn contains(data: &[u8], needle: &[u8]) -> bool {
    memchr::memmem::find(data, needle).is_some()
}

pub fn starts_with_any(data: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| data.starts_with(start.as_bytes()))
}

pub fn is_zero(data: &[u8]) -> bool {
    data.iter().all(|&byte| byte == 0)
}

/// Printable ASCII and white space.
pub fn is_text(data: &[u8]) -> bool {
    data.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\r' | b'\n'))
}

pub fn is_number(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

/// What stands before and behind the first `separator`.
pub fn split(data: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, data).map(|at| (&data[..at], &data[at + 1..]))
}

/// The first line without its end, if it is whole and has no control characters.
pub fn line(data: &[u8]) -> Option<&[u8]> {
    let (line, end) = data.split_at(data.iter().position(|&byte| byte < b' ' && byte != b'\t')?);
    matches!(end, [b'\n', ..] | [b'\r', b'\n', ..]).then_some(line)
}

/// Whether the first word of a line is one of a list, in either case.
pub fn says(line: &[u8], words: &[&str]) -> bool {
    let first = split(line, b' ').map_or(line, |(first, _)| first);
    words.iter().any(|word| first.eq_ignore_ascii_case(word.as_bytes()))
}

/// The whole messages of a stream in which each has a 16-bit length before it.
pub fn frames(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || data.split_off(..2 + be16(data, 0)?)?.get(2..))
}

/// Whether items, whose sizes `size` reads from their starts, fill `data` exactly.
pub fn is_tiled(mut data: &[u8], size: impl Fn(&[u8]) -> Option<usize>) -> bool {
    while !data.is_empty() {
        match size(data).filter(|&size| size > 0).and_then(|size| data.get(size..)) {
            Some(rest) => data = rest,
            None => return false,
        }
    }
    true
}

/// The tag and the length of a BER value, and everything behind them.
pub fn ber(data: &[u8]) -> Option<(u8, usize, &[u8])> {
    match *data {
        [tag, len @ 0..=0x7f, ref rest @ ..] => Some((tag, len.into(), rest)),
        [tag, size @ 0x81..=0x84, ref rest @ ..] => {
            let (len, rest) = rest.split_at_checked(usize::from(size & 7))?;
            Some((tag, len.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)), rest))
        }
        _ => None,
    }
}

/// Whether `data` opens with a request line or a status line in the manner of HTTP, whose version begins so.
pub fn opens_like_http(data: &[u8], version: &str) -> Option<bool> {
    let (data, version) = (data.trim_ascii_start(), version.as_bytes());
    if let Some(rest) = data.strip_prefix(version) {
        return Some(matches!(rest, [b'0'..=b'9', b' ', b'1'..=b'7', b'0'..=b'9', b'0'..=b'9', ..]));
    }
    let method = data.iter().position(|byte| !byte.is_ascii_alphabetic() && !b"-_".contains(byte))?;
    let mut words = line(data)?.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let (first, _target, last) = (words.next()?, words.next()?, words.next_back()?);
    let (name, minor) = last.split_at_checked(version.len())?;
    Some(first.len() == method && name.eq_ignore_ascii_case(version) && is_number(minor))
}
