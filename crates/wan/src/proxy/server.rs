//! The proxy's thread: its listeners, its timers and its orders.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::Socket;
use weir_datapath::Enclave;

use super::connections::{Connections, FIRST_TOKEN};
use super::plan::Plan;
use super::{Order, lock, sockets};
use crate::ProxyReport;

pub const WAKER: Token = Token(0);
const LISTENERS: Token = Token(1);
const _: () = assert!(LISTENERS.0 < FIRST_TOKEN);

/// Where the hosts' connections are diverted to. Nothing outside the namespace sees it.
const DIVERSION_PORT: u16 = 1;
const SWEEP: Duration = Duration::from_secs(1);
/// How often connections that are being reset are looked at.
const GLANCE: Duration = Duration::from_millis(10);
/// The time that the switch gets to take the last resets from the veths.
const FAREWELL: Duration = Duration::from_millis(100);
/// The connections that a listener admits before others have their turn.
const TURN: usize = 32;

pub struct Server {
    poll: Poll,
    connections: Connections,
    /// One of each for each IP version.
    for_hosts: Vec<Socket>,
    for_peers: Vec<Socket>,
    enclave: Enclave,
}

impl Server {
    pub fn new(enclave: Enclave, poll: Poll, plan: Plan) -> io::Result<Self> {
        sockets::tune(&enclave)?;
        let connections = Connections::new(plan, poll.registry().try_clone()?)?;
        let mut server = Self { poll, connections, for_hosts: Vec::new(), for_peers: Vec::new(), enclave };
        server.enclave.set_addresses(&server.connections.plan.addresses)?;
        server.for_peers = server.listen_for_peers(server.connections.plan.port)?;
        let loopbacks = server.endpoints(Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST, DIVERSION_PORT);
        server.for_hosts = server.listen(&loopbacks, sockets::listen_for_hosts)?;
        server.enclave.divert(&loopbacks).map(|()| server)
    }

    pub fn run(mut self, orders: &Receiver<(Order, Sender<io::Result<()>>)>, report: &Mutex<ProxyReport>) {
        let (mut events, mut has_callers) = (Events::with_capacity(256), false);
        let (mut next_sweep, mut next_glance) = (Instant::now(), Instant::now());
        loop {
            let wake = if self.connections.has_endings() { next_glance.min(next_sweep) } else { next_sweep };
            let is_busy = has_callers || self.connections.is_busy();
            let timeout = if is_busy { Duration::ZERO } else { wake.saturating_duration_since(Instant::now()) };
            // Only a signal makes this fail.
            let _ = self.poll.poll(&mut events, Some(timeout));
            let now = Instant::now();
            for event in &events {
                match event.token() {
                    WAKER => {}
                    LISTENERS => has_callers = true,
                    token => self.connections.notice(token, event.is_error(), now),
                }
            }
            while let Ok((order, outcome)) = orders.try_recv() {
                let Order::Follow(plan) = order else {
                    *lock(report) = self.close();
                    return drop(outcome.send(Ok(())));
                };
                let _ = outcome.send(self.follow(plan));
            }
            if now >= next_glance {
                self.connections.look_at_endings();
                next_glance = now + GLANCE;
            }
            // A listener that has failed for want of descriptors is tried again with the sweep.
            if has_callers || now >= next_sweep {
                has_callers = self.accept(now);
            }
            self.connections.work(now);
            if now >= next_sweep {
                self.connections.sweep(now);
                next_sweep = now + SWEEP;
            }
            *lock(report) = self.connections.report();
        }
    }

    /// Gives whether more may be waiting.
    fn accept(&mut self, now: Instant) -> bool {
        let mut has_more = false;
        let listeners =
            self.for_hosts.iter().map(|one| (one, true)).chain(self.for_peers.iter().map(|one| (one, false)));
        for (listener, is_for_hosts) in listeners {
            has_more |= (0..TURN).all(|_| {
                match sockets::accept(listener) {
                    Ok((socket, from)) if is_for_hosts => self.connections.admit_host(socket, from, now),
                    Ok((socket, from)) => self.connections.admit_gateway(socket, from.ip(), now),
                    Err(error) => return error.kind() == ErrorKind::ConnectionAborted,
                }
                true
            });
        }
        has_more
    }

    fn follow(&mut self, plan: Plan) -> io::Result<()> {
        let moved = (plan.port != self.connections.plan.port).then(|| self.listen_for_peers(plan.port)).transpose()?;
        self.enclave.set_addresses(&plan.addresses)?;
        if let Some(listeners) = moved {
            self.for_peers = listeners;
        }
        self.connections.follow(plan);
        Ok(())
    }

    fn close(mut self) -> ProxyReport {
        self.for_peers.clear();
        self.for_hosts.clear();
        if self.connections.reset_all() {
            std::thread::sleep(FAREWELL);
        }
        self.connections.report()
    }

    fn listen_for_peers(&self, port: u16) -> io::Result<Vec<Socket>> {
        self.listen(&self.endpoints(Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED, port), sockets::listen_for_peers)
    }

    fn listen(&self, addresses: &[SocketAddr], open: fn(SocketAddr) -> io::Result<Socket>) -> io::Result<Vec<Socket>> {
        let one = |&address: &SocketAddr| {
            let named = |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
            let socket = open(address).map_err(named)?;
            self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), LISTENERS, Interest::READABLE)?;
            Ok(socket)
        };
        addresses.iter().map(one).collect()
    }

    fn endpoints(&self, ipv4: Ipv4Addr, ipv6: Ipv6Addr, port: u16) -> Vec<SocketAddr> {
        let ipv6 = self.enclave.has_ipv6().then_some(IpAddr::from(ipv6));
        [ipv4.into()].into_iter().chain(ipv6).map(|address| SocketAddr::new(address, port)).collect()
    }
}
