//! A session while this controller is the switch's master.

use std::collections::{BTreeMap, VecDeque};

use weir_engine::port;
use weir_openflow::flow::WireAction;
use weir_openflow::message::numbers::{self, topic};
use weir_openflow::message::{
    Body, Config, Extension, Message, Part, PortDescription, QueueStats, Reply, Request, Subscription,
};

use super::{Channel, News, xid};
use crate::note::{Joiner, Note};
use crate::reconcile::Reconciler;
use crate::{Port, Tally};

const MAX_PORTS: usize = 65_536;
/// A longer list is ignored, since a piece of it would show queues as missing.
const MAX_QUEUES: usize = 65_536;
/// With more than this to read, a switch's packet-ins are dropped, and so are packet-outs for it.
const BUSY_BYTES: usize = 2 << 20;
/// With more than this, it is given up.
const HOPELESS_BYTES: usize = 32 << 20;
/// The notes that are kept while its tables are read.
const MAX_EARLY_NOTES: usize = 64;

pub struct Mastery {
    pub reconciler: Reconciler,
    /// They have no entries yet.
    pub ports: BTreeMap<u32, Port>,
    /// The parts know of it.
    pub has_joined: bool,
    pub early_notes: Vec<Note>,
    /// Orders, each with the round whose changes must come first.
    held: VecDeque<(u64, Vec<u8>)>,
    held_bytes: usize,
    joiner: Joiner,
    /// From the parts of a reply whose last is still to come.
    queues: Vec<QueueStats>,
}

impl Mastery {
    pub fn begin(is_weir: bool, channel: &mut Channel, now: u64) -> Self {
        channel.send(xid::IGNORED, Body::SetConfig(Config { flags: 0, miss_send_len: u16::MAX }));
        if is_weir {
            let topics = topic::ALERTS | topic::DETAILS | topic::NOTES;
            channel.send(xid::IGNORED, Extension::Subscribe(Subscription { topics, ..Subscription::default() }));
        }
        channel.send(xid::PORTS, Request::Ports);
        let (ports, has_joined, early_notes, held, held_bytes, joiner, queues) = Default::default();
        Self {
            reconciler: Reconciler::begin(channel, now),
            ports,
            has_joined,
            early_notes,
            held,
            held_bytes,
            joiner,
            queues,
        }
    }

    /// Sends it once the switch has been through a round. Orders keep their order, but for packets that meet no table.
    pub fn order(&mut self, round: u64, body: Body, channel: &mut Channel, tally: &mut Tally) {
        let meets_tables = |action: &WireAction| matches!(action, WireAction::Output { port: port::TABLE, .. });
        let (is_packet, may_overtake) = match &body {
            Body::PacketOut(packet) => (true, !packet.actions.iter().any(meets_tables)),
            _ => (false, false),
        };
        let mut bytes = Vec::new();
        if is_packet && self.is_busy(channel) {
            tally.shed += 1;
        } else if self.reconciler.is_through(round) && (may_overtake || self.held.is_empty()) {
            tally.shed += u64::from(!channel.send(xid::ORDER, body));
        } else if Message::new(xid::ORDER, body).encode(&mut bytes).is_ok() {
            self.held_bytes += bytes.len();
            self.held.push_back((round, bytes));
        } else {
            tally.shed += 1;
        }
    }

    /// An error ends the session.
    pub fn pump(&mut self, channel: &mut Channel, tally: &mut Tally, now: u64) -> Result<(), &'static str> {
        self.reconciler.pump(channel, tally, now);
        while let Some((_, bytes)) = self.held.pop_front_if(|(round, _)| self.reconciler.is_through(*round)) {
            self.held_bytes -= bytes.len();
            channel.buffer().extend_from_slice(&bytes);
        }
        if channel.output().len() + self.held_bytes > HOPELESS_BYTES { Err("it reads too slowly") } else { Ok(()) }
    }

    pub fn hear(&mut self, xid: u32, body: Body, channel: &mut Channel, tally: &mut Tally, now: u64) -> Option<News> {
        match (xid, body) {
            (_, Body::PacketIn(packet)) => {
                let is_taken = self.has_joined && !self.is_busy(channel);
                (tally.packet_ins, tally.shed) = (tally.packet_ins + 1, tally.shed + u64::from(!is_taken));
                is_taken.then_some(News::Packet(packet))
            }
            (_, Body::PortStatus(status)) => {
                if status.reason == numbers::port::DELETED {
                    self.ports.remove(&status.port.number);
                } else {
                    self.keep(&status.port);
                }
                Some(News::PortChanged(status.port.number))
            }
            (xid::PORTS, Body::MultipartReply(part)) => {
                let Reply::Ports(ports) = part.body else { return None };
                ports.iter().for_each(|port| self.keep(port));
                None
            }
            (_, Body::FlowRemoved(flow)) => Some(News::FlowRemoved(flow)),
            (xid::ORDER, Body::MultipartReply(Part { more, body: Reply::Queues(some) })) => {
                self.queues.extend(some.into_iter().take(MAX_QUEUES + 1 - self.queues.len()));
                let all = (!more).then(|| std::mem::take(&mut self.queues))?;
                (all.len() <= MAX_QUEUES).then_some(News::Reply(Reply::Queues(all)))
            }
            (xid::ORDER, Body::MultipartReply(part)) => Some(News::Reply(part.body)),
            (xid::ORDER, Body::BarrierReply) => Some(News::Confirmed),
            (xid::ORDER, Body::Error(error)) => {
                tally.refused += 1;
                Some(News::Refused(error))
            }
            (xid, body) => self.reconciler.hear(xid, body, channel, tally, now),
        }
    }

    pub fn hear_extension(&mut self, xid: u32, extension: Extension, channel: &mut Channel) -> Option<News> {
        match extension {
            Extension::Alert(alert) => return Some(News::Alert(Box::new(alert))),
            Extension::Note(piece) => match self.joiner.join(&piece)? {
                note if self.has_joined => return Some(News::Note(note)),
                note if self.early_notes.len() < MAX_EARLY_NOTES => self.early_notes.push(note),
                _ => {}
            },
            Extension::BundleControl(_) if xid == xid::BUNDLE_TRIAL => self.reconciler.use_bundles(channel),
            Extension::Detail(text) if xid == xid::UPDATE => self.reconciler.hear_detail(text),
            _ => {}
        }
        None
    }

    fn is_busy(&self, channel: &Channel) -> bool {
        channel.output().len() + self.held_bytes > BUSY_BYTES
    }

    fn keep(&mut self, port: &PortDescription) {
        let is_up = port.config & numbers::port::DOWN == 0 && port.state & numbers::port::LINK_DOWN == 0;
        let has_room = self.ports.len() < MAX_PORTS || self.ports.contains_key(&port.number);
        if port.number <= port::MAX && has_room {
            self.ports.insert(port.number, Port { name: port.name.text().into(), mac: port.mac, is_up, entry: None });
        }
    }
}
