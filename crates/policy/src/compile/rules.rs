//! The tables from the tags to the commit: the rules, their profiles, and how a connection may begin.

use std::iter::repeat;

use foldhash::HashMap;
use indexmap::IndexSet;
use weir_engine::{BuildError, MAX_RULES, port};
use weir_facts::End;

use super::axes::{Family, Piece};
use super::inspection::Inspection;
use super::layout::{
    Bits, IS_ONE_WAY, IS_REVERSED, MIDSTREAM, ONE_WAY, OWES_INSPECTION, PROFILES, REJECT, Sheet, Table, metadata,
};
use super::tags::{Budget, Tags};
use super::terms::{MAX_RANGES, MAX_TERMS, SetId, Sets, Term, TooComplex};
use super::wan::Gateway;
use super::{Job, chains, fabric, ports, translation};
use crate::{Action, Axis, MAX_POLICY_RULES, Place, Rule};

/// A segment that is not the start of its connection, and has had no answer.
pub const MID_STREAM: &str = "ct_state=+trk+new,tcp_flags=-syn-rst";

/// Of the lists of names in all flows. Unlike addresses, names have no tags, and each flow spells them out.
const MAX_NAMES_BYTES: usize = 1 << 30;
const LEAVE_OUT: &str = "put what `none` leaves out into an earlier rule";

pub struct Rules<'a> {
    sets: Sets<'a>,
    tags: Tags,
    /// Those of each rule.
    terms: Vec<Vec<Term>>,
    /// The same with names in doubt, up to the last rule that may allow by one. Only a fabric has any.
    trusting: Vec<Vec<Term>>,
    /// The ways in which rules inspect. A rule's number in [`PROFILES`] is the position here.
    inspections: IndexSet<Inspection>,
    /// A segment that no rule lets begin a connection is tried again as a reply.
    tries_replies: bool,
    /// The first and the last rule, from one that lends its streams to one that searches them.
    succession: Option<(usize, usize)>,
    /// Likewise from one that is provisional and has no chain to one that has. Until its application is known, a
    /// connection takes the chain of the first rule that it may come to, whose functions must see it begin.
    inheritance: Option<(usize, usize)>,
}

/// It has connections while their application is undecided, and may then lose them to another rule.
fn is_provisional(rule: &Rule, terms: &[Term]) -> bool {
    rule.action == Action::Allow && terms.iter().flat_map(|term| &term.facts).any(|fact| fact.starts_with("app="))
}

/// It is provisional, and does not search its connections.
fn lends(rule: &Rule, terms: &[Term], job: &Job) -> bool {
    is_provisional(rule, terms) && Inspection::ahead_of(rule, job).is_none()
}

fn terms_of(rule: &Rule, doubts_names: bool, job: &Job, sets: &mut Sets) -> Result<Vec<Term>, BuildError> {
    let conditions = rule.clauses.iter().map(|clause| &clause.condition);
    sets.terms(conditions, rule.action == Action::Allow, doubts_names).map_err(|why| {
        let what = match why {
            TooComplex::Ways => format!("the rule's conditions combine in more than {MAX_TERMS} ways"),
            TooComplex::Size => format!("the sets that the rules make of groups have more than {MAX_RANGES} ranges"),
        };
        job.error(rule.place, format!("{what}; {LEAVE_OUT}"))
    })
}

impl<'a> Rules<'a> {
    pub fn read(job: &Job<'a>, budget: Budget) -> Result<Self, BuildError> {
        let (mut sets, mut terms, mut inspections) = (Sets::new(job.site), Vec::new(), IndexSet::new());
        let (mut first_lender, mut last_searcher) = (None, None);
        let (mut first_borrower, mut last_heir, mut ways) = (None, None, 0);
        for (at, rule) in job.policy.rules.iter().enumerate() {
            terms.push(terms_of(rule, false, job, &mut sets)?);
            ways += terms[at].len();
            if ways > MAX_RULES {
                return Err(job.error(rule.place, format!("the policy needs more than {MAX_RULES} flows; {LEAVE_OUT}")));
            }
            inspections.extend(Inspection::of(rule, job));
            if lends(rule, &terms[at], job) {
                first_lender.get_or_insert(at);
            } else if let Some(ahead) = first_lender.and(Inspection::ahead_of(rule, job)) {
                inspections.insert(ahead);
                last_searcher = Some(at);
            }
            if job.chain_of(rule).is_some() {
                last_heir = first_borrower.and(Some(at));
            } else if is_provisional(rule, &terms[at]) {
                first_borrower.get_or_insert(at);
            }
            if inspections.len() > 1 << PROFILES.bits {
                let message = format!("rules combine profiles in more than {} ways", 1 << PROFILES.bits);
                return Err(job.error(rule.place, message));
            }
        }
        let trusted = job.policy.rules[..fabric::trusted_rules(job)].iter();
        let trusting: Vec<_> = trusted.map(|rule| terms_of(rule, true, job, &mut sets)).collect::<Result<_, _>>()?;
        let tags = Tags::assign(&mut sets, terms.iter().chain(&trusting).flatten(), budget);
        let tries_replies = !job.audits() && job.policy.rules.iter().any(picks_up);
        let (succession, inheritance) = (first_lender.zip(last_searcher), first_borrower.zip(last_heir));
        Ok(Self { sets, tags, terms, trusting, inspections, tries_replies, succession, inheritance })
    }

