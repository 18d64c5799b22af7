//! Admits new connections: observing them, committing them, and making room.

use weir_wire::Tuple;

use super::visit::Arrival;
use super::{Connection, Connections, Role, Side, Visit};
use crate::{Ending, Event, Holder, Limit, Nat, Reason, Settings, Traffic};

/// How many connections a full table looks through for one that can give way.
const EVICTION_SEARCH: usize = 64;

impl Connections {
    /// Makes sure that a visit has a connection, if only an observed one.
    #[inline(always)]
    pub fn observe(&mut self, visit: &mut Visit, arrival: &Arrival) -> Result<u32, Reason> {
        match visit.slot {
            Some(slot) => Ok(slot),
            None if !visit.unknown => Err(Reason::BadChecksum),
            None if arrival.key.role == Role::Error => Err(Reason::Unrelated),
            None => self.open(visit, arrival, None),
        }
    }

    /// Commits the connection of a packet that can start one, with a mapping if `nat` has a range.
    pub fn commit(&mut self, visit: &mut Visit, arrival: &Arrival, nat: Option<&Nat>) -> Result<u32, Reason> {
        let side = visit.side;
        let (reply, listing) = self.choose_reply(arrival, visit, nat)?;
        let admitted = match visit.slot {
            None => self.open(visit, arrival, Some(reply)),
            Some(slot) => self.adopt(slot, side, arrival, reply),
        };
        match (admitted, listing) {
            (Ok(slot), Some(listing)) => self.get_mut(slot).add_listing(listing),
            (Err(_), Some(listing)) => self.switch.owners.withdraw(listing),
            (_, None) => {}
        }
        admitted.inspect(|&slot| self.get_mut(slot).commit(side))
    }

    /// Commits the connection of a packet from its second side, as a reply.
    pub fn commit_reply(&mut self, visit: &mut Visit, arrival: &Arrival) -> Result<u32, Reason> {
        self.observe(visit, arrival)?;
        let slot = self.commit(visit, arrival, None)?;
        let connection = self.get_mut(slot);
        connection.commit(Side::First);
        connection.count(Side::Second, Traffic::default());
        Ok(slot)
    }

    /// Ends a connection so that its reply can start another.
    pub fn replace(&mut self, visit: &mut Visit) {
        if let Some(slot) = visit.slot {
            self.remove(slot, Ending::Replaced);
        }
        *visit = Visit { zone: visit.zone, unknown: true, ..Visit::default() };
    }

    /// Notes the tuple with which the first packet of a connection left, because its replies will come back reversed.
    pub fn expect_replies(&mut self, slot: u32, sent: &Tuple) {
        let (connection, reply, hash) = (self.get(slot), sent.reversed(), self.hash(sent));
        if !connection.is_live() || connection.side_of(&reply, connection.zone).is_some() {
            return;
        }
        if !connection.is_committed() && self.find(&reply, hash, connection.zone).is_none() {
            self.set_tuple(slot, Side::Second, reply);
        }
        self.claim(slot, sent);
    }

    /// `reply` is a tuple known to be free for the other side, or None for the reverse of the packet's.
    fn open(&mut self, visit: &mut Visit, arrival: &Arrival, reply: Option<Tuple>) -> Result<u32, Reason> {
        let Arrival { packet, key, hash, now, .. } = *arrival;
        if reply.is_none() && self.find(&key.tuple.reversed(), hash, visit.zone).is_some() {
            return Err(Reason::TupleInUse);
        }
        let source = Holder::new(packet.meta.in_port, key.tuple.src);
        self.take_quota(source, arrival)?;
        if self.is_crowded() && !self.make_room(source, now) {
            self.switch.quota.release(source);
            let Settings { max_connections, workers, .. } = self.switch.settings;
            self.report(None, max_connections.min(self.capacity * workers), arrival);
            return Err(Reason::TableFull);
        }
        let first = if visit.side == Side::First { key.tuple } else { key.tuple.reversed() };
        let mut connection = Connection::new(first, visit.zone, packet.meta.in_port, now);
        connection.first_packet =
            u16::try_from(arrival.weight.bytes / arrival.weight.packets.max(1)).unwrap_or(u16::MAX);
        connection.charge(visit.side);
        if let Some(reply) = reply {
            connection.set_tuple(Side::Second, reply);
        }
        let slot = self.insert(connection, hash);
        let _ = self.update(slot, visit.side, arrival);
        self.schedule(slot);
        self.claim(slot, &key.tuple);
        self.opened += 1;
        visit.slot = Some(slot);
        Ok(slot)
    }

