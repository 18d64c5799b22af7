//! The fuzz targets, with their seeds and dictionaries.
//!
//! A *part* is one function that takes any bytes, and panics only on a bug. Those that need a crate's private items are in
//! its `fuzz.rs`, and the others are here. A *target* is what one run of the fuzzer works on. Small parts share one, and an
//! input's first byte then chooses among them.

mod captures;
mod catalog;
mod engine;
mod frames;
mod input;
mod machine;
mod samples;
mod seeds;
#[cfg(test)]
mod tests;
mod texts;

use std::collections::BTreeSet;

pub use catalog::all;

pub struct Target {
    pub name: &'static str,
    parts: Vec<Part>,
    /// The pages of the manual that have its keywords.
    pages: &'static [&'static str],
}

struct Part {
    name: &'static str,
    run: fn(&[u8]),
    /// Besides those in `fuzz/seeds/NAME.txt`.
    made_seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub fn run(&self, bytes: &[u8]) {
        match (&self.parts[..], bytes) {
            ([only], _) => (only.run)(bytes),
            (parts, [choice, rest @ ..]) => (parts[usize::from(*choice) % parts.len()].run)(rest),
            _ => {}
        }
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let of_part = |(part, choice): (&Part, u8)| {
            let choice = Vec::from_iter((self.parts.len() > 1).then_some(choice));
            part.seeds().into_iter().map(move |seed| [choice.clone(), seed].concat())
        };
        self.parts.iter().zip(0..).flat_map(of_part).collect()
    }

    pub fn dictionary(&self) -> BTreeSet<Vec<u8>> {
        let of_seeds = self.seeds().into_iter().flat_map(|seed| seeds::words(&seed));
        let of_pages = self.pages.iter().flat_map(|page| seeds::keywords(page));
        of_seeds.chain(of_pages).chain(seeds::EXTREMES.split(' ').map(Vec::from)).collect()
    }
}

impl Part {
    fn seeds(&self) -> Vec<Vec<u8>> {
        [seeds::listed(self.name), (self.made_seeds)()].concat()
    }
}
