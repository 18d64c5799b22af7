//! What each command prints with `--json`. Nothing else can be printed, so the snapshots of these types miss nothing.

use serde::Serialize;

use crate::commands::{chain, check, compile, controller, diff, flows, init, mptcp, offload, replay, stop};
use crate::control;
use crate::controller::portal;

pub trait Printed: Serialize {}

macro_rules! printed {
    ($($type:ty => $commands:expr,)*) => {
        $(impl Printed for $type {})*

        /// The commands that print a type, and its schema.
        #[cfg(test)]
        pub fn schemas() -> Vec<(&'static [&'static str], crate::surface::Schema)> {
            vec![$((&$commands, crate::surface::Schema::of::<$type>()),)*]
        }
    };
}

printed! {
    chain::Plans<'_> => ["chain plan"],
    chain::Profiled => ["chain profile"],
    check::Report<'_> => ["check"],
    compile::Compiled<'_> => ["compile"],
    control::Confirmed => ["confirm"],
    control::FabricReloaded => ["reload (controller)"],
    control::FabricStatus => ["status (controller)"],
    control::LearnedPolicy => ["learn"],
    control::Link => ["port add", "port del"],
    control::Quarantine => ["quarantine", "quarantine list"],
    control::Quarantined => ["quarantine release"],
    control::Queues => ["port queues"],
    control::Reloaded => ["reload"],
    control::Roll => ["identities"],
    control::Status => ["status"],
    control::WanStatus => ["wan", "wan status"],
    controller::Tuned => ["controller tune"],
    crate::demo::Report => ["demo"],
    crate::explanation::Explanation => ["trace"],
    crate::why::Why => ["why"],
    diff::Report => ["diff"],
    flows::Added => ["flows add"],
    flows::Deleted => ["flows del"],
    flows::Dump => ["flows dump"],
    init::Drafted => ["init"],
    mptcp::Report => ["mptcp"],
    offload::Evaluated => ["offload evaluate"],
    offload::Trained => ["offload train"],
    portal::Accounts => ["controller user list"],
    portal::AuditLog => ["controller audit", "controller grants revoke", "controller user add", "controller user del"],
    portal::Grants => ["controller grants", "controller grants list"],
    replay::Summary => ["replay"],
    stop::Stopped => ["stop"],
}
