//! How other threads reach the controller.

use std::any::Any;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use mio::Waker;
use weir_controller::events::Details;
use weir_controller::{Controller, Report};

use super::switchboard::Switchboard;

pub(super) type Job = Box<dyn FnOnce(&mut Switchboard) + Send>;

#[derive(Clone)]
pub struct Handle {
    pub(super) jobs: mpsc::Sender<Job>,
    pub(super) waker: Arc<Waker>,
}

impl Handle {
    /// The question is also given the time. Switches wait while it is answered. Never from the switchboard's thread.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Controller, u64) -> T + Send + 'static,
    ) -> Result<T> {
        self.ask_board(|board| {
            let now = board.clock.now();
            question(&mut board.controller, now)
        })
    }

    /// For the event log. It does not wait.
    pub fn report(&self, details: &impl Details) {
        let report = Report::event(details);
        self.post(move |board| board.controller.report(report));
    }

    /// Returns once the connections are closed, and the last events are on their way.
    pub(super) fn close(&self) {
        // It fails only if that has been done.
        let _ = self.ask_board(Switchboard::close);
    }

    pub(super) fn ask_board<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Switchboard) -> T + Send + 'static,
    ) -> Result<T> {
        // One type of channel serves all questions, since each would be compiled anew.
        let (tell, answer) = mpsc::channel::<Box<dyn Any + Send>>();
        self.post(move |board| drop(tell.send(Box::new(question(board)))));
        answer.recv().ok().and_then(|answer| Some(*answer.downcast().ok()?)).context("the controller has stopped")
    }

    fn post(&self, job: impl FnOnce(&mut Switchboard) + Send + 'static) {
        // Should either fail, the job is dropped or done at the next tick.
        let _ = (self.jobs.send(Box::new(job)), self.waker.wake());
    }
}
