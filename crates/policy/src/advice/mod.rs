//! The smallest edits of a policy that would change what becomes of some traffic.
//!
//! Each is proposed from the model, made on a copy of the policy, and offered only if [`Policy::decide`] then says
//! what it should. A rule for just this traffic is always among them, since every shorter edit changes more.

mod values;

use std::cmp::Reverse;

use weir_facts::{End, Source, Subject};

use crate::{
    Action, Axis, Clause, Condition, Ground, MAX_DNS_GRACE, Policy, Ranges, Rule, Traffic, mac_name, service_name,
};
use values::{Value, list};

/// Besides the new rule.
const MAX_EDITS: usize = 2;
/// Each try copies the policy.
const MAX_TRIES: usize = 8;
/// A longer list is not printed.
const MAX_SHOWN: usize = 12;

/// What stopped traffic, besides the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle<'a> {
    NoHandshake,
    OneWay,
    Inspection,
    /// The server would have had this DNS name, if the answer had lasted so many seconds longer.
    Expired(&'a str, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditKind {
    /// A rule goes before the line, or else behind the last rule.
    Insert,
    /// A key of the rule or the file gets this value, whether or not it is there.
    Set,
    /// A value joins the list at the line.
    Add,
    /// The file stays as it is, and a user turns on the rule at the line in the portal.
    Grant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub kind: EditKind,
    pub line: Option<u32>,
    /// What to do, and what else it changes.
    pub summary: String,
    pub yaml: String,
}

/// Edits that would stop traffic that is allowed, or else let it pass. The best is first.
pub fn advise(policy: &Policy, traffic: &Traffic, obstacle: Option<Obstacle>) -> Vec<Edit> {
    let decision = policy.decide(traffic);
    let case = Case {
        policy,
        traffic,
        obstacle,
        wants_passage: decision.action != Action::Allow || decision.audited.is_some(),
    };
    let decider = match decision.ground {
        Ground::Spoofed => return case.claim().into_iter().collect(),
        Ground::Rule(at) => decision.audited.or(Some(at)),
        Ground::Default => None,
    };
    match (decider, obstacle) {
        (Some(at), Some(obstacle)) if !case.wants_passage => {
            case.option(&policy.rules[at], obstacle).into_iter().collect()
        }
        _ => case.edits(decider),
    }
}

struct Case<'a> {
    policy: &'a Policy,
    traffic: &'a Traffic,
    obstacle: Option<Obstacle<'a>>,
    wants_passage: bool,
}

