//! One entry of a flow table.

use std::fmt;
use std::sync::Arc;

use weir_facts::Label;
use weir_wire::LABEL_WORD;

use crate::groups::Group;
use crate::learn::Learned;
use crate::meters::Meter;
use crate::{Action, Match, Ruling};

/// Where a rule was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub matches: Match,
    /// What it asks of the connection. Only [`Rule::labelled`] may set it.
    pub label: Option<Arc<Label>>,
    /// A packet that no action sends anywhere is dropped.
    pub actions: Vec<Action>,
    pub origin: Origin,
    /// The rule as it was written.
    pub text: Box<str>,
    pub life: Life,
    /// Only if `learn` has made it.
    pub learned: Option<Arc<Learned>>,
    /// Its instructions as a controller sent them, which is how they are reported back.
    pub instructions: Option<Box<[u8]>>,
}

/// How long a rule lasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Life {
    /// When it was added. 0 for a rule of a file, which is as old as its [tables](crate::Tables).
    pub since: u64,
    /// In seconds, and 0 for none.
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    /// OpenFlow's `ofp_flow_mod_flags`.
    pub flags: u16,
}

impl Life {
    pub fn has_timeout(&self) -> bool {
        self.idle_timeout != 0 || self.hard_timeout != 0
    }

    /// With these timeouts where they end it sooner. None if neither does.
    pub(crate) fn shortened(self, idle: u16, hard: u16) -> Option<Self> {
        let sooner = |old: u16, new: u16| if old == 0 || new == 0 { old | new } else { old.min(new) };
        let (idle_timeout, hard_timeout) = (sooner(self.idle_timeout, idle), sooner(self.hard_timeout, hard));
        Some(Self { idle_timeout, hard_timeout, ..self }).filter(|new| *new != self)
    }
}

/// All that a flow file holds.
#[derive(Clone, Debug, Default)]
pub struct Entries {
    pub rules: Vec<Rule>,
    pub groups: Vec<Group>,
    pub meters: Vec<Meter>,
}

impl From<Vec<Rule>> for Entries {
    fn from(rules: Vec<Rule>) -> Self {
        Self { rules, ..Self::default() }
    }
}

impl Rule {
    /// Also asks that the packet's connection have a label.
    pub fn labelled(mut self, label: Option<Label>) -> Self {
        if let Some(label) = label {
            self.matches.set_bits(LABEL_WORD, label.id(), u64::MAX);
            self.label = Some(Arc::new(label));
        }
        self
    }

    /// Its `verdict()`. A rule has at most one.
    pub fn ruling(&self) -> Option<&Ruling> {
        self.actions.iter().find_map(|action| if let Action::Verdict(ruling) = action { Some(ruling) } else { None })
    }

    /// Two rules with one identity are the same entry: the later replaces the earlier.
    pub fn identity(&self) -> (u8, u16, &Match) {
        (self.table, self.priority, &self.matches)
    }
}
