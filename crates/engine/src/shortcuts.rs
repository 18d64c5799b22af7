//! Shortcuts: for a connection that has settled, everything that the pipeline does to it, as one flat list.
//!
//! A packet's way through the tables depends on its tuple, its connection, and its *context*: the other fields that
//! some rule looks at, such as the port, the VLAN or the TCP flags. Once a side of a connection has sent a few packets,
//! the rules that one of them met are flattened into a shortcut, and the connection remembers its number. A later
//! packet with the same context costs the one hash lookup that finds its connection. It is still tracked, counted and
//! inspected.
//!
//! A connection forgets its shortcuts whenever anything changes that `ct()` shows to rules. Connections that go the
//! same way share one. Numbers are not reused after a reload, so the old ones are stale without a connection being
//! touched; only when the numbers run out are all connections made to forget theirs. The same happens when an
//! [era](crate::clock) ends, and now and then while there is no room, so that ways which nobody goes any more give way.
//!
//! After an edit a shortcut rests until one packet has gone its way through the tables. If the
//! [journal](crate::journal) then shows that the edits have spared it, it serves all of its connections again.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use weir_wire::numbers::{ether, ip};
use weir_wire::{Field, FlowKey, Headers, Slice};

use crate::action_set::ActionSet;
use crate::connections::Connections;
use crate::crossing::Crossing;
use crate::groups::{self, Kind};
use crate::journal::{Answer, Journal, Trail};
use crate::pipeline::Step;
use crate::security::Inspection;
use crate::uplinks::Chosen;
use crate::{Action, Discovery, Normal, Outcome, Pipeline, Rule, SECOND, port, slices};

/// The lookups that a shortcut can stand for. A gateway whose policy uses every table takes about 40.
const MAX_RULES_MET: usize = 48;
/// Further ways go on being interpreted.
const MAX_SHORTCUTS: usize = 30_000;
/// How long the shortcuts stay as they are once there is no room for more.
const RENEWAL: u64 = 10 * SECOND;
/// In place of a number while a way is being learned. No shortcut has it.
pub const LEARNING: u16 = u16::MAX;
const MAX_OPS: usize = 64;
/// The values that a way may take from fields, and the links that it may choose.
const MAX_TAKEN: usize = 6;

/// The words of a key that hold fields outside the tuple, and the bits of those fields.
const CONTEXT: [(usize, u64); 5] = [(0, !0 << 32), (2, !0 >> 32), (3, !0), (4, !0), (12, !0)];

/// With a second tag, taking one off would show the rules a field that is not in the context.
const LONGEST_LINK_HEADER: u16 = 18;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context([u64; CONTEXT.len()]);

/// Gathers the bits of the context on which rules depend.
#[derive(Default)]
pub struct ContextMask {
    ordinary: Context,
    /// Rules for neighbour discovery ask for a hop limit. Heeding that would tie every other way to one TTL.
    discovery: Context,
    /// Some action can make such a message of another.
    is_retyped: bool,
}

impl ContextMask {
    pub fn include(&mut self, action: &Action) {
        self.is_retyped |= matches!(action.writes(), Some(Field::IcmpType | Field::TpSrc));
    }

    pub fn include_rule(&mut self, rule: &Rule) {
        let mask = if is_for_discovery(rule) { &mut self.discovery } else { &mut self.ordinary };
        let mut include = |word, bits| mask.include(word, bits);
        rule.matches.terms().iter().for_each(|term| include(term.word, term.mask));
        // Actions carry bits of these two from one place to another.
        for field in [Field::IpTtl, Field::VlanTci].into_iter().filter(|&field| rule.matches.get(field).1 != 0) {
            field.spread(u128::MAX).for_each(|(word, bits)| include(word, bits));
        }
        // What answers ARP moves whole MAC addresses, and no connection goes that way.
        let actions = rule.actions.iter().filter(|_| rule.matches.get(Field::EthType) != (ether::ARP.into(), 0xffff));
        let read = actions.flat_map(Action::within).flat_map(Action::reads);
        read.flat_map(deciding_bits).for_each(|(word, bits)| include(word, bits));
        if rule.actions.iter().any(|action| matches!(action, Action::Normal(_))) {
            Field::VlanTci.spread(u128::MAX).for_each(|(word, bits)| include(word, bits));
        }
    }

    pub fn include_group(&mut self, group: &groups::Group) {
        if group.kind == Kind::Select {
            let hashed = groups::HASHED_LINK.into_iter().flat_map(|field| field.spread(u128::MAX));
            hashed.for_each(|(word, bits)| self.ordinary.include(word, bits));
        }
    }

