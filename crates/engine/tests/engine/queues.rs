//! A port's queues on a simulated link, and the actions that choose one.

use std::collections::BTreeMap;

use proptest::prelude::*;
use weir_engine::queues::{Plan, PlanError, Queue, Rate, Scheduler};
use weir_engine::{NEVER, Note, SECOND, Traffic};
use weir_wire::build::Draft;
use weir_wire::fragment;

use crate::rig::*;

const MILLI: u64 = SECOND / 1000;
const FULL: u64 = 1514;
/// In place of a connection: each frame has a new one.
const SCATTERED: u64 = 0;

/// Each queue is its number, minimum, maximum and priority. An empty rate is none.
fn plan(rate: &str, queues: &[(u32, &str, &str, u8)]) -> Plan {
    let mut plan = Plan::new(rate.parse().unwrap());
    for &(id, min, max, priority) in queues {
        plan.add(Queue { id, name: None, min: min.parse().ok(), max: max.parse().ok(), priority }).unwrap();
    }
    plan
}

/// It sends at its rate whatever becomes of its frames.
#[derive(Clone, Copy)]
struct Sender {
    queue: u32,
    connection: u64,
    megabits: f64,
    bytes: u64,
}

fn sender(queue: u32, connection: u64, megabits: f64) -> Sender {
    Sender { queue, connection, megabits, bytes: FULL }
}

#[derive(Clone, Copy, Debug, Default)]
struct Outcome {
    megabits: f64,
    longest_wait: u64,
}

struct Link {
    /// A frame is its sender, its length and when it came.
    scheduler: Scheduler<(usize, u64, u64)>,
    now: u64,
    /// How long after a deadline the link is looked at.
    lateness: u64,
}

impl Link {
    fn new(plan: &Plan) -> Self {
        Self { scheduler: Scheduler::new(plan, SECOND), now: SECOND, lateness: 0 }
    }

    /// Fails if a sender's frames leave out of order.
    fn run<const N: usize>(&mut self, seconds: f64, senders: [Sender; N]) -> [Outcome; N] {
        let (end, mut next) = (self.now + (seconds * 1e9) as u64, [self.now; N]);
        let (mut outcomes, mut latest) = ([Outcome::default(); N], [0; N]);
        while self.now < end {
            for (at, Sender { queue, connection, megabits, bytes }) in senders.into_iter().enumerate() {
                while next[at] <= self.now {
                    let key = if connection == SCATTERED { next[at] } else { connection };
                    self.scheduler.push(queue, key, (at, bytes, next[at]), Traffic { packets: 1, bytes }, self.now);
                    next[at] += (bytes as f64 * 8e3 / megabits) as u64;
                }
            }
            while let Some((at, bytes, came)) = self.scheduler.pop(self.now) {
                assert!(came >= std::mem::replace(&mut latest[at], came) || senders[at].connection == SCATTERED);
                outcomes[at].megabits += bytes as f64 * 8e-6 / seconds;
                outcomes[at].longest_wait = outcomes[at].longest_wait.max(self.now - came);
            }
            assert!(self.scheduler.deadline() > self.now);
            self.now = next.into_iter().fold(self.scheduler.deadline(), u64::min) + self.lateness;
        }
        outcomes
    }
}

#[track_caller]
fn assert_rates<const N: usize>(outcomes: [Outcome; N], expected: [f64; N], percent: f64) {
    let is_near = |(got, wanted): (&Outcome, f64)| (got.megabits / wanted - 1.0).abs() * 100.0 <= percent;
    assert!(outcomes.iter().zip(expected).all(is_near), "{outcomes:?} is not {expected:?}");
}

fn one_and_nine() -> Plan {
    plan("10M", &[(1, "1M", "", 0), (2, "9M", "", 0)])
}

#[test]
fn minimums_hold_beside_a_flood_and_for_a_thread_that_wakes_late() {
    for lateness in [0, 8 * MILLI] {
        let mut link = Link { lateness, ..Link::new(&one_and_nine()) };
        let greedy = [sender(1, 1, 12.0), sender(2, 2, 12.0)];
        link.run(0.5, greedy);
        assert_rates(link.run(5.0, greedy), [1.0, 9.0], 1.0);
        let [one, nine, flood] = link.run(5.0, [sender(1, 1, 1.1), sender(2, 2, 9.5), sender(0, SCATTERED, 50.0)]);
        assert_rates([one, nine], [1.0, 9.0], 1.5);
        assert_rates([flood], [0.2 / 3.0], 10.0);
    }
}

