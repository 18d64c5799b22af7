//! The `verdict()` action.

use super::{Recorder, Run};
use crate::{Note, Outcome, Reason, Ruling};

impl<'a, R: Recorder> Run<'a, '_, R> {
    #[inline(never)]
    pub(super) fn pronounce(&mut self, ruling: &'a Ruling) {
        let default = (ruling.outcome != Outcome::Allow).then(|| self.invalid.unwrap_or(Reason::Rule));
        let reason = ruling.reason.or(default);
        self.recorder.note(|| Note::Judged(Ruling { reason, ..ruling.clone() }));
        self.state.grounds = reason;
    }

    #[inline(never)]
    pub(super) fn adjourn(&mut self) {
        if let (Some(reason), false, Reason::Rule | Reason::NoRule) =
            (self.state.grounds.take(), self.fate.sent, self.fate.reason)
        {
            self.fate.reason = reason;
            self.invalid = None;
            self.recorder.cut_short();
        }
    }
}
