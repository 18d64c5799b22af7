//! pcapng: sections, each with its byte order and its interfaces, each of those with its link and its clock.

use super::{Order, Step};
use crate::{Damage, LinkType, MAX_RECORD, MAX_TIME, NANOS_PER_SECOND, Record};

pub const SECTION_HEADER: u32 = 0x0a0d_0d0a;
pub const INTERFACE: u32 = 1;
const OLD_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
pub const STATISTICS: u32 = 5;
pub const ENHANCED_PACKET: u32 = 6;

pub const BYTE_ORDER_MARK: u32 = 0x1a2b_3c4d;

pub const OPTION_END: u16 = 0;
pub const OPTION_COMMENT: u16 = 1;
pub const OPTION_NAME: u16 = 2;
pub const OPTION_DESCRIPTION: u16 = 3;
pub const OPTION_RESOLUTION: u16 = 9;
const OPTION_OFFSET: u16 = 14;
/// In a block of statistics.
pub const OPTION_DROPPED: u16 = 5;

/// A block's type and length before its body, and the length again after it.
pub const FRAMING: usize = 12;
/// The longest block that is parsed: a record, with room for its options.
pub const MAX_BLOCK: usize = MAX_RECORD + (1 << 17);
/// The longest block of another kind, such as embedded TLS keys. Those pass by without being held.
const MAX_SKIPPED_BLOCK: usize = 1 << 27;
const MAX_INTERFACES: usize = 1 << 16;

pub struct Pcapng {
    order: Order,
    interfaces: Vec<Interface>,
    /// Simple packet blocks have no time, and take that of the packet before them.
    last_time: u64,
}

#[derive(Clone, Copy)]
struct Interface {
    link: LinkType,
    snapshot_len: u32,
    tick: Tick,
    offset_seconds: i64,
}

#[derive(Clone, Copy)]
enum Tick {
    /// The usual case, which needs no division.
    Nanos(u64),
    PerSecond(u64),
}

impl Pcapng {
    /// Checks the start of the first section header, or gives `None` if the file is no pcapng.
    pub fn recognise(start: &[u8]) -> Option<Result<Self, Damage>> {
        (Order::Little.u32(start, 0)? == SECTION_HEADER).then(|| {
            let order = section_order(start).ok_or(Damage::CutOff)??;
            Ok(Self { order, interfaces: Vec::new(), last_time: 0 })
        })
    }

