//! Notes the TCP data that each link brings to the branch, for what the hosts cannot see: a proxy's subflows, and which
//! link is in use. It reads IPv4 only.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use weir_wire::locks::lock;

use super::Wan;
use crate::RawSocket;

/// The kernel notes when each frame came, so this does not blur the times.
const PAUSE: Duration = Duration::from_millis(5);
/// The frames that are read from one link before the next has its turn.
const TURN: usize = 256;
const HEADERS: usize = 160;
const ETHERNET: usize = 14;
const UDP_AND_VXLAN: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub time: Instant,
    /// Where it goes, which tells subflows apart.
    pub to: SocketAddrV4,
    /// Of its data.
    pub length: u64,
}

pub struct Observer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    /// For each link, in the order of their arrival.
    segments: Vec<Mutex<Vec<Segment>>>,
    is_over: AtomicBool,
}

impl Observer {
    pub fn start(wan: &Wan) -> Result<Self> {
        let sockets = wan.links.iter().map(|link| RawSocket::open(&wan.branch.switch, &link.interface()));
        let sockets = sockets.collect::<Result<Vec<_>>>()?;
        let shared =
            Arc::new(Shared { segments: sockets.iter().map(|_| Mutex::default()).collect(), is_over: false.into() });
        let own = Arc::clone(&shared);
        let thread = thread::spawn(move || {
            while !own.is_over.load(Ordering::Relaxed) {
                let most = sockets.iter().enumerate().map(|(link, socket)| own.read(link, socket)).max();
                if most < Some(TURN) {
                    thread::sleep(PAUSE);
                }
            }
        });
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Those of the link at this position, in the order of their arrival.
    pub fn segments(&self, link: usize) -> MutexGuard<'_, Vec<Segment>> {
        self.shared.segments(link)
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    /// Returns the number of frames.
    fn read(&self, link: usize, socket: &RawSocket) -> usize {
        for count in 0..TURN {
            let Some(frame) = socket.take(&mut [0; HEADERS]) else { return count };
            if let Some((to, length @ 1..)) = tcp_data(&frame) {
                let time = Instant::now() - socket.age_of_last();
                self.segments(link).push(Segment { time, to, length });
            }
        }
        TURN
    }

    fn segments(&self, link: usize) -> MutexGuard<'_, Vec<Segment>> {
        lock(&self.segments[link])
    }
}

/// The destination, and the length of the data. The only UDP on a link that holds such a frame is VXLAN.
fn tcp_data(frame: &[u8]) -> Option<(SocketAddrV4, u64)> {
    let ([.., 0x08, 0x00], packet) = frame.split_first_chunk::<ETHERNET>()? else { return None };
    let ip = packet.first_chunk::<20>()?;
    let ip_header = usize::from(ip[0] & 0xf) * 4;
    let inside = packet.get(ip_header..)?;
    match i32::from(ip[9]) {
        libc::IPPROTO_UDP => tcp_data(inside.get(UDP_AND_VXLAN..)?),
        libc::IPPROTO_TCP => {
            let tcp = inside.first_chunk::<20>()?;
            let to =
                SocketAddrV4::new(Ipv4Addr::new(ip[16], ip[17], ip[18], ip[19]), u16::from_be_bytes([tcp[2], tcp[3]]));
            let headers = ip_header + usize::from(tcp[12] >> 4) * 4;
            Some((to, u64::from(u16::from_be_bytes([ip[2], ip[3]])).checked_sub(headers as u64)?))
        }
        _ => None,
    }
}
