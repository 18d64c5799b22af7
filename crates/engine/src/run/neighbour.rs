//! The actions that stand in for a host at a virtual address, and find the [neighbours](crate::neighbours) behind it.

use std::net::IpAddr;

use weir_wire::build::Mac;
use weir_wire::discovery::{self, Message};
use weir_wire::{Editor, Field, Frame, Headers, Meta, Packet, mac};

use super::{Forward, Job, Mode, Prepared, Recorder, Run, Settled, Stop};
use crate::connections::Role;
use crate::fragments::Loss;
use crate::neighbours::{Hop, Neighbour, PATIENCE, Waiter};
use crate::{Discovery, Event, Note, Pipeline, Reason, SECOND, Side, Traffic};

/// How often a connection sees whether its next hop should be asked for again.
const REVIEW: u64 = 10 * SECOND;

/// What has been done to a packet that is to wait, and will be done again.
#[derive(Clone, Copy)]
struct Undo {
    translation: Option<Settled>,
    /// Its MAC addresses and its TTL may have changed.
    routing: bool,
}

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(never)]
    pub(super) fn discover(&mut self, action: &Discovery) -> Result<(), Stop> {
        match *action {
            Discovery::NextHop { is_routed: true, .. } if let Some(flaw) = self.flaw() => {
                return Err(self.stop_for(flaw));
            }
            _ if R::MODE == Mode::Probe || R::IN_HINDSIGHT => {}
            Discovery::Learn { domain } => self.learn_neighbour(domain),
            Discovery::Answer { mac, is_router } => self.answer_neighbour(mac, is_router),
            Discovery::NextHop { mac, table, domain, is_routed: false } => return self.next_hop(mac, table, domain),
            Discovery::NextHop { mac, table, domain, is_routed: true } => return self.routed_hop(mac, table, domain),
        }
        Ok(())
    }

    fn message(&self) -> Option<Message> {
        let key = &self.prepared.headers.key;
        Message::of(key).filter(|_| self.flaw().is_none() && (!key.is_ip() || self.packet_view().checksums_ok()))
    }

    fn network(&self, domain: u16) -> u32 {
        u32::from(domain) << 16 | u32::from(self.prepared.headers.key.vlan())
    }

    fn learn_neighbour(&mut self, domain: u16) {
        let message = self.message().filter(|message| R::MODE == Mode::Forward && !message.address.is_unspecified());
        if let Some(Message { address, mac, .. }) = message {
            let neighbour = Neighbour { network: self.network(domain), address };
            self.state.released.extend(self.state.switch.neighbours.hear(neighbour, mac, self.state.now));
        }
    }

    fn answer_neighbour(&mut self, mac: Mac, is_router: bool) {
        let Some(answer) = self.message().and_then(|message| message.answer_as(mac, is_router)) else { return };
        let answer = tagged(answer, &self.arrival_tags());
        self.reply(&answer);
    }

    fn arrival_tags(&mut self) -> Vec<u8> {
        self.arrival_link().get(ADDRESSES..).unwrap_or_default().to_vec()
    }

    fn tags(&self) -> &[u8] {
        let end = usize::from(self.prepared.headers.layout.network).saturating_sub(2);
        self.frame.bytes().get(ADDRESSES..end).unwrap_or_default()
    }

    fn next_hop(&mut self, prober: Mac, table: u8, domain: u16) -> Result<(), Stop> {
        let settled = self.recorder.settled().map(|settled| (settled, Role::Plain));
        let Some((Settled { slot, side }, role)) = settled.or_else(|| self.state.tracks.translated()) else {
            return Ok(());
        };
        let (network, sender) = (self.network(domain), self.prepared.headers.key.mac(Field::EthSrc));
        let (now, state) = (self.state.now, &mut *self.state);
        let (connection, neighbours) = (state.connections.get_mut(slot), &state.switch.neighbours);
        let Some(new) = connection.translation(side) else { return Ok(()) };
        // An error may come from any router on the way.
        if role != Role::Error && connection.hop(side).mac != Some(sender) {
            connection.set_hop(side, Hop { mac: Some(sender), network, seen: neighbours.changes(), due: 0 });
        }
        if new.dst == connection.tuple(side).dst {
            return Ok(());
        }
        let (address, mut hop, mut asks) = (new.dst_ip(), Hop { network, ..connection.hop(side.other()) }, false);
        if !hop.is_current(neighbours, now) {
            // A client's own packets say where it is.
            asks = neighbours.consult(&mut hop, address, now) && (hop.mac.is_none() || side == connection.initiator());
            hop.due = if hop.mac.is_some() { now + REVIEW } else { 0 };
            connection.set_hop(side.other(), hop);
        }
        self.recorder.note(|| Note::NextHop { address, mac: hop.mac });
        if asks && R::MODE == Mode::Forward {
            let waits = hop.mac.is_none() && role != Role::Error;
            let undo = Undo { translation: Some(Settled { slot, side }), routing: false };
            self.ask(Neighbour { network, address }, (prober, table), waits.then_some(undo));
        }
        self.address_to(hop.mac)
    }

    /// Only the table is believed. A connection keeps what that said, so that its packets take no lock.
    fn routed_hop(&mut self, prober: Mac, table: u8, domain: u16) -> Result<(), Stop> {
        let Some(address) = self.packet_view().tuple().map(|tuple| tuple.dst_ip()) else { return Ok(()) };
        let settled = self.recorder.settled().map(|settled| (settled, Role::Plain));
        let (network, now, state) = (self.network(domain), self.state.now, &mut *self.state);
        let leads_there = |own: &Settled| state.connections.get(own.slot).destination(own.side) == address;
        let own = settled.or_else(|| state.tracks.latest()).map(|(own, _)| own).filter(leads_there);
        let kept = own.map(|Settled { slot, side }| state.connections.get(slot).hop(side.other())).unwrap_or_default();
        let (neighbours, mut hop, mut asks) = (&state.switch.neighbours, kept, false);
        if kept.network != network || !kept.is_current(neighbours, now) {
            hop = Hop { network, ..Hop::default() };
            asks = neighbours.consult(&mut hop, address, now);
            // After a restart the connection may know what the table is yet to hear.
            hop.mac = hop.mac.or(kept.mac);
            hop.due = if hop.mac.is_some() { now + REVIEW } else { 0 };
            own.inspect(|own| state.connections.get_mut(own.slot).set_hop(own.side.other(), hop));
        }
        if own.is_none() {
            self.recorder.cut_short();
        }
        self.recorder.note(|| Note::NextHop { address, mac: hop.mac });
        if asks && R::MODE == Mode::Forward {
            let translated = self.state.tracks.translated();
            let waits = hop.mac.is_none() && translated.is_none_or(|(_, role)| role != Role::Error);
            let undo = Undo { translation: translated.map(|(own, _)| own), routing: true };
            self.ask(Neighbour { network, address }, (prober, table), waits.then_some(undo));
        }
        self.address_to(hop.mac)
    }

    fn address_to(&mut self, mac: Option<Mac>) -> Result<(), Stop> {
        match mac {
            Some(mac) => {
                let set = self.editor().set(Field::EthDst, mac::bits(mac).into());
                set.map_err(|error| self.stop(error.into()))
            }
            // A trace shows what the rules would say once the answer has come.
            None if R::MODE == Mode::Trace => Ok(()),
            None => Err(self.stop(Reason::NoNeighbour)),
        }
    }

    /// Without `waiter`, the packet does not wait for the answer.
    #[cold]
    fn ask(&mut self, neighbour: Neighbour, (mac, table): (Mac, u8), waiter: Option<Undo>) {
        let (now, link, meta) = (self.state.now, self.arrival_link().to_vec(), self.arrival_meta());
        let inquiry =
            self.state.switch.neighbours.ask(neighbour, meta.in_port, now, || self.as_it_came(waiter?, &link, meta));
        if inquiry.waits {
            // It is counted when it runs again, or is given up.
            self.fate.weight = Traffic::default();
            self.state.patience = self.state.patience.min(now + PATIENCE);
        }
        if inquiry.sends_probe {
            self.before_edit();
            let probe = tagged(discovery::probe(mac, neighbour.address), self.tags());
            let meta = Meta { time: now, in_port: self.frame.meta.in_port, ..Meta::default() };
            let mut storage = Vec::new();
            let frame = &mut Frame::copy_into(&mut storage, &probe, meta);
            let prepared = &mut Prepared::of(frame, &self.state.connections);
            prepared.headers.key.set(Field::Metadata, self.prepared.headers.key.get(Field::Metadata));
            self.state.aside(|state| {
                let job = Job { frame, prepared, position: None };
                let recorder = &mut Forward;
                let mut run = Run::new(self.pipeline, state, self.outbox, recorder, job);
                let outcome = run.tables(table, true, None);
                let _ = run.conclude(outcome, 0);
            });
        }
    }

    /// Takes back any change of tags, and more. `link` is the MAC addresses and the tags with which the packet came.
    fn as_it_came(&self, undo: Undo, link: &[u8], meta: Meta) -> Option<Waiter> {
        let (mut storage, headers) = (Vec::new(), &mut self.prepared.headers.clone());
        let frame = &mut Frame::copy_into(&mut storage, self.frame.bytes(), meta);
        let (mut editor, (macs, tags)) = (Editor { frame, headers }, link.split_at_checked(ADDRESSES)?);
        if let Some(Settled { slot, side }) = undo.translation {
            let tuple = self.state.connections.get(slot).tuple(side);
            let id = tuple.is_icmp().then_some(if side == Side::First { tuple.src_port } else { tuple.dst_port });
            editor.translate(&tuple, id);
        }
        if undo.routing {
            editor.set(Field::IpTtl, self.state.refusals.ttl.into()).ok()?;
            for (field, &mac) in [Field::EthDst, Field::EthSrc].into_iter().zip(macs.as_chunks().0) {
                editor.set(field, mac::bits(mac).into()).ok()?;
            }
        }
        self.tags().chunks(4).for_each(|_| frame.remove(ADDRESSES, 4));
        let is_whole = tags.as_chunks::<4>().0.iter().rev().all(|&tag| frame.insert(ADDRESSES, tag));
        is_whole.then(|| (frame.bytes().to_vec(), frame.meta))
    }
}

