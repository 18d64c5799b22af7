//! From YAML to a tree. A scalar stays text: only its key says whether `010203040506` is a number or a MAC address.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt};
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput};
use weir_openflow::{Fault, MAX_ERRORS, Parsed, quoted};

use super::node::{Entry, Node, Value};
use super::source::{MAX_BYTES, Source};
use crate::Place;

const MAX_DEPTH: usize = 24;
/// An alias counts as all that it stands for.
const MAX_VALUES: usize = 2_000_000;
/// A long scalar counts as several values.
const BYTES_IN_VALUE: usize = 64;
/// Comparing this many with each other costs less than hashing them.
const FEW_KEYS: usize = 8;
const MERGE_KEY: &str = "<<";

/// `faults` gets those that leave the rest readable.
pub fn read<'a>(source: &Source<'a>, faults: &mut Vec<Fault<'a>>) -> Parsed<'a, Node<'a>> {
    let text = source.text;
    if text.len() > MAX_BYTES {
        return Err(Fault::new(&text[..0], format!("the policy is larger than {} MiB", MAX_BYTES >> 20)));
    }
    // The scanner would take it for the end of the file.
    if let Some(at) = text.find('\0') {
        return Err(Fault::new(&text[at..=at], "a policy cannot hold a zero byte"));
    }
    if let Some(at) = surplus_separator(text, MAX_VALUES) {
        return Err(too_many(at));
    }
    let parser = Parser::new_from_str(text);
    let mut builder = Builder { source, parser, anchors: HashMap::new(), values: 0, repeats: Vec::new() };
    let root = builder.document();
    faults.append(&mut builder.repeats);
    root
}

