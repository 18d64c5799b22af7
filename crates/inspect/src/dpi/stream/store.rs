//! The bytes that a stream keeps, by their offsets.

use std::collections::VecDeque;
use std::ops::Range;

use super::budget::Account;
use super::spares;

/// What a piece is charged beyond its bytes. It is more than a piece takes, to keep their number low.
const PIECE_COST: usize = 256;
/// Neighbours are joined while they are smaller than this together.
const SMALL: usize = 1024;
/// An empty store keeps a list of pieces no longer than this.
const IDLE_CAPACITY: usize = 8;
const CROWD: usize = 1 << 14;

#[derive(Default)]
struct Piece {
    start: u64,
    bytes: Vec<u8>,
}

impl Piece {
    #[inline]
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn within(&self, range: &Range<u64>) -> (u64, &[u8]) {
        let (start, end) = (range.start.clamp(self.start, self.end()), range.end.clamp(self.start, self.end()));
        (start, &self.bytes[(start - self.start) as usize..(end - self.start) as usize])
    }

    #[inline]
    fn cost(&self) -> usize {
        cost(self.bytes.capacity())
    }
}

#[inline]
pub fn cost(length: usize) -> usize {
    length + PIECE_COST
}

pub struct Store {
    /// In order. None is empty, and none overlaps another.
    pieces: VecDeque<Piece>,
    /// The last bytes that were released.
    tail: Piece,
    /// How many bytes on each side of a range count as its surroundings. The tail is this long at most.
    pub margin: usize,
    pub account: Account,
}

impl Store {
    pub fn new(account: Account, margin: usize) -> Self {
        Self { pieces: VecDeque::new(), tail: Piece::default(), margin, account }
    }

    #[inline]
    pub fn first_end(&self) -> Option<u64> {
        self.pieces.front().map(Piece::end)
    }

    #[inline]
    pub fn last_end(&self) -> Option<u64> {
        self.pieces.back().map(Piece::end)
    }

    /// Whether there are so many pieces that putting one between them is slow.
    pub fn is_crowded(&self) -> bool {
        self.pieces.len() >= CROWD
    }

    /// The first kept bytes at or behind an offset, and where they start.
    pub fn from(&self, offset: u64) -> Option<(u64, &[u8])> {
        self.within(offset..u64::MAX).next()
    }

    fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &[u8])> {
        let (first, end) = (self.pieces.partition_point(|piece| piece.end() <= range.start), range.end);
        self.pieces.range(first..).take_while(move |piece| piece.start < end).map(move |piece| piece.within(&range))
    }

    /// The parts of `bytes` that are not kept yet, and whether all the others equal what is kept.
    pub fn compare(&self, start: u64, bytes: &[u8]) -> (Vec<Range<u64>>, bool) {
        let (mut missing, mut equal, mut at, end) = (Vec::new(), true, start, start + bytes.len() as u64);
        for (from, kept) in self.within(start..end) {
            missing.extend((at < from).then_some(at..from));
            equal &= bytes[(from - start) as usize..].starts_with(kept);
            at = from + kept.len() as u64;
        }
        missing.extend((at < end).then_some(at..end));
        (missing, equal)
    }

    /// Keeps bytes of which none is kept yet, whether or not the account has room.
    #[inline]
    pub fn insert(&mut self, start: u64, bytes: &[u8]) {
        let is_last = self.last_end().is_none_or(|end| end <= start);
        let at = if is_last { self.pieces.len() } else { self.pieces.partition_point(|piece| piece.start < start) };
        match self.pieces.get_mut(at.wrapping_sub(1)) {
            Some(before) if before.end() == start && before.bytes.len() + bytes.len() < SMALL => {
                let cost = before.cost();
                // A small block is had anew much faster than it is made to grow.
                before.bytes = [&before.bytes, bytes].concat();
                self.account.charge(before.cost() - cost);
            }
            _ => {
                self.account.charge(cost(bytes.len()));
                self.pieces.insert(at, Piece { start, bytes: spares::copy_of(bytes) });
            }
        }
    }

    /// Lets go of the pieces that end at or before an offset.
    #[inline]
    pub fn release(&mut self, offset: u64) {
        let mut freed = 0;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.end() <= offset) {
            let Piece { start, bytes } = &mut self.tail;
            let new = &piece.bytes[piece.bytes.len().saturating_sub(self.margin)..];
            let adjoins = *start + bytes.len() as u64 == piece.start;
            let stays = if adjoins { bytes.len().min(self.margin - new.len()) } else { 0 };
            bytes.drain(..bytes.len() - stays);
            bytes.reserve_exact(self.margin - stays);
            bytes.extend_from_slice(new);
            *start = piece.end() - bytes.len() as u64;
            freed += piece.cost();
            spares::keep(piece.bytes);
        }
        if freed > 0 {
            self.account.refund(freed);
            if self.pieces.capacity() > IDLE_CAPACITY.max(8 * self.pieces.len()) {
                self.pieces.shrink_to(IDLE_CAPACITY.max(2 * self.pieces.len()));
            }
        }
    }

    /// The bytes that lead up to an offset without a break, as far back as the margin.
    pub fn before(&self, offset: u64) -> Vec<u8> {
        let range = offset - self.margin as u64..offset;
        let (mut bytes, mut end) = (Vec::new(), 0);
        for (start, kept) in [self.tail.within(&range)].into_iter().chain(self.within(range.clone())) {
            if start != end {
                bytes.clear();
            }
            bytes.extend_from_slice(kept);
            end = start + kept.len() as u64;
        }
        bytes.truncate(if end == offset { bytes.len() } else { 0 });
        bytes
    }

    /// `bytes` between the kept bytes that adjoin them, and where they lie in the result.
    pub fn surround(&self, start: u64, bytes: &[u8]) -> (Vec<u8>, Range<usize>) {
        let mut all = self.before(start);
        let own = all.len()..all.len() + bytes.len();
        all.extend_from_slice(bytes);
        let mut end = start + bytes.len() as u64;
        for (from, kept) in self.within(end..end + self.margin as u64) {
            if from != end {
                break;
            }
            all.extend_from_slice(kept);
            end += kept.len() as u64;
        }
        (all, own)
    }
}
