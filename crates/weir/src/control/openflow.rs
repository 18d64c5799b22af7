//! What `weir status` says of OpenFlow.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_openflow::printable;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailMode {
    /// Keep the flows as they are
    #[default]
    Secure,
    /// Drop the controller's flows, and go on with those of --flows or as a learning switch
    Standalone,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct OpenFlowStatus {
    /// In hexadecimal.
    pub dpid: String,
    pub fail_mode: FailMode,
    /// The switch is doing without its controllers.
    pub standalone: bool,
    /// The first is the switch's own socket.
    pub listeners: Vec<String>,
    /// Those that the switch calls.
    pub controllers: Vec<OpenFlowPeer>,
    /// Those that have called it.
    pub visitors: Vec<OpenFlowPeer>,
    /// Packet-ins, alerts and learned flows that came faster than they could be taken from the workers.
    pub lost: u64,
    /// How often a limit of `learn` has kept a packet from changing the tables.
    pub unlearned: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OpenFlowPeer {
    pub target: String,
    pub connected: bool,
    /// `equal`, `master` or `slave`.
    pub role: Option<String>,
    /// Packet-ins and alerts that it was too slow for.
    pub missed: u64,
    /// Why it is not connected.
    pub error: Option<String>,
}

impl OpenFlowStatus {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let lost = if self.lost > 0 { format!("; {} upcalls lost", self.lost) } else { String::new() };
        let alone = if self.standalone { "; standalone, for lack of a controller" } else { "" };
        writeln!(out, "openflow     dpid {}, at {}{alone}{lost}", self.dpid, self.listeners.join(", "))?;
        let peers = self.controllers.iter().map(|peer| ("controller", peer));
        for (kind, peer) in peers.chain(self.visitors.iter().map(|peer| ("visitor", peer))) {
            let state = match (&peer.role, &peer.error) {
                (Some(role), _) if peer.missed > 0 => format!("{role}, too slow for {} messages", peer.missed),
                (Some(role), _) => format!("connected, {role}"),
                (None, Some(error)) => format!("not connected: {}", printable(error)),
                (None, None) => "connecting".into(),
            };
            writeln!(out, "{kind:12} {}: {state}", peer.target)?;
        }
        Ok(())
    }
}
