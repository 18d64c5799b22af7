//! The tables from the tags to the commit: the rules, their profiles, and how a connection may begin.

use foldhash::HashMap;
use indexmap::IndexSet;
use weir_engine::{BuildError, MAX_RULES};
use weir_facts::End;

use super::axes::{Family, Piece};
use super::layout::{
    Bits, IS_ONE_WAY, IS_REVERSED, MIDSTREAM, ONE_WAY, OWES_INSPECTION, PROFILES, REJECT, Sheet, Table, goto, metadata,
};
use super::tags::{Budget, Tags};
use super::terms::{MAX_TERMS, SetId, Sets, Term, TooComplex};
use super::{Job, ports, translation};
use crate::{Action, Axis, MAX_POLICY_RULES, Place, Rule, Site};

/// A segment that is not the start of its connection, and has had no answer.
const MID_STREAM: &str = "ct_state=+trk+new,tcp_flags=-syn-rst";
const SEARCH: &str = "sec_dpi";

pub struct Rules<'a> {
    sets: Sets<'a>,
    tags: Tags,
    /// Those of each rule.
    terms: Vec<Vec<Term>>,
    /// The ways in which rules inspect. A rule's number in [`PROFILES`] is the position here.
    inspections: IndexSet<Inspection<'a>>,
    /// A segment that no rule lets begin a connection is tried again as a reply.
    tries_replies: bool,
    /// The first and the last rule, from one that lends its streams to one that searches them.
    succession: Option<(usize, usize)>,
}

#[derive(PartialEq, Eq, Hash)]
struct Inspection<'a> {
    profiles: &'a [usize],
    only_alerts: bool,
    midstream: bool,
    only_streams: bool,
}

impl<'a> Inspection<'a> {
    fn of(rule: &'a Rule, job: &Job) -> Option<Self> {
        let (only_alerts, midstream) = (rule.audit || job.audits(), rule.midstream || rule.one_way);
        let inspects = !rule.inspect.is_empty() && *job.site != Site::Paper;
        inspects.then_some(Self { profiles: &rule.inspect, only_alerts, midstream, only_streams: false })
    }

    /// What a rule must see of a connection before it is known to be its own. Detectors that count can start late.
    fn ahead_of(rule: &'a Rule, job: &Job) -> Option<Self> {
        let mut inspectors = rule.inspect.iter().flat_map(|&at| &job.policy.profiles[at].inspectors);
        let searches = rule.action == Action::Allow && inspectors.any(|one| one.action == SEARCH);
        // Whether it needs a handshake is for the rule that has it now to say.
        Self::of(rule, job).filter(|_| searches).map(|all| Self { only_streams: true, midstream: true, ..all })
    }
}

/// It has connections while their application is undecided, does not search them, and may then lose them to another rule.
fn lends(rule: &Rule, terms: &[Term], job: &Job) -> bool {
    let asks = terms.iter().flat_map(|term| &term.facts).any(|fact| fact.starts_with("app="));
    asks && rule.action == Action::Allow && Inspection::ahead_of(rule, job).is_none()
}

impl<'a> Rules<'a> {
    pub fn read(job: &Job<'a>, budget: Budget) -> Result<Self, BuildError> {
        let (mut sets, mut terms, mut inspections) = (Sets::new(job.site), Vec::new(), IndexSet::new());
        let (mut first_lender, mut last_searcher) = (None, None);
        for (at, rule) in job.policy.rules.iter().enumerate() {
            let conditions = rule.clauses.iter().map(|clause| &clause.condition);
            terms.push(sets.terms(conditions, rule.action == Action::Allow).map_err(|TooComplex| {
                let help = "put what `none` leaves out into an earlier rule";
                job.error(rule.place, format!("the rule's conditions combine in more than {MAX_TERMS} ways; {help}"))
            })?);
            inspections.extend(Inspection::of(rule, job));
            if lends(rule, &terms[at], job) {
                first_lender.get_or_insert(at);
            } else if let Some(ahead) = first_lender.and(Inspection::ahead_of(rule, job)) {
                inspections.insert(ahead);
                last_searcher = Some(at);
            }
            if inspections.len() > 1 << PROFILES.bits {
                let message = format!("rules combine profiles in more than {} ways", 1 << PROFILES.bits);
                return Err(job.error(rule.place, message));
            }
        }
        let tags = Tags::assign(&mut sets, terms.iter().flatten(), budget);
        let tries_replies = !job.audits() && job.policy.rules.iter().any(picks_up);
        Ok(Self { sets, tags, terms, inspections, tries_replies, succession: first_lender.zip(last_searcher) })
    }