/// The bytes of a frame before its tags.
const ADDRESSES: usize = 12;

fn tagged(mut frame: Vec<u8>, tags: &[u8]) -> Vec<u8> {
    frame.splice(ADDRESSES..ADDRESSES, tags.iter().copied());
    frame
}

impl super::State {
    pub fn give_up_waiting(&mut self, pipeline: &Pipeline, now: u64, events: &mut Vec<Event>) {
        let waiters;
        (waiters, self.patience) = self.switch.neighbours.give_up(now);
        let loss = |(mut bytes, meta): Waiter| {
            let frame = &Frame::new(&mut bytes, 0, meta);
            let headers = &Headers::of(frame);
            let packet = Packet::new(frame, headers);
            Some(Loss {
                reason: Reason::NoNeighbour,
                fragments: packet.weight().0,
                tuple: packet.tuple()?,
                in_port: meta.in_port,
            })
        };
        self.lose(pipeline, waiters.into_iter().filter_map(loss), events);
    }

    /// Whether the MAC address to which a side's packets go is another than when its shortcut was learned.
    #[inline(never)]
    pub(super) fn has_new_hop(&self, settled: Settled, is_routed: bool) -> bool {
        let is_new = |(hop, address): (Hop, IpAddr)| self.switch.neighbours.current(hop, address, self.now) != hop.mac;
        self.hop_ahead(settled, is_routed).is_some_and(is_new)
    }

    /// The hop for a side's packets, and their destination, if they are routed or get a new one.
    #[inline]
    pub fn hop_ahead(&self, Settled { slot, side }: Settled, is_routed: bool) -> Option<(Hop, IpAddr)> {
        let connection = self.connections.get(slot);
        let has_hop =
            is_routed || connection.translation(side).is_some_and(|new| new.dst != connection.tuple(side).dst);
        has_hop.then(|| (connection.hop(side.other()), connection.destination(side)))
    }

    /// Lets a frame of the switch's own run in the middle of another's.
    fn aside(&mut self, run: impl FnOnce(&mut Self)) {
        let (tracks, refusals) = (std::mem::take(&mut self.tracks), std::mem::take(&mut self.refusals));
        let verdicts = (self.docket.latest.take(), self.docket.delivered.take());
        let pending = (std::mem::take(&mut self.action_set), std::mem::take(&mut self.stack));
        run(self);
        (self.action_set, self.stack) = pending;
        (self.tracks, self.refusals, (self.docket.latest, self.docket.delivered)) = (tracks, refusals, verdicts);
    }
}
