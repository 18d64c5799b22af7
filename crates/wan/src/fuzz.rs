//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use std::cell::Cell;
use std::rc::Rc;

use weir_policy::Method;
use weir_wire::Checksum;

use crate::Health;
use crate::advertiser::is_solicitation;
use crate::bfd::Control;
use crate::watch::sim::{self, Pair, ms};

pub const TARGETS: &[weir_wire::FuzzTarget] =
    &[("wan_frame", frame), ("wan_link", link), ("wan_dhcp", dhcp), ("proxy_messages", crate::proxy::fuzz_messages)];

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

/// A DHCP server's answers, four bytes for each. They know the transaction, and have one byte damaged.
fn dhcp(bytes: &[u8]) {
    let (mut pair, asked) = (Pair::new([sim::leasing(None), sim::watch(1)]), Rc::new(Cell::new([0; 4])));
    let seen = Rc::clone(&asked);
    pair.checksum = Checksum::Valid;
    pair.cable = Box::new(move |_, frame| sim::transaction(frame).inspect(|&new| seen.set(new)).is_none());
    for &[kind, first, second, time] in bytes.as_chunks().0.iter().take(MAX_STEPS) {
        pair.run(ms(0));
        let given = if kind & 8 == 0 { [192, 0, 2, 1] } else { [second, 1, 1, 9] };
        match kind & 7 {
            0 => pair.set_carrier(0, first & 1 == 0),
            1 => pair.now += ms(5000 * u64::from(time)),
            2 => pair.sides[0].configure([sim::leasing(pair.sides[0].links[0].lease())], pair.now),
            other => {
                let mut frame = sim::dhcp_answer([2, 5, 6][usize::from(other) % 3], asked.get(), given, [192, 0, 2, 2]);
                let at = usize::from(first) + if kind & 16 == 0 { 42 } else { 278 };
                frame.get_mut(at).into_iter().for_each(|byte| *byte ^= second);
                pair.deliver(0, frame);
            }
        }
        pair.run(ms(time.into()));
        let link = &pair.sides[0].links[0];
        assert!(link.lease().is_some() || !matches!(link.standing.health, Health::Up | Health::Damped));
        for address in link.lease().into_iter().flat_map(|ends| [ends.address, ends.gateway]) {
            assert!(!address.is_multicast() && !address.is_loopback() && !link.watch.hosts[0].contains(&address));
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