    pub fn asks_about(&self, axis: Axis) -> bool {
        self.sets.all.iter().any(|(about, _)| *about == axis)
    }

    /// Something else is tried for a packet that a rule refuses.
    fn defers_refusals(&self) -> bool {
        self.tries_replies || !self.trusting.is_empty()
    }

    pub fn write(&self, job: &Job, sheet: &mut Sheet) -> Result<(), BuildError> {
        self.ensure_names_fit(job)?;
        translation::write_commit(job, sheet)?;
        self.write_rules(job, sheet)?;
        self.write_profiles(job, sheet);
        self.tags.write(&self.sets, sheet.at(Place::default()));
        for end in [End::Server, End::Client].into_iter().filter(|&end| self.asks_about(Axis::Port(end))) {
            if job.site.edge().is_some() {
                fabric::write_side(job, end, sheet)
            } else {
                ports::write_side(job, end, sheet)
            }
        }
        self.write_admission(job, sheet.at(Place::default()));
        Ok(())
    }

    fn ensure_names_fit(&self, job: &Job) -> Result<(), BuildError> {
        let bytes =
            |term: &Term| term.facts.iter().map(|fact| fact.len()).sum::<usize>().saturating_mul(self.tags.flows(term));
        let mut all = 0;
        for (rule, terms) in job.policy.rules.iter().zip(&self.terms) {
            all = terms.iter().map(bytes).fold(all, usize::saturating_add);
            if all > MAX_NAMES_BYTES {
                let (limit, help) =
                    (MAX_NAMES_BYTES >> 30, "a long list is written out for each rule, so give it to fewer");
                return Err(job.error(rule.place, format!("the rules have more than {limit} GiB of names; {help}")));
            }
        }
        Ok(())
    }

