//! What is wrong with a line, and how it is shown.

use std::fmt;

use weir_engine::Origin;

/// How many characters of a long line are shown on either side of the place of an error.
const CONTEXT: usize = 70;
/// How many characters of the user's text a message repeats.
const QUOTED: usize = 48;
/// Pairs of characters, in the search for the name that was meant.
const MAX_COMPARED: usize = 5_000_000;

pub type Parsed<'a, T> = Result<T, Box<Fault<'a>>>;

/// An error within a line. `at` is a slice of that line.
#[derive(Debug)]
pub struct Fault<'a> {
    at: &'a str,
    message: String,
    help: Option<String>,
}

impl<'a> Fault<'a> {
    #[cold]
    pub fn new(at: &'a str, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { at, message: message.into(), help: None })
    }

    /// `what` is a noun with its article, as in "a port number".
    #[cold]
    pub fn expected(at: &'a str, what: &str) -> Box<Self> {
        match at {
            "" => Self::new(at, format!("expected {what}")),
            _ => Self::new(at, format!("expected {what}, not {}", quoted(at))),
        }
    }

    /// Suggests the nearest of the `known` names.
    #[cold]
    pub fn unknown<'k>(at: &'a str, what: &str, known: impl IntoIterator<Item = &'k str>) -> Box<Self> {
        Self::new(at, format!("unknown {what} {}", quoted(at))).suggest(known)
    }

    pub fn at(&self) -> &'a str {
        self.at
    }

    /// The same complaint about another slice.
    pub fn moved(self, at: &str) -> Fault<'_> {
        Fault { at, message: self.message, help: self.help }
    }

    pub fn help(mut self: Box<Self>, help: impl Into<String>) -> Box<Self> {
        self.help = Some(help.into());
        self
    }

    /// Names the nearest of the `known` names, or all of them if none is near and they are few.
    pub fn suggest<'k>(self: Box<Self>, known: impl IntoIterator<Item = &'k str>) -> Box<Self> {
        let known: Vec<&str> = known.into_iter().collect();
        let written = self.at.chars().take(QUOTED).collect::<String>().to_ascii_lowercase();
        let (length, furthest) = (written.chars().count(), written.len().div_ceil(3));
        let alike = known.iter().filter(|name| name.chars().count().abs_diff(length) <= furthest);
        let compared = alike.take(MAX_COMPARED / (length * length).max(1));
        let distances = compared.map(|name| (strsim::osa_distance(&written, &name.to_ascii_lowercase()), name));
        match distances.min_by_key(|&(distance, _)| distance) {
            Some((distance, name)) if distance <= furthest => self.help(format!("did you mean `{name}`?")),
            _ if (1..=12).contains(&known.len()) => self.help(format!("the choices are {}", known.join(", "))),
            _ => self,
        }
    }

    /// For text that has no place in a file.
    pub fn words(&self) -> String {
        printable(&self.help.iter().fold(self.message.clone(), |message, help| format!("{message}; {help}")))
    }

    pub fn locate(self, origin: Origin, line: &str) -> Error {
        let start = self.at.as_ptr().addr().wrapping_sub(line.as_ptr().addr());
        let (before, rest) = line.split_at_checked(start).unwrap_or((line, ""));
        let column = before.chars().count() + 1;

        let hidden = (column - 1).saturating_sub(CONTEXT);
        let lead = format!("{}{}", if hidden > 0 { "…" } else { "" }, escaped(before.chars().skip(hidden)));
        let cut = if rest.chars().nth(CONTEXT).is_some() { "…" } else { "" };
        let width = escaped(self.at.chars().take(CONTEXT)).chars().count().max(1);
        Error {
            origin,
            column,
            message: printable(&self.message),
            help: self.help.map(|help| printable(&help)),
            excerpt: format!("{lead}{}{cut}", escaped(rest.chars().take(CONTEXT))).into(),
            marker: format!("{}{}", " ".repeat(lead.chars().count()), "^".repeat(width)).into(),
        }
    }
}

pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// Spells out the characters that a terminal would obey or hide.
pub fn printable(text: &str) -> String {
    escaped(text.chars())
}

fn escaped(text: impl Iterator<Item = char>) -> String {
    text.fold(String::new(), |mut shown, character| {
        match character {
            '\t' => shown.push(' '),
            ' '..='~' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
        shown
    })
}

/// A refused line. All of its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub origin: Origin,
    /// In characters, from 1.
    pub column: usize,
    pub message: String,
    pub help: Option<String>,
    excerpt: Box<str>,
    marker: Box<str>,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { origin, column, message, excerpt, marker, .. } = self;
        write!(out, "{}:{column}: {message}\n    {excerpt}\n    {marker}", printable(&origin.to_string()))?;
        self.help.iter().try_for_each(|help| write!(out, "\n    help: {help}"))
    }
}

impl std::error::Error for Error {}

/// The first error of each refused line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Errors {
    pub errors: Vec<Error>,
    /// Reading stopped early, and there are more.
    pub more: bool,
}

impl fmt::Display for Errors {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let errors: Vec<String> = self.errors.iter().map(Error::to_string).collect();
        out.write_str(&errors.join("\n\n"))?;
        if self.more { write!(out, "\n\nstopped after {} errors; there are more", errors.len()) } else { Ok(()) }
    }
}

impl std::error::Error for Errors {}
