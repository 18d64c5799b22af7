//! What a gateway asks of the workers when its links change.
//!
//! None of it waits for a reload: it takes no lock that the rules or the ports are changed under.

use std::sync::Arc;

use weir_engine::Uplink;

use crate::offload::Lender;
use crate::worker::Thread;
use crate::{Datapath, PAGE};

impl Datapath {
    /// The links that `choose_link()` may take. The workers follow at once, and the kernel has when this returns.
    pub fn set_uplinks(&self, usable: Vec<Uplink>) {
        let usable: Arc<[Uplink]> = usable.into();
        let have_loans = self.crew.ask_each(|| {
            let usable = Arc::clone(&usable);
            move |thread| {
                thread.engine.set_uplinks(usable);
                thread.lender.as_mut().is_some_and(Lender::reroute_all)
            }
        });
        if have_loans.contains(&true) {
            self.crew.review();
        }
    }

    /// When this returns, what is sent to the port waits, and the kernel sends nothing to it. Each worker keeps 4,096
    /// frames or 8 MB, and counts those that come after as lost.
    pub fn hold(&self, port: u32) {
        if self.crew.ask_each(|| move |thread| thread.hold(port)).contains(&true) {
            self.crew.revise(|| |_| ());
        }
    }

    /// Sends what has waited, in order and ahead of all that comes later.
    pub fn release(&self, port: u32) {
        self.crew.ask_each(|| move |thread| thread.release(port));
    }

    /// [Ends](weir_engine::Worker::end_connections) the connections whose `ct_label` is `wanted`, in the kernel too, a page
    /// at a time between bursts. Gives how many.
    pub fn end_connections(&self, wanted: impl Fn(u128) -> bool + Send + Sync + 'static) -> usize {
        let (wanted, mut ended) = (Arc::new(wanted), 0);
        for desk in &*self.crew.desks {
            let mut next = Some(0);
            while let Some(start) = next {
                let wanted = Arc::clone(&wanted);
                let end = move |thread: &mut Thread| {
                    thread.engine_now();
                    let done = thread.engine.end_connections((start, PAGE), &*wanted, &mut thread.outputs.outbox);
                    thread.outputs.deliver(&[]);
                    done
                };
                let count;
                (count, next) = desk.ask(end).wait();
                ended += count;
            }
        }
        ended
    }
}