    pub fn asks_about(&self, axis: Axis) -> bool {
        self.sets.all.iter().any(|(about, _)| *about == axis)
    }

    pub fn write(&self, job: &Job, sheet: &mut Sheet) -> Result<(), BuildError> {
        translation::write_commit(job, sheet)?;
        self.write_rules(job, sheet)?;
        self.write_profiles(job, sheet);
        self.tags.write(&self.sets, sheet.at(Place::default()));
        for end in [End::Server, End::Client].into_iter().filter(|&end| self.asks_about(Axis::Port(end))) {
            ports::write_side(job, end, sheet);
        }
        self.write_admission(job, sheet.at(Place::default()));
        Ok(())
    }

    fn write_rules(&self, job: &Job, sheet: &mut Sheet) -> Result<(), BuildError> {
        let rules = &job.policy.rules;
        let first_trial = rules.iter().position(Rule::is_on_trial);
        let last_pickup = rules.iter().rposition(picks_up).filter(|_| self.tries_replies);
        let mut known: HashMap<&[SetId], Vec<Piece>> = HashMap::default();
        for (at, (rule, terms)) in rules.iter().zip(&self.terms).enumerate() {
            let (lends, in_succession) =
                (lends(rule, terms, job), self.succession.is_some_and(|(first, last)| (first..=last).contains(&at)));
            let actions = self.actions(rule, job, lends && in_succession);
            let mut copies = vec![(Table::Rules, actions.clone())];
            if in_succession && !lends && !rule.is_on_trial() {
                let number = self.number(Inspection::ahead_of(rule, job));
                copies.push((Table::Successor, number.map_or("drop".into(), inspect)));
            }
            if !rule.is_on_trial() && first_trial.is_some_and(|first| at > first) {
                copies.push((Table::AfterTrial, actions.clone()));
            }
            if !rule.is_on_trial() && last_pickup.is_some_and(|last| at <= last) {
                copies.push((Table::Pickup, if picks_up(rule) { actions } else { goto(Table::Refuse) }));
            }
            for term in terms {
                if self.tags.flows(term).saturating_mul(copies.len()).saturating_add(sheet.flows()) > MAX_RULES {
                    let help = "too many groups overlap for all to have a tag";
                    return Err(job.error(rule.place, format!("the policy needs more than {MAX_RULES} flows: {help}")));
                }
                let mut matches = vec![Piece { words: term.facts.clone(), ..Piece::default() }];
                for (_, choice) in &term.choices {
                    let pieces = &*known.entry(choice).or_insert_with(|| self.tags.pieces(&self.sets, choice));
                    matches = matches.iter().flat_map(|one| pieces.iter().filter_map(|other| one.and(other))).collect();
                }
                for (table, actions) in &copies {
                    let priority = (MAX_POLICY_RULES - at) as u32;
                    matches.iter().for_each(|piece| sheet.at(rule.place).add(*table, priority, piece, actions));
                }
            }
        }
        let default = self.refusal(job, "deny", "reason=no_rule", None);
        sheet.at(Place::default()).add(Table::Rules, 0, "", &default);
        first_trial.inspect(|_| sheet.add(Table::AfterTrial, 0, "", &default));
        if self.succession.is_some() {
            sheet.add(Table::Successor, u16::MAX.into(), "app=none(undecided)", "drop");
        }
        if self.tries_replies {
            sheet.add(Table::Rules, u16::MAX.into(), metadata(IS_REVERSED.of(true)), goto(Table::Pickup));
            sheet.add(Table::Pickup, 0, "", goto(Table::Refuse));
        }
        Ok(())
    }

