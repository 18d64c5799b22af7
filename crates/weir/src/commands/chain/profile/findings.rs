//! What the function was seen to do, and which of that its profile does not allow.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Serialize;
use utoipa::ToSchema;
use weir_chain::{Field, Fields, Profile, Scope};
use weir_wire::Tuple;

use super::observe::{Log, Probe};

/// The words for the packets that go in by each side.
pub const DIRECTIONS: [&str; 2] = ["requests", "replies"];

#[derive(Default)]
pub struct Findings {
    pub ways: [Way; 2],
    pub added: u64,
    pub answers: u64,
    pub left_out: u64,
    /// It treats a reply otherwise if no request went before. None if that could not be tried.
    pub shows_state: Option<bool>,
    /// The source addresses that it gave to requests.
    pub addresses: BTreeSet<IpAddr>,
    /// The IP version of which nothing came through, though the other's packets did.
    pub unsupported: Option<&'static str>,
    /// A connection outside its `match` of which it dropped or changed a packet.
    trespass: Option<Tuple>,
}

/// The packets of one direction.
#[derive(Default, Serialize, ToSchema)]
pub struct Way {
    pub sent: u64,
    pub passed: u64,
    pub dropped: u64,
    /// Of those that passed, the ones that took longer than the timeout.
    pub late: u64,
    pub first_dropped: Option<String>,
    pub changes: Vec<Change>,
    /// The least and the most bytes that a packet has gained.
    pub growth: [i64; 2],
    #[serde(skip)]
    pub writes: Fields,
}

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub field: &'static str,
    pub packets: u64,
    pub first: String,
}

impl Findings {
    pub fn of(log: &Log, scope: &Scope) -> Self {
        let mut findings = Self { added: log.added, answers: log.answers, left_out: log.left_out, ..Self::default() };
        for probe in &log.probes {
            match probe.stray_of {
                Some(real) => {
                    *findings.shows_state.get_or_insert(false) |= probe.changes() != log.probes[real].changes()
                }
                None => findings.add(probe, scope),
            }
        }
        let of_version = |v6| log.probes.iter().filter(move |probe| probe.connection.v6 == v6);
        let is_lost = |v6| of_version(v6).next().is_some() && of_version(v6).all(|probe| probe.result.is_none());
        findings.unsupported = (is_lost(false) != is_lost(true)).then(|| if is_lost(true) { "IPv6" } else { "IPv4" });
        findings
    }

    /// Said of a client's packets, as a profile says it.
    pub fn writes(&self) -> Fields {
        self.ways[0].writes | self.ways[1].writes.reversed()
    }

    pub fn drops(&self) -> bool {
        self.ways.iter().any(|way| way.dropped > 0)
    }

    pub fn is_opaque(&self) -> bool {
        self.added > 0
    }

    pub fn violations(&self, declared: &Profile) -> Vec<String> {
        let mut all = Vec::new();
        if declared.opaque {
            return all;
        }
        if self.is_opaque() {
            // Pairs mean nothing then, and so neither do changes or drops.
            return vec!["it sends packets of its own making, and is not `opaque`".into()];
        }
        for ((way, direction), allowed) in
            self.ways.iter().zip(DIRECTIONS).zip([declared.writes, declared.writes.reversed()])
        {
            let names = (way.writes - allowed).names();
            all.extend((!names.is_empty()).then(|| format!("it writes {} of {direction}", names.join(", "))));
            let dropped = way.first_dropped.as_ref().filter(|_| !declared.drops);
            all.extend(dropped.map(|first| format!("it drops {direction}, as of {first}")));
        }
        all.extend((self.shows_state == Some(true) && !declared.stateful).then(|| "it keeps state".into()));
        let rejects = self.answers > 0 && !declared.stateful;
        all.extend(rejects.then(|| "it rejects packets, which counts as `stateful`".into()));
        all.extend(self.trespass.map(|own| format!("it touches {}, which is outside its `match`", describe(&own))));
        all
    }

    fn add(&mut self, probe: &Probe, scope: &Scope) {
        let mut changes = probe.changes().unwrap_or_default();
        let headers = (self.writes() | changes) - Field::Payload.into();
        if probe.frame.anatomy.reach(headers).has(Field::Payload) {
            changes = changes - Field::Payload.into();
        }
        if (probe.result.is_none() || !changes.is_empty()) && !scope.may_contain(&probe.connection) {
            self.trespass.get_or_insert(probe.connection);
        }
        let way = &mut self.ways[probe.side];
        way.sent += 1;
        let Some(result) = &probe.result else {
            way.first_dropped.get_or_insert_with(|| describe(&probe.connection));
            return way.dropped += 1;
        };
        (way.passed, way.late, way.writes) =
            (way.passed + 1, way.late + u64::from(probe.is_late), way.writes | changes);
        for field in changes.iter().map(Field::name) {
            match way.changes.iter_mut().find(|change| change.field == field) {
                Some(change) => change.packets += 1,
                None => way.changes.push(Change { field, packets: 1, first: describe(&probe.connection) }),
            }
        }
        let growth = result.anatomy.length() as i64 - probe.frame.anatomy.length() as i64;
        way.growth = [way.growth[0].min(growth), way.growth[1].max(growth)];
        if probe.side == 0 && changes.has(Field::IpSrc) {
            self.addresses.extend(result.anatomy.connection().map(|connection| connection.src_ip()));
        }
    }
}

fn describe(connection: &Tuple) -> String {
    match connection.is_icmp() {
        true => format!("icmp {} > {}", connection.src_ip(), connection.dst_ip()),
        false => connection.to_string(),
    }
}
