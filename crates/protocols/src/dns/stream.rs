//! DNS over TCP: each message follows its length.

use crate::footprint;
use crate::reader::Reader;

/// Cuts one direction of a TCP connection into messages. It holds at most one, of 64 KiB.
#[derive(Default)]
pub struct Stream {
    partial: Vec<u8>,
}

footprint!(Stream: partial);

impl Stream {
    /// Gives each whole message, without its length, to `sink`.
    pub fn feed(&mut self, data: &[u8], sink: &mut impl FnMut(&[u8])) {
        let mut reader = Reader(data);
        while !reader.0.is_empty() {
            let mut ahead = reader;
            if self.partial.is_empty()
                && let Some(message) = ahead.prefixed(2)
            {
                sink(message);
                reader = ahead;
            } else if reader.fill(&mut self.partial, 2)
                && let Some(length) = Reader(&self.partial).number(2)
                && reader.fill(&mut self.partial, 2 + length)
            {
                sink(&std::mem::take(&mut self.partial)[2..]);
            }
        }
    }

    /// Bytes were lost. The next are taken to begin a message.
    pub fn gap(&mut self) {
        self.partial = Vec::new();
    }
}
