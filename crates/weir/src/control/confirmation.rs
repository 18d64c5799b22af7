//! What is said of changes that wait to be confirmed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const LONGEST_WINDOW: u64 = 24 * 60 * 60;

/// The time to confirm a change, in seconds: from 1 to 86400.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "u64")]
pub struct Window(u64);

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Unconfirmed {
    /// The time that is left.
    pub seconds: u64,
    pub otherwise: Otherwise,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Otherwise {
    RollBack,
    Stop,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Confirmed {
    /// The number of the flow rules that now stay.
    pub rules: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<super::PolicyInForce>,
}

impl Window {
    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0)
    }
}

impl TryFrom<u64> for Window {
    type Error = &'static str;

    fn try_from(seconds: u64) -> Result<Self, Self::Error> {
        (1..=LONGEST_WINDOW)
            .contains(&seconds)
            .then_some(Self(seconds))
            .ok_or("the time must be from a second to a day")
    }
}

impl FromStr for Window {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text.parse().or_else(|_| humantime::parse_duration(text).map(|time| time.as_secs()));
        seconds.map_err(|_| "expected a time such as 60s or 5m")?.try_into()
    }
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let otherwise = match self.otherwise {
            Otherwise::RollBack => "the earlier rules come back",
            Otherwise::Stop => "the switch stops and gives its interfaces back",
        };
        write!(out, "run `weir confirm` within {} s, or {otherwise}", self.seconds)
    }
}
