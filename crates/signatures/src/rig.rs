//! One connection shown to a matcher as `sec_dpi` would show it, for fuzzers and tests.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Frame, Headers, Meta, Packet};

use crate::{Cache, Context, Direction, Flow, Matcher, Outcome, RuleSet, Source, Tuning};

pub const CLIENT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)), 40_000);
pub const SERVER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 80);

#[derive(Default)]
pub struct Shelf(pub HashMap<String, Vec<u8>>);

impl Cache for Shelf {
    fn get(&mut self, key: &str) -> Option<Vec<u8>> {
        self.0.get(key).cloned()
    }

    fn put(&mut self, key: &str, bytes: &[u8]) {
        self.0.insert(key.into(), bytes.into());
    }
}

/// With its prefilter, or as the twin that tries every rule.
pub fn compile(bytes: &[u8], tuning: &Tuning, is_sifted: bool) -> Result<Arc<RuleSet>, String> {
    let (sources, mut shelf) = ([Source { name: "test.rules", bytes }], Shelf::default());
    RuleSet::build(&sources, tuning, is_sifted.then_some(&mut shelf)).map(Arc::new)
}

pub struct Rig {
    pub set: Arc<RuleSet>,
    pub matcher: Matcher,
    pub flow: Option<Flow>,
    pub now: u64,
}

impl Rig {
    pub fn new(set: Arc<RuleSet>) -> Result<Self, String> {
        Ok(Self { matcher: Matcher::new(set.clone())?, set, flow: None, now: 0 })
    }

    /// Starts a TCP connection, and gives what its SYN and the answer have matched.
    pub fn connect(&mut self) -> [Outcome; 2] {
        self.flow = None;
        [(Direction::ToServer, SYN), (Direction::ToClient, SYN | ACK)]
            .map(|(direction, flags)| self.send(direction, &segment(direction).flags(flags)))
    }

    pub fn data(&mut self, direction: Direction, bytes: &[u8]) -> Outcome {
        self.send(direction, &segment(direction).flags(ACK).payload(bytes))
    }

    pub fn send(&mut self, direction: Direction, draft: &Draft) -> Outcome {
        let (mut bytes, mut outcome) = (draft.finish(), Outcome::default());
        let frame = Frame::new(&mut bytes, 0, Meta::default());
        let mut headers = Headers::default();
        headers.parse(&frame);
        let packet = Packet::new(&frame, &headers);
        let Some(tuple) = packet.tuple() else { return outcome };
        let flow = self
            .flow
            .get_or_insert_with(|| Flow::new(if direction == Direction::ToServer { tuple } else { tuple.reversed() }));
        let has = |flags| packet.tcp().is_some_and(|segment| segment.has(flags));
        let is_in_stream = packet.tcp().is_some();
        if is_in_stream {
            self.matcher.stream(flow, direction, packet.payload());
        }
        let (now, is_established, ends_stream) = (self.now, !has(SYN), has(weir_wire::numbers::tcp::FIN));
        let context =
            Context { packet, tuple, now, direction, is_established, is_in_stream, ends_stream, is_rehearsal: false };
        self.matcher.packet(Some(flow), &context, &mut outcome);
        outcome
    }

    /// The ids of the rules that alert, in rising order.
    pub fn sids(&self, outcome: &Outcome) -> Vec<u32> {
        let alerts = outcome.hits.iter().filter(|hit| hit.alerts);
        let mut sids: Vec<_> = alerts.filter_map(|hit| self.set.describe(hit.rule)).map(|rule| rule.sid).collect();
        sids.sort_unstable();
        sids
    }
}

pub fn segment(direction: Direction) -> Draft {
    if direction == Direction::ToServer { Draft::tcp(CLIENT, SERVER) } else { Draft::tcp(SERVER, CLIENT) }
}
