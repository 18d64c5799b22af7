//! The answer to "why was that dropped?", as plain data. It is what `weir why --json` prints.

mod course;
mod present;
mod text;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use weir_engine::{Flow, Reason};
use weir_policy::{Axis, Ranges};
use weir_wire::numbers::ether;

pub use self::course::{Course, Location, Station};
pub use self::present::Present;
use self::present::{Forecast, Suggestion};
use crate::explanation::Passage;
use crate::history::{Book, Covers, Ended, Entry, Keeping, Time};

const MAX_ANSWERS: usize = 20;
const MAX_FLOODS: usize = 3;

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Query {
    /// The address of one end. The two may be in either order
    #[arg(value_parser = parse_address)]
    #[param(value_type = String)]
    pub client: IpAddr,
    /// The address of the other
    #[arg(value_parser = parse_address)]
    #[param(value_type = String)]
    pub server: IpAddr,
    /// Such as tcp/445, udp or icmp
    #[param(value_type = Option<String>)]
    pub service: Option<Service>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Service(String, Ranges);

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Why {
    /// What was seen, the latest first. There is one for each direction, service and judgement.
    pub answers: Vec<Answer>,
    /// How many older ones are left out.
    pub more: usize,
    /// If nothing was seen: floods, whose packets were counted together, and which may have included it.
    pub floods: Vec<Entry>,
    /// If nothing was seen, and one service was asked for: what the policy would do now.
    pub forecast: Option<Forecast>,
    /// The file on disk is not the one in force, to which the lines of forecasts and edits refer.
    pub is_reload_pending: bool,
    pub history: Extent,
    /// On a controller: where the two are, and what lies between them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fabric: Option<Course>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = WhyAnswer)]
pub struct Answer {
    /// As a policy writes it, or `arp`.
    service: String,
    #[serde(flatten)]
    entry: Entry,
    /// That of the reason.
    meaning: Option<String>,
    /// The file is no longer as it was then.
    file_changed: bool,
    /// Its connections that are open now, and those of them that the kernel holds.
    open: u64,
    open_in_kernel: u64,
    /// `engine` or `kernel`: where the open connections are, or else where any got to. For a stock switch, `controller`.
    tier: String,
    /// The chain that the rules in force give it. What its functions drop is not in the history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chain: Option<Passage>,
    /// What the policy would do with the same now, if that is something else.
    now: Option<Forecast>,
    /// The smallest edits that would change it, the best first.
    edits: Vec<Suggestion>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = HistoryExtent)]
pub struct Extent {
    pub since: Time,
    pub kept_in: Keeping,
    /// False if it was read from its file.
    pub is_live: bool,
    /// Entries of these clients may have been pushed out.
    pub is_crowded: bool,
    /// Decisions that came too fast to be kept.
    pub lost: u64,
    /// Why its file cannot be written just now.
    pub error: Option<String>,
}

/// What a history has on a query.
#[derive(Serialize, Deserialize)]
pub struct Evidence {
    /// Each with its open connections, and those of them in the kernel.
    pub seen: Vec<(Entry, u64, u64)>,
    pub floods: Vec<Entry>,
    /// The latest entries in which the client and the server appear.
    pub sightings: [Option<Entry>; 2],
    pub extent: Extent,
}

impl Query {
    pub fn check(&self) -> Result<(), &'static str> {
        (self.client.is_ipv4() == self.server.is_ipv4())
            .then_some(())
            .ok_or("the addresses have different versions of IP")
    }

    pub fn is_between(&self, one: IpAddr, other: IpAddr) -> bool {
        [(one, other), (other, one)].contains(&(self.client, self.server))
    }

    /// `open` are connections between the two, before or after NAT.
    pub fn gather(&self, book: &Book, open: &[Flow], kept_in: Keeping) -> Evidence {
        let is_about = |entry: &&Entry| self.is_between(entry.client.ip, entry.server.ip) && self.asks_for(entry);
        let found = book.entries().filter(|entry| entry.covers == Covers::Pair).filter(is_about);
        let mut seen: HashMap<_, _> = found.map(|entry| (entry.key(), (entry.clone(), 0, 0))).collect();
        for flow in open {
            let entry = book.entry_for(flow);
            let translated = flow
                .translated
                .is_some_and(|to| self.service.as_ref().is_some_and(|it| it.has(to.protocol, to.dst_port)));
            if self.asks_for(&entry) || translated {
                let (known, open, in_kernel) = seen.entry(entry.key()).or_insert_with(|| (entry.clone(), 0, 0));
                // One that has closed ends only when its last packets can no longer come.
                let is_open = !flow.phase.is_over();
                known.merge(Entry { ended: (!is_open).then(|| Ended::of(flow)), ..entry });
                (*open, *in_kernel) = (*open + u64::from(is_open), *in_kernel + u64::from(is_open && flow.offloaded));
            }
        }
        let latest = |address| {
            let appears = |entry: &&Entry| {
                [&entry.client, &entry.server].iter().any(|end| end.ip == address && end.switch_port.is_some())
            };
            book.entries()
                .filter(appears)
                .filter(|entry| entry.reason() != Some(Reason::Spoofed))
                .max_by_key(|entry| entry.last)
                .cloned()
        };
        let may_include = |entry: &&Entry| match entry.covers {
            Covers::Pair => false,
            Covers::Source => [self.client, self.server].contains(&entry.client.ip),
            Covers::Port => true,
        };
        let mut floods: Vec<_> = book.entries().filter(|_| seen.is_empty()).filter(may_include).cloned().collect();
        floods.sort_by_key(|entry| (entry.covers == Covers::Port, Reverse(entry.last)));
        floods.truncate(MAX_FLOODS);
        let (since, is_crowded) = (book.heading.since, book.is_crowded(self.client) || book.is_crowded(self.server));
        let extent = Extent { since, kept_in, is_live: false, is_crowded, lost: 0, error: None };
        Evidence {
            seen: seen.into_values().collect(),
            floods,
            sightings: [self.client, self.server].map(latest),
            extent,
        }
    }

    /// ARP and fragments may have been for any service. A stray packet may have been a reply.
    pub fn asks_for(&self, entry: &Entry) -> bool {
        let Some(service) = &self.service else { return true };
        let stray = entry.client.port.filter(|_| entry.state.is_none() && entry.client.ip == self.server);
        let is_fragment = entry.server.port.is_none() && entry.icmp_type.is_none();
        entry.eth_type == ether::ARP && entry.reason() != Some(Reason::IngressPort)
            || entry.eth_type != ether::ARP
                && is_fragment
                && (entry.protocol == 0 || service.has_any_of(entry.protocol))
            || [Some(entry.server.port.unwrap_or(0)), stray]
                .into_iter()
                .flatten()
                .any(|port| service.has(entry.protocol, port))
    }
}

