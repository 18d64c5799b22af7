//! Throwaway network namespaces for the demo, the tests and the benchmarks.
//!
//! A namespace here has no name: it lives as long as a descriptor or a process holds it. Any number of labs can
//! therefore run at once, and nothing is left behind however the program ends. No lab has a route out.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let lab = weir_lab::Lab::new()?;
//! let (client, server) = (lab.host(1)?, lab.host(2)?);
//! let weir = weir_lab::Weir::start(&lab, "target/release/weir", "--port 1=p1 --port 2=p2")?;
//! client.run(&format!("ping -c 1 {}", server.ipv4))?;
//! assert_ne!(weir.count("/forwarded")?, 0);
//! # Ok(()) }
//! ```

mod authority;
mod chore;
mod consensus;
pub mod controller;
mod disk;
mod etcd;
pub mod frame;
pub mod function;
mod namespace;
mod network;
mod ovs;
mod process;
mod raw;
mod skip;
mod stream;
mod tap;
mod topology;
pub mod traffic;
mod wait;
pub mod wan;
mod weir;

pub use authority::Authority;
pub use chore::repeating;
pub use consensus::Consensus;
pub use disk::SmallDisk;
pub use etcd::{Etcd, EtcdMember};
pub use namespace::{Namespace, is_root};
pub use network::Network;
pub use ovs::Ovs;
pub use process::{Process, output_of, refusal_of};
pub use raw::{RawSocket, offload_segments};
pub use skip::skip;
pub use stream::pour;
pub use tap::Tap;
pub use topology::{Host, Lab};
pub use wait::{PATIENCE, eventually, wait_until};
pub use weir::{READY, Weir, read_events};

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// The outcome of a system call that returns 0 on success.
fn check(result: libc::c_int) -> std::io::Result<()> {
    if result == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
