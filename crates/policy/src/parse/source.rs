//! The text of a file, and the way from a place in it to a slice and back.

use std::cell::Cell;
use std::sync::Arc;

use weir_engine::Origin;
use weir_openflow::{Error, Errors, Fault, MAX_ERRORS};

use super::Node;

pub const MAX_BYTES: usize = 32 << 20;

pub struct Source<'a> {
    pub file: Arc<str>,
    pub text: &'a str,
    line_starts: Vec<u32>,
    /// The line, column and offset that were asked for last. Places come nearly in order, so a long line is walked once.
    cursor: Cell<(usize, usize, usize)>,
}

impl<'a> Source<'a> {
    pub fn new(file: &str, text: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let bytes = text.as_bytes();
        let ends_line = |&at: &usize| bytes[at] == b'\n' || bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
        let later = (0..bytes.len().min(MAX_BYTES)).filter(ends_line).map(|at| at as u32 + 1);
        Self { file: file.into(), text, line_starts: [0].into_iter().chain(later).collect(), cursor: Cell::default() }
    }

    /// The text from a place on. Lines count from 1, and columns, in characters, from 0.
    pub fn from(&self, line: usize, column: usize) -> &'a str {
        let (known_line, known_column, offset) = self.cursor.get();
        let start = || self.line_starts.get(line.saturating_sub(1)).map_or(self.text.len(), |&start| start as usize);
        let (known_column, offset) = if line == known_line { (known_column, offset) } else { (0, start()) };
        let (before, after) = self.text.split_at(offset);
        let offset = match column.checked_sub(known_column) {
            Some(steps) => offset + after.char_indices().nth(steps).map_or(after.len(), |(at, _)| at),
            None => before.char_indices().nth_back(known_column - column - 1).map_or(0, |(at, _)| at),
        };
        self.cursor.set((line, column, offset));
        &self.text[offset..]
    }

    /// The number and the text of the line in which a slice starts.
    pub fn line_of(&self, slice: &str) -> (u32, &'a str) {
        let offset = offset_in(self.text, slice).unwrap_or(0);
        let number = self.line_starts.partition_point(|&start| start as usize <= offset);
        (number as u32, first_line(&self.text[self.line_starts[number - 1] as usize..]))
    }

    /// In the order of the file.
    pub fn errors<'f>(&self, faults: impl IntoIterator<Item = Fault<'f>>, root: Option<&Node>) -> Errors {
        let mut errors: Vec<Error> = faults.into_iter().map(|fault| self.locate(fault, root)).collect();
        errors.sort_by_key(|error| (error.origin.line, error.column));
        let more = errors.len() > MAX_ERRORS;
        errors.truncate(MAX_ERRORS);
        Errors { errors, more }
    }

    fn locate(&self, fault: Fault, root: Option<&Node>) -> Error {
        let at = match offset_in(self.text, fault.at()) {
            Some(_) => fault.at(),
            None => root.and_then(|root| root.spelling_of(fault.at())).unwrap_or(&self.text[..0]),
        };
        let (line, text) = self.line_of(at);
        fault.moved(first_line(at)).locate(Origin { file: self.file.clone(), line }, text)
    }
}

pub fn offset_in(whole: &str, slice: &str) -> Option<usize> {
    slice.as_ptr().addr().checked_sub(whole.as_ptr().addr()).filter(|&offset| offset <= whole.len())
}

fn first_line(text: &str) -> &str {
    text.split(['\n', '\r']).next().unwrap_or(text)
}
