//! OpenFlow cannot make queues, so a stock switch's are its operator's. The controller only looks whether they are there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::SECOND;
use weir_engine::queues::{DEFAULT_QUEUE, Plan, Queue};
use weir_openflow::message::numbers::ANY;
use weir_openflow::message::{QueueFilter, QueueStats, Request};
use weir_policy::{Policy, Port};

use super::delivery::host_ports;
use crate::events::{Place, QueueLack};
use crate::{Context, Dpid, Fabric, Jack, Kind, Order};

const ASKED_EVERY: u64 = 30 * SECOND;

/// The number of each queue but the default, which is 0. Switches have few, so they count from 1, in the order of the names.
pub fn queue_ids(policy: &Policy) -> BTreeMap<Arc<str>, u32> {
    BTreeSet::from_iter(policy.ports.iter().flat_map(names).cloned()).into_iter().zip(1..).collect()
}

fn names(port: &Port) -> impl Iterator<Item = &Arc<str>> {
    let own = port.queues.iter().flat_map(Plan::queues).filter(|queue| queue.id != DEFAULT_QUEUE);
    own.filter_map(|Queue { name, .. }| name.as_ref())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MissingQueue {
    pub port: u32,
    pub name: String,
    pub queue: u32,
}

#[derive(Default)]
pub struct Queues {
    /// When the switches are asked next, unless the policy or they change before.
    next: (u64, [u64; 2]),
    pub missing: BTreeMap<Dpid, Vec<MissingQueue>>,
}

impl Queues {
    pub fn tick(&mut self, context: &mut Context) {
        let (fabric, (time, before)) = (&*context.fabric, self.next);
        let revisions = [fabric.revisions.policy, fabric.revisions.switches];
        if context.now < time && before == revisions {
            return;
        }
        self.next = (context.now + ASKED_EVERY, revisions);
        let asked = BTreeSet::from_iter(fabric.switches.keys().copied().filter(|&switch| needs_queues(fabric, switch)));
        self.missing.retain(|switch, _| asked.contains(switch));
        asked
            .into_iter()
            .for_each(|switch| context.send(switch, Request::Queues(QueueFilter { port: ANY, queue: ANY })));
    }

    pub fn see(&mut self, switch: Dpid, found: &[QueueStats], context: &mut Context) {
        let (fabric, mut missing) = (&*context.fabric, Vec::new());
        if !needs_queues(fabric, switch) {
            return;
        }
        let (ids, found) = (queue_ids(&fabric.policy), BTreeSet::from_iter(found.iter().map(|it| (it.port, it.id))));
        for (port, _, entry) in host_ports(fabric, switch) {
            let wanted = names(entry)
                .filter_map(|name| Some(MissingQueue { port, name: name.to_string(), queue: *ids.get(name)? }));
            missing.extend(wanted.filter(|wanted| !found.contains(&(port, wanted.queue))));
        }
        let known = self.missing.entry(switch).or_default();
        for MissingQueue { port, name, queue } in missing.iter().filter(|one| !known.contains(one)) {
            let at = Place::of(fabric, Jack { switch, port: *port });
            context.orders.push(Order::report(&QueueLack { at, name, queue: *queue }));
        }
        *known = missing;
    }
}

fn needs_queues(fabric: &Fabric, switch: Dpid) -> bool {
    fabric.kind(switch) == Some(Kind::Stock)
        && host_ports(fabric, switch).any(|(.., port)| names(port).next().is_some())
}
