//! The connections that go through chains: their instances, their exits, and the tuples that they have on the way.
//!
//! A connection has a *name* for each place at which it must be recognised. Between servers it has a token.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;
use weir_wire::Tuple;
use weir_wire::build::Mac;
use weir_wire::numbers::{ip, tcp};

use super::course::SECOND;
use super::instances::{InstanceId, Instances};
use super::journeys::SOURCES;
use super::list::{Id, Links, List, Slab};
use super::sieve::Expected;
use super::ways::{FormerWay, Way};

const MAX_NAMES: usize = 16;
const MAX_TRANSLATIONS: usize = 16;

/// How long a connection is kept in silence: unanswered or closed, answered, and open TCP.
const LIFETIMES: [u64; 3] = [60 * SECOND, 600 * SECOND, 24 * 3600 * SECOND];

/// The tuple is that of a client's packet, whichever way the one in hand goes.
pub type Name = (Place, Tuple);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The two ends of the chain.
    Client,
    Server,
    /// In front of a function's side for clients' packets (0) or for replies (1).
    Into(u32, u8),
}

pub fn name(place: Place, tuple: &Tuple, side: usize) -> Name {
    (place, if side == 1 { tuple.reversed() } else { *tuple })
}

#[derive(Default)]
pub struct Connection {
    /// None once it is forgotten.
    pub token: Option<u64>,
    /// The chain that it took last, among steering's.
    pub chain: usize,
    /// For clients' packets, and for replies.
    pub ways: [Way; 2],
    pub former_ways: Vec<FormerWay>,
    pub seats: Vec<Seating>,
    /// The Ethernet source of its requests.
    pub requester: Option<Mac>,
    names: Vec<Name>,
    translations: Vec<(Id, Tuple)>,
    life: Life,
}

#[derive(Clone, Copy, Default)]
struct Life {
    source: usize,
    class: usize,
    used_at: u64,
    /// A bit for each side that has sent, and for each that has closed.
    heard: u8,
    closed: u8,
}

pub struct Seating {
    pub function: usize,
    pub instance: Option<InstanceId>,
    pub host: Option<u8>,
}

impl Connection {
    pub fn seat(&mut self, function: usize) -> &mut Seating {
        let at = self.seats.iter().position(|seat| seat.function == function).unwrap_or_else(|| {
            self.seats.push(Seating { function, instance: None, host: None });
            self.seats.len() - 1
        });
        &mut self.seats[at]
    }

    /// Whether it began with this tuple, as a client's.
    pub fn began_as(&self, tuple: &Tuple) -> bool {
        self.names.first() == Some(&(Place::Client, *tuple))
    }
}

#[derive(Default)]
pub struct Connections {
    all: Slab<Connection>,
    by_token: HashMap<u64, Id>,
    /// With each, whether replies that have it are claimed.
    by_name: HashMap<Name, (Id, bool)>,
    /// For a gate and a tuple that went in: the tuple that came out, and the connection that keeps this in mind.
    translations: HashMap<(Id, Tuple), (Tuple, Id)>,
    /// Both sorts of list begin with the one that has been silent longest.
    classes: [List; LIFETIMES.len()],
    by_class: Links,
    sources: Vec<(List, usize)>,
    by_source: Links,
    pub expected: Arc<Expected>,
}

impl Connections {
    pub fn count(&self) -> usize {
        self.all.used()
    }

    pub fn of_token(&self, token: u64) -> Option<Id> {
        self.by_token.get(&token).copied()
    }

    pub fn find(&self, name: &Name) -> Option<Id> {
        self.claim_on(name).map(|(id, _)| id)
    }

    pub fn claim_on(&self, name: &Name) -> Option<(Id, bool)> {
        self.by_name.get(name).copied()
    }

    /// The one to forget before a source opens another: its own oldest if it has had its share, or else the least dear.
    pub fn victim(&self, source: usize, (most, share): (usize, usize), now: u64) -> Option<Id> {
        if let Some((own, _)) = self.sources.get(source).filter(|(_, count)| *count >= share) {
            return own.first;
        }
        let oldest = || self.classes.iter().filter_map(|class| class.first).filter(|_| self.count() >= most);
        // One that has only just begun is not yet answered, and is no less dear for that.
        let idle = oldest().find(|&id| self[id].life.used_at + SECOND < now);
        idle.or_else(|| oldest().min_by_key(|&id| self[id].life.used_at))
    }

