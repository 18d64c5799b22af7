//! The messages about flows, groups and meters.

use weir_engine::{SECOND, Traffic};

use super::layout::layout;
use super::numbers::{ALL_TABLES, ANY, NO_BUFFER};
use crate::error::{GroupModFailed, MeterModFailed};
use crate::flow::{Instruction, WireAction, WireMatch};

layout! {
    FlowMod {
        cookie: u64,
        cookie_mask: u64,
        table: u8,
        command: u8,
        idle_timeout: u16,
        hard_timeout: u16,
        priority: u16,
        buffer: u32,
        out_port: u32,
        out_group: u32,
        flags: u16 => 2,
        matches: WireMatch,
        instructions: Vec<Instruction>,
    }

    FlowRemoved {
        cookie: u64,
        priority: u16,
        reason: u8,
        table: u8,
        age: Age,
        idle_timeout: u16,
        hard_timeout: u16,
        traffic: Traffic,
        matches: WireMatch,
    }

    /// Which flows statistics are asked of.
    FlowFilter {
        table: u8 => 3,
        out_port: u32,
        out_group: u32 => 4,
        cookie: u64,
        cookie_mask: u64,
        matches: WireMatch,
    }

    #[derive(Copy)]
    Age {
        seconds: u32,
        nanoseconds: u32,
    }

    GroupMod {
        command: u16,
        kind: u8 => 1,
        id: u32,
        buckets: Vec<Bucket>,
    }

    Bucket [length at 0, else GroupModFailed::BadBucket] {
        weight: u16,
        watch_port: u32,
        watch_group: u32 => 4,
        actions: Vec<WireAction>,
    }

    MeterMod {
        command: u16,
        flags: u16,
        id: u32,
        bands: Vec<Band>,
    }

    Band [length at 2, else MeterModFailed::BadBand] {
        kind: u16 => 2,
        rate: u32,
        burst: u32,
        /// A remark's level is the first byte. An experimenter's id is the whole.
        argument: [u8; 4],
        data: Vec<u8>,
    }
}

impl FlowMod {
    /// With no buffer, and no filter by port or group.
    pub fn new(command: u8) -> Self {
        Self { command, buffer: NO_BUFFER, out_port: ANY, out_group: ANY, ..Self::default() }
    }
}

impl FlowFilter {
    pub fn all() -> Self {
        Self { table: ALL_TABLES, out_port: ANY, out_group: ANY, ..Self::default() }
    }
}

impl Age {
    pub fn of(nanoseconds: u64) -> Self {
        let seconds = u32::try_from(nanoseconds / SECOND).unwrap_or(u32::MAX);
        Self { seconds, nanoseconds: (nanoseconds % SECOND) as u32 }
    }
}
