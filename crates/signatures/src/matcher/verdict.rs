//! Turns what has been found into hits: the last checks, bits, the tuning, thresholds, and `pass`.

use weir_protocols::footprint;
use weir_wire::numbers::ip;

use super::exact::Text;
use super::ledger::{Payer, Weight};
use super::memory::Occasion;
use super::values::{Source, Values};
use super::{Flow, Tools};
use crate::language::Verb;
use crate::rule::{Buffer, Rule, Scope};
use crate::set::RuleSet;
use crate::{Action, Context, Direction, Hit, Limit, Outcome};

/// The matches that may wait for one packet.
const MAX_FINDINGS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    /// The number of its message, or 0.
    order: u32,
    rule: u32,
    /// Its parts have matched. Otherwise it is a candidate, to be tried on the packet.
    is_proven: bool,
    is_to_client: bool,
}

/// What waits for the flow's next packet.
#[derive(Default)]
pub struct Findings {
    list: Vec<Finding>,
    limits: Vec<Limit>,
    messages: u32,
}

footprint!(Findings: list, limits);

impl Findings {
    pub fn add(&mut self, rule: u32, direction: Direction, order: u32) {
        if self.list.len() < MAX_FINDINGS {
            self.list.push(Finding { order, rule, is_proven: true, is_to_client: direction == Direction::ToClient });
        } else {
            self.meet(Limit::Work);
        }
    }

    #[inline]
    pub fn add_candidate(&mut self, rule: u32, direction: Direction) {
        self.list.push(Finding { order: 0, rule, is_proven: false, is_to_client: direction == Direction::ToClient });
    }

    pub fn meet(&mut self, limit: Limit) {
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
        }
    }

    pub fn next_message(&mut self) -> u32 {
        self.messages = self.messages.wrapping_add(1).max(1);
        self.messages
    }

    pub fn forget_rules(&mut self) {
        self.list.clear();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.limits.is_empty()
    }
}

impl Flow {
    pub(super) fn judge(&mut self, set: &RuleSet, tools: &mut Tools, context: &Context, outcome: &mut Outcome) {
        let (mut list, first_hit, mut passes) = (std::mem::take(&mut self.findings.list), outcome.hits.len(), false);
        list.sort_unstable();
        list.dedup();
        tools.values.begin();
        let payer =
            (!context.is_rehearsal).then_some(Payer { port: context.packet.meta.in_port, client: self.to_server.src });
        list.retain(|finding| {
            let (rule, direction) = (set.rule(finding.rule), Direction::BOTH[usize::from(finding.is_to_client)]);
            if rule.established.is_some_and(|wanted| wanted != context.is_established) {
                // An alert for data on a SYN waits for the handshake. A drop cannot: Fast Open delivers it at once.
                let is_early = finding.is_proven && !context.is_established && context.tuple.protocol == ip::TCP;
                if !is_early || !rule.can_block(&set.directives) {
                    return is_early;
                }
            }
            let tuple = if finding.is_proven { self.tuple(direction) } else { context.tuple };
            let occasion = Occasion { ledger: &set.ledger, tuple, now: context.now, payer };
            let sent = self.streams.each_ref().map(|stream| stream.window.end());
            let fits = |payload| {
                rule.tests.iter().all(|test| test.holds(context, payload, sent))
                    && rule.conditions.iter().all(|condition| self.memory.holds(condition, &occasion))
                    && (finding.is_proven || matches_packet(set, rule, tools, context, payload))
            };
            let mut payloads = context.packet.payloads().chain(context.packet.payload().is_empty().then_some(&[][..]));
            if payloads.any(fits)
                && let Some(hit) = self.apply(set, finding, &occasion)
            {
                passes |= hit.action == Action::Pass;
                self.is_passed |= hit.action == Action::Pass && hit.is_lasting;
                outcome.hits.push(hit);
            }
            false
        });
        list.shrink_to(16);
        self.findings.list = list;
        if std::mem::take(&mut tools.checker.is_exhausted) {
            self.findings.meet(Limit::Work);
        }
        outcome.limits.extend(self.findings.limits.drain(..).filter(|_| !passes));
        if passes {
            outcome.hits.truncate(first_hit);
        } else if context.tuple.protocol != ip::TCP {
            // The caller keeps the verdicts of TCP itself.
            let lasting = outcome.hits[first_hit..].iter().find(|hit| hit.is_lasting && hit.action != Action::Alert);
            self.condemned_by = self.condemned_by.or(lasting.map(|hit| hit.rule));
        }
    }

    /// Does what a rule that has matched asks for.
    fn apply(&mut self, set: &RuleSet, finding: &Finding, occasion: &Occasion) -> Option<Hit> {
        let rule = set.rule(finding.rule);
        rule.effects.iter().for_each(|effect| self.memory.apply(effect, occasion));
        let (mut action, mut alerts) = (rule.action, rule.alerts);
        for directive in
            rule.exceptions.iter().map(|&at| &set.directives[at]).filter(|directive| directive.covers(&occasion.tuple))
        {
            match directive.verb {
                Verb::Disable => return None,
                Verb::Drop => action = Action::Drop,
                Verb::Suppress => alerts = false,
            }
        }
        for (place, threshold) in rule.thresholds.iter().enumerate() {
            match self.memory.weigh((finding.rule, place), threshold, occasion) {
                Weight::Nothing => return None,
                Weight::Silent => alerts = false,
                Weight::Full => {}
            }
        }
        let is_lasting = finding.is_proven || rule.is_lasting;
        (alerts || action != Action::Alert).then_some(Hit { rule: finding.rule, action, alerts, is_lasting })
    }
}

fn matches_packet(set: &RuleSet, rule: &Rule, tools: &mut Tools, context: &Context, payload: &[u8]) -> bool {
    rule.scope != Scope::Message
        && rule.parts.iter().all(|part| match part.buffer {
            Buffer::Payload => !payload.is_empty() && tools.checker.check(part, Text::whole(payload)).is_some(),
            _ => tools.check_values(set, part, context),
        })
}

impl Source for Context<'_> {
    fn fill(&self, buffer: Buffer, values: &mut Values) {
        let layout = self.packet.layout;
        let (start, end) = match buffer {
            Buffer::IpHeader(v6) if v6 == self.tuple.v6 => (layout.network, layout.transport),
            Buffer::TransportHeader(protocol) if protocol == self.tuple.protocol => (layout.transport, layout.payload),
            _ => return,
        };
        values.add_all(self.packet.bytes.get(start.into()..end.into()));
    }
}
