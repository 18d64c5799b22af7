//! The ways of choosing, and their names.

mod busiest;
mod predict;
mod sampling;

use std::fmt;
use std::str::FromStr;

pub use busiest::Busiest;
pub use predict::Predictor;
pub use sampling::{SamplePlus, Sampler};

use crate::Sighting;

const THRESHOLD_PACKETS: u64 = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Default,
    Threshold,
    Sample,
    SamplePlus,
    Predict,
}

impl Strategy {
    pub const ALL: [Self; 5] = [Self::Default, Self::Threshold, Self::Sample, Self::SamplePlus, Self::Predict];

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Threshold => "threshold",
            Self::Sample => "sample",
            Self::SamplePlus => "sample+",
            Self::Predict => "predict",
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|strategy| strategy.name() == name);
        known.ok_or_else(|| format!("the strategies are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

#[inline]
pub fn passes_threshold(sighting: &Sighting) -> bool {
    sighting.total_packets >= THRESHOLD_PACKETS
}
