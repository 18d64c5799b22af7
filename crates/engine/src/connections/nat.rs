//! Chooses the addresses and ports of a new mapping.
//!
//! A mapping is the tuple that replies will arrive with, and that must belong to no other connection. The packet's own
//! port is kept if it can be. With several workers, a source port whose replies hash to this worker is preferred, since
//! all others must be handed over.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use weir_wire::{Address, Tuple};

use super::{Connections, Visit};
use crate::balance::Pool;
use crate::hash::Keys;
use crate::owner::Listing;
use crate::{Nat, NatRange, Reason};

/// The ports that are tried on one address. A range of this size or less is used to its last port.
const PORT_TRIES: u64 = 256;
const ADDRESS_TRIES: u128 = 8;
const BACKEND_TRIES: usize = 8;

impl Connections {
    /// The tuple for replies to a new connection. If it is a mapping and other workers exist, it is now listed.
    #[inline]
    pub(super) fn choose_reply(
        &mut self,
        tuple: &Tuple,
        hash: u64,
        visit: &Visit,
        nat: Option<&Nat>,
    ) -> Result<(Tuple, Option<Listing>), Reason> {
        let applies = |range: &NatRange| range.addresses.as_ref().is_none_or(|all| all.start().is_ipv6() == tuple.v6);
        match nat {
            Some(Nat::Source(range)) if applies(range) => self.choose_mapping(tuple, visit, range, true),
            Some(Nat::Destination(range)) if applies(range) => self.choose_mapping(tuple, visit, range, false),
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
            outcome = self.choose_mapping(tuple, visit, &range, false);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn choose_mapping(
        &mut self,
        tuple: &Tuple,
        visit: &Visit,
        range: &NatRange,
        source: bool,
    ) -> Result<(Tuple, Option<Listing>), Reason> {
        self.choices += 1;
        let keys = Keys::from_seed(self.switch.settings.seed);
        let luck = keys.word(keys.tuple(tuple), self.choices);
        let affinity = keys.word(keys.address(tuple.src), if range.persistent { 0 } else { keys.address(tuple.dst) });
        let (own_address, own_port) = if source { (tuple.src, tuple.src_port) } else { (tuple.dst, tuple.dst_port) };
        let replies = || {
            addresses(range.addresses.as_ref(), own_address, affinity).flat_map(move |address| {
                ports(tuple, range, source, own_port, luck).map(move |port| match source {
                    true => Tuple { src: address, src_port: port, ..*tuple }.reversed(),
                    false => Tuple { dst: address, dst_port: port, ..*tuple }.reversed(),
                })
            })
        };
        let (owners, shared) = (&self.switch.owners, self.switch.settings.workers > 1);
        let steerable = shared && source && tuple.has_ports() && range.addresses.is_some();
        let local = replies()
            .take(if steerable { PORT_TRIES as usize } else { 0 })
            .filter(|reply| owners.by_hash(reply) == self.worker);
        let take = |reply: Tuple| {
            self.is_free(&reply, self.hash(&reply), visit).then_some(())?;
            Some((reply, if shared { Some(owners.list(&reply, self.worker)?) } else { None }))
        };
        local.chain(replies()).find_map(take).ok_or(Reason::TupleInUse)
    }
}

/// The addresses to try. One pair of hosts always starts at the same.
fn addresses(range: Option<&RangeInclusive<IpAddr>>, own: Address, affinity: u64) -> impl Iterator<Item = Address> {
    let bits = |address: &IpAddr| Address::from(*address).bits();
    let (low, high) = range.map_or((own.bits(), own.bits()), |range| (bits(range.start()), bits(range.end())));
    let count = high.saturating_sub(low).saturating_add(1);
    (0..count.min(ADDRESS_TRIES)).map(move |step| Address::from_bits(low + (u128::from(affinity) + step) % count))
}

/// The ports to try, or for an ICMP query the identifiers.
fn ports(tuple: &Tuple, range: &NatRange, source: bool, own: u16, luck: u64) -> impl Iterator<Item = u16> + use<> {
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
    let steps = (0..count.min(PORT_TRIES)).map(move |step| (low + (luck % count + step * 104_729) % count) as u16);
    keep.then_some(own).into_iter().chain(steps)
}
