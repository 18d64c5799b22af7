//! BFD's control packet (RFC 5880, section 4.1).

use std::time::Duration;

use crate::BfdState;

const VERSION: u8 = 1;
const LENGTH: usize = 24;
const STATES: [BfdState; 4] = [BfdState::AdminDown, BfdState::Down, BfdState::Init, BfdState::Up];
const POLL: u8 = 0x20;
const FINAL: u8 = 0x10;
const AUTHENTICATED: u8 = 0x04;
const DEMAND: u8 = 0x02;
const MULTIPOINT: u8 = 0x01;

/// Why a session last went down.
pub mod diagnostic {
    pub const NONE: u8 = 0;
    pub const EXPIRED: u8 = 1;
    pub const PEER_SAID_SO: u8 = 3;
    pub const PATH_DOWN: u8 = 5;
    pub const TURNED_OFF: u8 = 7;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control {
    pub state: BfdState,
    pub diagnostic: u8,
    pub is_poll: bool,
    pub is_final: bool,
    /// Its sender wants no periodic packets.
    pub demands: bool,
    pub misses: u8,
    /// The discriminators. The receiver's is 0 while the sender does not know it.
    pub sender: u32,
    pub receiver: u32,
    /// The shortest intervals at which its sender wants to send, and can receive.
    pub sends_every: Duration,
    pub receives_every: Duration,
}

impl Control {
    /// None for what section 6.8.6 discards whatever the session. That includes authentication, which weir never uses.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let &[[first, flags, misses, length], sender, receiver, sends, receives, _echo, ..] = bytes.as_chunks().0
        else {
            return None;
        };
        let micros = |word| Duration::from_micros(u32::from_be_bytes(word).into());
        let control = Self {
            state: STATES[usize::from(flags >> 6)],
            diagnostic: first & 0x1f,
            is_poll: flags & POLL != 0,
            is_final: flags & FINAL != 0,
            demands: flags & DEMAND != 0,
            misses,
            sender: u32::from_be_bytes(sender),
            receiver: u32::from_be_bytes(receiver),
            sends_every: micros(sends),
            receives_every: micros(receives),
        };
        let is_valid = first >> 5 == VERSION
            && (LENGTH..=bytes.len()).contains(&length.into())
            && flags & (AUTHENTICATED | MULTIPOINT) == 0
            && misses != 0
            && control.sender != 0
            && (control.receiver != 0 || matches!(control.state, BfdState::Down | BfdState::AdminDown));
        is_valid.then_some(control)
    }

    /// The last word is 0, which asks for no echo packets.
    pub fn to_bytes(self) -> Vec<u8> {
        let state = STATES.iter().position(|&state| state == self.state).unwrap_or(0) as u8;
        let bits = [(self.is_poll, POLL), (self.is_final, FINAL), (self.demands, DEMAND)];
        let flags = bits.iter().filter(|(is_set, _)| *is_set).fold(state << 6, |flags, (_, bit)| flags | bit);
        let first = u32::from_be_bytes([VERSION << 5 | self.diagnostic, flags, self.misses, LENGTH as u8]);
        let micros = |time: Duration| u32::try_from(time.as_micros()).unwrap_or(u32::MAX);
        let words = [first, self.sender, self.receiver, micros(self.sends_every), micros(self.receives_every), 0];
        words.map(u32::to_be_bytes).concat()
    }
}
