//! The one place where other threads reach a worker.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, mpsc};

use weir_wire::Meta;

use super::Thread;
use super::parcels::Parcels;
use crate::kernel::doorbell::Doorbell;
use crate::lock;
use crate::port::traffic;

/// Roughly in edited rules. The frame that wakes a worker waits for this much.
const MAX_BACKLOG: usize = 256;

type Job = Box<dyn FnOnce(&mut Thread) + Send>;

/// Jobs from the control side and frames from other workers. While there are none it costs the worker one load for
/// each round, and while the worker is awake it costs the others no system call.
#[repr(align(128))]
pub struct Desk {
    pub(super) jobs: Mutex<Vec<Job>>,
    pub(super) parcels: Mutex<Parcels>,
    /// The packets that the parcels had no room for.
    refused: AtomicU64,
    pub(super) doorbell: Doorbell,
    has_mail: AtomicBool,
    is_asleep: AtomicBool,
    /// Locked after `jobs`, if both are.
    backlog: Mutex<Backlog>,
}

/// Jobs that wait until the worker wakes up for some other reason.
#[derive(Default)]
struct Backlog {
    /// It is asleep, and has no other job.
    is_open: bool,
    jobs: Vec<Job>,
    cost: usize,
}

/// The result of a job, once the worker has done it.
pub struct Pending<T>(mpsc::Receiver<T>);

impl<T> Pending<T> {
    pub fn wait(self) -> T {
        self.0.recv().expect("a worker ends only with the process")
    }
}

impl Desk {
    pub fn new() -> io::Result<Self> {
        let (jobs, parcels, refused, has_mail, is_asleep, backlog) = Default::default();
        Ok(Self { jobs, parcels, refused, doorbell: Doorbell::new()?, has_mail, is_asleep, backlog })
    }

    /// Has the worker do something between two bursts. It forwards nothing meanwhile, so a job must be short.
    pub fn ask<T: Send + 'static>(&self, job: impl FnOnce(&mut Thread) -> T + Send + 'static) -> Pending<T> {
        let (result, pending) = mpsc::sync_channel(1);
        self.tell(move |thread| drop(result.send(job(thread))));
        Pending(pending)
    }

    /// The same for a job that has no result. Gives the number of jobs that wait.
    pub fn tell(&self, job: impl FnOnce(&mut Thread) + Send + 'static) -> usize {
        let mut jobs = lock(&self.jobs);
        jobs.push(Box::new(job));
        lock(&self.backlog).is_open = false;
        let waiting = jobs.len();
        drop(jobs);
        self.notify();
        waiting
    }

    /// The same for a job that only matters to the next frame, and so is no reason to wake an idle worker.
    pub fn leave(&self, cost: usize, job: impl FnOnce(&mut Thread) + Send + 'static) {
        let mut backlog = lock(&self.backlog);
        backlog.cost += cost;
        if backlog.is_open && backlog.cost <= MAX_BACKLOG {
            return backlog.jobs.push(Box::new(job));
        }
        drop(backlog);
        self.tell(job);
    }

    /// Whether it has done all that it was told, and will do all that was left before it touches a frame.
    pub fn is_idle(&self) -> bool {
        lock(&self.backlog).is_open
    }

    pub(super) fn open_backlog(&self) {
        let jobs = lock(&self.jobs);
        *lock(&self.backlog) = Backlog { is_open: jobs.is_empty(), ..Backlog::default() };
    }

    pub(super) fn close_backlog(&self) -> Vec<Job> {
        std::mem::take(&mut *lock(&self.backlog)).jobs
    }

    /// Leaves frames for the worker's engine.
    pub(super) fn hand<'a>(&self, frames: impl Iterator<Item = (&'a [u8], &'a Meta)>) {
        let mut parcels = lock(&self.parcels);
        let lost = frames.filter(|&(bytes, meta)| !parcels.push_share(bytes, *meta));
        let lost = lost.map(|(bytes, meta)| traffic(bytes, meta).packets).sum::<u64>();
        drop(parcels);
        if lost > 0 {
            self.refused.fetch_add(lost, Relaxed);
        }
        self.notify();
    }

    /// Each side sets its own flag before it reads the other's, so at least one of them sees that both are set.
    pub(super) fn notify(&self) {
        self.has_mail.store(true, SeqCst);
        if self.is_asleep.swap(false, SeqCst) {
            self.doorbell.ring();
        }
    }

    /// Calls `sleep`, which must watch the doorbell, unless there is mail.
    pub(super) fn doze(&self, sleep: impl FnOnce()) {
        self.is_asleep.store(true, SeqCst);
        if !self.has_mail.load(SeqCst) {
            sleep();
        }
        self.is_asleep.store(false, SeqCst);
    }

    pub(super) fn has_parcels(&self) -> bool {
        !lock(&self.parcels).is_empty()
    }

    pub(super) fn refused_parcels(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    pub(super) fn take_mail(&self) -> bool {
        self.has_mail.load(Relaxed) && self.has_mail.swap(false, SeqCst)
    }
}
