//! Multipath TCP: the subflows of a session are inspected as the one stream that its receiver will get.
//!
//! Each subflow is first reassembled as any TCP connection is. Its bytes then take a [`Detour`]: its [`mappings`] give
//! them their place in the [`whole`] session, which has a second pair of streams, and the inquiry. Subflows may belong to
//! different workers, so a session is behind a lock, and is found through a shared [`Directory`].
//!
//! Options are only claims. A receiver that does not speak Multipath ignores them, and takes the bytes in the subflow's
//! order. So a connection whose SYN-ACK has none stays plain, data may leave that order only once its receiver has
//! shown that it follows, and a direction that has fallen back to that order cannot leave it again.

mod detour;
mod directory;
mod mappings;
mod whole;

use std::sync::{Arc, MutexGuard};

use weir_engine::security::Policy;
use weir_engine::{Connection, Holder, Reason, Side};
use weir_mptcp::{Join, Options, Sequence};
use weir_wire::Segment;
use weir_wire::numbers::tcp::{ACK, RST, SYN};

pub use detour::Detour;
pub use directory::Directory;

use super::cluster::Cluster;
use super::inquiry::Inquiry;
use mappings::Mappings;
use whole::{State, Whole};

/// What a connection has to do with Multipath.
#[derive(Default)]
pub enum Multipath {
    #[default]
    Undecided,
    Plain,
    /// It has asked to begin a session.
    Offered,
    /// It has asked to join a session. With the token, there is the side whose key that is from.
    Joining(Option<(u32, Side)>),
    /// It has joined a session that is not known.
    Orphan,
    Subflow(Arc<Whole>, Box<Subflow>),
}

#[derive(Default)]
pub struct Subflow {
    /// It began its session, and can fall back to plain TCP.
    is_initial: bool,
    /// Its first side is the session's second.
    is_flipped: bool,
    mappings: [Mappings; 2],
    /// How many bytes of each side were shown before the session began, and have yet to be sent with their mapping.
    shown: [u32; 2],
    /// The latest data acknowledgements that went to the session.
    acknowledged: [Option<Sequence>; 2],
    sources: [Holder; 2],
}

/// A segment, and what came before it.
pub struct Sighting<'a> {
    pub connection: &'a Connection,
    pub sender: Side,
    pub segment: &'a Segment<'a>,
    /// How far the connection's streams have come, if they have had data.
    pub reached: [Option<u32>; 2],
}

pub struct Locked<'a> {
    state: MutexGuard<'a, State>,
    subflow: &'a mut Subflow,
}

impl Multipath {
    /// Whether a segment may change what the connection is. A SYN-ACK may be repeated with other options.
    #[inline]
    pub fn is_open_to(&self, segment: &Segment) -> bool {
        match self {
            Self::Undecided | Self::Offered | Self::Joining(_) => !segment.has(RST),
            Self::Plain => segment.has(SYN),
            Self::Orphan | Self::Subflow(..) => false,
        }
    }

    /// `inquiry` is the connection's own, which a new session takes over.
    pub fn recognise(&mut self, cluster: &Cluster, inquiry: &mut Inquiry, sighting: &Sighting) {
        let &Sighting { connection, sender, segment, reached } = sighting;
        let (options, has_data) = (Options::of(segment).unwrap_or_default(), reached != [None; 2]);
        if segment.flags & (SYN | ACK) == SYN {
            match (&*self, options.join) {
                (Self::Undecided, _) if options.capable.is_some() => *self = Self::Offered,
                (Self::Undecided, Some(Join::Request { token })) => {
                    *self = Self::Joining(Some((token, sender.other())))
                }
                _ => {}
            }
            return;
        }
        // The tracker has seen the SYN-ACK even if the action has not.
        let is_agreed = connection.is_multipath();
        let is_declined = !is_agreed && Side::BOTH.iter().all(|&side| connection.initial_seq(side).is_some());
        let has_numbers = options.mapping.is_some() || options.data_ack.is_some();
        let (directory, has_asked) = (&cluster.multipath, matches!(self, Self::Joining(_)));
        let join = |(whole, is_flipped)| Self::Subflow(whole, Box::new(Subflow { is_flipped, ..Subflow::default() }));
        let is_answered = segment.has(SYN);
        *self = match (&*self, options.join) {
            _ if is_declined => Self::Plain,
            _ if options.capable.is_some() && (is_answered || !has_asked) => Self::found(cluster, inquiry, sighting),
            (Self::Offered, _) => Self::found(cluster, inquiry, sighting),
            (Self::Joining(_), _) | (_, Some(_)) if has_data => Self::Orphan,
            (&Self::Joining(Some((token, owner))), _) => match directory.by_token(token) {
                Some((whole, side)) => join((whole, side != owner)),
                None => Self::Joining(None),
            },
            (_, Some(_)) => Self::Joining(None),
            _ if has_numbers && !has_data => {
                let may_found = !has_asked || cluster.tolerance.midstream;
                directory.by_numbers(&options, sender, may_found.then_some(inquiry)).map_or(Self::Orphan, join)
            }
            _ if has_asked || !has_data && segment.data_len == 0 => return,
            _ if is_agreed => Self::found(cluster, inquiry, sighting),
            _ => Self::Plain,
        };
        // A subflow may bring its verdict through a restart.
        if let (Self::Subflow(whole, _), true) = (self, inquiry.verdict != Policy::Alert) {
            inquiry.renew(cluster);
            let verdict = &mut whole.lock().inquiry.verdict;
            *verdict = if *verdict == Policy::Alert { inquiry.verdict } else { *verdict };
        }
    }

    /// Data on the SYN has no numbers, and mappings count from its end. If it was refused, it comes again with them.
    fn found(cluster: &Cluster, inquiry: &mut Inquiry, sighting: &Sighting) -> Self {
        let &Sighting { connection, sender, segment, reached } = sighting;
        let mut subflow = Box::new(Subflow { is_initial: true, ..Subflow::default() });
        for side in Side::BOTH {
            let first = match (segment.has(SYN), side == sender) {
                (true, true) => Some(segment.end()),
                (true, false) => Some(segment.ack),
                (false, _) => reached[side as usize].and(connection.acknowledged(side)),
            };
            if let Some(first) = first {
                subflow.mappings[side as usize].anchor_at(first.wrapping_sub(1));
                let ahead = reached[side as usize].map_or(0, |reached| reached.wrapping_sub(first) as i32);
                subflow.shown[side as usize] = ahead.max(0) as u32;
            }
        }
        Self::Subflow(cluster.multipath.found(inquiry.take()), subflow)
    }

    /// Why the connection's data cannot be put in its place.
    #[inline]
    pub fn objection(&self) -> Option<Reason> {
        matches!(self, Self::Joining(_) | Self::Orphan).then_some(Reason::NoHandshake)
    }

    /// Whether its session holds bytes that wait for an acknowledgement.
    #[inline]
    pub fn is_holding(&self) -> bool {
        matches!(self, Self::Subflow(whole, _) if whole.lock().streams.is_holding())
    }

    #[inline]
    pub fn lock(&mut self) -> Option<Locked<'_>> {
        let Self::Subflow(whole, subflow) = self else { return None };
        Some(Locked { state: whole.lock(), subflow })
    }
}

impl Locked<'_> {
    pub fn parts(&mut self) -> (&mut Inquiry, Option<Detour<'_>>) {
        let State { inquiry, streams } = &mut *self.state;
        (inquiry, Some(Detour::new(streams, self.subflow)))
    }
}