    pub fn bits(&self) -> Context {
        Context(std::array::from_fn(|at| self.ordinary.0[at] | if self.is_retyped { self.discovery.0[at] } else { 0 }))
    }
}

impl Context {
    fn include(&mut self, word: u8, bits: u64) {
        let places = self.0.iter_mut().zip(CONTEXT).filter(|(_, (at, _))| *at == usize::from(word));
        places.for_each(|(mask, (_, outside_tuple))| *mask |= bits & outside_tuple);
    }

    /// Whether these bits are the same for all packets of one side of a connection that agree under this mask.
    fn fixes(&self, slice: Slice) -> bool {
        let is_heeded = |(word, bits): (u8, u64)| {
            let mut places = self.0.iter().zip(CONTEXT).filter(|(_, (at, _))| *at == usize::from(word));
            places.all(|(mask, (_, outside_tuple))| bits & outside_tuple & !mask == 0)
        };
        slice.field != Field::MinuteOfWeek && deciding_bits(slice).all(is_heeded)
    }

    /// The bits of a field of up to 64 that are set here.
    pub fn get(&self, field: Field) -> u64 {
        let within = |(word, bits): (u8, u64)| {
            let at = CONTEXT.iter().position(|&(at, _)| at == usize::from(word));
            at.map_or(0, |at| (self.0[at] & bits) >> bits.trailing_zeros())
        };
        field.spread(u128::MAX).map(within).sum()
    }

    #[inline(always)]
    pub fn of(key: &FlowKey, mask: &Context) -> Self {
        Self(std::array::from_fn(|at| key.words()[CONTEXT[at].0] & mask.0[at]))
    }
}

/// The bits of an arriving packet's key from which those of a slice may stem, once actions have been at it.
fn deciding_bits(slice: Slice) -> impl Iterator<Item = (u8, u64)> {
    slice.field.spread(if matches!(slice.field, Field::IpTtl | Field::VlanTci) { u128::MAX } else { slice.mask() })
}

/// It matches only ICMPv6 messages that have no connection, and therefore no shortcut.
fn is_for_discovery(rule: &Rule) -> bool {
    let exact = |field: Field| Some(rule.matches.get(field)).filter(|(_, mask)| *mask == field.ones()).map(|it| it.0);
    exact(Field::EthType) == Some(ether::IPV6.into())
        && exact(Field::IpProto) == Some(ip::ICMPV6.into())
        && exact(Field::IcmpType).is_some_and(|kind| matches!(kind, 130..=137 | 143))
}

/// Rules that are met with nothing to do between them. One op holds several, since most rules of a policy only set
/// registers, and a shortcut should fill few cache lines.
#[derive(Clone, Copy)]
pub struct Met {
    rules: [u32; 9],
    count: u8,
}

impl Met {
    #[inline(always)]
    pub fn rules(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.rules.iter().copied().take(self.count.into())
    }
}

pub enum Op {
    Matched(Met),
    /// In this table.
    Missed(u8),
    /// Counts the packet for a group, or for one of its buckets.
    Grouped(Arc<groups::Entry>, Option<u16>),
    /// The action set begins.
    Concluded,
    /// Counts what this rule would drop.
    Audited(u32),
    Output(u32),
    /// Notes in the MAC table where the sender is.
    Learn(Normal),
    /// Applies the connection's NAT.
    Translate,
    Edit(Action),
    Inspect(Arc<Inspection>),
}

#[derive(Default)]
pub struct Shortcut {
    context: Context,
    /// A packet with a lower TTL would not get to the end. Above any TTL if the way cannot be flattened.
    least_ttl: u16,
    pub ops: Box<[Op]>,
    pub crossing: Option<Box<Crossing>>,
    /// It has `next_hop(routed)`.
    pub is_routed: bool,
    pub trail: Trail,
}

impl Shortcut {
    #[inline(always)]
    pub fn is_for(&self, context: &Context) -> bool {
        self.context.0.iter().zip(context.0).fold(0, |differs, (ours, theirs)| differs | ours ^ theirs) == 0
    }

    #[inline(always)]
    pub fn admits(&self, headers: &Headers) -> bool {
        headers.key.get(Field::IpTtl) as u16 >= self.least_ttl && headers.layout.network <= LONGEST_LINK_HEADER
    }
}

