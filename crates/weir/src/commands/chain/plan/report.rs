//! What is said of each plan, in text, JSON and pictures alike.

use std::fmt;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;
use weir_chain::plan::{self, Plan};
use weir_chain::{Catalog, Chain, Graph, Positions, members};

use crate::load::chains::{Overhead, OverheadSource};

#[derive(Serialize, ToSchema)]
pub struct Report<'a> {
    #[schema(value_type = BTreeMap<String, ChainReport<'a>>)]
    pub chains: IndexMap<&'a str, ChainReport<'a>>,
    /// Of all chains, since they share functions and servers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<super::placement::Report<'a>>,
}

#[derive(Serialize, ToSchema)]
pub struct ChainReport<'a> {
    pub line: u32,
    pub overhead_us: Time,
    pub overhead_source: OverheadSource,
    #[serde(flatten)]
    pub requests: Way<'a>,
    pub replies: Way<'a>,
    pub advice: Vec<Advice<'a>>,
}

/// The plan for one direction.
#[derive(Serialize, ToSchema)]
pub struct Way<'a> {
    pub sequential_us: Time,
    /// The least that the dependencies allow.
    pub critical_path_us: Time,
    pub planned_us: Time,
    pub mirrors: usize,
    pub functions: Vec<Step<'a>>,
    /// Those whose results make the packet that leaves.
    pub last: Vec<&'a str>,
    /// One for each edge of the graph, and for each dependency that no others imply.
    pub waits: Vec<Wait<'a>>,
    /// Pairs that run side by side, and whose scopes have no packet in common.
    pub apart: Vec<[&'a str; 2]>,
    #[serde(skip)]
    pub graph: Graph,
}

#[derive(Serialize, ToSchema)]
pub struct Step<'a> {
    pub name: &'a str,
    pub delay_us: Time,
    pub start_us: Time,
    pub after: Vec<&'a str>,
    /// It is on the plan's longest path.
    pub critical: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Wait<'a> {
    pub function: &'a str,
    pub after: &'a str,
    pub cause: &'static str,
    pub fields: Vec<&'static str>,
    pub reason: String,
    #[serde(skip)]
    pub edge: (usize, usize),
    #[serde(skip)]
    pub is_needed: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Advice<'a> {
    pub fault: &'static str,
    pub reason: String,
    pub order: Vec<&'a str>,
    /// For clients' packets, in that order.
    pub planned_us: Time,
}

/// In nanoseconds. JSON has it in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, ToSchema)]
#[schema(value_type = f64)]
pub struct Time(pub u64);

impl<'a> ChainReport<'a> {
    pub fn of(catalog: &'a Catalog, chain: &Chain, plans: &[Plan; 2], flag: Option<u64>) -> Self {
        let overhead = Overhead::of(catalog, chain, flag);
        let mut better = None;
        let advice = |advice: plan::Advice| {
            let reordered = Chain { functions: advice.order, ..chain.clone() };
            let delay =
                better.get_or_insert_with(|| plan::both_ways(catalog, &reordered, overhead.nanoseconds)[0].delay);
            let order = names(catalog, &reordered);
            Advice { fault: advice.fault.name(), reason: advice.text, order, planned_us: Time(*delay) }
        };
        Self {
            line: chain.line,
            overhead_us: Time(overhead.nanoseconds),
            overhead_source: overhead.source,
            requests: Way::of(catalog, chain, &plans[0], false),
            replies: Way::of(catalog, chain, &plans[1], true),
            advice: plan::advise(catalog, chain).into_iter().map(advice).collect(),
        }
    }

    /// With its title. That of the replies is left out if it is only the other one backwards.
    pub fn ways(&self) -> Vec<(&'static str, &Way<'a>)> {
        if self.replies.graph == self.requests.graph.reversed() {
            vec![("Requests, and replies backwards", &self.requests)]
        } else {
            vec![("Requests", &self.requests), ("Replies", &self.replies)]
        }
    }
}

impl<'a> Way<'a> {
    fn of(catalog: &'a Catalog, chain: &Chain, Plan { graph, delay }: &Plan, of_replies: bool) -> Self {
        let (mut names, profiles) = (names(catalog, chain), catalog.profiles(chain, of_replies));
        if of_replies {
            names.reverse();
        }
        let named = |set: Positions| members(set).map(|at| names[at]).collect();
        let (delays, widest, dependencies) =
            (plan::delays(&profiles), plan::widest(&profiles), plan::dependencies(&profiles));
        let (finishes, critical, ancestors) =
            (graph.finishes(&delays), graph.critical_path(&delays), graph.ancestors());

        let step = |at: usize| Step {
            name: names[at],
            delay_us: Time(delays[at]),
            start_us: Time(finishes[at] - delays[at]),
            after: named(graph.after[at]),
            critical: critical >> at & 1 == 1,
        };
        let wait = |edge @ (earlier, later): (usize, usize)| {
            let need = dependencies.iter().find(|one| (one.earlier, one.later) == edge);
            let (cause, reason) = match need {
                Some(need) => (need.cause.name(), need.reason(&names)),
                None if chain.stays_sequential => ("sequential", "the chain has `parallel: false`".into()),
                None => ("saves_mirror", "it need not, but a mirror would gain no more than it costs".into()),
            };
            let fields = need.map(|need| need.cause.fields().names()).unwrap_or_default();
            Wait {
                function: names[later],
                after: names[earlier],
                cause,
                fields,
                reason,
                edge,
                is_needed: need.is_some(),
            }
        };
        let explained = graph.after.iter().zip(&widest.after).enumerate();
        let pairs = (0..names.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
        let is_apart = |&(earlier, later): &(usize, usize)| {
            ancestors[later] >> earlier & 1 == 0 && plan::are_apart(&profiles, earlier, later)
        };
        Self {
            sequential_us: Time(Graph::sequence(names.len()).delay(&delays)),
            critical_path_us: Time(widest.delay(&delays)),
            planned_us: Time(*delay),
            mirrors: graph.mirrors(),
            functions: (0..names.len()).map(step).collect(),
            last: named(graph.last()),
            waits: explained
                .flat_map(|(later, (planned, needed))| members(planned | needed).map(move |earlier| (earlier, later)))
                .map(wait)
                .collect(),
            apart: pairs.filter(is_apart).map(|(earlier, later)| [names[earlier], names[later]]).collect(),
            graph: graph.clone(),
        }
    }
}

fn names<'a>(catalog: &'a Catalog, chain: &Chain) -> Vec<&'a str> {
    chain.functions.iter().map(|&at| &*catalog.functions[at].name).collect()
}

impl Time {
    fn microseconds(self) -> f64 {
        self.0 as f64 / 1e3
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_f64(self.microseconds())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{} µs", self.microseconds()))
    }
}
