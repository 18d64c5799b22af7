//! The portal's books: its users, their sessions and grants, and the audit log.
//!
//! A [`Ledger`] never changes itself. What is asked of it comes back as a [`Change`], which is records for the store,
//! and is [applied](Ledger::apply) once the store has them. So a new master, which applies all records, knows just what
//! the old one did, and nothing is granted that is not in the log. Times are seconds since 1970.

mod accounts;
mod attempts;
mod grants;
mod records;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use accounts::{MAX_USERS, SESSION_SECONDS, user_name};
pub use attempts::{Attempts, Throttle};
pub use grants::{MAX_GRANTS, MAX_GRANTS_PER_USER};
pub use records::{AUDIT, Act, Change, Entry, Grant, LEDGER, MAX_ENTRIES, Session, User};

#[derive(Default)]
pub struct Ledger {
    pub users: BTreeMap<String, User>,
    /// By a digest of the cookie.
    sessions: BTreeMap<String, Session>,
    /// With those that wait for approval.
    pub grants: BTreeMap<u64, Grant>,
    /// The number of the audit log's last entry.
    audited: u64,
    /// What forms are signed with.
    pub secret: String,
}

/// Somebody who has signed in, here or at a proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Person {
    pub name: String,
    pub groups: Vec<String>,
    pub address: std::net::IpAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("that service is not offered to you")]
    NotOffered,
    #[error("that service cannot be used from your address")]
    WrongAddress,
    #[error("that is not a time for which the service is offered")]
    WrongTime,
    #[error("you have already asked for that service at this address")]
    AlreadyAsked,
    /// Also one that is not this person's business.
    #[error("there is no such grant")]
    NoSuchGrant,
    #[error("somebody else must decide your own request")]
    OwnRequest,
    #[error("you are not signed in")]
    SignedOut,
    #[error("there is no such user")]
    NoSuchUser,
    #[error("a user's name has 1 to 128 letters, digits and characters of ._-@+, and begins with no dot")]
    BadName,
    #[error("the policy's `portal` has no group {}", weir_openflow::quoted(.0))]
    NoSuchGroup(String),
    #[error("there are already {0} {1}")]
    Full(usize, &'static str),
    #[error("there have been too many attempts: wait a minute")]
    TooOften,
}
