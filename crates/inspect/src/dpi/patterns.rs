//! Pattern files: one literal a line, with `|0d 0a|` for bytes.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;

use weir_engine::Signature;
use weir_signatures::hyperscan::{Database, ScanError, Scanner};

const MAX_PATTERNS: usize = 100_000;
const MAX_LENGTH: usize = 1024;
const MAX_TOTAL_LENGTH: usize = 4 << 20;
/// How much of a pattern an alert quotes.
const QUOTED_LENGTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// Columns count characters, from 1.
    #[error("line {line}, column {column}: {problem}")]
    At { line: u32, column: usize, problem: String },
    #[error("it has no patterns")]
    Empty,
    #[error("it is in UTF-16: save it as UTF-8")]
    Utf16,
    #[error("its patterns cannot be compiled: {0}")]
    Compile(String),
}

#[derive(Debug, PartialEq, Eq)]
struct Pattern {
    line: u32,
    bytes: Vec<u8>,
}

/// A pattern file, compiled.
pub struct Patterns {
    list: Vec<Pattern>,
    longest: usize,
    database: Arc<Database>,
}

impl Patterns {
    pub fn compile(file: &[u8]) -> Result<Self, PatternError> {
        let list = parse(file)?;
        let literals: Vec<&[u8]> = list.iter().map(|pattern| &pattern.bytes[..]).collect();
        let database = Arc::new(Database::new(&literals).map_err(PatternError::Compile)?);
        Ok(Self { longest: literals.iter().map(|literal| literal.len()).max().unwrap_or(0), list, database })
    }

    /// The bare matcher. It numbers the distinct patterns from 0, in the file's order.
    pub fn scanner(&self) -> Result<Scanner, ScanError> {
        Scanner::new(self.database.clone())
    }

    pub(super) fn longest(&self) -> usize {
        self.longest
    }

    pub(super) fn length(&self, pattern: u32) -> usize {
        self.list[pattern as usize].bytes.len()
    }

    /// What an alert says of a pattern, and its line.
    pub(super) fn describe(&self, pattern: u32) -> (Arc<Signature>, u32) {
        let Pattern { line, bytes } = &self.list[pattern as usize];
        let more = if bytes.len() > QUOTED_LENGTH { "..." } else { "" };
        let signature = Signature {
            gid: crate::GID,
            id: 900_000_006,
            variant: *line,
            revision: 1,
            name: format!("pattern match: {}{more}", escaped(&bytes[..bytes.len().min(QUOTED_LENGTH)])),
            category: "A suspicious string was detected".to_owned(),
            severity: 2,
            ..Signature::default()
        };
        (Arc::new(signature), *line)
    }
}

/// The lines that are valid but may not mean what their writer thought, each with what to say about it.
pub fn doubtful_patterns(file: &[u8]) -> impl Iterator<Item = (u32, &'static str)> {
    lines(file).filter_map(|(line, text)| match text {
        [b'#', ..] => Some((line, "this is a pattern, not a comment: remove it, or write `#` as |23|")),
        [b' ' | b'\t', ..] | [.., b' ' | b'\t'] => {
            Some((line, "the blank at an end of this pattern must match too: remove it, or write it as |20| or |09|"))
        }
        _ => None,
    })
}

