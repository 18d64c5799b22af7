//! The plain reading of a policy: try each rule in turn.
//!
//! A test is *in doubt* while the application is undecided, or where a port is unknown. The doubt goes to the traffic:
//! such a test holds in a rule that allows, and fails in one that denies.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use weir_facts::{End, Facts, Subject};

use crate::{Action, Axis, Condition, Policy, PortId, Ranges, Rule, Test};

/// A connection, as far as a policy can ask about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub client: Party,
    pub server: Party,
    pub vlan: u16,
    pub protocol: u8,
    /// The server's, or 0.
    pub port: u16,
    pub minute: u16,
    pub facts: Facts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Party {
    pub address: IpAddr,
    pub mac: u64,
    pub port: PortId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ground {
    /// A position in [`Policy::rules`].
    Rule(usize),
    /// No rule matches.
    Default,
    /// The client's address does not belong behind its port.
    Spoofed,
}

/// What becomes of traffic once the file is enforced, whatever its `mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    pub action: Action,
    pub ground: Ground,
    /// The first rule under audit that would have denied what is allowed.
    pub audited: Option<usize>,
}

/// How a switch that learns no facts takes the tests that ask for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Another switch on the way will put them, so they go to the traffic.
    Trusting,
    /// None will, so they go against it. A rule that inspects decides all that it may match.
    Wary,
}

/// A policy's time zone.
pub struct Calendar(TimeZone);

impl Calendar {
    pub fn of(policy: &Policy) -> Self {
        Self(policy.timezone.as_deref().and_then(|name| TimeZone::get(name).ok()).unwrap_or_else(TimeZone::system))
    }

    /// See [`Axis::Minute`].
    pub fn minute(&self, time: u64) -> u16 {
        weir_engine::minute_of_week(&self.0, time)
    }
}

impl Traffic {
    pub fn party(&self, end: End) -> &Party {
        if end == End::Client { &self.client } else { &self.server }
    }

    pub fn on(&self, axis: Axis) -> u128 {
        match axis {
            Axis::Address(end) => Axis::address(self.party(end).address),
            Axis::Mac(end) => self.party(end).mac.into(),
            Axis::Port(end) => self.party(end).port.0.into(),
            Axis::Vlan => self.vlan.into(),
            Axis::Service => Axis::service(self.protocol, self.port),
            Axis::Minute => self.minute.into(),
        }
    }
}

impl Condition {
    /// `benefit` is what a test in doubt counts as.
    pub fn holds(&self, traffic: &Traffic, benefit: bool) -> bool {
        self.holds_if(traffic, benefit, None)
    }

    /// `facts`, if it is given, is what every test of a fact counts as.
    fn holds_if(&self, traffic: &Traffic, benefit: bool, facts: Option<bool>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds_if(traffic, benefit, facts)),
            Self::Any(parts) => parts.iter().any(|part| part.holds_if(traffic, benefit, facts)),
            Self::Not(inner) => !inner.holds_if(traffic, !benefit, facts.map(|holds| !holds)),
            Self::Named(_, inner) => inner.holds_if(traffic, benefit, facts),
            Self::Is(Test::Fact(..)) if let Some(holds) = facts => holds,
            Self::Is(Test::In(axis, values)) => {
                let value = traffic.on(*axis);
                values.contains(value) || benefit && matches!(axis, Axis::Port(_)) && value == 0
            }
            Self::Is(Test::Fact(Subject::App | Subject::Host, _)) if traffic.facts.app.is_none() => benefit,
            Self::Is(Test::Fact(_, patterns)) => patterns.iter().any(|pattern| pattern.holds(&traffic.facts)),
        }
    }
}

impl Rule {
    pub fn matches(&self, traffic: &Traffic) -> bool {
        self.clauses.iter().all(|clause| clause.condition.holds(traffic, self.action == Action::Allow))
    }

    /// It decides nothing, and only reports.
    pub fn is_on_trial(&self) -> bool {
        self.audit && self.action != Action::Allow
    }
}

impl Policy {
    pub fn decide(&self, traffic: &Traffic) -> Decision {
        self.decider()(traffic)
    }

    /// The same for many connections. What the ports claim is worked out once.
    pub fn decider(&self) -> impl Fn(&Traffic) -> Decision {
        let spoofing = self.spoofing();
        move |traffic| match spoofing.holds(traffic, false) {
            true => Decision { action: Action::Deny, ground: Ground::Spoofed, audited: None },
            false => self.decide_by(|rule| rule.matches(traffic)),
        }
    }

    /// By the rules alone, for a switch that sees nothing but a connection's first headers.
    pub fn decide_unseen(&self, traffic: &Traffic, doubt: Doubt) -> Decision {
        self.decide_by(|rule| {
            let allows = rule.action == Action::Allow;
            let facts = if doubt == Doubt::Trusting { allows } else { !allows || self.inspects(rule) };
            rule.clauses.iter().all(|clause| clause.condition.holds_if(traffic, allows, Some(facts)))
        })
    }

