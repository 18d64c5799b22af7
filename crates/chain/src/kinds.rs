//! Profiles for the common kinds of function.

use crate::Profile;

pub fn names() -> impl Iterator<Item = &'static str> {
    std::iter::empty()
}

pub fn profile(_kind: &str) -> Option<Profile> {
    None
}
