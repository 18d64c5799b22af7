//! Packets coming into a chain, and leaving it.

use std::sync::Arc;

use weir_wire::build::Mac;
use weir_wire::{Checksum, Detour, Meta, Tunnel};

use super::connections::{Name, Place, name};
use super::course::Course;
use super::journeys::{Ending, Exit, hand_to};
use super::list::Id;
use super::versions::Seen;
use super::ways::Link;
use super::{Destination, Outbox, Steering};

/// A frame that has just come in. If the engine floods it, it comes again for each exit.
#[derive(Default)]
pub struct LastEntry {
    bytes: Vec<u8>,
    meta: Meta,
    connection: Id,
    link: Link,
    /// With its serial number. None if it has not been let in, or has already left.
    pub journey: Option<(Id, u64)>,
}

impl Steering {
    /// A frame that the engine sends to `exit`, with a chain in [`Meta::detour`].
    pub fn enter(&mut self, bytes: &[u8], meta: &Meta, exit: u32, out: &mut Outbox) {
        self.now = self.now.max(meta.time);
        let Some(course) = self.course(meta.detour) else {
            self.counters.unknown_chain += 1;
            return;
        };
        let (side, ports) = (course.side(), &mut self.chains[course.chain].ports);
        if side == 0 && !ports.contains(&exit) {
            ports.push(exit);
        }
        let trunk = self.setup.peers.iter().find(|peer| peer.trunk == Some(exit) && !is_for_group(bytes));
        let ending = Ending { server: trunk.map_or(self.here, |peer| peer.server as u8), from: self.here };
        let exit = Exit { to: Destination::Port(exit), queue: meta.queue, tunnel: meta.tunnel, is_misaddressed: false };
        if (0..self.last_entries.len()).any(|at| self.joins_flood(at, bytes, meta, exit)) {
            return;
        }

        let frame = self.read(bytes);
        let translated = (side == 1).then(|| self.connections.find(&name(Place::Server, &frame.tuple, side)));
        let connection = translated.flatten().unwrap_or_else(|| self.named(name(Place::Client, &frame.tuple, side)));
        if side == 0 {
            self.connections[connection].requester = source_mac(bytes);
        }
        let journey = self.come_in(course, connection, &frame, (meta, exit, ending));
        let last = &mut self.last_entries[usize::from(frame.anatomy.is_tagged())];
        bytes.clone_into(&mut last.bytes);
        (last.meta, last.connection, last.link) = (*meta, connection, Link::of(&frame));
        last.journey = journey.map(|id| (id, self.journeys[id].ticket.serial));
        self.run(out);
    }

    /// Takes a frame that must go through a chain in reverse before the engine can know it.
    pub fn claim(&mut self, bytes: &[u8], meta: &Meta, out: &mut Outbox) -> bool {
        self.now = self.now.max(meta.time);
        let frame = self.read(bytes);
        if !frame.anatomy.is_ip() || !meta.passed.is_none() {
            return false;
        }
        let name = name(Place::Server, &frame.tuple, 1);
        let is_owned = self.sieve.as_ref().is_some_and(|sieve| sieve.addresses.contains(frame.tuple.dst.bits()));
        let known = self.connections.claim_on(&name);
        let course = match known {
            Some((id, true)) => {
                self.course(self.chains[self.connections[id].chain].courses[1].detour).filter(|course| course.is_used)
            }
            // The chain ended here, so the engine knows the reply. But it could not tell where to send it.
            Some((id, false)) => {
                let requester = self.connections[id].requester.filter(|mac| is_owned && !bytes.starts_with(mac));
                return requester.map(|mac| readdress(out.send(Destination::Engine, *meta, bytes), mac)).is_some();
            }
            None => None,
        };
        let is_for_owner = is_owned && !frame.view().is_housekeeping();
        let Some(course) = course.or_else(|| is_for_owner.then(|| self.course_of_owner(&frame)).flatten()) else {
            return false;
        };
        let connection = self.named(name);
        self.chains[course.chain].counters.claimed += 1;
        let exit = Exit { to: Destination::Engine, queue: meta.queue, tunnel: meta.tunnel, is_misaddressed: is_owned };
        self.come_in(course, connection, &frame, (meta, exit, Ending { server: self.here, from: self.here }));
        self.run(out);
        true
    }

