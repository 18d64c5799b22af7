//! Chooses the addresses and ports of a new mapping.
//!
//! A mapping is the tuple that replies will arrive with, and that must belong to no other connection. The packet's own
//! port is kept if it can be. With several workers, a source port whose replies hash to this worker is preferred, since
//! all others must be handed over.
//!
//! A flood towards one server can take every source port. Searches for that server are then kept short, and the ports
//! that were tried serve as a sample: whoever has more idle connections on them than the newcomer loses one.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use weir_wire::{Address, Tuple};

use super::{Arrival, Connections, Visit};
use crate::balance::Pool;
use crate::hash::Keys;
use crate::holder::{Holder, Level};
use crate::owner::Listing;
use crate::{Nat, NatRange, Reason, SECOND};

/// The ports that are tried on one address. A range of this size or less is used to its last port.
const PORT_TRIES: u64 = 256;
const ADDRESS_TRIES: u128 = 8;
const BACKEND_TRIES: usize = 8;
/// The ports that are tried for each worker, for so long after a whole search has failed.
const HASTY_TRIES: u64 = 8;
const SHORTAGE: u64 = SECOND / 10;

/// Until when searches are short, by a hash of the server.
pub struct Shortages([u64; 64]);

impl Shortages {
    pub fn new() -> Self {
        Self([0; 64])
    }

    fn of(&mut self, keys: &Keys, tuple: &Tuple) -> &mut u64 {
        let hash = keys.word(keys.address(tuple.dst), tuple.dst_port.into());
        &mut self.0[(hash >> 32) as usize % self.0.len()]
    }
}

impl Connections {
    /// The tuple for replies to a new connection. If it is a mapping and other workers exist, it is now listed.
    #[inline]
    pub(super) fn choose_reply(
        &mut self,
        arrival: &Arrival,
        visit: &Visit,
        nat: Option<&Nat>,
    ) -> Result<(Tuple, Option<Listing>), Reason> {
        let (tuple, hash) = (&arrival.key.tuple, arrival.hash);
        let applies = |range: &NatRange| range.addresses.as_ref().is_none_or(|all| all.start().is_ipv6() == tuple.v6);
        match nat {
            Some(Nat::Source(range)) if applies(range) => self.choose_source(arrival, visit, range),
            Some(Nat::Destination(range)) if applies(range) => {
                self.choose_mapping(tuple, visit, range, false, PORT_TRIES)
            }
            Some(Nat::Balance(pool)) => self.choose_backend(tuple, visit, pool),
            _ if self.is_free(&tuple.reversed(), hash, visit) => Ok((tuple.reversed(), None)),
            _ => Err(Reason::TupleInUse),
        }
    }

    fn is_free(&self, reply: &Tuple, hash: u64, visit: &Visit) -> bool {
        self.find(reply, hash, visit.zone).is_none_or(|(slot, _)| Some(slot) == visit.slot)
    }

