//! One set of identities. [`weir_facts`] has the rules, and this has the traffic.
//!
//! What a switch learns is put to the controller's own tables, and goes to all if it stands. Nothing is stored, since the
//! switches have it all. One that joins is given a digest. If its own differs, it waits for its turn to *recite* what it
//! has, and is then given the whole.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use weir_engine::SECOND;
use weir_facts::{Notice, Party, Weight};
use weir_protocols::lldp;
use weir_wire::build::Mac;
use weir_wire::{Field, Frame, Headers, Meta, mac};

use super::{Member, Premises, listeners, listens};
use crate::note::Note;
use crate::{Context, Dpid, Event, Heard, Jack, Packet, Part};

/// Each side sends one such note in a tick.
const IN_ONE_NOTE: usize = 2048;
/// How long a switch may be silent in its turn.
const PATIENCE: u64 = 5 * SECOND;
/// The devices with identities that one port may have had, and has no more. A host cannot fill the tables by inventing them.
const MAX_DEPARTED: usize = crate::hosts::MAX_HOSTS_AT_PORT;
const MAX_LLDP_BYTES: usize = 1514;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Word {
    /// From the controller.
    Compare(u64),
    Recite,
    Accepted(Vec<Notice>),
    /// From a switch.
    Learned(Vec<Notice>),
    Differs,
    Recited {
        notices: Vec<Notice>,
        is_last: bool,
    },
}

pub struct Identities {
    all: weir_facts::Identities,
    /// Where each MAC address was when it last claimed something.
    homes: BTreeMap<Mac, Jack>,
    hosts_revision: u64,
    /// LLDP from a host that was not located yet.
    early: BTreeMap<Jack, (Mac, Vec<u8>)>,
    /// Those that have joined in this term.
    met: BTreeSet<Dpid>,
    to_compare: BTreeSet<Dpid>,
    waiting: VecDeque<Dpid>,
    turn: Option<Turn>,
}

struct Turn {
    switch: Dpid,
    deadline: u64,
    has_added: bool,
    /// What it is yet to be given, once it has recited.
    rest: Option<VecDeque<Notice>>,
}

impl Default for Identities {
    fn default() -> Self {
        let (all, homes, early, met, to_compare, waiting) = Default::default();
        let identities = Self { all, homes, hosts_revision: 0, early, met, to_compare, waiting, turn: None };
        identities.all.share(Party::Controller);
        identities
    }
}

/// Whatever their order and their times.
fn digest(notices: &[Notice]) -> u64 {
    let of_one = |notice: &Notice| {
        let mut hasher = DefaultHasher::new();
        if let Notice::Claim { via, claim, .. } = notice {
            (via, claim.essence()).hash(&mut hasher);
        }
        hasher.finish()
    };
    notices.iter().map(of_one).fold(0, u64::wrapping_add)
}

impl Part for Identities {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        match *event {
            Event::Joined(switch, _) if listens(context.fabric, switch) => {
                // A digest does not show a renewal that it has missed.
                if self.met.insert(switch) {
                    self.to_compare.insert(switch);
                } else {
                    self.enqueue(switch);
                }
                context.tell(switch, Note::Identities(Word::Accepted(Vec::new())));
            }
            Event::Left(switch) => {
                self.waiting.retain(|&other| other != switch);
                self.turn.take_if(|turn| turn.switch == switch);
            }
            Event::PortChanged(jack) if context.fabric.port(jack).is_none_or(|port| !port.is_up) => {
                self.early.remove(&jack);
                let there = self.homes.iter().filter(|(_, home)| **home == jack);
                self.decree(there.map(|(&mac, _)| Notice::Absent(mac::bits(mac))).collect(), context);
            }
            Event::Packet(packet) if packet.headers.key.eth_type() == lldp::ETHER_TYPE => {
                self.hear_lldp(&packet, context)
            }
            Event::Note(switch, Note::Identities(word)) => self.hear(switch, word, context),
            Event::Tick => self.tick(context),
            _ => {}
        }
        Heard::PassOn
    }

    /// A host that has moved is forgotten before its frames pass at the new port.
    fn prepare(&mut self, context: &mut Context) {
        let fabric = &*context.fabric;
        self.met.retain(|switch| fabric.switches.contains_key(switch));
        if std::mem::replace(&mut self.hosts_revision, fabric.revisions.hosts) == self.hosts_revision {
            return;
        }
        let (mut moved, mut departed) = (Vec::new(), BTreeMap::<Jack, usize>::new());
        self.homes.retain(|mac, home| {
            let Some(host) = fabric.hosts.get(mac) else {
                let count = departed.entry(*home).or_default();
                let is_known = self.all.knows(mac::bits(*mac));
                *count += usize::from(is_known);
                moved.extend((is_known && *count > MAX_DEPARTED).then_some(Notice::Moved(mac::bits(*mac))));
                return is_known && *count <= MAX_DEPARTED;
            };
            if std::mem::replace(home, host.at) != host.at {
                moved.push(Notice::Moved(mac::bits(*mac)));
            }
            true
        });
        let is_located =
            |jack: &Jack, (mac, _): &mut (Mac, _)| fabric.hosts.get(mac).is_some_and(|host| host.at == *jack);
        let located: Vec<_> = self.early.extract_if(.., is_located).collect();
        self.decree(moved, context);
        located.into_iter().for_each(|(_, (_, frame))| self.read_lldp(frame, context.now));
    }
}

