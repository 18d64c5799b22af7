//! The values of a rule's keys, as text and as conditions.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use weir_facts::{App, End, Source, Subject};

use crate::parse::{self, service_name};
use crate::{Axis, Clause, Condition, Ranges, Test, Traffic};

pub struct Value {
    /// In YAML's flow style.
    pub text: String,
    pub condition: Condition,
}

impl Value {
    /// The narrowest value for a key that holds for the traffic.
    pub fn of(key: &str, traffic: &Traffic) -> Option<Self> {
        let host = |end| {
            let own = traffic.party(end).address;
            Self {
                text: address(own),
                condition: Condition::within(Axis::Address(end), Ranges::one(Axis::address(own))),
            }
        };
        let known = |subject| {
            traffic.facts.values().find(|&(about, _)| about == subject).and_then(|(_, name)| Self::fact(subject, name))
        };
        match key {
            "from" => Some(host(End::Client)),
            // An address that was looked up may be another tomorrow.
            "to" => Some(match known(Subject::Name(End::Server, Source::Dns)) {
                Some(Self { text, condition }) => Self { text: format!("{{ dns: {text} }}"), condition },
                None => host(End::Server),
            }),
            "service" => Self::literal(key, &service_name(traffic.protocol, traffic.port)),
            "app" => known(Subject::App).filter(|_| traffic.facts.app.is_some_and(|app| app != App::Unknown)),
            "server_name" => known(Subject::Host),
            _ => None,
        }
    }

    /// A name from a packet must not become a pattern, nor any other YAML than a name.
    fn fact(subject: Subject, name: &str) -> Option<Self> {
        let pattern = weir_facts::Condition::new(subject, name).ok().filter(|_| is_plain(name))?;
        Some(Self { text: scalar(name), condition: Condition::Is(Test::Fact(subject, [pattern].into())) })
    }

    fn literal(key: &str, text: &str) -> Option<Self> {
        let bare = text.trim_matches(['"', '\'']);
        let condition = match key {
            "from" => Condition::within(Axis::Address(End::Client), parse::addresses(bare).ok()?),
            "to" => Condition::within(Axis::Address(End::Server), parse::addresses(bare).ok()?),
            "service" => Condition::within(Axis::Service, parse::service(bare).ok()??),
            "app" => Self::fact(Subject::App, bare)?.condition,
            _ => return None,
        };
        Some(Self { text: text.into(), condition })
    }
}

/// Each of a clause's values. None unless they are all names or literals.
pub fn listed(clause: &Clause) -> Option<Vec<Value>> {
    let parts =
        if let Condition::Any(parts) = &clause.condition { parts } else { std::slice::from_ref(&clause.condition) };
    let value = |text: &String| {
        let named = parts.iter().find(|part| matches!(part, Condition::Named(name, _) if **name == **text));
        named
            .map(|part| Value { text: text.clone(), condition: part.clone() })
            .or_else(|| Value::literal(clause.key, text))
    };
    clause.written.iter().map(value).collect()
}

/// Adds an address to a group's own list, wherever the group is named. True if it is.
pub fn join(condition: &mut Condition, group: &str, address: u128) -> bool {
    let add = |condition: &mut Condition| match condition {
        Condition::Is(Test::In(Axis::Address(_), values)) => {
            *values = Arc::new(values.union(&Ranges::one(address)));
            true
        }
        _ => false,
    };
    match condition {
        Condition::Named(name, inner) if **name == *group => match Arc::make_mut(inner) {
            Condition::All(parts) | Condition::Any(parts) => parts.iter_mut().any(add),
            only => add(only),
        },
        Condition::Named(_, inner) => names(inner, group) && join(Arc::make_mut(inner), group, address),
        Condition::All(parts) | Condition::Any(parts) => {
            parts.iter_mut().fold(false, |any, part| any | join(part, group, address))
        }
        Condition::Not(inner) => join(inner, group, address),
        Condition::Is(_) => false,
    }
}

pub fn is_one_host(group: &Condition) -> bool {
    let mut ends = BTreeSet::new();
    group.each_test(&mut Default::default(), &mut |test| {
        if let Test::In(Axis::Address(_), values) = test {
            ends.extend(values.first().into_iter().chain(values.last()));
        }
    });
    ends.len() <= 1
}

fn names(condition: &Condition, group: &str) -> bool {
    match condition {
        Condition::Named(name, inner) => **name == *group || names(inner, group),
        Condition::All(parts) | Condition::Any(parts) => parts.iter().any(|part| names(part, group)),
        Condition::Not(inner) => names(inner, group),
        Condition::Is(_) => false,
    }
}

pub fn address(address: IpAddr) -> String {
    if address.is_ipv4() { address.to_string() } else { format!("\"{address}\"") }
}

pub fn scalar(text: &str) -> String {
    if is_plain(text) && text.starts_with(char::is_alphabetic) && !text.eq_ignore_ascii_case("null") {
        text.into()
    } else {
        format!("{text:?}")
    }
}

pub fn list<'a>(values: impl IntoIterator<Item = &'a String>) -> String {
    match values.into_iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [only] => only.into(),
        ref several => format!("[{}]", several.join(", ")),
    }
}

fn is_plain(text: &str) -> bool {
    !text.eq_ignore_ascii_case("any") && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
