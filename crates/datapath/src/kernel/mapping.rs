//! Memory that is shared with the kernel.
#![allow(unsafe_code)]

use std::io;
use std::ptr;

use super::socket::Socket;

/// A mapped range. It hands out only raw pointers: who may touch which part is the business of the ring above it.
pub struct Mapping {
    start: *mut u8,
    length: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread, and this type never reads or writes it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn of_socket(socket: &Socket, offset: u64, length: usize) -> io::Result<Self> {
        Self::new(length, libc::MAP_SHARED | libc::MAP_POPULATE, socket.raw(), offset)
    }

    pub fn anonymous(length: usize) -> io::Result<Self> {
        Self::new(length, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    fn new(length: usize, flags: libc::c_int, descriptor: libc::c_int, offset: u64) -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, descriptor, offset as _) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.cast(), length })
    }

    #[inline]
    pub fn at<T>(&self, offset: usize) -> *mut T {
        debug_assert!(offset + size_of::<T>() <= self.length);
        self.start.wrapping_add(offset).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and whatever borrowed from it has ended.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}