/// A way through the pipeline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Way {
    context: Context,
    /// What each lookup found, and each bucket that was run.
    answers: [Answer; MAX_RULES_MET],
    lookups: u8,
    /// What it has moved to ports and to fields that have an effect.
    values: [u128; MAX_TAKEN],
    taken: u8,
    /// The port and the VLAN of its `normal(table)`.
    pub crossed: Option<(u32, u16)>,
    /// The connection is committed, not only observed.
    committed: bool,
}

/// Only what is filled in, since every connection that settles pays for it.
impl Hash for Way {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (answers, values) = (&self.answers[..self.lookups.into()], &self.values[..self.taken.into()]);
        (self.context, answers, values, self.crossed, self.committed).hash(state);
    }
}

impl Way {
    pub fn new(context: Context, committed: bool) -> Self {
        let (answers, values) = ([Answer::default(); _], [0; _]);
        Self { context, answers, lookups: 0, values, taken: 0, crossed: None, committed }
    }

    /// Adds a value. None if there are too many.
    pub fn take(&mut self, value: u128) -> Option<()> {
        *self.values.get_mut(usize::from(self.taken))? = value;
        self.taken += 1;
        Some(())
    }

    /// Adds a lookup. None if there are too many.
    pub fn meet(&mut self, answer: Answer) -> Option<()> {
        *self.answers.get_mut(usize::from(self.lookups))? = answer;
        self.lookups += 1;
        Some(())
    }

    fn answers(&self) -> &[Answer] {
        &self.answers[..self.lookups.into()]
    }

    fn trail(&self, pipeline: &Pipeline, ops: &[Op]) -> Trail {
        let answers = self.answers().iter().copied().filter(|answer| answer.bucket().is_none()).collect();
        let group = |op: &Op| if let Op::Grouped(entry, None) = op { Some(entry.clone()) } else { None };
        Trail { revision: pipeline.revision, answers, groups: ops.iter().filter_map(group).collect() }
    }
}

pub struct Shortcuts {
    /// The number of the first of `all`. Connections without a shortcut have 0.
    first: u16,
    all: Vec<Shortcut>,
    numbers: HashMap<Way, u16>,
    /// When they are to be forgotten, once a way has found no room.
    renewal: Option<u64>,
}

impl Shortcuts {
    pub fn new() -> Self {
        Self { first: 1, all: Vec::new(), numbers: HashMap::default(), renewal: None }
    }

    /// Makes every number stale. If they start again, connections forget the ones that they have.
    pub fn reset(&mut self, connections: &mut Connections) {
        let next = usize::from(self.first) + self.all.len() + usize::from(self.renewal.is_some());
        let exhausted = next + MAX_SHORTCUTS >= usize::from(LEARNING);
        *self = Self { first: if exhausted { 1 } else { next as u16 }, ..Self::new() };
        if exhausted {
            connections.forget_shortcuts();
        }
    }

    /// The number for a side whose way found no room, so that it does not try again with each packet.
    pub fn no_room(&self) -> u16 {
        self.first + MAX_SHORTCUTS as u16
    }

    pub fn renew_if_due(&mut self, now: u64, connections: &mut Connections) {
        if self.renewal.is_some_and(|renewal| now >= renewal) {
            self.reset(connections);
        }
    }

    #[inline(always)]
    pub fn get(&self, number: u16, pipeline: &Pipeline) -> Option<&Shortcut> {
        self.all.get(usize::from(number.wrapping_sub(self.first))).filter(|it| it.trail.revision == pipeline.revision)
    }

    /// The number of the shortcut for a way that a packet has gone to its end.
    /// `observing` says that packets are tracked as they come in.
    pub fn learn(&mut self, way: &Way, pipeline: &Pipeline, journal: &Journal, observing: bool, now: u64) -> u16 {
        let is_spared = |shortcut: &Shortcut| journal.spares(&shortcut.trail, pipeline);
        if let Some(&number) = self.numbers.get(way) {
            let known = &mut self.all[usize::from(number - self.first)];
            if known.trail.revision == pipeline.revision || is_spared(known) {
                known.trail.revision = pipeline.revision;
                return number;
            }
        }
        if self.all.len() == MAX_SHORTCUTS {
            let is_half_stale = || self.all.iter().filter(|known| is_spared(known)).count() < MAX_SHORTCUTS / 2;
            self.renewal.get_or_insert_with(|| if is_half_stale() { now } else { now + RENEWAL });
            return self.no_room();
        }
        let impassable = || Shortcut {
            context: way.context,
            least_ttl: u16::MAX,
            trail: way.trail(pipeline, &[]),
            ..Shortcut::default()
        };
        self.all.push(flatten(way, pipeline, observing).unwrap_or_else(impassable));
        let number = self.first + self.all.len() as u16 - 1;
        self.numbers.insert(*way, number);
        number
    }

