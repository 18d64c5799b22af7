//! The flow text syntax.
