//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use weir_wire::{Segment, Tuple};

use crate::{Grouper, Options, Settings, build};

pub const TARGETS: &[weir_wire::FuzzTarget] = &[("mptcp_options", options), ("mptcp_grouping", grouping)];

fn segment(options: &[u8]) -> Segment<'_> {
    Segment { seq: 0, ack: 0, flags: 0, window: 0, data_len: 0, options }
}

/// The numbers that were read are read again from an option that is built of them.
fn options(bytes: &[u8]) {
    if let Some(Options { data_ack, mapping, .. }) = Options::of(&segment(bytes)) {
        let again = Options::of(&segment(&build::signal(data_ack, mapping)));
        assert_eq!(again, Some(Options { data_ack, mapping, ..Options::default() }));
    }
}

/// Each packet is a byte for its ports, delay, flags, sequence number and length of options, and then those.
fn grouping(mut bytes: &[u8]) {
    let (mut grouper, mut time, mut packets) = (Grouper::new(Settings { window: 200, sampling: None }), 0, 0);
    while let Some((&[ports, delay, flags, seq, length], rest)) = bytes.split_first_chunk() {
        let (options, rest) = rest.split_at(rest.len().min(length.into()));
        let tuple = Tuple { src_port: (ports >> 4).into(), dst_port: (ports & 15).into(), ..Tuple::default() };
        (bytes, time, packets) = (rest, time + u64::from(delay), packets + 1);
        grouper.add(
            time,
            tuple,
            &Segment { flags, seq: u32::from(seq) << 20, data_len: seq.into(), ..segment(options) },
        );
    }
    let sessions = grouper.finish().sessions;
    assert!(sessions.iter().flat_map(|session| &session.subflows).map(|member| member.packets).sum::<u64>() <= packets);
    for session in sessions {
        assert_eq!(session.confidence.is_some(), session.subflows.len() > 1);
        assert!(session.confidence.is_none_or(|confidence| (0.5..=1.0).contains(&confidence)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Key, Mapping, Sequence, Version};

    fn valid_option() -> impl Strategy<Value = Vec<u8>> {
        let value = prop_oneof![(-9000..9000i64).prop_map(|near| near as u64), Just(1 << 63), any::<u64>()];
        let number = (value, any::<bool>()).prop_map(|(value, is_wide)| Sequence { value, is_wide }).boxed();
        let mapping = (number.clone(), any::<u16>(), any::<bool>()).prop_map(|(sequence, length, ends_data)| Mapping {
            sequence,
            subflow_sequence: 1,
            length,
            ends_data,
        });
        prop_oneof![
            1 => (0..3u64).prop_map(|key| build::capable(Version::V1, &[key, key + 1], Some(9))),
            1 => (0..3u64).prop_map(|key| build::join(Key::new(key, Version::V1).token)[0].clone()),
            6 => (prop::option::of(number), prop::option::of(mapping)).prop_map(|(ack, map)| build::signal(ack, map)),
        ]
    }

    proptest! {
        #[test]
        fn targets_survive_mutations(
            packets in prop::collection::vec((any::<[u8; 4]>(), valid_option(), any::<(usize, u8)>()), 0..100)
        ) {
            let mut all = Vec::new();
            for (mut head, mut option, (at, value)) in packets {
                option.get_mut(at % 100).into_iter().for_each(|byte| *byte = value);
                options(&option);
                head[0] &= 0x33;
                all.extend(head.into_iter().chain([option.len() as u8]).chain(option));
            }
            TARGETS.iter().for_each(|(_, target)| target(&all));
        }
    }
}
