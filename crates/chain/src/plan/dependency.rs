//! Which functions must wait for which, and why.
//!
//! A graph gives the sequence's result if every function sees, in the fields that it looks at, what it would have seen
//! in the sequence, and if no function remembers a packet that would not have reached it. Edges lead only forward, so
//! nothing ever sees a later function's work, and it is enough to ask of each pair whether the later one could notice
//! that the earlier one has not run. Every pair is asked, not only neighbours, so a drop protects all state behind it.

use crate::{Fields, Graph, Profile};

/// Positions in a chain, of which `later` must wait for `earlier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    pub earlier: usize,
    pub later: usize,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The function at this position does not give one packet for each.
    Opaque(usize),
    /// The function at this position leaves too little by which to know its packets again.
    Unpairable(usize),
    ReadAfterWrite(Fields),
    /// A write that happens to change nothing cannot be seen, so a merge could not let the later one win.
    OverlappingWrites(Fields),
    StateAfterDrop,
    /// The earlier one may change the size of these.
    LengthAfterResize(Fields),
}

/// Every pair that may not run side by side, with the first cause that applies.
pub fn dependencies(profiles: &[Profile]) -> Vec<Dependency> {
    let pairs = (0..profiles.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    pairs
        .filter_map(|(earlier, later)| Some(Dependency { earlier, later, cause: cause(profiles, earlier, later)? }))
        .collect()
}

/// The graph in which nothing waits that need not.
pub fn widest(profiles: &[Profile]) -> Graph {
    let mut after = vec![0; profiles.len()];
    for Dependency { earlier, later, .. } in dependencies(profiles) {
        after[later] |= 1 << earlier;
    }
    Graph::reduced(after)
}

/// No packet concerns both functions.
pub fn are_apart(profiles: &[Profile], earlier: usize, later: usize) -> bool {
    let scope = &profiles[later].scope;
    // A scope is said of what a function gets from the client. A reply is like that only when it comes out.
    let passed = &profiles[..later + usize::from(scope.of_replies)];
    let rewritten =
        passed.iter().fold(Fields::NONE, |all, one| if one.opaque { Fields::ALL } else { all | one.writes });
    profiles[earlier].scope.is_apart_from(scope, rewritten)
}

fn cause(profiles: &[Profile], earlier: usize, later: usize) -> Option<Cause> {
    // These get every packet, whatever their scopes, and what they give back cannot be merged.
    if let Some(at) = [earlier, later].into_iter().find(|&at| !profiles[at].can_be_paired()) {
        return Some(if profiles[at].opaque { Cause::Opaque(at) } else { Cause::Unpairable(at) });
    }
    conflict(&profiles[earlier], &profiles[later]).filter(|_| !are_apart(profiles, earlier, later))
}

fn conflict(earlier: &Profile, later: &Profile) -> Option<Cause> {
    if earlier.writes.meets(later.looks_at()) {
        Some(Cause::ReadAfterWrite(earlier.writes & later.looks_at()))
    } else if earlier.writes.meets(later.writes) {
        Some(Cause::OverlappingWrites(earlier.writes & later.writes))
    } else if earlier.drops && later.stateful {
        Some(Cause::StateAfterDrop)
    } else if !earlier.resizes().is_empty() && later.sees_length() {
        Some(Cause::LengthAfterResize(earlier.resizes()))
    } else {
        None
    }
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Opaque(_) => "opaque",
            Self::Unpairable(_) => "unpairable",
            Self::ReadAfterWrite(_) => "read_after_write",
            Self::OverlappingWrites(_) => "overlapping_writes",
            Self::StateAfterDrop => "state_after_drop",
            Self::LengthAfterResize(_) => "length_after_resize",
        }
    }

    pub fn fields(self) -> Fields {
        match self {
            Self::ReadAfterWrite(fields) | Self::OverlappingWrites(fields) | Self::LengthAfterResize(fields) => fields,
            Self::Opaque(_) | Self::Unpairable(_) | Self::StateAfterDrop => Fields::NONE,
        }
    }
}

impl Dependency {
    /// `names` has one for each position.
    pub fn reason(&self, names: &[&str]) -> String {
        let (earlier, later, fields) = (names[self.earlier], names[self.later], self.cause.fields().names().join(", "));
        match self.cause {
            Cause::Opaque(at) => format!("{} does not give one packet for each, so nothing runs beside it", names[at]),
            Cause::Unpairable(at) => format!("{} rewrites so much that nothing is left to pair copies by", names[at]),
            Cause::ReadAfterWrite(_) => format!("{later} reads {fields}, which {earlier} writes"),
            Cause::OverlappingWrites(_) => format!("both write {fields}"),
            Cause::StateAfterDrop => format!("{later} keeps state, and must not see what {earlier} drops"),
            Cause::LengthAfterResize(_) => format!("{later} sees the length, and {earlier} may resize {fields}"),
        }
    }
}
