//! What is amiss in a policy that is valid.

use weir_openflow::quoted;

use super::diagram::Set;
use super::ladder::{Climb, Ladder, climb};
use super::space::{Space, Stage};
use super::work::{Answer, MAX_STEPS};
use super::{chains, trust};
use crate::{Action, Choice, Place, Policy, Rule};

/// Of the rules that shadow one together.
const MAX_NAMED: usize = 8;

#[derive(Clone, Debug)]
pub struct Finding {
    pub place: Place,
    pub kind: Flaw,
    pub message: String,
    pub help: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// These earlier rules, by their positions, together decide all that a rule matches.
    Shadowed(Vec<usize>),
    /// A rule matches no traffic that gets as far as the rules.
    Unreachable,
    /// A rule allows only a class, and nothing lets a connection live until it has one.
    NeverClassified,
    Unused,
    /// A name that a device chooses is all that a rule asks of it.
    SelfNamed,
    /// Rules go by DHCP names, and any port may hand out leases.
    UntrustedDhcp,
    /// A chain's order is wasteful or blind.
    BadOrder,
    /// Connections begin in one chain, and go on in another or in none.
    ChangesChain,
    /// A rule's `wan` decides for connections whose application is not known yet, and they cannot change afterwards.
    EarlyHandoff,
    /// A fabric has no switches, or no ports for hosts.
    EmptyFabric,
    /// An offer's time has no unit, so it is in seconds.
    BareTime,
    /// The bound on work was reached.
    Incomplete,
}

/// In the order of the file.
pub fn findings(policy: &Policy) -> Vec<Finding> {
    match policy.offers().next() {
        Some(_) => findings_within(&policy.opened(|_| true), MAX_STEPS),
        None => findings_within(policy, MAX_STEPS),
    }
}

fn findings_within(policy: &Policy, budget: u64) -> Vec<Finding> {
    let (mut found, mut unchecked) = (unused(policy), Vec::new());
    found.extend(trust::findings(policy));
    found.extend(policy.rules.iter().filter_map(|rule| early_handoff(policy, rule)));
    found.extend(empty_fabric(policy));
    found.extend(policy.rules.iter().filter_map(bare_time));
    found.extend(chains::findings(policy, budget));
    let mut survey = Survey::new(policy, budget);
    let mark = survey.as_ref().map(|survey| survey.space.sets.mark()).map_err(|error| *error);
    for (at, rule) in policy.rules.iter().enumerate() {
        let finding = mark.and_then(|mark| {
            let survey = survey.as_mut().map_err(|error| *error)?;
            survey.space.begin_question(mark);
            survey.examine(at)
        });
        finding.map_or_else(|_| unchecked.push(rule), |finding| found.extend(finding));
    }
    if let Some((first, others)) = unchecked.split_first() {
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        found.push(Finding {
            place: first.place,
            kind: Flaw::Incomplete,
            message: format!(
                "the analysis reached its bound: rule {}{others} may be shadowed or unreachable",
                quoted(&first.name)
            ),
            help: "this does not change how the policy is enforced".into(),
        });
    }
    found.sort_by_key(|finding| finding.place);
    found
}

/// A rule that has a `service` is taken to mean all that goes there.
fn early_handoff(policy: &Policy, rule: &Rule) -> Option<Finding> {
    let (wan, own) = policy.wan.as_ref().zip(rule.handoff.as_ref())?;
    let lasts = wan.translates() || own.choice == Choice::Proxy || !own.links.is_empty();
    (rule.waits_for_data() && lasts && rule.clauses.iter().all(|clause| clause.key != "service")).then(|| Finding {
        place: rule.place,
        kind: Flaw::EarlyHandoff,
        message: format!(
            "the `wan` of rule {} is for every connection whose application is not known yet",
            quoted(&rule.name)
        ),
        help: "a link is chosen by the first packet, so narrow the rule with `service`".into(),
    })
}

fn empty_fabric(policy: &Policy) -> Option<Finding> {
    let fabric = policy.fabric.as_ref()?;
    let (message, help) = if fabric.members.iter().all(|member| member.engine.is_some()) {
        ("the fabric has no switches, so the controller turns every one away", "name them under `switches`")
    } else if policy.ports.is_empty() {
        ("the fabric has no ports, so no host can send anything", "name the hosts' interfaces under `ports`")
    } else {
        return None;
    };
    Some(Finding { place: fabric.place, kind: Flaw::EmptyFabric, message: message.into(), help: help.into() })
}