    /// A client that reaches one backend through two virtual addresses from one port gets its second choice.
    #[inline(never)]
    fn choose_backend(
        &mut self,
        tuple: &Tuple,
        visit: &Visit,
        pool: &Pool,
    ) -> Result<(Tuple, Option<Listing>), Reason> {
        let mut outcome = Err(Reason::NoBackend);
        for backend in pool.choices(tuple).take(BACKEND_TRIES) {
            let (ip, port) = (backend.address.ip(), backend.address.port());
            let range = NatRange { addresses: Some(ip..=ip), ports: Some(port..=port), ..NatRange::default() };
            outcome = self.choose_mapping(tuple, visit, &range, false, PORT_TRIES);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn choose_source(
        &mut self,
        arrival: &Arrival,
        visit: &Visit,
        range: &NatRange,
    ) -> Result<(Tuple, Option<Listing>), Reason> {
        let (tuple, now) = (&arrival.key.tuple, arrival.now);
        let hasty = PORT_TRIES.min(HASTY_TRIES * self.switch.settings.workers as u64);
        let is_short = now < *self.shortages.of(&self.keys, tuple);
        self.choose_mapping(tuple, visit, range, true, if is_short { hasty } else { PORT_TRIES }).or_else(|reason| {
            if !is_short {
                *self.shortages.of(&self.keys, tuple) = now + SHORTAGE;
            }
            let tried = self.replies(tuple, range, true, hasty).take(hasty as usize);
            let newcomer = Holder::new(arrival.packet.meta.in_port, tuple.src);
            let (slot, reply) = self.loser(tried, visit, newcomer, now).ok_or(reason)?;
            self.push_out(slot, now);
            self.take(reply, visit).ok_or(reason)
        })
    }

    /// The oldest that can give way, of those whose holder has more such here than the newcomer. The two are
    /// compared at the widest level at which they differ. A mapping to a single port is nobody's flood.
    #[cold]
    fn loser(
        &self,
        replies: impl Iterator<Item = Tuple>,
        visit: &Visit,
        newcomer: Holder,
        now: u64,
    ) -> Option<(u32, Tuple)> {
        let find = |reply: Tuple| Some((self.find(&reply, self.hash(&reply), visit.zone)?.0, reply));
        let mut idle: Vec<_> = replies.filter_map(find).collect();
        let is_pool = idle.windows(2).any(|pair| pair[0].1 != pair[1].1);
        idle.retain(|&(slot, _)| is_pool && self.get(slot).can_give_way(now));
        let share = |holder: Holder, level| {
            idle.iter().filter(|&&(slot, _)| self.get(slot).holder().at(level) == holder.at(level)).count()
        };
        let has_more = |&&(slot, _): &&(u32, Tuple)| {
            let holder = self.get(slot).holder();
            let level = Level::ALL.into_iter().rfind(|&level| holder.at(level) != newcomer.at(level));
            level.is_some_and(|level| share(holder, level) > share(newcomer, level))
        };
        idle.iter().filter(has_more).min_by_key(|&&(slot, _)| self.get(slot).last_seen).copied()
    }

    fn choose_mapping(
        &mut self,
        tuple: &Tuple,
        visit: &Visit,
        range: &NatRange,
        source: bool,
        tries: u64,
    ) -> Result<(Tuple, Option<Listing>), Reason> {
        self.choices += 1;
        let replies = self.replies(tuple, range, source, tries);
        let steerable = self.switch.settings.workers > 1 && source && tuple.has_ports() && range.addresses.is_some();
        let local = replies
            .clone()
            .take(if steerable { tries as usize } else { 0 })
            .filter(|reply| self.switch.owners.by_hash(reply) == self.worker);
        local.chain(replies).find_map(|reply| self.take(reply, visit)).ok_or(Reason::TupleInUse)
    }

    /// Those to try for the latest choice, with `tries` ports on each address.
    fn replies<'a>(
        &self,
        tuple: &'a Tuple,
        range: &'a NatRange,
        source: bool,
        tries: u64,
    ) -> impl Iterator<Item = Tuple> + Clone + use<'a> {
        let keys = Keys::from_seed(self.switch.settings.seed);
        let luck = keys.word(keys.tuple(tuple), self.choices);
        let affinity = keys.word(keys.address(tuple.src), if range.persistent { 0 } else { keys.address(tuple.dst) });
        let (own_address, own_port) = if source { (tuple.src, tuple.src_port) } else { (tuple.dst, tuple.dst_port) };
        addresses(range.addresses.as_ref(), own_address, affinity).flat_map(move |address| {
            ports(tuple, range, source, own_port, luck, tries).map(move |port| match source {
                true => Tuple { src: address, src_port: port, ..*tuple }.reversed(),
                false => Tuple { dst: address, dst_port: port, ..*tuple }.reversed(),
            })
        })
    }

    fn take(&self, reply: Tuple, visit: &Visit) -> Option<(Tuple, Option<Listing>)> {
        self.is_free(&reply, self.hash(&reply), visit).then_some(())?;
        let is_shared = self.switch.settings.workers > 1;
        Some((reply, if is_shared { Some(self.switch.owners.list(&reply, self.worker)?) } else { None }))
    }
}

/// The addresses to try. One pair of hosts always starts at the same.
fn addresses(
    range: Option<&RangeInclusive<IpAddr>>,
    own: Address,
    affinity: u64,
) -> impl Iterator<Item = Address> + Clone + use<> {
    let bits = |address: &IpAddr| Address::from(*address).bits();
    let (low, high) = range.map_or((own.bits(), own.bits()), |range| (bits(range.start()), bits(range.end())));
    let count = high.saturating_sub(low).saturating_add(1);
    (0..count.min(ADDRESS_TRIES)).map(move |step| Address::from_bits(low + (u128::from(affinity) + step) % count))
}

/// The ports to try, or for an ICMP query the identifiers.
fn ports(
    tuple: &Tuple,
    range: &NatRange,
    source: bool,
    own: u16,
    luck: u64,
    tries: u64,
) -> impl Iterator<Item = u16> + Clone + use<> {
    let allowed = match &range.ports {
        _ if !(tuple.has_ports() || tuple.is_icmp() && source) => own..=own,
        Some(ports) => ports.clone(),
        None if !source => own..=own,
        None if tuple.is_icmp() => 0..=u16::MAX,
        // Servers read meaning into these three classes of source port.
        None if own < 512 => 1..=511,
        None if own < 1024 => 600..=1023,
        None => 1024..=u16::MAX,
    };
    let keep = !range.random && (range.ports.is_none() || allowed.contains(&own));
    let (low, count) = (u64::from(*allowed.start()), allowed.len().max(1) as u64);
    // A prime larger than any range, so the steps spread over it and visit each port once.
    let steps = (0..count.min(tries)).map(move |step| (low + (luck % count + step * 104_729) % count) as u16);
    keep.then_some(own).into_iter().chain(steps)
}
