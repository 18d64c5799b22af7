//! A class's condition, and its value for a connection.
//!
//! Some quantities do not exist, such as the mean size of no packets or a quotient by zero. As in SQL, a comparison
//! with one is neither true nor false, and `not` leaves it so. Hence no connection is in a class for lack of data.

use std::cmp::Ordering;

use weir_protocols::Direction;

use super::shape::Sample;

#[derive(Debug)]
pub enum Condition {
    Compare(Quantity, &'static [Ordering], Quantity),
    /// The packet at this index goes this way.
    Goes(usize, Direction),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

/// Sizes are in bytes and times in nanoseconds, so that whole numbers of either are exact.
#[derive(Debug)]
pub enum Quantity {
    Constant(f64),
    /// The value at this index.
    One(Series, usize),
    Over(Aggregate, Series),
    Arithmetic(Box<Quantity>, fn(f64, f64) -> f64, Box<Quantity>),
}

/// One measure of each packet, or of each that goes one way.
#[derive(Clone, Copy, Debug)]
pub struct Series {
    pub measure: Measure,
    pub direction: Option<Direction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Size,
    /// The time since the packet before it in the series. The first has none.
    Gap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    Median,
    Deviation,
}

impl Condition {
    pub fn test(&self, samples: &[Sample]) -> Option<bool> {
        // One part with the deciding value settles the whole, even if others are unknown.
        let settle = |parts: &[Self], deciding: bool| {
            let mut whole = Some(!deciding);
            for part in parts {
                match part.test(samples) {
                    Some(value) if value == deciding => return Some(deciding),
                    Some(_) => {}
                    None => whole = None,
                }
            }
            whole
        };
        match self {
            Self::Compare(left, wanted, right) => {
                Some(wanted.contains(&left.value(samples)?.partial_cmp(&right.value(samples)?)?))
            }
            Self::Goes(index, direction) => samples.get(*index).map(|sample| sample.direction == *direction),
            Self::Not(inner) => inner.test(samples).map(|value| !value),
            Self::All(parts) => settle(parts, false),
            Self::Any(parts) => settle(parts, true),
        }
    }
}

impl Quantity {
    fn value(&self, samples: &[Sample]) -> Option<f64> {
        let value = match self {
            Self::Constant(value) => *value,
            Self::One(series, index) => series.values(samples).nth(*index)??,
            Self::Over(aggregate, series) => aggregate.of(series.values(samples).flatten())?,
            Self::Arithmetic(left, operate, right) => operate(left.value(samples)?, right.value(samples)?),
        };
        value.is_finite().then_some(value)
    }
}

impl Series {
    fn values(self, samples: &[Sample]) -> impl Iterator<Item = Option<f64>> + Clone {
        let chosen = samples.iter().filter(move |sample| self.direction.is_none_or(|way| way == sample.direction));
        chosen.scan(None, move |last, sample| {
            let gap = last.replace(sample.time).map(|last| sample.time.saturating_sub(last) as f64);
            Some(if self.measure == Measure::Gap { gap } else { Some(sample.size.into()) })
        })
    }
}

impl Aggregate {
    fn of(self, values: impl Iterator<Item = f64> + Clone) -> Option<f64> {
        let count = || values.clone().count() as f64;
        let mean = || values.clone().sum::<f64>() / count();
        match self {
            Self::Count => Some(count()),
            Self::Sum => Some(values.sum()),
            Self::Min => values.reduce(f64::min),
            Self::Max => values.reduce(f64::max),
            Self::Mean => Some(mean()),
            Self::Median => {
                let mut sorted: Vec<f64> = values.collect();
                sorted.sort_unstable_by(f64::total_cmp);
                Some(sorted.get(sorted.len().checked_sub(1)? / 2)?.midpoint(*sorted.get(sorted.len() / 2)?))
            }
            Self::Deviation => {
                let mean = mean();
                Some((values.clone().map(|value| (value - mean).powi(2)).sum::<f64>() / count()).sqrt())
            }
        }
    }
}
