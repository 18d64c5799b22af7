//! Reassembles one direction of a TCP connection for a [`Consumer`], without delaying a packet.
//!
//! Receivers differ in which of two overlapping segments they believe, and a segment that passed here may yet be lost.
//! So no overlap policy is guessed. Every byte is kept until the receiver has acknowledged it, and a segment that gives
//! a kept byte another value is refused. If refused segments are dropped, each offset has one value on the wire, and
//! all receivers assemble the stream that the consumer was shown.
//!
//! A segment in order is shown where it lies, and copied once. Any other is shown at once among the kept bytes that
//! adjoin it, and again in order when the gap before it is filled.
//!
//! Sequence numbers are widened to 64-bit offsets, so only [`Stream::offset`] knows that they wrap.

mod budget;
mod spares;
mod store;
#[cfg(test)]
mod tests;

use std::ops::Range;

use weir_engine::Reason;

pub use budget::{Account, Budget};
use store::{Store, cost};

/// No TCP window is larger.
const MAX_DISTANCE: u64 = 1 << 30;

pub trait Consumer {
    /// The next bytes of the stream. `again` says that they came early, and were shown as unordered then.
    fn ordered(&mut self, bytes: &[u8], again: bool);

    /// The next ordered bytes follow `context`, whatever was shown before.
    fn resume(&mut self, context: &[u8]);

    /// This many bytes will never be shown.
    fn gap(&mut self, missing: u64);

    /// A segment that is early, late or repeated. It is `bytes[own]`, and the rest is what adjoins it in the stream.
    fn unordered(&mut self, bytes: &[u8], own: Range<usize>);
    /// If not, it is spared those, and nothing is put together for it.
    fn reads_unordered(&self) -> bool {
        true
    }
}

/// What becomes of a refused segment, and so what a stream does when it is short of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is dropped. Nothing unacknowledged is forgotten: new data is refused, and the sender slows down.
    Guard,
    /// As `Guard`, for bytes that were [admitted](Stream::admits) earlier, and can no longer be refused for lack of room.
    Admitted,
    /// It is dropped, but no acknowledgements come. The oldest bytes are forgotten, and may not be sent again.
    GuardOneWay,
    /// It is dropped, but old bytes and gaps give way to new data.
    GuardWhileRoom,
    /// It goes on to the receiver. Everything is taken, and old bytes and gaps give way.
    Watch,
}

pub struct Stream {
    /// The offset at which it was joined.
    first: u64,
    /// The offset of the next byte for the consumer. That byte is never among the kept ones.
    next: u64,
    /// The receiver has all before this, and ignores what else is sent for it.
    acknowledged: u64,
    /// Nothing before this is compared. It is above `acknowledged` only where bytes had to be forgotten.
    floor: u64,
    fin: Option<u32>,
    /// Bytes were skipped, and nobody has asked since.
    gap: bool,
    store: Store,
}

impl Stream {
    /// A stream that is joined at `seq`. `margin` is how many adjoining bytes the consumer needs on each side.
    pub fn new(seq: u32, margin: usize, account: Account) -> Self {
        let next = (1 << 33) + u64::from(seq);
        Self { first: next, next, acknowledged: 0, floor: 0, fin: None, gap: false, store: Store::new(account, margin) }
    }

    /// Brings a new consumer to where the stream stands.
    pub fn hand_over(&mut self, margin: usize, consumer: &mut impl Consumer) {
        self.store.margin = margin;
        consumer.resume(&self.store.before(self.next));
    }

    /// The sequence number of the next byte for the consumer.
    #[inline]
    pub fn next_seq(&self) -> u32 {
        self.next as u32
    }

    /// How many bytes the receiver is known to have.
    pub fn delivered(&self) -> u64 {
        self.acknowledged.saturating_sub(self.first)
    }

