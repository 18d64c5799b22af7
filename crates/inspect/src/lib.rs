//! The security actions.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use weir_engine::security::Registration;

/// Every kind of security action. A new kind is one module, and one line here.
pub const ACTIONS: &[Registration] = &[];
