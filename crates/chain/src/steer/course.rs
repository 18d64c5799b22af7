//! A chain in one direction, as steering needs it. A packet keeps the course on which it set out.
//!
//! Node 0 is the entry, the functions follow in the order in which the packet would meet them, and the last is the exit.

use std::sync::Arc;

use weir_wire::{Detour, Tuple};

use crate::{Catalog, Chain, Fields, Function, Graph, MAX_CHAIN, Profile, members};

/// One bit for each node.
pub type Nodes = u64;

pub const MAX_NODES: usize = MAX_CHAIN + 2;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

pub fn has(set: Nodes, node: usize) -> bool {
    set >> node & 1 == 1
}

pub fn timeout_of(function: &Function) -> u64 {
    function.timeout.unwrap_or(function.profile.delay.saturating_mul(20).max(100 * MILLISECOND))
}

#[derive(Default)]
pub struct Course {
    pub detour: Detour,
    /// Its place among steering's chains.
    pub chain: usize,
    steps: Vec<Step>,
    planned: Vec<Node>,
    sequence: Vec<Node>,
    pub is_parallel: bool,
    /// The functions whose output cannot be paired with their input.
    blind: Nodes,
    /// All that its functions write.
    pub writes: Fields,
    /// Of the functions and the servers, and of the planned graph. They are the same on every server and in every release.
    pub fingerprint: u32,
    pub graph_fingerprint: u32,
    /// How long a packet may get no further before it is given up.
    pub patience: u64,
    pub follows_nat: bool,
    /// A rule names it. Otherwise it takes nothing away from the engine.
    pub is_used: bool,
}

pub struct Step {
    /// Its place among steering's functions.
    pub function: usize,
    pub profile: Profile,
}

#[derive(Clone, Copy, Default)]
pub struct Node {
    /// Those whose results it takes, and those that take its result.
    pub after: Nodes,
    pub before: Nodes,
    pub ancestors: Nodes,
    /// The functions that may have the packet while it does.
    pub beside: Nodes,
    /// If it writes one of these unannounced, the merge is not what the sequence would give.
    pub delicate: Fields,
    pub pairing: Pairing,
    /// It may get packets that an earlier function drops.
    pub sees_dropped: bool,
}

/// Which look-alike packets of one connection may be in a function together. If it drops one of them, nothing says which.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pairing {
    /// It drops none, or taking one for another changes nothing.
    #[default]
    Any,
    /// Those that are the same in every byte.
    Identical,
    /// Even those may fare differently in other branches.
    None,
}

impl Course {
    /// `functions` has the place of each of the catalog's. A graph that does not fit the chain is taken for the sequence.
    pub fn new(
        catalog: &Catalog,
        at: (&Chain, usize),
        is_reverse: bool,
        graph: &Graph,
        functions: &[usize],
    ) -> Arc<Self> {
        let (chain, place) = at;
        let mut order = chain.functions.clone();
        if is_reverse {
            order.reverse();
        }
        let step = |(profile, &member): (Profile, &usize)| Step { function: functions[member], profile };
        let steps: Vec<Step> = catalog.profiles(chain, is_reverse).into_iter().zip(&order).map(step).collect();
        let blind: Nodes =
            (1..).zip(&steps).fold(0, |all, (node, step)| all | u64::from(!step.profile.can_be_paired()) << node);

        let in_sequence = Graph::sequence(steps.len());
        let is_forward = |(at, &after): (usize, &u32)| after >> at == 0;
        let fits = graph.after.len() == steps.len() && graph.after.iter().enumerate().all(is_forward);
        let planned = (fits && !chain.stays_sequential).then(|| nodes(graph, &steps)).filter(|nodes| {
            nodes.iter().any(|node| node.beside != 0) && members(blind).all(|node| nodes[node].beside == 0)
        });
        let (is_parallel, sequence) = (planned.is_some(), nodes(&in_sequence, &steps));
        let planned = planned.unwrap_or_else(|| sequence.clone());

        let chained = || order.iter().map(|&member| &catalog.functions[member]);
        let names = chained().map(|function| &function.name).chain(catalog.servers.iter().map(|server| &server.name));
        let timeouts = chained().map(timeout_of).fold(0, u64::saturating_add);
        Arc::new(Self {
            detour: Detour::new(chain.id, is_reverse),
            chain: place,
            is_parallel,
            blind,
            writes: steps.iter().fold(Fields::NONE, |all, step| all | step.profile.writes),
            fingerprint: fnv(names.flat_map(|name| name.bytes().chain([0])).chain(blind.to_be_bytes())),
            graph_fingerprint: fnv(planned.iter().flat_map(|node| node.after.to_be_bytes())),
            patience: timeouts.saturating_mul(2).saturating_add(500 * MILLISECOND),
            follows_nat: chain.follows_nat,
            is_used: chain.is_used,
            steps,
            planned,
            sequence,
        })
    }

