//! Writes values as YAML. All text goes through here, and comes out as one scalar whatever it holds.

use std::fmt::{self, Write};

const WIDTH: usize = 120;
/// Other readers of YAML take these for something else than text.
pub const WORDS: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "y", "n", "null"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Yaml {
    Text(String),
    /// Written as it is.
    Word(&'static str),
    List(Vec<Yaml>),
    Map(Vec<(String, Yaml)>),
}

impl Yaml {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn map<const N: usize>(entries: [(&str, Option<Self>); N]) -> Self {
        Self::Map(entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
    }

    /// One item needs no list.
    pub fn any_of(items: Vec<Self>) -> Self {
        <[Self; 1]>::try_from(items).map_or_else(Self::List, |[only]| only)
    }

    pub fn texts(items: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::any_of(items.into_iter().map(Self::text).collect())
    }

    /// Writes it after `head`, which is a key with its colon or a dash: on one line if that fits.
    pub fn write(&self, out: &mut impl Write, indent: usize, head: &str, comment: &str) -> fmt::Result {
        let line = format!("{:indent$}{head} {self}", "");
        if !comment.is_empty() && line.len() + comment.len() + 4 <= WIDTH {
            return write_comment(out, &format!("{line}  "), comment);
        }
        write_comment(out, &" ".repeat(indent), comment)?;
        match self {
            Self::Map(entries) if line.len() > WIDTH && head == "-" => {
                let mut heads = ["- "].into_iter().chain(std::iter::repeat(""));
                entries.iter().zip(&mut heads).try_for_each(|((key, value), dash)| {
                    value.write(out, indent + 2 - dash.len(), &format!("{dash}{}", key_of(key)), "")
                })
            }
            Self::Map(entries) if line.len() > WIDTH && !entries.is_empty() => {
                writeln!(out, "{:indent$}{head}", "")?;
                entries.iter().try_for_each(|(key, value)| value.write(out, indent + 2, &key_of(key), ""))
            }
            Self::List(items) if line.len() > WIDTH && !items.is_empty() => {
                let ends = |at: usize| if at + 1 == items.len() { ']' } else { ',' };
                let words = items.iter().enumerate().map(|(at, item)| format!("{item}{}", ends(at)));
                let opening = format!("{:indent$}{head} [", "");
                fill(out, [&opening, &" ".repeat(opening.len())], words)
            }
            _ => writeln!(out, "{line}"),
        }
    }
}

pub fn key_of(key: &str) -> String {
    format!("{}:", Yaml::text(key))
}

/// Anything but printable ASCII becomes a question mark.
pub fn write_comment(out: &mut impl Write, before: &str, text: &str) -> fmt::Result {
    let shown = |word: &str| word.chars().map(|it| if it.is_ascii_graphic() { it } else { '?' }).collect();
    let margin = format!("{before}# ");
    fill(out, [&margin, &margin], text.split(' ').filter(|word| !word.is_empty()).map(shown))
}

/// The first line has its own margin.
fn fill(out: &mut impl Write, [mut margin, later]: [&str; 2], words: impl Iterator<Item = String>) -> fmt::Result {
    let mut line = String::new();
    for word in words {
        if !line.is_empty() && margin.len() + line.len() + word.len() > WIDTH {
            writeln!(out, "{margin}{}", std::mem::take(&mut line).trim_end())?;
            margin = later;
        }
        write!(line, "{word} ")?;
    }
    if line.is_empty() { Ok(()) } else { writeln!(out, "{margin}{}", line.trim_end()) }
}

/// In flow style.
impl fmt::Display for Yaml {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let is_plain = |text: &str| {
            let is_safe = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
            is_safe
                && text.starts_with(|it: char| it.is_ascii_alphanumeric())
                && !WORDS.contains(&&*text.to_lowercase())
        };
        let comma = |at: usize| if at == 0 { "" } else { ", " };
        match self {
            Self::Word(word) => out.write_str(word),
            Self::Text(text) if is_plain(text) => out.write_str(text),
            Self::Text(text) => {
                out.write_char('"')?;
                text.chars().try_for_each(|character| match character {
                    '"' | '\\' => write!(out, "\\{character}"),
                    _ if character.is_control() => write!(out, "\\u{:04x}", u32::from(character)),
                    _ => out.write_char(character),
                })?;
                out.write_char('"')
            }
            Self::List(items) => {
                out.write_char('[')?;
                items.iter().enumerate().try_for_each(|(at, item)| write!(out, "{}{item}", comma(at)))?;
                out.write_char(']')
            }
            Self::Map(entries) => {
                out.write_str("{ ")?;
                let mut entries = entries.iter().enumerate();
                entries.try_for_each(|(at, (key, value))| write!(out, "{}{} {value}", comma(at), key_of(key)))?;
                out.write_str(" }")
            }
        }
    }
}
