//! Chains whose functions are on several servers.
//!
//! The server at which a packet starts decides where each node is, and every frame says so. A server sends each of its
//! results once to each server that needs it, and merges for its own nodes. So a packet only ever goes where its next
//! function is.

use std::sync::Arc;

use super::course::{Course, MAX_NODES, MILLISECOND, has};
use super::hop::{Label, Message};
use super::journeys::{Ending, hand_to};
use super::list::Id;
use super::offences::{Demotion, Source};
use super::versions::Seen;
use super::ways::Link;
use super::{Destination, Notice, Outbox, Steering};
use crate::members;

/// The least time between two complaints about one chain.
const QUIET: u64 = 20 * MILLISECOND;

impl Steering {
    /// Sends a node's result to the servers that need it.
    pub(super) fn share(&mut self, id: Id, node: usize, out: &mut Outbox) {
        let journey = &self.journeys[id];
        let (version, takers) = (journey.results.0[node], journey.takers(node) & !(1 << self.here));
        let message = Message::Result(self.label(id, node, version), &self.versions[version].bytes);
        self.counters.hops_sent += members(takers).map(|server| self.send(server as u8, &message, out)).sum::<u64>();
    }

    /// One exit of a flooded packet is a trunk. The packet goes over there as one that has been through its chain.
    pub(super) fn send_finished(&self, id: Id, version: Id, server: u8, out: &mut Outbox) -> u64 {
        let mut label = self.label(id, self.journeys[id].course.exit(), version);
        label.ticket.ending = Ending { server, from: self.here };
        self.send(server, &Message::Result(label, &self.versions[version].bytes), out)
    }

    pub(super) fn tell_all(&self, message: &Message, out: &mut Outbox) {
        for peer in &self.setup.peers {
            self.send(peer.server as u8, message, out);
        }
    }

    pub(super) fn receive_hop(&mut self, sender: u8, bytes: &[u8], out: &mut Outbox) {
        let is_taken = Message::read(bytes).and_then(|message| self.obey(sender, message, out)).is_some();
        self.counters.hops_refused += u64::from(!is_taken);
    }

    /// Returns how many frames have gone.
    fn send(&self, server: u8, message: &Message, out: &mut Outbox) -> u64 {
        let peer = self.setup.peers.iter().find(|peer| peer.server == server.into());
        peer.map(|peer| out.write(Destination::Port(peer.hop), self.meta(), |bytes| message.write(bytes)))
            .is_some()
            .into()
    }

    fn label(&self, id: Id, node: usize, version: Id) -> Label {
        let journey = &self.journeys[id];
        let (course, mut instances) = (&journey.course, [None; MAX_NODES]);
        for seat in &self.connections[journey.connection].seats {
            if let Some(node) = course.node_of(seat.function) {
                instances[node] = seat.instance;
            }
        }
        Label {
            detour: course.detour,
            fingerprint: course.fingerprint,
            graph_fingerprint: course.graph_fingerprint,
            ticket: journey.ticket,
            node,
            exit: course.exit(),
            writers: self.versions[version].writers,
            instances,
        }
    }

    /// None if the message is refused.
    fn obey(&mut self, sender: u8, message: Message, out: &mut Outbox) -> Option<()> {
        match message {
            Message::Result(label, packet) => self.take_result(sender, &label, packet, out)?,
            Message::News(news) => self.instances.learn(sender.into(), news, self.now),
            Message::Caught { chain, node, offence } => {
                let course = &self.chains[*self.chain_of.get(&chain)?].courses[0];
                let node = Some(node.into()).filter(|node| (1..course.exit()).contains(node))?;
                self.catch(course.step(node).function, offence, Some(sender), out);
            }
            Message::Disagreement { chain, is_only_graph } => {
                self.disagree(*self.chain_of.get(&chain)?, sender, is_only_graph, out);
            }
            Message::Reloaded => {
                for chain in &mut self.chains {
                    chain.demotion.take_if(|demotion| demotion.source == Source::Server(sender));
                    chain.disagreeing &= !(1 << sender);
                }
            }
        }
        Some(())
    }

