//! The entries of `rules` and `inspect`.

use std::sync::Arc;

use weir_facts::Subject;

use super::{Condition, Handoff, Offer, Place, Test};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Action {
    Allow,
    #[default]
    Deny,
    Reject,
}

impl Action {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Reject => "reject",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    /// No other rule has it. One that is not given a name is `rule-N`, by its position.
    pub name: Arc<str>,
    pub place: Place,
    /// All must hold.
    pub clauses: Vec<Clause>,
    pub action: Action,
    /// A rule that denies only reports what later rules allow. One that allows has its profiles only alert.
    pub audit: bool,
    /// Positions in [`Policy::profiles`](super::Policy::profiles).
    pub inspect: Vec<usize>,
    /// Its own `midstream`, or else the file's, which is true by default if the file has a wire.
    pub midstream: bool,
    pub one_way: bool,
    /// The name and the number of the queue for both directions.
    pub queue: Option<(Arc<str>, u32)>,
    /// A position among the chains of [`Policy::catalog`](super::Policy::catalog).
    pub chain: Option<usize>,
    /// Its own `wan`.
    pub handoff: Option<Handoff>,
    /// It matches only the clients that have a [grant](Self::grant).
    pub offer: Option<Arc<Offer>>,
}

impl Rule {
    /// Whether it has such a test.
    pub fn asks(&self, is_it: &impl Fn(&Test) -> bool) -> bool {
        self.clauses.iter().any(|clause| clause.condition.asks(is_it))
    }

    /// It has connections from their first packet, and loses those whose data does not suit it.
    pub(crate) fn waits_for_data(&self) -> bool {
        self.action == Action::Allow && self.asks(&|test| matches!(test, Test::Fact(Subject::App | Subject::Host, _)))
    }
}

/// One key of a rule, such as `from` or `service`.
#[derive(Clone, Debug)]
pub struct Clause {
    pub key: &'static str,
    pub place: Place,
    /// Its values as they are written, in YAML's flow style.
    pub written: Vec<String>,
    pub condition: Condition,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub name: Arc<str>,
    pub place: Place,
    pub inspectors: Vec<Inspector>,
}

impl Profile {
    /// Each inspector with the id of its cluster. What that has seen outlasts a reload as long as the profile keeps its name.
    pub fn clusters(&self) -> impl Iterator<Item = (u32, &Inspector)> {
        self.inspectors.iter().enumerate().map(|(nth, inspector)| {
            let same = self.inspectors[..nth].iter().filter(|other| other.action == inspector.action);
            (crc32c::crc32c(self.name.as_bytes()).wrapping_add(same.count() as u32), inspector)
        })
    }
}

/// A security action.
#[derive(Clone, Debug, Default)]
pub struct Inspector {
    pub place: Place,
    /// As in a flow file, such as `sec_vscan`.
    pub action: &'static str,
    /// As in a flow file, without `id`.
    pub parameters: Vec<(String, String)>,
}

impl Inspector {
    pub fn says(&self, parameter: &str, value: &str) -> bool {
        self.parameters.iter().any(|(name, own)| name == parameter && own == value)
    }
}
