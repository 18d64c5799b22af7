//! The bounds on an analysis. They count steps and not time, so that a result is the same on every machine.

/// A step is about one comparison of two ranges.
pub const MAX_STEPS: u64 = 2_000_000_000;
/// One hard question leaves most of the steps to the others.
const QUESTIONS_IN_BUDGET: u64 = 10;
/// Of sets, nodes and remembered results.
const MAX_BYTES: usize = 256 << 20;

/// A question was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooHard;

pub type Answer<T> = Result<T, TooHard>;

pub struct Work {
    budget: u64,
    spent: u64,
    /// Where the current question must stop.
    stop: u64,
    pub bytes: usize,
}

impl Work {
    pub fn new(budget: u64) -> Self {
        Self { budget, spent: 0, stop: budget, bytes: 0 }
    }

    pub fn begin_question(&mut self) {
        self.stop = self.budget.min(self.spent + self.budget / QUESTIONS_IN_BUDGET);
    }

    pub fn is_spent(&self) -> bool {
        self.spent > self.budget
    }

    pub fn step(&mut self, steps: usize) -> Answer<()> {
        self.spent += steps as u64;
        if self.spent > self.stop { Err(TooHard) } else { Ok(()) }
    }

    pub fn store(&mut self, bytes: usize) -> Answer<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES { Err(TooHard) } else { self.step(bytes / 8) }
    }
}
