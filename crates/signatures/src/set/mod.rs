//! A set of rules: tuned, put in order and indexed.

pub(crate) mod cache;
mod index;
mod prefilter;

use std::collections::BTreeSet;

use foldhash::HashMap;

pub use index::{Index, Traffic};
pub use prefilter::{Channel, Lane, MAX_LITERAL, Prefilter};

use crate::language::{Classes, Directive, Entry, Label, Reader, Verb, refusal};
use crate::matcher::Ledger;
use crate::rule::{Family, Name, Rule, Scope, Stage, View};
use crate::{Action, Cache, Counts, Description, Direction, Refusal, Source, Tuning};

const MAX_RULES: usize = 500_000;
/// Each pair of a rule and a tuning line with addresses takes memory.
const MAX_EXCEPTIONS: usize = 10_000_000;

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
        let (mut loaded, refusals, disabled) = tune(entries, &tuning.directives)?;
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

/// The rules to load, the refusals, and the count of the disabled.
type Tuned = (Vec<(Label, Rule)>, Vec<Refusal>, usize);

fn tune(entries: Vec<Entry>, directives: &[Directive]) -> Result<Tuned, String> {
    let (mut loaded, mut refusals, mut spare, mut disabled) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let (mut places, mut exceptions) = (HashMap::default(), 0);
    let (by_sid, general) = sort_out(directives, &entries);
    for (label, outcome) in entries {
        let candidates = general.iter().chain(label.sid.and_then(|sid| by_sid.get(&sid)).into_iter().flatten());
        let mut chosen: Vec<_> =
            candidates.copied().filter(|&at| directives[at].selects(label.sid, &label.class)).collect();
        chosen.sort_unstable();
        let is_disabled =
            chosen.iter().any(|&at| directives[at].verb == Verb::Disable && !directives[at].names_hosts());
        let outcome = outcome.and_then(|rule| match places.get(&label.id()) {
            Some((file, line)) => Err(refusal(
                label.file.clone(),
                label.line,
                label.sid,
                "sid",
                &format!("the rule at {file}:{line} has it too"),
            )),
            None => Ok(rule),
        });
        if outcome.is_ok() {
            places.insert(label.id(), (label.file.clone(), label.line));
        }
        match outcome {
            Err(_) if is_disabled => disabled += 1,
            Err(refusal) => refusals.push(refusal),
            Ok(rule) if is_disabled => spare.push((label, rule)),
            Ok(mut rule) => {
                // A silent rule only prepares for others, and matches harmless traffic.
                let may_drop = rule.action == Action::Alert && rule.alerts;
                for at in chosen.into_iter().filter(|&at| may_drop || directives[at].verb != Verb::Drop) {
                    match directives[at].verb {
                        _ if directives[at].names_hosts() => rule.exceptions.push(at),
                        Verb::Drop => rule.action = Action::Drop,
                        _ => rule.alerts = false,
                    }
                }
                exceptions += rule.exceptions.len();
                if exceptions > MAX_EXCEPTIONS {
                    return Err(format!(
                        "the tuning's lines with addresses select more than {MAX_EXCEPTIONS} rules in all: \
                         put more addresses on one line"
                    ));
                }
                loaded.push((label, rule));
            }
        }
    }
    disabled += revive(&mut loaded, spare);
    Ok((loaded, refusals, disabled))
}

/// The positions of the directives that list each of the rules' sids, and of those that every rule must be held against.
fn sort_out(directives: &[Directive], entries: &[Entry]) -> (HashMap<u32, Vec<usize>>, Vec<usize>) {
    let sids = entries.iter().filter_map(|(label, _)| label.sid).filter(|_| !directives.is_empty());
    let (mut by_sid, mut general): (HashMap<_, _>, _) = (sids.map(|sid| (sid, Vec::new())).collect(), Vec::new());
    for (at, directive) in directives.iter().enumerate() {
        match directive.listed_sids() {
            Some(sids) => sids.for_each(|sid| by_sid.get_mut(&sid).into_iter().for_each(|list| list.push(at))),
            None => general.push(at),
        }
    }
    (by_sid, general)
}

/// Loads the disabled rules whose bits others read, without their alerts and actions. Returns how many are left.
fn revive(loaded: &mut Vec<(Label, Rule)>, spare: Vec<(Label, Rule)>) -> usize {
    let mut writers: HashMap<Name, Vec<usize>> = HashMap::default();
    for (at, (_, rule)) in spare.iter().enumerate() {
        rule.effects.iter().for_each(|effect| writers.entry(effect.name).or_default().push(at));
    }
    let (mut spare, mut checked) = (Vec::from_iter(spare.into_iter().map(Some)), 0);
    while checked < loaded.len() {
        let names =
            loaded[checked..].iter().flat_map(|(_, rule)| &rule.conditions).flat_map(|condition| &condition.names);
        let needed: BTreeSet<usize> = names.filter_map(|name| writers.remove(name)).flatten().collect();
        checked = loaded.len();
        let revived = needed.into_iter().filter_map(|at| spare[at].take());
        loaded.extend(revived.map(|(label, rule)| (label, Rule { action: Action::Alert, alerts: false, ..rule })));
    }
    spare.iter().flatten().count()
}
