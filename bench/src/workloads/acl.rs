//! Access lists in the manner of ClassBench's `acl1`, and packets that meet their rules.
//!
//! As there, most rules name one host at each end, sources crowd into few networks, a few servers and services are
//! very popular, a tenth of the rules have a port range, and the general rules come last. A rule becomes several
//! flows if it has a range, or covers both TCP and UDP.

use std::collections::HashSet;
use std::iter;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use fastrand::Rng;
use weir_wire::build::Draft;

use super::traffic::frame;

/// Prefix lengths, each with its share of the rules in parts per thousand.
const SOURCE_LENGTHS: &[(RangeInclusive<u32>, u32)] =
    &[(32..=32, 856), (23..=23, 81), (31..=31, 39), (30..=30, 21), (8..=8, 2), (0..=0, 1)];
const DESTINATION_LENGTHS: &[(RangeInclusive<u32>, u32)] =
    &[(32..=32, 829), (22..=22, 75), (24..=24, 37), (30..=31, 23), (15..=16, 17), (25..=28, 5), (0..=8, 14)];
const PROTOCOLS: &[(&[Protocol], u32)] =
    &[(&[Protocol::Tcp], 900), (&[Protocol::Tcp, Protocol::Udp], 87), (&[Protocol::Udp], 13)];

const FLOWS_PER_NETWORK: usize = 66;
const FLOWS_PER_SERVER: usize = 18;
const SERVICES: usize = 75;
const PORT_RANGES: usize = 32;
const ANY_PORT: RangeInclusive<u16> = 0..=u16::MAX;
const TOP_PRIORITY: usize = 65_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Protocol {
    Tcp,
    Udp,
}

/// The numbers that agree with `value` in all but their last `free` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Block {
    value: u32,
    free: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Match {
    protocol: Protocol,
    src: Block,
    dst: Block,
    port: Block,
}

pub struct Acl {
    /// The flows of each rule, from the highest priority down.
    rules: Vec<Vec<Match>>,
    services: Vec<u16>,
}

impl Acl {
    /// A list of exactly this many flows, no two with the same match.
    pub fn generate(flows: usize) -> Self {
        let rng = &mut Rng::with_seed(2);
        let networks = addresses(rng, flows.div_ceil(FLOWS_PER_NETWORK));
        let servers = addresses(rng, flows.div_ceil(FLOWS_PER_SERVER));
        let services: Vec<_> = (0..SERVICES).map(|_| rng.u16(20..10_000)).collect();
        let mut ranges: Vec<_> = (0..PORT_RANGES).map(|_| port_range(rng)).collect();
        ranges.extend([1025..=u16::MAX, 5001..=u16::MAX]);

        let (mut rules, mut seen) = (Vec::new(), HashSet::new());
        while seen.len() < flows {
            let host = popular(rng, &networks, 2) & !0xff | rng.u32(..256);
            let src = prefix(rng, host, SOURCE_LENGTHS);
            let server = popular(rng, &servers, 4);
            let dst = prefix(rng, server, DESTINATION_LENGTHS);
            let (protocols, service) = (*weighted(rng, PROTOCOLS), popular(rng, &services, 3));
            let ports = match rng.u32(..100) {
                _ if protocols.len() > 1 => ANY_PORT,
                0..67 => service..=service,
                67..80 => ranges[rng.usize(..ranges.len())].clone(),
                _ => ANY_PORT,
            };
            let matches = blocks(ports)
                .flat_map(|port| protocols.iter().map(move |&protocol| Match { protocol, src, dst, port }));
            let room = flows - seen.len();
            let rule: Vec<_> = matches.filter(|&flow| seen.insert(flow)).take(room).collect();
            if !rule.is_empty() {
                rules.push(rule);
            }
        }
        rules.sort_by_key(|rule| (rule[0].src.free + rule[0].dst.free, rule[0].port.free));
        Self { rules, services }
    }

    /// A flow file that sends what it allows to port 2.
    pub fn flows(&self) -> String {
        self.flows_in(0, "output:2")
    }

    /// The flows for one table, all of a priority above 0.
    pub fn flows_in(&self, table: u8, allow: &str) -> String {
        let lines = self.verdicts().map(|(number, flow, allows)| {
            let priority = TOP_PRIORITY - number * TOP_PRIORITY / self.rules.len();
            let actions = if allows { allow } else { "drop" };
            format!("table={table},priority={priority},{},actions={actions}\n", flow.text())
        });
        lines.collect()
    }

    /// The same as the lines of an nftables chain.
    pub fn nftables(&self) -> String {
        let lines = self.verdicts().map(|(_, Match { protocol, src, dst, port }, allows)| {
            let (src, dst, verdict) = (src.prefix(), dst.prefix(), if allows { "accept" } else { "drop" });
            let (protocol, first, last) = (protocol.name(), port.value, port.value | !port.mask());
            let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
            format!("ip saddr {src} ip daddr {dst} {protocol} dport {ports} {verdict}\n")
        });
        lines.collect()
    }

