//! Finds the session of a new subflow: by its token, or failing that, by its data sequence numbers.
//!
//! A session is listed for as long as a subflow holds it. Its own lock is never taken under the directory's, and no
//! session is let go of there.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use foldhash::HashMap;
use weir_engine::Side;
use weir_mptcp::{Options, Sequence};
use weir_wire::locks;

use super::whole::Whole;
use crate::dpi::inquiry::Inquiry;

/// How far a subflow's numbers may be from those that its session is listed with.
const REACH: u32 = 16 << 20;
/// A session is listed anew when its numbers have moved this far.
const STEP: u64 = 1 << 20;
/// With more sessions within reach, a subflow finds none.
const MAX_CANDIDATES: usize = 4096;

/// By [`Side`].
type Numbers = [Option<Sequence>; 2];
/// A token or the low half of a number, a session's serial, and its side.
type Index = BTreeSet<(u32, u64, usize)>;

#[derive(Default)]
pub struct Directory(Mutex<Maps>);

#[derive(Default)]
struct Maps {
    serials: u64,
    sessions: HashMap<u64, (Weak<Whole>, Numbers)>,
    tokens: Index,
    numbers: Index,
}

/// What one session has in the directory.
pub struct Listings {
    directory: Arc<Directory>,
    serial: u64,
    tokens: [Option<u32>; 2],
    numbers: Numbers,
}

impl Directory {
    /// A session whose first subflow is seen from its handshake on.
    pub fn found(self: &Arc<Self>, inquiry: Inquiry) -> Arc<Whole> {
        self.add(&mut self.lock(), inquiry, [None; 2])
    }

    /// The session, and its side that owns the token. An end chooses its key, and so can give two sessions one token.
    /// Then it finds neither.
    pub fn by_token(&self, token: u32) -> Option<(Arc<Whole>, Side)> {
        let maps = self.lock();
        let mut owners = maps.tokens.range((token, 0, 0)..=(token, u64::MAX, 1));
        let (Some(&(_, serial, side)), None) = (owners.next(), owners.next()) else { return None };
        Some((maps.sessions.get(&serial)?.0.upgrade()?, Side::BOTH[side]))
    }

    /// The one session that a segment's numbers fit, and whether that calls the sender by its other side. If none fits,
    /// one is picked up with `inquiry`, if that is given.
    pub fn by_numbers(
        self: &Arc<Self>,
        options: &Options,
        sender: Side,
        inquiry: Option<&mut Inquiry>,
    ) -> Option<(Arc<Whole>, bool)> {
        let mut numbers = [options.mapping.map(|mapping| mapping.sequence), options.data_ack];
        numbers.rotate_left(sender as usize);
        let mut maps = self.lock();
        match maps.fitting(numbers)?[..] {
            [] => Some((self.add(&mut maps, inquiry?.take(), numbers), false)),
            [(serial, is_flipped)] => Some((maps.sessions.get(&serial)?.0.upgrade()?, is_flipped)),
            _ => None,
        }
    }

    /// With numbers, the session is picked up.
    fn add(self: &Arc<Self>, maps: &mut Maps, inquiry: Inquiry, numbers: Numbers) -> Arc<Whole> {
        maps.serials += 1;
        let listings = Listings { directory: self.clone(), serial: maps.serials, tokens: [None; 2], numbers };
        let whole = Arc::new(Whole::new(inquiry, listings, numbers != [None; 2]));
        maps.sessions.insert(maps.serials, (Arc::downgrade(&whole), [None; 2]));
        maps.list(maps.serials, numbers);
        whole
    }

    fn lock(&self) -> MutexGuard<'_, Maps> {
        locks::lock(&self.0)
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        let maps = self.lock();
        maps.sessions.len() + maps.tokens.len() + maps.numbers.len()
    }
}

impl Maps {
    /// The sessions that have one of the numbers within reach and contradict neither, and whether their sides are the
    /// other way round. None if there are too many to look through.
    fn fitting(&self, numbers: Numbers) -> Option<Vec<(u64, bool)>> {
        let mut candidates = Vec::new();
        for (own, number) in numbers.iter().enumerate().filter_map(|(own, number)| Some((own, (*number)?))) {
            let from = (number.value as u32).wrapping_sub(REACH);
            let round = self.numbers.range((from, 0, 0)..).chain(self.numbers.range(..(from, 0, 0)));
            let mut near = round.take_while(|(low, ..)| low.wrapping_sub(from) <= 2 * REACH);
            candidates.extend(near.by_ref().take(MAX_CANDIDATES).map(|&(_, serial, side)| (serial, side != own)));
            if near.next().is_some() {
                return None;
            }
        }
        candidates.retain(|&(serial, is_flipped)| {
            let listed = self.sessions.get(&serial).map_or([None; 2], |session| session.1);
            let mut both = (0..2).filter_map(|own| numbers[own].zip(listed[own ^ usize::from(is_flipped)]));
            both.all(|(number, listed)| number.since(listed).unsigned_abs() <= REACH.into())
        });
        candidates.sort_unstable();
        candidates.dedup();
        Some(candidates)
    }

    fn list(&mut self, serial: u64, numbers: Numbers) {
        let Some((_, listed)) = self.sessions.get_mut(&serial) else { return };
        let keys = |numbers: Numbers| (0..2).filter_map(move |side| Some((numbers[side]?.value as u32, serial, side)));
        keys(std::mem::replace(listed, numbers)).for_each(|key| _ = self.numbers.remove(&key));
        self.numbers.extend(keys(numbers));
    }
}

impl Listings {
    pub fn add_token(&mut self, side: Side, token: u32) {
        if let place @ None = &mut self.tokens[side as usize] {
            *place = Some(token);
            self.directory.lock().tokens.insert((token, self.serial, side as usize));
        }
    }

    /// Notes how far a side's numbers have come.
    pub fn follow(&mut self, side: Side, number: Sequence) {
        self.numbers[side as usize] = Some(match self.numbers[side as usize] {
            Some(listed) if number.since(listed).unsigned_abs() < STEP && listed.is_wide >= number.is_wide => return,
            Some(listed) if !number.is_wide => number.near(listed),
            _ => number,
        });
        self.directory.lock().list(self.serial, self.numbers);
    }
}

impl Drop for Listings {
    fn drop(&mut self) {
        let mut maps = self.directory.lock();
        for (side, token) in self.tokens.iter().enumerate() {
            token.inspect(|&token| _ = maps.tokens.remove(&(token, self.serial, side)));
        }
        maps.list(self.serial, [None; 2]);
        maps.sessions.remove(&self.serial);
    }
}
