//! The route that says who talks to whom: the history and the open connections, by pair of hosts and verdict.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use weir_engine::{Flow, SECOND};
use weir_facts::End;

use crate::api::call::{Call, Query, Reply};
use crate::control::PortNumber;
use crate::daemon::Daemon;
use crate::history::{self, Covers, Entry, Time};
use crate::why::service_of;

const MAX_CONVERSATIONS: usize = 2000;
const MAX_SERVICES: usize = 4;
/// The history has a connection's beginning and end. One that lasts is found in the workers' tables, if it is among
/// the first so many, and within so many looks.
const MAX_OPEN: usize = 8192;
const MAX_LOOKS: usize = 256;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Span {
    /// Only what is open, or was seen within the last so many seconds
    seconds: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Conversations {
    /// Those of the conversations, by address.
    hosts: Vec<Talker>,
    /// The latest first.
    conversations: Vec<Conversation>,
    /// How many older ones are left out.
    more: usize,
}

#[derive(Serialize, ToSchema)]
struct Talker {
    #[schema(value_type = String)]
    address: IpAddr,
    name: Option<String>,
    /// `dhcp`, `lldp`, `dns`, or `host` for the name that a client asked it for.
    name_source: Option<&'static str>,
    switch_port: Option<PortNumber>,
    /// Its entry in the policy's `ports`.
    port_name: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Conversation {
    #[schema(value_type = String)]
    client: IpAddr,
    #[schema(value_type = String)]
    server: IpAddr,
    /// `allow`, `deny`, `reject` or `would_drop`.
    verdict: &'static str,
    /// The latest four.
    services: Vec<String>,
    has_more_services: bool,
    /// The connections that passed.
    connections: u64,
    /// The packets that were dropped, or passed without a connection.
    packets: u64,
    last: Time,
}

/// Who has talked to whom, and who has tried to
#[utoipa::path(get, path = "/v1/conversations", params(Span), responses((status = OK, description = "One for each client, server and verdict", body = Conversations)))]
pub async fn conversations(call: Call, Query(Span { seconds }): Query<Span>) -> Reply {
    call.json(move |daemon| {
        let since = Time(seconds.map_or(0, |seconds| history::now().saturating_sub(u64::from(seconds) * SECOND)));
        let (open, book) = (open_connections(daemon), daemon.history());
        let open: Vec<_> = open.iter().map(|flow| book.entry_for(flow)).collect();
        Ok(summarise(book.entries().filter(|entry| entry.last >= since).chain(&open)))
    })
    .await
}

fn open_connections(daemon: &Daemon) -> Vec<Flow> {
    let mut open: Vec<_> = daemon.host_connections().take(MAX_LOOKS).flatten().take(MAX_OPEN).collect();
    open.retain(|flow| !flow.phase.is_over() && history::has_passed(flow));
    open
}

fn summarise<'a>(entries: impl Iterator<Item = &'a Entry>) -> Conversations {
    let is_between_hosts =
        |it: &&Entry| it.covers == Covers::Pair && !it.client.ip.is_unspecified() && !it.server.ip.is_unspecified();
    let mut entries: Vec<_> = entries.filter(is_between_hosts).collect();
    entries.sort_unstable_by_key(|entry| Reverse(entry.last));
    let (mut places, mut conversations, mut shown) = (HashMap::new(), Vec::new(), Vec::new());
    for entry in entries {
        let (client, server, verdict, next) = (entry.client.ip, entry.server.ip, entry.verdict.name(), places.len());
        let at = *places.entry((client, server, verdict)).or_insert(next);
        if at == next && at < MAX_CONVERSATIONS {
            let (services, has_more_services, connections, packets) = Default::default();
            let last = entry.last;
            conversations.push(Conversation {
                client,
                server,
                verdict,
                services,
                has_more_services,
                connections,
                packets,
                last,
            });
        }
        if let Some(conversation) = conversations.get_mut(at) {
            conversation.add(entry);
            shown.push(entry);
        }
    }
    Conversations { hosts: hosts(shown), more: places.len() - conversations.len(), conversations }
}

/// What passed is believed first, since a dropped packet may have had a forged source.
fn hosts(mut latest_first: Vec<&Entry>) -> Vec<Talker> {
    latest_first.sort_by_key(|entry| !entry.verdict.passes());
    let mut hosts = BTreeMap::new();
    for entry in latest_first {
        for (end, peer) in [(End::Client, &entry.client), (End::Server, &entry.server)] {
            let (address, (name, name_source, switch_port, port_name)) = (peer.ip, Default::default());
            let host = hosts.entry(address).or_insert(Talker { address, name, name_source, switch_port, port_name });
            let is_better =
                |(_, source): &(&str, &str)| host.name_source.is_none_or(|had| had == "host" && had != *source);
            // A DNS query's `host` is what was asked about, and not who was asked.
            let is_own = |(_, source): &(&str, &str)| *source != "host" || entry.app_proto.as_deref() != Some("dns");
            if let Some((name, source)) = entry.known.name(end).filter(is_own).filter(is_better) {
                (host.name, host.name_source) = (Some(name.into()), Some(source));
            }
            if host.switch_port.is_none() {
                (host.switch_port, host.port_name) = (peer.switch_port, peer.port_name.clone());
            }
        }
    }
    hosts.into_values().collect()
}

impl Conversation {
    fn add(&mut self, entry: &Entry) {
        if entry.verdict.passes() {
            let ended = entry.ended.as_ref().map_or(0, |ended| ended.connections);
            self.connections = self.connections.saturating_add(entry.connections.max(ended));
        }
        self.packets = self.packets.saturating_add(entry.packets);
        if self.has_more_services {
            return;
        }
        match service_of(entry) {
            known if self.services.contains(&known) => {}
            _ if self.services.len() == MAX_SERVICES => self.has_more_services = true,
            service => self.services.push(service),
        }
    }
}