struct Builder<'a, 's> {
    source: &'s Source<'a>,
    parser: Parser<'a, StrInput<'a>>,
    /// Each with the number of its values.
    anchors: HashMap<usize, (Node<'a>, usize)>,
    values: usize,
    repeats: Vec<Fault<'a>>,
}

impl<'a> Builder<'a, '_> {
    fn document(&mut self) -> Parsed<'a, Node<'a>> {
        let mut root: Option<Node> = None;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => break,
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (event, span) => match self.node(event, span, 0)? {
                    Node { value: Value::Nothing, .. } => {}
                    node if root.is_some() => {
                        return Err(node.fault("a policy is one YAML document").help("remove the `---` above"));
                    }
                    node => root = Some(node),
                },
            }
        }
        root.ok_or_else(|| Fault::new(&self.source.text[..0], "the policy is empty").help("begin it with `version: 1`"))
    }

    fn next(&mut self) -> Parsed<'a, (Event<'a>, Span)> {
        match self.parser.next_event() {
            Some(event) => event.map_err(|error| self.refusal(&error)),
            None => Err(Fault::new(&self.source.text[self.source.text.len()..], "the file ends too early")),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Parsed<'a, Node<'a>> {
        let rest = self.source.from(span.start.line(), span.start.col());
        let place = Place { line: span.start.line() as u32, column: span.start.col() as u32 + 1 };
        let (mut at, before) = (&rest[..rest.chars().next().map_or(0, char::len_utf8)], self.values);
        self.count(1, at)?;
        if depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, None) => {
                self.count(text.len() / BYTES_IN_VALUE, at)?;
                let value;
                (at, value) = scalar(rest, &text, style);
                (value, anchor)
            }
            Event::SequenceStart(anchor, None) => (Value::List(self.list(depth + 1)?), anchor),
            Event::MappingStart(anchor, None) => {
                let entries = self.map(depth + 1)?;
                at = entries.first().filter(|_| at != "{").map_or(at, |entry| entry.key.at);
                (Value::Map(entries), anchor)
            }
            Event::Alias(anchor) => return self.alias(anchor, at, place, depth),
            _ => {
                let line = self.source.line_of(at).1;
                let fault = Fault::new(line.matches('!').next().unwrap_or(at), "YAML's tags are not supported");
                return Err(fault.help("to leave something out, write { none: [NAME] }"));
            }
        };
        let node = Node { at, place, value };
        if anchor != 0 {
            let size = self.values - before;
            self.count(size, at)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, at: &'a str, place: Place, depth: usize) -> Parsed<'a, Node<'a>> {
        self.count(self.anchors.get(&anchor).map_or(0, |&(_, size)| size), at)?;
        match self.anchors.get(&anchor) {
            Some((node, _)) if depth + node.height() > MAX_DEPTH => Err(too_deep(at)),
            Some((node, _)) => Ok(Node { place, ..node.clone() }),
            None => Err(Fault::new(at, "this alias is inside what it stands for")),
        }
    }

    fn count(&mut self, values: usize, at: &'a str) -> Parsed<'a, ()> {
        self.values += values;
        if self.values > MAX_VALUES {
            return Err(too_many(at));
        }
        Ok(())
    }

    /// None at the end of a list or a map.
    fn child(&mut self, depth: usize) -> Parsed<'a, Option<Node<'a>>> {
        match self.next()? {
            (Event::SequenceEnd | Event::MappingEnd, _) => Ok(None),
            (event, span) => self.node(event, span, depth).map(Some),
        }
    }

    fn list(&mut self, depth: usize) -> Parsed<'a, Vec<Node<'a>>> {
        std::iter::from_fn(|| self.child(depth).transpose()).collect()
    }

    fn map(&mut self, depth: usize) -> Parsed<'a, Vec<Entry<'a>>> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.child(depth)? {
            let Some(mut value) = self.child(depth)? else { break };
            if matches!(value.value, Value::Nothing) {
                (value.at, value.place) = (key.at, key.place);
            }
            match &key.value {
                Value::Text(text) if text == MERGE_KEY => merge(value, &mut merged)?,
                Value::Text(_) => entries.push(Entry { key, value }),
                _ => return Err(key.fault("expected a key").help("put text with `:`, `[` or `{` in quotes")),
            }
        }
        let own = entries.len();
        entries.append(&mut merged);
        self.remove_repeats(&mut entries, own);
        Ok(entries)
    }

    /// Behind the map's `own` entries are merged ones, which give way without a word.
    fn remove_repeats(&mut self, entries: &mut Vec<Entry<'a>>, own: usize) {
        let repeats = |at: usize| entries[..at].iter().any(|earlier| earlier.name() == entries[at].name());
        if entries.len() <= FEW_KEYS && !(1..entries.len()).any(repeats) {
            return;
        }
        let mut firsts = first_uses(entries).into_iter().enumerate();
        let lines: Vec<u32> = entries.iter().map(|entry| entry.key.place.line).collect();
        entries.retain(|entry| {
            let Some((at, first)) = firsts.next().filter(|(at, first)| at != first) else { return true };
            if at < own && self.repeats.len() <= MAX_ERRORS {
                let fault = Fault::new(entry.key.at, format!("{} is given twice", quoted(entry.name())));
                self.repeats.push(*fault.help(format!("the first is in line {}", lines[first])));
            }
            false
        });
    }

    fn refusal(&self, error: &ScanError) -> Box<Fault<'a>> {
        let rest = self.source.from(error.marker().line(), error.marker().col());
        let line = self.source.line_of(rest).1;
        let word = rest.split([' ', ',', ']', '}', '\n', '\r']).next().unwrap_or(rest);
        let indent = &line[..line.len() - line.trim_start().len()];
        if let Some(tab) = indent.matches('\t').next() {
            return Fault::new(tab, "YAML cannot be indented with tabs").help("use spaces");
        }
        let fault = Fault::new(word, format!("this is not YAML: {}", error.info()));
        match error.info() {
            _ if line.starts_with("```") => fault.help("remove the lines with ```"),
            _ if word.starts_with('*') => fault.help(format!("if it is a pattern, put it in quotes: \"{word}\"")),
            info if info.contains("expected ','") => fault.help("a bracket or a comma is missing, here or above"),
            _ if line.contains(":: ") || line.ends_with("::") => fault.help("put an address that ends in :: in quotes"),
            info if info.contains("not allowed") || info.contains("expected") => {
                fault.help("check the indentation, and that a blank follows the colon of each key")
            }
            _ => fault,
        }
    }
}