    /// Each flow, with the number of its rule and whether that allows. Every fourth rule drops.
    fn verdicts(&self) -> impl Iterator<Item = (usize, &Match, bool)> {
        let rules = self.rules.iter().enumerate();
        rules.flat_map(|(number, rule)| rule.iter().map(move |flow| (number, flow, number % 4 != 3)))
    }

    /// Packets of all different 5-tuples, each from within a rule that is picked at random.
    pub fn packets(&self) -> impl Iterator<Item = Vec<u8>> {
        let (mut rng, mut seen) = (Rng::with_seed(3), HashSet::new());
        let draw = move || {
            let rng = &mut rng;
            let rule = &self.rules[rng.usize(..self.rules.len())];
            let Match { protocol, src, dst, port } = rule[rng.usize(..rule.len())];
            let port = if port.free == u16::BITS { popular(rng, &self.services, 3) } else { port.pick(rng) as u16 };
            (protocol, (Ipv4Addr::from(src.pick(rng)), rng.u16(1024..)), (Ipv4Addr::from(dst.pick(rng)), port))
        };
        iter::repeat_with(draw).filter(move |&tuple| seen.insert(tuple)).map(|(protocol, src, dst)| match protocol {
            Protocol::Tcp => frame(&Draft::tcp(src.into(), dst.into())),
            Protocol::Udp => frame(&Draft::udp(src.into(), dst.into())),
        })
    }
}

impl Block {
    fn mask(self) -> u32 {
        u32::MAX.unbounded_shl(self.free)
    }

    fn prefix(self) -> String {
        format!("{}/{}", Ipv4Addr::from(self.value), 32 - self.free)
    }

    fn pick(self, rng: &mut Rng) -> u32 {
        self.value | rng.u32(..) & !self.mask()
    }
}

impl Protocol {
    fn name(self) -> &'static str {
        if self == Self::Tcp { "tcp" } else { "udp" }
    }
}

impl Match {
    fn text(&self) -> String {
        let (protocol, src, dst) = (self.protocol.name(), self.src.prefix(), self.dst.prefix());
        format!("{protocol},nw_src={src},nw_dst={dst},tp_dst={:#x}/{:#x}", self.port.value, self.port.mask() as u16)
    }
}

fn addresses(rng: &mut Rng, count: usize) -> Vec<u32> {
    (0..count).map(|_| rng.u32(1 << 24..224 << 24)).collect()
}

fn prefix(rng: &mut Rng, address: u32, lengths: &[(RangeInclusive<u32>, u32)]) -> Block {
    let lengths = weighted(rng, lengths).clone();
    let block = Block { value: address, free: 32 - rng.u32(lengths) };
    Block { value: address & block.mask(), ..block }
}

/// As people write them: from a round number, and of a round size.
fn port_range(rng: &mut Rng) -> RangeInclusive<u16> {
    let first = rng.u16(10..630) * 100;
    first..=first + [9, 9, 19, 49, 50, 99][rng.usize(..6)]
}

/// The fewest blocks that make up a range.
fn blocks(ports: RangeInclusive<u16>) -> impl Iterator<Item = Block> {
    let (mut next, end) = (u32::from(*ports.start()), u32::from(*ports.end()) + 1);
    iter::from_fn(move || {
        let block = Block { value: next, free: next.trailing_zeros().min((end - next).checked_ilog2()?) };
        next += 1 << block.free;
        Some(block)
    })
}

/// The greater the skew, the more the first items are preferred.
fn popular<T: Copy>(rng: &mut Rng, items: &[T], skew: i32) -> T {
    items[(rng.f64().powi(skew) * items.len() as f64) as usize]
}

fn weighted<'a, T>(rng: &mut Rng, choices: &'a [(T, u32)]) -> &'a T {
    let mut ticket = rng.u32(..choices.iter().map(|(_, weight)| weight).sum::<u32>());
    let mut at = 0;
    while let Some(rest) = ticket.checked_sub(choices[at].1) {
        (ticket, at) = (rest, at + 1);
    }
    &choices[at].0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_a_range_exactly() {
        for range in [ANY_PORT, 80..=80, 1600..=1649, 1025..=u16::MAX] {
            let covered = blocks(range.clone()).flat_map(|block| block.value..=block.value | !block.mask());
            assert!(covered.eq(range.map(u32::from)));
        }
        assert_eq!(blocks(1600..=1649).count(), 3);
    }

    #[test]
    fn a_list_has_the_size_asked_for_and_many_masks() {
        let acl = Acl::generate(13_500);
        assert_eq!(acl.flows().lines().count(), 13_500);
        let masks: HashSet<_> = acl.rules.iter().flatten().map(|f| [f.src.free, f.dst.free, f.port.free]).collect();
        assert!(masks.len() >= 80, "{} masks", masks.len());
    }

    #[test]
    fn no_two_packets_are_of_one_flow() {
        let packets: HashSet<_> = Acl::generate(10).packets().take(20_000).collect();
        assert_eq!(packets.len(), 20_000);
    }
}
