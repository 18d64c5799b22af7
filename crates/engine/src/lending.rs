//! A worker's side of lending connections to a [tier](crate::tier), and of keeping them over a restart.

use std::sync::atomic::Ordering::Relaxed;

use weir_wire::{Frame, Packet};

use crate::connections::Role;
use crate::run::{self, Prepared, Settled};
use crate::shortcuts::Op;
use crate::tier::{ConnectionId, Envelope, News, Route, Tier};
use crate::{Outbox, Record, Side, Traffic, Worker};

impl Worker {
    /// A tier holds connections, so rules that track none have all of theirs observed from now on.
    pub fn set_tier(&mut self, tier: Box<dyn Tier>) {
        self.state.connections.lending.is_blind = tier.is_blind();
        self.state.connections.lending.tier = Some(tier);
        self.configure_tracking();
    }

    /// Swaps an empty list for what has happened since the last call.
    #[inline]
    pub fn take_news(&mut self, news: &mut Vec<News>) {
        std::mem::swap(news, &mut self.state.connections.lending.news);
    }

    /// The place must have the connection's [record](Worker::record), and have counted nothing that is in that.
    pub fn hold(&mut self, id: ConnectionId, place: u32) {
        self.state.connections.hold(id, place);
        self.state.connections.catch_up(id);
    }

    /// False once the connection has ended.
    pub fn is_held_in(&self, id: ConnectionId, place: u32) -> bool {
        self.state.connections.is_held_in(id, place)
    }

    /// Whether the connection is in any place. That of a sighting may have got one since.
    pub fn is_held(&self, id: ConnectionId) -> bool {
        self.state.connections.get(id).is_held()
    }

    /// Takes a connection back, once the tier has forwarded its last packet.
    pub fn release(&mut self, id: ConnectionId) {
        self.state.connections.release(id);
    }

    /// Whether the edits since a route was made have left it as it is. If not, it must be asked for again.
    pub fn is_spared(&self, route: &mut Route) -> bool {
        let is_spared = self.is_current(route) && self.state.journal.spares(&route.trail, &self.pipeline);
        if is_spared {
            route.trail.revision = self.pipeline.revision;
        }
        is_spared
    }

    /// Whether a route was made since the last reload.
    pub fn is_current(&self, route: &Route) -> bool {
        route.epoch == self.pipeline.epoch
    }

    /// Counts what a tier has forwarded along a route, which may be nothing. `id` is None if the connection has ended.
    /// False if the route no longer holds, because a detector fires or a station has moved.
    pub fn credit(
        &mut self,
        id: Option<ConnectionId>,
        (side, route): (Side, &Route),
        traffic: Traffic,
        outbox: &mut Outbox,
    ) -> bool {
        let (is_current, state) = (self.is_current(route), &mut self.state);
        state.stats.forwarded += traffic.packets;
        state.stats.offloaded += traffic.packets;
        // The tier follows the old rules for a moment after a reload.
        let renumber = |rule| Some(self.pipeline.renumber((route.epoch, route.trail.revision), rule)? as usize);
        for op in &route.ops {
            match op {
                Op::Matched(met) => {
                    met.rules().filter_map(renumber).for_each(|rule| state.rule_counters[rule] += traffic)
                }
                Op::Missed(table) => state.table_counters[usize::from(*table)].lookups += traffic.packets,
                Op::Grouped(entry, bucket) => entry.counters.add(state.worker, bucket.map(usize::from), traffic),
                Op::Audited(rule) => {
                    let count = renumber(*rule).and_then(|rule| state.docket.audited.get_mut(rule));
                    count.into_iter().for_each(|count| *count += traffic.packets);
                }
                _ => {}
            }
        }
        let Some(slot) = id.filter(|_| is_current) else { return false };
        state.connections.catch_up(slot);
        if !route.trail.is_intact(self.pipeline.rules()) {
            // Its actions are no more. What replaces them is found when the route is asked for again.
            return true;
        }
        let is_calm =
            run::inspect_in_hindsight(&self.pipeline, state, outbox, (Settled { slot, side }, route), traffic);
        let is_free = !(route.is_screened
            && self.names_quarantined(route)
            && self.drop_reason(slot, side, &route.arrives).is_some());
        let (hop, neighbours) = (self.state.connections.get(slot).hop(side.other()), &self.state.switch.neighbours);
        let is_there =
            route.hop.is_none() || neighbours.current(hop, route.new_tuple.dst_ip(), self.state.now) == route.hop;
        is_calm & is_free & is_there & self.confirm_stations(route, traffic.packets > 0)
    }

