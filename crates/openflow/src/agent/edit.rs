//! What changes to flows, groups and meters have in common, alone or in a bundle.

use std::sync::Arc;

use weir_engine::{Action, PacketOut, Rule, Tables, port};

use super::Agent;
use super::requests::Call;
use crate::Vocabulary;
use crate::error::{BadAction, BadRequest, MeterModFailed, Refusal};
use crate::flow::{Place, WireAction};
use crate::message::numbers::{NO_BUFFER, flow};
use crate::message::{self, Bucket};

const ETHERNET_HEADER_BYTES: usize = 14;

/// A removed flow that controllers are to hear of.
pub(super) struct Gone {
    pub number: u32,
    pub rule: Arc<Rule>,
    pub reason: u8,
}

impl Gone {
    pub fn if_wanted(number: u32, rule: Arc<Rule>, reason: u8) -> Option<Self> {
        (rule.life.flags & flow::SEND_REMOVED != 0).then_some(Self { number, rule, reason })
    }
}

/// What the agent notes beside the tables, if the changes succeed.
#[derive(Default)]
pub(super) struct Journal {
    gone: Vec<Gone>,
    /// None for a group that was deleted.
    pub buckets: Vec<(u32, Option<Vec<Bucket>>)>,
}

pub(super) struct Edit<'a> {
    pub tables: &'a mut Tables,
    pub vocabulary: &'a mut Vocabulary<'static>,
    pub journal: &'a mut Journal,
    pub origin: &'a Arc<str>,
    born: u64,
    pub now: u64,
}

impl Agent {
    /// Unless `is_atomic`, `changes` must fail before it changes anything.
    pub(super) fn edit<T, E>(
        &mut self,
        now: u64,
        is_atomic: bool,
        changes: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut journal = Journal::default();
        let (vocabulary, origin, born) = (&mut self.vocabulary, &self.origin, self.born);
        let run = |tables: &mut _| changes(&mut Edit { tables, vocabulary, journal: &mut journal, origin, born, now });
        let outcome = if is_atomic { self.tables.atomically(run) } else { run(&mut self.tables) }?;
        self.gone.append(&mut journal.gone);
        for (id, buckets) in journal.buckets {
            match buckets {
                Some(buckets) => self.buckets.insert(id, buckets),
                None => self.buckets.remove(&id),
            };
        }
        Ok(outcome)
    }

    /// The answer to the packet should find the flows that were sent before it.
    pub(super) fn send_packet(&mut self, call: &mut Call, packet: PacketOut) {
        self.flush(call.now, call.device);
        call.device.send(packet);
        self.is_settled = false;
    }
}

impl Edit<'_> {
    /// The time of an entry that a controller modifies. One from a file becomes the controller's, and keeps its age.
    pub fn adopted(&self, since: u64) -> u64 {
        if since == 0 { self.born } else { since }
    }

    pub fn remove(&mut self, numbers: impl IntoIterator<Item = u32>, reason: u8) {
        let removed = |number| Gone::if_wanted(number, self.tables.remove(number)?, reason);
        self.journal.gone.extend(numbers.into_iter().filter_map(removed));
    }

    /// Removes the flows that have such an action.
    pub fn remove_users(&mut self, is_use: impl Fn(&Action) -> bool, reason: u8) {
        let users = self.tables.rules(None).filter(|(_, rule)| every_action(&rule.actions).any(&is_use));
        self.remove(users.map(|(number, _)| number).collect::<Vec<_>>(), reason);
    }

    pub fn check_references(&self, actions: &[Action]) -> Result<(), Refusal> {
        every_action(actions).try_for_each(|action| match *action {
            Action::Group(id) if self.tables.groups().get(id).is_none() => {
                Err(BadAction::BadOutGroup.because(format!("there is no group {id}")))
            }
            Action::Meter(id) if self.tables.meters().get(id).is_none() => {
                Err(MeterModFailed::UnknownMeter.because(format!("there is no meter {id}")))
            }
            _ => Ok(()),
        })
    }

    pub fn packet(&mut self, packet: message::PacketOut) -> Result<PacketOut, Refusal> {
        let message::PacketOut { buffer, in_port, actions, frame } = packet;
        without_buffer(buffer)?;
        if in_port > port::MAX && ![port::CONTROLLER, port::LOCAL, port::ANY].contains(&in_port) {
            return Err(BadRequest::BadPort.into());
        }
        if frame.len() < ETHERNET_HEADER_BYTES {
            return Err(BadRequest::BadPacket.because("the packet is shorter than an Ethernet header"));
        }
        let actions = WireAction::lower_all(&actions, Place::PacketOut, self.vocabulary)?;
        self.check_references(&actions)?;
        Ok(PacketOut { in_port, actions, frame })
    }
}

pub(super) fn without_buffer(buffer: u32) -> Result<(), Refusal> {
    if buffer == NO_BUFFER { Ok(()) } else { Err(BadRequest::BufferUnknown.because("the switch buffers no packets")) }
}

/// Those within others too.
pub(super) fn every_action(actions: &[Action]) -> impl Iterator<Item = &Action> {
    actions.iter().flat_map(Action::within)
}
