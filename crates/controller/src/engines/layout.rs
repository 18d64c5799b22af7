//! The tables of a stock switch that has engines, and what `metadata` holds in them.

pub use weir_policy::{Bits, Slot};

use crate::tables::ENGINES;

/// The entry of `ports` that the sender is behind. It and the next are skipped unless a rule asks for ports.
pub const SENDERS: u8 = ENGINES;
pub const RECEIVERS: u8 = ENGINES + 1;
/// Single connections, and kinds of packet that no static rule may see.
pub const SINGLES: u8 = ENGINES + 2;
/// What the rules say if the packet is from a client, and if it is a reply.
pub const AS_REQUEST: u8 = ENGINES + 3;
pub const AS_REPLY: u8 = ENGINES + 4;
/// Its share of the traffic.
pub const SPLIT: u8 = ENGINES + 5;
/// Drops it, passes it, or sends it to its share's engine.
pub const DISPATCH: u8 = ENGINES + 6;
/// For what may pass: the functions that want it as a request, those that want it as a reply, and the copies for them.
pub const PASSED: u8 = ENGINES + 7;
pub const PASSED_REPLY: u8 = ENGINES + 8;
pub const COPIES: u8 = ENGINES + 9;

/// The priorities in [`SINGLES`].
pub mod rank {
    pub const RETURNED: u16 = 50;
    pub const UNREADABLE: u16 = 40;
    pub const BLOCKED: u16 = 30;
    pub const LENT: u16 = 20;
    pub const WAITING: u16 = 10;
    pub const DETAINED: u16 = 5;
}

pub const SENDER: Slot = Slot { shift: 0, bits: 12 };
pub const RECEIVER: Slot = Slot { shift: 12, bits: 12 };
pub const REQUEST_CLASS: Slot = Slot { shift: 24, bits: 8 };
pub const REPLY_CLASS: Slot = Slot { shift: 32, bits: 8 };
pub const SHARE: Slot = Slot { shift: 40, bits: 4 };
/// They take the place of the classes and the share, from [`PASSED`] on.
pub const REQUEST_WATCHERS: Slot = Slot { shift: 24, bits: 16 };
pub const REPLY_WATCHERS: Slot = Slot { shift: 40, bits: 16 };

/// The text of a flow file.
#[derive(Default)]
pub struct Sheet(pub String);

impl Sheet {
    /// Each part of `matches` has a comma before it.
    pub fn add(&mut self, table: u8, priority: u16, matches: &str, actions: &str) {
        self.0 += &format!("table={table},priority={priority}{matches} actions={actions}\n");
    }
}

pub fn goto(table: u8) -> String {
    format!("goto_table:{table}")
}
