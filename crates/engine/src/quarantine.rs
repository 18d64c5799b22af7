//! The hosts that are cut off for a time. All workers share the list, and no reload touches it.
//!
//! Anyone can write another's address into a packet. So a [`Sentence`] holds for an address only behind the port from
//! which the offence came, and a forger cannot have a host on another port cut off.
//!
//! While nobody is quarantined, a packet costs one comparison. Otherwise a bitmap clears nearly all other addresses,
//! and only the rest take the lock.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};
use std::sync::{Mutex, OnceLock, RwLock};

use weir_wire::Address;
use weir_wire::build::Mac;
use weir_wire::locks::{lock, read, write};

use crate::Origin;
use crate::hash::Keys;

pub const MAX_QUARANTINED: usize = 16_384;
/// Sixteen bits for each host of a full list.
const FILTER_WORDS: usize = MAX_QUARANTINED / 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sentence {
    pub address: IpAddr,
    /// The port and the MAC address from which the offence came. With [`ANY`](crate::port::ANY) port, it holds for that
    /// MAC address, which takes a fabric that keeps each to its place.
    pub in_port: u32,
    pub mac: Mac,
    pub start: u64,
    pub end: u64,
    /// The security action that fired, its rule, and what its alert says.
    pub detector: String,
    pub origin: Origin,
    pub signature: String,
}

type Sentences = HashMap<Address, Sentence>;

pub struct Quarantine {
    /// When the last sentence ends.
    end: AtomicU64,
    changes: AtomicU64,
    keys: Keys,
    /// Has a bit set for each address of the list.
    filter: OnceLock<Box<[AtomicU64]>>,
    sentences: RwLock<Sentences>,
    /// Who has been released, once somebody has asked.
    released: Mutex<Option<Vec<IpAddr>>>,
}

impl Quarantine {
    pub(crate) fn new() -> Self {
        let (end, changes, filter, sentences, released) = Default::default();
        Self { end, changes, keys: Keys::random(), filter, sentences, released }
    }

    /// How often a host has come or has been released.
    pub fn changes(&self) -> u64 {
        self.changes.load(Acquire)
    }

    /// False if the address is serving another sentence, which then stands.
    pub fn impose(&self, sentence: Sentence, now: u64) -> bool {
        let mut sentences = write(&self.sentences);
        let is_serving = sentences.get(&sentence.address.into()).is_some_and(|other| other.end > now);
        let is_new = sentence.end > now && !is_serving;
        if is_new {
            self.enter(&mut sentences, sentence, now);
        }
        is_new
    }

    /// Follows a fabric's list: these sentences replace any others, and those addresses go free.
    pub fn follow(&self, imposed: impl IntoIterator<Item = Sentence>, lifted: &[IpAddr], now: u64) {
        let mut sentences = write(&self.sentences);
        if lifted.iter().filter_map(|&address| sentences.remove(&address.into())).count() > 0 {
            self.summarise(&sentences);
            self.changes.fetch_add(1, Release);
        }
        imposed.into_iter().for_each(|sentence| self.enter(&mut sentences, sentence, now));
    }

    /// Those that were [released](Quarantine::release) since the last call.
    pub fn take_released(&self) -> Vec<IpAddr> {
        lock(&self.released).replace(Vec::new()).unwrap_or_default()
    }

    fn enter(&self, sentences: &mut Sentences, sentence: Sentence, now: u64) {
        let address = Address::from(sentence.address);
        if sentences.len() >= MAX_QUARANTINED || self.is_empty(now) {
            make_room(sentences, now);
            self.summarise(sentences);
        }
        let (word, bit) = self.bit(address);
        self.filter()[word].fetch_or(bit, Relaxed);
        self.end.fetch_max(sentence.end, Release);
        sentences.insert(address, sentence);
        self.changes.fetch_add(1, Release);
    }

    pub fn release(&self, address: IpAddr, now: u64) -> Option<Sentence> {
        let mut sentences = write(&self.sentences);
        let sentence = sentences.remove(&address.into())?;
        self.summarise(&sentences);
        lock(&self.released).iter_mut().for_each(|all| all.push(address));
        self.changes.fetch_add(1, Release);
        (sentence.end > now).then_some(sentence)
    }

