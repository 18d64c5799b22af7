//! For how long a lease has certainly not been renewed, from answers that count whole seconds.

use std::ops::Range;
use std::time::{Duration, Instant};

/// A stretch of time without a renewal.
#[derive(Default)]
pub struct Silence(Option<Range<Instant>>);

impl Silence {
    /// At some time while the question was `under_way`, the last renewal was at least so long `ago`.
    pub fn observe(&mut self, under_way: Range<Instant>, ago: Duration) {
        let certain = under_way.end.checked_sub(ago).map(|start| start..under_way.start);
        self.0 = match (self.0.take(), certain.filter(|certain| !certain.is_empty())) {
            (Some(known), Some(certain)) if certain.start <= known.end => {
                Some(known.start.min(certain.start)..certain.end)
            }
            (_, certain) => certain,
        };
    }

    pub fn length(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |known| known.end - known.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Watches a lease that is renewed at these times, and gives each answer's time with the silence then known. All are
    /// in milliseconds.
    fn watch(renewals: &[u64], every: u64, delay: u64) -> Vec<(u64, u64)> {
        let (start, mut silence) = (Instant::now() + Duration::from_secs(60), Silence::default());
        let at = |time| start + Duration::from_millis(time);
        let ask = |sent: u64| {
            let seen = sent + sent % (delay + 1);
            let ago = seen - renewals.iter().rfind(|&&renewal| renewal <= seen).unwrap();
            silence.observe(at(sent)..at(sent + delay), Duration::from_secs(ago / 1000));
            (sent, silence.length().as_millis() as u64)
        };
        (0..9_000).step_by((every + delay) as usize).map(ask).collect()
    }

    #[test]
    fn it_is_never_longer_than_the_truth() {
        let renewals = [0, 1_450, 2_900, 4_000, 5_499];
        for (every, delay) in [(100, 0), (100, 7), (30, 400), (900, 90), (1_400, 3), (10, 1_200)] {
            for (time, known) in watch(&renewals, every, delay) {
                assert!(known <= time - renewals.iter().rfind(|&&renewal| renewal <= time).unwrap());
            }
        }
    }

    #[test]
    fn it_lags_by_one_question() {
        let sure = watch(&[0, 230], 100, 2).into_iter().find(|&(_, known)| known >= 1_600).unwrap();
        assert!((1_830..2_040).contains(&sure.0), "{sure:?}");
    }
}