    /// Whether an end has a name that the route was made without. If so, it must be asked for again.
    pub fn is_renamed(&mut self, id: ConnectionId, route: &Route) -> bool {
        route.revision.is_some_and(|revision| self.brief(id) != revision)
    }

    fn names_quarantined(&self, Route { tuple, new_tuple, .. }: &Route) -> bool {
        let (quarantine, now) = (&self.state.switch.quarantine, self.state.now);
        let ends = [tuple.src, tuple.dst, new_tuple.src, new_tuple.dst];
        !quarantine.is_empty(now) && ends.into_iter().any(|end| quarantine.whereabouts(end, now).is_some())
    }

    /// Brings a connection's names up to date without a packet. Returns the revision of its facts.
    pub(crate) fn brief(&mut self, id: ConnectionId) -> u32 {
        let (state, pipeline) = (&mut self.state, &self.pipeline);
        let connection = state.connections.get_mut(id);
        if state.tracks.studying && connection.is_settled() {
            connection.open_dossier(false);
            connection.brief(pipeline, &state.switch.identities, state.now);
        }
        connection.revision()
    }

    /// What is credited is old news, so it may keep a station where it is but must never move one back.
    pub(crate) fn confirm_stations(&self, route: &Route, has_spoken: bool) -> bool {
        let Some(([src, dst], exit)) = route.learned else { return true };
        let (macs, now) = (&self.state.switch.macs, self.state.now);
        let is_elsewhere =
            |station: Option<_>, port| station.and_then(|it| macs.port_of(it, now)).is_some_and(|known| known != port);
        let holds = !is_elsewhere(src, route.arrives.port) && !is_elsewhere(dst, exit);
        if let Some(src) = src.filter(|_| holds && has_spoken) {
            macs.learn(src, route.arrives.port, now);
        }
        holds
    }

    /// Changes whenever a detector has fired, a station has appeared or a name that rules may want is new, on any worker.
    pub fn disturbance(&self) -> [u64; 3] {
        let switch = &self.state.switch;
        let names = if self.pipeline.needs.names { switch.identities.changes() } else { 0 };
        [
            switch.last_alarm.load(Relaxed) + switch.quarantine.changes(),
            switch.macs.arrivals() + switch.neighbours.changes(),
            names,
        ]
    }

    pub fn record(&self, id: ConnectionId) -> Record {
        self.state.connections.record(id)
    }

    /// The connections in up to `limit` places of the table from `start` on, and where to go on if there are more.
    pub fn records(&self, start: usize, limit: usize) -> (Vec<Record>, Option<usize>) {
        self.state.connections.records(start, limit, self.state.now)
    }

    /// Give a record to its [owner](Record::owners). None if it has expired, or does not fit beside those that are here.
    pub fn restore(&mut self, record: &Record) -> Option<ConnectionId> {
        self.state.connections.restore(record, self.state.now)
    }

    /// Reports a packet that has just been forwarded, if it has one connection.
    #[inline(never)]
    pub(crate) fn sight(&mut self, prepared: &Prepared, envelope: Envelope, weight: Traffic) {
        if let Some(Settled { slot, side }) = run::only_connection(&self.state, prepared, envelope.port) {
            self.state.connections.sight(slot, side, envelope, weight);
        }
    }

    /// Reports a packet that has just been refused. An ICMP error says nothing about the connection that it quotes.
    #[cold]
    pub(crate) fn report_refusal(&mut self, frame: &Frame, prepared: &Prepared, envelope: Envelope) {
        let is_error = prepared.keyless.is_none() && prepared.key.role == Role::Error;
        let Some(tuple) = Packet::new(frame, &prepared.headers).tuple().filter(|_| !is_error) else { return };
        let is_reply = run::only_connection(&self.state, prepared, envelope.port)
            .is_some_and(|Settled { slot, side }| side != self.state.connections.get(slot).initiator());
        self.state.connections.lending.news.push(News::Refused { envelope, tuple, is_reply });
    }
}