    /// Makes an observed connection the packet's own, whichever side that is.
    fn adopt(&mut self, slot: u32, side: Side, arrival: &Arrival, reply: Tuple) -> Result<u32, Reason> {
        if !self.get(slot).is_charged_to(side) {
            self.take_quota(Holder::new(self.get(slot).ingress_port(), arrival.key.tuple.src), arrival)?;
            self.release_quota(slot);
            self.get_mut(slot).charge(side);
        }
        if self.get(slot).tuple(side.other()) != reply {
            self.set_tuple(slot, side.other(), reply);
        }
        Ok(slot)
    }

    fn set_tuple(&mut self, slot: u32, side: Side, tuple: Tuple) {
        self.unlink(slot);
        self.get_mut(slot).set_tuple(side, tuple);
        self.link(slot, self.hash(&self.get(slot).tuple(Side::First)));
    }

    /// Brings packets with this tuple to this worker for as long as the connection lasts.
    pub(super) fn claim(&mut self, slot: u32, tuple: &Tuple) {
        let owners = &self.switch.owners;
        if self.switch.settings.workers > 1
            && owners.by_hash(tuple) != self.worker
            && let Some(listing) = owners.list(tuple, self.worker)
        {
            self.get_mut(slot).add_listing(listing);
        }
    }

    fn take_quota(&mut self, source: Holder, arrival: &Arrival) -> Result<(), Reason> {
        if self.switch.quota.take(source) {
            return Ok(());
        }
        self.report(Some(source), self.switch.quota.limit, arrival);
        Err(Reason::SourceQuota)
    }

    fn report(&mut self, source: Option<Holder>, limit: usize, arrival: &Arrival) {
        if self.switch.quota.should_report(source, arrival.now) {
            let (meta, source) = (arrival.packet.meta, source.map(|_| arrival.key.tuple.src_ip()));
            self.events.push(Event::Limit(Limit { time: meta.time, in_port: meta.in_port, source, limit }));
        }
    }

    /// For a table that is crowded.
    #[inline(never)]
    fn make_room(&mut self, newcomer: Holder, now: u64) -> bool {
        match self.confinement(newcomer, now) {
            Some(level) => self.evict(now, |holder| holder.at(level) == newcomer.at(level)),
            None => self.len() < self.capacity || self.evict(now, |_| true),
        }
    }

    /// Removes a connection that can give way. The hand goes round the table, and the new connection takes the slot
    /// behind it, so it has a whole round to be answered in.
    fn evict(&mut self, now: u64, may_lose: impl Fn(Holder) -> bool) -> bool {
        for _ in 0..EVICTION_SEARCH {
            self.hand = if self.hand + 1 < self.slots.len() { self.hand + 1 } else { 0 };
            let connection = &self.slots[self.hand];
            if connection.is_live() && connection.can_give_way(now) && may_lose(connection.holder()) {
                self.push_out(self.hand as u32, now);
                return true;
            }
        }
        false
    }

    pub(super) fn push_out(&mut self, slot: u32, now: u64) {
        let expired = self.get(slot).has_expired(now);
        self.evicted += u64::from(!expired);
        self.remove(slot, if expired { Ending::Timeout } else { Ending::Evicted });
    }
}
