//! The control socket, by which commands ask and steer a running switch.
//!
//! A connection carries one request and one answer, each a line of JSON. The answer is `{"Ok": …}` or
//! `{"Err": "why"}`. The protocol is private: users get the commands and their `--json`.

mod address;
mod client;
mod connection;
mod identity;
mod kernel;
mod port;
pub mod server;
mod status;

use serde::{Deserialize, Serialize};

pub use self::address::Instance;
pub use self::connection::{Connection, Endpoints, Page};
pub use self::identity::{Identity, Roll};
pub use self::kernel::{Guarantees, Kernel, Outage};
pub use self::port::{Assignment, Link, PortNumber};
pub use self::status::{Drops, Facts, Status};

use crate::output::counted;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    request: T,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered with a [`Status`].
    Status { rules: bool },
    /// Answered with a [`Page`].
    Connections { from: weir_datapath::Cursor },
    /// Answered with a [`Roll`].
    Identities,
    /// Answered with an [`Explanation`](crate::explanation::Explanation).
    Trace { frame: Vec<u8>, in_port: u32, ct_state: Option<u8>, facts: Vec<(String, String)> },
    /// Answered with [`Reloaded`].
    Reload { allow_shrink: bool },
    /// Answered with a [`Link`].
    AddPort { port: PortNumber, interface: String },
    /// Answered with a [`Link`].
    DeletePort { port: PortNumber },
    /// Answered at once, with nothing. The switch then detaches everything and exits.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub file: String,
    pub rules: usize,
    /// The connections that came back from the kernel, because the new rules treat them differently.
    pub recalled: usize,
    /// Those of them that the new rules drop.
    pub cut: usize,
    /// From reading the files until the rules were in force.
    pub seconds: f64,
    pub signatures: Vec<crate::load::SignatureSet>,
}

impl std::fmt::Display for Reloaded {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "reloaded {}: {}", weir_openflow::printable(&self.file), counted(self.rules, "rule"))?;
        if self.recalled > 0 {
            let recalled = counted(self.recalled, "connection");
            write!(out, "; took back {recalled} from the kernel, and cut {}", self.cut)?;
        }
        if !self.signatures.is_empty() {
            write!(out, "; it took {:.2} s", self.seconds)?;
        }
        self.signatures.iter().try_for_each(|set| write!(out, "\nsignatures {set}"))
    }
}
