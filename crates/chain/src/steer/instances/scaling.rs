//! Bringing standby instances in, and draining them.
//!
//! One instance changes at a time, and then the load must stay beyond a threshold for the whole `hold` again. None is
//! drained if the rest would then be near the upper threshold. So a steady load settles at one count.

use super::pool::Pool;
use super::{Change, SECOND, What};

/// How near to the upper threshold a drain may bring the rest.
const MARGIN: f64 = 0.9;
/// How often the user hears that no standby is left. It gives a hook the time to start one.
const REMINDER: u64 = 30 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Active,
    Standby,
    /// It keeps its connections, and gets no new ones.
    Draining,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pressure {
    High,
    Low,
}

#[derive(Default)]
pub struct Trend {
    /// Since when the load has been beyond a threshold.
    pressure: Option<(Pressure, u64)>,
    last_exhausted: Option<u64>,
}

pub fn decide(pool: &mut Pool, now: u64, changes: &mut Vec<Change>) {
    // A standby stands in for a dead instance at once.
    while pool.active() < pool.floor() && bring_in(pool, changes) {}

    match lasting_pressure(pool, now) {
        Some(Pressure::High) if bring_in(pool, changes) => {}
        Some(Pressure::High) if pool.trend.last_exhausted.is_none_or(|last| now.saturating_sub(last) >= REMINDER) => {
            pool.trend.last_exhausted = Some(now);
            changes.push(pool.change(What::Exhausted, None));
        }
        Some(Pressure::Low) => drain(pool, changes),
        _ => {}
    }

    for index in 0..pool.members.len() {
        let member = &mut pool.members[index];
        if member.is_spare && member.role == Role::Active && member.health.is_dead() {
            // If it comes back, it is not needed merely because it once was.
            member.role = Role::Draining;
        }
        if member.role == Role::Draining && member.is_unused() {
            member.role = Role::Standby;
            changes.push(pool.change(What::Drained, Some(index)));
        }
    }
}

fn lasting_pressure(pool: &mut Pool, now: u64) -> Option<Pressure> {
    let (active, floor) = (pool.active(), pool.floor());
    let Some((scaling, rate)) = pool.scaling.as_ref().zip(pool.rate) else {
        return (active > floor).then_some(Pressure::Low);
    };
    // In instances' worth.
    let (load, count) = (pool.load() / rate, active as f64);
    let pressure = if active < floor || load > scaling.above * count {
        Some(Pressure::High)
    } else if active > floor && load < scaling.below * count && load < scaling.above * MARGIN * (count - 1.0) {
        Some(Pressure::Low)
    } else {
        None
    };
    let since = pool.trend.pressure.filter(|&(old, _)| Some(old) == pressure).map_or(now, |(_, since)| since);
    pool.trend.pressure = pressure.map(|pressure| (pressure, since));
    pressure.filter(|_| now.saturating_sub(since) >= scaling.hold)
}

/// Takes the first in the file, but before that one that is known to work, and before that one that is still draining.
fn bring_in(pool: &mut Pool, changes: &mut Vec<Change>) -> bool {
    let idle = pool.members.iter().enumerate().filter(|(_, one)| one.role != Role::Active && !one.health.is_dead());
    let best = idle.min_by_key(|(_, member)| (member.role != Role::Draining, !member.has_shown_life()));
    let Some((index, _)) = best else { return false };
    pool.members[index].role = Role::Active;
    pool.trend = Trend::default();
    changes.push(pool.change(What::BroughtIn, Some(index)));
    true
}

/// Takes the one with the fewest connections, and of equals the last in the file.
fn drain(pool: &mut Pool, changes: &mut Vec<Change>) {
    let spares = pool.members.iter().enumerate().rev().filter(|(_, member)| member.is_spare && member.is_serving());
    if let Some((index, _)) = spares.min_by_key(|(_, member)| member.connections) {
        pool.members[index].role = Role::Draining;
        pool.trend = Trend::default();
        changes.push(pool.change(What::Draining, Some(index)));
    }
}
