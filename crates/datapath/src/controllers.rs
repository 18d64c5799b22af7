//! What controllers ask of the datapath, besides new tables.

use weir_engine::{PacketOut, PortConfig, TableCounters};
use weir_wire::{Frame, Meta};

use crate::privileges;
use crate::worker::Thread;
use crate::{Datapath, PortError, PortLink, UpcallSink, lock};

/// With this many jobs waiting for a worker, a packet-out waits until they are done.
const MAX_BACKLOG: usize = 1024;

impl Datapath {
    /// Gives each worker a sink. Until then, upcalls are thrown away.
    pub fn set_upcalls(&self, make_sink: impl Fn() -> UpcallSink) {
        self.crew.ask_each(|| {
            let sink = make_sink();
            move |thread| thread.outputs.upcalls = sink
        });
    }

    /// Has the owner of the packet's connection run it, after all earlier jobs. Waits only if that worker is far behind.
    pub fn send(&self, mut packet: PacketOut) {
        let owner = self.switch.owner_of(&Frame::new(&mut packet.frame, 0, Meta::default())).unwrap_or(0);
        let desk = &self.crew.desks[owner];
        if desk.tell(move |thread| thread.send(&packet)) >= MAX_BACKLOG {
            desk.ask(|_| ()).wait();
        }
    }

    /// By table, with what the kernel has forwarded. The counters of groups are then up to date too.
    pub fn table_counters(&self) -> Vec<TableCounters> {
        let read = |thread: &mut Thread| {
            thread.credit_kernel();
            thread.engine.table_counters()
        };
        let add = |mut sums: Vec<TableCounters>, share: Vec<TableCounters>| {
            for (sum, part) in sums.iter_mut().zip(share) {
                (sum.lookups, sum.matches) = (sum.lookups + part.lookups, sum.matches + part.matches);
            }
            sums
        };
        self.crew.ask_each(|| read).into_iter().reduce(add).unwrap_or_default()
    }

    /// When this returns, the workers and the kernel keep to it. A change of the link's state is reported as any other.
    pub fn configure_port(&self, number: u32, config: PortConfig) -> Result<PortLink, PortError> {
        privileges::entrust(|| lock(&self.ports).set_config(number, config))
    }
}
