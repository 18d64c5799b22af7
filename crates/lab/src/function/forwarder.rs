//! A function in user space that holds each packet for a set time.
//!
//! It is a delay line: any number of packets are in it at once. A packet's time runs from the moment that the kernel
//! got it, so the thread's own waking is part of the delay and not added to it. The thread sleeps, and never spins,
//! so that several can share a core.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Function, SIDES};
use crate::raw::LONGEST_FRAME;
use crate::{Namespace, RawSocket};

/// What arrives while it holds this many is dropped.
const MAX_HELD: usize = 65_536;

pub struct Forwarder {
    function: Function,
    /// The end of this stream ends the thread.
    bell: UnixStream,
    thread: Option<JoinHandle<()>>,
}

struct Held {
    until: Instant,
    exit: usize,
    frame: Vec<u8>,
}

impl Forwarder {
    pub fn start(switch: &Namespace, name: &str, delay: Duration) -> Result<Self> {
        Self::with(switch, name, delay, |_, _| true)
    }

    /// `edit` gets each frame as it arrives, and whether it is a reply. It returns whether to keep the frame.
    pub fn with(
        switch: &Namespace,
        name: &str,
        delay: Duration,
        edit: impl FnMut(&mut Vec<u8>, bool) -> bool + Send + 'static,
    ) -> Result<Self> {
        let function = Function::bare(switch, name)?;
        let sockets = [RawSocket::open(&function, SIDES[0])?, RawSocket::open(&function, SIDES[1])?];
        let (bell, ear) = UnixStream::pair()?;
        let thread = thread::Builder::new().name(name.into());
        let thread = thread.spawn(move || forward(&sockets, &ear, delay, edit))?;
        Ok(Self { function, bell, thread: Some(thread) })
    }
}

impl Deref for Forwarder {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.function
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        let _ = self.bell.shutdown(std::net::Shutdown::Write);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}

/// Sends what is due. Returns how long it is until more is.
fn release(line: &mut VecDeque<Held>, sockets: &[RawSocket; 2]) -> Option<Duration> {
    while let Some(next) = line.front() {
        if let Some(wait) = next.until.checked_duration_since(Instant::now()) {
            return Some(wait);
        }
        // A link that is down loses the frame, as any would.
        let _ = sockets[next.exit].send(&next.frame);
        line.pop_front();
    }
    None
}

fn forward(
    sockets: &[RawSocket; 2],
    ear: &UnixStream,
    delay: Duration,
    mut edit: impl FnMut(&mut Vec<u8>, bool) -> bool,
) {
    // SAFETY: no memory is involved. By default, the kernel may let a sleep last 50 µs longer.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
    let (mut buffer, mut line) = (vec![0; LONGEST_FRAME], VecDeque::new());
    loop {
        let wait = release(&mut line, sockets);
        let [a, b, has_rung] = readable([sockets[0].as_raw_fd(), sockets[1].as_raw_fd(), ear.as_raw_fd()], wait);
        if has_rung {
            return;
        }
        for side in (0..2).filter(|&side| [a, b][side]) {
            let Some(mut frame) = sockets[side].take(&mut buffer) else { continue };
            let until = Instant::now() + delay.saturating_sub(sockets[side].age_of_last());
            if edit(&mut frame, side == 1) && line.len() < MAX_HELD {
                line.push_back(Held { until, exit: 1 - side, frame });
            }
        }
    }
}

/// Sleeps until one of them can be read, or the time is over.
fn readable<const N: usize>(files: [RawFd; N], wait: Option<Duration>) -> [bool; N] {
    let mut files = files.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let wait = wait.map(|wait| libc::timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos().into() });
    let wait = wait.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the array has N entries, and both it and the time outlive the call. A failure marks none as readable.
    unsafe { libc::ppoll(files.as_mut_ptr(), N as _, wait, std::ptr::null()) };
    files.map(|file| file.revents != 0)
}
