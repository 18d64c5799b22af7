//! Whether the instances fit at all, whatever the cost, and if not, why.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Refusal;
use super::problem::{Amount, Problem, Resource, Unit};
use crate::Catalog;

/// How often the search may take an instance back before it gives up.
const MAX_RETREATS: usize = 200_000;

/// A server for each unit.
pub fn pack(problem: &Problem, catalog: &Catalog) -> Result<Vec<usize>, Refusal> {
    if let Some(refusal) = shortage(problem, catalog) {
        return Err(refusal);
    }
    // The hardest first: those with one server, then the largest by the scarcer resource.
    let total = problem.capacity.iter().fold(Amount::default(), |sum, &room| sum.plus(room));
    let bulk = |unit: &Unit| {
        Resource::ALL.map(|kind| (u128::from(unit.needs.of(kind)) << 40) / u128::from(total.of(kind).max(1)))
    };
    let mut order: Vec<_> = (0..problem.units.len()).collect();
    order.sort_by_key(|&at| {
        let unit = &problem.units[at];
        (unit.allowed.len(), Reverse(bulk(unit).into_iter().max()), unit.needs, &unit.allowed)
    });
    let units: Vec<_> = order.iter().map(|&at| &problem.units[at]).collect();

    let mut room = problem.capacity.clone();
    let mut chosen: Vec<usize> = Vec::new();
    // The unit at which the search got furthest, and the room that was left then.
    let mut furthest = (0, room.clone());
    let (mut first, mut retreats) = (0, 0);
    while let Some(unit) = units.get(chosen.len()) {
        if let Some(&server) = unit.allowed.iter().find(|&&at| at >= first && room[at].holds(unit.needs)) {
            room[server] = room[server].minus(unit.needs);
            chosen.push(server);
            // Equal units are tried in one order only.
            let is_twin = |next: &&Unit| next.needs == unit.needs && next.allowed == unit.allowed;
            first = if units.get(chosen.len()).is_some_and(is_twin) { server } else { 0 };
            continue;
        }
        if chosen.len() > furthest.0 {
            furthest = (chosen.len(), room.clone());
        }
        retreats += 1;
        let Some(server) = chosen.pop().filter(|_| retreats <= MAX_RETREATS) else {
            return Err(no_room(units[furthest.0], &furthest.1, catalog, retreats <= MAX_RETREATS));
        };
        room[server] = room[server].plus(units[chosen.len()].needs);
        first = server + 1;
    }
    let mut servers = vec![0; order.len()];
    for (at, server) in order.into_iter().zip(chosen) {
        servers[at] = server;
    }
    Ok(servers)
}

/// The fewest servers that have less than the instances which are confined to them need.
fn shortage(problem: &Problem, catalog: &Catalog) -> Option<Refusal> {
    let anywhere: BTreeSet<_> = problem.units.iter().flat_map(|unit| unit.allowed.iter().copied()).collect();
    let anywhere: Vec<_> = anywhere.into_iter().collect();
    let sets = problem.units.iter().map(|unit| &unit.allowed).chain([&anywhere]);
    let sets: BTreeSet<_> = sets.map(|set| (set.len(), set)).collect();
    sets.into_iter().find_map(|(_, set)| {
        let is_confined = |unit: &&Unit| unit.allowed.iter().all(|server| set.binary_search(server).is_ok());
        let confined: Vec<_> = problem.units.iter().filter(is_confined).collect();
        let needed = confined.iter().fold(Amount::default(), |sum, unit| sum.plus(unit.needs));
        let available = set.iter().fold(Amount::default(), |sum, &server| sum.plus(problem.capacity[server]));
        let resource = Resource::ALL.into_iter().find(|&kind| needed.of(kind) > available.of(kind))?;
        let users = confined.iter().filter(|unit| unit.needs.of(resource) > 0);
        let functions: BTreeSet<_> = users.map(|unit| unit.function).collect();
        Some(Refusal::Short {
            functions: functions.into_iter().map(|at| catalog.functions[at].name.clone()).collect(),
            servers: set.iter().map(|&at| catalog.servers[at].name.clone()).collect(),
            resource,
            needed: needed.of(resource),
            available: available.of(resource),
        })
    })
}

fn no_room(unit: &Unit, room: &[Amount], catalog: &Catalog, is_certain: bool) -> Refusal {
    // The resource of which a server lacks the larger part.
    let lack = |server: usize| {
        let part = |kind| unit.needs.minus(room[server]).of(kind) as f64 / unit.needs.of(kind).max(1) as f64;
        let resource = if part(Resource::Cpus) >= part(Resource::Memory) { Resource::Cpus } else { Resource::Memory };
        (part(resource), server, resource)
    };
    let lacks = unit.allowed.iter().map(|&server| lack(server)).filter(|lack| lack.0 > 0.0);
    let (_, server, resource) = lacks.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, 0, Resource::Cpus));
    let needed = unit.needs.of(resource);
    Refusal::NoRoom {
        function: catalog.functions[unit.function].name.clone(),
        server: catalog.servers[server].name.clone(),
        resource,
        needed,
        available: room[server].of(resource).min(needed),
        is_certain,
    }
}
