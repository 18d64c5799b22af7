//! `sec_session`: too many invalid TCP connections.
//!
//! The gauge counts different connections, so one counts once however many of its packets are bad. Most faults show in
//! a packet. Being left half open does not: a handshake is watched from its first packet, let go at the first sign of
//! progress, and looked at again if [`PATIENCE`] runs out first. Honest handshakes leave within a round trip, so the
//! watch list stays small except in a SYN flood.

use indexmap::IndexMap;
use weir_engine::security::{By, ParameterError, Parameters, Revisit, Subject};
use weir_engine::{Connection, Handle, NEVER, Phase, Reason, SECOND, Side};
use weir_wire::Tuple;
use weir_wire::numbers::ip;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};

use crate::monitor::{Distinct, Keyed, Kind, Lease, Limit, Report, Views, count, fingerprint};

/// Enough for one lost SYN, which is sent again after a second, and a slow round trip.
const PATIENCE: u64 = 3 * SECOND / 2;
/// The watch list is gone through on this grid, of about 67 ms.
const REVIEW_GRID: u64 = 1 << 26;
const MAX_WATCHED: usize = 100_000;

#[derive(Default)]
pub struct Session {
    /// By [`ends`].
    watched: IndexMap<u64, Handshake, Keyed>,
    lease: Lease,
    next_review: Option<u64>,
}

struct Handshake {
    /// From the end that began it.
    tuple: Tuple,
    /// None if the connection table had no room.
    handle: Option<Handle>,
    id: u64,
    due: u64,
}

/// The same for both directions.
fn ends(tuple: &Tuple) -> u64 {
    let (one, other) = ((tuple.src, tuple.src_port), (tuple.dst, tuple.dst_port));
    fingerprint((one.min(other), one.max(other)))
}

fn identity(subject: &Subject, tuple: &Tuple) -> u64 {
    subject.connection().map_or_else(|| ends(tuple), Connection::flow_id)
}

impl Kind for Session {
    const NAME: &'static str = "sec_session";
    const PARAMETERS: &'static [&'static str] = &["invalid", "time"];
    const REPORT: Report =
        Report { id: 900_000_005, name: "invalid TCP connections", category: "Potentially Bad Traffic", severity: 2 };
    const TRACKS: bool = true;
    const COUNTS_STEADY_PACKETS: bool = false;

    type Gauge = Distinct;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError> {
        count(parameters, "invalid", 1_000_000, "invalid connections")
    }

    #[inline(always)]
    fn feed(&mut self, subject: &Subject, views: &mut Views<Distinct>) -> u64 {
        match &subject.tuple {
            Some(tuple) if tuple.protocol == ip::TCP && !subject.is_steady() => self.follow(subject, tuple, views),
            _ => NEVER,
        }
    }

    fn tick(&mut self, now: u64, connections: &dyn Revisit, views: &mut Views<Distinct>) -> u64 {
        if self.next_review.is_some_and(|review| review <= now) {
            let mut overdue: Vec<_> =
                self.watched.extract_if(.., |_, one| one.due <= now).map(|(_, one)| one).collect();
            overdue.sort_by_key(|one| one.due);
            for Handshake { tuple, handle, id, due } in overdue {
                // One that is gone without a sign of progress was evicted, or replaced, unanswered.
                let connection = handle.and_then(|handle| connections.connection(handle));
                if connection.is_none_or(|connection| connection.phase() == Phase::Opening) {
                    views.note(due, &tuple, None, id);
                }
            }
            self.watched.shrink_to(self.watched.len() * 2);
            self.lease.shrink_to(self.bytes());
            self.next_review = self.watched.values().map(|one| one.due).min();
        }
        self.next_review.unwrap_or(NEVER)
    }

    /// A SYN that is blocked cannot be answered. If it counted, the retries of innocent clients would keep a shared
    /// alarm up for ever. A source's own alarm may as well last while it goes on trying.
    fn blocked(&mut self, subject: &Subject, by: By) {
        if let Some(tuple) = subject.tuple.filter(|_| subject.tracking.first && by != By::Source) {
            self.let_go(&tuple);
        }
    }
}

impl Session {
    fn bytes(&self) -> usize {
        self.watched.len() * size_of::<(u64, u64, Handshake)>()
    }

    #[inline(never)]
    fn follow(&mut self, subject: &Subject, tuple: &Tuple, views: &mut Views<Distinct>) -> u64 {
        let Some(flags) = subject.packet.tcp().map(|segment| segment.flags & (SYN | ACK | FIN | RST)) else {
            return NEVER;
        };
        let (tracking, connection) = (subject.tracking, subject.connection());
        let phase = connection.map(Connection::phase);
        let has_sent = |side| connection.is_some_and(|connection| connection.next_seq(side).is_some());
        match (tracking.invalid, phase) {
            (Some(Reason::TcpFlags), _) => {}
            // No host would act on it.
            (Some(Reason::BadChecksum), _) => return NEVER,
            // Without a connection, only the flags can tell how the handshake goes.
            (_, None) if flags == SYN => return self.watch(subject, *tuple),
            (_, None) if flags == SYN | ACK => return NEVER,
            (Some(Reason::OneWay), _) | (_, None) => return self.let_go(tuple),
            // The SYN may have taken another path. If so, more will follow.
            (Some(_), Some(Phase::Opening)) if flags == SYN | ACK && !has_sent(tracking.side.other()) => {
                return self.watch(subject, *tuple);
            }
            // What was in flight when a connection ended.
            (Some(_), Some(Phase::Closed | Phase::Reset)) => return NEVER,
            (Some(_), _) => {}
            (None, _) if tracking.first && flags != SYN => {}
            (None, Some(Phase::Opening)) if flags & SYN != 0 => {
                return self.watch(subject, if tracking.side == Side::First { *tuple } else { tuple.reversed() });
            }
            (None, Some(Phase::Opening | Phase::Stray)) => return NEVER,
            (None, _) => return self.let_go(tuple),
        }
        views.note(subject.now, tuple, None, identity(subject, tuple))
    }

    fn watch(&mut self, subject: &Subject, tuple: Tuple) -> u64 {
        let repeated =
            subject.connection().is_some_and(|connection| connection.traffic(subject.tracking.side).packets > 1);
        if repeated || self.watched.len() >= MAX_WATCHED || !self.lease.covers(self.bytes()) {
            return NEVER;
        }
        let due = subject.now.saturating_add(PATIENCE + REVIEW_GRID / 2) & !(REVIEW_GRID - 1);
        let handshake = || Handshake { tuple, handle: subject.handle(), id: identity(subject, &tuple), due };
        self.watched.entry(ends(&tuple)).or_insert_with(handshake);
        *self.next_review.get_or_insert(due)
    }

    fn let_go(&mut self, tuple: &Tuple) -> u64 {
        if !self.watched.is_empty() {
            self.watched.swap_remove(&ends(tuple));
        }
        NEVER
    }
}