    #[inline]
    pub fn step<'a>(&mut self, bytes: &'a [u8]) -> Result<Step<'a>, Damage> {
        let Some(kind) = self.order.u32(bytes, 0) else { return Ok(Step::Incomplete) };
        if kind == SECTION_HEADER {
            let Some(order) = section_order(bytes) else { return Ok(Step::Incomplete) };
            self.order = order?;
            self.interfaces.clear();
        }
        let Some(claimed) = self.order.u32(bytes, 4) else { return Ok(Step::Incomplete) };
        // Some writers leave the padding out of the length.
        let len = (claimed as usize).next_multiple_of(4);
        let parsed = matches!(kind, INTERFACE | OLD_PACKET | SIMPLE_PACKET | ENHANCED_PACKET);
        if !(FRAMING..=if parsed { MAX_BLOCK } else { MAX_SKIPPED_BLOCK }).contains(&len) {
            return Err(Damage::BlockLength(claimed));
        }
        if len > MAX_BLOCK {
            return Ok(Step::Skip(len));
        }
        let (Some(body), Some(repeated)) = (bytes.get(8..len - 4), self.order.u32(bytes, len - 4)) else {
            return Ok(Step::Incomplete);
        };
        if (repeated as usize).next_multiple_of(4) != len {
            return Err(Damage::LengthsDiffer);
        }
        match kind {
            ENHANCED_PACKET => Ok(Step::Packet(self.timed_packet(self.order.u32(body, 0), body)?, len)),
            OLD_PACKET => Ok(Step::Packet(self.timed_packet(self.order.u16(body, 0).map(u32::from), body)?, len)),
            SIMPLE_PACKET => Ok(Step::Packet(self.simple_packet(body)?, len)),
            INTERFACE => self.add_interface(body).map(|()| Step::Skip(len)),
            _ => Ok(Step::Skip(len)),
        }
    }

    #[inline]
    fn timed_packet<'a>(&mut self, interface: Option<u32>, body: &'a [u8]) -> Result<Record<'a>, Damage> {
        let field = |at| self.order.u32(body, at).ok_or(Damage::ShortBlock);
        let (original_len, captured) = (field(16)?, field(12)?);
        let ticks = u64::from(field(4)?) << 32 | u64::from(field(8)?);
        let interface = self.interface(interface.ok_or(Damage::ShortBlock)?)?;
        let data = packet_data(body, 20, captured)?;
        self.last_time = interface.time(ticks);
        Ok(Record { time: self.last_time, link: interface.link, data, original_len })
    }

    fn simple_packet<'a>(&self, body: &'a [u8]) -> Result<Record<'a>, Damage> {
        let interface = self.interface(0)?;
        let original_len = self.order.u32(body, 0).ok_or(Damage::ShortBlock)?;
        let captured = match interface.snapshot_len {
            0 => original_len,
            limit => original_len.min(limit),
        };
        Ok(Record { time: self.last_time, link: interface.link, data: packet_data(body, 4, captured)?, original_len })
    }

    #[inline]
    fn interface(&self, id: u32) -> Result<Interface, Damage> {
        self.interfaces.get(id as usize).copied().ok_or(Damage::UnknownInterface(id))
    }

    fn add_interface(&mut self, body: &[u8]) -> Result<(), Damage> {
        if self.interfaces.len() == MAX_INTERFACES {
            return Err(Damage::TooManyInterfaces(MAX_INTERFACES));
        }
        let order = self.order;
        let (link, snapshot_len) = order.u16(body, 0).zip(order.u32(body, 4)).ok_or(Damage::ShortBlock)?;
        let mut interface =
            Interface { link: LinkType(link), snapshot_len, tick: Tick::Nanos(1000), offset_seconds: 0 };
        let mut at = 8;
        while let Some((code, len)) = order.u16(body, at).zip(order.u16(body, at + 2)) {
            let len = usize::from(len);
            match (code, body.get(at + 4..at + 4 + len).ok_or(Damage::ShortBlock)?) {
                (OPTION_END, _) => break,
                (OPTION_RESOLUTION, &[resolution]) => interface.tick = Tick::new(resolution)?,
                (OPTION_OFFSET, value) => interface.offset_seconds = order.i64(value).unwrap_or(0),
                _ => {}
            }
            at += 4 + len.next_multiple_of(4);
        }
        self.interfaces.push(interface);
        Ok(())
    }
}

/// The byte order that a section header declares, or `None` if too little of it is there.
fn section_order(block: &[u8]) -> Option<Result<Order, Damage>> {
    let order = match Order::Little.u32(block, 8)? {
        BYTE_ORDER_MARK => Order::Little,
        mark if mark.swap_bytes() == BYTE_ORDER_MARK => Order::Big,
        _ => return Some(Err(Damage::ByteOrder)),
    };
    let (major, minor) = (order.u16(block, 12)?, order.u16(block, 14)?);
    Some(if major == 1 { Ok(order) } else { Err(Damage::Version(major, minor)) })
}

#[inline]
fn packet_data(body: &[u8], at: usize, captured: u32) -> Result<&[u8], Damage> {
    if captured as usize > MAX_RECORD {
        return Err(Damage::RecordLength(captured));
    }
    body.get(at..at + captured as usize).ok_or(Damage::ShortBlock)
}

impl Interface {
    #[inline]
    fn time(&self, ticks: u64) -> u64 {
        let second = i128::from(NANOS_PER_SECOND);
        let nanos = match self.tick {
            Tick::Nanos(nanos) => i128::from(ticks) * i128::from(nanos),
            Tick::PerSecond(rate) => i128::from(ticks) * second / i128::from(rate),
        };
        (nanos + i128::from(self.offset_seconds) * second).clamp(0, MAX_TIME.into()) as u64
    }
}

impl Tick {
    /// The low seven bits are a negative power: of two if the high bit is set, or else of ten.
    fn new(resolution: u8) -> Result<Self, Damage> {
        let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
        let rate = base.checked_pow(u32::from(resolution & 0x7f)).ok_or(Damage::Resolution(resolution))?;
        Ok(if NANOS_PER_SECOND.is_multiple_of(rate) {
            Self::Nanos(NANOS_PER_SECOND / rate)
        } else {
            Self::PerSecond(rate)
        })
    }
}
