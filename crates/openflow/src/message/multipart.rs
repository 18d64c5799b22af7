//! Requests and replies that may come in several parts.

use weir_engine::Traffic;

use super::layout::{Name, Property, Record, Wire, cut, layout, put_length, tagged};
use super::{
    Age, Band, Body, Bucket, Experimenter, FlowFilter, HEADER_BYTES, MAX_MESSAGE_BYTES, Message, PortDescription,
    Subject,
};
use crate::error::{BadRequest, Refusal, TableFeaturesFailed};
use crate::flow::{Instruction, WireMatch};

const MORE: u16 = 1;
/// What fits into one part.
pub const MAX_PART_BYTES: usize = MAX_MESSAGE_BYTES - HEADER_BYTES - 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part<T> {
    /// Another part follows.
    pub more: bool,
    pub body: T,
}

tagged! {
    Request: u16 {
        Description = 0,
        Flows(filter: FlowFilter) = 1,
        Aggregate(filter: FlowFilter) = 2,
        Tables = 3,
        PortStats(port: Subject) = 4,
        Queues(filter: QueueFilter) = 5,
        GroupStats(group: Subject) = 6,
        Groups = 7,
        GroupFeatures = 8,
        MeterStats(meter: Subject) = 9,
        Meters(meter: Subject) = 10,
        MeterFeatures = 11,
        TableFeatures(wanted: Vec<TableFeatures>) = 12,
        Ports = 13,
        Experimenter(request: Experimenter) = 0xffff,
    }
}

tagged! {
    Reply: u16 {
        Description(description: Description) = 0,
        Flows(flows: Vec<FlowStats>) = 1,
        Aggregate(sum: Aggregate) = 2,
        Tables(tables: Vec<TableStats>) = 3,
        PortStats(ports: Vec<PortCounters>) = 4,
        Queues(queues: Vec<QueueStats>) = 5,
        GroupStats(groups: Vec<GroupStats>) = 6,
        Groups(groups: Vec<GroupDescription>) = 7,
        GroupFeatures(features: GroupFeatures) = 8,
        MeterStats(meters: Vec<MeterStats>) = 9,
        Meters(meters: Vec<MeterConfig>) = 10,
        MeterFeatures(features: MeterFeatures) = 11,
        TableFeatures(tables: Vec<TableFeatures>) = 12,
        Ports(ports: Vec<PortDescription>) = 13,
        Experimenter(reply: Experimenter) = 0xffff,
    }
}

macro_rules! parts {
    ($($body:ty)*) => {$(
        impl Wire for Part<$body> {
            fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
                let (tag, flags) = (Wire::take(bytes)?, u16::take(bytes)?);
                cut(bytes, 4)?;
                let body = <$body>::take_tagged(tag, std::mem::take(bytes))?.ok_or(BadRequest::BadMultipart)?;
                Ok(Self { more: flags & MORE != 0, body })
            }

            fn put(&self, out: &mut Vec<u8>) {
                self.body.tag().put(out);
                (if self.more { MORE } else { 0 }).put(out);
                [0; 4].put(out);
                self.body.put_untagged(out);
            }
        }
    )*};
}

parts!(Request Reply);

/// Appends a reply in as many parts as its records need, or nothing if one of them is too long for any.
pub(crate) fn encode_parts<T: Wire>(
    xid: u32,
    reply: fn(Vec<T>) -> Reply,
    records: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    let (first, mut start) = (out.len(), out.len());
    let empty = Message::new(xid, Body::MultipartReply(Part { more: false, body: reply(Vec::new()) }));
    empty.encode(out)?;
    for record in records {
        let end = out.len();
        record.put(out);
        if out.len() - start > MAX_MESSAGE_BYTES {
            let record = out.split_off(end);
            out[start + HEADER_BYTES + 2..][..2].copy_from_slice(&MORE.to_be_bytes());
            put_length(out, start, 2);
            start = end;
            empty.encode(out)?;
            record.put(out);
        }
        if out.len() - start > MAX_MESSAGE_BYTES {
            out.truncate(first);
            return Err(BadRequest::BadLen.because("an entry is too large to be reported in a message"));
        }
    }
    put_length(out, start, 2);
    Ok(())
}

