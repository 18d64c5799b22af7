//! What the fault in progress may cost, so that traffic can tell an excused loss from a failure.

use std::io::{self, ErrorKind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// How long anything may take that must happen. TCP backs off in an outage, and the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The timeout of sockets, after which a waiting attempt looks at the weather again.
pub const GLANCE: Duration = Duration::from_millis(100);
/// How long an attempt goes on although it is excused.
const GRACE: Duration = Duration::from_millis(500);

/// Each includes those before it.
#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Packets,
    EngineConnections,
    AllConnections,
}

#[derive(Default)]
pub struct Weather {
    /// For each harm, a count that is odd while it is excused.
    spells: [AtomicU32; 3],
    is_over: AtomicBool,
    failure: OnceLock<String>,
}

/// One exchange of a flow.
pub struct Attempt<'a> {
    weather: &'a Weather,
    harm: Harm,
    spell: u32,
    began: Instant,
}

impl Weather {
    pub fn excuse(&self, harm: Harm) {
        self.spells[..=harm as usize].iter().for_each(|spell| _ = spell.fetch_or(1, SeqCst));
    }

    pub fn calm(&self) {
        self.spells.iter().for_each(|spell| _ = spell.fetch_add(spell.load(SeqCst) % 2, SeqCst));
    }

    /// It must succeed, unless this harm is excused at some time before it ends.
    pub fn attempt(&self, harm: Harm) -> Attempt<'_> {
        Attempt { weather: self, harm, spell: self.spells[harm as usize].load(SeqCst), began: Instant::now() }
    }

    /// Ends the site's run. Only the first failure counts, since others follow from it.
    pub fn fail(&self, error: &anyhow::Error) {
        self.failure.get_or_init(|| format!("{error:#}"));
        self.end();
    }

    pub fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    pub fn end(&self) {
        self.is_over.store(true, SeqCst);
    }

    /// Counts at a steady pace until it is over. What a busy machine delays is made up for, so that tables stay as full.
    pub fn beats(&self, period: Duration) -> impl Iterator<Item = u64> {
        let mut due = Instant::now();
        let wait = move |_: &u64| {
            due = (due + period).max(Instant::now() - GRACE);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        };
        (0..).inspect(wait).take_while(|_| !self.is_over())
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }
}

impl Attempt<'_> {
    pub fn is_excused(&self) -> bool {
        self.spell % 2 == 1
            || self.weather.spells[self.harm as usize].load(SeqCst) != self.spell
            || self.weather.is_over()
    }

    /// Repeats a call on a socket for as long as it times out and there is reason to wait.
    pub fn wait_for<T>(&self, what: &str, mut call: impl FnMut() -> io::Result<T>) -> Result<T> {
        loop {
            match call() {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome.with_context(|| format!("while waiting for {what}")),
            }
            let patience = if self.is_excused() { GRACE } else { PATIENCE };
            ensure!(self.began.elapsed() < patience, "{what} did not come");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_excuses_only_its_own_harm_and_only_attempts_that_it_overlaps() {
        let weather = Weather::default();
        let before = [Harm::Packets, Harm::AllConnections].map(|harm| weather.attempt(harm));
        assert!(!before[0].is_excused());
        weather.excuse(Harm::EngineConnections);
        let during = weather.attempt(Harm::EngineConnections);
        weather.calm();
        assert!(before[0].is_excused() && during.is_excused());
        assert!(!before[1].is_excused() && !weather.attempt(Harm::Packets).is_excused());
    }
}
