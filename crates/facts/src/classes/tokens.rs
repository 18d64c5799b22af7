//! The words, numbers and signs of a file of classes. Line breaks are white space, and `#` begins a comment.

use super::Fault;

/// A sign comes before any that it begins with.
const SIGNS: [&str; 16] = ["<=", ">=", "==", "!=", "<", ">", "=", "+", "-", "*", "/", "(", ")", "[", "]", ":"];
const MAX_TOKEN: usize = 64;

#[derive(Clone, Copy)]
pub struct Token<'a> {
    /// Empty at the end of the file.
    pub text: &'a str,
    pub at: usize,
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault(self.at, message.into())
    }

    pub fn instead_of(&self, expected: &str) -> Fault {
        let found = if self.text.is_empty() { "the end of the file".into() } else { format!("`{}`", self.text) };
        self.fault(format!("expected {expected}, found {found}"))
    }
}

pub fn ends_line(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

/// The token that begins at `from`, or after the white space and comments there.
pub fn read(text: &str, from: usize) -> Result<Token<'_>, Fault> {
    let is_blank = |character: char| character.is_whitespace() || character == '\u{feff}';
    let mut rest = text.get(from..).unwrap_or_default().trim_start_matches(is_blank);
    while rest.starts_with('#') {
        rest = rest.trim_start_matches(|character| !ends_line(character)).trim_start_matches(is_blank);
    }
    let at = text.len() - rest.len();
    let length_of = |is_part: fn(char) -> bool| rest.find(|character| !is_part(character)).unwrap_or(rest.len());
    let length = match rest.chars().next() {
        // The end is where the last token ended, which is where something is missing.
        None => return Ok(Token { text: "", at: from }),
        Some('0'..='9' | '.') => length_of(|next| next.is_ascii_digit() || next == '.'),
        Some(first) if first.is_alphabetic() => length_of(|next| next.is_alphanumeric() || matches!(next, '_' | '.')),
        Some(first) => match SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
            Some(sign) => sign.len(),
            None => {
                let advice = match first {
                    ',' => "; write numbers as 1200 or 0.5",
                    '&' | '|' | '!' => "; write `and`, `or` and `not`",
                    _ => "",
                };
                return Err(Fault(at, format!("unexpected `{}`{advice}", first.escape_default())));
            }
        },
    };
    let text = rest.get(..length).filter(|_| length <= MAX_TOKEN);
    Ok(Token { text: text.ok_or_else(|| Fault(at, format!("a word or number has at most {MAX_TOKEN} bytes")))?, at })
}
