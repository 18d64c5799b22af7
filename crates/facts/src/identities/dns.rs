//! The names that each host has resolved.
//!
//! An answer counts if it repeats the addresses, ports, id and question of a query that is still open. Of its records,
//! only those count that the question leads to. A host knows all that about its own query, so it could forge the answer
//! too: hence the port at which an answer comes in is checked as well.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::Arc;

use weir_protocols::dns::{Data, Message, Record};
use weir_wire::{Address, Packet, Tuple};

use super::ledger::{Entry, Holder, Ledger, Limits};
use super::stamps::Stamps;
use super::streams::Streams;
use super::{Refusal, SECOND, after, name_from, sharing};
use crate::Resolver;

pub const PORT: u16 = 53;
/// How long an expired answer is remembered, only to explain what is dropped for want of it.
const MEMORY: u64 = 86_400 * SECOND;
const MAX_EXPIRED: usize = 8;
const MAX_TTL: u32 = 86_400;
const QUERY_LIFE: u64 = 30 * SECOND;
/// The most names in a chain of aliases, the question included.
const MAX_CHAIN: usize = 12;
const MAX_ADDRESSES: usize = 64;
/// The most names that one end of a connection gets.
const MAX_NAMES: usize = 64;

const QUERIES: Limits = Limits { all: 65_536, port: 16_384, host: 1024 };
const ANSWERS: Limits = Limits { all: 262_144, port: 65_536, host: 4096 };
const EXPIRED: Limits = Limits { all: 65_536, port: 16_384, host: 1024 };

const INTERNET: u16 = 1;
const A: u16 = 1;
const AAAA: u16 = 28;
const TRUNCATED: u16 = 0x0200;

/// The tuple towards the resolver, the id, and the question's name and type.
type Query = (Tuple, u16, Arc<str>, u16);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Answer {
    pub asker: Address,
    pub address: Address,
    /// Never `None`, which only serves to start a range.
    pub name: Option<Arc<str>>,
}

pub struct Lookups {
    queries: Ledger<Query, ()>,
    /// With the resolver that gave each.
    pub answers: Ledger<Answer, Address>,
    expired: Ledger<Answer, ()>,
    streams: Streams,
    stamps: Arc<Stamps>,
}

/// A packet on its way between a host and a resolver.
pub struct Exchange {
    /// From the asker to the resolver, whichever way the packet goes.
    pub tuple: Tuple,
    pub is_reply: bool,
    /// The one that its sender is charged to.
    pub port: u64,
    /// As configured. ARP is no guide, since any host can claim the address of a resolver behind a router.
    resolver_port: Option<u32>,
}

impl Exchange {
    pub fn of(packet: &Packet, port: u64, resolvers: &[Resolver]) -> Option<Self> {
        let seen = packet.tuple()?;
        [(seen.reversed(), true), (seen, false)].into_iter().find_map(|(tuple, is_reply)| {
            let mut entries = resolvers.iter().filter(|it| tuple.dst_port == PORT && it.address == tuple.dst_ip());
            // A resolver may be listed once for each of several ports.
            let resolver = entries.clone().find(|it| it.port == Some(packet.meta.in_port)).or(entries.next())?;
            Some(Self { tuple, is_reply, port, resolver_port: resolver.port })
        })
    }

    fn is_genuine(&self, packet: &Packet, asker_port: u64) -> bool {
        // A capture does not say where its packets came in.
        let is_captured = packet.meta.number != 0;
        let is_elsewhere = self.port != asker_port;
        let is_at = |port| port == packet.meta.in_port && (is_elsewhere || sharing::mac_of(self.port).is_none());
        is_captured || self.resolver_port.map_or(is_elsewhere, is_at)
    }
}

/// A query for addresses, or the answer to one.
pub struct Lookup {
    query: Query,
    found: Vec<(Arc<str>, IpAddr, u32)>,
}

impl Lookup {
    /// None for any other message.
    pub fn parse(bytes: &[u8], exchange: &Exchange) -> Result<Option<Self>, Refusal> {
        let Some(message) = Message::parse(bytes) else { return Ok(None) };
        let [question] = message.questions.as_slice() else { return Ok(None) };
        let is_lookup = message.opcode() == 0 && question.class == INTERNET && matches!(question.kind, A | AAAA);
        if !is_lookup || message.is_response() != exchange.is_reply {
            return Ok(None);
        }
        let query = (exchange.tuple, message.id, name_from(&question.name)?, question.kind);
        // A truncated answer is asked for again, over TCP.
        let is_final = exchange.is_reply && message.rcode() == 0 && message.flags & TRUNCATED == 0;
        Ok(Some(Self { query, found: if is_final { resolved(&question.name, &message.answers) } else { Vec::new() } }))
    }
}

impl Lookups {
    pub fn new(stamps: Arc<Stamps>) -> Self {
        let (queries, answers, expired) = (Ledger::new(QUERIES), Ledger::new(ANSWERS), Ledger::new(EXPIRED));
        Self { queries, answers, expired, streams: Streams::default(), stamps }
    }

    /// The names that no longer count, each with the time when it expired. The latest are first.
    pub fn expired(&self, asker: Address, address: Address, now: u64) -> Vec<(Arc<str>, u64)> {
        let first = Answer { asker, address, name: None };
        let is_of_pair = |(answer, _): &(&Answer, u64)| (answer.asker, answer.address) == (asker, address);
        let kept = self.answers.range(&first.., 0).map(|(answer, entry)| (answer, entry.expires));
        let swept = self.expired.range(&first.., 0).map(|(answer, entry)| (answer, entry.expires - MEMORY));
        let all = kept.take_while(is_of_pair).chain(swept.take_while(is_of_pair));
        let recent = all.filter(|&(_, at)| at <= now && now - at < MEMORY);
        let mut found: Vec<_> = recent.filter_map(|(answer, at)| Some((answer.name.clone()?, at))).collect();
        found.sort_by_key(|&(_, at)| Reverse(at));
        found.truncate(MAX_EXPIRED);
        found
    }

