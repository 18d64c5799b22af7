//! Runs the steps of a part over some bytes, with bounded work.
//!
//! When a step fails, the last search before it tries its next occurrence. Two shortcuts keep that linear for nearly
//! all rules: a step that does not count from the cursor fails for every occurrence alike, and a search that has failed
//! from some place to the end fails from every later place too. Variables void both. What remains is paid from a
//! budget.

use super::bytes::{decode_base64, find, read_number};
use crate::pcre::{Exhausted, Workspace};
use crate::rule::{Arithmetic, Comparison, Content, Expression, MAX_VARIABLES, Operand, Part, Reading, Start, Step};

/// Work is counted in bytes searched, and a step costs this many more.
const STEP: usize = 32;
/// For one part, and for each byte that it is given.
const PART_BUDGET: (usize, usize) = (4 << 20, 256);
/// For all rules together on one packet, and for each byte that it brings or that those bytes inflate to.
const PACKET_BUDGET: (usize, usize) = (64 << 20, 1024);

/// A piece of a stream or of a buffer.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    /// How many bytes lie between the place from which rules count and these.
    pub base: u64,
    pub has_end: bool,
}

impl<'a> Text<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, base: 0, has_end: true }
    }

    /// Positions count from the first of the bytes, so this is 0 or below.
    fn origin(&self) -> i64 {
        -self.base.cast_signed()
    }

    fn length(&self) -> i64 {
        self.bytes.len() as i64
    }
}

enum Miss {
    /// Another cursor may do better.
    Here,
    Everywhere,
    Exhausted,
}

/// Where a match ends.
type Attempt = Result<i64, Miss>;

#[derive(Clone, Copy)]
struct Place {
    step: usize,
    cursor: i64,
    /// The end of all that has matched.
    end: i64,
}

impl Place {
    fn next(self, cursor: i64, end: i64) -> Self {
        Self { step: self.step + 1, cursor, end: self.end.max(end) }
    }
}

pub struct Checker {
    pub workspace: Workspace,
    /// Some check was given up.
    pub is_exhausted: bool,
    packet_budget: usize,
    budget: usize,
    variables: [u64; MAX_VARIABLES],
    /// For each step, the place from which its search is known to fail.
    barren: Vec<i64>,
    decoded: Vec<u8>,
}

impl Checker {
    pub fn new() -> Result<Self, String> {
        let (is_exhausted, budget, variables, barren, decoded) = Default::default();
        Ok(Self {
            workspace: Workspace::new()?,
            is_exhausted,
            packet_budget: PACKET_BUDGET.0,
            budget,
            variables,
            barren,
            decoded,
        })
    }

    #[inline]
    pub fn begin_packet(&mut self, bytes: usize) {
        self.packet_budget = PACKET_BUDGET.0;
        self.allow_for(bytes);
    }

    #[inline]
    pub fn allow_for(&mut self, bytes: usize) {
        self.packet_budget = self.packet_budget.saturating_add(bytes * PACKET_BUDGET.1);
    }

    /// Where the part's first match ends. One that is of no particular bytes ends with the text.
    pub fn check(&mut self, part: &Part, text: Text) -> Option<usize> {
        let allowed = self.packet_budget.min(PART_BUDGET.0 + text.bytes.len() * PART_BUDGET.1);
        self.budget = allowed;
        self.barren.clear();
        self.barren.resize(part.steps.len(), i64::MAX);
        let attempt = self.run(part, text, Place { step: 0, cursor: text.origin(), end: 0 });
        self.packet_budget -= allowed - self.budget;
        self.is_exhausted |= matches!(attempt, Err(Miss::Exhausted));
        attempt.ok().map(|end| if end == 0 { text.bytes.len() } else { end as usize })
    }

    /// The first of a part's contents, from the one numbered `first` on, that may lie anywhere and is not in `bytes`.
    /// Until that one comes, the part need not be checked again.
    pub fn first_absent(&mut self, part: &Part, first: usize, bytes: &[u8]) -> Option<usize> {
        let mut floating = part.contents().enumerate().skip(first).filter(|(_, content)| content.span.is_none());
        floating.find(|(_, content)| !self.holds(content, bytes)).map(|(number, _)| number)
    }

    /// Whether a content that was absent before the last `fresh` bytes still is.
    pub fn is_still_absent(&mut self, part: &Part, number: usize, bytes: &[u8], fresh: usize) -> bool {
        let content = part.contents().nth(number);
        content.is_some_and(|content| {
            !self.holds(content, &bytes[bytes.len().saturating_sub(fresh + content.bytes.len())..])
        })
    }

    /// True also if there is no budget to find out.
    fn holds(&mut self, content: &Content, bytes: &[u8]) -> bool {
        let (found, work) = if self.packet_budget == 0 { (Some(0), 0) } else { find(content, bytes) };
        self.packet_budget = self.packet_budget.saturating_sub(work + STEP);
        found.is_some()
    }

