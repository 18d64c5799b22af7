//! Capture files, read and written as streams.
//!
//! [`Reader`] yields the [`Record`]s of any form of pcap or pcapng in constant memory, [`Record::to_ethernet`] puts
//! other links into Ethernet frames, [`Filter`] selects frames, and [`Writer`] saves them. All times are nanoseconds
//! since 1970.
//!
//! The two formats are parsed here because the libraries for them each lack some of what people's files hold:
//! modified pcap in both byte orders, binary time resolutions, big-endian time offsets, and old packet blocks.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod census;
mod error;
mod filter;
mod foresight;
mod format;
mod link;
mod reader;
mod writer;

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

pub use census::Census;
pub use error::{Damage, Error};
pub use filter::{Filter, FilterError};
pub use link::{Ethernet, LinkError, LinkType};
pub use reader::Reader;
pub use writer::{Format, Writer};

/// The most bytes that one record may hold. The largest segments that Linux hands to a capture are half of this.
pub const MAX_RECORD: usize = 1 << 20;

/// The latest time that a record is given, in the year 2262. It leaves room to add any timeout.
pub const MAX_TIME: u64 = i64::MAX as u64;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// One packet of a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub time: u64,
    pub link: LinkType,
    /// What was captured, which a snapshot length may have cut short.
    pub data: &'a [u8],
    /// The packet's length on the wire.
    pub original_len: u32,
}

/// Writes whole Ethernet frames, each with its time, in the format that the file's name asks for.
pub fn save<F: AsRef<[u8]>>(path: &Path, frames: impl IntoIterator<Item = (u64, F)>) -> io::Result<()> {
    let mut writer = Writer::new(BufWriter::new(File::create(path)?), Format::for_path(path))?;
    for (time, frame) in frames {
        writer.write(time, frame.as_ref(), 0, &[1])?;
    }
    writer.finish().map(drop)
}

/// Reads the time and the bytes of every record of a small capture. Damage is an error.
pub fn load(path: &Path) -> Result<Vec<(u64, Vec<u8>)>, Error> {
    let mut reader = Reader::new(File::open(path)?)?;
    let mut records = Vec::new();
    while reader.read(|record| records.push((record.time, record.data.to_vec())))? {}
    Ok(records)
}