    /// Sends a packet that has been through its whole chain.
    pub(super) fn leave(&mut self, id: Id, version: Id, out: &mut Outbox) {
        let (journey, frame) = (&self.journeys[id], &self.versions[version]);
        let (course, connection) = (&journey.course, journey.connection);
        let (side, mut is_sent_on, mut is_handed_over) = (course.side(), false, false);
        self.chains[course.chain].counters.left += 1;
        self.last_entries.iter_mut().for_each(|last| _ = last.journey.take_if(|(last, _)| *last == id));

        for &Exit { to, queue, tunnel, is_misaddressed } in &journey.exits {
            let (time, checksum, detour) = (self.now, Checksum::Unverified, Detour::default());
            let meta = Meta { time, checksum, detour, queue, tunnel, ..journey.meta };
            let trunk = self.setup.peers.iter().find(|peer| peer.trunk.map(Destination::Port) == Some(to));
            if let Some(peer) = trunk {
                self.counters.hops_sent += self.send_finished(id, version, peer.server as u8, out);
            } else if to == Destination::Engine {
                let sent = out.send(to, Meta { passed: course.detour, ..meta }, &frame.bytes);
                if is_misaddressed
                    && let Some(mac) = self.requester(connection, name(Place::Client, &frame.tuple, side))
                {
                    readdress(sent, mac);
                }
                is_handed_over = true;
            } else {
                out.send(to, meta, &frame.bytes);
                is_sent_on = true;
            }
        }

        let (_, tuple) = name(Place::Client, &frame.tuple, side);
        let is_same = self.connections[connection].began_as(&tuple);
        if side == 1 {
            if !is_same && self.connections.find(&(Place::Client, tuple)).is_none() {
                self.connections.name(connection, (Place::Client, tuple), false);
            }
        } else if is_handed_over {
            self.connections[connection].requester = source_mac(&frame.bytes);
            self.connections.name(connection, (Place::Server, tuple), false);
        } else if is_sent_on && (!is_same || course.follows_nat) {
            self.connections.name(connection, (Place::Server, tuple), true);
        }
    }

    /// Gives a journey that ends at this server its exits. False if it has none that the engine has allowed.
    pub(super) fn find_exits(&mut self, id: Id) -> bool {
        let journey = &mut self.journeys[id];
        let (course, from) = (&journey.course, journey.ticket.ending.from);
        let ways = &self.connections[journey.connection].ways;
        let (way, back) = (&ways[course.side()], &ways[1 - course.side()]);
        let exit = |to, tunnel| Exit { to, queue: 0, tunnel, is_misaddressed: false };
        let (in_port, exit) = if from != self.here {
            let trunk = self.setup.peers.iter().find(|peer| peer.server == from.into()).and_then(|peer| peer.trunk);
            let Some(trunk) = trunk else { return false };
            (trunk, exit(Destination::Engine, Tunnel::default()))
        } else if way.detour == course.detour {
            journey.meta = way.meta;
            journey.exits.clone_from(&way.exits);
            return true;
        } else if back.detour.chain() != course.detour.chain() {
            return false;
        } else {
            // A function answers, and nothing has gone this way yet.
            match back.exits[..] {
                [Exit { to: Destination::Port(port), tunnel, .. }] => {
                    (port, exit(Destination::Engine, Meta { tunnel, ..back.meta }.of_answer().tunnel))
                }
                [Exit { to: Destination::Engine, .. }]
                    if self.chains[course.chain].ports.contains(&back.meta.in_port) =>
                {
                    (0, exit(Destination::Port(back.meta.in_port), back.meta.of_answer().tunnel))
                }
                _ => return false,
            }
        };
        journey.meta = Meta { in_port, ..Meta::default() };
        journey.exits.push(exit);
        true
    }

    pub(super) fn connection_of(&mut self, token: u64, source: usize) -> Id {
        self.connections.of_token(token).unwrap_or_else(|| {
            if let Some(victim) = self.connections.victim(source, self.limits.connections, self.now) {
                self.connections.close(victim, &mut self.instances);
                self.counters.evicted += 1;
            }
            self.connections.open(token, source, self.now)
        })
    }

    pub(super) fn touch(&mut self, connection: Id, course: &Course, ending: Ending, frame: &Seen) {
        let sort = (frame.tuple.protocol, frame.view().tcp_flags());
        self.due = self.due.min(self.connections.touch(connection, course.side(), sort, self.now));
        self.connections[connection].chain = course.chain;
        self.connections[connection].ways[course.side()].ending = Some(ending);
    }

