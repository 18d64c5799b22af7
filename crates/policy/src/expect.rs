//! Tries traffic out on a policy's own flow tables, as `expect` asks.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use weir_engine::security::Files;
use weir_engine::{
    Assumed, BuildError, Note, Origin, Outcome as Said, Pipeline, Reason, Ruling, Settings, Switch, Verdict, Worker,
};
use weir_facts::{Condition, End};
use weir_wire::build::Draft;
use weir_wire::mac;
use weir_wire::numbers::{ether, ip};

use crate::{Action, Policy, Site, Tables, Traffic};

/// Any port that clients use.
const CLIENT_PORT: u16 = 49_152;

/// What the tables did with a connection's first packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub action: Action,
    /// The rule that decided, with its line.
    pub rule: Option<(Arc<str>, u32)>,
    /// Why it was dropped, if no rule says so.
    pub reason: Option<Reason>,
    /// The rule under audit that would have denied what is allowed.
    pub audited: Option<Arc<str>>,
}

/// An expectation that is not met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub origin: Origin,
    pub message: String,
}

/// A policy's tables [on paper](Site::Paper), enforced whatever its `mode`.
pub struct Rehearsal<'a> {
    policy: &'a Policy,
    worker: Worker,
}

impl Policy {
    /// The policies on which its tests must be rehearsed, each with its own: one for every grant that they assume.
    pub fn scenes(&self) -> impl Iterator<Item = Cow<'_, Self>> {
        let grants = BTreeSet::from_iter(self.expectations.iter().map(|test| test.granted.as_ref()));
        let is_plain = grants.iter().all(Option::is_none);
        grants.into_iter().map(move |granted| {
            if is_plain {
                return Cow::Borrowed(self);
            }
            let mut scene = self.opened(|rule| Some(rule) == granted);
            scene.expectations.retain(|test| test.granted.as_ref() == granted);
            Cow::Owned(scene)
        })
    }
}

impl<'a> Rehearsal<'a> {
    /// `tables` are compiled for paper, and `files` is for the time zone.
    pub fn new(
        policy: &'a Policy,
        tables: &Tables,
        files: &mut Files,
        learning: &weir_facts::Settings,
    ) -> Result<Self, BuildError> {
        let mut learning = learning.clone();
        tables.trust(&mut learning);
        let pipeline = Pipeline::build(tables.rules(&[], files, &learning)?, None)?.learning(learning);
        let switch = Switch::new(Settings { max_connections: 1, seed: 0, ..Settings::default() });
        Ok(Self { policy, worker: Worker::new(&switch, 0, Arc::new(pipeline)) })
    }

    pub fn outcome(&mut self, traffic: &Traffic) -> Outcome {
        let facts = traffic.facts.values().filter_map(|(subject, value)| Condition::new(subject, value).ok());
        let [in_port, out_port] =
            [End::Client, End::Server].map(|end| Site::paper_number(traffic.party(end).port, end));
        let assumed = Assumed {
            facts: facts.collect(),
            out_port: Some(out_port),
            minute: Some(traffic.minute),
            ..Assumed::default()
        };
        let trace = self.worker.trace(&self.first_packet(traffic), in_port, Some(assumed));
        let mut outcome = Outcome { action: Action::Deny, rule: None, reason: None, audited: None };
        let mut line = 0;
        for note in trace.notes {
            match note {
                Note::Lookup { rule: Some(at), .. } => line = trace.pipeline.rules()[at as usize].origin.line,
                Note::Judged(Ruling { outcome: Said::WouldDrop, rule, .. }) => outcome.audited = rule,
                Note::Judged(Ruling { outcome: said, rule, .. }) => {
                    outcome.rule = rule.map(|name| (name, line));
                    outcome.action = if said == Said::Reject { Action::Reject } else { Action::Deny };
                }
                _ => {}
            }
        }
        match trace.verdict {
            Verdict::Forwarded => Outcome { action: Action::Allow, ..outcome },
            Verdict::Dropped(reason) if outcome.rule.is_none() => {
                Outcome { reason: Some(reason), audited: None, ..outcome }
            }
            _ => Outcome { audited: None, ..outcome },
        }
    }

    pub fn failures(&mut self) -> Vec<Failure> {
        let (policy, mut failures) = (self.policy, Vec::new());
        for expectation in &policy.expectations {
            let outcome = self.outcome(&expectation.traffic);
            let fits =
                outcome.action == expectation.is || (expectation.is, outcome.action) == (Action::Deny, Action::Reject);
            let decider = outcome.rule.as_ref().map(|(name, _)| &**name);
            if !fits || expectation.rule.as_deref().is_some_and(|wanted| Some(wanted) != decider) {
                let by = expectation.rule.as_ref().map_or(String::new(), |rule| format!(" by rule `{rule}`"));
                let message = format!("expected it to be {}{by}, but it is {outcome}", done(expectation.is));
                failures.push(Failure { origin: policy.origin(expectation.place), message });
            }
        }
        failures
    }

    fn first_packet(&self, traffic: &Traffic) -> Vec<u8> {
        let &Traffic { client, server, vlan, protocol, port, .. } = traffic;
        let (from, to) = (SocketAddr::new(client.address, CLIENT_PORT), SocketAddr::new(server.address, port));
        let draft = match (protocol, client.address.is_ipv6()) {
            (ip::TCP, _) => Draft::tcp(from, to),
            (ip::UDP, _) => Draft::udp(from, to),
            (ip::SCTP, _) => Draft::sctp(from, to),
            (ip::ICMP, false) | (ip::ICMPV6, true) => Draft::echo_request(from.ip(), to.ip(), 1),
            _ => Draft::ip(from.ip(), to.ip(), protocol).payload(&[0; 16]),
        };
        let draft = draft.macs(mac::from_bits(client.mac), mac::from_bits(server.mac));
        let native = self.policy.port(client.port).and_then(|port| port.vlan).unwrap_or(0);
        if vlan == native { draft } else { draft.vlan(ether::VLAN, vlan) }.finish()
    }
}

fn done(action: Action) -> &'static str {
    match action {
        Action::Allow => "allowed",
        Action::Deny => "denied",
        Action::Reject => "rejected",
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(done(self.action))?;
        match (&self.rule, self.reason) {
            (Some((name, line)), _) => write!(out, " by rule `{name}` in line {line}"),
            (None, Some(reason)) => write!(out, ", because {}", reason.meaning()),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.origin, weir_openflow::printable(&self.message))
    }
}
