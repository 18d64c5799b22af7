//! Times and verdicts in JSON.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// In nanoseconds, and in JSON as RFC 3339 has it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(as = Instant, value_type = String)]
pub struct Time(pub u64);

impl From<Time> for String {
    fn from(Time(nanos): Time) -> Self {
        humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)).to_string()
    }
}

impl TryFrom<String> for Time {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let since =
            humantime::parse_rfc3339(&text).ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        since.and_then(|since| since.as_nanos().try_into().ok()).map(Self).ok_or("not a time")
    }
}

pub mod by_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use weir_engine::Outcome;

    pub fn serialize<S: Serializer>(outcome: &Outcome, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(outcome.name())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Outcome, D::Error> {
        let name = String::deserialize(input)?;
        Outcome::ALL.into_iter().find(|outcome| outcome.name() == name).ok_or_else(|| Error::custom("not a verdict"))
    }
}
