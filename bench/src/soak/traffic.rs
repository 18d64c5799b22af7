//! Allowed traffic, from the kernel's own stack.
//!
//! One thread plays both ends of a flow, and sends nothing more until the last has arrived. So no queue overflows however
//! busy the machine is, and a loss is weir's. Every byte is compared with what was sent.

use std::fmt;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use socket2::{Domain, SockRef, Socket, Type};
use weir_lab::Namespace;

use super::plan::{CLIENT, DOMAIN, Family, MASK, SERVER, VIRTUAL, WEBSITE, port};
use super::site::Site;
use super::weather::{Attempt, GLANCE, Harm, Weather};

const PERIOD: Duration = Duration::from_millis(200);
/// It fits a socket's buffer, so a write never waits for the reader.
const CHUNK: usize = 30_000;
const BURST: u64 = 3;

type Exchange<'a> = Box<dyn FnMut(&Attempt, u64) -> Result<usize> + Send + 'a>;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| Vec::from_iter((0..1 << 20).map(|_| fastrand::u8(..128))));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    /// One connection for the whole run, in the kernel.
    Plain,
    /// The same through destination NAT.
    Translated,
    /// The same under signatures, and so in the engine.
    Inspected,
    /// A connection for each exchange, through source NAT.
    Short,
    /// A new name is resolved, and a page fetched under a rule that asks for the name and the application.
    Web,
    Numbered,
    /// Through source NAT.
    Fragmented,
}

pub struct Flow {
    pub service: Service,
    family: Family,
    has_nat: bool,
    pub exchanges: AtomicU64,
    pub excused: AtomicU64,
    pub bytes: AtomicU64,
}

/// What no fault excuses.
#[derive(Debug)]
struct Corrupt(String);

/// The server's socket, and the connection that a transfer has open.
struct Listener {
    host: Namespace,
    /// None after a handshake that was given up. That may yet end, and be taken for the next one's.
    socket: Option<Listening>,
    line: Option<Line>,
}

struct Listening(Socket);

/// The client's end and the server's.
struct Line([TcpStream; 2]);

impl Flow {
    pub fn all(has_nat: bool) -> Vec<Self> {
        use Service::*;
        let services = [Plain, Translated, Inspected, Short, Web, Numbered, Fragmented];
        let flow = |service, family| {
            let (exchanges, excused, bytes) = Default::default();
            Self { service, family, has_nat, exchanges, excused, bytes }
        };
        let possible = services.into_iter().filter(|&service| has_nat || service != Translated);
        possible.flat_map(|service| Family::BOTH.map(|family| flow(service, family))).collect()
    }

    /// Goes on until the weather is over.
    pub fn run(&self, site: &Site, weather: &Weather) -> Result<()> {
        let address = self.server();
        let udp = |address| site.server.enter(|| udp_socket(address))?;
        let listen = || Listener { host: Namespace::clone(&site.server), socket: None, line: None };
        let mut exchange: Exchange = match self.service {
            Service::Numbered | Service::Fragmented => {
                let ends = [site.client.enter(|| udp_socket(self.family.socket(CLIENT, self.port())))??, udp(address)?];
                Box::new(move |attempt, number| self.datagrams(attempt, number, &ends))
            }
            Service::Web => {
                let (resolver, mut listener) = (udp(self.family.socket(SERVER, port::DNS))?, listen());
                Box::new(move |attempt, number| self.browse(attempt, number, &resolver, &mut listener))
            }
            Service::Short => {
                let mut listener = listen();
                Box::new(move |attempt, number| {
                    self.call(attempt, &mut listener, [noise(number, 200), noise(!number, 3000)])
                })
            }
            Service::Plain | Service::Translated | Service::Inspected => {
                let mut listener = listen();
                Box::new(move |attempt, number| self.transfer(attempt, number, &mut listener))
            }
        };
        site.client.enter(|| {
            for number in weather.beats(PERIOD) {
                let attempt = weather.attempt(self.is_lost_with());
                match exchange(&attempt, number) {
                    Ok(bytes) => {
                        self.exchanges.fetch_add(1, Relaxed);
                        self.bytes.fetch_add(bytes as u64, Relaxed);
                    }
                    Err(error) if attempt.is_excused() && !error.is::<Corrupt>() => {
                        _ = self.excused.fetch_add(1, Relaxed)
                    }
                    Err(error) => return Err(error.context(format!("{self}, exchange {number}"))),
                }
            }
            Ok(())
        })?
    }

