//! Reads rules. One that has anything which is not understood is refused whole.

mod buffers;
mod bytes;
mod classes;
mod draft;
mod fields;
mod header;
mod lines;
mod packet;
mod payload;
mod sets;
mod state;
mod tuning;
mod values;

use std::sync::Arc;

pub use classes::Classes;
pub use draft::Label;
pub use tuning::{Directive, Tuning, Verb};

use crate::rule::{Rule, View};
use crate::{Refusal, Source};
use draft::Draft;
use lines::{Line, lines};
use sets::Sets;
use values::{quoted, shortened, word};

/// A keyword, and what is wrong with it.
type Fault = (String, String);

fn at(keyword: &str) -> impl Fn(String) -> Fault {
    move |message| (keyword.to_owned(), message)
}

/// Escapes what a terminal might obey.
pub fn safe(text: &str) -> String {
    let is_plain = |letter: char| matches!(letter, ' '..='~') || letter.is_alphanumeric();
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_plain(letter) { shown.push(letter) } else { shown.extend(letter.escape_default()) }
    }
    shown
}

pub fn refusal(file: Arc<str>, line: u32, sid: Option<u32>, keyword: &str, message: &str) -> Refusal {
    Refusal { file, line, sid, keyword: safe(&shortened(keyword)), message: safe(message) }
}

/// Reads the files of one set.
pub struct Reader {
    pub classes: Classes,
    pub views: Vec<View>,
    sets: Sets,
}

/// A line of a rule file. Its label is known even if it is refused, as far as it could be read.
pub type Entry = (Label, Result<Rule, Refusal>);

impl Reader {
    pub fn new(tuning: &Tuning) -> Self {
        Self { classes: tuning.classes.clone(), views: Vec::new(), sets: tuning.sets.clone() }
    }

    pub fn read(&mut self, source: Source, entries: &mut Vec<Entry>, max: usize) -> Result<(), String> {
        let (file, lines): (Arc<str>, _) = (source.name.into(), lines(source, max).map_err(|why| why.to_string())?);
        if entries.len() + lines.len() > max {
            return Err(format!("a set may have {max} rules"));
        }
        for line in lines {
            let mut label = Label { file: file.clone(), line: line.number, ..Label::default() };
            let outcome = match word(&line.text) {
                ("config", rest) => match self.classes.define(rest) {
                    Ok(()) => continue,
                    Err(why) => Err(at("config")(why)),
                },
                (keyword @ ("var" | "ipvar" | "portvar"), _) => {
                    Err(at(keyword)("variables belong in the tuning file".into()))
                }
                _ => self.rule(&line, &mut label),
            };
            let outcome =
                outcome.map_err(|(keyword, why)| refusal(file.clone(), line.number, label.sid, &keyword, &why));
            entries.push((label, outcome));
        }
        Ok(())
    }

    fn rule(&mut self, line: &Line, label: &mut Label) -> Result<Rule, Fault> {
        let pieces = line.checked().map_err(at("rule"))?.split_once('(');
        let (header, rest) = pieces.ok_or_else(|| at("rule")("it has no options in parentheses".into()))?;
        let (options, rest) = options(rest);
        let (mut others, mut first_fault) = (Vec::new(), None);
        for (keyword, value) in options {
            let keyword = keyword.to_ascii_lowercase();
            match label.take(&keyword, value) {
                Ok(true) => {}
                Ok(false) => others.push((keyword, value)),
                Err(why) => first_fault = first_fault.or(Some(at(&keyword)(why))),
            }
        }
        first_fault.map_or(Ok(()), Err)?;
        match rest {
            None => return Err(at("rule")("it does not end with `)`".into())),
            Some(rest) if rest.is_empty() || rest.starts_with('#') => {}
            Some(rest) => return Err(at("rule")(format!("{} follows its end", quoted(rest)))),
        }
        let mut draft = Draft::new(header::parse(header, &mut self.sets)?);
        for (keyword, value) in others {
            draft.take(&keyword, value, line).map_err(at(&keyword))?;
        }
        label.sid.ok_or_else(|| at("sid")("it is missing".into()))?;
        draft.finish(&mut self.views)
    }
}

/// Keywords with their values, and what follows the closing parenthesis if there is one.
fn options(mut text: &str) -> (Vec<(&str, &str)>, Option<&str>) {
    let mut options = Vec::new();
    loop {
        text = text.trim_start();
        if let Some(rest) = text.strip_prefix(')') {
            return (options, Some(rest.trim_start_matches([' ', '\t', ';'])));
        }
        let end = memchr::memchr_iter(b';', text.as_bytes()).find(|&end| !text[..end].ends_with('\\'));
        // The last option may go without its semicolon.
        let Some(end) = end.or_else(|| text.rfind(')')) else { return (options, None) };
        let (keyword, value) = text[..end].split_once(':').unwrap_or((&text[..end], ""));
        options.extend((end > 0).then(|| (keyword.trim(), value.trim())));
        text = text[end..].strip_prefix(';').unwrap_or(&text[end..]);
    }
}
