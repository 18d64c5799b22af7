//! Splits a list into items. An item is `key`, `key=value`, `key:value` or `key(value)`; commas or blanks part them.

use super::error::{Fault, Parsed, quoted};

const MAX_NESTING: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    pub key: &'a str,
    /// Empty, and placed behind the key, if there is none.
    pub value: &'a str,
    pub whole: &'a str,
}

impl<'a> Item<'a> {
    /// Refuses a value.
    pub fn bare(&self) -> Parsed<'a, ()> {
        match self.value {
            "" => Ok(()),
            value => Err(Fault::new(value, format!("{} takes no value", quoted(self.key)))),
        }
    }
}

pub struct Items<'a> {
    rest: &'a str,
}

impl<'a> Items<'a> {
    pub fn of(list: &'a str) -> Self {
        Self { rest: list }
    }

    /// The key of the next item, or nothing at the end of the list.
    #[inline]
    pub fn peek(&mut self) -> Option<&'a str> {
        let start = self.rest.bytes().position(|byte| !is_separator(byte))?;
        self.rest = &self.rest[start..];
        let end = self.rest.bytes().position(|byte| is_separator(byte) || matches!(byte, b'=' | b':' | b'('));
        Some(&self.rest[..end.unwrap_or(self.rest.len())])
    }

    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// Takes `word=` if that comes next, for a word whose value is the items behind it.
    pub fn prefix(&mut self, word: &str) -> Option<&'a str> {
        let key = self.peek().filter(|key| *key == word)?;
        let rest = &self.rest[key.len()..];
        self.rest = rest.strip_prefix(['=', ':']).unwrap_or(rest);
        Some(key)
    }

    /// Takes the item whose key [`Items::peek`] has just returned.
    #[inline]
    pub fn item(&mut self, key: &'a str) -> Parsed<'a, Item<'a>> {
        let (text, start) = (self.rest, key.len() + 1);
        self.rest = "";
        let (value, end) = match text.as_bytes().get(key.len()) {
            Some(b'=' | b':') => {
                let end = start + value_length(&text[start..], false)?;
                (&text[start..end], end)
            }
            Some(b'(') => {
                let end = key.len() + value_length(&text[key.len()..], true)?;
                (&text[start..end - 1], end)
            }
            _ => (&key[key.len()..], key.len()),
        };
        if key.is_empty() {
            let fault = Fault::new(&text[..1], format!("expected a name before {}", quoted(&text[..1])));
            return Err(fault.help("blanks part one item from the next, so write none inside an item"));
        }
        self.rest = &text[end..];
        Ok(Item { key, value, whole: &text[..end] })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Parsed<'a, Item<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.peek().map(|key| self.item(key))
    }
}

#[inline]
fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b' ' | b'\t')
}

/// Up to the first separator outside parentheses or, if `enclosed`, through the parenthesis that closes the first.
#[inline]
fn value_length(text: &str, enclosed: bool) -> Parsed<'_, usize> {
    let (mut depth, mut opened, mut is_quoted) = (0, 0, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'"' => is_quoted = !is_quoted && opens_quote(text, at),
            _ if is_quoted => {}
            b'(' if depth == MAX_NESTING => {
                return Err(Fault::new(&text[at..=at], format!("parentheses nest more than {MAX_NESTING} deep")));
            }
            b'(' if depth == 0 => (depth, opened) = (1, at),
            b'(' => depth += 1,
            b')' if depth == 0 => return Err(Fault::new(&text[at..=at], "this `)` closes nothing")),
            b')' if depth == 1 && enclosed => return Ok(at + 1),
            b')' => depth -= 1,
            _ if depth == 0 && is_separator(byte) => return Ok(at),
            _ => {}
        }
    }
    if depth == 0 { Ok(text.len()) } else { Err(Fault::new(&text[opened..=opened], "this `(` is never closed")) }
}

/// Only a port's name is in quotes, and that begins a value. Any other quotation mark is an ordinary character.
fn opens_quote(text: &str, at: usize) -> bool {
    (at == 0 || text[..at].ends_with(['=', ':', '(', ','])) && text[at + 1..].contains('"')
}

/// The text before the first `separator`, and the text behind it if there is one.
#[inline]
pub fn split(text: &str, separator: u8) -> (&str, Option<&str>) {
    match text.bytes().position(|byte| byte == separator) {
        Some(at) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    }
}
