//! Where the bytes of one direction of a subflow go in its session.
//!
//! A mapping is kept until its bytes are acknowledged, so that sending them again cannot give them another place.

use std::collections::VecDeque;

use weir_engine::Reason;
use weir_mptcp::Mapping;
use weir_wire::Segment;

/// One for each full segment that a stream can hold.
const MAX_MAPPINGS: usize = 16_384;

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    /// What turns the subflow's sequence numbers into the session's.
    shift: u32,
}

#[derive(Default)]
pub struct Mappings {
    /// In order, and apart.
    spans: VecDeque<Span>,
    /// The sequence number from which mappings count. It is known once a mapping is seen from its first byte on.
    anchor: Option<u32>,
    /// Until then, where the last one began.
    last_start: Option<u32>,
    released: Option<u32>,
    /// One has come for bytes that may have been taken without it.
    is_spoiled: bool,
}

fn is_before(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}

fn covers(span: &Span, seq: u32) -> bool {
    seq.wrapping_sub(span.start) < span.end.wrapping_sub(span.start)
}

impl Mappings {
    pub fn is_anchored(&self) -> bool {
        self.anchor.is_some()
    }

    pub fn anchor_at(&mut self, seq: u32) {
        self.anchor = Some(seq);
    }

    pub fn spoil(&mut self) {
        self.is_spoiled = true;
    }

    pub fn is_spoiled(&self) -> bool {
        self.is_spoiled
    }

    /// True if it gives a place to bytes that had none, and are not acknowledged.
    pub fn add(
        &mut self,
        mapping: &Mapping,
        segment: &Segment,
        syn: Option<u32>,
        guards: bool,
    ) -> Result<bool, Reason> {
        let length = u32::from(mapping.data_length());
        if length == 0 {
            return Ok(false);
        }
        let is_new =
            self.last_start.replace(mapping.subflow_sequence).is_some_and(|last| last != mapping.subflow_sequence);
        let guess = (is_new || length == segment.data_len).then(|| segment.seq.wrapping_sub(mapping.subflow_sequence));
        self.anchor = self.anchor.or(syn).or(guess);
        let Some(start) = self.anchor.map(|anchor| anchor.wrapping_add(mapping.subflow_sequence)) else {
            return Ok(false);
        };
        let mut new =
            Span { start, end: start.wrapping_add(length), shift: (mapping.sequence.value as u32).wrapping_sub(start) };
        // Linux heeds a mapping only on a segment with some of its data. Others may heed it anywhere.
        if !covers(&new, segment.seq) && start.wrapping_sub(segment.seq) >= segment.data_len || segment.data_len == 0 {
            return Err(Reason::StreamConflict);
        }
        if self.released.is_some_and(|released| !is_before(released, new.end)) {
            return Ok(false);
        }

        let first = self.spans.partition_point(|span| !is_before(new.start, span.end));
        let overlapping = self.spans.range(first..).take_while(|span| is_before(span.start, new.end)).count();
        if self.spans.range(first..first + overlapping).any(|span| span.shift != new.shift) {
            return Err(Reason::StreamConflict);
        }
        if overlapping == 0 && self.spans.len() >= MAX_MAPPINGS && guards {
            return Err(Reason::StreamLimit);
        }
        if self.spans.get(first).is_some_and(|span| covers(span, start) && !is_before(span.end, new.end)) {
            return Ok(false);
        }
        for span in self.spans.drain(first..first + overlapping) {
            new.start = if is_before(span.start, new.start) { span.start } else { new.start };
            new.end = if is_before(new.end, span.end) { span.end } else { new.end };
        }
        self.spans.insert(first, new);
        if self.spans.len() > MAX_MAPPINGS {
            self.spans.pop_front();
        }
        Ok(true)
    }

    /// Whether a segment has the first byte of a mapping.
    pub fn has_start_in(&self, segment: &Segment) -> bool {
        let next = self.spans.get(self.spans.partition_point(|span| is_before(span.start, segment.seq)));
        next.is_some_and(|span| span.start.wrapping_sub(segment.seq) < segment.data_len)
    }

    /// The session's number for a byte if it has one, and for how many bytes that answer holds.
    pub fn find(&self, seq: u32) -> (Option<u32>, usize) {
        let until = |end: u32| end.wrapping_sub(seq).max(1) as usize;
        match self.spans.get(self.spans.partition_point(|span| !is_before(seq, span.end))) {
            Some(span) if is_before(seq, span.start) => (None, until(span.start)),
            Some(span) => (Some(seq.wrapping_add(span.shift)), until(span.end)),
            None => (None, usize::MAX),
        }
    }

    pub fn clear(&mut self) {
        (self.spans, self.released) = Default::default();
    }

    /// The receiver has all before `seq`.
    pub fn release(&mut self, seq: u32) {
        self.released = Some(seq);
        while self.spans.pop_front_if(|span| !is_before(seq, span.end)).is_some() {}
    }
}
