//! The proxy's sockets, and how its namespace is tuned.
//!
//! Every socket resets its connection when it is closed, even by the death of the process, until [`close_gently`].
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

use socket2::{Domain, Protocol, Socket, Type};
use weir_datapath::Enclave;

use super::message::Call;
use super::plan::Path;

const BACKLOG: i32 = 1024;
/// With BBR the links are as full, but the stream arrives less evenly.
const CONGESTION_CONTROL: &[u8] = b"cubic";

const SETTINGS: [(&str, &str); 10] = [
    ("mptcp/enabled", "1"),
    // An end that has vanished is given up after five minutes of silence.
    ("ipv4/tcp_keepalive_time", "60"),
    ("ipv4/tcp_keepalive_intvl", "15"),
    ("ipv4/tcp_keepalive_probes", "16"),
    // The window scale follows from the last number. The kernel lets `deepen_receiving` ask for half of it.
    ("ipv4/tcp_rmem", "4096 131072 33554432"),
    // A connection's send buffer is the first number more than its subflows' together, so it holds all that follows a gap.
    // `SO_SNDBUF` would deepen the subflows' too, and seconds of data would queue for a link that may die.
    ("ipv4/tcp_wmem", "33554432 16384 16777216"),
    // What cannot be sent yet is better left with its host.
    ("ipv4/tcp_notsent_lowat", "524288"),
    // What a subflow has learned of one link says nothing of the next.
    ("ipv4/tcp_no_metrics_save", "1"),
    ("ipv4/ip_local_port_range", "10000 65535"),
    // A server is called from its client's port, however low that is.
    ("ipv4/ip_unprivileged_port_start", "0"),
];

/// A kernel that has these takes lost SYNs for a sign that Multipath TCP is blocked, and would do without it for an hour.
const NEWER_SETTINGS: [(&str, &str); 2] =
    [("mptcp/blackhole_timeout", "0"), ("mptcp/syn_retrans_before_tcp_fallback", "128")];

pub fn tune(enclave: &Enclave) -> io::Result<()> {
    SETTINGS.iter().try_for_each(|(name, value)| enclave.set(name, value))?;
    NEWER_SETTINGS.iter().for_each(|(name, value)| drop(enclave.set(name, value)));
    // Backoff is cut short, so a connection goes on soon after an outage, or after a host has not read for long. So many
    // tries then take the five minutes of the keepalives. Listeners hand this down, so it is set before they are opened.
    if enclave.set("ipv4/tcp_rto_max_ms", "2000").is_ok() {
        enclave.set("ipv4/tcp_retries2", "155")?;
    }
    enclave.set("mptcp/path_manager", "userspace").or_else(|_| enclave.set("mptcp/pm_type", "1"))
}

pub fn listen_for_hosts(address: SocketAddr) -> io::Result<Socket> {
    listen(for_host(address)?, address)
}

pub fn listen_for_peers(address: SocketAddr) -> io::Result<Socket> {
    listen(for_peer(address)?, address)
}

fn listen(socket: Socket, address: SocketAddr) -> io::Result<Socket> {
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG).map(|()| socket)
}

/// Gives the address that the connection is from, too. It has the listener's options.
pub fn accept(listener: &Socket) -> io::Result<(Socket, SocketAddr)> {
    let (socket, from) = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    Ok((socket, from.as_socket().ok_or(ErrorKind::ConnectionAborted)?))
}

pub fn call_peer(path: Path, port: u16) -> io::Result<Socket> {
    let remote = SocketAddr::new(path.remote, port);
    connect(for_peer(remote)?, SocketAddr::new(path.local, 0), remote)
}

/// From the client's address, and from its port too unless an earlier connection still has that.
pub fn call_server(call: Call) -> io::Result<Socket> {
    let from = |client| {
        let socket = for_host(call.server)?;
        socket.set_reuse_address(true)?;
        connect(socket, client, call.server)
    };
    from(call.client).or_else(|error| match error.kind() {
        ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable => from(SocketAddr::new(call.client.ip(), 0)),
        _ => Err(error),
    })
}

fn connect(socket: Socket, from: SocketAddr, to: SocketAddr) -> io::Result<Socket> {
    socket.bind(&from.into())?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

fn for_host(address: SocketAddr) -> io::Result<Socket> {
    let socket = open(address.ip(), Protocol::TCP)?;
    // This holds for both IP versions.
    socket.set_ip_transparent_v4(true)?;
    socket.set_out_of_band_inline(true).map(|()| socket)
}

fn for_peer(address: SocketAddr) -> io::Result<Socket> {
    let socket = open(address.ip(), Protocol::MPTCP)?;
    // A kernel without it uses its default.
    let _ = socket.set_tcp_congestion(CONGESTION_CONTROL);
    Ok(socket)
}

fn open(address: IpAddr, protocol: Protocol) -> io::Result<Socket> {
    let domain = if address.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 };
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), Some(protocol))?;
    socket.set_linger(Some(Duration::ZERO))?;
    socket.set_keepalive(true)?;
    // The hosts have already gathered what they want to be sent together.
    socket.set_tcp_nodelay(true).map(|()| socket)
}

pub fn close_gently(socket: Socket) {
    let _ = socket.set_linger(None);
}

/// Lets so many bytes wait for a gap to be filled. Asking to be woken only for that many makes the kernel open the window
/// of every subflow, which `SO_RCVBUF` does not do once they are open.
pub fn deepen_receiving(socket: &Socket, bytes: usize) {
    for mark in [bytes as libc::c_int, 1] {
        let (value, size) = ((&raw const mark).cast(), size_of_val(&mark) as libc::socklen_t);
        // SAFETY: the kernel reads no more than the stated size. One that refuses keeps its own sizes.
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) };
    }
}

/// One of the queues of a TCP socket.
#[derive(Clone, Copy)]
pub enum Queue {
    Unread,
    Unsent,
    /// With what is unsent, and with the FIN.
    Unacknowledged,
}

pub fn queued(socket: &Socket, queue: Queue) -> usize {
    let request = match queue {
        Queue::Unread => libc::FIONREAD,
        Queue::Unsent => libc::SIOCOUTQNSD as _,
        Queue::Unacknowledged => libc::TIOCOUTQ,
    };
    let mut bytes: libc::c_int = 0;
    // SAFETY: each of these requests writes one integer. They fail only on a listener.
    unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut bytes) };
    bytes.max(0) as usize
}

pub fn splice(from: BorrowedFd, to: BorrowedFd, most: usize) -> io::Result<usize> {
    let (none, flags) = (ptr::null_mut(), libc::SPLICE_F_MOVE | libc::SPLICE_F_NONBLOCK);
    // SAFETY: both descriptors are open, and no memory is involved.
    let moved = unsafe { libc::splice(from.as_raw_fd(), none, to.as_raw_fd(), none, most, flags) };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}

/// One that cannot grow still works.
pub fn resize_pipe(pipe: BorrowedFd, bytes: usize) {
    // SAFETY: the descriptor is open, and no memory is involved.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, bytes as libc::c_int) };
}

/// Raises the process's limit on descriptors towards `wanted`, and gives what it then is.
pub fn allow_descriptors(wanted: usize) -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel reads and writes just that structure.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(wanted as _));
        libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
    }
    limit.rlim_cur as usize
}
