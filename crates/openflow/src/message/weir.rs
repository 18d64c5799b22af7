//! weir's own messages, as docs/experimenter.md describes them. Each has a fixed part and then properties, of which a
//! reader skips those that it does not know.

use std::net::IpAddr;

use super::Experimenter;
use super::layout::{Property, Wire, layout};
use crate::error::{BadRequest, Refusal};
use crate::flow::WEIR;

/// The type of the multipart request and reply.
const CLUSTERS: u32 = 1;

/// An IEEE 754 double. Two are equal if their bits are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Real(pub f64);

impl PartialEq for Real {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Real {}

impl Wire for Real {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(Self(f64::from_bits(Wire::take(bytes)?)))
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.0.to_bits().put(out);
    }
}

layout! {
    /// Replaces the one before.
    Subscription {
        topics: u32,
        /// How much of an alert's packet is wanted.
        max_len: u16 => 2,
        properties: Vec<Property>,
    }

    Alert {
        dpid: u64,
        /// In nanoseconds since 1970.
        time: u64,
        cookie: u64,
        value: Real,
        /// How many alerts it stands for.
        count: u64,
        in_port: u32,
        gid: u32,
        signature_id: u32,
        severity: u8,
        flags: u8 => 2,
        about: Particulars,
    }

    /// One security action that counts, and what it measures in its cluster.
    ClusterStats [length at 0, else BadRequest::BadLen] {
        priority: u16,
        table: u8,
        /// 0 for nothing, 1 for the source address, 2 for the destination.
        by: u8,
        /// 0 for alert, 1 for discard, 2 for redirect, 3 for quarantine.
        policy: u8,
        flags: u8,
        cookie: u64,
        threshold: Real,
        /// In nanoseconds.
        window: u64,
        about: Particulars,
    }
}

impl Alert {
    /// The packet was discarded or redirected.
    pub const BLOCKED: u8 = 1;
}

impl ClusterStats {
    /// Only some of the addresses under the threshold were looked at.
    pub const PARTIAL: u8 = 1;

    pub fn request() -> Experimenter {
        Self::reply(Vec::new())
    }

    pub(crate) fn is_requested_by(request: &Experimenter) -> bool {
        (request.id, request.kind) == (WEIR, CLUSTERS)
    }

    pub fn reply(all: Vec<Self>) -> Experimenter {
        Experimenter { id: WEIR, kind: CLUSTERS, data: all.to_bytes() }
    }

    pub fn of_reply(reply: &Experimenter) -> Result<Vec<Self>, Refusal> {
        if Self::is_requested_by(reply) { Wire::take_whole(&reply.data) } else { Err(reply.unknown()) }
    }
}

macro_rules! particulars {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $kind:literal,)*) => {
        /// The properties of all of weir's messages.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Particulars {
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        impl Wire for Particulars {
            fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
                let all: Vec<Property> = Wire::take(bytes)?;
                Ok(Self { $($field: Property::find(&all, $kind)?,)* })
            }

            fn put(&self, out: &mut Vec<u8>) {
                $(Property::put_some($kind, &self.$field, out);)*
            }
        }
    };
}

particulars! {
    detector: String = 1,
    cluster: u32 = 2,
    signature: String = 3,
    category: String = 4,
    source: IpAddr = 5,
    destination: IpAddr = 6,
    protocol: u8 = 7,
    source_port: u16 = 8,
    destination_port: u16 = 9,
    flow_id: u64 = 10,
    /// Before it was cut.
    packet_len: u32 = 11,
    packet: Vec<u8> = 12,
    /// The one that sets the threshold.
    parameter: String = 13,
    redirect_port: u32 = 14,
    /// The highest few, the highest first.
    levels: Vec<Level> = 15,
}

layout! {
    Level {
        value: Real,
        /// IPv4 addresses are mapped.
        address: [u8; 16],
        port: u16,
        flags: u8 => 5,
    }
}

impl Level {
    const HAS_ADDRESS: u8 = 1;
    const HAS_PORT: u8 = 2;

    pub fn new(value: f64, address: Option<IpAddr>, port: Option<u16>) -> Self {
        let flags = address.map_or(0, |_| Self::HAS_ADDRESS) | port.map_or(0, |_| Self::HAS_PORT);
        let address = match address {
            None => [0; 16],
            Some(IpAddr::V4(address)) => address.to_ipv6_mapped().octets(),
            Some(IpAddr::V6(address)) => address.octets(),
        };
        Self { value: Real(value), address, port: port.unwrap_or(0), flags }
    }
}