    pub fn port(&self) -> u16 {
        match self.service {
            Service::Plain => port::PLAIN,
            Service::Translated => port::TRANSLATED,
            Service::Inspected => port::INSPECTED,
            Service::Short => port::SHORT,
            Service::Web => port::WEB,
            Service::Numbered => port::NUMBERED,
            Service::Fragmented => port::FRAGMENTED,
        }
    }

    /// The least harm that excuses a failed exchange.
    pub fn is_lost_with(&self) -> Harm {
        match self.service {
            Service::Plain | Service::Translated => Harm::AllConnections,
            Service::Inspected => Harm::EngineConnections,
            _ => Harm::Packets,
        }
    }

    fn server(&self) -> SocketAddr {
        let is_named = matches!(self.service, Service::Web | Service::Inspected);
        self.family.socket(if is_named { WEBSITE } else { SERVER }, self.port())
    }

    fn target(&self) -> SocketAddr {
        if self.service == Service::Translated { self.family.socket(VIRTUAL, self.port()) } else { self.server() }
    }

    fn check_source(&self, seen: IpAddr) -> Result<()> {
        let is_hidden = self.has_nat && matches!(self.service, Service::Short | Service::Fragmented);
        let expected = self.family.address(if is_hidden { MASK } else { CLIENT });
        ensure!(seen == expected, Corrupt(format!("the server saw {seen} in place of {expected}")));
        Ok(())
    }

    fn transfer(&self, attempt: &Attempt, number: u64, listener: &mut Listener) -> Result<usize> {
        let line = listener.line.take().map_or_else(|| self.connect(attempt, listener), Ok)?;
        let bytes = line.exchange(attempt, [noise(number, CHUNK), noise(!number, CHUNK)])?;
        listener.line = Some(line);
        Ok(bytes)
    }

    fn call(&self, attempt: &Attempt, listener: &mut Listener, messages: [&[u8]; 2]) -> Result<usize> {
        let line = self.connect(attempt, listener)?;
        let bytes = line.exchange(attempt, messages)?;
        line.close(attempt).map(|()| bytes)
    }

    fn connect(&self, attempt: &Attempt, listener: &mut Listener) -> Result<Line> {
        let listening =
            listener.socket.take().map_or_else(|| listener.host.enter(|| Listening::on(self.server()))?, Ok)?;
        let caller = Socket::new(Domain::for_address(self.target()), Type::STREAM, None)?;
        caller.set_write_timeout(Some(GLANCE))?;
        attempt.wait_for("the handshake", || match caller.connect(&self.target().into()) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EALREADY)) => {
                Err(ErrorKind::WouldBlock.into())
            }
            outcome => outcome,
        })?;
        let (callee, source) = attempt.wait_for("the handshake's last segment", || listening.0.accept())?;
        listener.socket = Some(listening);
        self.check_source(source.as_socket().context("the caller has no address")?.ip())?;
        for end in [&caller, &callee] {
            end.set_read_timeout(Some(GLANCE))?;
            end.set_send_buffer_size(4 * CHUNK)?;
            end.set_tcp_nodelay(true)?;
            // One that is given up must not go on sending.
            end.set_linger(Some(Duration::ZERO))?;
        }
        Ok(Line([caller.into(), callee.into()]))
    }

    fn browse(&self, attempt: &Attempt, number: u64, resolver: &UdpSocket, listener: &mut Listener) -> Result<usize> {
        let name = format!("h{number}.{DOMAIN}");
        let [query, answer] = dns_messages(number as u16, &name, self.server().ip());
        let asker = udp_socket(self.family.socket(CLIENT, 0))?;
        asker.send_to(&query, resolver.local_addr()?)?;
        // Earlier queries come late after an outage.
        while receive(attempt, resolver, "the query")?.0 != query {}
        resolver.send_to(&answer, asker.local_addr()?)?;
        ensure!(
            receive(attempt, &asker, "the answer")?.0 == answer,
            Corrupt("the DNS answer has changed on its way".into())
        );

        let request = format!("GET /page/{number} HTTP/1.1\r\nHost: {name}\r\n\r\n");
        let response = [b"HTTP/1.1 200 OK\r\nContent-Length: 5000\r\n\r\n", noise(number, 5000)].concat();
        self.call(attempt, listener, [request.as_bytes(), &response])
    }

    /// A burst each way, of which none may be missing, doubled or out of order.
    fn datagrams(&self, attempt: &Attempt, number: u64, [client, server]: &[UdpSocket; 2]) -> Result<usize> {
        let length = if self.service == Service::Fragmented { 4000 } else { 500 };
        let datagram = |serial: u64| [format!("{serial:020}").as_bytes(), noise(serial, length)].concat();
        let serials = number * BURST..(number + 1) * BURST;
        let mut peer = self.target();
        for (from, to) in [(client, server), (server, client)] {
            serials.clone().try_for_each(|serial| from.send_to(&datagram(serial), peer).map(drop))?;
            let mut expected = serials.start;
            while expected < serials.end {
                let received;
                (received, peer) = receive(attempt, to, &format!("datagram {expected}"))?;
                let serial = received.get(..20).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
                let serial = serial.filter(|&serial| received == datagram(serial));
                let serial = serial.ok_or_else(|| Corrupt(format!("datagram {expected} has changed on its way")))?;
                let is_late = serial < serials.start && attempt.is_excused();
                ensure!(serial == expected || is_late, "datagram {serial} came in place of {expected}");
                expected += u64::from(!is_late);
            }
            if std::ptr::eq(to, server) {
                self.check_source(peer.ip())?;
            }
        }
        Ok(2 * BURST as usize * length)
    }
}

