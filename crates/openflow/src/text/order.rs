//! Where an action may stand, and beside which others.

use weir_engine::Action;

use super::error::{Fault, Parsed, quoted};
use super::scan::Item;

/// OpenFlow's instructions, in their order. Plain actions stand in the place of the empty name.
const INSTRUCTIONS: [&str; 6] = ["meter", "", "clear_actions", "write_actions", "write_metadata", "goto_table"];
const PLAIN: usize = 1;

/// What a list of actions belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Rule,
    Clone,
    /// `write_actions`.
    Set,
    Bucket,
}

impl Place {
    /// `name` is the item's key in lower case.
    #[inline]
    pub fn admit<'a>(self, name: &str, item: Item<'a>, action: &Action) -> Parsed<'a, ()> {
        let within = match self {
            Place::Rule => return Ok(()),
            Place::Clone => "`clone`",
            Place::Set => "`write_actions`",
            Place::Bucket => "a bucket",
        };
        let is_of_rule = rank(name) != PLAIN
            || matches!(action, Action::Security(_) | Action::Verdict(_) | Action::Conjunction { .. });
        if !is_of_rule && (self == Place::Clone || fits_a_set(action)) {
            return Ok(());
        }
        let fault = Fault::new(item.key, format!("{} cannot stand in {within}", quoted(item.key)));
        Err(fault.help("put it in a rule of another table, and go there with resubmit(,N)"))
    }
}

/// A bucket is an action set too. Open vSwitch would skip any other action there.
pub fn fits_a_set(action: &Action) -> bool {
    use Action::*;
    matches!(action, Set { .. } | Move { .. } | SetQueue(_) | DecTtl | DecMplsTtl | CopyTtlIn | CopyTtlOut)
        || matches!(action, PushVlan(_) | PopVlan | PushMpls(_) | PopMpls(_) | PushPbb(_) | PopPbb)
        || matches!(action, Output(_) | Controller(_) | Group(_) | Resubmit(_) | ResubmitAs { .. } | Ct(_) | CtClear)
}

fn rank(name: &str) -> usize {
    INSTRUCTIONS.iter().position(|instruction| *instruction == name).unwrap_or(PLAIN)
}

/// Each argument is an action's name in lower case, and as it was written.
pub fn check<'a>(first: (&str, &'a str), second: (&str, &'a str)) -> Parsed<'a, ()> {
    let alone =
        |at| Fault::new(at, "`drop` must be the only action").help("a packet that no action sends on is dropped");
    let (before, after) = (rank(first.0), rank(second.0));
    match (first.0, second.0) {
        ("drop", _) => Err(alone(first.1)),
        (_, "drop") => Err(alone(second.1)),
        _ if before < after || (before, after) == (PLAIN, PLAIN) => Ok(()),
        ("write_metadata", _) => Err(Fault::new(second.1, "only `goto_table` may follow `write_metadata`")
            .help("set_field:…->metadata may stand anywhere")),
        ("goto_table", _) => {
            Err(Fault::new(second.1, "no action may follow `goto_table`")
                .help("resubmit(,N) returns for further actions"))
        }
        _ => Err(Fault::new(second.1, format!("{} cannot follow {}", quoted(second.1), quoted(first.1)))
            .help("the order is meter, other actions, clear_actions, write_actions, write_metadata, goto_table")),
    }
}

/// Refuses an action, written as `item`, that does not go with the `earlier` ones.
#[inline]
pub fn check_company<'a>(earlier: &[Action], action: &Action, item: Item<'a>) -> Parsed<'a, ()> {
    let is_note = |action: &Action| matches!(action, Action::Note(_));
    let is_clause = |action: &Action| matches!(action, Action::Conjunction { .. });
    if matches!(action, Action::Verdict(_)) && earlier.iter().any(|action| matches!(action, Action::Verdict(_))) {
        return Err(Fault::new(item.whole, "the rule has a verdict already"));
    }
    match earlier.iter().find(|action| !is_note(action)) {
        Some(first) if !is_note(action) && is_clause(first) != is_clause(action) => {
            Err(Fault::new(item.whole, "only `note` may stand beside `conjunction`")
                .help("the other actions go in a rule that matches conj_id"))
        }
        _ => Ok(()),
    }
}
