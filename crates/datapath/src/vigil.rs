//! When a thread with nothing to do polls, and when it sleeps.
//!
//! Being woken takes longer than most work. So while a thread's pauses keep turning out to be short, it polls through
//! them; the first long pause ends that. Waits for a controller's answer are judged apart from the rest. On a core that
//! it shares with a busy process, though, polling waits out that process's whole turn, whereas a sleeper that is woken
//! goes first. All times are in nanoseconds.

/// The longest wait for an answer that is worth polling through.
const QUICK_ANSWER: u64 = 400_000;
/// If giving the core away takes longer, another process has used up a turn on it.
const LONG_YIELD: u64 = 1_000_000;
/// The thread then does without polling for this many times as long.
const ABSTENTION: u64 = 32;

#[derive(Default)]
pub struct Vigil {
    short_pause: u64,
    paused_since: Option<u64>,
    awaits_answer: bool,
    /// Of the last ordinary pause, and of the last wait for an answer.
    was_short: [bool; 2],
    may_poll_from: u64,
}

impl Vigil {
    /// `short_pause` is the longest that is worth polling through.
    pub fn new(short_pause: u64) -> Self {
        Self { short_pause, ..Self::default() }
    }

    /// `has_asked` says that the work has sent a packet to a controller.
    #[inline]
    pub fn worked(&mut self, now: u64, has_asked: bool) {
        if let Some(since) = self.paused_since.take() {
            self.was_short[usize::from(self.awaits_answer)] = now - since < self.patience();
        }
        self.awaits_answer = has_asked;
    }

    /// True if the thread is to look for work again, and false if it is to sleep.
    #[inline]
    pub fn polls(&mut self, now: u64, clock: impl FnOnce() -> u64) -> bool {
        let is_young = now - *self.paused_since.get_or_insert(now) < self.patience();
        let polls = is_young && self.was_short[usize::from(self.awaits_answer)] && now >= self.may_poll_from;
        if polls {
            // The sender may be waiting for this very core.
            std::thread::yield_now();
            let away = clock() - now;
            if away > LONG_YIELD {
                self.may_poll_from = now + away.min(4 * LONG_YIELD) * ABSTENTION;
            }
        }
        polls
    }

    fn patience(&self) -> u64 {
        if self.awaits_answer { QUICK_ANSWER } else { self.short_pause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_polls_through_the_sort_of_pause_that_was_short_last_time() {
        let mut vigil = Vigil::new(100);
        let mut pause = |from, length, after_asking| {
            vigil.worked(from, after_asking);
            let polls = [from, from + length].map(|now| vigil.polls(now, || now));
            vigil.worked(from + length, false);
            polls
        };
        assert_eq!(pause(0, 50, false), [false, false]);
        assert_eq!(pause(1_000, 500, false), [true, false]);
        assert_eq!(pause(2_000, 500, true), [false, false]);
        assert_eq!(pause(3_000, 500, false), [false, false]);
        assert_eq!(pause(4_000, 500, true), [true, true]);
    }
}
