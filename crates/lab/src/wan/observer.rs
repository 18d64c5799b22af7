//! Notes the TCP data that each link brings to the branch, for what the hosts cannot see: a proxy's subflows, and which
//! link is in use. It reads IPv4 only.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Wan;
use crate::RawSocket;

/// The kernel notes when each frame came, so this does not blur the times.
const PAUSE: Duration = Duration::from_millis(5);
const HEADERS: usize = 160;
const ETHERNET: usize = 14;
const UDP_AND_VXLAN: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub time: Instant,
    pub link: u8,
    /// Where it goes, which tells subflows apart.
    pub to: SocketAddrV4,
    /// Of its data.
    pub length: u64,
}

pub struct Observer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    segments: Mutex<Vec<Segment>>,
    is_over: AtomicBool,
}

impl Observer {
    pub fn start(wan: &Wan) -> Result<Self> {
        let open = |link: &super::Link| Ok((link.number, RawSocket::open(&wan.branch.switch, &link.interface())?));
        let sockets = wan.links.iter().map(open).collect::<Result<Vec<_>>>()?;
        let shared = Arc::<Shared>::default();
        let own = Arc::clone(&shared);
        let thread = thread::spawn(move || {
            while !own.is_over.load(Ordering::Relaxed) {
                sockets.iter().for_each(|(link, socket)| own.drain(*link, socket));
                thread::sleep(PAUSE);
            }
        });
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Those of one link are in the order of their arrival.
    pub fn segments(&self) -> MutexGuard<'_, Vec<Segment>> {
        self.shared.segments()
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn drain(&self, link: u8, socket: &RawSocket) {
        while let Some(frame) = socket.take(&mut [0; HEADERS]) {
            if let Some((to, length @ 1..)) = tcp_data(&frame) {
                let time = Instant::now() - socket.age_of_last();
                self.segments().push(Segment { time, link, to, length });
            }
        }
    }

    fn segments(&self) -> MutexGuard<'_, Vec<Segment>> {
        self.segments.lock().unwrap_or_else(PoisonError::into_inner)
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
