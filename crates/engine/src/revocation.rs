//! Counts the connections that new rules cut. Cutting them needs no code: each packet meets the rules in force.

use weir_wire::mac;
use weir_wire::numbers::{ether, ip};

use crate::security::Revisit;
use crate::tier::Envelope;
use crate::{Connection, Handle, Phase, Reason, Worker};

impl Worker {
    /// The open connections that a verdict lets pass, in up to `limit` places of the table from `start` on, and where to
    /// go on if there are more.
    pub fn passing(&self, start: usize, limit: usize) -> (Vec<Handle>, Option<usize>) {
        let is_open = |connection: &Connection| match connection.phase() {
            Phase::Opening => connection.original().protocol != ip::TCP,
            phase => matches!(phase, Phase::Established | Phase::Closing),
        };
        let passes = |connection: &Connection| connection.judgement().is_some_and(|one| one.verdict.passes());
        let (page, next) = self.state.connections.live_page(start, limit, self.state.now);
        (page.filter(|(_, one)| is_open(one) && passes(one)).map(|(slot, one)| one.handle(slot)).collect(), next)
    }

    /// Whether the rules now drop the connection, and did not when this was last asked. One that is silent keeps its old
    /// verdict, and would else be counted by every reload.
    pub fn cuts(&mut self, handle: Handle) -> bool {
        let Some(is_dropped) = self.drops(handle) else { return false };
        let case = self.state.connections.get_mut(handle.slot).case_mut();
        case.is_some_and(|case| !std::mem::replace(&mut case.is_cut, is_dropped)) && is_dropped
    }

    /// Whether the rules drop what its client sends, from where that last was.
    fn drops(&mut self, handle: Handle) -> Option<bool> {
        let connection = self.state.connections.connection(handle)?;
        let judgement = connection.judgement()?;
        let (side, [src, dst]) =
            (connection.initiator(), [judgement.client.mac, judgement.server.mac].map(mac::from_bits));
        let port = judgement.client.port.unwrap_or(connection.ingress_port());
        let tag = judgement.vlan.map_or(0, |vlan| u32::from(ether::VLAN) << 16 | u32::from(vlan));
        let tagged = Envelope { port, src, dst, tag, class: 0, ttl: 64 };
        self.state.connections.catch_up(handle.slot);
        Some(match self.drop_reason(handle.slot, side, &tagged) {
            // The tag was that of its port.
            Some(Reason::WrongVlan) => self.drop_reason(handle.slot, side, &Envelope { tag: 0, ..tagged }).is_some(),
            reason => reason.is_some(),
        })
    }
}
