//! Messages that are sent only once switches have confirmed what came before.

use std::collections::{BTreeMap, VecDeque};

use weir_engine::SECOND;
use weir_openflow::message::Body;

use crate::Dpid;

/// After this time a message goes, whoever has not confirmed.
pub const PATIENCE: u64 = SECOND;
/// Of each kind. The oldest then goes at once.
const MAX_WAITING: usize = 1 << 16;

pub struct Letter {
    pub to: Dpid,
    pub body: Body,
    /// The round whose program it needs, or 0.
    pub round: u64,
    pub since: u64,
}

#[derive(Default)]
pub struct Waiting {
    for_programs: VecDeque<Letter>,
    /// By number, each with the count of switches that it waits for.
    for_switches: BTreeMap<u64, (Letter, usize)>,
    last: u64,
    queues: BTreeMap<Dpid, Queue>,
    ready: Vec<Letter>,
}

/// The letters that wait for one switch. It has one barrier at a time, so that many share each when it is slow.
#[derive(Default)]
struct Queue {
    at_barrier: Vec<u64>,
    next: VecDeque<u64>,
}

impl Waiting {
    pub fn for_programs(&mut self, letter: Letter) {
        self.for_programs.push_back(letter);
    }

    pub fn for_switches(&mut self, switches: &[Dpid], letter: Letter) {
        if switches.is_empty() {
            return self.ready.push(letter);
        }
        self.last += 1;
        switches.iter().for_each(|&switch| self.queues.entry(switch).or_default().next.push_back(self.last));
        self.for_switches.insert(self.last, (letter, switches.len()));
    }

    /// The switches that must now be sent a barrier.
    pub fn barriers(&mut self) -> Vec<Dpid> {
        let oldest = self.for_switches.first_key_value().map_or(u64::MAX, |(&number, _)| number);
        let mut due = Vec::new();
        self.queues.retain(|&switch, queue| {
            while queue.next.pop_front_if(|number| *number < oldest).is_some() {}
            if queue.at_barrier.is_empty() && !queue.next.is_empty() {
                queue.at_barrier.extend(queue.next.drain(..));
                due.push(switch);
            }
            !queue.at_barrier.is_empty()
        });
        due
    }

    pub fn confirmed(&mut self, switch: Dpid) {
        let numbers = self.queues.get_mut(&switch).map(|queue| std::mem::take(&mut queue.at_barrier));
        self.count(numbers.unwrap_or_default());
    }

    pub fn left(&mut self, switch: Dpid) {
        let Queue { at_barrier, next } = self.queues.remove(&switch).unwrap_or_default();
        self.count(at_barrier.into_iter().chain(next));
    }

    /// `is_through` says whether all switches have been through a round.
    pub fn take_due(&mut self, is_through: impl Fn(u64) -> bool, now: u64) -> Vec<Letter> {
        let (mut due, mut known) = (std::mem::take(&mut self.ready), 0);
        let is_overdue = |letter: &Letter, count| now >= letter.since + PATIENCE || count > MAX_WAITING;
        while let Some((letter, _)) = self.for_switches.values().next()
            && is_overdue(letter, self.for_switches.len())
        {
            due.extend(self.for_switches.pop_first().map(|(_, (letter, _))| letter));
        }
        while let Some(letter) = self.for_programs.front() {
            if letter.round <= known || is_through(letter.round) {
                known = letter.round;
            } else if !is_overdue(letter, self.for_programs.len()) {
                break;
            }
            due.extend(self.for_programs.pop_front());
        }
        due
    }

    fn count(&mut self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            let Some((_, missing)) = self.for_switches.get_mut(&number) else { continue };
            *missing -= 1;
            if *missing == 0 {
                self.ready.extend(self.for_switches.remove(&number).map(|(letter, _)| letter));
            }
        }
    }
}
