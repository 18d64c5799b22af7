//! The messages that add an entry of the engine's to a switch.

use weir_engine::Rule;
use weir_engine::groups::{self, Group, Kind};
use weir_engine::meters::{self, Meter};

use super::numbers::{ANY, command, flow, group, meter};
use super::{Band, Bucket, FlowMod, GroupMod, MeterMod};
use crate::flow::{Instruction, WireAction, WireMatch};

impl From<&Rule> for FlowMod {
    fn from(rule: &Rule) -> Self {
        Self {
            cookie: rule.cookie,
            table: rule.table,
            idle_timeout: rule.life.idle_timeout,
            hard_timeout: rule.life.hard_timeout,
            priority: rule.priority,
            flags: rule.life.flags,
            matches: WireMatch::raise(rule),
            instructions: Instruction::raise_all(rule),
            ..Self::new(flow::ADD)
        }
    }
}

impl From<&Group> for GroupMod {
    fn from(added: &Group) -> Self {
        let kind = match added.kind {
            Kind::All => group::ALL,
            Kind::Select => group::SELECT,
            Kind::Indirect => group::INDIRECT,
            Kind::FastFailover => group::FAST_FAILOVER,
        };
        let raise = |bucket: &groups::Bucket| Bucket {
            weight: bucket.weight,
            watch_port: bucket.watch_port.unwrap_or(ANY),
            watch_group: bucket.watch_group.unwrap_or(ANY),
            actions: WireAction::raise_all(&bucket.actions),
        };
        Self { command: command::ADD, kind, id: added.id, buckets: added.buckets.iter().map(raise).collect() }
    }
}

impl From<&Meter> for MeterMod {
    fn from(added: &Meter) -> Self {
        let unit = if added.counts_packets { meter::PKTPS } else { meter::KBPS };
        let flags = unit | (u16::from(added.has_bursts) * meter::BURST) | (u16::from(added.wants_stats) * meter::STATS);
        let raise = |&meters::Band { rate, burst, remark }: &meters::Band| Band {
            kind: if remark.is_some() { meter::DSCP_REMARK } else { meter::DROP },
            rate,
            burst,
            argument: [remark.unwrap_or(0), 0, 0, 0],
            data: Vec::new(),
        };
        Self { command: command::ADD, flags, id: added.id, bands: added.bands.iter().map(raise).collect() }
    }
}