fn bare_time(rule: &Rule) -> Option<Finding> {
    let offer = rule.offer.as_ref()?;
    let seconds = offer.longest.as_secs();
    Some(Finding {
        place: offer.without_unit?,
        kind: Flaw::BareTime,
        message: format!("rule {} is offered for {seconds} s: a time without a unit is in seconds", quoted(&rule.name)),
        help: format!("write {seconds}s, {seconds}m or {seconds}h"),
    })
}

fn unused(policy: &Policy) -> Vec<Finding> {
    let mut is_used = vec![false; policy.profiles.len()];
    policy.rules.iter().flat_map(|rule| &rule.inspect).for_each(|&at| is_used[at] = true);
    policy.catalog.chains.iter().flat_map(|chain| policy.profiles_in(chain)).for_each(|at| is_used[at] = true);
    let profiles = policy.profiles.iter().zip(is_used).map(|(one, is_used)| ("profile", &one.name, one.place, is_used));
    let definitions = [("group", &policy.groups), ("service", &policy.services)]
        .into_iter()
        .flat_map(|(what, all)| all.iter().map(move |one| (what, &one.name, one.place, one.is_used)));
    let finding = |(what, name, place, _): (&str, &std::sync::Arc<str>, Place, bool)| Finding {
        place,
        kind: Flaw::Unused,
        message: format!("{what} {} is not used", quoted(name)),
        help: if what == "profile" { "it inspects nothing until a rule names it" } else { "use it, or delete it" }
            .into(),
    };
    definitions.chain(profiles).filter(|entry| !entry.3).map(finding).collect()
}

struct Survey<'a> {
    space: Space<'a>,
    rules: &'a [Rule],
    possible: Set,
    /// What is possible and not spoofed.
    honest: Set,
    settled: Ladder,
    /// The rules as a connection's first packet meets them, if there are classes.
    opening: Option<Ladder>,
}

impl<'a> Survey<'a> {
    fn new(policy: &'a Policy, budget: u64) -> Answer<Self> {
        let mut space = Space::new(&[policy], budget);
        let (possible, spoofed) = (space.possible()?, space.spoofed(0)?);
        let honest = spoofed.into_iter().try_fold(possible, |rest, spoofed| space.sets.minus(rest, spoofed))?;
        let mut ladder = |stage| {
            let sets = policy.rules.iter().map(|rule| space.rule(0, rule, stage)).collect::<Answer<_>>()?;
            Ladder::new(&mut space, sets)
        };
        let settled = ladder(Stage::Settled)?;
        let opening = policy.classes.as_ref().map(|_| ladder(Stage::Opening)).transpose()?;
        Ok(Self { space, rules: &policy.rules, possible, honest, settled, opening })
    }

    fn examine(&mut self, at: usize) -> Answer<Option<Finding>> {
        let rule = &self.rules[at];
        let set = self.space.sets.and(self.settled.sets[at], self.honest)?;
        if self.space.is_empty(set)? {
            return self.unreachable(at).map(Some);
        }
        if let Some(earlier) = self.shadows(at, set)? {
            return Ok(Some(self.shadowed(rule, earlier)));
        }
        Ok(self.is_never_classified(at)?.then(|| Finding {
            place: rule.place,
            kind: Flaw::NeverClassified,
            message: format!(
                "rule {} needs a class, and no rule allows the packets that decide it",
                quoted(&rule.name)
            ),
            help: "allow the traffic, and deny the classes that you do not want in an earlier rule".into(),
        }))
    }

    fn unreachable(&mut self, at: usize) -> Answer<Finding> {
        let (rule, set) = (&self.rules[at], self.settled.sets[at]);
        let finding = |place, why: &str, help: &str| Finding {
            place,
            kind: Flaw::Unreachable,
            message: format!("rule {} never matches: {why}", quoted(&rule.name)),
            help: help.into(),
        };
        for clause in &rule.clauses {
            let own = self.space.of(0, &clause.condition)?;
            if self.space.is_empty(own)? {
                let why = format!("its `{}` holds for nothing", clause.key);
                return Ok(finding(clause.place, &why, "look for an empty group, or for keys that exclude each other"));
            }
        }
        Ok(if self.space.is_empty(set)? {
            finding(
                rule.place,
                "its conditions exclude each other",
                "all keys must hold, and alternatives go under `any`",
            )
        } else if !self.space.meet(set, self.possible)? {
            finding(rule.place, "one end is IPv4 and the other IPv6", "give both ends addresses of one version")
        } else {
            let help = "compare `from` with the ports' `net` and `mac`";
            finding(rule.place, "all its sources are dropped as spoofed", help)
        })
    }

