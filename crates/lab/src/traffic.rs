//! Traffic from the kernel's own stack.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{Namespace, PATIENCE, pour, wait_until};

/// What each end of a [`Conversation`] says.
pub const WORDS: &[u8] = b"hello";
const ECHO_HEADER: usize = 8;
const BACKLOG: i32 = 128;

pub fn pings(from: &Namespace, to: impl Into<IpAddr>) -> bool {
    from.run(&format!("ping -n -c 1 -W 0.3 {}", to.into())).is_ok()
}

pub fn wait_for_ping(from: &Namespace, to: impl Into<IpAddr> + Copy) -> Result<()> {
    wait_until(&format!("{} answers a ping", to.into()), || pings(from, to))
}

/// Sends `length` bytes over TCP to `address` and back, and compares them. Returns the address that the server saw
/// them come from.
pub fn echo(client: &Namespace, server: &Namespace, address: impl Into<IpAddr>, length: usize) -> Result<IpAddr> {
    let session = Session::open(client, server, (address.into(), 0).into())?;
    let source = session.source()?;
    session.copy(length)?;
    session.close().map(|()| source)
}

pub fn udp_socket(namespace: &Namespace, address: impl Into<IpAddr>, port: u16) -> Result<UdpSocket> {
    let address = address.into();
    let socket = namespace.enter(|| UdpSocket::bind((address, port)))??;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}

/// A connection that stays open for as long as it is wanted.
pub trait Conversation {
    /// Sends `data` to the server and back, and compares it.
    fn exchange(&self, data: &[u8]) -> Result<()>;

    /// One small packet each way.
    fn talk(&self) -> Result<()> {
        self.exchange(WORDS)
    }
}

/// Both ends of a TCP connection.
pub struct Session {
    ends: [TcpStream; 2],
    _listener: Option<TcpListener>,
}

impl Session {
    /// The server listens on all its addresses. Port 0 is any free one.
    pub fn open(client: &Namespace, server: &Namespace, target: SocketAddr) -> Result<Self> {
        Self::open_with(client, server, target, Protocol::TCP)
    }

    /// The same with TCP or MPTCP at both ends.
    pub fn open_with(
        client: &Namespace,
        server: &Namespace,
        mut target: SocketAddr,
        protocol: Protocol,
    ) -> Result<Self> {
        let socket = server.enter(|| Socket::new(Domain::IPV6, Type::STREAM, Some(protocol)))??;
        socket.set_reuse_address(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, target.port())).into())?;
        socket.listen(BACKLOG)?;
        let listener = TcpListener::from(socket);
        target.set_port(listener.local_addr()?.port());
        let caller = client.enter(|| Socket::new(Domain::for_address(target), Type::STREAM, Some(protocol)))??;
        caller.connect_timeout(&target.into(), PATIENCE)?;
        let ends: [TcpStream; 2] = [caller.into(), listener.accept().context("the server was not called")?.0];
        // Further subflows join by way of the listener.
        let listener = if protocol == Protocol::MPTCP {
            Some(listener)
        } else {
            // Closing is not enough to free the port: a process that another test is starting may have a copy.
            socket2::SockRef::from(&listener).shutdown(Shutdown::Both)?;
            None
        };
        for end in &ends {
            end.set_nodelay(true)?;
            end.set_write_timeout(Some(PATIENCE))?;
            end.set_read_timeout(Some(PATIENCE))?;
        }
        Ok(Self { ends, _listener: listener })
    }

    /// The client's, then the server's.
    pub fn ends(&self) -> [&TcpStream; 2] {
        self.ends.each_ref()
    }

    /// The client's address, as the server sees it.
    pub fn source(&self) -> Result<IpAddr> {
        Ok(self.ends[1].peer_addr()?.ip().to_canonical())
    }

    /// Exchanges so many bytes.
    pub fn copy(&self, length: usize) -> Result<()> {
        both_ways(self.ends()).into_iter().try_for_each(|(from, to)| pour(from, to, length))
    }

    /// Fails unless each end's FIN arrives.
    pub fn close(self) -> Result<()> {
        both_ways(self.ends()).into_iter().try_for_each(|(from, mut to)| {
            from.shutdown(Shutdown::Write)?;
            ensure!(to.read(&mut [0]).context("the FIN did not arrive")? == 0, "more arrived than was sent");
            Ok(())
        })
    }
}