    /// By address.
    pub fn list(&self, now: u64) -> Vec<Sentence> {
        let mut all: Vec<_> = read(&self.sentences).values().filter(|sentence| sentence.end > now).cloned().collect();
        all.sort_unstable_by_key(|sentence| sentence.address);
        all
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self, now: u64) -> bool {
        now >= self.end.load(Acquire)
    }

    /// Where the host with this address is, if it is quarantined.
    pub(crate) fn whereabouts(&self, address: Address, now: u64) -> Option<(u32, Mac)> {
        let (word, bit) = self.bit(address);
        (self.filter.get()?[word].load(Relaxed) & bit != 0).then_some(())?;
        read(&self.sentences)
            .get(&address)
            .filter(|sentence| sentence.end > now)
            .map(|sentence| (sentence.in_port, sentence.mac))
    }

    /// The bits of those that stay are never clear in between.
    fn summarise(&self, sentences: &Sentences) {
        if sentences.is_empty() && self.filter.get().is_none() {
            return;
        }
        let mut words = vec![0; FILTER_WORDS];
        sentences.keys().map(|&address| self.bit(address)).for_each(|(word, bit)| words[word] |= bit);
        self.filter().iter().zip(words).for_each(|(word, bits)| word.store(bits, Relaxed));
        self.end.store(sentences.values().map(|sentence| sentence.end).max().unwrap_or(0), Release);
    }

    fn bit(&self, address: Address) -> (usize, u64) {
        let hash = self.keys.address(address);
        ((hash >> 6) as usize % FILTER_WORDS, 1 << (hash % 64))
    }

    fn filter(&self) -> &[AtomicU64] {
        self.filter.get_or_init(|| (0..FILTER_WORDS).map(|_| AtomicU64::new(0)).collect())
    }
}

/// Forgets the sentences that are over. If that frees little, the port that has most loses the half that end first, so
/// a host that invents addresses pushes out its own.
fn make_room(sentences: &mut Sentences, now: u64) {
    sentences.retain(|_, sentence| sentence.end > now);
    if sentences.len() < MAX_QUARANTINED - MAX_QUARANTINED / 16 {
        return;
    }
    let mut by_port: HashMap<u32, Vec<(u64, Address)>> = HashMap::new();
    sentences.iter().for_each(|(&address, one)| by_port.entry(one.in_port).or_default().push((one.end, address)));
    let mut most = by_port.into_values().max_by_key(Vec::len).unwrap_or_default();
    most.sort_unstable();
    most[..most.len().div_ceil(2)].iter().for_each(|(_, address)| _ = sentences.remove(address));
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn sentence(host: u32, in_port: u32, end: u64) -> Sentence {
        let (mac, start, detector, origin, signature) = Default::default();
        Sentence { address: Ipv4Addr::from_bits(host).into(), in_port, mac, start, end, detector, origin, signature }
    }

    #[test]
    fn a_flood_of_offenders_pushes_out_its_own() {
        let quarantine = Quarantine::new();
        assert!(quarantine.impose(sentence(0, 1, 10), 0));
        (1..3 * MAX_QUARANTINED as u32).for_each(|host| assert!(quarantine.impose(sentence(host, 2, 1000), 0)));
        let all = quarantine.list(0);
        assert!(all.len() <= MAX_QUARANTINED && all[0] == sentence(0, 1, 10));
        assert!(all.iter().all(|one| quarantine.whereabouts(one.address.into(), 0).is_some()));
    }

    #[test]
    fn a_sentence_stands_until_it_ends_or_is_lifted() {
        let (quarantine, first) = (Quarantine::new(), sentence(7, 1, 10));
        assert!(quarantine.impose(first.clone(), 0) && !quarantine.impose(sentence(7, 2, 99), 9));
        assert!(!quarantine.is_empty(9) && quarantine.is_empty(10));
        assert!(quarantine.impose(sentence(7, 2, 99), 10));
        assert_eq!(quarantine.release(first.address, 11), Some(sentence(7, 2, 99)));
        assert!(quarantine.is_empty(11) && quarantine.release(first.address, 11).is_none());
    }
}
