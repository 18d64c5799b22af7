//! Of all the connections that show a difference, one such as a real network has.

use weir_facts::{App, End};

use super::diagram::Set;
use super::ladder::{Climb, climb};
use super::space::{APP, Space, variable};
use super::witness::{Point, ordinary_addresses};
use super::work::Answer;
use crate::{Axis, Condition, PortId, Ranges};

/// The client has an address that a host would have; and the server is behind the port whose `net` has its address.
pub fn likely(space: &mut Space) -> Answer<[Set; 2]> {
    let (port, address, side) = (Axis::Port(End::Server), Axis::Address(End::Server), space.policies.len() - 1);
    let claims = space.policies[side].claims(Axis::Address(End::Client));
    let free = port.domain().without(&PortId::set(claims.iter().map(|(id, _)| *id)));
    let unclaimed = address.domain().without(&claims.iter().flat_map(|(_, own)| own.iter()).collect());
    let homes = claims.into_iter().map(|(id, own)| (Ranges::one(id.0.into()), own)).chain([(free, unclaimed)]);
    let homes =
        homes.map(|(ports, own)| Condition::All(vec![Condition::within(port, ports), Condition::within(address, own)]));
    let ordinary = space.sets.test(variable(Axis::Address(End::Client)), &ordinary_addresses())?;
    Ok([ordinary, space.of(side, &Condition::Any(homes.collect()))?])
}

/// Grants each wish that leaves something past the obstacles.
pub fn realistic(space: &mut Space, mut set: Set, obstacles: &[Set], likely: &[Set]) -> Answer<Option<Point>> {
    let (mut wishes, mut best) = (Vec::from_iter(likely.iter().rev().copied()), None);
    while let Some(wish) = wishes.pop() {
        let narrower = space.sets.and(set, wish)?;
        let Climb::Past(point) = climb(space, narrower, obstacles)? else { continue };
        let facts = space.traffic(0, &point).facts;
        if facts.host.is_some() && facts.app == Some(App::Unknown) {
            let carriers = App::ALL.iter().zip(0..).filter(|(app, _)| matches!(app, App::Tls | App::Http));
            wishes.push(space.sets.test(APP, &carriers.map(|(_, value)| value..=value).collect())?);
        }
        let ports = [End::Client, End::Server].map(|end| variable(Axis::Port(end)));
        let shared = point.scalars[ports[0]];
        if shared == point.scalars[ports[1]] && shared != PortId::OTHER.0.into() {
            let [client, server] = ports.map(|port| space.sets.test(port, &Ranges::one(shared)));
            wishes.insert(0, space.sets.minus(client?, server?)?);
        }
        (set, best) = (narrower, Some(point));
    }
    Ok(best)
}