/// The lines that are not blank, with their numbers.
fn lines(file: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let lines = file.split(|&byte| byte == b'\n');
    let lines = lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'));
    // Files that were joined have a byte order mark where each began.
    let lines = lines.map(|text| text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    (1..).zip(lines).filter(|(_, text)| !text.trim_ascii().is_empty())
}

fn parse(file: &[u8]) -> Result<Vec<Pattern>, PatternError> {
    if file.starts_with(&[0xff, 0xfe]) || file.starts_with(&[0xfe, 0xff]) {
        return Err(PatternError::Utf16);
    }
    let (mut list, mut known, mut total) = (Vec::new(), HashSet::new(), 0);
    for (line, text) in lines(file) {
        let error = |(at, problem): (usize, String)| PatternError::At {
            line,
            column: String::from_utf8_lossy(&text[..at]).chars().count() + 1,
            problem,
        };
        let bytes = literal(text).map_err(error)?;
        if !known.insert(bytes.clone()) {
            continue;
        }
        total += bytes.len();
        if list.len() == MAX_PATTERNS {
            return Err(error((0, format!("a file may have {MAX_PATTERNS} patterns at most"))));
        }
        if total > MAX_TOTAL_LENGTH {
            return Err(error((0, format!("a file's patterns may have {MAX_TOTAL_LENGTH} bytes at most"))));
        }
        list.push(Pattern { line, bytes });
    }
    if list.is_empty() { Err(PatternError::Empty) } else { Ok(list) }
}

/// The bytes that a line stands for, or the offset at which it is wrong and why.
fn literal(text: &[u8]) -> Result<Vec<u8>, (usize, String)> {
    const BAR: &str = "write a bar itself as |7c|";
    let (mut bytes, mut at) = (Vec::new(), 0);
    // Where the open bar stands, and how many bytes came before it.
    let mut open: Option<(usize, usize)> = None;
    while let Some(&byte) = text.get(at) {
        match (byte, open) {
            (b'|', None) if !text[at + 1..].contains(&b'|') => {
                return Err((at, format!("this `|` is never closed; {BAR}")));
            }
            (b'|', None) => open = Some((at, bytes.len())),
            (b'|', Some((bar, before))) if before == bytes.len() => {
                return Err((bar, format!("there are no bytes between the bars; {BAR}")));
            }
            (b'|', Some(_)) => open = None,
            (0, None) => return Err((at, "a zero byte: write it as |00|, or save the file as UTF-8".to_owned())),
            (_, None) => bytes.push(byte),
            (b' ' | b'\t', Some(_)) => {}
            (_, Some(_)) => {
                let digit = |at: usize| char::from(*text.get(at)?).to_digit(16);
                let Some((high, low)) = digit(at).zip(digit(at + 1)) else {
                    return Err((at, format!("expected two hexadecimal digits, as in |0d 0a|; {BAR}")));
                };
                bytes.push((high << 4 | low) as u8);
                at += 1;
            }
        }
        if bytes.len() > MAX_LENGTH {
            return Err((at, format!("a pattern may have {MAX_LENGTH} bytes at most")));
        }
        at += 1;
    }
    Ok(bytes)
}

/// Bytes as a pattern file would have them, in printable ASCII.
fn escaped(bytes: &[u8]) -> String {
    let plain = |byte: &u8| (b' '..=b'~').contains(byte) && *byte != b'|';
    let mut text = String::new();
    for run in bytes.chunk_by(|one, next| plain(one) == plain(next)) {
        if run.iter().all(plain) {
            text.extend(run.iter().copied().map(char::from));
            continue;
        }
        for (at, byte) in run.iter().enumerate() {
            let _ = write!(text, "{}{byte:02x}", if at == 0 { '|' } else { ' ' });
        }
        text.push('|');
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn refusal(file: impl AsRef<[u8]>) -> String {
        parse(file.as_ref()).unwrap_err().to_string()
    }

    #[test]
    fn reads_files_as_any_editor_saves_them() {
        for file in ["a b\n\n#|0d0A 7c|é \na b", "\u{feff}a b\r\n \t\r\n#|0d 0a||7C|é \r\n", "a b\r\r#|0d 0a 7c|é \r"]
        {
            let expected = [Pattern { line: 1, bytes: "a b".into() }, Pattern { line: 3, bytes: "#\r\n|é ".into() }];
            assert_eq!(parse(file.as_bytes()).unwrap(), expected, "{file:?}");
        }
    }

    #[test]
    fn names_the_place_and_the_cause() {
        assert!(refusal("ok\ncafé|0d").starts_with("line 2, column 5: this `|` is never closed"));
        assert!(refusal("a|0d a|").starts_with("line 1, column 6: expected two hexadecimal digits"));
        assert!(refusal("a || b").starts_with("line 1, column 3: there are no bytes"));
        assert!(refusal("a\0b\0").starts_with("line 1, column 2: a zero byte"));
        assert!(refusal(b"\xff\xfea\0").contains("UTF-16"));
        assert_eq!(refusal("\u{feff}\r\n\n"), "it has no patterns");
    }

    #[test]
    fn has_limits() {
        assert!(parse("x".repeat(MAX_LENGTH).as_bytes()).is_ok());
        assert!(refusal("x".repeat(MAX_LENGTH + 1)).starts_with("line 1, column 1025:"));
        let numbers = |count, width| (0..count).map(|number| format!("{number:width$}\n")).collect::<String>();
        assert!(refusal(numbers(MAX_PATTERNS + 1, 1)).starts_with("line 100001,"));
        assert!(refusal(numbers(4097, MAX_LENGTH)).starts_with("line 4097,"));
    }

    proptest! {
        #[test]
        fn reads_what_it_escapes(bytes: Vec<u8>) {
            prop_assert_eq!(literal(escaped(&bytes).as_bytes()), Ok(bytes));
        }

        #[test]
        fn survives_any_file(file in prop::collection::vec(prop::sample::select(&b"|| 0aF\r\n\xc3\xa9x"[..]), 0..20)) {
            prop_assert!(parse(&file).iter().flatten().all(|pattern| !pattern.bytes.is_empty()));
        }
    }
}