impl Identities {
    pub fn all(&self) -> &weir_facts::Identities {
        &self.all
    }

    /// Anyone can write any sender into LLDP, which does not pass the table of sources.
    fn hear_lldp(&mut self, &Packet { from, frame, headers, .. }: &Packet, context: &Context) {
        let sender = headers.key.mac(Field::EthSrc);
        if context.fabric.port(from).is_none_or(|port| port.entry.is_none()) || frame.len() > MAX_LLDP_BYTES {
            return;
        }
        match context.fabric.hosts.get(&sender) {
            Some(host) if host.at == from => self.read_lldp(frame.to_vec(), context.now),
            _ => drop(self.early.insert(from, (sender, frame.to_vec()))),
        }
    }

    fn read_lldp(&self, mut bytes: Vec<u8>, now: u64) {
        let frame = Frame::new(&mut bytes, 0, Meta::default());
        self.all.observe(&weir_wire::Packet::new(&frame, &Headers::of(&frame)), now, &Default::default());
    }

    fn hear(&mut self, switch: Dpid, word: &Word, context: &mut Context) {
        let now = context.now;
        let is_claim = |notice: &&Notice| matches!(notice, Notice::Claim { .. });
        match word {
            Word::Learned(notices) => {
                notices.iter().filter(is_claim).for_each(|notice| _ = self.all.hear(notice, Weight::Sighting, now));
            }
            Word::Differs => self.enqueue(switch),
            Word::Recited { notices, is_last } => {
                let Some(turn) = self.turn.as_mut().filter(|turn| turn.switch == switch && turn.rest.is_none()) else {
                    return;
                };
                let added = notices.iter().filter(is_claim).filter(|notice| self.all.hear(notice, Weight::Memory, now));
                let added: Vec<_> = added.cloned().collect();
                (turn.deadline, turn.has_added) = (now + PATIENCE, turn.has_added || !added.is_empty());
                turn.rest = is_last.then(|| self.all.notices(now).into());
                self.settle(&added, context);
            }
            Word::Compare(_) | Word::Recite | Word::Accepted(_) => {}
        }
    }

    fn enqueue(&mut self, switch: Dpid) {
        if !self.waiting.contains(&switch) {
            self.waiting.push_back(switch);
        }
    }

    fn settle(&mut self, notices: &[Notice], context: &Context) {
        for notice in notices {
            if let Notice::Claim { via, .. } = *notice
                && let Some(host) = context.fabric.hosts.get(&mac::from_bits(via))
            {
                self.homes.entry(mac::from_bits(via)).or_insert(host.at);
            }
        }
    }

    /// What is still in the journal is older, and must not undo it.
    fn decree(&mut self, notices: Vec<Notice>, context: &mut Context) {
        if !notices.is_empty() {
            self.pass_on(usize::MAX, context);
            notices.iter().for_each(|notice| _ = self.all.hear(notice, Weight::Ruling, context.now));
            self.tell_all(&notices, context);
        }
    }

    fn pass_on(&mut self, limit: usize, context: &mut Context) {
        let (notices, has_lost) = self.all.take_notices(limit, context.now);
        self.settle(&notices, context);
        self.tell_all(&notices, context);
        if has_lost {
            self.to_compare.extend(listeners(context.fabric));
        }
    }