#[test]
fn a_queue_borrows_up_to_its_maximum() {
    assert_rates(Link::new(&one_and_nine()).run(5.0, [sender(1, 1, 20.0), sender(2, 2, 3.0)]), [7.0, 3.0], 1.0);
    let mut capped = Link::new(&plan("10M", &[(1, "1M", "2M", 7)]));
    assert_rates(capped.run(5.0, [sender(1, 1, 20.0)]), [2.0], 1.0);
    assert_rates(capped.run(5.0, [sender(1, 1, 20.0), sender(77, 2, 20.0)]), [2.0, 8.0], 1.0);
}

#[test]
fn what_is_spare_goes_by_priority_and_then_in_equal_bytes_and_none_starves() {
    let mut link = Link::new(&plan("10M", &[(1, "1M", "", 0), (2, "1M", "", 1), (3, "2M", "", 1)]));
    let senders =
        [sender(0, 9, 12.0), sender(1, 1, 12.0), Sender { bytes: 500, ..sender(2, 2, 12.0) }, sender(3, 3, 12.0)];
    let [lowest, rest @ ..] = link.run(5.0, senders);
    assert_rates(rest, [1.0, 3.975, 4.975], 1.5);
    assert_rates([lowest], [0.05], 10.0);
}

#[test]
fn connections_share_a_queue_and_a_light_one_hardly_waits() {
    let light = Sender { bytes: 200, ..sender(0, 4, 0.1) };
    let senders = [sender(0, 1, 50.0), Sender { bytes: 400, ..sender(0, 2, 5.0) }, sender(0, 3, 4.0), light];
    let outcomes = Link::new(&plan("10M", &[])).run(5.0, senders);
    assert_rates(outcomes, [3.3, 3.3, 3.3, 0.1], 2.0);
    assert!(outcomes[3].longest_wait < 3 * MILLI, "{outcomes:?}");
}

#[test]
fn a_flood_of_new_tuples_leaves_a_connection_its_part_and_memory_bounded() {
    let mut link = Link::new(&plan("10M", &[]));
    let [steady, _] = link.run(5.0, [sender(0, 1, 4.0), sender(0, SCATTERED, 50.0)]);
    assert_rates([steady], [4.0], 2.0);
    let account = &link.scheduler.accounts()[0];
    assert!(account.waiting.bytes <= 1 << 20 && account.losses.overflowed > 0, "{account:?}");
}

#[test]
fn a_standing_queue_is_worn_down() {
    let mut link = Link::new(&plan("10M", &[]));
    link.run(10.0, [sender(0, 1, 10.5)]);
    let outcomes = link.run(5.0, [sender(0, 1, 10.5)]);
    assert_rates(outcomes, [10.0], 1.0);
    // Without drops, the wait would be 750 ms by now.
    assert!(outcomes[0].longest_wait < 40 * MILLI, "{outcomes:?}");
    assert_eq!(link.scheduler.take_losses().overflowed, 0);
}

#[test]
fn a_connection_that_moves_has_its_new_rate_at_once() {
    let mut link = Link::new(&one_and_nine());
    link.run(2.0, [sender(1, 1, 12.0), sender(2, 2, 12.0)]);
    assert_rates(link.run(0.25, [sender(2, 1, 12.0), sender(1, 2, 12.0)]), [9.0, 1.0], 10.0);
}

#[test]
fn only_a_fast_queue_takes_an_offloaded_frame_whole() {
    let mut link = Link::new(&plan("1G", &[(1, "1M", "", 0), (2, "", "1M", 0), (3, "990M", "", 0)]));
    let takes = |link: &Link| [1, 2, 3].map(|queue| link.scheduler.takes_whole(queue, 65_536));
    assert_eq!(takes(&link), [true, false, true]);
    link.run(0.1, [sender(1, 1, 100.0), Sender { bytes: 65_536, ..sender(3, 3, 2000.0) }]);
    assert_eq!(takes(&link), [false, false, true]);
}