layout! {
    QueueFilter {
        port: u32,
        queue: u32,
    }

    Description {
        maker: Name<256>,
        hardware: Name<256>,
        software: Name<256>,
        serial_number: Name<32>,
        datapath: Name<256>,
    }

    FlowStats [length at 0, else BadRequest::BadLen] {
        table: u8 => 1,
        age: Age,
        priority: u16,
        idle_timeout: u16,
        hard_timeout: u16,
        flags: u16 => 4,
        cookie: u64,
        traffic: Traffic,
        matches: WireMatch,
        instructions: Vec<Instruction>,
    }

    Aggregate {
        traffic: Traffic,
        flows: u32 => 4,
    }

    TableStats {
        table: u8 => 3,
        flows: u32,
        lookups: u64,
        matches: u64,
    }

    /// A counter that the switch does not have is all ones.
    PortCounters {
        number: u32 => 4,
        received_packets: u64,
        sent_packets: u64,
        received_bytes: u64,
        sent_bytes: u64,
        receive_drops: u64,
        send_drops: u64,
        receive_errors: u64,
        send_errors: u64,
        framing_errors: u64,
        overruns: u64,
        crc_errors: u64,
        collisions: u64,
        age: Age,
    }

    QueueStats {
        port: u32,
        id: u32,
        bytes: u64,
        packets: u64,
        dropped: u64,
        age: Age,
    }

    GroupStats [length at 0, else BadRequest::BadLen] {
        padding: [u8; 2],
        id: u32,
        /// The flows and groups that send to it.
        users: u32 => 4,
        traffic: Traffic,
        age: Age,
        buckets: Vec<Traffic>,
    }

    GroupDescription [length at 0, else BadRequest::BadLen] {
        kind: u8 => 1,
        id: u32,
        buckets: Vec<Bucket>,
    }

    GroupFeatures {
        kinds: u32,
        capabilities: u32,
        max_groups: ByKind,
        actions: ByKind,
    }

    #[derive(Copy)]
    ByKind {
        all: u32,
        select: u32,
        indirect: u32,
        fast_failover: u32,
    }

    MeterStats [length at 4, else BadRequest::BadLen] {
        id: u32 => 8,
        flows: u32,
        traffic: Traffic,
        age: Age,
        bands: Vec<Traffic>,
    }

    MeterConfig [length at 0, else BadRequest::BadLen] {
        flags: u16,
        id: u32,
        bands: Vec<Band>,
    }

    MeterFeatures {
        max_meters: u32,
        band_kinds: u32,
        capabilities: u32,
        max_bands: u8,
        max_color: u8 => 2,
    }

    TableFeatures [length at 0, else TableFeaturesFailed::BadLen] {
        table: u8 => 5,
        name: Name<32>,
        metadata_match: u64,
        metadata_write: u64,
        config: u32,
        max_entries: u32,
        properties: Vec<TableProperty>,
    }

    /// Stands for an instruction or an action.
    FeatureId [length at 2, else TableFeaturesFailed::BadLen] {
        kind: u16 => 2,
        /// An experimenter's id, and what it adds.
        data: Vec<u8>,
    }
}

tagged! {
    /// Fields are given by their OXM headers.
    TableFeature: u16 {
        Instructions(ids: Vec<FeatureId>) = 0,
        NextTables(tables: Vec<u8>) = 2,
        WriteActions(ids: Vec<FeatureId>) = 4,
        ApplyActions(ids: Vec<FeatureId>) = 6,
        Match(fields: Vec<u32>) = 8,
        Wildcards(fields: Vec<u32>) = 10,
        WriteSetField(fields: Vec<u32>) = 12,
        ApplySetField(fields: Vec<u32>) = 14,
        Experimenter(feature: Experimenter) = 0xfffe,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableProperty {
    /// It is about the table-miss flow.
    pub for_miss: bool,
    pub feature: TableFeature,
}

impl Record for TableProperty {}

impl Wire for TableProperty {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let Property { kind, value } = Property::take(bytes).or(Err(TableFeaturesFailed::BadLen))?;
        let feature = TableFeature::take_tagged(kind & !1, &value).or(Err(TableFeaturesFailed::BadLen))?;
        Ok(Self { for_miss: kind & 1 == 1, feature: feature.ok_or(TableFeaturesFailed::BadType)? })
    }

    fn put(&self, out: &mut Vec<u8>) {
        Property::put_with(self.feature.tag() | u16::from(self.for_miss), out, |out| self.feature.put_untagged(out));
    }
}
