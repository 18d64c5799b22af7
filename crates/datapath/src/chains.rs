//! Service chains, from the control side. The [workers](crate::worker) take the packets through them.

use std::ops::Range;
use std::sync::{Arc, Barrier};

use weir_chain::steer::{Notice, Report, Setup};
use weir_engine::Pipeline;

use crate::worker::Thread;
use crate::{Datapath, Recalls, lock};

/// The numbers of functions' interfaces, and of the tunnels between servers' chains. No flow can name one.
///
/// The engine knows nothing of such a port, and the kernel path passes nothing by it, with or without a daemon. Only the
/// first worker reads it, so that what a function sends keeps its order across connections.
pub const CHAIN_PORTS: Range<u32> = 100_001..200_000;

/// Workers call it, so it must never wait.
pub type NoticeSink = Box<dyn FnMut(Notice) + Send>;

#[inline]
pub fn is_chain_port(number: u32) -> bool {
    CHAIN_PORTS.contains(&number)
}

impl Datapath {
    /// Until then, notices are thrown away.
    pub fn set_notices(&self, sink: NoticeSink) {
        lock(&self.crew.chains).notices = sink;
    }

    /// As [`Datapath::install`], and changes the chains in the same moment: no packet meets one of them old and the other
    /// new. The workers wait for each other meanwhile.
    pub fn install_with_chains(&self, pipeline: &Arc<Pipeline>, setup: Setup) -> Recalls {
        let (setup, meeting) = (Arc::new(setup), Arc::new(Barrier::new(self.crew.desks.len())));
        self.install_by(pipeline, || {
            let (setup, meeting) = (Arc::clone(&setup), Arc::clone(&meeting));
            move |thread: &mut Thread| thread.change_chains(&setup, &meeting)
        })
    }

    pub fn chains(&self) -> Report {
        lock(&self.crew.chains).steering.report()
    }
}
