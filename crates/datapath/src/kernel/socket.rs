//! A raw socket of any family.
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use arrayvec::ArrayVec;
use libc::{c_int, socklen_t};

use super::check;
use super::filter::Instruction;

/// A C structure of integers, which the kernel may read and fill.
///
/// # Safety
/// Every bit pattern must be a valid value.
pub unsafe trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: zero is one of all the bit patterns.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: it is made of integers only.
        unsafe impl Plain for $type {}
    )*};
}
plain!(u32, u64, libc::sockaddr_ll, libc::sockaddr_nl, libc::sockaddr_xdp, libc::tpacket_req);
plain!(libc::tpacket_stats, libc::xdp_umem_reg, libc::xdp_mmap_offsets, libc::xdp_statistics, libc::xdp_desc);
plain!(libc::sockaddr_in, [u32; 9]);

/// Where a message goes, unless the socket knows, and its two parts.
pub type Message<'a> = (Option<&'a libc::sockaddr_in>, [IoSlice<'a>; 2]);

pub fn inet_address(address: Ipv4Addr) -> libc::sockaddr_in {
    let sin_addr = libc::in_addr { s_addr: address.to_bits().to_be() };
    libc::sockaddr_in { sin_family: libc::AF_INET as _, sin_addr, ..Plain::zeroed() }
}

pub struct Socket(OwnedFd);

impl From<OwnedFd> for Socket {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl Socket {
    pub fn new(family: c_int, protocol: c_int) -> io::Result<Self> {
        // SAFETY: no memory is involved, and a new descriptor has no other owner.
        unsafe {
            let descriptor = check(libc::socket(family, libc::SOCK_RAW | libc::SOCK_CLOEXEC, protocol))?;
            Ok(Self(OwnedFd::from_raw_fd(descriptor)))
        }
    }

    pub fn bind<T: Plain>(&self, address: &T) -> io::Result<()> {
        // SAFETY: the kernel reads no more than the stated size.
        check(unsafe { libc::bind(self.raw(), ptr::from_ref(address).cast(), size_of::<T>() as socklen_t) }).map(drop)
    }

    /// For a packet socket. With the protocol 0 it only sends.
    pub fn bind_to_interface(&self, index: u32, protocol: u16) -> io::Result<()> {
        let mut address = libc::sockaddr_ll::zeroed();
        address.sll_family = libc::AF_PACKET as u16;
        address.sll_protocol = protocol.to_be();
        address.sll_ifindex = index as i32;
        self.bind(&address)
    }

    /// A netlink socket for the notices of these groups.
    pub fn for_notices(protocol: c_int, groups: u32) -> io::Result<Self> {
        let (socket, mut address) = (Self::new(libc::AF_NETLINK, protocol)?, libc::sockaddr_nl::zeroed());
        address.nl_family = libc::AF_NETLINK as u16;
        address.nl_groups = groups;
        socket.bind(&address).map(|()| socket)
    }

    /// Of both directions. The root of a user namespace may not pass the system's cap, and gets that much.
    pub fn size_buffers(&self, bytes: u32) -> io::Result<()> {
        let set = |option| self.set(libc::SOL_SOCKET, option, &bytes);
        set(libc::SO_RCVBUFFORCE).or_else(|_| set(libc::SO_RCVBUF))?;
        set(libc::SO_SNDBUFFORCE).or_else(|_| set(libc::SO_SNDBUF))
    }

    pub fn set<T: Plain>(&self, level: c_int, name: c_int, value: &T) -> io::Result<()> {
        self.set_any(level, name, value)
    }

    /// Sets an option whose value is a classic BPF program.
    pub fn set_program(&self, level: c_int, name: c_int, program: &[Instruction]) -> io::Result<()> {
        self.set_any(level, name, &libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() })
    }

    fn set_any<T>(&self, level: c_int, name: c_int, value: &T) -> io::Result<()> {
        let (value, size) = (ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
        // SAFETY: the kernel reads no more than the stated size.
        check(unsafe { libc::setsockopt(self.raw(), level, name, value, size) }).map(drop)
    }

    pub fn get<T: Plain>(&self, level: c_int, name: c_int) -> io::Result<T> {
        let (mut value, mut size) = (T::zeroed(), size_of::<T>() as socklen_t);
        // SAFETY: the kernel writes no more than the stated size, and any bytes are a valid `T`.
        check(unsafe { libc::getsockopt(self.raw(), level, name, (&raw mut value).cast(), &raw mut size) })?;
        Ok(value)
    }

    /// Sends without waiting.
    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the kernel reads within the slice.
        check(unsafe { libc::send(self.raw(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_DONTWAIT) }).map(drop)
    }

    /// Sends up to `N` messages without waiting, in as few calls as it can. `report` hears of each, by its position.
    #[inline]
    pub fn send_each<'a, const N: usize>(
        &self,
        messages: impl Iterator<Item = Message<'a>>,
        mut report: impl FnMut(usize, io::Result<()>),
    ) {
        let messages: ArrayVec<_, N> = messages.collect();
        let mut headers: ArrayVec<_, N> = messages.iter().map(header_of).collect();
        let mut done = 0;
        while done < headers.len() {
            let rest = &mut headers[done..];
            // SAFETY: each header points into a message that outlives the call, and the kernel writes only to the headers.
            let sent =
                unsafe { libc::sendmmsg(self.raw(), rest.as_mut_ptr(), rest.len() as _, libc::MSG_DONTWAIT as _) };
            match check(sent) {
                Ok(sent) => {
                    (done..done + sent as usize).for_each(|at| report(at, Ok(())));
                    done += sent as usize;
                }
                Err(error) => {
                    report(done, Err(error));
                    done += 1;
                }
            }
        }
    }

    /// Takes one message without waiting, and returns its whole length, which may be more than the buffer's.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let flags = libc::MSG_DONTWAIT | libc::MSG_TRUNC;
        // SAFETY: the kernel writes within the slice.
        check(unsafe { libc::recv(self.raw(), buffer.as_mut_ptr().cast(), buffer.len(), flags) }).map(|n| n as usize)
    }

    pub fn raw(&self) -> c_int {
        self.0.as_raw_fd()
    }
}

fn header_of((to, parts): &Message) -> libc::mmsghdr {
    // SAFETY: zero is valid for its integers and raw pointers.
    let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
    // An `IoSlice` is laid out as an `iovec`.
    header.msg_hdr.msg_iov = parts.as_ptr().cast_mut().cast();
    header.msg_hdr.msg_iovlen = parts.len() as _;
    if let Some(to) = *to {
        header.msg_hdr.msg_name = ptr::from_ref(to).cast_mut().cast();
        header.msg_hdr.msg_namelen = size_of_val(to) as socklen_t;
    }
    header
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
