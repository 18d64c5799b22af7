//! Recorded traffic as flows and their steps in time, from packets or from flow records.

use foldhash::HashMap;
use weir_wire::numbers::{ip, tcp};
use weir_wire::{Packet, Tuple};

use super::table::REPORT_INTERVAL;
use crate::{Features, Record, SECOND};

pub const MAX_FLOWS: usize = 4_000_000;
pub const MAX_STEPS: usize = 30_000_000;
/// A UDP flow that is silent for this long has ended.
const UDP_SILENCE: u64 = 180 * SECOND;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooLong {
    #[error("it has more than {MAX_FLOWS} flows")]
    Flows,
    #[error("it has more than {MAX_STEPS} packets")]
    Steps,
}

/// A packet, or several in a row of one flow.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub time: u64,
    pub bytes: u64,
    pub flow: u32,
    pub packets: u32,
    /// False for SYN, FIN and RST, which the engine must see.
    pub offloadable: bool,
}

pub struct Trace {
    pub(super) flows: Vec<Record>,
    /// In the order of time.
    pub(super) steps: Vec<Step>,
}

impl Trace {
    /// A record does not say when its packets came, so they are spread evenly over its duration.
    pub fn from_records(flows: Vec<Record>) -> Result<Self, TooLong> {
        if flows.len() > MAX_FLOWS {
            return Err(TooLong::Flows);
        }
        let all = || flows.iter().zip(0..).flat_map(|(record, flow)| spread(record, flow));
        if all().nth(MAX_STEPS).is_some() {
            return Err(TooLong::Steps);
        }
        let steps = all().collect();
        Ok(Self::sorted(flows, steps))
    }

    fn sorted(flows: Vec<Record>, mut steps: Vec<Step>) -> Self {
        steps.sort_by_key(|step| step.time);
        Self { flows, steps }
    }

    pub fn flows(&self) -> &[Record] {
        &self.flows
    }

    pub fn bytes(&self) -> u64 {
        self.flows.iter().fold(0, |sum, flow| sum.saturating_add(flow.bytes))
    }

    /// The times of the first packet and the last.
    pub fn period(&self) -> (u64, u64) {
        self.steps.first().zip(self.steps.last()).map_or((0, 0), |(first, last)| (first.time, last.time))
    }
}

/// The first packets come singly. Later steps grow with the flow, but never span more than a counter report does.
fn spread(record: &Record, flow: u32) -> impl Iterator<Item = Step> {
    let &Record { features, start, packets: count, .. } = record;
    let part = |whole: u64, some: u64, of: u64| (u128::from(whole) * u128::from(some) / u128::from(of.max(1))) as u64;
    let duration = record.end.saturating_sub(start);
    let longest = part(count, REPORT_INTERVAL.min(duration.max(1)), duration).min(u32::MAX.into());
    let first = match u64::from(features.first_packet) {
        known @ 1.. if count > 1 => known.min(record.bytes),
        _ => record.bytes / count.max(1),
    };
    let rest = record.bytes - first;
    let bytes_of = move |packets: u64| if packets == 0 { 0 } else { first + part(rest, packets - 1, count - 1) };
    let handshake = if features.tuple.protocol == ip::TCP { 2 } else { 0 };
    let mut sent = 0;
    std::iter::from_fn(move || {
        let before = sent;
        sent += (sent / 16).min(longest).max(1).min(count - sent);
        (sent > before).then(|| Step {
            time: start + part(duration, sent - 1, count - 1),
            bytes: bytes_of(sent) - bytes_of(before),
            flow,
            packets: (sent - before) as u32,
            offloadable: before >= handshake,
        })
    })
}

/// Sorts packets into flows.
pub struct Recorder {
    flows: Vec<Record>,
    steps: Option<Vec<Step>>,
    /// The latest flow between two ends, and whether it has had a FIN or RST.
    latest: HashMap<Tuple, (u32, bool)>,
}

impl Recorder {
    /// Without `keep_packets` the trace has only flows, which is enough to learn from.
    pub fn new(keep_packets: bool) -> Self {
        Self { flows: Vec::new(), steps: keep_packets.then(Vec::new), latest: HashMap::default() }
    }

    /// False for what no slot could hold: a fragment, or anything but TCP and UDP.
    pub fn add(&mut self, packet: &Packet) -> Result<bool, TooLong> {
        let is_whole = packet.layout.payload != 0 && !packet.layout.flaw.is_some_and(|flaw| flaw.is_fragment());
        let Some(tuple) = packet.tuple().filter(|tuple| is_whole && crate::can_hold(tuple)) else { return Ok(false) };
        let (time, (packets, bytes)) = (packet.meta.time, packet.weight());
        let flags = packet.tcp().map_or(0, |segment| segment.flags);
        let key = tuple.min(tuple.reversed());
        let goes_on = |&(flow, closed): &(u32, bool)| match tuple.protocol {
            ip::TCP => !(closed && flags & (tcp::SYN | tcp::ACK) == tcp::SYN),
            _ => time.saturating_sub(self.flows[flow as usize].end) < UDP_SILENCE,
        };
        let (flow, closed) = match self.latest.get(&key).copied().filter(goes_on) {
            Some(latest) => latest,
            None if self.flows.len() == MAX_FLOWS => return Err(TooLong::Flows),
            None => {
                let features = Features { tuple, first_packet: bytes.try_into().unwrap_or(u16::MAX) };
                self.flows.push(Record { features, start: time, end: time, packets: 0, bytes: 0 });
                (self.flows.len() as u32 - 1, false)
            }
        };
        let closes = flags & (tcp::FIN | tcp::RST) != 0;
        self.latest.insert(key, (flow, closed || closes));
        let record = &mut self.flows[flow as usize];
        (record.start, record.end) = (record.start.min(time), record.end.max(time));
        record.packets += packets;
        record.bytes += bytes;
        if let Some(steps) = &mut self.steps {
            if steps.len() == MAX_STEPS {
                return Err(TooLong::Steps);
            }
            steps.push(Step {
                time,
                bytes,
                flow,
                packets: packets as u32,
                offloadable: !closes && flags & tcp::SYN == 0,
            });
        }
        Ok(true)
    }

    pub fn finish(self) -> Trace {
        Trace::sorted(self.flows, self.steps.unwrap_or_default())
    }
}