    /// Whether a way can be learned from a packet.
    pub fn can_learn_from(headers: &Headers) -> bool {
        headers.layout.network <= LONGEST_LINK_HEADER
    }
}

/// What a way does to a packet. `tracked` says that the packet has been to its connection before the first rule.
pub fn flatten(way: &Way, pipeline: &Pipeline, tracked: bool) -> Option<Shortcut> {
    let mut flat = Flattener {
        pipeline,
        way,
        lookups: 0,
        taken: 0,
        tracked,
        audited: None,
        ops: Vec::new(),
        crossing: None,
        action_set: ActionSet::default(),
    };
    flat.table(0, true)?;
    flat.conclude()?;
    flat.ops.extend(flat.audited.map(Op::Audited));
    let least_ttl = flat.least_ttl()?;
    let trail = way.trail(pipeline, &flat.ops);
    let routes = |op: &Op| matches!(op, Op::Edit(Action::Discovery(Discovery::NextHop { is_routed: true, .. })));
    let is_routed = flat.ops.iter().any(routes);
    Some(Shortcut { context: way.context, least_ttl, ops: flat.ops.into(), crossing: flat.crossing, is_routed, trail })
}

/// Follows the actions of the rules that were met, as the interpreter did. It gives up on whatever a flat list cannot do.
struct Flattener<'a> {
    pipeline: &'a Pipeline,
    way: &'a Way,
    lookups: usize,
    taken: usize,
    /// The packet has been to its connection. A shortcut goes there first, so nothing before may be able to stop it.
    tracked: bool,
    /// The rule of the verdict that counts, if that is `would_drop`.
    audited: Option<u32>,
    ops: Vec<Op>,
    crossing: Option<Box<Crossing>>,
    action_set: ActionSet,
}

