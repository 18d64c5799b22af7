//! Turns a switch's counts, which come in lumps, into an even flow.
//!
//! A switch may be asked twice a second, and may itself count only that often. Three such lumps can fall into a window of
//! one second, which a rate detector would take for a flood. So each is paid out over the [`TERM`] that follows it.

use std::collections::VecDeque;

use weir_engine::{SECOND, Traffic};

pub const TERM: u64 = SECOND;
/// More than that in a term are taken together.
const MAX_LUMPS: usize = 8;

#[derive(Default)]
pub struct Instalments {
    /// The lumps whose term is over.
    paid: [Traffic; 2],
    /// Each with its time.
    lumps: VecDeque<(u64, [Traffic; 2])>,
}

pub fn part(whole: Traffic, share: u64, of: u64) -> Traffic {
    let part = |amount: u64| (u128::from(amount) * u128::from(share.min(of)) / u128::from(of)) as u64;
    Traffic { packets: part(whole.packets), bytes: part(whole.bytes) }
}

fn add(sum: &mut [Traffic; 2], more: [Traffic; 2]) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl Instalments {
    pub fn add(&mut self, lump: [Traffic; 2], now: u64) {
        let is_full = self.lumps.len() >= MAX_LUMPS;
        match self.lumps.back_mut() {
            Some((_, last)) if is_full => add(last, lump),
            _ => self.lumps.push_back((now, lump)),
        }
    }

    pub fn is_paid(&self) -> bool {
        self.lumps.is_empty()
    }

    /// All that has fallen due.
    pub fn due(&mut self, now: u64) -> [Traffic; 2] {
        while let Some((_, lump)) = self.lumps.pop_front_if(|(time, _)| *time + TERM <= now) {
            add(&mut self.paid, lump);
        }
        let mut due = self.paid;
        for (time, lump) in &self.lumps {
            add(&mut due, lump.map(|whole| part(whole, now.saturating_sub(*time), TERM)));
        }
        due
    }

    /// The rest is never paid. It would come on top of the packets that the engine now sees itself.
    pub fn stop(&mut self, now: u64) {
        self.paid = self.due(now);
        self.lumps.clear();
    }
}
