//! Counting what is turned away at a port, and reporting it at a bounded rate.

use std::collections::BTreeMap;

use weir_engine::SECOND;
use weir_wire::build::Mac;
use weir_wire::mac;

use crate::events::{Place, TopologyChange};
use crate::{Context, Jack, Order};

const FOLDED_FOR: u64 = 10 * SECOND;
/// Pairs of a port and a reason that are reported in that time. Others are only counted.
const MAX_OPEN: usize = 256;

#[derive(Default)]
pub(crate) struct Complaints {
    /// By reason.
    pub counts: BTreeMap<&'static str, u64>,
    open: BTreeMap<(Jack, &'static str), Open>,
}

struct Open {
    until: u64,
    unreported: u64,
    last: TopologyChange,
}

impl Complaints {
    /// The first is reported at once, and repeats later, with their number.
    pub fn add(
        &mut self,
        change: &'static str,
        at: Jack,
        reason: &'static str,
        mac: Option<Mac>,
        context: &mut Context,
    ) {
        *self.counts.entry(reason).or_default() += 1;
        if let Some(open) = self.open.get_mut(&(at, reason)) {
            open.unreported += 1;
        } else if self.open.len() < MAX_OPEN {
            let (place, mac) = (Some(Place::of(context.fabric, at)), mac.map(mac::text));
            let last =
                TopologyChange { change, at: place, mac, reason: Some(reason), count: Some(1), ..Default::default() };
            context.orders.push(Order::report(&last));
            self.open.insert((at, reason), Open { until: context.now + FOLDED_FOR, unreported: 0, last });
        }
    }

    pub fn tick(&mut self, context: &mut Context) {
        let now = context.now;
        self.open.retain(|_, open| {
            if open.until <= now && open.unreported > 0 {
                open.last.count = Some(std::mem::take(&mut open.unreported));
                open.until = now + FOLDED_FOR;
                context.orders.push(Order::report(&open.last));
            }
            open.until > now
        });
    }
}