    pub fn open(&mut self, token: u64, source: usize, now: u64) -> Id {
        let id = self.all.take();
        let connection = &mut self.all[id];
        (connection.token, connection.requester) = (Some(token), None);
        connection.life = Life { source, used_at: now, ..Life::default() };
        connection.former_ways = Vec::new();
        for way in &mut connection.ways {
            way.exits.clear();
            *way = Way { exits: std::mem::take(&mut way.exits), ..Way::default() };
        }
        self.by_token.insert(token, id);
        self.by_class.push(&mut self.classes[0], id);
        self.sources.resize(SOURCES, Default::default());
        self.by_source.push(&mut self.sources[source].0, id);
        self.sources[source].1 += 1;
        id
    }

    pub fn close(&mut self, id: Id, instances: &mut Instances) {
        while let Some(name) = self[id].names.pop() {
            self.unname(id, &name);
        }
        while let Some(key) = self[id].translations.pop() {
            self.forget_translation(id, &key);
        }
        let connection = &mut self.all[id];
        connection.seats.drain(..).for_each(|mut seat| instances.hold(&mut seat.instance, None));
        connection.token.take().map(|token| self.by_token.remove(&token));
        let Life { source, class, .. } = connection.life;
        self.by_class.remove(&mut self.classes[class], id);
        self.by_source.remove(&mut self.sources[source].0, id);
        self.sources[source].1 -= 1;
        self.all.free(id);
    }

    /// Notes a packet, and returns when the connection will have expired.
    pub fn touch(&mut self, id: Id, side: usize, (protocol, flags): (u8, u8), now: u64) -> u64 {
        let life = &mut self.all[id].life;
        life.heard |= 1 << side;
        life.closed = match flags {
            _ if flags & tcp::RST != 0 => 3,
            _ if flags & tcp::FIN != 0 => life.closed | 1 << side,
            _ if flags & tcp::SYN != 0 => 0,
            _ => life.closed,
        };
        let is_brief = life.heard != 3 || life.closed == 3 || matches!(protocol, ip::ICMP | ip::ICMPV6);
        self.by_class.remove(&mut self.classes[life.class], id);
        (life.class, life.used_at) = (if is_brief { 0 } else { 1 + usize::from(protocol == ip::TCP) }, now);
        self.by_class.push(&mut self.classes[life.class], id);
        self.by_source.remove(&mut self.sources[life.source].0, id);
        self.by_source.push(&mut self.sources[life.source].0, id);
        now + LIFETIMES[life.class]
    }

    /// The one that expires first, and when.
    pub fn next_to_expire(&self) -> Option<(u64, Id)> {
        let first = |(class, lifetime): (&List, u64)| class.first.map(|id| (self[id].life.used_at + lifetime, id));
        self.classes.iter().zip(LIFETIMES).filter_map(first).min()
    }

    /// Takes the name from any other connection that has it.
    pub fn name(&mut self, id: Id, name: Name, is_claimed: bool) {
        let before = self.by_name.insert(name, (id, is_claimed));
        match (before.is_some_and(|(_, was_claimed)| was_claimed), is_claimed) {
            (false, true) => self.expected.add(name.1.src),
            (true, false) => self.expected.remove(name.1.src),
            _ => {}
        }
        if before.is_none_or(|(owner, _)| owner != id) && !self[id].names.contains(&name) {
            self[id].names.push(name);
            if self[id].names.len() > MAX_NAMES {
                let oldest = self[id].names.remove(1);
                self.unname(id, &oldest);
            }
        }
    }

    pub fn translation(&self, gate: Id, tuple: &Tuple) -> Option<Tuple> {
        self.translations.get(&(gate, *tuple)).map(|&(translated, _)| translated)
    }

    /// With None, it is not known any more.
    pub fn set_translation(&mut self, id: Id, key: (Id, Tuple), translated: Option<Tuple>) {
        let Some(translated) = translated else {
            self.translations.remove(&key);
            return;
        };
        self.translations.insert(key, (translated, id));
        if !self[id].translations.contains(&key) {
            self[id].translations.push(key);
            if self[id].translations.len() > MAX_TRANSLATIONS {
                let oldest = self[id].translations.remove(0);
                self.forget_translation(id, &oldest);
            }
        }
    }

    fn forget_translation(&mut self, id: Id, key: &(Id, Tuple)) {
        if self.translations.get(key).is_some_and(|&(_, keeper)| keeper == id) {
            self.translations.remove(key);
        }
    }

    fn unname(&mut self, id: Id, name: &Name) {
        if self.find(name) == Some(id) && self.by_name.remove(name) == Some((id, true)) {
            self.expected.remove(name.1.src);
        }
    }
}

impl Index<Id> for Connections {
    type Output = Connection;
    fn index(&self, id: Id) -> &Connection {
        &self.all[id]
    }
}

impl IndexMut<Id> for Connections {
    fn index_mut(&mut self, id: Id) -> &mut Connection {
        &mut self.all[id]
    }
}
