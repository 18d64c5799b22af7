//! `ct(reverse)` and `ct(one_way)`: TCP connections whose handshake was not seen in full.
//!
//! A connection's first side is its client, for facts and for detectors. So a segment that is taken for a reply gets a
//! new connection with its sides the other way round, in place of any that was only observed. Unless that is committed or
//! the packet is sent, it is taken back.

use weir_wire::Field;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};

use super::visits::{Stay, arrival};
use super::{Recorder, Run};
use crate::connections::{Arrival, Visit};
use crate::{Reason, Side, port};

impl<R: Recorder> Run<'_, '_, R> {
    /// Turns a visit that has no committed connection the way that a `ct()` asks.
    #[cold]
    pub(super) fn orient(&mut self, at: usize, reverse: bool) {
        let Stay { visit, is_reversed, .. } = self.state.tracks.visits[at];
        let is_midstream = self.packet_view().tcp().is_some_and(|tcp| tcp.flags & (SYN | ACK | FIN | RST) == ACK);
        let is_committed = visit.slot.is_some_and(|slot| self.state.connections.get(slot).is_committed());
        if !is_midstream || is_committed || reverse == is_reversed {
            return;
        }
        let (tracks, connections) = (&mut self.state.tracks, &mut self.state.connections);
        tracks.visits[at].is_reversed = reverse;
        tracks.has_reversed = true;
        if visit.side == Side::Second && !visit.unknown {
            return;
        }
        visit.slot.inspect(|&slot| tracks.disown(slot, Some(at)));
        let stay = &mut tracks.visits[at];
        match visit.slot {
            Some(slot) if visit.unknown => connections.unopen(slot),
            _ => connections.replace(&mut stay.visit),
        }
        let side = if reverse { Side::Second } else { Side::First };
        stay.visit = Visit { zone: visit.zone, side, unknown: true, ..Visit::default() };
        (stay.is_studied, stay.doubt) = (false, None);
        let client_port = self.prepared.headers.key.get(Field::OutPort) as u32;
        if let Some(Ok(slot)) = reverse.then(|| self.observe(at))
            && ![0, port::ROUTER].contains(&client_port)
        {
            self.state.connections.set_ingress_port(slot, client_port);
        }
    }

    /// Turns back every visit that was reversed to no end.
    #[cold]
    pub(super) fn abandon_reversals(&mut self) {
        (0..self.state.tracks.visits.len()).for_each(|at| self.orient(at, false));
    }

    /// Takes a segment in that was invalid only because the other side has not been seen.
    #[cold]
    pub(super) fn accept_one_way(&mut self, at: usize, slot: u32) -> Option<Reason> {
        let Stay { visit, key, hash, is_studied, .. } = &mut self.state.tracks.visits[at];
        visit.invalid = self.state.connections.pick_up(slot, visit.side, &arrival!(self, key, *hash)).err();
        *is_studied = false;
        visit.invalid
    }
}