    /// Earlier rules that leave nothing of a rule's set.
    fn shadows(&mut self, at: usize, set: Set) -> Answer<Option<Vec<usize>>> {
        let mut earlier = self.settled.near(&mut self.space, set, 0..at)?;
        earlier.retain(|&at| !self.rules[at].is_on_trial() && self.rules[at].offer.is_none());
        if let Some(alone) = self.settled.first_around(&mut self.space, set, &earlier)? {
            return Ok(Some(vec![alone]));
        }
        let catch = |space: &mut Space, rules: &[usize]| {
            let sets: Vec<_> = rules.iter().map(|&at| self.settled.sets[at]).collect();
            Ok(match climb(space, set, &sets)? {
                Climb::Past(_) => None,
                Climb::Caught(caught) => Some(caught.into_iter().map(|at| rules[at]).collect::<Vec<_>>()),
            })
        };
        let Some(mut needed) = catch(&mut self.space, &earlier)? else { return Ok(None) };
        if needed.len() <= MAX_NAMED {
            for spare in needed.clone() {
                let others: Vec<_> = needed.iter().copied().filter(|&at| at != spare).collect();
                needed = catch(&mut self.space, &others)?.unwrap_or(needed);
            }
        }
        Ok(Some(needed))
    }

    fn shadowed(&self, rule: &Rule, earlier: Vec<usize>) -> Finding {
        let rules = earlier.iter().map(|&at| &self.rules[at]);
        let mut names: Vec<_> = rules
            .clone()
            .take(MAX_NAMED)
            .map(|rule| format!("{} (line {})", quoted(&rule.name), rule.place.line))
            .collect();
        names.extend((earlier.len() > MAX_NAMED).then(|| format!("{} more", earlier.len() - MAX_NAMED)));
        let who = match names.split_last() {
            Some((last, front @ [_, ..])) => format!("rules {} and {last} together decide", front.join(", ")),
            _ => format!("rule {} decides", names.concat()),
        };
        let is_redundant = rule.inspect.is_empty()
            && rules.clone().all(|other| (other.action, other.chain) == (rule.action, rule.chain));
        let help =
            if is_redundant { "the action is the same, so it can go" } else { "the first match wins, so move it up" };
        Finding {
            place: rule.place,
            message: format!("rule {} is shadowed: {who} all that it matches", quoted(&rule.name)),
            help: help.into(),
            kind: Flaw::Shadowed(earlier),
        }
    }

    fn is_never_classified(&mut self, at: usize) -> Answer<bool> {
        let (space, rules) = (&mut self.space, self.rules);
        let Some(opening) = self.opening.as_mut().filter(|_| rules[at].action == Action::Allow) else {
            return Ok(false);
        };
        if space.meet(opening.sets[at], self.honest)? {
            return Ok(false);
        }
        let wanted = space.rule(0, &rules[at], Stage::Unknown)?;
        let wanted = space.sets.and(wanted, self.honest)?;
        let mut refusals = Vec::new();
        for other in opening.near(space, wanted, 0..rules.len())? {
            if rules[other].action == Action::Allow {
                let common = space.sets.and(wanted, opening.sets[other])?;
                if matches!(climb(space, common, &refusals)?, Climb::Past(_)) {
                    return Ok(false);
                }
            } else if !rules[other].is_on_trial() {
                refusals.push(opening.sets[other]);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_that_do_not_meet_are_not_compared_with_each_other() {
        const RULES: u64 = 2_000;
        let rule = |at| format!("- {{ from: 10.0.{}.{}, service: tcp/{at}, action: allow }}\n", at / 200, at % 200);
        let policy =
            crate::parse("p.yaml", &format!("version: 1\nrules:\n{}", String::from_iter((1..=RULES).map(rule))));
        assert!(findings_within(&policy.unwrap(), RULES * RULES).is_empty());
    }

    #[test]
    fn too_little_work_is_said_and_never_gives_a_wrong_finding() {
        let rules = ["10.0.0.0/25", "10.0.0.128/25", "10.0.0.0/24", "10.0.0.0/23"];
        let rules = rules.map(|net| format!("{{ from: {net}, action: allow }}")).join(", ");
        let policy = crate::parse("p.yaml", &format!("{{ version: 1, rules: [{rules}] }}")).unwrap();
        let kinds = |budget| findings_within(&policy, budget).into_iter().map(|found| found.kind).collect::<Vec<_>>();
        let shadowed = Flaw::Shadowed(vec![0, 1]);
        assert_eq!((kinds(0), kinds(MAX_STEPS)), (vec![Flaw::Incomplete], vec![shadowed.clone()]));
        for found in (0..100).map(|step| kinds(step * 500)) {
            assert!(!found.is_empty() && found.iter().all(|kind| [&shadowed, &Flaw::Incomplete].contains(&kind)));
        }
    }
}
