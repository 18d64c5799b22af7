//! A packet as a detector sees it, and what the detector says about it.

use std::any::Any;
use std::sync::Arc;

use weir_wire::numbers::ip;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};
use weir_wire::{Field, Packet, Tuple};

use super::Term;
use crate::budget::{Account, Budget};
use crate::{Connection, Handle, NEVER, Reason, Side, Signature, Traffic};

/// After this many packets from one side, its packets say nothing new about the handshake.
const EARLY_PACKETS: u64 = 4;

/// How a packet relates to its connection. All false or None if no action next to this one tracks connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tracking {
    /// No connection was known before this packet, and the packet is not plainly an answer, as a SYN-ACK is. If the
    /// table has no room for its connection, each packet is a first one.
    pub first: bool,
    /// Which end sent it.
    pub side: Side,
    /// It is an ICMP error about the connection.
    pub related: bool,
    /// Why tracking rejects it. `BadChecksum` goes before all others.
    pub invalid: Option<Reason>,
    /// Why there is no connection, if the packet should have had one.
    pub refused: Option<Reason>,
}

/// What the detectors have said since the engine last looked.
pub struct Findings {
    /// Any of the rest has changed.
    pub any: bool,
    /// A signature, the value that was measured, and once the engine has looked, the action's place among its neighbours.
    pub alerts: Vec<(Arc<Signature>, f64, Option<usize>)>,
    pub enforce: bool,
    pub rejects: bool,
    pub keeps_packet: bool,
    pub blind: Option<Reason>,
    /// The packet may go on although it is `blind`.
    pub overlooks: bool,
    pub wake: u64,
}

impl Default for Findings {
    fn default() -> Self {
        let (any, alerts, enforce, rejects, keeps_packet, blind, overlooks) = Default::default();
        Self { any, alerts, enforce, rejects, keeps_packet, blind, overlooks, wake: NEVER }
    }
}

pub struct Subject<'a> {
    pub packet: Packet<'a>,
    /// None for a frame that is not IP.
    pub tuple: Option<Tuple>,
    /// Never goes back, as a packet's own time may.
    pub now: u64,
    /// What the packet stands for on the wire.
    pub weight: Traffic,
    pub tracking: Tracking,
    /// The packet is not real, and its connection is a copy without any detector's data.
    pub is_trace: bool,
    pub(crate) connection: Option<(u32, &'a mut Connection)>,
    pub(crate) budget: &'a Arc<Budget>,
    pub(crate) findings: &'a mut Findings,
    pub(crate) cluster_key: u64,
}

