//! All the proxy's connections, from their admission to their end.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use socket2::Socket;
use weir_datapath::multipath::PathManager;

use super::message::{Call, Message};
use super::plan::Plan;
use super::quota::Quota;
use super::relay::{Commons, Progress, Relay, Side};
use super::sockets;
use super::stream::{Halt, Inbound, Step};
use super::subflows::{self, Subflows};
use crate::ProxyReport;

/// How long another gateway may take to say what it wants.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Lower tokens are the server's own.
pub const FIRST_TOKEN: usize = 8;

/// It is never used again. The tokens of its host's and its peer's socket are this and the next.
type Id = usize;

/// A gateway that has connected, and whose request is yet to come. It counts against the gateway's own share.
struct Caller {
    socket: Socket,
    gateway: IpAddr,
    inbound: Inbound,
    deadline: Instant,
}

struct Connection {
    relay: Relay,
    call: Call,
    /// The address of the other gateway.
    gateway: IpAddr,
    /// Only where this gateway has called.
    subflows: Option<Subflows>,
}

pub struct Connections {
    pub plan: Plan,
    registry: Registry,
    manager: PathManager,
    quota: Quota,
    commons: Commons,
    last_id: Id,
    callers: HashMap<Id, Caller>,
    open: HashMap<Id, Connection>,
    /// Those that are to have a turn at once, and those that are being reset.
    ready: HashSet<Id>,
    ending: HashSet<Id>,
}

impl Connections {
    pub fn new(plan: Plan, registry: Registry) -> io::Result<Self> {
        Ok(Self {
            plan,
            registry,
            manager: PathManager::new()?,
            quota: Quota::for_this_process(),
            commons: Commons::default(),
            last_id: FIRST_TOKEN,
            callers: HashMap::new(),
            open: HashMap::new(),
            ready: HashSet::new(),
            ending: HashSet::new(),
        })
    }

    pub fn report(&self) -> ProxyReport {
        ProxyReport { open: self.open.len() as u64, ..self.commons.report }
    }

    pub fn is_busy(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_endings(&self) -> bool {
        !self.ending.is_empty()
    }

    /// A host has connected to what it takes for its server.
    pub fn admit_host(&mut self, host: Socket, client: SocketAddr, now: Instant) {
        let server = host.local_addr().ok().and_then(|address| address.as_socket());
        let route = server.and_then(|server| Some((server, self.plan.first_path(server.ip())?)));
        let Some((server, first)) = route.filter(|_| self.quota.take(client.ip())) else {
            self.commons.report.refused += 1;
            return;
        };
        self.commons.report.called += 1;
        let (id, call, port) = (self.next_id(), Call { client, server }, self.plan.port);
        let connection = sockets::call_peer(first, port).and_then(|peer| {
            self.watch(&host, id, Side::Host).and(self.watch(&peer, id, Side::Peer))?;
            let relay = Relay::new(host, peer, Side::Peer, &Message::Request(call), now);
            Ok(Connection {
                relay,
                call,
                gateway: first.remote,
                subflows: Some(Subflows::new(first, port, server.ip())),
            })
        });
        self.begin(id, call, connection);
    }

    pub fn admit_gateway(&mut self, socket: Socket, gateway: IpAddr, now: Instant) {
        let id = self.next_id();
        if self.plan.knows(gateway) && self.watch(&socket, id, Side::Peer).is_ok() && self.quota.take(gateway) {
            self.callers
                .insert(id, Caller { socket, gateway, inbound: Inbound::default(), deadline: now + REQUEST_TIMEOUT });
        } else {
            self.commons.report.refused += 1;
        }
    }

    /// A socket has news.
    pub fn notice(&mut self, Token(token): Token, has_error: bool, now: Instant) {
        let (id, side) = (token & !1, if token & 1 == 0 { Side::Host } else { Side::Peer });
        if has_error && let Some(connection) = self.open.get_mut(&id) {
            connection.relay.take_error(side, &mut self.commons, now);
        }
        self.ready.insert(id);
    }

    /// Gives a turn to each that wants one.
    pub fn work(&mut self, now: Instant) {
        for id in std::mem::take(&mut self.ready) {
            self.hear_request(id, now);
            self.advance(id, now);
        }
    }

    pub fn look_at_endings(&mut self) {
        self.ready.extend(self.ending.drain());
    }

    /// Finds what no socket tells of: timeouts, and lost subflows.
    pub fn sweep(&mut self, now: Instant) {
        for (_, caller) in self.callers.extract_if(|_, caller| now >= caller.deadline) {
            self.quota.give_back(caller.gateway);
            self.commons.report.refused += 1;
        }
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            // In this order, a connection that has just closed well is not taken for one that is lost.
            let is_lost = self.open.get(&id).and_then(|one| one.relay.peer()).is_some_and(subflows::has_none_left);
            self.advance(id, now);
            let Some(Connection { relay, subflows, .. }) = self.open.get_mut(&id) else { continue };
            let is_active = std::mem::take(&mut relay.is_active);
            let Some(peer) = relay.peer() else { continue };
            if is_lost {
                relay.fail_peer(&mut self.commons, now);
                self.ready.insert(id);
            } else if is_active && let Some(subflows) = subflows {
                subflows.mend(peer, &self.plan, &self.manager);
            }
        }
    }

