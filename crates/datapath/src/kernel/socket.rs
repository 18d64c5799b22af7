//! A raw socket of any family.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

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
plain!(u32, u64, libc::sockaddr_ll, libc::sockaddr_nl, libc::sockaddr_xdp, libc::packet_mreq, libc::tpacket_req);
plain!(libc::tpacket_stats, libc::xdp_umem_reg, libc::xdp_mmap_offsets, libc::xdp_statistics, libc::xdp_desc);

pub struct Socket(OwnedFd);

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

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
