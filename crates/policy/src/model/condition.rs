//! What a rule asks of a connection.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashSet;
use ipnet::IpNet;
use weir_facts::{End, Subject};

use crate::Ranges;

pub const MINUTES_IN_WEEK: u16 = 7 * 24 * 60;
const MAPPED: u128 = 0xffff << 32;

/// A property of a connection that is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Axis {
    /// See [`Axis::address`].
    Address(End),
    Mac(End),
    /// A [`PortId`](crate::PortId).
    Port(End),
    /// 0 without a tag.
    Vlan,
    /// See [`Axis::service`].
    Service,
    /// From Monday's midnight, in the policy's time zone.
    Minute,
}

impl Axis {
    /// An IPv4 address is at its place in `::ffff:0:0/96`.
    pub fn address(address: IpAddr) -> u128 {
        match address {
            IpAddr::V4(address) => MAPPED | u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits(),
        }
    }

    pub fn to_address(value: u128) -> IpAddr {
        Ipv6Addr::from_bits(value).to_canonical()
    }

    pub fn ipv4() -> Ranges {
        (MAPPED..=MAPPED | u128::from(u32::MAX)).into()
    }

    /// An IPv6 prefix holds no IPv4 address, however short it is.
    pub fn prefix(net: IpNet) -> Ranges {
        let all = Ranges::from(Self::address(net.network())..=Self::address(net.broadcast()));
        if net.addr().is_ipv4() { all } else { all.without(&Self::ipv4()) }
    }

    /// The protocol above the server's port. A set holds all the ports of a protocol that has none, or else none.
    pub fn service(protocol: u8, port: u16) -> u128 {
        u128::from(protocol) << 16 | u128::from(port)
    }

    /// All the [services](Self::service) of one protocol.
    pub fn protocol(protocol: u8) -> RangeInclusive<u128> {
        Self::service(protocol, 0)..=Self::service(protocol, u16::MAX)
    }

    /// Every value that there is.
    pub fn domain(self) -> Ranges {
        let last = match self {
            Self::Address(_) => u128::MAX,
            Self::Mac(_) => (1 << 48) - 1,
            Self::Port(_) | Self::Vlan => 4095,
            Self::Service => Self::service(u8::MAX, u16::MAX),
            Self::Minute => (MINUTES_IN_WEEK - 1).into(),
        };
        (0..=last).into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    In(Axis, Arc<Ranges>),
    /// Any of the patterns matches. All are about this subject.
    Fact(Subject, Arc<[weir_facts::Condition]>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// Holds if it is empty.
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// A group, a service or a balancer. Uses of one name for one end share the condition.
    Named(Arc<str>, Arc<Condition>),
    Is(Test),
}

impl Condition {
    pub const ALWAYS: Self = Self::All(Vec::new());

    pub fn within(axis: Axis, values: Ranges) -> Self {
        Self::Is(Test::In(axis, Arc::new(values)))
    }

    /// Whether it has such a test, however deep.
    pub fn asks(&self, is_it: &impl Fn(&Test) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.asks(is_it)),
            Self::Not(inner) => inner.asks(is_it),
            Self::Named(_, inner) => inner.asks(is_it),
            Self::Is(test) => is_it(test),
        }
    }

    /// Whether it can come out as `wanted`, if `test` says the same of each test and those are independent.
    pub(crate) fn may_be(&self, wanted: bool, test: &impl Fn(&Test, bool) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => match matches!(self, Self::All(_)) == wanted {
                true => parts.iter().all(|part| part.may_be(wanted, test)),
                false => parts.iter().any(|part| part.may_be(wanted, test)),
            },
            Self::Not(inner) => inner.may_be(!wanted, test),
            Self::Named(_, inner) => inner.may_be(wanted, test),
            Self::Is(own) => test(own, wanted),
        }
    }

    /// Calls `visit` with each test, however deep. What a name stands for is gone through once, and noted in `seen`.
    pub(crate) fn each_test<'a>(&'a self, seen: &mut HashSet<*const Self>, visit: &mut impl FnMut(&'a Test)) {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.each_test(seen, visit)),
            Self::Not(inner) => inner.each_test(seen, visit),
            Self::Named(_, inner) if seen.insert(Arc::as_ptr(inner)) => inner.each_test(seen, visit),
            Self::Named(..) => {}
            Self::Is(test) => visit(test),
        }
    }
}