    /// Whether all up to a FIN has been shown.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.fin == Some(self.next_seq())
    }

    /// Whether it holds bytes that wait for an acknowledgement.
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.store.first_end().is_some()
    }

    /// Whether bytes have gone by unseen since the last call.
    #[inline]
    pub fn take_gap(&mut self) -> bool {
        std::mem::take(&mut self.gap)
    }

    /// Notes the sequence number of a FIN, so that its acknowledgement is no gap. Data may still follow: the receiver
    /// need not have believed it.
    pub fn finish(&mut self, seq: u32) {
        self.fin = Some(seq);
    }

    /// Whether [`Mode::Guard`] would find room for a segment.
    pub fn admits(&self, seq: u32, length: usize) -> bool {
        let start = self.offset(seq);
        start < self.next || self.may_keep(start, cost(length), start == self.next, Mode::Guard)
    }

    /// Takes a segment's data, which is not empty. An error says why the consumer's view may not be the receiver's if
    /// the segment goes on.
    #[inline]
    pub fn accept(&mut self, seq: u32, bytes: &[u8], mode: Mode, consumer: &mut impl Consumer) -> Result<(), Reason> {
        let start = self.offset(seq);
        let in_order = start == self.next && self.store.last_end().is_none_or(|end| end <= start);
        let outcome = if in_order && self.store.account.has_room(cost(bytes.len())) {
            // In this order, the copy's writes finish while the consumer works.
            self.store.insert(start, bytes);
            consumer.ordered(bytes, false);
            self.next += bytes.len() as u64;
            Ok(())
        } else {
            self.accept_unusual(start, bytes, mode, consumer)
        };
        if !matches!(mode, Mode::Guard | Mode::Admitted) {
            self.make_room(mode, consumer);
        }
        outcome
    }

    /// The receiver has everything before `seq`. What the consumer has not seen of that is a gap.
    #[inline]
    pub fn acknowledge(&mut self, seq: u32, consumer: &mut impl Consumer) {
        let offset = self.offset(seq);
        if offset > self.acknowledged {
            let covers_fin = offset > self.next && self.fin == Some(seq.wrapping_sub(1));
            self.acknowledged = offset - u64::from(covers_fin);
            self.forget(self.acknowledged, consumer);
        }
    }

    /// Gives up all that waits for an acknowledgement.
    pub fn forget_all(&mut self, consumer: &mut impl Consumer) {
        if let Some(end) = self.store.last_end() {
            self.forget(end, consumer);
        }
    }

    #[inline]
    fn offset(&self, seq: u32) -> u64 {
        self.next.wrapping_add_signed((seq.wrapping_sub(self.next as u32) as i32).into())
    }

    #[inline(never)]
    fn accept_unusual(
        &mut self,
        start: u64,
        bytes: &[u8],
        mode: Mode,
        consumer: &mut impl Consumer,
    ) -> Result<(), Reason> {
        let end = start + bytes.len() as u64;
        let (too_far, old_end) = (start.abs_diff(self.next) > MAX_DISTANCE, self.floor.clamp(start, end));
        if too_far || start < old_end {
            // Without surroundings, because a keep-alive repeats the last byte with any value.
            consumer.unordered(bytes, 0..bytes.len());
        }
        if too_far {
            return Err(Reason::TcpWindow);
        }
        let was_forgotten = start.max(self.acknowledged) < old_end;
        if old_end < end {
            self.merge(old_end, &bytes[(old_end - start) as usize..], mode, consumer)?;
        }
        if was_forgotten { Err(Reason::StreamLimit) } else { Ok(()) }
    }

    /// Takes bytes that lie above the floor.
    fn merge(&mut self, start: u64, bytes: &[u8], mode: Mode, consumer: &mut impl Consumer) -> Result<(), Reason> {
        let part = |range: &Range<u64>| &bytes[(range.start - start) as usize..(range.end - start) as usize];
        let end = start + bytes.len() as u64;
        let (missing, equal) = self.store.compare(start, bytes);
        let continues = (start..end).contains(&self.next);
        if (start != self.next || !equal) && consumer.reads_unordered() {
            let (surrounded, own) = self.store.surround(start, bytes);
            consumer.unordered(&surrounded, own);
        }
        if !equal && mode != Mode::Watch {
            return Err(Reason::StreamConflict);
        }
        let needed = missing.iter().map(|range| cost(part(range).len())).sum();
        if needed > 0 && !self.may_keep(start, needed, continues, mode) {
            return Err(Reason::StreamLimit);
        }
        missing.iter().for_each(|range| self.store.insert(range.start, part(range)));
        // Bytes from before the point at which the stream was joined may change what leads up to the next.
        if missing.first().is_some_and(|range| range.start < self.next) {
            consumer.resume(&self.store.before(self.next));
        }
        if continues {
            consumer.ordered(part(&(self.next..end)), false);
            self.next = end;
            self.show_waiting(consumer);
        }
        if equal { Ok(()) } else { Err(Reason::StreamConflict) }
    }

    fn may_keep(&self, start: u64, needed: usize, continues: bool, mode: Mode) -> bool {
        if !continues && self.store.is_crowded() && self.store.last_end().is_some_and(|end| start < end) {
            return false;
        }
        let account = &self.store.account;
        account.has_room(needed)
            || match mode {
                // The receiver waits for the oldest segment, and acknowledges nothing until it has that.
                Mode::Guard => {
                    let is_oldest = start <= self.store.first_end().map_or(self.next, |end| end.min(self.next));
                    is_oldest && account.has_reserve(needed)
                }
                Mode::GuardOneWay => continues,
                Mode::Admitted | Mode::GuardWhileRoom | Mode::Watch => true,
            }
    }

    fn show_waiting(&mut self, consumer: &mut impl Consumer) {
        while let Some((_, bytes)) = self.store.from(self.next).filter(|&(start, _)| start == self.next) {
            consumer.ordered(bytes, true);
            self.next += bytes.len() as u64;
        }
    }

    #[inline]
    fn make_room(&mut self, mode: Mode, consumer: &mut impl Consumer) {
        let one_way = mode == Mode::GuardOneWay;
        while (!self.store.account.has_room(0) || one_way && self.store.account.is_over_one_way_limit())
            && let Some(end) = self.store.first_end().filter(|&end| end <= self.next || !one_way)
        {
            self.forget(end, consumer);
        }
    }

    /// Raises the floor, and shows the consumer what there is to show below it.
    #[inline]
    fn forget(&mut self, offset: u64, consumer: &mut impl Consumer) {
        while self.next < offset {
            self.gap = true;
            let next = self.store.from(self.next).map_or(offset, |(start, _)| start.min(offset));
            consumer.gap(next - std::mem::replace(&mut self.next, next));
            self.show_waiting(consumer);
        }
        self.floor = self.floor.max(offset);
        self.store.release(self.floor);
    }
}
