//! Finds the session of a new subflow: by its token, or if its SYN was not seen, by its data sequence numbers.
//!
//! A session is listed for as long as a subflow holds it. Its own lock is never taken under the directory's, and no
//! session is let go of there.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use foldhash::HashMap;
use weir_engine::Side;
use weir_mptcp::{Options, Sequence};

use super::whole::Whole;
use crate::dpi::inquiry::Inquiry;

/// How far a subflow's numbers may be from those that its session is listed with.
const REACH: u32 = 16 << 20;
/// A session is listed anew when its numbers have moved this far.
const STEP: u64 = 1 << 20;
/// With more sessions within reach, a subflow finds none.
const MAX_CANDIDATES: usize = 4096;

#[derive(Default)]
pub struct Directory {
    serials: AtomicU64,
    maps: Mutex<Maps>,
}

#[derive(Default)]
struct Maps {
    tokens: HashMap<u32, Entry>,
    /// By the low half of the number, the session's serial, and the side.
    numbers: BTreeMap<(u32, u64, usize), (Sequence, Entry)>,
}

#[derive(Clone)]
struct Entry {
    whole: Weak<Whole>,
    side: Side,
}

/// What one session has in the directory.
pub struct Listings {
    directory: Arc<Directory>,
    serial: u64,
    tokens: Vec<u32>,
    numbers: [Option<Sequence>; 2],
}

impl Directory {
    /// A session whose first subflow is seen from its handshake on.
    pub fn found(self: &Arc<Self>, inquiry: Inquiry) -> Arc<Whole> {
        Arc::new(Whole::new(inquiry, self.listings(), false))
    }

    /// The session, and its side that owns the token.
    pub fn by_token(&self, token: u32) -> Option<(Arc<Whole>, Side)> {
        let Entry { whole, side } = self.lock().tokens.get(&token)?.clone();
        Some((whole.upgrade()?, side))
    }

    /// The one session that a segment's numbers fit, and whether that calls the sender by its other side. If none fits,
    /// one is picked up with `inquiry`, if that is given.
    pub fn by_numbers(
        self: &Arc<Self>,
        options: &Options,
        sender: Side,
        inquiry: Option<&mut Inquiry>,
    ) -> Option<(Arc<Whole>, bool)> {
        let numbers = [(sender, options.mapping.map(|mapping| mapping.sequence)), (sender.other(), options.data_ack)];
        let numbers = || numbers.into_iter().filter_map(|(side, number)| Some((side, number?)));
        let mut maps = self.lock();
        for (own, number) in numbers() {
            match maps.near(number)?[..] {
                [] => {}
                [Entry { whole, side }] => return Some((whole.upgrade()?, *side != own)),
                _ => return None,
            }
        }
        let (inquiry, mut listings) = (inquiry?.take(), self.listings());
        let whole = Arc::new_cyclic(|whole| {
            numbers().for_each(|(side, number)| listings.list(&mut maps, Entry { whole: whole.clone(), side }, number));
            Whole::new(inquiry, listings, true)
        });
        Some((whole, false))
    }

    fn listings(self: &Arc<Self>) -> Listings {
        let serial = self.serials.fetch_add(1, Ordering::Relaxed);
        Listings { directory: self.clone(), serial, tokens: Vec::new(), numbers: [None; 2] }
    }

    fn lock(&self) -> MutexGuard<'_, Maps> {
        self.maps.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Maps {
    /// Up to two sides that are listed within reach. None if there are too many to look through.
    fn near(&self, number: Sequence) -> Option<Vec<&Entry>> {
        let from = (number.value as u32).wrapping_sub(REACH);
        let round = self.numbers.range((from, 0, 0)..).chain(self.numbers.range(..(from, 0, 0)));
        let mut candidates =
            round.take_while(|((low, ..), _)| low.wrapping_sub(from) <= 2 * REACH).map(|(_, listed)| listed);
        let fits = |(listed, _): &&(Sequence, Entry)| number.since(*listed).unsigned_abs() <= REACH.into();
        let near: Vec<_> =
            candidates.by_ref().take(MAX_CANDIDATES).filter(fits).take(2).map(|(_, entry)| entry).collect();
        (near.len() == 2 || candidates.next().is_none()).then_some(near)
    }
}

impl Listings {
    /// The first session keeps a token, so that nobody can draw another's subflows away by choosing its key.
    pub fn add_token(&mut self, whole: &Arc<Whole>, side: Side, token: u32) {
        self.directory.lock().tokens.entry(token).or_insert_with(|| {
            self.tokens.push(token);
            Entry { whole: Arc::downgrade(whole), side }
        });
    }

    /// Notes how far a side's numbers have come.
    pub fn follow(&mut self, whole: &Arc<Whole>, side: Side, number: Sequence) {
        let number = match self.numbers[side as usize] {
            Some(listed) if number.since(listed).unsigned_abs() < STEP => return,
            Some(listed) if !number.is_wide => {
                Sequence { value: listed.value.wrapping_add_signed(number.since(listed)), ..listed }
            }
            _ => number,
        };
        self.list(&mut self.directory.clone().lock(), Entry { whole: Arc::downgrade(whole), side }, number);
    }

    fn list(&mut self, maps: &mut Maps, entry: Entry, number: Sequence) {
        let side = entry.side as usize;
        self.unlist(maps, side);
        self.numbers[side] = Some(number);
        maps.numbers.insert((number.value as u32, self.serial, side), (number, entry));
    }

    fn unlist(&self, maps: &mut Maps, side: usize) {
        self.numbers[side].inspect(|number| _ = maps.numbers.remove(&(number.value as u32, self.serial, side)));
    }
}

impl Drop for Listings {
    fn drop(&mut self) {
        let mut maps = self.directory.lock();
        self.tokens.iter().for_each(|token| _ = maps.tokens.remove(token));
        (0..2).for_each(|side| self.unlist(&mut maps, side));
    }
}
