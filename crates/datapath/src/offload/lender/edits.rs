//! Has loans follow single edits of the rules.
//!
//! However many edits come, the loans are looked through once a tick, or when a barrier asks. Only those that an edit
//! may concern are reviewed, and only those whose routes turn out different are recalled.

use weir_engine::{Outbox, Worker};

use super::Lender;

impl Lender {
    pub fn note_edits(&mut self) {
        self.is_edited = !self.loans.is_empty();
    }

    pub fn has_no_loans(&self) -> bool {
        self.loans.is_empty()
    }

    /// Begins a review for the edits so far, unless one is under way.
    pub fn distrust_edited(&mut self, engine: &mut Worker, outbox: &mut Outbox, now: u64) {
        if !self.is_edited || !self.to_review.is_empty() {
            return;
        }
        for (&place, loan) in self.loans.iter_mut().filter(|(_, loan)| loan.recall.is_none()) {
            let is_planned = loan.routes.iter().any(Option::is_some);
            if !is_planned || !loan.routes.iter_mut().flatten().all(|route| engine.is_spared(route)) {
                self.to_review.push(place);
            }
        }
        // What the kernel has forwarded so far has met the old rules.
        self.to_review.clone().into_iter().for_each(|place| self.credit(engine, outbox, place, now));
        (self.is_edited, self.reviews_alone) = (false, !self.to_review.is_empty());
    }

    /// Whether the kernel does nothing that the rules in force would not.
    pub fn is_settled(&self) -> bool {
        !self.is_edited && self.to_review.is_empty() && !self.has_withdrawn
    }

    /// None while loans await a review. True if the caller must wait for the frames on withdrawn routes.
    pub fn settle(&mut self) -> Option<bool> {
        (!self.is_edited && self.to_review.is_empty()).then(|| std::mem::take(&mut self.has_withdrawn))
    }
}
