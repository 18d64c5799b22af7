//! Sets of processors or of memory nodes, in the kernel's list format: `0-3,8`.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Ids(BTreeSet<u32>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither a number below {limit} nor a range such as 2-5", limit = Ids::LIMIT)]
pub struct IdsError(String);

impl Ids {
    /// The most processors that Linux can be built for.
    pub const LIMIT: u32 = 8192;
}

impl Deref for Ids {
    type Target = BTreeSet<u32>;

    fn deref(&self) -> &BTreeSet<u32> {
        &self.0
    }
}

impl FromIterator<u32> for Ids {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self(ids.into_iter().collect())
    }
}

impl FromStr for Ids {
    type Err = IdsError;

    fn from_str(text: &str) -> Result<Self, IdsError> {
        let mut ids = BTreeSet::new();
        for part in text.trim().split(',').filter(|_| !text.trim().is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last < Self::LIMIT => ids.extend(first..=last),
                _ => return Err(IdsError(part.into())),
            }
        }
        Ok(Self(ids))
    }
}

impl fmt::Display for Ids {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ids: Vec<_> = self.iter().collect();
        let runs = ids.chunk_by(|&one, &next| one + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        out.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for Ids {
    type Error = IdsError;

    fn try_from(text: String) -> Result<Self, IdsError> {
        text.parse()
    }
}

impl From<Ids> for String {
    fn from(ids: Ids) -> Self {
        ids.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_written_as_the_kernel_would() {
        for (text, written) in [("\n", ""), ("3,0,1\n", "0-1,3"), ("4-6,5-8,8191", "4-8,8191")] {
            assert_eq!(text.parse::<Ids>().map(String::from), Ok(written.into()));
        }
    }

    #[test]
    fn the_part_that_is_wrong_is_named() {
        for part in ["", "x", "5-2", "-1", "1-", "0-4294967295", "8192"] {
            assert_eq!(format!("0,{part}").parse::<Ids>(), Err(IdsError(part.into())));
        }
    }
}
