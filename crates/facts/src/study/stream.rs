//! Puts one direction of a TCP connection in order, and keeps what was studied until its receiver has it.
//!
//! A segment may be lost behind the switch, by design too, and be sent again with other bytes. So a studied byte may
//! not change before it is acknowledged. There are few pieces, since the depth bounds them, so they lie in a plain list.

use weir_protocols::Footprint;

use super::Conflict;

/// What may wait behind a hole once the application is decided. Beyond it, the hole is skipped.
const MAX_EARLY_PIECES: usize = 64;
const MAX_EARLY_BYTES: usize = 64 << 10;

/// Data at an offset of the stream. Offsets are negative before a stream that was picked up in its middle.
#[derive(Clone, Copy, Debug)]
pub struct Piece<Bytes> {
    pub start: i64,
    pub bytes: Bytes,
    /// More than there are bytes if the capture cut them short.
    pub len: usize,
}

/// The next bytes, and the number of those behind them that will never be seen.
pub trait Sink: FnMut(&[u8], usize) {}
impl<F: FnMut(&[u8], usize)> Sink for F {}

#[derive(Debug, Default)]
pub struct Stream {
    /// The sequence number of offset 0, once there has been data.
    origin: Option<u32>,
    /// All before this was shown.
    next: i64,
    acknowledged: i64,
    /// Where the bytes end that the application was decided on.
    decided: Option<i64>,
    pieces: Vec<Piece<Box<[u8]>>>,
}

impl Footprint for Stream {
    fn footprint(&self) -> usize {
        self.pieces.footprint() + self.pieces.iter().map(|piece| piece.bytes.footprint()).sum::<usize>()
    }
}

impl<Bytes: AsRef<[u8]>> Piece<Bytes> {
    fn end(&self) -> i64 {
        self.start + self.len as i64
    }

    fn bytes_from(&self, offset: i64) -> &[u8] {
        self.bytes.as_ref().get((offset - self.start) as usize..).unwrap_or_default()
    }

    /// Shows what it has from `next` on, if it reaches there.
    fn show(&self, next: &mut i64, sink: &mut impl Sink) -> bool {
        let reaches = (self.start..self.end()).contains(next);
        if reaches {
            let bytes = self.bytes_from(*next);
            sink(bytes, ((self.end() - *next) as usize).saturating_sub(bytes.len()));
            *next = self.end();
        }
        reaches
    }
}

impl Stream {
    pub fn has_begun(&self) -> bool {
        self.origin.is_some()
    }

    pub fn begin(&mut self, origin: u32) {
        self.origin = Some(origin);
    }

    pub fn offset(&self, sequence: u32) -> i64 {
        let expected = self.origin.unwrap_or(sequence).wrapping_add(self.next as u32);
        self.next + i64::from(sequence.wrapping_sub(expected) as i32)
    }

    pub fn check(&self, new: &Piece<&[u8]>) -> Result<(), Conflict> {
        let agrees = |kept: &Piece<Box<[u8]>>| {
            let from = kept.start.max(new.start).max(self.acknowledged);
            kept.bytes_from(from).iter().zip(new.bytes_from(from)).all(|(kept, new)| kept == new)
        };
        if self.pieces.iter().all(agrees) { Ok(()) } else { Err(Conflict) }
    }

    pub fn is_repeat(&self, new: &Piece<&[u8]>) -> bool {
        let covers = |kept: &Piece<_>| kept.start <= new.start && new.end() <= kept.end();
        new.start >= 0 && new.end() <= self.next || self.pieces.iter().any(covers)
    }

    pub fn add(&mut self, new: Piece<&[u8]>, sink: &mut impl Sink) {
        if new.end() <= self.next || self.is_repeat(&new) {
            return;
        }
        if !new.show(&mut self.next, sink) || self.decided.is_none() {
            self.pieces.push(Piece { start: new.start, bytes: new.bytes.into(), len: new.len });
        }
        self.advance(sink);
    }

    pub fn acknowledge(&mut self, sequence: u32, sink: &mut impl Sink) {
        self.acknowledged = self.acknowledged.max(self.offset(sequence));
        self.advance(sink);
    }

    /// Shows the pieces whose turn has come. A hole that the receiver has acknowledged was missed by a capture.
    fn advance(&mut self, sink: &mut impl Sink) {
        loop {
            if self.pieces.iter().any(|piece| piece.show(&mut self.next, sink)) {
                continue;
            }
            let early = || self.pieces.iter().filter(|piece| piece.start > self.next);
            let Some(start) = early().map(|piece| piece.start).min() else { break };
            let is_full =
                early().count() > MAX_EARLY_PIECES || early().map(|piece| piece.len).sum::<usize>() > MAX_EARLY_BYTES;
            if self.acknowledged < start && !(is_full && self.decided.is_some()) {
                break;
            }
            sink(&[], (start - self.next) as usize);
            self.next = start;
        }
        let decided = self.decided.unwrap_or(i64::MAX);
        self.pieces.retain(|piece| piece.end() > self.next || piece.start < decided && piece.end() > self.acknowledged);
    }

    /// The application was decided on what has been shown.
    pub fn seal(&mut self) {
        self.decided = Some(self.next);
    }

    pub fn is_confirmed(&self) -> bool {
        self.decided.is_some_and(|decided| self.acknowledged >= decided)
    }
}
