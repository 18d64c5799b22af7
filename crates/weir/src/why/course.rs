//! In a fabric: where two hosts are, the way between them, and who judges on it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_controller::stock::NEEDS_INSPECTION;

use super::text::Lines;
use super::{Query, Why};

const NOBODY_INSPECTS: &str =
    "neither end has weir or an engine, so a rule that needs profiles or facts allows nothing";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Course {
    /// Null if no host is known to have the address.
    pub client: Option<Location>,
    pub server: Option<Location>,
    /// The switches from the client's to the server's. Of paths that are equally short, a connection may take another.
    /// Null if there is none.
    pub path: Option<Vec<String>>,
    /// The client's switch and the server's.
    pub edges: Vec<Station>,
    /// The switches and engines that were asked for their history, and did not answer.
    pub unheard: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Location {
    pub mac: String,
    pub switch: String,
    pub port: u32,
    pub interface: String,
    /// Its entry in the policy's `ports`.
    pub port_name: Option<String>,
    /// The addresses that it has lately sent from.
    pub addresses: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Station {
    pub switch: String,
    /// `switch`, `controller` or `engine`.
    pub judged_by: String,
    pub engines: Vec<String>,
    /// The rule's profiles are applied here.
    pub inspects: bool,
}

impl Why {
    /// What it has from a switch that `is_stock` was judged by the controller.
    pub fn in_fabric(mut self, course: Course, is_stock: impl Fn(&str) -> bool) -> Self {
        for answer in self.answers.iter_mut().filter(|answer| answer.entry.switch.as_deref().is_some_and(&is_stock)) {
            answer.tier = "controller".into();
            if answer.entry.reason.as_deref() == Some(NEEDS_INSPECTION) {
                answer.meaning = Some(NOBODY_INSPECTS.into());
            }
        }
        let is_inspected = course.path.is_none() || course.edges.iter().any(|edge| edge.inspects);
        for forecast in self.forecast.iter_mut().filter(|it| it.verdict.passes() && !is_inspected) {
            forecast
                .assumes
                .push("the rule needs no profiles or facts, since neither end has weir or an engine".into());
        }
        Self { fabric: Some(course), ..self }
    }
}

impl Course {
    pub(super) fn lines(&self, query: &Query) -> Lines {
        let mut lines = Lines(vec![format!("{} -> {} in the fabric", query.client, query.server)]);
        for (label, location) in [("client", &self.client), ("server", &self.server)] {
            let describe = |Location { mac, switch, interface, port_name, .. }: &Location| {
                format!("{mac} at {switch}, {interface} (port {})", port_name.as_deref().unwrap_or("unnamed"))
            };
            lines.add(label, location.as_ref().map_or("no host is known to have this address".into(), describe));
        }
        if self.client.is_some() && self.server.is_some() {
            lines
                .add("path", self.path.as_ref().map_or("no links join their switches".into(), |path| path.join(" > ")));
        }
        for Station { switch, judged_by, engines, inspects } in &self.edges {
            let judge = match &**judged_by {
                "switch" => "the switch itself".into(),
                "engine" => format!("the engine {}", engines.join(" or ")),
                _ => "the controller".into(),
            };
            lines.add(
                "judged",
                format!("at {switch} by {judge}{}", if *inspects { ", which also inspects" } else { "" }),
            );
        }
        if !self.unheard.is_empty() {
            lines.add("missing", format!("the history of {}", self.unheard.join(", ")));
        }
        lines
    }
}
