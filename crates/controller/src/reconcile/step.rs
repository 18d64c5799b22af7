//! The steps of an update. They become bytes only as the switch reads, so a large update takes little memory.

use std::sync::Arc;

use weir_openflow::error::ONF;
use weir_openflow::flow::WEIR;
use weir_openflow::message::numbers::bundle;
use weir_openflow::message::numbers::kind::{EXPERIMENTER, GROUP_MOD};
use weir_openflow::message::{Body, BundleControl, ErrorMessage, Extension, VERSION};

use super::edition::Sheet;
use super::flow::{self, Flow};
use crate::session::{Channel, xid};

/// A session has one bundle at a time.
const BUNDLE_ID: u32 = 1;
const BUNDLE_FLAGS: u16 = bundle::ATOMIC | bundle::ORDERED;
const BUNDLE_ADD: u32 = 2301;
const WRAPPER_BYTES: usize = 24;

/// What stands before a message in a bundle, but for the length.
const WRAPPER: [u8; WRAPPER_BYTES] = {
    let words = [
        u32::from_be_bytes([VERSION, EXPERIMENTER, 0, 0]),
        xid::UPDATE,
        ONF,
        BUNDLE_ADD,
        BUNDLE_ID,
        BUNDLE_FLAGS as u32,
    ];
    let (mut bytes, mut at) = ([0; WRAPPER_BYTES], 0);
    while at < WRAPPER_BYTES {
        bytes[at] = words[at / 4].to_be_bytes()[at % 4];
        at += 1;
    }
    bytes
};

pub enum Step {
    Notes(Arc<Sheet>),
    Bundle(u16),
    Add(Arc<Flow>),
    Remove(Arc<Flow>),
    Change(Box<Body>),
    /// Only keeps the order.
    Barrier,
    /// A barrier that is waited for. The update goes on only if nothing has been refused.
    Gate,
}

impl Step {
    /// False if it is too long for a message.
    pub fn write(self, is_bundled: bool, channel: &mut Channel) -> bool {
        let start = channel.buffer().len();
        let is_wrapped = is_bundled && matches!(self, Self::Add(_) | Self::Remove(_) | Self::Change(_));
        if is_wrapped {
            channel.buffer().extend_from_slice(&WRAPPER);
        }
        let mut fits = true;
        match self {
            Self::Notes(sheet) => channel.buffer().extend_from_slice(&sheet.notes),
            Self::Bundle(command) => fits = channel.send(xid::UPDATE, control(command)),
            Self::Add(flow) => flow.write_addition(channel.buffer()),
            Self::Remove(flow) => flow.write_removal(channel.buffer()),
            Self::Change(body) => fits = channel.send(xid::UPDATE, *body),
            Self::Barrier => fits = channel.send(xid::IGNORED, Body::BarrierRequest),
            Self::Gate => fits = channel.send(xid::UPDATE, Body::BarrierRequest),
        }
        let out = channel.buffer();
        match u16::try_from(out.len() - start) {
            _ if !is_wrapped => return fits,
            Ok(length) if fits => out[start + 2..][..2].copy_from_slice(&length.to_be_bytes()),
            _ => out.truncate(start),
        }
        out.len() > start
    }
}

pub fn control(command: u16) -> Extension {
    Extension::BundleControl(BundleControl { id: BUNDLE_ID, command, flags: BUNDLE_FLAGS, properties: Vec::new() })
}

/// What an error is about, from as much of the request as it repeats.
pub fn subject(ErrorMessage { data, .. }: &ErrorMessage) -> String {
    let is_wrapped = data.get(8..16) == Some(&WRAPPER[8..16]);
    let request = data.get(if is_wrapped { WRAPPER_BYTES } else { 0 }..).unwrap_or_default();
    let word = |at: usize| Some(u32::from_be_bytes(*request.get(at..)?.first_chunk()?));
    match (flow::rank(request), request.get(1), word(12)) {
        (Some((table, priority)), ..) => format!("a flow of priority {priority} in table {table}"),
        (_, Some(&GROUP_MOD), Some(id)) => format!("group {id}"),
        (_, Some(&EXPERIMENTER), _) if word(8) == Some(WEIR) => "its settings".into(),
        _ => "a change".into(),
    }
}
