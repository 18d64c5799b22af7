//! VXLAN ports (RFC 7348), over the host's own IPv4.
//!
//! The host's stack routes, finds neighbours and fragments. The ports that have one local address and UDP port share an
//! [`Endpoint`]: a UDP socket by which all their packets come, and a raw one to send by, on which each flow can have a
//! source port of its own. No kernel vxlan device is used, because that listens on every address, and tells of a packet's
//! key and sender only to eBPF programs.

mod receive;
mod spec;
mod transmit;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use foldhash::fast::RandomState;

use self::receive::TunnelReceiver;
pub(super) use self::receive::{key_of, with_offloads};
pub use self::spec::Vxlan;
use self::transmit::TunnelTransmitter;
use super::Queue;
use crate::kernel::socket::{Socket, inet_address};
use crate::kernel::{During, filter};
use crate::lock;
use crate::privileges::{LOW_PORTS, needing};

/// What fits into an IPv4 datagram. The host fragments what its path does not carry whole.
pub const MTU: u32 = 65_000;

const HEADER_LEN: usize = 8;
/// The first half of a header: it has a key, and no extension.
const PLAIN_FLAGS: [u8; 4] = [8, 0, 0, 0];
const SOCKET_BUFFER: u32 = 4 << 20;

/// A key and a remote address. None takes any.
type Selector = (Option<u32>, Option<Ipv4Addr>);

/// The endpoints of a switch. Each closes with its last port.
#[derive(Clone, Default)]
pub struct Endpoints(Arc<Mutex<Vec<Weak<Endpoint>>>>);

struct Endpoint {
    local: SocketAddrV4,
    incoming: UdpSocket,
    /// The same socket, for its options.
    settings: Socket,
    outgoing: Socket,
    ports: Mutex<BTreeMap<Selector, u32>>,
    /// The lowest of the ports. It receives for all of them, and counts what is for none.
    reader: AtomicU32,
    counted_overruns: AtomicU32,
    hasher: RandomState,
}

/// A port's place at its endpoint.
pub struct Tunnel {
    number: u32,
    options: Vxlan,
    endpoint: Arc<Endpoint>,
}

impl Endpoints {
    pub fn join(&self, number: u32, options: Vxlan) -> io::Result<Tunnel> {
        let mut all = lock(&self.0);
        all.retain(|endpoint| endpoint.strong_count() > 0);
        let known = all.iter().filter_map(Weak::upgrade).find(|endpoint| endpoint.local == options.local);
        let endpoint = match known {
            Some(endpoint) => endpoint,
            None => Endpoint::open(options.local).map(Arc::new).inspect(|new| all.push(Arc::downgrade(new)))?,
        };
        let owner = endpoint.change_ports(|ports| *ports.entry((options.key, options.remote)).or_insert(number));
        if owner != number {
            let why = format!("port {owner} is a tunnel with the same options");
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
        }
        Ok(Tunnel { number, options, endpoint })
    }
}

impl Endpoint {
    fn open(local: SocketAddrV4) -> io::Result<Self> {
        let incoming = UdpSocket::bind(local).map_err(needing(LOW_PORTS)).during(&format!("listen on {local}"))?;
        incoming.set_nonblocking(true)?;
        let settings = Socket::from(OwnedFd::from(incoming.try_clone()?));
        let outgoing = Socket::new(libc::AF_INET, libc::IPPROTO_UDP).during("open a raw socket")?;
        // It would get a copy of every datagram for the address.
        outgoing.set_program(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &[filter::answer(0)])?;
        outgoing.bind(&inet_address(*local.ip()))?;
        outgoing.set(libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, &(libc::IP_PMTUDISC_DONT as u32))?;
        [&settings, &outgoing].into_iter().try_for_each(|socket| socket.size_buffers(SOCKET_BUFFER))?;
        let (ports, reader, counted_overruns, hasher) = Default::default();
        Ok(Self { local, incoming, settings, outgoing, ports, reader, counted_overruns, hasher })
    }

    fn change_ports<T>(&self, change: impl FnOnce(&mut BTreeMap<Selector, u32>) -> T) -> T {
        let mut ports = lock(&self.ports);
        let result = change(&mut ports);
        if let Some(&lowest) = ports.values().min() {
            self.reader.store(lowest, Relaxed);
        }
        result
    }
}

impl Tunnel {
    /// Every worker sends. Only the first receives, so that frames stay in order.
    pub fn queues(&self, workers: usize) -> Vec<Queue> {
        let endpoint = || Arc::clone(&self.endpoint);
        let receiver = || Box::new(TunnelReceiver { port: self.number, endpoint: endpoint() }) as _;
        let queue = |worker| Queue {
            receivers: Vec::from_iter((worker == 0).then(receiver)),
            transmitter: Box::new(TunnelTransmitter { options: self.options, endpoint: endpoint() }),
            backlogs: Vec::new(),
        };
        (0..workers).map(queue).collect()
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.endpoint.change_ports(|ports| ports.remove(&(self.options.key, self.options.remote)));
    }
}