    pub(super) fn expire_connections(&mut self) {
        const AT_ONCE: usize = 1024;
        for _ in 0..AT_ONCE {
            let Some((_, id)) = self.connections.next_to_expire().filter(|&(due, _)| due <= self.now) else { break };
            self.connections.close(id, &mut self.instances);
        }
        self.due = self.due.min(self.connections.next_to_expire().map_or(u64::MAX, |(due, _)| due));
    }

    fn come_in(&mut self, course: Arc<Course>, connection: Id, frame: &Seen, how: (&Meta, Exit, Ending)) -> Option<Id> {
        let (meta, exit, ending) = how;
        self.connections[connection].turn_to(course.side(), Link::of(frame));
        self.touch(connection, &course, ending, frame);
        let way = &mut self.connections[connection].ways[course.side()];
        (way.detour, way.meta) = (course.detour, *meta);
        way.exits.clear();
        way.exits.push(exit);
        self.chains[course.chain].counters.entered += 1;
        self.set_out(course, connection, 0, frame)
    }

    /// Finds or opens a connection. One that is opened by the server's end has its replies claimed.
    fn named(&mut self, name: Name) -> Id {
        self.connections.find(&name).unwrap_or_else(|| {
            let is_inbound = name.0 == Place::Server;
            let source = self.source_of(&if is_inbound { name.1.reversed() } else { name.1 });
            let id = self.connection_of(self.hash(name), source);
            self.connections.name(id, name, is_inbound);
            id
        })
    }

    /// A tunnel's packets are all of one connection until they are unwrapped, so the tuple knows better.
    fn requester(&self, connection: Id, name: Name) -> Option<Mac> {
        self.connections[self.connections.find(&name).unwrap_or(connection)].requester
    }

    /// The first chain that a rule names, of those with the function whose address a frame is for.
    fn course_of_owner(&self, frame: &Seen) -> Option<Arc<Course>> {
        let catalog = &self.setup.catalog;
        let owner =
            catalog.functions.iter().position(|function| function.addresses.contains(frame.tuple.dst.bits()))?;
        let chain = catalog.chains.iter().find(|chain| chain.is_used && chain.functions.contains(&owner))?;
        self.course(Detour::new(chain.id, true))
    }

    /// Adds the exit to that of one of the last frames, if this is that frame again.
    fn joins_flood(&mut self, at: usize, bytes: &[u8], meta: &Meta, exit: Exit) -> bool {
        let (last, sameness) =
            (&self.last_entries[at], |meta: &Meta| (meta.time, meta.number, meta.in_port, meta.detour));
        let Some((id, serial)) = last.journey.filter(|_| sameness(&last.meta) == sameness(meta)) else { return false };
        if last.bytes != bytes {
            return false;
        }
        let (connection, side) = (&mut self.connections[last.connection], usize::from(meta.detour.is_reverse()));
        connection.recall(side, last.link);
        let way = &mut connection.ways[side];
        if way.detour != meta.detour || way.exits.contains(&exit) {
            return false;
        }
        let (journey, home) = (&mut self.journeys[id], Ending { server: self.here, from: self.here });
        let is_live = journey.progress.is_live && journey.ticket.serial == serial;
        if is_live && journey.ticket.ending != home {
            // Only this server knows all the exits, so it must end here after all. Others may have been told otherwise.
            let (end, progress) = (journey.course.exit(), journey.progress);
            if progress.done != 1 || progress.is_lost || journey.ticket.hosts[..end].iter().any(|&at| at != self.here) {
                return false;
            }
            (journey.ticket.ending, journey.ticket.hosts[end]) = (home, self.here);
            journey.assign(self.here);
            journey.progress.owed &= progress.owed | hand_to(end);
        }
        way.ending = Some(home);
        way.exits.push(exit);
        if is_live {
            journey.exits.clone_from(&way.exits);
        }
        true
    }
}

pub fn is_for_group(frame: &[u8]) -> bool {
    frame.first().is_some_and(|byte| byte & 1 == 1)
}

fn source_mac(frame: &[u8]) -> Option<Mac> {
    frame.get(6..)?.first_chunk().copied()
}

fn readdress(frame: &mut [u8], to: Mac) {
    if let Some(destination) = frame.first_chunk_mut().filter(|mac: &&mut Mac| !is_for_group(*mac)) {
        *destination = to;
    }
}
