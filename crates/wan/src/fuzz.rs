//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use weir_policy::Method;
use weir_wire::Checksum;

use crate::advertiser::is_solicitation;
use crate::bfd::Control;
use crate::watch::sim::{self, Pair, ms};

pub const TARGETS: &[weir_wire::FuzzTarget] = &[("wan_frame", frame), ("wan_link", link)];

const MAX_STEPS: usize = 64;

/// The bytes as a BFD packet, and as a frame from a host or a link.
fn frame(bytes: &[u8]) {
    if let Some(control) = Control::parse(bytes) {
        assert_eq!(Control::parse(&control.to_bytes()), Some(control));
    }
    is_solicitation(bytes);
    let mut pair = Pair::new([0, 1].map(sim::watch));
    pair.checksum = Checksum::Valid;
    pair.deliver(0, bytes.into());
    pair.run(ms(3));
}

/// Things that happen to two gateways and their link, four bytes for each. Damage thus gets past the discriminators.
fn link(bytes: &[u8]) {
    let mut pair = Pair::new([0, 1].map(sim::watch));
    pair.checksum = Checksum::Valid;
    for &[kind, first, second, time] in bytes.as_chunks().0.iter().take(MAX_STEPS) {
        let side = usize::from(kind & 1);
        match kind >> 1 & 7 {
            0 => pair.cable = Box::new(move |sender, _| sender != side || first & 1 == 0),
            1 => pair.set_carrier(side, first & 1 == 0),
            2 => pair.sides[side].links.iter_mut().for_each(|link| link.turn_bfd_off(pair.now)),
            3 => pair.sides[side].mark(first.into(), &[sim::PORT]),
            4 => {
                let mut watch = sim::watch(side);
                (watch.link.check.interval, watch.link.check.misses) = (ms(10 + u64::from(first)), 1 + second % 4);
                if second & 4 != 0 {
                    watch.link.ends[usize::from(second >> 3 & 1)] = None;
                }
                if second & 16 != 0 {
                    watch.link.check.method = Method::Probe(vec![sim::address(1 - side, second & 32 != 0)]);
                }
                pair.configure(side, watch);
            }
            _ => {
                pair.cable = Box::new(move |sender, frame| {
                    frame
                        .get_mut(usize::from(first))
                        .filter(|_| sender == side)
                        .into_iter()
                        .for_each(|at| *at ^= second);
                    true
                });
            }
        }
        pair.run(ms(time.into()));
        for link in pair.sides.iter().flat_map(|side| &side.links) {
            assert!(link.report(pair.now).quality.loss.is_none_or(|loss| (0.0..=1.0).contains(&loss)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn targets_survive_any_bytes(steps in prop::collection::vec((any::<u8>(), 0..90u8, any::<u8>(), 0..60u8), 0..24)) {
            let bytes: Vec<_> = steps.into_iter().flat_map(<[u8; 4]>::from).collect();
            TARGETS.iter().for_each(|(_, target)| target(&bytes));
        }
    }
}
