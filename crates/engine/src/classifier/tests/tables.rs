//! Tables and keys made from a seed.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::Match;

const WORDS: u8 = 22;
pub type Key = [u64; WORDS as usize];

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Pairs of 32-bit prefixes, some of them open, with a protocol and ports.
    AccessList,
    /// The same with 128-bit prefixes.
    LongAccessList,
    /// Both in one table, told apart by a type field.
    DualStack,
    /// One exact 48-bit field.
    Exact,
    /// Half the bits of three words, at random.
    Scattered,
    /// A few random bits in a few random words.
    Sparse,
    /// Half the bits of every word.
    Wide,
    /// Random masks on one value: no bit tells any two rules apart.
    Overlapping,
    /// A run of ones and then a zero, across words: each bit tells few rules from the others.
    Staircase,
    /// Six bits in all, so that most rules have duplicates and some are empty.
    Crowded,
}

use Shape::*;

pub const SHAPES: [Shape; 10] =
    [AccessList, LongAccessList, DualStack, Exact, Scattered, Sparse, Wide, Overlapping, Staircase, Crowded];

pub struct Dice(TestRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
    }

    fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    fn below(&mut self, limit: usize) -> usize {
        self.word() as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn table(&mut self, shapes: &[Shape], count: usize) -> Vec<Match> {
        // Shared addresses make rules nest and overlap.
        let addresses: Vec<u64> = (0..=count / 4).map(|_| self.word()).collect();
        (0..count)
            .map(|_| {
                let shape = self.pick(shapes);
                self.rule(shape, &addresses)
            })
            .collect()
    }

    fn rule(&mut self, shape: Shape, addresses: &[u64]) -> Match {
        let mut rule = Match::default();
        match shape {
            AccessList | LongAccessList => self.access_rule(&mut rule, matches!(shape, LongAccessList), addresses),
            DualStack => {
                let long = self.pick(&[false, true]);
                self.access_rule(&mut rule, long, addresses);
            }
            Exact => rule.set_bits(4, self.word(), prefix(48)),
            Scattered => (0..3).for_each(|word| rule.set_bits(word, self.word(), self.word())),
            Sparse => (0..3).for_each(|_| {
                rule.set_bits(self.below(WORDS.into()) as u8, self.word(), self.word() & self.word() & self.word());
            }),
            Wide => (0..WORDS).for_each(|word| rule.set_bits(word, self.word(), self.word())),
            Overlapping => (0..3).for_each(|word| rule.set_bits(word, u64::MAX, self.word())),
            Staircase => {
                let (last, ones) = (self.below(WORDS.into()) as u8, self.below(64) as u32);
                (0..last).for_each(|word| rule.set_bits(word, u64::MAX, u64::MAX));
                rule.set_bits(last, prefix(ones), prefix(ones + 1));
            }
            Crowded => rule.set_bits(1, self.word(), self.word() & 0xc000_0001_8000_0003),
        }
        rule
    }

    fn access_rule(&mut self, rule: &mut Match, long: bool, addresses: &[u64]) {
        rule.set_bits(0, self.pick(&[6, 17]) << 8 | if long { 0x86dd_0000 } else { 0x0800_0000 }, 0xffff_ff00);
        let open_side = self.below(4) as u8;
        for side in (0..2).filter(|&side| side != open_side) {
            let (address, length) = (self.pick(addresses), self.pick(&[16, 21, 24, 24, 30, 32, 32, 32]));
            if long {
                rule.set_bits(6 + 2 * side, 0x2001_0db8 << 32 | address >> 32, prefix(32 + length));
                rule.set_bits(7 + 2 * side, address, if length == 32 { u64::MAX } else { 0 });
            } else {
                rule.set_bits(1, address >> (32 * side), prefix(length) >> (32 * side));
            }
        }
        rule.set_bits(2, self.word(), prefix(self.pick(&[0, 0, 3, 6, 16, 16])) >> 16);
    }

    /// A key that one or two of `rules` accept, or one that a single bit keeps from that.
    pub fn key(&mut self, rules: &[Match]) -> Key {
        let mut key: Key = std::array::from_fn(|_| self.word());
        for _ in 0..self.pick(&[1, 2]).min(rules.len()) {
            let terms = rules[self.below(rules.len())].terms();
            for term in terms {
                let word = &mut key[usize::from(term.word)];
                *word = *word & !term.mask | term.value;
            }
            if !terms.is_empty() && self.below(3) == 0 {
                let term = self.pick(terms);
                let bits: Vec<u64> = (0..64).map(|at| 1 << at).filter(|bit| term.mask & bit != 0).collect();
                key[usize::from(term.word)] ^= self.pick(&bits);
            }
        }
        key
    }
}

fn prefix(length: u32) -> u64 {
    !u64::MAX.unbounded_shr(length)
}
