//! The security actions.
