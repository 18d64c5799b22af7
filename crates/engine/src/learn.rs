//! `learn`: an action that makes a rule out of the packet.
//!
//! Workers cannot change the tables. A packet fills in a [`Proposal`], and looks for that rule in its pipeline. If it is
//! there, the packet only notes the time in the rule's [`Learned`], from which the hard timeout runs. If not, the worker
//! asks for an [`Amendment`], as often as its allowance lets it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weir_wire::{FlowKey, Slice};

use crate::{Action, Life, Match, Origin, Rule, SECOND, port, slices};

pub const MAX_LEARNED: usize = 1 << 17;
/// Of those, by the port on which the packets came in.
pub const MAX_LEARNED_PER_PORT: usize = MAX_LEARNED / 2;
/// Hard timeouts end at multiples of this, and so a rule's time is written no more often.
pub(crate) const RENEWAL_STEP: u64 = SECOND / 100;
/// How long a worker waits before it asks the same of the same tables again.
pub(crate) const PATIENCE: u64 = SECOND / 10;
/// `OFPFF_SEND_FLOW_REM`
const SEND_FLOW_REMOVED: u16 = 1;

/// Timeouts are in seconds, and 0 for none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Learn {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub fin_idle_timeout: u16,
    pub fin_hard_timeout: u16,
    pub send_flow_removed: bool,
    /// The rules that it made go when the last rule with such an action for their table and cookie does.
    pub delete_learned: bool,
    /// The most rules of this table and cookie, or 0 for no limit of its own.
    pub limit: u32,
    pub specs: Vec<Spec>,
}

/// A part of the new rule. A source has as many bits as its destination.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spec {
    Match(Source, Slice),
    Load(Source, Slice),
    Output(Slice),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Constant(u128),
    /// Of the packet that is learned from.
    Field(Slice),
}

impl Learn {
    /// The parts of a packet that it reads.
    pub fn sources(&self) -> impl Iterator<Item = Slice> {
        self.specs.iter().filter_map(|spec| match *spec {
            Spec::Match(Source::Field(from), _) | Spec::Load(Source::Field(from), _) | Spec::Output(from) => Some(from),
            Spec::Match(..) | Spec::Load(..) => None,
        })
    }

    fn life(&self, since: u64) -> Life {
        let flags = SEND_FLOW_REMOVED * u16::from(self.send_flow_removed);
        Life { since, idle_timeout: self.idle_timeout, hard_timeout: self.hard_timeout, flags }
    }
}

/// The rule that one packet would make.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proposal {
    pub learn: Arc<Learn>,
    pub matches: Match,
    pub actions: Vec<Action>,
}

impl Proposal {
    /// Keeps its memory, since most packets propose what is known.
    pub(crate) fn fill(&mut self, learn: &Arc<Learn>, key: &FlowKey) {
        if !Arc::ptr_eq(&self.learn, learn) {
            self.learn = learn.clone();
        }
        self.matches.clear();
        self.actions.clear();
        if learn.fin_idle_timeout != 0 || learn.fin_hard_timeout != 0 {
            self.actions.push(Action::FinTimeout { idle: learn.fin_idle_timeout, hard: learn.fin_hard_timeout });
        }
        let value = |source: &Source| match *source {
            Source::Constant(value) => value,
            Source::Field(from) => slices::read(key, from),
        };
        for spec in &learn.specs {
            match spec {
                Spec::Match(source, to) => {
                    let (value, mask) = slices::place(value(source), *to);
                    self.matches.set(to.field, value, mask);
                }
                Spec::Load(source, to) => self.actions.push(slices::load(value(source), *to)),
                Spec::Output(from) => {
                    let port = slices::port(slices::read(key, *from));
                    let is_allowed = |&port: &u32| !matches!(port, port::NORMAL | port::CONTROLLER);
                    self.actions.extend(port.filter(is_allowed).map(Action::Output));
                }
            }
        }
    }

    /// `teacher` is where the rule with the action was written.
    pub fn rule(&self, teacher: Option<&Origin>, in_port: u32, now: u64) -> Rule {
        let origin = match teacher {
            Some(Origin { file, line }) => Origin { file: format!("learned by {file}").into(), line: *line },
            None => Origin { file: "learned".into(), line: 0 },
        };
        Rule {
            table: self.learn.table,
            priority: self.learn.priority,
            cookie: self.learn.cookie,
            matches: self.matches.clone(),
            actions: self.actions.clone(),
            origin,
            life: self.learn.life(now),
            learned: Some(Learned::new(in_port, now)),
            ..Rule::default()
        }
    }

    /// None unless a rule of its table is what would be learned.
    pub(crate) fn embodied_in<'a>(&self, rule: &'a Rule) -> Option<&'a Learned> {
        let learn = &*self.learn;
        let is_same = (rule.priority, rule.cookie, rule.life)
            == (learn.priority, learn.cookie, learn.life(rule.life.since))
            && (&rule.matches, &rule.actions) == (&self.matches, &self.actions);
        rule.learned.as_deref().filter(|_| is_same)
    }
}

/// What a learned rule has beyond others. The workers and the tables share it.
#[derive(Debug)]
pub struct Learned {
    /// The port against whose share it counts.
    pub(crate) in_port: u32,
    renewed: AtomicU64,
}

impl Learned {
    pub(crate) fn new(in_port: u32, now: u64) -> Arc<Self> {
        Arc::new(Self { in_port, renewed: now.into() })
    }

    /// When a packet last learned it.
    pub fn renewed(&self) -> u64 {
        self.renewed.load(Relaxed)
    }

    pub(crate) fn renew(&self, now: u64) {
        if self.renewed() < now {
            self.renewed.fetch_max(now.next_multiple_of(RENEWAL_STEP), Relaxed);
        }
    }
}

/// A change to the tables that a packet has asked for.
#[derive(Clone, Debug)]
pub enum Amendment {
    Learn {
        proposal: Proposal,
        /// None if no rule has the action.
        teacher: Option<Origin>,
        in_port: u32,
    },
    /// From `fin_timeout`, for the rule with this identity.
    Shorten { table: u8, priority: u16, matches: Match, idle: u16, hard: u16 },
}