/// The first comma or colon that shows a text to have more than `most` values, since each stands behind one of its own.
///
/// The scanner gives out nothing of a `[…]` or `{…}` before it has seen whether that is a key, and keeps hundreds of
/// bytes for each value meanwhile. So a file in JSON's style would take gigabytes before its first value was counted.
fn surplus_separator(text: &str, most: usize) -> Option<&str> {
    let (mut depth, mut quote, mut is_comment, mut before) = (0usize, None, false, b'\n');
    let is_separator = |&(at, byte): &(usize, u8)| {
        let before = std::mem::replace(&mut before, byte);
        match byte {
            b'\n' | b'\r' => (quote, is_comment) = (None, false),
            _ if is_comment => {}
            _ if quote.is_some() => quote = quote.filter(|&quote| quote != byte || before == b'\\'),
            b'"' | b'\'' => quote = Some(byte),
            b'#' => is_comment = before.is_ascii_whitespace(),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => return depth > 0,
            b':' => return before == b'"' || text.as_bytes().get(at + 1).is_some_and(u8::is_ascii_whitespace),
            _ => {}
        }
        false
    };
    text.bytes().enumerate().filter(is_separator).nth(most).map(|(at, _)| &text[at..=at])
}

fn too_many(at: &str) -> Box<Fault<'_>> {
    Fault::new(at, format!("the policy has more than {MAX_VALUES} values, with its aliases"))
}

fn too_deep(at: &str) -> Box<Fault<'_>> {
    Fault::new(at, format!("lists and maps nest more than {MAX_DEPTH} deep"))
}

/// `rest` is the file from the scalar on. Only one with escapes or line breaks needs a copy.
fn scalar<'a>(rest: &'a str, text: &str, style: ScalarStyle) -> (&'a str, Value<'a>) {
    let is_plain = style == ScalarStyle::Plain;
    let inside = if is_plain { rest } else { rest.strip_prefix(['"', '\'']).unwrap_or(rest) };
    match inside.get(..text.len()).filter(|&spelled| spelled == text).map(str::trim) {
        spelled if is_plain && matches!(text, "" | "~" | "null") => (spelled.unwrap_or(&rest[..0]), Value::Nothing),
        Some(spelled) => (spelled, Value::Text(Cow::Borrowed(spelled))),
        None => {
            let word = rest.split(char::is_whitespace).next().unwrap_or(rest);
            (word, Value::Text(Cow::Owned(text.trim().to_owned())))
        }
    }
}

fn merge<'a>(node: Node<'a>, merged: &mut Vec<Entry<'a>>) -> Parsed<'a, ()> {
    match node.value {
        Value::Map(entries) => merged.extend(entries),
        Value::List(maps) => maps.into_iter().try_for_each(|map| merge(map, merged))?,
        _ => return Err(node.fault("`<<` takes a map, or a list of maps")),
    }
    Ok(())
}

/// For each entry, the position of the first with its key.
fn first_uses(entries: &[Entry]) -> Vec<usize> {
    let mut firsts = HashMap::with_capacity(entries.len());
    entries.iter().enumerate().map(|(at, entry)| *firsts.entry(entry.name()).or_insert(at)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_separators_count_as_values() {
        let count = |text| (0..).take_while(|&most| surplus_separator(text, most).is_some()).count();
        assert_eq!(count(r#"{"a":[1,2],"b":3}"#), 4);
        assert_eq!(count("a:\n- [fd00::1, 'x, y: z', \"\\\",\"] # b: [c, d]\n- e, f"), 3);
    }
}
