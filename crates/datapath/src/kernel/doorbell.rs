//! Wakes a thread that sleeps in `poll`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};

use super::check;

/// An event descriptor: readable from [`ring`](Self::ring) until [`silence`](Self::silence).
pub struct Doorbell(File);

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: no memory is involved, and a new descriptor has no other owner.
        unsafe { Ok(Self(File::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?))) }
    }

    pub fn ring(&self) {
        // Fails only when the counter is full, and then it is ringing already.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        // Fails only when it was silent.
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
