//! The thread that keeps the tables: waits for sockets, mail and deadlines, and hands each to the agent.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::Socket;
use tokio_rustls::rustls::{self, ServerConnection};
use weir_controller::control::{self, Warden};
use weir_datapath::Vigil;
use weir_datapath::privileges::entrust;
use weir_engine::{Entries, NEVER, Pipeline, Upcall};
use weir_openflow::agent::Agent;

use super::connection::{Connection, Ending, Source};
use super::device::Live;
use super::dialer::Dialer;
use super::listener::Listener;
use super::standalone::Standalone;
use super::stream::Stream;
use super::{Mailbox, Plan, additions, mailbox};
use crate::control::{FailMode, OpenFlowPeer, OpenFlowStatus};
use crate::load::Sets;

/// For each listener. A further caller takes the place of one that has not said hello, or is refused.
const MAX_VISITORS: usize = 64;
/// The most that is read of one peer before the others have their turn.
const READ: usize = 64 << 10;
/// In nanoseconds. A controller that waits for each answer sends its next request within this time.
const SHORT_PAUSE: u64 = 200_000;

pub struct Keeper {
    agent: Agent,
    device: Live,
    mailbox: Arc<Mailbox>,
    poll: Poll,
    dpid: u64,
    sets: Sets,
    standalone: Option<Standalone>,
    /// Of a fabric's control routes.
    warden: Option<Warden>,
    dialers: Vec<Dialer>,
    /// Their tokens are their positions.
    listeners: Vec<Listener>,
    connections: BTreeMap<Token, Connection>,
    next_token: usize,
    is_open: bool,
}

impl Keeper {
    pub fn new(plan: Plan, mailbox: Arc<Mailbox>, poll: Poll, device: Live) -> Self {
        let Plan { settings, dialers, listeners, fail_mode, has_file, sets } = plan;
        let (dpid, next_token) = (settings.dpid, listeners.len());
        let agent = Agent::new(settings, device.datapath.pipeline(), sets.vocabulary(), device.datapath.now());
        let standalone =
            (fail_mode == FailMode::Standalone).then(|| Standalone::new(has_file.then(|| device.datapath.pipeline())));
        let (connections, is_open) = Default::default();
        Self {
            agent,
            device,
            mailbox,
            poll,
            dpid,
            sets,
            standalone,
            warden: None,
            dialers,
            listeners,
            connections,
            next_token,
            is_open,
        }
    }

    pub fn run(mut self) {
        let (mut events, mut scratch) = (Events::with_capacity(256), vec![0; READ]);
        let mut vigil = Vigil::new(SHORT_PAUSE);
        loop {
            let has_mail = self.wait(&mut events, &mut vigil);
            let has_asked = has_mail && self.read_mail();
            let now = self.now();
            if !events.is_empty() {
                vigil.worked(now, has_asked);
            }
            (0..self.listeners.len()).for_each(|index| self.accept(index, now));
            for connection in self.connections.values_mut() {
                connection.listen(&mut scratch, &mut self.agent, &mut self.device, now);
            }
            self.keep_time(now);
            self.warden.iter_mut().for_each(|warden| warden.turn(&mut self.agent, &mut self.device, now));
            self.agent.flush(now, &mut self.device);
            self.speak(now);
            self.mailbox.has_master.store(self.agent.has_master(), Relaxed);
        }
    }

    /// True if there is mail.
    fn wait(&mut self, events: &mut Events, vigil: &mut Vigil) -> bool {
        let is_busy = self.connections.values().any(|connection| connection.has_work(&self.agent))
            || vigil.polls(self.now(), || self.now());
        let deadlines = self.connections.values().map(|connection| connection.deadline);
        let deadlines = deadlines.chain(self.dialers.iter().map(|dialer| dialer.deadline));
        let deadlines = deadlines.chain(self.listeners.iter().map(|listener| listener.deadline));
        let deadlines = deadlines.chain(self.warden.as_ref().map(Warden::next_deadline));
        let deadline =
            deadlines.chain(self.standalone.as_ref().map(|it| it.deadline)).fold(self.agent.next_deadline(), u64::min);
        let deadline = Some(if is_busy { 0 } else { deadline }).filter(|&deadline| deadline != NEVER);
        // It fails only when a signal interrupts it.
        let _ =
            self.poll.poll(events, deadline.map(|deadline| Duration::from_nanos(deadline.saturating_sub(self.now()))));
        for event in &*events {
            if let Some(Connection { stream, .. }) = self.connections.get_mut(&event.token()) {
                stream.notice(event);
            } else if let Some(listener) = self.listeners.get_mut(event.token().0) {
                listener.deadline = 0;
            }
        }
        events.iter().any(|event| event.token() == mailbox::TOKEN)
    }