    fn number(&self, inspection: Option<Inspection>) -> Option<Bits> {
        Some(PROFILES.of(self.inspections.get_index_of(&inspection?)? as u64))
    }

    fn actions(&self, rule: &Rule, job: &Job, lends: bool) -> String {
        let named = format!("rule={}", weir_openflow::encode_name(&rule.name));
        let number = self.number(Inspection::of(rule, job));
        let inspect = number.map_or(String::new(), |number| format!(",{}", inspect(number)));
        match rule.action {
            _ if rule.is_on_trial() => format!("verdict(would_drop,{named}){inspect},{}", goto(Table::AfterTrial)),
            Action::Deny => self.refusal(job, "deny", &named, number),
            Action::Reject => self.refusal(job, "reject", &named, number),
            Action::Allow => {
                let flags = [(MIDSTREAM, rule.midstream || rule.one_way), (ONE_WAY, rule.one_way)];
                let flags = flags.iter().filter(|(_, on)| *on).map(|(flag, _)| flag.of(true));
                let flags = flags.fold(Bits::default(), Bits::and).set();
                let lend = if lends { format!("resubmit(,{}),", Table::Successor) } else { String::new() };
                let queue = rule.queue.as_ref().map_or(String::new(), |(_, id)| format!("set_queue:{id},"));
                format!("verdict(allow,{named}){inspect},{lend}{queue}{flags}{}", goto(Table::Admit))
            }
        }
    }

    fn refusal(&self, job: &Job, verdict: &str, why: &str, profiles: Option<Bits>) -> String {
        let (rejects, refuse) = (verdict == "reject", goto(Table::Refuse));
        if self.tries_replies {
            // It may yet pass as a reply, and then it is no business of this rule's profiles.
            let owed = profiles.map_or_else(Bits::default, |number| number.and(OWES_INSPECTION.of(true)));
            let owed = if rejects { owed.and(REJECT.of(true)) } else { owed };
            return format!("verdict({verdict},{why}),{}{refuse}", owed.set());
        }
        let inspect = profiles.map_or(String::new(), |number| format!(",{}", inspect(number)));
        if job.audits() {
            format!("verdict(would_drop,{why}){inspect},{refuse}")
        } else {
            format!("verdict({verdict},{why}){inspect}{}", if rejects { ",reject" } else { "" })
        }
    }

    fn write_profiles(&self, job: &Job, sheet: &mut Sheet) {
        for (inspection, number) in self.inspections.iter().zip(0u64..) {
            let profiles = inspection.profiles.iter().map(|&at| &job.policy.profiles[at]);
            let mut actions = Vec::new();
            for profile in profiles.clone() {
                for (id, inspector) in profile.clusters() {
                    if inspection.only_streams && inspector.action != SEARCH {
                        continue;
                    }
                    let mut parameters = inspector.parameters.clone();
                    if inspection.only_alerts {
                        parameters.retain(|(name, _)| name != "policy" && name != "for");
                        parameters.push(("policy".into(), "alert".into()));
                    }
                    let says = parameters.iter().any(|(name, _)| name == "midstream");
                    if inspection.midstream && inspector.action == SEARCH && !says {
                        parameters.push(("midstream".into(), "1".into()));
                    }
                    let parameters: String =
                        parameters.iter().map(|(name, value)| format!("{name}={value},")).collect();
                    actions.push(format!("{}({parameters}id={id})", inspector.action));
                }
            }
            let place = profiles.map(|profile| profile.place).next().unwrap_or_default();
            sheet.at(place).add(Table::Inspect, 0, metadata(PROFILES.of(number)), actions.join(","));
        }
    }