    /// Resets those that the new plan would not have let in.
    pub fn follow(&mut self, plan: Plan) {
        self.plan = plan;
        self.reset(|plan, Connection { call, gateway, subflows, .. }| match subflows {
            Some(_) => plan.peer(*gateway, call.server.ip()).is_none(),
            None => !plan.permits(*gateway, *call),
        });
    }

    /// Gives whether there were any.
    pub fn reset_all(&mut self) -> bool {
        let had_any = !(self.open.is_empty() && self.callers.is_empty());
        self.callers.drain().for_each(|(_, caller)| self.quota.give_back(caller.gateway));
        self.reset(|_, _| true);
        had_any
    }

    fn reset(&mut self, is_doomed: impl Fn(&Plan, &Connection) -> bool) {
        let doomed = self.open.iter().filter(|(_, connection)| is_doomed(&self.plan, connection));
        doomed.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
    }

    fn hear_request(&mut self, id: Id, now: Instant) {
        let Some(caller) = self.callers.get_mut(&id) else { return };
        // This ends within the length of a request.
        let call = loop {
            match caller.inbound.step(&caller.socket, false, &mut self.commons.pipes) {
                Ok(Step::Moved(_)) => {}
                Err(Halt::Waiting) => return,
                Ok(Step::Heard(Message::Request(call))) => break Some(call),
                _ => break None,
            }
        };
        let Some(Caller { socket: peer, gateway, .. }) = self.callers.remove(&id) else { return };
        self.quota.give_back(gateway);
        let Some(call) = call.filter(|&call| self.plan.permits(gateway, call) && self.quota.take(call.client.ip()))
        else {
            self.commons.report.refused += 1;
            return;
        };
        self.commons.report.answered += 1;
        self.commons.report.fallen_back += u64::from(subflows::has_fallen_back(&peer));
        let connection = sockets::call_server(call).and_then(|host| {
            self.watch(&host, id, Side::Host)?;
            let relay = Relay::new(host, peer, Side::Host, &Message::Answer(self.plan.answer(gateway)), now);
            Ok(Connection { relay, call, gateway, subflows: None })
        });
        self.begin(id, call, connection);
    }

    fn begin(&mut self, id: Id, call: Call, connection: io::Result<Connection>) {
        match connection {
            Ok(connection) => drop(self.open.insert(id, connection)),
            Err(_) => {
                self.quota.give_back(call.client.ip());
                self.commons.report.failed += 1;
            }
        }
    }

    fn advance(&mut self, id: Id, now: Instant) {
        let Some(Connection { relay, subflows, .. }) = self.open.get_mut(&id) else { return };
        let progress = relay.advance(&mut self.commons, now);
        if let (Some(told), Some(peer), Some(subflows)) = (relay.answer.take(), relay.peer(), subflows) {
            self.commons.report.fallen_back += u64::from(subflows::has_fallen_back(peer));
            subflows.hear(told);
            subflows.mend(peer, &self.plan, &self.manager);
        }
        match progress {
            Progress::Waiting => {}
            Progress::Busy => _ = self.ready.insert(id),
            Progress::Ending => _ = self.ending.insert(id),
            Progress::Over => self.close(id),
        }
    }

    fn close(&mut self, id: Id) {
        if let Some(connection) = self.open.remove(&id) {
            self.quota.give_back(connection.call.client.ip());
            connection.relay.close(&mut self.commons);
        }
    }

    fn next_id(&mut self) -> Id {
        self.last_id += 2;
        self.last_id
    }

    fn watch(&self, socket: &Socket, id: Id, side: Side) -> io::Result<()> {
        let token = Token(id + usize::from(side == Side::Peer));
        self.registry.register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE | Interest::WRITABLE)
    }
}