    fn spend(&mut self, work: usize) -> Result<(), Miss> {
        self.budget = self.budget.saturating_sub(work + STEP);
        if self.budget == 0 { Err(Miss::Exhausted) } else { Ok(()) }
    }

    fn value(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Number(number) => number.cast_unsigned(),
            Operand::Variable(variable) => self.variables[usize::from(variable)],
        }
    }

    /// Small enough for sums not to overflow, and large enough to lie beyond any data.
    fn distance(&self, operand: Operand) -> i64 {
        self.value(operand).cast_signed().clamp(-(1 << 48), 1 << 48)
    }

    fn run(&mut self, part: &Part, text: Text, place: Place) -> Attempt {
        let Some(step) = part.steps.get(place.step) else { return Ok(place.end) };
        self.spend(0)?;
        let attempt = match step {
            Step::Content(content) => self.content(part, content, text, place),
            Step::Expression(expression) => self.expression(part, expression, text, place),
            &Step::Decode { length, offset, is_relative } => {
                let start = if is_relative { place.cursor } else { text.origin() } + offset as i64;
                self.decode(part, text.bytes.get(start as usize..).unwrap_or_default(), length, place)
            }
            _ => self.number(step, text, place).ok_or(Miss::Here).and_then(|next| self.run(part, text, next)),
        };
        match attempt {
            Err(Miss::Here) if !step.is_relative() && step.moves_cursor() && !part.has_variables => {
                Err(Miss::Everywhere)
            }
            _ => attempt,
        }
    }

    fn content(&mut self, part: &Part, content: &Content, text: Text, place: Place) -> Attempt {
        let (length, skip) = (content.bytes.len() as i64, content.skip.map_or(0, |skip| self.distance(skip)));
        let start = if content.is_relative { place.cursor } else { text.origin() } + skip;
        let stop = content.span.map_or(i64::MAX, |span| start + self.distance(span)).min(text.length());
        let mut from = match content.is_at_end {
            true if text.has_end => start.max(text.length() - length),
            true => return Err(Miss::Everywhere),
            false => start,
        }
        .max(0);
        let barren = self.barren[place.step];
        if from < barren && content.span.is_none() && !content.is_negated && !part.has_variables {
            self.barren[place.step] = from;
        }
        let stop = stop.min(barren.saturating_add(length - 1));
        loop {
            let (found, work) = find(content, text.bytes.get(from as usize..stop.max(0) as usize).unwrap_or_default());
            self.spend(work)?;
            let end = match (found, content.is_negated) {
                (Some(at), false) => from + at as i64 + length,
                (None, true) => {
                    if (content.span.is_none() || !content.is_relative) && !part.has_variables {
                        self.barren[place.step] = barren.min(from);
                    }
                    return self.run(part, text, place.next(place.cursor, 0));
                }
                (Some(_), true) if !content.is_relative && !part.has_variables => return Err(Miss::Everywhere),
                _ => return Err(Miss::Here),
            };
            match self.run(part, text, place.next(end, end)) {
                Err(Miss::Here) => from = end - length + 1,
                attempt => return attempt,
            }
        }
    }

    fn expression(&mut self, part: &Part, expression: &Expression, text: Text, place: Place) -> Attempt {
        let Expression { regex, is_relative, is_negated, asks_for_start, looks_around, .. } = expression;
        let start = if *is_relative { place.cursor } else { text.origin() };
        match (start >= self.barren[place.step], start < 0 && regex.needs_start()) {
            (true, _) if *is_negated => return self.run(part, text, place.next(place.cursor, 0)),
            (false, false) => {}
            _ => return Err(Miss::Here),
        }
        let holds_further_on = !(*is_relative && (*asks_for_start || *looks_around) || part.has_variables);
        if holds_further_on && !is_negated {
            self.barren[place.step] = start;
        }
        let (subject, mut from) = (text.bytes.get(start.max(0) as usize..).unwrap_or_default(), 0);
        loop {
            let found = self.workspace.find(regex, subject, from, start >= 0).map_err(|Exhausted| {
                self.budget = 0;
                Miss::Exhausted
            })?;
            let searched = found.as_ref().map_or(subject.len(), |found| found.whole.end).saturating_sub(from);
            self.spend(if *asks_for_start { searched / STEP } else { searched })?;
            let whole = match (found, is_negated) {
                (Some(found), false) => found.whole,
                (None, true) => {
                    if holds_further_on {
                        self.barren[place.step] = start;
                    }
                    return self.run(part, text, place.next(place.cursor, 0));
                }
                (Some(_), true) if !is_relative && !part.has_variables => return Err(Miss::Everywhere),
                _ => return Err(Miss::Here),
            };
            let end = start.max(0) + whole.end as i64;
            match self.run(part, text, place.next(end, end)) {
                Err(Miss::Here) => from = whole.start.max(from) + 1,
                attempt => return attempt,
            }
        }
    }

    fn decode(&mut self, part: &Part, encoded: &[u8], length: usize, place: Place) -> Attempt {
        let mut decoded = std::mem::take(&mut self.decoded);
        decoded.clear();
        let used = decode_base64(encoded.get(..length).unwrap_or(encoded), &mut decoded);
        self.barren[place.step..].fill(i64::MAX);
        let attempt = match self.spend(used) {
            Ok(()) if decoded.is_empty() => Err(Miss::Here),
            Ok(()) => self.run(part, Text::whole(&decoded), Place { step: place.step + 1, cursor: 0, end: 0 }),
            Err(miss) => Err(miss),
        };
        self.decoded = decoded;
        match attempt {
            Ok(_) => Ok(place.end),
            Err(Miss::Everywhere) => Err(Miss::Here),
            Err(miss) => Err(miss),
        }
    }

    /// The steps that need no search. Gives the place for the next.
    fn number(&mut self, step: &Step, text: Text, place: Place) -> Option<Place> {
        let stay = |holds: bool, end: i64| holds.then(|| place.next(place.cursor, end));
        match *step {
            Step::HasData { at, is_relative, is_negated } => {
                let end = self.distance(at) + if is_relative { place.cursor } else { text.origin() + 1 };
                stay(
                    (end <= text.length()) != is_negated && (text.has_end || !is_negated),
                    if is_negated { 0 } else { end },
                )
            }
            Step::Length(length) => {
                let is_decided = text.has_end || length.high == u64::MAX && !length.is_negated;
                stay(is_decided && length.has(text.base + text.bytes.len() as u64), 0)
            }
            Step::Value(value) => {
                stay(value.has(text.bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))), 0)
            }
            Step::Test { ref reading, comparison, value, is_negated } => {
                let (number, end) = self.read(reading, text, place)?;
                let (number, value) = (masked(number, reading), self.value(value));
                let holds = match comparison {
                    Comparison::Equal => number == value,
                    Comparison::Less => number < value,
                    Comparison::LessOrEqual => number <= value,
                    Comparison::Greater => number > value,
                    Comparison::GreaterOrEqual => number >= value,
                    Comparison::And => number & value != 0,
                    Comparison::Xor => number ^ value != 0,
                };
                stay(holds != is_negated, end)
            }
            Step::Jump(ref reading, ref jump) => {
                let (number, end) = self.read(reading, text, place)?;
                let length =
                    masked(number, reading).checked_mul(jump.multiplier)?.checked_next_multiple_of(jump.align)?;
                let from = match jump.from {
                    Start::Number => end,
                    Start::Beginning => text.origin(),
                    Start::End => text.length(),
                };
                let cursor = (from + jump.post_offset).checked_add_unsigned(length)?.max(text.origin());
                (cursor <= text.length()).then(|| place.next(cursor, end))
            }
            Step::Extract { ref reading, multiplier, align, variable } => {
                let (number, end) = self.read(reading, text, place)?;
                self.variables[usize::from(variable)] =
                    masked(number, reading).checked_mul(multiplier)?.checked_next_multiple_of(align)?;
                Some(place.next(end, end))
            }
            Step::Calculate { ref reading, arithmetic, value, variable } => {
                let ((number, end), value) = (self.read(reading, text, place)?, self.value(value));
                let result = match arithmetic {
                    Arithmetic::Add => number.wrapping_add(value),
                    Arithmetic::Subtract => number.wrapping_sub(value),
                    Arithmetic::Multiply => number.wrapping_mul(value),
                    Arithmetic::Divide => number.checked_div(value)?,
                    Arithmetic::ShiftLeft => number.unbounded_shl(value.min(64) as u32),
                    Arithmetic::ShiftRight => number.unbounded_shr(value.min(64) as u32),
                };
                self.variables[usize::from(variable)] = masked(result, reading);
                Some(place.next(end, end))
            }
            Step::Content(_) | Step::Expression(_) | Step::Decode { .. } => None,
        }
    }

    /// A number, and where it ends.
    fn read(&self, reading: &Reading, text: Text, place: Place) -> Option<(u64, i64)> {
        let start = if reading.is_relative { place.cursor } else { text.origin() } + self.distance(reading.offset);
        let (number, used) =
            read_number(reading, text.bytes.get(usize::try_from(start).ok()?..)?, self.value(reading.length))?;
        Some((number, start + used as i64))
    }
}

fn masked(number: u64, reading: &Reading) -> u64 {
    reading.mask.map_or(number, |mask| (number & mask) >> mask.trailing_zeros())
}
