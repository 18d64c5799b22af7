//! From node to node.

use std::sync::Arc;

use weir_wire::Meta;

use super::course::{Course, MAX_NODES, has};
use super::instances::{Route, Seat, Site};
use super::journeys::{Ending, Ticket, hand_to, onwards};
use super::list::Id;
use super::versions::{Seen, Writers};
use super::ways::Link;
use super::{ChainCounters, LANES, Outbox, Steering};
use crate::{Failure, Field, Fields, members};

/// The counter for one way of losing a packet.
pub type Loss = fn(&mut ChainCounters) -> &mut u64;

impl Steering {
    /// Starts a journey for a packet that has come out of `start` here.
    pub(super) fn set_out(&mut self, course: Arc<Course>, connection: Id, start: usize, frame: &Seen) -> Option<Id> {
        let (side, token, here) = (course.side(), self.connections[connection].token?, self.here);
        let ways = &self.connections[connection].ways;
        let back_home = ways[1 - side].ending.map(|back| Ending { server: back.from, from: back.from });
        let ending = ways[side].ending.or(back_home)?;
        let hosts = self.choose_hosts(&course, connection, start, ending);

        let may_be_parallel = course.is_parallel && self.chains[course.chain].demotion.is_none();
        let lane = self.hash((frame.tuple, course.detour, start));
        let in_sequence = &mut self.in_sequence[lane as usize % LANES];
        // A function that rewrites headers rewrites those that an ICMP error quotes, which are its payload.
        let quotes = frame.anatomy.reach(course.writes - Field::Payload.into()).has(Field::Payload);
        let is_mergeable = frame.anatomy.is_mergeable() && !quotes && (start == 0 || course.is_blind(start));
        let is_parallel = may_be_parallel && is_mergeable && (in_sequence.0 != lane || in_sequence.1 <= self.now);
        if !is_parallel && course.is_parallel && hosts[start..=course.exit()].iter().any(|&host| host != here) {
            // Another server cannot know of a packet that is still on its longer way, and would let later ones pass it.
            *in_sequence = (lane, self.now.saturating_add(course.patience));
        }
        self.chains[course.chain].counters.sequenced += u64::from(may_be_parallel && !is_parallel && start == 0);

        self.serial += 1;
        let ticket = Ticket { serial: self.serial, connection: token, lane, start, is_parallel, ending, hosts };
        let id = self.admit(course, ticket, connection, frame)?;
        let version = self.keep(id, frame, Writers::default());
        self.finish(id, start, version);
        Some(id)
    }

    /// Makes the record of a journey, if there is room for it and it has somewhere to go.
    pub(super) fn admit(&mut self, course: Arc<Course>, ticket: Ticket, connection: Id, frame: &Seen) -> Option<Id> {
        let (source, weight) = (self.source_of(&frame.tuple), frame.bytes.len() / 2048 + 1);
        let ((most, share), (all, by_source)) = (self.limits.packets, &self.charged);
        if all + weight > most || by_source[source] + weight > share || self.versions.used > self.limits.bytes {
            self.chains[course.chain].counters.overflowed += 1;
            return None;
        }
        let (id, chain, due) = (self.journeys.take(), course.chain, self.wake_after(course.patience));
        // One server cannot put its packets into another's lanes.
        self.journeys[id].lane = self.hash((ticket.lane, ticket.identity().0));
        let (journey, way) = (&mut self.journeys[id], &self.connections[connection].ways[course.side()]);
        journey.meta = if way.detour == course.detour { way.meta } else { Meta::default() };
        (journey.course, journey.ticket, journey.connection) = (course, ticket, connection);
        (journey.charge, journey.moved_at, journey.due) = ((source, weight), self.now, due);
        journey.exits.clear();
        if ticket.ending.server == self.here && !self.find_exits(id) {
            self.journeys.free(id);
            return None;
        }
        self.charged.0 += weight;
        self.charged.1[source] += weight;
        self.journeys[id].progress.is_live = true;
        self.journeys[id].assign(self.here);
        if self.journeys[id].progress.is_spanning {
            self.spanning.insert(ticket.identity(), id);
        }
        self.ages.push(&mut self.chains[chain].journeys, id);
        self.journeys.line_up(id);
        Some(id)
    }

    pub(super) fn keep(&mut self, id: Id, frame: &Seen, writers: Writers) -> Id {
        let version = self.versions.keep(frame, writers);
        self.journeys[id].versions.push(version);
        version
    }