#[test]
fn a_lower_rate_drops_nothing_of_what_waits() {
    let mut scheduler = Scheduler::new(&plan("10G", &[]), 0);
    let push = |scheduler: &mut Scheduler<()>| scheduler.push(0, 1, (), Traffic { packets: 1, bytes: FULL }, 0);
    (0..5000).for_each(|_| push(&mut scheduler));
    scheduler.follow(&plan("1M", &[]), 0);
    push(&mut scheduler);
    assert_eq!(scheduler.drain().count(), 5001);
    (0..5000).for_each(|_| push(&mut scheduler));
    assert!(scheduler.drain().count() < 700);
}

#[test]
fn a_connection_is_one_direction_of_a_tuple() {
    let scheduler = Scheduler::<()>::new(&plan("1M", &[]), 0);
    let of = |draft: Draft| scheduler.connection_of(&draft.finish());
    for net in BOTH {
        let (client, server) = (net.at(1, 1000), net.at(2, 80));
        let usual = of(Draft::tcp(client, server));
        assert_eq!(usual, of(Draft::tcp(client, server).seq(7).ttl(3).payload(&[1; 1400])));
        for other in [Draft::tcp(server, client), Draft::udp(client, server), Draft::tcp(net.at(1, 1001), server)] {
            assert_ne!(usual, of(other));
        }
        let parts = fragment::split(&Draft::udp(client, server).payload(&[1; 1400]).finish(), 800, 1);
        assert_eq!(scheduler.connection_of(&parts[0]), scheduler.connection_of(&parts[1]));
    }
}

#[test]
fn rates_read_back_and_plans_that_cannot_hold_are_refused() {
    let rate = |text: &str| text.parse::<Rate>();
    for text in ["8k", "1.544M", "2.5G", "1000G"] {
        assert_eq!(rate(text).unwrap().to_string(), text);
    }
    for text in ["", "100", "-1M", "10m", "10MB", "NaNk", "infG", "1001G"] {
        assert!(rate(text).is_err(), "{text}");
    }
    let mut full = plan("1M", &[]);
    let mut add = |id| full.add(Queue { id, ..Queue::default() });
    assert_eq!((1..64).try_for_each(&mut add), Ok(()));
    assert_eq!([add(1), add(64)], [Err(PlanError::Twice), Err(PlanError::TooMany)]);
}

#[test]
fn each_output_has_the_queue_that_was_set_before_it() {
    let mut rig = Rig::of("ip,actions=ct(commit),output:2,set_queue:5,output:3,enqueue:4:6,output:2");
    let frame = Draft::udp(V4.at(1, 1000), V4.at(2, 53)).finish();
    // The later ones take a shortcut.
    for _ in 0..10 {
        let mut storage = Vec::new();
        let meta = weir_wire::Meta { time: rig.now, in_port: 1, ..Default::default() };
        let mut frames = [weir_wire::Frame::copy_into(&mut storage, &frame, meta)];
        rig.workers[0].process(&mut frames, &mut rig.outbox);
        assert_eq!(rig.outbox.parcels(&frames).map(|parcel| parcel.meta.queue).collect::<Vec<_>>(), [0, 5, 6, 0]);
    }
    assert!(rig.workers[0].trace(&frame, 1, None).notes.contains(&Note::Queue(6)));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn no_move_and_no_new_plan_reorders_or_mislays_a_frame(
        steps in prop::collection::vec((0..100, 0..4u32, 1..6u64, 60..40_000u64, 0..20 * MILLI), 1..500),
    ) {
        let plans = [one_and_nine(), plan("1M", &[(2, "", "100k", 3), (3, "500k", "", 0)]), plan("100M", &[])];
        let (mut scheduler, mut now, mut pushed, mut left) = (Scheduler::new(&plans[0], 0), 0, 0, Vec::new());
        for (kind, queue, connection, bytes, pause) in steps {
            match kind {
                0..3 => scheduler.follow(&plans[kind as usize], now),
                3..30 => {
                    now += pause;
                    left.extend(std::iter::from_fn(|| scheduler.pop(now)));
                    prop_assert!(scheduler.deadline() > now);
                }
                _ => {
                    pushed += 1;
                    scheduler.push(queue, connection, (connection, pushed), Traffic { packets: 1, bytes }, now);
                }
            }
        }
        left.extend(scheduler.drain());
        let (losses, mut latest) = (scheduler.take_losses(), BTreeMap::new());
        prop_assert_eq!((left.len() as u64 + losses.overflowed + losses.overdue, scheduler.deadline()), (pushed, NEVER));
        for (connection, number) in left {
            prop_assert!(latest.insert(connection, number) < Some(number));
        }
    }
}