    fn write_rules(&self, job: &Job, sheet: &mut Sheet) -> Result<(), BuildError> {
        let rules = &job.policy.rules;
        let first_trial = rules.iter().position(Rule::is_on_trial);
        let last_pickup = rules.iter().rposition(picks_up).filter(|_| self.tries_replies);
        let mut known: HashMap<&[SetId], Vec<Piece>> = HashMap::default();
        for (at, (rule, terms)) in rules.iter().zip(&self.terms).enumerate() {
            let [in_succession, in_inheritance] = [self.succession, self.inheritance]
                .map(|rules| rules.is_some_and(|(first, last)| (first..=last).contains(&at)));
            let (lends, borrows) = (lends(rule, terms, job), rule.chain.is_none() && is_provisional(rule, terms));
            let actions = self.actions(rule, job, lends && in_succession, borrows && in_inheritance);
            let mut copies = vec![(Table::Rules, actions.clone())];
            if in_succession && !lends && !rule.is_on_trial() {
                let number = self.number(Inspection::ahead_of(rule, job));
                copies.push((Table::Successor, number.map_or("drop".into(), |number| inspect(job, number))));
            }
            if in_inheritance && !borrows && !rule.is_on_trial() {
                copies.push((Table::Heir, format!("set_field:{}->metadata", chains::number(rule.chain))));
            }
            if !rule.is_on_trial() && first_trial.is_some_and(|first| at > first) {
                copies.push((Table::AfterTrial, actions.clone()));
            }
            if !rule.is_on_trial() && last_pickup.is_some_and(|last| at <= last) {
                copies.push((Table::Pickup, if picks_up(rule) { actions.clone() } else { job.goto(Table::Refuse) }));
            }
            let trusted = [(Table::Trust, fabric::trusted(job, rule, actions))];
            let trusting = self.trusting.get(at).filter(|_| !rule.is_on_trial()).into_iter().flatten();
            for (term, copies) in terms.iter().zip(repeat(&copies[..])).chain(trusting.zip(repeat(&trusted[..]))) {
                if self.tags.flows(term).saturating_mul(copies.len()).saturating_add(sheet.flows()) > MAX_RULES {
                    let help = "too many groups overlap for all to have a tag";
                    return Err(job.error(rule.place, format!("the policy needs more than {MAX_RULES} flows: {help}")));
                }
                let mut matches = vec![Piece { words: term.facts.clone(), ..Piece::default() }];
                for (_, choice) in &term.choices {
                    let pieces = &*known.entry(choice).or_insert_with(|| self.tags.pieces(&self.sets, choice));
                    matches = matches.iter().flat_map(|one| pieces.iter().filter_map(|other| one.and(other))).collect();
                }
                for (table, actions) in copies {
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
        if self.inheritance.is_some() {
            sheet.add(Table::Heir, u16::MAX.into(), "app=none(undecided)", "drop");
        }
        if self.tries_replies {
            sheet.add(Table::Rules, u16::MAX.into(), metadata(IS_REVERSED.of(true)), job.goto(Table::Pickup));
            sheet.add(Table::Pickup, 0, "", job.goto(Table::Refuse));
        }
        if !self.trusting.is_empty() {
            fabric::write_trust(job, sheet);
        }
        Ok(())
    }

    fn number(&self, inspection: Option<Inspection>) -> Option<Bits> {
        Some(PROFILES.of(self.inspections.get_index_of(&inspection?)? as u64))
    }

    fn actions(&self, rule: &Rule, job: &Job, lends: bool, borrows: bool) -> String {
        let named = format!("rule={}", weir_openflow::encode_name(&rule.name));
        let number = self.number(Inspection::of(rule, job));
        let inspect = number.map_or(String::new(), |number| format!(",{}", inspect(job, number)));
        match rule.action {
            _ if rule.is_on_trial() => format!("verdict(would_drop,{named}){inspect},{}", job.goto(Table::AfterTrial)),
            Action::Deny => self.refusal(job, "deny", &named, number),
            Action::Reject => self.refusal(job, "reject", &named, number),
            Action::Allow => {
                let flags = [(MIDSTREAM, rule.midstream || rule.one_way), (ONE_WAY, rule.one_way)];
                let flags = flags.iter().filter(|(_, on)| *on).map(|(flag, _)| flag.of(true));
                let flags = flags.fold(Bits::default(), Bits::and).set();
                let lend = if lends { job.resubmit(Table::Successor) + "," } else { String::new() };
                let queue = rule.queue.as_ref().map_or(String::new(), |(_, id)| format!("set_queue:{id},"));
                let (number, take) = (chains::number(rule.chain).set(), job.resubmit(Table::Chain) + ",");
                let chain = match job.chain_of(rule) {
                    Some(_) => number + &take,
                    None if borrows => format!("{number}{},{take}", job.resubmit(Table::Heir)),
                    None => String::new(),
                };
                let handoff = job.gateway.as_ref().map_or(String::new(), |gateway| gateway.handoff_of(rule).set());
                format!(
                    "verdict(allow,{named}){inspect},{lend}{queue}{flags}{chain}{handoff}{}",
                    job.goto(Table::Admit)
                )
            }
        }
    }

    fn refusal(&self, job: &Job, verdict: &str, why: &str, profiles: Option<Bits>) -> String {
        let (rejects, refuse) = (verdict == "reject", job.goto(Table::Refuse));
        if self.defers_refusals() {
            // It may yet pass as a reply, and then it is no business of this rule's profiles.
            let owed = profiles.map_or_else(Bits::default, |number| number.and(OWES_INSPECTION.of(true)));
            let owed = if rejects { owed.and(REJECT.of(true)) } else { owed };
            return format!("verdict({verdict},{why}),{}{refuse}", owed.set());
        }
        let inspect = profiles.map_or(String::new(), |number| format!(",{}", inspect(job, number)));
        if job.audits() {
            format!("verdict(would_drop,{why}){inspect},{refuse}")
        } else {
            let answer = if rejects { format!(",{}", job.reject()) } else { String::new() };
            format!("verdict({verdict},{why}){inspect}{answer}")
        }
    }

    fn write_profiles(&self, job: &Job, sheet: &mut Sheet) {
        for (inspection, number) in self.inspections.iter().zip(0u64..) {
            let place = inspection.profiles.first().map(|&at| job.policy.profiles[at].place).unwrap_or_default();
            sheet.at(place).add(Table::Inspect, 0, metadata(PROFILES.of(number)), inspection.actions(job));
        }
    }

    fn write_admission(&self, job: &Job, sheet: &mut Sheet) {
        let (rules, deliver) = (&job.policy.rules, sheet.goto_after(Table::Commit));
        let (first_judge, has_one_way) = (sheet.first_from(Table::ClientPort), rules.iter().any(|rule| rule.one_way));
        for (ip, tcp) in Family::BOTH.map(Family::words) {
            if has_one_way {
                let permitted = metadata(IS_ONE_WAY.of(true).and(ONE_WAY.of(true)));
                let commit = |zone: &str| format!("ct({zone}commit,one_way),{deliver}");
                sheet.add_in(job, (Table::Admit, 5), format!("{tcp},{permitted}"), commit);
                let refusal = job.refusal("one_way", &deliver);
                sheet.add(Table::Admit, 4, format!("{tcp},{}", metadata(IS_ONE_WAY.of(true))), refusal);
            }
            let strict = format!("{tcp},{MID_STREAM},{}", metadata(MIDSTREAM.of(false)));
            sheet.add(Table::Admit, 3, strict, self.refusal(job, "deny", "reason=no_handshake", None));
            if job.gateway.as_ref().is_some_and(Gateway::ends_connections) {
                // The gateway has ended its connection, with its link or its proxy, and the reset may have been lost.
                let is_strict = metadata(MIDSTREAM.of(false).and(IS_ONE_WAY.of(false)));
                let forgotten = format!("{tcp},{MID_STREAM},out_port={},{is_strict}", port::ROUTER);
                sheet.add(Table::Admit, 4, forgotten, self.refusal(job, "reject", "reason=no_handshake", None));
            }
            if self.tries_replies {
                let reversed = format!("{tcp},ct_state=+trk+new,{}", metadata(IS_REVERSED.of(true)));
                let commit = |zone: &str| format!("ct({zone}commit,reverse),{deliver}");
                sheet.add_in(job, (Table::Admit, 2), reversed, commit);
                let first_try = metadata(IS_REVERSED.of(false).and(IS_ONE_WAY.of(false)));
                let again = |zone: &str| format!("{}ct({zone}reverse,table={first_judge})", IS_REVERSED.of(true).set());
                sheet.add_in(job, (Table::Refuse, 2), format!("{tcp},{MID_STREAM},{first_try}"), again);
                // Its sender is the client again, whom a detector is to blame.
                let owes = format!("{tcp},{}", metadata(IS_REVERSED.of(true).and(OWES_INSPECTION.of(true))));
                sheet.add_in(job, (Table::Refuse, 1), owes, |zone| {
                    format!("ct({zone}table={})", job.table(Table::Refused))
                });
            }
            sheet.add(Table::Admit, 1, format!("{ip},ct_state=+trk+new"), job.goto(Table::Commit));
            if job.audits() {
                // It may be a reply, and then its client's next segment is to pick the connection up.
                if rules.iter().any(picks_up) || has_one_way {
                    sheet.add(Table::Refuse, 2, format!("{tcp},{MID_STREAM}"), &deliver);
                }
                sheet.add(Table::Refuse, 1, format!("{ip},ct_state=+trk+new"), job.goto(Table::Commit));
            }
        }
        sheet.add(Table::Admit, 0, "", &deliver);
        if job.audits() {
            sheet.add(Table::Refuse, 0, "", &deliver);
        } else if self.defers_refusals() {
            sheet.add(Table::Refuse, 0, "", job.goto(Table::Refused));
            let (owes, rejects) = (OWES_INSPECTION.of(true), REJECT.of(true));
            if !self.inspections.is_empty() {
                sheet.add(
                    Table::Refused,
                    3,
                    metadata(owes.and(rejects)),
                    format!("{},{}", job.resubmit(Table::Inspect), job.reject()),
                );
                sheet.add(Table::Refused, 2, metadata(owes), job.resubmit(Table::Inspect));
            }
            sheet.add(Table::Refused, 1, metadata(rejects), job.reject());
            sheet.add(Table::Refused, 0, "", "drop");
        }
    }
}

fn inspect(job: &Job, profiles: Bits) -> String {
    profiles.set() + &job.resubmit(Table::Inspect)
}

fn picks_up(rule: &Rule) -> bool {
    rule.midstream && rule.action == Action::Allow
}