    /// Keeps what a function has made of a packet. False if there is no room.
    pub(super) fn keep_result(&mut self, id: Id, node: usize, frame: &Seen, changed: Fields) -> bool {
        let input = self.journeys[id].inputs.0[node];
        if self.versions[input].bytes == frame.bytes {
            self.finish(id, node, input);
        } else if self.has_room_for_results() {
            let mut writers = self.versions[input].writers;
            changed.iter().for_each(|field| writers[field as usize] = node as u8);
            let version = self.keep(id, frame, writers);
            self.finish(id, node, version);
        }
        has(self.journeys[id].progress.done, node)
    }

    pub(super) fn has_room_for_results(&self) -> bool {
        self.versions.used / 2 <= self.limits.bytes
    }

    pub(super) fn finish(&mut self, id: Id, node: usize, version: Id) {
        let journey = &mut self.journeys[id];
        (journey.results.0[node], journey.moved_at) = (version, self.now);
        journey.progress.done |= 1 << node;
        self.journeys.overtake(id, node);
        self.journeys.ready.push_back(id);
    }

    /// The packet ends at `node`. Functions that are earlier in the chain still get it, as they would in sequence.
    pub(super) fn lose(&mut self, id: Id, node: usize, loss: Loss) {
        let journey = &mut self.journeys[id];
        *loss(&mut self.chains[journey.course.chain].counters) += u64::from(!journey.progress.is_lost);
        journey.progress.is_lost = true;
        journey.progress.owed &= !onwards(node);
        journey.progress.excused |= onwards(node);
        self.journeys.make_way(id);
        self.journeys.ready.push_back(id);
    }

    /// Does those of a journey's duties whose time has come, and ends it if nothing is left.
    pub(super) fn go_on(&mut self, id: Id, out: &mut Outbox) {
        let before = self.journeys[id].progress.owed;
        let mut left = before;
        while left != 0 {
            let (duty, node, is_sharing) = {
                let bit = left.trailing_zeros() as usize;
                (1 << bit, bit / 2, bit % 2 == 1)
            };
            let journey = &self.journeys[id];
            let needed = if is_sharing { 1 << node } else { journey.node(node).after };
            let is_ready = needed & !journey.progress.done == 0 && !has(journey.progress.held, node);
            if is_ready && self.journeys.has_turn(id, duty) {
                if self.connections[journey.connection].token != Some(journey.ticket.connection) {
                    self.lose(id, 0, |counters| &mut counters.abandoned);
                } else if is_sharing {
                    self.share(id, node, out);
                    self.journeys[id].progress.owed &= !duty;
                } else if self.gather(id, node) {
                    self.hand_over(id, node, false, out);
                }
            }
            left &= !duty & self.journeys[id].progress.owed;
        }
        let progress = self.journeys[id].progress;
        if progress.owed != before {
            self.journeys.make_way(id);
        }
        if progress.is_live && progress.owed == 0 && progress.inside | progress.held | progress.awaited == 0 {
            self.end(id);
        }
    }

    /// Gives a node its input. A packet that has been `released` has waited for its look-alikes already.
    pub(super) fn hand_over(&mut self, id: Id, node: usize, is_released: bool, out: &mut Outbox) {
        let journey = &self.journeys[id];
        let (input, side) = (journey.inputs.0[node], journey.course.side());
        if node == journey.course.exit() {
            self.leave(id, input, out);
        } else if let Some(position) = self.functions[journey.course.step(node).function].position {
            let (function, token) = (journey.course.step(node).function, journey.ticket.connection);
            if !is_released {
                self.instances.offer(position, side, &self.versions[input].bytes, self.now);
            }
            let held = &mut self.connections[journey.connection].seat(function).instance;
            let (route, function) = (self.instances.route(position, held, token), &mut self.functions[function]);
            match route {
                Route::To(seat @ Seat { site: Site::Here(ports) | Site::BuiltIn(ports), .. }) => {
                    if !self.send_into((id, node), seat, ports, is_released, out) {
                        return;
                    }
                }
                Route::Bypass => {
                    function.counters.bypassed += 1;
                    self.pass_by(id, node);
                }
                _ => {
                    function.counters.blocked += 1;
                    self.lose(id, node, |counters| &mut counters.dropped);
                }
            }
        } else if self.functions[journey.course.step(node).function].on_failure == Failure::Open {
            self.pass_by(id, node);
        } else {
            self.lose(id, node, |counters| &mut counters.dropped);
        }
        self.journeys[id].progress.owed &= !hand_to(node);
        self.journeys[id].moved_at = self.now;
    }

