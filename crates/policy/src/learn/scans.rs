//! Finds scans by their failures, and takes out with them the open ports that they found.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use weir_engine::SECOND;
use weir_wire::numbers::ip::UDP;

use super::Amount;
use super::services::Service;
use super::sift::Use;
use super::tally::Course;

/// A scan has failed on this many ports of one host, or hosts on one port, or on twice as many of both together.
const MISSES: usize = 10;
/// A scan's first probes may all succeed.
const LEAD: u64 = 60 * SECOND;
/// A probe has fewer packets than this.
const CONVERSATION: u64 = 8;
const TRACEROUTE: std::ops::Range<u16> = 33434..33534;

pub struct Scan {
    pub source: IpAddr,
    pub hosts: usize,
    pub services: usize,
    pub found: BTreeSet<(IpAddr, Service)>,
    pub amount: Amount,
}

#[derive(Clone, Copy, Default)]
struct Score {
    misses: usize,
    hits: usize,
}

/// `uses` are in the order of their links. The largest scan comes first.
pub fn take_out(uses: &mut Vec<Use>) -> Vec<Scan> {
    let (mut scans, mut marks) = (Vec::new(), Vec::with_capacity(uses.len()));
    for own in uses.chunk_by(|one, other| one.client == other.client) {
        let from = marks.len();
        marks.extend(probes(own).unwrap_or_else(|| vec![false; own.len()]));
        let probes = own.iter().zip(&marks[from..]).filter(|(_, is_probe)| **is_probe).map(|(used, _)| used);
        if probes.clone().next().is_some() {
            scans.push(Scan {
                source: own[0].client,
                hosts: probes.clone().map(|used| used.server).collect::<BTreeSet<_>>().len(),
                services: probes.clone().map(|used| used.seen).collect::<BTreeSet<_>>().len(),
                found: probes.clone().filter(|used| used.has_worked()).map(|used| (used.server, used.seen)).collect(),
                amount: probes.map(|used| used.count.amount).sum(),
            });
        }
    }
    let mut marks = marks.into_iter();
    uses.retain(|_| marks.next() == Some(false));
    scans.sort_by_key(|scan| std::cmp::Reverse(scan.amount.connections));
    scans
}

/// Which of one client's uses belong to a scan.
fn probes(own: &[Use]) -> Option<Vec<bool>> {
    if own.len() < MISSES {
        return None;
    }
    let (mut hosts, mut services) = (BTreeMap::<_, Score>::new(), BTreeMap::<_, Score>::new());
    let (mut all, mut missed) = (Score::default(), Vec::new());
    for alike in own.chunk_by(|one, other| one.link() == other.link()) {
        let (used, is_hit) = (&alike[0], alike.iter().any(Use::has_worked));
        let is_traceroute = used.seen.protocol == UDP && TRACEROUTE.contains(&used.seen.first);
        if !is_hit && (is_traceroute || used.course == Course::Stray) {
            continue;
        }
        // A sweep goes by addresses. Failing to reach many names is an outage.
        let is_swept = is_hit || used.dns.is_none();
        let sweeps = is_swept.then(|| [services.entry(used.seen).or_default(), &mut all]);
        for score in sweeps.into_iter().flatten().chain([hosts.entry(used.server).or_default()]) {
            *if is_hit { &mut score.hits } else { &mut score.misses } += 1;
        }
        missed.extend((!is_hit).then_some(used));
    }
    let is_broad = all.misses >= 2 * MISSES && all.misses > 2 * all.hits;
    let is_scanned = |score: Option<&Score>| {
        score.is_some_and(|score| score.misses >= MISSES && score.misses > score.hits || is_broad && score.misses > 1)
    };
    let is_target =
        |used: &Use| is_scanned(hosts.get(&used.server)) || used.dns.is_none() && is_scanned(services.get(&used.seen));
    let began = missed.iter().filter(|used| is_target(used)).map(|used| used.count.first).min()?;
    let is_habit = |used: &Use| {
        let Amount { connections, packets } = used.count.amount;
        let is_real = used.app.is_some() || packets >= CONVERSATION * connections;
        used.has_worked() && used.count.first.saturating_add(if is_real { 0 } else { LEAD }) < began
    };
    Some(own.iter().map(|used| is_target(used) && !is_habit(used)).collect())
}
