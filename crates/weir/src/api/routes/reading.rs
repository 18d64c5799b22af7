//! Routes that ask, and change nothing.

use serde::Deserialize;
use utoipa::IntoParams;
use weir_datapath::Cursor;

use crate::api::call::{Body, Call, Query, Refusal, Reply};
use crate::control::{Connection, Page, Roll, Selection, Status};
use crate::explanation::{Explanation, Question};
use crate::history::Recollection;
use crate::why::{self, Why};

/// A page ends once it has this many connections,
const FULL_PAGE: usize = 1000;
/// or after this many looks into the workers' tables.
const MAX_LOOKS: usize = 256;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Detail {
    /// Also list every rule with its counters
    #[serde(default)]
    pub rules: bool,
}

/// Ports, workers and counters
#[utoipa::path(get, path = "/v1/status", params(Detail), responses((status = OK, description = "The switch now", body = Status)))]
pub async fn status(call: Call, Query(Detail { rules }): Query<Detail>) -> Reply {
    call.json(move |daemon| Ok(daemon.status(rules))).await
}

/// The connections that the switch tracks
#[utoipa::path(get, path = "/v1/connections", params(Selection), responses((status = OK, description = "One page", body = Page)))]
pub async fn connections(call: Call, Query(selection): Query<Selection>) -> Reply {
    let start = selection.cursor.as_deref().map_or(Some((0, 0)), parse_cursor);
    let mut next = Some(start.ok_or_else(|| Refusal::bad("the cursor is not the `next` of a page"))?);
    call.json(move |daemon| {
        let mut connections = Vec::new();
        for _ in 0..MAX_LOOKS {
            let Some(cursor) = next.filter(|_| connections.len() < FULL_PAGE) else { break };
            let flows;
            (flows, next) = daemon.datapath.connections(cursor);
            let (selected, now) = (flows.iter().filter(|flow| selection.selects(flow)), daemon.datapath.now());
            let history = daemon.events.history.book();
            connections.extend(selected.map(|flow| Connection::new(flow, history.link_of(flow), now)));
        }
        Ok(Page { connections, next: next.map(|(worker, slot)| format!("{worker:02x}{slot:08x}")) })
    })
    .await
}

pub fn parse_cursor(text: &str) -> Option<Cursor> {
    let (worker, slot) = text.split_at_checked(2).filter(|(_, slot)| slot.len() == 8)?;
    usize::from_str_radix(worker, 16).ok().zip(usize::from_str_radix(slot, 16).ok())
}

/// The devices that the switch knows, and the names that they have resolved
#[utoipa::path(get, path = "/v1/identities", responses((status = OK, description = "All of them", body = Roll)))]
pub async fn identities(call: Call) -> Reply {
    call.json(|daemon| Ok(Roll::new(daemon.identities(), daemon.datapath.now()))).await
}

/// What became of the traffic between two addresses, and how to change that
#[utoipa::path(get, path = "/v1/why", params(why::Query), responses((status = OK, description = "What the history has", body = Why)))]
pub async fn why(call: Call, Query(query): Query<why::Query>) -> Reply {
    query.check().map_err(Refusal::bad)?;
    call.json(move |daemon| Ok(daemon.why(&query))).await
}

/// The whole history, and the open connections in the same form
#[utoipa::path(get, path = "/v1/history", responses((status = OK, description = "All of it", body = Recollection)))]
pub async fn history(call: Call) -> Reply {
    call.json(|daemon| Ok(daemon.recollection())).await
}

/// What would become of a packet now
#[utoipa::path(post, path = "/v1/trace", request_body = Question, responses((status = OK, description = "Its way through the rules", body = Explanation)))]
pub async fn trace(call: Call, Body(question): Body<Question>) -> Reply {
    call.json(move |daemon| {
        let (frame, in_port, assumed) = question.parse(&daemon.named_ports()).map_err(Refusal::bad)?;
        let explanation = Explanation::new(&daemon.datapath.trace(frame, in_port, assumed), daemon.policy().as_deref());
        let links = daemon.wan_report().map(|wan| wan.links).unwrap_or_default();
        let link_at = |port| links.iter().find(|one| one.report.port == port);
        Ok(explanation.with_link_names(|port| Some(link_at(port)?.link.name.to_string())))
    })
    .await
}