    /// True if it had a packet-in.
    fn read_mail(&mut self) -> bool {
        let (mail, now) = (self.mailbox.take(), self.now());
        let has_packet_in = mail.upcalls.iter().any(|upcall| matches!(upcall, Upcall::PacketIn(_)));
        if mail.have_ports_changed && self.is_open {
            self.agent.refresh_ports(now, &mut self.device);
        }
        for upcall in mail.upcalls {
            match upcall {
                Upcall::PacketIn(packet) => self.agent.packet_in(&packet),
                Upcall::Amend(amendment) => self.agent.tables().amend(*amendment, now),
            }
        }
        mail.alerts.iter().for_each(|alert| self.agent.alert(alert));
        mail.notes.into_iter().for_each(|pieces| _ = self.agent.tell_master(pieces));
        mail.jobs.into_iter().for_each(|job| job(self));
        has_packet_in
    }

    fn keep_time(&mut self, now: u64) {
        if now >= self.agent.next_deadline() {
            self.agent.advance(now, &mut self.device);
        }
        for (index, dialer) in self.dialers.iter_mut().enumerate().filter(|(_, dialer)| now >= dialer.deadline) {
            dialer.call(index, &self.mailbox, now);
        }
    }

    fn speak(&mut self, now: u64) {
        let mut ended = Vec::new();
        for (&token, connection) in &mut self.connections {
            let was_open = connection.is_open;
            ended.extend(connection.speak(&mut self.agent, now).map(|ending| (token, ending)));
            if let (Source::Dialer(index), true) = (connection.source, connection.is_open != was_open) {
                self.dialers[index].connected(now);
            }
        }
        ended.into_iter().for_each(|(token, ending)| self.end(token, &ending, now));
        if let Some(standalone) = self.standalone.as_mut().filter(|_| self.is_open) {
            let mut connections = self.connections.values();
            let has_controller = connections.any(|one| one.is_open && matches!(one.source, Source::Dialer(_)));
            standalone.follow(has_controller, self.agent.tables(), now);
            self.agent.flush(now, &mut self.device);
        }
    }

    /// Takes one caller, so that a flood of them holds nobody up.
    fn accept(&mut self, index: usize, now: u64) {
        let listener = &mut self.listeners[index];
        let Some((socket, caller)) = listener.answer(now) else { return };
        let (source, tls) = (Source::Listener(index), listener.tls.clone().map(ServerConnection::new));
        let visitors = || self.connections.iter().filter(|(_, connection)| connection.source == source);
        if visitors().count() >= MAX_VISITORS {
            let full = Ending::Fault(format!("there are {MAX_VISITORS} connections already"));
            match visitors().find(|(_, connection)| !connection.is_open) {
                Some((&token, _)) => self.end(token, &full, now),
                None => return self.listeners[index].complain(&caller, &full, now),
            }
        }
        if let Err(error) = self.add(socket, tls.map(|tls| tls.map(Into::into)), source, caller.clone()) {
            self.listeners[index].complain(&caller, &error, now);
        }
    }

    /// The outcome of a dialer's call.
    pub fn answered(&mut self, index: usize, socket: io::Result<Socket>) {
        let Some(dialer) = self.dialers.get(index) else { return };
        let (tls, address) = (dialer.tls.as_ref().map(|tls| tls.begin()), dialer.target.to_string());
        if let Err(error) = socket.and_then(|socket| self.add(socket, tls, Source::Dialer(index), address)) {
            let now = self.now();
            self.dialers[index].failed(&error, now);
        }
    }

    fn add(
        &mut self,
        socket: Socket,
        tls: Option<Result<rustls::Connection, rustls::Error>>,
        source: Source,
        address: String,
    ) -> io::Result<()> {
        let (token, tls) = (Token(self.next_token), tls.transpose().map_err(io::Error::other)?);
        let stream = Stream::new(socket, tls, self.poll.registry(), token)?;
        self.connections.insert(token, Connection::new(stream, source, address, self.now()));
        self.next_token += 1;
        Ok(())
    }

