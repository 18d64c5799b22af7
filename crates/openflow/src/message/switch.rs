//! The messages about the switch, its ports and its packets.

use weir_wire::build::Mac;

use super::layout::{Name, Wire, cut, layout};
use crate::error::{BadRequest, Refusal};
use crate::flow::{WireAction, WireMatch};

layout! {
    Features {
        dpid: u64,
        buffers: u32,
        tables: u8,
        auxiliary_id: u8 => 2,
        capabilities: u32 => 4,
    }

    Config {
        flags: u16,
        miss_send_len: u16,
    }

    PortDescription {
        number: u32 => 4,
        mac: Mac => 2,
        name: Name<16>,
        config: u32,
        state: u32,
        current: u32,
        advertised: u32,
        supported: u32,
        peer: u32,
        /// In kbit/s.
        speed: u32,
        max_speed: u32,
    }

    PortStatus {
        reason: u8 => 7,
        port: PortDescription,
    }

    PortMod {
        number: u32 => 4,
        mac: Mac => 2,
        config: u32,
        mask: u32,
        advertise: u32 => 4,
    }

    TableMod {
        table: u8 => 3,
        config: u32,
    }

    /// The port, group or meter that a request is about.
    Subject {
        id: u32 => 4,
    }

    QueueConfig {
        port: u32 => 4,
        queues: Vec<QueueDescription>,
    }

    QueueDescription [length at 8, else BadRequest::BadLen] {
        id: u32,
        port: u32 => 8,
        properties: Vec<QueueProperty>,
    }

    QueueProperty [length at 2, else BadRequest::BadLen] {
        kind: u16 => 6,
        /// A rate, in thousandths of the port's, is in the upper half. An experimenter's id is the whole.
        value: u32 => 4,
        data: Vec<u8>,
    }

    PacketIn {
        buffer: u32,
        total_len: u16,
        reason: u8,
        table: u8,
        cookie: u64,
        matches: WireMatch => 2,
        frame: Vec<u8>,
    }
}

impl QueueProperty {
    pub fn of_rate(kind: u16, rate: u16) -> Self {
        Self { kind, value: u32::from(rate) << 16, data: Vec::new() }
    }

    pub fn rate(&self) -> u16 {
        (self.value >> 16) as u16
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PacketOut {
    pub buffer: u32,
    pub in_port: u32,
    pub actions: Vec<WireAction>,
    pub frame: Vec<u8>,
}

impl Wire for PacketOut {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let (buffer, in_port, length) = (Wire::take(bytes)?, Wire::take(bytes)?, u16::take(bytes)?);
        cut(bytes, 6)?;
        let actions = Wire::take_whole(cut(bytes, length.into())?)?;
        Ok(Self { buffer, in_port, actions, frame: Wire::take(bytes)? })
    }

    fn put(&self, out: &mut Vec<u8>) {
        let actions = self.actions.to_bytes();
        self.buffer.put(out);
        self.in_port.put(out);
        (actions.len() as u16).put(out);
        [0; 6].put(out);
        actions.put(out);
        self.frame.put(out);
    }
}
