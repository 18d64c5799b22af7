//! Mirrors link state between the two ends of a wire, so that neighbours see a failure beyond it.
//!
//! When one end has no link, the other is held down. A held end says nothing of its own cable, so only the first end's
//! return lets it go. It then needs time to negotiate, and is not taken for lost meanwhile. If its link stays away, the
//! ends change places. One end is therefore always left up to notice a repair.

use std::time::{Duration, Instant};

use crate::LinkState;

/// Enough for 10GBASE-T, the slowest to negotiate.
const NEGOTIATION: Duration = Duration::from_secs(15);

pub struct Wire {
    pub ends: [u32; 2],
    /// Until then, an end that was let go may be without carrier.
    pub patient_until: Option<Instant>,
}

impl Wire {
    /// Which ends should now be held down.
    pub fn holds(&mut self, states: [&LinkState; 2], now: Instant) -> [bool; 2] {
        use LinkState::{HeldDown, Moved, NoCarrier, Up};
        let is_patient = self.patient_until.is_some_and(|until| now < until);
        let (holds, patient_until) = match states {
            [HeldDown, Up | Moved | HeldDown] | [Up | Moved, HeldDown] => ([false; 2], Some(now + NEGOTIATION)),
            [HeldDown, _] => ([true, false], None),
            [_, HeldDown] => ([false, true], None),
            [Up | Moved, Up | Moved] => ([false; 2], None),
            [NoCarrier, _] | [_, NoCarrier] if is_patient => ([false; 2], self.patient_until),
            [one, other] => ([*one == Up, *other == Up], None),
        };
        self.patient_until = patient_until;
        holds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two NICs, whose carrier comes some seconds after both they and their cables are up.
    struct Bench {
        wire: Wire,
        now: Instant,
        is_held: [bool; 2],
        ready_for: [u32; 2],
        changes: usize,
    }

    impl Bench {
        fn run(&mut self, cables: [bool; 2]) {
            for _ in 0..60 {
                let states = [0, 1].map(|end| {
                    self.ready_for[end] = if cables[end] && !self.is_held[end] { self.ready_for[end] + 1 } else { 0 };
                    match self.ready_for[end] {
                        _ if self.is_held[end] => LinkState::HeldDown,
                        seconds if seconds > [3, 8][end] => LinkState::Up,
                        _ => LinkState::NoCarrier,
                    }
                });
                self.now += Duration::from_secs(1);
                let holds = self.wire.holds(states.each_ref(), self.now);
                self.changes += usize::from(std::mem::replace(&mut self.is_held, holds) != holds);
            }
        }
    }

    #[test]
    fn after_any_failures_it_settles_and_stays_so() {
        for history in 0..4u32.pow(4) {
            let wire = Wire { ends: [1, 2], patient_until: None };
            let mut bench = Bench { wire, now: Instant::now(), is_held: [false; 2], ready_for: [0; 2], changes: 0 };
            for cables in (0..4).map(|step| [0, 1].map(|end| history >> (2 * step + end) & 1 == 1)) {
                bench.changes = 0;
                bench.run(cables);
                bench.run(cables);
                assert!(bench.changes <= 2, "{history:08b} flaps");
                match cables {
                    [false, false] => assert_ne!(bench.is_held, [true; 2], "{history:08b}"),
                    [one, other] => assert_eq!(bench.is_held, [!other, !one], "{history:08b}"),
                }
            }
        }
    }
}