    fn tell_all(&mut self, notices: &[Notice], context: &mut Context) {
        for some in notices.chunks(IN_ONE_NOTE) {
            for switch in listeners(context.fabric) {
                match &mut self.turn {
                    Some(Turn { switch: served, rest: Some(rest), .. }) if *served == switch => {
                        rest.extend(some.to_vec())
                    }
                    _ => context.tell(switch, Note::Identities(Word::Accepted(some.to_vec()))),
                }
            }
        }
    }

    fn tick(&mut self, context: &mut Context) {
        let now = context.now;
        self.pass_on(IN_ONE_NOTE, context);
        if let Some(Turn { switch, rest: Some(rest), .. }) = &mut self.turn {
            // More than can come in meanwhile.
            let some = rest.drain(..rest.len().min(2 * IN_ONE_NOTE)).collect();
            context.tell(*switch, Note::Identities(Word::Accepted(some)));
        }
        let is_over = |turn: &mut Turn| turn.rest.as_ref().map_or(now >= turn.deadline, VecDeque::is_empty);
        if let Some(Turn { switch, has_added, rest, .. }) = self.turn.take_if(is_over) {
            if has_added {
                // Most likely they have the same as this one had.
                self.waiting.clear();
                self.to_compare.extend(listeners(context.fabric).into_iter().filter(|&other| other != switch));
            }
            self.to_compare.extend(rest.is_none().then_some(switch));
        }
        if self.turn.is_none() && !self.to_compare.is_empty() {
            let word = Word::Compare(digest(&self.all.notices(now)));
            std::mem::take(&mut self.to_compare)
                .into_iter()
                .for_each(|one| context.tell(one, Note::Identities(word.clone())));
        }
        if self.turn.is_none()
            && let Some(switch) = self.waiting.pop_front()
        {
            self.turn = Some(Turn { switch, deadline: now + PATIENCE, has_added: false, rest: None });
            context.tell(switch, Note::Identities(Word::Recite));
        }
    }
}

#[derive(Default)]
pub struct Informant {
    /// Taken from the journal, with the time, and not told yet.
    untold: Option<(Vec<Notice>, u64)>,
    /// The journal has lost something.
    is_behind: bool,
    to_recite: Option<VecDeque<Notice>>,
}

impl Member for Informant {
    fn hear(&mut self, note: &Note, premises: &dyn Premises) {
        let Note::Identities(word) = note else { return };
        let (identities, now) = (premises.switch().identities(), premises.now());
        identities.share(Party::Switch);
        match word {
            Word::Compare(theirs) => self.is_behind |= digest(&identities.notices(now)) != *theirs,
            Word::Recite => self.to_recite = Some(identities.notices(now).into()),
            Word::Accepted(notices) => {
                notices.iter().for_each(|notice| _ = identities.hear(notice, Weight::Ruling, now))
            }
            Word::Learned(_) | Word::Differs | Word::Recited { .. } => {}
        }
    }

    fn tick(&mut self, premises: &dyn Premises) {
        let (tell, now) = (|word| premises.tell(&Note::Identities(word)), premises.now());
        let (notices, taken) = self.untold.take().unwrap_or_else(|| {
            let (notices, has_lost) = premises.switch().identities().take_notices(IN_ONE_NOTE, now);
            self.is_behind |= has_lost;
            (notices, now)
        });
        if !notices.is_empty() && !tell(Word::Learned(aged(&notices, now - taken))) {
            self.untold = Some((notices, taken));
            return;
        }
        self.is_behind = self.is_behind && !tell(Word::Differs);
        if let Some(mut rest) = self.to_recite.take() {
            let notices = rest.drain(..rest.len().min(IN_ONE_NOTE)).collect();
            let goes_on = tell(Word::Recited { notices, is_last: rest.is_empty() }) && !rest.is_empty();
            self.to_recite = goes_on.then_some(rest);
        }
    }
}

fn aged(notices: &[Notice], by: u64) -> Vec<Notice> {
    let mut notices = notices.to_vec();
    for notice in &mut notices {
        if let Notice::Claim { seconds, .. } = notice {
            *seconds = seconds.saturating_sub((by / SECOND).try_into().unwrap_or(u32::MAX));
        }
    }
    notices
}
