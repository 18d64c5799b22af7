//! The messages of OpenFlow 1.3, in both directions.
//!
//! Decoding checks lengths and types, and not what the values mean: commands, flags and reasons stay numbers, which
//! [`numbers`] names. So what was decoded encodes to the same bytes, but for padding.

mod additions;
#[cfg(test)]
mod corpus;
mod entries;
mod extensions;
mod layout;
mod multipart;
pub mod numbers;
mod session;
mod switch;
mod weir;

pub use entries::*;
pub use extensions::*;
pub(crate) use layout::Wire;
pub use layout::{Name, Property};
use layout::{put_length, tagged};
pub use multipart::*;
pub use session::*;
pub use switch::*;
pub use weir::*;

use crate::error::{BadRequest, Refusal};

/// OpenFlow 1.3.
pub const VERSION: u8 = 4;
pub const HEADER_BYTES: usize = 8;
pub const MAX_MESSAGE_BYTES: usize = u16::MAX as usize;

tagged! {
    Body: u8 {
        Hello(hello: Hello) = 0,
        Error(error: ErrorMessage) = 1,
        EchoRequest(data: Vec<u8>) = 2,
        EchoReply(data: Vec<u8>) = 3,
        Experimenter(message: Experimenter) = 4,
        FeaturesRequest = 5,
        FeaturesReply(features: Features) = 6,
        GetConfigRequest = 7,
        GetConfigReply(config: Config) = 8,
        SetConfig(config: Config) = 9,
        PacketIn(packet: PacketIn) = 10,
        FlowRemoved(flow: FlowRemoved) = 11,
        PortStatus(status: PortStatus) = 12,
        PacketOut(packet: PacketOut) = 13,
        FlowMod(change: FlowMod) = 14,
        GroupMod(change: GroupMod) = 15,
        PortMod(change: PortMod) = 16,
        TableMod(change: TableMod) = 17,
        MultipartRequest(part: Part<Request>) = 18,
        MultipartReply(part: Part<Reply>) = 19,
        BarrierRequest = 20,
        BarrierReply = 21,
        QueueConfigRequest(request: Subject) = 22,
        QueueConfigReply(config: QueueConfig) = 23,
        RoleRequest(role: Role) = 24,
        RoleReply(role: Role) = 25,
        GetAsyncRequest = 26,
        GetAsyncReply(config: AsyncConfig) = 27,
        SetAsync(config: AsyncConfig) = 28,
        MeterMod(change: MeterMod) = 29,
    }
}

/// What the messages of all versions begin with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub version: u8,
    pub kind: u8,
    pub length: u16,
    pub xid: u32,
}

impl Header {
    /// None if there are too few bytes.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let &[version, kind, high, low, a, b, c, d] = bytes.first_chunk()?;
        Some(Self { version, kind, length: u16::from_be_bytes([high, low]), xid: u32::from_be_bytes([a, b, c, d]) })
    }
}

/// The first message of a stream, or None if it is not all there yet. After an error the stream cannot be followed.
pub fn frame(stream: &[u8]) -> Result<Option<&[u8]>, Refusal> {
    match Header::of(stream).map(|header| usize::from(header.length)) {
        Some(length @ ..HEADER_BYTES) => {
            Err(BadRequest::BadLen.because(format!("a message claims a length of {length} bytes")))
        }
        length => Ok(length.and_then(|length| stream.get(..length))),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Only a hello or an error can have another than [`VERSION`].
    pub version: u8,
    pub xid: u32,
    pub body: Body,
}

impl Message {
    pub fn new(xid: u32, body: impl Into<Body>) -> Self {
        Self { version: VERSION, xid, body: body.into() }
    }

    /// `bytes` are one message, as [`frame`] gives it.
    pub fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        let header = Header::of(bytes).filter(|header| usize::from(header.length) == bytes.len());
        let Header { version, kind, xid, .. } = header.ok_or(BadRequest::BadLen)?;
        let is_in_every_version = matches!(kind, numbers::kind::HELLO | numbers::kind::ERROR);
        if version != VERSION && !is_in_every_version {
            return Err(BadRequest::BadVersion.into());
        }
        let body = Body::take_tagged(kind, &bytes[HEADER_BYTES..])?.ok_or(BadRequest::BadType)?;
        Ok(Self { version, xid, body })
    }

    /// Appends the message, unless it is too long for one.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let start = out.len();
        [self.version, self.body.tag(), 0, 0].put(out);
        self.xid.put(out);
        self.body.put_untagged(out);
        if out.len() - start > MAX_MESSAGE_BYTES {
            out.truncate(start);
            return Err(BadRequest::BadLen.because("it does not fit into one message"));
        }
        put_length(out, start, 2);
        Ok(())
    }
}

impl From<Extension> for Body {
    fn from(extension: Extension) -> Self {
        Body::Experimenter(extension.into())
    }
}

impl From<Request> for Body {
    fn from(body: Request) -> Self {
        Body::MultipartRequest(Part { more: false, body })
    }
}
