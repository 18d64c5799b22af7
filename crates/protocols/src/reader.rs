//! Reads big-endian numbers and length-prefixed fields from the front of a slice.

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Takes `count` bytes, or all that there are.
    pub fn take_up_to(&mut self, count: usize) -> &'a [u8] {
        self.take(count.min(self.0.len())).unwrap_or_default()
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// A number that is `width` bytes wide.
    pub fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// A field that begins with its length, which is `width` bytes wide.
    pub fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }

    /// Such fields, up to the first that is cut off.
    pub fn each_prefixed(mut self, width: usize) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || self.prefixed(width))
    }

    /// Moves bytes to `buffer` until it has `length`, and says whether it has.
    pub fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) -> bool {
        buffer.extend_from_slice(self.take_up_to(length.saturating_sub(buffer.len())));
        buffer.len() >= length
    }
}
