//! Sleeping until a descriptor is readable.
//!
//! This is `ppoll` rather than epoll on purpose: an epoll set stays on each socket's wait queue, and would charge the
//! sender of every packet for a wake-up even while the worker is spinning.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

/// What became of one descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    Quiet,
    Readable,
    Failed,
}

/// Keeps its lists between calls, so that sleeping allocates nothing.
#[derive(Default)]
pub struct Poller {
    watched: Vec<libc::pollfd>,
    news: Vec<Readiness>,
}

impl Poller {
    /// Sleeps until a descriptor has news, a signal arrives or the time is up. Answers in the order of `descriptors`.
    pub fn wait<'a>(
        &mut self,
        descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> &[Readiness] {
        self.watched.clear();
        let watch =
            |descriptor: BorrowedFd| libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        self.watched.extend(descriptors.into_iter().map(watch));
        let timeout =
            timeout.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the list and the timeout outlive the call. If it fails, every descriptor stays quiet.
        unsafe { libc::ppoll(self.watched.as_mut_ptr(), self.watched.len() as _, timeout, ptr::null()) };
        self.news.clear();
        self.news.extend(self.watched.iter().map(|entry| match entry.revents {
            0 => Readiness::Quiet,
            libc::POLLIN => Readiness::Readable,
            _ => Readiness::Failed,
        }));
        &self.news
    }
}
