//! All that one switch needs to carry the members' traffic by itself.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use weir_wire::build::Mac;

use crate::forwarding::Route;
use crate::{Dpid, Jack};

/// A weir switch also keeps it in its state directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub switch: Dpid,
    pub members: Vec<Seat>,
    /// By their ports, whether they work or not.
    pub trunks: BTreeMap<u32, Trunk>,
    /// Towards each other switch that has members: the route that needs no message.
    pub fixed: BTreeMap<Dpid, Route>,
    /// Towards each weir switch that has members: the neighbours' ranks when all links work, by their ports.
    pub preorders: BTreeMap<Dpid, BTreeMap<u32, u16>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub mac: Mac,
    pub addresses: Vec<IpAddr>,
    pub switch: Dpid,
    /// Its number and name, if it is on this switch.
    pub port: Option<(u32, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trunk {
    pub name: String,
    /// The switch at its far end, if the two exchange messages.
    pub neighbour: Option<Dpid>,
}

impl Plan {
    /// The ports that it trusts, with their names.
    pub fn ports(&self) -> impl Iterator<Item = (u32, &str)> {
        let seats = self.members.iter().filter_map(|seat| seat.port.as_ref()).map(|(port, name)| (*port, &**name));
        seats.chain(self.trunks.iter().map(|(&port, trunk)| (port, &*trunk.name)))
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = (u32, Dpid)> {
        self.trunks.iter().filter_map(|(&port, trunk)| Some((port, trunk.neighbour?)))
    }

    /// The members that are here, with their ports.
    pub(super) fn locals(&self) -> impl Iterator<Item = (u32, &Seat)> {
        self.members.iter().filter_map(|seat| Some((seat.port.as_ref()?.0, seat)))
    }
}

/// Each switch's hops to one, over links that are there from both ends.
pub(super) fn ranks_towards(links: &BTreeMap<Jack, Jack>, to: Dpid) -> BTreeMap<Dpid, u16> {
    let (mut ranks, mut next) = (BTreeMap::from([(to, 0)]), VecDeque::from([(to, 0)]));
    while let Some((switch, rank)) = next.pop_front() {
        for (_, far) in links.range(Jack::all_of(switch)) {
            ranks.entry(far.switch).or_insert_with(|| {
                next.push_back((far.switch, rank + 1));
                rank + 1
            });
        }
    }
    ranks
}