    pub fn exit(&self) -> usize {
        self.steps.len() + 1
    }

    pub fn step(&self, node: usize) -> &Step {
        &self.steps[node - 1]
    }

    pub fn nodes(&self, is_parallel: bool) -> &[Node] {
        if is_parallel { &self.planned } else { &self.sequence }
    }

    pub fn node_of(&self, function: usize) -> Option<usize> {
        self.steps.iter().position(|step| step.function == function).map(|at| at + 1)
    }

    pub fn is_blind(&self, node: usize) -> bool {
        has(self.blind, node)
    }

    /// Where a packet that has left `start` ends: at the exit, or in the first function that makes another of it.
    pub fn stop(&self, start: usize) -> usize {
        members(self.blind & !0 << start << 1).next().unwrap_or(self.exit())
    }

    pub fn side(&self) -> usize {
        self.detour.is_reverse().into()
    }
}

impl Step {
    /// Whether the packet may be in the function's scope.
    pub fn concerns(&self, tuple: &Tuple) -> bool {
        self.profile.scope.may_contain(tuple)
    }
}

fn nodes(graph: &Graph, steps: &[Step]) -> Vec<Node> {
    let exit = steps.len() + 1;
    let mut nodes = vec![Node::default(); exit + 1];
    for (node, after) in (1..).zip(graph.after.iter().copied().chain([graph.last()])) {
        nodes[node].after = (u64::from(after) << 1).max(1);
        for earlier in members(nodes[node].after) {
            nodes[earlier].before |= 1 << node;
            nodes[node].ancestors |= 1 << earlier | nodes[earlier].ancestors;
        }
    }
    let profile = |node: usize| &steps[node - 1].profile;
    let writes = |node: usize| !profile(node).writes.is_empty();
    let acts = |node: usize| writes(node) || profile(node).drops;
    for node in 1..exit {
        let ancestors = nodes[node].ancestors;
        let is_beside = |&other: &usize| other != node && !has(ancestors, other) && !has(nodes[other].ancestors, node);
        let beside: Nodes = (1..exit).filter(is_beside).fold(0, |all, other| all | 1 << other);
        let delicate = |other: usize| match profile(other) {
            earlier if other < node => earlier.writes,
            later if acts(other) => later.looks_at() | later.writes | lengths(later),
            _ => Fields::NONE,
        };
        let may_differ =
            members(ancestors & !1).any(writes) || members(beside).any(|it| writes(it) && profile(it).stateful);
        nodes[node].beside = beside;
        // One that is stateful runs beside such a function only if no packet concerns both.
        nodes[node].sees_dropped = !profile(node).stateful && members(beside).any(|it| it < node && profile(it).drops);
        nodes[node].delicate = members(beside).map(delicate).fold(Fields::NONE, |all, own| all | own);
        nodes[node].pairing = match profile(node) {
            own if !own.drops || !members(beside).any(acts) => Pairing::Any,
            own if own.stateful && may_differ => Pairing::None,
            _ => Pairing::Identical,
        };
    }
    nodes
}

/// The fields that a function depends on by their size alone.
fn lengths(profile: &Profile) -> Fields {
    if profile.sees_length() { Fields::ELASTIC } else { Fields::NONE }
}

fn fnv(bytes: impl Iterator<Item = u8>) -> u32 {
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
