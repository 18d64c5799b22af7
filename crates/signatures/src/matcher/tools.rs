//! One worker's scanners and room to work in.

use std::ops::ControlFlow;

use super::exact::{Checker, Text};
use super::values::{Source, Store};
use crate::hyperscan::Scanner;
use crate::rule::Part;
use crate::set::{Channel, RuleSet};

pub struct Tools {
    pub checker: Checker,
    pub values: Store,
    /// By channel.
    scanners: Vec<Scanner>,
    for_all: Option<Scanner>,
}

impl Tools {
    pub fn new(set: &RuleSet) -> Result<Self, String> {
        let scanners = set.prefilter.channels.iter().map(|channel| Scanner::new(channel.database.clone()));
        let scanners = scanners.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        Ok(Self { checker: Checker::new()?, values: Store::new(set.views.len()), scanners, for_all: None })
    }

    /// Names the rules whose literals are in `bytes`, which start at `position` as those rules count.
    #[inline]
    pub fn scan(&mut self, set: &RuleSet, channel: usize, bytes: &[u8], position: i64, found: impl FnMut(u32)) {
        self.checker.is_exhausted |=
            !scan(&mut self.scanners[channel], &set.prefilter.channels[channel], bytes, position, found);
    }

    pub fn scan_values(&mut self, set: &RuleSet, number: usize, source: &dyn Source, mut found: impl FnMut(u32)) {
        let channel = &set.prefilter.channels[number];
        for value in self.values.get(&set.views, channel.view, source, &mut self.checker).iter() {
            self.checker.is_exhausted |= !scan(&mut self.scanners[number], channel, value, 0, &mut found);
        }
    }

    /// Whether a part matches any of its buffer's values.
    pub fn check_values(&mut self, set: &RuleSet, part: &Part, source: &dyn Source) -> bool {
        let mut values = self.values.get(&set.views, part.view, source, &mut self.checker).iter().peekable();
        match values.peek() {
            None => part.matches_absence,
            Some(_) => {
                !part.steps.is_empty() && values.any(|value| self.checker.check(part, Text::whole(value)).is_some())
            }
        }
    }

    pub fn scan_for_all(&mut self, set: &RuleSet, bytes: &[u8]) -> usize {
        if self.for_all.is_none() {
            self.for_all = set.prefilter.whole(&set.rules).and_then(|database| Scanner::new(database).ok());
        }
        let mut finds = 0;
        let count = |_, _| {
            finds += 1;
            ControlFlow::Continue(())
        };
        self.for_all.as_mut().and_then(|scanner| scanner.block(bytes, count).ok()).map_or(0, |()| finds)
    }
}

/// False if the library has failed.
#[inline]
fn scan(scanner: &mut Scanner, channel: &Channel, bytes: &[u8], position: i64, mut found: impl FnMut(u32)) -> bool {
    let on_literal = |literal: u32, end: usize| {
        let seekers = channel.seekers.get(literal as usize).into_iter().flatten();
        seekers.filter(|seeker| position + end as i64 <= seeker.reach.into()).for_each(|seeker| found(seeker.rule));
        ControlFlow::Continue(())
    };
    bytes.is_empty() || scanner.block(bytes, on_literal).is_ok()
}
