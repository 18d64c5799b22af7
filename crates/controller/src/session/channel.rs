//! The bytes that wait for a switch.

use weir_openflow::message::{Body, Message};

/// What a message is for. Answers and errors repeat it, and no more than that is needed to place them, since a switch
/// answers in order.
pub mod xid {
    /// Its answer does not matter.
    pub const IGNORED: u32 = 0;
    pub const GREETING: u32 = 1;
    pub const ROLE: u32 = 2;
    pub const PORTS: u32 = 3;
    pub const BUNDLE_TRIAL: u32 = 4;
    pub const READ_GROUPS: u32 = 5;
    pub const READ_FLOWS: u32 = 6;
    pub const UPDATE: u32 = 7;
    pub const AUDIT: u32 = 8;
    /// From a part.
    pub const ORDER: u32 = 9;
}

#[derive(Default)]
pub struct Channel {
    bytes: Vec<u8>,
    /// How many of them have been written.
    sent: usize,
}

impl Channel {
    /// False if it is too long for a message.
    pub fn send(&mut self, xid: u32, body: impl Into<Body>) -> bool {
        Message::new(xid, body).encode(&mut self.bytes).is_ok()
    }

    /// For whole messages.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub fn output(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub fn written(&mut self, bytes: usize) {
        self.sent += bytes.min(self.output().len());
        if self.sent >= self.output().len() {
            self.bytes.drain(..std::mem::take(&mut self.sent));
            self.bytes.shrink_to((128 << 10).max(2 * self.bytes.len()));
        }
    }
}