impl Case<'_> {
    fn edits(&self, decider: Option<usize>) -> Vec<Edit> {
        let mut edits: Vec<_> = self.grace().into_iter().chain(decider.and_then(|at| self.removal(at))).collect();
        let mut looser = Vec::new();
        for (at, miss, others) in self.near_misses(decider).into_iter().take(MAX_TRIES) {
            let (own, shared) = match self.join_group(at, miss) {
                Some((edit, true)) => (None, Some(edit)),
                joined => (joined.map(|(edit, _)| edit), None),
            };
            // A rule that asks little else would open much more than this traffic, and so would a shared group.
            if others >= 2 { &mut edits } else { &mut looser }.extend(own.or_else(|| self.addition(at, miss)));
            looser.extend(shared);
        }
        edits.truncate(MAX_EDITS);
        looser.truncate(MAX_EDITS - edits.len());
        self.grants().chain(edits).chain(self.new_rule(decider)).chain(looser).collect()
    }

    fn grants(&self) -> impl Iterator<Item = Edit> {
        let offered =
            self.policy.rules.iter().enumerate().filter(|(_, rule)| self.wants_passage && rule.offer.is_some());
        let client = self.traffic.client.address;
        let grant = move |(at, rule): (usize, &Rule)| {
            let (offer, others) = rule.clauses.split_last()?;
            let fits = others.iter().all(|clause| clause.condition.holds(self.traffic, true));
            (fits && self.works(|policy| policy.rules[at].grant(Ranges::one(Axis::address(client))))).then_some(())?;
            let summary = format!("have a user at {client} turn on `{}` in the portal", rule.name);
            Some(Edit { kind: EditKind::Grant, line: Some(rule.place.line), summary, yaml: written(offer) })
        };
        offered.filter_map(grant).take(MAX_EDITS)
    }

    fn works(&self, edit: impl FnOnce(&mut Policy)) -> bool {
        let mut policy = self.policy.clone();
        edit(&mut policy);
        let decision = policy.decide(self.traffic);
        let passes = decision.action == Action::Allow;
        if self.wants_passage { passes && decision.audited.is_none() } else { !passes }
    }

    /// The allowing rules before the one that decides, in which one clause fails: each with the position of that
    /// clause, and the number of others that ask for something. The most specific is first.
    fn near_misses(&self, decider: Option<usize>) -> Vec<(usize, usize, usize)> {
        let before = self.policy.rules.iter().enumerate().take(decider.unwrap_or(usize::MAX));
        let near_miss = |(at, rule): (usize, &Rule)| {
            let mut failing =
                (0..rule.clauses.len()).filter(|&at| !rule.clauses[at].condition.holds(self.traffic, true));
            let (miss, None) = (failing.next()?, failing.next()) else { return None };
            let others = rule.clauses.iter().filter(|clause| clause.condition != Condition::ALWAYS).count() - 1;
            (others > 0 && self.is_lenient_enough(rule) && !self.policy.is_management(at)).then_some((at, miss, others))
        };
        let allowing = before.filter(|(_, rule)| self.wants_passage && rule.action == Action::Allow);
        let mut found: Vec<_> = allowing.filter_map(near_miss).collect();
        // One more client of a service is a smaller change than one more service for all clients.
        found.sort_by_key(|&(at, miss, others)| (Reverse(others), self.policy.rules[at].clauses[miss].key != "from"));
        found
    }

    fn is_lenient_enough(&self, rule: &Rule) -> bool {
        match self.obstacle {
            Some(Obstacle::NoHandshake) => rule.midstream || rule.one_way,
            Some(Obstacle::OneWay) => rule.one_way,
            _ => true,
        }
    }

    fn addition(&self, at: usize, miss: usize) -> Option<Edit> {
        let rule = &self.policy.rules[at];
        let clause = &rule.clauses[miss];
        let Value { text, condition } = Value::of(clause.key, self.traffic)?;
        let wider = Condition::Any(vec![clause.condition.clone(), condition]);
        self.works(|policy| policy.rules[at].clauses[miss].condition = wider).then_some(())?;
        let summary =
            format!("add {text} to `{}` of the rule `{}`, which has {}", clause.key, rule.name, rest(rule, miss));
        let (kind, yaml) = match clause.written.len() {
            ..MAX_SHOWN => (EditKind::Set, format!("{}: {}", clause.key, list(clause.written.iter().chain([&text])))),
            _ => (EditKind::Add, text),
        };
        Some(Edit { kind, line: Some(clause.place.line), summary, yaml })
    }

    /// Also gives whether other rules name the group. A group of one address names that host, and takes no other.
    fn join_group(&self, at: usize, miss: usize) -> Option<(Edit, bool)> {
        let rule = &self.policy.rules[at];
        let clause = &rule.clauses[miss];
        let Condition::Named(name, _) = &clause.condition else { return None };
        let end = [("from", End::Client), ("to", End::Server)].into_iter().find(|(key, _)| *key == clause.key)?.1;
        let group = self.policy.groups.iter().find(|it| it.name == *name && !values::is_one_host(&it.condition))?;
        let (address, mut others) = (self.traffic.party(end).address, Vec::new());
        let joined = |policy: &mut Policy| {
            for user in &mut policy.rules {
                let joins = |clause: &mut Clause| values::join(&mut clause.condition, name, Axis::address(address));
                if user.clauses.iter_mut().map(joins).fold(false, |any, one| any | one) && user.name != rule.name {
                    others.push(format!("`{}`", user.name));
                }
            }
        };
        self.works(joined).then_some(())?;
        let mut summary = format!(
            "add {address} to the group `{name}`, for the rule `{}`, which has {}",
            rule.name,
            rest(rule, miss)
        );
        if !others.is_empty() {
            let more = if others.len() > MAX_SHOWN { ", …" } else { "" };
            others.truncate(MAX_SHOWN);
            summary += &format!("; this also changes {}{more}", others.join(", "));
        }
        let edit = Edit { kind: EditKind::Add, line: Some(group.place.line), summary, yaml: values::address(address) };
        Some((edit, !others.is_empty()))
    }

    fn removal(&self, at: usize) -> Option<Edit> {
        let rule = Some(&self.policy.rules[at]).filter(|_| !self.policy.is_management(at))?;
        rule.clauses.iter().enumerate().filter(|(_, clause)| clause.written.len() <= MAX_SHOWN).find_map(
            |(nth, clause)| {
                let (holding, rest): (Vec<_>, Vec<_>) =
                    values::listed(clause)?.into_iter().partition(|value| value.condition.holds(self.traffic, true));
                let ([value], false) = (&holding[..], rest.is_empty()) else { return None };
                let narrower = Condition::Any(rest.iter().map(|value| value.condition.clone()).collect());
                self.works(|policy| policy.rules[at].clauses[nth].condition = narrower).then(|| Edit {
                    kind: EditKind::Set,
                    line: Some(clause.place.line),
                    summary: format!("take {} out of `{}` of the rule `{}`", value.text, clause.key, rule.name),
                    yaml: format!("{}: {}", clause.key, list(rest.iter().map(|value| &value.text))),
                })
            },
        )
    }

    fn new_rule(&self, decider: Option<usize>) -> Option<Edit> {
        let action = if self.wants_passage { Action::Allow } else { Action::Deny };
        let clause = |key| {
            let Value { text, condition } = Value::of(key, self.traffic)?;
            Some(Clause { key, place: Default::default(), written: vec![text], condition })
        };
        let clauses = ["from", "to", "service"].into_iter().map(clause).collect::<Option<_>>()?;
        let stem =
            format!("{}-{}", action.name(), service_name(self.traffic.protocol, self.traffic.port).replace('/', "-"));
        let names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
        let name = names.into_iter().find(|name| self.policy.rules.iter().all(|rule| *rule.name != *name))?.into();
        let [midstream, one_way] = [Obstacle::NoHandshake, Obstacle::OneWay].map(|it| self.obstacle == Some(it));
        let rule = Rule { name, clauses, action, midstream, one_way, ..Rule::default() };
        let (yaml, at) = (format!("- {}", self.policy.written(&rule)), decider.unwrap_or(self.policy.rules.len()));
        (!self.policy.is_management(at) && self.works(|policy| policy.rules.insert(at, rule))).then_some(())?;
        let next = self.policy.rules.get(at);
        let place = next.map_or("at the end of `rules`".into(), |next| format!("before the rule `{}`", next.name));
        let summary = format!("add a rule for just this, {place}");
        Some(Edit { kind: EditKind::Insert, line: next.map(|next| next.place.line), summary, yaml })
    }

    /// For traffic that its rule allows.
    fn option(&self, rule: &Rule, obstacle: Obstacle) -> Option<Edit> {
        let (key, effect) = match obstacle {
            Obstacle::NoHandshake if !self.is_lenient_enough(rule) => ("midstream", "pick up running connections"),
            Obstacle::OneWay if !rule.one_way => ("one_way", "pass connections of which it sees one direction"),
            Obstacle::Inspection if !rule.audit && !rule.inspect.is_empty() && !self.policy.has_built_in(rule) => {
                ("audit", "only alert on what its profiles find")
            }
            _ => return None,
        };
        let summary = format!("have the rule `{}` {effect}", rule.name);
        Some(Edit { kind: EditKind::Set, line: Some(rule.place.line), summary, yaml: format!("{key}: true") })
    }

    fn grace(&self) -> Option<Edit> {
        let Some(Obstacle::Expired(name, seconds)) = self.obstacle else { return None };
        let mut traffic = self.traffic.clone();
        traffic.facts.insert(Subject::Name(End::Server, Source::Dns), name);
        let minutes = (u64::from(self.policy.dns_grace.unwrap_or(weir_facts::DNS_GRACE)) + seconds) / 60 + 1;
        let helps = self.wants_passage
            && minutes * 60 <= MAX_DNS_GRACE.into()
            && Case { traffic: &traffic, ..*self }.works(|_| {});
        let summary = "keep DNS answers for longer after their TTL, by a key at the top of the file".into();
        helps.then(|| Edit { kind: EditKind::Set, line: None, summary, yaml: format!("dns_grace: {minutes}m") })
    }

    /// Gives a spoofed address to the port that it came from.
    fn claim(&self) -> Option<Edit> {
        let client = &self.traffic.client;
        let (port, at) = (self.policy.port(client.port)?, usize::from(client.port.0) - 1);
        let claims = [
            ("net", Axis::address(client.address), values::address(client.address)),
            ("mac", client.mac.into(), format!("\"{}\"", mac_name(client.mac))),
        ];
        claims.into_iter().find_map(|(key, value, yaml)| {
            let mut policy = self.policy.clone();
            let own = if key == "net" { &mut policy.ports[at].net } else { &mut policy.ports[at].mac }.as_mut()?;
            *own = own.union(&Ranges::one(value));
            let summary =
                format!("if the sender belongs there, add its address to `{key}` of the port `{}`", port.name);
            let edit = Edit { kind: EditKind::Add, line: Some(port.place.line), summary, yaml };
            (policy.decide(self.traffic).ground != Ground::Spoofed).then_some(edit)
        })
    }
}

