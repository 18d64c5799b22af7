//! The M/M/c queue: packets arrive at random, and each goes to the first of c instances that is free.

/// Both are in packets a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Queue {
    pub arrivals: f64,
    /// Of one instance.
    pub service: f64,
}

impl Queue {
    /// The work that arrives, in instances.
    fn offered(self) -> f64 {
        let offered = self.arrivals / self.service;
        // Rates are decimal, so 0.3 / 0.1 is to be 3 and no more.
        if (offered - offered.round()).abs() < offered * 1e-12 { offered.round() } else { offered }
    }

    pub fn utilisation(self, count: usize) -> f64 {
        self.offered() / count as f64
    }

    /// The mean wait in nanoseconds with 1, 2, 3… instances. None while the queue grows without end.
    ///
    /// The textbook formula has c! and overflows beyond 170. Erlang's B has a recurrence that stays between 0 and 1,
    /// and C, the chance of having to wait, follows from it.
    fn waits(self) -> impl Iterator<Item = Option<f64>> {
        let offered = self.offered();
        (1..=u32::MAX).map(f64::from).scan(1.0, move |blocking: &mut f64, count| {
            *blocking = offered * *blocking / (count + offered * *blocking);
            let waiting = count * *blocking / (count - offered * (1.0 - *blocking));
            Some((count > offered).then(|| 1e9 * waiting / ((count - offered) * self.service)))
        })
    }

    pub fn wait(self, count: usize) -> Option<f64> {
        self.waits().nth(count.checked_sub(1)?)?
    }

    /// The same if each instance has a queue of its own, with an even share of the packets.
    pub fn separate_wait(self, count: usize) -> Option<f64> {
        Self { arrivals: self.arrivals / count as f64, ..self }.wait(1)
    }

    /// The fewest instances, up to `most`, that take the rate with a mean wait of at most `wait` nanoseconds.
    pub fn instances(self, wait: Option<u64>, most: usize) -> Option<usize> {
        let Some(limit) = wait else {
            return Some((self.offered().ceil() as usize).max(1)).filter(|&count| count <= most);
        };
        self.waits().take(most).position(|wait| wait.is_some_and(|wait| wait <= limit as f64)).map(|at| at + 1)
    }
}
