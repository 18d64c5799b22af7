//! Runs the steps for which a thread lacks the capabilities.
//!
//! The deputy only starts a thread for each, which inherits them. So a slow reload holds up no other step, and there are
//! never more of those threads than of callers.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::{Capabilities, give_up_all_but};

static DEPUTY: OnceLock<Sender<Errand>> = OnceLock::new();

struct Errand {
    /// It lies on the stack of a caller, who waits until this errand has been dropped.
    step: *mut (dyn FnMut() + Send),
    _done: Sender<()>,
}

// SAFETY: what it points to may be sent, and its owner does not touch it meanwhile.
unsafe impl Send for Errand {}

impl Errand {
    fn run(self) {
        // SAFETY: the step is alive and is this thread's alone until `self` is dropped, after the call.
        unsafe { (*self.step)() }
    }
}

/// To be called before the daemon's other threads are started, which from now on [keep](super::keep) only what they need.
pub fn appoint_deputy(duties: Capabilities) -> io::Result<()> {
    if !rustix::thread::capabilities(None)?.permitted.is_empty() {
        // Else any process of this user could trace a thread that has no capabilities, and so reach those that have.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    let (deputy, errands) = mpsc::channel::<Errand>();
    crate::spawn("weir-deputy".into(), move || {
        // Where this is forbidden, the main thread finds that too, and says so.
        let _ = give_up_all_but(duties);
        for errand in errands {
            // If there is no thread to be had, the caller tries by itself.
            let _ = thread::Builder::new().name("weir-errand".into()).spawn(move || errand.run());
        }
    })?;
    DEPUTY.set(deputy).map_err(|_| io::Error::other("there is a deputy already"))
}

pub(super) fn is_appointed() -> bool {
    DEPUTY.get().is_some()
}

/// Does `work` with the deputy's capabilities, and waits for it. Without a deputy, the caller's have to do.
pub fn entrust<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let (mut work, mut outcome) = (Some(work), None);
    let mut step = || {
        if let Some(work) = work.take() {
            outcome = Some(panic::catch_unwind(AssertUnwindSafe(work)));
        }
    };
    if let Some(deputy) = DEPUTY.get() {
        let (borrowed, (_done, finished)) = (&raw mut step as *mut (dyn FnMut() + Send + '_), mpsc::channel());
        // SAFETY: only the lifetime changes. Nothing is ever sent on the channel, so the wait below lasts until the errand
        // has been dropped, run or not.
        let step =
            unsafe { std::mem::transmute::<*mut (dyn FnMut() + Send + '_), *mut (dyn FnMut() + Send)>(borrowed) };
        drop(deputy.send(Errand { step, _done }));
        let _ = finished.recv();
    }
    step();
    outcome.expect("the step has run by now").unwrap_or_else(|cause| panic::resume_unwind(cause))
}
