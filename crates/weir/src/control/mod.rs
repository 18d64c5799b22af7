//! What commands and a running switch say to each other: the bodies of the [API](crate::api), and its client.
//!
//! Comments on the bodies end up in the OpenAPI description.

mod address;
mod chains;
mod client;
mod confirmation;
mod connection;
mod fabric;
mod identity;
mod kernel;
mod learned;
mod openflow;
mod policy;
mod port;
mod quarantine;
mod queues;
mod status;
mod verdicts;
mod wan;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::address::{Instance, SocketFile, moved_run_dir};
pub use self::chains::{Chaining, Form, InstanceStatus};
pub use self::client::Either;
pub use self::confirmation::{Confirmed, Otherwise, Unconfirmed, Window};
pub use self::connection::{Connection, Endpoints, Page, Selection, parse_network};
pub use self::fabric::*;
pub use self::identity::{Identity, Roll};
pub use self::kernel::{Guarantees, Kernel, Outage};
pub use self::learned::{LearnedPolicy, Period};
pub use self::openflow::{FailMode, OpenFlowPeer, OpenFlowStatus};
pub use self::policy::{PolicyInForce, rules_in_force};
pub use self::port::{Assignment, Link, NewPort, PortNumber};
pub use self::quarantine::{Quarantine, Quarantined};
pub use self::queues::{NewQueues, Queue, Queueing, Queues};
pub use self::status::{Drops, Facts, Port, Reloads, Status, Worker};
pub use self::verdicts::{Hits, WouldDrop};
pub use self::wan::*;

use crate::output::counted;

/// The body of every answer whose status is 400 or more.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Failure {
    /// The cause, for people to read.
    pub error: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reload {
    /// Take a set of signatures that has become much smaller.
    pub allow_shrink: bool,
    /// Roll back unless the reload is confirmed in this time.
    pub confirm: Option<Window>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    pub file: String,
    /// The number of flow rules, which a policy is compiled to.
    pub rules: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyInForce>,
    /// The connections that came back from the kernel, because the new rules treat them differently.
    pub recalled: usize,
    /// Those of them that the new rules drop. Under a policy, those in the engine count too.
    pub cut: usize,
    /// From reading the files until the rules were in force.
    pub seconds: f64,
    pub signatures: Vec<crate::load::SignatureSet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<Unconfirmed>,
}

impl std::fmt::Display for Reloaded {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "reloaded {}: {}", weir_openflow::printable(&self.file), rules_in_force(self.rules, self.policy))?;
        if self.recalled > 0 {
            let recalled = counted(self.recalled, "connection");
            write!(out, "; took back {recalled} from the kernel, and cut {}", self.cut)?;
        } else if self.cut > 0 {
            write!(out, "; cut {}", counted(self.cut, "connection"))?;
        }
        if !self.signatures.is_empty() {
            write!(out, "; it took {:.2} s", self.seconds)?;
        }
        self.signatures.iter().try_for_each(|set| write!(out, "\nsignatures {set}"))?;
        self.unconfirmed.iter().try_for_each(|unconfirmed| write!(out, "\n{unconfirmed}"))
    }
}

/// The status for a policy that fails one of its tests.
pub const UNMET: hyper::StatusCode = hyper::StatusCode::PRECONDITION_FAILED;
