//! The queues of a port: which frame leaves next, and when.
//!
//! # Design
//!
//! Three kinds of token bucket pace the frames: the port's rate, and each queue's minimum and maximum. Whenever the port
//! may send, the queues that are behind their minimum take turns. If none is, the highest priority borrows the turn, and
//! queues of one priority borrow equal numbers of bytes. No queue passes its maximum. Each has a small minimum even if
//! it asks for none, since a TCP connection that is starved backs off for a long time afterwards.
//!
//! Within a queue the connections [take turns](fair), and [`codel`] keeps their waits short. A connection is in one queue
//! at a time: when a frame of it comes for another, all that it has waiting goes along. So nothing overtakes, and the new
//! rate holds at once. Memory is bounded for the port as a whole, and the queue that holds the most gives way.

mod codel;
mod fair;
mod pace;
mod plan;

use std::cmp::Reverse;

use weir_wire::Field;
use weir_wire::offload::outer_headers;

use self::fair::{Fair, Waiting};
use self::pace::Pace;
pub use self::plan::{DEFAULT_QUEUE, MAX_PRIORITY, MAX_QUEUES, Plan, PlanError, Queue, Rate, RateError};
use crate::hash::Keys;
use crate::{NEVER, SECOND, Traffic};

/// The bytes of a full frame at the usual MTU.
const FRAME: u64 = 1514;
/// How much unused time a rate makes up for. It covers a thread that wakes late.
const SLACK: u64 = SECOND / 100;
/// One part in this many of the port's rate is divided among the queues, as the least minimum.
const FLOOR: u64 = 50;
/// An offloaded frame that takes longer to send is to be cut up.
const LONGEST_TURN: u64 = SECOND / 1000;
/// A port holds what it sends in a tenth of a second, within these bounds in bytes.
const MEMORY: (u64, u64) = (1 << 20, 32 << 20);

/// In packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// The port's memory was full.
    pub overflowed: u64,
    /// Their connection kept frames waiting for too long.
    pub overdue: u64,
}

impl std::ops::AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.overflowed += other.overflowed;
        self.overdue += other.overdue;
    }
}

/// A queue, and what it has done.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub queue: Queue,
    /// When it was made.
    pub since: u64,
    pub sent: Traffic,
    pub waiting: Traffic,
    pub losses: Losses,
}

struct Class<T> {
    account: Account,
    frames: Fair<T>,
    min: Pace,
    max: Pace,
    /// The scheduler's count of turns when it last had one for its minimum.
    last_turn: u64,
    /// Where it stands among those of its priority, in bytes.
    borrowed: u64,
    /// Its last frame had to wait, so it may be down to its minimum.
    is_slow: bool,
}

pub struct Scheduler<T> {
    rate: Rate,
    pace: Pace,
    /// The default queue is first.
    classes: Vec<Class<T>>,
    turns: u64,
    /// For each priority, where the last borrower stood. A queue that was idle starts from there.
    levels: [u64; MAX_PRIORITY as usize + 1],
    memory: u64,
    keys: Keys,
    losses: Losses,
}

impl<T> Scheduler<T> {
    pub fn new(plan: &Plan, now: u64) -> Self {
        let (pace, classes, levels, losses) = Default::default();
        let mut scheduler =
            Self { rate: plan.rate(), pace, classes, turns: 0, levels, memory: 0, keys: Keys::random(), losses };
        scheduler.follow(plan, now);
        scheduler
    }

    /// Changes to another plan. A queue that stays keeps its account, and the default queue gets the frames of one that goes.
    pub fn follow(&mut self, plan: &Plan, now: u64) {
        let (rate, count) = (plan.rate().bits(), plan.queues().len() as u64);
        self.rate = plan.rate();
        self.pace.set(rate, SLACK, now);
        self.memory = self.memory.max(self.wanted_memory());
        // A queue must not lose what it is due while the others have their turns.
        let (frame, mut earlier) = (self.pace.time_for(FRAME), std::mem::take(&mut self.classes));
        for queue in plan.queues() {
            let kept = earlier.extract_if(.., |class| class.account.queue.id == queue.id).next();
            let mut class = kept.unwrap_or_else(|| Class::new(now));
            let max = queue.max.map_or(rate, Rate::bits);
            let min = queue.min.map_or(0, Rate::bits).max(rate / FLOOR / count).min(max);
            class.min.set(min, 2 * SLACK + count * frame, now);
            class.max.set(max, SLACK + frame, now);
            (class.account.queue, class.borrowed) = (queue.clone(), 0);
            self.classes.push(class);
        }
        self.levels = Default::default();
        earlier.into_iter().for_each(|gone| self.classes[0].frames.take_over_all(gone.frames));
    }

