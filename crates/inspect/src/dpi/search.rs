//! Looks for the patterns of one file in what a stream or a datagram shows.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use weir_engine::Side;
use weir_signatures::hyperscan::{Scan, ScanError, Scanner};

use super::patterns::Patterns;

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

/// As for a [`Consumer`](super::stream::Consumer). Bytes that are shown twice do not repeat the latest alert.
impl Search {
    #[inline]
    pub fn ordered(&mut self, matcher: &mut Matcher, side: Side, bytes: &[u8], again: bool) {
        let (except, mut first) = (self.finding.pattern.filter(|_| again), None);
        let found = |pattern| first = first.or(Some(pattern).filter(|&pattern| Some(pattern) != except));
        let outcome = matcher.stream(&mut self.scans[side as usize], bytes, found);
        self.finding.note(outcome.map(|()| first));
    }

    pub fn resume(&mut self, matcher: &mut Matcher, side: Side, context: &[u8]) {
        self.scans[side as usize] = None;
        self.finding.note(matcher.stream(&mut self.scans[side as usize], context, |_| {}).map(|()| None));
    }

    pub fn unordered(&mut self, matcher: &mut Matcher, bytes: &[u8], own: Range<usize>) {
        self.finding.note(matcher.first(bytes, own, self.finding.pattern));
    }
}
