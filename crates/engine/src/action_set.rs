//! The action set: actions that wait for the end of the tables, and then run in a fixed order. A bucket is one too.

use crate::Action;

pub const MAX_SET_ACTIONS: usize = 256;

/// The order in which a set runs. Of all stages but `Change`, a set has only the action that was written last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    CopyTtlIn,
    PopVlan,
    PopPbb,
    PopMpls,
    PushMpls,
    PushPbb,
    PushVlan,
    CopyTtlOut,
    DecTtl,
    DecMplsTtl,
    /// These run as they were written, so the last value for a field is the one that stays.
    Change,
    Queue,
    /// Of these, only the first runs.
    Group,
    Output,
    Resubmit,
    CtClear,
    Ct,
}

fn stage(action: &Action) -> Stage {
    match action {
        Action::CopyTtlIn => Stage::CopyTtlIn,
        Action::PopVlan => Stage::PopVlan,
        Action::PopPbb => Stage::PopPbb,
        Action::PopMpls(_) => Stage::PopMpls,
        Action::PushMpls(_) => Stage::PushMpls,
        Action::PushPbb(_) => Stage::PushPbb,
        Action::PushVlan(_) => Stage::PushVlan,
        Action::CopyTtlOut => Stage::CopyTtlOut,
        Action::DecTtl => Stage::DecTtl,
        Action::DecMplsTtl => Stage::DecMplsTtl,
        Action::SetQueue(_) => Stage::Queue,
        Action::Group(_) => Stage::Group,
        Action::Output(_) | Action::OutputField(_) | Action::Controller(_) => Stage::Output,
        Action::Resubmit(_) | Action::ResubmitAs { .. } | Action::Normal(_) => Stage::Resubmit,
        Action::CtClear => Stage::CtClear,
        Action::Ct(_) => Stage::Ct,
        _ => Stage::Change,
    }
}

/// Kept in the order in which it will run.
#[derive(Clone, Default)]
pub struct ActionSet(Vec<Action>);

impl ActionSet {
    /// False if they do not all fit.
    #[must_use]
    pub fn write(&mut self, actions: &[Action]) -> bool {
        for action in actions {
            let new = stage(action);
            let at = self.0.partition_point(|old| stage(old) <= new);
            let (rivals, is_full) = (self.0.last().map(stage), self.0.len() == MAX_SET_ACTIONS);
            match rivals.filter(|&last| last.min(new) >= Stage::Group) {
                Some(last) if last < new => {}
                Some(_) => self.0.last_mut().into_iter().for_each(|last| last.clone_from(action)),
                None if new != Stage::Change && at > 0 && stage(&self.0[at - 1]) == new => {
                    self.0[at - 1].clone_from(action)
                }
                None if is_full => return false,
                None => self.0.insert(at, action.clone()),
            }
        }
        true
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(never)]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn actions(&self) -> &[Action] {
        &self.0
    }
}
