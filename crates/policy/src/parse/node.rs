//! A value in the file, and the ways to read it.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use weir_openflow::{Fault, Parsed, quoted};

use super::source::offset_in;
use crate::{Place, Ranges};

pub const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug)]
pub struct Node<'a> {
    /// The slice of the file that a fault about it blames.
    pub at: &'a str,
    pub place: Place,
    pub value: Value<'a>,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// It has its key's place.
    Nothing,
    /// Without blanks at either end.
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    /// No two have the same key.
    Map(Vec<Entry<'a>>),
}

#[derive(Clone, Debug)]
pub struct Entry<'a> {
    pub key: Node<'a>,
    pub value: Node<'a>,
}

impl Entry<'_> {
    pub fn name(&self) -> &str {
        if let Value::Text(text) = &self.key.value { text } else { "" }
    }
}

impl<'a> Node<'a> {
    pub fn fault(&self, message: impl Into<String>) -> Box<Fault<'a>> {
        Fault::new(self.at, message)
    }

    /// `what` is a noun with its article.
    pub fn expected(&self, what: &str) -> Box<Fault<'a>> {
        match &self.value {
            Value::Nothing => self.fault(format!("a value is missing: expected {what}")),
            Value::Text(text) if text.is_empty() => self.fault(format!("expected {what}, not empty text")),
            Value::Text(text) => self.fault(format!("expected {what}, not {}", quoted(text))),
            Value::List(_) => self.fault(format!("expected {what}, not a list")),
            Value::Map(entries) if entries.first().is_some_and(|entry| entry.name().ends_with(':')) => {
                self.fault(format!("expected {what}, not a map")).help("put an address that ends in :: in quotes")
            }
            Value::Map(_) => self.fault(format!("expected {what}, not a map")),
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Nothing => true,
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
        }
    }

    /// It is not empty.
    pub fn text(&'a self) -> Parsed<'a, &'a str> {
        match &self.value {
            Value::Text(text) if !text.is_empty() => Ok(text),
            _ => Err(self.expected("a word or a number")),
        }
    }

    /// What something is to be called.
    pub fn name(&'a self) -> Parsed<'a, &'a str> {
        match self.text()? {
            name if name.len() > MAX_NAME_BYTES => {
                Err(self.fault(format!("a name has at most {MAX_NAME_BYTES} bytes")))
            }
            name if name.chars().any(is_hidden) => Err(self.fault("a name cannot hold a character that does not show")),
            name => Ok(name),
        }
    }

    pub fn interface(&'a self) -> Parsed<'a, &'a str> {
        portable(self.name()?, "the name of an interface")
    }

    pub fn vlan(&'a self) -> Parsed<'a, u16> {
        Ok(number(self.text()?, "a VLAN", 1..=4094)? as u16)
    }

    /// Case does not matter.
    pub fn choice<T: Copy>(&'a self, what: &str, choices: &[(&str, T)]) -> Parsed<'a, T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        chosen.map(|&(_, value)| value).ok_or_else(|| Fault::unknown(text, what, choices.iter().map(|&(word, _)| word)))
    }

    pub fn switch(&'a self) -> Parsed<'a, bool> {
        match &*self.text().unwrap_or_default().to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// One value, or a list of at least one.
    pub fn items(&'a self) -> Parsed<'a, &'a [Self]> {
        match &self.value {
            Value::Nothing => Err(self.fault("a value is missing").help("give one, or leave the key out")),
            Value::List(items) if items.is_empty() => {
                Err(self.fault("the list is empty").help("give a value, or leave the key out"))
            }
            Value::List(items) => Ok(items),
            _ => Ok(std::slice::from_ref(self)),
        }
    }

    /// Reads each of the [items](Self::items).
    pub fn each_text<T>(&'a self, mut read: impl FnMut(&'a str) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
        self.items()?.iter().map(|item| read(item.text()?)).collect()
    }

    /// The union of the [items](Self::items).
    pub fn set(&'a self, read: impl FnMut(&'a str) -> Parsed<'a, Ranges>) -> Parsed<'a, Ranges> {
        Ok(self.each_text(read)?.iter().flat_map(Ranges::iter).collect())
    }

    /// A list such as `rules`, which may be empty.
    pub fn list(&'a self, what: &str) -> Parsed<'a, &'a [Self]> {
        match &self.value {
            Value::Nothing => Ok(&[]),
            Value::List(items) => Ok(items),
            _ => Err(self.expected(&format!("a list of {what}")).help("begin each with `- `")),
        }
    }

    /// A map such as `groups`, whose keys are the user's. It may be empty.
    pub fn entries(&'a self, what: &str) -> Parsed<'a, &'a [Entry<'a>]> {
        match &self.value {
            Value::Nothing => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.expected(&format!("{what}, each behind its name and a colon"))),
        }
    }

    pub fn entries_up_to(&'a self, most: usize, what: &str) -> Parsed<'a, &'a [Entry<'a>]> {
        let entries = self.entries(what)?;
        entries
            .get(most)
            .map_or(Ok(entries), |extra| Err(extra.key.fault(format!("there are more than {most} {what}"))))
    }

    /// A map with no other keys than these. `what` is a noun with its article.
    pub fn fields(&'a self, what: &'static str, keys: &[&str]) -> Parsed<'a, Fields<'a>> {
        let fields = self.any_fields(what)?;
        let stray = fields.strays(keys).next();
        stray.map_or(Ok(fields), Err)
    }

    pub fn any_fields(&'a self, what: &'static str) -> Parsed<'a, Fields<'a>> {
        match &self.value {
            Value::Nothing => Ok(Fields { node: self, what, entries: &[] }),
            Value::Map(entries) => Ok(Fields { node: self, what, entries }),
            _ => Err(self.expected(&format!("the keys of {what}"))),
        }
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        let items: &[Self] = if let Value::List(items) = &self.value { items } else { &[] };
        let entries: &[Entry] = if let Value::Map(entries) = &self.value { entries } else { &[] };
        items.iter().chain(entries.iter().flat_map(|entry| [&entry.key, &entry.value]))
    }

    pub fn height(&self) -> usize {
        self.children().map(|child| child.height() + 1).max().unwrap_or(0)
    }

    /// Where in the file a slice of a copied scalar is from.
    pub fn spelling_of(&self, slice: &str) -> Option<&'a str> {
        match &self.value {
            Value::Text(Cow::Owned(text)) => offset_in(text, slice).map(|_| self.at),
            _ => self.children().find_map(|child| child.spelling_of(slice)),
        }
    }
}

