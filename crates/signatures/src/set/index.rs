//! Finds by their headers the rules that have no literal, so that a packet meets only those that could fit it.
//!
//! A rule is filed under the kinds of traffic that it can match, and there under its narrowest list of ports or
//! addresses.

use weir_wire::Tuple;
use weir_wire::numbers::ip;

use crate::rule::{Header, Quantity, Ranges, Rule, Test, Transport};

const MAX_PORTS: u128 = 256;
const MAX_ADDRESSES: u128 = 1 << 28;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Syn,
    Tcp,
    Udp,
    Icmp,
    Other,
}

impl Traffic {
    const ALL: [Self; 5] = [Self::Syn, Self::Tcp, Self::Udp, Self::Icmp, Self::Other];

    #[inline]
    pub fn of(protocol: u8, is_syn: bool) -> Self {
        match protocol {
            ip::TCP if is_syn => Self::Syn,
            ip::TCP => Self::Tcp,
            ip::UDP => Self::Udp,
            ip::ICMP | ip::ICMPV6 => Self::Icmp,
            _ => Self::Other,
        }
    }

    /// Those that a rule can match.
    fn for_rule(rule: &Rule) -> impl Iterator<Item = Self> {
        let protocols = (0..=u8::MAX).filter(|&protocol| {
            let allows =
                |test: &Test| !matches!(test, Test::Number(Quantity::Protocol, wanted) if !wanted.has(protocol.into()));
            rule.tests.iter().all(allows)
                && match rule.header.transport {
                    Transport::Any => true,
                    Transport::Number(number) => number == protocol,
                    Transport::Icmp => Self::of(protocol, false) == Self::Icmp,
                }
        });
        let (needs_syn, mut kinds) = (rule.tests.iter().any(Test::needs_syn), [false; Self::ALL.len()]);
        protocols.for_each(|protocol| {
            [true, needs_syn].into_iter().for_each(|is_syn| kinds[Self::of(protocol, is_syn) as usize] = true)
        });
        Self::ALL.into_iter().filter(move |&traffic| kinds[traffic as usize])
    }
}

struct Span {
    low: u128,
    high: u128,
    /// The highest end of this span and all before it.
    highest: u128,
    rule: u32,
}

#[derive(Default)]
struct Shelf {
    /// By destination port, source port, source address and destination address. Each is in the order of `low`.
    spans: [Vec<Span>; 4],
    rest: Vec<u32>,
}

#[derive(Default)]
pub struct Index([Shelf; Traffic::ALL.len()]);

impl Index {
    pub fn new<'a>(rules: impl Iterator<Item = (u32, &'a Rule)>) -> Self {
        let mut index = Self::default();
        for (id, rule) in rules {
            for traffic in Traffic::for_rule(rule) {
                let shelf = &mut index.0[traffic as usize];
                let Some((field, ranges)) = narrowest(&rule.header) else {
                    shelf.rest.push(id);
                    continue;
                };
                for field in std::iter::once(field).chain(rule.header.both_ways.then_some(field ^ 1)) {
                    shelf.spans[field].extend(ranges.list().iter().map(|&(low, high)| Span {
                        low,
                        high,
                        highest: high,
                        rule: id,
                    }));
                }
            }
        }
        for spans in index.0.iter_mut().flat_map(|shelf| &mut shelf.spans) {
            spans.sort_by_key(|span| span.low);
            let mut highest = 0;
            for span in spans {
                highest = span.high.max(highest);
                span.highest = highest;
            }
        }
        index
    }

    /// Whether few packets would meet this rule.
    pub fn has_few_ports(header: &Header) -> bool {
        [&header.destination, &header.source]
            .iter()
            .any(|end| end.ports.as_ref().is_some_and(|ports| ports.size() <= MAX_PORTS))
    }

    /// A rule for both ways may be found twice.
    #[inline]
    pub fn find(&self, traffic: Traffic, tuple: &Tuple, mut found: impl FnMut(u32)) {
        let shelf = &self.0[traffic as usize];
        let values = [tuple.dst_port.into(), tuple.src_port.into(), tuple.src.bits(), tuple.dst.bits()];
        for (spans, value) in shelf.spans.iter().zip(values) {
            let before = spans[..spans.partition_point(|span| span.low <= value)].iter().rev();
            before
                .take_while(|span| span.highest >= value)
                .filter(|span| span.high >= value)
                .for_each(|span| found(span.rule));
        }
        shelf.rest.iter().copied().for_each(found);
    }
}

fn narrowest(Header { source, destination, .. }: &Header) -> Option<(usize, &Ranges)> {
    let lists = [
        destination.ports.as_deref(),
        source.ports.as_deref(),
        Some(&*source.addresses),
        Some(&*destination.addresses),
    ];
    let sized = lists.into_iter().zip([MAX_PORTS, MAX_PORTS, MAX_ADDRESSES, MAX_ADDRESSES]).enumerate();
    let narrow = sized.filter_map(|(field, (ranges, max))| {
        let ranges = ranges.filter(|ranges| ranges.size() <= max)?;
        Some((ranges.size() * (MAX_ADDRESSES / max), field, ranges))
    });
    narrow.min_by_key(|&(share, ..)| share).map(|(_, field, ranges)| (field, ranges))
}