    /// Those that last longest.
    pub fn names(&self, asker: Address, address: Address, now: u64) -> impl Iterator<Item = &Arc<str>> {
        let from_there = self.answers.range(Answer { asker, address, name: None }.., 0);
        let of_pair = from_there.take_while(|(answer, _)| (answer.asker, answer.address) == (asker, address));
        let mut live: Vec<_> = of_pair.filter(|(_, entry)| entry.expires > now).collect();
        live.sort_by_key(|(_, entry)| Reverse(entry.expires));
        live.into_iter().take(MAX_NAMES).filter_map(|(answer, _)| answer.name.as_ref())
    }

    /// The messages that a TCP segment completes.
    pub fn follow(&mut self, packet: &Packet, exchange: &Exchange, now: u64) -> Result<Vec<Vec<u8>>, Refusal> {
        match self.streams.asker_port(exchange, now) {
            Some(port) if exchange.is_reply && !exchange.is_genuine(packet, port) => Err(Refusal::ForgedDns),
            _ => Ok(self.streams.feed(packet, exchange, now)),
        }
    }

    pub fn take(
        &mut self,
        lookup: Lookup,
        packet: &Packet,
        exchange: &Exchange,
        now: u64,
        grace: u32,
        mut learned: impl FnMut(&Answer, &Entry<Address>),
    ) -> Result<(), Refusal> {
        let Lookup { query, found } = lookup;
        let asker = self.queries.get(&query, now).map(|open| open.holder);
        if !exchange.is_reply {
            let holder = asker.unwrap_or(Holder { port: exchange.port, host: exchange.tuple.src.bits() });
            self.queries.put(query, Entry { holder, expires: now.saturating_add(QUERY_LIFE), value: () }, now);
            return Ok(());
        }
        let holder = asker.ok_or(Refusal::Unasked)?;
        if !exchange.is_genuine(packet, holder.port) {
            return Err(Refusal::ForgedDns);
        }
        self.queries.remove(&query);
        for (name, address, ttl) in found {
            let answer = Answer { asker: exchange.tuple.src, address: address.into(), name: Some(name) };
            let entry = Entry { holder, expires: after(now, ttl.saturating_add(grace)), value: exchange.tuple.dst };
            learned(&answer, &entry);
            self.learn(answer, entry, now);
        }
        Ok(())
    }

    /// A later answer never shortens an earlier one, which some program may still hold. Nor does it move it to another
    /// port's share, from which a host with a forged address could then push it out.
    pub fn learn(&mut self, answer: Answer, entry: Entry<Address>, now: u64) {
        let (asker, address) = (answer.asker, answer.address);
        let known = self.answers.get(&answer, now);
        let known_until = known.map(|known| known.expires);
        let entry = Entry { holder: known.map_or(entry.holder, |known| known.holder), ..entry };
        self.expired.remove(&answer);
        let remember = |answer, Entry { holder, expires, .. }| {
            self.expired.put(answer, Entry { holder, expires: expires + MEMORY, value: () }, now);
        };
        if known_until < Some(entry.expires)
            && self.answers.put_and_sweep(answer, entry, now, remember)
            && known_until.is_none()
        {
            self.stamps.touch_pair(asker, address);
        }
    }

    pub fn clear_port(&mut self, port: u64) {
        self.queries.clear_port(port);
        self.answers.clear_port(port);
        self.expired.clear_port(port);
        self.streams.0.clear_port(port);
    }

    pub fn crowded_out(&self) -> u64 {
        self.queries.crowded_out + self.answers.crowded_out + self.streams.0.crowded_out
    }
}

/// Each name of the question's chain with each address at its end, and the least TTL on the way between them.
fn resolved<'a>(question: &'a [u8], records: &'a [Record]) -> Vec<(Arc<str>, IpAddr, u32)> {
    let about = |name: &'a [u8]| {
        let records = records.iter().filter(move |it| it.class == INTERNET && it.name.eq_ignore_ascii_case(name));
        // A TTL with its top bit set counts as zero (RFC 2181).
        records.map(|record| (&record.data, if record.ttl >> 31 == 0 { record.ttl.min(MAX_TTL) } else { 0 }))
    };
    let alias_of = |name| {
        about(name).find_map(|(data, ttl)| if let Data::Cname(target) = data { Some((target, ttl)) } else { None })
    };
    let (mut chain, mut last) = (vec![(question, MAX_TTL)], question);
    while let Some((target, ttl)) = alias_of(last) {
        if chain.len() == MAX_CHAIN {
            return Vec::new();
        }
        chain.iter_mut().for_each(|(_, least)| *least = ttl.min(*least));
        last = target;
        chain.push((last, MAX_TTL));
    }
    let names: Vec<_> = chain.into_iter().filter_map(|(name, least)| Some((name_from(name).ok()?, least))).collect();
    let addresses = about(last).filter_map(|(data, ttl)| match *data {
        Data::A(address) => Some((IpAddr::from(address), ttl)),
        Data::Aaaa(address) => Some((address.into(), ttl)),
        _ => None,
    });
    let pairs = addresses
        .take(MAX_ADDRESSES)
        .flat_map(|(address, ttl)| names.iter().map(move |(name, least)| (Arc::clone(name), address, ttl.min(*least))));
    pairs.collect()
}
