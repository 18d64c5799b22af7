//! The entries of `expect`.

use std::sync::Arc;

use super::{Action, Place};
use crate::Traffic;

#[derive(Clone, Debug)]
pub struct Expectation {
    pub place: Place,
    /// With a harmless value for all that is not written. Its application is decided.
    pub traffic: Traffic,
    /// What becomes of it once the policy is enforced. `deny` is also met by `reject`.
    pub is: Action,
    /// The rule that must decide it.
    pub rule: Option<String>,
    /// The offered rule for which the client has a grant.
    pub granted: Option<Arc<str>>,
}
