//! The latest bytes of a stream or of a body.

use weir_protocols::footprint;

use super::exact::Text;
use crate::set::MAX_LITERAL;

#[derive(Default)]
pub struct Window {
    bytes: Vec<u8>,
    /// The offset of the first of them.
    start: u64,
    /// How many of them the last push brought.
    fresh: usize,
}

footprint!(Window: bytes);

impl Window {
    /// Adds bytes to the last `keep` of the old ones.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], keep: usize) {
        self.trim(keep);
        // Room is doubled while there is little, and never for a window that slides.
        let wanted = self.bytes.len() + bytes.len();
        if wanted > self.bytes.capacity() {
            self.bytes.reserve_exact((2 * self.bytes.capacity()).min(keep).max(wanted) - self.bytes.len());
        }
        self.bytes.extend_from_slice(bytes);
        self.fresh = bytes.len();
    }

    #[inline]
    fn trim(&mut self, keep: usize) {
        let excess = self.bytes.len().saturating_sub(keep);
        self.bytes.drain(..excess);
        self.start += excess as u64;
    }

    /// Gives back the room that a large push has taken.
    #[inline]
    pub fn shrink(&mut self, keep: usize) {
        if self.bytes.capacity() > 2 * keep {
            self.trim(keep);
            self.bytes.shrink_to(keep);
            self.fresh = self.fresh.min(keep);
        }
    }

    /// Forgets all, and goes on this many bytes further.
    pub fn skip(&mut self, missing: u64) {
        *self = Self { start: self.end().saturating_add(missing).min(1 << 60), ..Self::default() };
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn start(&self) -> u64 {
        self.start
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    #[inline]
    pub fn fresh(&self) -> usize {
        self.fresh
    }

    /// The fresh bytes, and before them the old ones in which a literal could begin.
    #[inline]
    pub fn unscanned(&self) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(self.fresh + MAX_LITERAL - 1)..]
    }

    /// What is here from the offset `from` on, for rules that count from `origin`.
    #[inline]
    pub fn text(&self, origin: u64, from: u64) -> Text<'_> {
        let from = from.max(origin).clamp(self.start, self.end());
        Text { bytes: &self.bytes[(from - self.start) as usize..], base: from.saturating_sub(origin), has_end: true }
    }
}
