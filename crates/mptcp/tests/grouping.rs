//! Options, keys and small cases of grouping.

use weir_mptcp::{Grouper, Grouping, Key, MAX_SUBFLOWS, Mapping, Options, Sequence, Settings, Version, build};
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Address, Segment, Tuple};

const MILLISECOND: u64 = 1_000_000;

fn segment(flags: u8, seq: u32, options: &[u8]) -> Segment<'_> {
    Segment { seq, ack: 0, flags, window: 0, data_len: 0, options }
}

fn tuple(subflow: u64) -> Tuple {
    Tuple { src: Address { high: 0, low: subflow }, src_port: 40_000, dst_port: 80, ..Tuple::default() }
}

fn subflows(grouping: &Grouping) -> Vec<Vec<u64>> {
    grouping.sessions.iter().map(|session| session.subflows.iter().map(|one| one.tuple.src.low).collect()).collect()
}

/// Each packet is its time in milliseconds, its subflow, and the number of its 1,000 bytes.
fn group(settings: Settings, is_wide: bool, packets: impl IntoIterator<Item = (u64, u64, u64)>) -> Vec<Vec<u64>> {
    let mut grouper = Grouper::new(settings);
    for (time, subflow, value) in packets {
        let mapping =
            Mapping { sequence: Sequence { value, is_wide }, subflow_sequence: 1, length: 1000, ends_data: false };
        grouper.add(time * MILLISECOND, tuple(subflow), &segment(ACK, 0, &build::signal(None, Some(mapping))));
    }
    subflows(&grouper.finish())
}

/// Subflows 0 and 1 take turns from `first`, and 2 and 3 from `second`.
fn two_sessions(first: u64, second: u64) -> impl Iterator<Item = (u64, u64, u64)> {
    (0..400).flat_map(move |at| [(at, at % 2, first + at * 1000), (at, 2 + at / 3 % 2, second + at * 1000)])
}

#[test]
fn keys_give_the_ends_of_their_hashes() {
    assert_eq!(Key::new(1, Version::V0), Key { token: 0xcb473678, initial_sequence: 0x38f11011007ad27d });
    assert_eq!(Key::new(1, Version::V1), Key { token: 0xcd266215, initial_sequence: 0x19ec509083d00a50 });
}

#[test]
fn other_subtypes_may_have_any_length() {
    let is_malformed = |options: &[u8]| Options::of(&segment(ACK, 0, options)).unwrap().is_malformed;
    assert_eq!(
        [&[30, 3, 0x51][..], &[30, 3, 0x20], &[30, 2], &[30, 6, 0x20, 1, 0, 0]].map(is_malformed),
        [false, true, true, true]
    );
}

#[test]
fn segments_that_collide_tell_overlapping_sessions_apart() {
    for first in [7, (1 << 32) - 200_000] {
        assert_eq!(group(Settings::default(), false, two_sessions(first, first + 5300)), [[0, 1], [2, 3]]);
    }
}

#[test]
fn so_do_the_high_halves_of_numbers() {
    assert_eq!(group(Settings::default(), true, two_sessions(7, 7 + (1 << 32))), [[0, 1], [2, 3]]);
}

#[test]
fn a_copy_of_every_segment_is_a_reinjection() {
    let packets = (0..400).flat_map(|at| [(at, 0, at * 1000), (at, 1, at * 1000)]);
    assert_eq!(group(Settings::default(), false, packets), [[0, 1]]);
}

#[test]
fn a_subflow_may_take_over_after_a_silence() {
    let packets = (0..100).map(|at| (at + at / 50 * 60_000, at / 50, at * 1000));
    assert_eq!(group(Settings::default(), false, packets), [[0, 1]]);
}

#[test]
fn the_sampling_rate_says_how_far_unseen_packets_reach() {
    let group = |sampling| group(Settings { sampling, ..Settings::default() }, false, [(0, 0, 0), (1, 1, 150_000)]);
    assert_eq!((group(Some(1)).len(), group(Some(100)).len()), (2, 1));
}

#[test]
fn a_new_syn_on_old_ports_is_a_new_subflow_and_tokens_overrule_numbers() {
    let mut grouper = Grouper::default();
    for (subflow, syn, token) in [(1, 0, 5), (1, 0, 5), (2, 0, 5), (1, 9, 6)] {
        grouper.add(0, tuple(subflow), &segment(SYN, syn, &build::join(token)[0]));
        let numbers = build::signal(Some(Sequence { value: 1, is_wide: true }), None);
        grouper.add(0, tuple(subflow), &segment(ACK, syn, &numbers));
    }
    assert_eq!(subflows(&grouper.finish()), [vec![1, 2], vec![1]]);
}

#[test]
fn subflows_beyond_the_limit_are_left_out() {
    let (mut grouper, [request, ..]) = (Grouper::default(), build::join(5));
    (0..=MAX_SUBFLOWS as u64).for_each(|subflow| grouper.add(0, tuple(subflow), &segment(SYN, 0, &request)));
    let grouping = grouper.finish();
    assert_eq!((grouping.is_complete, grouping.sessions[0].subflows.len()), (false, MAX_SUBFLOWS));
}
