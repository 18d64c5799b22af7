//! Classic pcap: microseconds, nanoseconds, and the modified form with longer record headers.

use super::{Order, Step};
use crate::{Damage, LinkType, MAX_RECORD, NANOS_PER_SECOND, Record};

pub const FILE_HEADER: usize = 24;
pub const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
const MODIFIED_MAGIC: u32 = 0xa1b2_cd34;

#[derive(Clone, Copy)]
pub struct Pcap {
    order: Order,
    nanos_per_tick: u64,
    record_header: usize,
    link: LinkType,
}

impl Pcap {
    /// Reads the file header, or gives `None` if the file is no pcap.
    pub fn recognise(start: &[u8]) -> Option<Result<Self, Damage>> {
        [Order::Little, Order::Big].into_iter().find_map(|order| {
            let (nanos_per_tick, record_header) = match order.u32(start, 0)? {
                MICROSECOND_MAGIC => (1000, 16),
                NANOSECOND_MAGIC => (1, 16),
                MODIFIED_MAGIC => (1000, 24),
                _ => return None,
            };
            Some(match (order.u16(start, 4), order.u16(start, 6), order.u32(start, 20)) {
                // The upper half of the link field only describes frame check sequences.
                (Some(2), _, Some(link)) => {
                    Ok(Self { order, nanos_per_tick, record_header, link: LinkType(link as u16) })
                }
                (Some(major), Some(minor), Some(_)) => Err(Damage::Version(major, minor)),
                _ => Err(Damage::CutOff),
            })
        })
    }

    #[inline]
    pub fn step<'a>(&self, bytes: &'a [u8]) -> Result<Step<'a>, Damage> {
        let field = |at| self.order.u32(bytes, at);
        let (Some(original_len), Some(captured), Some(ticks), Some(seconds)) =
            (field(12), field(8), field(4), field(0))
        else {
            return Ok(Step::Incomplete);
        };
        if captured as usize > MAX_RECORD {
            return Err(Damage::RecordLength(captured));
        }
        let end = self.record_header + captured as usize;
        let Some(data) = bytes.get(self.record_header..end) else { return Ok(Step::Incomplete) };
        let time = u64::from(seconds) * NANOS_PER_SECOND + u64::from(ticks) * self.nanos_per_tick;
        Ok(Step::Packet(Record { time, link: self.link, data, original_len }, end))
    }
}
