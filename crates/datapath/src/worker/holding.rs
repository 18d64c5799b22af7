//! Keeps back what is sent to a port.
//!
//! A connection has one worker, so each worker keeps its own frames, and they stay in order. The kernel gets no route
//! to the port until they have left.

use super::outputs::Outlet;
use super::{Desk, Thread};
use crate::clock::Clock;

impl Outlet {
    fn hold(&mut self) {
        self.held.get_or_insert_default();
    }

    fn release(&mut self, desks: &[Desk], clock: Clock) {
        if let Some(held) = self.held.take() {
            self.send(held.contents(), desks, clock);
        }
    }
}

impl Thread {
    /// True if the kernel has routes to the port, which must be reviewed.
    pub fn hold(&mut self, port: u32) -> bool {
        let Some(outlet) = self.outputs.ports.get_mut(&port) else { return false };
        outlet.hold();
        self.lender.iter_mut().for_each(|lender| lender.set_held(port, true));
        self.lender.as_ref().is_some_and(|lender| lender.sends_to(port))
    }

    pub fn release(&mut self, port: u32) {
        if let Some(outlet) = self.outputs.ports.get_mut(&port) {
            outlet.release(&self.crew.desks, self.crew.clock);
        }
        self.lender.iter_mut().for_each(|lender| lender.set_held(port, false));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use weir_wire::Meta;

    use crate::clock::Clock;
    use crate::port::{Outgoing, PortCounters, PortDrop, Transmitter};
    use crate::worker::outputs::Outlet;

    struct Wire(Sender<Vec<u8>>);

    impl Transmitter for Wire {
        fn takes_offloads(&self) -> bool {
            false
        }

        fn send(&mut self, frames: &[Outgoing], _: &mut PortCounters) {
            frames.iter().for_each(|frame| self.0.send(frame.bytes.to_vec()).unwrap());
        }
    }

    #[test]
    fn held_frames_leave_in_order_and_those_beyond_the_limit_are_counted() {
        let ((wire, sent), mut outlet, clock) = (channel(), Outlet::default(), Clock::new());
        outlet.egress.transmitter = Some(Box::new(Wire(wire)));
        outlet.egress.mtu = Some(1500);
        let frames: Vec<_> = (0..5000u32).map(|number| number.to_be_bytes().repeat(15 + number as usize % 9)).collect();
        let meta = &Meta::default();
        let send = |outlet: &mut Outlet, frames: &[Vec<u8>]| {
            outlet.send(frames.iter().map(|frame| (&frame[..], meta)), &[], clock)
        };
        outlet.hold();
        send(&mut outlet, &frames[..9]);
        outlet.hold();
        send(&mut outlet, &frames[9..4100]);
        assert!(sent.try_recv().is_err());
        outlet.release(&[], clock);
        send(&mut outlet, &frames[4100..]);
        assert!(sent.try_iter().eq(frames[..4096].iter().chain(&frames[4100..]).cloned()));
        assert!(outlet.counters.drops().eq([(PortDrop::HoldFull, 4)]));
    }
}
