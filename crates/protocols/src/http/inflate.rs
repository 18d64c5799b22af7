//! Undoes gzip and deflate as the bytes arrive, within caps.

use flate2::{Decompress, FlushDecompress, Status};

use super::{Limit, Malformed, gzip};
use crate::Footprint;
use crate::reader::Reader;

/// The most layers of compression that are undone.
pub const MAX_ENCODINGS: usize = 2;
/// The most bytes that the layers of one body may inflate to.
pub const MAX_DECODED: u64 = 64 << 20;
/// A body may inflate to this many bytes, whatever its size.
pub const FREE_DECODED: u64 = 256 << 10;
/// Beyond that, it may inflate to this many times its size. One layer of deflate cannot do more, and a page of
/// repeated records comes close.
pub const MAX_RATIO: u64 = 1032;

/// About what zlib holds for a stream: its window and its tables.
const STREAM_MEMORY: usize = 48 << 10;

#[derive(Clone, Copy)]
pub enum Encoding {
    Gzip,
    Deflate,
}

pub enum Output<'a> {
    Data(&'a [u8]),
    Malformed(Malformed),
}

pub struct Inflater {
    /// The outermost comes first.
    layers: Vec<Layer>,
    allowance: Allowance,
}

impl Footprint for Inflater {
    fn footprint(&self) -> usize {
        self.layers.len() * STREAM_MEMORY
    }
}

#[derive(Default)]
struct Allowance {
    received: u64,
    produced: u64,
}

enum Layer {
    /// Senders mislabel formats, so the first two bytes decide.
    Sniffing(Encoding, Vec<u8>),
    GzipHeader(gzip::Header),
    /// With the length of the trailer that follows the stream.
    Inflating(Decompress, usize),
    Trailer(usize),
    /// A stream has ended. Another member of gzip may follow.
    Between(Vec<u8>),
    /// Passes on what is not, or is no longer, a compressed stream.
    Plain,
}

impl Inflater {
    /// The encodings are in the order in which the sender applied them.
    pub fn new(encodings: &[Encoding]) -> Self {
        let layers = encodings.iter().rev().map(|&encoding| Layer::Sniffing(encoding, Vec::new())).collect();
        Self { layers, allowance: Allowance::default() }
    }

    pub fn feed(&mut self, data: &[u8], sink: &mut dyn FnMut(Output)) -> Result<(), Limit> {
        self.allowance.received += data.len() as u64;
        pass(&mut self.layers, data, &mut self.allowance, sink)
    }
}

impl Allowance {
    fn spend(&mut self, bytes: usize) -> Result<(), Limit> {
        self.produced += bytes as u64;
        if self.produced > MAX_DECODED {
            Err(Limit::DecodedSize)
        } else if self.produced > FREE_DECODED + self.received.saturating_mul(MAX_RATIO) {
            Err(Limit::DecodedRatio)
        } else {
            Ok(())
        }
    }
}

fn pass(
    layers: &mut [Layer],
    data: &[u8],
    allowance: &mut Allowance,
    sink: &mut dyn FnMut(Output),
) -> Result<(), Limit> {
    let mut reader = Reader(data);
    while !reader.0.is_empty() {
        let Some((layer, inner)) = layers.split_first_mut() else {
            sink(Output::Data(data));
            break;
        };
        let start = match layer {
            Layer::Plain => return pass(inner, reader.0, allowance, sink),
            Layer::GzipHeader(header) => {
                if header.skip(&mut reader) {
                    *layer = Layer::Inflating(Decompress::new(false), gzip::TRAILER_LENGTH);
                }
                continue;
            }
            Layer::Trailer(left) => {
                *left -= reader.take_up_to(*left).len();
                if *left == 0 {
                    *layer = Layer::Between(Vec::new());
                }
                continue;
            }
            Layer::Inflating(stream, trailer) => {
                if let Some(next) = inflate(stream, *trailer, &mut reader, inner, allowance, sink)? {
                    *layer = next;
                }
                continue;
            }
            Layer::Sniffing(_, start) | Layer::Between(start) => {
                reader.fill(start, 2);
                let &[first, second] = &start[..] else { break };
                [first, second]
            }
        };
        *layer = layer.sniff(start);
        match layer {
            Layer::Plain => sink(Output::Malformed(Malformed::Compression)),
            // Starting a stream is work too, even if it holds nothing.
            _ => allowance.spend(STREAM_MEMORY)?,
        }
        pass(layers, &start, allowance, sink)?;
    }
    Ok(())
}

/// Inflates all of `reader` that belongs to the stream. If the stream is over, returns what takes its place.
fn inflate(
    stream: &mut Decompress,
    trailer: usize,
    reader: &mut Reader,
    inner: &mut [Layer],
    allowance: &mut Allowance,
    sink: &mut dyn FnMut(Output),
) -> Result<Option<Layer>, Limit> {
    let mut out = [0; 8192];
    loop {
        let before = (stream.total_in(), stream.total_out());
        let status = stream.decompress(reader.0, &mut out, FlushDecompress::None);
        let (taken, made) = ((stream.total_in() - before.0) as usize, (stream.total_out() - before.1) as usize);
        reader.take_up_to(taken);
        pass(inner, &out[..made], allowance, sink)?;
        allowance.spend(made)?;
        match status {
            Ok(Status::StreamEnd) => return Ok(Some(Layer::Trailer(trailer))),
            Ok(_) if reader.0.is_empty() && made < out.len() => return Ok(None),
            Ok(_) if taken + made > 0 => {}
            _ => {
                sink(Output::Malformed(Malformed::Compression));
                return Ok(Some(Layer::Plain));
            }
        }
    }
}

impl Layer {
    fn sniff(&self, start: [u8; 2]) -> Self {
        let is_zlib = start[0] & 0x8f == 8 && u16::from_be_bytes(start).is_multiple_of(31);
        match self {
            _ if start == gzip::MAGIC => Self::GzipHeader(gzip::Header::default()),
            Self::Sniffing(..) if is_zlib => Self::Inflating(Decompress::new(true), 0),
            Self::Sniffing(Encoding::Deflate, _) => Self::Inflating(Decompress::new(false), 0),
            _ => Self::Plain,
        }
    }
}