impl Conversation for Session {
    fn exchange(&self, data: &[u8]) -> Result<()> {
        for (mut from, mut to) in both_ways(self.ends()) {
            let mut received = vec![0; data.len()];
            std::thread::scope(|scope| {
                scope.spawn(|| from.write_all(data));
                to.read_exact(&mut received).context("the stream has stalled")
            })?;
            ensure!(received == data, "the {} bytes that arrived are not those that were sent", data.len());
        }
        Ok(())
    }
}

/// Both ends of a UDP connection.
pub struct Datagrams(pub [UdpSocket; 2]);

impl Datagrams {
    /// Talks once, so that the server knows where the client is. Port 0 is any free one.
    pub fn open(client: &Namespace, server: &Namespace, client_port: u16, target: SocketAddr) -> Result<Self> {
        let any: IpAddr = if target.is_ipv6() { [0; 16].into() } else { [0; 4].into() };
        let (near, far) = (udp_socket(client, any, client_port)?, udp_socket(server, target.ip(), target.port())?);
        near.connect(far.local_addr()?)?;
        near.send(WORDS)?;
        far.connect(far.recv_from(&mut [0]).context("the first datagram did not arrive")?.1)?;
        far.send(WORDS)?;
        expect(&near, 0, WORDS)?;
        Ok(Self([near, far]))
    }

    /// The client's, then the server's.
    pub fn ends(&self) -> [&UdpSocket; 2] {
        self.0.each_ref()
    }
}

impl Conversation for Datagrams {
    fn exchange(&self, data: &[u8]) -> Result<()> {
        both_ways(self.ends()).into_iter().try_for_each(|(from, to)| {
            from.send(data)?;
            expect(to, 0, data)
        })
    }
}

/// Echo requests with one identifier. Unlike `ping`, it waits for each answer however busy the machine is.
pub struct Ping {
    socket: UdpSocket,
    request_type: u8,
}

impl Ping {
    pub fn open(from: &Namespace, to: IpAddr) -> Result<Self> {
        from.sysctl("net.ipv4.ping_group_range", "0 2147483647")?;
        let (request_type, protocol) = if to.is_ipv6() { (128, Protocol::ICMPV6) } else { (8, Protocol::ICMPV4) };
        let target = SocketAddr::new(to, 0);
        let socket =
            UdpSocket::from(from.enter(|| Socket::new(Domain::for_address(target), Type::DGRAM, Some(protocol)))??);
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.connect(target)?;
        Ok(Self { socket, request_type })
    }

    /// Does not wait for the answer.
    pub fn request(&self, data: &[u8]) -> Result<()> {
        self.socket.send(&[&[self.request_type][..], &[0; ECHO_HEADER - 1], data].concat())?;
        Ok(())
    }
}

impl Conversation for Ping {
    fn exchange(&self, data: &[u8]) -> Result<()> {
        self.request(data)?;
        expect(&self.socket, ECHO_HEADER, data)
    }
}

/// Fails unless the next datagram is `data`, behind a header of this length.
pub fn expect(socket: &UdpSocket, header: usize, data: &[u8]) -> Result<()> {
    let mut buffer = vec![0; header + data.len() + 1];
    let length = socket.recv(&mut buffer).context("a datagram was lost")?;
    ensure!(buffer.get(header..length) == Some(data), "the datagram that arrived is not the one that was sent");
    Ok(())
}

fn both_ways<T>([near, far]: [&T; 2]) -> [(&T, &T); 2] {
    [(near, far), (far, near)]
}
