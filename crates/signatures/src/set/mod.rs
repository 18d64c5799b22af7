//! A set of rules: tuned, put in order and indexed.

pub(crate) mod cache;
mod index;
mod prefilter;
mod tune;

pub use index::{Index, Traffic};
pub use prefilter::{Channel, Lane, MAX_LITERAL, Prefilter};

use crate::language::{Classes, Directive, Label, Reader, Verb};
use crate::matcher::Ledger;
use crate::rule::{Family, Rule, Scope, Stage, View};
use crate::{Action, Cache, Counts, Description, Direction, Refusal, Source, Tuning};

const MAX_RULES: usize = 500_000;

/// What is needed to find the candidates among one kind of message in one direction.
#[derive(Default)]
pub(crate) struct Plan {
    /// The prefilter's channels, each with the stage at which its buffer is known.
    pub channels: Vec<(Stage, usize)>,
    /// The rules that have no literal.
    pub unsifted: Vec<u32>,
    pub reads_body: bool,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.channels.is_empty() && self.unsifted.is_empty()
    }
}

/// Shared by all workers, with its thresholds.
pub struct RuleSet {
    /// Tells the connections that an earlier set has seen.
    pub(crate) serial: u64,
    /// Those that change bits come before those that read them.
    pub(crate) rules: Vec<Rule>,
    pub(crate) views: Vec<View>,
    pub(crate) prefilter: Prefilter,
    /// The rules for packets and streams that have no literal.
    pub(crate) unsifted: Index,
    pub(crate) for_connections: Index,
    plans: [[Plan; 2]; Family::ALL.len()],
    pub(crate) names_apps: bool,
    pub(crate) directives: Vec<Directive>,
    pub(crate) ledger: Ledger,
    labels: Vec<Label>,
    classes: Classes,
    refusals: Vec<Refusal>,
    counts: Counts,
}

impl RuleSet {
    /// Fails only if the whole cannot be compiled, or is past a limit.
    pub fn compile(sources: &[Source], tuning: &Tuning, cache: &mut dyn Cache) -> Result<Self, String> {
        Self::build(sources, tuning, Some(cache))
    }

    /// Without a cache there is no prefilter either, and every rule is tried: the slow twin that tests compare with.
    pub(crate) fn build(sources: &[Source], tuning: &Tuning, cache: Option<&mut dyn Cache>) -> Result<Self, String> {
        static SERIALS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        let (mut reader, mut entries) = (Reader::new(tuning), Vec::new());
        for &source in sources {
            reader.read(source, &mut entries, MAX_RULES)?;
        }
        let (mut loaded, refusals, disabled) = tune::tune(entries, &tuning.directives)?;
        loaded.sort_by_key(|(_, rule)| (rule.effects.is_empty(), !rule.conditions.is_empty()));
        let (labels, rules): (Vec<_>, Vec<_>) = loaded.into_iter().unzip();
        let blocks = |rule: &&Rule| rule.can_block(&tuning.directives);
        let counts = Counts { loaded: rules.len(), disabled, blocking: rules.iter().filter(blocks).count() };
        let (prefilter, unsifted) = match cache {
            Some(cache) => Prefilter::new(&rules, &reader.views, cache)?,
            None => (Prefilter::default(), (0..rules.len() as u32).collect()),
        };
        let among = |is_wanted: fn(Scope) -> bool| {
            unsifted.iter().map(|&id| (id, &rules[id as usize])).filter(move |(_, rule)| is_wanted(rule.scope))
        };
        let plans = Family::ALL.map(|family| {
            Direction::BOTH.map(|direction| {
                let concerns = |rule: &Rule| {
                    rule.scope == Scope::Message
                        && rule.directions[direction as usize]
                        && rule.admits_app(family.apps())
                };
                let channels = prefilter
                    .channels
                    .iter()
                    .enumerate()
                    .filter(|(_, channel)| channel.lane == Lane::Messages(family, direction));
                Plan {
                    channels: channels
                        .map(|(number, channel)| (reader.views[channel.view].buffer.stage(), number))
                        .collect(),
                    unsifted: unsifted.iter().copied().filter(|&id| concerns(&rules[id as usize])).collect(),
                    reads_body: rules
                        .iter()
                        .any(|rule| concerns(rule) && rule.parts.iter().any(|part| part.buffer.stage() == Stage::Body)),
                }
            })
        });
        Ok(Self {
            serial: SERIALS.fetch_add(1, std::sync::atomic::Ordering::Relaxed),
            unsifted: Index::new(among(|scope| matches!(scope, Scope::Packet | Scope::Stream(_)))),
            for_connections: Index::new(among(|scope| scope == Scope::Connection)),
            names_apps: rules.iter().any(|rule| rule.apps.is_some()),
            directives: tuning.directives.clone(),
            ledger: Ledger::default(),
            views: reader.views,
            classes: reader.classes,
            rules,
            prefilter,
            plans,
            labels,
            refusals,
            counts,
        })
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// Rules are numbered from 0 to the count of the loaded ones.
    pub fn describe(&self, rule: u32) -> Option<Description> {
        self.labels.get(rule as usize).map(|label| label.describe(&self.classes))
    }

    #[inline]
    pub(crate) fn rule(&self, id: u32) -> &Rule {
        &self.rules[id as usize]
    }

    #[inline]
    pub(crate) fn plan(&self, family: Family, direction: Direction) -> &Plan {
        &self.plans[family as usize][direction as usize]
    }
}

impl Rule {
    pub(crate) fn can_block(&self, directives: &[Directive]) -> bool {
        matches!(self.action, Action::Drop | Action::Reject)
            || self.exceptions.iter().any(|&at| directives[at].verb == Verb::Drop)
    }
}
