//! What can be wrong with a capture.

use std::io;

use crate::MAX_RECORD;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty, not a capture")]
    Empty,
    #[error("it is not a pcap or pcapng capture")]
    NotACapture,
    #[error("it is compressed with {0}, and only gzip is read: pipe `{0} -dc` into `weir replay -`")]
    Compressed(&'static str),
    #[error("its file header is unusable: {0}")]
    Header(Damage),
    /// Everything before `offset`, which counts uncompressed bytes, was read and is good.
    #[error("damaged at byte {offset}, after {records} {}: {damage}", if *.records == 1 { "packet" } else { "packets" })]
    Damaged { offset: u64, records: u64, damage: Damage },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("the file is cut off")]
    CutOff,
    #[error("the gzip stream is corrupt ({0})")]
    Gzip(String),
    #[error("format version {0}.{1} is unknown")]
    Version(u16, u16),
    #[error("a record claims {0} bytes, and the limit is {MAX_RECORD}")]
    RecordLength(u32),
    #[error("a block claims an impossible length of {0} bytes")]
    BlockLength(u32),
    #[error("a block ends with another length than it began with")]
    LengthsDiffer,
    #[error("a block is too short for its contents")]
    ShortBlock,
    #[error("a section header has no byte order mark")]
    ByteOrder,
    #[error("a packet names interface {0}, which was not described")]
    UnknownInterface(u32),
    #[error("a section describes more than {0} interfaces")]
    TooManyInterfaces(usize),
    #[error("an interface has the impossible time resolution {0:#04x}")]
    Resolution(u8),
}
