//! The kernel path: eBPF programs that forward settled connections, and that outlive the daemon.
//!
//! The programs are in `bpf/`. [`table`] is the daemon's view of their maps, a [`Lender`] runs each worker's share of
//! it, and [`gates`] keeps frames in order as a connection goes over.

mod gates;
mod layout;
mod lender;
mod peers;
mod programs;
mod table;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use weir_wire::build::Mac;

pub use self::gates::Lane;
pub use self::lender::{Lender, Recalls};
pub use self::programs::{Maps, Programs, failure, load_host, load_xdp, map_in, program_in};
pub use self::table::Table;
use crate::clock::Clock;

pub const MAX_SLOTS: usize = 1 << 20;
/// Places beyond the slots, for recalled connections that have not been cleared away yet.
const SPARE_PLACES: usize = 2048;

/// A port that the kernel can forward from and to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub ifindex: u32,
    pub mtu: u32,
    /// The address of a veth's far end, if frames for it can be put straight into its namespace.
    pub peer: Option<Mac>,
    pub is_xdp: bool,
    /// XDP can forward from and to its driver.
    pub is_native_xdp: bool,
    pub is_shaped: bool,
}

pub struct KernelPath {
    pub programs: Programs,
    pub table: Arc<Table>,
}

impl KernelPath {
    pub fn places_for(slots: usize) -> u32 {
        (slots + SPARE_PLACES) as u32
    }

    /// `adopted` must have as many places as `slots` needs.
    pub fn load(slots: usize, adopted: Option<&Maps>, clock: Clock) -> io::Result<Self> {
        let (programs, maps) = Programs::load(Self::places_for(slots), adopted)?;
        let table = if adopted.is_some() { Table::open(maps, clock) } else { Table::empty(maps, clock) }?;
        Ok(Self { programs, table: Arc::new(table) })
    }
}
