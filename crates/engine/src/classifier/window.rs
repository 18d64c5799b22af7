//! Chooses the bits of the key that best tell a set of rules apart.
//!
//! A window is judged by how many pairs of rules it separates. All 64 places of a window in a word are judged at once:
//! a `u64` holds one bit for each place, at the position of the window's highest bit.

use super::graph::Rank;
use super::rules::Rules;

/// A cut has two to four slots for each rule, within these bounds on the bits of a slot's number.
const MIN_WIDTH: u32 = 4;
const MAX_WIDTH: u32 = u16::BITS;

/// How many bits of a window lie below its core, at first.
const SLACK: u32 = 3;

/// A choice with this score ends the search for shorter cores.
const GOOD_SCORE: f32 = 2.0;

/// The size of the sample of pairs by which a set is judged.
const PAIRS_PER_RULE: usize = 2;
const MAX_PAIRS: usize = 2000;

/// Some bits of one word of the key, no further apart than [`MAX_WIDTH`].
#[derive(Clone, Copy)]
pub struct Window {
    pub word: u8,
    shift: u8,
    mask: u16,
}

impl Window {
    fn new(word: u8, bits: u64) -> Self {
        let shift = bits.trailing_zeros();
        Self { word, shift: shift as u8, mask: (bits >> shift) as u16 }
    }

    #[inline(always)]
    pub fn slot(self, word: u64) -> usize {
        usize::from((word >> self.shift) as u16 & self.mask)
    }

    pub fn slots(self) -> usize {
        usize::from(self.mask) + 1
    }

    pub fn bits(self) -> u64 {
        u64::from(self.mask) << self.shift
    }

    /// Without its lowest bit, which is not its only one.
    pub fn narrowed(self) -> Self {
        Self::new(self.word, self.bits() & (self.bits() - 1))
    }
}

pub struct Choice {
    pub window: Window,
    /// The highest bits of the window. A rule that leaves one of them open is not put below the cut.
    pub core: u64,
    score: f32,
}

/// The best window for the rules `ranks`, if any separates some of them.
pub fn choose(rules: &Rules, ranks: &[Rank]) -> Option<Choice> {
    let width = (ranks.len().next_power_of_two().ilog2() + 1).clamp(MIN_WIDTH, MAX_WIDTH);
    let pairs = pairs(ranks);
    let mut core_width = width - SLACK;
    let mut best: Option<Choice> = None;
    loop {
        let choices =
            rules.words().iter().filter_map(|&word| choose_in_word(rules, ranks, &pairs, word, width, core_width));
        best = choices.chain(best).max_by(|a, b| a.score.total_cmp(&b.score));
        // Few rules fix a long core when fields are short or masks are scattered.
        if core_width == 1 || best.as_ref().is_some_and(|choice| choice.score >= GOOD_SCORE) {
            return best;
        }
        core_width /= 2;
    }
}

fn choose_in_word(
    rules: &Rules,
    ranks: &[Rank],
    pairs: &[(Rank, Rank)],
    word: u8,
    width: u32,
    core_width: u32,
) -> Option<Choice> {
    let pairs = pairs.iter().map(|&(a, b)| (rules.bits(a, word), rules.bits(b, word)));
    let (ones, zeros) = ranks
        .iter()
        .map(|&rank| rules.bits(rank, word))
        .fold((0, 0), |(ones, zeros), bits| (ones | bits.value, zeros | bits.mask & !bits.value));
    // Bits that one rule wants set and another clear.
    let useful = ones & zeros;
    if useful == 0 {
        return None;
    }

    // Bits far below the core earn nothing: they would take too many copies to use.
    let judged_width = core_width + SLACK;
    let mut separated = Tally::default();
    for (a, b) in pairs.clone() {
        let both_fix_core = !spread(useful & !(a.mask & b.mask), core_width);
        separated.add(useful & both_fix_core & spread(a.conflicts(b), judged_width));
    }
    let (top, separated) = separated.highest()?;

    let below_top = |width: u32| useful & (u64::MAX << (64 - width)) >> (63 - top);
    let core = below_top(core_width);
    let kept = pairs.clone().filter(|(a, b)| a.mask & b.mask & core == core).count() as f32;
    // The bits of information gained about the rules below the cut, weighted steeply by the share of those
    // rules: the others cost every key a further tree.
    let gain = ((kept + 1.0) / (kept - separated as f32 + 1.0)).log2();
    let score = gain * (kept / pairs.len() as f32).powi(2);
    Some(Choice { window: Window::new(word, below_top(width)), core, score })
}

/// The places at which a window of `width` holds one of `bits`.
fn spread(mut bits: u64, width: u32) -> u64 {
    let mut covered = 1;
    while covered < width {
        let step = covered.min(width - covered);
        bits |= bits << step;
        covered += step;
    }
    bits
}

/// Every pair of a few rules, or a repeatable sample of the pairs of many.
fn pairs(ranks: &[Rank]) -> Vec<(Rank, Rank)> {
    let count = ranks.len();
    let wanted = (count * PAIRS_PER_RULE).min(MAX_PAIRS);
    if count * (count - 1) / 2 <= wanted {
        return (0..count).flat_map(|a| (0..a).map(move |b| (ranks[a], ranks[b]))).collect();
    }
    // Multiples of two irrational numbers cover a square evenly.
    let pick = |at: usize, ratio: u32, range: usize| {
        ((u64::from((at as u32).wrapping_mul(ratio)) * range as u64) >> 32) as usize
    };
    (0..wanted)
        .map(|at| {
            let first = pick(at, 0xc13f_a9a9, count);
            let second = pick(at, 0x91e1_0da5, count - 1);
            (ranks[first], ranks[second + usize::from(second >= first)])
        })
        .collect()
}

/// A counter for each of 64 places; `digits[n]` holds binary digit `n` of them all.
#[derive(Default)]
struct Tally {
    digits: [u64; MAX_PAIRS.ilog2() as usize + 1],
}

impl Tally {
    fn add(&mut self, mut places: u64) {
        for digit in &mut self.digits {
            (*digit, places) = (*digit ^ places, *digit & places);
        }
    }

    /// The place with the highest count, and that count. Of equals the highest place wins, as prefixes begin there.
    fn highest(&self) -> Option<(u32, u32)> {
        let (mut places, mut count) = (u64::MAX, 0);
        for digit in self.digits.iter().rev() {
            count *= 2;
            if places & digit != 0 {
                places &= digit;
                count += 1;
            }
        }
        (count > 0).then(|| (places.ilog2(), count))
    }
}