impl Why {
    pub fn new(query: &Query, evidence: Evidence, present: &Present) -> Self {
        let Evidence { mut seen, floods, sightings, extent } = evidence;
        seen.sort_by_key(|(entry, ..)| Reverse((entry.last, entry.first)));
        let (more, mut subjects) = (seen.len().saturating_sub(MAX_ANSWERS), HashSet::new());
        let answer = |(entry, open, open_in_kernel): (Entry, u64, u64)| {
            let service = service_of(&entry);
            // What a later decision on the same subject has overtaken needs no advice.
            let is_latest = !is_incidental(&entry) && subjects.insert((entry.client.ip, service.clone()));
            let (now, edits) = if is_latest { present.review(&entry) } else { Default::default() };
            let was_in_kernel = entry.ended.as_ref().is_some_and(|ended| ended.in_kernel > 0) && open == 0;
            let is_in_kernel = entry.verdict.passes() && (open_in_kernel > 0 || was_in_kernel);
            Answer {
                service,
                meaning: entry.reason().map(|reason| reason.meaning().into()),
                file_changed: entry.revision.is_some() && entry.revision != present.on_disk,
                open,
                open_in_kernel,
                tier: if is_in_kernel { "kernel" } else { "engine" }.into(),
                chain: present.chain(&entry),
                now,
                edits,
                entry,
            }
        };
        let answers: Vec<_> = seen.into_iter().take(MAX_ANSWERS).map(answer).collect();
        let forecast = answers.is_empty().then(|| present.forecast(query, &sightings)).flatten();
        Self {
            answers,
            more,
            floods,
            forecast,
            is_reload_pending: present.is_reload_pending(),
            history: extent,
            fabric: None,
        }
    }
}

/// No rule has a say in it.
fn is_incidental(entry: &Entry) -> bool {
    use Reason::*;
    !matches!(entry.reason(), None | Some(Rule | NoRule | Spoofed | NoHandshake | OneWay | Discarded))
}

pub fn service_of(entry: &Entry) -> String {
    let name = weir_policy::service_name(entry.protocol, entry.server.port.unwrap_or(0));
    match entry.server.port {
        _ if entry.eth_type == ether::ARP => "arp".into(),
        None => name.strip_suffix("/0").unwrap_or(&name).into(),
        Some(_) => name,
    }
}

fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse()
        .map(|address: IpAddr| address.to_canonical())
        .map_err(|_| "not an IP address; a port goes behind both, as in tcp/445")
}

impl Service {
    fn has(&self, protocol: u8, port: u16) -> bool {
        self.1.contains(Axis::service(protocol, port))
    }

    fn has_any_of(&self, protocol: u8) -> bool {
        self.1.meets(&(Axis::service(protocol, 0)..=Axis::service(protocol, u16::MAX)).into())
    }
}

impl FromStr for Service {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let values = weir_policy::service(text).ok().flatten();
        values.map(|values| Self(text.into(), values)).ok_or("not a service such as tcp/445, udp or icmp".into())
    }
}

impl TryFrom<String> for Service {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Service> for String {
    fn from(Service(text, _): Service) -> Self {
        text
    }
}
