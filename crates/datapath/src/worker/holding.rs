//! Keeps back what is sent to a port.
//!
//! A connection has one worker, so each worker keeps its own frames, and they stay in order. The kernel gets no route
//! to the port until they have left.

use super::Thread;

impl Thread {
    /// True if the kernel has routes to the port, which must be reviewed.
    pub fn hold(&mut self, port: u32) -> bool {
        let Some(outlet) = self.outputs.ports.get_mut(&port) else { return false };
        outlet.held.get_or_insert_default();
        self.lender.iter_mut().for_each(|lender| lender.set_held(port, true));
        self.lender.as_ref().is_some_and(|lender| lender.sends_to(port))
    }

    pub fn release(&mut self, port: u32) {
        if let Some(outlet) = self.outputs.ports.get_mut(&port)
            && let Some(held) = outlet.held.take()
        {
            outlet.send(held.contents(), &self.crew.desks, self.crew.clock);
        }
        self.lender.iter_mut().for_each(|lender| lender.set_held(port, false));
    }
}
