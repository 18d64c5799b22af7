//! What a rule may match, as matches of OpenFlow 1.3.
//!
//! A switch knows neither facts nor the time, has no ranges of ports, and has little room. So a rule becomes a few
//! regions that together hold *at least* what it matches, and each says how far it can be trusted.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use weir_facts::{End, Subject};
use weir_policy::{Axis, Condition, Ranges, Rule, Test, Traffic, mac_name};
use weir_wire::numbers::{VLAN_PRESENT, ip};

use super::layout::{Bits, RECEIVER, SENDER};

/// For one rule. Past either, it is taken to match more than it does.
const MAX_REGIONS: usize = 64;
const MAX_MATCHES: usize = 256;
/// Of one protocol. Each takes a flow.
const MAX_PORTS: u128 = 128;
/// In place of any other protocol, a switch may show an extension header, such as that of a fragment.
pub const READABLE_IN_IPV6: [u8; 4] = [ip::TCP, ip::UDP, ip::SCTP, ip::icmp(true)];
/// Those of extension headers, which are never a packet's protocol.
const EXTENSIONS: [u8; 5] = [0, 43, 44, 51, 60];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The rule matches all of it.
    #[default]
    Sure,
    /// The application decides. Until that is known, a rule that allows matches all of it, and one that denies none.
    Provisional,
    Unsure,
}

/// The connections that have one of these values on each of these axes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region {
    sets: BTreeMap<Axis, Ranges>,
    pub certainty: Certainty,
}

/// A part of a match.
#[derive(Clone, Default)]
struct Piece {
    words: String,
    metadata: Bits,
}

pub fn regions_of(rule: &Rule) -> Vec<Region> {
    let all = every(rule.clauses.iter().map(|clause| &clause.condition), true);
    let all = all.unwrap_or_else(|| vec![Region::everything(Certainty::Unsure)]);
    all.into_iter().flat_map(Region::by_ports).map(Region::narrow_enough).collect()
}

/// Where a condition holds, or where it fails. None if that takes too many regions.
fn read(condition: &Condition, holds: bool) -> Option<Vec<Region>> {
    let region = match (condition, holds) {
        (Condition::All(parts), true) | (Condition::Any(parts), false) => return every(parts.iter(), holds),
        (Condition::Any(parts), true) | (Condition::All(parts), false) => return some(parts, holds),
        (Condition::Not(inner), _) => return read(inner, !holds),
        (Condition::Named(_, inner), _) => return read(inner, holds),
        (Condition::Is(Test::Fact(Subject::App | Subject::Host, _)), _) => Region::everything(Certainty::Provisional),
        (Condition::Is(Test::Fact(..) | Test::In(Axis::Minute, _)), _) => Region::everything(Certainty::Unsure),
        (Condition::Is(Test::In(axis, values)), true) => Region::within(*axis, Ranges::clone(values)),
        (Condition::Is(Test::In(axis, values)), false) => Region::within(*axis, axis.domain().without(values)),
    };
    Some(Vec::from_iter((!region.sets.values().any(Ranges::is_empty)).then_some(region)))
}

fn every<'a>(mut parts: impl Iterator<Item = &'a Condition>, holds: bool) -> Option<Vec<Region>> {
    parts.try_fold(vec![Region::default()], |all, part| {
        let others = read(part, holds)?;
        let both = Vec::from_iter(all.iter().flat_map(|one| others.iter().filter_map(|other| one.and(other))));
        (both.len() <= MAX_REGIONS).then_some(both)
    })
}

/// Those that are about one axis alone become one.
fn some(parts: &[Condition], holds: bool) -> Option<Vec<Region>> {
    let (mut all, mut lists) = (Vec::new(), BTreeMap::<Axis, Vec<(u128, u128)>>::new());
    for part in parts {
        for region in read(part, holds)? {
            match region.sets.first_key_value() {
                Some((&axis, values)) if region.sets.len() == 1 && region.certainty == Certainty::Sure => {
                    lists.entry(axis).or_default().extend(values.list())
                }
                _ if all.len() == MAX_REGIONS => return None,
                _ => all.push(region),
            }
        }
    }
    Some(lists.into_iter().map(|(axis, list)| Region::within(axis, Ranges::new(list))).chain(all).collect())
}

