//! What `weir diff --json` prints.

use std::net::IpAddr;

use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::Reason;
use weir_facts::{App, End, Source, Subject};
use weir_policy::{Action, Axis, Decision, Diff, Ground, Handling, Policy, Traffic, Version};

use super::impact::Impact;
use crate::explanation::Passage;

#[derive(Serialize, ToSchema)]
pub struct Report {
    pub different: bool,
    /// No bound was reached.
    pub complete: bool,
    pub settings: Vec<Setting>,
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Impact>,
}

#[derive(Serialize, ToSchema)]
pub struct Setting {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// In the order of how much it matters.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Denied,
    Allowed,
    /// It passes in both, or in neither.
    Verdict,
    Treatment,
}

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub kind: Kind,
    pub old: Treatment,
    pub new: Treatment,
    pub traffic: Vec<Vec<Phrase>>,
    pub except: Vec<Exception>,
    pub abridged: bool,
    pub example: Example,
}

/// A verdict, and what it rests on.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, ToSchema)]
pub struct Ruling {
    pub verdict: &'static str,
    pub rule: Option<String>,
    pub file: String,
    pub line: Option<u32>,
    /// None if it is allowed.
    pub reason: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
pub struct Treatment {
    #[serde(flatten)]
    pub ruling: Ruling,
    pub inspect: Vec<Inspection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<Passage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wan: Option<String>,
    pub midstream: bool,
    pub one_way: bool,
    /// Only for a client that has a grant from the portal.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub granted: bool,
}

#[derive(PartialEq, Serialize, ToSchema)]
pub struct Inspection {
    pub profile: String,
    pub audit: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Phrase {
    pub key: &'static str,
    pub any_of: Vec<String>,
    pub except: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Exception {
    pub file: String,
    /// None for the sources that only this file takes for spoofed.
    pub rule: Option<String>,
    pub line: Option<u32>,
}

/// With the keys of a test under `expect`. What no rule asks about is left out.
#[derive(Serialize, ToSchema)]
pub struct Example {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_port: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_port: Option<String>,
    pub from: Party,
    pub to: Party,
    pub service: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub class: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Party {
    #[schema(value_type = String)]
    pub address: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dhcp_hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lldp_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<String>,
}

impl Report {
    pub fn new(policies: [&Policy; 2], diff: Diff, connections: Option<Impact>) -> Self {
        let mut changes: Vec<_> = diff.changes.into_iter().map(|change| Change::new(policies, change)).collect();
        changes.sort_by_key(|change| (change.kind, change.old.ruling.line, change.new.ruling.line));
        let setting = |weir_policy::Setting { key, old, new }| Setting { key, old, new };
        let settings: Vec<_> = diff.settings.into_iter().map(setting).collect();
        let is_felt = connections.as_ref().is_some_and(|impact| !impact.affected.is_empty());
        Self {
            different: !settings.is_empty() || !changes.is_empty() || is_felt,
            complete: !diff.is_incomplete,
            settings,
            changes,
            connections,
        }
    }
}

impl Kind {
    pub fn of(old: &Ruling, new: &Ruling) -> Self {
        match (old.passes(), new.passes()) {
            (true, false) => Self::Denied,
            (false, true) => Self::Allowed,
            _ if old.verdict != new.verdict => Self::Verdict,
            _ => Self::Treatment,
        }
    }
}

impl Ruling {
    pub fn new(policy: &Policy, decision: Decision) -> Self {
        let (rule, reason) = match decision.ground {
            Ground::Rule(at) => (Some(&policy.rules[decision.audited.unwrap_or(at)]), Reason::Rule),
            Ground::Default => (None, Reason::NoRule),
            Ground::Spoofed => (None, Reason::Spoofed),
        };
        Self {
            verdict: decision.verdict(),
            rule: rule.map(|rule| rule.name.to_string()),
            file: policy.file.to_string(),
            line: rule.map(|rule| rule.place.line),
            reason: (decision.action != Action::Allow || decision.audited.is_some()).then(|| reason.name()),
        }
    }

    pub fn passes(&self) -> bool {
        weir_engine::Outcome::ALL.iter().any(|outcome| outcome.name() == self.verdict && outcome.passes())
    }
}

impl Change {
    fn new(policies: [&Policy; 2], change: weir_policy::Difference) -> Self {
        let [old, new] = [0, 1].map(|side| Treatment::new(policies[side], &change.handlings[side]));
        let phrase = |weir_policy::Phrase { key, any_of, except }| Phrase { key, any_of, except };
        let exception = |exception: &weir_policy::Exception| {
            let policy = policies[usize::from(exception.version == Version::New)];
            let rule = exception.rule.map(|at| &policy.rules[at]);
            Exception {
                file: policy.file.to_string(),
                rule: rule.map(|rule| rule.name.to_string()),
                line: rule.map(|rule| rule.place.line),
            }
        };
        Self {
            kind: Kind::of(&old.ruling, &new.ruling),
            old,
            new,
            example: Example::new(policies, &change),
            traffic: change.parts.into_iter().map(|part| part.into_iter().map(phrase).collect()).collect(),
            except: change.exceptions.iter().map(exception).collect(),
            abridged: change.is_abridged,
        }
    }
}

impl Treatment {
    fn new(policy: &Policy, Handling { decision, profiles, chain, handoff, midstream, one_way }: &Handling) -> Self {
        let inspect =
            profiles.iter().map(|(name, audit)| Inspection { profile: name.to_string(), audit: *audit }).collect();
        let chain = chain.map(|at| Passage::new(&policy.catalog, &policy.catalog.chains[at], false));
        let granted = matches!(decision.ground, Ground::Rule(at) if policy.rules[at].offer.is_some());
        Self {
            ruling: Ruling::new(policy, *decision),
            inspect,
            chain,
            wan: handoff.clone(),
            midstream: *midstream,
            one_way: *one_way,
            granted,
        }
    }
}

impl Example {
    fn new(policies: [&Policy; 2], change: &weir_policy::Difference) -> Self {
        let Traffic { vlan, protocol, port, minute, ref facts, .. } = change.example[1];
        let port_name = |end| {
            (0..2)
                .rev()
                .find_map(|side| Some(policies[side].port(change.example[side].party(end).port)?.name.to_string()))
        };
        let party = |end: End| {
            let names = |source| {
                let own = facts.values().filter(move |(subject, _)| *subject == Subject::Name(end, source));
                own.map(|(_, name)| name.to_owned())
            };
            let own = change.example[1].party(end);
            Party {
                address: own.address,
                mac: change.axes.contains(&Axis::Mac(end)).then(|| weir_policy::mac_name(own.mac)),
                dhcp_hostname: names(Source::Dhcp).next(),
                lldp_name: names(Source::Lldp).next(),
                dns: names(Source::Dns).collect(),
            }
        };
        Self {
            in_port: port_name(End::Client),
            out_port: port_name(End::Server),
            from: party(End::Client),
            to: party(End::Server),
            service: weir_policy::service_name(protocol, port),
            app: facts.app.filter(|&app| app != App::Unknown).map(App::name),
            server_name: facts.host.as_deref().map(String::from),
            class: facts.classes.iter().map(ToString::to_string).collect(),
            vlan: change.axes.contains(&Axis::Vlan).then_some(vlan),
            at: change.axes.contains(&Axis::Minute).then(|| weir_policy::moment_text(minute)),
        }
    }
}
