//! Whole Ethernet frames on an interface, for what no ordinary socket would send or show.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use crate::{Namespace, PATIENCE, check};

const BUFFER: libc::c_int = 16 << 20;
pub(crate) const LONGEST_FRAME: usize = 1 << 17;
const SIOCGSTAMPNS: libc::Ioctl = 0x8907;

/// A packet socket. It sees what arrives from the moment that it is opened, and takes nothing from the host's stack.
pub struct RawSocket(Socket);

/// What the socket sends goes out as one frame, which the next hop is to cut into datagrams of this size.
pub fn offload_segments(socket: &UdpSocket, size: u16) -> io::Result<()> {
    set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, size.into())
}

fn set_option(socket: &impl AsRawFd, level: libc::c_int, name: libc::c_int, value: libc::c_int) -> io::Result<()> {
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the pointer and the length are those of `value`, which outlives the call.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), length) })
}

impl RawSocket {
    pub fn open(namespace: &Namespace, interface: &str) -> Result<Self> {
        let name = CString::new(interface)?;
        let open = || {
            let socket = Self(Socket::new(Domain::PACKET, Type::RAW, None)?);
            socket.set(libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, BUFFER)?;
            socket.set(libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, 1)?;
            socket.set(libc::SOL_PACKET, libc::PACKET_AUXDATA, 1)?;
            socket.0.set_read_timeout(Some(PATIENCE))?;
            socket.bind(&name).map(|()| socket)
        };
        namespace.enter(open)?.with_context(|| format!("cannot open a packet socket on {interface}"))
    }

    pub fn send(&self, frame: &[u8]) -> Result<()> {
        self.0.send(frame).map(drop).context("cannot send a frame")
    }

    /// Sends a frame, and waits until that very frame arrives at `far`.
    pub fn pass_to(&self, far: &Self, frame: &[u8]) -> Result<()> {
        self.send(frame)?;
        far.receive(|arrived| arrived == frame).map(drop)
    }

    /// The next frame to arrive that `wanted` accepts, less its outer VLAN tag, which the kernel takes off.
    pub fn receive(&self, wanted: impl FnMut(&[u8]) -> bool) -> Result<Vec<u8>> {
        Ok(self.receive_apart(wanted)?.0)
    }

    /// The same with that tag put back, which `wanted` does not see.
    pub fn receive_tagged(&self, wanted: impl FnMut(&[u8]) -> bool) -> Result<Vec<u8>> {
        self.receive_apart(wanted).map(|(frame, about)| with_tag(frame, &about))
    }

    /// The frames that have arrived and were not received yet. It does not wait.
    pub fn arrived(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut buffer = vec![0; LONGEST_FRAME];
        std::iter::from_fn(move || self.take(&mut buffer))
    }

    pub(crate) fn take(&self, buffer: &mut [u8]) -> Option<Vec<u8>> {
        self.read(buffer, libc::MSG_DONTWAIT).ok().map(|(length, about)| with_tag(buffer[..length].to_vec(), &about))
    }

    /// How long ago the kernel got the frame that was read last. It notes such times only from the first call on.
    pub(crate) fn age_of_last(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the kernel writes one `timespec`, which outlives the call.
        let known = check(unsafe { libc::ioctl(self.as_raw_fd(), SIOCGSTAMPNS, &raw mut time) });
        let arrival = SystemTime::UNIX_EPOCH + Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
        known.ok().and_then(|()| arrival.elapsed().ok()).unwrap_or_default()
    }

    fn receive_apart(&self, mut wanted: impl FnMut(&[u8]) -> bool) -> Result<(Vec<u8>, libc::tpacket_auxdata)> {
        let (mut buffer, start) = (vec![0; LONGEST_FRAME], std::time::Instant::now());
        while start.elapsed() < PATIENCE {
            let (length, about) = self.read(&mut buffer, 0).context("the frame that was expected did not arrive")?;
            if wanted(&buffer[..length]) {
                return Ok((buffer[..length].to_vec(), about));
            }
        }
        anyhow::bail!("frames arrived, but not the one that was expected")
    }

    fn read(&self, buffer: &mut [u8], flags: libc::c_int) -> io::Result<(usize, libc::tpacket_auxdata)> {
        #[repr(C)]
        struct Control(libc::cmsghdr, libc::tpacket_auxdata);
        let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: both hold only integers and raw pointers, for which zero is a value.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of::<Control>() as _);
        // SAFETY: the kernel writes within the two buffers, which outlive the call.
        let length = unsafe { libc::recvmsg(self.0.as_raw_fd(), &raw mut message, flags) };
        Ok((usize::try_from(length).map_err(|_| io::Error::last_os_error())?, control.1))
    }

    fn set(&self, level: libc::c_int, name: libc::c_int, value: libc::c_int) -> io::Result<()> {
        set_option(&self.0, level, name, value)
    }

    fn bind(&self, interface: &CString) -> io::Result<()> {
        // SAFETY: the name ends with a zero, and outlives the call.
        let index = unsafe { libc::if_nametoindex(interface.as_ptr()) };
        if index == 0 {
            return Err(io::Error::last_os_error());
        }
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: index as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length are those of `address`, which outlives the call.
        check(unsafe { libc::bind(self.0.as_raw_fd(), (&raw const address).cast(), length) })
    }
}

impl AsRawFd for RawSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn with_tag(mut frame: Vec<u8>, about: &libc::tpacket_auxdata) -> Vec<u8> {
    if about.tp_status & libc::TP_STATUS_VLAN_VALID != 0 {
        frame.splice(12..12, [about.tp_vlan_tpid, about.tp_vlan_tci].map(u16::to_be_bytes).concat());
    }
    frame
}