    /// Gives up the journeys that have got no further for too long.
    pub(super) fn expire_journeys(&mut self) {
        for chain in 0..self.chains.len() {
            while let Some(id) = self.chains[chain].journeys.first.filter(|&id| self.journeys[id].due <= self.now) {
                let journey = &mut self.journeys[id];
                let (patience, progress) = (journey.course.patience, journey.progress);
                journey.due = self.now.saturating_add(patience);
                // One that only waits for its turn outlasts the packet that it waits for.
                let wait = patience.saturating_mul(1 + u64::from(progress.awaited == 0));
                if journey.moved_at.saturating_add(wait) <= self.now && progress.inside == 0 {
                    journey.progress.awaited = 0;
                    self.lose(id, 0, |counters| &mut counters.abandoned);
                }
                self.ages.remove(&mut self.chains[chain].journeys, id);
                self.ages.push(&mut self.chains[chain].journeys, id);
            }
            self.due = self.due.min(self.chains[chain].journeys.first.map_or(u64::MAX, |id| self.journeys[id].due));
        }
    }

    /// Merges the results that a node waits for. False if that loses the packet.
    fn gather(&mut self, id: Id, node: usize) -> bool {
        let journey = &mut self.journeys[id];
        let after = journey.node(node).after;
        let branches = members(after).map(|earlier| journey.results.0[earlier]);
        let input = if after.is_power_of_two() { branches.clone().next() } else { self.versions.merge(branches) };
        let Some(input) = input else {
            self.lose(id, node, |counters| &mut counters.spoiled);
            return false;
        };
        if !journey.versions.contains(&input) {
            journey.versions.push(input);
        }
        journey.inputs.0[node] = input;
        self.chains[journey.course.chain].counters.merged += u64::from(!after.is_power_of_two());
        true
    }

    /// As if the function were a wire.
    fn pass_by(&mut self, id: Id, node: usize) {
        let journey = &self.journeys[id];
        let (input, connection) = (journey.inputs.0[node], journey.connection);
        if !journey.course.is_blind(node) {
            return self.finish(id, node, input);
        }
        let (mut bytes, version) = (std::mem::take(&mut self.scratch), &self.versions[input]);
        bytes.clone_from(&version.bytes);
        let frame = Seen { bytes: &bytes, anatomy: version.anatomy, tuple: version.tuple };
        self.connections[connection].recall(journey.course.side(), Link::of(&frame));
        self.set_out(journey.course.clone(), connection, node, &frame);
        self.scratch = bytes;
    }

    /// The server of each node. A function that could be anywhere is where the packet is already.
    fn choose_hosts(&mut self, course: &Course, connection: Id, start: usize, ending: Ending) -> [u8; MAX_NODES] {
        let mut hosts = [self.here; MAX_NODES];
        if self.setup.peers.is_empty() {
            return hosts;
        }
        (hosts[0], hosts[course.exit()]) = (ending.from, ending.server);
        let connection = &mut self.connections[connection];
        let token = connection.token.unwrap_or_default();
        for node in start + 1..course.exit() {
            let function = &self.functions[course.step(node).function];
            let seat = connection.seat(course.step(node).function);
            let is_known = |&host: &u8| self.setup.peers.iter().any(|peer| peer.server == host.into());
            let settled = seat.host.filter(|host| function.is_anywhere && (*host == self.here || is_known(host)));
            let previous = members(course.nodes(true)[node].after).last().map_or(start, |at| at.max(start));
            let mut route = |position| self.instances.route(position, &mut seat.instance, token);
            hosts[node] = settled.unwrap_or_else(|| match function.position.map(&mut route) {
                Some(Route::To(Seat { site: Site::Server(server), .. })) => server as u8,
                Some(Route::To(Seat { site: Site::Here(_), .. })) => self.here,
                _ => hosts[previous],
            });
            seat.host = Some(hosts[node]);
        }
        hosts
    }

    fn end(&mut self, id: Id) {
        self.journeys.make_way(id);
        let journey = &mut self.journeys[id];
        journey.versions.drain(..).for_each(|version| self.versions.free(version));
        self.charged.0 -= journey.charge.1;
        self.charged.1[journey.charge.0] -= journey.charge.1;
        if journey.progress.is_spanning {
            self.spanning.remove(&journey.ticket.identity());
        }
        self.ages.remove(&mut self.chains[journey.course.chain].journeys, id);
        self.journeys.free(id);
    }
}