    /// Whether profiles are to see the rule's traffic.
    pub fn inspects(&self, rule: &Rule) -> bool {
        !rule.inspect.is_empty() || self.has_built_in(rule)
    }

    fn decide_by(&self, matches: impl Fn(&Rule) -> bool) -> Decision {
        let mut audited = None;
        for (at, rule) in self.rules.iter().enumerate().filter(|(_, rule)| matches(rule)) {
            if !rule.is_on_trial() {
                let audited = audited.filter(|_| rule.action == Action::Allow);
                return Decision { action: rule.action, ground: Ground::Rule(at), audited };
            }
            audited.get_or_insert(at);
        }
        Decision { action: Action::Deny, ground: Ground::Default, audited: None }
    }

    /// Holds for a client whose addresses do not belong behind its port.
    pub fn spoofing(&self) -> Condition {
        let mut ways = vec![Condition::within(Axis::Address(End::Client), MARTIANS.clone())];
        for axis in [Axis::Address(End::Client), Axis::Mac(End::Client)] {
            let claims = self.claims(axis);
            if claims.is_empty() {
                continue;
            }
            let behind = |ports| Condition::within(Axis::Port(End::Client), ports);
            let anywhere = if axis == Axis::Mac(End::Client) { &Ranges::default() } else { &*LINK_LOCAL };
            for (id, own) in &claims {
                let foreign = Condition::Not(Box::new(Condition::within(axis, own.union(anywhere))));
                ways.push(Condition::All(vec![behind(Ranges::one(id.0.into())), foreign]));
            }
            // The machine may have an address among its guests', and routes theirs.
            let exempt = claims.iter().map(|(id, _)| *id).chain(self.host().map(|(id, _)| id));
            let free = Ranges::from(1..=PortId::OTHER.0.into()).without(&PortId::set(exempt));
            let claimed: Ranges = claims.iter().flat_map(|(_, own)| own.iter()).collect();
            if !claimed.is_empty() {
                ways.push(Condition::All(vec![behind(free), Condition::within(axis, claimed.without(anywhere))]));
            }
        }
        Condition::Any(ways)
    }

    /// The port `wan`, for an address that a gateway's links lead to: one that is routed, and is none of its hosts'.
    pub fn port_beyond(&self, address: IpAddr) -> Option<PortId> {
        let wan = self.wan.as_ref()?;
        let value = Axis::address(address);
        let is_near = [&wan.subnets(), &*MARTIANS, &*LINK_LOCAL].iter().any(|near| near.contains(value))
            || matches!(address.to_canonical(), IpAddr::V4(address) if address.is_link_local());
        (!is_near).then_some(wan.port)
    }

    /// Each resolver, with the ports whose `net` has its address.
    pub fn resolvers_behind(&self) -> Vec<(IpAddr, Vec<PortId>)> {
        let claims = self.claims(Axis::Address(End::Client));
        let behind = |address| claims.iter().filter(move |(_, own)| own.contains(Axis::address(address)));
        self.resolvers.iter().map(|&address| (address, behind(address).map(|(id, _)| *id).collect())).collect()
    }

    /// The ports that say which addresses are behind them. A range within another port's is taken out of that.
    pub fn claims(&self, axis: Axis) -> Vec<(PortId, Ranges)> {
        let written = self.numbered_ports().filter_map(|(id, port)| {
            Some((id, if matches!(axis, Axis::Mac(_)) { port.mac.as_ref() } else { port.net.as_ref() }?))
        });
        let mut all: Vec<_> = written.clone().flat_map(|(_, own)| own.iter()).collect();
        all.sort_unstable_by_key(|range| *range.start());
        let within = |wide: RangeInclusive<u128>| {
            let from = all.partition_point(|range| range.start() < wide.start());
            let to = all.partition_point(|range| range.start() <= wide.end());
            all[from..to].iter().filter(move |&range| range.end() <= wide.end() && *range != wide).cloned()
        };
        written.map(|(id, own)| (id, own.without(&own.iter().flat_map(within).collect()))).collect()
    }
}

pub(crate) fn prefixes(texts: &[&str]) -> Ranges {
    texts.iter().flat_map(|text| text.parse()).fold(Ranges::default(), |all, net| all.union(&Axis::prefix(net)))
}

/// No packet is from a multicast or broadcast address.
pub(crate) static MARTIANS: LazyLock<Ranges> =
    LazyLock::new(|| prefixes(&["224.0.0.0/4", "255.255.255.255/32", "ff00::/8"]));

/// Any port may use these: a host needs them before it has an address, and to find its neighbours in IPv6.
pub(crate) static LINK_LOCAL: LazyLock<Ranges> = LazyLock::new(|| prefixes(&["0.0.0.0/32", "::/128", "fe80::/10"]));