fn all_of(protocol: u8) -> Ranges {
    (Axis::service(protocol, 0)..=Axis::service(protocol, u16::MAX)).into()
}

impl Region {
    pub fn everything(certainty: Certainty) -> Self {
        Self { sets: BTreeMap::new(), certainty }
    }

    fn within(axis: Axis, values: Ranges) -> Self {
        Self { sets: BTreeMap::from_iter((values != axis.domain()).then_some((axis, values))), ..Self::default() }
    }

    fn and(&self, other: &Self) -> Option<Self> {
        let mut both = Self { sets: self.sets.clone(), certainty: self.certainty.max(other.certainty) };
        for (&axis, values) in &other.sets {
            let common = both.sets.get(&axis).map_or_else(|| values.clone(), |own| own.intersection(values));
            both.sets.insert(axis, Some(common).filter(|common| !common.is_empty())?);
        }
        Some(both)
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.sets.iter().all(|(axis, own)| other.sets.get(axis).is_none_or(|others| own.meets(others)))
    }

    pub fn holds(&self, traffic: &Traffic) -> bool {
        self.sets.iter().all(|(&axis, values)| values.contains(traffic.on(axis)))
    }

    pub fn values(&self, axis: Axis) -> Ranges {
        self.sets.get(&axis).cloned().unwrap_or_else(|| axis.domain())
    }

    pub fn has_every_port_of(&self, protocol: u8) -> bool {
        all_of(protocol).is_within(&self.values(Axis::Service))
    }

    /// With the client and the server changed over, and for any service.
    pub fn reversed(&self) -> Self {
        let other = |end| if end == End::Client { End::Server } else { End::Client };
        let sets = self.sets.iter().filter_map(|(&axis, values)| match axis {
            Axis::Address(end) => Some((Axis::Address(other(end)), values.clone())),
            Axis::Mac(end) => Some((Axis::Mac(other(end)), values.clone())),
            Axis::Port(end) => Some((Axis::Port(other(end)), values.clone())),
            Axis::Vlan => Some((axis, values.clone())),
            Axis::Service | Axis::Minute => None,
        });
        Self { sets: sets.collect(), certainty: self.certainty }
    }

    /// The protocols of which it has too many ports to list get a region of their own, with all their ports.
    fn by_ports(self) -> Vec<Self> {
        let Some(services) = self.sets.get(&Axis::Service) else { return vec![self] };
        let has_too_many = |&protocol: &u8| {
            ip::has_ports(protocol)
                && (MAX_PORTS + 1..1 << 16).contains(&services.intersection(&all_of(protocol)).size())
        };
        let wide = (0..=u8::MAX).filter(has_too_many).fold(Ranges::default(), |all, one| all.union(&all_of(one)));
        let parts = [(services.without(&wide), self.certainty), (wide, Certainty::Unsure)];
        let with = |(services, certainty)| {
            let mut sets = self.sets.clone();
            sets.insert(Axis::Service, services);
            Self { sets, certainty }
        };
        parts.into_iter().filter(|(services, _)| !services.is_empty()).map(with).collect()
    }

    /// Leaves out the axes that take the most matches, until few enough remain.
    fn narrow_enough(mut self) -> Self {
        loop {
            let counts =
                |v6| self.sets.iter().map(move |(&axis, set)| (pieces(axis, set, v6, End::Client).len(), axis));
            let product = |v6| counts(v6).fold(1usize, |all, (count, _)| all.saturating_mul(count));
            let fits = product(false).saturating_add(product(true)) <= MAX_MATCHES;
            let Some((_, widest)) = counts(false).chain(counts(true)).max().filter(|_| !fits) else { return self };
            self.sets.remove(&widest);
            self.certainty = Certainty::Unsure;
        }
    }