impl Listening {
    fn on(address: SocketAddr) -> Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_read_timeout(Some(GLANCE))?;
        socket.bind(&address.into())?;
        socket.listen(1)?;
        Ok(Self(socket))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        // Closing is not enough to free the port: a process that another thread is starting may have a copy.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Line {
    fn directions(&self) -> [(&TcpStream, &TcpStream); 2] {
        [(&self.0[0], &self.0[1]), (&self.0[1], &self.0[0])]
    }

    fn exchange(&self, attempt: &Attempt, messages: [&[u8]; 2]) -> Result<usize> {
        let mut buffer = vec![0; CHUNK];
        for ((mut from, mut to), mut message) in self.directions().into_iter().zip(messages) {
            from.write_all(message)?;
            while !message.is_empty() {
                let length = attempt.wait_for("the stream's next bytes", || to.read(&mut buffer))?;
                ensure!(length > 0, "the stream has ended early");
                let rest = message.strip_prefix(&buffer[..length]);
                message = rest.ok_or_else(|| {
                    Corrupt(format!("{length} bytes arrived that are not the next ones that were sent"))
                })?;
            }
        }
        Ok(messages[0].len() + messages[1].len())
    }

    fn close(self, attempt: &Attempt) -> Result<()> {
        for (from, mut to) in self.directions() {
            from.shutdown(Shutdown::Write)?;
            let length = attempt.wait_for("the FIN", || to.read(&mut [0]))?;
            ensure!(length == 0, Corrupt("more arrived than was sent".into()));
        }
        Ok(self.0.iter().try_for_each(|end| SockRef::from(end).set_linger(None))?)
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?} over {}", self.service, self.family)
    }
}

impl fmt::Display for Corrupt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "corrupted: {}", self.0)
    }
}

impl std::error::Error for Corrupt {}

/// Bytes that differ from one number to the next.
fn noise(number: u64, length: usize) -> &'static [u8] {
    &NOISE[fastrand::Rng::with_seed(number).usize(..NOISE.len() - length)..][..length]
}

fn udp_socket(address: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket.set_read_timeout(Some(GLANCE))?;
    Ok(socket)
}

fn receive(attempt: &Attempt, socket: &UdpSocket, what: &str) -> Result<(Vec<u8>, SocketAddr)> {
    let mut buffer = [0; 8192];
    let (length, sender) = attempt.wait_for(what, || socket.recv_from(&mut buffer))?;
    Ok((buffer[..length].into(), sender))
}

/// A query for the name, and an answer that is good for five seconds.
fn dns_messages(id: u16, name: &str, address: IpAddr) -> [Vec<u8>; 2] {
    let (kind, data) = match address {
        IpAddr::V4(address) => (1, address.octets().to_vec()),
        IpAddr::V6(address) => (28, address.octets().to_vec()),
    };
    let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
    let question = Vec::from_iter(labels.chain([0, 0, kind, 0, 1]));
    let message =
        |flags, answers| [&id.to_be_bytes()[..], &[flags, 0, 0, 1, 0, answers, 0, 0, 0, 0], &question].concat();
    let record = [0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 5, 0, data.len() as u8];
    [message(0x01, 0), [message(0x81, 1), record.into(), data].concat()]
}
