//! What a controller keeps, and who may write it.
//!
//! A store is records by their keys, and one lease. Only the lease's holder can write, and the store itself checks that
//! with every write. So it does not matter what a deposed master believes.

mod args;
mod embedded;
mod etcd;
pub mod fuzz;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Instant;

use anyhow::Result;
pub use args::{Opened, StoreArgs};
use weir_controller::Stored;

/// In one transaction. etcd takes 128 operations and 1.5 MiB.
pub const MAX_WRITES: usize = 120;
pub const MAX_WRITE_BYTES: usize = 1 << 20;

/// A record, or its removal.
pub type Write = (String, Option<Vec<u8>>);

pub trait Store: Send + Sync {
    /// Those whose keys begin so, with all that has been written before.
    fn read(&self, prefix: &str) -> Result<Stored>;

    /// Takes the lease if it is free or has run out. A standby calls this several times a second.
    fn campaign(&self, name: &str) -> Result<Ballot>;

    /// Fails with [`Deposed`] if another has the lease.
    fn renew(&self, lease: LeaseId) -> Result<Until>;

    fn resign(&self, lease: LeaseId) -> Result<()>;

    /// All or none, for keys that differ. It returns once they are on disk. After any error but [`Deposed`] they may
    /// have been written, but will not be after a later write.
    fn write(&self, lease: LeaseId, writes: &[Write]) -> Result<()>;
}

pub type LeaseId = i64;

/// Before this time, no other controller can get the lease. None is for ever.
pub type Until = Option<Instant>;

pub enum Ballot {
    Won(LeaseId, Until),
    /// The holder's name.
    Lost(String),
}

#[derive(Debug)]
pub struct Deposed;

impl fmt::Display for Deposed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("it no longer holds the lease")
    }
}

impl std::error::Error for Deposed {}

/// How many of the first records fit into one transaction. One does, if there is any.
pub fn fitting<'a>(writes: impl Iterator<Item = (&'a String, &'a Option<Vec<u8>>)>) -> usize {
    let mut bytes = 0;
    let fits = |(nth, (key, value)): &(usize, (&String, &Option<Vec<u8>>))| {
        bytes += key.len() + value.as_ref().map_or(0, Vec::len);
        *nth == 0 || bytes <= MAX_WRITE_BYTES
    };
    writes.take(MAX_WRITES).enumerate().take_while(fits).count()
}
