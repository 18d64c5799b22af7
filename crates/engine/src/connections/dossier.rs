//! What is known of a connection, and the labels that follow from that.
//!
//! A dossier is *open* while its study wants packets. The connection then has no shortcuts and is lent to no tier. Its
//! labels are looked up again only when its facts or the rules have changed, and its names when their stamp has.
//!
//! A study for which the budget has no room is *starved*. It ends, but its dossier stays open, since nobody can say what
//! the connection's data would have shown.

use weir_facts::{App, Condition, Facts, Identities, Sender, Settings, Sight, Study, Transaction};
use weir_wire::numbers::ip;
use weir_wire::{Address, Packet};

use super::{Connection, Connections, Phase, Side};
use crate::budget::{Account, Claim};
use crate::{Event, Exchange, Pipeline, Reason};

#[derive(Default)]
pub struct Dossier {
    facts: Facts,
    study: Option<Box<Study>>,
    /// For what the study keeps.
    account: Option<Account>,
    is_starved: bool,
    /// Counts the changes of the facts.
    revision: u32,
    /// That of the identities when the names were looked up.
    stamp: Option<u32>,
    /// The MAC address that its client sends from.
    sender: Option<u64>,
    labels: Box<[u64]>,
    /// The edition of the pipeline's labels and the revision for which the labels were looked up.
    labelled: (u64, u32),
    /// Its packets have been to another connection first, which reports their transactions.
    is_silent: bool,
}

/// A packet for a study.
pub struct Evidence<'a> {
    pub packet: Packet<'a>,
    pub side: Side,
    pub now: u64,
    pub is_valid: bool,
    pub is_first_visit: bool,
}

impl Dossier {
    /// An application that is undecided is studied if `studies`, and is unknown otherwise.
    pub(super) fn new(mut facts: Facts, studies: bool) -> Box<Self> {
        let study = (studies && facts.app.is_none()).then(Box::default);
        facts.app = facts.app.or(study.is_none().then_some(App::Unknown));
        Box::new(Self { facts, study, ..Self::default() })
    }

    /// A study cannot be copied, so the copy's starts afresh.
    pub(super) fn copy(&self) -> Box<Self> {
        let Self { stamp, sender, is_starved, .. } = *self;
        Box::new(Self { stamp, sender, is_starved, ..*Self::new(self.facts.clone(), true) })
    }

    pub(super) fn is_open(&self) -> bool {
        self.study.is_some() || self.is_starved
    }

    fn end_study(&mut self, transactions: &mut Vec<Transaction>) {
        self.account = None;
        self.change(|facts, study| study.take().map(|mut study| study.finish(facts, transactions)));
    }

    fn change<T>(&mut self, how: impl FnOnce(&mut Facts, &mut Option<Box<Study>>) -> T) -> T {
        let before = self.facts.clone();
        let outcome = how(&mut self.facts, &mut self.study);
        self.revision = self.revision.wrapping_add((self.facts != before).into());
        outcome
    }
}

impl Connection {
    pub fn facts(&self) -> Option<&Facts> {
        self.dossier().map(|dossier| &dossier.facts)
    }

    /// As they were when it was last [briefed](Connection::brief).
    pub(crate) fn labels(&self) -> &[u64] {
        self.dossier().map_or(&[], |dossier| &dossier.labels)
    }

    /// If a packet asks for a new connection on the same ports, the facts with which that would begin.
    pub(crate) fn successor_facts(&self, side: Side, packet: &Packet) -> Option<Facts> {
        packet.tcp().filter(|segment| self.tcp.is_restarted_by(side, segment))?;
        Some(Facts { names: self.facts()?.names.clone(), ..Facts::default() })
    }

    /// Changes with its facts.
    pub(crate) fn revision(&self) -> u32 {
        self.dossier().map_or(0, |dossier| dossier.revision)
    }

    /// Whether its ends may have other names than it knows.
    #[inline(never)]
    pub(crate) fn has_stale_names(&self, identities: &Identities) -> bool {
        let (client, server) = self.ends();
        self.dossier().is_none_or(|dossier| dossier.stamp != Some(identities.stamp(client, server)))
    }

    /// One whose first data may have gone by unseen is not studied.
    pub(crate) fn open_dossier(&mut self, is_new: bool) {
        if self.dossier().is_none() {
            let is_opening = self.tuple(Side::First).protocol == ip::TCP && self.phase() == Phase::Opening;
            self.set_dossier(Dossier::new(Facts::default(), is_new || is_opening));
            self.forget_shortcuts();
        }
    }

    /// Only the first counts, like the port that a connection has come in at.
    pub(crate) fn note_sender(&mut self, mac: u64) {
        if self.dossier().is_some_and(|dossier| dossier.sender.is_none()) {
            self.edit_dossier(|dossier| (dossier.sender, dossier.stamp) = (Some(mac), None));
        }
    }