impl Subject<'_> {
    /// The packet's connection, already updated by it.
    #[inline]
    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref().map(|(_, connection)| &**connection)
    }

    /// Whether the packet only carries on its connection: it is valid, not among the first, and neither opens nor closes.
    #[inline(always)]
    pub fn is_steady(&self) -> bool {
        let (Tracking { side, invalid, related, .. }, key) = (self.tracking, self.packet.key);
        self.connection().is_some_and(|connection| connection.traffic(side).packets > EARLY_PACKETS)
            && (invalid, related) == (None, false)
            && (key.protocol() != ip::TCP || key.get(Field::TcpFlags) as u8 & (SYN | ACK | FIN | RST) == ACK)
    }

    /// Whether the packet is surely no answer. Of a TCP connection whose start was missed, either end may be the server.
    pub(crate) fn is_from_client(&self) -> bool {
        let Tracking { side, related, invalid, .. } = self.tracking;
        let is_answer = related || matches!(invalid, Some(Reason::Unrelated | Reason::BadChecksum));
        match (self.connection(), self.packet.tcp()) {
            (Some(connection), _) if is_answer || connection.initiator() != side => false,
            (Some(connection), Some(_)) if connection.initial_seq(side).is_some() => true,
            (_, Some(segment)) => !is_answer && !segment.has(ACK | RST),
            (connection, None) => connection.is_some(),
        }
    }

    /// Whether the action that has just judged the packet has found its sender guilty.
    pub(crate) fn is_convicted(&self, term: Term) -> bool {
        let Findings { enforce, blind, alerts, .. } = &*self.findings;
        // The rest of a stream that has matched raises no alert, and may come from the end that did nothing.
        let is_accused = *enforce && blind.is_none() && alerts.iter().any(|(.., action)| action.is_none());
        let is_proved = || {
            let has_data = self.packet.tcp().is_some_and(|segment| segment.data_len > 0);
            let is_valid = self.tracking.invalid.is_none() && self.is_from_client();
            has_data && is_valid && self.connection().is_some_and(Connection::completed_handshake)
        };
        is_accused && (term.counts || is_proved())
    }

    pub fn handle(&self) -> Option<Handle> {
        self.connection.as_ref().map(|(slot, connection)| connection.handle(*slot))
    }

    /// This cluster's data for the connection. It is dropped when the connection ends or starts again.
    #[inline]
    pub fn data<T: Any + Send>(&mut self) -> Option<&mut T> {
        self.connection.as_mut()?.1.data(self.cluster_key)
    }

    /// The connection, and this cluster's data for it, to be read together.
    #[inline]
    pub fn connection_and_data<T: Any + Send>(&self) -> Option<(&Connection, &T)> {
        let connection = self.connection()?;
        Some((connection, connection.shared_data(self.cluster_key)?))
    }

    /// Does nothing if the packet has no connection.
    pub fn set_data<T: Any + Send>(&mut self, data: T) {
        if let Some((_, connection)) = &mut self.connection {
            connection.set_data(self.cluster_key, Box::new(data));
        }
    }

    /// A new one, for what a detector keeps of the connection's data. It is charged to whoever opened the connection.
    pub fn account(&self) -> Option<Account> {
        self.connection().map(|connection| self.budget.account(connection.holder()))
    }

    /// Has the tracker keep [`Connection::acknowledged`] from the next packet on, whichever rules packets meet.
    pub fn follow_acknowledgements(&mut self) {
        if let Some((_, connection)) = &mut self.connection {
            connection.follow_acknowledgements();
        }
    }

    /// Says that the rest of the connection is blocked. Unlike a detector's data, that outlasts a restart.
    pub fn condemn(&mut self) {
        self.connection.iter_mut().for_each(|(_, connection)| connection.condemn());
    }

    /// Raises an alert, and applies the action's policy. `value` is what was measured, in the threshold's unit.
    pub fn fire(&mut self, signature: &Arc<Signature>, value: f64) {
        self.alert(signature, value);
        self.enforce();
    }

    /// Raises an alert, and leaves the packet alone.
    pub fn alert(&mut self, signature: &Arc<Signature>, value: f64) {
        self.findings.any = true;
        self.findings.alerts.push((signature.clone(), value, None));
    }

    /// Puts a copy of the packet into the alerts that it raises. To be called after raising one.
    pub fn keep_packet(&mut self) {
        self.findings.keeps_packet = true;
    }

    /// Applies the action's policy, and if the packet is then discarded, tells its sender.
    pub fn reject(&mut self) {
        self.findings.rejects = true;
        self.enforce();
    }

    /// Says that the cluster needs no more of the connection, which may then leave the engine.
    pub fn finish(&mut self) {
        if let Some((_, connection)) = &mut self.connection {
            connection.finish(self.cluster_key);
        }
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.connection().is_some_and(|connection| connection.is_finished(self.cluster_key))
    }

    /// Applies the action's policy without an alert, as for the rest of a stream that has matched.
    pub fn enforce(&mut self) {
        (self.findings.any, self.findings.enforce) = (true, true);
    }

    /// Says that the packet could not be inspected. It is dropped unless the action's policy is only to alert.
    pub fn blind(&mut self, reason: Reason) {
        (self.findings.any, self.findings.blind) = (true, Some(reason));
    }

    /// Says that the packet could not be inspected, and lets it go on all the same.
    pub fn overlook(&mut self, reason: Reason) {
        self.blind(reason);
        self.findings.overlooks = true;
    }

    /// Asks for [`Detector::tick`](super::Detector::tick) at this time or before.
    #[inline]
    pub fn wake_at(&mut self, time: u64) {
        (self.findings.any, self.findings.wake) = (true, self.findings.wake.min(time));
    }
}