    fn end(&mut self, token: Token, ending: &Ending, now: u64) {
        let Some(Connection { peer, source, address, .. }) = self.connections.remove(&token) else { return };
        peer.inspect(|&peer| self.agent.disconnect(peer, &mut self.device));
        match (source, ending) {
            (Source::Dialer(index), _) => self.dialers[index].failed(ending, now),
            (Source::Listener(index), Ending::Fault(_)) => self.listeners[index].complain(&address, ending, now),
            (Source::Listener(_), Ending::HungUp) => {}
        }
    }

    /// Once the switch has its ports.
    pub fn open(&mut self) -> io::Result<()> {
        self.is_open = true;
        self.agent.refresh_ports(self.now(), &mut self.device);
        self.dialers.iter_mut().for_each(|dialer| dialer.deadline = 0);
        self.listeners.iter().enumerate().try_for_each(|(index, listener)| {
            self.poll.registry().register(&mut SourceFd(&listener.socket.as_raw_fd()), Token(index), Interest::READABLE)
        })
    }

    pub fn set_control_routes(&mut self, plan: Option<control::Plan>) {
        let (now, agent, device) = (self.now(), &mut self.agent, &mut self.device);
        match plan {
            Some(plan) => self.warden.get_or_insert_with(|| Warden::new(agent, now)).follow(plan, agent, device, now),
            None => self.warden.take().into_iter().for_each(|warden| warden.leave(agent, device, now)),
        }
    }

    /// Before the ports go, which a controller would take for a fault of the network.
    pub fn close(&mut self) {
        self.set_control_routes(None);
        for peer in std::mem::take(&mut self.connections).into_values().filter_map(|connection| connection.peer) {
            self.agent.disconnect(peer, &mut self.device);
        }
        // That removes the sockets' files.
        entrust(|| self.listeners.clear());
        (self.is_open, self.dialers, self.standalone) = Default::default();
    }

    /// Tells what has been added to the tables, and waits for the pipeline that replaces them, if one comes.
    pub fn pause(
        &mut self,
        reads_sets: bool,
        tell: &mpsc::Sender<Result<Entries>>,
        resumed: &mpsc::Receiver<Arc<Pipeline>>,
    ) {
        self.agent.flush(self.now(), &mut self.device);
        let mut vocabulary = self.sets.vocabulary();
        let added = additions::of(self.agent.tables());
        let _ = tell.send(if reads_sets { additions::renewed(added, &mut vocabulary) } else { Ok(added) });
        if let Ok(pipeline) = resumed.recv() {
            self.standalone.iter_mut().flat_map(|it| &mut it.file).for_each(|file| *file = Arc::clone(&pipeline));
            self.agent.replace(pipeline, vocabulary, self.now());
            self.device.learning.of_fabric().into_iter().for_each(|learning| self.agent.set_learning(learning));
        }
    }

    pub fn status(&mut self) -> OpenFlowStatus {
        let (_, unlearned) = self.agent.tables().learned();
        let describe = |target: String, connection: Option<&Connection>, error| {
            let status = connection.and_then(|connection| connection.peer).map(|peer| self.agent.status(peer));
            let (role, missed) = status.map_or((None, 0), |status| (Some(status.role.into()), status.missed));
            OpenFlowPeer { target, connected: connection.is_some(), role, missed, error }
        };
        let open = |source| self.connections.values().filter(move |one| one.is_open && one.source == source);
        let controllers = self.dialers.iter().enumerate().map(|(index, dialer)| {
            describe(dialer.target.to_string(), open(Source::Dialer(index)).next(), dialer.error.clone())
        });
        let visitors = (0..self.listeners.len()).flat_map(|index| open(Source::Listener(index)));
        OpenFlowStatus {
            dpid: format!("{:016x}", self.dpid),
            fail_mode: if self.standalone.is_some() { FailMode::Standalone } else { FailMode::Secure },
            standalone: self.standalone.as_ref().is_some_and(|standalone| standalone.is_in_force),
            listeners: self.listeners.iter().map(|listener| listener.target.to_string()).collect(),
            controllers: controllers.collect(),
            visitors: visitors.map(|one| describe(one.address.clone(), Some(one), None)).collect(),
            lost: self.mailbox.lost.load(Relaxed),
            unlearned,
            control_routes: self.warden.as_ref().map(Into::into),
        }
    }

    fn now(&self) -> u64 {
        self.device.datapath.now()
    }
}
