//! The files that profiles name, as a fabric's switches know them: by the names that `weir run --set` gives.

use std::collections::BTreeSet;

use super::{Inspector, Place, Policy, Profile};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFile<'a> {
    pub name: String,
    /// As the policy has it.
    pub path: &'a str,
    pub place: Place,
}

impl Profile {
    /// The name of the set that a parameter of one of its inspectors stands for, if that is a file.
    pub fn set_for(&self, inspector: &Inspector, parameter: &str) -> Option<String> {
        let suffix = match parameter {
            "rules" | "patterns" => "",
            "tuning" => "-tuning",
            _ => return None,
        };
        let searches = self.inspectors.iter().filter(|other| other.action == inspector.action);
        match searches.take_while(|other| !std::ptr::eq(*other, inspector)).count() {
            0 => Some(format!("{}{suffix}", self.name)),
            before => Some(format!("{}-{}{suffix}", self.name, before + 1)),
        }
    }

    pub fn sets(&self) -> impl Iterator<Item = NamedFile<'_>> {
        self.inspectors.iter().flat_map(move |one| {
            let parameters = one.parameters.iter();
            parameters.filter_map(move |(key, path)| {
                Some(NamedFile { name: self.set_for(one, key)?, path, place: one.place })
            })
        })
    }
}

impl Policy {
    /// Those of the profiles that rules use.
    pub fn sets(&self) -> Vec<NamedFile<'_>> {
        let used: BTreeSet<usize> = self.rules.iter().flat_map(|rule| self.profiles_of(rule)).collect();
        used.into_iter().flat_map(|at| self.profiles[at].sets()).collect()
    }
}
