//! Streams with little memory.

use proptest::prelude::*;
use weir_engine::Holder;
use weir_wire::Address;

use super::budget::Limits;
use super::*;

const LIMITS: Limits = Limits { stream: 8000, one_way: 4000, source: 12_000, worker: 40_000 };
const SEGMENT: [u8; 1100] = [0; 1100];

#[derive(Default)]
struct Ordered(Vec<u8>);

impl Consumer for Ordered {
    fn ordered(&mut self, bytes: &[u8], _again: bool) {
        self.0.extend(bytes);
    }

    fn resume(&mut self, context: &[u8]) {
        self.0 = context.to_vec();
    }

    fn gap(&mut self, _missing: u64) {
        self.0.clear();
    }

    fn unordered(&mut self, _bytes: &[u8], _own: Range<usize>) {}
}

fn stream(budget: &Budget, source: u32) -> Stream {
    Stream::new(0, 16, budget.account(Holder::new(1, Address::from_v4(source))))
}

/// Sends segments from number `first` on, and says how many were taken.
fn fill(stream: &mut Stream, first: u32, mode: Mode) -> usize {
    (first..first + 50)
        .take_while(|at| stream.accept(at * 1100, &SEGMENT, mode, &mut Ordered::default()).is_ok())
        .count()
}

#[test]
fn streams_sources_and_workers_have_limits() {
    let budget = Budget::new(&LIMITS, Some(1));
    let mut streams = [1, 1, 2, 2, 3, 4, 5].map(|source| stream(&budget, source));
    let taken = streams.each_mut().map(|stream| fill(stream, 0, Mode::Guard));
    // The sixth finds its network's share taken, and lives on the reserve like the next.
    assert_eq!(taken, [5, 3, 5, 3, 5, 2, 2]);
    let mut elsewhere = Stream::new(0, 16, budget.account(Holder::new(2, Address::from_v4(1))));
    assert_eq!([&mut stream(&budget, 6), &mut elsewhere].map(|early| fill(early, 1, Mode::Guard)), [0, 2]);
    drop(elsewhere);
    drop(streams);
    assert_eq!(budget.used(), 0);
}

#[test]
fn a_full_stream_still_takes_the_segment_that_the_receiver_waits_for() {
    let (mut stream, mut seen) = (stream(&Budget::new(&LIMITS, Some(1)), 1), Ordered::default());
    let early = fill(&mut stream, 1, Mode::Guard);
    assert_eq!(stream.accept(0, &SEGMENT, Mode::Guard, &mut seen), Ok(()));
    assert_eq!(seen.0.len(), (1 + early) * SEGMENT.len());
}

#[test]
fn without_acknowledgements_old_bytes_give_way_and_cannot_come_again() {
    let (budget, seen) = (Budget::new(&LIMITS, Some(1)), &mut Ordered::default());
    let mut stream = stream(&budget, 1);
    assert_eq!(fill(&mut stream, 0, Mode::GuardOneWay), 50);
    assert!(budget.used() <= LIMITS.one_way);
    assert_eq!(stream.accept(49 * 1100, &SEGMENT, Mode::GuardOneWay, seen), Ok(()));
    assert_eq!(stream.accept(0, &SEGMENT, Mode::GuardOneWay, seen), Err(Reason::StreamLimit));
}

#[test]
fn only_a_watched_stream_gives_up_on_a_gap() {
    for (mode, gives_up) in [(Mode::Watch, true), (Mode::Guard, false), (Mode::GuardOneWay, false)] {
        let budget = Budget::new(&LIMITS, Some(1));
        let mut stream = stream(&budget, 1);
        assert_eq!((fill(&mut stream, 1, mode) == 50, stream.take_gap()), (gives_up, gives_up));
        assert!(budget.used() <= LIMITS.stream);
    }
}

proptest! {
    /// Whatever came before, a sender that repeats its oldest unacknowledged bytes gets everything through.
    #[test]
    fn a_guarded_stream_never_stands_still(
        seq: u32,
        rounds in prop::collection::vec(prop::collection::vec((0..12_000usize, 200..1500usize), 0..30), 1..10),
    ) {
        let text: Vec<u8> = (0..30_000u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let (budget, mut seen) = (Budget::new(&LIMITS, Some(1)), Ordered::default());
        let mut stream = Stream::new(seq, 16, budget.account(Holder::default()));
        for round in rounds.iter().cycle() {
            let acknowledged = seen.0.len();
            if acknowledged == text.len() {
                break;
            }
            for (ahead, length) in round.iter().copied().chain([(0, 600)]) {
                let (start, end) = (acknowledged + ahead, text.len().min(acknowledged + ahead + length));
                if start < end {
                    let _ = stream.accept(seq.wrapping_add(start as u32), &text[start..end], Mode::Guard, &mut seen);
                }
            }
            prop_assert!(seen.0.len() > acknowledged && budget.used() <= LIMITS.stream * 5 / 4);
            stream.acknowledge(seq.wrapping_add(seen.0.len() as u32), &mut seen);
        }
        prop_assert!(seen.0 == text && budget.used() == 0 && !stream.take_gap());
    }
}
