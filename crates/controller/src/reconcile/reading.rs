//! Reading a switch's groups and flows.
//!
//! Lasting flows are not decoded. There may be millions in a fabric, their cookies say all that is needed, and one with
//! actions that are not known here can be removed all the same.

use std::sync::Arc;

use weir_openflow::message::numbers::{command, kind};
use weir_openflow::message::{Body, FlowFilter, FlowStats, GroupDescription, GroupMod, Message, Part, Reply, Request};

use super::edition::Shelf;
use super::flow::Flow;
use crate::session::{Channel, xid};
use crate::{OWN_GROUPS, Owner};

/// Of flows and groups together. A switch that has more is cleared.
const MAX_ENTRIES: usize = 1 << 21;
/// What comes before the records of a reply. The last bit of its flags says that more follow.
const HEAD_BYTES: usize = 16;
const FLAGS: usize = 11;

#[derive(Debug, Default)]
pub struct Inventory {
    /// All but the fleeting ones.
    pub flows: Vec<Arc<Flow>>,
    pub groups: Vec<GroupMod>,
    pub fleeting: Vec<FlowStats>,
    /// Some of it could not be read, so all must go.
    pub has_gaps: bool,
}

impl Inventory {
    /// The flows come last, so that their end is the end of all that was asked.
    pub fn ask(channel: &mut Channel) -> Self {
        channel.send(xid::READ_GROUPS, Request::Groups);
        channel.send(xid::IGNORED, Body::BarrierRequest);
        channel.send(xid::READ_FLOWS, Request::Flows(FlowFilter::all()));
        Self::default()
    }

    /// Takes an answer to either request. True if it is the last.
    pub fn hear(&mut self, xid: u32, message: &[u8], shelf: &mut Shelf) -> bool {
        let parts = message.split_first_chunk::<HEAD_BYTES>().filter(|(head, _)| head[1] == kind::MULTIPART_REPLY);
        let is_read = match (xid, parts) {
            // A switch that knows no groups has none.
            (xid::READ_GROUPS, None) => Some(()),
            _ if self.has_gaps || self.flows.len() + self.groups.len() + self.fleeting.len() > MAX_ENTRIES => None,
            (xid::READ_GROUPS, _) => self.take_groups(message),
            _ => parts.and_then(|(head, records)| self.take_flows(head, records, shelf)),
        };
        if is_read.is_none() {
            *self = Self { has_gaps: true, ..Self::default() };
        }
        xid == xid::READ_FLOWS && parts.is_none_or(|(head, _)| head[FLAGS] & 1 == 0)
    }

    fn take_groups(&mut self, message: &[u8]) -> Option<()> {
        let Reply::Groups(groups) = decode(message)? else { return None };
        let group = |GroupDescription { kind, id, buckets }| GroupMod { command: command::ADD, kind, id, buckets };
        self.groups.extend(groups.into_iter().filter(|it| !OWN_GROUPS.contains(&it.id)).map(group));
        Some(())
    }

    fn take_flows(&mut self, head: &[u8; HEAD_BYTES], mut records: &[u8], shelf: &mut Shelf) -> Option<()> {
        while !records.is_empty() {
            let record = records.split_off(..usize::from(u16::from_be_bytes(*records.first_chunk()?)))?;
            let flow = Flow::found(record)?;
            let is_fleeting = Owner::of(flow.cookie).is_some_and(|owner| owner != Owner::Program);
            match is_fleeting.then(|| decode(&alone(head, record))).flatten() {
                Some(Reply::Flows(flows)) => self.fleeting.extend(flows),
                _ => self.flows.push(shelf.share(flow)),
            }
        }
        Some(())
    }
}

/// A reply with only this record.
fn alone(head: &[u8; HEAD_BYTES], record: &[u8]) -> Vec<u8> {
    [&head[..2], &((HEAD_BYTES + record.len()) as u16).to_be_bytes(), &head[4..], record].concat()
}

fn decode(message: &[u8]) -> Option<Reply> {
    if let Body::MultipartReply(Part { body, .. }) = Message::decode(message).ok()?.body { Some(body) } else { None }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use weir_openflow::flow::{Instruction, WireMatch};
    use weir_openflow::message::FlowMod;
    use weir_openflow::message::numbers::flow;

    use super::*;

    fn listing() -> (FlowStats, Vec<u8>) {
        let (matches, instructions) = (WireMatch::of_context(3, &[]), vec![Instruction::GotoTable(9)]);
        let flow = FlowStats { table: 4, priority: 0x1234, cookie: 77, matches, instructions, ..FlowStats::default() };
        let (body, mut bytes) = (Reply::Flows(vec![flow.clone()]), Vec::new());
        Message::new(xid::READ_FLOWS, Body::MultipartReply(Part { more: false, body })).encode(&mut bytes).unwrap();
        (flow, bytes)
    }

    #[test]
    fn a_flow_with_unknown_instructions_can_be_removed() {
        let (FlowStats { table, priority, cookie, matches, .. }, mut bytes) = listing();
        let kind = bytes.len() - 7;
        bytes[kind] = 99;
        assert!(Message::decode(&bytes).is_err());
        let (mut found, mut removal) = (Inventory::default(), Vec::new());
        assert!(found.hear(xid::READ_FLOWS, &bytes, &mut Shelf::default()));
        found.flows[0].write_removal(&mut removal);
        let expected =
            FlowMod { table, priority, cookie, cookie_mask: !0, matches, ..FlowMod::new(flow::DELETE_STRICT) };
        assert_eq!(Message::decode(&removal).unwrap().body, Body::FlowMod(expected));
    }

    proptest! {
        #[test]
        fn a_damaged_listing_gives_its_flow_or_a_gap(at in HEAD_BYTES..88, byte: u8, length in HEAD_BYTES + 1..200) {
            let ((_, mut bytes), mut found) = (listing(), Inventory::default());
            bytes[at] = byte;
            bytes.truncate(length);
            prop_assert!(found.hear(xid::READ_FLOWS, &bytes, &mut Shelf::default()));
            prop_assert_eq!(found.flows.len() + found.fleeting.len(), usize::from(!found.has_gaps));
            found.flows.iter().for_each(|flow| flow.write_removal(&mut Vec::new()));
        }
    }
}