impl Flattener<'_> {
    fn next_found(&mut self) -> Option<Answer> {
        self.lookups += 1;
        self.way.answers().get(self.lookups - 1).copied()
    }

    fn next_value(&mut self) -> Option<u128> {
        self.taken += 1;
        self.way.values[..self.way.taken.into()].get(self.taken - 1).copied()
    }

    fn table(&mut self, table: u8, last: bool) -> Option<()> {
        let found = self.next_found()?.rule();
        match (found, self.ops.last_mut()) {
            (Some(rule), Some(Op::Matched(Met { rules, count }))) if usize::from(*count) < rules.len() => {
                rules[usize::from(*count)] = rule;
                *count += 1;
            }
            (Some(rule), _) => self.ops.push(Op::Matched(Met { rules: [rule; _], count: 1 })),
            (None, _) => self.ops.push(Op::Missed(table)),
        }
        if found.is_none() && last {
            self.action_set.clear();
        }
        let steps = found.map_or(&[][..], |rule| self.pipeline.rules().program(rule));
        self.steps(steps, found, last)
    }

    /// Only a bucket that has the packet for itself may change it.
    fn group(&mut self, id: u32, last: bool) -> Option<()> {
        let (entry, last) = (self.pipeline.groups.entry(id)?, last && self.action_set.is_empty());
        self.ops.push(Op::Grouped(entry.clone(), None));
        for left in (0..if entry.group.kind == Kind::All { entry.buckets.len() } else { 1 }).rev() {
            let (at, last) = (self.next_found()?.bucket()?, last && left == 0);
            let bucket = entry.buckets.get(at as usize).filter(|bucket| last || bucket.only_sends)?;
            self.ops.push(Op::Grouped(entry.clone(), Some(at as u16)));
            self.set(&bucket.set, last)?;
        }
        Some(())
    }

    fn conclude(&mut self) -> Option<()> {
        while !self.action_set.is_empty() {
            let set = std::mem::take(&mut self.action_set);
            self.ops.push(Op::Concluded);
            self.set(&set, true)?;
        }
        Some(())
    }

    fn set(&mut self, set: &ActionSet, last: bool) -> Option<()> {
        self.steps(&set.actions().iter().cloned().map(Step::Act).collect::<Vec<_>>(), None, last)
    }

    /// `found` is their rule, if they are a rule's own.
    fn steps(&mut self, steps: &[Step], found: Option<u32>, last: bool) -> Option<()> {
        for (at, step) in steps.iter().enumerate() {
            let last = last && at + 1 == steps.len();
            match step {
                _ if self.ops.len() >= MAX_OPS => return None,
                Step::Act(action) if !action.reads().into_iter().all(|from| self.pipeline.context_mask.fixes(from)) => {
                    return None;
                }
                Step::Act(Action::Move { to, .. } | Action::Pop(to)) if slices::has_effect(*to) => {
                    let load = slices::load(self.next_value()?, *to);
                    self.steps(&[Step::Act(load)], None, last)?;
                }
                Step::Act(Action::OutputField(_)) => {
                    let output = Action::Output(slices::port(self.next_value()?)?);
                    self.steps(&[Step::Act(output)], None, last)?;
                }
                Step::Act(Action::ChooseLink(_)) => {
                    let address = |value| Action::Set { field: Field::EthDst, value, mask: Field::EthDst.ones() };
                    let next_hop = Chosen::next_hop_in(self.next_value()?);
                    self.ops.extend(next_hop.map(address).map(Op::Edit));
                }
                Step::Act(Action::Move { .. } | Action::Push(_) | Action::Pop(_)) => {}
                Step::Act(Action::Note(_) | Action::FinTimeout { .. }) => {}
                Step::Act(Action::ResubmitAs { table, .. }) => self.table(*table, false)?,
                Step::Act(Action::Output(port::TABLE | port::CONTROLLER)) => return None,
                Step::Act(Action::Group(id)) => self.group(*id, last)?,
                Step::Act(Action::WriteActions(actions)) => self.action_set.write(actions).then_some(())?,
                Step::Act(Action::ClearActions) => self.action_set.clear(),
                Step::Act(Action::Output(port)) => self.ops.push(Op::Output(*port)),
                Step::Act(Action::Resubmit(table)) => self.table(*table, last)?,
                Step::Act(Action::Normal(normal)) if last && found.is_some() && self.crossing.is_none() => {
                    self.crossing = Some(Box::new(Crossing::behind(&self.ops, *normal, self.way.crossed?)?));
                    self.ops.push(Op::Learn(*normal));
                    self.table(normal.table, last)?;
                }
                Step::Act(Action::Normal(_) | Action::Reject) => return None,
                Step::Act(Action::Clock(_)) => {}
                Step::Act(Action::Set { field, .. }) if field.is_scratch() => {}
                Step::Act(Action::Set { field, .. }) if field.names_next_header() => return None,
                Step::Act(Action::Ct(ct)) if self.way.committed && !ct.force && (last || ct.table.is_none()) => {
                    self.tracked = true;
                    if ct.nat.is_some() && !self.ops.iter().any(|op| matches!(op, Op::Translate)) {
                        self.ops.push(Op::Translate);
                    }
                    if let Some(table) = ct.table {
                        self.table(table, last)?;
                    }
                }
                Step::Act(Action::Ct(_) | Action::PushMpls(_) | Action::PopMpls(_)) => return None,
                Step::Act(Action::Verdict(ruling)) => {
                    let earlier = self.audited.and_then(|flow| self.pipeline.rules()[flow as usize].ruling());
                    if !earlier.is_some_and(|earlier| ruling.outcome.yields_to_audit(earlier.reason)) {
                        self.audited = found.filter(|_| ruling.outcome == Outcome::WouldDrop);
                    }
                }
                Step::Act(Action::CtClear) => {}
                Step::Act(action @ (Action::SetQueue(_) | Action::PopQueue | Action::SetChain(_))) => {
                    self.ops.push(Op::Edit(action.clone()))
                }
                Step::Act(
                    action @ (Action::Set { .. }
                    | Action::PushVlan(_)
                    | Action::PopVlan
                    | Action::DecTtl
                    | Action::Route(_)
                    | Action::DecMplsTtl
                    | Action::Quarantine
                    | Action::Discovery(_)),
                ) => self.ops.push(Op::Edit(action.clone())),
                Step::Act(_) => return None,
                Step::Inspect(inspection) if self.tracked => self.ops.push(Op::Inspect(inspection.clone())),
                Step::Inspect(_) => return None,
            }
        }
        Some(())
    }

    fn least_ttl(&self) -> Option<u16> {
        let count = |wanted: fn(&Action) -> bool| {
            self.ops.iter().filter(|op| matches!(op, Op::Edit(action) if wanted(action))).count()
        };
        match count(|action| matches!(action, Action::DecTtl | Action::Route(_))) {
            0 => Some(0),
            _ if count(|action| matches!(action, Action::Set { field: Field::IpTtl, .. })) > 0 => None,
            decrements => Some(decrements as u16 + 1),
        }
    }
}
