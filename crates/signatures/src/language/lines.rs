//! Cuts a file into its directives, however it was saved.

use crate::{Refusal, Source};

/// A rule with thousands of addresses is still shorter.
const MAX_LENGTH: usize = 1 << 16;

/// A line with its continuations. It is neither empty nor a comment.
pub struct Line {
    pub number: u32,
    pub text: String,
    /// It was not UTF-8, so each of its characters stands for one byte.
    pub is_latin1: bool,
}

/// Stops behind the first line that is more than `max`.
pub fn lines(source: Source<'_>, max: usize) -> Result<Vec<Line>, Refusal> {
    let bytes = source.bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(source.bytes);
    if bytes.iter().take(4).any(|&byte| byte == 0) {
        return Err(super::refusal(
            source.name.into(),
            1,
            None,
            "encoding",
            "this is UTF-16 or no text: save it as UTF-8",
        ));
    }
    let separator = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let (mut lines, mut joined, mut first) = (Vec::new(), Vec::new(), 1);
    for (number, line) in (1..=u32::MAX).zip(bytes.split(|&byte| byte == separator).chain([&[][..]])) {
        if lines.len() > max {
            break;
        }
        if joined.is_empty() {
            first = number;
            if matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
                continue;
            }
        }
        let line = line.trim_ascii_end();
        joined.extend_from_slice(line.strip_suffix(b"\\").unwrap_or(line));
        if !line.ends_with(b"\\") {
            let (text, is_latin1) = match String::from_utf8(std::mem::take(&mut joined)) {
                Ok(text) => (text, false),
                Err(error) => (error.as_bytes().iter().copied().map(char::from).collect(), true),
            };
            if !text.trim().is_empty() {
                lines.push(Line { number: first, text, is_latin1 });
            }
        }
    }
    Ok(lines)
}

impl Line {
    pub fn checked(&self) -> Result<&str, String> {
        if self.text.len() > MAX_LENGTH {
            Err(format!("it is longer than {MAX_LENGTH} bytes"))
        } else {
            Ok(self.text.trim())
        }
    }

    /// The bytes that the file had for a piece of this line.
    pub fn bytes_of(&self, piece: &str) -> Vec<u8> {
        if self.is_latin1 { piece.chars().map(|letter| letter as u8).collect() } else { piece.into() }
    }
}