    fn write_admission(&self, job: &Job, sheet: &mut Sheet) {
        let (rules, deliver) = (&job.policy.rules, sheet.goto_after(Table::Commit));
        let (first_judge, has_one_way) = (sheet.first_from(Table::ClientPort), rules.iter().any(|rule| rule.one_way));
        for (ip, tcp) in Family::BOTH.map(Family::words) {
            if has_one_way {
                let permitted = metadata(IS_ONE_WAY.of(true).and(ONE_WAY.of(true)));
                let commit = |zone: &str| format!("ct({zone}commit,one_way),{deliver}");
                sheet.add_in(&job.zones, (Table::Admit, 5), format!("{tcp},{permitted}"), commit);
                let refusal = job.refusal("one_way", &deliver);
                sheet.add(Table::Admit, 4, format!("{tcp},{}", metadata(IS_ONE_WAY.of(true))), refusal);
            }
            let strict = format!("{tcp},{MID_STREAM},{}", metadata(MIDSTREAM.of(false)));
            sheet.add(Table::Admit, 3, strict, self.refusal(job, "deny", "reason=no_handshake", None));
            if self.tries_replies {
                let reversed = format!("{tcp},ct_state=+trk+new,{}", metadata(IS_REVERSED.of(true)));
                let commit = |zone: &str| format!("ct({zone}commit,reverse),{deliver}");
                sheet.add_in(&job.zones, (Table::Admit, 2), reversed, commit);
                let first_try = metadata(IS_REVERSED.of(false).and(IS_ONE_WAY.of(false)));
                let again = |zone: &str| format!("{}ct({zone}reverse,table={first_judge})", IS_REVERSED.of(true).set());
                sheet.add_in(&job.zones, (Table::Refuse, 2), format!("{tcp},{MID_STREAM},{first_try}"), again);
                // Its sender is the client again, whom a detector is to blame.
                let owes = format!("{tcp},{}", metadata(IS_REVERSED.of(true).and(OWES_INSPECTION.of(true))));
                sheet
                    .add_in(&job.zones, (Table::Refuse, 1), owes, |zone| format!("ct({zone}table={})", Table::Refused));
            }
            sheet.add(Table::Admit, 1, format!("{ip},ct_state=+trk+new"), goto(Table::Commit));
            if job.audits() {
                // It may be a reply, and then its client's next segment is to pick the connection up.
                if rules.iter().any(picks_up) || has_one_way {
                    sheet.add(Table::Refuse, 2, format!("{tcp},{MID_STREAM}"), &deliver);
                }
                sheet.add(Table::Refuse, 1, format!("{ip},ct_state=+trk+new"), goto(Table::Commit));
            }
        }
        sheet.add(Table::Admit, 0, "", &deliver);
        if job.audits() {
            sheet.add(Table::Refuse, 0, "", &deliver);
        } else if self.tries_replies {
            sheet.add(Table::Refuse, 0, "", goto(Table::Refused));
            let (owes, rejects) = (OWES_INSPECTION.of(true), REJECT.of(true));
            if !self.inspections.is_empty() {
                sheet.add(
                    Table::Refused,
                    3,
                    metadata(owes.and(rejects)),
                    format!("resubmit(,{}),reject", Table::Inspect),
                );
                sheet.add(Table::Refused, 2, metadata(owes), format!("resubmit(,{})", Table::Inspect));
            }
            sheet.add(Table::Refused, 1, metadata(rejects), "reject");
            sheet.add(Table::Refused, 0, "", "drop");
        }
    }
}

fn inspect(profiles: Bits) -> String {
    format!("{}resubmit(,{})", profiles.set(), Table::Inspect)
}

fn picks_up(rule: &Rule) -> bool {
    rule.midstream && rule.action == Action::Allow
}
