//! A port's queues, as its workers share them.
//!
//! Every worker puts its frames in, behind one lock. Only one, the *keeper*, takes them out and sends them: frames that
//! left by several sockets could overtake each other in the kernel or the NIC.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use arrayvec::ArrayVec;
use weir_engine::NEVER;
use weir_engine::queues::{Account, Losses, Plan, Rate, Scheduler};
use weir_wire::offload::Segmentation;
use weir_wire::{Checksum, Meta};

use super::egress::segments;
use super::{BURST, Egress, PortCounters, PortDrop, one_packet};
use crate::lock;

/// How many bursts the keeper sends before it looks at its ports again.
const BURSTS: usize = 48;

type Held = (Box<[u8]>, Meta);

/// The queues of one port, and what they have done.
#[derive(Clone, Debug)]
pub struct PortQueues {
    pub port: u32,
    pub rate: Rate,
    /// The default queue is first.
    pub queues: Vec<Account>,
}

pub struct Shaper {
    pub keeper: usize,
    /// None once the port has lost its queues.
    scheduler: Mutex<Option<Scheduler<Held>>>,
    /// The scheduler's, so that the keeper needs no lock to see that nothing is due.
    deadline: AtomicU64,
}

impl Shaper {
    pub fn new(plan: &Plan, keeper: usize, now: u64) -> Self {
        Self { keeper, scheduler: Mutex::new(Some(Scheduler::new(plan, now))), deadline: AtomicU64::new(NEVER) }
    }

    pub fn deadline(&self) -> u64 {
        self.deadline.load(SeqCst)
    }

    /// The keeper has to be woken afterwards.
    pub fn follow(&self, plan: &Plan, now: u64) {
        if let Some(scheduler) = &mut *lock(&self.scheduler) {
            scheduler.follow(plan, now);
            self.deadline.store(scheduler.deadline(), SeqCst);
        }
    }

    pub fn report(&self, port: u32) -> Option<PortQueues> {
        lock(&self.scheduler).as_ref().map(|it| PortQueues { port, rate: it.rate(), queues: it.accounts() })
    }

    /// True if the keeper has to wake earlier than it thinks.
    #[inline(never)]
    pub fn take<'a>(
        &self,
        frames: impl Iterator<Item = (&'a [u8], &'a Meta)>,
        now: u64,
        egress: &mut Egress,
        counters: &mut PortCounters,
    ) -> bool {
        let Some(scheduler) = &mut *lock(&self.scheduler) else {
            egress.send(frames, counters);
            return false;
        };
        for (bytes, meta) in frames {
            let (connection, plan) = (scheduler.connection_of(bytes), Segmentation::of(bytes, meta));
            let traffic = plan.as_ref().map_or_else(|| one_packet(bytes), |plan| segments(plan, bytes));
            let Some(plan) = plan.filter(|_| !scheduler.takes_whole(meta.queue, traffic.bytes)) else {
                scheduler.push(meta.queue, connection, (bytes.into(), *meta), traffic, now);
                continue;
            };
            let finished = Meta { checksum: Checksum::Valid, segment_size: 0, ..*meta };
            for index in 0..traffic.packets as usize {
                let mut packet = Vec::with_capacity(plan.longest(bytes));
                plan.cut(bytes, index, &mut packet);
                let traffic = one_packet(&packet);
                scheduler.push(meta.queue, connection, (packet.into(), finished), traffic, now);
            }
        }
        count(scheduler.take_losses(), counters);
        let deadline = scheduler.deadline();
        deadline < self.deadline.swap(deadline, SeqCst)
    }

    /// Sends what is due. For the keeper alone.
    pub fn release(&self, now: u64, egress: &mut Egress, counters: &mut PortCounters) {
        for _ in (0..BURSTS).take_while(|_| self.deadline() <= now) {
            let mut burst = ArrayVec::<_, BURST>::new();
            if let Some(scheduler) = &mut *lock(&self.scheduler) {
                burst.extend(std::iter::from_fn(|| scheduler.pop(now)).take(BURST));
                count(scheduler.take_losses(), counters);
                self.deadline.store(scheduler.deadline(), SeqCst);
            }
            send(&burst, egress, counters);
        }
    }

    /// Sends all that waits. For the keeper alone. The lock holds the other workers' next frames back meanwhile.
    pub fn close(&self, egress: &mut Egress, counters: &mut PortCounters) {
        let mut scheduler = lock(&self.scheduler);
        send(&Vec::from_iter(scheduler.iter_mut().flat_map(Scheduler::drain)), egress, counters);
        *scheduler = None;
        self.deadline.store(NEVER, SeqCst);
    }
}

fn send(frames: &[Held], egress: &mut Egress, counters: &mut PortCounters) {
    egress.send(frames.iter().map(|(bytes, meta)| (&**bytes, meta)), counters);
}

fn count(losses: Losses, counters: &mut PortCounters) {
    PortDrop::of_queue(losses).into_iter().for_each(|(reason, packets)| counters.lose(reason, packets));
}
