//! Cuts the bytes of handshake records into messages.

use super::{CERTIFICATE, CLIENT_HELLO, SERVER_HELLO};
use crate::footprint;
use crate::reader::Reader;

/// The longest hello or chain of certificates that is read.
pub const MAX_MESSAGE: usize = 128 << 10;
const HEADER: usize = 4;

#[derive(Default)]
pub struct Messages {
    partial: Vec<u8>,
    /// What remains of a message that is not wanted.
    skip: usize,
}

footprint!(Messages: partial);

impl Messages {
    /// Takes some bytes. If they complete a hello or a chain, `sink` gets it; if they begin too long a one, `None`.
    pub fn read(&mut self, reader: &mut Reader, sink: impl FnOnce(Option<&[u8]>)) {
        if self.skip > 0 {
            self.skip -= reader.take_up_to(self.skip).len();
            return;
        }
        if !self.partial.is_empty() || reader.0.len() < HEADER {
            reader.fill(&mut self.partial, HEADER);
        }
        let mut header = Reader(if self.partial.is_empty() { reader.0 } else { &self.partial });
        let (Some(kind), Some(length)) = (header.u8(), header.number(3)) else { return };
        let wanted = matches!(kind, CLIENT_HELLO | SERVER_HELLO | CERTIFICATE);
        if !wanted || length > MAX_MESSAGE {
            self.skip = HEADER + length - std::mem::take(&mut self.partial).len();
            if wanted {
                sink(None);
            }
        } else if self.partial.is_empty() && reader.0.len() >= HEADER + length {
            sink(reader.take(HEADER + length));
        } else if reader.fill(&mut self.partial, HEADER + length) {
            sink(Some(&std::mem::take(&mut self.partial)));
        }
    }
}