    /// What tells a frame's connection, in one direction, from the others. Fragments go by their addresses alone.
    pub fn connection_of(&self, bytes: &[u8]) -> u64 {
        let (headers, keys) = (outer_headers(bytes), &self.keys);
        let field = |field| headers.key.get(field) as u64;
        let ends = match headers.tuple() {
            Some(tuple) => {
                let has_ports = field(Field::IpFrag) == 0;
                let ports = if has_ports { u64::from(tuple.src_port) << 16 | u64::from(tuple.dst_port) } else { 0 };
                [keys.address(tuple.src), keys.address(tuple.dst), ports << 8 | u64::from(tuple.protocol)]
            }
            None => [Field::EthSrc, Field::EthDst, Field::EthType].map(field),
        };
        ends.into_iter().fold(keys.word(0, headers.key.vlan().into()), |hash, word| keys.word(hash, word))
    }

    /// Whether an offloaded frame may stay in one piece. If not, it would make the queue's rate come in lumps.
    pub fn takes_whole(&self, queue: u32, bytes: u64) -> bool {
        let class = &self.classes[self.position(queue)];
        (if class.is_slow { &class.min } else { &class.max }).time_for(bytes) <= LONGEST_TURN
    }

    /// `traffic` is what the frame amounts to on a wire, and has at least one packet.
    pub fn push(&mut self, queue: u32, connection: u64, frame: T, traffic: Traffic, now: u64) {
        let at = self.position(queue);
        if !self.classes[at].frames.has(connection)
            && let Some(before) = self.classes.iter().position(|class| class.frames.has(connection))
            && let Ok([to, from]) = self.classes.get_disjoint_mut([at, before])
        {
            to.frames.take_over(&mut from.frames, connection);
        }
        self.classes[at].frames.push(connection, Waiting { frame, traffic, since: now });
        // After a change to a lower rate, the bound comes down only once that drops nothing.
        if self.cost() <= self.wanted_memory() / 2 {
            self.memory = self.wanted_memory();
        }
        while self.cost() > self.memory
            && let Some(class) = self.classes.iter_mut().max_by_key(|class| class.frames.cost)
        {
            let mut losses = Losses::default();
            class.frames.shed(&mut losses);
            class.account.losses += losses;
            self.losses += losses;
        }
    }

    /// When [`Scheduler::pop`] has a frame, or [`NEVER`].
    pub fn deadline(&self) -> u64 {
        let waiting = self.classes.iter().filter(|class| !class.frames.is_empty());
        waiting.map(|class| class.max.due().max(self.pace.due())).min().unwrap_or(NEVER)
    }

    /// The next frame, if one may leave now.
    pub fn pop(&mut self, now: u64) -> Option<T> {
        (self.pace.due() <= now).then_some(())?;
        let standing = |class: &Class<T>| class.borrowed.max(self.levels[usize::from(class.account.queue.priority)]);
        let ready = self.classes.iter_mut().filter(|class| !class.frames.is_empty() && class.max.due() <= now);
        let class = ready.min_by_key(|class| match class.min.due() <= now {
            true => (None, class.last_turn),
            false => (Some(Reverse(class.account.queue.priority)), standing(class)),
        })?;
        let mut losses = Losses::default();
        let Waiting { frame, traffic, since } = class.frames.pop(now, &mut losses)?;
        if class.min.due() <= now {
            self.turns += 1;
            class.last_turn = self.turns;
            class.min.charge(traffic.bytes, now);
        } else {
            let level = standing(class);
            self.levels[usize::from(class.account.queue.priority)] = level;
            class.borrowed = level + traffic.bytes;
        }
        class.max.charge(traffic.bytes, now);
        self.pace.charge(traffic.bytes, now);
        class.is_slow = now.saturating_sub(since) > codel::TARGET;
        class.account.sent += traffic;
        class.account.losses += losses;
        self.losses += losses;
        Some(frame)
    }

    /// Takes out all that waits, with each connection's frames in order.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        // At the time 0, none has waited too long.
        let next = |class: &mut Class<T>| class.frames.pop(0, &mut Losses::default());
        std::iter::from_fn(move || Some(self.classes.iter_mut().find_map(next)?.frame))
    }

    /// Those since the last call.
    pub fn take_losses(&mut self) -> Losses {
        std::mem::take(&mut self.losses)
    }

    pub fn rate(&self) -> Rate {
        self.rate
    }

    pub fn accounts(&self) -> Vec<Account> {
        self.classes.iter().map(|class| Account { waiting: class.frames.waiting, ..class.account.clone() }).collect()
    }

    fn position(&self, queue: u32) -> usize {
        self.classes.iter().position(|class| class.account.queue.id == queue).unwrap_or(0)
    }

    fn cost(&self) -> u64 {
        self.classes.iter().map(|class| class.frames.cost).sum()
    }

    fn wanted_memory(&self) -> u64 {
        (self.rate.bits() / 8 / 10).clamp(MEMORY.0, MEMORY.1)
    }
}

impl<T> Class<T> {
    fn new(since: u64) -> Self {
        let (frames, min, max) = Default::default();
        let account = Account { since, ..Account::default() };
        Self { account, frames, min, max, last_turn: 0, borrowed: 0, is_slow: false }
    }
}
