//! What `weir status` says of OpenFlow.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_controller::control::Warden;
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
    /// Only in a fabric whose policy has `control`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_routes: Option<ControlRoutes>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ControlRoutes {
    /// Towards each weir switch that has members.
    pub routes: Vec<ControlRoute>,
    /// How many it knows, whether they work or not.
    pub trunks: usize,
    /// The trunks to weir switches that are not heard.
    pub silent: Vec<u32>,
    /// Messages that could not be read, or came from another switch than the trunk's.
    pub ignored: u64,
    /// Flows and groups for which the tables had no room.
    pub refused: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ControlRoute {
    /// A datapath id, in hexadecimal.
    pub to: String,
    /// Null while no path over weir switches is known.
    pub hops: Option<u16>,
    /// The active trunks, in the order of their use.
    pub ports: Vec<u32>,
}

impl From<&Warden> for ControlRoutes {
    fn from(warden: &Warden) -> Self {
        let routes = warden.router().preorders().iter().map(|(to, preorder)| ControlRoute {
            to: format!("{to:016x}"),
            hops: preorder.position.map(|position| position.rank),
            ports: preorder.ways.clone(),
        });
        let (silent, &Warden { ignored, refused, .. }) = (warden.router().silent_ports().collect(), warden);
        Self { routes: routes.collect(), trunks: warden.plan().trunks.len(), silent, ignored, refused }
    }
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
        if let Some(ControlRoutes { routes, silent, .. }) = &self.control_routes {
            let active = routes.iter().filter(|route| route.hops.is_some()).count();
            let silent = String::from_iter(silent.iter().map(|port| format!("; port {port} is silent")));
            writeln!(out, "control      {active} of {} routes are active{silent}", routes.len())?;
        }
        Ok(())
    }
}