    fn take_result(&mut self, sender: u8, label: &Label, packet: &[u8], out: &mut Outbox) -> Option<()> {
        let (Label { ticket, node, exit, .. }, frame) = (*label, self.read(packet));
        let is_finished = node == exit;
        let is_from_sender = if is_finished {
            ticket.ending == Ending { server: self.here, from: sender }
        } else {
            ticket.hosts[node] == sender
        };
        is_from_sender.then_some(())?;
        let known = self.spanning.get(&ticket.identity()).copied().filter(|_| !is_finished);
        let id = known.or_else(|| self.adopt(label, &frame, out))?;

        let journey = &mut self.journeys[id];
        (is_finished || has(journey.progress.awaited, node) && journey.ticket.hosts[node] == sender).then_some(())?;
        journey.progress.awaited &= !(1 << node);
        self.counters.hops_received += 1;
        if is_finished {
            (journey.progress.owed, journey.progress.awaited) = (hand_to(exit), 0);
            journey.inputs.0[exit] = self.versions.keep(&frame, label.writers);
            journey.versions.push(journey.inputs.0[exit]);
            self.hand_over(id, exit, false, out);
            self.journeys.ready.push_back(id);
        } else if self.has_room_for_results() {
            let version = self.keep(id, &frame, label.writers);
            self.finish(id, node, version);
            self.journeys.catch_up(id);
        } else {
            self.lose(id, node, |counters| &mut counters.overflowed);
        }
        Some(())
    }

    /// Makes a record of another server's journey.
    fn adopt(&mut self, label: &Label, frame: &Seen, out: &mut Outbox) -> Option<Id> {
        let (mut ticket, is_finished) = (label.ticket, label.node == label.exit);
        let is_server =
            |&host: &u8| host == self.here || self.setup.peers.iter().any(|peer| peer.server == host.into());
        let is_foreign = is_finished || ticket.hosts[ticket.start] != self.here;
        (is_foreign && ticket.hosts[..=label.exit].iter().all(is_server)).then_some(())?;
        let course = self.agree(label, out)?;
        let (nodes, stop) = (course.nodes(ticket.is_parallel), course.stop(ticket.start));
        let is_needed =
            members(nodes[label.node].before).any(|later| later <= stop && ticket.hosts[later] == self.here);
        (is_finished || is_needed && nodes[ticket.start].beside == 0).then_some(())?;

        let connection = self.connection_of(ticket.connection, self.source_of(&frame.tuple));
        self.connections[connection].recall(course.side(), Link::of(frame));
        self.touch(connection, &course, ticket.ending, frame);
        for node in ticket.start + 1..label.exit {
            let function = course.step(node).function;
            let seat = self.connections[connection].seat(function);
            seat.host = Some(ticket.hosts[node]);
            if label.instances[node].is_some() && !self.functions[function].is_anywhere {
                self.instances.hold(&mut seat.instance, label.instances[node]);
            }
        }
        if is_finished {
            (ticket.start, ticket.hosts) = (0, [self.here; MAX_NODES]);
        }
        self.admit(course, ticket, connection, frame)
    }

    /// The course that a label means. Tells the server at which the packet started if it should not have sent that.
    fn agree(&mut self, label: &Label, out: &mut Outbox) -> Option<Arc<Course>> {
        let (id, origin, is_parallel) = (label.detour.chain(), label.ticket.identity().0, label.ticket.is_parallel);
        let (at, side) = (*self.chain_of.get(&id)?, usize::from(label.detour.is_reverse()));
        let chain = &mut self.chains[at];
        let is_same_chain = |course: &&Arc<Course>| {
            (course.detour, course.fingerprint, course.exit()) == (label.detour, label.fingerprint, label.exit)
        };
        let same = || [&chain.courses[side], &chain.former_courses[side]].into_iter().filter(is_same_chain);
        let is_only_graph = same().next().is_some();
        let course = same().find(|course| !is_parallel || course.graph_fingerprint == label.graph_fingerprint).cloned();

        let complaint = match chain.demotion.as_ref().map(|demotion| demotion.source) {
            _ if course.is_none() => Message::Disagreement { chain: id, is_only_graph },
            Some(Source::Witnessed(node, offence)) if is_parallel => Message::Caught { chain: id, node, offence },
            _ => return course,
        };
        if chain.quiet_until <= self.now {
            chain.quiet_until = self.now + QUIET;
            self.send(origin, &complaint, out);
        }
        if course.is_none() {
            self.disagree(at, origin, is_only_graph, out);
        }
        course
    }

    fn disagree(&mut self, chain: usize, server: u8, is_only_graph: bool, out: &mut Outbox) {
        let chain = &mut self.chains[chain];
        let Some(name) = self.setup.catalog.servers.get(usize::from(server)).map(|server| server.name.clone()) else {
            return;
        };
        if is_only_graph && chain.is_parallel() {
            let reason = format!("server {name} has another plan for it");
            chain.demotion = Some(Demotion { reason, source: Source::Server(server) });
        }
        if !has(chain.disagreeing, server.into()) {
            chain.disagreeing |= 1 << server;
            out.notices.push(Notice::Disagreement { chain: chain.name.clone(), server: name, is_only_graph });
        }
    }
}