/// What a rule asks besides one clause: all that an addition to that clause opens.
fn rest(rule: &Rule, but: usize) -> String {
    let others = rule.clauses.iter().enumerate().filter(|&(at, _)| at != but);
    others.map(|(_, clause)| written(clause)).collect::<Vec<_>>().join(", ")
}

fn written(clause: &Clause) -> String {
    let more = ["…".to_owned()].into_iter().filter(|_| clause.written.len() > MAX_SHOWN).collect::<Vec<_>>();
    format!("{}: {}", clause.key, list(clause.written.iter().take(MAX_SHOWN).chain(&more)))
}

impl Policy {
    /// A rule in YAML's flow style, without its description, and with long lists cut short.
    pub fn written(&self, rule: &Rule) -> String {
        let mut keys = vec![format!("name: {}", values::scalar(&rule.name))];
        keys.extend(rule.clauses.iter().map(written));
        keys.push(format!("action: {}", rule.action.name()));
        let profiles: Vec<_> = rule.inspect.iter().map(|&at| values::scalar(&self.profiles[at].name)).collect();
        keys.extend((!profiles.is_empty()).then(|| format!("inspect: {}", list(&profiles))));
        keys.extend(rule.queue.iter().map(|(name, _)| format!("queue: {}", values::scalar(name))));
        keys.extend(self.chain_of(rule).map(|chain| format!("chain: {}", values::scalar(&chain.name))));
        keys.extend(
            rule.handoff.as_ref().and(crate::analysis::wan::handoff(self, rule)).map(|text| format!("wan: {text}")),
        );
        let options = [
            ("audit", rule.audit),
            ("midstream", rule.midstream && rule.action == Action::Allow),
            ("one_way", rule.one_way),
        ];
        keys.extend(options.iter().filter(|(_, is_on)| *is_on).map(|(key, _)| format!("{key}: true")));
        format!("{{ {} }}", keys.join(", "))
    }

    /// It is not under `rules`, so it cannot be edited as one.
    fn is_management(&self, at: usize) -> bool {
        at == 0 && self.management().is_some()
    }
}
