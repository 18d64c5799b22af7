//! Takes over from an earlier daemon, and hands on to a later one.
//!
//! The kernel table is found through the programs on the ports. If this daemon can use it as it is, the connections in
//! it flow throughout: the engine gets them from their slots before any port is opened, and the rules review them once all
//! are. Otherwise the ports are shut first, and the connections are only copied.

use std::io;
use std::sync::Arc;

use weir_engine::tier::ConnectionId;
use weir_engine::{Record, Switch};

use crate::clock::Clock;
use crate::kernel::outwait_programs;
use crate::offload::{KernelPath, Maps, Table};
use crate::worker::{Crew, Thread};
use crate::{Datapath, Interface, Leftover, Options, PAGE, is_chain_port, lock};

pub struct Inheritance {
    pub leftovers: Vec<Leftover>,
    pub kernel: Option<Arc<KernelPath>>,
    /// Each with its place, if it is still in the kernel.
    pub connections: Vec<(Record, Option<u32>)>,
    pub offload_error: Option<String>,
    pub adoption_error: Option<String>,
}

impl Inheritance {
    pub fn take(options: &Options, clock: Clock) -> io::Result<Self> {
        let leftovers = Leftover::find(&options.name)?;
        let earlier = leftovers.iter().find_map(|leftover| leftover.program).map(Maps::of_program).transpose();
        let adoption_error = earlier.as_ref().err().map(ToString::to_string);
        let (earlier, slots) = (earlier.unwrap_or_default(), options.offload.as_ref().map(|offload| offload.slots));
        // Failing open needs the programs, even with no connection for them.
        let slots = slots.or(options.fails_open.then_some(0));
        let usable = earlier.as_ref().filter(|maps| slots.map(KernelPath::places_for) == Some(maps.places()));
        let (kernel, offload_error) = match slots.map(|slots| KernelPath::load(slots, usable, clock)) {
            Some(Err(error)) if options.fails_open => {
                return Err(io::Error::other(format!("failing open needs eBPF, which is unavailable: {error}")));
            }
            Some(Err(error)) => (None, Some(error.to_string())),
            loaded => (loaded.transpose()?.map(Arc::new), None),
        };
        if let Some(kernel) = &kernel {
            let switched = leftovers.iter().filter(|leftover| !is_chain_port(leftover.number));
            kernel.table.configure(options.fails_open, switched.map(|leftover| leftover.isolation.index))?;
        }
        let connections = match kernel.as_ref().filter(|_| usable.is_some()) {
            Some(kernel) => kernel
                .table
                .active_places()
                .filter_map(|place| Some((kernel.table.record(place)?, Some(place))))
                .collect(),
            None => {
                leftovers.iter().try_for_each(|leftover| leftover.isolation.shut())?;
                let table = earlier.inspect(|_| outwait_programs()).map(|maps| Table::open(maps, clock)).transpose()?;
                table
                    .iter()
                    .flat_map(|table| table.active_places().filter_map(|place| Some((table.record(place)?, None))))
                    .collect()
            }
        };
        Ok(Self { leftovers, kernel, connections, offload_error, adoption_error })
    }
}

/// By worker, the connections that it has again, each with its place if it has one.
pub type Adopted = Vec<Vec<(ConnectionId, Option<u32>)>>;

/// A connection that the engine cannot take loses its place.
pub fn restore(
    crew: &Crew,
    switch: &Switch,
    connections: Vec<(Record, Option<u32>)>,
    kernel: Option<&KernelPath>,
) -> Adopted {
    let mut shares = vec![Vec::new(); crew.desks.len()];
    let owners = Record::owners(connections.iter().map(|(record, _)| record), switch);
    connections.into_iter().zip(owners).for_each(|(connection, owner)| shares[owner].push(connection));
    let mut shares = shares.into_iter();
    crew.ask_each(|| {
        let (share, table) = (shares.next().unwrap_or_default(), kernel.map(|kernel| Arc::clone(&kernel.table)));
        move |thread: &mut Thread| {
            let engine = thread.engine_now();
            let restore = |(mut record, place): (Record, Option<u32>)| {
                let Some((table, place)) = table.as_ref().zip(place) else {
                    return Some((engine.restore(&record)?, None));
                };
                // The engine adds the kernel's share when it holds the connection.
                record.set_progress(&table.engine_progress(place));
                let id = engine.restore(&record).or_else(|| {
                    table.vacate(place);
                    None
                })?;
                engine.hold(id, place);
                Some((id, Some(place)))
            };
            share.into_iter().filter_map(restore).collect()
        }
    })
}

impl Datapath {
    /// The ports of an earlier daemon that are still attached and not yet added, each with whether it was added late.
    pub fn leftovers(&self) -> Vec<(u32, Interface, bool)> {
        lock(&self.ports).leftovers.iter().map(|one| (one.number, one.interface.clone(), one.is_late)).collect()
    }

    /// Brings back saved connections, before any port is added. Returns how many were neither expired nor here already.
    pub fn restore(&self, mut records: Vec<Record>) -> usize {
        // These count only if the kernel's table is gone or unreadable, and it went on after they were saved.
        records.iter_mut().filter(|record| record.was_held()).for_each(Record::forget_windows);
        let connections = records.into_iter().map(|record| (record, None)).collect();
        restore(&self.crew, &self.switch, connections, None).iter().map(Vec::len).sum()
    }

    /// To be called once the ports are added. Returns the number of connections that came from the kernel, and the
    /// interfaces that are no longer ports.
    pub fn finish_start(&self) -> io::Result<(usize, Vec<Interface>)> {
        let (adopted, clock) = (std::mem::take(&mut *lock(&self.adopted)), self.crew.clock);
        let (count, mut shares) = (adopted.iter().map(Vec::len).sum(), adopted.into_iter());
        self.crew.revise(|| {
            let held = shares.next().into_iter().flatten().filter_map(|(id, place)| Some((id, place?)));
            move |Thread { lender, engine, .. }: &mut Thread| {
                held.for_each(|(id, place)| {
                    lender.iter_mut().for_each(|lender| lender.adopt(engine, id, place, clock.now()))
                });
            }
        });
        Ok((count, lock(&self.ports).finish_start(self.fails_open)?))
    }

    /// Stops the engine's forwarding, and leaves the ports attached and the kernel's connections flowing.
    pub fn leave(&self) {
        lock(&self.ports).leave();
        self.crew.ask_each(|| Thread::credit_kernel);
    }

    /// Every connection, a page at a time.
    pub fn records(&self) -> impl Iterator<Item = Vec<Record>> {
        self.crew.desks.iter().flat_map(|desk| {
            let mut next = Some(0);
            std::iter::from_fn(move || {
                let start = next?;
                let page;
                (page, next) = desk.ask(move |thread| thread.engine_now().records(start, 16 * PAGE)).wait();
                Some(page)
            })
        })
    }
}
