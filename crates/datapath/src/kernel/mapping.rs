//! Memory that is shared with the kernel.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU64};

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

/// What may lie in memory that the kernel changes at any time.
///
/// # Safety
/// It must be made of atomic integers alone.
pub unsafe trait Shareable: Sync {}

// SAFETY: it is one.
unsafe impl Shareable for AtomicU8 {}
// SAFETY: it is one.
unsafe impl Shareable for AtomicU64 {}

/// The values of an eBPF array.
pub struct SharedArray<T> {
    memory: Mapping,
    items: PhantomData<T>,
}

impl<T: Shareable> SharedArray<T> {
    /// The kernel refuses a `count` that reaches past the array's last page.
    pub fn new(map: BorrowedFd, count: usize) -> io::Result<Self> {
        Ok(Self {
            memory: Mapping::new(count * size_of::<T>(), libc::MAP_SHARED, map.as_raw_fd(), 0)?,
            items: PhantomData,
        })
    }
}

impl<T: Shareable> Deref for SharedArray<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping starts on a page and is this long, and any bytes are valid atomic integers.
        unsafe { std::slice::from_raw_parts(self.memory.at(0), self.memory.length / size_of::<T>()) }
    }
}
