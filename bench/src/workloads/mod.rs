//! Packets and rules. All come from fixed seeds, so every run measures the same work.

pub mod acl;
pub mod campus;
pub mod flows;
pub mod streams;
pub mod traffic;
