//! Turns a way into a shortcut.

use weir_wire::Field;

use super::{Crossing, Met, Op, Shortcut, Way};
use crate::action_set::ActionSet;
use crate::groups::Kind;
use crate::journal::Answer;
use crate::pipeline::Step;
use crate::uplinks::Chosen;
use crate::{Action, Discovery, Outcome, Pipeline, port, slices};

const MAX_OPS: usize = 64;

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
        self.way.values().get(self.taken - 1).copied()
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
