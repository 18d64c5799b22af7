//! The names of commands, flags and reasons.

/// In place of the id of a buffer.
pub const NO_BUFFER: u32 = u32::MAX;
/// As a table: all of them.
pub const ALL_TABLES: u8 = 0xff;
/// As a port, group, queue or meter: none in particular, or all.
pub const ANY: u32 = u32::MAX;

/// The types of the messages that are told by their headers, without being decoded.
pub mod kind {
    pub const HELLO: u8 = 0;
    pub const ERROR: u8 = 1;
    pub const EXPERIMENTER: u8 = 4;
    pub const FLOW_MOD: u8 = 14;
    pub const GROUP_MOD: u8 = 15;
    pub const MULTIPART_REPLY: u8 = 19;
}

pub mod capability {
    pub const FLOW_STATS: u32 = 1 << 0;
    pub const TABLE_STATS: u32 = 1 << 1;
    pub const PORT_STATS: u32 = 1 << 2;
    pub const GROUP_STATS: u32 = 1 << 3;
    pub const QUEUE_STATS: u32 = 1 << 6;
}

pub mod flow {
    pub const ADD: u8 = 0;
    pub const MODIFY: u8 = 1;
    pub const MODIFY_STRICT: u8 = 2;
    pub const DELETE: u8 = 3;
    pub const DELETE_STRICT: u8 = 4;

    pub const SEND_REMOVED: u16 = 1 << 0;
    pub const CHECK_OVERLAP: u16 = 1 << 1;
    pub const RESET_COUNTS: u16 = 1 << 2;
    /// With the two that let a switch leave out its counters.
    pub const FLAGS: u16 = 0x1f;
}

/// Why a flow was removed.
pub mod removal {
    pub const IDLE_TIMEOUT: u8 = 0;
    pub const HARD_TIMEOUT: u8 = 1;
    pub const DELETE: u8 = 2;
    pub const GROUP_DELETE: u8 = 3;
}

/// Why a packet comes to the controller.
pub mod cause {
    use weir_engine::Cause;

    pub const NO_MATCH: u8 = 0;
    pub const ACTION: u8 = 1;
    pub const INVALID_TTL: u8 = 2;

    pub(crate) fn of(cause: Cause) -> u8 {
        match cause {
            Cause::NoMatch => NO_MATCH,
            Cause::Action => ACTION,
            Cause::InvalidTtl => INVALID_TTL,
        }
    }
}

/// For groups and meters.
pub mod command {
    pub const ADD: u16 = 0;
    pub const MODIFY: u16 = 1;
    pub const DELETE: u16 = 2;
}

pub mod group {
    pub const MAX: u32 = 0xffff_ff00;
    pub const EVERY: u32 = 0xffff_fffc;

    pub const ALL: u8 = 0;
    pub const SELECT: u8 = 1;
    pub const INDIRECT: u8 = 2;
    pub const FAST_FAILOVER: u8 = 3;

    pub const SELECT_WEIGHT: u32 = 1 << 0;
    pub const SELECT_LIVENESS: u32 = 1 << 1;
    pub const CHAINING: u32 = 1 << 2;
    pub const CHAINING_CHECKS: u32 = 1 << 3;
}

pub mod meter {
    pub const MAX: u32 = 0xffff_0000;

    pub const KBPS: u16 = 1 << 0;
    pub const PKTPS: u16 = 1 << 1;
    pub const BURST: u16 = 1 << 2;
    pub const STATS: u16 = 1 << 3;
    pub const FLAGS: u16 = 0xf;

    pub const DROP: u16 = 1;
    pub const DSCP_REMARK: u16 = 2;
}

pub mod port {
    pub const DOWN: u32 = 1 << 0;
    pub const NO_RECEIVE: u32 = 1 << 2;
    pub const NO_FORWARD: u32 = 1 << 5;
    pub const NO_PACKET_IN: u32 = 1 << 6;

    pub const LINK_DOWN: u32 = 1 << 0;
    pub const LIVE: u32 = 1 << 2;

    pub const ADDED: u8 = 0;
    pub const DELETED: u8 = 1;
    pub const MODIFIED: u8 = 2;
}

pub mod queue {
    pub const MIN_RATE: u16 = 1;
    pub const MAX_RATE: u16 = 2;
}

pub mod role {
    pub const NO_CHANGE: u32 = 0;
    pub const EQUAL: u32 = 1;
    pub const MASTER: u32 = 2;
    pub const SLAVE: u32 = 3;
}

pub mod bundle {
    /// Each reply is its request plus one.
    pub const OPEN: u16 = 0;
    pub const CLOSE: u16 = 2;
    pub const COMMIT: u16 = 4;
    pub const DISCARD: u16 = 6;

    pub const ATOMIC: u16 = 1 << 0;
    pub const ORDERED: u16 = 1 << 1;
}

pub mod packet_in_format {
    pub const STANDARD: u32 = 0;
    pub const NICIRA_2: u32 = 2;
}

/// What a peer can ask of weir.
pub mod topic {
    pub const ALERTS: u32 = 1 << 0;
    pub const DETAILS: u32 = 1 << 1;
    /// Private to weir's own programs.
    pub const NOTES: u32 = 1 << 31;
}
