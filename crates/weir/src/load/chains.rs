//! The plans of a policy's chains, and what a mirror costs here.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use serde::Serialize;
use utoipa::ToSchema;
use weir_chain::plan::{self, Plan};
use weir_chain::steer::{Destination, Outbox, Setup, Steering};
use weir_chain::{Body, Catalog, Chain, Field, Function, Graph, Instance, Profile};
use weir_wire::build::Draft;
use weir_wire::{Detour, Meta};

/// Allowed for the system call by which each further branch starts later. It wakes a process, or runs a function of
/// the kernel's to its end, and neither can be timed without sending to the functions themselves.
const SEND: u64 = 10_000;
/// Switches that share a chain must reach the same plan, so none of them measures.
const AMONG_SERVERS: u64 = 15_000;

/// What one mirror with its merge costs.
#[derive(Clone, Copy)]
pub struct Overhead {
    pub nanoseconds: u64,
    pub source: OverheadSource,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OverheadSource {
    Flag,
    Chain,
    Servers,
    Measured,
}

impl Overhead {
    pub fn of(catalog: &Catalog, chain: &Chain, flag: Option<u64>) -> Self {
        static MEASURED: OnceLock<u64> = OnceLock::new();
        let (nanoseconds, source) = match (flag, chain.overhead) {
            (Some(given), _) => (given, OverheadSource::Flag),
            (None, Some(own)) => (own, OverheadSource::Chain),
            (None, None) if !catalog.servers.is_empty() => (AMONG_SERVERS, OverheadSource::Servers),
            (None, None) => (SEND + *MEASURED.get_or_init(measure), OverheadSource::Measured),
        };
        Self { nanoseconds, source }
    }
}

/// For clients' packets and for replies. `overhead`, in nanoseconds, stands in for the chain's own.
pub fn plans(catalog: &Catalog, chain: &Chain, overhead: Option<u64>) -> [Plan; 2] {
    plan::both_ways(catalog, chain, Overhead::of(catalog, chain, overhead).nanoseconds)
}

/// How much longer the steering takes over two functions side by side than over the same two in sequence.
///
/// The fastest rounds count, since others were disturbed. Rounding up to a microsecond keeps plans from wavering.
fn measure() -> u64 {
    const ROUNDS: u16 = 32;
    let mut trials = [Graph::sequence(2), Graph { after: vec![0, 0] }].map(Trial::new);
    let mut fastest = [u128::MAX; 2];
    for round in 0..ROUNDS {
        let frames = Trial::frames(round);
        for (trial, fastest) in trials.iter_mut().zip(&mut fastest) {
            let start = Instant::now();
            trial.pass(&frames);
            *fastest = start.elapsed().as_nanos().min(*fastest);
        }
    }
    (fastest[1].saturating_sub(fastest[0]) as u64).max(1).next_multiple_of(1_000)
}

/// The real steering, around two functions that each write a field, so that the merge has work to do.
struct Trial {
    steering: Steering,
    out: Outbox,
    is_parallel: bool,
}

impl Trial {
    /// The two ports of each function.
    const PORTS: [[u32; 2]; 2] = [[1, 2], [3, 4]];
    const ENTRANCE: u32 = 5;
    const EXIT: u32 = 6;
    const CHAIN: u16 = 1;

    fn new(graph: Graph) -> Self {
        let function = |(ports, writes): ([u32; 2], Field)| {
            let instance = Instance { interfaces: ports.map(|port| port.to_string()), ..Instance::default() };
            let profile = Profile { writes: writes.into(), ..Profile::default() };
            Function { name: writes.name().into(), profile, body: Body::Outside(vec![instance]), ..Function::default() }
        };
        let catalog = Catalog {
            functions: Self::PORTS.into_iter().zip([Field::IpId, Field::IpTtl]).map(function).collect(),
            chains: vec![Chain { id: Self::CHAIN, functions: vec![0, 1], is_used: true, ..Chain::default() }],
            ..Catalog::default()
        };
        let (ports, is_parallel) = (Self::PORTS.as_flattened(), graph.mirrors() > 0);
        let setup = Setup {
            catalog: Arc::new(catalog),
            graphs: vec![[graph.clone(), graph]],
            ports: ports.iter().map(|&port| (port.to_string(), port)).collect(),
            ..Setup::default()
        };
        let (mut steering, mut out) = (Steering::new(0), Outbox::default());
        steering.configure(setup, 0, &mut out);
        ports.iter().for_each(|&port| steering.set_link(port, true, 0, &mut out));
        out.clear_frames();
        Self { steering, out, is_parallel }
    }

    /// A full-sized packet, as it comes, after the first function alone, after the second alone, and after both.
    fn frames(round: u16) -> [Vec<u8>; 4] {
        let end = |host| SocketAddr::from((Ipv4Addr::new(192, 0, 2, host), 9));
        let packet = || Draft::tcp(end(1), end(2)).seq(round.into()).payload(&[0; 1460]);
        [(1, 64), (2, 64), (1, 63), (2, 63)].map(|(id, ttl)| packet().id(id).ttl(ttl).finish())
    }

    /// True if the packet has left with the work of both.
    fn pass(&mut self, [sent, first, second, both]: &[Vec<u8>; 4]) -> bool {
        let meta = Meta { in_port: Self::ENTRANCE, detour: Detour::new(Self::CHAIN, false), ..Meta::default() };
        self.steering.enter(sent, &meta, Self::EXIT, &mut self.out);
        for ([_, in_port], bytes) in Self::PORTS.into_iter().zip([first, if self.is_parallel { second } else { both }])
        {
            self.steering.receive(bytes, &Meta { in_port, ..Meta::default() }, &mut self.out);
        }
        let has_left = self.out.frames().any(|(to, bytes, _)| to == Destination::Port(Self::EXIT) && bytes == both);
        self.out.clear_frames();
        has_left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_timed_is_a_whole_passage() {
        for (graph, merged) in [(Graph::sequence(2), 0), (Graph { after: vec![0, 0] }, 3)] {
            let mut trial = Trial::new(graph);
            assert!((0..3).map(Trial::frames).all(|frames| trial.pass(&frames)));
            assert_eq!(trial.steering.report().chains[0].counters.merged, merged);
        }
    }
}
