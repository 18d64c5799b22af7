//! Looks for the patterns of a cluster's files in what a stream or a datagram shows.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use weir_engine::Side;

use super::hyperscan::{Scan, ScanError, Scanner};
use super::patterns::Patterns;
use super::stream::Consumer;

/// A pattern file on one worker.
pub struct Matcher {
    pub patterns: Arc<Patterns>,
    scanner: Result<Scanner, ScanError>,
}

impl Matcher {
    pub fn new(patterns: Arc<Patterns>) -> Self {
        Self { scanner: patterns.scanner(), patterns }
    }

    /// The first pattern, other than `except`, that has a byte in `bytes[own]`.
    #[inline]
    pub fn first(&mut self, bytes: &[u8], own: Range<usize>, except: Option<u32>) -> Result<Option<u32>, ScanError> {
        let (patterns, mut first) = (&self.patterns, None);
        self.scanner.as_mut().map_err(|error| *error)?.block(bytes, |pattern, end| {
            if Some(pattern) == except || end <= own.start || end >= own.end + patterns.length(pattern) {
                return ControlFlow::Continue(());
            }
            first = Some(pattern);
            ControlFlow::Break(())
        })?;
        Ok(first)
    }

    #[inline]
    fn stream(&mut self, scan: &mut Option<Scan>, bytes: &[u8], found: impl FnMut(u32)) -> Result<(), ScanError> {
        let scanner = self.scanner.as_mut().map_err(|error| *error)?;
        let scan = match scan {
            Some(scan) => scan,
            None => scan.insert(scanner.open()?),
        };
        scanner.stream(scan, bytes, found)
    }
}

/// What one pattern file has found.
#[derive(Clone, Copy, Default)]
pub struct Finding {
    /// The pattern of the latest alert.
    pub pattern: Option<u32>,
    /// No action has raised that alert yet.
    pub is_news: bool,
    /// A scan failed, so that matches may have been missed.
    pub failed: bool,
}

impl Finding {
    pub fn note(&mut self, outcome: Result<Option<u32>, ScanError>) {
        match outcome {
            Ok(Some(pattern)) if !self.is_news => (self.pattern, self.is_news) = (Some(pattern), true),
            Ok(_) => {}
            Err(ScanError) => self.failed = true,
        }
    }
}

/// One pattern file's search of one connection.
#[derive(Default)]
pub struct Search {
    scans: [Option<Scan>; 2],
    pub finding: Finding,
}

/// Takes one direction's bytes to each file's search. Bytes that are shown twice do not repeat the latest alert.
pub struct Searcher<'a> {
    pub matchers: &'a mut [Matcher],
    pub searches: &'a mut [Search],
    pub side: Side,
}

impl Consumer for Searcher<'_> {
    #[inline]
    fn ordered(&mut self, bytes: &[u8], again: bool) {
        for (matcher, Search { scans, finding }) in self.matchers.iter_mut().zip(&mut *self.searches) {
            let (except, mut first) = (finding.pattern.filter(|_| again), None);
            let found = |pattern| first = first.or(Some(pattern).filter(|&pattern| Some(pattern) != except));
            let outcome = matcher.stream(&mut scans[self.side as usize], bytes, found);
            finding.note(outcome.map(|()| first));
        }
    }

    fn resume(&mut self, context: &[u8]) {
        for (matcher, Search { scans, finding }) in self.matchers.iter_mut().zip(&mut *self.searches) {
            scans[self.side as usize] = None;
            finding.note(matcher.stream(&mut scans[self.side as usize], context, |_| {}).map(|()| None));
        }
    }

    fn unordered(&mut self, bytes: &[u8], own: Range<usize>) {
        for (matcher, Search { finding, .. }) in self.matchers.iter_mut().zip(&mut *self.searches) {
            finding.note(matcher.first(bytes, own.clone(), finding.pattern));
        }
    }
}