    /// Brings its names and labels up to date.
    pub(crate) fn brief(&mut self, pipeline: &Pipeline, identities: &Identities, now: u64) {
        let ((client, server), port) = (self.ends(), self.ingress_port());
        self.edit_dossier(|dossier| {
            let stamp = Some(identities.stamp(client, server));
            if std::mem::replace(&mut dossier.stamp, stamp) != stamp {
                let sender = Sender { port, mac: dossier.sender };
                dossier.change(|facts, _| facts.rename(identities.names_from(sender, client, server, now)));
            }
            let current = (pipeline.labels.edition, dossier.revision);
            if pipeline.needs.facts && std::mem::replace(&mut dossier.labelled, current) != current {
                dossier.labels = pipeline.labels.find(&dossier.facts).into();
            }
        });
    }

    /// For traces.
    pub(crate) fn assume(&mut self, assumed: &[Condition]) {
        let insert = |facts: &mut Facts, _: &mut _| {
            assumed.iter().for_each(|condition| facts.insert(condition.subject, condition.pattern.as_str()))
        };
        self.edit_dossier(|dossier| dossier.change(insert));
    }

    /// The client and the server, as the client's packets arrive.
    fn ends(&self) -> (Address, Address) {
        let tuple = self.tuple(Side::First);
        (tuple.src, tuple.dst)
    }

    fn edit_dossier<T>(&mut self, edit: impl FnOnce(&mut Dossier) -> T) -> Option<T> {
        let mut dossier = self.take_dossier()?;
        let revision = dossier.revision;
        let outcome = edit(&mut dossier);
        if dossier.revision != revision {
            self.forget_shortcuts();
        }
        self.set_dossier(dossier);
        Some(outcome)
    }
}

impl Connections {
    /// None ends every study, since each would miss packets from now on.
    pub fn set_learning(&mut self, learning: Option<std::sync::Arc<Settings>>) {
        if self.learning.is_some() && learning.is_none() {
            (0..self.slots.len() as u32).for_each(|slot| self.conclude(slot));
        }
        self.learning = learning;
    }

    /// Shows a packet to a connection that is under study. An error says why its facts do not hold for the packet.
    pub fn study(&mut self, slot: u32, evidence: &Evidence, settings: &Settings) -> Result<(), Reason> {
        let &Evidence { packet, side, now, is_valid, is_first_visit } = evidence;
        let (connection, budget) = (&mut self.slots[slot as usize], &self.budget);
        let (direction, holder, claim) = (side.direction(), connection.holder(), Claim::of(connection));
        let sight = Sight { packet, direction, now, initial_sequence: connection.initial_seq(side), valid: is_valid };
        let mut transactions = Vec::new();
        let outcome = connection.edit_dossier(|dossier| {
            dossier.is_silent = !is_first_visit;
            let outcome = dossier.change(|facts, study| {
                let outcome = study.as_mut()?.feed(&sight, settings, facts, &mut transactions);
                study.take_if(|study| study.is_done());
                outcome.err().map(|_| Reason::StreamConflict)
            });
            match &dossier.study {
                None => dossier.account = None,
                Some(study)
                    if dossier
                        .account
                        .get_or_insert_with(|| budget.account(holder))
                        .cover(study.kept_bytes(), claim) => {}
                Some(study) => {
                    dossier.is_starved = !study.only_records(settings);
                    dossier.end_study(&mut transactions);
                }
            }
            outcome.or((dossier.is_starved && !packet.payload().is_empty()).then_some(Reason::InspectionLimit))
        });
        self.report_transactions(slot, transactions, packet.meta.time, packet.meta.number);
        outcome.flatten().map_or(Ok(()), Err)
    }

    /// Ends a connection's study, if it has one, with what is known by now.
    #[inline]
    pub(super) fn conclude(&mut self, slot: u32) {
        let connection = &mut self.slots[slot as usize];
        if !connection.is_under_study() || self.learning.is_none() {
            return;
        }
        let (mut transactions, time) = (Vec::new(), connection.last_seen);
        connection.edit_dossier(|dossier| {
            dossier.is_starved = false;
            dossier.end_study(&mut transactions);
        });
        self.report_transactions(slot, transactions, time, 0);
    }

    fn report_transactions(&mut self, slot: u32, transactions: Vec<Transaction>, time: u64, packet_number: u64) {
        let connection = &self.slots[slot as usize];
        if connection.dossier().is_some_and(|dossier| !dossier.is_silent) {
            self.events.extend(transactions.into_iter().map(|transaction| {
                let (flow_id, tuple) = (connection.flow_id(), connection.original());
                Event::Exchange(Box::new(Exchange { time, packet_number, flow_id, tuple, transaction }))
            }));
        }
    }
}
