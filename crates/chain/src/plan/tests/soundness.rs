//! Runs model functions that do all that their profiles allow, in sequence and by the widest graph.

use std::hash::{DefaultHasher, Hash, Hasher};

use proptest::prelude::*;
use weir_wire::Ranges;

use crate::plan::widest;
use crate::{Field, Fields, Graph, Profile, Scope, members};

const FIELDS: [Field; 4] = [Field::IpSrc, Field::IpDst, Field::IpTos, Field::Payload];

/// A value for each of [`FIELDS`]. That of the payload is also the packet's length.
type Packet = [u64; 4];

/// Each field with the position that changed it last, if any did.
type Marked = [(Option<usize>, u64); 4];

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn apply(at: usize, profile: &Profile, memory: &mut u64, mut packet: Packet) -> Option<Packet> {
    let admits = |values: &Option<Ranges>, value: u64| values.as_ref().is_none_or(|all| all.contains(value.into()));
    if !admits(&profile.scope.src, packet[0]) || !admits(&profile.scope.dst, packet[1]) {
        return Some(packet);
    }
    let read = std::array::from_fn::<_, 4, _>(|index| profile.looks_at().has(FIELDS[index]).then_some(packet[index]));
    let seen = hash((at, read, profile.sees_length().then_some(packet[3]), *memory));
    if profile.stateful {
        *memory = seen;
    }
    for index in (0..4).filter(|&index| profile.writes.has(FIELDS[index])) {
        packet[index] = hash((seen, index)) % 2;
    }
    (!profile.drops || !seen.is_multiple_of(3)).then_some(packet)
}

fn run(graph: &Graph, profiles: &[Profile], memories: &mut [u64], packet: Packet) -> Option<Packet> {
    let merge = |results: &[Option<Marked>], set| {
        members(set).try_fold(packet.map(|value| (None, value)), |merged: Marked, at| {
            results[at].map(|result| std::array::from_fn(|index| merged[index].max(result[index])))
        })
    };
    let mut results = Vec::new();
    for (at, profile) in profiles.iter().enumerate() {
        results.push(merge(&results, graph.after[at]).and_then(|input| {
            let output = apply(at, profile, &mut memories[at], input.map(|(_, value)| value))?;
            Some(std::array::from_fn(|n| if output[n] == input[n].1 { input[n] } else { (Some(at), output[n]) }))
        }));
    }
    Some(merge(&results, graph.last())?.map(|(_, value)| value))
}

fn profiles() -> impl Strategy<Value = Profile> {
    let fields = |most| prop::sample::subsequence(FIELDS.to_vec(), 0..=most).prop_map(Fields::from_iter);
    let values = || prop::option::of((0..2u128).prop_map(Ranges::one));
    (fields(2), fields(1), any::<[bool; 2]>(), values(), values()).prop_map(
        |(reads, writes, [drops, stateful], src, dst)| {
            let scope = Scope { src, dst, ..Scope::default() };
            Profile { reads, writes, drops, stateful, scope, ..Profile::default() }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn the_widest_graph_gives_the_packets_and_the_state_of_the_sequence(chain in prop::collection::vec(profiles(), 2..7)) {
        let [sequential, parallel] = [Graph::sequence(chain.len()), widest(&chain)].map(|graph| {
            let mut memories = vec![0; chain.len()];
            let traffic = (0..16u64).map(|bits| std::array::from_fn(|index| bits >> index & 1));
            let passed: Vec<_> = traffic.map(|packet| run(&graph, &chain, &mut memories, packet)).collect();
            (passed, memories)
        });
        prop_assert_eq!(sequential, parallel);
    }
}