    /// For the packets that one end sends. No two overlap.
    pub fn matches(&self, sender: End) -> Vec<String> {
        let of_family = |(v6, family): (bool, &str)| {
            let lists = Vec::from_iter(self.sets.iter().map(|(&axis, values)| pieces(axis, values, v6, sender)));
            let start = Vec::from_iter((!lists.iter().any(Vec::is_empty)).then(|| Piece::of(family.into())));
            lists.iter().fold(start, |all, list| {
                let both = |one: &Piece, other: &Piece| Piece {
                    words: one.words.clone() + &other.words,
                    metadata: one.metadata.and(other.metadata),
                };
                all.iter().flat_map(|one| list.iter().map(move |other| both(one, other))).collect()
            })
        };
        let all = [(false, ",ip"), (true, ",ipv6")].into_iter().flat_map(of_family);
        all.map(|piece| piece.words + &piece.metadata.test()).collect()
    }
}

impl Piece {
    fn of(words: String) -> Self {
        Self { words, ..Self::default() }
    }
}

/// One more than [`MAX_MATCHES`] if there are too many.
fn pieces(axis: Axis, values: &Ranges, v6: bool, sender: End) -> Vec<Piece> {
    let words = |all: &mut dyn Iterator<Item = String>| all.take(MAX_MATCHES + 1).map(Piece::of).collect();
    let side = |end| if end == sender { "src" } else { "dst" };
    match axis {
        Axis::Address(end) => words(&mut prefixes(values, v6, side(end)).into_iter()),
        Axis::Mac(end) => words(&mut values.blocks().map(|(first, open)| {
            format!(",dl_{}={}/{}", side(end), mac_name(first as u64), mac_name(u64::MAX << open))
        })),
        Axis::Port(end) => {
            let slot = if end == sender { SENDER } else { RECEIVER };

            let blocks = values.blocks().take(MAX_MATCHES + 1);
            blocks.map(|block| Piece { metadata: slot.within(block), ..Piece::default() }).collect()
        }
        Axis::Vlan => {
            let tagged = values.blocks().map(|(first, open)| {
                format!(",vlan_tci={:#x}/{:#x}", VLAN_PRESENT | first as u16, 0x1fff >> open << open)
            });
            words(&mut tagged.chain(values.contains(0).then(|| ",vlan_tci=0".into())))
        }
        Axis::Service => {
            words(&mut (0..=u8::MAX).filter(|one| !(v6 && EXTENSIONS.contains(one))).flat_map(|protocol| {
                let own = values.intersection(&all_of(protocol));
                let ports = match own.size() {
                    0x1_0000 => vec![String::new()],
                    _ => own.iter().flatten().map(|one| format!(",tp_{}={}", side(End::Server), one as u16)).collect(),
                };
                ports.into_iter().map(move |port| format!(",nw_proto={protocol}{port}"))
            }))
        }
        Axis::Minute => vec![Piece::default()],
    }
}

/// The matches for the addresses of one version. `side` is `src` or `dst`.
pub fn prefixes(values: &Ranges, v6: bool, side: &str) -> Vec<String> {
    let ipv4 = Axis::ipv4();
    // No IPv6 packet is from the place where IPv4 is kept. A hole there would take a hundred prefixes to describe.
    let own = match ipv4.first().is_some_and(|first| values.contains(first - 1)) {
        _ if !v6 => values.intersection(&ipv4),
        true => values.union(&ipv4),
        false => values.without(&ipv4),
    };
    let prefix = |(first, open): (u128, u32)| match (v6, open) {
        (false, 32) | (true, 128) => String::new(),
        (false, _) => format!(",nw_{side}={}/{}", Ipv4Addr::from_bits(first as u32), 32 - open),
        (true, _) => format!(",ipv6_{side}={}/{}", Ipv6Addr::from_bits(first), 128 - open),
    };
    own.blocks().take(MAX_MATCHES + 1).map(prefix).collect()
}
