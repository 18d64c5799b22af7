//! Rules that take a device at its word.

use weir_facts::{End, Source, Subject};
use weir_openflow::quoted;

use super::findings::{Finding, Flaw};
use crate::{Action, Axis, Policy, Rule, Test};

/// The names that a device chooses, each with the end that it would vouch for.
const CHOSEN: [(End, Subject, &str); 5] = [
    (End::Client, Subject::Name(End::Client, Source::Dhcp), "dhcp_hostname"),
    (End::Client, Subject::Name(End::Client, Source::Lldp), "lldp_name"),
    (End::Server, Subject::Name(End::Server, Source::Dhcp), "dhcp_hostname"),
    (End::Server, Subject::Name(End::Server, Source::Lldp), "lldp_name"),
    (End::Server, Subject::Host, "server_name"),
];

pub fn findings(policy: &Policy) -> Vec<Finding> {
    let allowing = policy.rules.iter().filter(|rule| rule.action == Action::Allow);
    let named = allowing.flat_map(|rule| [End::Client, End::Server].map(|end| self_named(rule, end)));
    named.chain([untrusted_dhcp(policy)]).flatten().collect()
}

fn self_named(rule: &Rule, end: End) -> Option<Finding> {
    let admits = |names: &[Subject]| {
        let stranger = Stranger { end, names };
        rule.clauses
            .iter()
            .all(|clause| clause.condition.may_be(true, &|test, wanted| !wanted || stranger.may_pass(test)))
    };
    let chosen = CHOSEN.iter().filter(|chosen| chosen.0 == end);
    let names: Vec<_> = chosen.clone().map(|chosen| chosen.1).collect();
    if admits(&[]) || !admits(&names) {
        return None;
    }
    let (_, subject, key) = (1..).zip(chosen).find(|&(count, _)| admits(&names[..count]))?.1;
    let (risk, help) = match (subject, end) {
        (Subject::Host, _) => ("a client can name it to any server", "add a `to`, such as a group with `dns`"),
        (_, End::Client) => ("any device can take the name and get in", "add a `port` or a `net` beside it"),
        (_, End::Server) => ("any device can take the name and be reached", "add a `port` or a `net` beside it"),
    };
    Some(Finding {
        place: rule.place,
        kind: Flaw::SelfNamed,
        message: format!("rule {} trusts `{key}` alone: {risk}", quoted(&rule.name)),
        help: help.into(),
    })
}

/// An end that the policy lists nowhere, and that gives itself whichever of some names suit it.
struct Stranger<'a> {
    end: End,
    names: &'a [Subject],
}

impl Stranger<'_> {
    /// If the rest of the connection is as the test needs.
    fn may_pass(&self, test: &Test) -> bool {
        match test {
            Test::In(Axis::Address(end), values) if *end == self.end => {
                Axis::ipv4().is_within(values) || Axis::Address(*end).domain().without(&Axis::ipv4()).is_within(values)
            }
            Test::In(Axis::Port(end) | Axis::Mac(end), _) => *end != self.end,
            Test::In(axis, _) => *axis != Axis::Vlan,
            Test::Fact(subject, _) => match subject {
                _ if self.names.contains(subject) => true,
                Subject::Name(end, _) => *end != self.end,
                Subject::Host => self.end != End::Server,
                Subject::App | Subject::Class => true,
            },
        }
    }
}

/// A file without ports is for captures, which have none to trust.
fn untrusted_dhcp(policy: &Policy) -> Option<Finding> {
    if policy.ports.is_empty() || policy.ports.iter().any(|port| port.dhcp_server) {
        return None;
    }
    let is_dhcp = |test: &Test| matches!(test, Test::Fact(Subject::Name(_, Source::Dhcp), _));
    let clause = policy.rules.iter().flat_map(|rule| &rule.clauses).find(|clause| clause.condition.asks(&is_dhcp))?;
    Some(Finding {
        place: clause.place,
        kind: Flaw::UntrustedDhcp,
        message: "this goes by `dhcp_hostname`, and no port says where the DHCP server is".into(),
        help: "add `dhcp_server: true` to its port, so that no other device can confirm a name".into(),
    })
}
