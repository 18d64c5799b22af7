//! A port's rate and queues, as the user has asked for them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

/// Takes what no action has put into a queue, and what is for a queue that the port lacks.
pub const DEFAULT_QUEUE: u32 = 0;
/// On one port, with the default queue.
pub const MAX_QUEUES: usize = 64;
pub const MAX_PRIORITY: u8 = 7;

const RATES: RangeInclusive<u64> = 8_000..=1_000_000_000_000;
const UNITS: [(char, u64); 3] = [('G', 1_000_000_000), ('M', 1_000_000), ('k', 1_000)];

/// Bits per second, of frames from their Ethernet header to the end of their payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a rate is from 8k to 1000G bits per second, such as 500k, 10M or 2.5G")]
pub struct RateError;

impl Rate {
    pub fn bits(self) -> u64 {
        self.0
    }
}

impl TryFrom<u64> for Rate {
    type Error = RateError;

    fn try_from(bits: u64) -> Result<Self, RateError> {
        RATES.contains(&bits).then_some(Self(bits)).ok_or(RateError)
    }
}

impl FromStr for Rate {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let scaled =
            |&(unit, scale): &(char, u64)| Some((text.strip_suffix([unit, unit.to_ascii_uppercase()])?, scale));
        let (number, scale) = UNITS.iter().find_map(scaled).unwrap_or((text, 1));
        let number: f64 = number.trim_end().parse().map_err(|_| RateError)?;
        Self::try_from((number * scale as f64).round() as u64)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (unit, scale) = UNITS.into_iter().find(|&(_, scale)| self.0 >= scale).unwrap_or(UNITS[2]);
        write!(out, "{}{unit}", self.0 as f64 / scale as f64)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    pub id: u32,
    /// What a policy calls it.
    pub name: Option<Arc<str>>,
    pub min: Option<Rate>,
    pub max: Option<Rate>,
    /// What no minimum claims goes to the highest.
    pub priority: u8,
}

/// Its minimums can all be met at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    rate: Rate,
    queues: Vec<Queue>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("a port has at most {MAX_QUEUES} queues, with the default one")]
    TooMany,
    #[error("it is given twice")]
    Twice,
    #[error("OpenFlow takes that number for all queues")]
    Reserved,
    #[error("a priority is from 0 to {MAX_PRIORITY}")]
    Priority,
    #[error("its min of {0} is above its max of {1}")]
    MinAboveMax(Rate, Rate),
    #[error("its max of {0} is above the port's rate of {1}")]
    MaxAboveRate(Rate, Rate),
    #[error("with it the minimums come to {0}, which is above the port's rate of {1}")]
    Overbooked(Rate, Rate),
}

impl Plan {
    /// With the default queue alone.
    pub fn new(rate: Rate) -> Self {
        Self { rate, queues: vec![Queue::default()] }
    }

    /// Adds a queue, or gives the default one its terms.
    pub fn add(&mut self, queue: Queue) -> Result<(), PlanError> {
        let booked = Rate(self.queues.iter().chain([&queue]).filter_map(|one| one.min).map(Rate::bits).sum());
        let is_default = queue.id == DEFAULT_QUEUE && self.queues[0] == Queue::default();
        match (queue.min, queue.max) {
            _ if !is_default && self.queues.iter().any(|one| one.id == queue.id) => return Err(PlanError::Twice),
            _ if !is_default && self.queues.len() == MAX_QUEUES => return Err(PlanError::TooMany),
            _ if queue.id == u32::MAX => return Err(PlanError::Reserved),
            _ if queue.priority > MAX_PRIORITY => return Err(PlanError::Priority),
            (Some(min), Some(max)) if min > max => return Err(PlanError::MinAboveMax(min, max)),
            (_, Some(max)) if max > self.rate => return Err(PlanError::MaxAboveRate(max, self.rate)),
            _ if booked > self.rate => return Err(PlanError::Overbooked(booked, self.rate)),
            _ if is_default => self.queues[0] = queue,
            _ => self.queues.push(queue),
        }
        Ok(())
    }

    pub fn rate(&self) -> Rate {
        self.rate
    }

    /// The default one is first.
    pub fn queues(&self) -> &[Queue] {
        &self.queues
    }
}
