//! Looks a packet up, and updates its connection.

use weir_wire::numbers::tcp::{ACK, MULTIPATH_OPTION, SYN};
use weir_wire::{Packet, Segment};

use super::tcp::{self, Progress};
use super::{Connection, Connections, Key, Role, Side};
use crate::{Ending, Reason, Traffic};

/// What tracking found for a packet in one zone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Visit {
    pub slot: Option<u32>,
    pub side: Side,
    pub zone: u16,
    /// There was no connection before this packet.
    pub unknown: bool,
    pub bad_checksum: bool,
    /// Why the packet does not fit its connection, or cannot start one.
    pub invalid: Option<Reason>,
}

impl Key {
    /// Why a packet with this key cannot be the first of a connection.
    #[inline]
    pub fn cannot_start(&self, packet: &Packet) -> Option<Reason> {
        match self.role {
            Role::Plain | Role::Query => packet.tcp().as_ref().and_then(tcp::cannot_start),
            Role::Answer | Role::Error => Some(Reason::Unrelated),
        }
    }

    /// The side that a packet is from if it is the first of its connection to be seen.
    #[inline]
    fn presumed_side(&self, packet: &Packet) -> Side {
        let syn_ack = packet.tcp().is_some_and(|segment| segment.flags & (SYN | ACK) == SYN | ACK);
        if syn_ack || matches!(self.role, Role::Answer | Role::Error) { Side::Second } else { Side::First }
    }
}

/// A packet on its way through the tracker.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub packet: Packet<'a>,
    pub key: &'a Key,
    /// Of the key's tuple.
    pub hash: u64,
    pub weight: Traffic,
    pub now: u64,
}

impl Connections {
    /// A packet with a bad checksum finds no connection, or if that is `tolerated`, an observed one.
    #[inline(always)]
    pub fn visit(&mut self, arrival: &Arrival, zone: u16, bad_checksum: bool, tolerated: bool) -> Visit {
        let Arrival { packet, key, hash, now, .. } = *arrival;
        let mut visit = Visit { zone, bad_checksum, ..Visit::default() };
        if bad_checksum && !tolerated {
            return visit;
        }
        if let Some((slot, side)) = self.find(&key.tuple, hash, zone) {
            (visit.slot, visit.side) = (Some(slot), side);
            self.consult_tier(slot);
            let connection = self.get(slot);
            if connection.has_expired(now) {
                self.remove(slot, Ending::Timeout);
            } else if key.role == Role::Error || bad_checksum && connection.is_committed() {
                return visit;
            } else {
                match self.update(slot, side, arrival) {
                    Ok(Progress::Superseded) => self.remove(slot, Ending::Replaced),
                    outcome => return Visit { invalid: outcome.err(), ..visit },
                }
            }
        }
        Visit {
            slot: None,
            side: key.presumed_side(&packet),
            unknown: true,
            invalid: key.cannot_start(&packet),
            ..visit
        }
    }

    /// Updates a connection with an ordinary packet of it. For any other packet it is false, and changes nothing.
    #[inline(always)]
    pub fn continue_with(&mut self, slot: u32, side: Side, arrival: &Arrival) -> bool {
        self.consult_tier(slot);
        let connection = &mut self.slots[slot as usize];
        let progress = match arrival.packet.tcp() {
            _ if connection.has_expired(arrival.now) => return false,
            None => Ok(Progress::Same),
            Some(segment) if segment.has(SYN) => return false,
            Some(segment) => follow(connection, side, &segment),
        };
        if progress.is_ok() {
            connection.last_seen = arrival.now;
            connection.count(side, arrival.weight);
        }
        if progress == Ok(Progress::Changed) {
            self.change_phase(slot);
        }
        progress.is_ok()
    }

    #[inline(always)]
    pub(super) fn update(&mut self, slot: u32, side: Side, arrival: &Arrival) -> Result<Progress, Reason> {
        let connection = &mut self.slots[slot as usize];
        let first_from_side = connection.traffic(side).packets == 0;
        let segment = arrival.packet.tcp();
        let outcome = match (segment, arrival.key.role) {
            (Some(segment), _) => follow(connection, side, &segment),
            // An identifier that equals the type would otherwise let a query pass as an answer.
            (None, Role::Query) if side == Side::Second => Err(Reason::Unrelated),
            (None, Role::Answer) if side == Side::First => Err(Reason::Unrelated),
            (None, _) => Ok(Progress::Same),
        };
        // An observed connection is all that is known of its packets, so it lasts as long as even invalid ones come.
        if outcome == Ok(Progress::Superseded) || outcome.is_err() && connection.is_committed() {
            return outcome;
        }
        connection.last_seen = arrival.now;
        connection.count(side, arrival.weight);
        if let Some(entrance) = self.entrance {
            connection.note_entrance(side, entrance);
        }
        if outcome == Ok(Progress::Restarted) {
            connection.clear_data();
        }
        let agrees = |answer: Segment| answer.has(SYN) && answer.option(MULTIPATH_OPTION).is_some();
        if side != connection.initiator() && outcome.is_ok() && segment.is_some_and(agrees) {
            connection.note_multipath();
        }
        if first_from_side || outcome != Ok(Progress::Same) {
            self.change_phase(slot);
        }
        outcome
    }

    /// Follows a connection from this packet on as if its side's SYN had not been seen.
    pub fn pick_up(&mut self, slot: u32, side: Side, arrival: &Arrival) -> Result<Progress, Reason> {
        let connection = self.get_mut(slot);
        connection.tcp.forget_syn(side);
        connection.forget_shortcuts();
        self.update(slot, side, arrival)
    }

    fn change_phase(&mut self, slot: u32) {
        let (phase, sooner) = self.get_mut(slot).retime();
        if sooner {
            self.schedule(slot);
        }
        // A busy client is not charged for what it has finished with. Such connections give way in a full table.
        if phase.is_over() {
            self.release_quota(slot);
        }
    }
}

#[inline(always)]
fn follow(connection: &mut Connection, side: Side, segment: &Segment) -> Result<Progress, Reason> {
    let progress = match connection.tcp.track(side, side == connection.initiator(), segment) {
        Ok(progress) => progress,
        Err(reason) => try_again(connection, side, segment, reason)?,
    };
    connection.note_acknowledgement(side, segment);
    Ok(progress)
}

#[cold]
#[inline(never)]
fn try_again(connection: &mut Connection, side: Side, segment: &Segment, reason: Reason) -> Result<Progress, Reason> {
    if reason != Reason::TcpWindow || !connection.relearn(side, segment) {
        return Err(reason);
    }
    connection.tcp.track(side, side == connection.initiator(), segment)
}
