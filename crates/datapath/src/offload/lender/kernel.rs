//! What only loans to the kernel need: exits, gates, and adoption after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_engine::tier::{ConnectionId, Route, Sighting};
use weir_engine::{Side, Worker};
use weir_offload::Config;

use super::{Afterwards, Borrower, Lender, Pool};
use crate::offload::Exit;
use crate::offload::gates::{Gates, Lane};
use crate::offload::layout::Entry;
use crate::offload::table::{KernelTier, Table};

/// A side gets a new route once this many of its packets in a row have not fitted the old one.
const MAX_STRAYS: u8 = 3;

pub struct Kernel {
    pub table: Arc<Table>,
    pub exits: BTreeMap<u32, Exit>,
    /// The ports to which nothing may be sent for now.
    pub held: BTreeSet<u32>,
    gates: Gates,
}

impl Lender {
    pub fn new(table: &Arc<Table>, config: Config, engine: &mut Worker) -> Self {
        engine.set_tier(Box::new(KernelTier(Arc::clone(table))));
        let (exits, held, gates) = Default::default();
        let kernel = Kernel { table: Arc::clone(table), exits, held, gates };
        Self::with(Borrower::Kernel(kernel), vec![Pool::new(config)], engine)
    }

    pub fn in_kernel(&self) -> usize {
        if self.borrower.is_kernel() { self.places.len() } else { 0 }
    }

    /// The loans must be [reviewed](Lender::distrust_all) afterwards.
    pub fn set_exit(&mut self, port: u32, exit: Option<Exit>) {
        if let Borrower::Kernel(Kernel { exits, .. }) = &mut self.borrower {
            exits.remove(&port);
            exits.extend(exit.map(|exit| (port, exit)));
        }
    }

    /// No route to a held port is made. Those that [exist](Lender::sends_to) must be reviewed.
    pub fn set_held(&mut self, port: u32, is_held: bool) {
        if let Borrower::Kernel(Kernel { held, .. }) = &mut self.borrower {
            _ = if is_held { held.insert(port) } else { held.remove(&port) };
        }
    }

    /// A loan that is yet to be reviewed after a restart may send anywhere.
    pub fn sends_to(&self, port: u32) -> bool {
        let mut routes = self.loans.values().filter(|loan| loan.recall.is_none()).map(|loan| &loan.routes);
        routes.any(|both| both.iter().all(Option::is_none) || both.iter().flatten().any(|one| one.leaves.port == port))
    }

    /// Takes over a connection that an earlier daemon left in the kernel, and that the engine holds again. It must be
    /// reviewed next. What it has carried meanwhile counts for the connection alone.
    pub fn adopt(&mut self, engine: &mut Worker, id: ConnectionId, place: u32, now: u64) {
        let Borrower::Kernel(Kernel { table, exits, .. }) = &self.borrower else { return };
        let port_of = |entry: Entry| exits.iter().find(|(_, exit)| exit.ifindex == entry.key.ifindex);
        let envelopes = table.slot(place).entries().map(|entry| Some(entry?.envelope(*port_of(entry?)?.0)));
        for (side, envelope) in Side::BOTH.into_iter().zip(&envelopes) {
            envelope.inspect(|envelope| engine.learn_sender(id, side, envelope));
        }
        self.begin(place, (id, 0), envelopes, now);
        // Connections have new owners, and this worker may have got more than its share.
        if self.pools[0].taken > self.pools[0].slots {
            self.recall(place, Afterwards::Stay, now);
        }
    }

    /// Notices a side whose packets no longer look as they did, or that the kernel does not have yet.
    pub(super) fn check_fit(
        &mut self,
        engine: &mut Worker,
        place: u32,
        &Sighting { side, envelope, .. }: &Sighting,
        now: u64,
    ) {
        let Borrower::Kernel(Kernel { table, .. }) = &self.borrower else { return };
        let Some(loan) = self.loans.get_mut(&place).filter(|loan| loan.recall.is_none()) else { return };
        let (at, id) = (side as usize, loan.id);
        let (strays, forwarded) = (&mut loan.strays[at], table.progress(place).traffic[at].packets);
        if loan.routes[at].as_ref().is_some_and(|route| route.fits(&envelope)) {
            return *strays = (0, forwarded);
        }
        *strays = (if strays.1 == forwarded { strays.0.saturating_add(1) } else { 1 }, forwarded);
        if strays.0 < MAX_STRAYS || self.is_refused(id, now) || !engine.is_held_in(id, place) {
            return;
        }
        self.refuse(id, now);
        if self.plan(engine, id, side, envelope).is_some() {
            self.loans.entry(place).and_modify(|loan| loan.envelopes[at] = Some(envelope));
            self.recall(place, Afterwards::Return, now);
        }
    }

    fn lanes(&self, place: u32) -> [Option<Lane>; 2] {
        let lane = |route: &Route| Lane { port: route.arrives.port, worker: route.steered_to };
        self.loans.get(&place).map_or([None; 2], |loan| loan.routes.each_ref().map(|route| route.as_ref().map(lane)))
    }

    pub(super) fn await_gates(&mut self, place: u32) {
        let lanes = self.lanes(place);
        let Some((gates, table)) = self.gates() else { return };
        for (side, lane) in lanes.into_iter().enumerate().filter(|_| table.is_active(place)) {
            lane.inspect(|&lane| gates.add(table, lane, (place, side)));
        }
    }

    pub(super) fn forget_gates(&mut self, place: u32) {
        let lanes = self.lanes(place);
        let Some((gates, _)) = self.gates() else { return };
        for (side, lane) in lanes.into_iter().enumerate() {
            lane.inspect(|&lane| gates.remove(lane, (place, side)));
        }
    }

    #[inline]
    pub fn gates(&mut self) -> Option<(&mut Gates, &Table)> {
        if let Borrower::Kernel(Kernel { gates, table, .. }) = &mut self.borrower { Some((gates, table)) } else { None }
    }

    /// Makes the acknowledgements of the connections that wait on a lane wait too, so that their senders pause.
    pub fn hold_back_answers(&mut self, lane: Lane) {
        let waiting: Vec<_> = self.gates().into_iter().flat_map(|(gates, _)| gates.waiting_on(lane)).collect();
        for (place, side) in waiting {
            let back = self.lanes(place)[1 - side];
            let Some((gates, table)) = self.gates() else { return };
            let Some(traffic) = table.record(place).map(|record| record.progress().traffic) else { continue };
            if let Some(back) = back.filter(|_| traffic[1 - side].bytes < traffic[side].bytes) {
                gates.close(table, back, (place, 1 - side));
            }
        }
    }
}
