//! A switch's side of `weir controller`: what it does about [notes](Note).
//!
//! The handlers run on one thread of their own, so they may wait for the workers or for the thread that keeps the
//! tables. A barrier does not wait for them. [`Mailbox::tell`](crate::openflow::Mailbox::tell) sends a note.

mod control;
mod engine;
mod setup;
mod shared;
mod witness;

use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_controller::note::Note;

use super::Daemon;
use crate::openflow::Tidings;

const TICK: Duration = Duration::from_nanos(weir_controller::TICK);

trait Handler {
    /// Once the switch has its ports.
    fn start(&mut self, _daemon: &Arc<Daemon>) {}

    /// Every handler hears every note.
    fn hear(&mut self, _note: &Note, _daemon: &Arc<Daemon>) {}

    /// A controller has become master, or has connected again. It may have missed any note so far.
    fn meet_master(&mut self, _daemon: &Arc<Daemon>) {}

    /// Every [`TICK`] from the first master on, also while there is none.
    fn tick(&mut self, _daemon: &Arc<Daemon>) {}
}

fn handlers() -> Vec<Box<dyn Handler>> {
    vec![
        // In the order in which they hear of things.
        Box::new(witness::Witness::default()),
        Box::new(setup::Outfitter::default()),
        Box::new(shared::Shared::default()),
        Box::new(engine::Engine::default()),
        Box::new(control::ControlRoutes::default()),
    ]
}

impl Daemon {
    /// It never returns. A switch that is in no fabric sleeps here.
    pub fn serve_fabric(self: &Arc<Self>) {
        let (mut handlers, mut next_tick) = (handlers(), None::<Instant>);
        handlers.iter_mut().for_each(|handler| handler.start(self));
        loop {
            let tidings = self.openflow.mailbox.inbox.take(next_tick);
            for handler in &mut handlers {
                match &tidings {
                    Some(Tidings::Note(note)) => handler.hear(note, self),
                    Some(Tidings::NewMaster) => handler.meet_master(self),
                    None => {}
                }
            }
            if next_tick.is_none_or(|due| due <= Instant::now()) {
                handlers.iter_mut().for_each(|handler| handler.tick(self));
                next_tick = Some(Instant::now() + TICK);
            }
        }
    }
}