/// In YAML's flow style.
impl fmt::Display for Node<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.value {
            Value::Nothing => out.write_str("null"),
            Value::Text(text) if is_plain(text) => out.write_str(text),
            Value::Text(text) => write!(out, "{}", serde_json::Value::from(&**text)),
            Value::List(items) => {
                write!(out, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Value::Map(entries) => {
                let pairs: Vec<_> = entries.iter().map(|Entry { key, value }| format!("{key}: {value}")).collect();
                write!(out, "{{ {} }}", pairs.join(", "))
            }
        }
    }
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text != "null"
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
}

/// Controls, and the marks that hide text or turn it around.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// A map whose keys are the format's.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    node: &'a Node<'a>,
    what: &'static str,
    pub entries: &'a [Entry<'a>],
}

impl<'a> Fields<'a> {
    pub fn get(self, key: &str) -> Option<&'a Node<'a>> {
        self.entry(key).map(|entry| &entry.value)
    }

    pub fn entry(self, key: &str) -> Option<&'a Entry<'a>> {
        self.entries.iter().find(|entry| entry.name() == key)
    }

    /// The value of a key that may be left out.
    pub fn read<T>(self, key: &str, read: impl FnOnce(&'a Node<'a>) -> Parsed<'a, T>) -> Parsed<'a, Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// False if it is left out.
    pub fn is_on(self, key: &str) -> Parsed<'a, bool> {
        Ok(self.read(key, Node::switch)? == Some(true))
    }

    pub fn require(self, key: &str) -> Parsed<'a, &'a Node<'a>> {
        self.get(key).ok_or_else(|| self.missing(key))
    }

    pub fn missing(self, key: &str) -> Box<Fault<'a>> {
        self.node.fault(format!("{} needs `{key}`", self.what))
    }

    pub fn check_description(self) -> Parsed<'a, ()> {
        match self.get("description") {
            Some(node) if node.is_map() || node.is_list() => Err(node.expected("text")),
            _ => Ok(()),
        }
    }

    /// A fault for each key that is not one of these.
    pub fn strays(self, keys: &[&str]) -> impl Iterator<Item = Box<Fault<'a>>> {
        self.entries.iter().filter(|entry| !keys.contains(&entry.name())).map(move |entry| {
            let name = entry.name();
            let fault = Fault::new(name, format!("unknown key {} in {}", quoted(name), self.what));
            let fault = match entry.value.value {
                Value::Nothing if name.contains(':') => return fault.help("put a blank behind the colon"),
                Value::Nothing if self.node.at == "{" => {
                    return fault.help("a comma ends a value here: put a list in [ ], and text in quotes");
                }
                _ => fault.help(format!("the keys are {}", keys.join(", "))),
            };
            fault.suggest(keys.iter().copied())
        })
    }
}

/// `what` is a noun with its article.
pub fn number<'a>(text: &'a str, what: &str, within: RangeInclusive<u32>) -> Parsed<'a, u32> {
    let text = text.trim();
    let number = text.parse().ok().filter(|number| within.contains(number) && !text.starts_with('+'));
    number.ok_or_else(|| Fault::expected(text, &format!("{what} from {} to {}", within.start(), within.end())))
}

/// A number, or two with a hyphen between them.
pub fn numbers<'a>(text: &'a str, what: &str, within: RangeInclusive<u32>) -> Parsed<'a, RangeInclusive<u128>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    ascending(text, number(first, what, within.clone())?.into(), number(last, what, within)?.into())
}

pub fn ascending(text: &str, first: u128, last: u128) -> Parsed<'_, RangeInclusive<u128>> {
    if first > last { Err(Fault::new(text, "the range ends before it starts")) } else { Ok(first..=last) }
}

pub fn is_any(text: &str) -> bool {
    text.eq_ignore_ascii_case("any")
}

/// Text that goes into a flow as it is.
pub fn portable<'a>(text: &'a str, what: &str) -> Parsed<'a, &'a str> {
    let is_unfit = |character: char| character.is_whitespace() || is_hidden(character) || ",()#".contains(character);
    match text.matches(is_unfit).next() {
        Some(unfit) => Err(Fault::new(unfit, format!("{what} cannot hold blanks, commas, parentheses or #"))),
        None => Ok(text),
    }
}
